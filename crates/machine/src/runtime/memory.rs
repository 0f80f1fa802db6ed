//! The TLBs and caches together: what an access costs.

mod coherence;

use std::io;
use std::ops::Range;

pub use self::coherence::Holding;
use super::batch::Record;
use super::cache::CacheState;
use super::line_map::{CACHED, DIRTY, Line, LineMap, PAGE_SHIFT, Placement, REFERENCED, SETTLED};
use super::prefetcher::Streams;
use super::raw::{RawSide, RawTlb};
use super::sets;
use super::stalls::{CACHE_MISS, FORESEEN, Misses, Outcome, Served, Stalls};
use super::tlb::TlbState;
use super::tlb_sets::{TlbSets, recent_lines};
use crate::description::{Cache, Machine, Replacement, Tlb, WritePolicy};

/// The grain of the maps on a machine that has TLBs but no cache.
const DEFAULT_LINE: u32 = 64;

/// The memory hierarchy of one core, indexed by virtual address.
///
/// Each side has a map of one byte per line. An access whose byte is at least the threshold for its kind changes no
/// state and costs nothing, so the caller may skip it.
pub struct MemoryModel {
    data: Option<Side>,
    fetch: Option<Side>,
    outer: Outer,
}

/// The first level, for data or for instructions.
struct Side {
    map: LineMap,
    cache: Option<CacheState>,
    tlb: Option<TlbState>,
    /// With a set-associative TLB, the [`recent_lines`]. Only they are marked [`REFERENCED`].
    recent: Box<[Line]>,
    /// What a store marks its line with.
    dirty: u8,
}

/// All that lies behind the first level. No level includes or excludes another.
struct Outer {
    levels: Vec<(LineMap, CacheState)>,
    memory_latency: u32,
    tlbs: TlbSets,
    streams: Option<Streams>,
    stalls: Box<Stalls>,
    line_shift: u32,
    is_plain: bool,
    /// The dirty line that the first level gave up last.
    written_back: Option<Line>,
}

pub(super) fn line_shift(machine: &Machine) -> u32 {
    machine.l1d.or(machine.l1i).map_or(DEFAULT_LINE, |cache| cache.line).ilog2()
}

/// Whether the machine has none of a large core's means against misses, so that each costs its whole penalty.
fn is_plain(machine: &Machine) -> bool {
    let has_ways = [machine.itlb, machine.dtlb, machine.l2tlb].iter().flatten().any(|tlb| tlb.ways.is_some());
    !has_ways && machine.prefetcher.is_none() && machine.out_of_order.is_none()
}

/// If not, a store does to the caches what a load does.
fn tracks_writes(machine: &Machine) -> bool {
    let mut caches = machine.l1d.iter().chain(&machine.outer);
    is_plain(machine) || caches.any(|cache| cache.write == WritePolicy::Through || cache.writeback_penalty > 0)
}

impl MemoryModel {
    /// TLBs take part only if the program is `paged`. Fails if the host refuses the address space for the maps.
    pub fn new(machine: &Machine, paged: bool) -> io::Result<Self> {
        Self::placed(machine, paged, [Placement::Moated, Placement::Low])
    }

    /// For a paged program whose code never reads the maps.
    pub fn unprobed(machine: &Machine) -> io::Result<Self> {
        Self::placed(machine, true, [Placement::Anywhere; 2])
    }

    fn placed(machine: &Machine, paged: bool, [data, fetch]: [Placement; 2]) -> io::Result<Self> {
        let line_shift = line_shift(machine);
        let level = |&cache: &Cache| {
            let map = LineMap::new(line_shift, Placement::Anywhere)?;
            let state = CacheState::new(cache, &map);
            Ok((map, state))
        };
        Ok(Self {
            data: Side::new(machine, machine.l1d, machine.dtlb.filter(|_| paged), data)?,
            fetch: Side::new(machine, machine.l1i, machine.itlb.filter(|_| paged), fetch)?,
            outer: Outer {
                levels: machine.outer.iter().map(level).collect::<io::Result<_>>()?,
                memory_latency: machine.memory_latency,
                tlbs: TlbSets::new(machine)?,
                streams: machine.prefetcher.map(|prefetcher| Streams::new(prefetcher, line_shift)),
                stalls: Stalls::new(machine),
                line_shift,
                is_plain: is_plain(machine),
                written_back: None,
            },
        })
    }

