//! The machine-mode registers of the privileged specification, and what a trap does to them.

use whyslow_isa::Xlen;

use super::clint::{Clint, SOFTWARE, TIMER};
use crate::{Clock, Exception, Memory};

const SATP: u16 = 0x180;
const MSTATUS: u16 = 0x300;
const MISA: u16 = 0x301;
const MEDELEG: u16 = 0x302;
const MIDELEG: u16 = 0x303;
const MIE: u16 = 0x304;
const MTVEC: u16 = 0x305;
const MCOUNTEREN: u16 = 0x306;
const MENVCFG: u16 = 0x30a;
const MSTATUSH: u16 = 0x310;
const MENVCFGH: u16 = 0x31a;
const MCOUNTINHIBIT: u16 = 0x320;
const MHPMEVENT3: u16 = 0x323;
const MHPMEVENT31: u16 = 0x33f;
const MSCRATCH: u16 = 0x340;
const MEPC: u16 = 0x341;
const MCAUSE: u16 = 0x342;
const MTVAL: u16 = 0x343;
pub(super) const MIP: u16 = 0x344;
const PMPCFG0: u16 = 0x3a0;
const PMPADDR63: u16 = 0x3ef;
const TSELECT: u16 = 0x7a0;
const TDATA3: u16 = 0x7a3;
const MVENDORID: u16 = 0xf11;
const MHARTID: u16 = 0xf14;
const MCONFIGPTR: u16 = 0xf15;

/// Counters come in blocks of 32: machine and user views, each with a block of high halves for RV32.
const MCYCLE: u16 = 0xb00;
const MCYCLEH: u16 = 0xb80;
const CYCLE: u16 = 0xc00;
const CYCLEH: u16 = 0xc80;
const CYCLE_INDEX: u16 = 0;
const TIME_INDEX: u16 = 1;
const INSTRET_INDEX: u16 = 2;

const STATUS_MIE: u64 = 1 << 3;
const STATUS_MPIE: u64 = 1 << 7;
const STATUS_MPP: u64 = 3 << 11;
const STATUS_FS: u64 = 3 << 13;
const STATUS_MPRV: u64 = 1 << 17;
const STATUS_TW: u64 = 1 << 21;
const STATUS_UXL_64: u64 = 2 << 32;
pub(super) const EXTERNAL: u64 = 1 << 11;

/// What goes into `mcause` and `mtval`.
#[derive(Clone, Copy)]
pub(super) struct Cause {
    pub is_interrupt: bool,
    code: u64,
    value: u64,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match (self.is_interrupt, self.code) {
            (true, code) if 1 << code == SOFTWARE => "software interrupt",
            (true, code) if 1 << code == TIMER => "timer interrupt",
            (true, _) => "external interrupt",
            (false, 8 | 11) => "system call",
            (false, _) => "exception",
        }
    }
}

/// A counter that follows one of the engine's, and that the guest may set or stop.
#[derive(Default)]
struct Counter {
    /// The value itself while stopped, else its distance from the source.
    offset: u64,
    stopped: bool,
}

impl Counter {
    fn get(&self, source: u64) -> u64 {
        if self.stopped { self.offset } else { source.wrapping_add(self.offset) }
    }

    fn set(&mut self, value: u64, source: u64) {
        self.offset = if self.stopped { value } else { value.wrapping_sub(source) };
    }

    fn set_stopped(&mut self, stopped: bool, source: u64) {
        let value = self.get(source);
        self.stopped = stopped;
        self.set(value, source);
    }
}

pub(super) struct Csrs {
    xlen: Xlen,
    pub hart: u64,
    in_user_mode: bool,
    status: u64,
    interrupts_enabled: u64,
    /// `None` until written, so that a board with RAM at 0 does not take its first word for a handler.
    vector: Option<u64>,
    user_counters: u64,
    scratch: u64,
    exception_pc: u64,
    cause: u64,
    trap_value: u64,
    cycles: Counter,
    instructions: Counter,
    /// Kept for reading back, and not enforced.
    protection: [u64; (PMPADDR63 - PMPCFG0 + 1) as usize],
}

impl Csrs {
    pub fn new(xlen: Xlen) -> Self {
        Self {
            xlen,
            hart: 0,
            in_user_mode: false,
            status: STATUS_MPP,
            interrupts_enabled: 0,
            vector: None,
            user_counters: 0,
            scratch: 0,
            exception_pc: 0,
            cause: 0,
            trap_value: 0,
            cycles: Counter::default(),
            instructions: Counter::default(),
            protection: [0; _],
        }
    }

