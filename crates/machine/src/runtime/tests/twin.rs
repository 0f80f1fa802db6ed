//! The memory hierarchy as `docs/machines.md` words it.

use std::collections::{HashMap, VecDeque};

use crate::description::{Cache, Machine, Replacement, Tlb, WritePolicy};
use crate::runtime::{Misses, Record, Served};

#[derive(Clone, Copy, Default)]
struct Way {
    line: Option<u64>,
    dirty: bool,
    filled: u64,
    used: u64,
}

struct SlowCache {
    cache: Cache,
    sets: Vec<Vec<Way>>,
    now: u64,
    random: u16,
}

impl SlowCache {
    fn new(cache: Cache) -> Self {
        let sets = cache.size / u64::from(cache.line * cache.ways);
        Self { cache, sets: vec![vec![Way::default(); cache.ways as usize]; sets as usize], now: 0, random: 1 }
    }

    fn set(&mut self, line: u64) -> &mut [Way] {
        let index = line as usize % self.sets.len();
        &mut self.sets[index]
    }

    fn hits(&mut self, line: u64, dirty: bool) -> bool {
        self.now += 1;
        let now = self.now;
        let Some(way) = self.set(line).iter_mut().find(|way| way.line == Some(line)) else { return false };
        way.used = now;
        way.dirty |= dirty;
        true
    }

    /// Returns the victim if it was dirty.
    fn fill(&mut self, line: u64, dirty: bool) -> Option<u64> {
        let (now, random, replacement) = (self.now, self.random.reverse_bits(), self.cache.replacement);
        self.random =
            self.random << 1 | (self.random >> 15 ^ self.random >> 13 ^ self.random >> 12 ^ self.random >> 10) & 1;
        let mut set = self.set(line);
        let victim = match replacement {
            Replacement::Lru => set.iter_mut().min_by_key(|way| way.used).unwrap(),
            Replacement::Fifo => set.iter_mut().min_by_key(|way| way.filled).unwrap(),
            Replacement::Random => &mut set[(random as usize * set.len()) >> 16],
            // A tree of bits always points at the half that does not hold the latest use.
            Replacement::Plru => {
                let latest = |half: &[Way]| half.iter().map(|way| way.used).max();
                while set.len() > 1 {
                    let (left, right) = set.split_at_mut(set.len() / 2);
                    set = if latest(left) <= latest(right) { left } else { right };
                }
                &mut set[0]
            }
        };
        let old = std::mem::replace(victim, Way { line: Some(line), dirty, filled: now, used: now });
        old.line.filter(|_| old.dirty)
    }
}

/// A queue whose referenced heads go to the back if they get a second chance, or with ways, a cache of pages.
struct SlowTlb {
    tlb: Tlb,
    queue: VecDeque<(u64, bool)>,
    sets: Option<SlowCache>,
}

impl SlowTlb {
    fn new(tlb: Tlb) -> Self {
        let (size, replacement, write) = (tlb.entries.into(), Replacement::Lru, WritePolicy::Back);
        let cache = |ways| Cache { size, ways, line: 1, replacement, write, miss_penalty: 0, writeback_penalty: 0 };
        Self { tlb, queue: VecDeque::new(), sets: tlb.ways.map(cache).map(SlowCache::new) }
    }

    fn hits(&mut self, page: u64) -> bool {
        if let Some(sets) = &mut self.sets {
            let hits = sets.hits(page, false);
            if !hits {
                sets.fill(page, false);
            }
            return hits;
        }
        if let Some(entry) = self.queue.iter_mut().find(|entry| entry.0 == page) {
            entry.1 = true;
            return true;
        }
        while self.queue.len() == self.tlb.entries as usize {
            if let Some((spared, true)) = self.queue.pop_front()
                && self.tlb.second_chance
            {
                self.queue.push_back((spared, false));
            }
        }
        self.queue.push_back((page, true));
        false
    }
}

struct SlowSide {
    cache: Option<SlowCache>,
    tlb: Option<SlowTlb>,
    last_lines: HashMap<u64, u64>,
}

pub struct Twin {
    machine: Machine,
    line_size: u64,
    tracks_writes: bool,
    /// Every access misses the first level.
    pub only_misses: bool,
    classes: u64,
    /// Data, then instructions.
    sides: [SlowSide; 2],
    outer: Vec<SlowCache>,
    l2tlb: Option<SlowTlb>,
    /// By slot, the last line and the one before.
    trails: HashMap<u32, (i64, i64)>,
}

impl Twin {
    pub fn new(machine: &Machine) -> Self {
        let sides = [(machine.l1d, machine.dtlb), (machine.l1i, machine.itlb)].map(|(cache, tlb)| SlowSide {
            cache: cache.map(SlowCache::new),
            tlb: tlb.map(SlowTlb::new),
            last_lines: HashMap::new(),
        });
        let tlbs = [machine.dtlb, machine.itlb, machine.l2tlb];
        let is_large = machine.out_of_order.is_some()
            || machine.prefetcher.is_some()
            || tlbs.iter().flatten().any(|tlb| tlb.ways.is_some());
        let minds_writes = |cache: &Cache| cache.write == WritePolicy::Through || cache.writeback_penalty > 0;
        let is_few = |classes: &u64| {
            sides.iter().filter_map(|side| side.cache.as_ref()).all(|cache| *classes <= cache.sets.len() as u64)
                && tlbs[..2].iter().flatten().all(|tlb| *classes <= tlb.entries.into())
        };
        Self {
            machine: machine.clone(),
            line_size: machine.l1d.or(machine.l1i).map_or(64, |cache| cache.line.into()),
            tracks_writes: !is_large || machine.l1d.iter().chain(&machine.outer).any(minds_writes),
            only_misses: false,
            classes: [64, 32, 16, 8, 4, 2, 1].into_iter().find(is_few).unwrap(),
            sides,
            outer: machine.outer.iter().copied().map(SlowCache::new).collect(),
            l2tlb: machine.l2tlb.map(SlowTlb::new),
            trails: HashMap::new(),
        }
    }