    pub fn line_shift(&self) -> u32 {
        self.outer.line_shift
    }

    /// Indexed by `address >> line_shift()`, with 64 KiB of zeros on both sides. Beyond those, on x86-64, the byte of
    /// any address within 2^47 of the space is unreadable. Absent if data never stalls.
    pub fn data_map(&self) -> Option<*const u8> {
        self.data.as_ref().map(|side| side.map.as_ptr())
    }

    /// As [`MemoryModel::data_map`], for instructions.
    pub fn fetch_map(&self) -> Option<*const u8> {
        self.fetch.as_ref().map(|side| side.map.as_ptr())
    }

    /// The state of the data side, if it is of the simple kind. Valid until the model moves.
    pub fn raw_data(&mut self) -> Option<RawSide> {
        self.data.as_mut()?.raw(&self.outer)
    }

    /// As [`MemoryModel::raw_data`], for instructions.
    pub fn raw_fetch(&mut self) -> Option<RawSide> {
        self.fetch.as_mut()?.raw(&self.outer)
    }

    #[inline]
    pub fn holds_data(&self, address: u64) -> bool {
        self.data
            .as_ref()
            .is_some_and(|side| side.map.line(address).is_some_and(|line| side.map.get(line) & CACHED != 0))
    }

    /// Makes the lines of `range` hit in the instruction cache without taking room there, or undoes that.
    pub fn pin_code(&mut self, range: Range<u64>, is_pinned: bool) {
        let (Some(side), shift) = (&mut self.fetch, self.outer.line_shift) else { return };
        for number in range.start >> shift..range.end.div_ceil(1 << shift) {
            if let Some(line) = side.map.line(number << shift) {
                side.map.update(line, !(CACHED | SETTLED), if is_pinned { CACHED | SETTLED } else { 0 });
            }
        }
    }

    pub fn load_threshold(&self) -> u8 {
        self.data.as_ref().map_or(0, |side| side.threshold(SETTLED))
    }

    pub fn store_threshold(&self) -> u8 {
        self.data.as_ref().map_or(0, |side| side.threshold(SETTLED | side.dirty))
    }

    pub fn fetch_threshold(&self) -> u8 {
        self.fetch.as_ref().map_or(0, |side| side.threshold(SETTLED))
    }

    /// Models a load or a store, adds what it met to `misses`, and returns its stall cycles.
    #[inline]
    pub fn data(&mut self, address: u64, write: bool, misses: &mut Misses) -> u32 {
        self.serve(address, if write { Record::STORE } else { Record::LOAD }, misses).stall
    }

    /// Models an instruction fetch, adds what it met to `misses`, and returns its stall cycles.
    #[inline]
    pub fn fetch(&mut self, address: u64, misses: &mut Misses) -> u32 {
        self.serve(address, Record::FETCH, misses).stall
    }

    /// Models an access of one of [`Record`]'s kinds, and adds what it met to `misses`.
    #[inline(always)]
    pub fn serve(&mut self, address: u64, kind: u64, misses: &mut Misses) -> Served {
        let side = if kind == Record::FETCH { &mut self.fetch } else { &mut self.data };
        side.as_mut().map_or(Served::HIT, |side| side.access::<true>(address, kind, &mut self.outer, misses))
    }

    /// As [`MemoryModel::serve`], for an access that bypasses the TLBs, as firmware's do.
    #[inline(always)]
    pub fn serve_untranslated(&mut self, address: u64, kind: u64, misses: &mut Misses) -> Served {
        let side = if kind == Record::FETCH { &mut self.fetch } else { &mut self.data };
        side.as_mut().map_or(Served::HIT, |side| side.access::<false>(address, kind, &mut self.outer, misses))
    }

