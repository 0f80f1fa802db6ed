#!/usr/bin/env python3
"""Replays real recordings as a fleet, and measures the server's ingest, storage, queries and memory.

SQL is timed beside DuckDB on the same files, and must give its answers. The uploads wait in memory: 4 GB at full size.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from fleet_recordings import record_all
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

START = 1_767_571_200
SERVICES = 20
SAMPLES_PER_UPLOAD = 1667
CPU = "FROM samples WHERE metric = 'cpu'"
TARGETED = {
    "Top functions": f"SELECT function, sum(value) AS total {CPU} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 100",
    "Tax by service": f"SELECT service, category, sum(value) {CPU} GROUP BY 1, 2 ORDER BY 1, 2",
}
OTHERS = {
    "Top functions of half an hour": f"SELECT function, sum(value) {CPU} AND time < '2026-01-05T00:30:00Z' "
    "GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 100",
    "Cost under `malloc`": f"SELECT service, sum(value) {CPU} AND stack LIKE '%malloc%' GROUP BY 1 ORDER BY 1",
    "Tax by version": f"SELECT labels->>'version', category, sum(value) {CPU} GROUP BY 1, 2 ORDER BY 1, 2",
}


class Server:
    """A running `fleet serve`, and the most memory that it and its workers have held together."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        assert process.stderr is not None
        self.process, self.url, self.peak_mb = process, process.stderr.readline().split()[-1], 0.0
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self) -> None:
        """Workers share the program's pages, so only what each has of its own is added."""
        own = self.process.pid
        while self.process.poll() is None:
            with suppress(OSError):
                workers = " ".join(task.read_text() for task in Path(f"/proc/{own}").glob("task/*/children")).split()
                held = megabytes(own, "VmRSS") + sum(megabytes(int(pid), "RssAnon") for pid in workers)
                self.peak_mb = max(self.peak_mb, held, megabytes(own, "VmHWM"))
            time.sleep(0.1)

    def ask(self, path: str, body: str | None = None) -> bytes:
        """Posts if there is a body."""
        with urllib.request.urlopen(self.url + path, body.encode() if body else None) as answer:
            return bytes(answer.read())

    def sql(self, query: str) -> Any:
        """The rows, each a list."""
        return json.loads(self.ask("/api/v1/sql?format=columns", query))["rows"]


def serving(fleet: Path, data: Path) -> AbstractContextManager[Server]:
    """A server with its default settings."""
    return running(fleet, "serve", "--data", str(data))


