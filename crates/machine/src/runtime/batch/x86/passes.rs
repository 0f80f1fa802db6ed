//! The LRU caches and TLBs behind the first level, modelled one at a time over a whole batch of its misses.
//!
//! No pass branches on what it finds. Each hands the accesses that it could not settle to the next as a dense list.

use std::arch::x86_64::*;
use std::io;

use super::lanes::Avx2;
use super::lists::{CAPACITY, Column, List};
use super::lookups::Scratch;
use super::units::{Avx512, MAX_DEPTH, Unit};
use crate::description::{Cache, Machine, Replacement, Tlb};
use crate::runtime::batch::{Record, SPAN};
use crate::runtime::line_map::PAGE_SHIFT;
use crate::runtime::memory::line_shift;
use crate::runtime::prefetcher::Streams;
use crate::runtime::sets::{self, Key, Sets, Shape};
use crate::runtime::stalls::{CACHE_MISS, FORESEEN, Misses, Outcome, Served, Stalls, TLB_MISS};
use crate::runtime::tlb_sets::TlbSets;

/// Fewer records go faster one by one.
pub const FEWEST_FOR_PASSES: usize = 16;

#[derive(Clone, Copy)]
pub enum Host {
    Avx2(Avx2),
    Avx512(Avx512),
}

impl Host {
    /// Those that the host has, from the widest.
    pub fn available() -> impl Iterator<Item = Self> {
        Avx512::detect().map(Self::Avx512).into_iter().chain(Avx2::detect().map(Self::Avx2))
    }
}

impl Record {
    #[inline(always)]
    fn key(self, shift: u32) -> Key {
        sets::key((self.address % SPAN) >> shift, self.site & Self::FETCH != 0)
    }
}

pub struct Passes {
    unit: Host,
    line_shift: u32,
    outer: Vec<Sets>,
    tlbs: Option<TlbSets>,
    streams: Option<Streams>,
    stalls: Box<Stalls>,
    work: Box<Work>,
}

#[derive(Default)]
struct Work {
    /// Every record. The places in all lists and in `outcomes` are the records'.
    all: List,
    outcomes: Column,
    lists: [List; 2],
    scratch: Scratch,
}

impl Passes {
    /// `None` if the machine is not of the kind that the passes model.
    pub fn new(machine: &Machine, unit: Host) -> io::Result<Option<Box<Self>>> {
        let line_shift = line_shift(machine);
        let fits = |ways: u32| ways as usize <= MAX_DEPTH;
        let cache_fits = |cache: &Cache| cache.replacement == Replacement::Lru && fits(cache.ways);
        let tlb_fits = |tlb: &Tlb| tlb.ways.is_some_and(fits);
        if SPAN >> line_shift > 1 << (Key::BITS - 1)
            || !machine.outer.iter().all(cache_fits)
            || ![machine.dtlb, machine.itlb, machine.l2tlb].iter().flatten().all(tlb_fits)
            || machine.dtlb.is_some() != machine.itlb.is_some()
        {
            return Ok(None);
        }
        let sets = |cache: &Cache| Sets::shared(Shape { sets: cache.sets(), ways: cache.ways });
        Ok(Some(Box::new(Self {
            unit,
            line_shift,
            outer: machine.outer.iter().map(sets).collect::<io::Result<_>>()?,
            tlbs: machine.dtlb.map(|_| TlbSets::new(machine)).transpose()?,
            streams: machine.prefetcher.map(|prefetcher| Streams::new(prefetcher, line_shift)),
            stalls: Stalls::new(machine),
            work: Box::default(),
        })))
    }

    pub fn access(&mut self, record: Record, misses: &mut Misses) -> Served {
        let (line, page) = (record.key(self.line_shift), record.key(PAGE_SHIFT));
        let further = self.outer.iter_mut().map(|level| level.touch(line)).take_while(|hit| !hit).count();
        let is_foreseen = self.streams.as_mut().is_some_and(|streams| streams.foresees(line >> 1));
        let outcome = record.kind() as Outcome
            + self.tlbs.as_mut().map_or(0, |tlbs| tlbs.translate(page))
            + CACHE_MISS * (1 + further as Outcome)
            + FORESEEN * Outcome::from(is_foreseen);
        self.stalls.charge(outcome, misses)
    }

    /// # Safety
    /// As for [`crate::runtime::BatchModel::drain`].
    pub unsafe fn drain(&mut self, records: &[Record]) -> u64 {
        let run = |records| match self.unit {
            // SAFETY: the unit proves the host's features, and the caller vouches for the sites.
            Host::Avx2(unit) => unsafe { self.run_avx2(unit, records) },
            // SAFETY: the unit proves the host's features, and the caller vouches for the sites.
            Host::Avx512(unit) => unsafe { self.run_avx512(unit, records) },
        };
        records.chunks(CAPACITY).map(run).sum()
    }

