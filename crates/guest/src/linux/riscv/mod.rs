//! The RV64 Linux ABI: registers, structure layouts and what the kernel says about the CPU.

mod calls;
mod frame;

use bytemuck::{Pod, Zeroable};
use libc::EINVAL;

pub(super) use self::calls::handler;
pub(super) use self::frame::{SIGNAL_FRAME_BYTES, SIGNAL_RETURN_CODE, pop_signal_frame, push_signal_frame};
use super::Process;
use super::call::{Args, Outcome, require};
use super::signals::{Action, SignalInfo, SignalSet};
use super::threads::CloneRequest;
use super::time::VirtualClock;
use crate::{Event, Exception, Hart, Memory, Protection};

const RA: usize = 1;
const SP: usize = 2;
const TP: usize = 4;
const A0: usize = 10;
const A7: usize = 17;
const ECALL_BYTES: u64 = 4;

pub(super) const MACHINE: &str = "riscv64";
pub(super) const ELF_MACHINE: u16 = object::elf::EM_RISCV;
/// Where Debian keeps the libraries: those of its cross toolchain, then those of its multiarch packages.
pub(super) const USUAL_SYSROOTS: [&str; 2] = ["/usr/riscv64-linux-gnu", "/"];
/// `AT_HWCAP`: a bit for each of the letters I, M, A, F, D and C.
pub(super) const HARDWARE_CAPABILITIES: u64 = 0x112d;
pub(super) const CPU_INFO: &str =
    "processor\t: 0\nhart\t\t: 0\nisa\t\t: rv64imafdc_zicntr_zicond_zicsr_zifencei_zba_zbb_zbs\nmmu\t\t: sv39\n\n";
/// The `open` flags whose values differ between ISAs: the guest's, then the host's.
pub(super) const OPEN_FLAGS: [(i32, i32); 4] =
    [(0o40000, libc::O_DIRECT), (0o100000, 0), (0o200000, libc::O_DIRECTORY), (0o400000, libc::O_NOFOLLOW)];

pub(super) fn initial_hart(entry: u64, stack_pointer: u64) -> Hart {
    let mut hart = Hart { pc: entry, ..Hart::default() };
    hart.x[SP] = stack_pointer;
    hart
}

pub(super) fn stack_pointer(hart: &Hart) -> u64 {
    hart.x[SP]
}

/// Steps over the `ecall` and returns its number and arguments.
pub(super) fn enter_call(hart: &mut Hart) -> (u64, Args) {
    hart.pc += ECALL_BYTES;
    (hart.x[A7], std::array::from_fn(|index| hart.x[A0 + index]))
}

pub(super) fn restart_call(hart: &mut Hart) {
    hart.pc -= ECALL_BYTES;
}

pub(super) fn set_result(hart: &mut Hart, value: u64) {
    hart.x[A0] = value;
}

pub(super) fn return_as_child(hart: &mut Hart, request: CloneRequest) {
    set_result(hart, 0);
    if request.stack != 0 {
        hart.x[SP] = request.stack;
    }
    if request.has(libc::CLONE_SETTLS) {
        hart.x[TP] = request.tls;
    }
}

/// The signal for an exception at `pc`, or `None` for a system call.
pub(super) fn signal_for(exception: Exception, pc: u64, memory: &Memory) -> Option<SignalInfo> {
    const SEGV_MAPERR: i32 = 1;
    const SEGV_ACCERR: i32 = 2;
    const ILL_ILLOPC: i32 = 1;
    let refused = |address: u64, access| {
        // An access that straddles two pages faults on the second if the first allows it.
        let first_is_fine = memory.host(address, 1, access).is_some();
        let address = if first_is_fine { (address | (Memory::PAGE - 1)) + 1 } else { address };
        match memory.regions().at(address) {
            None => (libc::SIGSEGV, SEGV_MAPERR, address),
            Some(region) if region.protection.allows(access) => (libc::SIGBUS, libc::BUS_ADRERR, address),
            Some(_) => (libc::SIGSEGV, SEGV_ACCERR, address),
        }
    };
    let (signal, code, address) = match exception {
        Exception::EnvironmentCall => return None,
        Exception::IllegalInstruction { .. } => (libc::SIGILL, ILL_ILLOPC, pc),
        Exception::Breakpoint => (libc::SIGTRAP, libc::TRAP_BRKPT, pc),
        Exception::MisalignedAtomic { .. } => (libc::SIGBUS, libc::BUS_ADRALN, pc),
        Exception::FetchFault { address } => refused(address, Protection::EXECUTE),
        Exception::LoadFault { address } => refused(address, Protection::READ),
        Exception::StoreFault { address } => refused(address, Protection::WRITE),
    };
    Some(SignalInfo::from_fault(signal, code, address))
}

