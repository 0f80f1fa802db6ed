//! Plain columns, `cycle pc [instruction]`, as a testbench prints them or a spreadsheet saves them.

use super::Log;
use crate::fold::Commit;
use crate::read::Problem;
use crate::read::error::excerpt;
use crate::read::output::{Core, Harts, Header, Output};
use crate::read::scan::{Scan, is_blank};

/// So many rows show that a long file is columns, and not other output with a few numbers in it.
const CONVINCING_ROWS: usize = 32;
/// Layouts are tried on about so many rows before the best is scored on all.
const TRIAL_ROWS: usize = 256;
const MAX_COLUMNS: usize = 1024;
/// What a heading may begin with, as in `commit_pc`.
const PORTS: [&str; 5] = ["committed", "commit", "retired", "retire", "rvfi"];
/// A short number in place of the PC, so many cycles after the last commit, may be the program's output.
const STRAY_CYCLES: u64 = 256;
const SEPARATORS: [Separator; 5] =
    [Separator::Byte(b','), Separator::Byte(b';'), Separator::Byte(b'\t'), Separator::Byte(b'|'), Separator::Runs];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Cycle,
    Pc,
    Word,
    Core,
    Valid,
    Other,
}

impl Role {
    /// The role that a heading names, and how surely.
    fn named(heading: &[u8]) -> (Self, u8) {
        // A remark such as `(hex)` is no part of the name.
        let name = heading.iter().take_while(|byte| !b"([".contains(byte)).filter(|byte| byte.is_ascii_alphabetic());
        let name: Vec<_> = name.map(u8::to_ascii_lowercase).collect();
        match PORTS.iter().find_map(|port| name.strip_prefix(port.as_bytes())).unwrap_or(&name) {
            b"cycle" | b"cycles" | b"mcycle" => (Self::Cycle, 2),
            b"cyc" | b"cyclecount" | b"clk" | b"clock" => (Self::Cycle, 1),
            b"pc" | b"programcounter" | b"iaddr" | b"pcrdata" => (Self::Pc, 2),
            b"addr" | b"address" => (Self::Pc, 1),
            b"insn" | b"inst" | b"binary" | b"encoding" | b"word" => (Self::Word, 2),
            b"instruction" | b"instr" | b"opcode" => (Self::Word, 1),
            b"core" | b"coreid" | b"hart" | b"hartid" | b"mhartid" | b"cpu" | b"cpuid" => (Self::Core, 1),
            b"valid" => (Self::Valid, 1),
            _ => (Self::Other, 0),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Separator {
    /// Each one ends a cell, which may be empty.
    Byte(u8),
    /// Any run of blanks, commas and semicolons.
    Runs,
}

impl Separator {
    #[inline]
    fn is(self, byte: u8) -> bool {
        match self {
            Self::Byte(separator) => byte == separator,
            Self::Runs => matches!(byte, b' ' | b'\t' | b',' | b';'),
        }
    }

    #[inline]
    fn is_padding(self, byte: u8) -> bool {
        if self == Self::Runs { self.is(byte) } else { is_blank(byte) && !self.is(byte) }
    }

    /// Passes what is before a cell's value. True if that has a quote.
    #[inline]
    fn open(self, scan: &mut Scan) -> bool {
        if scan.peek().is_some_and(|byte| byte > b';' || byte.is_ascii_digit()) {
            return false;
        }
        if self == Self::Runs {
            scan.blanks();
        }
        scan.take_while(|byte| self.is_padding(byte));
        let is_quoted = scan.eat(b"\"");
        if is_quoted {
            scan.blanks();
        }
        is_quoted
    }

    /// Passes what is after a cell's value, which must end here.
    #[inline]
    fn close(self, scan: &mut Scan, is_quoted: bool) -> Option<()> {
        if is_quoted {
            scan.blanks().expect(b"\"")?;
        }
        if scan.peek().is_some_and(|byte| !self.is(byte)) {
            scan.take_while(|byte| self.is_padding(byte));
        }
        if let Some((&next, rest)) = scan.0.split_first() {
            scan.0 = self.is(next).then_some(rest)?;
        }
        Some(())
    }

    /// Passes a cell of any content, and returns that.
    fn cell<'a>(self, scan: &mut Scan<'a>) -> &'a [u8] {
        let is_quoted = self.open(scan);
        let mut is_inside = is_quoted;
        let is_end = |&byte: &u8| {
            is_inside ^= is_quoted && byte == b'"';
            !is_inside && self.is(byte)
        };
        let (cell, rest) = scan.0.split_at(scan.0.iter().position(is_end).unwrap_or(scan.0.len()));
        scan.0 = rest.get(1..).unwrap_or_default();
        cell
    }

    /// The roles, if the line names the cycle and the PC.
    fn headings(self, line: &[u8]) -> Option<Vec<Role>> {
        let mut scan = Scan(line.trim_ascii_start().strip_prefix(b"#").unwrap_or(line));
        let cells = std::iter::from_fn(|| (!scan.0.is_empty()).then(|| self.cell(&mut scan))).take(MAX_COLUMNS);
        let named: Vec<_> = cells.map(Role::named).collect();
        let mut roles = vec![Role::Other; named.len()];
        for role in [Role::Cycle, Role::Pc, Role::Word, Role::Core, Role::Valid] {
            let columns = (0..named.len()).rev().filter(|&column| named[column].0 == role);
            columns.max_by_key(|&column| named[column].1).into_iter().for_each(|column| roles[column] = role);
        }
        (roles.contains(&Role::Cycle) && roles.contains(&Role::Pc)).then_some(roles)
    }
}

#[derive(Default)]
struct Row<'a> {
    commit: Commit,
    core: u64,
    is_invalid: bool,
    pc_digits: usize,
    word_digits: usize,
    /// The role of the cell that ran to the very end of the line, if one did.
    open_ended: Option<Role>,
    rest: &'a [u8],
}

