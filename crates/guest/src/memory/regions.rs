//! The record of what is mapped where.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::Protection;

/// Where a region's contents come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Backing {
    /// Zeroed memory, with its name in `/proc/self/maps`.
    Anonymous(&'static str),
    /// A file, from `offset` on.
    File { path: Arc<Path>, offset: u64, is_elf: bool },
}

/// Whole pages with the same attributes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub range: Range<u64>,
    pub protection: Protection,
    pub shared: bool,
    pub backing: Backing,
}

impl Region {
    /// The same attributes over `range`, as if the backing went on in both directions.
    pub fn over(&self, range: Range<u64>) -> Self {
        let mut backing = self.backing.clone();
        if let Backing::File { offset, .. } = &mut backing {
            *offset = offset.wrapping_add(range.start.wrapping_sub(self.range.start));
        }
        Self { range, backing, ..*self }
    }

    fn continues_as(&self, next: &Self) -> bool {
        self.range.end == next.range.start && !self.shared && self.over(next.range.clone()) == *next
    }
}

/// Disjoint regions by start address. Private neighbours that are alike are merged.
#[derive(Default)]
pub(crate) struct Regions(BTreeMap<u64, Region>);

impl Regions {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Region> {
        self.0.values()
    }

    pub fn at(&self, address: u64) -> Option<&Region> {
        self.0.range(..=address).next_back().map(|(_, region)| region).filter(|region| address < region.range.end)
    }

    /// The mapped parts of `range`, in order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Region> {
        let first = self.at(range.start).map_or(range.start, |region| region.range.start);
        let last = if range.is_empty() { first } else { range.end };
        (self.0.range(first..last))
            .map(move |(_, region)| region.over(region.range.start.max(range.start)..region.range.end.min(range.end)))
    }

    pub fn is_free(&self, range: Range<u64>) -> bool {
        self.within(range).next().is_none()
    }

    pub fn covers(&self, range: Range<u64>) -> bool {
        self.within(range.clone()).map(|part| part.range.end - part.range.start).sum::<u64>() == range.end - range.start
    }

    /// The highest start of `length` free bytes inside `bounds`.
    pub fn highest_gap(&self, bounds: Range<u64>, length: u64) -> Option<u64> {
        let mut top = bounds.end;
        for (_, region) in self.0.range(..bounds.end).rev() {
            if top.saturating_sub(region.range.end) >= length {
                break;
            }
            top = region.range.start;
        }
        top.checked_sub(length).filter(|&start| start >= bounds.start)
    }

    pub(super) fn remove(&mut self, range: Range<u64>) {
        self.split_at(range.start);
        self.split_at(range.end);
        self.0.extract_if(range, |_, _| true).for_each(drop);
    }

    /// Replaces whatever was in the region's range.
    pub(super) fn insert(&mut self, mut region: Region) {
        self.remove(region.range.clone());
        if let Some(next) = self.0.get(&region.range.end).filter(|next| region.continues_as(next)) {
            let next_start = std::mem::replace(&mut region.range.end, next.range.end);
            self.0.remove(&next_start);
        }
        match self.0.range_mut(..region.range.start).next_back() {
            Some((_, previous)) if previous.continues_as(&region) => previous.range.end = region.range.end,
            _ => drop(self.0.insert(region.range.start, region)),
        }
    }

    fn split_at(&mut self, address: u64) {
        if let Some((_, region)) = self.0.range_mut(..address).next_back()
            && address < region.range.end
        {
            let upper = region.over(address..region.range.end);
            region.range.end = address;
            self.0.insert(address, upper);
        }
    }
}
