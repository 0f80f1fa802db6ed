//! The path of taken branches, hashed at any length in constant time.

/// More than the longest history that a description may ask for.
const DEPTH: usize = 1024;
const BASE: u64 = 0x9e37_79b9_7f4a_7c15;

/// A polynomial hash of the whole path after each branch. That of a stretch is the difference of two.
pub struct History {
    hashes: Box<[u64; DEPTH]>,
    newest: usize,
}

/// A number of taken branches.
#[derive(Clone, Copy, Debug)]
pub struct Length {
    branches: usize,
    power: u64,
}

impl Length {
    pub fn new(branches: u32) -> Self {
        Self { branches: branches as usize, power: BASE.wrapping_pow(branches) }
    }
}

impl Default for History {
    fn default() -> Self {
        Self { hashes: Box::new([0; DEPTH]), newest: 0 }
    }
}

impl History {
    #[inline]
    pub fn push(&mut self, pc: u64, target: u64) {
        let hash = self.hashes[self.newest % DEPTH].wrapping_mul(BASE).wrapping_add(mix(pc ^ target.rotate_left(32)));
        self.newest = (self.newest + 1) % DEPTH;
        self.hashes[self.newest] = hash;
    }

    /// Well-mixed bits for `pc` at the end of the last `length` branches.
    #[inline]
    pub fn hash(&self, length: Length, pc: u64) -> u64 {
        let older = self.hashes[self.newest.wrapping_sub(length.branches) % DEPTH];
        mix(self.hashes[self.newest % DEPTH].wrapping_sub(older.wrapping_mul(length.power)) ^ pc)
    }
}

#[inline]
pub fn mix(bits: u64) -> u64 {
    let product = u128::from(bits) * u128::from(BASE);
    product as u64 ^ (product >> 64) as u64
}
