//! The block that each address of the heap is in.
//!
//! The map lies as the heap does, so it has the program's own locality, which a hash table would not.

use std::ops::Range;

use whyslow_guest::Memory;

pub const GRANULE: u64 = 16;
const GRANULES_IN_PAGE: usize = (Memory::PAGE / GRANULE) as usize;
const PAGES: usize = (Memory::SIZE / Memory::PAGE) as usize;
/// Marks a page's entry as an index of `fine`. Any other is the number of the block that covers the page.
const FINE: u32 = 1 << 31;

/// A granule belongs to the block that holds its first byte. Blocks have numbers from 1 to 2³¹, and 0 is none.
pub struct Shadow {
    /// Untouched parts take no memory.
    pages: Vec<u32>,
    fine: Vec<[u32; GRANULES_IN_PAGE]>,
    unused: Vec<u32>,
}

impl Shadow {
    pub fn new() -> Self {
        Self { pages: vec![0; PAGES], fine: Vec::new(), unused: Vec::new() }
    }

    #[inline]
    pub fn get(&self, address: u64) -> u32 {
        *self.entry(address)
    }

    #[inline]
    pub fn entry(&self, address: u64) -> &u32 {
        let entry = &self.pages[(address / Memory::PAGE) as usize % PAGES];
        if entry & FINE == 0 {
            return entry;
        }
        &self.fine[(entry - FINE) as usize][(address / GRANULE) as usize % GRANULES_IN_PAGE]
    }

    /// `range` must lie within the guest's addresses.
    #[inline]
    pub fn paint(&mut self, range: Range<u64>, block: u32) {
        let [mut granule, end] = [range.start, range.end].map(|address| address.div_ceil(GRANULE) as usize);
        while granule < end {
            let (entry, first) = (&mut self.pages[granule / GRANULES_IN_PAGE], granule % GRANULES_IN_PAGE);
            let count = (end - granule).min(GRANULES_IN_PAGE - first);
            granule += count;
            if count == GRANULES_IN_PAGE {
                self.unused.extend(std::mem::replace(entry, block).checked_sub(FINE));
                continue;
            }
            if *entry & FINE == 0 {
                let index = self.unused.pop().unwrap_or(self.fine.len() as u32);
                self.fine.resize(self.fine.len().max(index as usize + 1), [0; GRANULES_IN_PAGE]);
                self.fine[index as usize].fill(std::mem::replace(entry, FINE + index));
            }
            self.fine[(*entry - FINE) as usize][first..][..count].fill(block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_number_for_each_granule() {
        const BYTES: u64 = 8 * Memory::PAGE;
        let (mut rng, mut shadow) = (fastrand::Rng::with_seed(1), Shadow::new());
        let mut plain = vec![0; (BYTES / GRANULE) as usize];
        for _ in 0..2000 {
            let (start, longest, block) = (rng.u64(..BYTES), 1 << rng.u32(3..16), rng.u32(..4));
            let range = start..BYTES.min(start + rng.u64(..longest));
            shadow.paint(range.clone(), block);
            for (owner, address) in plain.iter_mut().zip((0..).step_by(GRANULE as usize)) {
                *owner = if range.contains(&address) { block } else { *owner };
                assert_eq!(shadow.get(address + 5), *owner);
            }
        }
        assert!(shadow.fine.len() <= 8);
    }
}
