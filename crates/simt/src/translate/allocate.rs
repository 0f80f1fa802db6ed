//! Gives registers whose lives do not overlap the same slot, so that a warp's registers stay in the host's cache.
//!
//! Narrow and wide registers have separate slots. Each lane then owns the same bytes whatever is kept in them, which
//! lets the lanes of a warp be at different places in the code.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::flow::predecessors;
use super::ir::{Body, Register};

#[derive(Clone, Default)]
struct Life {
    register: Option<Register>,
    /// Reads of step N are at position 2N and its write at 2N + 1.
    first: usize,
    last: usize,
    written_in: Vec<usize>,
    /// Blocks that read it before writing it.
    needed_by: Vec<usize>,
}

impl Life {
    fn cover(&mut self, register: Register, position: usize) {
        self.first = if self.register.replace(register).is_some() { self.first.min(position) } else { position };
        self.last = self.last.max(position);
    }
}

pub(super) struct Allocation {
    /// By register number.
    pub slots: Vec<u32>,
    /// The number of narrow slots, and of wide ones.
    pub counts: [u32; 2],
    /// Registers that some path reads before writing them.
    pub undefined: Vec<Register>,
    lives: Vec<Life>,
    block_ends: Vec<usize>,
}

impl Allocation {
    pub fn new(body: &Body) -> Self {
        let mut lives = vec![Life::default(); body.registers as usize];
        let (mut block_starts, mut block_ends, mut position) = (Vec::new(), Vec::new(), 2);
        body.parameters.iter().for_each(|&register| lives[register.number as usize].cover(register, 0));
        for (index, block) in body.blocks.iter().enumerate() {
            block_starts.push(position);
            let mut visit = |reads: &mut dyn Iterator<Item = Register>, results: &[Register]| {
                for register in reads {
                    let life = &mut lives[register.number as usize];
                    life.cover(register, position);
                    if life.written_in.last() != Some(&index) && life.needed_by.last() != Some(&index) {
                        life.needed_by.push(index);
                    }
                }
                for &register in results {
                    lives[register.number as usize].cover(register, position + 1);
                    lives[register.number as usize].written_in.push(index);
                }
                position += 2;
            };
            block.steps.iter().for_each(|step| visit(&mut step.reads(), step.result.as_slice()));
            visit(&mut block.end.sources.iter().filter_map(|source| source.register()), &block.end.results);
            block_ends.push(position - 1);
        }

        let predecessors = predecessors(&body.blocks);
        let mut visited_for = vec![None; body.blocks.len()];
        let mut undefined = Vec::new();
        for life in &mut lives {
            let Some(register) = life.register else { continue };
            while let Some(block) = life.needed_by.pop() {
                if visited_for[block].replace(register) == Some(register) {
                    continue;
                }
                life.cover(register, if block == 0 { 0 } else { block_starts[block] });
                if block == 0 && !body.parameters.contains(&register) {
                    undefined.push(register);
                }
                for &before in &predecessors[block] {
                    life.cover(register, block_ends[before]);
                    if life.written_in.binary_search(&before).is_err() {
                        life.needed_by.push(before);
                    }
                }
            }
        }

        let (mut slots, mut counts) = (vec![0; lives.len()], [0; 2]);
        lives.retain(|life| life.register.is_some());
        lives.sort_by_key(|life| life.first);
        let mut busy: [BinaryHeap<Reverse<(usize, u32)>>; 2] = Default::default();
        for (life, register) in lives.iter().filter_map(|life| Some((life, life.register?))) {
            let (busy, count) = (&mut busy[usize::from(register.wide)], &mut counts[usize::from(register.wide)]);
            let slot = match busy.peek() {
                Some(&Reverse((until, slot))) if until < life.first => busy.pop().map_or(slot, |_| slot),
                _ => std::mem::replace(count, *count + 1),
            };
            busy.push(Reverse((life.last, slot)));
            slots[register.number as usize] = slot;
        }
        Self { slots, counts, undefined, lives, block_ends }
    }

    /// The registers that must survive the call at the end of a block.
    pub fn live_across(&self, block: usize) -> impl Iterator<Item = Register> {
        let end = self.block_ends[block];
        let begun = self.lives.iter().take_while(move |life| life.first < end);
        begun.filter(move |life| life.last >= end).filter_map(|life| life.register)
    }
}
