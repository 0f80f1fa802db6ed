//! Where each operand in a block comes from, and who reads each result.

use std::cell::OnceCell;

use whyslow_isa::riscv::{Insn, Kind};
use whyslow_isa::{Op, Reg};

use super::liveness;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// That of an instruction of the block.
    Result(usize),
    /// What a register held when the block began.
    Entry(Reg),
    Zero,
    Immediate(i32),
}

pub struct Dataflow<'a> {
    pub insns: &'a [Insn],
    pub ops: Vec<Op>,
    /// In the order in which a pattern lists them. The offset of an access and the target of a branch are left out.
    pub operands: Vec<Vec<Value>>,
    pub readers: Vec<Vec<usize>>,
    /// Whether code after the block reads each result. Finding out takes a search, so it waits until it matters.
    escapes: Vec<OnceCell<bool>>,
    last_address: u64,
    insn_at: &'a dyn Fn(u64) -> Option<Insn>,
}

impl<'a> Dataflow<'a> {
    pub fn new(address: u64, insns: &'a [Insn], insn_at: &'a dyn Fn(u64) -> Option<Insn>) -> Self {
        let ops: Vec<Op> = insns.iter().map(Insn::op).collect();
        let mut writers = [None; Reg::COUNT];
        let (mut operands, mut readers) = (Vec::with_capacity(ops.len()), vec![Vec::new(); ops.len()]);
        for (at, (insn, op)) in insns.iter().zip(&ops).enumerate() {
            let value = |reg: Reg| writers[usize::from(reg.0)].map_or(Value::Entry(reg), Value::Result);
            let sources = op.sources.map(|source| source.map_or(Value::Zero, value));
            operands.push(match insn.kind {
                Kind::Imm(_) => vec![sources[0], Value::Immediate(insn.imm)],
                Kind::Lui => vec![Value::Immediate((insn.imm as u32 >> 12) as i32)],
                kind => sources[..super::operations::arity(kind)].to_vec(),
            });
            op.inputs().filter_map(|reg| writers[usize::from(reg.0)]).for_each(|from: usize| readers[from].push(at));
            op.outputs().for_each(|reg| writers[usize::from(reg.0)] = Some(at));
        }
        let before_last: u64 = insns.iter().rev().skip(1).map(|insn| u64::from(insn.len)).sum();
        let (escapes, last_address) = (vec![OnceCell::new(); ops.len()], address.wrapping_add(before_last));
        Self { insns, ops, operands, readers, escapes, last_address, insn_at }
    }

    /// Whether the result of instruction `at` is needed by none but the instructions that are `within`.
    pub fn is_private(&self, at: usize, within: impl Fn(usize) -> bool) -> bool {
        let escapes = || {
            let (dest, last) = (self.ops[at].dest, &self.insns[self.insns.len() - 1]);
            let survivor = dest.filter(|_| self.ops[at + 1..].iter().all(|op| op.dest != dest));
            survivor.is_some_and(|register| liveness::is_read_after(register, self.last_address, last, self.insn_at))
        };
        self.readers[at].iter().all(|&reader| within(reader)) && !self.escapes[at].get_or_init(escapes)
    }
}