#[derive(Clone)]
pub(super) struct Layout {
    separator: Separator,
    /// Up to the last that matters.
    roles: Vec<Role>,
    /// Rows go on after those.
    has_more: bool,
    /// The lines above the first row, if one of them is a header.
    heading_lines: usize,
}

impl Layout {
    fn new(separator: Separator, roles: &[Role]) -> Self {
        let count = roles.iter().rposition(|&role| role != Role::Other).map_or(0, |last| last + 1);
        Self { separator, roles: roles[..count].to_vec(), has_more: true, heading_lines: 0 }
    }

    #[inline]
    fn parse<'a>(&self, line: &'a [u8]) -> Option<Row<'a>> {
        let (mut scan, mut row, separator) = (Scan(line), Row::default(), self.separator);
        for &role in &self.roles {
            if role == Role::Other {
                separator.cell(&mut scan);
                continue;
            }
            let is_quoted = separator.open(&mut scan);
            match role {
                Role::Cycle => {
                    let has_commas = is_quoted || !separator.is(b',');
                    row.commit.cycle = scan.shown_decimal(if has_commas { b".'_," } else { b".'_" })?;
                    // As in `12: 80000000`.
                    scan.eat(b":");
                }
                Role::Pc => (row.commit.pc, row.pc_digits) = hexadecimal(&mut scan)?,
                Role::Word if scan.peek().is_none_or(|byte| byte == b'"' || separator.is(byte)) => {}
                Role::Word => {
                    let (word, digits) = hexadecimal(&mut scan)?;
                    (row.commit.word, row.word_digits) = (u32::try_from(word).ok()?, digits);
                }
                Role::Core => row.core = scan.decimal()?,
                Role::Valid => row.is_invalid = scan.decimal()? == 0,
                Role::Other => {}
            }
            if scan.0.is_empty() {
                row.open_ended = row.open_ended.or(Some(role));
            }
            separator.close(&mut scan, is_quoted)?;
        }
        row.rest = scan.0;
        (self.has_more || is_empty(row.rest)).then_some(row)
    }

    fn rows<'a>(&self, lines: &[&'a [u8]]) -> Vec<Row<'a>> {
        lines.iter().filter_map(|line| self.parse(line)).collect()
    }

    /// The same without the instruction, unless most rows have one.
    fn checked_for_words(self, lines: &[&[u8]]) -> Self {
        let roles: Vec<_> =
            self.roles.iter().map(|&role| if role == Role::Word { Role::Other } else { role }).collect();
        let without = Self::new(self.separator, &roles);
        // Disassembly can begin with a hexadecimal number too.
        let with_word = self.rows(lines).iter().filter(|row| row.word_digits > 0 && row.commit.word != 0xadd).count();
        if 2 * with_word > without.rows(lines).len() { self } else { without }
    }
}

#[inline(always)]
fn hexadecimal(scan: &mut Scan) -> Option<(u64, usize)> {
    scan.eat(b"0x");
    scan.hex_digits()
}

#[inline(always)]
fn next_hexadecimal(scan: &mut Scan, separator: Separator) -> Option<(u64, usize)> {
    scan.0 = scan.0.split_first().filter(|(byte, _)| separator.is(**byte))?.1;
    if scan.peek() == Some(b' ') {
        scan.blanks();
    }
    hexadecimal(scan)
}

