"""Uses C extensions, threads, an event loop, a signal and children."""

import asyncio
import ctypes
import decimal
import hashlib
import multiprocessing
import signal
import sqlite3
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor


def digest(number: int) -> str:
    return hashlib.sha256(zlib.compress(bytes(range(number)) * 100)).hexdigest()[:8]


print(decimal.Decimal(2).sqrt(), ctypes.CDLL(None).abs(-3))
print(sqlite3.connect(":memory:").execute("select hex('a'), 6 * 7").fetchall())
with ThreadPoolExecutor(3) as threads:
    print(list(threads.map(digest, range(6))))
print(asyncio.run(asyncio.sleep(0.01, "slept")))
signal.signal(signal.SIGUSR1, lambda number, _: print("signal", number))
signal.raise_signal(signal.SIGUSR1)
print(subprocess.run(["tr", "a-z", "A-Z"], input=b"child", capture_output=True, check=True).stdout, flush=True)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(digest, range(4)))
sys.exit(2)
