//! Reads a file's lines into tables of costs. All its parts are added up.

use rustc_hash::FxHashMap;
use whyslow_profile::StringId;

use super::names::{Compression, Name, path};
use crate::error::{Cause, excerpt};
use crate::limits;
use crate::lines::{Line, number, words};
use crate::table::Table;
use crate::tree::Tree;

/// Whether a file with these first lines, none of them blank, has this format.
pub fn is_callgrind(lines: &[&[u8]]) -> bool {
    let is_header = |line: &&&[u8]| line.starts_with(b"#") || matches!(keyed(line), Some((_, b':', _)));
    let is_evidence = |line: &&[u8]| {
        ["# callgrind format", "events: ", "desc: I1 cache:"].iter().any(|start| line.starts_with(start.as_bytes()))
    };
    lines.iter().take_while(is_header).any(is_evidence)
}

/// `key=value` or `key: value`
fn keyed(line: &[u8]) -> Option<(&[u8], u8, &[u8])> {
    let end = line.iter().position(|letter| !letter.is_ascii_alphabetic()).filter(|&end| end > 0)?;
    matches!(line[end], b'=' | b':').then(|| (&line[..end], line[end], line[end + 1..].trim_ascii_start()))
}

/// What names a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub module: StringId,
    pub file: StringId,
    pub name: Name,
}

/// A position in a function, and perhaps what is called from there. Both are rows of the keys.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub function: u32,
    pub callee: Option<u32>,
    pub file: StringId,
    pub line: u32,
    pub address: u64,
}

pub struct Event {
    pub name: String,
    /// By site. It may end early.
    pub costs: Vec<i64>,
    /// Of the magnitudes of its self costs.
    volume: u64,
    /// Of its self costs in the present part.
    part_sum: i64,
}

#[derive(Clone, Copy)]
enum Subposition {
    Address,
    Line,
    Other,
}

pub struct Parser {
    pub tree: Tree,
    pub creator: String,
    pub keys: Table<Key>,
    pub sites: Table<Site>,
    /// By site.
    pub calls: FxHashMap<u32, u64>,
    pub events: Vec<Event>,
    /// By event.
    pub long_names: FxHashMap<String, String>,
    pub parts: usize,
    /// It has the header that only Cachegrind writes.
    pub is_cachegrinds: bool,
    all_calls: u64,
    bytes: u64,
    modules: Compression<StringId>,
    files: Compression<StringId>,
    names: Compression<Name>,
    event_indices: FxHashMap<Box<[u8]>, usize>,

    /// The event of each cost on a line.
    columns: Vec<usize>,
    /// Each subposition on a line, and its latest value.
    position: Vec<(Subposition, u64)>,
    module: StringId,
    function_file: StringId,
    line_file: StringId,
    function: Option<u32>,
    callee: (Option<StringId>, Option<StringId>, Option<Name>),
    /// The next line has the cost of this many calls.
    pending_calls: Option<u64>,
    /// Costs have come since the last total.
    is_open: bool,
}

impl Parser {
    pub fn new() -> Self {
        Self {
            tree: Tree::new("callgrind"),
            creator: String::new(),
            keys: Table::new(),
            sites: Table::new(),
            calls: FxHashMap::default(),
            events: Vec::new(),
            long_names: FxHashMap::default(),
            parts: 0,
            is_cachegrinds: false,
            all_calls: 0,
            bytes: 0,
            modules: Compression::new(),
            files: Compression::new(),
            names: Compression::new(),
            event_indices: FxHashMap::default(),
            columns: Vec::new(),
            position: vec![(Subposition::Line, 0)],
            module: StringId::EMPTY,
            function_file: StringId::EMPTY,
            line_file: StringId::EMPTY,
            function: None,
            callee: (None, None, None),
            pending_calls: None,
            is_open: true,
        }
    }

    pub fn is_valgrinds(&self) -> bool {
        self.is_cachegrinds || self.creator.starts_with("callgrind")
    }

    pub fn line(&mut self, line: &Line) -> Result<(), Cause> {
        // Since Valgrind 3.21, Cachegrind describes no caches unless it is asked to simulate them.
        self.is_cachegrinds |= self.bytes == 0 && line.text.starts_with(b"cmd: ");
        self.bytes += line.text.len() as u64;
        let text = line.text.trim_ascii_start();
        let outcome = match (text, keyed(text)) {
            ([] | [b'#', ..], _) => Ok(()),
            ([b'0'..=b'9' | b'+' | b'-' | b'*', ..], _) => self.costs(text),
            // Xdebug puts a row of these between the runs that it appends.
            ([b'=', b'=', ..], _) => Ok(()),
            (_, Some(_)) if self.pending_calls.is_some() => {
                Err(Cause::Malformed("a call has no line of costs".to_owned()))
            }
            (_, Some((key, b'=', value))) => self.specification(key, value),
            (_, Some((key, _, value))) => self.header(key, value, line.is_ended),
            _ => Err(Cause::Malformed(format!("{} is neither costs, a name nor a header", excerpt(text)))),
        };
        outcome.map_err(|cause| if let Cause::Malformed(defect) = cause { line.defect(defect) } else { cause })
    }

