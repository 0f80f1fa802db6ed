//! What other cores, and the bus between them, can see of the first level and do to it.

use std::io;

use super::super::line_map::{CACHED, DIRTY, Placement, SETTLED};
use super::MemoryModel;
use crate::description::{Machine, Replacement};

/// In a line's byte, which then lacks [`SETTLED`], so that no probe lets an access pass.
const WATCHED: u8 = 0x01;

/// How the first level holds a line of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    Absent,
    Clean,
    Dirty,
}

impl Holding {
    fn of(state: u8) -> Self {
        match (state & CACHED != 0, state & DIRTY != 0) {
            (false, _) => Self::Absent,
            (true, false) => Self::Clean,
            (true, true) => Self::Dirty,
        }
    }
}

impl MemoryModel {
    /// For one of many cores. It always knows which lines are dirty, and its maps have no moats, which would not all fit.
    pub fn coherent(machine: &Machine, paged: bool) -> io::Result<Self> {
        let mut model = Self::placed(machine, paged, [Placement::Anywhere; 2])?;
        model.data.iter_mut().for_each(|side| side.dirty = DIRTY);
        Ok(model)
    }

    #[inline]
    fn data_state(&self, address: u64) -> u8 {
        self.data.as_ref().and_then(|side| Some(side.map.get(side.map.line(address)?))).unwrap_or(0)
    }

    #[inline]
    pub fn holding(&self, address: u64) -> Holding {
        Holding::of(self.data_state(address))
    }

    /// Whether fetching from `address` would refill a line.
    pub fn lacks_code(&self, address: u64) -> bool {
        let side = self.fetch.as_ref().filter(|side| side.cache.is_some());
        side.is_some_and(|side| side.map.line(address).is_some_and(|line| side.map.get(line) & CACHED == 0))
    }

    /// The address of the dirty line that the first level gave up last, once.
    #[inline]
    pub fn take_written_back(&mut self) -> Option<u64> {
        self.outer.written_back.take().map(|line| (line.number() as u64) << self.outer.line_shift)
    }

    #[inline]
    pub fn is_watched(&self, address: u64) -> bool {
        self.data_state(address) & WATCHED != 0
    }

    /// No probe of a watched line passes. It must not be watched while it is served.
    #[inline]
    pub fn watch(&mut self, address: u64, is_watched: bool) {
        let Some(side) = &mut self.data else { return };
        let (Some(line), Some(level)) = (side.map.line(address), &side.cache) else { return };
        if is_watched {
            side.map.update(line, !SETTLED, WATCHED);
        } else if side.map.get(line) & WATCHED != 0 {
            // Under the other policies the next hit settles it.
            let ignores_hits = matches!(level.cache.replacement, Replacement::Random | Replacement::Fifo);
            let is_settled = ignores_hits && side.map.get(line) & CACHED != 0;
            side.map.update(line, !WATCHED, if is_settled { SETTLED } else { 0 });
        }
    }

    /// Another core reads the line, which stays here but is no longer dirty. Says how it was held.
    pub fn share(&mut self, address: u64) -> Holding {
        let state = self.data.as_mut().and_then(|side| Some(side.map.update(side.map.line(address)?, !DIRTY, 0)));
        Holding::of(state.unwrap_or(0))
    }

    /// Another core writes the line, which leaves this cache. Says how it was held.
    pub fn invalidate(&mut self, address: u64) -> Holding {
        let Some(side) = &mut self.data else { return Holding::Absent };
        let (Some(line), Some(level)) = (side.map.line(address), &mut side.cache) else { return Holding::Absent };
        let state = side.map.update(line, !(CACHED | SETTLED | DIRTY | WATCHED), 0);
        let ways = level.cache.ways as usize;
        let set = &mut level.ways[(line.number() & level.set_mask) * ways..][..ways];
        if let Some(way) = set.iter().position(|&held| held == line) {
            set[way] = side.map.nowhere();
            if level.cache.replacement == Replacement::Lru {
                set[way..].rotate_left(1);
            }
        }
        Holding::of(state)
    }
}