    /// The bits that a line's byte has if an access of this kind changes nothing, for a caller that mixes translated
    /// accesses with others and so cannot use a threshold.
    pub fn settled_bits(&self, kind: u64, is_translated: bool) -> u8 {
        let bits = match kind {
            Record::FETCH => self.fetch_threshold(),
            Record::STORE => self.store_threshold(),
            _ => self.load_threshold(),
        };
        if is_translated { bits } else { bits & !REFERENCED }
    }

    /// As [`MemoryModel::serve`], for an access that is known to miss the first level. It bypasses that.
    pub(super) fn serve_miss(&mut self, address: u64, kind: u64, misses: &mut Misses) -> Served {
        let (side, outer) = (if kind == Record::FETCH { &mut self.fetch } else { &mut self.data }, &mut self.outer);
        let Some((line, side)) = side.as_mut().and_then(|side| Some((side.map.line(address)?, side))) else {
            return Served::HIT;
        };
        let outcome = side.translate(line, side.map.get(line), address, kind, outer) + outer.read(line, &mut 0);
        // The next miss of this line must reach the TLB again.
        if !side.recent.is_empty() {
            side.map.update(line, !REFERENCED, 0);
        }
        outer.stalls.charge(kind as Outcome + outcome, misses)
    }
}

impl Side {
    fn new(
        machine: &Machine,
        cache: Option<Cache>,
        tlb: Option<Tlb>,
        placement: Placement,
    ) -> io::Result<Option<Self>> {
        if cache.is_none() && tlb.is_none() {
            return Ok(None);
        }
        let map = LineMap::new(line_shift(machine), placement)?;
        let cache = cache.map(|cache| CacheState::new(cache, &map));
        let recent = vec![map.nowhere(); tlb.and_then(|tlb| tlb.ways).map_or(0, |_| recent_lines(machine) as usize)];
        let tlb = tlb.filter(|tlb| tlb.ways.is_none()).map(|tlb| TlbState::new(tlb, &map));
        // A store that hits and goes through to memory changes no more than a load does.
        let ends_in_memory =
            machine.outer.is_empty() && machine.l1d.is_some_and(|l1d| l1d.write == WritePolicy::Through);
        let dirty = if tracks_writes(machine) && !ends_in_memory { DIRTY } else { 0 };
        Ok(Some(Self { map, cache, tlb, recent: recent.into(), dirty }))
    }

    fn raw(&mut self, outer: &Outer) -> Option<RawSide> {
        let level = self.cache.as_mut()?;
        let cache = level.cache;
        let is_simple = cache.replacement == Replacement::Random && cache.write == WritePolicy::Back;
        (is_simple && outer.is_plain && outer.levels.is_empty()).then(|| RawSide {
            map: self.map.as_ptr(),
            nowhere: self.map.nowhere().number() as u64,
            lines_per_page: (1 << PAGE_SHIFT) / cache.line,
            ways: level.ways.as_mut_ptr().cast(),
            associativity: cache.ways,
            set_mask: level.set_mask as u32,
            fills: &raw mut level.fills,
            miss_cycles: cache.miss_penalty + outer.memory_latency,
            writeback_cycles: cache.writeback_penalty,
            tlb: self.tlb.as_mut().map(|tlb| RawTlb {
                pages: tlb.pages.as_mut_ptr().cast(),
                hand: &raw mut tlb.hand,
                description: tlb.tlb,
            }),
        })
    }

    fn threshold(&self, cache_bits: u8) -> u8 {
        let tlb_bits = if self.tlb.is_some() || !self.recent.is_empty() { REFERENCED } else { 0 };
        tlb_bits | self.cache.as_ref().map_or(0, |_| cache_bits)
    }

