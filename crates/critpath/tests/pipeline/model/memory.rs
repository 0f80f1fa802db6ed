//! The page walks, the miss slots and the memory bus.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use whyslow_machine::Machine;

use super::decode::Fill;

pub struct Memory {
    /// When each page walk that has started ends.
    walks: HashMap<usize, u64>,
    /// When each miss slot is free again.
    slots: Vec<u64>,
    /// The lines that wait for a slot, oldest first, and the micro-ops that wait for each.
    queue: BTreeMap<usize, (Fill, Vec<usize>)>,
    /// Of the lines that have had a slot.
    arrivals: HashMap<usize, u64>,
    cycles_per_line: u64,
    /// The ends of the turns that are booked on the bus.
    turns: BTreeSet<u64>,
    last_prefetch: u64,
}

impl Memory {
    pub fn new(machine: &Machine) -> Self {
        let core = machine.out_of_order.as_ref().unwrap();
        Self {
            walks: HashMap::new(),
            slots: vec![0; core.outstanding_misses as usize],
            queue: BTreeMap::new(),
            arrivals: HashMap::new(),
            cycles_per_line: machine.l1d.map_or(0, |cache| cache.line.div_ceil(core.memory_bytes_per_cycle).into()),
            turns: BTreeSet::new(),
            last_prefetch: 0,
        }
    }

    /// When the page is known. The first access to reach it starts the walk.
    pub fn translate(&mut self, walk: Option<(usize, u64)>, now: u64) -> u64 {
        walk.map_or(now, |(id, latency)| now.max(*self.walks.entry(id).or_insert(now + latency)))
    }

    /// When the line is there, if that is known yet. If not, [`Self::step`] will tell `waiter`. Whichever access
    /// reaches a missing line first sends for it, even one that comes later in the program.
    pub fn request(&mut self, fill: Fill, waiter: usize) -> Option<u64> {
        self.arrivals.get(&fill.id).copied().or_else(|| {
            self.queue.entry(fill.id).or_insert((fill, Vec::new())).1.push(waiter);
            None
        })
    }

    /// Hands out the free slots. Returns the waiters that they serve, and when.
    pub fn step(&mut self, now: u64) -> Vec<(usize, u64)> {
        let mut served = Vec::new();
        while !self.queue.is_empty()
            && let Some(slot) = self.slots.iter().position(|&free| free <= now)
        {
            let (id, (fill, waiters)) = self.queue.pop_first().unwrap();
            let mut arrival = now + fill.latency;
            if fill.from_memory && fill.prefetched {
                // The prefetcher asked for it as early as the bus allowed.
                self.last_prefetch = self.book(self.last_prefetch);
                arrival = arrival.max(self.last_prefetch);
            } else if fill.from_memory {
                arrival = self.book(arrival);
            }
            self.slots[slot] = arrival;
            self.arrivals.insert(id, arrival);
            served.extend(waiters.into_iter().map(|waiter| (waiter, arrival)));
        }
        served
    }

    /// Books the first turn that ends at or after `end` and overlaps no other.
    fn book(&mut self, mut end: u64) -> u64 {
        for &other in self.turns.range((end + 1).saturating_sub(self.cycles_per_line)..) {
            if other >= end + self.cycles_per_line {
                break;
            }
            end = other + self.cycles_per_line;
        }
        self.turns.insert(end);
        end
    }
}
