"""The checks of `whyslow gpu --level sass` on a real GPU, for device.py."""

import csv
import importlib.util
import shutil
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from device_tools import PROGRAMS, RACY, SCENES, STUDIES, Checks, Failure, Tools, run

OWN = PROGRAMS / "sass"
SASS = "--on device --level sass"
EMPTY, EVERYTHING = (f"--handler {OWN / name}.cu" for name in ("empty", "everything"))
NSIGHT = {
    "warp_instructions": ["smsp__inst_executed.sum"],
    "global_sectors": [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{kind}.sum" for kind in ("ld", "st", "atom", "red")],
}
NSIGHT_TOLERANCE = 0.01

BRANCHES = ("branches", "divergent_branches", "branch_threads")
GLOBAL = ("global_requests", "global_threads", "global_sectors")
SHARED = ("shared_requests", "shared_bank_conflicts")
# Each kernel of paper.cu runs as four warps. The assembler turns `banks_atomic` into one thread's addition.
ON_PAPER: dict[tuple[str, tuple[str, ...]], dict[str, tuple[int, ...]]] = {
    ("branches", BRANCHES): {
        "quarter_warps": (4, 4, 128),
        "whole_warps": (4, 0, 128),
        "staircase": (4 * 32, 4 * 31, 4 * sum(range(33))),
        "jump_table": (4, 2, 128),
        "calls_apart": (4, 4, 128),
        "calls_together": (4, 0, 128),
        "coalesced": (0, 0, 0),
    },
    ("memory", GLOBAL): {
        "coalesced": (4, 128, 16),
        "misaligned": (4, 128, 20),
        "every_other": (4, 128, 32),
        "scattered": (4, 128, 128),
        "broadcast": (4, 128, 4),
        "vectors": (4, 128, 64),
        "guarded": (4, 20, 20),
        "generic": (4, 96, 12),
        "rejoined": (8, 192, 20),
    },
    ("memory", SHARED): {
        "banks_broadcast": (4, 0),
        "banks_row": (4, 0),
        "banks_pairs": (4, 4),
        "banks_column": (4, 124),
        "banks_padded": (4, 0),
        "banks_bytes": (4, 0),
        "banks_doubles": (4, 0),
        "banks_double_pairs": (4, 8),
        "banks_atomic": (4, 0),
        "generic": (4, 28),
    },
}


def rewritten(tools: Tools, options: str, *command: str | Path) -> Any:
    """The report of a run that must print what it does alone, with every launch rewritten."""
    output, report = tools.profile(f"{options} {SASS}", *command)
    if output != (alone := run(*command)):
        raise Failure(f"it printed\n{output}and alone\n{alone}")
    missed = [kernel["name"] for kernel in report["gpu"]["kernels"] if kernel["profiled"] < kernel["launches"]]
    if report["gpu"]["level"] != "sass" or (missed and "--kernel" not in options):
        raise Failure(f"not rewritten: {missed}\n{report['run']['warnings']}")
    return report


def check_loading(tools: Tools, program: Path) -> None:
    """The driver takes a cubin that has grown, and runs it."""
    with tempfile.TemporaryDirectory() as folder:
        rewritten(tools, f"{EMPTY} --keep-sass {folder}", program)
        sizes = {len(path.suffixes): path.stat().st_size for path in Path(folder).iterdir()}
    if len(sizes) != 2 or sizes[max(sizes)] <= sizes[min(sizes)]:
        raise Failure(f"the cubins did not grow: {sizes}")


def check_everything(tools: Tools, *command: str | Path) -> None:
    """Handlers that count the same in two ways agree."""
    totals = rewritten(tools, EVERYTHING, *command)["totals"]
    if totals["entries"] != totals["exits"] or totals["reached"] != totals["thread_instructions"]:
        raise Failure(str(totals))


def counts(report: Any, kernel: str, names: tuple[str, ...]) -> tuple[int, ...]:
    """Of the first kernel whose name holds this text as a word."""
    row = next(row for row in report["gpu"]["kernels"] if row["name"] == kernel or f"::{kernel}" in row["name"])
    return tuple(row["counts"].get(name, 0) for name in names)


def check_paper(tools: Tools, program: Path, study: str, names: tuple[str, ...]) -> None:
    """Kernels give the counts that are worked out above."""
    report = rewritten(tools, f"--study {study}", program)
    found = {kernel: counts(report, kernel, names) for kernel in ON_PAPER[study, names]}
    if wrong := {kernel: found[kernel] for kernel, known in ON_PAPER[study, names].items() if found[kernel] != known}:
        raise Failure(f"{names}: {wrong}")


def check_values(tools: Tools, program: Path) -> None:
    """`(threadIdx.x & 0xf) | 0x500` varies in four bits, and `blockIdx.x` is uniform."""
    rows = rewritten(tools, "--study values --kernel known_bits", program)["gpu"]["instructions"]
    masked, block = (next(row for row in rows if text in row["text"])["values"][0] for text in ("0xea", "CTAID"))
    found = [(value["constant_bits"], value["uniform"]) for value in (masked, block)]
    if found != [(28, False), (31, True)]:
        raise Failure(f"{masked}, {block}")


def check_framework(tools: Tools, framework: str, study: str) -> None:
    """Its results stay the same, and copying 4,096 floats takes 512 sectors each way."""
    report = rewritten(tools, f"--study {study}", sys.executable, OWN / "frameworks.py", framework)
    kernel = "neg_kernel_cuda" if framework == "torch" else "copy_items"
    if study == "memory" and (found := counts(report, kernel, ("global_sectors",))) != (1024,):
        raise Failure(f"{kernel} has {found} sectors")
    print(f"  {framework}, {study}: {len(report['gpu']['kernels'])} kernels {report['run']['warnings']}")


def check_nsight(tools: Tools, program: Path) -> None:
    """The hardware's own counters, read by Nsight Compute from the program as it is."""
    metrics = ",".join(metric for metrics in NSIGHT.values() for metric in metrics)
    lines = run("ncu", "--clock-control", "none", "--print-units", "base", "--csv", "--metrics", metrics, program)
    measured: Counter[str] = Counter()
    for row in csv.DictReader(line for line in lines.splitlines() if line.startswith('"')):
        measured[row["Metric Name"]] += int(float(row["Metric Value"].replace(",", "")))
    totals = tools.study(f"--study memory {SASS}", program)["totals"]
    pairs = {name: (totals[name], sum(measured[metric] for metric in NSIGHT[name])) for name in NSIGHT}
    print(f"  {program.name}, whyslow and Nsight Compute: {pairs}")
    if any(abs(ours - theirs) > NSIGHT_TOLERANCE * theirs for ours, theirs in pairs.values()):
        raise Failure("they differ by more than 1%")


def stages(tools: Tools, built: dict[str, Path], examples: list[str]) -> list[Checks]:
    """In the order in which they should run. Those of one stage can run side by side."""
    programs = {name: [built[name]] for name in [*examples, "libraries", "linked", "per-thread", "awkward", "paper"]}
    programs |= {name: [built[name]] for name in ("stripped", "only PTX", "debug")}
    scenes: dict[str, list[str | Path]] = {scene: [built["static"], scene] for scene in SCENES}
    frameworks = [name for name in ("torch", "triton", "cupy") if importlib.util.find_spec(name)]

    results: Checks = {}
    for name, command in (programs | scenes).items():
        results[f"{name}, empty handler"] = partial(rewritten, tools, EMPTY, *command)
    known: Checks = {"values known on paper": partial(check_values, tools, built["paper"])}
    for study, names in ON_PAPER:
        known[f"{names[0]} known on paper"] = partial(check_paper, tools, built["paper"], study, names)
    for study in STUDIES:
        known |= {f"{name}, {study}": partial(check_framework, tools, name, study) for name in frameworks}
        known |= {
            f"{name}, {study}": partial(rewritten, tools, f"--study {study}", *programs[name]) for name in programs
        }
    for name in [*examples, "awkward", "linked", "paper"]:
        known[f"{name}, every moment"] = partial(check_everything, tools, built[name])
    known["faults"] = partial(tools.check_faults, SASS, built["transpose"])
    known["capture"] = partial(tools.study, f"--study branches {SASS}", built["static"], "capture")
    known["a kernel's failure"] = partial(tools.study, f"--study branches {SASS}", built["static"], "fault")

    compared = [name for name in examples if name not in RACY] if shutil.which("ncu") else []
    if len(frameworks) < 3 or not compared:
        print(f"Skipping what is not installed. Frameworks: {frameworks}. Nsight Compute: {bool(compared)}.")
    nsight: list[Checks] = [{f"{name}, Nsight Compute": partial(check_nsight, tools, built[name])} for name in compared]
    loading: Checks = {"a grown cubin loads": partial(check_loading, tools, built["stencil"])}
    return [{f"sass: {name}": check for name, check in stage.items()} for stage in [loading, results, known, *nsight]]
