#!/usr/bin/env python3
"""Scores fragments stitched from hardware's samples against exact windows, and prints Markdown."""

from statistics import mean
from typing import Any

from harness import build_whyslow, explain, model_parser, positive, print_table, workload_commands

HEADINGS = ["Run", "Walks", "Rejected", "Stranded", "Wrong walks caught", "No sample", "Cycles", "Costs"]


def share(part: int, whole: int) -> str:
    """A percentage, if there is anything to divide by."""
    return f"{part / whole:.1%}" if whole else "-"


def row(name: str, scores: list[Any]) -> list[str]:
    """Sums the counts of some runs, and takes the mean size of their errors."""
    keys = ["accepted", "inconsistent", "stranded", "astray", "unsampled", "instructions"]
    accepted, rejected, stranded, astray, unsampled, instructions = (sum(it[key] for it in scores) for key in keys)
    walks = accepted + rejected + stranded
    cycles = [abs(it["stitched"]["cycles"] / it["exact"]["cycles"] - 1) for it in scores if it["accepted"]]
    costs = [abs(error) for score in scores for error in score["error"].values()]
    shares = [(rejected, walks), (stranded, walks), (rejected, rejected + astray), (unsampled, instructions)]
    errors = [f"{mean(errors):.1%}" if errors else "-" for errors in (cycles, costs)]
    return [name, str(walks), *(share(*pair) for pair in shares), *errors]


def main() -> None:
    """Runs the benchmark."""
    parser = model_parser(__doc__)
    parser.add_argument("--machines", nargs="+", default=["zen3", "boom"], help="default: zen3 boom")
    parser.add_argument("--lengths", nargs="+", type=positive, default=[1000, 4000], help="default: 1000 4000")
    arguments = parser.parse_args()
    whyslow = (arguments.whyslow or build_whyslow()).resolve()
    rows = [HEADINGS]
    for machine in arguments.machines:
        commands = workload_commands(arguments, machine)
        for length in arguments.lengths:
            options = ["-m", machine, "--stitch", f"--stitch-length={length}"]
            scores = {name: explain(whyslow, options, command)["stitching"] for name, command in commands.items()}
            if length == arguments.lengths[0]:
                rows += [row(f"`{machine}`, {name}", [score]) for name, score in scores.items()]
            rows.append(row(f"**`{machine}`, all, length {length}**", list(scores.values())))
    print_table(rows)


if __name__ == "__main__":
    main()
