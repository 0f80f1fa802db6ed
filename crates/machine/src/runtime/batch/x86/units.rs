//! A lookup in one set, on each of the host's vector units.

use std::arch::asm;
use std::arch::x86_64::*;

use super::lanes::{Avx2, LANES};

/// The most tags in a set.
pub const MAX_DEPTH: usize = 2 * LANES;

/// A value of such a type proves that the host has its unit.
pub trait Unit: Copy {
    fn avx2(self) -> Avx2;

    /// Moves `tag` to the front of the set. Leaves in `found` a bit for the place that it had, or zero.
    fn touch<const DEPTH: usize>(self, set: &mut [u32; DEPTH], tag: &u32, found: &mut u32);
}

/// Read from `MAX_DEPTH - n`, it selects the first `n + 1` lanes.
static LEADING: [u32; 2 * MAX_DEPTH] = {
    let (mut table, mut index) = ([0; 2 * MAX_DEPTH], 0);
    while index <= MAX_DEPTH {
        table[index] = u32::MAX;
        index += 1;
    }
    table
};

impl Unit for Avx2 {
    fn avx2(self) -> Avx2 {
        self
    }

    #[inline(always)]
    fn touch<const DEPTH: usize>(self, set: &mut [u32; DEPTH], &tag: &u32, found: &mut u32) {
        let (parts, mut newer, mut place) = (set.as_chunks_mut().0, self.splat(tag), 0);
        for (index, part) in parts.iter().enumerate() {
            place |= u16::from(self.load(part).equals(newer).bits()) << (index * LANES);
        }
        let moving = LEADING[MAX_DEPTH - place.trailing_zeros() as usize..][..DEPTH].as_chunks().0;
        for (part, moving) in parts.iter_mut().zip(moving) {
            let old = self.load(part);
            self.load(moving).choose(old.shifted_in(newer), old).store(part);
            newer = old;
        }
        *found = place.into();
    }
}

/// AVX-512 on a core with VBMI2, as of Ice Lake and Zen 4. Earlier cores slow their clocks for it.
#[derive(Clone, Copy)]
pub struct Avx512(Avx2);

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let has_all = is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vbmi2");
        Avx2::detect().filter(|_| has_all).map(Self)
    }
}

impl Unit for Avx512 {
    fn avx2(self) -> Avx2 {
        self.0
    }

    #[inline(always)]
    fn touch<const DEPTH: usize>(self, set: &mut [u32; DEPTH], tag: &u32, found: &mut u32) {
        // SAFETY: the host has AVX-512.
        unsafe { touch_masked(set, tag, found) }
    }
}

/// In assembly, because the compiler would end with a masked store, which a later load of the set cannot bypass.
#[inline]
#[target_feature(enable = "avx512vl,avx512dq,avx512bw")]
fn touch_masked<const DEPTH: usize>(set: &mut [u32; DEPTH], tag: &u32, found: &mut u32) {
    const { assert!(DEPTH == LANES || DEPTH == 2 * LANES) };
    macro_rules! move_to_front {
        ($class:ident, $old:expr, $tag:expr) => {{
            let (mut lanes, place): (_, u32);
            lanes = $old;
            // `place ^ (place - 1)` has the bits up to the tag's place, or all of them.
            asm!(
                "vpcmpeqd {place}, {lanes}, {tag}",
                "kaddw {moving}, {place}, {ones}",
                "kxorw {moving}, {moving}, {place}",
                "valignd {lanes} {{{moving}}}, {lanes}, {tag}, {last}",
                lanes = inout($class) lanes,
                tag = in($class) $tag,
                ones = in(kreg) u16::MAX,
                place = out(kreg) place,
                moving = out(kreg) _,
                last = const DEPTH - 1,
                options(pure, nomem, nostack, preserves_flags),
            );
            *found = place;
            lanes
        }};
    }
    let (set, tag) = (set.as_mut_ptr(), *tag as i32);
    // SAFETY: the vector is as long as the set, and the assembly only computes.
    unsafe {
        if DEPTH == LANES {
            _mm256_storeu_epi32(
                set.cast(),
                move_to_front!(ymm_reg, _mm256_loadu_epi32(set.cast()), _mm256_set1_epi32(tag)),
            );
        } else {
            _mm512_storeu_epi32(
                set.cast(),
                move_to_front!(zmm_reg, _mm512_loadu_epi32(set.cast()), _mm512_set1_epi32(tag)),
            );
        }
    }
}
