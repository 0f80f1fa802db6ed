//! When the costs arose, and on which thread or core.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::NodeId;

/// Slices are halved in number until there are at most this many,
const MAX_SLICES: u64 = 512;
/// and while there are more entries than this,
const MAX_ENTRIES: usize = 400_000;
/// but for the latter reason never to fewer than half of this many.
const MIN_SLICES: u64 = 32;

/// What time is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Axis {
    Cycles,
    Instructions,
    Nanoseconds,
}

impl Axis {
    /// The word that reports and the file use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cycles => "cycles",
            Self::Instructions => "instructions",
            Self::Nanoseconds => "nanoseconds",
        }
    }
}

/// How well a timeline divides the costs of the tree. A frame is the set of nodes of one function under one call site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resolution {
    /// A node's entries add up to its self cost.
    Nodes,
    /// The entries of a frame's nodes add up to their self costs, but one node may stand for the others.
    Frames,
    /// An entry holds all that was spent since the previous sample, under the node where the thread then was.
    Sampled,
}

impl Resolution {
    /// The word that the page and the file use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nodes => "nodes",
            Self::Frames => "frames",
            Self::Sampled => "sampled",
        }
    }
}

/// A profile's costs over time.
#[derive(Clone, Debug, PartialEq)]
pub struct Timeline {
    /// What time is counted in.
    pub axis: Axis,
    /// How well the entries divide the tree.
    pub resolution: Resolution,
    /// The metrics for which each entry has a weight. Empty if there are only tracks.
    pub metrics: Vec<usize>,
    /// The names of the threads or cores.
    pub lanes: Vec<String>,
    /// The entries.
    pub slices: Slices<NodeId>,
    /// Series that are not divided by stack.
    pub tracks: Vec<Track>,
}

/// A counter over time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Track {
    /// Its label.
    pub name: String,
    /// What it counts, or empty.
    pub description: String,
    /// Each value is the number of events since the previous point. Otherwise it is a level at that moment.
    pub accumulates: bool,
    /// Times, ascending, and values.
    pub points: Vec<(u64, u64)>,
}

/// One lane's weights for one key in one slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a, Key> {
    /// The time at which the slice begins, which is a multiple of its length.
    pub time: u64,
    /// The thread or core.
    pub lane: u32,
    /// Whose cost it is.
    pub key: Key,
    /// One per metric of the timeline.
    pub weights: &'a [u64],
}

/// Weights by slice of time, lane and key. Its size is bounded however long the run, because slices grow with it.
///
/// A source records under keys of its own, and turns them into nodes with [`Self::rekey`] once it has some.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slices<Key> {
    /// A slice is two to this power long.
    shift: u32,
    span: Range<u64>,
    entries: BTreeMap<(u64, u32, Key), Box<[u64]>>,
}

impl<Key> Default for Slices<Key> {
    fn default() -> Self {
        Self::of_at_least(1)
    }
}

impl<Key> Slices<Key> {
    /// No entries yet, for a source that cannot tell apart times closer than `length`.
    pub fn of_at_least(length: u64) -> Self {
        Self { shift: length.clamp(1, 1 << 63).next_power_of_two().ilog2(), span: 0..0, entries: BTreeMap::new() }
    }

    /// The present length of a slice, a power of two. It only grows.
    pub fn length(&self) -> u64 {
        1 << self.shift
    }

    /// From the first moment recorded to the end of the last.
    pub fn span(&self) -> Range<u64> {
        self.span.clone()
    }

    fn count(&self) -> u64 {
        ((self.span.end - 1) >> self.shift) - (self.span.start >> self.shift) + 1
    }
}

impl<Key: Copy + Ord> Slices<Key> {
    /// Adds `weights` to the slice in which `during` begins. The order of calls is free.
    pub fn add(&mut self, lane: u32, during: Range<u64>, key: Key, weights: &[u64]) {
        let start = during.start.min(u64::MAX - 1);
        self.cover(start..during.end.max(start + 1));
        self.insert((start >> self.shift, lane, key), weights);
        while self.entries.len() > MAX_ENTRIES && self.count() > MIN_SLICES {
            self.lengthen(self.shift + 1);
        }
    }

    /// Widens the span to include `time`, in which nothing need have been spent.
    pub fn cover(&mut self, time: Range<u64>) {
        if time.is_empty() {
            return;
        }
        let start = if self.span.is_empty() { time.start } else { self.span.start.min(time.start) };
        self.span = start..self.span.end.max(time.end);
        let fits = |shift: &u32| ((self.span.end - 1) >> shift) - (start >> shift) < MAX_SLICES;
        self.lengthen((self.shift..63).find(fits).unwrap_or(63));
    }

    /// The entries in order of time, then lane.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = Entry<'_, Key>> {
        self.entries.iter().map(|(&(slice, lane, key), weights)| Entry {
            time: slice << self.shift,
            lane,
            key,
            weights,
        })
    }

    /// The same weights under other keys, of which several may be equal.
    pub fn rekey<New: Copy + Ord>(&self, mut new_key: impl FnMut(Key) -> New) -> Slices<New> {
        let mut slices = Slices::default();
        slices.absorb(self, |lane, key| (lane, new_key(key)));
        slices
    }

    /// Adds all of `part`, whose lanes and keys `place` translates.
    pub fn absorb<Old: Copy + Ord>(&mut self, part: &Slices<Old>, mut place: impl FnMut(u32, Old) -> (u32, Key)) {
        self.lengthen(part.shift);
        self.cover(part.span());
        for entry in part.entries() {
            let ((lane, key), time) = (place(entry.lane, entry.key), entry.time.max(part.span.start));
            self.add(lane, time..time, key, entry.weights);
        }
    }

    fn insert(&mut self, place: (u64, u32, Key), weights: &[u64]) {
        let sums = self.entries.entry(place).or_insert_with(|| vec![0; weights.len()].into());
        sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum = sum.saturating_add(*weight));
    }

    fn lengthen(&mut self, shift: u32) {
        let Some(more) = shift.checked_sub(self.shift).filter(|&more| more > 0) else { return };
        self.shift = shift;
        for ((slice, lane, key), weights) in std::mem::take(&mut self.entries) {
            self.insert((slice >> more, lane, key), &weights);
        }
    }
}

impl Timeline {
    /// A timeline with no lanes, entries or tracks yet.
    pub fn new(axis: Axis, resolution: Resolution, metrics: Vec<usize>) -> Self {
        Self { axis, resolution, metrics, lanes: Vec::new(), slices: Slices::default(), tracks: Vec::new() }
    }

    /// Adds the lanes and tracks of a part that ran on the same clock, whose nodes became `nodes`.
    /// A part whose timeline is of another kind is left out.
    pub(crate) fn absorb(&mut self, part: &Self, nodes: &[NodeId]) {
        if (self.axis, &self.metrics) == (part.axis, &part.metrics) {
            let first_lane = self.lanes.len() as u32;
            self.resolution = self.resolution.max(part.resolution);
            self.lanes.extend_from_slice(&part.lanes);
            self.tracks.extend_from_slice(&part.tracks);
            self.slices.absorb(&part.slices, |lane, node| (first_lane + lane, nodes[node.index()]));
        }
    }
}