    /// `None` if the register does not exist or this mode may not see it.
    pub fn read(&self, csr: u16, now: Clock, clint: &Clint) -> Option<u64> {
        let is_rv32 = self.xlen == Xlen::Rv32;
        let is_privileged = csr >> 8 & 3 != 0;
        if self.in_user_mode && (is_privileged || self.user_counters >> (csr % 32) & 1 == 0) {
            return None;
        }
        let value = match csr {
            MSTATUS => {
                let dirty = if self.status & STATUS_FS != 0 { self.top_bit() } else { 0 };
                self.status | dirty | STATUS_UXL_64
            }
            MISA => {
                let extensions: u64 = b"ABCDFIMU".iter().map(|letter| 1 << (letter - b'A')).sum();
                extensions | if is_rv32 { 1 << 30 } else { 2 << 62 }
            }
            MIE => self.interrupts_enabled,
            MTVEC => self.vector.unwrap_or(0),
            MCOUNTEREN => self.user_counters,
            MCOUNTINHIBIT => u64::from(self.cycles.stopped) | u64::from(self.instructions.stopped) << INSTRET_INDEX,
            MSCRATCH => self.scratch,
            MEPC => self.exception_pc,
            MCAUSE => self.cause,
            MTVAL => self.trap_value,
            MIP => clint.pending(now.cycles),
            PMPCFG0..=PMPADDR63 => self.protection[usize::from(csr - PMPCFG0)],
            // Start-up code written for larger cores clears these, so they exist and stay zero.
            SATP | MEDELEG | MIDELEG | MENVCFG | MHPMEVENT3..=MHPMEVENT31 | TSELECT..=TDATA3 => 0,
            MHARTID => self.hart,
            MVENDORID..=MCONFIGPTR => 0,
            MSTATUSH | MENVCFGH if is_rv32 => 0,
            _ => self.read_counter(csr, now, clint)?,
        };
        Some(if is_rv32 { value as i32 as u64 } else { value })
    }

    fn read_counter(&self, csr: u16, now: Clock, clint: &Clint) -> Option<u64> {
        let (block, index) = (csr - csr % 32, csr % 32);
        let value = match index {
            CYCLE_INDEX => self.cycles.get(now.cycles),
            TIME_INDEX if block < CYCLE => return None,
            TIME_INDEX => clint.time(now.cycles),
            INSTRET_INDEX => self.instructions.get(now.instructions),
            _ => 0,
        };
        match block {
            MCYCLE | CYCLE => Some(value),
            MCYCLEH | CYCLEH if self.xlen == Xlen::Rv32 => Some(value >> 32),
            _ => None,
        }
    }

    /// `now` does not yet include the writing instruction.
    pub fn write(&mut self, csr: u16, value: u64, now: Clock, clint: &Clint) -> Option<()> {
        let is_read_only = csr >> 10 == 3;
        self.read(csr, now, clint).filter(|_| !is_read_only)?;
        let value = value & self.mask();
        match csr {
            MSTATUS => {
                // Nothing tracks use of the FPU, so it is dirty whenever it is on. That makes context switches save it.
                let float = if value & STATUS_FS != 0 { STATUS_FS } else { 0 };
                let mode = if value & STATUS_MPP == STATUS_MPP { STATUS_MPP } else { 0 };
                self.status = value & (STATUS_MIE | STATUS_MPIE | STATUS_MPRV | STATUS_TW) | float | mode;
            }
            MIE => self.interrupts_enabled = value & (SOFTWARE | TIMER | EXTERNAL),
            MTVEC => self.vector = Some(value & !2),
            MCOUNTEREN => self.user_counters = value & u64::from(u32::MAX),
            MCOUNTINHIBIT => {
                self.cycles.set_stopped(value & 1 == 1, now.cycles);
                self.instructions.set_stopped(value >> INSTRET_INDEX & 1 == 1, now.instructions + 1);
            }
            MSCRATCH => self.scratch = value,
            MEPC => self.exception_pc = value & !1,
            MCAUSE => self.cause = value,
            MTVAL => self.trap_value = value,
            PMPCFG0..=PMPADDR63 => self.protection[usize::from(csr - PMPCFG0)] = value,
            MCYCLE..CYCLE => self.write_counter(csr, value, now),
            _ => {}
        }
        Some(())
    }

