#!/usr/bin/env python3
"""Runs the same ELF files on each core's RTL and on whyslow's model of it, and compares them.

Prints Markdown tables, and exits with 1 if a target is missed. Builds, traces and the RTL's
results, which are kept by the hash of the ELF file and the simulator, go under target/accuracy.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "bench/programs"
TESTBENCHES = ROOT / "bench/rtl"
OUTPUT = ROOT / "target/accuracy"

MEAN_CYCLE_TARGET = 0.05
WORST_CYCLE_TARGET = 0.10
EVENT_TARGET = 0.15
# Both run the same path, but whyslow stops just after the store to tohost.
INSTRUCTION_TOLERANCE = 0.0001
# Rarer events than this, per instruction, are shown but not judged.
EVENT_THRESHOLD = 0.001

Counts = dict[str, int]


@dataclass(frozen=True)
class Core:
    name: str
    compile_flags: tuple[str, ...]
    # Debian has no C library for RV32IMC, so Ibex links the one for RV32IM.
    link_flags: tuple[str, ...]
    events: dict[str, str]


CORES = [
    Core(
        "rocket",
        ("-march=rv64gc", "-mabi=lp64d"),
        ("-march=rv64imafdc", "-mabi=lp64d"),
        {
            "l1i_misses": "Instruction misses",
            "l1d_misses": "Data misses",
            "branch_misses": "Mispredictions",
        },
    ),
    Core(
        "ibex",
        ("-march=rv32imc", "-mabi=ilp32"),
        ("-march=rv32im", "-mabi=ilp32"),
        {"branch_misses": "Mispredictions"},
    ),
    Core(
        "vexriscv",
        ("-march=rv32im", "-mabi=ilp32"),
        ("-march=rv32im", "-mabi=ilp32", "-Wl,--defsym=__ram=0x40000000"),
        # Its RTL shows only the data misses of loads, and the model counts those of stores too.
        {"l1i_misses": "Instruction misses", "branch_misses": "Mispredictions"},
    ),
]


@dataclass(frozen=True)
class Program:
    name: str
    sources: list[Path]
    flags: tuple[str, ...] = ("-Wall", "-Werror")
    held_out: bool = False


@dataclass(frozen=True)
class Comparison:
    program: Program
    rtl: Counts
    model: Counts

    def error(self, metric: str) -> float:
        return self.model[metric] / self.rtl[metric] - 1

    def is_frequent(self, event: str) -> bool:
        return self.rtl[event] > EVENT_THRESHOLD * self.rtl["instructions"]


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        words = " ".join(map(str, command))
        sys.exit(f"{result.stderr}`{words}` exited with status {result.returncode}")
    return result.stdout.strip()


def all_programs() -> list[Program]:
    vendor = Path(output_of(ROOT / "scripts/fetch-rtl", "ibex")) / "system_verilog/vendor"

    def ported(name: str, folder: Path) -> Program:
        port = SOURCES / name
        sources = sorted(folder.glob("*.c")) + sorted(port.glob("*.c"))
        return Program(name, sources, ("-w", "-std=gnu99", f"-I{port}", f"-I{folder}"))

    return [
        ported("coremark", vendor / "eembc_coremark"),
        ported("dhrystone", vendor / "riscv-tests/benchmarks/dhrystone"),
        *(Program(path.stem, [path]) for path in sorted(SOURCES.glob("*.c"))),
        *(Program(path.stem, [path], held_out=True) for path in sorted(SOURCES.glob("held_out/*.c"))),
    ]


def build(program: Program, core: Core, optimisation: str) -> Path:
    support = SOURCES / "support"
    elf = OUTPUT / f"{core.name}-O{optimisation}" / f"{program.name}.elf"
    folder = elf.with_suffix(".objects")
    folder.mkdir(parents=True, exist_ok=True)
    gcc = ("riscv64-unknown-elf-gcc", "--specs=picolibc.specs", "-mcmodel=medany")
    flags = (*core.compile_flags, "-misa-spec=2.2", f"-O{optimisation}", f"-I{support}")
    objects = []
    for source in [support / "start.S", *program.sources]:
        objects.append(folder / f"{source.stem}.o")
        output_of(*gcc, *flags, *program.flags, "-c", source, "-o", objects[-1])
    script = support / "link.ld"
    output_of(*gcc, *core.link_flags, "-nostartfiles", "-T", script, *objects, "-lm", "-o", elf)
    return elf


def run_rtl(elf: Path, simulator: Path, trace: bool) -> Counts:
    digest = hashlib.sha256(elf.read_bytes() + simulator.read_bytes()).hexdigest()
    saved = elf.with_suffix(f".{digest[:16]}.json")
    if trace or not saved.exists():
        trace_path = [elf.with_suffix(".trace")] if trace else []
        saved.write_text(output_of(simulator, elf, *trace_path))
    counts: Counts = json.loads(saved.read_text())
    if counts["status"] != 0:
        sys.exit(f"{elf} failed the check on line {counts['status']} of its source")
    return counts


def run_model(elf: Path, core: Core, whyslow: Path) -> Counts:
    profile = elf.with_suffix(".whyslow")
    output_of(whyslow, "run", "-m", core.name, "-o", profile, "--", elf)
    totals: Counts = json.loads(output_of(whyslow, "report", profile, "--json"))["totals"]
    return totals


def signed(error: float) -> str:
    return f"{error:+.1%}" if round(error, 3) else "0.0%"


def print_table(core: Core, comparisons: list[Comparison]) -> None:
    def event_cell(row: Comparison, event: str) -> str:
        counts = f"{row.rtl[event]:,} / {row.model[event]:,}"
        return f"{counts} ({signed(row.error(event))})" if row.is_frequent(event) else counts

    headings = ["Instructions", "RTL cycles", "Model cycles", "Error", *core.events.values()]
    print(f"| Program | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
    for row in comparisons:
        cells = [
            f"`{row.program.name}`",
            f"{row.rtl['instructions']:,}",
            f"{row.rtl['cycles']:,}",
            f"{row.model['cycles']:,}",
            signed(row.error("cycles")),
            *(event_cell(row, event) for event in core.events),
        ]
        print(f"| {' | '.join(cells)} |")
    errors = cycle_errors(comparisons)
    print(f"\nCycle error: mean {mean(errors):.1%}, worst {max(errors):.1%}.\n")


def cycle_errors(comparisons: list[Comparison]) -> list[float]:
    return [abs(row.error("cycles")) for row in comparisons]


def missed_targets(core: Core, comparisons: list[Comparison]) -> list[str]:
    missed = []
    if (average := mean(cycle_errors(comparisons))) > MEAN_CYCLE_TARGET:
        missed.append(f"{core.name}: the mean cycle error is {average:.1%}")
    for row in comparisons:
        limits = {"instructions": INSTRUCTION_TOLERANCE, "cycles": WORST_CYCLE_TARGET}
        limits |= {event: EVENT_TARGET for event in core.events if row.is_frequent(event)}
        missed += [
            f"{core.name}, {row.program.name}: {metric} {row.model[metric]:,}"
            f" against the RTL's {row.rtl[metric]:,} ({row.error(metric):+.1%})"
            for metric, limit in limits.items()
            if abs(row.error(metric)) > limit
        ]
    return missed


def compare_core(core: Core, programs: list[Program], options: argparse.Namespace) -> list[str]:
    """Prints the core's tables and returns the targets that it misses."""
    print(f"Building and running {core.name}'s RTL...", file=sys.stderr)
    simulator = Path(output_of(TESTBENCHES / "build", core.name))

    def compare(program: Program) -> Comparison:
        elf = build(program, core, options.optimisation)
        rtl = run_rtl(elf, simulator, options.trace)
        return Comparison(program, rtl, run_model(elf, core, options.whyslow))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        comparisons = list(pool.map(compare, programs))
    missed = []
    for held_out, title in [(False, "development programs"), (True, "held-out programs")]:
        if group := [row for row in comparisons if row.program.held_out == held_out]:
            print(f"### `{core.name}`, {title}\n")
            print_table(core, group)
            missed += missed_targets(core, group)
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help="default: all")
    parser.add_argument("--core", choices=[core.name for core in CORES], help="default: all")
    parser.add_argument("--whyslow", type=Path, help="default: a fresh release build")
    parser.add_argument("-O", dest="optimisation", default="2", help="GCC's level (default: 2)")
    parser.add_argument("--trace", action="store_true", help="also write the RTL's commit traces")
    options = parser.parse_args()

    programs = all_programs()
    names = [program.name for program in programs]
    if unknown := set(options.programs) - set(names):
        parser.error(f"no program named {min(unknown)}; choose from {', '.join(names)}")
    programs = [program for program in programs if program.name in (options.programs or names)]
    if options.whyslow is None:
        output_of("cargo", "build", "--release", "--manifest-path", ROOT / "Cargo.toml")
        options.whyslow = ROOT / "target/release/whyslow"

    missed = []
    for core in CORES:
        if options.core in (None, core.name):
            missed += compare_core(core, programs, options)
    for line in missed:
        print(f"Missed: {line}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