@contextmanager
def running(fleet: Path, *arguments: str) -> Iterator[Server]:
    """A server, scheduler or executor on a free port."""
    command = [str(fleet), *arguments, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Seconds, and the result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def replay(arguments: argparse.Namespace, server: Server, minutes: int, *options: str) -> Any:
    """Sends the fleet's uploads, checks that all were stored, and says what they were."""
    sizes = {"hosts": arguments.hosts, "services": SERVICES, "minutes": minutes, "samples": SAMPLES_PER_UPLOAD}
    command = [arguments.fleet.parent / "examples/replay", f"--server={server.url}", f"--start={START}", *options]
    command += [f"--{name}={size}" for name, size in sizes.items()]
    sent = json.loads(measure([*command, *record_all(arguments.whyslow)]).output)
    sent["cpu_seconds"] = cpu_seconds(server.process.pid)
    if server.sql(f"SELECT sum(value) {CPU}") != [[sent["total"]]]:
        sys.exit("the store's total is not what was sent")
    return sent


def measure_ingest(arguments: argparse.Namespace, data: Path) -> dict[str, bool]:
    """Fills the store."""
    with tempfile.TemporaryDirectory(dir=data.parent) as other, serving(arguments.fleet, Path(other)) as server:
        foreign = replay(arguments, server, 2, "--pyroscope")
    with serving(arguments.fleet, data) as server:
        own = replay(arguments, server, arguments.minutes)
        fresh = json.loads(server.ask("/api/v1/status"))
        flames = flame_graph_seconds(server)
    compaction = measure([arguments.fleet, "compact", "--data", data])
    stored = sum(path.stat().st_size for path in data.rglob("*") if path.is_file())
    rows = [["Sent as", "Samples", "Samples/s", "Per CPU second of the server", "Bytes a sample, sent"]]
    for name, sent in [("whyslow's uploads", own), ("Pyroscope's pprof", foreign)]:
        rates = [sent["samples"], sent["samples"] / sent["seconds"], sent["samples"] / sent["cpu_seconds"]]
        rows.append([name, *(f"{rate:,.0f}" for rate in rates), f"{sent['sent_bytes'] / sent['samples']:.1f}"])
    print_table(rows)
    sizes = {"Gzipped pprof": own["pprof_bytes"], "The store, as ingest ends": fresh["bytes"], "Compacted": stored}
    rows = [[name, f"{size / 1e6:,.0f}", f"{size / own['samples']:.2f}"] for name, size in sizes.items()]
    print_table([["Storage", "MB", "Bytes a sample"], *rows])
    print(f"As ingest ends: {fresh['segments']} segments, flame graphs in {min(flames):.2f} to {max(flames):.2f} s.")
    print(f"Compacting the rest took {compaction.seconds:.0f} s. The server's peak was {server.peak_mb:.0f} MB.\n")
    return {
        "200,000 samples a second": own["samples"] / own["seconds"] >= 200_000,
        "a third of gzipped pprof": max(stored, fresh["bytes"]) <= own["pprof_bytes"] / 3,
        "under 2 GB in ingest": server.peak_mb < 2000,
    }


def flame_graph_seconds(server: Server) -> list[float]:
    """One service of each recording, as Grafana asks for it, and once each: nothing is warm but the disk's cache."""

    def ask(service: int) -> None:
        query = {
            "profileTypeID": profile_type,
            "labelSelector": f'{{service_name="service-{service}"}}',
            "start": START * 1000,
            "end": (START + 3600) * 1000,
        }
        if int(grafana("SelectMergeStacktraces", query)["flamegraph"]["total"]) == 0:
            sys.exit("a flame graph is empty")

    def grafana(method: str, query: object) -> Any:
        url, headers = f"{server.url}/querier.v1.QuerierService/{method}", {"Content-Type": "application/json"}
        with urllib.request.urlopen(urllib.request.Request(url, json.dumps(query).encode(), headers)) as answer:
            return json.load(answer)

    profile_type = grafana("ProfileTypes", {})["profileTypes"][0]["ID"]
    return [timed(partial(ask, service))[0] for service in range(5)]


def measure_queries(arguments: argparse.Namespace, data: Path) -> dict[str, bool]:
    """Asks the full store."""
    sys.path.append(f"{measure([REPOSITORY / 'scripts/fetch-fleet-peers']).output.decode().strip()}/python")
    duckdb = importlib.import_module("duckdb")

    def peer(query: str) -> Any:
        with duckdb.connect() as connection:
            connection.read_parquet(f"{data}/samples/*.parquet").create_view("samples")
            return [list(row) for row in connection.sql(query).fetchall()]

    per_stack = "SELECT stack, sum(value) AS weight, length(stack) - length(replace(stack, ';', '')) + 1 AS depth"
    shape = f"SELECT count(*), avg(depth), sum(depth * weight) / sum(weight) FROM ({per_stack} {CPU} GROUP BY 1)"
    [[stacks, depth, sampled_depth]] = peer(shape)
    print(f"{stacks:,} distinct stacks, {depth:.0f} frames deep on average ({sampled_depth:.0f} by sample).\n")
    targets = {"200,000 stacks of 25 frames": stacks >= 200_000 and min(depth, sampled_depth) >= 25}
    rows = [["Query", "whyslow, s", f"DuckDB {duckdb.__version__}, s", "Ratio"]]
    with serving(arguments.fleet, data) as server:
        flames = flame_graph_seconds(server)
        for name, query in (TARGETED | OTHERS).items():
            rounds = [[timed(partial(ask, query)) for ask in (server.sql, peer)] for _ in range(arguments.runs)]
            if any(ours[1] != theirs[1] for ours, theirs in rounds):
                sys.exit(f"DuckDB has another answer to {query}")
            ours, theirs = (min(seconds for seconds, _ in side) for side in zip(*rounds, strict=True))
            rows.append([name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"])
            targets |= {f"{name.lower()} within twice DuckDB": ours <= 2 * theirs} if name in TARGETED else {}
        view = f"/api/v1/view?metric=cpu&from={START * 1000}&to={(START + 3600) * 1000}&query=service%3Dservice-"
        pages = [timed(partial(server.ask, f"{view}{service}"))[0] for service in range(5, 10)]
        labels = timed(partial(server.ask, "/api/v1/labels"))[0]
        study = measure([arguments.fleet, "study", "--server", server.url, "--json"]).seconds
    print_table(rows)
    for name, times in [("Grafana", flames), ("the page", pages)]:
        print(f"A service's hour for {name}: {', '.join(f'{seconds:.2f}' for seconds in times)} s.")
    print(f"All labels: {labels:.2f} s. The study: {study:.1f} s. The server's peak was {server.peak_mb:.0f} MB.\n")
    return targets | {"a flame graph in 1 s": max(flames + pages) < 1, "under 2 GB in queries": server.peak_mb < 2000}


def measure_cluster(arguments: argparse.Namespace, data: Path) -> None:
    """The same cores, as two executors."""
    fleet, rows = arguments.fleet, [["Query", "Two executors of one core, s"]]
    with running(fleet, "scheduler") as scheduler:
        executor = partial(running, fleet, "executor", "--scheduler", scheduler.url, "--cores", "1")
        shared = running(fleet, "serve", "--data", str(data), "--scheduler", scheduler.url)
        with executor(), executor(), shared as server, serving(fleet, data) as alone:
            for name, query in TARGETED.items():
                seconds, answer = min(timed(partial(server.sql, query)) for _ in range(arguments.runs))
                if answer != alone.sql(query):
                    sys.exit(f"the cluster has another answer to {query}")
                rows.append([name, f"{seconds:.2f}"])
    print_table(rows)


def main() -> int:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary that records (default: build the release one)")
    parser.add_argument("--fleet", type=Path, help="the server, with examples/replay beside it (default: build them)")
    parser.add_argument("--hosts", type=positive, default=1000, help="default: 1000")
    parser.add_argument("--minutes", type=positive, default=60, help="uploads from each host (default: 60)")
    parser.add_argument("--runs", type=positive, default=3, help="keep the best of this many queries (default: 3)")
    parser.add_argument("--data", type=Path, help="keep the store here; if it is there already, only query it")
    arguments = parser.parse_args()
    arguments.whyslow = arguments.whyslow or build_whyslow()
    if not arguments.fleet:
        build = "cargo build --profile fleet --target-dir target --package whyslow-fleet --bins --examples"
        subprocess.run(build.split(), cwd=REPOSITORY, check=True)
        arguments.fleet = REPOSITORY / "target/fleet/whyslow-fleet"
    print(f"{describe_processor()}\n")
    with tempfile.TemporaryDirectory(dir=REPOSITORY / "target") as scratch:
        data = arguments.data or Path(scratch, "store")
        targets = {} if data.exists() else measure_ingest(arguments, data)
        targets |= measure_queries(arguments, data)
        measure_cluster(arguments, data)
        return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
