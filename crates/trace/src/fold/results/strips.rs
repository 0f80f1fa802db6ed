//! The time and instructions of each lane and context, by slice of time.
//!
//! Lanes report much more often than a profile's `Slices` could bear, so entries are appended here and merged in bulk.

use std::ops::Range;

use crate::fold::tree::ContextId;

const MAX_SLICES: u64 = 512;
const MIN_SLICES: u64 = 32;
const MAX_ENTRIES: usize = 200_000;

#[derive(Clone, Copy)]
pub struct Entry {
    pub time: u64,
    pub lane: u32,
    pub context: ContextId,
    /// Time, and instructions.
    pub weights: [u64; 2],
}

#[derive(Default)]
pub struct Strips {
    /// A slice is two to this power long.
    shift: u32,
    /// From the first moment charged to the end of the last.
    pub span: Range<u64>,
    entries: Vec<Entry>,
    /// Their number after the last merge.
    merged: usize,
}

impl Strips {
    pub fn length(&self) -> u64 {
        1 << self.shift
    }

    /// The end of the slice that holds `now`, once slices are long enough to reach `horizon`.
    pub fn end_of_slice(&mut self, now: u64, horizon: u64) -> u64 {
        let start = if self.span.is_empty() { now } else { self.span.start.min(now) };
        while ((horizon.max(self.span.end).max(now + 1) - 1) >> self.shift) - (start >> self.shift) >= MAX_SLICES {
            self.shift += 1;
        }
        ((now >> self.shift) + 1) << self.shift
    }

    pub fn add(&mut self, lane: u32, during: Range<u64>, context: ContextId, weights: [u64; 2]) {
        let start = if self.span.is_empty() { during.start } else { self.span.start.min(during.start) };
        self.span = start..self.span.end.max(during.end).max(during.start + 1);
        self.entries.push(Entry { time: during.start, lane, context, weights });
        if self.entries.len() > 2 * self.merged + (1 << 16) {
            self.merge();
        }
    }

    /// One entry for each slice, lane and context, in that order.
    pub fn merge(&mut self) -> &[Entry] {
        loop {
            let shift = self.shift;
            let key = |entry: &Entry| (entry.time >> shift, entry.lane, entry.context);
            self.entries.sort_by_key(key);
            self.entries.dedup_by(|later, earlier| {
                let is_same = key(later) == key(earlier);
                if is_same {
                    earlier.weights = [0, 1].map(|index| earlier.weights[index].saturating_add(later.weights[index]));
                }
                is_same
            });
            self.merged = self.entries.len();
            if self.merged <= MAX_ENTRIES || (self.span.end - self.span.start) >> shift <= MIN_SLICES {
                return &self.entries;
            }
            self.shift += 1;
        }
    }
}