#[inline]
fn is_empty(cells: &[u8]) -> bool {
    cells.iter().all(|&byte| Separator::Runs.is(byte) || byte == b'"')
}

/// Refuses a table whose first line names its columns, if the rows do not go with that. They could pass for others.
pub(super) fn check_header(sample: &[&[u8]], found: Option<&Layout>) -> Result<(), Problem> {
    let Some((&header, rows)) = sample.split_first() else { return Ok(()) };
    let complaint = |separator: &Separator| match (separator.headings(header), rows.first()) {
        (Some(_), None) => Some(Problem::NOTHING_RAN),
        (Some(roles), Some(row)) => {
            let layout = Layout::new(*separator, &roles).checked_for_words(rows);
            let is_read = found.is_some_and(|found| found.heading_lines > 1 || found.separator != Separator::Runs);
            let is_row = row.iter().any(|&byte| separator.is(byte)) && !row[0].is_ascii_alphabetic();
            (is_row && !is_read && layout.rows(rows).is_empty()).then(|| Problem::OtherColumns { row: excerpt(row) })
        }
        (None, _) => {
            let mut scan = Scan(header);
            (Role::named(separator.cell(&mut scan)).0 == Role::Pc && !scan.0.is_empty()).then_some(Problem::NoCycles)
        }
    };
    SEPARATORS.iter().filter(|&&separator| separator != Separator::Runs).find_map(complaint).map_or(Ok(()), Err)
}

/// The layout that reads the most lines of a sample, and how many those are.
pub(super) fn find_layout(sample: &[&[u8]], is_all: bool) -> Option<(Layout, usize)> {
    let trial = &sample.iter().copied().step_by((sample.len() / TRIAL_ROWS) | 1).collect::<Vec<_>>()[..];
    let best = |roles: &[Role]| {
        let layouts = SEPARATORS.iter().map(|&separator| Layout::new(separator, roles).checked_for_words(trial));
        let scored = layouts.map(|layout| (layout.rows(trial).len(), layout.roles.len(), layout));
        scored.rev().max_by_key(|&(rows, columns, _)| (rows, columns)).filter(|(rows, ..)| *rows > 0).map(|best| best.2)
    };
    let positional = best(&[Role::Cycle, Role::Pc, Role::Word]);
    let is_row = |layout: &Layout, line| layout.parse(line).is_some();
    // A title may mention cycles and PCs too, so the lowest heading that fits is taken.
    let could_name = |line: &[u8]| Scan(line).after(b"cyc").is_some() || Scan(line).after(b"cl").is_some();
    let candidates = sample.iter().enumerate().filter(|(_, line)| could_name(line)).take(CONVINCING_ROWS);
    let cells = |line: &[u8]| line.split(|&byte| Separator::Runs.is(byte)).filter(|cell| !cell.is_empty()).count();
    let numeric = trial.iter().filter(|line| line.trim_ascii_start().first().is_some_and(u8::is_ascii_digit));
    let widest = numeric.map(|line| cells(line)).max().unwrap_or(usize::MAX);
    let named = candidates.filter_map(|(index, line)| {
        let layouts = SEPARATORS.iter().filter_map(|&separator| {
            // With more words than the rows have cells, it is prose, or its headings have several words each.
            best(&separator.headings(line).filter(|roles| separator != Separator::Runs || roles.len() <= widest)?)
        });
        let layout = layouts.rev().max_by_key(|layout| layout.rows(trial).len())?;
        let rows_above = sample[..index].iter().filter(|line| is_row(&layout, line)).count();
        (rows_above < 2).then_some(Layout { heading_lines: index + 1, ..layout })
    });
    let mut layout = named.last().or_else(|| {
        // One line above the rows is a header, whatever it calls them.
        let is_header = |layout: &Layout| {
            !is_row(layout, sample[0])
                && sample[0].trim_ascii().first().is_some_and(|byte| !byte.is_ascii_digit())
                && sample.get(1).is_some_and(|line| is_row(layout, line))
        };
        positional.map(|layout| Layout { heading_lines: usize::from(is_header(&layout)), ..layout })
    })?;
    let rows = layout.rows(&sample[layout.heading_lines..]);
    layout.has_more = 8 * rows.iter().filter(|row| !is_empty(row.rest)).count() > rows.len();
    (rows.len() >= CONVINCING_ROWS || is_all && !rows.is_empty()).then_some((layout, rows.len()))
}

