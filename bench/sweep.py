#!/usr/bin/env python3
"""Times sweeps of 32 points against single runs on two cores, prints Markdown, and fails if the target is missed."""

import json
import os
import sys
import tempfile
from pathlib import Path

from harness import (
    WORKLOADS,
    build_whyslow,
    describe_processor,
    measure,
    model_parser,
    print_table,
    race,
    read_totals,
    verdict,
    workload_commands,
)

CORES = 2
MOST_SINGLE_RUNS = 20.0
# The values lie on both sides of each machine's own, so that the single run is as slow to model as an average point.
SPACES = {
    "rocket": ["l1d.size=8K..64K:x2", "l1i.size=8K,32K", "memory.latency=10..40:10"],
    "zen3": ["l1d.size=16K..128K:x2", "l2.size=256K,1M", "out_of_order.window=128..512:128"],
}
# The programs that gain least from a sweep: `graph` uses a second thread by itself, and `nbody` is over at once.
CASES = ["rocket:graph", "rocket:zlib", "zen3:graph", "zen3:nbody", "zen3:sqlite"]


def main() -> int:
    """Runs the benchmark."""
    parser = model_parser(__doc__)
    cases = [f"{machine}:{program}" for machine in SPACES for program in WORKLOADS]
    parser.add_argument("--cases", nargs="+", choices=cases, default=CASES, help=f"default: {' '.join(CASES)}")
    parser.add_argument("--detail", choices=["fast", "shotgun"], default="shotgun", help="default: shotgun")
    arguments = parser.parse_args()
    whyslow = arguments.whyslow or build_whyslow()
    cores = sorted(os.sched_getaffinity(0))[:CORES]
    if len(cores) < CORES:
        sys.exit(f"this benchmark needs {CORES} cores")
    os.sched_setaffinity(0, cores)

    rows = [["Machine", "Program", "One run (s)", "32 points (s)", "In single runs", "CPU time, in single runs"]]
    ratios = []
    for machine, program in (case.split(":") for case in arguments.cases):
        print(f"sweeping {program} on {machine}", file=sys.stderr)
        command = workload_commands(arguments, machine)[program]
        with tempfile.TemporaryDirectory() as scratch:
            profile = Path(scratch) / "profile"
            options: list[str | Path] = ["-m", machine, "--clean-env", "--detail", arguments.detail, "-o", profile]
            [single] = race([[whyslow, "run", *options, "--", *command]], 3)
            instructions = read_totals(whyslow, profile)["instructions"]
            varied = [f"--vary={parameter}" for parameter in SPACES[machine]]
            sweep = measure([whyslow, "sweep", "--json", *varied, *options, "--", *command])
        counts = [point["totals"].get("instructions", 0) for point in json.loads(sweep.output)["points"]]
        if len(counts) != 32 or any(abs(count / instructions - 1) > 0.01 for count in counts):
            sys.exit(f"the points ran {counts} instructions, and the single run {instructions}")
        ratios.append(sweep.seconds / single.seconds)
        figures = [single.seconds, sweep.seconds, ratios[-1], sweep.cpu_seconds / single.cpu_seconds]
        rows.append([machine, program, *(f"{figure:.{2 if figure < 10 else 1}f}" for figure in figures)])

    print(f"{describe_processor()}. Scale {arguments.scale}, --detail {arguments.detail}; the best of 3 single runs.\n")
    print_table(rows)
    worst = max(ratios)
    return verdict({f"Slowest sweep {worst:.1f} single runs, at most {MOST_SINGLE_RUNS:g}": worst <= MOST_SINGLE_RUNS})


if __name__ == "__main__":
    sys.exit(main())
