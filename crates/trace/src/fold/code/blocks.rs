//! The blocks that a source has defined.

use crate::fold::{Block, Instruction};

#[derive(Clone, Copy)]
struct Record {
    pc: u64,
    cycles: u32,
    /// Where its bytes and its events end. They begin where those of the record before end.
    bytes: usize,
    events: usize,
}

pub struct Blocks {
    /// Each block's first record, and one more. The very first record only marks where the second begins.
    starts: Vec<usize>,
    /// Of each whole block.
    cycles: Vec<u64>,
    records: Vec<Record>,
    bytes: Vec<u8>,
    events: Vec<(u8, u32)>,
}

impl Blocks {
    pub fn new() -> Self {
        let records = vec![Record { pc: 0, cycles: 0, bytes: 0, events: 0 }];
        Self { starts: vec![1], cycles: Vec::new(), records, bytes: Vec::new(), events: Vec::new() }
    }

    pub fn add(&mut self, mut pc: u64, instructions: &[Instruction]) -> Block {
        assert!((1..=usize::from(u16::MAX)).contains(&instructions.len()), "a block has 1 to 65,535 instructions");
        for instruction in instructions {
            self.bytes.extend_from_slice(instruction.bytes);
            self.events.extend_from_slice(instruction.events);
            let (bytes, events) = (self.bytes.len(), self.events.len());
            self.records.push(Record { pc, cycles: instruction.cycles, bytes, events });
            pc = pc.wrapping_add(instruction.bytes.len() as u64);
        }
        self.starts.push(self.records.len());
        self.cycles.push(instructions.iter().map(|instruction| u64::from(instruction.cycles)).sum());
        Block(self.cycles.len() as u32 - 1)
    }

    pub fn is_empty(&self) -> bool {
        self.cycles.is_empty()
    }

    pub fn length(&self, block: Block) -> u16 {
        (self.starts[block.0 as usize + 1] - self.starts[block.0 as usize]) as u16
    }

    #[inline]
    pub fn cycles(&self, block: Block) -> u64 {
        self.cycles[block.0 as usize]
    }

    /// An instruction and its address.
    pub fn get(&self, block: Block, index: u16) -> (u64, Instruction<'_>) {
        let at = self.starts[block.0 as usize] + usize::from(index);
        let (before, Record { pc, cycles, bytes, events }) = (self.records[at - 1], self.records[at]);
        let (bytes, events) = (&self.bytes[before.bytes..bytes], &self.events[before.events..events]);
        (pc, Instruction { bytes, cycles, events })
    }
}
