//! What an attached core's caller has charged to its instructions, and when the core spent its time.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_profile::{Metric, Slices};

use crate::attached::{Counts, MOST_METRICS, Spot};

const NANOS: u128 = 1_000_000_000;
/// A sample covers this part of the run so far, so their number grows only with the logarithm of its length.
const SPACINGS_IN_RUN: u64 = 1024;
const SHORTEST_SPACING: u64 = 256;
/// Cycles, instructions, and the caller's metrics.
const WEIGHTS: usize = 2 + MOST_METRICS;

#[derive(Clone, Copy, Default)]
pub struct Charge {
    pub cycles: u64,
    pub counts: Counts,
}

impl Charge {
    #[inline]
    fn add(&mut self, other: &Self) {
        self.cycles += other.cycles;
        self.counts.iter_mut().zip(other.counts).for_each(|(sum, count)| *sum += count);
    }
}

/// What was spent at a spot during some cycles.
struct Sample {
    spot: Spot,
    during: Range<u64>,
    weights: [u64; WEIGHTS],
}

pub struct Ledger {
    pub metrics: Vec<Metric>,
    pub charges: FxHashMap<Spot, Charge>,
    samples: Vec<Sample>,
    clock_hz: u64,
    /// The cycles and instructions at the last sample.
    sampled: (u64, u64),
    /// The sum of the charges since then, and the spot and cycles of the largest.
    unsampled: Charge,
    largest: Option<(Spot, u64)>,
    spacing: u64,
}

impl Ledger {
    pub fn new(metrics: Vec<Metric>, clock_hz: u64) -> Self {
        Self {
            metrics,
            charges: FxHashMap::default(),
            samples: Vec::new(),
            clock_hz,
            sampled: (0, 0),
            unsampled: Charge::default(),
            largest: None,
            spacing: SHORTEST_SPACING,
        }
    }

    /// The cycle at which the next sample is due.
    pub fn next_sample(&self) -> u64 {
        self.sampled.0 + self.spacing
    }

    /// Leaves the timeline alone.
    #[inline]
    pub fn add(&mut self, spot: Spot, charge: &Charge) {
        self.charges.entry(spot).or_default().add(charge);
    }

    /// For a stall that begins at these cycles and instructions.
    #[inline]
    pub fn charge(&mut self, spot: Spot, charge: &Charge, (cycles, instructions): (u64, u64)) {
        let is_long = charge.cycles > self.spacing;
        if is_long {
            self.sample(Some(spot), (cycles, instructions));
        }
        self.add(spot, charge);
        self.unsampled.add(charge);
        if self.largest.is_none_or(|(_, cycles)| charge.cycles > cycles) {
            self.largest = Some((spot, charge.cycles));
        }
        if is_long {
            self.sample(Some(spot), (cycles + charge.cycles, instructions));
        }
    }

    /// Puts the running since the last sample down to `spot`, and the stalls to where the longest was.
    pub fn sample(&mut self, spot: Option<Spot>, now: (u64, u64)) {
        let now = (now.0.max(self.sampled.0), now.1);
        let before = std::mem::replace(&mut self.sampled, now);
        let during = before.0..now.0;
        let stalls = std::mem::take(&mut self.unsampled);
        let mut weights = [0; WEIGHTS];
        (weights[0], weights[1]) = ((now.0 - before.0).saturating_sub(stalls.cycles), now.1 - before.1);
        if let Some(spot) = spot {
            self.samples.push(Sample { spot, during: during.clone(), weights });
        }
        if let Some((spot, _)) = self.largest.take() {
            (weights[0], weights[1]) = (stalls.cycles, 0);
            weights[2..].copy_from_slice(&stalls.counts);
            self.samples.push(Sample { spot, during, weights });
        }
        self.spacing = (now.0 / SPACINGS_IN_RUN).max(SHORTEST_SPACING);
    }

    /// In nanoseconds. The weights are cycles, instructions and then `metrics`.
    pub fn slices(&self) -> Slices<Spot> {
        let mut slices = Slices::of_at_least(self.nanos(SHORTEST_SPACING));
        slices.cover(0..self.nanos(self.sampled.0));
        self.samples.iter().for_each(|sample| self.spread(sample, &mut slices));
        slices
    }

    fn nanos(&self, cycles: u64) -> u64 {
        (u128::from(cycles) * NANOS / u128::from(self.clock_hz)).min(1 << 62) as u64
    }

    fn spread(&self, sample: &Sample, slices: &mut Slices<Spot>) {
        let (mut start, mut left) = (self.nanos(sample.during.start), sample.weights);
        let end = self.nanos(sample.during.end).max(start + 1);
        while start < end && left != [0; WEIGHTS] {
            let next = end.min((start + 1).next_multiple_of(slices.length()));
            let share = |weight: u64| (u128::from(weight) * u128::from(next - start) / u128::from(end - start)) as u64;
            let weights = if next == end { left } else { left.map(share) };
            left.iter_mut().zip(weights).for_each(|(left, weight)| *left -= weight);
            slices.add(0, start..next, sample.spot, &weights[..2 + self.metrics.len()]);
            start = next;
        }
    }
}
