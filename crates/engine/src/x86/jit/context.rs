//! Where translated code keeps its state.
//!
//! Six registers are taken from the guest, whose own values of them live in [`Context::gpr`]. All the others, the stack
//! pointer and the vector registers hold the guest's values, and the guest's stack is never used.

use std::mem::offset_of;

use iced_x86::{MemoryOperand, Register};
use whyslow_guest::x86::{Extended, Registers};
use whyslow_machine::runtime::Record;
use whyslow_stacks::Frame;

use super::allocations::{Logged, Pending};
use super::first_level::Lines;
use super::traps::Fault;
use crate::x64::{at, indexed};
use crate::x86::decode::MAX_INSTRUCTIONS;

/// Holds an address that the guest's instruction cannot name itself.
pub const SCRATCH: Register = Register::R10;
/// Holds the line that is being probed, and the target of an indirect transfer.
pub const SPARE: Register = Register::R11;
/// `instructions left << 32 | the caches' clock`: negative once they are spent.
pub const BUDGET: Register = Register::R12;
pub const BUDGET_SHIFT: u32 = 32;
/// The counters of the current function in the current calling context.
pub const TALLY: Register = Register::R13;
/// The latest outcomes of the branches that have gone both ways.
pub const HISTORY: Register = Register::R14;
/// Points into the [`Context`], so that its busiest fields are a one-byte offset away.
pub const CONTEXT: Register = Register::R15;
pub const CONTEXT_BIAS: usize = offset_of!(Context, lines.stamps) - 120;
/// The guest's registers below this number stay where they are.
pub const KEPT_REGISTERS: usize = 10;

/// Instructions that translated code may run at a go. It bounds the stream.
pub const MAX_GRANT: u64 = 1 << 17;
/// The stream is drained whenever translated code leaves with this many records.
pub const BATCH_RECORDS: usize = 512;
/// The kind of the record that starts a block while tracing. Its site is the tally, and the upper half of its address
/// the block.
pub const MARKER: u64 = 4;
/// An instruction makes at most 18 records, a block a marker and one for each of its lines, and no block is empty.
const STREAM_RECORDS: usize = BATCH_RECORDS + 22 * MAX_GRANT as usize;
pub const DISPATCH_ENTRIES: usize = 4 << 20;

/// Translated code runs without it, since its own accesses are not all aligned.
const ALIGNMENT_FLAG: u64 = 1 << 18;
pub const CARRY_FLAG: u64 = 1;
pub const DIRECTION_FLAG: u64 = 1 << 10;
const OVERFLOW_BIT: u32 = 11;
pub const ARITHMETIC_FLAGS: u64 = 0xd5 | 1 << OVERFLOW_BIT;

/// Where the guest's arithmetic flags are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flags {
    Live,
    /// In [`Context::saved_flags`].
    Saved,
    /// Nowhere: they will be overwritten before they are read.
    Dead,
}

/// All zeros is a valid value. The busiest fields lie just before the data stamps, which are busier still.
#[repr(C)]
pub struct Context {
    /// The hash tables of indirect transfers with many targets: host addresses.
    pub dispatch: [usize; DISPATCH_ENTRIES],
    records: [Record; STREAM_RECORDS],
    /// A block logs at most two.
    calls: [Logged; 2 * (MAX_GRANT as usize + 1)],
    /// The direction predictor. The upper two states expect a branch to disagree with its bias.
    pub counters: [u8; 1 << 20],
    /// The indirect predictor: the low halves of targets.
    pub targets: [u32; 1 << 16],
    /// The indices of a gather, or where a string instruction started.
    pub lanes: [u64; 8],
    pub fault: Fault,
    pub host_mxcsr: u32,
    pub host_stack: u64,
    pub extended: *mut Extended,
    pub tally: *mut u64,
    pub history: u64,
    pub budget: i64,
    /// The budget is spent below this. It is negative while tracing.
    pub floor: i64,
    /// What a block of each length takes from [`BUDGET`].
    pub charges: [u64; MAX_INSTRUCTIONS + 1],
    /// Stalls, and if a trigger waits for a cycle, penalties.
    pub cycles: u64,
    /// The blocks' static costs, if a trigger waits for a cycle.
    pub cycle_fractions: u64,
    pub pending: Pending,
    pub next_call: *mut Logged,
    pub rflags: u64,
    pub rip: u64,
    pub gpr: [u64; 16],
    pub fs_base: u64,
    pub gs_base: u64,
    /// The shadow stack.
    pub top: *mut Frame,
    pub limit: *mut Frame,
    /// As `lahf` and `seto al` leave them in `eax`.
    pub saved_flags: u32,
    /// How many entries the modelled return stack holds.
    pub return_depth: u32,
    /// A hash of the latest targets of indirect transfers.
    pub path: u32,
    /// A counter's next state, after a branch that disagrees with its bias and after one that agrees. Each is followed
    /// by 1 if the branch was mispredicted.
    pub next_state: [[[u8; 2]; 4]; 2],
    /// A borrowed register, the count before a string instruction, or the mask of a gather.
    pub spill: u64,
    /// The slot and kind of the probe that has missed, and the code to go back to, counted from `code_origin`.
    pub site: u32,
    pub resume: u32,
    pub code_origin: usize,
    /// The guest's registers that the miss routines use.
    pub saved: [u64; 3],
    pub stream: *mut Record,
    /// Whether every probe misses, and leaves the first level to Rust.
    pub records_all: bool,
    pub lines: Lines,
}

