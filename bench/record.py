#!/usr/bin/env python3
"""Measures what the fleet agent costs on a busy machine, and compares `whyslow record` with `perf record`."""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import (
    REPOSITORY,
    build_whyslow,
    cpu_seconds,
    describe_processor,
    measure,
    megabytes,
    positive,
    print_table,
    verdict,
)

TOP_FUNCTIONS = 10
SOURCES = {
    "text.py": """import json, re
for turn in range(150_000):
    re.findall(r"[0-9]+", json.dumps(json.loads(json.dumps({"turn": [turn] * 20, "name": str(turn)}))))
""",
    "templates.cc": """#include <map>
#include <regex>
int main(int, char **words) { return std::map<std::string, std::regex>{{"a", std::regex(words[0])}}.size(); }
""",
    "maps.rs": """fn main() {
    let words: std::collections::BTreeMap<_, _> = std::env::args().zip(std::env::vars()).collect();
    println!("{:?}", words.iter().collect::<std::collections::HashMap<_, _>>());
}
""",
    "page.html": "<script>for (let n = 0; n < 20000; n++) document.write(`<p>${JSON.stringify({n})}</p>`)</script>",
}
COMPARED = {
    "python": [sys.executable, "text.py"],
    "g++": ["g++", "-O2", "-S", "-o", "/dev/null", "templates.cc"],
    "perl": ["perl", "-e", r'my %h; $h{$_ % 9973} .= "x" for 1..9e6; /(x{3})+$/ for values %h'],
}
# Each runs over and over. Those that are not installed are left out.
BUSY = {
    "python3": f"{sys.executable} text.py",
    "g++": "g++ -O2 -c -o templates.o templates.cc",
    "rustc": "rustc -O -o maps maps.rs",
    "chromium": "chromium --headless --no-sandbox --disable-gpu --disable-background-networking"
    " '--host-resolver-rules=MAP * ~NOTFOUND' --user-data-dir=browser --dump-dom page.html",
    "sort": "ls -l /usr/bin | sort | gzip | cksum",
}


