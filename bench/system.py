#!/usr/bin/env python3
"""Times `whyslow system` with 1, 4 and 16 cores against `whyslow run` on one, and weighs its memory.

Each core of a system runs a copy of the program, and all cores together run about as many instructions as the one.
Prints Markdown tables, and exits with 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import harness
from harness import REPOSITORY, measure, positive, print_table, read_totals, verdict

TARGETS = {4: 1 / 2, 16: 1 / 3}
COUNTS = [1, *TARGETS]
SOURCE = REPOSITORY / "bench/chip/work.c"


class Setup(NamedTuple):
    name: str
    machine: str
    # Millions of instructions at scale 1.
    length: int
    tables: str
    is_chained: bool = False
    is_threaded: bool = False
    has_own_ram: bool = True


CACHED = 'l2 = { size = "2M", ways = 8, latency = 12 }\nmemories.dram = { latency = 60, pipelined = true }\n'
SETUPS = [
    Setup("Local RAM, a chain of FIFOs", "ibex", 800, "", is_chained=True),
    Setup("Caches, shared L2", "rocket", 800, CACHED),
    Setup("Threads, coherent caches", "rocket", 800, CACHED, is_threaded=True),
    Setup("No caches, all data on the bus", "ibex", 40, "memories.sram = {}\n", has_own_ram=False),
]


def describe(setup: Setup, cores: int, millions: int) -> str:
    """The system file."""
    ram = "" if setup.has_own_ram else ', ram = "sram"'
    text = f'{setup.tables}cores.cpu = {{ machine = "{setup.machine}", count = {cores}{ram} }}\n'
    program = f"source = {json.dumps(str(SOURCE))}, args = [{millions // cores}, {cores}]"
    if setup.is_threaded:
        return text + f'programs.work = {{ {program}, cores = "cpu", cflags = "-DTHREADS" }}\n'
    if setup.is_chained:
        for core in range(1, cores):
            ends = f'writer = "cpu{core - 1}", reader = "cpu{core}"'
            text += f"fifos.to{core} = {{ base = {0x4000_0000 + 16 * core}, {ends} }}\n"
    return text + f'programs.work = {{ {program}, cores = "cpu", copies = true }}\n'


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary to measure (default: build the release one)")
    parser.add_argument("--runs", type=positive, default=2, help="keep the best of this many (default: 2)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the length of each run (default: 1)")
    parser.add_argument("--cpu-time", action="store_true", help="use CPU time, on a computer that is not quiet")
    arguments = parser.parse_args()
    whyslow = (arguments.whyslow or harness.build_whyslow()).resolve()
    headings = ["1 core", *(f"{cores} cores" for cores in TARGETS)]
    speeds = [["System", "`run`, million/s", *headings]]
    sizes = [["System", "`run`, MB", *headings]]
    targets = {}
    with tempfile.TemporaryDirectory() as scratch:
        profile = Path(scratch, "profile.whyslow")

        def best(*command: str | Path) -> tuple[float, float]:
            """Millions of instructions a second, and megabytes. A first short run fills the compiler's cache."""
            measure([whyslow, command[0], "-o", profile, *command[1:], *warm_up])
            samples = [
                measure([whyslow, command[0], "-o", profile, *command[1:], *rest]) for _ in range(arguments.runs)
            ]
            seconds = min(sample.cpu_seconds if arguments.cpu_time else sample.seconds for sample in samples)
            return read_totals(whyslow, profile)["instructions"] / seconds / 1e6, samples[-1].peak_mb

        for setup in SETUPS:
            millions = max(max(COUNTS), int(setup.length * arguments.scale))
            kind = "--cflags=-DTHREADS -pthread" if setup.is_threaded else "--bare-metal"
            warm_up, rest = ["--", "0", "1"], ["--", str(millions), "1"]
            alone, alone_mb = best("run", "-m", setup.machine, "--detail", "fast", kind, SOURCE)
            warm_up, rest = ["--for", "1us"], []
            rates, megabytes = {}, {}
            for cores in COUNTS:
                system = Path(scratch, "system.toml")
                system.write_text(describe(setup, cores, millions))
                rates[cores], megabytes[cores] = best("system", system)
            speeds.append([setup.name, f"{alone:.0f}", *(f"{rates[cores] / alone:.2f}" for cores in COUNTS)])
            sizes.append([setup.name, f"{alone_mb:.0f}", *(f"{megabytes[cores]:.0f}" for cores in COUNTS)])
            for cores, share in TARGETS.items():
                figure = f"{cores} cores keep {share:.2f} of the rate of `run` ({rates[cores] / alone:.2f})"
                targets[f"{setup.name}: {figure}"] = rates[cores] >= share * alone
            targets[f"{setup.name}: memory in proportion"] = all(megabytes[n] <= n * megabytes[1] for n in COUNTS)
    print(f"{harness.describe_processor()}. Rates are totals, as shares of that of `run`.\n")
    print_table(speeds)
    print_table(sizes)
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
