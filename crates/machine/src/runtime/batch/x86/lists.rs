//! The work lists that passes hand to each other.

use super::lanes::{Avx2, LANES, Lanes};

/// The most records that go through the passes together.
pub const CAPACITY: usize = 1024;
/// A pass works in whole vectors and looks ahead, and ignores what it finds past the end.
const SLACK: usize = 80;

#[repr(align(64))]
pub struct Column<T = u32>(pub [T; CAPACITY + SLACK]);

impl<T: Copy + Default> Default for Column<T> {
    fn default() -> Self {
        Self([T::default(); _])
    }
}

impl<T> Column<T> {
    /// The vectors that cover the first `length` numbers.
    #[inline(always)]
    pub fn vectors(&self, length: usize) -> &[[T; LANES]] {
        &self.0.as_chunks().0[..length.div_ceil(LANES)]
    }

    #[inline(always)]
    pub fn vectors_mut(&mut self, length: usize) -> &mut [[T; LANES]] {
        &mut self.0.as_chunks_mut().0[..length.div_ceil(LANES)]
    }
}

/// Accesses in program order, each with its record's place in the batch.
#[derive(Default)]
pub struct List {
    pub keys: Column,
    pub places: Column,
    pub length: usize,
}

impl List {
    /// Sets two columns from the keys.
    #[inline(always)]
    pub fn derive(&self, avx2: Avx2, [first, second]: &mut [Column; 2], from_keys: impl Fn(Lanes) -> [Lanes; 2]) {
        let outputs = first.vectors_mut(self.length).iter_mut().zip(second.vectors_mut(self.length));
        for (keys, (first, second)) in self.keys.vectors(self.length).iter().zip(outputs) {
            let lanes = from_keys(avx2.load(keys));
            lanes[0].store(first);
            lanes[1].store(second);
        }
    }

    /// Becomes a choice of `length` accesses. For each vector of them, `choose` gives a bit for those to keep, their
    /// keys and their places.
    #[inline(always)]
    pub fn select(&mut self, length: usize, mut choose: impl FnMut(usize) -> (u8, Lanes, Lanes)) {
        assert!(length <= CAPACITY);
        let (mut kept, mut last_chosen) = (0, 0);
        for index in 0..length.div_ceil(LANES) {
            let (chosen, keys, places) = choose(index);
            for (column, lanes) in [(&mut self.keys, keys), (&mut self.places, places)] {
                // SAFETY: no more are kept than were seen, so the slack holds the vector.
                lanes.compress(chosen).store(unsafe { &mut *column.0.as_mut_ptr().add(kept).cast() });
            }
            kept += chosen.count_ones() as usize;
            last_chosen = u32::from(chosen);
        }
        let past_the_end = last_chosen >> (length.wrapping_sub(1) % LANES + 1);
        self.length = kept - past_the_end.count_ones() as usize;
    }
}
