//! Reads text a line at a time, in bounded memory.

use std::io::Read;

use crate::error::{Cause, Fault, Position};
use crate::limits;

const CHUNK: u64 = 256 << 10;

pub struct Line<'a> {
    /// Without its line break and trailing spaces. It may be empty.
    pub text: &'a [u8],
    /// A line break followed it.
    pub is_ended: bool,
}

/// Gives each line of `reader` to `take`, and returns the number of bytes and the position of the last line.
pub fn each_line(
    mut reader: impl Read,
    mut take: impl FnMut(Line) -> Result<(), Cause>,
) -> Result<(u64, Position), Fault> {
    let (mut buffer, mut bytes, mut number) = (Vec::new(), 0, 0);
    loop {
        let unfinished = buffer.len();
        let read = reader.by_ref().take(CHUNK).read_to_end(&mut buffer);
        let read = read.map_err(|cause| Cause::from(cause).at(Position::Line(number + 1)))?;
        bytes += read as u64;
        let mut start = 0;
        let breaks = memchr::memchr_iter(b'\n', &buffer[unfinished..]).map(|end| (unfinished + end, true));
        for (end, is_ended) in breaks.chain((read == 0 && unfinished > 0).then_some((unfinished, false))) {
            number += 1;
            let text = buffer[start..end].trim_ascii_end();
            take(Line { text, is_ended }).map_err(|cause| cause.at(Position::Line(number)))?;
            start = end + 1;
        }
        if read == 0 {
            return Ok((bytes, Position::Line(number)));
        }
        buffer.drain(..start);
        if buffer.len() > limits::LINE_BYTES {
            return Err(Cause::LineLength.at(Position::Line(number + 1)));
        }
    }
}

impl Line<'_> {
    /// What is wrong with this line, which if it is the unfinished last one is because the file was cut.
    pub fn defect(&self, defect: String) -> Cause {
        if self.is_ended { Cause::Malformed(defect) } else { Cause::Truncated(defect) }
    }
}

/// `digits` as a number, with no sign or prefix.
pub fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let append =
        |sum: u64, &digit| sum.checked_mul(radix.into())?.checked_add(char::from(digit).to_digit(radix)?.into());
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())
}

/// A decimal such as `12.5`, in units of its `places`th decimal place. Further places are dropped.
pub fn fixed_point(text: &[u8], places: u32) -> Option<u128> {
    let (whole, fraction) = split_once(text, b'.').unwrap_or((text, b""));
    let digit = |place| fraction.get(place).map_or(0, |digit| u128::from(digit - b'0'));
    let whole = number(whole, 10).filter(|_| fraction.iter().all(u8::is_ascii_digit))?;
    Some((0..places as usize).fold(whole.into(), |sum, place| 10 * sum + digit(place)))
}

pub fn split_once(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let position = text.iter().position(|&byte| byte == separator)?;
    Some((&text[..position], &text[position + 1..]))
}

pub fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}