impl Context {
    /// `registers` must stay where they are until [`Context::store`].
    pub fn load(&mut self, registers: &mut Registers) {
        (self.gpr, self.rip, self.rflags) = (registers.gpr, registers.rip, registers.rflags & !ALIGNMENT_FLAG);
        (self.fs_base, self.gs_base) = (registers.fs_base, registers.gs_base);
        self.extended = &raw mut *registers.extended;
    }

    pub fn store(&self, registers: &mut Registers) {
        (registers.gpr, registers.rip, registers.rflags) =
            (self.gpr, self.rip, self.rflags | registers.rflags & ALIGNMENT_FLAG);
    }

    /// Makes `rflags` right, given where the flags were when translated code left.
    pub fn gather_flags(&mut self, flags: Flags) {
        let saved = u64::from(self.saved_flags);
        let arithmetic = match flags {
            Flags::Live => self.rflags,
            Flags::Saved => saved >> 8 & 0xff | (saved & 1) << OVERFLOW_BIT,
            Flags::Dead => 0,
        };
        self.rflags = self.rflags & !ARITHMETIC_FLAGS | arithmetic & ARITHMETIC_FLAGS;
    }

    /// Lets translated code find the flags in either place.
    pub fn spread_flags(&mut self) {
        self.saved_flags = ((self.rflags & 0xff) << 8 | self.rflags >> OVERFLOW_BIT & 1) as u32;
    }

    pub fn record_count(&self) -> usize {
        self.position(self.stream.addr())
    }

    /// How many records lie before an address in the stream.
    fn position(&self, address: usize) -> usize {
        (address - self.records.as_ptr().addr()) / size_of::<Record>()
    }

    pub fn clear_calls(&mut self) {
        self.next_call = self.calls.as_mut_ptr();
    }

    /// The calls of allocators that have been logged, each with its position in the stream.
    pub fn take_calls(&mut self) -> impl Iterator<Item = (usize, &Logged)> {
        let count = (self.next_call.addr() - self.calls.as_ptr().addr()) / size_of::<Logged>();
        self.clear_calls();
        self.calls[..count].iter().map(|call| (self.position(call.stream), call))
    }

    pub fn push_record(&mut self, record: Record) {
        self.records[self.record_count()] = record;
        self.stream = self.stream.wrapping_add(1);
    }

    pub fn clear_records(&mut self) {
        self.stream = self.records.as_mut_ptr();
    }

    pub fn take_records(&mut self) -> (&[Record], &mut Lines) {
        let count = self.record_count();
        self.clear_records();
        (&self.records[..count], &mut self.lines)
    }
}

/// A field of the [`Context`] as an operand, optionally plus a register times a scale and an offset.
macro_rules! field {
    ($($name:ident).+) => {
        field!($($name).+, iced_x86::Register::None, 1, 0)
    };
    ($($name:ident).+, $index:expr, $scale:expr, $offset:expr) => {
        $crate::x86::jit::context::inside(
            std::mem::offset_of!($crate::x86::jit::context::Context, $($name).+) + $offset,
            $index,
            $scale,
        )
    };
}
pub(super) use field;

pub fn inside(offset: usize, index: Register, scale: u32) -> MemoryOperand {
    indexed(CONTEXT, index, scale, offset as i32 - CONTEXT_BIAS as i32)
}

pub fn is_stolen(register: Register) -> bool {
    register.is_gpr() && register.full_register().number() >= KEPT_REGISTERS
}

/// Where the guest's value of a stolen register is.
pub fn home(register: Register) -> MemoryOperand {
    field!(gpr, Register::None, 1, 8 * register.full_register().number())
}

pub fn slot(index: u32) -> MemoryOperand {
    at(TALLY, 8 * index as i32)
}
