//! FST's numbers and compressions. `None` always means damage.

use std::io::Read;

const MAX_UNPACKED_BYTES: u64 = 2 << 30;
/// No input of LZ4 grows by more.
const MAX_LZ4_RATIO: u64 = 255;

#[derive(Clone, Copy)]
pub(super) struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    pub fn take_last(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(self.0.len().checked_sub(usize::try_from(count).ok()?)?..)
    }

    pub fn big_endian(&mut self) -> Option<u64> {
        Some(u64::from_be_bytes(self.take(8)?.try_into().ok()?))
    }

    pub fn last_big_endian(&mut self) -> Option<u64> {
        Bytes(self.take_last(8)?).big_endian()
    }

    /// Passes a zero byte too.
    pub fn text(&mut self) -> Option<&'a [u8]> {
        self.take(memchr::memchr(0, self.0)? as u64 + 1)?.strip_suffix(&[0])
    }

    #[inline]
    pub fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    pub fn signed_varint(&mut self) -> Option<i64> {
        let before = self.0.len();
        let value = self.varint()?;
        let unused = 64usize.saturating_sub(7 * (before - self.0.len()));
        Some((value << unused) as i64 >> unused)
    }
}

/// Reads just `length` bytes, without trusting that number before they come.
pub(super) fn inflate(packed: impl Read, length: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    packed.take(length.min(MAX_UNPACKED_BYTES)).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 == length).then_some(bytes)
}

pub(super) fn unpack_zlib(packed: &[u8], length: u64) -> Option<Vec<u8>> {
    inflate(flate2::bufread::ZlibDecoder::new(packed), length)
}

/// Bytes that zlib did not shorten are stored as they are.
pub(super) fn unpack_zlib_if_shorter(packed: &[u8], length: u64) -> Option<Vec<u8>> {
    if packed.len() as u64 == length { Some(packed.to_vec()) } else { unpack_zlib(packed, length) }
}

pub(super) fn unpack_lz4(packed: &[u8], length: u64) -> Option<Vec<u8>> {
    (length <= (packed.len() as u64 * MAX_LZ4_RATIO).min(MAX_UNPACKED_BYTES)).then_some(())?;
    lz4_flex::block::decompress(packed, length as usize).ok()
}

/// FastLZ, of either level.
pub(super) fn unpack_fastlz(packed: &[u8], length: u64) -> Option<Vec<u8>> {
    const LONG_MATCH: usize = 7;
    const FAR: usize = 0x1fff;
    let mut input = Bytes(packed);
    let mut bytes: Vec<u8> = Vec::new();
    let first = input.byte()?;
    let (is_second_level, mut control) = (first >> 5 == 1, Some(first & 31));
    while let Some(code) = control.map(usize::from) {
        if code < 32 {
            bytes.extend_from_slice(input.take(code as u64 + 1)?);
        } else {
            let mut count = code >> 5;
            let mut goes_on = count == LONG_MATCH;
            while goes_on {
                let more = input.byte()?;
                count += usize::from(more);
                goes_on = is_second_level && more == u8::MAX;
            }
            let mut distance = (code & 31) << 8 | usize::from(input.byte()?);
            if is_second_level && distance == FAR {
                distance += usize::from(u16::from_be_bytes([input.byte()?, input.byte()?]));
            }
            let from = bytes.len().checked_sub(distance + 1)?;
            ((bytes.len() + count + 2) as u64 <= length.min(MAX_UNPACKED_BYTES)).then_some(())?;
            (from..from + count + 2).for_each(|at| bytes.push(bytes[at]));
        }
        control = input.byte();
    }
    (bytes.len() as u64 == length).then_some(bytes)
}
