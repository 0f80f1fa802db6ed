//! FireSim's TracerV label logs, which say when functions were entered and left.
//!
//! ```text
//! Indent: 2, Start label: main, At cycle: 79
//! Indent: 2, End label: main, End cycle: 105
//!   Start label: main at 79 cycles.                      indented by the depth
//! ```

use std::mem;

use memchr::memrchr;

use super::{Log, Recognisable, tracerv};
use crate::read::Options;
use crate::read::output::{Core, Header, Label, Message, Output};
use crate::read::scan::Scan;

struct Parsed<'a> {
    enters: bool,
    cycle: u64,
    depth: Option<u32>,
    name: &'a [u8],
    /// Nothing follows the cycle to show that it is whole.
    ends_in_cycle: bool,
}

#[inline(always)]
fn parse(line: &[u8]) -> Option<Parsed<'_>> {
    let mut scan = Scan(line.trim_ascii_end());
    let is_numbered = scan.eat(b"Indent: ");
    let depth = if is_numbered { scan.decimal()? } else { scan.take_while(|byte| byte == b' ').len() as u64 };
    scan.eat(b", ");
    let enters = scan.eat(b"Start label: ");
    if !enters {
        scan.expect(b"End label: ")?;
    }
    // Names can hold anything, so the rest is read from the end.
    let rest = if is_numbered { scan.0 } else { scan.0.strip_suffix(b" cycles.")? };
    let (rest, number) = rest.split_at(memrchr(b' ', rest)? + 1);
    let mut number = Scan(number);
    let cycle = number.decimal().filter(|_| number.0.is_empty())?;
    let name = match (is_numbered, enters) {
        (true, true) => rest.strip_suffix(b", At cycle: "),
        (true, false) => rest.strip_suffix(b", End cycle: "),
        (false, _) => rest.strip_suffix(b" at "),
    }?;
    let depth = u32::try_from(depth).ok().filter(|&depth| depth > 0);
    Some(Parsed { enters, cycle, depth, name, ends_in_cycle: is_numbered })
}

pub(super) struct Labels {
    core: Core,
    cycle: u64,
    labels: Vec<Label>,
    names: String,
    stacks_lost: u64,
}

impl Recognisable for Labels {
    fn recognises(line: &[u8]) -> bool {
        parse(line).is_some()
    }

    fn new(_: &[&[u8]], _: &Options, output: &mut Output) -> Self {
        output.begin(Header { needs_code: false, ..Header::with_cycles("a TracerV label log") });
        Self { core: output.core(None), cycle: 0, labels: Vec::new(), names: String::new(), stacks_lost: 0 }
    }
}

impl Log for Labels {
    #[inline(always)]
    fn line(&mut self, line: &[u8], _: &mut Output) -> Option<()> {
        let Some(Parsed { enters, cycle, depth, name, .. }) = parse(line) else {
            self.stacks_lost += u64::from(line.starts_with(b"WARN: STACK ZEROED"));
            return (line.starts_with(b"WARN:") || tracerv::is_header(line)).then_some(());
        };
        let start = self.names.len();
        match str::from_utf8(name) {
            Ok(name) => self.names.push_str(name),
            Err(_) => self.names.push_str(&String::from_utf8_lossy(name)),
        }
        self.labels.push(Label { enters, cycle, depth, name: start..self.names.len() });
        self.cycle = cycle;
        Some(())
    }

    fn could_start(&self, rest: &[u8]) -> bool {
        rest.starts_with(b"Indent: ")
    }

    fn unended_line(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        // A number that lost digits is at most a tenth of what it was.
        parse(line).filter(|parsed| !parsed.ends_in_cycle || parsed.cycle >= self.cycle)?;
        self.line(line, output)
    }

    fn flush(&mut self, is_last: bool, output: &mut Output) {
        if !self.labels.is_empty() {
            let (labels, names) = (Vec::with_capacity(self.labels.len()), String::with_capacity(self.names.len()));
            let (labels, names) = (mem::replace(&mut self.labels, labels), mem::replace(&mut self.names, names));
            output.send(Message::Labels { core: self.core, labels, names });
        }
        if is_last && self.stacks_lost > 0 {
            output.notes.warnings.push(format!(
                "FireSim lost track of the stack (STACK ZEROED: {}); for whole stacks, trace with output format 0 or 1",
                self.stacks_lost
            ));
        }
    }
}
