//! The passes of a list through one level, and through the prefetcher.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

use super::lanes::{Avx2, LANES, Lanes};
use super::lists::{CAPACITY, Column, List};
use super::units::{MAX_DEPTH, Unit};
use crate::runtime::prefetcher::{SPREAD, Streams, Trail};
use crate::runtime::sets::{self, Sets};

/// How many lookups ahead a set of a large table is brought into the host's cache.
const PREFETCH_DISTANCE: usize = 64;

#[derive(Default)]
pub struct Scratch {
    columns: [Column; 2],
    found: Column,
    trails: Column<Trail>,
}

impl Scratch {
    /// Looks up a list in one level.
    #[inline(always)]
    pub fn list_misses(&mut self, unit: impl Unit, sets: &mut Sets, list: &List, misses: &mut List) {
        self.touch_all(unit, sets, list);
        let (avx2, found, ways) = (unit.avx2(), self.found.vectors(list.length), sets.layout.ways);
        let (keys, places) = (list.keys.vectors(list.length), list.places.vectors(list.length));
        misses.select(
            list.length,
            #[inline(always)]
            |at| {
                let keys = avx2.load(&keys[at]);
                (missed(keys, avx2.load(&found[at]), ways).bits(), keys, avx2.load(&places[at]))
            },
        );
    }

    /// Leaves in `found` where each key was in its set.
    #[inline(always)]
    fn touch_all(&mut self, unit: impl Unit, sets: &mut Sets, list: &List) {
        let layout = sets.layout;
        list.derive(
            unit.avx2(),
            &mut self.columns,
            #[inline(always)]
            |keys| {
                let set = keys >> layout.index_shift & keys.by_side(layout.index_masks);
                [set << layout.depth.trailing_zeros(), keys | sets::tag(0)]
            },
        );
        match (layout.depth, sets.is_large) {
            (LANES, false) => self.touch_each::<LANES, false>(unit, sets, list.length),
            (LANES, true) => self.touch_each::<LANES, true>(unit, sets, list.length),
            (_, false) => self.touch_each::<MAX_DEPTH, false>(unit, sets, list.length),
            (_, true) => self.touch_each::<MAX_DEPTH, true>(unit, sets, list.length),
        }
    }

    #[inline(always)]
    fn touch_each<const DEPTH: usize, const IS_LARGE: bool>(
        &mut self,
        unit: impl Unit,
        sets: &mut Sets,
        length: usize,
    ) {
        let (table, [starts, tags]) = (sets.tags(), &self.columns);
        // SAFETY: a prefetch accesses nothing.
        let prefetch = |start: u32| unsafe { _mm_prefetch::<_MM_HINT_T0>(table.wrapping_add(start as usize).cast()) };
        if IS_LARGE {
            starts.0[..length.min(PREFETCH_DISTANCE)].iter().copied().for_each(prefetch);
        }
        for at in 0..length.min(CAPACITY) {
            if IS_LARGE {
                prefetch(starts.0[at + PREFETCH_DISTANCE]);
            }
            // SAFETY: the layout made the start of a set of this depth, in a table that we borrow.
            let set = unsafe { &mut *table.add(starts.0[at] as usize).cast::<[u32; DEPTH]>() };
            unit.touch(set, &tags.0[at], &mut self.found.0[at]);
        }
    }

    /// Shows the first level's `misses` to the prefetcher, and lists those that it had `foreseen`.
    #[inline(always)]
    pub fn foresee(&mut self, avx2: Avx2, streams: &mut Streams, misses: &List, foreseen: &mut List) {
        let (rules, length) = (streams.rules, misses.length.min(CAPACITY));
        misses.derive(
            avx2,
            &mut self.columns,
            #[inline(always)]
            |keys| {
                let page = keys >> (rules.page_shift + 1);
                let is_low = (keys >> 1 & rules.longest_stride()).equals(avx2.splat(0));
                let neighbour = page - is_low.choose(avx2.splat(1), avx2.splat(u32::MAX));
                [(page * SPREAD) >> rules.slot_shift, (neighbour * SPREAD) >> rules.slot_shift]
            },
        );
        for at in 0..length {
            self.trails.0[at] = streams.extend(misses.keys.0[at] >> 1, [self.columns[0].0[at], self.columns[1].0[at]]);
        }
        let (keys, places) = (misses.keys.vectors(length), misses.places.vectors(length));
        let trails = self.trails.vectors(length);
        foreseen.select(
            length,
            #[inline(always)]
            |at| {
                let (keys, [last, before]) = (avx2.load(&keys[at]), avx2.halves(&trails[at]));
                let (step, earlier) = ((keys >> 1) - last, last - before);
                let beyond =
                    step.equals(earlier).choose(avx2.splat(rules.longest_stride() + 1), avx2.splat(rules.max_gap + 1));
                let (step, earlier) = (step.times_sign_of(step), earlier.times_sign_of(step));
                let follows = earlier.exceeds(avx2.splat(0)) & beyond.exceeds(step) & beyond.exceeds(earlier);
                (follows.bits(), keys, avx2.load(&places[at]))
            },
        );
    }
}

/// All ones for the keys that were not `found` within their side's ways.
#[inline(always)]
fn missed(keys: Lanes, found: Lanes, [data_ways, fetch_ways]: [u32; 2]) -> Lanes {
    (found & keys.by_side([(1 << data_ways) - 1, (1 << fetch_ways) - 1])).equals(keys.splat(0))
}
