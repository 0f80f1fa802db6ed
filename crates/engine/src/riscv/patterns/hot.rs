//! The blocks in which a run spent its time, and how often it went from one to another.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use whyslow_guest::Memory;
use whyslow_isa::riscv::Insn;

use crate::costs::Executed;
use crate::riscv::block::{Block, decode_at};
use crate::riscv::core::Core;

const MOST_NODES: usize = 2000;
/// The coldest blocks, with this share of the cycles between them, are left out.
const COLD_SHARE: f64 = 0.0002;

/// What happened on one way out of a block.
#[derive(Clone, Copy, Default)]
pub struct Way {
    pub runs: u64,
    pub mispredicts: u64,
    pub target_misses: u64,
    /// The node that it leads to, if that is hot and hazards carry into it.
    pub next: Option<usize>,
}

/// What the operands of one instruction added to its planned cycles.
#[derive(Clone, Copy, Default)]
pub struct Extra {
    pub cycles: u64,
    /// What was hidden of it, summed over its runs.
    pub slack: u64,
}

/// All versions of one block, in all contexts.
pub struct Node<'a> {
    pub block: &'a Block,
    /// Not taken, and taken.
    pub ways: [Way; 2],
    /// By operation.
    pub extras: FxHashMap<usize, Extra>,
    cycles: u64,
}

impl Node<'_> {
    pub fn runs(&self) -> u64 {
        self.ways[0].runs + self.ways[1].runs
    }

    /// What its operands typically added to the latency of `op`. What was always hidden is not known.
    pub fn mean_extra(&self, op: usize) -> u32 {
        let seen = self.extras.get(&op).filter(|extra| 2 * extra.cycles >= self.runs());
        seen.map_or(0, |extra| ((extra.cycles + extra.slack + self.runs() / 2) / self.runs()) as u32)
    }

    fn add(&mut self, block: &Block, tally: &[u64]) {
        let at = |slot: u32| tally[slot as usize];
        for (taken, exists) in [(false, block.can_fall()), (true, block.can_jump())] {
            let (way, (edge, slots)) = (&mut self.ways[usize::from(taken)], block.exit(taken));
            if exists {
                way.runs += slots.runs(tally);
                way.mispredicts += at(slots.mispredicts());
                way.target_misses += if taken { at(slots.target_misses) } else { 0 };
                self.cycles += slots.runs(tally) * u64::from(block.cycles + edge.cycles);
            }
        }
        for (variable, &slot) in block.plan.variable.iter().zip(&block.variable_slots) {
            let extra = self.extras.entry(variable.op).or_default();
            extra.cycles += at(slot);
            extra.slack += block.runs(tally) * u64::from(variable.slack);
        }
    }
}

pub struct HotCode<'a> {
    pub core: &'a Core,
    pub memory: &'a Memory,
    /// The hottest comes first.
    pub nodes: Vec<Node<'a>>,
    /// The planned cycles of all blocks, hot or not.
    pub all_cycles: u64,
}

impl<'a> HotCode<'a> {
    pub fn new(core: &'a Core, memory: &'a Memory) -> Self {
        let mut by_address = FxHashMap::default();
        for function in core.functions.ids() {
            for tally in core.stacks.tallies(function) {
                let counters = tally.counters();
                for block in core.blocks.of_function(function).filter(|block| block.runs(&counters) > 0) {
                    let new = || Node { block, ways: Default::default(), extras: FxHashMap::default(), cycles: 0 };
                    by_address.entry((block.pc, &block.insns)).or_insert_with(new).add(block, &counters);
                }
            }
        }
        let mut nodes: Vec<Node> = by_address.into_values().collect();
        nodes.sort_by_key(|node| (Reverse(node.cycles), node.block.pc));
        let all_cycles: u64 = nodes.iter().map(|node| node.cycles).sum();
        let mut colder = all_cycles;
        // Code that has since been unmapped or rewritten cannot be planned again.
        nodes.retain(|node| {
            let is_hot = colder as f64 > COLD_SHARE * all_cycles as f64;
            colder -= node.cycles;
            is_hot && node.block.is_in(memory)
        });
        nodes.truncate(MOST_NODES);

        let indices: FxHashMap<u64, usize> = nodes.iter().enumerate().map(|(at, node)| (node.block.pc, at)).collect();
        for Node { block, ways, .. } in &mut nodes {
            let targets = [Some(block.end), block.direct_target(core.xlen)];
            ways.iter_mut()
                .zip(targets)
                .for_each(|(way, target)| way.next = target.and_then(|it| indices.get(&it).copied()));
        }
        Self { core, memory, nodes, all_cycles }
    }

    pub fn insn_at(&self, address: u64) -> Option<Insn> {
        decode_at(address, self.core.xlen, self.memory).ok()
    }
}
