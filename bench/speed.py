#!/usr/bin/env python3
"""Measures whyslow's speed and memory beside plain qemu-riscv64, prints Markdown, and fails if a target is missed."""

import argparse
import math
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from harness import (
    MORE_WORKLOADS,
    Sample,
    build_whyslow,
    build_workloads,
    describe_processor,
    measure,
    print_table,
    race,
    read_totals,
    verdict,
    workload_parser,
)

QEMU = "qemu-riscv64"
COMPILER = "riscv64-linux-gnu-gcc"

LEAST_MEAN_RATIO = 1.5
LEAST_RATIO = 0.4
MOST_CORES = 2.0
MOST_START_SECONDS = 0.1
MOST_EXTRA_MB = 300.0
# Huge pages round each mapping up, and a longer run meets a little more code.
MOST_GROWTH_MB = 16.0


@dataclass(frozen=True)
class Comparison:
    """The fastest executions of one program under each tool."""

    qemu: Sample
    whyslow: Sample
    instructions: int

    @property
    def ratio(self) -> float:
        """How many times QEMU's speed whyslow runs at."""
        return self.qemu.seconds / self.whyslow.seconds

    def rate(self, sample: Sample) -> float:
        """Millions of instructions a second."""
        return self.instructions / sample.seconds / 1e6


def compare(whyslow: Path, scratch: Path, program: Path, scale: int, runs: int) -> Comparison:
    """Runs one program under both tools."""
    print(f"running {program.name} {scale}", file=sys.stderr)
    profile = scratch / "profile.whyslow"
    guest: list[str | Path] = [program, str(scale)]
    ours: list[str | Path] = [whyslow, "run", "-m", "rocket", "--detail", "fast", "-o", profile, "--"]
    qemu, fastest = race([[QEMU, *guest], [*ours, *guest]], runs)
    return Comparison(qemu, fastest, read_totals(whyslow, profile)["instructions"])


def report_speed(results: dict[str, Comparison]) -> dict[str, bool]:
    """Prints the speeds, and returns whether each of their targets was met."""
    rows = [["Program", "Instructions (M)", "QEMU (s)", "whyslow (s)", "QEMU (M/s)", "whyslow (M/s)", "Speed ratio"]]
    for name, result in results.items():
        samples = (result.qemu, result.whyslow)
        times = [f"{sample.seconds:.2f}" for sample in samples]
        rates = [f"{result.rate(sample):,.0f}" for sample in samples]
        rows.append([name, f"{result.instructions / 1e6:,.0f}", *times, *rates, f"{result.ratio:.2f}"])
    every = results.values()
    mean = geometric_mean(result.ratio for result in every)
    qemu_rate = geometric_mean(result.rate(result.qemu) for result in every)
    rows.append(["Geometric mean", "", "", "", f"{qemu_rate:,.0f}", f"{qemu_rate * mean:,.0f}", f"**{mean:.2f}**"])
    print_table(rows)
    worst = min(result.ratio for result in every)
    cores = max(result.whyslow.cpu_seconds / result.whyslow.seconds for result in every)
    return {
        f"Mean speed ratio {mean:.2f}, at least {LEAST_MEAN_RATIO}": mean >= LEAST_MEAN_RATIO,
        f"Lowest speed ratio {worst:.2f}, at least {LEAST_RATIO}": worst >= LEAST_RATIO,
        f"Cores kept busy {cores:.1f}, at most {MOST_CORES:.0f}": cores <= MOST_CORES,
    }


def report_memory(
    results: dict[str, Comparison], longer: dict[str, Comparison], trivial: Comparison
) -> dict[str, bool]:
    """Prints the peak resident sizes, and returns whether each of their targets was met."""

    def guest(result: Comparison) -> float:
        # What QEMU needs for this program beyond what it needs for an empty one.
        return max(0.0, result.qemu.peak_mb - trivial.qemu.peak_mb)

    def extra(result: Comparison) -> float:
        return result.whyslow.peak_mb - guest(result)

    every = results | {f"{name}, ten times as long": result for name, result in longer.items()}
    rows = [["Program", "Guest's own (MB)", "whyslow's peak (MB)", "Extra (MB)"]]
    for name, result in every.items():
        rows.append([name, f"{guest(result):.0f}", f"{result.whyslow.peak_mb:.0f}", f"{extra(result):.0f}"])
    print_table(rows)
    most = max(map(extra, every.values()))
    targets = {f"Extra memory {most:.0f} MB, at most {MOST_EXTRA_MB:.0f}": most <= MOST_EXTRA_MB}
    for name, result in longer.items():
        growth = math.ceil(extra(result) - extra(results[name]))
        targets[f"Growth on the longer {name} {growth} MB, at most {MOST_GROWTH_MB:.0f}"] = growth <= MOST_GROWTH_MB
    return targets


def describe_host() -> str:
    """The processor and QEMU's version."""
    return f"{describe_processor()}; {measure([QEMU, '--version']).output.decode().splitlines()[0]}"


def parse_arguments() -> argparse.Namespace:
    """Parses the command line."""
    parser = workload_parser(__doc__, runs=5, programs=MORE_WORKLOADS)
    parser.add_argument(
        "--longer",
        nargs="*",
        choices=MORE_WORKLOADS,
        default=["lua", "sqlite"],
        help="those of the programs to run ten times as long as well, for memory (default: lua sqlite)",
    )
    return parser.parse_args()


def main() -> int:
    """Runs the benchmark."""
    arguments = parse_arguments()
    if not (shutil.which(QEMU) and shutil.which(COMPILER)):
        sys.exit(f"this needs {QEMU} and {COMPILER}; scripts/test installs them")
    whyslow = (arguments.whyslow or build_whyslow()).resolve()
    workloads = (arguments.workloads or build_workloads("riscv64", arguments.programs)).resolve()
    runs, scale = arguments.runs, arguments.scale
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        empty = scratch / "trivial"
        subprocess.run([COMPILER, "-O2", "-g", "-static", "-xc", "-", "-o", empty], input=b"int main() {}", check=True)
        trivial = compare(whyslow, scratch, empty, scale, runs)
        results = {name: compare(whyslow, scratch, workloads / name, scale, runs) for name in arguments.programs}
        repeated = [name for name in arguments.longer if name in results]
        longer = {name: compare(whyslow, scratch, workloads / name, 10 * scale, 1) for name in repeated}

    print(f"{describe_host()}. Scale {scale}, best wall time of {runs}.\n")
    start = trivial.whyslow.seconds
    targets = report_speed(results) | report_memory(results, longer, trivial)
    targets[f"Trivial program {start:.3f} s, under {MOST_START_SECONDS}"] = start < MOST_START_SECONDS
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
