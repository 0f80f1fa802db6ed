//! Sets of 32-bit tags in true LRU order, laid out so that one vector holds a set.

use std::io;

use super::mapping::Mapping;

/// The tags in the narrowest vector.
const NARROW: usize = 8;
const LARGE_BYTES: usize = 128 << 10;

/// A line or page number above one bit that is set for instructions.
pub type Key = u32;

#[inline]
pub fn key(number: u64, is_fetch: bool) -> Key {
    (number as u32) << 1 | u32::from(is_fetch)
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// A power of two.
    pub sets: u32,
    pub ways: u32,
}

/// Where a key's set is and how much of it counts. Arrays are indexed by the key's side.
#[derive(Clone, Copy)]
pub struct Layout {
    pub index_shift: u32,
    pub index_masks: [u32; 2],
    /// The tags kept for each set. Those past its ways are merely older, and never count as hits.
    pub depth: usize,
    pub ways: [u32; 2],
}

impl Layout {
    /// The position of the set's first tag.
    #[inline(always)]
    pub fn start(&self, key: Key) -> u32 {
        (key >> self.index_shift & self.index_masks[key as usize % 2]) << self.depth.trailing_zeros()
    }
}

/// No tag is zero, so untouched memory is an empty cache.
#[inline(always)]
pub fn tag(key: Key) -> u32 {
    key | 1
}

pub struct Sets {
    pub layout: Layout,
    /// Whether the tags would crowd the host's second-level cache.
    pub is_large: bool,
    tags: Mapping,
}

impl Sets {
    /// One cache for both sides.
    pub fn shared(shape: Shape) -> io::Result<Self> {
        Self::new(1, [shape.sets - 1; 2], [shape.ways; 2])
    }

    /// A cache for data and one for instructions, with their sets interleaved.
    pub fn split(shapes: [Shape; 2]) -> io::Result<Self> {
        Self::new(0, shapes.map(|shape| 2 * shape.sets - 1), shapes.map(|shape| shape.ways))
    }

    fn new(index_shift: u32, index_masks: [u32; 2], ways: [u32; 2]) -> io::Result<Self> {
        let depth = (ways[0].max(ways[1]) as usize).next_power_of_two().max(NARROW);
        let sets = index_masks[0].max(index_masks[1]) as usize + 1;
        let bytes = sets * depth * size_of::<u32>();
        let tags = Mapping::new(bytes)?;
        let is_large = bytes >= LARGE_BYTES;
        if is_large {
            tags.prefer_huge_pages(bytes);
        }
        Ok(Self { layout: Layout { index_shift, index_masks, depth, ways }, is_large, tags })
    }

    /// Set after set, each from its most recent tag.
    pub fn tags(&mut self) -> *mut u32 {
        self.tags.start().cast()
    }

    /// Makes `key` the most recent in its set, and returns whether it was there.
    #[inline]
    pub fn touch(&mut self, key: Key) -> bool {
        let Layout { depth, ways, .. } = self.layout;
        // SAFETY: the masks keep every set within the mapping, and `&mut self` excludes other references to it.
        let set = unsafe { std::slice::from_raw_parts_mut(self.tags().add(self.layout.start(key) as usize), depth) };
        let mut newer = tag(key);
        for (way, held) in (0..).zip(set) {
            newer = std::mem::replace(held, newer);
            if newer == tag(key) {
                return way < ways[key as usize % 2];
            }
        }
        false
    }
}
