//! The cache that all cores share: LRU and write-back. It neither includes nor excludes the first levels.

use crate::description;

const EMPTY: u64 = u64::MAX << 1;
const DIRTY: u64 = 1;

pub struct SharedCache {
    /// Set after set, each from its most recent line. An entry is twice the line's number, plus [`DIRTY`].
    entries: Box<[u64]>,
    ways: usize,
    set_mask: usize,
    line_shift: u32,
}

pub struct Lookup {
    pub is_hit: bool,
    pub evicts_dirty: bool,
}

impl SharedCache {
    pub fn new(described: &description::SharedCache, line: u32) -> Self {
        let (lines, ways) = ((described.size / u64::from(line)) as usize, described.ways as usize);
        Self { entries: vec![EMPTY; lines].into(), ways, set_mask: lines / ways - 1, line_shift: line.ilog2() }
    }

    /// The line is in the cache afterwards.
    #[inline]
    pub fn access(&mut self, address: u64, writes: bool) -> Lookup {
        let line = address >> self.line_shift;
        let set = &mut self.entries[(line as usize & self.set_mask) * self.ways..][..self.ways];
        let mut newer = line << 1 | u64::from(writes);
        for way in 0..set.len() {
            newer = std::mem::replace(&mut set[way], newer);
            if newer >> 1 == line {
                set[0] |= newer & DIRTY;
                return Lookup { is_hit: true, evicts_dirty: false };
            }
        }
        Lookup { is_hit: false, evicts_dirty: newer & DIRTY != 0 }
    }
}
