#!/usr/bin/env python3
"""Checks `whyslow gpu --on device` on a real GPU: programs stay correct, and counts equal the CPU executor's."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness import REPOSITORY, measure, verdict

PROGRAMS = REPOSITORY / "crates/whyslow/tests/programs"
STUDIES = ["branches", "memory", "values"]
SCENES = ["variables", "forms", "threads", "reset", "fork", "exit"]
# The work of each thread in these depends on races, or on the device's size.
RACY = {"bfs", "thrust_sort", "libraries", "api"}
# These do not depend on how a GPU regroups a warp's threads after a branch.
EXACT = ["thread_instructions", "branch_threads", "taken_threads", "global_threads"]
SECONDS_FOR_A_RUN = 120


class Failure(Exception):
    """A check did not hold."""


@dataclass(frozen=True)
class Tools:
    """The programs under test."""

    whyslow: Path
    nvcc: Path

    def build(self, source: Path, *options: str | Path) -> Path:
        """Compiles for an H100, or anything newer."""
        script = REPOSITORY / "scripts/build-cuda"
        command: list[str | Path] = [
            "env",
            f"NVCC={self.nvcc}",
            script,
            source,
            "-O2",
            "-arch=sm_90",
            "-lineinfo",
            *options,
        ]
        return Path(measure(command).output.decode().strip())

    def study(self, options: str, *command: str | Path) -> Any:
        """The report on a program that must verify its own result."""
        with tempfile.TemporaryDirectory() as folder:
            profile = Path(folder, "profile.whyslow")
            run(self.whyslow, "gpu", "--nvcc", self.nvcc, "-o", profile, *options.split(), "--", *command)
            return json.loads(run(self.whyslow, "report", profile, "--json"))

    def compare(self, study: str, exact: list[str] | None, *command: str | Path) -> None:
        """These totals, or else all, must be the CPU executor's. Other differences are printed."""
        device, cpu = (self.study(f"--study {study} --on {on}", *command)["totals"] for on in ("device", "cpu"))
        different = {name: (device.get(name), cpu[name]) for name in cpu if device.get(name) != cpu[name]}
        if any(exact is None or name in exact for name in different):
            raise Failure(f"device and CPU: {different}")
        if different:
            print(f"  {Path(command[0]).name}, {study}, device and CPU: {different}")

    def check_time(self, program: Path) -> None:
        """Eight times the work takes several times as long."""
        small, large = (self.study("--study time", program, side, "3")["totals"]["time"] for side in ("700", "1400"))
        if not 4 < large / small < 16:
            raise Failure(f"{small} ns, and {large} ns for eight times the work")

    def check_faults(self, program: Path) -> None:
        """Every planned injection lands, in blocks of 1,024 threads."""
        totals = self.study("--study faults --on device --injections 10 --seed 1", program)["totals"]
        if totals["injections"] != 10:
            raise Failure(str(totals))


def run(*command: str | Path) -> str:
    """What a command prints, which must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=SECONDS_FOR_A_RUN)
    if done.returncode != 0:
        raise Failure(f"status {done.returncode}\n{done.stdout[-1000:]}{done.stderr[-2000:]}")
    return done.stdout


def list_checks(tools: Tools) -> dict[str, Callable[[], object]]:
    """Builds every program. The checks that need the least of whyslow come first."""
    own = PROGRAMS / "cuda"
    shared = ["-cudart", "shared", f"-Xlinker=-rpath={tools.nvcc.resolve().parent.parent / 'lib64'}"]
    sources: dict[str, list[Any]] = {path.stem: [path] for path in sorted(REPOSITORY.glob("examples/gpu/*.cu"))}
    sources |= {name: [own / f"{name}.cu"] for name in ("libraries", "api", "library")}
    sources["linked"] = [own / "linked_main.cu", own / "linked_part.cu", "-rdc=true"]
    sources["per-thread"] = [own / "library.cu", "-default-stream", "per-thread"]
    apart = {
        "static": [own / "launches.cu"],
        "shared": [own / "launches.cu", *shared],
        "paper": [PROGRAMS / "gpu/paper.cu"],
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        built = dict(
            zip(sources | apart, pool.map(lambda each: tools.build(*each), (sources | apart).values()), strict=True)
        )

    # Without whyslow, these check what the stand-in runtime and the mocks assume of the real one.
    checks: dict[str, Callable[[], object]] = {f"{name} alone": partial(run, built[name]) for name in sources}
    checks |= {f"{scene} alone": partial(run, built["static"], scene) for scene in [*SCENES, "capture"]}
    checks["time"] = partial(tools.check_time, built["matmul_naive"])
    for linking in ("static", "shared"):
        for scene in SCENES:
            checks[f"{scene}, {linking}"] = partial(tools.compare, "branches", EXACT, built[linking], scene)
    for options in ("--skip 2 --count 2", "--kernel mix"):
        checks[options] = partial(tools.study, f"--study memory --on device {options}", built["static"], "variables")
    checks["capture"] = partial(tools.study, "--study branches --on device", built["static"], "capture")
    for study in STUDIES:
        checks[f"counts known on paper, {study}"] = partial(
            tools.compare, study, EXACT if study == "values" else None, built["paper"]
        )
        for name in sources:
            checks[f"{name}, {study}"] = partial(tools.compare, study, [] if name in RACY else EXACT, built[name])
    checks["a kernel's failure"] = partial(tools.study, "--study branches --on device", built["static"], "fault")
    checks["faults"] = partial(tools.check_faults, built["transpose"])
    return checks


def holds(name: str, check: Callable[[], object]) -> bool:
    """Runs a check, and prints why it failed."""
    try:
        check()
    except (Failure, subprocess.TimeoutExpired) as failure:
        print(f"{name}: {failure}\n")
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, required=True, help="the binary to check")
    parser.add_argument("--nvcc", type=Path, required=True, help="the compiler")
    parser.add_argument("--only", default="", help="run the checks whose names contain this")
    arguments = parser.parse_args()
    checks = list_checks(Tools(arguments.whyslow.resolve(), arguments.nvcc))
    return verdict({name: holds(name, check) for name, check in checks.items() if arguments.only in name})


if __name__ == "__main__":
    sys.exit(main())
