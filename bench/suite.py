#!/usr/bin/env python3
"""Times a gungraun suite under Callgrind and under whyslow, and what --heap adds to a run."""

import argparse
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness import (
    REPOSITORY,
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

LEAST_SUITE_RATIO = 8.0
MOST_INSTRUCTION_ERROR = 0.01
MOST_HEAP_COST = 0.25
BENCHMARKS = [f"b{number:02}" for number in range(1, 21)]

Command = Sequence[str | Path]


class Suite:
    """The suite of `bench/suite`, with a folder of results for each tool."""

    def __init__(self, whyslow: Path, scratch: Path) -> None:
        self.built = Path(measure([REPOSITORY / "scripts/build-suite"]).output.decode().strip())
        self.scratch = scratch
        self.tools = {"callgrind": Path("valgrind"), "whyslow": scratch / "whyslow-valgrind"}
        self.tools["whyslow"].symlink_to(whyslow)

    def seconds(self, arguments: Sequence[str], runs: int) -> list[float]:
        """The best time of `cargo bench` under each tool. They take turns."""
        manifest = REPOSITORY / "bench/suite/Cargo.toml"
        cargo: Command = ["cargo", "bench", "--manifest-path", manifest, "--bench", "with_gungraun", "--", *arguments]
        shared = [f"CARGO_TARGET_DIR={self.built}", f"GUNGRAUN_RUNNER={self.built}/bin/gungraun-runner"]
        commands: list[Command] = [
            ["env", *shared, f"GUNGRAUN_VALGRIND_BIN={tool}", f"GUNGRAUN_HOME={self.scratch / name}", *cargo]
            for name, tool in self.tools.items()
        ]
        rounds = [[measure(command).seconds for command in commands] for _ in range(runs)]
        return [min(times) for times in zip(*rounds, strict=True)]

    def output(self, tool: str, benchmark: str, key: str) -> str:
        """The value of one line in a benchmark's latest Callgrind file."""
        text = next((self.scratch / tool).glob(f"**/callgrind.*.{benchmark}.out")).read_text()
        return str(re.findall(rf"^{key}: +(.*)$", text, re.MULTILINE)[0])

    def command(self, benchmark: str) -> Command:
        """What gungraun runs for a benchmark."""
        return self.output("whyslow", benchmark, "cmd").split()


def compare_suite(suite: Suite, runs: int) -> dict[str, bool]:
    """Prints each benchmark's count and times, and returns whether each target was met."""
    whole = suite.seconds([], runs)
    rows = [["Benchmark", "Callgrind's instructions", "Error", "Callgrind (s)", "whyslow (s)", "Speed ratio"]]
    errors, ratios = [], []
    for benchmark in BENCHMARKS:
        theirs, ours = suite.seconds([f"*{benchmark}"], runs)
        expected, found = (int(suite.output(tool, benchmark, "totals").split()[0]) for tool in suite.tools)
        errors.append(found / expected - 1)
        ratios.append(theirs / ours)
        cells = [f"{expected:,}", f"{errors[-1]:+.2%}", f"{theirs:.2f}", f"{ours:.2f}", f"{ratios[-1]:.1f}"]
        rows.append([benchmark, *cells])
    ratio, error = whole[0] / whole[1], max(map(abs, errors))
    print_table([*rows, ["The suite", "", "", f"{whole[0]:.2f}", f"{whole[1]:.2f}", f"**{ratio:.1f}**"]])
    return {
        f"The suite's speed ratio {ratio:.1f}, at least {LEAST_SUITE_RATIO:.0f}": ratio >= LEAST_SUITE_RATIO,
        f"Lowest speed ratio {min(ratios):.1f}, above 1": min(ratios) > 1,
        f"Largest error in instructions {error:.2%}, at most 1%": error <= MOST_INSTRUCTION_ERROR,
    }


def compare_heap(whyslow: Path, profile: Path, commands: dict[str, Command], runs: int) -> dict[str, bool]:
    """Prints what --heap adds to each command at `--detail fast`, where it shows most."""
    rows, costs = [["Program", "Instructions per allocation", "Without (s)", "With --heap (s)", "Added"]], {}
    for name, command in commands.items():
        run: Command = [whyslow, "run", "--detail", "fast", "-o", profile]
        plain, followed = race([[*run, "--", *command], [*run, "--heap", "--", *command]], runs)
        totals, costs[name] = read_totals(whyslow, profile), followed.seconds / plain.seconds - 1
        spacing = totals["instructions"] // max(totals["allocations"], 1)
        rows.append([name, f"{spacing:,}", f"{plain.seconds:.2f}", f"{followed.seconds:.2f}", f"{costs[name]:+.0%}"])
    print_table(rows)
    name = max(costs, key=costs.__getitem__)
    return {f"Most added by --heap {costs[name]:.0%} ({name}), at most 25%": costs[name] <= MOST_HEAP_COST}


def parse_arguments() -> argparse.Namespace:
    """Parses the command line. `--workloads` has a directory for each instruction set."""
    parser = workload_parser(__doc__, runs=3)
    parser.add_argument("--only", choices=["suite", "heap"], help="default: both")
    return parser.parse_args()


def main() -> int:
    """Runs the benchmark."""
    arguments = parse_arguments()
    if not shutil.which("valgrind"):
        sys.exit("this needs valgrind; scripts/test installs it")
    whyslow = (arguments.whyslow or build_whyslow()).resolve()
    print(f"{describe_processor()}; {measure(['valgrind', '--version']).output.decode().strip()}.\n")
    targets: dict[str, bool] = {}
    with tempfile.TemporaryDirectory() as directory:
        suite = Suite(whyslow, Path(directory))
        if arguments.only != "heap":
            targets |= compare_suite(suite, arguments.runs)
        if arguments.only != "suite":
            del suite.tools["callgrind"]
            suite.seconds(["*b20"], runs=1)
            commands = {"x86_64 b20": suite.command("b20")}
            for isa in ["x86_64", "riscv64"]:
                built = arguments.workloads / isa if arguments.workloads else build_workloads(isa)
                commands |= {f"{isa} {name}": [built / name, str(arguments.scale)] for name in arguments.programs}
            targets |= compare_heap(whyslow, suite.scratch / "profile.whyslow", commands, arguments.runs)
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
