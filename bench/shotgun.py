#!/usr/bin/env python3
"""Measures `--detail shotgun` against `full` and `fast`, prints Markdown, and fails if a target is missed."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from harness import (
    Sample,
    build_whyslow,
    build_workloads,
    describe_processor,
    measure,
    positive,
    print_table,
    race,
    verdict,
    workload_parser,
)

MOST_CYCLE_ERROR = 0.02
LEAST_COVERAGE = 0.9
LEAST_COST_SHARE = 0.05
MOST_COST_ERROR = 0.05
MOST_TIMES_FAST = 1.5
MOST_TIMES_CALLGRIND = 3.0
MOST_START_SECONDS = 0.1
# Huge pages round each mapping up, and a longer run meets a little more code.
MOST_GROWTH_MB = 16.0

MACHINES = {"x86_64": "zen3", "riscv64": "boom"}

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Explanation:
    """What one run found. Each value comes with the half-width of its interval."""

    cycles: tuple[int, int]
    costs: dict[str, tuple[int, int]]
    sampled_share: float


@dataclass(frozen=True)
class Profiler:
    """Runs whyslow on one machine."""

    binary: Path
    machine: str
    profile: Path

    def command(self, detail: str, guest: Command, seed: int = 0) -> Command:
        """The command line that profiles `guest`."""
        options = ["-m", self.machine, "--clean-env", "--detail", detail, "--seed", str(seed)]
        return [self.binary, "run", *options, "-o", self.profile, "--", *guest]

    def explain(self, detail: str, guest: Command, seed: int = 0) -> tuple[Sample, Explanation]:
        """Profiles `guest`, and reads the result."""
        sample = measure(self.command(detail, guest, seed))
        found = json.loads(measure([self.binary, "explain", self.profile, "--json"]).output)
        margin, sampling = found["margin"], found["sampling"]
        costs = {name: (cycles, margin["cost"][name]) for name, cycles in found["cost"].items()}
        share = sampling["sampled_instructions"] / sampling["instructions"]
        return sample, Explanation((found["cycles"], margin["cycles"]), costs, share)


@dataclass(frozen=True)
class Errors:
    """Some estimates, as relative errors and relative half-widths."""

    pairs: list[tuple[float, float]]

    @staticmethod
    def of(estimates: list[tuple[tuple[int, int], int]]) -> "Errors":
        """Takes each estimate with the truth."""
        return Errors([(value / truth - 1, margin / truth) for (value, margin), truth in estimates])

    @property
    def mean(self) -> float:
        """The mean size of the errors."""
        return fmean(abs(error) for error, _ in self.pairs)

    @property
    def worst(self) -> float:
        """The largest."""
        return max(abs(error) for error, _ in self.pairs)

    @property
    def coverage(self) -> float:
        """The share of the intervals that hold the truth."""
        return fmean(abs(error) <= margin for error, margin in self.pairs)


def errors(full: Explanation, sampled: list[Explanation]) -> tuple[Errors, Errors]:
    """Those of the cycles, and those of the costs that matter."""
    large = [name for name, (cost, _) in full.costs.items() if cost > LEAST_COST_SHARE * full.cycles[0]]
    cycles = Errors.of([(run.cycles, full.cycles[0]) for run in sampled])
    return cycles, Errors.of([(run.costs[name], full.costs[name][0]) for run in sampled for name in large])


def report_accuracy(results: dict[str, tuple[Explanation, list[Explanation]]]) -> dict[str, bool]:
    """Prints the errors, and returns whether each of their targets was met."""
    rows = [["Program", "Sampled", "Cycles: bias", "worst", "interval", "inside it", "Costs: mean error", "inside"]]
    all_cycles, all_costs = Errors([]), Errors([])
    for name, (full, sampled) in results.items():
        cycles, costs = errors(full, sampled)
        all_cycles.pairs.extend(cycles.pairs)
        all_costs.pairs.extend(costs.pairs)
        bias, margin = (fmean(column) for column in zip(*cycles.pairs, strict=True))
        row = [name, f"{fmean(run.sampled_share for run in sampled):.1%}", f"{bias:+.2%}", f"{cycles.worst:.2%}"]
        rows.append([*row, f"±{margin:.2%}", f"{cycles.coverage:.0%}", f"{costs.mean:.1%}", f"{costs.coverage:.0%}"])
    worst, coverage, cost = all_cycles.worst, all_cycles.coverage, all_costs.mean
    rows.append(["All", "", "", f"**{worst:.2%}**", "", f"**{coverage:.0%}**", f"**{cost:.1%}**"])
    rows[-1].append(f"{all_costs.coverage:.0%}")
    print_table(rows)
    return {
        f"Worst error in cycles {worst:.2%}, at most {MOST_CYCLE_ERROR:.0%}": worst <= MOST_CYCLE_ERROR,
        f"Intervals that hold the cycles {coverage:.0%}, at least {LEAST_COVERAGE:.0%}": coverage >= LEAST_COVERAGE,
        f"Mean error in costs {cost:.1%}, at most {MOST_COST_ERROR:.0%}": cost <= MOST_COST_ERROR,
    }


def report_speed(times: dict[str, list[Sample]]) -> dict[str, bool]:
    """Takes the samples of fast, shotgun, full and Callgrind. Prints them, and returns whether the targets were met."""
    rows = [["Program", "fast (s)", "shotgun (s)", "Times fast", "full (s)", "Callgrind (s)", "Times Callgrind"]]
    ratios = {name: (b.seconds / a.seconds, c.seconds / d.seconds) for name, (a, b, c, d) in times.items()}
    for name, samples in times.items():
        fast, shotgun, full, callgrind = (f"{sample.seconds:.2f}" for sample in samples)
        rows.append([name, fast, shotgun, f"{ratios[name][0]:.2f}", full, callgrind, f"{ratios[name][1]:.2f}"])
    print_table(rows)
    sampled, whole = (max(column) for column in zip(*ratios.values(), strict=True))
    return {
        f"shotgun takes up to {sampled:.2f} times fast, at most {MOST_TIMES_FAST}": sampled <= MOST_TIMES_FAST,
        f"full takes up to {whole:.2f} times Callgrind, at most {MOST_TIMES_CALLGRIND}": whole <= MOST_TIMES_CALLGRIND,
    }


def report_memory(profiler: Profiler, program: Path, scale: int) -> dict[str, bool]:
    """Prints what each level adds to `fast` in a run and in one ten times as long, and returns whether that grew."""
    rows = [["Level", f"Beyond fast, {program.name} (MB)", "Ten times as long (MB)"]]
    targets = {}
    for detail, shorter in [("shotgun", scale), ("full", 1)]:
        guests: list[Command] = [[program, str(times * shorter)] for times in (1, 10)]
        short, long = (
            measure(profiler.command(detail, guest)).peak_mb - measure(profiler.command("fast", guest)).peak_mb
            for guest in guests
        )
        rows.append([detail, f"{short:.0f}", f"{long:.0f}"])
        targets[f"{detail} grows by {long - short:.0f} MB, at most {MOST_GROWTH_MB:.0f}"] = (
            long - short <= MOST_GROWTH_MB
        )
    print_table(rows)
    return targets


def report_start(profiler: Profiler, architecture: str, runs: int) -> dict[str, bool]:
    """Times a program that does nothing."""
    empty = profiler.profile.with_name("trivial")
    compiler: Command = [f"{architecture}-linux-gnu-gcc", "-O2", "-g", "-static", "-xc", "-", "-o", empty]
    subprocess.run(compiler, input=b"int main() {}", check=True)
    seconds = race([profiler.command("shotgun", [empty])], runs)[0].seconds
    return {f"Trivial program {seconds:.3f} s, under {MOST_START_SECONDS}": seconds < MOST_START_SECONDS}


def parse_arguments() -> argparse.Namespace:
    """Parses the command line."""
    parser = workload_parser(__doc__, runs=5)
    parser.add_argument("--architecture", choices=MACHINES, default="x86_64", help="default: x86_64")
    parser.add_argument("--machine", help="default: zen3 for x86_64, boom for riscv64")
    parser.add_argument("--seeds", type=positive, default=20, help="sampled runs of each program (default: 20)")
    parser.add_argument("--accuracy-only", action="store_true", help="leave out speed and memory")
    return parser.parse_args()


def main() -> int:
    """Runs the benchmark."""
    arguments = parse_arguments()
    if not (arguments.accuracy_only or shutil.which("valgrind")):
        sys.exit("this needs valgrind; scripts/test installs it")
    architecture, scale, runs = arguments.architecture, arguments.scale, arguments.runs
    whyslow = (arguments.whyslow or build_whyslow()).resolve()
    workloads = (arguments.workloads or build_workloads(architecture)).resolve()
    results, times = {}, {}
    with tempfile.TemporaryDirectory() as directory:
        profiler = Profiler(whyslow, arguments.machine or MACHINES[architecture], Path(directory) / "profile.whyslow")
        for name in arguments.programs:
            print(f"running {name} {scale}", file=sys.stderr)
            guest: Command = [workloads / name, str(scale)]
            whole, full = profiler.explain("full", guest)
            results[name] = full, [profiler.explain("shotgun", guest, seed)[1] for seed in range(arguments.seeds)]
            if not arguments.accuracy_only:
                # Callgrind runs only the host's own code.
                native = (workloads if architecture == "x86_64" else build_workloads("x86_64")) / name
                options = ["--cache-sim=yes", "--branch-sim=yes", "--callgrind-out-file=/dev/null"]
                callgrind = measure(["valgrind", "--tool=callgrind", *options, native, str(scale)])
                quick = race([profiler.command(detail, guest) for detail in ("fast", "shotgun")], runs)
                times[name] = [*quick, whole, callgrind]
        print(f"{describe_processor()}. {profiler.machine}, scale {scale}, {arguments.seeds} seeds.\n")
        targets = report_accuracy(results)
        if times:
            targets |= report_speed(times) | report_start(profiler, architecture, runs)
            targets |= report_memory(profiler, workloads / arguments.programs[-1], scale)
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