@contextlib.contextmanager
def running(command: Sequence[str | Path], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """A process in a group of its own, all of which ends with the block."""
    with log.open("wb") as errors:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors, start_new_session=True
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def await_line(process: subprocess.Popen[bytes], log: Path, pattern: str) -> str:
    """What the pattern's group matches, once the process has written it."""
    while not (found := re.search(pattern, log.read_text())):
        if process.poll() is not None:
            sys.exit(log.read_text())
        time.sleep(0.05)
    return found[1]


@contextlib.contextmanager
def own_cgroup() -> Iterator[Path | None]:
    """A new cgroup, if this user may make one."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    roots = [Path(mount[1]) for mount in mounts if mount[2] == "cgroup2" and os.access(mount[1], os.W_OK)]
    if not roots:
        yield None
        return
    folder = roots[0] / f"whyslow-bench-{os.getpid()}"
    folder.mkdir()
    try:
        yield folder
    finally:
        while members := (folder / "cgroup.procs").read_text().split():
            for member in members:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(member), signal.SIGKILL)
            time.sleep(0.1)
        folder.rmdir()


def agent_cost(fleet: Path, seconds: int) -> dict[str, bool]:
    """Runs the agent with its defaults beside programs that keep the CPUs busy."""
    programs = [name for name in BUSY if shutil.which(name)]
    script = "".join(f"while :; do {BUSY[name]}; done & " for name in programs) + "wait"
    with contextlib.ExitStack() as stack:
        serve: list[str | Path] = [fleet, "serve", "--data", "store", "--listen", "127.0.0.1:0"]
        server = stack.enter_context(running(serve, Path("server.log")))
        url = await_line(server, Path("server.log"), r"listening on (\S+)\n")
        cgroup = stack.enter_context(own_cgroup())
        entry = f"echo $$ >{cgroup}/cgroup.procs; " if cgroup else ""
        load = stack.enter_context(running(["sh", "-c", entry + script], Path("load.log")))
        scope = f"--cgroup={cgroup}" if cgroup else f"--pid={load.pid}"
        command: list[str | Path] = [fleet, "agent", "--server", url, "--spool", "spool", scope]
        agent = stack.enter_context(running(command, Path("agent.log")))
        await_line(agent, Path("agent.log"), "(sampling) ")
        heaps = []
        for _ in range(seconds):
            time.sleep(1)
            heaps.append(megabytes(agent.pid, "RssAnon"))
        cpu, peak = cpu_seconds(agent.pid), megabytes(agent.pid, "VmHWM")
        agent.terminate()
        agent.wait()
        query = """SELECT sum(value) / 1e9 AS seconds, count(DISTINCT module) AS modules,
            100.0 * sum(value) FILTER (WHERE stack LIKE '[truncated]%') / sum(value) AS truncated
            FROM samples WHERE metric = 'cpu'"""
        [seen] = json.loads(measure([fleet, "sql", "--server", url, "--json", query]).output)
    share = 100 * cpu / (seconds * len(os.sched_getaffinity(0)))
    third = max(1, seconds // 3)
    heap = " / ".join(f"{max(heaps[start : start + third], default=0):.0f}" for start in (0, third, 2 * third))
    print(f"The agent at 19 Hz for {seconds} s, with {scope.split('=')[0]}, beside {', '.join(programs)}:\n")
    print_table(
        [
            ["CPU time sampled", "Modules", "Truncated", "Agent's CPU", "Of the machine", "Peak", "Heap by third"],
            [
                *(f"{seen['seconds']:.0f} s", str(seen["modules"]), f"{seen['truncated'] or 0:.1f}%"),
                *(f"{cpu:.2f} s", f"{share:.2f}%", f"{peak:.0f} MB", f"{heap} MB"),
            ],
        ]
    )
    return {"The agent takes under 1% of the machine's CPU": share < 1, "The agent stays under 150 MB": peak < 150}


def plain(name: str) -> str:
    """What the tools' names for a function share. They demangle differently, and choose other aliases."""
    if "+0x" in name or name.startswith("["):
        return "[nameless]"
    stem = re.split(r"[(<.@]", name.replace("(anonymous namespace)::", ""))[0].strip()
    return re.sub(r"^(__GI_|__libc_|_)+", "", stem).replace("cfree", "free").replace("memcpy", "memmove")


def shares(rows: list[tuple[str, str]]) -> Counter[str]:
    """From names and costs, each function's share in hundredths of a percent."""
    costs: Counter[str] = Counter()
    for name, cost in rows:
        costs[plain(name)] += int(cost)
    return Counter({name: round(10_000 * cost / costs.total()) for name, cost in costs.items()})


def agreement(whyslow: Path) -> dict[str, bool]:
    """Both tools sample the same execution, so that they differ only by chance and by their own faults."""
    rows, worst = [["Program", "Samples", "Top function", "perf", "whyslow", "Largest difference", "In"]], 0.0
    for program, command in COMPARED.items():
        measure(["perf", "record", "-N", "-F", "2903", "-o", "perf.data", whyslow, "record", "-F", "2999", *command])
        text = measure(["perf", "script", "-F", "comm,period,ip,sym"]).output.decode(errors="replace")
        samples = re.findall(r"^ *(\S+) +(\d+) +[0-9a-f]+ (.*)$", text, re.MULTILINE)
        theirs = shares([(name, period) for thread, period, name in samples if thread != whyslow.name])
        # perf charges inlined code to the function that was compiled.
        measure([whyslow, "export", "--format", "pprof", "-o", "profile.pprof"])
        top = "go tool pprof -top -noinlines -symbolize=none -sample_index=samples -nodefraction=0 profile.pprof"
        flat = re.findall(r"^ *(\d+) +\S+% +\S+% +\d+ +\S+% +(.*)$", measure(top.split()).output.decode(), re.MULTILINE)
        ours = shares([(name, count) for count, name in flat])
        names = [name for counts in (theirs, ours) for name, _ in counts.most_common(TOP_FUNCTIONS)]
        points, culprit = max((abs(theirs[name] - ours[name]) / 100, name) for name in names)
        first = next(name for name in names if name != "[nameless]")
        figures = [f"{theirs[first] / 100:.1f}%", f"{ours[first] / 100:.1f}%", f"{points:.1f} points"]
        rows.append([program, str(sum(int(count) for count, _ in flat)), first, *figures, culprit])
        worst = max(worst, points)
    print(f"Own time of the top {TOP_FUNCTIONS} functions of either tool:\n")
    print_table(rows)
    return {"`record` is within 3 points of perf on each top function": worst <= 3}


def build_fleet() -> Path:
    """Builds the optimised `whyslow-fleet`."""
    subprocess.run([REPOSITORY / "scripts/build-fleet"], check=True)
    return REPOSITORY / "target/release/whyslow-fleet"


def main() -> int:
    """Prints the tables, and fails if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary to measure (default: build the release one)")
    parser.add_argument("--fleet", type=Path, help="whyslow-fleet (default: build it)")
    parser.add_argument("--seconds", type=positive, default=120, help="how long the agent runs (default: 120)")
    parser.add_argument("--only", choices=["agent", "record"], help="default: both")
    arguments = parser.parse_args()
    whyslow = None if arguments.only == "agent" else (arguments.whyslow or build_whyslow()).resolve()
    fleet = None if arguments.only == "record" else (arguments.fleet or build_fleet()).resolve()
    print(f"{describe_processor()}\n")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, text in SOURCES.items():
            Path(name).write_text(text)
        targets = agreement(whyslow) if whyslow else {}
        targets |= agent_cost(fleet, arguments.seconds) if fleet else {}
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