    /// # Safety
    /// As for [`crate::runtime::BatchModel::drain`].
    pub unsafe fn drain_watched(&mut self, records: &[Record], mut watch: impl FnMut(Record, &Misses)) -> u64 {
        let run = |records: &[Record]| {
            // SAFETY: the caller vouches for the sites.
            let stalls = unsafe { self.drain(records) };
            for (&outcome, &record) in self.work.outcomes.0.iter().zip(records) {
                watch(record, self.stalls.misses(outcome as Outcome + record.kind() as Outcome));
            }
            stalls
        };
        records.chunks(CAPACITY).map(run).sum()
    }

    #[target_feature(enable = "avx2,bmi1,popcnt")]
    unsafe fn run_avx2(&mut self, unit: Avx2, records: &[Record]) -> u64 {
        self.find_outcomes(unit, records);
        // SAFETY: the caller vouches for the sites.
        unsafe { charge(&self.stalls, &self.work.outcomes, records) }
    }

    #[target_feature(enable = "avx512vl,avx512dq,avx512bw,bmi1,popcnt")]
    unsafe fn run_avx512(&mut self, unit: Avx512, records: &[Record]) -> u64 {
        self.find_outcomes(unit, records);
        // SAFETY: the caller vouches for the sites.
        unsafe { charge(&self.stalls, &self.work.outcomes, records) }
    }

    #[inline(always)]
    fn find_outcomes(&mut self, unit: impl Unit, records: &[Record]) {
        let Work { all, outcomes, lists: [list, next], scratch } = &mut *self.work;
        let (avx2, length) = (unit.avx2(), records.len());
        let (whole, rest) = records.as_chunks();
        for (keys, records) in all.keys.vectors_mut(length).iter_mut().zip(whole) {
            avx2.keys(records, self.line_shift).store(keys);
        }
        for (key, record) in all.keys.0[length - rest.len()..].iter_mut().zip(rest) {
            *key = record.key(self.line_shift);
        }
        for (at, (places, outcomes)) in
            all.places.vectors_mut(length).iter_mut().zip(outcomes.vectors_mut(length)).enumerate()
        {
            avx2.places(at).store(places);
            avx2.splat(CACHE_MISS.into()).store(outcomes);
        }
        all.length = length;

        if let Some(streams) = &mut self.streams {
            scratch.foresee(avx2, streams, all, next);
            note(next, FORESEEN, outcomes);
        }
        let (mut list, mut next) = (list, next);
        if let Some(TlbSets { first, second }) = &mut self.tlbs {
            // A lookup waits for the last one in its set, and a repeat of the page before changes nothing.
            let (keys, page_shift, mut last) = (all.keys.vectors(length), PAGE_SHIFT - self.line_shift, avx2.splat(!0));
            list.select(
                length,
                #[inline(always)]
                |at| {
                    let keys = avx2.load(&keys[at]);
                    let pages = keys >> page_shift & !1 | keys & 1;
                    let before = pages.shifted_in(std::mem::replace(&mut last, pages));
                    (!pages.equals(before).bits(), pages, avx2.places(at))
                },
            );
            for level in std::iter::once(first).chain(second) {
                scratch.list_misses(unit, level, list, next);
                note(next, TLB_MISS, outcomes);
                (list, next) = (next, list);
            }
        }
        list = all;
        for level in &mut self.outer {
            scratch.list_misses(unit, level, list, next);
            note(next, CACHE_MISS, outcomes);
            (list, next) = (next, list);
        }
    }
}

/// Adds the outcomes to their records' sites, and returns the stall cycles.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn charge(stalls: &Stalls, outcomes: &Column, records: &[Record]) -> u64 {
    // The sum of a site that misses again and again stays in a register, or each would wait for the last one's store.
    static MASKS: [[i64; 4]; 2] = [[0; 4], [-1; 4]];
    let (mut last_site, mut sum, mut total) = (std::ptr::null_mut(), _mm256_setzero_si256(), _mm256_setzero_si256());
    let masks = std::hint::black_box(&MASKS);
    for (&outcome, record) in outcomes.0.iter().zip(records) {
        let (site, misses) = (record.misses(), stalls.misses(outcome as Outcome + record.kind() as Outcome));
        let is_repeat = std::mem::replace(&mut last_site, site) == site;
        let stored = std::hint::select_unpredictable(is_repeat, masks.as_ptr().cast(), site.cast_const());
        // SAFETY: a `Misses` is as large as a vector, and the caller vouches for the site.
        unsafe {
            let misses = _mm256_loadu_si256(std::ptr::from_ref(misses).cast());
            let kept = _mm256_and_si256(sum, _mm256_loadu_si256(masks[usize::from(is_repeat)].as_ptr().cast()));
            sum = _mm256_add_epi64(kept, _mm256_add_epi64(misses, _mm256_loadu_si256(stored.cast())));
            _mm256_storeu_si256(site.cast(), sum);
            total = _mm256_add_epi64(total, misses);
        }
    }
    _mm256_extract_epi64::<3>(total) as u64
}

#[inline(always)]
fn note(list: &List, outcome: Outcome, outcomes: &mut Column) {
    for &place in &list.places.0[..list.length] {
        outcomes.0[place as usize] += u32::from(outcome);
    }
}
