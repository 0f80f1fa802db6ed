//! Shotgun profiling as hardware would do it, which can follow only one instruction in detail at a time.
//!
//! A [`Stitcher`] watches the stream that a [`Graph`] gets, and keeps only what such hardware could: signature samples,
//! which are a start address and two bits for each of many instructions, and detailed samples of single instructions.
//! At the end it walks the program along each signature sample, takes each instruction's weights from the detailed
//! sample that fits best, and compares the costs of those fragments with the graph's.

mod listing;
mod sampler;
mod walk;

use std::ops::Range;

use whyslow_machine::Machine;
use whyslow_profile::{Breakdown, Cost, Estimate, Stitching};

use self::listing::Listing;
use self::sampler::Sampler;
use self::walk::{Failure, Walker};
use crate::{Categories, Execution, Graph, Instruction, Options, Totals};

/// The design of the sampling hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stitch {
    /// The instructions in a signature sample. The first quarter of a fragment only warms the core up.
    pub length: u32,
    /// One in this many instructions gets a detailed sample.
    pub period: u32,
}

/// A block that the stitcher has [learnt](Stitcher::learn).
#[derive(Clone, Debug)]
pub struct Listed(Range<usize>);

/// Takes the samples, in bounded memory, and stitches them.
pub struct Stitcher {
    machine: Machine,
    options: Options,
    listing: Listing,
    sampler: Sampler,
}

impl Stitcher {
    /// `options` are those of the graph that it is to be compared with.
    pub fn new(machine: &Machine, options: Options, stitch: Stitch) -> Self {
        let sampler = Sampler::new(stitch, line_bytes(machine), options.seed);
        Self { machine: machine.clone(), options, listing: Listing::default(), sampler }
    }

    /// Notes the straight-line code at `pc`, as a profiler would read it from the program's file.
    pub fn learn(&mut self, pc: u64, instructions: &[Instruction]) -> Listed {
        Listed(self.listing.add(pc, instructions))
    }

    /// Watches a block run and go to `next`. The signature samples in it count `weight` times; with 0 it gets none.
    pub fn observe(&mut self, block: &Listed, execution: &Execution, next: u64, weight: u64) {
        let block = &self.listing.blocks[block.0.clone()];
        for (index, &id) in block.iter().enumerate() {
            let (known, is_last) = (&mut self.listing.instructions[id as usize], index + 1 == block.len());
            let accesses = execution.accesses.iter().filter(|access| usize::from(access.instruction) == index);
            let taken = is_last && execution.taken;
            if taken && !known.is_indirect() {
                known.target = Some(next);
            }
            let step = sampler::Step {
                id,
                known,
                next: if taken { next } else { known.end },
                taken,
                mispredicted: is_last && execution.mispredicted,
                extra_cycles: execution.extra_cycles,
            };
            self.sampler.observe(&step, accesses, weight);
        }
    }

    /// What comes next does not follow what came last.
    pub fn interrupt(&mut self) {
        self.sampler.interrupt();
    }

    /// Stitches the fragments and scores them against `exact`, which saw the same stream of a run of `instructions`.
    pub fn score(&self, exact: &Graph, instructions: u64) -> Stitching {
        let mut graph = Graph::new(&self.machine, Options { retain: 0, ..self.options });
        let samples = self.sampler.detailed_samples();
        let mut walker = Walker::new(&self.listing, samples, line_bytes(&self.machine), self.options.seed);
        let mut score = Stitching { detailed_samples: samples.len() as u64, ..Stitching::default() };
        for (skeleton, weight) in self.sampler.skeletons() {
            match walker.walk(skeleton) {
                Err(Failure::Inconsistent) => score.inconsistent += 1,
                Err(Failure::Stranded) => score.stranded += 1,
                Ok(fragment) => {
                    score.accepted += 1;
                    score.astray += u64::from(fragment.path != skeleton.path);
                    score.instructions += fragment.steps.len() as u64;
                    score.unsampled += fragment.steps.iter().filter(|step| step.1.is_none()).count() as u64;
                    walker.evaluate(&fragment, weight, &mut graph);
                }
            }
        }
        graph.end_window();
        if graph.total().instructions > 0 {
            score.stitched = scaled(graph.scenarios(), &graph.total(), instructions);
            score.exact = scaled(exact.scenarios(), &exact.total(), instructions);
        }
        score
    }
}

fn line_bytes(machine: &Machine) -> u64 {
    machine.l1d.map_or(64, |cache| cache.line.into())
}

/// The cycles and costs of this many `instructions` like those of `totals`.
fn scaled(scenarios: &[Categories], totals: &Totals, instructions: u64) -> Breakdown {
    let scale = |cycles: f64| Estimate::exact(cycles * instructions as f64 / totals.instructions.max(1) as f64);
    let baseline = totals.cycles[0] as f64;
    let cost = |cycles: u64| Cost { cycles: scale(baseline - cycles as f64), interaction_variance: 0.0 };
    let costs = scenarios.iter().zip(&totals.cycles).skip(1).map(|(&set, &cycles)| (set, cost(cycles)));
    Breakdown { cycles: scale(baseline), costs: costs.collect(), ..Breakdown::default() }
}
