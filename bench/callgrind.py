#!/usr/bin/env python3
"""Compares whyslow on x86-64 with Callgrind and Cachegrind, prints Markdown, and fails if a target is missed."""

import argparse
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from harness import (
    MORE_WORKLOADS,
    REPOSITORY,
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

LEAST_MEAN_RATIO = 20.0
LEAST_DEFAULT_RATIO = 14.0
MOST_EXTRA_MB = 400.0
MOST_INSTRUCTION_ERROR = 0.01
MOST_MISS_ERROR = 0.05

# Valgrind's CPUID is that of an Intel core with AVX2, so the C library chooses the same routines on this
# machine once it is without AVX-512.
MATCHING_MACHINE = "skylake"
L1D_BYTES, L1D_WAYS, LINE_BYTES = 32768, 8, 64

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Timing:
    """The fastest executions of one command."""

    native: Sample
    callgrind: Sample
    whyslow: Sample
    default_detail: Sample

    @property
    def ratio(self) -> float:
        """How many times Callgrind's speed whyslow runs at."""
        return self.callgrind.seconds / self.whyslow.seconds

    @property
    def default_ratio(self) -> float:
        """The same at the default detail."""
        return self.callgrind.seconds / self.default_detail.seconds

    @property
    def extra_mb(self) -> float:
        """The memory that whyslow needs beyond the program's own."""
        return self.whyslow.peak_mb - self.native.peak_mb


@dataclass(frozen=True)
class Tools:
    """Makes the command lines of the profilers."""

    binary: Path
    scratch: Path

    @property
    def profile(self) -> Path:
        """Where whyslow saves."""
        return self.scratch / "profile.whyslow"

    def whyslow(self, *options: str) -> Command:
        """What goes before a command to profile it."""
        return [self.binary, "run", "--detail", "fast", *options, "-o", self.profile, "--"]

    def valgrind(self, tool: str, output: str, *options: str) -> Command:
        """The same for one of Valgrind's tools, which saves to `output` in the scratch directory."""
        return ["valgrind", f"--tool={tool}", f"--{tool}-out-file={self.scratch / output}", *options]

    def time(self, name: str, command: Command, runs: int) -> Timing:
        """Both profilers simulate caches and branches, and follow child processes."""
        print(f"timing {name}", file=sys.stderr)
        callgrind = self.valgrind(
            "callgrind", "timed.%p", "--cache-sim=yes", "--branch-sim=yes", "--trace-children=yes"
        )
        default: Command = [self.binary, "run", "-o", self.profile, "--"]
        return Timing(*race([[*before, *command] for before in [[], callgrind, self.whyslow(), default]], runs))


def repeated_addresses(program: Path) -> set[int]:
    """Where a static program has string instructions with a `rep` prefix."""
    listing = measure(["objdump", "--disassemble", "--no-show-raw-insn", program]).output.decode()
    pattern = r"^ *([0-9a-f]+):\trep\w* +(?:movs|stos|lods|cmps|scas)"
    return {int(address, 16) for address in re.findall(pattern, listing, re.MULTILINE)}


def instructions_outside(output: Path, addresses: set[int]) -> int:
    """Callgrind's count without the instructions at some addresses."""
    # The line after `calls=` holds the cost of the callee.
    own_costs = re.sub(r"^calls=.*\n.*\n", "", output.read_text(), flags=re.MULTILINE)
    rows = re.findall(r"^(0x[0-9a-f]+) (\d+)$", own_costs, re.MULTILINE)
    return sum(int(count) for address, count in rows if int(address, 16) not in addresses)


def data_misses(output: Path) -> int:
    """Cachegrind's first-level misses of reads and writes."""
    lines = dict(re.findall(r"^(events|summary): (.*)$", output.read_text(), re.MULTILINE))
    totals = dict(zip(lines["events"].split(), map(int, lines["summary"].split()), strict=True))
    return totals["D1mr"] + totals["D1mw"]


def count(tools: Tools, program: Path, scale: int) -> list[tuple[int, int]]:
    """Valgrind's and whyslow's count of instructions, and then of first-level data misses."""
    print(f"counting {program.name}", file=sys.stderr)
    settings = [f"l1d.size={L1D_BYTES}", f"l1d.ways={L1D_WAYS}", f"memory.line={LINE_BYTES}", "prefetcher=absent"]
    settings.append("features.avx512=false")
    profilers = [
        tools.valgrind("callgrind", "instructions", "--dump-instr=yes", "--dump-line=no", "--compress-pos=no"),
        tools.valgrind("cachegrind", "misses", "--cache-sim=yes", f"--D1={L1D_BYTES},{L1D_WAYS},{LINE_BYTES}"),
        tools.whyslow("-m", MATCHING_MACHINE, *(f"--set={setting}" for setting in settings)),
    ]
    race([[*profiler, program, str(scale)] for profiler in profilers], runs=1)
    totals = read_totals(tools.binary, tools.profile)
    return [
        (instructions_outside(tools.scratch / "instructions", repeated_addresses(program)), totals["instructions"]),
        (data_misses(tools.scratch / "misses"), totals["l1d_misses"]),
    ]


def report_counts(results: dict[str, list[tuple[int, int]]]) -> dict[str, bool]:
    """Prints the counts, and returns whether each of their targets was met."""
    rows = [
        ["Program", "Callgrind's instructions", "whyslow's", "Error", "Cachegrind's L1D misses", "whyslow's", "Error"]
    ]
    for name, pairs in results.items():
        cells = [[f"{theirs:,}", f"{ours:,}", f"{ours / theirs - 1:+.2%}"] for theirs, ours in pairs]
        rows.append([name, *cells[0], *cells[1]])
    print_table(rows)
    targets = {}
    for index, (what, most) in enumerate([("instructions", MOST_INSTRUCTION_ERROR), ("misses", MOST_MISS_ERROR)]):
        worst = max(abs(pairs[index][1] / pairs[index][0] - 1) for pairs in results.values())
        targets[f"Largest error in {what} {worst:.2%}, at most {most:.0%}"] = worst <= most
    return targets


def report_timings(workloads: dict[str, Timing], short: dict[str, Timing]) -> dict[str, bool]:
    """Prints the speeds and peak resident sizes, and returns whether each of their targets was met."""

    def row(name: str, timing: Timing) -> list[str]:
        samples = (timing.native, timing.callgrind, timing.whyslow, timing.default_detail)
        ratios = [f"{timing.ratio:.1f}", f"{timing.default_ratio:.1f}"]
        return [name, *(f"{sample.seconds:.2f}" for sample in samples), *ratios, f"{timing.extra_mb:.0f}"]

    mean = geometric_mean(timing.ratio for timing in workloads.values())
    default = geometric_mean(timing.default_ratio for timing in workloads.values())
    times = [f"{tool} (s)" for tool in ["Native", "Callgrind", "`fast`", "Default"]]
    heading = ["Program", *times, "Ratio of `fast`", "Ratio of default", "Extra at `fast` (MB)"]
    long_rows, short_rows = ([row(*item) for item in table.items()] for table in (workloads, short))
    means = ["Geometric mean", "", "", "", "", f"**{mean:.1f}**", f"**{default:.1f}**", ""]
    print_table([heading, *long_rows, means, *short_rows])
    most = max(timing.extra_mb for timing in (workloads | short).values())
    return {
        f"Mean speed ratio {mean:.1f}, at least {LEAST_MEAN_RATIO:.0f}": mean >= LEAST_MEAN_RATIO,
        f"At the default detail {default:.1f}, at least {LEAST_DEFAULT_RATIO:.0f}": default >= LEAST_DEFAULT_RATIO,
        **{f"Speed ratio of {name} {timing.ratio:.1f}, above 1": timing.ratio > 1 for name, timing in short.items()},
        f"Extra memory {most:.0f} MB, at most {MOST_EXTRA_MB:.0f}": most <= MOST_EXTRA_MB,
    }


def parse_arguments() -> argparse.Namespace:
    """Parses the command line."""
    parser = workload_parser(__doc__, runs=3, programs=MORE_WORKLOADS)
    parser.add_argument("--only", choices=["counts", "speed"], help="default: both")
    return parser.parse_args()


def main() -> int:
    """Runs the benchmark."""
    arguments = parse_arguments()
    if not all(map(shutil.which, ["valgrind", "gcc", "objdump"])):
        sys.exit("this needs valgrind, gcc and objdump; scripts/test installs them")
    whyslow = (arguments.whyslow or build_whyslow()).resolve()
    workloads = (arguments.workloads or build_workloads("x86_64", arguments.programs)).resolve()
    runs, scale, names = arguments.runs, arguments.scale, arguments.programs
    print(f"{describe_processor()}; {measure(['valgrind', '--version']).output.decode().strip()}. Scale {scale}.\n")
    targets: dict[str, bool] = {}
    with tempfile.TemporaryDirectory() as directory:
        tools = Tools(whyslow, Path(directory))
        if arguments.only != "speed":
            targets |= report_counts({name: count(tools, workloads / name, scale) for name in names})
        if arguments.only != "counts":
            short: dict[str, Command] = {
                "`python3 -c pass`": [sys.executable, "-c", "pass"],
                "`gcc -O2 -c`": ["gcc", "-O2", "-c", REPOSITORY / "bench/workloads/graph.c", "-o", tools.scratch / "o"],
            }
            timings = {name: tools.time(name, [workloads / name, str(scale)], runs) for name in names}
            starts = {name: tools.time(name, command, runs) for name, command in short.items()}
            print(f"Best wall time of {runs}.\n")
            targets |= report_timings(timings, starts)
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
