"""Makes a fuzz target's first inputs and its dictionary, under `seeds` in the working directory.

They come from the tests' programs and texts, and from ../shared/samples if that is there.
"""

import base64
import gzip
import hashlib
import json
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CRATES = ROOT / "crates"
PROGRAMS = CRATES / "whyslow/tests/programs"
SAMPLES = ROOT.parent / "shared/samples"
SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)

EXTREMES = [2**bits + step for bits in (15, 16, 31, 32, 62, 63, 64) for step in (-1, 0)]
ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "0": "\0"}
STRINGS = [b"", b"cpu", b"nanoseconds", b"measured", b"host", b"a", b"main", b"samples", b"count"]
KERNELS = [PROGRAMS / "gpu/gather.cu", PROGRAMS / "gpu/assorted.cu", PROGRAMS / "cuda/library.cu"]


def run(*command: str | Path) -> bytes:
    """A text is split at its spaces, and a path is not."""
    words = [word for part in command for word in (part.split() if isinstance(part, str) else [str(part)])]
    return subprocess.run(words, cwd=FOLDER, check=True, stdout=subprocess.PIPE).stdout


def made(*command: str | Path) -> bytes:
    run(*command, "-o out")
    return (FOLDER / "out").read_bytes()


def cuda(source: Path, options: str) -> Path:
    return Path(run(ROOT / "scripts/build-cuda", source, "-arch=sm_90", options).decode().strip())


def literals(*folders: str) -> Iterator[bytes]:
    """The strings in some of our Rust."""
    for path in (path for folder in folders for path in sorted((CRATES / folder).rglob("*.rs"))):
        for raw, plain in re.findall(r"""(?s)//[^\n]*|'\\?"'|r#"(.*?)"#|"((?:[^"\\]|\\.)*)["]""", path.read_text()):
            plain = re.sub(r"\\(.)", lambda found: ESCAPES.get(found[1], found[1]), re.sub(r"\\\n\s*", "", plain))
            yield (raw or plain).encode()


def samples(pattern: str, most_bytes: int = 24_000) -> Iterator[bytes]:
    for path in sorted(SAMPLES.glob(pattern)):
        content = path.read_bytes()
        yield (gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content)[:most_bytes]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields: tuple[int, int | bytes]) -> bytes:
    def encode(tag: int, value: int | bytes) -> bytes:
        if isinstance(value, int):
            return varint(tag << 3) + varint(value)
        return varint(tag << 3 | 2) + varint(len(value)) + value

    return b"".join(encode(*field) for field in fields)


def pprof(nanoseconds: int) -> bytes:
    texts = [(6, text) for text in STRINGS]
    sample = message((1, b"\x01\x01"), (2, b"\x02\x05"), (3, message((1, 4), (2, 5))))
    kinds = [(1, message((1, 7), (2, 8))), (1, message((1, 1), (2, 2))), (11, message((1, 1), (2, 2)))]
    places = [(4, message((1, 1), (4, message((1, 1), (2, 3))))), (5, message((1, 1), (2, 6)))]
    return message(*kinds, (2, sample), *places, *texts, (9, nanoseconds), (12, 10))