    fn write_counter(&mut self, csr: u16, value: u64, now: Clock) {
        let shift = if csr >= MCYCLEH { 32 } else { 0 };
        let kept = !(self.mask() << shift);
        let merged = |old: u64| old & kept | value << shift;
        match csr % 32 {
            CYCLE_INDEX => self.cycles.set(merged(self.cycles.get(now.cycles)), now.cycles),
            // The write takes the place of this instruction's own increment.
            INSTRET_INDEX => {
                self.instructions.set(merged(self.instructions.get(now.instructions)), now.instructions + 1)
            }
            _ => {}
        }
    }

    /// The value of `mie`.
    pub fn enabled(&self) -> u64 {
        self.interrupts_enabled
    }

    /// Whether `mie` has any of the bits in `interrupts`.
    pub fn enables(&self, interrupts: u64) -> bool {
        self.interrupts_enabled & interrupts != 0
    }

    pub fn takes_interrupts(&self) -> bool {
        self.in_user_mode || self.status & STATUS_MIE != 0
    }

    pub fn may_wait(&self) -> bool {
        !self.in_user_mode || self.status & STATUS_TW == 0
    }

    pub fn interrupt_to_take(&self, pending: u64) -> Option<Cause> {
        let first = [EXTERNAL, SOFTWARE, TIMER]
            .into_iter()
            .find(|&bit| self.takes_interrupts() && self.enables(pending & bit))?;
        Some(Cause { is_interrupt: true, code: first.trailing_zeros().into(), value: 0 })
    }

    pub fn cause_of(&self, exception: Exception, pc: u64, memory: &Memory) -> Cause {
        let is_load_reserved = || memory.load(pc, 4).is_some_and(|bits| bits >> 27 == 0b00010);
        let (code, value) = match exception {
            Exception::FetchFault { address } => (1, address),
            Exception::IllegalInstruction { bits } => (2, bits.into()),
            Exception::Breakpoint => (3, pc),
            Exception::MisalignedAtomic { address } if is_load_reserved() => (4, address),
            Exception::LoadFault { address } => (5, address),
            Exception::MisalignedAtomic { address } => (6, address),
            Exception::StoreFault { address } => (7, address),
            Exception::EnvironmentCall if self.in_user_mode => (8, 0),
            Exception::EnvironmentCall => (11, 0),
            Exception::Signal { .. } | Exception::Unsupported => (2, 0),
        };
        Cause { is_interrupt: false, code, value }
    }

    /// Where `cause` leads, if `mtvec` was ever set.
    pub fn handler(&self, cause: Cause) -> Option<u64> {
        let vector = self.vector?;
        let offset = if vector & 1 == 1 && cause.is_interrupt { 4 * cause.code } else { 0 };
        Some((vector & !3).wrapping_add(offset) & self.mask())
    }

    pub fn enter_trap(&mut self, cause: Cause, pc: u64) {
        let previous_enable = if self.status & STATUS_MIE != 0 { STATUS_MPIE } else { 0 };
        let previous_mode = if self.in_user_mode { 0 } else { STATUS_MPP };
        self.status = self.status & !(STATUS_MIE | STATUS_MPIE | STATUS_MPP) | previous_enable | previous_mode;
        self.in_user_mode = false;
        self.exception_pc = pc;
        self.cause = cause.code | if cause.is_interrupt { self.top_bit() } else { 0 };
        self.trap_value = cause.value;
    }

    /// Executes `mret`. Gives where it leads.
    pub fn leave_trap(&mut self) -> Option<u64> {
        if self.in_user_mode {
            return None;
        }
        self.in_user_mode = self.status & STATUS_MPP == 0;
        let enable = if self.status & STATUS_MPIE != 0 { STATUS_MIE } else { 0 };
        let cleared = STATUS_MIE | STATUS_MPP | if self.in_user_mode { STATUS_MPRV } else { 0 };
        self.status = self.status & !cleared | enable | STATUS_MPIE;
        Some(self.exception_pc)
    }

    fn mask(&self) -> u64 {
        if self.xlen == Xlen::Rv32 { u32::MAX.into() } else { u64::MAX }
    }

    fn top_bit(&self) -> u64 {
        self.mask() / 2 + 1
    }
}
