//! Worst cases: how long single calls, interrupts and stretches with interrupts masked took.
//!
//! Times are in cycles, or in instructions if the profile has no cycles.

use std::collections::BTreeMap;

/// Past so many different durations, near ones are counted together.
const MAX_BUCKETS: usize = 4096;
/// So many leading bits give fewer buckets than that, whatever the durations.
pub(crate) const FEWEST_BITS: u32 = 7;

/// The distribution of some durations, in bounded memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Durations {
    /// How many there were, by their leading `bits` with zeros after them.
    pub(crate) buckets: BTreeMap<u64, u64>,
    pub(crate) bits: u32,
    pub(crate) min: u64,
    pub(crate) max: u64,
    pub(crate) sum: u64,
}

impl Default for Durations {
    fn default() -> Self {
        Self { buckets: BTreeMap::new(), bits: u64::BITS, min: u64::MAX, max: 0, sum: 0 }
    }
}

impl Durations {
    /// Adds one. Returns whether it is the first, or longer than all before.
    pub fn record(&mut self, duration: u64) -> bool {
        let is_longest = self.buckets.is_empty() || duration > self.max;
        (self.min, self.max) = (self.min.min(duration), self.max.max(duration));
        self.sum = self.sum.saturating_add(duration);
        self.add(duration, 1);
        is_longest
    }

    /// The low bits of `duration` that its bucket ignores.
    fn blur(&self, duration: u64) -> u64 {
        (1 << (u64::BITS - duration.leading_zeros()).saturating_sub(self.bits)) - 1
    }

    fn add(&mut self, duration: u64, count: u64) {
        let sum = self.buckets.entry(duration & !self.blur(duration)).or_default();
        *sum = sum.saturating_add(count);
        if self.buckets.len() > MAX_BUCKETS {
            self.coarsen(self.bits.min(self.max.max(1).ilog2() + 1).max(FEWEST_BITS + 1) - 1);
        }
    }

    fn coarsen(&mut self, bits: u32) {
        self.bits = bits;
        std::mem::take(&mut self.buckets).into_iter().for_each(|(duration, count)| self.add(duration, count));
    }

    fn absorb(&mut self, part: &Self) {
        (self.min, self.max) = (self.min.min(part.min), self.max.max(part.max));
        self.sum = self.sum.saturating_add(part.sum);
        self.coarsen(self.bits.min(part.bits));
        part.buckets.iter().for_each(|(&duration, &count)| self.add(duration, count));
    }

    /// How many there were.
    pub fn count(&self) -> u64 {
        self.buckets.values().fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// All of them together.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// The shortest duration that at least `percent` of them do not exceed. 0 gives the minimum and 100 the maximum,
    /// both exactly. Unless [`Self::is_exact`], the rest may be up to 1.6% too high.
    pub fn percentile(&self, percent: u8) -> Option<u64> {
        let rank = (u128::from(self.count()) * u128::from(percent)).div_ceil(100);
        let mut seen = 0;
        let (longest, _) = self.histogram().find(|&(_, count)| {
            seen += u128::from(count);
            seen >= rank
        })?;
        Some(if percent == 0 { self.min } else { longest })
    }

    /// Whether no two different durations have been counted together.
    pub fn is_exact(&self) -> bool {
        self.bits == u64::BITS
    }

    /// The longest duration that each bucket can hold, and its count, from the shortest.
    pub fn histogram(&self) -> impl Iterator<Item = (u64, u64)> {
        self.buckets.iter().map(|(&start, &count)| ((start | self.blur(start)).min(self.max), count))
    }
}

/// What was timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Timed {
    /// Calls of a function that the user chose.
    #[default]
    Function,
    /// Runs of an interrupt handler.
    Interrupt,
    /// Stretches with interrupts masked that begin at one place.
    Masked,
}

/// When one call, interrupt or stretch happened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Occasion {
    /// When it began.
    pub at: u64,
    /// The core's name, or empty if there is only one.
    pub core: String,
    /// Where it was called from, or what it interrupted: a function and its line. Empty if that is unknown.
    pub from: String,
}

