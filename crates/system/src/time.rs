//! One count of time for all clocks, and amounts of it spread over the run.

use std::ops::Range;
use std::time::Duration;

use whyslow_profile::system::{COLUMNS, WHOLE};

/// Later than anything that happens, and still safe to add to.
pub const NEVER: u64 = 1 << 62;
const NANOS: u128 = 1_000_000_000;
/// Clocks that have no common multiple up to this are rounded to picoseconds.
const FINEST: u64 = 1_000_000_000_000;
const BUCKETS: usize = 4 * COLUMNS;

/// A tick is the longest time in which every clock's period is whole.
#[derive(Clone, Copy)]
pub struct Ticks {
    per_second: u64,
}

impl Ticks {
    pub fn common_to(mut clocks_hz: impl Iterator<Item = u64>) -> Self {
        let divisor = |(mut a, mut b): (u64, u64)| {
            while b != 0 {
                (a, b) = (b, a % b);
            }
            a
        };
        let multiple = |sum: u64, hz| (sum / divisor((sum, hz))).checked_mul(hz).filter(|&sum| sum <= FINEST);
        Self { per_second: clocks_hz.try_fold(1, multiple).unwrap_or(FINEST) }
    }

    pub fn period(self, clock_hz: u64) -> Period {
        Period(((self.per_second + clock_hz / 2) / clock_hz).max(1))
    }

    pub fn nanos(self, ticks: u64) -> u64 {
        (u128::from(ticks) * NANOS).div_ceil(self.per_second.into()).min(NEVER.into()) as u64
    }

    pub fn of(self, duration: Duration) -> u64 {
        (duration.as_nanos().saturating_mul(self.per_second.into()) / NANOS).min(u128::from(NEVER) - 1) as u64
    }
}

/// The ticks in a cycle of one clock.
#[derive(Clone, Copy)]
pub struct Period(u64);

impl Default for Period {
    fn default() -> Self {
        Self(1)
    }
}

impl Period {
    #[inline]
    pub fn ticks(self, cycles: u64) -> u64 {
        cycles.saturating_mul(self.0).min(NEVER)
    }

    /// Rounded up. Most systems have one clock, and are spared the division.
    #[inline]
    pub fn cycles(self, ticks: u64) -> u64 {
        if self.0 == 1 { ticks } else { ticks.div_ceil(self.0) }
    }

    /// The first edge at or after `time`.
    #[inline]
    pub fn edge(self, time: u64) -> u64 {
        self.ticks(self.cycles(time))
    }
}

/// How much of each stretch of the run went to one thing.
#[derive(Clone)]
pub struct Series {
    /// A bucket is two to this power ticks long.
    shift: u32,
    buckets: Box<[u64; BUCKETS]>,
    pub total: u64,
}

impl Default for Series {
    fn default() -> Self {
        Self { shift: 0, buckets: Box::new([0; BUCKETS]), total: 0 }
    }
}

impl Series {
    #[inline]
    pub fn add(&mut self, Range { mut start, end }: Range<u64>) {
        while start < end {
            while (end - 1) >> self.shift >= BUCKETS as u64 {
                self.lengthen();
            }
            let bucket = start >> self.shift;
            let next = end.min((bucket + 1) << self.shift);
            self.buckets[bucket as usize] += next - start;
            self.total += next - start;
            start = next;
        }
    }

    #[cold]
    fn lengthen(&mut self) {
        self.shift += 1;
        *self.buckets = std::array::from_fn(|index| self.buckets.iter().skip(2 * index).take(2).sum());
    }

    /// The share of each of the equal columns that make up the time to `end`.
    pub fn columns(&self, end: u64) -> Vec<u32> {
        let (length, width) = ((1u64 << self.shift) as f64, end.max(1) as f64 / COLUMNS as f64);
        let share = |column: usize| {
            let (from, to) = (column as f64 * width, (column + 1) as f64 * width);
            let part = |(index, &ticks): (usize, &u64)| {
                let (start, stop) = (index as f64 * length, ((index + 1) as f64 * length).min(end as f64));
                ticks as f64 * (stop.min(to) - start.max(from)).max(0.0) / (stop - start).max(1.0)
            };
            let buckets = self.buckets.iter().enumerate().take((to / length) as usize + 1);
            let ticks: f64 = buckets.skip((from / length) as usize).map(part).sum();
            ((ticks / width * f64::from(WHOLE)).round() as u32).min(WHOLE)
        };
        (0..COLUMNS).map(share).collect()
    }
}
