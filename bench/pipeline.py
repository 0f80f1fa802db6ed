#!/usr/bin/env python3
"""Compares the dependence graph with a cycle-by-cycle pipeline, and repeats two findings of Fields et al."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from harness import (
    REPOSITORY,
    build_whyslow,
    explain,
    measure,
    model_parser,
    print_table,
    verdict,
    workload_commands,
)

MACHINES = ["zen3", "skylake", "boom"]
SEEDS = 30
LARGE_SHARE = 0.05
MOST_COST_ERROR = 0.10

WINDOWS = (64, 256)
SLOWDOWNS = {
    "dl1": ["ops.load.latency=6", "ops.load_narrow.latency=6", "ops.float_load.latency=9"],
    "shalu": ["out_of_order.wake_up=2"],
}

# The cycles and each category's cost, by the pipeline and by the graph.
Comparison = dict[str, tuple[int, int]]


def build_checker() -> Path:
    """Builds the program that runs both models."""
    command = ["cargo", "build", "--release", "--target-dir", "target", "--example", "pipeline"]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    return REPOSITORY / "target/release/examples/pipeline"


def compare(checker: Path, machine: str, traces: Sequence[str]) -> list[Comparison]:
    """Runs both models on each trace."""
    return [json.loads(line) for line in measure([checker, machine, *traces]).output.splitlines()]


def cost_errors(comparisons: list[Comparison]) -> list[float]:
    """The size of the graph's relative error in each large cost."""
    return [
        abs(graph / pipeline - 1)
        for figures in comparisons
        for name, (pipeline, graph) in figures.items()
        if name != "cycles" and pipeline > LARGE_SHARE * figures["cycles"][0]
    ]


def report_agreement(arguments: argparse.Namespace, whyslow: Path, checker: Path) -> dict[str, bool]:
    """Prints the graph's errors."""
    rows = [["Traces", "Cycles, mean", "Cycles, worst", "Costs above 5%", "Costs, mean", "Costs, worst"]]
    targets = {}
    for machine in MACHINES:
        real = []
        for command in workload_commands(arguments, machine).values():
            with tempfile.NamedTemporaryFile() as trace:
                explain(whyslow, ["-m", machine, "--save-windows", trace.name], command)
                real += compare(checker, machine, [trace.name])
        synthetic = compare(checker, machine, [str(seed) for seed in range(SEEDS)])
        for kind, comparisons in [("workloads", real), ("synthetic", synthetic)]:
            cycles = [abs(figures["cycles"][1] / figures["cycles"][0] - 1) for figures in comparisons]
            costs = cost_errors(comparisons)
            name = f"`{machine}`, {len(comparisons)} {kind}"
            shares = [f"{share:.1%}" for share in (mean(cycles), max(cycles), mean(costs), max(costs))]
            rows.append([name, *shares[:2], str(len(costs)), *shares[2:]])
            targets[f"{name}: mean error of costs at most {MOST_COST_ERROR:.0%}"] = mean(costs) <= MOST_COST_ERROR
    print_table(rows)
    return targets


def report_findings(arguments: argparse.Namespace, whyslow: Path) -> dict[str, bool]:
    """Prints what each slowdown adds to the cycles under a small and a large window."""
    rows = [["Workload"]]
    for category in SLOWDOWNS:
        rows[0] += [*(f"Slow `{category}`, window {window}" for window in WINDOWS), f"`{category}+win`"]
    figures: dict[str, list[list[float]]] = {category: [] for category in SLOWDOWNS}
    for name, command in workload_commands(arguments, "zen3").items():
        settings = [[f"--set=out_of_order.window={window}"] for window in WINDOWS]
        plain = [explain(whyslow, options, command)["cycles"] for options in settings]
        rows.append([name])
        for category, keys in SLOWDOWNS.items():
            slow = [explain(whyslow, [*options, *(f"--set={key}" for key in keys)], command) for options in settings]
            added = [(found["cycles"] - cycles) / plain[0] for found, cycles in zip(slow, plain, strict=True)]
            figures[category].append([*added, slow[0]["icost"][f"{category}+win"] / slow[0]["cycles"]])
            rows[-1] += [f"{share:+.1%}" for share in figures[category][-1]]
    rows.append(["Mean"])
    targets = {}
    for category, table in figures.items():
        small, large, interaction = (mean(column) for column in zip(*table, strict=True))
        rows[-1] += [f"{share:+.1%}" for share in (small, large, interaction)]
        targets[f"A larger window hides some of a slow {category}"] = large < small
        targets[f"{category} is serial with win"] = interaction < 0
    print_table(rows)
    return targets


def main() -> int:
    """Runs the benchmark."""
    parser = model_parser(__doc__)
    parser.add_argument("--checker", type=Path, help="the example `pipeline` of critpath (default: build it)")
    arguments = parser.parse_args()
    whyslow = (arguments.whyslow or build_whyslow()).resolve()
    checker = (arguments.checker or build_checker()).resolve()
    return verdict(report_agreement(arguments, whyslow, checker) | report_findings(arguments, whyslow))


if __name__ == "__main__":
    sys.exit(main())
