"""Linux guests for QEMU, made of Debian's packages."""

import lzma
import shutil
import stat
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness import REPOSITORY

SUITE = "trixie"
# The ciphers' self-tests and the set-up of tracing are most of a boot, and nothing that follows needs them.
QUICK_BOOT = "cryptomgr.notests initcall_blacklist=trace_eval_init,tracer_init_tracefs"
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t sysfs sys /sys
set -e
trap 'poweroff -f' EXIT
{script}
echo finished
"""


@dataclass(frozen=True)
class Architecture:
    """What differs between the guests."""

    name: str
    debian: str
    kernel_package: str
    board: tuple[str, ...]


RISCV = Architecture("riscv64", "riscv64", "linux-image-riscv64", ("-M", "virt"))
X86 = Architecture("x86_64", "amd64", "linux-image-cloud-amd64", ("-M", "pc", "-cpu", "Nehalem"))


def fetch(name: str, architecture: str, *packages: str) -> Path:
    """The folder that holds these packages, unpacked."""
    command: list[str | Path] = [REPOSITORY / "scripts/fetch-debian", name, SUITE, architecture, *packages]
    return Path(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip())


def find_qemu(architecture: Architecture, folder: Path | None) -> Path:
    """The emulator in that folder, or else the installed one, or else the one that the tests unpack."""
    name = f"qemu-system-{architecture.name}"
    if folder is None and (installed := shutil.which(name)):
        return Path(installed)
    if folder is None:
        printed = subprocess.run([REPOSITORY / "scripts/fetch-qemu"], stdout=subprocess.PIPE, text=True, check=True)
        folder = Path(printed.stdout.strip())
    return folder / name


class Guest:
    """Debian's kernel with BusyBox."""

    def __init__(self, architecture: Architecture, qemu_folder: Path | None) -> None:
        self.architecture = architecture
        self.qemu = find_qemu(architecture, qemu_folder)
        packages = (f"{architecture.kernel_package}+", "busybox-static")
        self.root = fetch(f"linux-{architecture.name}", architecture.debian, *packages)
        self.kernel = next(self.root.glob("boot/vmlinu*"))
        self.busybox = self.root / "usr/bin/busybox"
        self.release = self.kernel.name.split("-", 1)[1]

    def debug_file(self, name: str) -> Path:
        """The kernel (`vmlinux`) or a module with its DWARF. The first use downloads 1 GB."""
        root = fetch(f"debug-{self.release}", self.architecture.debian, f"linux-image-{self.release}-dbg")
        if name == "vmlinux":
            return root / f"usr/lib/debug/boot/vmlinux-{self.release}"
        return next(root.rglob(f"{name}.ko"))

    def module(self, name: str) -> bytes:
        """A module that the guest can load."""
        return lzma.decompress(next(self.root.rglob(f"{name}.ko.xz")).read_bytes())

    def command(self, archive: Path, script: str, files: Mapping[str, bytes], boot: str = "") -> list[str | Path]:
        """Writes a root file system to `archive`. The command boots it, runs the script and turns the power off."""
        busybox = self.busybox.read_bytes()
        write_archive(archive, {"init": INIT.format(script=script).encode(), "bin/busybox": busybox, **files})
        return [
            self.qemu,
            *self.architecture.board,
            *("-m", "512", "-nodefaults", "-no-reboot"),
            *("-L", self.qemu.parent.parent / "share/qemu"),
            *("-display", "none", "-serial", "stdio", "-kernel", self.kernel, "-initrd", archive),
            *("-append", f"console=ttyS0 nokaslr norandmaps quiet panic=-1 {boot}"),
        ]


def write_archive(path: Path, files: Mapping[str, bytes]) -> None:
    """Writes an initramfs, which is a cpio archive of the `newc` kind."""
    entries = [(name, stat.S_IFDIR, b"") for name in ("bin", "sys")]
    entries += [(name, stat.S_IFREG, content) for name, content in files.items()]
    with path.open("wb") as archive:
        for inode, (name, kind, content) in enumerate([*entries, ("TRAILER!!!", 0, b"")], start=1):
            fields = [inode, kind | 0o755, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0]
            header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
            for part in (header.encode(), content):
                archive.write(part + bytes(-len(part) % 4))
