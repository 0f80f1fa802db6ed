//! A function's basic blocks, with their order, dominators and live registers.

use std::ops::Range;

use whyslow_isa::riscv::{Insn, IntOp, Kind};
use whyslow_isa::{Class, Control, Op, Reg};

use super::Target;

/// No block or region is longer, since scheduling one takes more than linear time.
pub const MAX_INSTRUCTIONS: usize = 512;
/// a0 and fa0. Which other registers a callee or a caller reads is not known, and mostly none.
const PASSED: u64 = 1 << 10 | 1 << (32 + 10);
/// Stands for the dominator of a block that is entered from outside.
const OUTSIDE: usize = usize::MAX;

#[derive(Default)]
pub struct Block {
    pub range: Range<usize>,
    /// Absent where control cannot go that way, or leaves the function.
    pub falls_to: Option<usize>,
    pub jumps_to: Option<usize>,
    pub predecessors: Vec<usize>,
    /// The function's start, or what only an indirect jump reaches.
    pub is_entry: bool,
    /// Its one instruction shares no packet, and nothing moves across it.
    pub is_barrier: bool,
    /// A bit for each register.
    pub live_in: u64,
    pub live_out: u64,
    /// Its place in [`Flow::order`].
    pub rank: usize,
    dominator: usize,
}

impl Block {
    pub fn successors(&self) -> impl Iterator<Item = usize> + use<> {
        self.falls_to.into_iter().chain(self.jumps_to)
    }

    pub fn last(&self) -> usize {
        self.range.end - 1
    }
}

pub struct Flow<'a> {
    pub addresses: &'a [u64],
    pub insns: &'a [Insn],
    pub ops: Vec<Op>,
    pub blocks: Vec<Block>,
    /// Every block comes after its predecessors, but for those that close a loop.
    pub order: Vec<usize>,
}

pub fn bit(register: Reg) -> u64 {
    1 << register.0
}

/// The register (none for zero) and the constant whose sum `insn` gives, if that is all it does.
pub fn as_sum(insn: &Insn) -> Option<(Option<Reg>, i64)> {
    let register = |number: u8| (number != 0).then_some(Reg(number));
    match insn.kind {
        Kind::Lui => Some((None, insn.imm.into())),
        Kind::Imm(IntOp::Add | IntOp::Addw) => Some((register(insn.rs1), insn.imm.into())),
        Kind::Reg(IntOp::Add) if insn.rs1 == 0 => Some((register(insn.rs2), 0)),
        _ => None,
    }
}

impl<'a> Flow<'a> {
    /// The `addresses` rise, and may leave gaps.
    pub fn new(target: Target, addresses: &'a [u64], insns: &'a [Insn]) -> Self {
        let ops = insns.iter().map(Insn::op).collect();
        let mut flow = Self { addresses, insns, ops, blocks: Vec::new(), order: Vec::new() };
        flow.cut(target);
        flow.connect();
        flow.sort();
        flow.find_dominators();
        flow.find_live_registers();
        flow
    }

    pub fn control(&self, block: usize) -> Control {
        self.ops[self.blocks[block].last()].control
    }

    /// Whether it has no call and no barrier, and every way out of it is known.
    pub fn is_plain(&self, block: usize) -> bool {
        let ways = match self.control(block) {
            Control::None | Control::Jump => 1,
            Control::Branch => 2,
            _ => return false,
        };
        !self.blocks[block].is_barrier && self.blocks[block].successors().count() == ways
    }

    pub fn dominates(&self, upper: usize, mut lower: usize) -> bool {
        while lower != OUTSIDE && self.blocks[lower].rank > self.blocks[upper].rank {
            lower = self.blocks[lower].dominator;
        }
        lower == upper
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.addresses.binary_search(&address).ok()
    }

    fn target_of(&self, at: usize) -> Option<usize> {
        let is_direct = matches!(self.ops[at].control, Control::Branch | Control::Jump);
        is_direct.then(|| self.index_of(self.addresses[at].wrapping_add_signed(self.insns[at].imm.into())))?
    }

    fn is_followed(&self, at: usize) -> bool {
        self.addresses.get(at + 1) == Some(&self.addresses[at].wrapping_add(self.insns[at].len.into()))
    }

