#!/usr/bin/env python3
"""Times the two cores of the example SystemC platform at several quanta, against `whyslow run` on one core.

Prints a Markdown table.
"""

import argparse
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import harness
from harness import REPOSITORY, measure, positive, print_table, read_totals

# Nanoseconds, and the share of the steps that a run at that quantum gets.
QUANTA = {"0": (0, 0.02), "1 µs": (1_000, 0.2), "100 µs": (100_000, 1.0)}
# The steps between accesses to the bus, and the steps in all.
LOADS = {"Own RAM only": (None, 60e6), "Bus every 100 steps": (100, 40e6), "Bus every step": (1, 2e6)}


def build_program(path: Path, steps: float, stride: int | None) -> Path:
    """Compiles the load."""
    layout = {"flash": "0x80000000", "flash_size": "1M", "ram": "0x80100000", "ram_size": "1M"}
    flags = ["-march=rv32imc", "-mabi=ilp32", "-O2", "-g", "--specs=picolibc.specs", "--oslib=semihost"]
    flags += ["--crt0=semihost", *(f"-Wl,--defsym=__{name}={value}" for name, value in layout.items())]
    flags += [f"-DSTEPS={int(steps)}u", *([f"-DSTRIDE={stride}"] if stride else [])]
    measure(["riscv64-unknown-elf-gcc", *flags, REPOSITORY / "bench/systemc_load.c", "-o", path])
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary to compare with (default: build the release one)")
    parser.add_argument("--library", type=Path, help="the libwhyslow_capi.so to measure (default: build it)")
    parser.add_argument("--runs", type=positive, default=2, help="keep the best of this many (default: 2)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the length of each run (default: 1)")
    arguments = parser.parse_args()
    whyslow = (arguments.whyslow or harness.build_whyslow()).resolve()
    if arguments.library:
        os.environ["WHYSLOW_LIBRARY"] = str(arguments.library.resolve())
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        subprocess.run([REPOSITORY / "scripts/install-capi", "."], check=True)
        flags = measure(["pkg-config", "--cflags", "--libs", "lib/pkgconfig/whyslow.pc", "systemc"]).output.decode()
        source = REPOSITORY / "examples/systemc/platform.cpp"
        measure(["g++", "-std=c++17", "-O2", source, *shlex.split(flags), "-o", "platform"])

        def rate(command: list[str | Path], profiles: list[str]) -> float:
            """Millions of instructions a second."""
            seconds = harness.race([command], arguments.runs)[0].seconds
            return sum(read_totals(whyslow, Path(profile))["instructions"] for profile in profiles) / seconds / 1e6

        program = build_program(Path("load.elf"), 120e6 * arguments.scale, None)
        alone = rate([whyslow, "run", "--detail", "fast", program], ["profile.whyslow"])
        rows = [["Program", *(f"Quantum {name}" for name in QUANTA)]]
        for name, (stride, steps) in LOADS.items():
            rows.append([name])
            for quantum, share in QUANTA.values():
                build_program(program, steps * share * arguments.scale, stride)
                total = rate(["./platform", program, program, str(quantum)], ["cpu0.whyslow", "cpu1.whyslow"])
                rows[-1].append(f"{total / alone:.3f}")
    print(f"{harness.describe_processor()}. As shares of `run`, which does {alone:.0f} million instructions/s.\n")
    print_table(rows)


if __name__ == "__main__":
    main()
