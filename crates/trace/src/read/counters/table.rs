//! AutoCounter's CSV, since FireSim 1.13: rows that describe the counters, and then a row for each sample.

use std::io::Read;

use csv::{ByteRecord, ReaderBuilder};
use whyslow_profile::Track;

use super::{check_count, gain};
use crate::read::Problem;
use crate::read::error::excerpt;
use crate::read::output::Notes;
use crate::read::scan::Scan;

const MAX_BYTES: u64 = 4 << 30;

/// What follows the first cell of the `label` row.
pub(super) fn find_separator(sample: &[u8]) -> Option<u8> {
    let is_padding = |byte| b" \",;\t".contains(&byte);
    sample.split(|&byte| byte == b'\n' || byte == b'\r').find_map(|line| {
        let mut scan = Scan(line);
        scan.take_while(is_padding);
        scan.expect(b"label")?.take_while(|byte| byte == b' ' || byte == b'"');
        scan.peek().filter(|separator| b",;\t|".contains(separator))
    })
}

struct Counter {
    column: usize,
    track: Track,
    bits: u32,
    total: u64,
}

#[derive(Default)]
struct Table {
    /// Of the rows' names, and of the base clock's cycle.
    first_column: usize,
    local_cycle_column: Option<usize>,
    /// Local cycles for so many of the base clock.
    ratio: Option<(u64, u64)>,
    counters: Vec<Counter>,
    has_types: bool,
    cycle: Option<u64>,
}

/// A cell without blanks, nor the quotes that a blank before them hid from the CSV reader.
fn cell(record: &ByteRecord, column: usize) -> &[u8] {
    let text = record.get(column).unwrap_or_default().trim_ascii();
    text.strip_prefix(b"\"").and_then(|inner| inner.strip_suffix(b"\"")).unwrap_or(text)
}

fn number(text: &[u8]) -> Option<u64> {
    let mut scan = Scan(text);
    scan.shown_decimal(b",.'_ ").filter(|_| scan.0.is_empty())
}

