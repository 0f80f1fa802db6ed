//! Splits an input into lines, which may end in LF, CRLF or CR.

use memchr::{memchr2, memrchr2};

use super::input::Input;
use super::vector::line_breaks;

/// Spike prints whole vector registers, of up to 65,536 bits each.
const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    /// Never empty.
    pub text: &'a [u8],
    pub number: u64,
    pub end: End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Break,
    /// The input ends without a line break, so the line may be cut off.
    Input,
    /// The line is too long, and this is its start.
    Limit,
}

enum Found {
    Break(usize),
    /// So many bytes, which no line break ends.
    Odd(usize, End),
    /// A line that is too long goes on, and the caller may want to give up.
    NoBreakYet,
    End,
}

pub(super) struct Lines<'a> {
    pub input: &'a mut Input,
    /// Of the next line.
    number: u64,
    /// The last byte taken was a CR.
    follows_return: bool,
    is_in_long_line: bool,
}

impl<'a> Lines<'a> {
    pub fn new(input: &'a mut Input) -> Self {
        Self { input, number: 1, follows_return: false, is_in_long_line: false }
    }

    /// The coming lines, without taking them, and whether they are all that there is.
    pub fn sample(&mut self, bytes: usize) -> (Vec<&[u8]>, bool) {
        let is_all = !self.input.fill_to(bytes + 1);
        let text = self.input.buffered();
        let end = if is_all { text.len() } else { memrchr2(b'\n', b'\r', &text[..bytes]).unwrap_or(0) };
        let lines = text[..end].split(|&byte| byte == b'\n' || byte == b'\r');
        (lines.filter(|line| !line.is_empty()).collect(), is_all)
    }

    /// Takes the lines that have been read. Returns false after the last.
    #[inline]
    pub fn take_some(&mut self, take: impl FnMut(Line)) -> bool {
        self.take_within(usize::MAX, take)
    }

    /// Takes the lines that end within so many bytes, or else just one.
    #[inline]
    pub fn take_within(&mut self, bytes: usize, mut take: impl FnMut(Line)) -> bool {
        let first_end = match self.read_a_line() {
            Found::Break(at) => at,
            Found::NoBreakYet => return true,
            Found::Odd(length, end) => {
                take(Line { text: &self.input.buffered()[..length], number: self.number, end });
                self.input.consume(length);
                return end == End::Limit;
            }
            Found::End => return false,
        };
        let text = self.input.buffered();
        // What follows a long line has not been sampled.
        let bytes = if std::mem::take(&mut self.is_in_long_line) { 0 } else { bytes };
        let text = &text[..bytes.clamp(first_end + 1, text.len())];
        let (blocks, rest) = text.as_chunks::<64>();
        let mut last_block = [0; 64];
        last_block[..rest.len()].copy_from_slice(rest);
        let (mut start, mut number, mut follows_return) = (0, self.number, self.follows_return);
        for index in 0..blocks.len() + 1 {
            let mut breaks = line_breaks(blocks.get(index).unwrap_or(&last_block));
            while breaks != 0 {
                let end = 64 * index + breaks.trailing_zeros() as usize;
                breaks &= breaks - 1;
                if end > start {
                    take(Line { text: &text[start..end], number, end: End::Break });
                    number += 1;
                } else if !(follows_return && text[end] == b'\n') {
                    number += 1;
                }
                (start, follows_return) = (end + 1, text[end] == b'\r');
            }
        }
        (self.number, self.follows_return) = (number, follows_return);
        self.input.consume(start);
        true
    }

    /// Reads up to a line break.
    #[inline(never)]
    fn read_a_line(&mut self) -> Found {
        let (mut searched, mut has_read) = (0, false);
        loop {
            let text = self.input.buffered();
            let end = memchr2(b'\n', b'\r', &text[searched..]).map(|at| searched + at);
            searched = end.unwrap_or(text.len());
            if searched > MAX_LINE_BYTES && !self.is_in_long_line {
                self.is_in_long_line = true;
                return Found::Odd(MAX_LINE_BYTES, End::Limit);
            }
            if self.is_in_long_line {
                self.input.consume(std::mem::take(&mut searched));
                self.follows_return = false;
            }
            if end.is_some() {
                return Found::Break(searched);
            }
            if self.is_in_long_line && std::mem::replace(&mut has_read, true) {
                return Found::NoBreakYet;
            }
            if !self.input.fill() {
                return if searched > 0 { Found::Odd(searched, End::Input) } else { Found::End };
            }
        }
    }
}
