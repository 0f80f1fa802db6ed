//! The x86-64 Linux ABI: registers, structure layouts and what the kernel says about the CPU.

mod calls;
mod frame;

use bytemuck::{Pod, Zeroable};

pub(super) use self::calls::handler;
pub(super) use self::frame::{pop_signal_frame, push_signal_frame};
use super::abi::times_of;
use super::call::Args;
use super::threads::CloneRequest;
use crate::x86::Registers;

const RAX: usize = 0;
const RCX: usize = 1;
const RDX: usize = 2;
const RBX: usize = 3;
const RSP: usize = 4;
const RBP: usize = 5;
const RSI: usize = 6;
const RDI: usize = 7;
const SYSCALL_BYTES: u64 = 2;

pub(super) const MACHINE: &str = "x86_64";
/// There is no vDSO, so C libraries and Go read the clock with system calls.
pub(super) const AUXILIARY_VECTOR: [[u64; 2]; 3] = [
    // The largest signal frame, with AVX-512.
    [libc::AT_MINSIGSTKSZ, 3632],
    // EDX of CPUID's leaf 1, as far as all x86-64 processors agree.
    [libc::AT_HWCAP, 0x078b_fbff],
    // `wrfsbase` and its relatives are allowed.
    [libc::AT_HWCAP2, 2],
];

pub(super) fn initial_registers(entry: u64, stack_pointer: u64) -> Registers {
    let mut registers = Registers { rip: entry, ..Registers::default() };
    registers.gpr[RSP] = stack_pointer;
    registers
}

pub(super) fn position(registers: &Registers) -> (u64, u64) {
    (registers.rip, registers.gpr[RSP])
}

pub(super) fn enter_call(registers: &mut Registers) -> (u64, Args) {
    registers.rip += SYSCALL_BYTES;
    (registers.gpr[RCX], registers.gpr[11]) = (registers.rip, registers.rflags);
    (u64::from(registers.gpr[RAX] as u32), [RDI, RSI, RDX, 10, 8, 9].map(|index| registers.gpr[index]))
}

pub(super) fn restart_call(registers: &mut Registers) {
    registers.rip -= SYSCALL_BYTES;
}

pub(super) fn set_result(registers: &mut Registers, value: u64) {
    registers.gpr[RAX] = value;
}

pub(super) fn return_as_child(registers: &mut Registers, request: CloneRequest) {
    set_result(registers, 0);
    if request.stack != 0 {
        registers.gpr[RSP] = request.stack;
    }
    if request.has(libc::CLONE_SETTLS) {
        registers.fs_base = request.tls;
    }
}

/// `struct stat`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Stat {
    device: u64,
    inode: u64,
    links: u64,
    mode: u32,
    user: u32,
    group: u32,
    padding: u32,
    special_device: u64,
    size: i64,
    block_size: i64,
    blocks: i64,
    times: [i64; 6],
    unused: [u64; 3],
}

impl From<libc::stat> for Stat {
    fn from(stat: libc::stat) -> Self {
        Self {
            device: stat.st_dev,
            inode: stat.st_ino,
            links: stat.st_nlink as _,
            mode: stat.st_mode,
            user: stat.st_uid,
            group: stat.st_gid,
            special_device: stat.st_rdev,
            size: stat.st_size,
            block_size: stat.st_blksize as _,
            blocks: stat.st_blocks,
            times: times_of(&stat),
            ..Self::zeroed()
        }
    }
}
