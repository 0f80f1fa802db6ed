//! What to tell a user whose program cannot start.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

/// Why a program could not be started.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{path} does not exist; give the path of an executable")]
    Missing { path: PathBuf },
    #[error("cannot read {path}: {cause}; give the path of a readable executable")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{path} is {what}, not an ELF executable; {remedy}")]
    NotElf { path: PathBuf, what: &'static str, remedy: &'static str },
    #[error("{path} is truncated: it has {size} bytes and needs at least {needed}; copy or build it again")]
    Truncated { path: PathBuf, size: u64, needed: u64 },
    #[error("{path} is a damaged ELF file: {defect}; copy or build it again")]
    Malformed { path: PathBuf, defect: String },
    #[error("{path} is {what}, not an executable; {remedy}")]
    NotExecutable { path: PathBuf, what: &'static str, remedy: &'static str },
    #[error("{name} is not on PATH and does not exist in this folder; check the name, or give the program's path")]
    NotOnPath { name: PathBuf },
    #[error("the #! line of {path} {problem}; correct that line, or install the interpreter")]
    Script { path: PathBuf, problem: String },
    #[error("{path} is a 32-bit x86 program, and whyslow runs only 64-bit ones; rebuild it for x86-64 (without -m32)")]
    X86With32Bits { path: PathBuf },
    #[error("{path} is built for x86-64, and such programs need an x86-64 host; profile it on one")]
    NeedsX86Host { path: PathBuf },
    #[error(
        "{path} is {what}, and would not get its privileges under whyslow; profile a plain copy (made with cp), as a \
         user who has the rights that it needs"
    )]
    Privileged { path: PathBuf, what: &'static str },
    #[error(
        "{path} is dynamically linked and its loader {interpreter} is not in {searched}; install the C library that \
         it was built with, or pass --sysroot DIR with its libraries"
    )]
    MissingLoader { path: PathBuf, interpreter: PathBuf, searched: String },
    #[error(
        "{path} is built for {isa}, and whyslow runs x86-64 and RISC-V programs; rebuild it for x86-64, or with \
         riscv64-linux-gnu-gcc (riscv64-unknown-elf-gcc for bare metal)"
    )]
    OtherIsa { path: PathBuf, isa: String },
    #[error("{path} is a 32-bit Linux program, and RV32 is supported only on bare metal; rebuild it for RV64")]
    Rv32Linux { path: PathBuf },
    #[error(
        "{path} is dynamically linked and its loader {interpreter} is not in {searched}; pass --sysroot DIR with the \
         RISC-V libraries (Debian and Ubuntu: apt install libc6-riscv64-cross), or link with -static"
    )]
    MissingSysroot { path: PathBuf, interpreter: PathBuf, searched: String },
    #[error(
        "{path} has a segment at {:#x}..{:#x}, outside the machine's RAM ({ram}); link it into RAM, or describe \
         its memory with the key board.ram (in the machine file or with --set)", segment.start, segment.end
    )]
    OutsideRam { path: PathBuf, segment: Range<u64>, ram: String },
    #[error("the machine's board cannot be built: {problem}; change {key}")]
    Board { problem: String, key: &'static str },
    #[error("the arguments and environment exceed 8 MiB or 130,000 strings; pass fewer, or use --clean-env")]
    ArgumentsTooLong,
    #[error("cannot set up the guest's memory: {0}; check that `ulimit -v` is unlimited")]
    Memory(io::Error),
}
