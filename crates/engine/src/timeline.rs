//! Samples where each thread is, and turns the samples into a timeline.
//!
//! Tallies hold only sums over the whole run, and copying them all now and then would cost too much. So a sample stands
//! for the instructions that its thread ran since the last one, at the cycles and misses per instruction that its
//! context's tallies have lately grown by.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_guest::ThreadId;
use whyslow_profile::Slices;
use whyslow_stacks::{ContextId, Stacks};

use crate::costs::{Costs, Executed, METRICS};
use crate::ledger::Ledger;

/// At position `n`, samples are about this many times `√n` instructions apart.
const SPACING: u64 = 8;
const SHORTEST_SPACING: u64 = 256;
/// Reading one instruction's counters takes as long as running ten or so. This keeps reading under 1% of the run.
const RUN_PER_INSTRUCTION_READ: u64 = 1500;
/// Tallies are read no more often than this while the run doubles in length.
const READINGS: u64 = 64;
/// A context that has run so little is priced half at the usual rates, or one cold miss would stand for thousands.
const HALF_TRUSTED_INSTRUCTIONS: u64 = 256;
const INSTRUCTIONS: usize = 1;
/// Threads beyond these share the last lane.
const MAX_LANES: usize = 256;

/// Where a thread was.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    pub context: ContextId,
    pub pc: u64,
}

/// Instructions that one thread ran, evenly spread over a stretch of the run.
struct Stretch {
    during: Range<u64>,
    instructions: u64,
}

#[derive(Default)]
struct Thread {
    lane: Option<u32>,
    until_sample: u64,
    unsampled: Vec<Stretch>,
}

impl Thread {
    fn lane(&mut self, lanes: &mut Vec<String>) -> u32 {
        *self.lane.get_or_insert_with(|| {
            if lanes.len() < MAX_LANES {
                lanes.push("thread".to_owned());
            }
            lanes.len() as u32 - 1
        })
    }
}

struct Sample {
    lane: u32,
    spot: Spot,
    stretches: Vec<Stretch>,
}

/// A context's costs when they were last read, and what they had grown by.
#[derive(Default)]
struct Reading {
    costs: [u64; METRICS.len()],
    grown: [u64; METRICS.len()],
    at: u64,
}

pub struct Sampler {
    threads: FxHashMap<ThreadId, Thread>,
    /// Those that wait for the next reading.
    samples: Vec<Sample>,
    readings: FxHashMap<ContextId, Reading>,
    next_reading: u64,
    now: u64,
    /// Per instruction, over all the contexts of a recent reading.
    usual_rates: [f64; METRICS.len()],
    /// What rounding has held back of each metric.
    remainders: [f64; METRICS.len()],
    random: fastrand::Rng,
    pub lanes: Vec<String>,
    /// A weight for each of [`METRICS`].
    pub slices: Slices<Spot>,
    /// An attached core samples itself by time instead, and leaves the result here.
    pub ledger: Option<Ledger>,
}

impl Sampler {
    pub fn new() -> Self {
        Self {
            threads: FxHashMap::default(),
            samples: Vec::new(),
            readings: FxHashMap::default(),
            next_reading: 0,
            now: 0,
            usual_rates: std::array::from_fn(|metric| f64::from(metric <= INSTRUCTIONS)),
            remainders: [0.5; METRICS.len()],
            random: fastrand::Rng::with_seed(0),
            lanes: Vec::new(),
            slices: Slices::of_at_least(SHORTEST_SPACING),
            ledger: None,
        }
    }

    /// How far `thread` may run before it is due for a sample. The distance is random, so that no loop keeps step.
    pub fn allowance(&mut self, thread: ThreadId) -> u64 {
        let thread = self.threads.entry(thread).or_default();
        if thread.until_sample == 0 {
            let spacing = (SPACING * self.now.isqrt()).max(SHORTEST_SPACING);
            thread.until_sample = self.random.u64(spacing / 2..spacing + spacing / 2);
        }
        thread.until_sample
    }

    /// Notes that `thread` ran these counted instructions. Returns whether it is due for [`Self::sample`].
    pub fn ran(&mut self, thread: ThreadId, during: Range<u64>) -> bool {
        let (thread, instructions) = (self.threads.entry(thread).or_default(), during.end - during.start);
        self.now = during.end;
        match thread.unsampled.last_mut() {
            Some(last) if during.start - last.during.end < self.slices.length() / 4 => {
                last.during.end = during.end;
                last.instructions += instructions;
            }
            _ if instructions > 0 => thread.unsampled.push(Stretch { during, instructions }),
            _ => {}
        }
        thread.until_sample = thread.until_sample.saturating_sub(instructions);
        thread.until_sample == 0
    }

