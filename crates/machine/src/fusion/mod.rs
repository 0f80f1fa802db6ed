//! Instructions that a description adds, each of which does the work of several RISC-V instructions.
//!
//! [`Machine::fuse`] stands in for a compiler that knows them. It gives one operation for each instruction of a block,
//! as [`Insn::op`] does, so any scheduler can follow it. The last instruction of a match becomes the new one: it is
//! marked [`Fusion::Described`], reads the pattern's inputs, and has its own timing. The others are
//! [`Fusion::Absorbed`]: they touch nothing, and must be given no slot and no time.

mod candidates;
mod dataflow;
mod liveness;
mod matching;
mod operations;
mod pattern;

use whyslow_isa::riscv::Insn;
use whyslow_isa::{Class, Control, Fusion, Op, Reg};

pub use self::candidates::Candidate;
use self::dataflow::{Dataflow, Value};
pub use self::matching::Match;
pub(crate) use self::pattern::Pattern;
use crate::Machine;

/// One table under `fused`. Its timing is with those of the classes, under its index.
#[derive(Clone, Debug)]
pub struct Fused {
    pub name: String,
    pub(crate) pattern: Pattern,
    /// The class from which it takes the keys that it lacks.
    pub(crate) like: Class,
}

impl Machine {
    /// Where its fused instructions fit, for a scheduler that follows values and not registers.
    pub fn fused_matches(&self, address: u64, insns: &[Insn], insn_at: &dyn Fn(u64) -> Option<Insn>) -> Vec<Match> {
        if self.fused.is_empty() {
            Vec::new()
        } else {
            matching::cover(&Dataflow::new(address, insns, insn_at), &self.fused)
        }
    }

    /// The operations of the straight-line `insns` at `address`, with the machine's fused instructions in place.
    /// `insn_at` shows the code around them, which decides whether a value is needed later.
    pub fn fuse(&self, address: u64, insns: &[Insn], insn_at: &dyn Fn(u64) -> Option<Insn>) -> Vec<Op> {
        let mut ops: Vec<Op> = insns.iter().map(Insn::op).collect();
        if self.fused.is_empty() {
            return ops;
        }
        let flow = Dataflow::new(address, insns, insn_at);
        let matches = matching::cover(&flow, &self.fused);
        for &at in matches.iter().flat_map(|found| &found.absorbed) {
            ops[at] = Op { len: ops[at].len, fusion: Fusion::Absorbed, ..Op::new(Class::Alu) };
        }
        for found in &matches {
            keep_inputs(&flow, found, &mut ops);
        }
        for found in &matches {
            ops[found.root] = fused_op(found, self.fused[found.instruction].like, &ops);
        }
        ops
    }
}

/// The register that holds `value` when operation `at` runs, if one does.
fn holder(value: Value, at: usize, ops: &[Op]) -> Option<Reg> {
    let (register, since) = match value {
        Value::Result(producer) => (ops[producer].dest?, producer + 1),
        Value::Entry(register) => (register, 0),
        Value::Zero | Value::Immediate(_) => return None,
    };
    ops[since..at].iter().all(|op| op.dest != Some(register)).then_some(register)
}

/// An input may be overwritten before the fused instruction reads it. A compiler would have used another register.
fn keep_inputs(flow: &Dataflow, found: &Match, ops: &mut [Op]) {
    for &input in &found.inputs {
        let Value::Result(producer) = input else { continue };
        let Some(old) = ops[producer].dest.filter(|_| holder(input, found.root, ops).is_none()) else { continue };
        let is_used = |reg: Reg| flow.ops.iter().chain(&*ops).any(|op| op.inputs().chain(op.dest).any(|it| it == reg));
        let file = if old.is_float() { 32..64 } else { 1..32 };
        let Some(spare) = file.rev().map(Reg).find(|&reg| !is_used(reg)) else { continue };
        ops[producer].dest = Some(spare);
        for &reader in &flow.readers[producer] {
            ops[reader].sources.iter_mut().filter(|source| **source == Some(old)).for_each(|it| *it = Some(spare));
        }
    }
}

fn fused_op(found: &Match, like: Class, ops: &[Op]) -> Op {
    let root = ops[found.root];
    let mut inputs = found.inputs.iter().filter_map(|&input| holder(input, found.root, ops));
    let computes = root.memory.is_none() && root.control == Control::None;
    Op {
        class: if computes { like } else { root.class },
        sources: std::array::from_fn(|_| inputs.next()),
        also_reads: [inputs.next(), None],
        fusion: Fusion::Described(found.instruction as u8),
        ..root
    }
}
