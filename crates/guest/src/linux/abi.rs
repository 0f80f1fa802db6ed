//! Chooses between the two ABIs, `riscv` and `x86`, wherever they differ.

use whyslow_isa::Isa;

use super::call::{Args, Handler, Outcome};
use super::files::block_size;
use super::signals::{Action, Delivery, SavedState, SignalInfo, SignalSet};
use super::threads::CloneRequest;
use super::{Process, riscv, table, x86};
use crate::x86::Registers;
use crate::{Exception, Hart, Memory, Protection};

/// A thread's registers.
#[derive(Clone)]
pub(super) enum Cpu {
    Riscv(Box<Hart>),
    X86(Registers),
}

impl Default for Cpu {
    fn default() -> Self {
        Self::Riscv(Box::default())
    }
}

/// Calls the function of that name in the ABI's module, with the registers as its first argument.
macro_rules! by_abi {
    ($cpu:expr, $name:ident($($argument:expr),*)) => {
        match $cpu {
            Cpu::Riscv(hart) => riscv::$name(hart $(, $argument)*),
            Cpu::X86(registers) => x86::$name(registers $(, $argument)*),
        }
    };
}

impl Cpu {
    pub fn initial(isa: Isa, entry: u64, stack_pointer: u64) -> Self {
        match isa {
            Isa::X86_64 => Self::X86(x86::initial_registers(entry, stack_pointer)),
            _ => Self::Riscv(Box::new(riscv::initial_hart(entry, stack_pointer))),
        }
    }

    /// The program counter and the stack pointer.
    pub fn position(&self) -> (u64, u64) {
        by_abi!(self, position())
    }

    pub fn stack_pointer(&self) -> u64 {
        self.position().1
    }

    /// Steps over the system call instruction and returns its number and arguments.
    pub fn enter_call(&mut self) -> (u64, Args) {
        by_abi!(self, enter_call())
    }

    pub fn restart_call(&mut self) {
        by_abi!(self, restart_call());
    }

    pub fn set_result(&mut self, value: u64) {
        by_abi!(self, set_result(value));
    }

    pub fn return_as_child(&mut self, request: CloneRequest) {
        by_abi!(self, return_as_child(request));
    }

    /// Saves the registers on the stack that `delivery` chooses, and points them at the handler.
    pub fn push_signal_frame(&mut self, memory: &mut Memory, delivery: Delivery) -> Outcome<()> {
        by_abi!(self, push_signal_frame(memory, delivery))
    }

    /// Restores the registers from the frame at the stack pointer, with whatever changes the handler made.
    pub fn pop_signal_frame(&mut self, memory: &Memory) -> Outcome<SavedState> {
        by_abi!(self, pop_signal_frame(memory))
    }

    /// Makes the next store-conditional fail.
    pub fn drop_reservation(&mut self) {
        if let Self::Riscv(hart) = self {
            hart.reservation = Hart::NO_RESERVATION;
        }
    }

    /// The signal that an exception raises, or `None` for a system call.
    pub fn signal_for(&self, exception: Exception, memory: &Memory) -> Option<SignalInfo> {
        const SEGV_MAPERR: i32 = 1;
        const SEGV_ACCERR: i32 = 2;
        const ILL_ILLOPC: i32 = 1;
        const ILL_ILLOPN: i32 = 2;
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
        let (pc, _) = self.position();
        let (signal, code, address) = match exception {
            Exception::EnvironmentCall => return None,
            Exception::IllegalInstruction { .. } | Exception::Unsupported => {
                (libc::SIGILL, if matches!(self, Self::X86(_)) { ILL_ILLOPN } else { ILL_ILLOPC }, pc)
            }
            Exception::Breakpoint => (libc::SIGTRAP, libc::TRAP_BRKPT, pc),
            Exception::MisalignedAtomic { .. } => (libc::SIGBUS, libc::BUS_ADRALN, pc),
            Exception::FetchFault { address } => refused(address, Protection::EXECUTE),
            Exception::LoadFault { address } => refused(address, Protection::READ),
            Exception::StoreFault { address } => refused(address, Protection::WRITE),
            // The host names its own copy of the instruction.
            Exception::Signal { signal: signal @ (libc::SIGILL | libc::SIGFPE), code, .. } => (signal, code, pc),
            // To the host, the guest's unmapped memory is mapped without permissions.
            Exception::Signal { signal: libc::SIGSEGV, code: SEGV_ACCERR, address, .. }
                if memory.regions().at(address).is_none() =>
            {
                (libc::SIGSEGV, SEGV_MAPERR, address)
            }
            Exception::Signal { signal, code, address, .. } => (signal, code, address),
        };
        Some(SignalInfo::from_fault(signal, code, address))
    }
}

