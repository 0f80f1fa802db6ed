//! Turns the changes of a commit port's signals into commits.

use std::ops::Range;

use super::signals::{Signals, Tap};
use crate::fold::Commit;
use crate::read::Problem;
use crate::read::output::{Core, Header, Message, Output};

/// `None` while any bit is neither 0 nor 1.
type Value = Option<u64>;

struct Probe {
    bits: Range<usize>,
    shift: u32,
    /// As it stood before the present moment, which is what a flip-flop sees at an edge.
    before: Value,
    now: Value,
}

pub(super) struct Sampler {
    /// In the order of [`Hierarchy::taps`](super::signals::Hierarchy::taps).
    probes: Vec<Probe>,
    probes_per_slot: usize,
    core: Core,
    time: Option<u64>,
    has_changed: bool,
    cycles: u64,
    commits: u64,
    unknown_pcs: u64,
    pauses: u64,
}

impl Sampler {
    pub fn new<Id>(format: &'static str, taps: &[Tap<Id>], signals: &Signals, output: &mut Output) -> Self {
        output.begin(Header::with_cycles(format));
        let probe = |tap: &Tap<Id>| Probe {
            bits: tap.bits.start as usize..tap.bits.end as usize,
            shift: tap.shift,
            before: None,
            now: None,
        };
        Self {
            probes: taps.iter().map(probe).collect(),
            probes_per_slot: if signals.instruction.is_empty() { 2 } else { 3 },
            core: output.core(None),
            time: None,
            has_changed: false,
            cycles: 0,
            commits: 0,
            unknown_pcs: 0,
            pauses: 0,
        }
    }

    /// A tap's signal takes a value in digits, the highest first. Leading zeroes, and repeats of a leading x or z, may be left out.
    #[inline(always)]
    pub fn set_digits(&mut self, tap: usize, digits: &[u8]) {
        let probe = &mut self.probes[tap];
        self.has_changed = true;
        if let (&[digit], 0) = (digits, probe.bits.start) {
            probe.now = bit(digit);
            return;
        }
        let from_left = |bit: usize| digits.len().saturating_sub(bit);
        // Bits that are all left out are as the leading digit says.
        let end = from_left(probe.bits.start);
        probe.now = match end {
            0 => binary(digits.get(..1).unwrap_or(b"x")).map(|_| 0),
            _ => binary(&digits[from_left(probe.bits.end)..end]),
        };
    }

    /// A tap's signal takes a value of `width` bits, packed from the top of the first byte.
    #[inline]
    pub fn set_packed(&mut self, tap: usize, bytes: &[u8], width: usize) {
        let probe = &mut self.probes[tap];
        let (first, end) = (width - probe.bits.end, width - probe.bits.start);
        let covering = bytes[first / 8..end.div_ceil(8)].iter().fold(0u128, |bits, &byte| bits << 8 | u128::from(byte));
        probe.now = Some((covering >> (end.next_multiple_of(8) - end)) as u64 & u64::MAX >> (64 - (end - first)));
        self.has_changed = true;
    }

    /// The changes that follow are at `time`.
    #[inline(always)]
    pub fn advance(&mut self, time: u64, output: &mut Output) {
        if self.time.replace(time) != Some(time) && self.has_changed {
            self.end_moment(output);
        }
    }

    fn end_moment(&mut self, output: &mut Output) {
        match (self.probes[0].before, self.probes[0].now) {
            (Some(0), Some(1)) => self.sample(output),
            // As after `$dumpoff`. The cycles that pass meanwhile cannot be counted.
            (None, Some(_)) if self.commits > 0 => {
                self.pauses += 1;
                output.send_after_commits(self.core, Message::Gap(self.core));
            }
            _ => {}
        }
        self.probes.iter_mut().for_each(|probe| probe.before = probe.now);
        self.has_changed = false;
    }

    fn sample(&mut self, output: &mut Output) {
        for slot in self.probes[1..].chunks_exact(self.probes_per_slot).filter(|slot| slot[0].before == Some(1)) {
            let Some(pc) = slot[1].before else {
                self.unknown_pcs += 1;
                continue;
            };
            let word = slot.get(2).and_then(|probe| probe.before).unwrap_or(0) as u32;
            output.push(self.core, Commit { word, ..Commit::at(self.cycles, pc << slot[1].shift) });
            self.commits += 1;
        }
        self.cycles += 1;
    }

    pub fn finish(mut self, output: &mut Output) -> Result<(), Problem> {
        self.end_moment(output);
        if self.commits == 0 {
            return Err(Problem::NoCommits(match (self.cycles, self.unknown_pcs) {
                (0, _) => "the --clock signal never rises",
                (_, 0) => "no --valid signal is ever 1 at a rising edge of the clock",
                _ => "the --pc signal always has x or z bits",
            }));
        }
        let warnings = &mut output.notes.warnings;
        if self.unknown_pcs > 0 {
            warnings.push(format!("skipped commits whose PC has x or z bits: {}", self.unknown_pcs));
        }
        if self.pauses > 0 {
            warnings.push(format!(
                "cycles are not counted while its dump is paused or its clock is x (pauses: {})",
                self.pauses
            ));
        }
        Ok(())
    }
}

/// At most 64 digits.
#[inline]
fn binary(digits: &[u8]) -> Value {
    const LOW_BITS: u64 = u64::from_le_bytes([1; 8]);
    let (head, eights) = digits.as_rchunks::<8>();
    let mut value = head.iter().try_fold(0, |value, &digit| Some(value << 1 | bit(digit)?))?;
    for eight in eights {
        let bytes = u64::from_le_bytes(*eight);
        value = if bytes & !LOW_BITS == LOW_BITS * u64::from(b'0') {
            value << 8 | (bytes & LOW_BITS).wrapping_mul(0x8040_2010_0804_0201) >> 56
        } else {
            eight.iter().try_fold(value, |value, &digit| Some(value << 1 | bit(digit)?))?
        };
    }
    Some(value)
}

#[inline]
fn bit(digit: u8) -> Value {
    match digit {
        b'0' | b'1' => Some(u64::from(digit & 1)),
        // VHDL's weak levels.
        b'l' | b'L' => Some(0),
        b'h' | b'H' => Some(1),
        _ => None,
    }
}
