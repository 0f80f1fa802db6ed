#!/usr/bin/env python3
"""Times the VLIW machines beside `rocket` on the same programs, prints Markdown, and fails if one is too slow."""

import sys
import tempfile
from pathlib import Path

from harness import build_whyslow, build_workloads, describe_processor, print_table, race, verdict, workload_parser

LEAST_RATIO = 0.8

RV64 = ["isa=rv64"]
# Rocket's, so that both machines do the same work as the program runs.
CACHES_AND_PREDICTOR = [
    *(f"{cache}.{key}" for cache in ("l1i", "l1d") for key in ("size=16K", "ways=4", "replacement=random")),
    *(f"{tlb}.{key}" for tlb in ("itlb", "dtlb") for key in ("entries=32", "replacement=fifo", "miss_penalty=20")),
    *(f"predictor.{key}" for key in ("direction=counters", "entries=512", "counter_bits=1", "history_bits=8")),
    *(f"predictor.{key}" for key in ("btb_entries=28", "return_stack=6", "mispredict_penalty=3")),
    "memory.latency=21",
]
MACHINES = {
    "rocket": ("rocket", []),
    "vliw4": ("vliw4", RV64),
    "dsp": ("dsp", RV64),
    "vliw4 with caches": ("vliw4", RV64 + CACHES_AND_PREDICTOR),
}


def main() -> int:
    """Runs the benchmark."""
    arguments = workload_parser(__doc__, runs=2).parse_args()
    whyslow = (arguments.whyslow or build_whyslow()).resolve()
    workloads = (arguments.workloads or build_workloads("riscv64")).resolve()
    others = list(MACHINES)[1:]
    rows = [["Program", "rocket (s)", *(f"{name}, speed ratio" for name in others)]]
    ratios: dict[str, list[float]] = {name: [] for name in others}
    with tempfile.TemporaryDirectory() as scratch:
        run: list[str | Path] = [whyslow, "run", "--detail", "fast", "-o", Path(scratch) / "profile.whyslow"]
        for program in arguments.programs:
            print(f"running {program}", file=sys.stderr)
            guest: list[str | Path] = ["--", workloads / program, str(arguments.scale)]
            commands = [
                [*run, "-m", machine, *(f"--set={setting}" for setting in settings), *guest]
                for machine, settings in MACHINES.values()
            ]
            rocket, *samples = race(commands, arguments.runs)
            for name, sample in zip(others, samples, strict=True):
                ratios[name].append(rocket.seconds / sample.seconds)
            rows.append([program, f"{rocket.seconds:.2f}", *(f"{ratios[name][-1]:.2f}" for name in others)])

    print(f"{describe_processor()}. Scale {arguments.scale}, best wall time of {arguments.runs}.\n")
    print_table(rows)
    lowest = {name: min(values) for name, values in ratios.items()}
    return verdict(
        {f"Lowest ratio of {name} {it:.2f}, at least {LEAST_RATIO}": it >= LEAST_RATIO for name, it in lowest.items()}
    )


if __name__ == "__main__":
    sys.exit(main())
