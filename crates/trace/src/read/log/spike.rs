//! Spike's logs, and those in their style: Rocket's commit log and CVA6's RVFI log. None has cycles.
//!
//! ```text
//! core   0: 0x0000000080000000 (0x00000297) auipc   t0, 0x0                  -l: about to run
//! core   0: 3 0x0000000080000000 (0x00000297) x5  0x0000000080000000         --log-commits: retired
//! 3 0x0000000080000000 (0x00000297) x 5 0x0000000080000000                   the same, of the latest hart
//! ```

use super::{Log, Recognisable, privilege};
use crate::fold::{Commit, Mark};
use crate::read::Options;
use crate::read::output::{Core, Harts, Header, Message, Output};
use crate::read::scan::Scan;

enum Record {
    Started(Commit),
    Retired(Commit),
    Trap(Commit),
    /// The latest instruction ran so many times in a row.
    Executed(u64),
    Remark,
}

/// The record, and its hart if it names one.
#[inline(always)]
fn parse(line: &[u8]) -> Option<(Option<u64>, Record)> {
    let mut scan = Scan(line);
    while scan.eat(b"(spike) ") {}
    if !scan.eat(b"core ") {
        return Some((None, retired(scan).or_else(|| bare_remark(scan))?));
    }
    let mark = if scan.blanks().eat(b"INTERRUPT ") { Mark::Handler } else { Mark::None };
    let hart = scan.decimal()?;
    scan.expect(b":")?.gap()?;
    let record = match { scan }.pc_and_word() {
        Some((pc, word)) => Record::Started(Commit { word, mark, ..Commit::at(0, pc) }),
        None => retired(scan).or_else(|| remark(scan))?,
    };
    Some((Some(hart), record))
}

#[inline(always)]
fn retired(scan: Scan) -> Option<Record> {
    let [level @ b'0'..=b'3', b' ', rest @ ..] = scan.0 else { return None };
    let (pc, word) = Scan(rest).pc_and_word()?;
    Some(Record::Retired(Commit { word, privilege: privilege(*level)?, ..Commit::at(0, pc) }))
}

#[cold]
fn remark(mut scan: Scan) -> Option<Record> {
    if scan.eat(b"exception ") {
        let mark = if { scan }.after(b"interrupt").is_some() { Mark::Interrupted } else { Mark::Trapped };
        let (pc, _) = scan.after(b"epc 0x")?.hex_digits().filter(|(_, digits)| matches!(digits, 8 | 16))?;
        Some(Record::Trap(Commit { mark, ..Commit::at(0, pc) }))
    } else if scan.eat(b"Executed ") {
        scan.decimal().filter(|_| scan.eat(b" times")).map(Record::Executed)
    } else {
        (scan.eat(b">>>>") || scan.eat(b"tval") || scan.eat(b"badaddr")).then_some(Record::Remark)
    }
}

/// RVFI's `CAUSE exception @ 0xPC (0xWORD)`, or Rocket's `x5 p5 0xVALUE` for a result that came late.
#[cold]
fn bare_remark(mut scan: Scan) -> Option<Record> {
    if let Some(rest) = { scan }.after(b"exception @ ") {
        let (pc, word) = rest.pc_and_word()?;
        return Some(Record::Trap(Commit { word, mark: Mark::Trapped, ..Commit::at(0, pc) }));
    }
    (scan.eat(b"x") || scan.eat(b"f")).then_some(())?;
    scan.blanks().decimal()?;
    scan.blanks().eat(b"p").then_some(Record::Remark)
}

#[derive(Default)]
struct Hart {
    /// The last commit is one that has started, and may yet retire or trap.
    is_started: bool,
    /// Then every repeat of an instruction has its own line.
    logs_commits: bool,
    /// Held back, because Spike says how often an instruction ran only after the trap that ended its run.
    trap: Option<Commit>,
}

impl Hart {
    #[inline(always)]
    fn push(&mut self, core: Core, commit: Commit, output: &mut Output) {
        if let Some(trap) = self.trap.take() {
            output.push(core, trap);
        }
        output.push(core, commit);
    }

    #[inline(always)]
    fn take(&mut self, core: Core, record: Record, output: &mut Output) {
        let started = |output: &'_ mut Output, pc| output.last(core).is_some_and(|last| last.pc == pc);
        match record {
            Record::Started(commit) => {
                self.push(core, commit, output);
                self.is_started = true;
            }
            Record::Retired(commit) => {
                if self.is_started && started(output, commit.pc) {
                    output.last(core).into_iter().for_each(|last| last.privilege = commit.privilege);
                } else {
                    self.push(core, commit, output);
                }
                (self.is_started, self.logs_commits) = (false, true);
            }
            Record::Trap(trap) => {
                if self.is_started && trap.mark == Mark::Trapped && started(output, trap.pc) {
                    output.last(core).into_iter().for_each(|last| last.mark = trap.mark);
                } else if let Some(earlier) = self.trap.replace(trap) {
                    output.push(core, earlier);
                }
                self.is_started = false;
            }
            Record::Executed(times @ 2..) if !self.logs_commits => {
                if output.last(core).is_some_and(|last| last.mark != Mark::Trapped) {
                    output.send_after_commits(core, Message::Repeat { core, times: times - 1 });
                }
            }
            Record::Executed(_) | Record::Remark => {}
        }
    }
}

#[derive(Default)]
pub(super) struct Spike {
    harts: Harts<Hart>,
    latest: Option<u64>,
}

impl Recognisable for Spike {
    fn recognises(line: &[u8]) -> bool {
        matches!(parse(line), Some((_, Record::Started(_) | Record::Retired(_))))
    }

    fn new(sample: &[&[u8]], _: &Options, output: &mut Output) -> Self {
        let any = |holds: fn(&[u8]) -> bool| sample.iter().any(|line| Self::recognises(line) && holds(line));
        let format = match (any(|line| line[0].is_ascii_digit()), any(|line| !line[0].is_ascii_digit())) {
            (true, false) => "a commit log",
            (true, true) if any(|line| Scan(line).after(b"DASM(").is_some()) => "a CVA6 RVFI log",
            _ => "a Spike log",
        };
        output.begin(Header { cycles: None, ..Header::with_cycles(format) });
        Self::default()
    }
}

impl Log for Spike {
    #[inline(always)]
    fn line(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        let (hart, record) = parse(line)?;
        if !matches!(record, Record::Remark) {
            let (core, state) = self.harts.get(hart.or(self.latest).unwrap_or(0), output)?;
            state.take(core, record, output);
            self.latest = hart.or(self.latest);
        }
        Some(())
    }

    fn could_start(&self, rest: &[u8]) -> bool {
        rest.starts_with(b"core ") || self.latest.is_none() && rest.get(1..4) == Some(b" 0x")
    }

    fn unended_line(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        // Half of a long PC passes for a short one.
        let is_doubtful = super::is_cut_in_disassembly(line) || matches!(parse(line)?.1, Record::Trap(_));
        if is_doubtful { None } else { self.line(line, output) }
    }

    fn flush(&mut self, is_last: bool, output: &mut Output) {
        for (core, hart) in self.harts.iter_mut().filter(|_| is_last) {
            hart.trap.take().into_iter().for_each(|trap| output.push(*core, trap));
        }
    }
}
