"""Records real programs with `whyslow record`, for bench/fleet.py to play back."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness import REPOSITORY

FREQUENCY = 9999
# This one runs far longer than the others.
SLOWER = {"rustc": 4999}

JAVASCRIPT = """
const zlib = require("zlib"), util = require("util"), crypto = require("crypto");
for (let end = Date.now() + 8000; Date.now() < end; ) {
  const text = JSON.stringify(process.versions) + util.inspect(require("http"), { depth: 2 });
  crypto.createHash("sha256").update(zlib.gzipSync(text.replace(/\\w+/g, (word) => word.toUpperCase()))).digest();
}
"""

CPP = """
#include <bits/stdc++.h>
int main(int, char** words) {
  std::map<std::string, std::variant<int, std::vector<std::regex>>> table;
  std::async([&] { table[words[1]] = std::vector{std::regex(words[2])}; }).get();
  return std::regex_search(words[3], std::get<1>(table.begin()->second)[0]);
}
"""


def commands(scratch: Path) -> dict[str, list[str]]:
    """Compilers give many deep stacks, and interpreters and compressors a few hot ones."""
    (scratch / "table.cpp").write_text(CPP)
    library = Path(subprocess.__file__).parent
    return {
        "rustc": ["cargo", "build", "--quiet", "--package", "whyslow-profile", "--target-dir", f"{scratch}/target"],
        "gcc": ["g++", "-O2", "-g", "-c", f"{scratch}/table.cpp", "-o", f"{scratch}/table.o"],
        "go": ["env", f"GOCACHE={scratch}/go", "go", "build", "-a", "sort"],
        "python": [sys.executable, "-X", f"pycache_prefix={scratch}", "-m", "compileall", "-qq", "-l", str(library)],
        "node": ["env", f"--chdir={scratch}", "node", "--perf-basic-prof", "-e", JAVASCRIPT],
    }


def record_all(whyslow: Path) -> list[Path]:
    """The recordings, which are kept between runs."""
    folder = REPOSITORY / "target/tmp/fleet-recordings"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        wanted = {folder / f"{name}.whyslow": command for name, command in commands(Path(scratch)).items()}
        for path, command in wanted.items():
            if not path.exists():
                options = ["record", "--frequency", str(SLOWER.get(path.stem, FREQUENCY)), "-o", str(path), "--"]
                subprocess.run([whyslow, *options, *command], cwd=REPOSITORY, check=True, stdout=subprocess.DEVNULL)
    return list(wanted)
