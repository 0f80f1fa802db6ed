//! CVA6's two logs that have cycles. Its RVFI log is in the style of Spike's.
//!
//! ```text
//!      286 0x80000000 M (0x0800006f) DASM(0800006f)                         trace_hart_00.dasm
//! Exception Cause:    11, DASM(00000073) PC=0000000080000010
//!     5720ns      286 M 0000000080000000 0 0800006f j pc + 128              trace_hart_0.log
//! Exception @      5760, PC: 0000000080000010, Cause: Environment Call M-mode
//! ```

use super::{Log, Recognisable, is_padded_number, privilege};
use crate::fold::{Commit, Mark, Privilege};
use crate::read::Options;
use crate::read::output::{Core, Header, Output};
use crate::read::scan::Scan;

/// The cause's top bit marks an interrupt, and this is where it is on RV32.
const INTERRUPT_CAUSES: u64 = 1 << 31;
const DEBUG_REQUEST: u64 = 24;

#[inline(always)]
fn parse(line: &[u8]) -> Option<Commit> {
    let mut scan = Scan(line);
    let first = scan.blanks().decimal()?;
    if scan.eat(b" 0x") {
        let pc = scan.hex()?;
        // Early versions give no privilege.
        let privilege = if scan.gap()?.peek()? == b'(' { Privilege::Unknown } else { mode(&mut scan)? };
        return Some(Commit { word: scan.bracketed_word()?, privilege, ..Commit::at(first, pc) });
    }
    let cycle = scan.expect(b"ns")?.gap()?.decimal()?;
    let privilege = mode(scan.gap()?)?;
    let pc = scan.hex()?;
    let _mispredicted = scan.gap()?.word();
    Some(Commit { word: scan.gap()?.hex_of(8)? as u32, privilege, ..Commit::at(cycle, pc) })
}

#[inline(always)]
fn mode(scan: &mut Scan) -> Option<Privilege> {
    let &[letter] = scan.word() else { return None };
    scan.gap()?;
    privilege(letter)
}

/// The instruction that did not retire, if the line names it.
fn parse_exception(line: &[u8]) -> Option<Option<Commit>> {
    let mut scan = Scan(line);
    scan.blanks().expect(b"Exception ")?;
    let (pc, is_interrupt) = if scan.eat(b"Cause:") {
        let is_interrupt =
            scan.blanks().decimal().is_some_and(|cause| cause >= INTERRUPT_CAUSES || cause == DEBUG_REQUEST);
        let Some(rest) = scan.after(b"PC=") else { return Some(None) };
        (rest.hex()?, is_interrupt)
    } else {
        let pc = scan.expect(b"@")?.after(b"PC: ")?.hex()?;
        let cause = *scan.expect(b", Cause: ")?;
        (pc, { cause }.after(b"Interrupt").is_some() || { cause }.eat(b"Request Debug"))
    };
    Some(Some(Commit { mark: if is_interrupt { Mark::Interrupted } else { Mark::Trapped }, ..Commit::at(0, pc) }))
}

pub(super) struct Cva6(Core);

impl Recognisable for Cva6 {
    fn recognises(line: &[u8]) -> bool {
        // Without its privilege, a line differs from one of Spike's commit log only by its padding.
        parse(line).is_some_and(|commit| commit.privilege != Privilege::Unknown || line[1] != b' ' || line[0] == b' ')
    }

    fn new(_: &[&[u8]], _: &Options, output: &mut Output) -> Self {
        output.begin(Header::with_cycles("a CVA6 log"));
        Self(output.core(None))
    }
}

impl Log for Cva6 {
    #[inline(always)]
    fn line(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        if let Some(commit) = parse(line) {
            output.push(self.0, commit);
        } else if !Scan(line).blanks().eat(b"tval:")
            && let Some(trapped) = parse_exception(line)?
        {
            output.push_undated(self.0, trapped);
        }
        Some(())
    }

    fn could_start(&self, rest: &[u8]) -> bool {
        is_padded_number(rest) || rest.starts_with(b"Exception ")
    }

    fn unended_line(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        parse(line).filter(|_| !super::is_cut_in_disassembly(line))?;
        self.line(line, output)
    }
}