    fn cut(&mut self, target: Target) {
        let is_barrier = |op: &Op| {
            matches!(op.class, Class::Atomic | Class::Csr | Class::Fence | Class::System)
                || target.machine.pipeline.timing(op).blocking
        };
        let mut starts = vec![false; self.ops.len() + 1];
        for (at, op) in self.ops.iter().enumerate() {
            starts[at] |= is_barrier(op);
            starts[at + 1] |= is_barrier(op) || op.control != Control::None || !self.is_followed(at);
            if let Some(target) = self.target_of(at) {
                starts[target] = true;
            }
        }
        let mut start = 0;
        for (end, &is_start) in starts.iter().enumerate().skip(1) {
            if is_start || end - start == MAX_INSTRUCTIONS {
                let is_barrier = is_barrier(&self.ops[start]);
                self.blocks.push(Block { range: start..end, is_barrier, ..Block::default() });
                start = end;
            }
        }
    }

    fn connect(&mut self) {
        for block in 0..self.blocks.len() {
            let last = self.blocks[block].last();
            let falls = !matches!(self.control(block), Control::Jump | Control::IndirectJump | Control::Return);
            self.blocks[block].falls_to = (falls && self.is_followed(last)).then_some(block + 1);
            self.blocks[block].jumps_to =
                self.target_of(last).map(|target| self.blocks.partition_point(|block| block.range.start < target));
            for successor in self.blocks[block].successors() {
                self.blocks[successor].predecessors.push(block);
            }
        }
    }

    fn sort(&mut self) {
        let mut is_seen = vec![false; self.blocks.len()];
        let unreached =
            (0..self.blocks.len()).filter(|&block| block == 0 || self.blocks[block].predecessors.is_empty());
        for entry in unreached.chain(0..self.blocks.len()).collect::<Vec<_>>() {
            if std::mem::replace(&mut is_seen[entry], true) {
                continue;
            }
            self.blocks[entry].is_entry = true;
            let mut path = vec![entry];
            while let Some(&block) = path.last() {
                match self.blocks[block].successors().find(|&successor| !is_seen[successor]) {
                    Some(successor) => {
                        is_seen[successor] = true;
                        path.push(successor);
                    }
                    None => self.order.extend(path.pop()),
                }
            }
        }
        self.order.reverse();
        for (rank, &block) in self.order.iter().enumerate() {
            self.blocks[block].rank = rank;
        }
    }

    /// One pass is enough where loops have one way in. Other loops are not optimised, whatever it finds for them.
    fn find_dominators(&mut self) {
        for &block in &self.order {
            let blocks = &self.blocks;
            let common = |mut one: usize, mut other: usize| {
                while one != other && one != OUTSIDE && other != OUTSIDE {
                    let later = if blocks[one].rank > blocks[other].rank { &mut one } else { &mut other };
                    *later = blocks[*later].dominator;
                }
                if one == other { one } else { OUTSIDE }
            };
            let earlier = blocks[block].predecessors.iter().copied().filter(|&it| blocks[it].rank < blocks[block].rank);
            let dominator = earlier.reduce(common).filter(|_| !blocks[block].is_entry);
            self.blocks[block].dominator = dominator.unwrap_or(OUTSIDE);
        }
    }

    fn find_live_registers(&mut self) {
        let mut written = vec![0; self.blocks.len()];
        for (index, written) in written.iter_mut().enumerate() {
            let passes = !self.is_plain(index) && !self.blocks[index].is_barrier;
            let block = &mut self.blocks[index];
            block.live_out = if passes { PASSED } else { 0 };
            for op in &self.ops[block.range.clone()] {
                block.live_in |= op.inputs().map(bit).fold(0, |mask, bit| mask | bit) & !*written;
                *written |= op.dest.map_or(0, bit);
            }
        }
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &index in self.order.iter().rev() {
                let later = self.blocks[index].successors().fold(0, |mask, next| mask | self.blocks[next].live_in);
                let block = &mut self.blocks[index];
                block.live_out |= later;
                let live_in = block.live_in | block.live_out & !written[index];
                has_changed |= std::mem::replace(&mut block.live_in, live_in) != live_in;
            }
        }
    }
}
