//! What a profiler can read from the program's file.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_isa::{Control, Op};

use crate::Instruction;

/// One static instruction.
pub struct Known {
    pub pc: u64,
    pub end: u64,
    pub ops: Box<[Op]>,
    pub control: Control,
    pub uses_memory: bool,
    /// Of a direct branch, once it has been taken.
    pub target: Option<u64>,
}

impl Known {
    pub fn is_indirect(&self) -> bool {
        matches!(self.control, Control::IndirectJump | Control::IndirectCall | Control::Return)
    }

    pub fn always_jumps(&self) -> bool {
        self.is_indirect() || matches!(self.control, Control::Jump | Control::Call)
    }
}

#[derive(Default)]
pub struct Listing {
    pub instructions: Vec<Known>,
    /// The instructions of each block, one block after another.
    pub blocks: Vec<u32>,
    /// What was last seen at each address.
    by_address: FxHashMap<u64, u32>,
}

impl Listing {
    /// Returns the block's range in [`Self::blocks`].
    pub fn add(&mut self, mut pc: u64, instructions: &[Instruction]) -> Range<usize> {
        let start = self.blocks.len();
        for &Instruction { ops, .. } in instructions {
            let end = pc.wrapping_add(ops[0].len.into());
            let id = self.at(pc).filter(|&id| *self.instructions[id as usize].ops == *ops).unwrap_or_else(|| {
                let (control, uses_memory) = (ops[ops.len() - 1].control, ops.iter().any(|op| op.memory.is_some()));
                self.instructions.push(Known { pc, end, ops: ops.into(), control, uses_memory, target: None });
                self.instructions.len() as u32 - 1
            });
            self.by_address.insert(pc, id);
            self.blocks.push(id);
            pc = end;
        }
        start..self.blocks.len()
    }

    pub fn at(&self, pc: u64) -> Option<u32> {
        self.by_address.get(&pc).copied()
    }
}
