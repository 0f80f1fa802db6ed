//! Drops the accesses that repeat the last key of their class. They would change no LRU set.

use std::array::from_fn;

use super::lanes::{Avx2, LANES};
use super::lists::{Column, List};
use crate::runtime::sets::Key;
use crate::runtime::tlb_sets::MAX_RECENT;

pub const MAX_CLASSES: usize = 2 * MAX_RECENT as usize;

#[repr(C, align(64))]
pub struct Filter {
    pub last: [Key; MAX_CLASSES],
    pub class_mask: u8,
}

impl Filter {
    /// Each side has this many classes, a power of two.
    pub fn new(classes: u32) -> Self {
        // No key is the complement of its own class.
        Self { last: from_fn(|class| !(class as Key)), class_mask: (2 * classes.min(MAX_RECENT) - 1) as u8 }
    }

    pub fn passes(&mut self, key: Key) -> bool {
        std::mem::replace(&mut self.last[usize::from(key as u8 & self.class_mask) % MAX_CLASSES], key) != key
    }

    /// Lists those of the first `length` keys that pass.
    #[inline(always)]
    pub fn run(&mut self, avx2: Avx2, [keys, earlier]: &mut [Column; 2], length: usize, out: &mut List) {
        // No store's address waits for a comparison, so neither do the loads behind it.
        let class_mask = usize::from(self.class_mask) % MAX_CLASSES;
        let mut exchange = |keys: &[Key], earlier: &mut [Key]| {
            for (&key, earlier) in keys.iter().zip(earlier) {
                *earlier = std::mem::replace(&mut self.last[key as usize & class_mask], key);
            }
        };
        let (whole, rest) = keys.0[..length].as_chunks::<LANES>();
        whole.iter().zip(earlier.vectors_mut(length)).for_each(|(keys, earlier)| exchange(keys, earlier));
        exchange(rest, &mut earlier.0[length - rest.len()..]);
        let (keys, earlier) = (keys.vectors(length), earlier.vectors(length));
        out.select(
            length,
            #[inline(always)]
            |at| {
                let keys = avx2.load(&keys[at]);
                (!keys.equals(avx2.load(&earlier[at])).bits(), keys, avx2.places(at))
            },
        );
    }
}
