//! Takes the branch out of data probes that miss too often for the host to predict them.
//!
//! Such a probe gets a threshold that no line meets, so it always calls the miss routine, which changes nothing on a
//! hit. That costs less than the host's mispredictions did.

use rustc_hash::FxHashMap;
use whyslow_stacks::FunctionId;

use crate::riscv::Core;
use crate::riscv::block::{BlockId, Probe};
use crate::x64::Assembler;

const INSTRUCTIONS_BETWEEN_REVIEWS: u64 = 1 << 22;
/// From one miss in this many accesses, the branch goes.
const ACCESSES_PER_MISS: u64 = 5;
const FEWEST_MISSES: u64 = 1 << 12;

struct Site {
    block: BlockId,
    probe: Probe,
    /// The host address of the threshold.
    threshold: u32,
    is_branchless: bool,
}

#[derive(Default)]
pub(super) struct ProbeSites {
    by_function: FxHashMap<FunctionId, Vec<Site>>,
    next_review: u64,
}

impl ProbeSites {
    pub fn note(&mut self, function: FunctionId, block: BlockId, probe: Probe, threshold: u32) {
        self.by_function.entry(function).or_default().push(Site { block, probe, threshold, is_branchless: false });
    }

    /// Now and then, looks at the function that happens to be running, which is likely to be a hot one.
    pub fn review(&mut self, core: &mut Core, asm: &mut Assembler) {
        if core.instructions() < self.next_review {
            return;
        }
        self.next_review = core.instructions() + INSTRUCTIONS_BETWEEN_REVIEWS;
        let Some(sites) = self.by_function.get_mut(&core.stacks.function()) else { return };
        let (tally, model) = (core.stacks.counters(), &core.memory_model);
        for site in sites {
            let misses = tally[site.probe.slot as usize];
            if misses < FEWEST_MISSES {
                continue;
            }
            let misses_often = misses * ACCESSES_PER_MISS > core.blocks[site.block].runs(tally);
            if std::mem::replace(&mut site.is_branchless, misses_often) != misses_often {
                let usual = if site.probe.write { model.store_threshold() } else { model.load_threshold() };
                asm.patch(site.threshold, &[if misses_often { u8::MAX } else { usual }]);
            }
        }
    }
}
