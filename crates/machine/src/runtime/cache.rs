//! One level of cache. Its line map says what is resident; the sets only choose victims.

use super::line_map::{CACHED, DIRTY, Line, LineMap, SETTLED};
use crate::description::{Cache, Replacement};

/// The numbers that choose random victims, one per fill: the states of a 16-bit LFSR, as hardware has it. They come
/// from a table so that translated code can skip a draw without a branch.
static DRAWS: [u16; 1 << 16] = {
    let (mut draws, mut state, mut index) = ([0; 1 << 16], 1u16, 0);
    while index < draws.len() {
        draws[index] = state.reverse_bits();
        state = state << 1 | (state & 0xb400).count_ones() as u16 & 1;
        index += 1;
    }
    draws
};

#[inline(always)]
pub fn victim_way(fill: u16, ways: usize) -> usize {
    (usize::from(DRAWS[usize::from(fill)]) * ways) >> 16
}

pub struct CacheState {
    pub cache: Cache,
    pub set_mask: usize,
    /// Set after set. Under LRU each is ordered from the most recent line.
    pub ways: Box<[Line]>,
    /// Per set. FIFO: the next victim's way. PLRU: the most recent way.
    marked_way: Box<[u32]>,
    /// PLRU, per set: a binary heap from index 1, each node saying whether the victim is on its right.
    trees: Box<[bool]>,
    /// Its low 16 bits index the next of the [`DRAWS`].
    pub fills: u64,
}

impl CacheState {
    pub fn new(cache: Cache, map: &LineMap) -> Self {
        let lines = (cache.size / u64::from(cache.line)) as usize;
        let sets = cache.sets() as usize;
        Self {
            cache,
            set_mask: sets - 1,
            ways: vec![map.nowhere(); lines].into(),
            marked_way: vec![0; sets].into(),
            trees: vec![false; lines].into(),
            fills: 0,
        }
    }

    /// Uses a resident line, whose byte is `state`. `dirty` is [`DIRTY`] or 0.
    #[inline(always)]
    pub fn hit(&mut self, map: &mut LineMap, line: Line, state: u8, dirty: u8) {
        if state & SETTLED == 0 {
            self.make_most_recent(map, line);
        }
        map.update(line, !0, SETTLED | dirty);
    }

    /// Brings in a line. Returns the line that made room, and whether it was dirty.
    #[inline(always)]
    pub fn fill(&mut self, map: &mut LineMap, line: Line, dirty: u8) -> (Line, bool) {
        let set = line.number() & self.set_mask;
        let ways = self.cache.ways as usize;
        let victim = if self.cache.replacement == Replacement::Random {
            let way = victim_way(self.fills as u16, ways);
            self.fills += 1;
            std::mem::replace(&mut self.ways[set * ways + way], line)
        } else {
            self.replace_in_order(map, set, line)
        };
        let evicted = map.update(victim, !(CACHED | SETTLED | DIRTY), 0);
        map.update(line, !0, CACHED | SETTLED | dirty);
        (victim, evicted & DIRTY != 0)
    }

    #[inline(never)]
    fn replace_in_order(&mut self, map: &mut LineMap, set: usize, line: Line) -> Line {
        let ways = self.cache.ways as usize;
        let lines = &mut self.ways[set * ways..][..ways];
        match self.cache.replacement {
            Replacement::Lru => {
                map.update(lines[0], !SETTLED, 0);
                lines.iter_mut().fold(line, |newer, way| std::mem::replace(way, newer))
            }
            Replacement::Plru => {
                let mut node = 1;
                while node < ways {
                    node = 2 * node + usize::from(self.trees[set * ways + node]);
                }
                self.point_tree_away(map, set, node - ways);
                std::mem::replace(&mut self.ways[set * ways + node - ways], line)
            }
            Replacement::Fifo | Replacement::Random => {
                let way = self.marked_way[set];
                self.marked_way[set] = if way + 1 == self.cache.ways { 0 } else { way + 1 };
                std::mem::replace(&mut lines[way as usize], line)
            }
        }
    }

    /// Only LRU and PLRU have resident lines that are not settled.
    #[inline(never)]
    fn make_most_recent(&mut self, map: &mut LineMap, line: Line) {
        let set = line.number() & self.set_mask;
        let ways = self.cache.ways as usize;
        let lines = &mut self.ways[set * ways..][..ways];
        if self.cache.replacement == Replacement::Lru {
            map.update(lines[0], !SETTLED, 0);
            let mut newer = line;
            for way in lines {
                newer = std::mem::replace(way, newer);
                if newer == line {
                    break;
                }
            }
        } else if let Some(way) = lines.iter().position(|&held| held == line) {
            self.point_tree_away(map, set, way);
        }
    }

    fn point_tree_away(&mut self, map: &mut LineMap, set: usize, way: usize) {
        let ways = self.cache.ways as usize;
        let previous = std::mem::replace(&mut self.marked_way[set], way as u32);
        map.update(self.ways[set * ways + previous as usize], !SETTLED, 0);
        let mut node = ways + way;
        while node > 1 {
            self.trees[set * ways + node / 2] = node.is_multiple_of(2);
            node /= 2;
        }
    }
}
