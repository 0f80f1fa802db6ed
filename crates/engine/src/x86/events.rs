//! Counts a block's instructions as Callgrind does, where its rules are not ours.
//!
//! - A repeated string instruction runs once for each element, and once more to find that it has finished.
//! - An instruction that changes memory in place only writes.
//! - The idle instructions of a client request are one with it.
//! - Returns are not predicted.

use whyslow_isa::Isa;

use super::block::{Block, Blocks, Step};
use super::decode::Ending;
use super::probes::Extent;
use crate::callgrind::Events;
use crate::costs::{Costs, misses_at};
use crate::regions::preamble;

// Positions in `Events`.
const INSTRUCTIONS: usize = 0;
const READS: usize = 1;
const WRITES: usize = 2;
/// Added to one of those three.
const FIRST_LEVEL: usize = 3;
const LAST_LEVEL: usize = 6;
/// Each is followed by its mispredictions.
const BRANCHES: usize = 9;
const INDIRECT_BRANCHES: usize = 11;
const SYSTEM_CALLS: usize = 13;

impl Blocks {
    /// `costs` are the block's in `tally`.
    pub(super) fn events(&self, block: &Block, tally: &[u64], costs: &[Costs]) -> Vec<Events> {
        if costs.is_empty() {
            return Vec::new();
        }
        let of_instruction = |(step, cost): (&Step, &Costs)| {
            let mut events = Events::default();
            events[INSTRUCTIONS] = cost.instructions;
            events[READS] = cost.instructions * u64::from(step.loads - step.modifies);
            events[WRITES] = cost.instructions * u64::from(step.stores);
            // What the probes below do not take away is the fetch's.
            (events[FIRST_LEVEL], events[LAST_LEVEL]) = (cost.l1i_misses, cost.llc_misses);
            events
        };
        let mut all: Vec<_> = block.steps.iter().zip(costs).map(of_instruction).collect();
        for probe in block.probes.iter().filter(|probe| probe.reads || probe.writes) {
            let (events, misses) = (&mut all[usize::from(probe.insn)], misses_at(tally, probe.slot));
            let kind = if probe.writes { WRITES } else { READS };
            events[FIRST_LEVEL + kind] += misses.first_level;
            events[LAST_LEVEL + kind] += misses.last_level;
            events[LAST_LEVEL] -= misses.last_level;
            match probe.extent {
                Extent::One => {}
                Extent::Lanes => events[kind] += tally[probe.amount() as usize],
                Extent::Lines => {
                    let elements = tally[probe.elements() as usize];
                    events[kind] += elements;
                    events[INSTRUCTIONS] = costs[usize::from(probe.insn)].instructions + elements;
                    events[BRANCHES] = events[INSTRUCTIONS];
                }
            }
        }
        let idle = preamble(Isa::X86_64);
        if block.bytes.ends_with(&idle) {
            all.iter_mut().rev().take(idle.len() / 4).for_each(|events| events[INSTRUCTIONS] = 0);
        }
        let (last, cost) = (&mut all[costs.len() - 1], &costs[costs.len() - 1]);
        match block.ending {
            Ending::Branch => last[BRANCHES..][..2].copy_from_slice(&[cost.instructions, cost.branch_misses]),
            Ending::IndirectJump | Ending::IndirectCall => {
                last[INDIRECT_BRANCHES..][..2].copy_from_slice(&[cost.instructions, cost.branch_misses]);
            }
            Ending::Emulated => last[SYSTEM_CALLS..].copy_from_slice(&tally[block.system_call_slots()]),
            _ => {}
        }
        all
    }
}
