//! Writes the code that is added to a section.

use crate::architecture::Architecture;
use crate::registers::Register;
use crate::word::{BYTES, Word};

pub(crate) struct Assembler {
    pub architecture: &'static Architecture,
    /// The address of the first word.
    start: u32,
    pub words: Vec<Word>,
    /// For the next instruction.
    waits: u8,
}

impl Assembler {
    pub fn new(architecture: &'static Architecture, start: u32) -> Assembler {
        Assembler { architecture, start, words: Vec::new(), waits: 0 }
    }

    /// Of the next instruction.
    pub fn address(&self) -> u32 {
        self.start + self.words.len() as u32 * BYTES
    }

    pub fn word(&self, name: &str, registers: &[Register]) -> Word {
        Word::new(self.architecture, name, registers)
    }

    pub fn wait_for(&mut self, scoreboards: u8) {
        self.waits |= scoreboards;
    }

    /// The next instruction issues at least `stall` cycles after this one.
    pub fn push(&mut self, mut word: Word, stall: u32) {
        word.wait_for(std::mem::take(&mut self.waits));
        if let Some(last) = self.words.last_mut().filter(|last| last.raised() & word.waits() != 0 && last.stall() > 0) {
            last.stall_for(self.architecture.cycles.scoreboard);
        }
        // A stall of 0 is not a length, and must stay.
        let rest = if word.stall() == 0 { stall } else { word.stall_for(stall) };
        self.words.push(word);
        if rest > 0 {
            self.push(self.word("nothing", &[]), rest);
        }
    }

    pub fn emit(&mut self, name: &str, registers: &[Register], stall: u32) {
        self.push(self.word(name, registers), stall);
    }

    /// A jump that will stand at `from`.
    pub fn jump(&self, from: u32, to: u32) -> Word {
        let mut word = self.word("jump", &[]);
        word.stall_for(self.architecture.cycles.branch);
        aim(word, "BRA", from, to)
    }

    /// Ends as the assembler ends a section: instructions are fetched ahead, past the last.
    pub fn finish(mut self, alignment: usize) -> Vec<u8> {
        self.push(self.jump(self.address(), self.address()), 0);
        let length = (self.words.len() * BYTES as usize + alignment).next_multiple_of(alignment);
        self.words.resize(length / BYTES as usize, self.word("nothing", &[]));
        self.words.iter().flat_map(|word| word.bits.to_le_bytes()).collect()
    }
}

/// Sets the target of an instruction that will stand at `from`.
pub(crate) fn aim(mut word: Word, opcode: &str, from: u32, to: u32) -> Word {
    if let Some(relative) = word.architecture.relative(opcode) {
        word.set_distance(relative, i64::from(to) - i64::from(from + BYTES));
    }
    word
}
