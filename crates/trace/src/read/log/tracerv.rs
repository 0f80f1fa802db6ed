//! FireSim's TracerV as text.
//!
//! ```text
//! Cycle: 0000000000000079 I0: 0000000000010040           since 1.10
//! C0: 0000010000010040, cycle: 000000000000004f          1.9, and 1.8 after `TRACEPORT `
//! ```
//!
//! With `+trace-test-output`, a line is a token's eight words, the cycle last.

use super::{Log, Recognisable};
use crate::fold::Commit;
use crate::read::Options;
use crate::read::output::{Core, Harts, Header, Output};
use crate::read::scan::Scan;
use crate::read::tracerv::valid_pc;

const DIGITS: usize = 16;
const TOKEN_WORDS: usize = 8;

pub(super) fn is_header(line: &[u8]) -> bool {
    Scan(line).eat(b"# Clock Domain:")
}

#[inline(always)]
fn parse(line: &[u8]) -> Option<Commit> {
    let mut scan = Scan(line);
    let cycle = scan.expect(b"Cycle: ")?.decimal()?;
    scan.expect(b" I")?.take_while(|byte| byte.is_ascii_digit());
    Some(Commit::at(cycle, scan.expect(b": ")?.hex_of(DIGITS)?))
}

/// The core, the cycle and the slot.
fn parse_old(line: &[u8]) -> Option<(u64, u64, u64)> {
    let mut scan = Scan(line);
    scan.eat(b"TRACEPORT ");
    let core = scan.expect(b"C")?.decimal()?;
    let slot = scan.expect(b": ")?.hex_of(DIGITS)?;
    Some((core, scan.expect(b", cycle: ")?.hex_of(DIGITS)?, slot))
}

/// The cycle, and then the slots.
fn parse_token(line: &[u8]) -> Option<[u64; TOKEN_WORDS]> {
    let mut words = [0; TOKEN_WORDS];
    let digits = Some(line).filter(|line| line.len() == TOKEN_WORDS * DIGITS)?;
    for (word, digits) in words.iter_mut().zip(digits.rchunks(DIGITS)) {
        *word = Scan(digits).hex_of(DIGITS)?;
    }
    Some(words)
}

#[derive(Default)]
pub(super) struct Tracerv {
    only_core: Option<Core>,
    harts: Harts,
}

impl Tracerv {
    fn only_core(&mut self, output: &mut Output) -> Core {
        *self.only_core.get_or_insert_with(|| output.core(None))
    }
}

impl Recognisable for Tracerv {
    fn recognises(line: &[u8]) -> bool {
        parse(line).is_some() || parse_old(line).is_some() || parse_token(line).is_some()
    }

    fn new(_: &[&[u8]], _: &Options, output: &mut Output) -> Self {
        output.begin(Header::with_cycles("a TracerV text trace"));
        Self::default()
    }
}

impl Log for Tracerv {
    #[inline(always)]
    fn line(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        if let Some(commit) = parse(line) {
            let core = self.only_core(output);
            output.push(core, commit);
        } else if let Some((hart, cycle, slot)) = parse_old(line) {
            if let Some(pc) = valid_pc(slot) {
                let (core, ()) = self.harts.get(hart, output)?;
                output.push(core, Commit::at(cycle, pc));
            }
        } else if let Some([cycle, slots @ ..]) = parse_token(line) {
            let core = self.only_core(output);
            slots.into_iter().filter_map(valid_pc).for_each(|pc| output.push(core, Commit::at(cycle, pc)));
        } else if !is_header(line) {
            return None;
        }
        Some(())
    }

    fn could_start(&self, rest: &[u8]) -> bool {
        matches!(rest, [b'C', b'y' | b'0'..=b'9', ..])
    }
}