/// The `open` flags whose values some hosts have otherwise: both guests', then the host's.
pub(super) const OPEN_FLAGS: [(i32, i32); 4] =
    [(0o40000, libc::O_DIRECT), (0o100000, 0), (0o200000, libc::O_DIRECTORY), (0o400000, libc::O_NOFOLLOW)];

impl Process {
    pub(super) fn is_x86(&self) -> bool {
        self.isa == Isa::X86_64
    }

    pub(super) fn handler(&self, number: u64) -> Option<Handler> {
        if self.is_x86() {
            table::for_x86(number).or_else(|| x86::handler(number))
        } else {
            table::for_riscv(number).or_else(|| riscv::handler(number))
        }
    }

    /// As `uname` has it.
    pub(super) fn machine_name(&self) -> &'static str {
        if self.is_x86() { x86::MACHINE } else { riscv::MACHINE }
    }

    /// The kernel's `struct sigaction`, which has a restorer only on x86-64.
    pub(super) fn get_action(&self, address: u64) -> Outcome<Action> {
        let [handler, flags, restorer, mask] = if self.is_x86() {
            self.memory.get(address)?
        } else {
            self.memory.get(address).map(|[handler, flags, mask]: [u64; 3]| [handler, flags, 0, mask])?
        };
        Ok(Action { handler, flags, restorer, mask: SignalSet(mask) })
    }

    pub(super) fn put_action(&mut self, address: u64, action: Action) -> Outcome<()> {
        if self.is_x86() {
            self.memory.put_optional(address, [action.handler, action.flags, action.restorer, action.mask.0])
        } else {
            self.memory.put_optional(address, [action.handler, action.flags, action.mask.0])
        }
    }

    pub(super) fn put_stat(&mut self, address: u64, mut stat: libc::stat) -> Outcome {
        stat.st_blksize = block_size(stat.st_mode, stat.st_nlink as _) as _;
        if self.is_x86() {
            self.memory.put(address, x86::Stat::from(stat))?;
        } else {
            self.memory.put(address, riscv::Stat::from(stat))?;
        }
        Ok(0)
    }

    /// Where the data is in a `struct epoll_event`, which x86-64 packs.
    fn epoll_data_offset(&self) -> u64 {
        if self.is_x86() { 4 } else { 8 }
    }

    pub(super) fn get_epoll_event(&self, address: u64) -> Outcome<libc::epoll_event> {
        let events = self.memory.get(address)?;
        Ok(libc::epoll_event { events, u64: self.memory.get(address + self.epoll_data_offset())? })
    }

    pub(super) fn put_epoll_events(&mut self, address: u64, events: &[libc::epoll_event]) -> Outcome<()> {
        let offset = self.epoll_data_offset() as usize;
        let encode = |event: &libc::epoll_event| {
            u64::from(event.events).to_le_bytes().into_iter().take(offset).chain(event.u64.to_le_bytes())
        };
        self.memory.put_array(address, &events.iter().flat_map(encode).collect::<Vec<u8>>())
    }
}

/// The access, modification and change times of a `struct stat`.
pub(super) fn times_of(stat: &libc::stat) -> [i64; 6] {
    [stat.st_atime, stat.st_atime_nsec, stat.st_mtime, stat.st_mtime_nsec, stat.st_ctime, stat.st_ctime_nsec]
}