    /// Checks that the file is complete.
    pub fn end(&self) -> Result<(), Cause> {
        let ends_in_total = self.is_valgrinds() || self.creator.starts_with("whyslow");
        let lacking = match () {
            () if self.events.is_empty() => "there has been no `events:` line",
            () if self.pending_calls.is_some() => "a call has no line of costs",
            () if self.is_open && self.callee.0.or(self.callee.1).is_some() => "a call is unfinished",
            () if self.is_open && ends_in_total => "the line of totals that ends such a file is missing",
            () => return Ok(()),
        };
        Err(Cause::Truncated(lacking.to_owned()))
    }

    fn header(&mut self, key: &[u8], value: &[u8], is_ended: bool) -> Result<(), Cause> {
        let text = String::from_utf8_lossy(value);
        match key {
            b"creator" => self.creator = text.into_owned(),
            b"cmd" if self.tree.run.command.is_empty() => {
                self.tree.run.command = text.split_whitespace().map(str::to_owned).collect();
            }
            b"desc" if self.parts == 0 => {
                self.is_cachegrinds |= self.creator.is_empty() && text.starts_with("I1 cache:");
                let fact = text.split_once(':').filter(|(label, _)| label.ends_with("cache") || *label == "Machine");
                if let Some((label, value)) = fact.filter(|_| self.tree.run.facts.len() < 8) {
                    self.tree.fact(label, value.trim());
                }
            }
            b"event" if self.long_names.len() < limits::EVENTS => {
                let names = text.split_once(':').map(|(name, long)| (name.trim().to_owned(), long.trim().to_owned()));
                self.long_names.extend(names);
            }
            b"positions" => {
                let kind = |word: &[u8]| match word {
                    b"instr" => Subposition::Address,
                    b"line" => Subposition::Line,
                    _ => Subposition::Other,
                };
                self.position = words(value).map(|word| (kind(word), 0)).collect();
            }
            b"events" => self.begin_part(value)?,
            // Callgrind's `summary:` comes first, and counts some costs that no line has.
            b"totals" | b"summary" if key == b"totals" || self.is_cachegrinds => self.check_totals(value, is_ended)?,
            _ => {}
        }
        Ok(())
    }

    fn begin_part(&mut self, events: &[u8]) -> Result<(), Cause> {
        self.columns.clear();
        for name in words(events) {
            let index = *self.event_indices.entry(name.into()).or_insert(self.events.len());
            if index == limits::EVENTS {
                return Err(Cause::Events);
            } else if index == self.events.len() {
                let name = String::from_utf8_lossy(name).into_owned();
                self.events.push(Event { name, costs: Vec::new(), volume: 0, part_sum: 0 });
            }
            self.events[index].part_sum = 0;
            self.columns.push(index);
        }
        (self.parts, self.is_open) = (self.parts + 1, true);
        Ok(())
    }

    fn check_totals(&mut self, totals: &[u8], is_ended: bool) -> Result<(), Cause> {
        self.is_open = false;
        for (total, &event) in words(totals).zip(&self.columns) {
            let (total, Event { name, part_sum, .. }) = (cost(total)?, &self.events[event]);
            if total != *part_sum {
                let defect =
                    format!("the lines of {} add up to {part_sum}, and its total is {total}", excerpt(name.as_bytes()));
                if !is_ended {
                    return Err(Cause::Truncated(defect));
                }
                self.tree.run.warnings = vec![defect + "; the file may have been edited"];
                break;
            }
        }
        Ok(())
    }

