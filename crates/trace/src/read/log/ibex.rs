//! Ibex's tracer: time, cycle, PC, instruction, and then disassembly and effects, all separated by tabs.

use super::{Log, Recognisable, is_padded_number};
use crate::fold::Commit;
use crate::read::Options;
use crate::read::output::{Core, Header, Output};
use crate::read::scan::Scan;

pub(super) fn is_header(line: &[u8]) -> bool {
    Scan(line).expect(b"Time").is_some_and(|scan| scan.blanks().eat(b"Cycle"))
}

#[inline(always)]
fn parse(line: &[u8]) -> Option<Commit> {
    let mut scan = Scan(line);
    // The time follows the simulator's `$timeformat`, which can add a fraction and a unit.
    scan.blanks().peek().filter(u8::is_ascii_digit)?;
    scan.word();
    if scan.gap()?.peek()?.is_ascii_alphabetic() {
        scan.word();
        scan.gap()?;
    }
    let cycle = scan.decimal()?;
    let pc = scan.gap()?.hex_of(8)?;
    let (word, _) = scan.gap()?.hex_digits().filter(|(_, digits)| matches!(digits, 4 | 8))?;
    scan.gap()?.peek()?;
    Some(Commit { word: word as u32, ..Commit::at(cycle, pc) })
}

pub(super) struct Ibex {
    core: Core,
    pc: u64,
}

impl Recognisable for Ibex {
    fn recognises(line: &[u8]) -> bool {
        parse(line).is_some()
    }

    fn new(_: &[&[u8]], _: &Options, output: &mut Output) -> Self {
        output.begin(Header::with_cycles("an Ibex log"));
        Self { core: output.core(None), pc: u64::MAX }
    }
}

impl Log for Ibex {
    #[inline(always)]
    fn line(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        let Some(commit) = parse(line) else { return is_header(line).then_some(()) };
        // A push or pop of Zcmp has a line for each instruction that it expands to.
        if commit.pc == self.pc && Scan(line).after(b"expand_insn").is_some() {
            output.prolong(self.core, commit.cycle);
        } else {
            output.push(self.core, commit);
        }
        self.pc = commit.pc;
        Some(())
    }

    fn could_start(&self, rest: &[u8]) -> bool {
        is_padded_number(rest)
    }
}
