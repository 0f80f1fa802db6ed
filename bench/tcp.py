#!/usr/bin/env python3
"""The case study: where RISC-V Linux spends a bulk TCP transfer, and what two changes buy."""

import argparse
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import REPOSITORY, build_whyslow, measure, positive, print_table, verdict
from linux_guest import QUICK_BOOT, RISCV, Guest

COPY = ("__asm_copy_to_user", "__asm_copy_from_user", "fallback_scalar_usercopy", "__memcpy", "memcpy")
CHECKSUM = ("do_csum", "csum_partial")
ZERO = ("__memset", "memset")
MODULES = ("failover", "net_failover", "virtio_net")
ADDRESSES = {"both": "127.0.0.1", "receive": "10.0.0.1", "send": "10.0.0.2"}
# Rocket has none of the extensions that would let the kernel choose other routines.
CPU = ("-cpu", "rv64,zba=false,zbb=false,zbc=false,zbs=false")


@dataclass(frozen=True)
class Variant:
    """One set-up of the software and the machine."""

    name: str
    method: str = "write"
    settings: tuple[str, ...] = ()


VARIANTS = [
    Variant("baseline"),
    Variant("software", method="sendfile"),
    Variant("machine", settings=("l1d.size=128K",)),
]


@dataclass(frozen=True)
class Cost:
    """Cycles for each byte moved."""

    total: float
    copy: float
    checksum: float
    zero: float