def traces() -> Iterator[bytes]:
    tests = CRATES / "trace/tests/read"
    Path("program.elf").write_bytes(
        made("riscv64-unknown-elf-gcc -nostdlib -Wl,-Ttext=0x80000000", tests / "program.S")
    )
    run("riscv64-unknown-elf-objcopy -Obinary -j.text out code")
    code = (FOLDER / "code").read_bytes() + bytes(2)
    offsets = [0x00, 0x08, 0x0C, 0x08, 0x0C, 0x0E, 0x14, 0x18, 0x12, 0x04, 0x06] * 2
    commits = [(10 + 2 * n, 0x8000_0000 + at, struct.unpack_from("<I", code, at)[0]) for n, at in enumerate(offsets)]
    commits = [(cycle, pc, word if word & 3 == 3 else word & 0xFFFF) for cycle, pc, word in commits]
    domain = "# Clock Domain: baseClock, Relative Frequency: 1/1 of Base Clock\n"
    logs = [
        (domain, "Cycle: {0:016} I0: {1:016x}"),
        ("", "C0: 00000100{1:08x}, cycle: {0:016x}"),
        ("", "0" * 96 + "80000000{1:08x}{0:016x}"),
        ("", "C0: {0:10} [1] pc=[{1:016x}] W[r 8=0][1] R[r 0=0] R[r10=7] inst=[{2:08x}] DASM({2:08x})"),
        ("", "3 0x{1:016x} (0x{2:08x}) x 5 0x0"),
        ("Time\tCycle\tPC\tInsn\tDecoded instruction\n", "{0:15}\t{0:10}\t{1:08x}\t{2:08x}\taddi\tx2,x2,-128"),
        ("", "{0:20} {1:#x} M (0x{2:08x}) DASM({2:08x})"),
        ("", "{0:8}ns {0:8} M {1:016x} 0 {2:08x} addi a0, a0, 1"),
        ("", "core   0: 0x{1:016x} (0x{2:08x}) DASM({2:08x})\n3 0x{1:016x} (0x{2:08x})"),
        ("core   1: exception trap_machine_ecall, epc 0x0\n", "core   0: 0x{1:016x} (0x{2:08x}) nop"),
        ("", "core   0: 3 0x{1:016x} (0x{2:08x})\ncore   0: Executed 2 times"),
        ("", "{0:4}000: system.cpu: A0 T0 : {1:#x} @f+12    : addi a1, a2, 100 : IntAlu :"),
        ("", "{0} {1:x}"),
        ("cycle,pc,instruction\n", "{0},{1:#x},{2:#010x}"),
    ]
    files = [(head + "".join(line.format(*commit) + "\n" for commit in commits)).encode() for head, line in logs]
    for slots in (1, 7):
        records = (struct.pack("<2Q", cycle, pc | 1 << 63) + bytes(8 * slots - 8) for cycle, pc, _ in commits)
        files.append(domain.encode() + b"".join(records))
    steps = zip([0] + [pc for _, pc, _ in commits], commits, strict=False)
    zigzags = ((2 * abs(pc - last) - (pc < last), word) for last, (_, pc, word) in steps)
    probe = b"".join(b"\x17\x00\x01\x16" + varint(step) + varint(word) for step, word in zigzags)
    files.append(b"WHYTRACE 1\nscope top\nevent misses\n\n" + probe + b"\x03")
    (FOLDER / "commits.hex").write_text("".join(f"1{word:016x}{pc:032x}\n" for _, pc, word in commits))
    run("iverilog -g2012 -o player", tests / "player.sv")
    for packing in ("-vcd", "-fst", "-fst-speed", "-fst-space"):
        run("vvp player", packing, f"+length={len(commits)}")
        files.append((FOLDER / "wave.dump").read_bytes())
    for text in (text for text in literals("trace/tests/read") if b"\n" in text):
        files += [text, files[0] + b"\n--- counters\n" + text]
    for file in [*files, *samples("traces/*[!f]", 3000)]:
        yield from (bytes([255, flags]) + file for flags in (0, 0x13))


def profiles() -> Iterator[bytes]:
    for file in (path.read_bytes() for path in CRATES.glob("*/tests/**/*.whyslow")):
        yield from (bytes([command]) + file[:8] + gzip.decompress(file[12:]) for command in range(12))
    files = [text for text in literals("formats/tests") if b"\n" in text]
    files.append(pprof(0))
    files += [
        *samples("callgrind/*"),
        *samples("perf_script/*", 3000),
        *samples("pprof/*"),
        *samples("perf_data/*", 30_000),
    ]
    for options in ("-g", "-z --call-graph dwarf,256"):
        try:
            run("perf record -qN -e cpu-clock -F 2000 -o out", options, "-- ls -R", CRATES / "formats")
            files.append((FOLDER / "out").read_bytes())
        except (OSError, subprocess.CalledProcessError):
            print("perf cannot record here, so there are fewer seeds", file=sys.stderr)
    for file in files:
        yield from (bytes([command]) + file for command in (0, 7, 10, 11))


