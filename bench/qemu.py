#!/usr/bin/env python3
"""How much of QEMU's speed is left under `whyslow qemu`, in a Linux boot and in programs that compute."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from harness import WORKLOADS, build_whyslow, build_workloads, describe_processor, positive, print_table, verdict
from linux_guest import QUICK_BOOT, RISCV, X86, Guest

TARGET = 1 / 3
# Without it a boot spends much of its time waiting, which would flatter the plugin.
COUNTED = ("-icount", "shift=0,sleep=off")
MARK = "mark "
# Reading the kernel's DWARF and writing the profile come after QEMU has ended, so they are shown but not judged.
WHOLE = "boot, until the profile is saved"

Times = dict[str, float]


def time_marks(command: Sequence[str | Path]) -> Times:
    """The seconds up to each mark that the guest prints, from the one before or from the start."""
    times: Times = {}
    with tempfile.TemporaryFile() as errors:
        last = time.perf_counter()
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as process:
            assert process.stdout is not None
            for line in map(bytes.decode, process.stdout):
                if line.startswith((MARK, "finished")):
                    now = time.perf_counter()
                    times[line.removeprefix(MARK).strip()], last = now - last, now
        if process.returncode != 0 or "finished" not in times:
            errors.seek(0)
            sys.exit(f"`{' '.join(map(str, command))}` failed:\n{errors.read().decode(errors='replace')}")
    return times | {"exit": time.perf_counter() - last}


def race(plain: list[str | Path], whyslow: list[str | Path], runs: int) -> tuple[Times, Times]:
    """The best time of each part, without and with whyslow. They take turns."""
    rounds = [(time_marks(plain), time_marks([*whyslow, "--", *plain])) for _ in range(runs)]
    alone, profiled = ({part: min(pair[side][part] for pair in rounds) for part in rounds[0][0]} for side in (0, 1))
    return alone, profiled


def measure(
    guest: Guest, whyslow: Path, arguments: argparse.Namespace, scratch: Path
) -> dict[str, tuple[float, float]]:
    """Seconds without and with whyslow, for the boot and for each program. It is given every ELF that runs."""
    profile: list[str | Path] = [whyslow, "qemu", "-o", scratch / "profile"]
    profile += ["--elf", guest.debug_file("vmlinux"), guest.busybox]
    boot = [*guest.command(scratch / "boot", f"echo {MARK}boot", {}), *COUNTED]
    alone, profiled = race(boot, profile, arguments.runs)
    results = {"boot": (alone["boot"], profiled["boot"]), WHOLE: (sum(alone.values()), sum(profiled.values()))}

    name = guest.architecture.name
    folder = arguments.workloads / name if arguments.workloads else build_workloads(name)
    files = {program: (folder / program).read_bytes() for program in arguments.programs}
    lines = [f"echo {MARK}boot", *(f"/{program} {arguments.scale}; echo {MARK}{program}" for program in files)]
    compute = guest.command(scratch / "compute", "\n".join(lines), files, QUICK_BOOT)
    for suffix, clock in (("", COUNTED), (", on the host's clock", ())):
        alone, profiled = race([*compute, *clock], [*profile, *(folder / program for program in files)], arguments.runs)
        results |= {program + suffix: (alone[program], profiled[program]) for program in files}
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary to measure (default: build the release one)")
    parser.add_argument("--qemu", type=Path, help="a directory of emulators (default: Debian's)")
    parser.add_argument("--workloads", type=Path, help="a directory with x86_64/ and riscv64/ (default: build them)")
    parser.add_argument("--guests", nargs="+", choices=[RISCV.name, X86.name], default=[RISCV.name])
    parser.add_argument("--programs", nargs="+", choices=WORKLOADS, default=["graph", "lua", "zlib"])
    parser.add_argument("--scale", type=positive, default=3, help="each workload's argument (default: 3)")
    parser.add_argument("--runs", type=positive, default=2, help="keep the best of this many (default: 2)")
    arguments = parser.parse_args()
    whyslow = arguments.whyslow or build_whyslow()

    rows, shares = [["Guest", "Work", "QEMU, s", "With whyslow, s", "Speed kept"]], []
    for architecture in (each for each in (RISCV, X86) if each.name in arguments.guests):
        guest = Guest(architecture, arguments.qemu)
        with tempfile.TemporaryDirectory() as scratch:
            for work, (alone, profiled) in measure(guest, whyslow, arguments, Path(scratch)).items():
                shares += [alone / profiled] if work != WHOLE else []
                rows.append([architecture.name, work, f"{alone:.2f}", f"{profiled:.2f}", f"{alone / profiled:.0%}"])
    version = subprocess.run([guest.qemu, "--version"], capture_output=True, text=True, check=True).stdout
    print(f"{version.splitlines()[0]}, on {describe_processor()}\n")
    print_table(rows)
    return verdict({"At least a third of QEMU's speed while the guest runs": min(shares) >= TARGET})


if __name__ == "__main__":
    sys.exit(main())
