//! The direct-mapped table in which indirect jumps find the translation of their target.

use std::io;

use iced_x86::{MemoryOperand, Register};

use crate::x64::{NearMemory, Placement, indexed};

const ENTRIES: u32 = 1 << 16;

#[repr(C)]
pub struct Entry {
    pub pc: u64,
    pub function: u32,
    pub code: u32,
}

pub struct TargetTable {
    memory: NearMemory,
}

impl TargetTable {
    /// Turns a target into its key: twice the index of its entry.
    pub const KEY_MASK: u32 = (ENTRIES - 1) << 1;

    pub fn new() -> io::Result<Self> {
        let mut table = Self { memory: NearMemory::data(ENTRIES * size_of::<Entry>() as u32, Placement::Low)? };
        table.forget(0);
        Ok(table)
    }

    pub fn field(&self, key: Register, offset: usize) -> MemoryOperand {
        indexed(Register::None, key, 8, (self.memory.start() + offset as u32) as i32)
    }

    pub fn insert(&mut self, entry: Entry) {
        let address = self.address(entry.pc);
        self.memory.write(address, &entry.pc.to_le_bytes());
        self.memory.write(address + 8, &entry.function.to_le_bytes());
        self.memory.write(address + 12, &entry.code.to_le_bytes());
    }

    /// Empties the entry that `pc` would use. What it then holds belongs to another entry, so nothing matches it.
    pub fn forget(&mut self, pc: u64) {
        self.memory.write(self.address(pc), &(pc ^ 2).to_le_bytes());
    }

    fn address(&self, pc: u64) -> u32 {
        self.memory.start() + (pc as u32 & Self::KEY_MASK) * 8
    }
}
