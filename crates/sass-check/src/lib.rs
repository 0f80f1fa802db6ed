//! For tests: checks rewritten sm_90 machine code, without running it.
//!
//! The checker shares nothing with the rewriter. It reads the text that `nvdisasm` prints, each instruction's control
//! bits, and the ELF's tables, and works out operands, liveness and timing for itself.
//!
//! A rewritten function keeps its layout. A displaced instruction's slot holds a branch to a trampoline at the end of
//! the section, which runs handler code and that instruction, and goes on to the next slot.
//!
//! Out of scope: what a handler computes, where its global stores go, and whether its threads rejoin.

mod elf;
mod instruction;
mod limits;
mod listing;
mod liveness;
mod matching;
mod opcodes;
mod operands;
mod place;
mod preserved;
mod program;
mod reuse;
mod scoreboards;
mod stalls;
mod tables;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::{Path, PathBuf};

use liveness::Liveness;
use program::Program;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// `nvdisasm` refuses the cubin, or prints an instruction that the checker does not know.
    Unreadable,
    /// An original instruction is missing, changed, repeated or out of order.
    Order,
    /// A live register, predicate or convergence barrier is lost.
    Clobbered,
    /// Something is used before the scoreboard that guards it has been awaited.
    Scoreboard,
    /// Something is used before its fixed latency has passed.
    Stall,
    /// A reuse flag could supply an old value.
    Reuse,
    /// A register lies beyond those that the kernel declares.
    Registers,
    /// Local memory is used outside the declared stack, or inside the program's frame.
    Stack,
    /// A relocation is lost, or applies to the wrong instruction.
    Relocation,
    /// An attribute or a symbol no longer describes the code.
    Attribute,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    pub kind: Kind,
    /// The function that names the section. Empty for a fault of the whole cubin.
    pub function: String,
    /// The offset in that section.
    pub address: u32,
    pub sentence: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?}: {}+{:#x}: {}", self.kind, self.function, self.address, self.sentence)
    }
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub faults: Vec<Fault>,
    /// How many of the original's instructions now run in a trampoline.
    pub displaced: usize,
    /// How many instructions in the changed sections can be reached, yet are still in their slots.
    pub in_place: usize,
    /// The most that any handler uses below the stack pointer.
    pub stack_bytes: u32,
}

/// The faults that a cubin shows by itself. The assembler's own output has none.
pub fn hazards(nvdisasm: &Path, cubin: &[u8]) -> Vec<Fault> {
    Program::read(nvdisasm, cubin).map_or_else(|fault| vec![fault], |program| hazards_of(&program))
}

/// Checks `rewritten` against `original`. With `may_overwrite`, a handler may change the operands and results of its
/// own instruction.
pub fn check(nvdisasm: &Path, original: &[u8], rewritten: &[u8], may_overwrite: bool) -> Verdict {
    Original::read(nvdisasm, original).map_or_else(Verdict::from, |original| original.check(rewritten, may_overwrite))
}

/// A cubin that is analysed once, to check several rewritings of it.
pub struct Original {
    nvdisasm: PathBuf,
    program: Program,
    liveness: Liveness,
}

impl Original {
    pub fn read(nvdisasm: &Path, cubin: &[u8]) -> Result<Self, Fault> {
        let program = Program::read(nvdisasm, cubin)?;
        Ok(Self { nvdisasm: nvdisasm.to_owned(), liveness: Liveness::of(&program), program })
    }

    /// As [`hazards`].
    pub fn hazards(&self) -> Vec<Fault> {
        hazards_of(&self.program)
    }

    /// As [`check`].
    pub fn check(&self, rewritten: &[u8], may_overwrite: bool) -> Verdict {
        let mut rewritten = match Program::read(&self.nvdisasm, rewritten) {
            Ok(program) => program,
            Err(fault) => return fault.into(),
        };
        let mut verdict = Verdict::default();
        let changes = matching::compare(&self.program, &self.liveness, &rewritten, may_overwrite, &mut verdict);
        for change in &changes {
            verdict.stack_bytes = verdict.stack_bytes.max(change.stack_bytes);
            tables::compare(&self.program, &rewritten, change, &mut verdict.faults);
        }
        limits::forget_untouched_kernels(&mut rewritten, &changes);
        limits::compare_stacks(&self.program, &rewritten, &changes, &mut verdict.faults);
        rewritten.link(changes.iter().flat_map(|change| change.returns.iter().copied()));
        verdict.faults.extend(hazards_of(&rewritten));
        verdict
    }
}

impl From<Fault> for Verdict {
    fn from(fault: Fault) -> Self {
        Self { faults: vec![fault], ..Self::default() }
    }
}

fn hazards_of(program: &Program) -> Vec<Fault> {
    let mut faults = Vec::new();
    let checks = [Program::check, scoreboards::check, stalls::check, reuse::check, limits::check, tables::check];
    checks.iter().for_each(|check| check(program, &mut faults));
    faults.sort();
    faults.dedup();
    faults
}
