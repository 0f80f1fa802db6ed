#!/usr/bin/env python3
"""Runs three cores' RTL with and without `whyslow rtl probe`, and compares their cycles and their speed.

Prints a Markdown table, and exits with 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

from harness import (
    REPOSITORY,
    build_whyslow,
    describe_processor,
    measure,
    positive,
    print_table,
    race,
    read_totals,
    verdict,
)

CORES = ["vexriscv", "ibex", "rocket"]
SLOWDOWN_TARGET = 0.10
READS_MCYCLE = "insn:0xb0002073/0xfffff07f"


def simulator(core: str, *probes: Path) -> str:
    return measure([REPOSITORY / "bench/rtl/build", core, *probes]).output.decode().strip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary to check (default: build the release one)")
    parser.add_argument("--seconds", type=positive, default=25, help="time each core for this long (default: 25)")
    parser.add_argument("--cores", nargs="+", choices=CORES, default=CORES, help="default: all")
    arguments = parser.parse_args()
    whyslow = (arguments.whyslow or build_whyslow()).resolve()
    os.environ["WHYSLOW"] = str(whyslow)

    rows = [["Core", "Cycles", "With probes", "`mcycle`", "Profile", "Cycles a second", "Slowdown", "Bytes a commit"]]
    targets: dict[str, bool] = {}
    for core in arguments.cores:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            probed = json.loads(measure([REPOSITORY / "examples/rtl/run", core]).output)
            commits = read_totals(whyslow, Path("profile.whyslow"))["instructions"]
            window = ["--start", READS_MCYCLE, "--stop", READS_MCYCLE]
            measure([whyslow, "trace", "--elf", "program.elf", *window, "probe-0.trace"])
            profiled = read_totals(whyslow, Path("profile.whyslow"))["cycles"]
            size = Path("probe-0.trace").stat().st_size

            simulators = [simulator(core), simulator(core, REPOSITORY / f"target/rtl/{core}-probes")]
            first = measure([simulators[0], "program.elf"])
            runs = max(3, round(arguments.seconds / first.seconds / 2))
            without, with_probes = race([[path, "program.elf"] for path in simulators], runs)
        plain, slowdown = json.loads(first.output), with_probes.seconds / without.seconds - 1
        counts = [
            plain["cycles"],
            probed["cycles"],
            probed["status"],
            profiled,
            round(plain["cycles"] / without.seconds),
        ]
        rows.append([core, *(f"{count:,}" for count in counts), f"{slowdown:.1%}", f"{size / commits:.2f}"])
        targets[f"{core}: the same counts with probes"] = plain == probed
        targets[f"{core}: the profile's cycles are mcycle's"] = profiled == probed["status"]
        targets[f"{core}: at most {SLOWDOWN_TARGET:.0%} slower"] = slowdown <= SLOWDOWN_TARGET
    print(f"{describe_processor()}\n")
    print_table(rows)
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
