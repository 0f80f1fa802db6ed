//! The stages, and the queues between them. Micro-ops go by their index in program order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use whyslow_critpath::{Categories, Category};
use whyslow_machine::{Machine, OutOfOrder};

use super::decode::Uop;
use super::memory::Memory;

/// What the pipeline knows of a micro-op that it has dispatched.
#[derive(Clone, Default)]
struct Entry {
    /// Inputs whose time is not known yet, and the latest of those that is.
    awaited: usize,
    ready: u64,
    consumers: Vec<usize>,
    /// The loads that take their data from this store.
    readers: Vec<usize>,
    issued: Option<u64>,
    result: Option<u64>,
    /// When a store's line is in the cache.
    writable: Option<u64>,
}

struct Pipeline<'a> {
    core: OutOfOrder,
    uops: &'a [Uop],
    now: u64,
    entries: Vec<Entry>,

    /// The next to fetch, and when fetch can go on. Behind a mispredicted branch, that is not known at first.
    fetched: usize,
    fetch_resumes: Option<u64>,
    is_line_fetched: bool,
    /// The aligned block that this cycle fetches from.
    fetch_block: Option<u64>,
    /// Instructions between fetch and dispatch, and the most there can be.
    fetch_queue: u32,
    fetch_queue_size: u32,

    reorder_buffer: VecDeque<usize>,
    slots_in_use: u32,
    loads_in_flight: u32,
    store_queue: VecDeque<usize>,
    /// The slots that have gone through, of a micro-op that takes more than one cycle's.
    partly_dispatched: u32,
    partly_committed: u32,

    /// By the cycle in which they can issue, and by that in which they look for their line.
    sleeping: BTreeSet<(u64, usize)>,
    lookups: BTreeSet<(u64, usize)>,
    /// By the ports that they can use.
    ready: BTreeMap<u32, BTreeSet<usize>>,
    /// Each port's bit and when it is free. Those that the fewest classes can use come first, and are tried first.
    ports: Vec<(u32, u64)>,
    memory: Memory,
    commits: Vec<u64>,
}

/// The cycle in which each micro-op commits.
pub fn run(machine: &Machine, uops: &[Uop], ideal: Categories) -> Vec<u64> {
    let described = machine.out_of_order.as_ref().unwrap();
    let mut core = described.clone();
    if ideal.contains(Category::Bw) {
        [core.fetch_width, core.taken_branches, core.dispatch_width, core.commit_width] = [u32::MAX; 4];
    }
    if ideal.contains(Category::Win) {
        [core.window, core.load_queue, core.store_queue] =
            [core.window, core.load_queue, core.store_queue].map(|size| 20 * size);
    }
    let mut ports: Vec<_> = (0..core.ports.len()).map(|port| (1 << port, 0)).collect();
    ports.sort_by_key(|port| core.timings.iter().filter(|timing| timing.ports & port.0 != 0).count());
    let mut pipeline = Pipeline {
        core,
        uops,
        now: 0,
        entries: Vec::with_capacity(uops.len()),
        fetched: 0,
        fetch_resumes: Some(0),
        is_line_fetched: false,
        fetch_block: None,
        fetch_queue: 0,
        // The description has no such key. Two groups keep dispatch fed, and hide little of a miss.
        fetch_queue_size: 2 * described.fetch_width.max(described.dispatch_width),
        reorder_buffer: VecDeque::new(),
        slots_in_use: 0,
        loads_in_flight: 0,
        store_queue: VecDeque::new(),
        partly_dispatched: 0,
        partly_committed: 0,
        sleeping: BTreeSet::new(),
        lookups: BTreeSet::new(),
        ready: BTreeMap::new(),
        ports,
        memory: Memory::new(machine),
        commits: Vec::with_capacity(uops.len()),
    };
    while pipeline.commits.len() < uops.len() {
        pipeline.cycle();
        assert!(pipeline.now < pipeline.commits.last().unwrap_or(&0) + 1_000_000, "the pipeline is stuck");
    }
    pipeline.commits
}

