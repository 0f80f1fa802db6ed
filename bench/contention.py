#!/usr/bin/env python3
"""Runs pairs of programs on two Ibex cores behind an arbiter, in RTL and in `whyslow system`, and compares them.

Prints a Markdown table, and exits with 1 if a target is missed. The RTL's results are kept under target/accuracy.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import accuracy
from accuracy import Counts, output_of, signed
from harness import build_whyslow, print_table, verdict

TARGET = 0.10
# Less contention than this share of a core's cycles is shown but not judged.
NOTABLE = 0.01


class Case(NamedTuple):
    first: str
    second: str
    wait_states: int
    arbitration: str


CASES = [
    Case("coremark", "dhrystone", 0, "round-robin"),
    Case("coremark", "dhrystone", 3, "round-robin"),
    Case("interpreter", "strings", 1, "round-robin"),
    Case("interpreter", "strings", 8, "priority"),
    Case("sort", "recursion", 0, "priority"),
    Case("recursion", "hash_table", 2, "round-robin"),
    Case("dhrystone", "dhrystone", 4, "round-robin"),
    Case("compress", "life", 5, "round-robin"),
]


def run_rtl(case: Case, elves: list[Path], simulator: Path) -> list[Counts]:
    options = [str(case.wait_states), case.arbitration]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [*elves, simulator]) + repr(options).encode())
    saved = accuracy.OUTPUT / f"pair.{digest.hexdigest()[:16]}.json"
    if not saved.exists():
        saved.write_text(output_of(simulator, *elves, *options))
    cores: list[Counts] = json.loads(saved.read_text())
    if any(core["status"] != 0 for core in cores):
        sys.exit(f"a program of {case} failed its own check")
    return cores


def run_model(case: Case, elves: list[Path], whyslow: Path) -> list[Counts]:
    text = f"""
        cores.cpu = {{ machine = "ibex", count = 2, ram = "sram" }}
        bus = {{ width = 4, arbitration = "{case.arbitration}" }}
        memories.sram.latency = {case.wait_states}
    """
    for core, elf in enumerate(elves):
        text += f'programs.p{core} = {{ elf = {json.dumps(str(elf))}, core = "cpu{core}" }}\n'
    with tempfile.TemporaryDirectory() as folder:
        system, profile = Path(folder, "system.toml"), Path(folder, "profile.whyslow")
        system.write_text(text)
        output_of(whyslow, "system", system, "-o", profile)
        return list(json.loads(output_of(whyslow, "report", profile, "--json"))["system"]["cores"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary to check (default: build the release one)")
    parser.add_argument("programs", nargs="*", help="only the pairs whose first program is one of these")
    arguments = parser.parse_args()
    whyslow = (arguments.whyslow or build_whyslow()).resolve()
    simulator = Path(output_of(accuracy.TESTBENCHES / "build", "ibex_pair"))
    cases = [case for case in CASES if not arguments.programs or case.first in arguments.programs]
    ibex = next(core for core in accuracy.CORES if core.name == "ibex")
    wanted = {name for case in cases for name in case[:2]}
    built = {it.name: accuracy.build(it, ibex, "2") for it in accuracy.all_programs() if it.name in wanted}

    rows = [["Program", "Beside", "Wait states", "Arbiter", "RTL cycles", "Error", "RTL contention", "Error"]]
    worst = {"cycles": 0.0, "contention_cycles": 0.0}
    for case in cases:
        elves = [built[case.first], built[case.second]]
        results = zip(run_rtl(case, elves, simulator), run_model(case, elves, whyslow), strict=True)
        for core, (rtl, model) in enumerate(results):
            rows.append([str(case[core]), str(case[1 - core]), str(case.wait_states), case.arbitration])
            for metric in worst:
                error = (model[metric] - rtl[metric]) / max(rtl[metric], 1)
                is_judged = rtl[metric] >= NOTABLE * rtl["cycles"]
                worst[metric] = max(worst[metric], abs(error) if is_judged else 0)
                rows[-1] += [f"{rtl[metric]:,}", signed(error) if is_judged else f"({model[metric]:,})"]
    print_table(rows)
    return verdict(
        {f"{name} within {TARGET:.0%} (worst {error:.1%})": error <= TARGET for name, error in worst.items()}
    )


if __name__ == "__main__":
    sys.exit(main())
