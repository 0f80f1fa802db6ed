"""The programs that bench/silicon.py runs, and their inputs. Each takes some tens of milliseconds."""

import itertools
import json
import random
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from harness import REPOSITORY, measure

EXAMPLES = ["filter", "shapes", "columns", "list", "hash", "together"]
PACKAGES = "gcc gzip bzip2 xz-utils perl python3 mawk sed jq bc"

PERL = r"""
my %count;
while (<>) { $count{lc $_}++ for /(\w+)/g }
print "$_ $count{$_}\n" for sort { $count{$b} <=> $count{$a} or $a cmp $b } keys %count;
"""
PYTHON = """
def queens(n, placed):
    if len(placed) == n:
        return 1
    free = (c for c in range(n) if all(c != p and abs(c - p) != len(placed) - r for r, p in enumerate(placed)))
    return sum(queens(n, placed + [c]) for c in free)
squares = {str(i): i * i for i in range(20000)}
print(queens(8, []), sum(squares[str(i)] for i in range(20000)))
"""
CLOCK_CYCLES = 3 * 16 * 3_000_000
CLOCK = """
int main(void) {
    long product = 1;
    for (int turn = 0; turn < 3000000; turn++) __asm__ volatile(".rept 16; imul %0, %0; .endr" : "+r"(product));
}
"""
AWK = "{ for (i = 1; i <= NF; i++) { n[$i]++; total += length($i) } } END { print total, length(n) }"


@dataclass(frozen=True)
class Program:
    """A command. No mechanism or constant of the model comes from those that are held out."""

    name: str
    command: tuple[str, ...]
    held_out: bool = False


def write_inputs(folder: Path) -> None:
    """Text of three lengths whose words follow Zipf's law, and some JSON."""
    draw = random.Random(1)
    words = ["".join(draw.choices("eeettaaooiinnsshrdlcumwfgypbvk", k=draw.randint(2, 10))) for _ in range(8000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    lines = [" ".join(draw.choices(words, cum_weights=weights, k=draw.randint(4, 16))) + "\n" for _ in range(120_000)]
    for name, count in [("short", 3_000), ("medium", 12_000), ("long", len(lines))]:
        (folder / name).write_text("".join(lines[:count]))
    (folder / "records").write_text("\n".join(json.dumps({"words": line.split()}) for line in lines[:5_000]))
    (folder / "pi").write_text("scale = 400; 4 * a(1)\n")


def build_example(name: str, folder: Path) -> str:
    """Compiles one of examples/."""
    measure(["gcc", "-O2", "-g", "-o", folder / name, REPOSITORY / f"examples/{name}.c"])
    return str(folder / name)


def build_clock(folder: Path) -> Program:
    """A program that takes CLOCK_CYCLES."""
    subprocess.run(["gcc", "-O2", "-static", "-xc", "-", "-o", folder / "clock"], input=CLOCK.encode(), check=True)
    return Program("clock", (str(folder / "clock"),))


def installed(name: str) -> str:
    """The system's own build of a program, never a wrapper that comes earlier in PATH."""
    return shutil.which(name, path="/usr/bin:/bin") or sys.exit(f"this needs {name}; the packages are: {PACKAGES}")


def programs(folder: Path, workloads: Path) -> list[Program]:
    """Makes what the programs need in `folder`."""
    write_inputs(folder)
    short, medium, long = (str(folder / name) for name in ("short", "medium", "long"))
    subprocess.run([installed("gzip"), "-1kfn", long], check=True)
    compiler = measure(["gcc", "-print-prog-name=cc1"]).output.decode().strip()
    measure(["gcc", "-E", "-o", folder / "source.i", REPOSITORY / "bench/workloads/graph.c"])

    def workload(name: str, scale: int, held_out: bool = False) -> Program:
        return Program(name, (str(workloads / name), str(scale)), held_out)

    def system(name: str, *arguments: str, held_out: bool = False) -> Program:
        return Program(name, (installed(name), *arguments), held_out)

    return [
        workload("graph", 1),
        workload("lua", 1),
        workload("nbody", 1),
        workload("sqlite", 1),
        Program("matrix", (build_example("matrix", folder),)),
        system("gzip", "-c", medium),
        Program("gunzip", (installed("gzip"), "-dc", f"{long}.gz")),
        system("xz", "-c", "-T1", "-4", short),
        system("sha256sum", long),
        system("perl", "-e", PERL, medium),
        system("sed", "-E", "s/([a-z]+)e ([a-z]+)/\\2 \\1/g", short),
        system("jq", "-c", ".words | map(length) | add", str(folder / "records")),
        workload("zlib", 1, held_out=True),
        system("bzip2", "-c", medium, held_out=True),
        system("python3", "-S", "-c", PYTHON, held_out=True),
        system("sort", "--parallel=1", long, held_out=True),
        system("mawk", AWK, medium, medium, medium, medium, held_out=True),
        system("bc", "-l", str(folder / "pi"), held_out=True),
        Program("cc1", (compiler, "-quiet", "-O2", "-fpreprocessed", str(folder / "source.i"), "-o", "-"), True),
    ]