    /// Counts the levels of TLB that miss. `state` is the line's byte.
    #[inline(always)]
    fn translate(&mut self, line: Line, state: u8, address: u64, kind: u64, outer: &mut Outer) -> Outcome {
        let page = sets::key(address >> PAGE_SHIFT, kind == Record::FETCH);
        if state & REFERENCED != 0 {
            0
        } else if let Some(tlb) = &mut self.tlb {
            if tlb.reference(&mut self.map, line, state) { outer.tlbs.refill(page) } else { 0 }
        } else if self.recent.is_empty() {
            0
        } else {
            let class = line.number() & (self.recent.len() - 1);
            self.map.update(std::mem::replace(&mut self.recent[class], line), !REFERENCED, 0);
            self.map.update(line, !0, REFERENCED);
            outer.tlbs.translate(page)
        }
    }

    #[inline(always)]
    fn access<const TRANSLATED: bool>(
        &mut self,
        address: u64,
        kind: u64,
        outer: &mut Outer,
        misses: &mut Misses,
    ) -> Served {
        let Some(line) = self.map.line(address) else { return Served::HIT };
        let state = self.map.get(line);
        // The TLB goes first: its wide loads would wait for the cache's narrow stores to the same bytes.
        let mut outcome =
            kind as Outcome + if TRANSLATED { self.translate(line, state, address, kind, outer) } else { 0 };
        let mut writeback_cycles = 0;
        if let Some(level) = &mut self.cache {
            let dirty = if kind == Record::STORE { self.dirty } else { 0 };
            if kind == Record::STORE && level.cache.write == WritePolicy::Through {
                if state & CACHED == 0 {
                    misses.first_level += 1;
                } else {
                    level.hit(&mut self.map, line, state, 0);
                }
                outer.write(0, line);
            } else if state & CACHED == 0 {
                let (victim, was_dirty) = level.fill(&mut self.map, line, dirty);
                writeback_cycles = u32::from(was_dirty) * level.cache.writeback_penalty;
                outcome += outer.read(line, &mut writeback_cycles);
                if was_dirty {
                    outer.written_back = Some(victim);
                    outer.write(0, victim);
                }
            } else {
                level.hit(&mut self.map, line, state, dirty);
            }
        }
        misses.cycles += u64::from(writeback_cycles);
        let served = outer.stalls.charge(outcome, misses);
        Served { stall: served.stall + writeback_cycles, ..served }
    }
}

impl Outer {
    /// Brings in a line that the first level missed, and says what it met.
    #[inline(never)]
    fn read(&mut self, line: Line, writeback_cycles: &mut u32) -> Outcome {
        let is_foreseen = self.streams.as_mut().is_some_and(|streams| streams.foresees(line.number() as u32));
        let mut outcome = CACHE_MISS + if is_foreseen { FORESEEN } else { 0 };
        for depth in 0..self.levels.len() {
            let (map, level) = &mut self.levels[depth];
            let state = map.get(line);
            if state & CACHED != 0 {
                level.hit(map, line, state, 0);
                break;
            }
            let (victim, was_dirty) = level.fill(map, line, 0);
            outcome += CACHE_MISS;
            if was_dirty {
                *writeback_cycles += level.cache.writeback_penalty;
                self.write(depth + 1, victim);
            }
        }
        outcome
    }

    /// Passes a written line down from level `depth`. That happens behind the core's back and stalls nothing.
    #[inline(never)]
    fn write(&mut self, depth: usize, mut line: Line) {
        for (map, level) in &mut self.levels[depth..] {
            let state = map.get(line);
            match (level.cache.write, state & CACHED != 0) {
                (WritePolicy::Through, true) => level.hit(map, line, state, 0),
                (WritePolicy::Through, false) => {}
                (WritePolicy::Back, true) => return level.hit(map, line, state, DIRTY),
                (WritePolicy::Back, false) => match level.fill(map, line, DIRTY) {
                    (victim, true) => line = victim,
                    (_, false) => return,
                },
            }
        }
    }
}
