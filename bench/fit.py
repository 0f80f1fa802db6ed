#!/usr/bin/env python3
"""Fits machines/vexriscv.toml afresh to traces of its RTL, starting from a core that knows none of the answers.

It traces only the development programs of accuracy.py, never the held-out ones. It prints the fit's
report, and exits with 1 if the result differs from the shipped file. Its files go under target/accuracy.
"""

import argparse
import difflib
import subprocess
import sys
from pathlib import Path

from accuracy import CORES, OUTPUT, ROOT, TESTBENCHES, all_programs, build, output_of, run_rtl

SHIPPED = ROOT / "machines/vexriscv.toml"
# From the start of each trace.
INSTRUCTIONS = 100_000

# Every fitted key, and where it starts. `memory.latency` is the testbench's, and so is known.
START = {
    "memory.line": "64",
    "l1i.size": "16K",
    "l1i.ways": "2",
    "l1i.miss_penalty": "0",
    "l1d.size": "16K",
    "l1d.ways": "2",
    "l1d.write": "back",
    "l1d.miss_penalty": "0",
    "ops.shift.latency": "1",
    "ops.load.latency": "1",
    "ops.load_narrow.latency": "1",
    "ops.mul.latency": "1",
    "ops.mul_high.latency": "1",
    "ops.div.latency": "1",
    "ops.div.late_result": "0",
    "pipeline.store_queue": "1",
    "pipeline.store_interval": "1",
    "predictor.direction": "not-taken",
    "predictor.taken_penalty": "0",
    "predictor.mispredict_penalty": "1",
    "predictor.indirect_penalty": "1",
    "predictor.wrongly_taken_penalty": "1",
    "predictor.wrong_path_words": "1",
    "predictor.wrong_path_miss_penalty": "0",
    "predictor.fetches_past_indirect": "false",
    "predictor.stalled_redirect_penalty": "0",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="default: a fresh release build")
    parser.add_argument("--write", action="store_true", help="replace the shipped file with the result")
    options = parser.parse_args()
    if options.whyslow is None:
        output_of("cargo", "build", "--release", "--manifest-path", ROOT / "Cargo.toml")
        options.whyslow = ROOT / "target/release/whyslow"

    core = next(core for core in CORES if core.name == SHIPPED.stem)
    print("Building and running the RTL...", file=sys.stderr)
    simulator = Path(output_of(TESTBENCHES / "build", core.name))
    elfs = [build(program, core, "2") for program in all_programs() if not program.held_out]
    for elf in elfs:
        run_rtl(elf, simulator, trace=True)

    print("Fitting...", file=sys.stderr)
    fitted = OUTPUT / SHIPPED.name
    command = [options.whyslow.resolve(), "machine", "fit", "-m", SHIPPED, "-o", fitted, "--limit", str(INSTRUCTIONS)]
    for key, value in START.items():
        command += ["--set", f"{key}={value}", "--vary", key]
    command += [name for elf in elfs for name in (f"--elf={elf.name}", f"{elf.stem}.trace")]
    if status := subprocess.run(command, cwd=elfs[0].parent, check=False).returncode:
        return status

    if options.write:
        SHIPPED.write_text(fitted.read_text())
    shipped, result = (path.read_text().splitlines(keepends=True) for path in (SHIPPED, fitted))
    sys.stderr.writelines(difflib.unified_diff(shipped, result, str(SHIPPED), str(fitted)))
    return int(shipped != result)


if __name__ == "__main__":
    sys.exit(main())
