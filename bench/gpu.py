#!/usr/bin/env python3
"""Times kernels under `whyslow gpu`: on the CPU against plain loops, or on a device against themselves."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import REPOSITORY, build_whyslow, describe_processor, measure, positive, print_table, verdict

Command = list[str | Path]

# No side is a power of two, which would make the plain loops miss their caches.
CPU_SIZES = {"matmul_naive": 400, "matmul_tiled": 400, "stencil": 2000}
DEVICE_SIZES = {"matmul_naive": 3000, "matmul_tiled": 3000, "stencil": 10000, "spmv_csr": 150, "mandelbrot": 8000}
MOST_TIMES_LOOP = 15
CPU_LIMITS = {"branches": 3, "memory": 6}
DEVICE_LIMITS = {"branches": 2, "memory": 3, "values": 10}
LAUNCHES = 3
# Enough to get past the first launches, after each of which whyslow saves the counts.
DEVICE_LAUNCHES = 300


def fastest(commands: list[Command], runs: int) -> list[float]:
    """Each command's fastest launch. They take turns, and must all get the same result."""
    rounds = [[measure(command).output.split() for command in commands] for _ in range(runs)]
    if len({result for outputs in rounds for _, result in outputs}) != 1:
        sys.exit(f"`{' '.join(map(str, commands[0]))}` and its variants disagree: {rounds}")
    return [min(float(seconds) for seconds, _ in outputs) for outputs in zip(*rounds, strict=True)]


def on_cpu(program: Path, study: Command, shim: Path, runs: int) -> int:
    """The executor against a single-threaded loop, and the studies against the executor."""
    rows = [["Kernel", "Loop, ms", "Executor", "Executor, one core", "Branches / executor", "Memory / executor"]]
    targets = {}
    preload: Command = ["env", f"LD_PRELOAD={shim}"]
    for name, size in CPU_SIZES.items():
        kernel: Command = [program, name, "kernel", str(size), str(LAUNCHES)]
        commands: list[Command] = [
            [*preload, program, name, "loop", str(size), str(LAUNCHES)],
            [*preload, *kernel],
            ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *preload, *kernel],
            *([*study, each, "--", *kernel] for each in CPU_LIMITS),
        ]
        loop, plain, one_core, *studied = fastest(commands, runs)
        ratios = [plain / loop, one_core / loop, *(seconds / plain for seconds in studied)]
        rows.append([name, f"{loop * 1e3:.1f}", *(f"{ratio:.1f}x" for ratio in ratios)])
        targets[f"{name} within {MOST_TIMES_LOOP} times the loop"] = plain <= MOST_TIMES_LOOP * loop
        for (each, limit), seconds in zip(CPU_LIMITS.items(), studied, strict=True):
            targets[f"{name}, {each} within {limit} times the executor"] = seconds <= limit * plain
    print(f"{describe_processor()}\n")
    print_table(rows)
    return verdict(targets)


def on_device(program: Path, study: Command, runs: int, shrink: int) -> int:
    """The studies against the kernel as nvcc built it. The targets are harmonic means, as SASSI's figures are."""
    columns = [(each, level) for each in DEVICE_LIMITS for level in ("sass", "ptx")]
    rows = [["Kernel", "Plain, ms", *(f"{each}, {level.upper()}" for each, level in columns)]]
    slowdowns = []
    for name, size in DEVICE_SIZES.items():
        kernel: Command = [program, name, "kernel", str(size // shrink), str(DEVICE_LAUNCHES)]
        commands: list[Command] = [[*study, each, "--level", level, "--", *kernel] for each, level in columns]
        plain, *studied = fastest([kernel, *commands], runs)
        slowdowns.append([seconds / plain for seconds in studied])
        rows.append([name, f"{plain * 1e3:.2f}", *(f"{ratio:.1f}x" for ratio in slowdowns[-1])])
    means = [statistics.harmonic_mean(column) for column in zip(*slowdowns, strict=True)]
    print_table([*rows, ["Harmonic mean", "", *(f"{mean:.1f}x" for mean in means)]])
    return verdict(
        {
            f"{each} at the {level.upper()} level at most {DEVICE_LIMITS[each]} times": mean <= DEVICE_LIMITS[each]
            for (each, level), mean in zip(columns, means, strict=True)
        }
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary to measure (default: build the release one)")
    parser.add_argument("--nvcc", type=Path, help="the compiler (default: the pinned one)")
    parser.add_argument("--on", choices=["cpu", "device"], default="cpu", help="default: cpu")
    parser.add_argument("--runs", type=positive, default=3, help="keep the best of this many (default: 3)")
    parser.add_argument("--shrink", type=positive, default=1, help="divide a device's sizes, for a small GPU")
    arguments = parser.parse_args()
    whyslow = (arguments.whyslow or build_whyslow()).resolve()
    nvcc = arguments.nvcc or Path(measure([REPOSITORY / "scripts/fetch-cuda"]).output.decode().strip()) / "bin/nvcc"

    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "gpu")
        source = REPOSITORY / "bench/programs/gpu.cu"
        subprocess.run([nvcc, "-O2", "-arch=sm_90", "-lineinfo", source, "-o", program], check=True)
        study: Command = [whyslow, "gpu", "--nvcc", nvcc, "--on", arguments.on, "-o", Path(scratch, "out"), "--study"]
        if arguments.on == "device":
            return on_device(program, study, arguments.runs, arguments.shrink)
        places = (whyslow.parent / folder / "libwhyslow_cuda_shim.so" for folder in ("deps", ""))
        return on_cpu(program, study, next(place for place in places if place.exists()), arguments.runs)


if __name__ == "__main__":
    sys.exit(main())
