#!/usr/bin/env python3
"""Times `whyslow trace` against `wc -l` on traces of real programs, and measures its memory.

Prints Markdown tables, and exits with 1 if a target is missed. The traces take 4 GB of the temporary folder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness import (
    REPOSITORY,
    Sample,
    build_whyslow,
    build_workloads,
    describe_processor,
    measure,
    positive,
    print_table,
    read_totals,
    verdict,
)
from linux_guest import RISCV, Guest

BINARY_TARGET = 3
TEXT_TARGET = 15
GROWTH_TARGET = 1.2
KERNEL_TARGET_MB = 1000
TEXT_FORMATS = ["tracerv-text", "tracerv-labels", "rocket", "ibex", "cva6", "spike", "gem5", "columns", "csv"]
TEXT_BYTES = 500_000_000
SIGNALS = ["--clock", "clock", "--valid", "valid", "--pc", "pc"]
# Forks, pipes, page faults and task switches, once the kernel has tested its ciphers.
BUSY_LINUX = "sleep 30; echo ready; while true; do ls -lR /sys/devices | sort | gzip | wc -c; done"

Command = Sequence[str | Path]


class Bench:
    """A folder of traces, and the programs that write and read them."""

    def __init__(self, whyslow: Path, folder: Path, runs: int) -> None:
        self.whyslow, self.folder, self.runs = whyslow, folder, runs
        self.writer, self.words, self.profile = folder / "writer", folder / "words", folder / "profile"
        measure(["cc", "-O2", "-o", self.writer, REPOSITORY / "bench/trace_writer.c"])

    def record(self, name: str, count: int, qemu: "subprocess.Popen[bytes]", log: int) -> Path:
        """Turns the start of QEMU's log into a binary TracerV trace, and ends QEMU."""
        trace = self.folder / name
        with trace.open("wb") as output:
            subprocess.run([self.writer, "record", str(count), self.words], stdin=log, stdout=output, check=True)
        qemu.kill()
        qemu.wait()
        os.close(log)
        return trace

    def record_program(self, program: Path, count: int) -> Path:
        """The first instructions of a workload."""
        log, end = os.pipe()
        command: Command = ["qemu-riscv64", "-d", "in_asm,exec,nochain", "-D", f"/dev/fd/{end}", program, "1000"]
        qemu = subprocess.Popen(command, stdout=subprocess.DEVNULL, pass_fds=[end])
        os.close(end)
        return self.record("binary", count, qemu, log)

    def record_linux(self, guest: Guest, count: int) -> Path:
        """Instructions from the middle of a run, one a block so that traps are where they were."""
        log, end = os.pipe()
        command = guest.command(self.folder / "initramfs", BUSY_LINUX, {})
        command[command.index("stdio")] = "mon:stdio"
        command += ["-D", f"/dev/fd/{end}", "-icount", "shift=0,sleep=off"]
        qemu = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[end])
        os.close(end)
        assert qemu.stdin and qemu.stdout
        if not any(line.startswith(b"ready") for line in qemu.stdout):
            sys.exit("Linux did not boot")
        # Ctrl-A C leads to the monitor, which knows one name or the other.
        qemu.stdin.write(b"\x01cstop\nsinglestep on\none-insn-per-tb on\nlog in_asm,exec,nochain\ncont\n")
        qemu.stdin.flush()
        return self.record("linux", count, qemu, log)

    def convert(self, binary: Path, form: str) -> Path:
        """The start of a binary trace, in another format."""
        with binary.open("rb") as source, (self.folder / "text").open("wb") as output:
            subprocess.run([self.writer, form, str(TEXT_BYTES), self.words], stdin=source, stdout=output, check=True)
        return self.folder / "text"

    def fold(self, elf: Path, trace: Path, *options: str) -> Sample:
        """One execution of `whyslow trace`."""
        return measure([self.whyslow, "trace", "--elf", elf, "-o", self.profile, *options, trace])

    def fold_laps(self, elf: Path, binary: Path, records: int, laps: int) -> Sample:
        """The first records of a binary trace, over and over, so that it grows longer and no more varied."""
        with binary.open("rb") as source:
            header = len(source.readline())
        lap = f'dd if="$1" iflag=skip_bytes,count_bytes skip={header} count={16 * records} bs=1M'
        script = f'{{ head -n 1 "$1"; for _ in $(seq {laps}); do {lap}; done; }} | "$2" trace --elf "$3" -o "$4" -'
        return measure(["sh", "-c", script, "sh", binary, self.whyslow, elf, self.profile])

    def compare(self, name: str, elf: Path, trace: Path, *options: str) -> tuple[float, Sample, list[str]]:
        """How many times as long as `wc -l` it takes, its fastest execution, and their row of the table."""
        rounds = [(measure(["wc", "-l", trace]), self.fold(elf, trace, *options)) for _ in range(self.runs)]
        counted, folded = (min(samples, key=lambda it: it.seconds) for samples in zip(*rounds, strict=True))
        instructions = read_totals(self.whyslow, self.profile).get("instructions")
        rate = f"{instructions / folded.seconds / 1e6:.0f}" if instructions else ""
        ratio, size = folded.seconds / counted.seconds, f"{trace.stat().st_size / 1e6:.0f}"
        times = [f"{seconds:.2f}" for seconds in (counted.seconds, folded.seconds, folded.cpu_seconds)]
        return ratio, folded, [name, size, *times, f"{ratio:.1f}", rate, f"{folded.peak_mb:.0f}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary to measure (default: build the release one)")
    parser.add_argument("--workloads", type=Path, help="a directory of built RISC-V workloads (default: build them)")
    parser.add_argument("--runs", type=positive, default=3, help="keep the best of this many (default: 3)")
    parser.add_argument("--millions", type=positive, default=200, help="of SQLite's instructions (default: 200)")
    parser.add_argument("--no-linux", action="store_true", help="leave out the kernel, which downloads 1 GB once")
    arguments = parser.parse_args()
    whyslow, workloads = arguments.whyslow or build_whyslow(), arguments.workloads or build_workloads("riscv64")
    count = arguments.millions * 10**6

    rows = [["Trace", "MB", "`wc -l`, s", "whyslow, s", "CPU, s", "Times `wc -l`", "Million instructions/s", "Peak MB"]]
    binary_ratios, text_ratios, targets = [], [], {}
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(whyslow, Path(folder), arguments.runs)
        # Naming SQLite's many stacks takes a time of its own, whatever the trace's length.
        for name, length in (("zlib", count // 4), ("sqlite", count)):
            elf = workloads / name
            binary = bench.record_program(elf, length)
            ratio, _, row = bench.compare(f"binary, {name}", elf, binary)
            binary_ratios.append(ratio)
            rows.append(row)
            for form in [*TEXT_FORMATS, "vcd"] if name == "sqlite" else []:
                ratio, _, row = bench.compare(form, elf, bench.convert(binary, form), *SIGNALS * (form == "vcd"))
                text_ratios += [ratio] * (form != "vcd")
                rows.append(row)
        # The first laps fill the buffers of the timeline, which are bounded.
        short, long = (bench.fold_laps(elf, binary, count // 4, laps) for laps in (4, 12))
        if not arguments.no_linux:
            guest = Guest(RISCV, None)
            kernel = guest.debug_file("vmlinux")
            _, folded, row = bench.compare("binary, Linux", kernel, bench.record_linux(guest, count // 20))
            rows.append(row)
            size = f"{kernel.stat().st_size / 1e6:.0f} MB vmlinux"
            targets[f"under 1 GB with a {size} ({folded.peak_mb:.0f} MB)"] = folded.peak_mb < KERNEL_TARGET_MB

    print(f"{describe_processor()}\n")
    print_table(rows)
    binary_ratio, text_ratio, growth = max(binary_ratios), max(text_ratios), long.peak_mb / short.peak_mb
    return verdict(
        {
            f"binary traces within {BINARY_TARGET} times `wc -l` ({binary_ratio:.1f})": binary_ratio <= BINARY_TARGET,
            f"text logs within {TEXT_TARGET} times `wc -l` ({text_ratio:.1f})": text_ratio <= TEXT_TARGET,
            f"flat memory (three times the length takes {growth:.2f} times as much)": growth <= GROWTH_TARGET,
            **targets,
        }
    )


if __name__ == "__main__":
    sys.exit(main())