def ptx() -> Iterator[bytes]:
    for source in [*KERNELS, PROGRAMS / "cuda/services.cu", PROGRAMS / "sass/awkward.cu"]:
        text = cuda(source, "-ptx -lineinfo").read_bytes()
        head, *kernels = re.split(rb"(?=\.visible \.entry)", text)
        yield from (head + kernel for kernel in kernels)
    start = (
        b".version 9.0 .target sm_90 .address_size 64\n%b\n.entry k(.param .u64 array) {\n"
        b".reg .pred %%p<8>; .reg .b16 %%h<8>; .reg .b32 %%t, %%g, %%r<64>; .reg .b64 %%data, %%own, %%d<16>;\n"
        b"mov.u32 %%t, %%tid.x; ld.param.u64 %%data, [array]; mad.wide.u32 %%own, %%t, 4, %%data;\n"
    )
    end = b"\nst.u32 [%own], %r0; st.u64 [%data], %d0; }"
    for text in literals("ptx/tests", "simt/tests"):
        text = text.replace(b"{}", b"").replace(b"{{", b"{").replace(b"}}", b"}")
        worked_out = re.findall(rb"(?m)^(.+) = [0-9a-f]+$", text)
        yield from (start % b"" + instruction + b";" + end for instruction in worked_out)
        if b";" in text:
            yield from (text, start % b"" + text + end, start % text + end)


def fatbins() -> Iterator[bytes]:
    for options in ("-no-compress", "--compress-mode=speed", "--compress-mode=size"):
        fatbin = cuda(KERNELS[2], f"-fatbin {options}").read_bytes()
        yield from (fatbin, fatbin + bytes(8) + fatbin)
    names = ("__cudaRegisterFatBinary", "cudaMalloc", "cudaFree", "cuInit")
    (FOLDER / "code").write_bytes(fatbin)
    (FOLDER / "runtime.s").write_text(
        "".join(f".globl {name}; .type {name}, @function; {name}: call cuLaunchKernel@PLT\n" for name in names)
        + '.section .nv_fatbin; .incbin "code"; .section .nvFatBinSegment; .quad 0\n'
    )
    yield made("gcc -shared -nostdlib -Wl,-z,noseparate-code,-z,norelro,-z,noexecstack runtime.s")


def cubins() -> Iterator[bytes]:
    nvdisasm = Path(run(ROOT / "scripts/fetch-cuda").decode().strip()) / "bin/nvdisasm"
    linked = cuda(PROGRAMS / "cuda/linked_main.cu", "-cubin -rdc=true")
    for cubin in [linked, *(cuda(source, "-cubin -lineinfo") for source in KERNELS)]:
        yield cubin.read_bytes()
        yield cubin.read_bytes() + b"\n--- listing\n" + run(nvdisasm, "-c -plr -lrm narrow", cubin)


def instructions() -> Iterator[bytes]:
    for choice, compiler in ((0, "riscv64-linux-gnu-"), (1, "riscv64-linux-gnu-"), (2, "")):
        run(f"{compiler}gcc -O3 -c -o out", ROOT / "examples/matrix.c")
        run(f"{compiler}objcopy -Obinary -j.text* out code")
        code = (FOLDER / "code").read_bytes()
        yield from (bytes([choice]) + code[at : at + 16] for at in range(0, len(code), 16))


def elf() -> Iterator[bytes]:
    sources = CRATES / "symbols/tests/programs"
    small = "-O2 -nostdlib -Wl,-z,noseparate-code,-z,norelro,--unresolved-symbols=ignore-all,-e,main"
    files = [*samples("traces/*.elf")]
    for compiler, source in [
        ("gcc -g", "inlined.c"),
        ("gcc -gdwarf-4 -fno-asynchronous-unwind-tables -static", "cold.c"),
        ("gcc -s -shared -fPIC -fcf-protection", "cold.c"),
        ("g++ -g1 -gz -shared -fPIC", "shapes.cpp"),
        ("riscv64-linux-gnu-gcc -g -static", "inlined.c"),
        ("riscv64-linux-gnu-gcc -s -shared -fPIC", "cold.c"),
        ("riscv64-linux-gnu-gcc -g -c", "cold.c"),
    ]:
        files.append(made(compiler, small, sources / source))
    for options in ("-Wl,-Ttext=0x80000000,-N", "-march=rv32imc_zicsr -mabi=ilp32 -Wl,-Ttext=0,-N", "-c"):
        files.append(made("riscv64-unknown-elf-gcc -g -nostdlib", options, CRATES / "trace/tests/read/program.S"))
    for file in files:
        yield from (file[:15] + bytes([reader]) + file[16:] for reader in range(5))
    yield b"#!/bin/sh -e  \n".ljust(16, b"\0")


