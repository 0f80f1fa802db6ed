//! Traces made of lines, among which there may be lines of anything else.

mod columns;
mod cva6;
mod gem5;
mod ibex;
mod labels;
mod rocket;
mod spike;
mod tracerv;

use super::format::SAMPLE_BYTES;
use super::input::Input;
use super::lines::{End, Line, Lines};
use super::output::Output;
use super::{Format, Options, Problem};
use crate::fold::Privilege;

/// How much other output may come before the first commit, unless the format is given.
const MAX_PREAMBLE_BYTES: u64 = 16 << 20;
/// How far into a line other output may have pushed a record.
const MAX_INTRUSION: usize = 4096;
const MAX_RETRIES: usize = 16;

/// A kind of log that single lines give away.
trait Recognisable: Log {
    /// Does this line stand for a commit?
    fn recognises(line: &[u8]) -> bool;

    /// Sends the header. `sample` holds a line that is recognised.
    fn new(sample: &[&[u8]], options: &Options, output: &mut Output) -> Self;
}

/// The reader of one kind of log.
trait Log {
    /// Takes a line. `None` if it is no part of the log.
    fn line(&mut self, line: &[u8], output: &mut Output) -> Option<()>;

    /// Could a record start here, after other output that did not end its line?
    fn could_start(&self, rest: &[u8]) -> bool;

    /// Takes a last line that has no line break, and so may be cut off.
    fn unended_line(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        if is_cut_in_disassembly(line) { None } else { self.line(line, output) }
    }

    /// Sends what the reader has gathered. `is_last` at the end of the log.
    fn flush(&mut self, _is_last: bool, _output: &mut Output) {}
}

/// One kind of log.
struct Dialect {
    formats: &'static [Format],
    recognises: fn(&[u8]) -> bool,
    read: fn(Lines, &Options, &mut Output),
}

const fn dialect<L: Recognisable>(formats: &'static [Format]) -> Dialect {
    Dialect { formats, recognises: L::recognises, read: start::<L> }
}

const DIALECTS: [Dialect; 7] = [
    dialect::<tracerv::Tracerv>(&[Format::TracervText]),
    dialect::<labels::Labels>(&[Format::TracervLabels]),
    dialect::<rocket::Rocket>(&[Format::Rocket]),
    dialect::<ibex::Ibex>(&[Format::Ibex]),
    dialect::<cva6::Cva6>(&[Format::Cva6]),
    dialect::<spike::Spike>(&[Format::Spike, Format::Rocket, Format::Cva6]),
    dialect::<gem5::Gem5>(&[Format::Gem5]),
];

/// Returns false if it is no log.
pub(super) fn read(input: &mut Input, options: &Options, output: &mut Output) -> Result<bool, Problem> {
    let allows = |formats: &[Format]| options.format.is_none_or(|format| formats.contains(&format));
    let mut lines = Lines::new(input);
    output.notes.skipped_lines = Some(0);
    while options.format.is_some() || lines.input.position() < MAX_PREAMBLE_BYTES {
        let (sample, is_all) = lines.sample(SAMPLE_BYTES);
        let score = |dialect: &Dialect| sample.iter().filter(|line| (dialect.recognises)(line)).count();
        let scores = DIALECTS.iter().filter(|dialect| allows(dialect.formats)).map(|it| (score(it), it));
        let best = scores.rev().max_by_key(|(score, _)| *score).filter(|(score, _)| *score > 0);
        // Other logs and other output can pass for columns, but not the other way round.
        let to_beat = best.map_or(0, |(score, _)| 4 * score);
        let columns = allows(&[Format::Columns]).then(|| columns::find_layout(&sample, is_all)).flatten();
        if best.is_none() && allows(&[Format::Columns]) && !sample.first().is_some_and(|line| ibex::is_header(line)) {
            columns::check_header(&sample, columns.as_ref().map(|(layout, _)| layout))?;
        }
        if let Some((layout, _)) = columns.filter(|(_, score)| *score > to_beat) {
            take_lines(lines, columns::Columns::new(layout, output), output);
            return Ok(true);
        }
        if let Some((_, dialect)) = best {
            (dialect.read)(lines, options, output);
            return Ok(true);
        }
        if is_all {
            let is_heading = |line: &&[u8]| tracerv::is_header(line) || ibex::is_header(line);
            return if !sample.is_empty() && sample.iter().all(is_heading) {
                Err(Problem::NOTHING_RAN)
            } else {
                Ok(false)
            };
        }
        lines.take_within(SAMPLE_BYTES / 2, |line| output.notes.skip(line.number, line.text));
    }
    Ok(false)
}

fn start<L: Recognisable>(mut lines: Lines, options: &Options, output: &mut Output) {
    let log = L::new(&lines.sample(SAMPLE_BYTES).0, options, output);
    take_lines(lines, log, output);
}

fn take_lines(mut lines: Lines, mut log: impl Log, output: &mut Output) {
    while lines.take_some(
        #[inline(always)]
        |line| {
            if line.end != End::Break || log.line(line.text, output).is_none() {
                take_odd_line(&mut log, line, output);
            }
        },
    ) {
        log.flush(false, output);
        output.flush();
    }
    log.flush(true, output);
}

#[cold]
fn take_odd_line(log: &mut impl Log, line: Line, output: &mut Output) {
    let text = line.text;
    if text.trim_ascii().is_empty() || line.end == End::Input && log.unended_line(text, output).is_some() {
        return;
    }
    output.notes.skip(line.number, text);
    if line.end == End::Break {
        // A lost call or return would spoil the stacks, so look for a record after the other output.
        let starts = (1..text.len().min(MAX_INTRUSION)).filter(|&at| log.could_start(&text[at..]));
        let starts: Vec<_> = starts.take(MAX_RETRIES).collect();
        starts.into_iter().find_map(|at| log.line(&text[at..], output));
    }
}

fn is_cut_in_disassembly(line: &[u8]) -> bool {
    memchr::memmem::find(line, b"DASM(").is_some() && !line.trim_ascii_end().ends_with(b")")
}

/// Does a right-aligned number start here?
fn is_padded_number(rest: &[u8]) -> bool {
    matches!(rest, [b' ', b'0'..=b'9', ..])
}

/// From its number in the privileged specification, or its initial.
fn privilege(symbol: u8) -> Option<Privilege> {
    match symbol.to_ascii_uppercase() {
        b'0' | b'U' => Some(Privilege::User),
        b'1' | b'S' => Some(Privilege::Supervisor),
        // The last is debug mode.
        b'3' | b'M' | b'D' => Some(Privilege::Machine),
        _ => None,
    }
}
