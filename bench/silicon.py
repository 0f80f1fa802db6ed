#!/usr/bin/env python3
"""Compares `whyslow run -m host` with this computer, prints Markdown, and fails if a target is missed.

The calibration, the inputs and the native times go under target/silicon.
"""

import argparse
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from harness import (
    REPOSITORY,
    build_whyslow,
    build_workloads,
    describe_processor,
    measure,
    positive,
    print_table,
    verdict,
)
from silicon_programs import CLOCK_CYCLES, EXAMPLES, Program, build_clock, build_example, programs

OUTPUT = REPOSITORY / "target/silicon"
NATIVE_TIMES = OUTPUT / "native.json"

MOST_MEAN_ERROR = 0.15
MOST_ERROR = 0.30
MOST_SAVING_ERROR = 0.25


@dataclass(frozen=True)
class Native:
    """The CPU seconds of each run of a command, and the part of them that was the kernel's."""

    cpu: list[float]
    system: list[float]

    @property
    def user_seconds(self) -> float:
        """Linux times a run exactly but splits it by sampling, so the split is taken from all the runs together."""
        return min(self.cpu) * (1 - sum(self.system) / sum(self.cpu))


def time_natively(every: list[Program], runs: int) -> dict[str, Native]:
    """Runs the programs in turn, so that a slow spell of the host costs each only a few of its runs."""
    times = {program.name: Native([], []) for program in every}
    for run in range(runs):
        print(f"native run {run + 1} of {runs}", file=sys.stderr)
        for program in every:
            sample = measure(program.command)
            times[program.name].cpu.append(sample.cpu_seconds)
            times[program.name].system.append(sample.system_seconds)
    return times


def native_times(every: list[Program], runs: int, reuse: bool) -> dict[str, Native]:
    """Times the programs that need it, and keeps the times."""
    saved = json.loads(NATIVE_TIMES.read_text()) if NATIVE_TIMES.exists() else {}
    times = {name: Native(**native) for name, native in saved.items()}
    if wanted := [program for program in every if not (reuse and program.name in times)]:
        times |= time_natively(wanted, runs)
    NATIVE_TIMES.write_text(json.dumps({name: vars(native) for name, native in times.items()}))
    return times


def model(whyslow: Path, program: Program, command: str) -> Any:
    """Profiles a program on the calibrated machine, and returns the JSON of `report` or `explain`."""
    print(f"modelling {program.name}", file=sys.stderr)
    profile = OUTPUT / f"{program.name}.whyslow"
    measure([whyslow, "run", "-m", "host", "-o", profile, "--", *program.command])
    return json.loads(measure([whyslow, command, profile, "--json"]).output)


def compare_cycles(whyslow: Path, title: str, group: list[Program], cycles: dict[str, float]) -> dict[str, bool]:
    """Prints a group's table, and returns whether it met each target."""
    rows = [[title, "Instructions (M)", "Native cycles (M)", "Modelled cycles (M)", "Error"]]
    errors = []
    for program in group:
        totals, native = model(whyslow, program, "report")["totals"], cycles[program.name]
        errors.append(totals["cycles"] / native - 1)
        millions = [f"{count / 1e6:.0f}" for count in (totals["instructions"], native, totals["cycles"])]
        rows.append([f"`{program.name}`", *millions, f"{errors[-1]:+.0%}"])
    print_table(rows)
    average, worst = mean(map(abs, errors)), max(map(abs, errors))
    return {
        f"{title}: mean error {average:.1%}, at most {MOST_MEAN_ERROR:.0%}": average <= MOST_MEAN_ERROR,
        f"{title}: worst error {worst:.1%}, at most {MOST_ERROR:.0%}": worst <= MOST_ERROR,
    }