/// Only the letters, in lower case.
fn key(text: &[u8]) -> Vec<u8> {
    text.iter().filter(|byte| byte.is_ascii_alphabetic()).map(u8::to_ascii_lowercase).collect()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub(super) fn read(input: impl Read, separator: u8, notes: &mut Notes) -> Result<Vec<Track>, Problem> {
    let mut reader =
        ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(input.take(MAX_BYTES));
    let mut records = reader.byte_records().map_while(Result::ok).peekable();
    let mut table = Table::default();
    while let Some(record) = records.next() {
        let Some(first) = (0..record.len()).find(|&column| !cell(&record, column).is_empty()) else { continue };
        let line = record.position().map_or(0, csv::Position::line);
        let is_last = records.peek().is_none();
        let outcome = if table.counters.is_empty() || !cell(&record, first)[0].is_ascii_digit() {
            table.describe(&record, first)
        } else {
            match table.sample(&record) {
                // Only the end of the file can explain a row that is too short or whose last number is too small.
                Err(Fault::CutOff(_)) if is_last => Ok(false),
                Err(Fault::CutOff(complaint) | Fault::Other(complaint)) => Err(complaint),
                Ok(()) => Ok(true),
            }
        };
        if !outcome.map_err(|complaint| Problem::Line { line, complaint })? && !table.counters.is_empty() {
            notes.skip(line, &record.iter().collect::<Vec<_>>().join(&separator));
        }
        check_count(table.counters.len())?;
    }
    if reader.position().byte() >= MAX_BYTES {
        return Err(Problem::TooLarge("4 GiB for a counter file"));
    }
    if !table.has_types {
        notes.warnings.push("it has no `type` row, so every counter is taken for a running total".to_owned());
    }
    Ok(table.counters.into_iter().map(|counter| counter.track).collect())
}

enum Fault {
    CutOff(String),
    Other(String),
}

impl Table {
    /// Returns false if the row is no part of the format.
    fn describe(&mut self, record: &ByteRecord, first: usize) -> Result<bool, String> {
        let is_labelled = !self.counters.is_empty();
        let cells = self.counters.iter_mut().map(|counter| (cell(record, counter.column), counter));
        match &key(cell(record, first))[..] {
            b"version" if number(cell(record, first + 1)).is_some_and(|version| version != 1) => {
                return Err(format!("version {} is not known; only version 1 is", excerpt(cell(record, first + 1))));
            }
            b"version" | b"eventwidth" => {}
            b"clockdomainname" => {
                self.ratio = number(cell(record, first + 3)).zip(number(cell(record, first + 5)).filter(|&by| by > 0));
            }
            b"label" if !is_labelled => self.label(record, first),
            b"label" => return Err("a second `label` row; give each counter file its own --counters".to_owned()),
            b"description" => cells.for_each(|(description, counter)| counter.track.description = text(description)),
            b"type" => {
                self.has_types = true;
                for (kind, counter) in cells {
                    counter.track.accumulates = match &key(kind)[..] {
                        b"accumulate" => true,
                        b"identity" => false,
                        _ => return Err(format!("the type `{}` is neither Accumulate nor Identity", excerpt(kind))),
                    };
                }
            }
            b"accumulatorwidth" => {
                cells.for_each(|(bits, counter)| {
                    counter.bits = number(bits).map_or(64, |bits| bits.clamp(1, 64) as u32)
                });
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn label(&mut self, record: &ByteRecord, first: usize) {
        self.first_column = first;
        self.local_cycle_column = (first..record.len()).find(|&column| key(cell(record, column)) == b"localcycle");
        let is_counter = |&column: &usize| Some(column) != self.local_cycle_column && !cell(record, column).is_empty();
        let counter = |column| {
            let name = text(cell(record, column));
            let track = Track { name, description: String::new(), accumulates: true, points: Vec::new() };
            Counter { column, track, bits: 64, total: 0 }
        };
        self.counters = (first + 1..record.len()).filter(is_counter).map(counter).collect();
    }

    fn sample(&mut self, record: &ByteRecord) -> Result<(), Fault> {
        let value = |column, name: &str| {
            match cell(record, column) {
            b"" => Err(Fault::CutOff(format!("{} has no value", excerpt(name.as_bytes())))),
            text => number(text).ok_or_else(|| {
                Fault::Other(format!(
                    "`{}` for {} is not a whole number; a spreadsheet may have rounded it, so use the simulator's own file",
                    excerpt(text),
                    excerpt(name.as_bytes())
                ))
            }),
        }
        };
        let cycle = match (self.local_cycle_column, self.ratio.unwrap_or((1, 1))) {
            (Some(column), _) => value(column, "local_cycle")?,
            (None, (times, by)) => {
                (u128::from(value(self.first_column, "the cycle")?) * u128::from(times) / u128::from(by)) as u64
            }
        };
        if self.cycle.is_some_and(|before| cycle < before) {
            return Err(Fault::CutOff(format!("the cycle goes back to {cycle}; sort the rows by cycle")));
        }
        let change = |counter: &Counter| {
            let value = value(counter.column, &counter.track.name)?;
            let point = if counter.track.accumulates { gain(counter.total, value, counter.bits) } else { Some(value) };
            let name = || excerpt(counter.track.name.as_bytes());
            let fell = || {
                format!(
                    "{} falls from {} to {value}; if it is no running total, its type must be Identity",
                    name(),
                    counter.total
                )
            };
            Ok((value, point.ok_or_else(|| Fault::CutOff(fell()))?))
        };
        let changes = self.counters.iter().map(change).collect::<Result<Vec<_>, _>>()?;
        for (counter, (total, point)) in self.counters.iter_mut().zip(changes) {
            counter.total = total;
            counter.track.points.push((cycle, point));
        }
        self.cycle = Some(cycle);
        Ok(())
    }
}
