//! AVX2 and AVX-512 vectors. `evaluator` alone names these types, and only once it has found that the host has them.

use std::arch::x86_64::*;

use bytemuck::{cast, cast_slice, pod_read_unaligned};

use super::Vector;

// A product picks lanes because compilers turn a comparison into a masked store, which later loads must wait for.
macro_rules! vector {
    ($type:ident, $lanes:literal, $splat:ident, $($name:ident = $intrinsic:ident),*; |$time:ident, $a:ident, $b:ident| $($select:ident = $body:expr),*) => {
        impl Vector for $type {
            const LANES: usize = $lanes;

            #[inline(always)]
            fn splat(value: u16) -> Self {
                // SAFETY: `evaluator` uses this type only on a host that has its instructions.
                unsafe { $splat(value as i16) }
            }
            #[inline(always)]
            fn read(lanes: &[u16]) -> Self {
                pod_read_unaligned(cast_slice(&lanes[..$lanes]))
            }
            #[inline(always)]
            fn write(self, lanes: &mut [u16]) {
                lanes[..$lanes].copy_from_slice(&cast::<_, [u16; $lanes]>(self));
            }
            #[inline(always)]
            fn first(self) -> u16 {
                cast::<_, [u16; $lanes]>(self)[0]
            }
            $(#[inline(always)]
            fn $name(self, other: Self) -> Self {
                // SAFETY: `evaluator` uses this type only on a host that has its instructions.
                unsafe { $intrinsic(self, other) }
            })*
            $(#[inline(always)]
            fn $select(self, $a: Self, $b: Self) -> Self {
                let $time = self;
                // SAFETY: `evaluator` uses this type only on a host that has its instructions.
                unsafe { $body }
            })*
        }
    };
}

vector!(__m256i, 16, _mm256_set1_epi16,
    plus = _mm256_adds_epu16, minus = _mm256_subs_epu16, most = _mm256_max_epu16, least = _mm256_min_epu16,
    and = _mm256_and_si256;
    |time, a, b|
    where_greater = _mm256_mullo_epi16(_mm256_min_epu16(_mm256_subs_epu16(a, b), _mm256_set1_epi16(1)), time),
    unless_greater = _mm256_and_si256(_mm256_cmpeq_epi16(_mm256_max_epu16(a, b), b), time));

vector!(__m512i, 32, _mm512_set1_epi16,
    plus = _mm512_adds_epu16, minus = _mm512_subs_epu16, most = _mm512_max_epu16, least = _mm512_min_epu16,
    and = _mm512_and_si512;
    |time, a, b|
    where_greater = _mm512_mullo_epi16(_mm512_min_epu16(_mm512_subs_epu16(a, b), _mm512_set1_epi16(1)), time),
    unless_greater = _mm512_maskz_mov_epi16(_mm512_cmple_epu16_mask(a, b), time));

pub type Avx2 = Pair<__m256i, Pair<__m256i, __m256i>>;
pub type Avx512 = Pair<__m512i, __m256i>;

macro_rules! on_both {
    ($($name:ident($($argument:ident),*)),*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: Self),*) -> Self {
            Self(A::$name(self.0, $($argument.0),*), B::$name(self.1, $($argument.1),*))
        }
    )*};
}

/// Two vectors end to end, without the padding that would crowd the host's cache.
#[derive(Clone, Copy)]
#[repr(C, packed(32))]
pub struct Pair<A: Copy, B: Copy>(A, B);

impl<A: Vector, B: Vector> Vector for Pair<A, B> {
    const LANES: usize = A::LANES + B::LANES;

    #[inline(always)]
    fn splat(value: u16) -> Self {
        Self(A::splat(value), B::splat(value))
    }
    #[inline(always)]
    fn read(lanes: &[u16]) -> Self {
        Self(A::read(lanes), B::read(&lanes[A::LANES..]))
    }
    #[inline(always)]
    fn write(self, lanes: &mut [u16]) {
        self.0.write(lanes);
        self.1.write(&mut lanes[A::LANES..]);
    }
    #[inline(always)]
    fn first(self) -> u16 {
        self.0.first()
    }
    on_both!(
        plus(other),
        minus(other),
        most(other),
        least(other),
        and(other),
        where_greater(a, b),
        unless_greater(a, b)
    );
}
