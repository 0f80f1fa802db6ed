#!/usr/bin/env python3
"""Adds each instruction that `run --patterns` suggests to the machine, and compares its saving with the prediction."""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from harness import REPOSITORY, build_whyslow, measure, print_table, verdict

MACHINES = ["ibex", "vexriscv", "rocket", "u74", "dsp", "vliw4", "boom"]
# The prediction cannot see the early exits that a schedule hid, nor what an out-of-order core overlaps.
WITHOUT_TARGET = ["rocket", "boom"]
BEST = 2
# A relative error means little for a smaller share of the cycles.
LEAST_SHARE = 0.01
MOST_MEAN_ERROR = 0.05

Command = Sequence[str | Path]


def report(whyslow: Path, description: str, options: Command, command: Command) -> Any:
    """Profiles a command on a machine, and returns what `report --json` says."""
    with tempfile.TemporaryDirectory() as folder:
        machine, profile = Path(folder, "machine.toml"), Path(folder, "profile")
        machine.write_text(description)
        # A kernel's exit status is its checksum.
        run = [whyslow, "run", "--clean-env", "-m", machine, "-o", profile, *options, *command]
        measure(["sh", "-c", '"$@"; [ $? -lt 125 ]', "sh", *run])
        return json.loads(measure([whyslow, "report", profile, "--json", "--limit", "1"]).output)


def savings(whyslow: Path, machine: str, command: Command) -> list[tuple[float, float]]:
    """The predicted and the true saving of the best patterns, as shares of the cycles."""
    description = measure([whyslow, "machine", "show", machine]).output.decode()
    # Only an out-of-order core takes its cycles from the graph.
    detail = [] if "[out_of_order]" in description else ["--detail", "fast"]
    before = report(whyslow, description, [*detail, "--patterns"], command)
    cycles = before["totals"]["cycles"]
    large = [pattern for pattern in before["custom"]["patterns"][:BEST] if pattern["saving"] >= LEAST_SHARE * cycles]
    after = [report(whyslow, f"{description}\n{it['toml']}", detail, command)["totals"]["cycles"] for it in large]
    return [(pattern["saving"] / cycles, 1 - left / cycles) for pattern, left in zip(large, after, strict=True)]


def main() -> int:
    """Prints a row for each machine."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary to check (default: build the release one)")
    arguments = parser.parse_args()
    whyslow = arguments.whyslow or build_whyslow()
    kernels = sorted((REPOSITORY / "bench/kernels").glob("*.c"))
    rows = [["Machine", "Patterns", "Mean predicted saving", "Mean true saving", "Mean error", "Worst"]]
    targets = {}
    for machine in MACHINES:
        pairs = [pair for kernel in kernels for pair in savings(whyslow, machine, [kernel])]
        errors = [abs(true / predicted - 1) for predicted, true in pairs]
        shares = [mean(pair[0] for pair in pairs), mean(pair[1] for pair in pairs), mean(errors), max(errors)]
        rows.append([f"`{machine}`", str(len(pairs)), *(f"{share:.1%}" for share in shares)])
        if machine not in WITHOUT_TARGET:
            targets[f"Mean error on {machine} at most {MOST_MEAN_ERROR:.0%}"] = mean(errors) <= MOST_MEAN_ERROR
    print_table(rows)
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
