//! The RV64 Linux ABI: registers, structure layouts and what the kernel says about the CPU.

mod frame;

use bytemuck::{Pod, Zeroable};
use libc::EINVAL;

pub(super) use self::frame::{SIGNAL_RETURN_CODE, pop_signal_frame, push_signal_frame};
use super::Process;
use super::abi::times_of;
use super::call::{Args, Handler, Outcome, require};
use super::paths::find_in_sysroot;
use super::threads::CloneRequest;
use super::time::VirtualClock;
use crate::{Event, Hart, Protection};

const RA: usize = 1;
const SP: usize = 2;
const TP: usize = 4;
const A0: usize = 10;
const A7: usize = 17;
const ECALL_BYTES: u64 = 4;

pub(super) const MACHINE: &str = "riscv64";
/// Where Debian keeps the libraries: those of its cross toolchain, then those of its multiarch packages.
pub(super) const USUAL_SYSROOTS: [&str; 2] = ["/usr/riscv64-linux-gnu", "/"];
const LOADER: &str = "/lib/ld-linux-riscv64-lp64d.so.1";
/// `AT_HWCAP`: a bit for each of the letters I, M, A, F, D and C.
pub(super) const HARDWARE_CAPABILITIES: u64 = 0x112d;
pub(super) const CPU_INFO: &str =
    "processor\t: 0\nhart\t\t: 0\nisa\t\t: rv64imafdc_zicntr_zicond_zicsr_zifencei_zba_zbb_zbs\nmmu\t\t: sv39\n\n";

/// The system calls that only RV64 has in this form.
pub(super) fn handler(number: u64) -> Option<Handler> {
    Some(match number {
        220 => Process::riscv_clone,
        258 => Process::riscv_hwprobe,
        259 => Process::riscv_flush_icache,
        _ => return None,
    })
}

pub(super) fn initial_hart(entry: u64, stack_pointer: u64) -> Hart {
    let mut hart = Hart { pc: entry & !1, ..Hart::default() };
    hart.x[SP] = stack_pointer;
    hart
}

pub(super) fn position(hart: &Hart) -> (u64, u64) {
    hart.position()
}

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

/// `cycle`, `time` and `instret`. None of them follows the modelled cycles, which would change what the guest does.
pub(super) fn read_counter(csr: u16, clock: &VirtualClock) -> Option<u64> {
    match csr {
        0xc00 | 0xc02 => Some(clock.instructions),
        0xc01 => Some(clock.monotonic),
        _ => None,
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
            block_size: stat.st_blksize as _,
            blocks: stat.st_blocks,
            times: times_of(&stat),
            ..Self::zeroed()
        }
    }
}

impl Process {
    /// Where a dynamic program's loader is found if no sysroot is named.
    pub fn usual_riscv_sysroot() -> Option<&'static str> {
        let has_loader = |root: &&str| find_in_sysroot(root.as_ref(), LOADER.as_ref()).is_some();
        USUAL_SYSROOTS.into_iter().find(has_loader)
    }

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