    pub fn access(&mut self, address: u64, kind: u64, misses: &mut Misses) -> Served {
        let (line, side) = (address / self.line_size, &mut self.sides[usize::from(kind == Record::FETCH)]);
        let mut served = Served::HIT;
        let is_repeat = side.last_lines.insert(line % self.classes, line) == Some(line) && !self.only_misses;
        if let Some(first) = side.tlb.as_mut().filter(|tlb| tlb.sets.is_none() || !is_repeat) {
            let walks = std::iter::once(first).chain(&mut self.l2tlb).all(|level| {
                let missed = !level.hits(address / 4096);
                served.tlb_cycles += if missed { level.tlb.miss_penalty as u16 } else { 0 };
                missed
            });
            misses.tlb += u64::from(walks);
        }
        let (mut penalties, mut writebacks) = (vec![], 0);
        let write = kind == Record::STORE && self.tracks_writes && !self.only_misses;
        if let Some(first) = &mut side.cache {
            if write && first.cache.write == WritePolicy::Through {
                misses.first_level += u64::from(!first.hits(line, false));
                write_back(&mut self.outer, line);
            } else if self.only_misses || !first.hits(line, write) {
                misses.first_level += 1;
                let victim = first.fill(line, write);
                penalties.push(first.cache.miss_penalty);
                writebacks = read(&mut self.outer, line, &mut penalties);
                if let Some(victim) = victim {
                    writebacks += first.cache.writeback_penalty;
                    write_back(&mut self.outer, victim);
                }
            }
        }
        let from_memory = penalties.len() > self.outer.len();
        served.level = if from_memory { Served::MEMORY } else { penalties.len() as u8 };
        served.prefetched = !penalties.is_empty() && self.foresees(line) && penalties.len() > 1;
        if served.prefetched {
            penalties.truncate(1);
        } else if from_memory {
            misses.last_level += 1;
            penalties.push(self.machine.memory_latency);
        }
        let latency = u32::from(served.tlb_cycles) + penalties.iter().sum::<u32>();
        served.stall = writebacks + self.stall(kind, latency, from_memory);
        misses.cycles += u64::from(served.stall);
        served
    }

    fn stall(&self, kind: u64, latency: u32, from_memory: bool) -> u32 {
        let Some(core) = &self.machine.out_of_order else { return latency };
        let hidden = [core.window / core.dispatch_width, latency, 0][kind as usize];
        let bytes = if from_memory { self.line_size as u32 } else { 0 };
        let suffices = |stall: &u32| {
            stall + hidden >= latency
                && stall * core.outstanding_misses >= latency
                && stall * core.memory_bytes_per_cycle >= bytes
        };
        (0..).find(suffices).unwrap()
    }

    fn foresees(&mut self, line: u64) -> bool {
        let Some(prefetcher) = self.machine.prefetcher else { return false };
        let (line, half_page) = (i64::from(line as u32), 2048 / self.line_size as i64);
        let slot = |line: i64| {
            let hash = (line.div_euclid(2 * half_page) as u32).wrapping_mul(0x9e37_79b9);
            ((u64::from(hash) * u64::from(prefetcher.streams)) >> 32) as u32
        };
        let trail = |line| self.trails.get(&slot(line)).copied().unwrap_or_default();
        let across = if line / half_page % 2 == 0 { line - half_page } else { line + half_page };
        let step = |from: i64, to: i64| i64::from((to - from) as i32);
        let (last, before) = if step(trail(line).0, line).abs() <= half_page { trail(line) } else { trail(across) };
        self.trails.insert(slot(line), (line, last));
        let steps = [step(last, line), step(before, last)];
        let longest = if steps[0] == steps[1] { half_page } else { prefetcher.max_gap.into() };
        steps[0] * steps[1] > 0 && steps.iter().all(|step| step.abs() <= longest)
    }
}

/// Lists the penalties of the levels that miss, and returns those of their dirty victims.
fn read(levels: &mut [SlowCache], line: u64, penalties: &mut Vec<u32>) -> u32 {
    let [level, further @ ..] = levels else { return 0 };
    if level.hits(line, false) {
        return 0;
    }
    penalties.push(level.cache.miss_penalty);
    let victim = level.fill(line, false).inspect(|&victim| write_back(further, victim));
    victim.map_or(0, |_| level.cache.writeback_penalty) + read(further, line, penalties)
}

fn write_back(levels: &mut [SlowCache], line: u64) {
    let [level, further @ ..] = levels else { return };
    if level.cache.write == WritePolicy::Through {
        level.hits(line, false);
        write_back(further, line);
    } else if !level.hits(line, true)
        && let Some(victim) = level.fill(line, true)
    {
        write_back(further, victim);
    }
}