class Study:
    """Runs the guests, and keeps their profiles and flame graphs in a folder."""

    def __init__(self, whyslow: Path, guest: Guest, folder: Path, mebibytes: int) -> None:
        self.whyslow, self.guest, self.folder, self.mebibytes = whyslow, guest, folder, mebibytes
        self.bulk = folder / "bulk"
        # Away from BusyBox's addresses, so that the triggers mean one thing.
        flags = ["-O2", "-g", "-static", "-Wl,-Ttext-segment=0x10000000"]
        measure(["riscv64-linux-gnu-gcc", *flags, "-o", self.bulk, REPOSITORY / "bench/linux/bulk.c"])
        self.files = {"bulk": self.bulk.read_bytes()} | {f"{name}.ko": guest.module(name) for name in MODULES}
        self.elfs = [str(guest.debug_file("vmlinux")), str(self.bulk)]
        self.driver = f"{guest.debug_file('virtio_net')}@{self.find_driver()}"

    def command(self, name: str, script: str, network: str | None) -> list[str | Path]:
        """Idle time is skipped only in a guest that has no partner to wait for."""
        if network is not None:
            script = f"for module in {' '.join(MODULES)}; do insmod /$module.ko; done\n{script}"
        command = self.guest.command(self.folder / f"{name}.cpio", script, self.files, QUICK_BOOT)
        if network is None:
            return [*command, *CPU, "-icount", "shift=0,sleep=off"]
        return [*command, *CPU, "-icount", "shift=0", "-netdev", f"socket,id=wire,{network}"]

    def find_driver(self) -> str:
        """Where the kernel loads the network driver. With `nokaslr` that is the same in every boot."""
        command = self.command("probe", "cat /sys/module/virtio_net/sections/.text", "listen=127.0.0.1:0")
        found = re.search(rb"^0x[0-9a-f]{16}", measure(command).output, re.MULTILINE)
        if found is None:
            sys.exit("the guest did not load virtio_net")
        return found.group().decode()

    def profile(self, variant: Variant, role: str, network: str | None = None) -> Cost:
        """Profiles the transfer in one guest."""
        name, device = f"{role}-{variant.name}", "lo" if network is None else "eth0"
        receiver = ADDRESSES["both" if network is None else "receive"]
        script = f"ifconfig {device} {ADDRESSES[role]} up\n/bulk {role} {receiver} {variant.method} {self.mebibytes}"
        qemu, elfs = self.command(name, script, network), self.elfs
        if network is not None:
            qemu += ["-device", f"virtio-net-pci,netdev=wire,romfile=,mac=52:54:00:00:00:0{ADDRESSES[role][-1]}"]
            elfs = [*elfs, self.driver]
        profile = self.folder / f"{name}.whyslow"
        options = [f"--elf={elf}" for elf in elfs] + [f"--set={setting}" for setting in variant.settings]
        options += ["--start=func:begin_transfer", "--stop=func:end_transfer"]
        console = measure([self.whyslow, "qemu", *options, "-o", profile, "--", *qemu]).output
        if b"finished" not in console:
            sys.exit(f"the transfer failed in {name}:\n{console.decode(errors='replace')}")
        measure([self.whyslow, "export", profile, "--format", "svg", "-o", profile.with_suffix(".svg")])
        return self.cost(profile)

    def cost(self, profile: Path) -> Cost:
        """A routine's cost includes what it calls or has inlined, but not the handlers that interrupt it."""
        folded = measure([self.whyslow, "export", profile, "--format", "folded"]).output.decode()
        lines = (line.rsplit(" ", 1) for line in folded.splitlines())
        stacks = [(set(stack.rsplit("[trap", 1)[-1].split(";")), int(cycles)) for stack, cycles in lines]
        size = self.mebibytes << 20

        def per_byte(names: tuple[str, ...]) -> float:
            return sum(cycles for frames, cycles in stacks if not frames.isdisjoint(names)) / size

        return Cost(sum(cycles for _, cycles in stacks) / size, per_byte(COPY), per_byte(CHECKSUM), per_byte(ZERO))

    def inside_one_guest(self, variant: Variant) -> dict[str, Cost]:
        """Sender and receiver share a CPU."""
        return {"One guest": self.profile(variant, "both")}

    def between_two_guests(self, variant: Variant) -> dict[str, Cost]:
        """QEMU carries their frames in UDP datagrams between two ports of this computer's loopback."""
        with socket.socket(type=socket.SOCK_DGRAM) as first, socket.socket(type=socket.SOCK_DGRAM) as second:
            first.bind(("127.0.0.1", 0))
            second.bind(("127.0.0.1", 0))
            here, there = (f"127.0.0.1:{end.getsockname()[1]}" for end in (first, second))
        with ThreadPoolExecutor() as pool:
            receiver = pool.submit(self.profile, variant, "receive", f"udp={there},localaddr={here}")
            sender = pool.submit(self.profile, variant, "send", f"udp={here},localaddr={there}")
            return {"Two guests: sender": sender.result(), "Two guests: receiver": receiver.result()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whyslow", type=Path, help="the binary to use (default: build the release one)")
    parser.add_argument("--qemu", type=Path, help="a directory of emulators (default: Debian's)")
    parser.add_argument("--mebibytes", type=positive, default=8, help="how much to move (default: 8)")
    parser.add_argument("-o", "--output", type=Path, default=REPOSITORY / "target/tcp", help="default: target/tcp")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    study = Study(
        arguments.whyslow or build_whyslow(), Guest(RISCV, arguments.qemu), arguments.output, arguments.mebibytes
    )

    costs = {each.name: study.inside_one_guest(each) | study.between_two_guests(each) for each in VARIANTS}
    baseline = costs["baseline"]
    rows = [["Where", "Change", "Cycles a byte", "Copying", "Checksums", "Zeroing", "Gain"]]
    for place, before in baseline.items():
        for name, places in costs.items():
            cost = places[place]
            figures = (f"{cycles:.2f}" for cycles in (cost.total, cost.copy, cost.checksum, cost.zero))
            rows.append([place, name, *figures, f"{before.total / cost.total - 1:+.0%}"])
    print_table(rows)
    print(f"The profiles and their flame graphs are in {arguments.output}\n")

    def gains(name: str, place: str) -> bool:
        return costs[name][place].total < baseline[place].total

    return verdict(
        {
            "Copying shows in every profile": all(cost.copy > 0 for cost in baseline.values()),
            "Checksums show at both ends of the wire": all(cost.checksum > 0 for cost in list(baseline.values())[1:]),
            "The change of software gains": gains("software", "One guest") and gains("software", "Two guests: sender"),
            "The change of machine gains everywhere": all(gains("machine", place) for place in baseline),
        }
    )


if __name__ == "__main__":
    sys.exit(main())
