"""What the benchmarks share: building, timing a command, and printing results."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parent.parent
WORKLOADS = ["graph", "lua", "nbody", "sqlite", "zlib"]
MORE_WORKLOADS = [*WORKLOADS, "bzip2", "luau", "quickjs"]


@dataclass(frozen=True)
class Sample:
    """One execution of one command."""

    seconds: float
    cpu_seconds: float
    system_seconds: float
    peak_mb: float
    output: bytes


def measure(command: Sequence[str | Path]) -> Sample:
    """Runs a command, which must succeed."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            words = " ".join(map(str, command))
            sys.exit(f"`{words}` ended with status {process.returncode}:\n{errors.read().decode(errors='replace')}")
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Sample(seconds, cpu_seconds, usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output.read())


def race(commands: Sequence[Sequence[str | Path]], runs: int) -> list[Sample]:
    """The fastest execution of each command. They take turns, so that a slow spell of the host slows them all."""
    rounds = [[measure(command) for command in commands] for _ in range(runs)]
    expected = rounds[0][0].output
    for samples in rounds:
        for command, sample in zip(commands, samples, strict=True):
            if sample.output != expected:
                sys.exit(f"`{' '.join(map(str, command))}` printed {sample.output!r}, not {expected!r}")
    return [min(samples, key=lambda sample: sample.seconds) for samples in zip(*rounds, strict=True)]


def megabytes(pid: int, key: str) -> float:
    """A line of a process's status. One that has just ended has none."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith(key)), 0.0)


def cpu_seconds(pid: int) -> float:
    """In user space and in the kernel, by all of a process's threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def read_totals(whyslow: Path, profile: Path) -> dict[str, int]:
    """A profile's total of each metric."""
    return dict(json.loads(measure([whyslow, "report", profile, "--json", "--limit", "1"]).output)["totals"])


def explain(whyslow: Path, options: Sequence[str | Path], command: Sequence[str | Path]) -> Any:
    """Profiles a command with these options of `run`, and returns what `explain --json` says."""
    with tempfile.NamedTemporaryFile() as profile:
        measure([whyslow, "run", "--clean-env", "-o", profile.name, *options, "--", *command])
        return json.loads(measure([whyslow, "explain", profile.name, "--json"]).output)


def print_table(rows: list[list[str]]) -> None:
    """Prints a Markdown table whose first row is its heading."""
    for row in [rows[0], ["---"] + ["---:"] * (len(rows[0]) - 1), *rows[1:]]:
        print(f"| {' | '.join(row)} |")
    print()


def verdict(targets: dict[str, bool]) -> int:
    """Prints whether each target was met, and returns the exit status."""
    for target, met in targets.items():
        print(f"- {target}: {'met' if met else '**missed**'}")
    return 0 if all(targets.values()) else 1


def describe_processor() -> str:
    """This computer's processor."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    return f"{model}, {os.cpu_count()} cores"


def positive(text: str) -> int:
    """Parses a count."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def workload_parser(description: str, runs: int, programs: Sequence[str] = WORKLOADS) -> argparse.ArgumentParser:
    """The options of a benchmark that times the workloads."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--whyslow", type=Path, help="the binary to measure (default: build the release one)")
    parser.add_argument("--workloads", type=Path, help="a directory of built workloads (default: build them)")
    parser.add_argument("--runs", type=positive, default=runs, help=f"keep the best of this many (default: {runs})")
    parser.add_argument("--scale", type=positive, default=10, help="each workload's argument (default: 10)")
    parser.add_argument("--programs", nargs="+", choices=programs, default=programs, help="default: all")
    return parser


def model_parser(description: str) -> argparse.ArgumentParser:
    """The options of a benchmark that times nothing, and runs the workloads of both instruction sets."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--whyslow", type=Path, help="the binary to check (default: build the release one)")
    parser.add_argument("--workloads", type=Path, help="a directory with x86_64/ and riscv64/ (default: build them)")
    parser.add_argument("--scale", type=positive, default=1, help="each workload's argument (default: 1)")
    return parser


def workload_commands(arguments: argparse.Namespace, machine: str) -> dict[str, list[str | Path]]:
    """The command of each workload for a shipped machine, given the options of `model_parser`."""
    architecture = "x86_64" if machine in ("zen3", "skylake") else "riscv64"
    directory = arguments.workloads / architecture if arguments.workloads else build_workloads(architecture)
    return {name: [directory.resolve() / name, str(arguments.scale)] for name in WORKLOADS}


def build_whyslow() -> Path:
    """Builds the release binary."""
    subprocess.run(["cargo", "build", "--release", "--target-dir", "target"], cwd=REPOSITORY, check=True)
    return REPOSITORY / "target/release/whyslow"


def build_workloads(architecture: str, programs: Sequence[str] = WORKLOADS) -> Path:
    """Builds the workloads where the tests also keep them."""
    directory = REPOSITORY / "target/tmp/workloads"
    more = ["more"] if set(programs) - set(WORKLOADS) else []
    subprocess.run([REPOSITORY / "bench/workloads/build", directory, architecture, *more], check=True)
    return directory / architecture
