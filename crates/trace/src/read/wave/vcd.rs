//! Value change dumps (IEEE 1364), read as they come.

use std::mem;

use super::sampler::Sampler;
use super::signals::{Hierarchy, Signals};
use crate::read::Problem;
use crate::read::input::Input;
use crate::read::lines::{End, Line, Lines};
use crate::read::output::Output;
use crate::read::scan::Scan;

const COMMANDS: [&[u8]; 6] = [b"$date", b"$version", b"$timescale", b"$scope", b"$comment", b"$var"];
/// No declaration needs more, and a comment's are not kept.
const MAX_WORDS: usize = 16;

pub(in crate::read) fn is_vcd(sample: &[u8]) -> bool {
    // A dump into a pipe can follow the simulator's own greeting.
    let mut lines = sample.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_start).take(64);
    lines.any(|line| COMMANDS.iter().any(|command| line.starts_with(command)))
        && memchr::memmem::find(sample, b"$end").is_some()
}

/// Returns false if it is no dump.
pub(in crate::read) fn read(input: &mut Input, signals: &Signals, output: &mut Output) -> Result<bool, Problem> {
    if !is_vcd(input.buffered()) {
        return Ok(false);
    }
    let mut lines = Lines::new(input);
    let mut declarations = Declarations { hierarchy: Hierarchy::new(), words: Vec::new() };
    let mut outcome = Ok(false);
    while matches!(outcome, Ok(false)) && lines.take_within(0, |line| outcome = declarations.take(line.text)) {}
    if !outcome? {
        return Err(Problem::Damaged("it ends among its declarations".to_owned()));
    }
    let taps = declarations.hierarchy.taps(signals)?;
    drop(declarations);
    let sampler = Sampler::new("a VCD waveform", &taps, signals, output);
    let ids: Vec<_> = taps.into_iter().map(|tap| tap.id).collect();
    let mut ends_an_id = [false; 256];
    ids.iter().filter_map(|id| id.last()).for_each(|&last| ends_an_id[usize::from(last)] = true);
    let mut changes = Changes { sampler, ids, ends_an_id, is_in_comment: false, is_line_a_change: true };
    output.notes.skipped_lines = Some(0);
    while lines.take_some(
        #[inline(always)]
        |line| changes.take(line, output),
    ) {
        output.flush();
    }
    changes.sampler.finish(output).map(|()| true)
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

struct Declarations {
    hierarchy: Hierarchy<Vec<u8>>,
    /// Of the command that is open.
    words: Vec<Vec<u8>>,
}

impl Declarations {
    /// Returns true after the last.
    fn take(&mut self, line: &[u8]) -> Result<bool, Problem> {
        for word in words(line) {
            if word == b"$enddefinitions" {
                return Ok(true);
            }
            // An identifier may be any printable characters.
            let is_id = self.words.len() == 3 && self.words[0] == b"$var";
            if word != b"$end" || is_id {
                if self.words.len() < MAX_WORDS && (!self.words.is_empty() || word[0] == b'$') {
                    self.words.push(word.to_vec());
                }
                continue;
            }
            let words = mem::take(&mut self.words);
            match &words.iter().map(Vec::as_slice).collect::<Vec<_>>()[..] {
                [b"$scope", _, name @ ..] => self.hierarchy.enter(&name.concat())?,
                [b"$upscope", ..] => self.hierarchy.leave(),
                [b"$var", _, width, id, name @ ..] => {
                    let width = Scan(width).decimal().and_then(|width| u32::try_from(width).ok());
                    self.hierarchy.declare(&name.concat(), id.to_vec(), width.unwrap_or(0))?;
                }
                _ => {}
            }
        }
        Ok(false)
    }
}

struct Changes {
    sampler: Sampler,
    /// Of each tap.
    ids: Vec<Vec<u8>>,
    ends_an_id: [bool; 256],
    is_in_comment: bool,
    /// No line so far has held several changes, so the last byte of a line tells whether it can matter.
    is_line_a_change: bool,
}

impl Changes {
    /// A shortcut for a line that is one time or one change.
    #[inline(always)]
    fn take_plain(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        let (&first, rest) = line.split_first()?;
        let last = *rest.last().filter(|last| last.is_ascii_graphic())?;
        let (digits, id) = match first {
            b'#' => {
                let mut scan = Scan(rest);
                self.sampler.advance(scan.decimal().filter(|_| scan.0.is_empty())?, output);
                return Some(());
            }
            b'b' | b'0' | b'1' if !self.ends_an_id[usize::from(last)] => return Some(()),
            b'b' => {
                let space = rest.iter().rposition(|&byte| byte == b' ')?;
                (&rest[..space], &rest[space + 1..])
            }
            b'0' | b'1' => (&line[..1], rest),
            _ => return None,
        };
        self.change(id, digits)
    }

    #[inline(always)]
    fn take(&mut self, line: Line, output: &mut Output) {
        let text = line.text;
        let may_be_plain = self.is_line_a_change && line.end == End::Break && !self.is_in_comment;
        if may_be_plain && self.take_plain(text, output).is_some() {
            return;
        }
        if line.end == End::Limit || self.take_words(text, output).is_none() {
            output.notes.skip(line.number, text);
        }
    }

    #[inline(never)]
    fn take_words(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        let mut scan = Scan(line);
        let mut count = 0;
        while let Some(first) = scan.blanks().peek() {
            let end = memchr::memchr2(b' ', b'\t', scan.0).unwrap_or(scan.0.len());
            let (word, rest) = scan.0.split_at(end);
            scan.0 = rest;
            match first {
                _ if self.is_in_comment => self.is_in_comment = word != b"$end",
                b'#' => self.sampler.advance(Scan(&word[1..]).decimal()?, output),
                b'$' => self.is_in_comment = word == b"$comment",
                b'b' | b'B' => self.change(scan.gap()?.word(), &word[1..])?,
                // Reals and strings.
                b'r' | b'R' | b's' | b'S' => drop(scan.gap()?.word()),
                b'0' | b'1' | b'x' | b'X' | b'z' | b'Z' | b'u' | b'U' | b'w' | b'W' | b'l' | b'L' | b'h' | b'H'
                | b'-' => {
                    self.change(&word[1..], &word[..1])?;
                }
                _ => return None,
            }
            count += usize::from(!self.is_in_comment && first != b'$');
        }
        self.is_line_a_change &= count < 2;
        Some(())
    }

    #[inline(always)]
    fn change(&mut self, id: &[u8], digits: &[u8]) -> Option<()> {
        if self.ends_an_id[usize::from(*id.last()?)] {
            let is_same = |other: &[u8]| other.len() == id.len() && other.iter().zip(id).all(|(a, b)| a == b);
            for (tap, _) in self.ids.iter().enumerate().filter(|(_, other)| is_same(other)) {
                self.sampler.set_digits(tap, digits);
            }
        }
        Some(())
    }
}
