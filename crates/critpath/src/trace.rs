//! What a caller says about the code that ran.

use whyslow_isa::Op;
use whyslow_machine::runtime::Served;

/// One static instruction.
#[derive(Clone, Copy, Debug)]
pub struct Instruction<'a> {
    /// The caller's name for it, under which its slack is reported.
    pub site: u32,
    /// At least one.
    pub ops: &'a [Op],
}

/// One execution of a whole block.
#[derive(Clone, Copy, Debug, Default)]
pub struct Execution<'a> {
    /// Its index in [`Graph::functions`](crate::Graph::functions).
    pub function: u32,
    /// The index of its first instruction in [`Graph::cycles`](crate::Graph::cycles). The rest follow.
    pub counters: u32,
    /// In program order. Fetches that hit may be left out. An instruction that loads or stores more than once gets a
    /// micro-op for each time.
    pub accesses: &'a [Access],
    /// The last instruction jumped.
    pub taken: bool,
    /// The last instruction's direction or target was guessed wrong.
    pub mispredicted: bool,
    /// What its operands added to the latency of the block's slowest operation.
    pub extra_cycles: u32,
}

/// One access to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// Its instruction's index in the block.
    pub instruction: u16,
    pub kind: Kind,
    pub address: u64,
    pub served: Served,
}

/// What an access is for. An atomic operation may give a load, a store or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Load,
    Store,
    Fetch,
}