    fn specification(&mut self, key: &[u8], value: &[u8]) -> Result<(), Cause> {
        let (is_valgrinds, tree) = (self.is_valgrinds(), &mut self.tree);
        match key {
            b"ob" | b"cob" => {
                let module = self.modules.read(value, |text| path(tree, text))?;
                if key == b"ob" { self.module = module } else { self.callee.0 = Some(module) }
            }
            b"fl" | b"fi" | b"fe" | b"cfi" | b"cfl" | b"jfi" => {
                let file = self.files.read(value, |text| path(tree, text))?;
                match key {
                    b"fl" => (self.function_file, self.line_file) = (file, file),
                    b"fi" | b"fe" => self.line_file = file,
                    b"jfi" => {}
                    _ => self.callee.1 = Some(file),
                }
            }
            b"fn" | b"cfn" | b"jfn" | b"frfn" => {
                let name = self.names.read(value, |text| Name::new(tree, text, is_valgrinds))?;
                if key == b"fn" {
                    self.function = Some(self.keys.index(Key { module: self.module, file: self.function_file, name }));
                    self.line_file = self.function_file;
                } else if key == b"cfn" {
                    self.callee.2 = Some(name);
                }
            }
            b"calls" => {
                let count = words(value).next().and_then(|count| number(count, 10));
                let count =
                    count.ok_or_else(|| Cause::Malformed(format!("{} is no count of calls", excerpt(value))))?;
                self.all_calls = add_within_limit(self.all_calls, count, "calls")?;
                self.pending_calls = Some(count);
            }
            // Jumps have no costs.
            b"jump" | b"jcnd" | b"rec" => {}
            _ => return Err(Cause::Malformed(format!("{} names nothing in this format", excerpt(key)))),
        }
        Ok(())
    }

    fn costs(&mut self, text: &[u8]) -> Result<(), Cause> {
        let malformed = |defect: &str| Cause::Malformed(defect.to_owned());
        let function = self.function.ok_or_else(|| malformed("costs come before any `fn=` line"))?;
        let mut site = Site { function, callee: None, file: self.line_file, line: 0, address: 0 };
        let mut words = words(text).peekable();
        for (kind, latest) in &mut self.position {
            *latest = subposition(words.next().ok_or_else(|| malformed("a position is incomplete"))?, *latest)?;
            match kind {
                Subposition::Address => site.address = *latest,
                Subposition::Line => site.line = (*latest).try_into().unwrap_or(0),
                Subposition::Other => {}
            }
        }
        let calls = self.pending_calls.take();
        if calls.is_some() {
            let (module, file) =
                (self.callee.0.take().unwrap_or(self.module), self.callee.1.take().unwrap_or(site.file));
            let name = self.callee.2.ok_or_else(|| malformed("a call comes before any `cfn=` line"))?;
            site.callee = Some(self.keys.index(Key { module, file, name }));
        } else if words.peek().is_none() {
            return Ok(());
        }
        let index = self.sites.index(site);
        if self.sites.rows.len() * self.events.len() > limits::costs(self.bytes) {
            return Err(Cause::Proportion("events and positions"));
        } else if let Some(calls) = calls {
            *self.calls.entry(index).or_default() += calls;
        }
        self.is_open = true;
        for (column, word) in words.enumerate() {
            let Some(&event) = self.columns.get(column) else {
                return Err(malformed(&format!("there are more costs than the {column} of the `events:` line")));
            };
            let (event, cost) = (&mut self.events[event], cost(word)?);
            if calls.is_none() {
                event.volume = add_within_limit(event.volume, cost.unsigned_abs(), &event.name)?;
                event.part_sum += cost;
            }
            if cost != 0 {
                event.costs.resize(event.costs.len().max(index as usize + 1), 0);
                // Recursion counts a cost at every level, so a call's has no bound.
                event.costs[index as usize] = event.costs[index as usize].saturating_add(cost);
            }
        }
        Ok(())
    }
}

fn add_within_limit(sum: u64, more: u64, of: &str) -> Result<u64, Cause> {
    sum.checked_add(more).filter(|&sum| sum <= i64::MAX as u64).ok_or_else(|| Cause::Overflow(of.to_owned()))
}

fn unsigned(word: &[u8]) -> Option<u64> {
    word.strip_prefix(b"0x").map_or_else(|| number(word, 10), |digits| number(digits, 16))
}

fn subposition(word: &[u8], latest: u64) -> Result<u64, Cause> {
    let value = match word {
        b"*" => Some(latest),
        [b'+', step @ ..] => unsigned(step).map(|step| latest.wrapping_add(step)),
        [b'-', step @ ..] => unsigned(step).map(|step| latest.wrapping_sub(step)),
        _ => unsigned(word),
    };
    value.ok_or_else(|| Cause::Malformed(format!("{} is no position", excerpt(word))))
}

/// A sign makes it negative, not relative, and `.` and `*` are zero, as for `callgrind_annotate`.
fn cost(word: &[u8]) -> Result<i64, Cause> {
    let magnitude = |digits| i64::try_from(unsigned(digits)?).ok();
    let value = match word {
        b"." | b"*" => Some(0),
        [b'-', digits @ ..] => magnitude(digits).map(|magnitude| -magnitude),
        [b'+', digits @ ..] | digits => magnitude(digits),
    };
    value.ok_or_else(|| Cause::Malformed(format!("{} is no cost below 2^63", excerpt(word))))
}
