//! Checks the models against slow twins that search lists, and that are never spared an access.

use std::collections::VecDeque;

use fastrand::Rng;

use super::{MemoryModel, Misses, Predictor};
use crate::description::{self, Cache, Direction, Machine, Replacement, Tlb, WritePolicy};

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

/// A queue whose referenced heads go to the back, if they get a second chance.
struct SlowTlb {
    tlb: Tlb,
    queue: VecDeque<(u64, bool)>,
}

impl SlowTlb {
    fn hits(&mut self, page: u64) -> bool {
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
}

impl SlowSide {
    fn new(cache: Option<Cache>, tlb: Option<Tlb>) -> Self {
        Self { cache: cache.map(SlowCache::new), tlb: tlb.map(|tlb| SlowTlb { tlb, queue: VecDeque::new() }) }
    }

    fn access(&mut self, address: u64, write: bool, outer: &mut [SlowCache], memory_latency: u32) -> Misses {
        let mut misses = Misses::default();
        if let Some(tlb) = &mut self.tlb
            && !tlb.hits(address / 4096)
        {
            misses.tlb = 1;
            misses.cycles = tlb.tlb.miss_penalty.into();
        }
        let Some(first) = &mut self.cache else { return misses };
        let line = address / u64::from(first.cache.line);
        if write && first.cache.write == WritePolicy::Through {
            misses.first_level = u64::from(!first.hits(line, false));
            write_back(outer, line);
        } else if !first.hits(line, write) {
            misses.first_level = 1;
            let victim = first.fill(line, write);
            misses.cycles += stall(&first.cache, victim);
            read(outer, line, memory_latency, &mut misses);
            if let Some(victim) = victim {
                write_back(outer, victim);
            }
        }
        misses
    }
}

fn stall(cache: &Cache, dirty_victim: Option<u64>) -> u64 {
    (cache.miss_penalty + dirty_victim.map_or(0, |_| cache.writeback_penalty)).into()
}

fn read(levels: &mut [SlowCache], line: u64, memory_latency: u32, misses: &mut Misses) {
    let [level, further @ ..] = levels else {
        misses.last_level = 1;
        misses.cycles += u64::from(memory_latency);
        return;
    };
    if !level.hits(line, false) {
        let victim = level.fill(line, false);
        misses.cycles += stall(&level.cache, victim);
        if let Some(victim) = victim {
            write_back(further, victim);
        }
        read(further, line, memory_latency, misses);
    }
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

fn random_cache(rng: &mut Rng, line: u32, max_set_bits: u32) -> Cache {
    let replacement = [Replacement::Lru, Replacement::Plru, Replacement::Fifo, Replacement::Random][rng.usize(..4)];
    let ways = if replacement == Replacement::Plru { 1 << rng.u32(..4) } else { rng.u32(1..=8) };
    Cache {
        size: u64::from(line * ways) << rng.u32(..=max_set_bits),
        ways,
        line,
        replacement,
        write: if rng.u8(..4) == 0 { WritePolicy::Through } else { WritePolicy::Back },
        miss_penalty: rng.u32(1..20),
        writeback_penalty: rng.u32(1..20),
    }
}

fn random_machine(rng: &mut Rng) -> Machine {
    let line = 16 << rng.u32(..5);
    let cache = |rng: &mut Rng| (rng.u8(..5) > 0).then(|| random_cache(rng, line, 3));
    let tlb = |rng: &mut Rng| {
        (rng.u8(..3) > 0).then(|| Tlb {
            entries: rng.u32(1..10),
            miss_penalty: rng.u32(1..50),
            second_chance: rng.bool(),
            ways: None,
        })
    };
    let mut machine = Machine::load("rocket", &[]).unwrap();
    (machine.l1i, machine.l1d, machine.itlb, machine.dtlb) = (cache(rng), cache(rng), tlb(rng), tlb(rng));
    let levels = if machine.l1i.or(machine.l1d).is_some() { rng.u8(..3) } else { 0 };
    machine.outer = (0..levels).map(|_| random_cache(rng, line, 6)).collect();
    machine
}

#[test]
fn filtered_accesses_cost_what_the_slow_twin_says() {
    let (mut skipped, mut missed) = (0, 0);
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let machine = random_machine(&mut rng);
        let mut model = MemoryModel::new(&machine, true).unwrap();
        let mut data = SlowSide::new(machine.l1d, machine.dtlb);
        let mut fetch = SlowSide::new(machine.l1i, machine.itlb);
        let mut outer: Vec<_> = machine.outer.iter().copied().map(SlowCache::new).collect();
        let region = [0, 0x8000_0000, (1 << 38) - (1 << 16)][rng.usize(..3)];
        let mut recent = [region; 12];
        for step in 0..3000 {
            if rng.u8(..3) == 0 {
                recent[rng.usize(..recent.len())] = region + rng.u64(..1 << 16);
            }
            let (address, is_fetch) = (recent[rng.usize(..recent.len())], rng.u8(..3) == 0);
            let write = !is_fetch && rng.bool();
            let (side, map, threshold) = match (is_fetch, write) {
                (true, _) => (&mut fetch, model.fetch_map(), model.fetch_threshold()),
                (false, true) => (&mut data, model.data_map(), model.store_threshold()),
                (false, false) => (&mut data, model.data_map(), model.load_threshold()),
            };
            let mut misses = Misses::default();
            // SAFETY: the map covers every address below `1 << 38`.
            if map.is_some_and(|map| unsafe { *map.add((address >> model.line_shift()) as usize) } >= threshold) {
                skipped += 1;
            } else {
                let cycles =
                    if is_fetch { model.fetch(address, &mut misses) } else { model.data(address, write, &mut misses) };
                assert_eq!(u64::from(cycles), misses.cycles);
            }
            let expected = side.access(address, write, &mut outer, machine.memory_latency);
            assert_eq!(misses, expected, "seed {seed}, step {step}");
            missed += misses.first_level;
        }
    }
    assert!(skipped > 100_000 && missed > 100_000, "{skipped} skipped, {missed} missed");
}

#[test]
fn wild_addresses_cost_nothing() {
    let mut model = MemoryModel::new(&Machine::load("rocket", &[]).unwrap(), true).unwrap();
    let mut misses = Misses::default();
    for address in [1 << 38, 1 << 63, u64::MAX] {
        assert_eq!(model.data(address, true, &mut misses) + model.fetch(address, &mut misses), 0);
    }
    assert_eq!(misses, Misses::default());
}

#[test]
fn only_paged_programs_miss_the_tlb() {
    for paged in [false, true] {
        let mut model = MemoryModel::new(&Machine::load("rocket", &[]).unwrap(), paged).unwrap();
        let mut misses = Misses::default();
        model.data(0x1000, false, &mut misses);
        assert_eq!((misses.first_level, misses.tlb), (1, paged.into()));
    }
}

fn predictor(direction: Direction) -> Predictor {
    let shipped = Machine::load("rocket", &[]).unwrap().predictor;
    Predictor::new(description::Predictor { direction, btb_entries: 4, return_stack: 3, ..shipped }).unwrap()
}

/// The twin indexes one flat table as hardware does, shifting outcomes in from the top.
#[test]
fn counters_predict_what_a_flat_table_does() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let (index_bits, counter_bits, history_bits) = (rng.u8(8..=10), rng.u8(1..=2), rng.u8(..=8));
        let history_hash_bits = rng.u8(..=history_bits);
        let entries = 1 << index_bits;
        let mut model = predictor(Direction::Counters { entries, counter_bits, history_bits, history_hash_bits });
        let (mut table, mut history) = (vec![0i32; entries as usize], 0u32);
        let branches: Vec<_> = (0..60).map(|_| (2 * rng.u32(..1 << 14), rng.f32())).collect();
        for step in 0..2000 {
            let (address, bias) = branches[rng.usize(..branches.len())];
            let taken = rng.f32() < bias;
            // 221 / 256 is √3/2 rounded down.
            let product = (221 >> (8 - history_bits)) * history % (1 << history_bits);
            let dropped = history_bits - history_hash_bits;
            let hash = if dropped == 0 { history } else { product >> dropped };
            let word = address / 4;
            let index = (word % entries) ^ (word / entries % 4) ^ (hash << (index_bits - history_hash_bits));
            let counter = &mut table[index as usize];
            let foreseen = (*counter >= 1 << (counter_bits - 1)) == taken;
            *counter = (*counter + if taken { 1 } else { -1 }).clamp(0, (1 << counter_bits) - 1);
            history = (history + (u32::from(taken) << history_bits)) / 2;
            assert_eq!(model.branch(address.into(), rng.bool(), taken), foreseen, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn static_directions_learn_nothing() {
    let (mut not_taken, mut backward_taken) = (predictor(Direction::NotTaken), predictor(Direction::BackwardTaken));
    for _ in 0..3 {
        assert!(not_taken.branch(0, true, false) && !not_taken.branch(0, true, true));
        assert!(backward_taken.branch(0, true, true) && !backward_taken.branch(0, false, true));
    }
}

#[test]
fn the_btb_is_a_queue_of_jumps_and_their_last_targets() {
    let mut rng = Rng::with_seed(1);
    let mut model = predictor(Direction::NotTaken);
    let mut queue = VecDeque::new();
    for _ in 0..2000 {
        let (pc, target) = (rng.u64(..7), rng.u64(..2));
        let held = queue.iter_mut().find(|(held, _)| *held == pc).map(|(_, old)| std::mem::replace(old, target));
        if held.is_none() {
            queue.push_front((pc, target));
            queue.truncate(4);
        }
        if pc < 3 {
            assert_eq!(model.direct_jump(pc), held.is_some());
        } else {
            assert_eq!(model.indirect_jump(pc, target), held == Some(target));
        }
    }
}

#[test]
fn the_return_stack_forgets_the_oldest_calls() {
    let mut rng = Rng::with_seed(2);
    let mut model = predictor(Direction::NotTaken);
    let mut stack = VecDeque::new();
    // Returns outnumber calls, as after wrong paths, so the ring wraps around many times.
    for address in 1..5000 {
        if rng.u8(..5) < 2 {
            model.push_return(address.into());
            stack.push_front(address);
            stack.truncate(3);
        } else {
            assert_eq!(model.pop_return(), stack.pop_front().unwrap_or(0));
        }
    }
}

#[test]
fn only_an_empty_return_stack_leaves_returns_to_the_btb() {
    let mut model = predictor(Direction::NotTaken);
    assert_eq!([Some(8), Some(8), None].map(|btb_pc| model.return_to(0x100, btb_pc)), [false, true, false]);
    model.push_return(0x200);
    assert!(!model.return_to(0x100, Some(8)));
}

#[test]
fn a_settled_loop_loses_its_race_once_a_period() {
    let mut model =
        predictor(Direction::Counters { entries: 16, counter_bits: 1, history_bits: 4, history_hash_bits: 2 });
    for leaves_by_lower in [false, true, false] {
        let lost: Vec<_> = (1..=14).filter(|_| !model.race(10, 3, true)).collect();
        assert_eq!(lost, [7, 10, 13]);
        if leaves_by_lower {
            model.claim_word(8, false);
        } else {
            assert!(model.race(10, 3, false));
        }
    }
}

#[test]
fn the_upper_jump_of_a_word_hides_the_lower_one_once() {
    let mut model = predictor(Direction::NotTaken);
    let claims = [(8, false), (10, true), (12, false), (8, false), (8, false)];
    assert_eq!(claims.map(|(address, upper)| model.claim_word(address, upper)), [true, true, true, false, true]);
}
