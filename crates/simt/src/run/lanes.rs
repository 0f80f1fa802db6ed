//! A warp's lanes as plain arrays, and the few things that the compiler cannot vectorise by itself.

use bytemuck::{Pod, Zeroable};

pub(crate) const LANES: usize = 32;
pub(crate) const ALL: u32 = u32::MAX;

pub(crate) type Lanes<T> = [T; LANES];

/// A narrow register, or half of a wide one.
#[derive(Clone, Copy, Default, Hash)]
#[repr(C, align(64))]
pub(crate) struct Row(pub Lanes<u32>);

/// As `std::array::from_fn`, but sure to be inlined into code that is built for the host's vectors.
#[inline(always)]
pub(crate) fn each<T: Zeroable + Copy>(value: impl Fn(usize) -> T) -> Lanes<T> {
    let mut lanes = [T::zeroed(); LANES];
    for (lane, place) in lanes.iter_mut().enumerate() {
        *place = value(lane);
    }
    lanes
}

#[inline(always)]
pub(crate) fn has(mask: u32, lane: usize) -> bool {
    mask & 1 << lane != 0
}

#[inline(always)]
pub(crate) fn first(mask: u32) -> usize {
    mask.trailing_zeros() as usize % LANES
}

#[inline(always)]
pub(crate) fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first(mask));
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// A predicate's value: all ones or all zeros.
#[inline(always)]
pub(crate) fn truth(holds: bool) -> u32 {
    u32::from(holds).wrapping_neg()
}

/// An instruction set of the host. Only `select` names one, after checking that the host has it.
pub(crate) trait Isa {
    #[inline(always)]
    fn equal_32(a: &Lanes<u32>, b: &Lanes<u32>) -> u32 {
        (0..LANES).fold(0, |mask, lane| mask | u32::from(a[lane] == b[lane]) << lane)
    }

    #[inline(always)]
    fn equal_64(a: &Lanes<u64>, b: &Lanes<u64>) -> u32 {
        (0..LANES).fold(0, |mask, lane| mask | u32::from(a[lane] == b[lane]) << lane)
    }

    #[inline(always)]
    fn nonzero(lanes: &Lanes<u32>) -> u32 {
        !Self::equal_32(lanes, &[0; LANES])
    }

    #[inline(always)]
    fn permute(values: &Lanes<u32>, sources: &Lanes<u32>) -> Lanes<u32> {
        each(|lane| values[sources[lane] as usize % LANES])
    }
}

pub(crate) struct Portable;

impl Isa for Portable {}

#[cfg(target_arch = "x86_64")]
pub(crate) mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{Isa, Lanes};

    /// Compares vector by vector, and joins the masks.
    macro_rules! equal {
        ($name:ident, $lane:ty, [$vector:ty; $count:literal], |$a:ident, $b:ident| $mask:expr) => {
            #[inline(always)]
            fn $name(a: &Lanes<$lane>, b: &Lanes<$lane>) -> u32 {
                // SAFETY: both arrays are plain bits of one size, and the host has this instruction set.
                unsafe {
                    let a = transmute::<Lanes<$lane>, [$vector; $count]>(*a);
                    let b = transmute::<Lanes<$lane>, [$vector; $count]>(*b);
                    let mut mask = 0;
                    for part in 0..$count {
                        let ($a, $b) = (a[part], b[part]);
                        mask |= ($mask as u32) << (part * 32 / $count);
                    }
                    mask
                }
            }
        };
    }

    pub(crate) struct Avx2;

    impl Isa for Avx2 {
        equal!(equal_32, u32, [__m256i; 4], |a, b| _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(a, b))));
        equal!(equal_64, u64, [__m256i; 8], |a, b| _mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpeq_epi64(a, b))));
    }

    pub(crate) struct Avx512;

    impl Isa for Avx512 {
        equal!(equal_32, u32, [__m512i; 2], |a, b| _mm512_cmpeq_epi32_mask(a, b));
        equal!(equal_64, u64, [__m512i; 4], |a, b| _mm512_cmpeq_epi64_mask(a, b));

        #[inline(always)]
        fn permute(values: &Lanes<u32>, sources: &Lanes<u32>) -> Lanes<u32> {
            // SAFETY: as in `equal`.
            unsafe {
                let [low, high] = transmute::<Lanes<u32>, [__m512i; 2]>(*values);
                let [first, second] = transmute::<Lanes<u32>, [__m512i; 2]>(*sources);
                transmute([_mm512_permutex2var_epi32(low, first, high), _mm512_permutex2var_epi32(low, second, high)])
            }
        }
    }
}

/// What a lane of a register holds: `u32` or `u64`.
pub(crate) trait Word: Pod + Ord + Into<u64> {
    fn truncate(value: u64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn equal<I: Isa>(a: &Lanes<Self>, b: &Lanes<Self>) -> u32;
}

macro_rules! word {
    ($word:ty, $equal:ident) => {
        impl Word for $word {
            #[inline(always)]
            fn truncate(value: u64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn equal<I: Isa>(a: &Lanes<Self>, b: &Lanes<Self>) -> u32 {
                I::$equal(a, b)
            }
        }
    };
}

word!(u32, equal_32);
word!(u64, equal_64);
