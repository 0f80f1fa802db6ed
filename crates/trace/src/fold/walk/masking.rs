//! Whether a RISC-V core has interrupts masked, as far as its instructions tell: a trace has no registers.

use rustc_hash::FxHashSet;
use whyslow_isa::Xlen;
use whyslow_isa::riscv::{self, CsrOp, Insn, IntOp, Kind};

use crate::fold::code::decode::status_access;

/// The bit of `mstatus` that lets interrupts in.
const ENABLE: i32 = 1 << 3;
/// A read of `mstatus` so few bytes before it is cleared saves it, as one instruction that does both would.
const SAVE_BYTES: u64 = 16;
const MAX_SAVED: usize = 64;
const MAX_RESUMPTIONS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Unknown,
    Open,
    Masked,
    LikelyMasked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    None,
    Mask,
    Unmask,
}

pub enum Trap {
    Interrupt,
    /// With where it may resume.
    Exception([u64; 2]),
}

#[derive(Default)]
pub struct Masking {
    state: State,
    /// Whether they were masked already at each save that has not been restored.
    saved: Vec<bool>,
    last_read: u64,
    /// Where traps that were taken while masked will resume, as a task does that yields in a critical section.
    masked_resumptions: FxHashSet<u64>,
}

impl Masking {
    pub fn is_surely_masked(&self) -> bool {
        self.state == State::Masked
    }

    fn is_masked(&self) -> bool {
        matches!(self.state, State::Masked | State::LikelyMasked)
    }

    pub fn note_reset(&mut self, is_at_start: impl FnOnce() -> bool) {
        if self.state == State::Unknown && is_at_start() {
            self.state = State::Masked;
        }
    }

    fn mask(&mut self, is_guess: bool) -> Change {
        if self.is_surely_masked() {
            return Change::None;
        }
        self.state = if is_guess { State::LikelyMasked } else { State::Masked };
        Change::Mask
    }

    fn unmask(&mut self, state: State) -> Change {
        self.state = state;
        self.saved.clear();
        Change::Unmask
    }

    /// What the second of two instructions does, if it writes `mstatus`, and whether that is a guess.
    pub fn write(&mut self, xlen: Xlen, words: [u32; 2], pc: u64, in_handler: bool) -> Option<(Change, bool)> {
        let (insn, op, immediate) = status_access(xlen, words[1])?;
        if insn.rs1 == 0 && op != CsrOp::Write {
            self.last_read = pc;
            return None;
        }
        let operand = if immediate || insn.rs1 == 0 { Some(insn.rs1.into()) } else { constant(xlen, words[0], &insn) };
        let has_bit = operand.map(|operand| operand & ENABLE != 0);
        let change = match (op, has_bit) {
            (CsrOp::Set | CsrOp::Clear, Some(false)) => return None,
            (CsrOp::Set | CsrOp::Write, Some(true)) => self.unmask(State::Open),
            (CsrOp::Clear, _) | (CsrOp::Write, Some(false)) => {
                let saves = insn.rd != 0 || pc.wrapping_sub(self.last_read) <= SAVE_BYTES;
                if saves && self.saved.len() < MAX_SAVED {
                    self.saved.push(self.is_masked());
                }
                self.mask(has_bit.is_none())
            }
            // It restores what was saved last.
            (_, None) => match self.saved.pop() {
                Some(true) => Change::None,
                None if op == CsrOp::Write && in_handler && self.is_masked() => return None,
                None if op == CsrOp::Write && in_handler => self.mask(true),
                _ => self.unmask(State::Unknown),
            },
        };
        Some((change, has_bit.is_none()))
    }

    pub fn enter_trap(&mut self, trap: Trap) -> Change {
        match trap {
            Trap::Interrupt => _ = self.unmask(State::Open),
            Trap::Exception(resumes) if self.is_masked() && self.masked_resumptions.len() < MAX_RESUMPTIONS => {
                self.masked_resumptions.extend(resumes);
            }
            Trap::Exception(resumes) => resumes.iter().for_each(|pc| _ = self.masked_resumptions.remove(pc)),
        }
        self.mask(false)
    }

    /// An `mret` has led to `pc`.
    pub fn leave_trap(&mut self, pc: u64, in_handler: bool) -> Change {
        if in_handler && !self.masked_resumptions.contains(&pc) {
            return self.unmask(State::Open);
        }
        if self.is_masked() {
            self.state = State::LikelyMasked;
        }
        Change::None
    }
}

/// The low bits of what `word` has just put in the register that `insn` reads, if it is a constant.
fn constant(xlen: Xlen, word: u32, insn: &Insn) -> Option<i32> {
    let before = riscv::decode(word, xlen).filter(|before| before.rd == insn.rs1)?;
    match before.kind {
        Kind::Lui => Some(0),
        // The second half of a long constant adds to the first.
        Kind::Imm(IntOp::Add | IntOp::Addw) if [0, before.rd].contains(&before.rs1) && before.imm != 0 => {
            Some(before.imm)
        }
        _ => None,
    }
}