def leading_advice(explanation: Any) -> tuple[str, float]:
    """The categories of the fix or the pair that `explain` leads with, and the cycles that it should save."""
    fixes = explanation["fixes"]
    for pair in explanation["fix_pairs"]:
        if 0 in pair["fixes"] and pair["icost"] > pair["saving"] / 2 > fixes[0]["saving"]:
            return "+".join(sorted(fixes[index]["category"] for index in pair["fixes"])), pair["saving"]
    return fixes[0]["category"], fixes[0]["saving"]


def compare_savings(whyslow: Path, examples: list[Program], cycles: dict[str, float]) -> dict[str, bool]:
    """Prints what the examples' fixes were predicted to save and did, and returns whether the target was met."""
    rows = [["Example", "Advice", "Slow (M cycles)", "Fixed (M)", "Measured saving (M)", "Predicted (M)", "Error"]]
    errors = []
    for example in examples:
        advice, predicted = leading_advice(model(whyslow, example, "explain"))
        slow, fixed = cycles[example.name], cycles[f"{example.name} fixed"]
        errors.append(predicted / (slow - fixed) - 1)
        millions = [f"{count / 1e6:.0f}" for count in (slow, fixed, slow - fixed, predicted)]
        rows.append([f"`{example.name}`", f"`{advice}`", *millions, f"{errors[-1]:+.0%}"])
    print_table(rows)
    worst = max(map(abs, errors))
    return {f"Savings: worst error {worst:.1%}, at most {MOST_SAVING_ERROR:.0%}": worst <= MOST_SAVING_ERROR}


def calibrate(whyslow: Path, reuse: bool) -> None:
    """Describes this computer, in a configuration of the benchmark's own."""
    os.environ["XDG_CONFIG_HOME"] = str(OUTPUT)
    if not (reuse and (OUTPUT / "whyslow/host.toml").exists()):
        measure([whyslow, "machine", "calibrate"])


def main() -> int:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help="programs or examples (default: all)")
    parser.add_argument("--whyslow", type=Path, help="the binary to measure (default: build the release one)")
    parser.add_argument("--workloads", type=Path, help="a directory of built x86-64 workloads (default: build them)")
    parser.add_argument("--runs", type=positive, default=30, help="keep the best of this many (default: 30)")
    parser.add_argument("--reuse", action="store_true", help="keep the last calibration and native times")
    arguments = parser.parse_args()

    OUTPUT.mkdir(parents=True, exist_ok=True)
    whyslow = (arguments.whyslow or build_whyslow()).resolve()
    workloads = (arguments.workloads or build_workloads("x86_64")).resolve()
    # The locale and the interpreters' hash seeds change what a program executes.
    os.environ.update(LC_ALL="C", PERL_HASH_SEED="1", PYTHONHASHSEED="1")
    every = programs(OUTPUT, workloads) + [Program(name, (build_example(name, OUTPUT),)) for name in EXAMPLES]
    names = [program.name for program in every]
    if unknown := set(arguments.programs) - set(names):
        parser.error(f"no program named {min(unknown)}; choose from {', '.join(names)}")
    every = [program for program in every if program.name in (arguments.programs or names)]
    examples = [program for program in every if program.name in EXAMPLES]
    fixed = [Program(f"{example.name} fixed", (*example.command, "fixed")) for example in examples]

    calibrate(whyslow, arguments.reuse)
    # A server's clock moves with its load, so it is measured among the programs and in the same way.
    times = native_times([build_clock(OUTPUT), *every, *fixed], arguments.runs, arguments.reuse)
    hertz = CLOCK_CYCLES / times["clock"].user_seconds
    cycles = {name: native.user_seconds * hertz for name, native in times.items()}
    print(f"{describe_processor()}, at {hertz / 1e9:.2f} GHz.\n")
    targets: dict[str, bool] = {}
    for held_out, title in [(False, "Development"), (True, "Held out")]:
        if group := [program for program in every if program.held_out == held_out and program not in examples]:
            targets |= compare_cycles(whyslow, title, group, cycles)
    if examples:
        targets |= compare_savings(whyslow, examples, cycles)
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
