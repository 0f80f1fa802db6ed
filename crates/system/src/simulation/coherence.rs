//! Keeps the first-level caches coherent, as MESI does, and finds the misses that this causes.
//!
//! A line that cores have lately fought over is *watched*: every access to it pauses, hits too. That puts them in exact
//! order, and shows which bytes each core uses.

use rustc_hash::FxHashMap;
use whyslow_engine::attached::{Access, AccessKind, Need};
use whyslow_machine::runtime::Holding;
use whyslow_profile::system::FalseSharing;

use super::members;
use super::seat::Seat;
use super::sharing::{Findings, Miss, Watch};
use crate::description::Description;

#[derive(Default)]
struct Line {
    /// The seats that may hold it. A cache evicts without saying so.
    holders: u32,
    /// Those from which another core's store has taken it.
    robbed: u32,
    /// Its one holder may have written to it.
    is_owned: bool,
    watch: Option<Box<Watch>>,
}

/// What a transaction found in the other caches.
#[derive(Default)]
pub struct Snooped {
    pub was_dirty: bool,
    pub is_coherence_miss: bool,
    pub watches: bool,
    /// The seats that lost the line.
    victims: u32,
}

pub struct Directory {
    /// By address, including its space, over the size of a line.
    lines: FxHashMap<u64, Line>,
    line_shift: u32,
    /// Ticks for which a line stays watched.
    memory: u64,
    findings: Findings,
}

impl Directory {
    pub fn new(line: u32, memory: u64) -> Self {
        Self { lines: FxHashMap::default(), line_shift: line.ilog2(), memory, findings: Findings::default() }
    }

    pub fn has_other_holders(&self, address: u64, seat: usize) -> bool {
        self.lines.get(&(address >> self.line_shift)).is_some_and(|line| line.holders & !(1 << seat) != 0)
    }

    /// A bit for each byte that an access touches, or for each group of bytes if a line has more than 64.
    fn mask(&self, access: &Access) -> u64 {
        let (size, grain) = (1 << self.line_shift, self.line_shift.saturating_sub(6));
        let first = access.address & (size - 1);
        let last = (first + u64::from(access.bytes) - 1).min(size - 1);
        (u64::MAX >> (63 - (last >> grain))) & (u64::MAX << (first >> grain))
    }

    /// For an access that needs nothing of the other caches. Returns whether the line is still watched.
    pub fn hit(&mut self, seat: usize, space: u64, access: &Access, now: u64) -> bool {
        let (mask, writes) = (self.mask(access), access.kind == AccessKind::Store);
        let line = self.lines.entry((space + access.address) >> self.line_shift).or_default();
        line.is_owned |= writes;
        line.watch.iter_mut().for_each(|watch| watch.access(seat, mask, writes));
        if let Some(watch) = line.watch.take_if(|watch| watch.until < now) {
            watch.end(&mut self.findings);
        }
        line.watch.is_some()
    }

    /// Does to the other caches what a transaction on the bus does. [`Self::classify`] must follow if it `watches`.
    pub fn snoop(
        &mut self,
        seat: usize,
        space: u64,
        access: &Access,
        need: Need,
        seats: &mut [Seat],
        now: u64,
    ) -> Snooped {
        let line = self.lines.entry((space + access.address) >> self.line_shift).or_default();
        let (own, writes, mut snooped) = (1 << seat, access.kind == AccessKind::Store, Snooped::default());
        for other in members(if writes || line.is_owned { line.holders & !own } else { 0 }) {
            let holding = seats[other].core.snoop(access.address, writes, true);
            snooped.was_dirty |= holding == Holding::Dirty;
            snooped.victims |= u32::from(writes && holding != Holding::Absent) << other;
        }
        snooped.is_coherence_miss = match need {
            Need::Line => snooped.was_dirty || line.robbed & own != 0,
            Need::Word => snooped.was_dirty,
            _ => snooped.victims != 0,
        };
        let gained = if need == Need::Word { 0 } else { own };
        line.holders = gained | line.holders & if writes { own } else { !0 };
        line.robbed = line.robbed & !gained | snooped.victims;
        line.is_owned = writes && gained != 0;
        if snooped.is_coherence_miss || snooped.victims != 0 {
            line.watch.get_or_insert_default().until = now + self.memory;
        }
        snooped.watches = line.watch.is_some();
        snooped
    }

    /// Follows a transaction on a watched line, which cost its core `cycles`.
    pub fn classify(&mut self, seat: usize, space: u64, access: &Access, need: Need, snooped: &Snooped, cycles: u64) {
        let (mask, writes, number) =
            (self.mask(access), access.kind == AccessKind::Store, (space + access.address) >> self.line_shift);
        let Some(watch) = self.lines.get_mut(&number).and_then(|line| line.watch.as_mut()) else { return };
        let miss = Miss { line: number, seat, spot: access.spot, address: access.address, writes, cycles };
        let mut upgrade = (need == Need::Ownership).then_some(miss);
        for victim in members(snooped.victims) {
            watch.take_from(victim, upgrade.take(), &mut self.findings);
        }
        if need == Need::Line {
            watch.refill(miss);
        }
        watch.access(seat, mask, writes);
    }

    /// Ends every watch, charges the false sharing to its instructions, and names the worst.
    pub fn false_sharing(&mut self, seats: &mut [Seat], description: &Description) -> Vec<FalseSharing> {
        for watch in std::mem::take(&mut self.lines).into_values().filter_map(|line| line.watch) {
            watch.end(&mut self.findings);
        }
        std::mem::take(&mut self.findings).report(seats, description)
    }
}
