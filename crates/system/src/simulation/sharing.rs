//! Tells false sharing from true, and names it.
//!
//! A core that has lost a line misses when it next uses it. The miss is false if, for as long as the core then keeps
//! the line, it touches no byte that another core wrote while it was away. So is the upgrade that took the line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_engine::attached::{Counts, Spot};
use whyslow_profile::system::{FalseSharing, Sharer};

use super::deadlock::places;
use super::seat::{FALSE_SHARING_MISSES, Seat};
use crate::description::Description;

/// Bounds memory. Further kinds of miss are still charged to their instructions.
const MOST_KINDS: usize = 1 << 16;
const MOST_LINES: usize = 20;
const MOST_SHARERS: usize = 32;

#[derive(Clone, Copy)]
pub struct Miss {
    pub line: u64,
    pub seat: usize,
    pub spot: Spot,
    pub address: u64,
    pub writes: bool,
    pub cycles: u64,
}

/// A core from which a watched line was taken.
struct Loser {
    seat: usize,
    /// The bytes that others wrote while it was away.
    stale: u64,
    upgrade: Option<Miss>,
    /// Present once it has the line again.
    refill: Option<Miss>,
}

/// What is known of a line while all its accesses are seen.
#[derive(Default)]
pub struct Watch {
    pub until: u64,
    /// Those whose misses have not yet proved true.
    losers: Vec<Loser>,
}

impl Watch {
    pub fn take_from(&mut self, seat: usize, upgrade: Option<Miss>, findings: &mut Findings) {
        self.losers.extract_if(.., |loser| loser.seat == seat).for_each(|loser| findings.settle(&loser));
        self.losers.push(Loser { seat, stale: 0, upgrade, refill: None });
    }

    pub fn refill(&mut self, miss: Miss) {
        if let Some(loser) = self.losers.iter_mut().find(|loser| loser.seat == miss.seat) {
            loser.refill.get_or_insert(miss);
        }
    }

    pub fn access(&mut self, seat: usize, mask: u64, writes: bool) {
        self.losers.retain_mut(|loser| {
            loser.stale |= if writes && loser.seat != seat { mask } else { 0 };
            loser.seat != seat || loser.stale & mask == 0
        });
    }

    pub fn end(&self, findings: &mut Findings) {
        self.losers.iter().for_each(|loser| findings.settle(loser));
    }
}

#[derive(Clone, Copy, Default)]
struct Cost {
    misses: u64,
    cycles: u64,
}

/// A seat, its instruction, the address, and whether that is written.
type Kind = (usize, Spot, u64, bool);

#[derive(Default)]
pub struct Findings {
    by_spot: FxHashMap<(usize, Spot), u64>,
    by_line: FxHashMap<(u64, Kind), Cost>,
}

impl Findings {
    fn settle(&mut self, loser: &Loser) {
        for miss in loser.refill.iter().flat_map(|refill| loser.upgrade.iter().chain([refill])) {
            *self.by_spot.entry((miss.seat, miss.spot)).or_default() += 1;
            let key = (miss.line, (miss.seat, miss.spot, miss.address, miss.writes));
            if self.by_line.len() < MOST_KINDS || self.by_line.contains_key(&key) {
                let cost = self.by_line.entry(key).or_default();
                *cost = Cost { misses: cost.misses + 1, cycles: cost.cycles + miss.cycles };
            }
        }
    }

    pub fn report(self, seats: &mut [Seat], description: &Description) -> Vec<FalseSharing> {
        for ((seat, spot), misses) in self.by_spot {
            let mut counts = Counts::default();
            counts[FALSE_SHARING_MISSES] = misses;
            seats[seat].core.count(spot, counts);
        }
        let mut lines: BTreeMap<u64, Vec<(Kind, Cost)>> = BTreeMap::new();
        self.by_line.into_iter().for_each(|((line, kind), cost)| lines.entry(line).or_default().push((kind, cost)));
        let mut lines: Vec<_> = lines.into_values().collect();
        lines.sort_by_cached_key(|kinds| Reverse(kinds.iter().map(|(_, cost)| cost.cycles).sum::<u64>()));
        lines.into_iter().take(MOST_LINES).map(|kinds| name(kinds, seats, description)).collect()
    }
}

fn name(mut kinds: Vec<(Kind, Cost)>, seats: &mut [Seat], description: &Description) -> FalseSharing {
    kinds.sort_by_key(|&(kind, cost)| (Reverse(cost.cycles), kind));
    let mut sharers: Vec<Sharer> = Vec::new();
    for &((seat, spot, address, writes), Cost { misses, cycles }) in kinds.iter().take(MOST_SHARERS) {
        let seat = &mut seats[seat];
        let core = description.cores[seat.place].name.clone();
        let place = places(seat, spot).into_iter().next().unwrap_or_default();
        match sharers.iter_mut().find(|it| (&it.core, it.address, &it.place) == (&core, address, &place)) {
            Some(same) => {
                (same.writes, same.misses, same.cycles) =
                    (same.writes | writes, same.misses + misses, same.cycles + cycles)
            }
            None => {
                let variable = variable(seat, address, description);
                sharers.push(Sharer { core, variable, address, place, writes, misses, cycles });
            }
        }
    }
    sharers.sort_by_key(|sharer| sharer.address);
    FalseSharing {
        address: kinds[0].0.2 & !u64::from(description.line - 1),
        misses: kinds.iter().map(|(_, cost)| cost.misses).sum(),
        cycles: kinds.iter().map(|(_, cost)| cost.cycles).sum(),
        sharers,
    }
}

/// What a core's program calls an address, or else where it lies.
pub fn variable(seat: &mut Seat, address: u64, description: &Description) -> String {
    let in_memory = |memory: &crate::description::Memory| {
        let range = memory.range.as_ref().filter(|range| !seat.is_linux && range.contains(&address))?;
        Some(format!("{}+{:#x}", memory.name, address - range.start))
    };
    let unnamed = description.memories.iter().find_map(in_memory);
    seat.core.variable_at(address).or(unnamed).unwrap_or_else(|| format!("{address:#x} (heap or stack)"))
}
