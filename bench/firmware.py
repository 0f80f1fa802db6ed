#!/usr/bin/env python3
"""Measures what `run --worst` costs in time, and checks that its memory does not grow with the calls."""

import argparse
import sys
import tempfile
from pathlib import Path

from harness import REPOSITORY, build_whyslow, describe_processor, measure, positive, print_table, race, verdict

SUPPORT = REPOSITORY / "bench/programs/support"
# The instructions of a call and its turn of the loop, and how many calls to make.
LOADS = [(1000, 2_000_000), (20, 20_000_000)]
AROUND_THE_LAPS = 4
MEMORY_GROWTH = 1.05


def build(folder: Path, calls: int, laps: int, varied: bool) -> Path:
    program = folder / f"load-{calls}-{laps}"
    flags = ["-march=rv32im", "-mabi=ilp32", "-O2", "-nostdlib", "-T", str(SUPPORT / "link.ld")]
    defines = [f"-DCALLS={calls}", f"-DLAPS={laps}", f"-DVARIED={int(varied)}"]
    sources = [SUPPORT / "start.S", REPOSITORY / "bench/firmware_load.c"]
    measure(["riscv64-unknown-elf-gcc", *flags, *defines, *sources, "-o", program])
    return program


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary to measure (default: build the release one)")
    parser.add_argument("--runs", type=positive, default=3, help="keep the best of this many (default: 3)")
    arguments = parser.parse_args()
    whyslow = (arguments.whyslow or build_whyslow()).resolve()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain: list[str | Path] = [whyslow, "run", "-o", folder / "profile.whyslow"]
        timed = [*plain, "--worst", "step"]
        rows = [["Instructions a call", "Seconds", "With `--worst`", "Ratio", "Nanoseconds a call"]]
        for instructions, calls in LOADS:
            program = build(folder, calls, (instructions - AROUND_THE_LAPS) // 2, varied=False)
            without, with_worst = (it.seconds for it in race([[*plain, program], [*timed, program]], arguments.runs))
            each = 1e9 * (with_worst - without) / calls
            figures = [f"{without:.2f}", f"{with_worst:.2f}", f"{with_worst / without:.2f}", f"{each:.0f}"]
            rows.append([f"{instructions:,}", *figures])
        programs = [build(folder, calls, 1, varied=True) for calls in (20_000, 200_000)]
        short, long = (measure([*timed, "--detail", "fast", program]).peak_mb for program in programs)

    print(f"{describe_processor()}\n")
    print_table(rows)
    return verdict({f"ten times the calls take {long:.0f} MB, against {short:.0f} MB": long <= MEMORY_GROWTH * short})


if __name__ == "__main__":
    sys.exit(main())