/// Durations, and when the longest happened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Spread {
    pub durations: Durations,
    pub slowest: Occasion,
}

impl Spread {
    fn absorb(&mut self, part: &Self) {
        if part.durations.percentile(100) > self.durations.percentile(100) {
            self.slowest.clone_from(&part.slowest);
        }
        self.durations.absorb(&part.durations);
    }
}

/// The times of one function, one handler or one place that masks interrupts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Series {
    /// Which of the three it is.
    pub kind: Timed,
    /// The function.
    pub name: String,
    /// The kind of interrupt, or the line or trap that masks. It may be empty.
    pub detail: String,
    /// With its callees, and without the interrupts and other tasks that ran meanwhile.
    pub own: Spread,
    /// From its start to its end, whatever ran. Empty for a masked stretch, where that is the same.
    pub elapsed: Spread,
    /// How many of them an interrupt or another task cut into.
    pub preempted: u64,
    /// How many more began, and were not seen to end.
    pub unfinished: u64,
    /// The most own time that one of those is known to have taken.
    pub longest_unfinished: u64,
    /// A trace did not show what was written to `mstatus`, so some of these rest on a guess.
    pub is_inferred: bool,
}

/// All that was timed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WorstCases {
    /// By kind, and the slowest first.
    pub series: Vec<Series>,
    /// The time asleep in `wfi`.
    pub idle: u64,
}

impl WorstCases {
    /// Adds a series, or adds it to the one of the same kind, name and detail.
    pub fn add(&mut self, part: &Series) {
        let is_same = |old: &&mut Series| (old.kind, &old.name, &old.detail) == (part.kind, &part.name, &part.detail);
        match self.series.iter_mut().find(is_same) {
            None => self.series.push(part.clone()),
            Some(series) => {
                series.own.absorb(&part.own);
                series.elapsed.absorb(&part.elapsed);
                series.preempted = series.preempted.saturating_add(part.preempted);
                series.unfinished = series.unfinished.saturating_add(part.unfinished);
                series.longest_unfinished = series.longest_unfinished.max(part.longest_unfinished);
                series.is_inferred |= part.is_inferred;
            }
        }
        self.series.sort_by_key(|series| (series.kind, std::cmp::Reverse(series.own.durations.max)));
    }

    pub(crate) fn absorb(&mut self, part: &Self) {
        self.idle = self.idle.saturating_add(part.idle);
        part.series.iter().for_each(|series| self.add(series));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_those_of_the_sorted_durations_or_just_above() {
        let mut random = fastrand::Rng::with_seed(1);
        for (count, most_bits) in [(1, 10), (2, 10), (101, 8), (3000, 40), (50_000, 11), (50_000, 20), (50_000, 63)] {
            let mut draw = || {
                let bits = random.u32(1..=most_bits);
                random.u64(..1 << bits)
            };
            let mut all: Vec<u64> = (0..count).map(|_| draw()).collect();
            let [mut whole, mut first, mut second] = [(); 3].map(|()| Durations::default());
            for (index, &duration) in all.iter().enumerate() {
                whole.record(duration);
                if index % 9 == 0 { &mut first } else { &mut second }.record(duration);
            }
            first.absorb(&second);
            assert_eq!(first, whole, "parts add up");
            assert!(whole.buckets.len() <= MAX_BUCKETS && whole.count() == count as u64);
            assert_eq!(whole.is_exact(), count < 4096 || most_bits <= 12);
            all.sort_unstable();
            for percent in [0, 1, 50, 99, 100] {
                let exact = all[(count * usize::from(percent)).div_ceil(100).max(1) - 1];
                let slack = if whole.is_exact() || percent % 100 == 0 { 0 } else { exact / 64 };
                assert!((exact..=exact + slack).contains(&whole.percentile(percent).unwrap()), "{count}: {percent}");
            }
        }
    }
}