/// `cycle`, `time` and `instret`. None of them follows the modelled cycles, which would change what the guest does.
pub(super) fn read_counter(csr: u16, clock: &VirtualClock) -> Option<u64> {
    match csr {
        0xc00 | 0xc02 => Some(clock.instructions),
        0xc01 => Some(clock.monotonic),
        _ => None,
    }
}

/// From the kernel's `struct sigaction`, which has no restorer on RISC-V.
pub(super) fn decode_action([handler, flags, mask]: [u64; 3]) -> Action {
    Action { handler, flags, mask: SignalSet(mask) }
}

pub(super) fn encode_action(action: Action) -> [u64; 3] {
    [action.handler, action.flags, action.mask.0]
}

/// `struct epoll_event`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct EpollEvent {
    pub events: u32,
    padding: u32,
    pub data: u64,
}

impl From<libc::epoll_event> for EpollEvent {
    fn from(event: libc::epoll_event) -> Self {
        Self { events: event.events, padding: 0, data: event.u64 }
    }
}

/// `struct stat`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Stat {
    device: u64,
    inode: u64,
    mode: u32,
    links: u32,
    user: u32,
    group: u32,
    special_device: u64,
    padding: u64,
    size: i64,
    block_size: i64,
    blocks: i64,
    times: [i64; 6],
    unused: u64,
}

impl From<libc::stat> for Stat {
    fn from(stat: libc::stat) -> Self {
        Self {
            device: stat.st_dev,
            inode: stat.st_ino,
            mode: stat.st_mode,
            links: stat.st_nlink as _,
            user: stat.st_uid,
            group: stat.st_gid,
            special_device: stat.st_rdev,
            size: stat.st_size,
            // C libraries size their buffers by this, so the host's file system must not show through.
            block_size: Memory::PAGE as i64,
            blocks: stat.st_blocks,
            times: [
                stat.st_atime,
                stat.st_atime_nsec,
                stat.st_mtime,
                stat.st_mtime_nsec,
                stat.st_ctime,
                stat.st_ctime_nsec,
            ],
            ..Self::zeroed()
        }
    }
}

impl Process {
    fn riscv_clone(&mut self, [flags, stack, parent_tid, tls, child_tid, _]: Args) -> Outcome {
        self.clone_task(CloneRequest { flags, stack, parent_tid, child_tid, tls })
    }

    /// Linux ignores the range, and the code may have been written through another mapping of the same pages.
    fn riscv_flush_icache(&mut self, [_, _, flags, ..]: Args) -> Outcome {
        require(flags <= 1, EINVAL)?;
        let code = self.memory.regions().iter().filter(|region| region.protection.allows(Protection::EXECUTE));
        let changeable = code.filter(|region| region.shared || region.protection.allows(Protection::WRITE));
        self.events.extend(changeable.map(|region| Event::CodeChanged(region.range.clone())));
        Ok(0)
    }

    fn riscv_hwprobe(&mut self, [pairs, count, _, _, flags, _]: Args) -> Outcome {
        const BASE_BEHAVIOUR: i64 = 3;
        const EXTENSIONS: i64 = 4;
        const IMA: u64 = 1;
        /// F and D, C, Zba, Zbb, Zbs and Zicond.
        const SUPPORTED: u64 = 1 | 1 << 1 | 1 << 3 | 1 << 4 | 1 << 5 | 1 << 35;
        require(flags as u32 == 0, EINVAL)?;
        for address in (0..count).map(|index| pairs.wrapping_add(index.wrapping_mul(16))) {
            let (key, value) = match self.memory.get::<i64>(address)? {
                BASE_BEHAVIOUR => (BASE_BEHAVIOUR, IMA),
                EXTENSIONS => (EXTENSIONS, SUPPORTED),
                // The vendor, architecture and implementation, and the speed of misaligned accesses, are unknown.
                key @ (0..=2 | 5) => (key, 0),
                _ => (-1, 0),
            };
            self.memory.put(address, [key as u64, value])?;
        }
        Ok(0)
    }
}
