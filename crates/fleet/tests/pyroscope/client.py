"""Works under Pyroscope's own client, which sends to the server given, until it is killed."""

import importlib
import inspect
import sys
import time

pyroscope = importlib.import_module("pyroscope")


def spin_in_python(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(1000))


def main() -> None:
    server, name = sys.argv[1:]
    known = inspect.signature(pyroscope.configure).parameters
    options = {key: value for key, value in {"upload_interval": 1, "mem_enabled": True}.items() if key in known}
    pyroscope.configure(application_name=name, server_address=server, tags={"hostname": "web-1"}, **options)
    kept = []
    while True:
        kept.append(bytearray(1 << 18))
        with pyroscope.tag_wrapper({"endpoint": "checkout"}):
            spin_in_python(0.1)
        time.sleep(0.1)


main()