fn pop_due(timers: &mut BTreeSet<(u64, usize)>, now: u64) -> Option<usize> {
    timers.first().filter(|timer| timer.0 <= now)?;
    timers.pop_first().map(|timer| timer.1)
}

/// Moves what `width` allows of the `slots` through a stage. Returns whether all are through.
fn pass(slots: u32, through: &mut u32, width: &mut u32) -> bool {
    let moved = (slots - *through).min(*width);
    (*through, *width) = (*through + moved, *width - moved);
    *through == slots && std::mem::take(through) == slots
}

impl Pipeline<'_> {
    fn cycle(&mut self) {
        // What takes no time lets its consumers start in the same cycle.
        while self.issue() | self.access_cache() {}
        self.commit();
        let OutOfOrder { mut fetch_width, mut taken_branches, mut dispatch_width, .. } = self.core;
        while self.fetch(&mut fetch_width, &mut taken_branches) | self.dispatch(&mut dispatch_width) {}
        (self.now, self.fetch_block) = (self.now + 1, None);
    }

    /// Fetches one micro-op, if it can.
    fn fetch(&mut self, width: &mut u32, taken_branches: &mut u32) -> bool {
        let can_fetch = *taken_branches > 0 && self.fetch_resumes.is_some_and(|time| time <= self.now);
        let Some(uop) = self.uops.get(self.fetched).filter(|_| can_fetch) else { return false };
        if uop.starts_instruction {
            let is_elsewhere = *self.fetch_block.get_or_insert(uop.fetch_block) != uop.fetch_block;
            if is_elsewhere || *width == 0 || self.fetch_queue == self.fetch_queue_size {
                return false;
            }
            if uop.fetch_stall > 0 && !self.is_line_fetched {
                (self.fetch_resumes, self.is_line_fetched) = (Some(self.now + uop.fetch_stall), true);
                return false;
            }
            (*width, self.fetch_queue, self.is_line_fetched) = (*width - 1, self.fetch_queue + 1, false);
        }
        *taken_branches -= u32::from(uop.taken);
        if uop.recovery.is_some() {
            self.fetch_resumes = None;
        } else if uop.calls_or_returns && self.core.call_bubble > 0 {
            self.fetch_resumes = Some(self.now + 1 + u64::from(self.core.call_bubble));
        }
        self.fetched += 1;
        true
    }

    /// Dispatches one micro-op, if it can.
    fn dispatch(&mut self, width: &mut u32) -> bool {
        let id = self.entries.len();
        let Some(uop) = self.uops[..self.fetched].get(id) else { return false };
        let has_room = self.slots_in_use + uop.slots <= self.core.window
            && !(uop.loads && self.loads_in_flight == self.core.load_queue)
            && !(uop.stores && self.store_queue.len() == self.core.store_queue as usize);
        if !has_room || !pass(uop.slots, &mut self.partly_dispatched, width) {
            return false;
        }
        self.fetch_queue -= u32::from(uop.starts_instruction);
        self.reorder_buffer.push_back(id);
        self.slots_in_use += uop.slots;
        self.loads_in_flight += u32::from(uop.loads);
        self.store_queue.extend(uop.stores.then_some(id));

        let store = uop.forwarded.map(|(store, _)| store).filter(|&store| self.entries[store].issued.is_none());
        store.into_iter().for_each(|store| self.entries[store].readers.push(id));
        self.entries.push(Entry { awaited: uop.producers.len() + store.iter().len() + 1, ..Entry::default() });
        for &producer in &uop.producers {
            match self.wakes(producer) {
                Some(time) => self.supply(id, time),
                None => self.entries[producer].consumers.push(id),
            }
        }
        self.supply(id, self.now + 1);
        true
    }

    /// When the consumers of a micro-op can issue, if that is known.
    fn wakes(&self, id: usize) -> Option<u64> {
        let (issued, result) = (self.entries[id].issued?, self.entries[id].result?);
        // What takes no time is not woken through the scheduler.
        Some(if result == issued { result } else { result.max(issued + u64::from(self.core.wake_up)) })
    }

    fn supply(&mut self, id: usize, time: u64) {
        let entry = &mut self.entries[id];
        (entry.awaited, entry.ready) = (entry.awaited - 1, entry.ready.max(time));
        if entry.awaited == 0 {
            self.sleeping.insert((entry.ready, id));
        }
    }

    /// Issues the oldest micro-op that is ready and finds a port.
    fn issue(&mut self) -> bool {
        while let Some(id) = pop_due(&mut self.sleeping, self.now) {
            self.ready.entry(self.uops[id].ports).or_default().insert(id);
        }
        let now = self.now;
        let free = self.ports.iter().filter(|port| port.1 <= now).fold(0, |free, port| free | port.0);
        let queues =
            self.ready.iter_mut().filter(|(ports, queue)| !queue.is_empty() && (**ports == 0 || **ports & free != 0));
        let oldest = queues.map(|(_, queue)| queue).min_by_key(|queue| queue.first().copied());
        let Some(id) = oldest.and_then(BTreeSet::pop_first) else { return false };
        let uop = &self.uops[id];
        if let Some(port) = self.ports.iter_mut().find(|port| port.0 & uop.ports & free != 0) {
            port.1 = now + uop.interval;
        }
        self.entries[id].issued = Some(now);
        for load in std::mem::take(&mut self.entries[id].readers) {
            self.supply(load, now);
        }
        let forwarded = uop.forwarded.filter(|(store, _)| self.store_queue.binary_search(store).is_ok());
        let translated = self.memory.translate(uop.walk, now);
        let looked_up = translated + uop.latency;
        match forwarded {
            Some((store, latency)) => {
                let data = self.entries[store].issued.unwrap();
                self.finish(id, (data + latency).max(translated + latency.min(uop.latency)));
            }
            None if !uop.loads => self.finish(id, now + uop.latency),
            None => {}
        }
        if uop.loads || uop.stores || uop.fill.is_some() {
            self.lookups.insert((looked_up, id));
        }
        true
    }

    fn access_cache(&mut self) -> bool {
        let mut served = Vec::new();
        while let Some(id) = pop_due(&mut self.lookups, self.now) {
            let arrival = self.uops[id].fill.map_or(Some(0), |fill| self.memory.request(fill, id));
            served.extend(arrival.map(|arrival| (id, arrival.max(self.now))));
        }
        served.extend(self.memory.step(self.now));
        for &(id, arrival) in &served {
            self.entries[id].writable = Some(arrival);
            if self.entries[id].result.is_none() {
                self.finish(id, arrival);
            }
        }
        !served.is_empty()
    }

    fn finish(&mut self, id: usize, result: u64) {
        self.entries[id].result = Some(result);
        let time = self.wakes(id).unwrap();
        for consumer in std::mem::take(&mut self.entries[id].consumers) {
            self.supply(consumer, time);
        }
        if let Some(recovery) = self.uops[id].recovery {
            self.fetch_resumes = Some(result + recovery);
        }
    }

    fn commit(&mut self) {
        let (mut width, now) = (self.core.commit_width, self.now);
        let has_come = |time: Option<u64>| time.is_some_and(|time| time <= now);
        while let Some(&id) = self.reorder_buffer.front() {
            let uop = &self.uops[id];
            let fused = (id + 1..self.entries.len()).take_while(|&next| self.uops[next].slots == 0);
            let is_done = fused.chain([id]).all(|part| has_come(self.entries[part].result));
            if !is_done || !pass(uop.slots, &mut self.partly_committed, &mut width) {
                break;
            }
            self.reorder_buffer.pop_front();
            self.slots_in_use -= uop.slots;
            self.loads_in_flight -= u32::from(uop.loads);
            self.commits.push(now);
        }
        let can_leave = |store: &mut usize| *store < self.commits.len() && has_come(self.entries[*store].writable);
        while self.store_queue.pop_front_if(can_leave).is_some() {}
    }
}