    /// Notes that `thread` is at position `now`, in code that does not count. Its turns there grow as they would elsewhere.
    pub fn skip(&mut self, thread: ThreadId, now: u64) {
        self.now = now;
        self.threads.entry(thread).or_default().until_sample = 0;
    }

    /// Puts down to `spot` all that `thread` ran since its last sample. `name` is what the thread is called just now.
    pub fn sample(&mut self, thread: ThreadId, name: Option<String>, spot: Spot) {
        let Some(thread) = self.threads.get_mut(&thread).filter(|thread| !thread.unsampled.is_empty()) else { return };
        let lane = thread.lane(&mut self.lanes);
        let name = if lane as usize == MAX_LANES - 1 { Some("other threads".to_owned()) } else { name };
        if let Some(name) = name {
            self.lanes[lane as usize] = name;
        }
        self.samples.push(Sample { lane, spot, stretches: std::mem::take(&mut thread.unsampled) });
    }

    /// Adds cycles that no instruction took, at position `now`.
    pub fn charge(&mut self, thread: ThreadId, now: u64, spot: Spot, cycles: u64) {
        let lane = self.threads.entry(thread).or_default().lane(&mut self.lanes);
        let costs = Costs { cycles, ..Costs::default() };
        self.slices.add(lane, now.saturating_sub(1)..now, spot, &METRICS.map(|(_, _, of)| of(&costs)));
    }

    pub fn end_thread(&mut self, thread: ThreadId) {
        self.threads.remove(&thread);
    }

    pub fn is_due_for_reading(&self) -> bool {
        self.now >= self.next_reading
    }

    /// Prices the samples since the last reading. Every miss must have reached its tally.
    pub fn read(&mut self, blocks: &impl Executed, stacks: &Stacks) {
        let (mut instructions_read, mut pooled) = (0, [0; METRICS.len()]);
        for &Sample { spot, .. } in &self.samples {
            let reading = self.readings.entry(spot.context).or_default();
            if std::mem::replace(&mut reading.at, self.now) != self.now {
                let (function, mut sums) = (stacks.context(spot.context).1, Costs::default());
                for tally in stacks.tallies_of(spot.context) {
                    blocks.for_each_cost_in(function, &tally, |_, _, costs| {
                        sums += *costs;
                        instructions_read += 1;
                    });
                }
                reading.update(&sums);
                pooled.iter_mut().zip(reading.grown).for_each(|(sum, grown)| *sum += grown);
            }
        }
        if pooled[INSTRUCTIONS] >= HALF_TRUSTED_INSTRUCTIONS {
            self.usual_rates = pooled.map(|sum| sum as f64 / pooled[INSTRUCTIONS] as f64);
        }
        for Sample { lane, spot, stretches } in std::mem::take(&mut self.samples) {
            let (grown, usual) = (self.readings[&spot.context].grown, HALF_TRUSTED_INSTRUCTIONS as f64);
            let rate = |metric: usize| {
                (grown[metric] as f64 + usual * self.usual_rates[metric]) / (grown[INSTRUCTIONS] as f64 + usual)
            };
            let rates = std::array::from_fn(rate);
            stretches.into_iter().for_each(|stretch| self.spread(lane, spot, stretch, &rates));
        }
        self.next_reading = self.now + (self.now / READINGS).max(instructions_read * RUN_PER_INSTRUCTION_READ);
    }

    fn spread(&mut self, lane: u32, spot: Spot, stretch: Stretch, rates: &[f64; METRICS.len()]) {
        let Stretch { during: Range { mut start, end }, instructions } = stretch;
        let density = instructions as f64 / (end - start) as f64;
        self.slices.cover(start..end);
        while start < end {
            let next = end.min((start + 1).next_multiple_of(self.slices.length()));
            let weights: [u64; METRICS.len()] = std::array::from_fn(|metric| {
                let exact = self.remainders[metric] + rates[metric] * density * (next - start) as f64;
                self.remainders[metric] = exact.fract();
                exact as u64
            });
            self.slices.add(lane, start..next, spot, &weights);
            start = next;
        }
    }
}

impl Reading {
    fn update(&mut self, sums: &Costs) {
        let costs = METRICS.map(|(_, _, of)| of(sums));
        // A tally shrinks if it loses its callers.
        self.grown = std::array::from_fn(|metric| costs[metric].saturating_sub(self.costs[metric]));
        self.costs = costs;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_that_does_not_count_is_not_cut_into_short_turns() {
        let (mut sampler, thread) = (Sampler::new(), ThreadId::default());
        let (mut now, mut turns) = (0, 0);
        while now < 100_000_000 {
            now += sampler.allowance(thread);
            sampler.skip(thread, now);
            turns += 1;
        }
        // The integral of 1 / (8√n) is √n / 4.
        assert!((2300..2700).contains(&turns), "{turns}");
    }
}
