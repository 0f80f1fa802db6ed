//! A memory beside the caches, which answers in a fixed time.

use std::ops::Range;

use crate::{Machine, Origin};

/// One table under `scratchpads`.
#[derive(Clone, Debug)]
pub struct Scratchpad {
    pub name: String,
    /// Where it is described, for complaints that only a program can raise.
    pub origin: Origin,
    pub size: u64,
    /// 1 is as quick as a first-level hit.
    pub latency: u32,
    /// Where it is. Without one, it is wherever the program has these symbols and sections.
    pub base: Option<u64>,
    pub symbols: Vec<String>,
    pub sections: Vec<String>,
    /// It lies outside the described RAM, and so has added a region to the end of the board's.
    pub(crate) adds_ram: bool,
}

impl Machine {
    /// The RAM that a linker may fill unasked, which leaves out what only scratchpads add.
    pub fn main_memories(&self) -> &[Range<u64>] {
        &self.board.ram[..self.board.ram.len() - self.scratchpads.iter().filter(|it| it.adds_ram).count()]
    }
}
