//! A region's operations, with each register replaced by the value in it.

use whyslow_isa::riscv::{FloatOp, Insn, Kind};
use whyslow_isa::{Class, Control, Op, Reg};

use super::flow::{Flow, as_sum, bit};
use super::regions::Piece;
use super::{Role, Target};
use crate::Timing;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Zero,
    /// What a register held when the region, or the lap, began.
    Entry(Reg),
    Result(usize),
}

/// A value plus a constant.
pub type Sum = (Value, i64);

#[derive(Clone)]
pub struct Node {
    /// Its instruction. A choice between the values of two paths has none.
    pub at: Option<usize>,
    /// The instruction that pays for it, which runs whenever the region does.
    pub payer: usize,
    pub role: Role,
    pub timing: Timing,
    /// For an access, all but the `data` that it stores.
    pub inputs: Vec<Value>,
    pub data: Option<Value>,
    /// The comparison that it runs under.
    pub guard: Option<usize>,
    pub dest: Option<Reg>,
    pub result: Sum,
    pub address: Option<Sum>,
    /// Code after the region needs its result.
    pub is_live_out: bool,
}

impl Node {
    pub fn takes_slot(&self) -> bool {
        matches!(self.role, Role::Plain | Role::Fused(_) | Role::Predicate)
    }

    /// Whether it still has a time, if not a slot.
    pub fn is_timed(&self) -> bool {
        self.takes_slot() || self.at.is_none() || self.role == Role::PostIncrement
    }

    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.inputs.iter().copied().chain(self.data)
    }
}

type Registers = [Value; Reg::COUNT];

pub struct Graph<'a> {
    pub flow: &'a Flow<'a>,
    pub target: Target<'a>,
    /// It is one lap of a loop, to be overlapped with the others.
    pub is_lap: bool,
    /// In program order.
    pub nodes: Vec<Node>,
    /// The transfer that must be in the last packet.
    pub ending: Option<usize>,
    /// What the registers hold at the end.
    pub last: Registers,
    pub live_out: u64,
}

impl<'a> Graph<'a> {
    /// `roles` marks the instructions that loops have done away with.
    pub fn new(flow: &'a Flow<'a>, target: Target<'a>, pieces: &[Piece], roles: &[Role], is_lap: bool) -> Self {
        let last = std::array::from_fn(|number| Value::Entry(Reg(number as u8)));
        let mut graph = Self { flow, target, is_lap, nodes: Vec::new(), ending: None, last, live_out: 0 };
        let (mut states, mut comparison): (Vec<Registers>, _) = (Vec::new(), None);
        for (index, piece) in pieces.iter().enumerate() {
            let block = &flow.blocks[piece.block];
            let earlier = pieces.iter().zip(&states).filter(|(other, _)| block.predecessors.contains(&other.block));
            graph.meet(&earlier.map(|(_, state)| state).collect::<Vec<_>>(), piece, comparison);
            for at in block.range.clone() {
                let role = match (piece.is_joined, flow.ops[at].control) {
                    (true, Control::Branch) => Role::Predicate,
                    (true, Control::Jump) => Role::Skipped,
                    _ => roles[at],
                };
                graph.add(at, piece.under.unwrap_or(at), role, comparison.filter(|_| piece.under.is_some()));
                if role == Role::Predicate {
                    comparison = Some(graph.nodes.len() - 1);
                }
            }
            states.push(graph.last);
            let stays = |next: usize| pieces[index + 1..].iter().any(|later| later.block == next);
            if index + 1 == pieces.len() || !block.successors().all(stays) {
                graph.leave(block.live_out);
            }
        }
        let transfers = |node: &Node| node.at.is_some_and(|at| flow.ops[at].control != Control::None);
        let ends = |node: &Node| !is_lap && node.role == Role::Plain && transfers(node);
        graph.ending = graph.nodes.last().filter(|node| ends(node)).map(|_| graph.nodes.len() - 1);
        graph.drop_copies();
        graph.combine(pieces);
        graph
    }

    pub fn sum(&self, value: Value) -> Sum {
        match value {
            Value::Result(node) => self.nodes[node].result,
            _ => (value, 0),
        }
    }

