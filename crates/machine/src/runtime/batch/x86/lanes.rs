//! Eight numbers in an AVX2 register. Left to itself, the compiler turns the passes' loops into gathers.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{BitAnd, BitOr, BitXor, Mul, Shl, Shr, Sub};

use crate::runtime::batch::{Record, SPAN};
use crate::runtime::sets::Key;

pub const LANES: usize = 8;

/// Proves that the host has AVX2. What takes one is fast only when inlined into a function that enables AVX2.
#[derive(Clone, Copy)]
pub struct Avx2(());

/// Only an [`Avx2`] makes one.
#[derive(Clone, Copy)]
pub struct Lanes(__m256i);

/// For each mask of lanes, the numbers of the lanes in it.
static LANE_NUMBERS: [[u8; LANES]; 1 << LANES] = {
    let (mut table, mut index) = ([[0; LANES]; 1 << LANES], 0);
    while index < LANES << LANES {
        let (mask, lane) = (index / LANES, index % LANES);
        table[mask][(mask & ((1 << lane) - 1)).count_ones() as usize] = lane as u8;
        index += 1;
    }
    table
};

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let has_scalars = is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("popcnt");
        (is_x86_feature_detected!("avx2") && has_scalars).then_some(Self(()))
    }

    #[inline(always)]
    pub fn load(self, numbers: &[u32; LANES]) -> Lanes {
        // SAFETY: the host has AVX2, and the array is as long as the vector.
        Lanes(unsafe { _mm256_loadu_si256(numbers.as_ptr().cast()) })
    }

    #[inline(always)]
    pub fn splat(self, number: u32) -> Lanes {
        // SAFETY: the host has AVX2.
        Lanes(unsafe { _mm256_set1_epi32(number as i32) })
    }

    /// The lanes' places in a list, in which theirs is the vector `index`.
    #[inline(always)]
    pub fn places(self, index: usize) -> Lanes {
        self.splat((index * LANES) as u32) | self.load(&[0, 1, 2, 3, 4, 5, 6, 7])
    }

    /// The low and the high halves of the numbers.
    #[inline(always)]
    pub fn halves(self, numbers: &[u64; LANES]) -> [Lanes; 2] {
        // SAFETY: the host has AVX2, and all the types are plain numbers.
        unsafe {
            let [early, late] = transmute::<[u64; LANES], [__m256; 2]>(*numbers);
            let low = _mm256_castps_si256(_mm256_shuffle_ps::<0x88>(early, late));
            let high = _mm256_castps_si256(_mm256_shuffle_ps::<0xdd>(early, late));
            [Lanes(_mm256_permute4x64_epi64::<0xd8>(low)), Lanes(_mm256_permute4x64_epi64::<0xd8>(high))]
        }
    }

    /// The key of each record's line.
    #[inline(always)]
    pub fn keys(self, records: &[Record; LANES], line_shift: u32) -> Lanes {
        // SAFETY: the host has AVX2, and all the types are plain numbers.
        unsafe {
            let mut pairs = transmute::<[Record; LANES], [__m256; 4]>(*records);
            let shifts = _mm256_setr_epi64x((line_shift - 1).into(), 1, (line_shift - 1).into(), 1);
            for pair in &mut pairs {
                *pair = _mm256_castsi256_ps(_mm256_srlv_epi64(_mm256_castps_si256(*pair), shifts));
            }
            let early = _mm256_shuffle_ps::<0x88>(pairs[0], pairs[1]);
            let late = _mm256_shuffle_ps::<0x88>(pairs[2], pairs[3]);
            let lines = Lanes(_mm256_castps_si256(_mm256_shuffle_ps::<0x88>(early, late)));
            let sides = Lanes(_mm256_castps_si256(_mm256_shuffle_ps::<0xdd>(early, late)));
            let keys = lines & ((SPAN - 1) >> line_shift << 1) as Key | sides & 1;
            keys.permute(self.load(&[0, 4, 1, 5, 2, 6, 3, 7]))
        }
    }
}

macro_rules! lanewise {
    ($($(#[$doc:meta])* $name:ident => $intrinsic:ident,)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(self, other: Self) -> Self {
            // SAFETY: the host has AVX2.
            Self(unsafe { $intrinsic(self.0, other.0) })
        }
    )*};
}

impl Lanes {
    lanewise! {
        /// All ones where true, as for `exceeds`.
        equals => _mm256_cmpeq_epi32,
        /// As signed numbers.
        exceeds => _mm256_cmpgt_epi32,
        /// Negated where `other` is negative, and zero where it is zero.
        times_sign_of => _mm256_sign_epi32,
        /// Takes the lanes that `other` numbers.
        permute => _mm256_permutevar8x32_epi32,
    }

    #[inline(always)]
    pub fn splat(self, number: u32) -> Self {
        Avx2(()).splat(number)
    }

    /// Takes each byte from `yes` where ours has its top bit, and otherwise from `no`.
    #[inline(always)]
    pub fn choose(self, yes: Self, no: Self) -> Self {
        // SAFETY: the host has AVX2.
        Self(unsafe { _mm256_blendv_epi8(no.0, yes.0, self.0) })
    }

    /// For keys: the number of each one's side.
    #[inline(always)]
    pub fn by_side(self, [data, fetch]: [u32; 2]) -> Self {
        (self & 1).equals(self.splat(0)).choose(self.splat(data), self.splat(fetch))
    }

    /// Moves the lanes up by one, behind the last of `earlier`.
    #[inline(always)]
    pub fn shifted_in(self, earlier: Self) -> Self {
        // SAFETY: the host has AVX2.
        let with_last = Self(unsafe { _mm256_blend_epi32::<0x80>(self.0, earlier.0) });
        with_last.permute(Avx2(()).load(&[7, 0, 1, 2, 3, 4, 5, 6]))
    }

    /// The lanes' top bits.
    #[inline(always)]
    pub fn bits(self) -> u8 {
        // SAFETY: the host has AVX2.
        unsafe { _mm256_movemask_ps(_mm256_castsi256_ps(self.0)) as u8 }
    }

    /// Moves the `chosen` lanes to the start.
    #[inline(always)]
    pub fn compress(self, chosen: u8) -> Self {
        let numbers = i64::from_le_bytes(LANE_NUMBERS[usize::from(chosen)]);
        // SAFETY: the host has AVX2.
        self.permute(Self(unsafe { _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(numbers)) }))
    }

    #[inline(always)]
    pub fn store(self, numbers: &mut [u32; LANES]) {
        // SAFETY: the host has AVX2, and the array is as long as the vector.
        unsafe { _mm256_storeu_si256(numbers.as_mut_ptr().cast(), self.0) }
    }
}

macro_rules! operators {
    ($($operator:ident, $method:ident => $intrinsic:ident,)*) => {$(
        impl $operator for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: the host has AVX2.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }

        impl $operator<u32> for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: u32) -> Self {
                self.$method(self.splat(other))
            }
        }
    )*};
}

operators! {
    BitAnd, bitand => _mm256_and_si256,
    BitOr, bitor => _mm256_or_si256,
    BitXor, bitxor => _mm256_xor_si256,
    Sub, sub => _mm256_sub_epi32,
    Mul, mul => _mm256_mullo_epi32,
    Shl, shl => _mm256_sllv_epi32,
    Shr, shr => _mm256_srlv_epi32,
}
