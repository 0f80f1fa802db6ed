//! The TLBs and caches together: what an access costs.

use std::io;

use super::cache::CacheState;
use super::line_map::{CACHED, DIRTY, Line, LineMap, PAGE_SHIFT, Placement, REFERENCED, SETTLED};
use super::raw::{RawSide, RawTlb};
use super::tlb::TlbState;
use crate::description::{Cache, Machine, Replacement, Tlb, WritePolicy};

/// The grain of the maps on a machine that has TLBs but no cache.
const DEFAULT_LINE: u32 = 64;

/// What the accesses of one place in the program have met.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Misses {
    pub first_level: u64,
    pub last_level: u64,
    pub tlb: u64,
    pub cycles: u64,
}

impl Misses {
    /// Its size in `u64`s.
    pub const SLOTS: u32 = (size_of::<Self>() / size_of::<u64>()) as u32;
}

/// The memory hierarchy of one core, indexed by virtual address. Stalls add up and never overlap.
///
/// Each side has a map of one byte per line. An access whose byte is at least the threshold for its kind changes no
/// state and costs nothing, so the caller may skip it.
pub struct MemoryModel {
    data: Option<Side>,
    fetch: Option<Side>,
    outer: Outer,
    line_shift: u32,
}

/// The first level, for data or for instructions.
struct Side {
    map: LineMap,
    cache: Option<CacheState>,
    tlb: Option<TlbState>,
}

/// All that lies behind the first level. No level includes or excludes another.
struct Outer {
    levels: Vec<(LineMap, CacheState)>,
    memory_latency: u32,
}

impl MemoryModel {
    /// TLBs take part only if the program is `paged`. Fails if the host refuses the address space for the maps.
    pub fn new(machine: &Machine, paged: bool) -> io::Result<Self> {
        let line_shift = machine.l1d.or(machine.l1i).map_or(DEFAULT_LINE, |cache| cache.line).ilog2();
        let level = |&cache: &Cache| {
            let map = LineMap::new(line_shift, Placement::Anywhere)?;
            let state = CacheState::new(cache, &map);
            Ok((map, state))
        };
        Ok(Self {
            data: Side::new(machine.l1d, machine.dtlb.filter(|_| paged), line_shift, Placement::Moated)?,
            fetch: Side::new(machine.l1i, machine.itlb.filter(|_| paged), line_shift, Placement::Low)?,
            outer: Outer {
                levels: machine.outer.iter().map(level).collect::<io::Result<_>>()?,
                memory_latency: machine.memory_latency,
            },
            line_shift,
        })
    }

    pub fn line_shift(&self) -> u32 {
        self.line_shift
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

    pub fn holds_data(&self, address: u64) -> bool {
        self.data
            .as_ref()
            .is_some_and(|side| side.map.line(address).is_some_and(|line| side.map.get(line) & CACHED != 0))
    }

    pub fn load_threshold(&self) -> u8 {
        self.data.as_ref().map_or(0, |side| side.threshold(SETTLED))
    }

    pub fn store_threshold(&self) -> u8 {
        self.data.as_ref().map_or(0, |side| side.threshold(SETTLED | DIRTY))
    }

    pub fn fetch_threshold(&self) -> u8 {
        self.fetch.as_ref().map_or(0, |side| side.threshold(SETTLED))
    }

    /// Models a load or a store, adds what it met to `misses`, and returns its stall cycles.
    #[inline]
    pub fn data(&mut self, address: u64, write: bool, misses: &mut Misses) -> u32 {
        self.data.as_mut().map_or(0, |side| side.access(address, write, &mut self.outer, misses))
    }

    /// Models an instruction fetch, adds what it met to `misses`, and returns its stall cycles.
    #[inline]
    pub fn fetch(&mut self, address: u64, misses: &mut Misses) -> u32 {
        self.fetch.as_mut().map_or(0, |side| side.access(address, false, &mut self.outer, misses))
    }
}

impl Side {
    fn new(cache: Option<Cache>, tlb: Option<Tlb>, line_shift: u32, placement: Placement) -> io::Result<Option<Self>> {
        if cache.is_none() && tlb.is_none() {
            return Ok(None);
        }
        let map = LineMap::new(line_shift, placement)?;
        let cache = cache.map(|cache| CacheState::new(cache, &map));
        let tlb = tlb.map(|tlb| TlbState::new(tlb, &map));
        Ok(Some(Self { map, cache, tlb }))
    }

    fn raw(&mut self, outer: &Outer) -> Option<RawSide> {
        let level = self.cache.as_mut()?;
        let cache = level.cache;
        let is_simple = cache.replacement == Replacement::Random && cache.write == WritePolicy::Back;
        (is_simple && outer.levels.is_empty()).then(|| RawSide {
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
        self.tlb.as_ref().map_or(0, |_| REFERENCED) | self.cache.as_ref().map_or(0, |_| cache_bits)
    }

    #[inline(always)]
    fn access(&mut self, address: u64, write: bool, outer: &mut Outer, misses: &mut Misses) -> u32 {
        let Some(line) = self.map.line(address) else { return 0 };
        let state = self.map.get(line);
        let mut cycles = 0;
        // The TLB goes first: its wide loads would wait for the cache's narrow stores to the same bytes.
        if state & REFERENCED == 0
            && let Some(tlb) = &mut self.tlb
            && tlb.reference(&mut self.map, line, state)
        {
            misses.tlb += 1;
            cycles = tlb.tlb.miss_penalty;
        }
        if let Some(level) = &mut self.cache {
            let dirty = if write { DIRTY } else { 0 };
            if write && level.cache.write == WritePolicy::Through {
                if state & CACHED == 0 {
                    misses.first_level += 1;
                } else {
                    level.hit(&mut self.map, line, state, 0);
                }
                outer.write(0, line);
            } else if state & CACHED == 0 {
                let (victim, was_dirty) = level.fill(&mut self.map, line, dirty);
                misses.first_level += 1;
                cycles += level.cache.miss_penalty + u32::from(was_dirty) * level.cache.writeback_penalty;
                if outer.levels.is_empty() {
                    misses.last_level += 1;
                    cycles += outer.memory_latency;
                } else {
                    cycles += outer.read(line, misses);
                    if was_dirty {
                        outer.write(0, victim);
                    }
                }
            } else {
                level.hit(&mut self.map, line, state, dirty);
            }
        }
        misses.cycles += u64::from(cycles);
        cycles
    }
}

impl Outer {
    /// The stall cycles of a line that the first level missed.
    #[inline(never)]
    fn read(&mut self, line: Line, misses: &mut Misses) -> u32 {
        let mut cycles = 0;
        for depth in 0..self.levels.len() {
            let (map, level) = &mut self.levels[depth];
            let state = map.get(line);
            if state & CACHED != 0 {
                level.hit(map, line, state, 0);
                return cycles;
            }
            let (victim, was_dirty) = level.fill(map, line, 0);
            cycles += level.cache.miss_penalty;
            if was_dirty {
                cycles += level.cache.writeback_penalty;
                self.write(depth + 1, victim);
            }
        }
        misses.last_level += 1;
        cycles + self.memory_latency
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
