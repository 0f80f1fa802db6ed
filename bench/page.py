#!/usr/bin/env python3
"""Times the page on a profile of 200,000 stacks in headless Chromium, beside speedscope."""

import argparse
import base64
import itertools
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import REPOSITORY, build_whyslow, describe_processor, measure, positive, print_table, verdict

SPEEDSCOPE = "speedscope@1.25.0"
FUNCTIONS = 10_000
CALLEES = 12
DEEPEST = 40
MOST_SECONDS_TO_OPEN = 2.0
MOST_SECONDS_TO_ZOOM = 0.1


def folded_stacks(count: int) -> list[str]:
    """Distinct random walks over a call graph in which a few callees take most calls, with long-tailed weights."""
    chance = random.Random(1)
    names = [f"crate_{function % 97}::function_{function}" for function in range(FUNCTIONS)]
    callees = [chance.sample(range(FUNCTIONS), CALLEES) for _ in names]
    odds = list(itertools.accumulate(1 / rank**2 for rank in range(1, CALLEES + 1)))
    stacks: dict[str, int] = {}
    while len(stacks) < count:
        walk = [0]
        for rank in chance.choices(range(CALLEES), cum_weights=odds, k=round(chance.triangular(2, DEEPEST, 10))):
            walk.append(callees[walk[-1]][rank])
        stacks[";".join(names[function] for function in walk)] = int(chance.paretovariate(1.5))
    return [f"{stack} {weight}\n" for stack, weight in stacks.items()]


def speedscope_address(profile: Path) -> str:
    """Installs speedscope, and hands it the profile as its own command would."""
    home = REPOSITORY / "target/speedscope"
    measure(["npm", "install", "--prefix", home, "--ignore-scripts", SPEEDSCOPE])
    script = profile.with_suffix(".js")
    script.write_text(f'speedscope.loadFileFromBase64("stacks", "{base64.b64encode(profile.read_bytes()).decode()}")')
    return f"{(home / 'node_modules/speedscope/dist/release/index.html').as_uri()}#localProfilePath={script}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary to measure (default: build the release one)")
    parser.add_argument("--stacks", type=positive, default=200_000, help="distinct stacks (default: 200,000)")
    parser.add_argument("--runs", type=positive, default=3, help="keep the best of this many (default: 3)")
    parser.add_argument("--no-peer", action="store_true", help="leave speedscope out")
    arguments = parser.parse_args()
    whyslow = (arguments.whyslow or build_whyslow()).resolve()

    with tempfile.TemporaryDirectory() as folder:
        profile, page = Path(folder, "stacks.folded"), Path(folder, "page.html")
        lines = folded_stacks(arguments.stacks)
        profile.write_text("".join(lines))
        measure([whyslow, "export", profile, "--format", "html", "-o", page])
        depth = statistics.mean(line.count(";") + 1 for line in lines)
        sizes = f"{profile.stat().st_size / 1e6:.0f} MB folded, {page.stat().st_size / 1e6:.1f} MB as a page"
        print(f"{describe_processor()}. {len(lines):,} stacks of {depth:.0f} frames on average: {sizes}.\n")
        command: list[str | Path] = [REPOSITORY / "scripts/web", "node", "bench.js", whyslow, profile, page]
        runs: list[Any] = [json.loads(measure(command).output) for _ in range(arguments.runs - 1)]
        # The peer is slow, so it runs once.
        runs.append(json.loads(measure(command + ([] if arguments.no_peer else [speedscope_address(profile)])).output))

    best = {key: min(run[key] for run in runs) for key in ("view", "file", "invert")}
    zooms = [min(times) for times in zip(*(run["zooms"] for run in runs), strict=True)]
    rows = [["", "seconds"], ["`whyslow view`, from its start to the flame graph", f"{best['view']:.2f}"]]
    rows.append(["The exported page", f"{best['file']:.2f}"])
    if peer := runs[-1].get("peer"):
        rows.append([SPEEDSCOPE, f"{peer:.2f} ({peer / best['view']:.1f} times `view`)"])
    elif not arguments.no_peer:
        rows.append([SPEEDSCOPE, "not open within 60"])
    rows.append([f"Zooming, the median of {len(zooms)}", f"{statistics.median(zooms):.3f}"])
    rows += [["Zooming, the slowest", f"{max(zooms):.3f}"], ["Inverting", f"{best['invert']:.3f}"]]
    print_table(rows)
    return verdict(
        {
            f"opens in {MOST_SECONDS_TO_OPEN:.0f} s": max(best["view"], best["file"]) <= MOST_SECONDS_TO_OPEN,
            f"zooms in {1000 * MOST_SECONDS_TO_ZOOM:.0f} ms": max(zooms) <= MOST_SECONDS_TO_ZOOM,
        }
    )


if __name__ == "__main__":
    sys.exit(main())
