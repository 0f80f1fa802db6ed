//! A hierarchy of LRU caches, modelled one level at a time over a whole batch.
//!
//! No pass branches on what it finds. Each hands the accesses that it could not settle to the next as a dense list.

use std::arch::x86_64::*;
use std::io;

use super::filter::Filter;
use super::lanes::{Avx2, LANES};
use super::lists::{CAPACITY, Column, List};
use super::lookups::{Scratch, missed};
use super::units::{Avx512, MAX_DEPTH, Unit};
use super::wide_filter;
use crate::description::{Cache, Machine, Replacement, Tlb};
use crate::runtime::batch::{Record, SPAN};
use crate::runtime::line_map::PAGE_SHIFT;
use crate::runtime::memory::{line_shift, tracks_writes};
use crate::runtime::prefetcher::Streams;
use crate::runtime::sets::{self, Key, Sets, Shape};
use crate::runtime::stalls::{CACHE_MISS, FORESEEN, Misses, Outcome, Served, Stalls, TLB_MISS};
use crate::runtime::tlb_sets::{TlbSets, recent_lines};

/// Fewer records go faster one by one.
pub const FEWEST_FOR_PASSES: usize = 32;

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
    fn key(self, line_shift: u32) -> Key {
        sets::key((self.address % SPAN) >> line_shift, self.site & Self::FETCH != 0)
    }
}

pub struct Passes {
    unit: Host,
    line_shift: u32,
    recent_lines: Filter,
    recent_pages: Filter,
    first: Option<Sets>,
    outer: Vec<Sets>,
    tlbs: Option<TlbSets>,
    streams: Option<Streams>,
    stalls: Box<Stalls>,
    work: Box<Work>,
}

#[derive(Default)]
struct Work {
    /// The records that passed the filter. The places in `lists` and `outcomes` are theirs.
    survivors: List,
    outcomes: Column,
    /// The survivors that passed the filter of pages.
    new_pages: List,
    lists: [List; 2],
    scratch: Scratch,
    wide: wide_filter::Scratch,
}

impl Passes {
    /// `None` if the machine is not of the kind that the passes model.
    pub fn new(machine: &Machine, unit: Host, only_misses: bool) -> io::Result<Option<Box<Self>>> {
        let (Some(l1d), Some(l1i)) = (machine.l1d, machine.l1i) else { return Ok(None) };
        let fits = |ways: u32| ways as usize <= MAX_DEPTH;
        let cache_fits = |cache: &Cache| cache.replacement == Replacement::Lru && fits(cache.ways);
        let tlb_fits = |tlb: &Tlb| tlb.ways.is_some_and(fits);
        let keys_fit = SPAN / u64::from(l1d.line) <= 1 << (Key::BITS - 1);
        if !only_misses && (tracks_writes(machine) || ![l1d, l1i].iter().all(cache_fits))
            || !keys_fit
            || !machine.outer.iter().all(cache_fits)
            || ![machine.dtlb, machine.itlb, machine.l2tlb].iter().flatten().all(tlb_fits)
            || machine.dtlb.is_some() != machine.itlb.is_some()
        {
            return Ok(None);
        }
        let shape = |cache: &Cache| Shape { sets: cache.sets(), ways: cache.ways };
        let tlb_sets = machine.dtlb.iter().chain(&machine.itlb).filter_map(|tlb| Some(tlb.entries / tlb.ways?));
        let line_shift = line_shift(machine);
        Ok(Some(Box::new(Self {
            unit,
            line_shift,
            recent_lines: Filter::new(recent_lines(machine)),
            recent_pages: Filter::new(tlb_sets.fold(wide_filter::STEP as u32 / 2, u32::min)),
            first: (!only_misses).then(|| Sets::split([shape(&l1d), shape(&l1i)])).transpose()?,
            outer: machine.outer.iter().map(|cache| Sets::shared(shape(cache))).collect::<io::Result<_>>()?,
            tlbs: machine.dtlb.map(|_| TlbSets::new(machine)).transpose()?,
            streams: machine.prefetcher.map(|prefetcher| Streams::new(prefetcher, line_shift)),
            stalls: Stalls::new(machine),
            work: Box::default(),
        })))
    }

    #[inline]
    pub fn access(&mut self, record: Record, misses: &mut Misses) -> Served {
        let key = record.key(self.line_shift);
        if self.first.is_some() && !self.recent_lines.passes(key) {
            return Served::HIT;
        }
        let outcome = record.kind() as Outcome + self.look_up(key);
        self.stalls.charge(outcome, misses)
    }

    fn look_up(&mut self, key: Key) -> Outcome {
        let (mut outcome, page) = (0, page_of(key, self.line_shift));
        if let Some(tlbs) = &mut self.tlbs
            && self.recent_pages.passes(page)
        {
            outcome += tlbs.translate(page);
        }
        if self.first.as_mut().is_none_or(|first| !first.touch(key)) {
            let further = self.outer.iter_mut().map(|level| level.touch(key)).take_while(|hit| !hit).count();
            outcome += CACHE_MISS * (1 + further as Outcome);
            if self.streams.as_mut().is_some_and(|streams| streams.foresees(key >> 1)) {
                outcome += FORESEEN;
            }
        }
        outcome
    }

    /// # Safety
    /// As for [`crate::runtime::BatchModel::drain`].
    pub unsafe fn drain(&mut self, records: &[Record]) -> u64 {
        let part = records.len().div_ceil(records.len().div_ceil(CAPACITY).max(1)).next_multiple_of(wide_filter::STEP);
        let run = |records| match self.unit {
            // SAFETY: the unit proves the host's features, and the caller vouches for the sites.
            Host::Avx2(unit) => unsafe { self.run_avx2(unit, records) },
            // SAFETY: likewise.
            Host::Avx512(unit) => unsafe { self.run_avx512(unit, records) },
        };
        records.chunks(part.max(1)).map(run).sum()
    }

