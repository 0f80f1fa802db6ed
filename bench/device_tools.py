"""What the checks on a real GPU share: building programs, and running them under whyslow."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import REPOSITORY, measure

PROGRAMS = REPOSITORY / "crates/whyslow/tests/programs"
STUDIES = ["branches", "memory", "values"]
SCENES = ["variables", "forms", "threads", "reset", "fork", "exit"]
# The work of each thread in these depends on races, or on the device's size.
RACY = {"bfs", "thrust_sort", "libraries", "api"}
# These do not depend on how a GPU regroups a warp's threads after a branch.
EXACT = ["thread_instructions", "branch_threads", "taken_threads", "global_threads"]
SECONDS_FOR_A_RUN = 90

Checks = dict[str, Callable[[], object]]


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
            *([] if any("arch" in str(option) for option in options) else ["-arch=sm_90"]),
            "-lineinfo",
            *options,
        ]
        return Path(measure(command).output.decode().strip())

    def profile(self, options: str, *command: str | Path) -> tuple[str, Any]:
        """What a program that must succeed prints, and the report on it."""
        with tempfile.TemporaryDirectory() as folder:
            profile = Path(folder, "profile.whyslow")
            output = run(self.whyslow, "gpu", "--nvcc", self.nvcc, "-o", profile, *options.split(), "--", *command)
            return output, json.loads(run(self.whyslow, "report", profile, "--json"))

    def study(self, options: str, *command: str | Path) -> Any:
        """The report on a program that must verify its own result."""
        return self.profile(options, *command)[1]

    def compare(self, study: str, exact: list[str] | None, *command: str | Path) -> None:
        """These totals, or else all, must be the CPU executor's. Other differences are printed."""
        device, cpu = (
            self.study(f"--study {study} --level ptx --on {on}", *command)["totals"] for on in ("device", "cpu")
        )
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

    def check_faults(self, options: str, program: Path) -> None:
        """Every planned injection lands, in blocks of 1,024 threads."""
        totals = self.study(f"--study faults {options} --injections 10 --seed 1", program)["totals"]
        if totals["injections"] != 10:
            raise Failure(str(totals))


def run(*command: str | Path) -> str:
    """What a command prints, which must succeed."""
    # This also ends its children, one of which may be keeping the GPU busy.
    limited = ["timeout", "--signal=KILL", str(SECONDS_FOR_A_RUN), *command]
    done = subprocess.run(limited, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise Failure(f"status {done.returncode}\n{done.stdout[-1000:]}{done.stderr[-2000:]}")
    return done.stdout