    /// What each lap adds to `value`, if that is a constant.
    pub fn step(&self, value: Value) -> Option<i64> {
        match value {
            Value::Zero => Some(0),
            Value::Entry(register) => {
                Some(self.sum(self.last[usize::from(register.0)])).filter(|end| end.0 == value).map(|end| end.1)
            }
            Value::Result(_) => None,
        }
    }

    pub fn insn(&self, node: usize) -> Option<&'a Insn> {
        self.nodes[node].at.map(|at| &self.flow.insns[at])
    }

    /// Starts a piece from the registers that its predecessors leave, choosing by predicate where they differ.
    fn meet(&mut self, states: &[&Registers], piece: &Piece, guard: Option<usize>) {
        let Some((&first, others)) = states.split_first() else { return };
        self.last = *first;
        let block = &self.flow.blocks[piece.block];
        for number in (0..Reg::COUNT).filter(|number| block.live_in >> number & 1 != 0) {
            if others.iter().any(|state| state[number] != first[number]) {
                self.last[number] = Value::Result(self.nodes.len());
                self.nodes.push(Node {
                    at: None,
                    payer: piece.under.unwrap_or(block.range.start),
                    role: Role::Copy,
                    timing: Timing { latency: 0, ..Timing::SIMPLE },
                    inputs: states.iter().map(|state| state[number]).collect(),
                    data: None,
                    guard,
                    dest: None,
                    result: (self.last[number], 0),
                    address: None,
                    is_live_out: false,
                });
            }
        }
    }

    fn add(&mut self, at: usize, payer: usize, role: Role, guard: Option<usize>) {
        let (insn, op, own) = (&self.flow.insns[at], &self.flow.ops[at], Value::Result(self.nodes.len()));
        let read = |register: Option<Reg>| register.map_or(Value::Zero, |it| self.last[usize::from(it.0)]);
        let plus = |register: Option<Reg>, more: i64| {
            let (root, offset) = self.sum(read(register));
            (root, offset + more)
        };
        let timed_as = if role == Role::Predicate { &Op::new(Class::Alu) } else { op };
        let mut node = Node {
            at: Some(at),
            payer,
            role,
            timing: *self.target.machine.pipeline.timing(timed_as),
            inputs: op.inputs().map(|register| read(Some(register))).collect(),
            data: None,
            guard,
            dest: op.dest,
            result: as_sum(insn).map_or((own, 0), |(register, more)| plus(register, more)),
            address: op.memory.map(|memory| plus(op.sources[0], memory.offset.into())),
            is_live_out: false,
        };
        let renames = self.target.vliw.renaming;
        if let Some((root, _)) = node.address {
            // An access can take a pointer from before its increments, with another offset.
            node.inputs = vec![if renames { root } else { read(op.sources[0]) }];
            node.data = op.sources[1].map(|register| read(Some(register)));
        }
        if let Some(dest) = op.dest.filter(|_| role != Role::Counter) {
            let is_renamed = renames && guard.is_none() && is_copy(insn);
            self.last[usize::from(dest.0)] = if is_renamed { node.inputs[0] } else { own };
            node.role = if is_renamed { Role::Copy } else { role };
        }
        self.nodes.push(node);
    }

    fn leave(&mut self, live: u64) {
        self.live_out |= live;
        for (number, value) in self.last.into_iter().enumerate() {
            if let (Value::Result(node), true) = (value, live >> number & 1 != 0) {
                self.nodes[node].is_live_out = true;
            }
        }
    }

    /// Renaming does away with a copy, unless later code expects it in its register. Laps pass values on by name.
    fn drop_copies(&mut self) {
        let (mut written, mut read) = (0, 0);
        for node in self.nodes.iter_mut().rev().filter(|_| !self.is_lap) {
            let Some(op) = node.at.map(|at| &self.flow.ops[at]) else { continue };
            let dest = op.dest.map_or(0, bit);
            // One that nothing here reads is an argument, or is for code out of sight.
            if node.role == Role::Copy && dest & !written & (self.live_out | !read) != 0 {
                node.role = Role::Plain;
            }
            written |= dest;
            read = op.inputs().fold(read, |mask, register| mask | bit(register));
        }
    }
}

fn is_copy(insn: &Insn) -> bool {
    matches!(as_sum(insn), Some((Some(_), 0)))
        || matches!(insn.kind, Kind::Float(FloatOp::Sgnj, _)) && insn.rs1 == insn.rs2
}