def uploads() -> Iterator[bytes]:
    def post(path: str, body: bytes, media: str = "text/plain") -> bytes:
        return f"POST {path}\ncontent-type:{media}\n\n".encode() + body

    series = message((1, b"\x04\x05"), (2, 1), (3, 2), (4, 3), (7, b"\x00\x01"), (8, b"\x05\x07"))
    frames = [(5, b"\x00\x01"), (6, b"\x06\x01"), (7, b"\x00\x00"), (8, b"\x00\x09")]
    # Without a time it is stored. With an old one it is only checked.
    for seconds in (0, 1_600_000_000):
        nanoseconds = seconds * 10**9
        own = message((1, b"key"), (2, nanoseconds), *((4, text) for text in STRINGS), *frames, (9, series))
        yield post("/api/v1/upload", own)
        ingest = f"/ingest?name=api.cpu{{host=a,zone=b}}&from={seconds}&until={seconds}.5&sampleRate=99"
        yield post(ingest + "&units=samples&aggregationType=sum", b"main;work 3\nmain 2\n")
        yield post(ingest + "&format=lines", gzip.compress(b"main;work\nmain\n", mtime=0))
        profile = pprof(nanoseconds)
        yield post(ingest + "&format=pprof", profile)
        config = b'{"cpu":{"display-name":"mutex_count","aggregation":"average"}}'
        part = b'--B\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
        form = part % (b"profile", profile) + part % (b"sample_type_config", config) + b"--B--\r\n"
        yield post(ingest, form, "multipart/form-data; boundary=B")
        push = "/push.v1.PusherService/Push"
        label = message((1, b"service_name"), (2, b"api"))
        yield post(push, message((1, message((1, label), (2, message((1, profile)))))), "application/proto")
        pushed = {
            "labels": [{"name": "a", "value": "b"}],
            "samples": [{"rawProfile": base64.b64encode(profile).decode()}],
        }
        yield post(push, json.dumps({"series": [pushed]}).encode(), "application/json")
    yield from (post("/ingest?name=a&format=pprof", file) for file in samples("pprof/*") if len(file) < 8000)

    kind, selector = "process_cpu:cpu:nanoseconds:cpu:nanoseconds", '{service_name="api",host=~"a|b"}'
    asked = {"profileTypeID": kind, "labelSelector": selector, "matchers": [selector], "name": "host", "start": "1"}
    question = json.dumps({**asked, "end": 9 * 10**12, "step": 1e6, "groupBy": ["host"], "limit": 2, "maxNodes": 2})
    binary = message((1, kind.encode()), (2, selector.encode()), (3, 1), (4, 9 * 10**12))
    for method in ("ProfileTypes", "LabelNames", "LabelValues", "Series", "SelectSeries", "SelectMergeStacktraces"):
        yield post(f"/querier.v1.QuerierService/{method}", question.encode(), "application/json")
        yield post(f"/querier.v1.QuerierService/{method}", binary, "application/proto")
    choice = "metric=cpu&from=0&to=9000000000000&query=host!=b&step=60000&by=host&format=pprof&scale=total&old_from=1"
    headers = "host:localhost:1\norigin:http://localhost:1\nauthorization:Basic YTpi"
    for route in ("status", "metrics", "labels", "series", "profile", "view", "rules"):
        yield f"GET /api/v1/{route}?{choice}\n{headers}".encode()
    yield from (post("/api/v1/rules", text) for text in literals("fleet-study/tests") if b"[[rule]]" in text)
    yield post("/api/v1/rules", b'[[rule]]\ncategory = "flags"\nunder = ["ma{in,x}*"]\nexcept = ["rest"]\n')


# With the source whose words go into the dictionary.
TARGETS: dict[str, tuple[Callable[[], Iterator[bytes]], list[str]]] = {
    "traces": (traces, ["trace/src/read"]),
    "profiles": (profiles, ["formats/src"]),
    "ptx": (ptx, ["ptx/src", "simt/src"]),
    "fatbins": (fatbins, ["cuda/src"]),
    "cubins": (cubins, ["sass/src"]),
    "instructions": (instructions, []),
    "elf": (elf, ["symbols/src", "trace/src/fold/code"]),
    "uploads": (uploads, ["fleet/src/server"]),
}


def main(target: str) -> None:
    make, sources = TARGETS[target]
    seeds = set(make())
    folder = Path("seeds", target)
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    words = {word for word in literals(*sources) if 1 < len(word) <= 32}
    for number in EXTREMES:
        words |= {b"%d" % number, b"%x" % number, (number % 2**64).to_bytes(8, "little")}
    lines = ('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in sorted(words))
    folder.with_suffix(".dict").write_text("".join(lines))


if __name__ == "__main__":
    main(sys.argv[1])