    #[target_feature(enable = "avx2,bmi1,popcnt")]
    unsafe fn run_avx2(&mut self, unit: Avx2, records: &[Record]) -> u64 {
        self.filter(unit, records);
        // SAFETY: the caller vouches for the sites.
        unsafe { self.run(unit, records) }
    }

    #[target_feature(enable = "avx512vl,avx512dq,avx512cd,avx512vbmi,avx512vbmi2,gfni,bmi1,popcnt")]
    unsafe fn run_avx512(&mut self, unit: Avx512, records: &[Record]) -> u64 {
        if self.first.is_some() && self.line_shift == wide_filter::LINE_SHIFT {
            let Work { survivors, new_pages, wide, .. } = &mut *self.work;
            wide.filter_lines(&mut self.recent_lines, records, survivors);
            wide.filter_pages(&mut self.recent_pages, survivors.length, new_pages);
        } else {
            self.filter(unit.avx2(), records);
        }
        // SAFETY: the caller vouches for the sites.
        unsafe { self.run(unit, records) }
    }

    #[inline(always)]
    fn filter(&mut self, avx2: Avx2, records: &[Record]) {
        let Work { survivors, new_pages, scratch: Scratch { columns, .. }, .. } = &mut *self.work;
        let (whole, rest) = records.as_chunks();
        for (keys, records) in columns[0].vectors_mut(records.len()).iter_mut().zip(whole) {
            avx2.keys(records, self.line_shift).store(keys);
        }
        for (key, record) in columns[0].0[whole.len() * LANES..].iter_mut().zip(rest) {
            *key = record.key(self.line_shift);
        }
        if self.first.is_some() {
            self.recent_lines.run(avx2, columns, records.len(), survivors);
        } else {
            let keys = columns[0].vectors(records.len());
            survivors.select(
                records.len(),
                #[inline(always)]
                |at| (!0, avx2.load(&keys[at]), avx2.places(at)),
            );
        }
        let (length, page_shift) = (survivors.length, PAGE_SHIFT - self.line_shift);
        for (pages, keys) in columns[0].vectors_mut(length).iter_mut().zip(survivors.keys.vectors(length)) {
            let keys = avx2.load(keys);
            (keys >> page_shift & !1 | keys & 1).store(pages);
        }
        self.recent_pages.run(avx2, columns, length, new_pages);
    }

    #[inline(always)]
    unsafe fn run(&mut self, unit: impl Unit, records: &[Record]) -> u64 {
        let Work { survivors, outcomes, new_pages, lists: [list, next], scratch, .. } = &mut *self.work;
        let (avx2, mut list, mut next) = (unit.avx2(), list, next);
        let length = survivors.length;
        let keys = survivors.keys.vectors(length);

        let mut ways = [0; 2];
        if let Some(first) = &mut self.first {
            scratch.touch_all(unit, first, survivors);
            ways = first.layout.ways;
        }
        let found = scratch.found.vectors(length);
        let outcome_vectors = outcomes.vectors_mut(length);
        list.select(
            length,
            #[inline(always)]
            |at| {
                let keys = avx2.load(&keys[at]);
                let missed = missed(keys, avx2.load(&found[at]), ways);
                (missed & u32::from(CACHE_MISS)).store(&mut outcome_vectors[at]);
                (missed.bits(), keys, avx2.places(at))
            },
        );
        if let Some(streams) = &mut self.streams {
            scratch.foresee(avx2, streams, list, next);
            note(next, FORESEEN, outcomes);
        }
        for level in &mut self.outer {
            scratch.list_misses(unit, level, list, next);
            note(next, CACHE_MISS, outcomes);
            (list, next) = (next, list);
        }
        if let Some(TlbSets { first, second }) = &mut self.tlbs {
            list = new_pages;
            for level in std::iter::once(first).chain(second) {
                scratch.list_misses(unit, level, list, next);
                note(next, TLB_MISS, outcomes);
                (list, next) = (next, list);
            }
        }

        let (outcomes, places) = (outcomes.vectors(length), survivors.places.vectors(length));
        list.select(
            length,
            #[inline(always)]
            |at| {
                let outcomes = avx2.load(&outcomes[at]);
                (outcomes.exceeds(avx2.splat(0)).bits(), outcomes, avx2.load(&places[at]))
            },
        );
        // SAFETY: either unit has AVX2, and the caller vouches for the sites.
        unsafe { charge(&self.stalls, list, records) }
    }
}

/// Adds the outcomes that are the keys of `events` to their records' sites, and returns the stall cycles.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn charge(stalls: &Stalls, events: &List, records: &[Record]) -> u64 {
    // The sum of a site that misses again and again stays in a register, or each would wait for the last one's store.
    static MASKS: [[i64; 4]; 2] = [[0; 4], [-1; 4]];
    let (mut last_site, mut sum, mut total) = (std::ptr::null_mut(), _mm256_setzero_si256(), _mm256_setzero_si256());
    let masks = std::hint::black_box(&MASKS);
    for (&outcome, &place) in events.keys.0[..events.length].iter().zip(&events.places.0) {
        let record = records[place as usize];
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

#[inline(always)]
fn page_of(line: Key, line_shift: u32) -> Key {
    line >> (PAGE_SHIFT - line_shift) & !1 | line & 1
}
