//! A warp's lanes as plain arrays, and the few things that the compiler cannot vectorise by itself.

use bytemuck::{Pod, Zeroable};

pub(crate) const LANES: usize = 32;
pub(crate) const HALF: usize = LANES / 2;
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

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn prefetch(address: *mut i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is a hint, which cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address)
    };
}

/// An instruction set of the host. Only `select` names one, after checking that the host has it.
pub(crate) trait Isa: Sized {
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

    /// The predicate that holds in the lanes of a mask.
    #[inline(always)]
    fn expand(mask: u32) -> Lanes<u32> {
        each(|lane| truth(has(mask, lane)))
    }

    /// Overwrites the lanes of a mask.
    #[inline(never)]
    fn blend<T: Pod>(old: &mut Lanes<T>, new: &Lanes<T>, mask: u32) {
        lanes_of(mask).for_each(|lane| old[lane] = new[lane]);
    }

    /// Whether the lanes of a mask rise by `step` from the start of their half of the warp.
    #[inline(always)]
    fn rises<W: Word>(values: &Lanes<W>, starts: [W; 2], step: u64, mask: u32) -> bool {
        let expected = each(|lane| starts[lane / HALF].plus(W::truncate((lane % HALF) as u64 * step)));
        W::equal::<Self>(values, &expected) & mask == mask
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

    use bytemuck::Pod;

    use super::{ALL, HALF, Isa, Lanes, Word, each};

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
        equal!(equal_64, u64, [[__m256i; 2]; 4], |a, b| {
            let (low, high) = (_mm256_cmpeq_epi64(a[0], b[0]), _mm256_cmpeq_epi64(a[1], b[1]));
            _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_permute4x64_epi64::<0xd8>(_mm256_packs_epi32(low, high))))
        });

        #[inline(always)]
        fn expand(mask: u32) -> Lanes<u32> {
            let part = Self::selector::<u32>;
            // SAFETY: both arrays are plain bits of one size.
            unsafe { transmute([part(mask, 0), part(mask, 1), part(mask, 2), part(mask, 3)]) }
        }

        #[inline(always)]
        fn blend<T: Pod>(old: &mut Lanes<T>, new: &Lanes<T>, mask: u32) {
            #[target_feature(enable = "avx2")]
            fn vectors<T: Pod>(old: &mut Lanes<T>, new: &Lanes<T>, mask: u32) {
                for part in 0..size_of::<T>() {
                    let (kept, taken) = (Avx2::part(old, part), Avx2::part(new, part));
                    let blended = _mm256_blendv_epi8(kept, taken, Avx2::selector::<T>(mask, part));
                    // SAFETY: the array has as many vectors as a lane has bytes.
                    unsafe { old.as_mut_ptr().cast::<__m256i>().add(part).write_unaligned(blended) };
                }
            }
            // SAFETY: the host has this instruction set.
            unsafe { vectors(old, new, mask) }
        }

        #[inline(always)]
        fn rises<W: Word>(values: &Lanes<W>, starts: [W; 2], step: u64, mask: u32) -> bool {
            let ramp = each(|lane| W::truncate((lane % HALF) as u64 * step));
            // SAFETY: the host has this instruction set.
            unsafe {
                let (mut in_any, mut in_active) = (_mm256_setzero_si256(), _mm256_setzero_si256());
                for part in 0..size_of::<W>() {
                    let start: u64 = starts[2 * part / size_of::<W>()].into();
                    let distance = match size_of::<W>() {
                        4 => _mm256_sub_epi32(Self::part(values, part), _mm256_set1_epi32(start as i32)),
                        _ => _mm256_sub_epi64(Self::part(values, part), _mm256_set1_epi64x(start as i64)),
                    };
                    let error = _mm256_xor_si256(distance, Self::part(&ramp, part));
                    in_any = _mm256_or_si256(in_any, error);
                    in_active = _mm256_or_si256(in_active, _mm256_and_si256(error, Self::selector::<W>(mask, part)));
                }
                _mm256_testz_si256(in_any, in_any) != 0 || mask != ALL && _mm256_testz_si256(in_active, in_active) != 0
            }
        }
    }

    impl Avx2 {
        /// One of the vectors of a register, which has as many as a lane has bytes.
        #[inline(always)]
        fn part<T: Pod>(lanes: &Lanes<T>, part: usize) -> __m256i {
            // SAFETY: both are plain bits of one size.
            unsafe { transmute(bytemuck::cast_slice::<T, [u8; 32]>(lanes)[part]) }
        }

        /// Ones in those lanes of that vector that the mask has.
        #[inline(always)]
        fn selector<T>(mask: u32, part: usize) -> __m256i {
            let bit = |word: usize| 1 << ((8 * part + word) * 4 / size_of::<T>());
            // SAFETY: the host has this instruction set.
            unsafe {
                let bits = _mm256_setr_epi32(bit(0), bit(1), bit(2), bit(3), bit(4), bit(5), bit(6), bit(7));
                _mm256_cmpeq_epi32(_mm256_and_si256(_mm256_set1_epi32(mask as i32), bits), bits)
            }
        }
    }

    pub(crate) struct Avx512;

    impl Isa for Avx512 {
        equal!(equal_32, u32, [__m512i; 2], |a, b| _mm512_cmpeq_epi32_mask(a, b));
        equal!(equal_64, u64, [__m512i; 4], |a, b| _mm512_cmpeq_epi64_mask(a, b));

        #[inline(always)]
        fn blend<T: Pod>(old: &mut Lanes<T>, new: &Lanes<T>, mask: u32) {
            Avx2::blend(old, new, mask);
        }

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
