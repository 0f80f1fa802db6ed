#!/usr/bin/env python3
"""Times `whyslow report` on large files of each imported format, beside the tool that people read them with today.

Then it doubles files of awkward shapes, to check that time and memory no more than keep pace, and times refusals.
"""

import argparse
import functools
import gzip
import multiprocessing
import random
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import REPOSITORY, Sample, build_whyslow, describe_processor, measure, positive, print_table, verdict

Command = list[str | Path]
# What a doubled file may cost. A quadratic reader would take four times as much.
MOST_GROWTH = 3.0
MOST_SECONDS_TO_REFUSE = 2.0


def random_stacks(count: int) -> Iterator[list[int]]:
    """Walks in a call graph of 5,000 functions, from the root, some 20 frames deep."""
    generator = random.Random(1)
    callees = [[generator.randrange(5000) for _ in range(4)] for _ in range(5000)]
    distinct = []
    for _ in range(max(count // 10, 1)):
        stack = [0]
        for _ in range(generator.randrange(10, 30)):
            stack.append(callees[stack[-1]][min(int(generator.expovariate(1.5)), 3)])
        distinct.append(stack)
    return (generator.choice(distinct) for _ in range(count))


def folded(count: int) -> bytes:
    names = [f"app::module_{function % 50}::function_{function}" for function in range(5000)]
    return "".join(";".join(names[frame] for frame in stack) + " 7\n" for stack in random_stacks(count)).encode()


def perf_data(count: int, mappings: int = 1) -> bytes:
    """A piped recording of cpu-clock on eight threads, in binaries that are not here."""

    def record(kind: int, body: bytes) -> bytes:
        return struct.pack("<IHH", kind, 2, 8 + len(body)) + body

    ip_tid_time_chain_period, size = 0x127, (1 << 30) // mappings
    parts = [b"PERFILE2", struct.pack("<Q", 16)]
    parts.append(record(64, struct.pack("<IIQQQ", 1, 64, 0, 250_000, ip_tid_time_chain_period).ljust(72, b"\0")))
    for index in range(mappings):
        parts.append(record(1, struct.pack("<IIQQQ16s", 1, 1, size * (index + 1), size, 0, b"/gone/%d" % index)))
    for index, stack in enumerate(random_stacks(count)):
        chain = [size + 200_000 * frame for frame in reversed(stack)]
        fields = (chain[0], 1, 1 + index % 8, 1 + 31_250 * index, 250_000, len(chain) + 1, 2**64 - 512, *chain)
        parts.append(record(9, struct.pack(f"<QIIQQ{len(chain) + 2}Q", *fields)))
    return b"".join(parts)


def perf_script(count: int) -> bytes:
    frames = [f"\t{0x400000 + 64 * frame:16x} app::function_{frame}+0x1c (/usr/bin/app)\n" for frame in range(5000)]
    return "".join(
        f"app {100 + index % 8} [001] {1 + index / 32000:.6f}:     250000 cpu-clock: \n"
        + "".join(frames[frame] for frame in reversed(stack))
        + "\n"
        for index, stack in enumerate(random_stacks(count))
    ).encode()


def call_graph(callees: Callable[[int], list[int]], count: int) -> bytes:
    """Each function costs 1000, and each call is said to cost far more."""
    return (
        "events: Ir\n"
        + "".join(
            f"fn=f{function}\n1 1000\n"
            + "".join(f"cfn=f{callee}\ncalls=1 1\n2 {10**12 + callee}\n" for callee in callees(function))
            for function in range(count)
        )
    ).encode()


def awkward_shapes() -> dict[str, Callable[[int], bytes]]:
    """Each takes a scale of 1 or 2."""
    return {
        "folded: stacks 100,000 deep": lambda n: b"".join(b"%d;" % i + b"f;" * 99_998 + b"f 1\n" for i in range(5 * n)),
        "folded: no name twice": lambda n: b"".join(b"main;f%d 1\n" % i for i in range(150_000 * n)),
        "perf script: a thread a sample": lambda n: b"".join(
            b"t %d %d.0: 1 cycles:\n\t10 f (m)\n" % (i, i) for i in range(200_000 * n)
        ),
        "perf script: 500 events": lambda n: b"".join(
            b"t 1 %d.0: 1 e%d:\n\t%x f (m)\n" % (i, i % 500, i % 5000) for i in range(200_000 * n)
        ),
        "perf.data: 200,000 mappings": lambda n: perf_data(20_000 * n, 100_000 * n),
        "Callgrind: 2^n paths": lambda n: call_graph(lambda f: [f + 1, f + 2], 40_000 * n),
        "Callgrind: all call all": lambda n: call_graph(
            lambda _: list(range(round(400 * n**0.5))), round(400 * n**0.5)
        ),
        "Callgrind: nested cycles": lambda n: call_graph(lambda f: [f + 1, f // 2, 0], 30_000 * n),
    }


def best(commands: list[Command], runs: int) -> list[Sample]:
    """The execution of each with the least CPU time. They take turns."""
    rounds = [[measure(command) for command in commands] for _ in range(runs)]
    return [min(samples, key=lambda sample: sample.cpu_seconds) for samples in zip(*rounds, strict=True)]


def write(path: Path, make: Callable[[], bytes]) -> Path:
    """A child makes the file, since a command's peak memory starts from that of the process that runs it."""
    child = multiprocessing.get_context("fork").Process(target=lambda: path.write_bytes(make()))
    child.start()
    child.join()
    return path


def against_peers(whyslow: Path, folder: Path, inferno: Path, runs: int) -> dict[str, bool]:
    stacks, data = write(folder / "folded", lambda: folded(200_000)), write(folder / "data", lambda: perf_data(300_000))
    script, pprof, grind = write(folder / "script", lambda: perf_script(200_000)), folder / "pprof", folder / "grind"
    distinct = write(folder / "distinct", lambda: folded(1_000_000))
    measure([whyslow, "export", distinct, "--format", "pprof", "-o", pprof])
    valgrind = ["valgrind", "--tool=callgrind", "--cache-sim=yes", "--dump-instr=yes", f"--callgrind-out-file={grind}"]
    measure([*valgrind, sys.executable, "-c", "import argparse, decimal, json"])
    peers: list[tuple[str, Path, str, Command]] = [
        ("folded", stacks, "inferno-flamegraph", [inferno / "inferno-flamegraph", stacks]),
        ("perf script", script, "inferno-collapse-perf", [inferno / "inferno-collapse-perf", script]),
        ("perf.data", data, "perf report", ["perf", "report", "--stdio", "-g", "none", "-i", data]),
        ("pprof", pprof, "go tool pprof -top", ["go", "tool", "pprof", "-top", "-symbolize=none", pprof]),
        ("Callgrind", grind, "callgrind_annotate", ["callgrind_annotate", "--auto=no", grind]),
    ]
    rows, targets = [["Format", "File, MB", "CPU, s", "Peak, MB", "Peer", "CPU, s", "Peak, MB", "Time / peer's"]], {}
    for name, path, peer, command in peers:
        ours, theirs = best([[whyslow, "report", path, "--limit", "10"], command], runs)
        ratio = ours.cpu_seconds / theirs.cpu_seconds
        figures = [[f"{sample.cpu_seconds:.2f}", f"{sample.peak_mb:.0f}"] for sample in (ours, theirs)]
        rows.append([name, f"{path.stat().st_size / 1e6:.1f}", *figures[0], f"`{peer}`", *figures[1], f"{ratio:.2f}"])
        targets[f"{name} takes no longer than in {peer}"] = ratio <= 1
    print_table(rows)
    return targets


def doubled(whyslow: Path, folder: Path, runs: int) -> dict[str, bool]:
    rows, growths = [["Shape", "File, MB", "CPU, s", "Peak, MB", "Time / half's", "Memory / half's"]], []
    for name, make in awkward_shapes().items():
        paths = [write(folder / f"shape{scale}", functools.partial(make, scale)) for scale in (1, 2)]
        half, whole = best([[whyslow, "report", path, "--limit", "10"] for path in paths], runs)
        growth = [whole.cpu_seconds / half.cpu_seconds, whole.peak_mb / half.peak_mb]
        figures = [f"{paths[1].stat().st_size / 1e6:.1f}", f"{whole.cpu_seconds:.2f}", f"{whole.peak_mb:.0f}"]
        rows.append([name, *figures, *(f"{ratio:.1f}" for ratio in growth)])
        growths += growth
    print_table(rows)
    return {f"twice the file costs at most {MOST_GROWTH:.0f} times as much": max(growths) <= MOST_GROWTH}


def refusals(whyslow: Path, folder: Path) -> dict[str, bool]:
    files: dict[str, Callable[[], bytes]] = {
        "16 GiB of zeros, gzipped": lambda: gzip.compress(bytes(1 << 24)) * 1024,
        "16 GiB of folded stacks, gzipped": lambda: gzip.compress(b"a;bcd 1\n" * (1 << 21)) * 1024,
        "A stack 10 million deep": lambda: b"f;" * 10**7 + b"f 1\n",
    }
    rows, times = [["Refused", "Seconds"]], []
    for name, make in files.items():
        path, start = write(folder / "refused", make), time.perf_counter()
        if subprocess.run([whyslow, "report", path], capture_output=True, check=False).returncode != 1:
            sys.exit(f"{name} was not refused")
        times.append(time.perf_counter() - start)
        rows.append([name, f"{times[-1]:.2f}"])
    print_table(rows)
    return {f"a refusal takes at most {MOST_SECONDS_TO_REFUSE:.0f} s": max(times) <= MOST_SECONDS_TO_REFUSE}


def install_inferno() -> Path:
    root = REPOSITORY / "target/inferno"
    subprocess.run(["cargo", "install", "--quiet", "--locked", "--root", root, "inferno@0.12.8"], check=True)
    return root / "bin"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary to measure (default: build the release one)")
    parser.add_argument("--runs", type=positive, default=3, help="keep the best of this many (default: 3)")
    arguments = parser.parse_args()
    whyslow = arguments.whyslow or build_whyslow()
    print(f"{describe_processor()}\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        targets = against_peers(whyslow, folder, install_inferno(), arguments.runs)
        return verdict(targets | doubled(whyslow, folder, arguments.runs) | refusals(whyslow, folder))


if __name__ == "__main__":
    sys.exit(main())
