//! Times the path of a commit trace on described machines.
//!
//! A trace lacks the addresses and operands that the model needs. A [`Recorder`] finds them by executing the program
//! along the traced path, wherever its own results would have led, so that timers, interrupts and devices cannot take
//! it elsewhere. The [`Recording`] then goes through any number of machines without executing anything.

mod recorder;
mod timing;

use whyslow_guest::Memory;
use whyslow_isa::Control;
use whyslow_isa::riscv::Insn;

pub use self::recorder::{Mismatch, Recorder};
use crate::functions::FunctionMap;

/// An instruction at its address.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub pc: u64,
    pub insn: Insn,
}

impl Placed {
    fn end(&self) -> u64 {
        self.pc.wrapping_add(self.insn.len.into())
    }
}

/// Every time that one instruction committed next after another.
#[derive(Clone, Debug)]
pub struct Step {
    /// Absent where the trace starts or resumes. Such a step has no cycles to compare.
    pub from: Option<Placed>,
    pub to: Placed,
    pub runs: u64,
    /// In the trace, from one commit to the other, over all runs.
    pub cycles: u64,
}

impl Step {
    /// Whether control went elsewhere than to the next address.
    pub fn jumps(&self) -> bool {
        self.from.is_none_or(|from| from.end() != self.to.pc)
    }

    /// Whether both instructions are in one stretch of straight-line code.
    pub fn is_straight(&self) -> bool {
        !self.jumps() && self.from.is_some_and(|from| from.insn.op().control == Control::None)
    }
}

/// A traced path, with all that timing it takes.
pub struct Recording {
    pub steps: Vec<Step>,
    /// How far it can be trusted.
    pub warnings: Vec<String>,
    /// By commit, an index into `steps`.
    path: Vec<u32>,
    /// By commit: the address that it accessed, or else its operands as an index into a `LatencyTable`.
    details: Vec<u64>,
    memory: Memory,
    functions: FunctionMap,
}

impl Recording {
    pub fn instructions(&self) -> usize {
        self.path.len()
    }

    pub fn function_at(&mut self, pc: u64) -> String {
        self.functions.describe(pc)
    }
}
