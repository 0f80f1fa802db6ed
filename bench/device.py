#!/usr/bin/env python3
"""Checks `whyslow gpu --on device` on a real GPU, at both levels: programs stay correct, and their counts are right."""

import argparse
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import device_sass
from device_tools import EXACT, PROGRAMS, RACY, SCENES, STUDIES, Checks, Failure, Tools, run
from harness import REPOSITORY, verdict

EXAMPLES = {path.stem: path for path in sorted(REPOSITORY.glob("examples/gpu/*.cu"))}
# Programs that check their own results.
WHOLE = [*EXAMPLES, "libraries", "api", "library", "linked", "per-thread"]
PTX = "--on device --level ptx"


def build_all(tools: Tools) -> dict[str, Path]:
    """Every program, by name."""
    own = PROGRAMS / "cuda"
    shared = ["-cudart", "shared", f"-Xlinker=-rpath={tools.nvcc.resolve().parent.parent / 'lib64'}"]
    sources: dict[str, list[Any]] = {name: [own / f"{name}.cu"] for name in ("libraries", "api", "library")}
    sources |= {name: [path] for name, path in EXAMPLES.items()}
    sources |= {
        "linked": [own / "linked_main.cu", own / "linked_part.cu", "-rdc=true"],
        "per-thread": [own / "library.cu", "-default-stream", "per-thread"],
        "static": [own / "launches.cu"],
        "shared": [own / "launches.cu", *shared],
        "paper": [PROGRAMS / "gpu/paper.cu"],
        "awkward": [PROGRAMS / "sass/awkward.cu"],
        "stripped": [EXAMPLES["histogram"], "-Xlinker=-s", "-gencode=arch=compute_90,code=sm_90"],
        "only PTX": [EXAMPLES["stencil"], "-arch=compute_80"],
        "debug": [EXAMPLES["reduction"], "-G", "-w"],
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(sources, pool.map(lambda each: tools.build(*each), sources.values()), strict=True))


def stages(tools: Tools, built: dict[str, Path]) -> list[Checks]:
    """Those of one stage can run side by side. The checks that need the least of whyslow come first."""
    # Without whyslow, these check what the stand-in runtime and the mocks assume of the real one.
    alone: Checks = {f"{name} alone": partial(run, built[name]) for name in WHOLE}
    alone |= {f"{scene} alone": partial(run, built["static"], scene) for scene in [*SCENES, "capture"]}
    checks: Checks = {"faults": partial(tools.check_faults, PTX, built["transpose"])}
    for linking in ("static", "shared"):
        for scene in SCENES:
            checks[f"{scene}, {linking}"] = partial(tools.compare, "branches", EXACT, built[linking], scene)
    for options in ("--skip 2 --count 2", "--kernel mix"):
        checks[options] = partial(tools.study, f"--study memory {PTX} {options}", built["static"], "variables")
    checks["capture"] = partial(tools.study, f"--study branches {PTX}", built["static"], "capture")
    for study in STUDIES:
        checks[f"counts known on paper, {study}"] = partial(
            tools.compare, study, EXACT if study == "values" else None, built["paper"]
        )
        for name in WHOLE:
            checks[f"{name}, {study}"] = partial(tools.compare, study, [] if name in RACY else EXACT, built[name])
    checks["a kernel's failure"] = partial(tools.study, f"--study branches {PTX}", built["static"], "fault")
    timed: Checks = {"time": partial(tools.check_time, built["matmul_naive"])}
    return [alone, timed, {f"ptx: {name}": check for name, check in checks.items()}]


def holds(name: str, check: Callable[[], object]) -> bool:
    """Runs a check, and prints why it failed."""
    try:
        check()
    except (Failure, LookupError, StopIteration) as failure:
        print(f"{name}: {type(failure).__name__}: {failure}\n")
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, required=True, help="the binary to check")
    parser.add_argument("--nvcc", type=Path, required=True, help="the compiler")
    parser.add_argument("--only", default="", help="run the checks whose names hold this regular expression")
    arguments = parser.parse_args()
    tools = Tools(arguments.whyslow.resolve(), arguments.nvcc)
    built, results = build_all(tools), dict[str, bool]()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for stage in stages(tools, built) + device_sass.stages(tools, built, list(EXAMPLES)):
            checks = {name: check for name, check in stage.items() if re.search(arguments.only, name)}
            results |= dict(zip(checks, pool.map(holds, checks, checks.values()), strict=True))
    return verdict(results)


if __name__ == "__main__":
    sys.exit(main())
