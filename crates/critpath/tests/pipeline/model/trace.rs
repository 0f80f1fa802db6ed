//! What both models are given.

use whyslow_critpath::Access;
use whyslow_isa::Op;

#[derive(Default)]
pub struct Trace {
    /// Each with its address.
    pub blocks: Vec<(u64, Vec<Op>)>,
    pub windows: Vec<Window>,
}

/// A stretch that starts on an empty core.
#[derive(Default)]
pub struct Window {
    pub runs: Vec<Run>,
    /// The runs that are not measured.
    pub warm_up: usize,
}

/// One execution of a block.
#[derive(Default)]
pub struct Run {
    pub block: usize,
    pub accesses: Vec<Access>,
    pub taken: bool,
    pub mispredicted: bool,
}

pub fn instructions(ops: &[Op]) -> impl Iterator<Item = &[Op]> {
    ops.chunk_by(|_, op| !op.starts_instruction())
}