pub(super) struct Columns {
    layout: Layout,
    only_core: Option<Core>,
    harts: Harts,
    has_words: bool,
    /// The headings are past, and the columns are the usual ones in their usual order.
    is_plain: bool,
    /// Of the latest row.
    pc_digits: usize,
    cycle: u64,
    most_pc_digits: usize,
    /// The cycle and the PC's digits of the row before some that may be other output.
    before_strays: Option<(u64, usize)>,
}

impl Columns {
    pub fn new(layout: Layout, output: &mut Output) -> Self {
        output.begin(Header::with_cycles("plain columns"));
        let only_core = (!layout.roles.contains(&Role::Core)).then(|| output.core(None));
        let has_words = layout.roles.contains(&Role::Word);
        Self {
            layout,
            only_core,
            harts: Harts::default(),
            has_words,
            is_plain: false,
            pc_digits: 0,
            cycle: 0,
            most_pc_digits: 0,
            before_strays: None,
        }
    }

    /// A shortcut for rows with nothing but their numbers and single separators.
    #[inline(always)]
    fn parse_plain(&self, line: &[u8]) -> Option<(Commit, usize)> {
        let (mut scan, separator) = (Scan(line), self.layout.separator);
        if scan.peek() == Some(b' ') {
            scan.blanks();
        }
        let cycle = scan.decimal()?;
        let (pc, pc_digits) = next_hexadecimal(&mut scan, separator)?;
        let word = if self.has_words { next_hexadecimal(&mut scan, separator)?.0.try_into().ok()? } else { 0 };
        let has_ended = scan.peek().is_none_or(|byte| self.layout.has_more && separator.is(byte));
        has_ended.then_some((Commit { word, ..Commit::at(cycle, pc) }, pc_digits))
    }

    #[inline(always)]
    fn note(&mut self, cycle: u64, pc_digits: usize) {
        if pc_digits != self.pc_digits {
            self.change_width(cycle, pc_digits);
        }
        self.cycle = cycle;
    }

    fn change_width(&mut self, cycle: u64, pc_digits: usize) {
        let leaps = !self.has_words && cycle.saturating_sub(self.cycle) > STRAY_CYCLES;
        let before = self.before_strays.or(leaps.then_some((self.cycle, self.pc_digits)));
        self.before_strays = before.filter(|&(_, usual)| pc_digits + 2 < usual);
        (self.pc_digits, self.most_pc_digits) = (pc_digits, self.most_pc_digits.max(pc_digits));
    }

    #[inline(never)]
    fn any_line(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        if self.layout.heading_lines > 0 {
            self.layout.heading_lines -= 1;
            return Some(());
        }
        self.is_plain = [Role::Cycle, Role::Pc, Role::Word].starts_with(&self.layout.roles);
        match self.layout.parse(line) {
            Some(row) => self.take(&row, output),
            None => (is_empty(line) || line.trim_ascii_start().starts_with(b"#")).then_some(()),
        }
    }

    #[inline]
    fn take(&mut self, row: &Row, output: &mut Output) -> Option<()> {
        if self.has_words && row.open_ended == Some(Role::Pc) && row.pc_digits < self.pc_digits {
            return None;
        }
        self.note(row.commit.cycle, row.pc_digits);
        if !row.is_invalid {
            let core = self.only_core.or_else(|| Some(self.harts.get(row.core, output)?.0))?;
            output.push(core, row.commit);
        }
        Some(())
    }
}

impl Log for Columns {
    #[inline(always)]
    fn line(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        if self.is_plain
            && let Some(core) = self.only_core
            && let Some((commit, pc_digits)) = self.parse_plain(line)
        {
            self.note(commit.cycle, pc_digits);
            output.push(core, commit);
            return Some(());
        }
        self.any_line(line, output)
    }

    fn could_start(&self, _: &[u8]) -> bool {
        false
    }

    fn unended_line(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        let Some(mut row) = self.layout.parse(line) else { return self.line(line, output) };
        match row.open_ended {
            Some(Role::Pc) if row.pc_digits < self.most_pc_digits => return None,
            Some(Role::Cycle) if row.commit.cycle < self.cycle => return None,
            Some(Role::Word) if row.word_digits < 8 => row.commit.word = 0,
            _ => {}
        }
        self.take(&row, output)
    }

    /// Other rows would have shown strays to be out of order, but nothing follows these.
    fn flush(&mut self, is_last: bool, output: &mut Output) {
        if let (true, Some(core), Some((cycle, _))) = (is_last, self.only_core, self.before_strays) {
            output.discard_few_after(core, cycle);
        }
    }
}
