//! The two steps of reading text that pay for vector instructions. Each has a plain twin for other hosts.

#[cfg(not(target_arch = "x86_64"))]
pub(super) use self::plain::{hex_prefix, line_breaks};
#[cfg(target_arch = "x86_64")]
pub(super) use self::sse2::{hex_prefix, line_breaks};

#[cfg(any(test, not(target_arch = "x86_64")))]
mod plain {
    /// A bit for each LF or CR.
    pub fn line_breaks(bytes: &[u8; 64]) -> u64 {
        bytes.iter().rev().fold(0, |bits, &byte| bits << 1 | u64::from(byte == b'\n' || byte == b'\r'))
    }

    /// The hexadecimal number that sixteen bytes begin with, the first byte lowest, and how many digits it has.
    pub fn hex_prefix(bytes: u128) -> (u64, usize) {
        let digits = bytes.to_le_bytes().into_iter().map_while(|byte| char::from(byte).to_digit(16));
        digits.fold((0, 0), |(value, count), digit| (value << 4 | u64::from(digit), count + 1))
    }
}

#[cfg(target_arch = "x86_64")]
mod sse2 {
    use std::arch::x86_64::*;

    #[inline(always)]
    pub fn line_breaks(bytes: &[u8; 64]) -> u64 {
        // SAFETY: every x86-64 has SSE2, and each load is of one whole chunk.
        bytes.as_chunks::<16>().0.iter().rev().fold(0, |bits, chunk| unsafe {
            let chunk = _mm_loadu_si128(chunk.as_ptr().cast());
            let is = |byte: u8| _mm_cmpeq_epi8(chunk, _mm_set1_epi8(byte as i8));
            bits << 16 | u64::from(_mm_movemask_epi8(_mm_or_si128(is(b'\n'), is(b'\r'))) as u16)
        })
    }

    #[inline(always)]
    pub fn hex_prefix(bytes: u128) -> (u64, usize) {
        // SAFETY: every x86-64 has SSE2.
        let (packed, are_digits) = unsafe {
            let bytes = _mm_set_epi64x((bytes >> 64) as i64, bytes as i64);
            let is_among = |bytes, first: u8, count: i8| {
                let from_minimum = _mm_add_epi8(bytes, _mm_set1_epi8((0x80 - first) as i8));
                _mm_cmplt_epi8(from_minimum, _mm_set1_epi8(i8::MIN + count))
            };
            let letters = is_among(_mm_or_si128(bytes, _mm_set1_epi8(0x20)), b'a', 6);
            let values =
                _mm_add_epi8(_mm_and_si128(bytes, _mm_set1_epi8(15)), _mm_and_si128(letters, _mm_set1_epi8(9)));
            let pairs = _mm_srli_epi16::<8>(_mm_or_si128(values, _mm_slli_epi16::<12>(values)));
            let are_digits = _mm_movemask_epi8(_mm_or_si128(letters, is_among(bytes, b'0', 10)));
            (_mm_cvtsi128_si64(_mm_packus_epi16(pairs, pairs)) as u64, are_digits)
        };
        let count = are_digits.trailing_ones();
        (packed.swap_bytes().unbounded_shr(64 - 4 * count), count as usize)
    }
}

#[cfg(test)]
#[test]
fn the_twins_agree() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let likely = b"0123456789abcdefABCDEF\n\r";
        let bytes = [0; 64].map(|_| if random.u8(..8) == 0 { random.u8(..) } else { *random.choice(likely).unwrap() });
        assert_eq!(line_breaks(&bytes), plain::line_breaks(&bytes));
        let first = u128::from_le_bytes(*bytes.first_chunk().unwrap());
        assert_eq!(hex_prefix(first), plain::hex_prefix(first));
    }
}
