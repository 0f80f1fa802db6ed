//! One function's source and assembly, with the costs of each line and instruction.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use whyslow_profile::{Criticality, FunctionId, Location, Profile, StringId};

use crate::costs::{self, Entries, Instruction, Line, Row};
use crate::criticality::{self, Means};
use crate::source::Sources;
use crate::table::{Cell, Table};
use crate::text::{BOLD, DIM, PLAIN, base_name, compact, counted, grouped, heat, paint, percent, shorten};
use crate::{Options, names};

/// Lines of source shown around each that ran.
const CONTEXT: u32 = 2;
/// A function with more lines that ran starts with a list of its hottest.
const SHORT_FUNCTION: usize = 25;
const HOTTEST_LINES: usize = 8;
const SLACK_NOTES: [&str; 2] = [
    "critical: how often any delay here would lengthen the run.",
    "local, global: the cycles that could be lost before holding up another instruction, or the run.",
];

pub(crate) fn write(
    profile: &Profile,
    wanted: &[FunctionId],
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut page = Page::new(profile, options);
    let lines = costs::by_line(profile, options.metric);
    let entries = Entries::of_functions(profile);
    let functions = costs::by_function(profile, options.metric);
    for (position, function) in functions.iter().filter(|row| wanted.contains(&row.key)).enumerate() {
        if position > 0 {
            writeln!(out)?;
        }
        write!(out, "{}", page.heading(function, entries[function.key.index()]))?;
        let lines: Vec<_> =
            lines.iter().filter(|line| line.key.function == function.key && line.key.number > 0).collect();
        if lines.len() > SHORT_FUNCTION {
            write!(out, "\n{}", page.hottest_lines(&lines[..HOTTEST_LINES]))?;
        }
        write!(out, "{}", page.source(&lines))?;
        write!(out, "\n{}", page.assembly(function.key))?;
    }
    Ok(())
}

struct Page<'a> {
    profile: &'a Profile,
    metric: usize,
    whole: u64,
    /// The metrics that explain the chosen one, and their headings.
    others: Vec<(usize, &'a str)>,
    /// Empty if the profile has no graph.
    criticality: FxHashMap<Line, Criticality>,
    sources: Sources<'a>,
    colour: bool,
}

impl<'a> Page<'a> {
    fn new(profile: &'a Profile, options: &'a Options) -> Self {
        let instructions = profile.metric("instructions").map(|metric| (metric, "instr"));
        let others = instructions.into_iter().chain(costs::miss_metrics(profile));
        Self {
            profile,
            metric: options.metric,
            whole: profile.total(options.metric),
            others: others.filter(|&(metric, _)| metric != options.metric).collect(),
            criticality: criticality::by(profile, Line::of),
            sources: Sources::new(options.source_directory.as_deref()),
            colour: options.colour,
        }
    }

    fn heading(&self, function: &Row<FunctionId>, entries: Entries) -> String {
        let name = paint(self.profile.function_name(function.key), BOLD, self.colour);
        let module = self.profile.string(self.profile.function(function.key).module);
        let cost = |cost: u64| format!("{} ({})", grouped(cost), percent(cost, self.whole));
        let mut heading = format!("{name}{} in {}\n", entries.mark(), paint(base_name(module), PLAIN, self.colour));
        let (own, total) = (cost(function.own[self.metric]), cost(function.total[self.metric]));
        heading += &format!("{}: self {own}, total {total}", self.profile.metrics()[self.metric].name);
        if let Some(calls) = entries.calls {
            heading += &format!("; {}", counted(calls, "call"));
        }
        let misses: Vec<_> = (self.others.iter())
            .filter(|&&(metric, _)| self.profile.metrics()[metric].name.ends_with("_misses"))
            .map(|&(_, name)| name)
            .collect();
        let misses = if misses.is_empty() { String::new() } else { format!(" {}: misses.", misses.join(", ")) };
        let shares = format!("Shares are of the whole run.{misses}");
        let notes =
            [shares.as_str()].into_iter().chain(SLACK_NOTES.into_iter().filter(|_| !self.criticality.is_empty()));
        notes.fold(heading + "\n", |heading, note| heading + &paint(note, DIM, self.colour) + "\n")
    }

    fn table(&self, text_heading: &str) -> Table {
        let leading = ["self", "total", &self.profile.metrics()[self.metric].name];
        let headings = leading.into_iter().chain(self.others.iter().map(|&(_, name)| name));
        let headings = headings.chain(criticality::HEADINGS.into_iter().filter(|_| !self.criticality.is_empty()));
        Table::new(headings.map(str::to_owned).collect(), text_heading)
    }

    /// Zeros, and totals that only repeat the self cost, are left blank so that the rest stands out.
    fn cells<Key>(&self, row: &Row<Key>, criticality: Option<Means>) -> Vec<Cell> {
        let (own, total) = (row.own[self.metric], row.total[self.metric]);
        let unless_zero = |count: u64, text: String| if count == 0 { String::new() } else { text };
        let mut cells = vec![
            Cell(unless_zero(own, percent(own, self.whole)), heat(own, self.whole)),
            Cell(unless_zero(total - own, percent(total, self.whole)), heat(total, self.whole)),
            Cell::plain(unless_zero(own, grouped(own))),
        ];
        let others = self.others.iter().map(|&(metric, _)| row.own[metric]);
        cells.extend(others.map(|count| Cell::plain(unless_zero(count, compact(count)))));
        cells.extend(criticality.into_iter().flat_map(Means::cells));
        cells
    }

    fn line_cells(&self, line: &Row<Line>) -> Vec<Cell> {
        self.cells(line, self.criticality.get(&line.key).and_then(Means::of))
    }

    fn hottest_lines(&mut self, lines: &[&Row<Line>]) -> String {
        let mut table = self.table("hottest lines");
        for line in lines {
            let Line { file, number, .. } = line.key;
            let place = format!("{}:{number}  ", base_name(self.profile.string(file)));
            table.push(self.line_cells(line), vec![Cell(place, DIM), Cell::plain(self.excerpt(file, number))]);
        }
        table.render(self.colour)
    }

    fn excerpt(&mut self, file: StringId, line: u32) -> String {
        shorten(self.sources.line(self.profile.string(file), line).unwrap_or_default().trim(), 70)
    }

    fn source(&mut self, lines: &[&Row<Line>]) -> String {
        let mut files: BTreeMap<&str, BTreeMap<u32, &Row<Line>>> = BTreeMap::new();
        for line in lines {
            files.entry(self.profile.string(line.key.file)).or_default().insert(line.key.number, line);
        }
        if files.is_empty() {
            return "\nThere are no source lines for this function; compile it with -g.\n".to_owned();
        }
        files.iter().map(|(path, lines)| format!("\n{}", self.source_file(path, lines))).collect()
    }

    fn source_file(&mut self, path: &'a str, costs: &BTreeMap<u32, &Row<Line>>) -> String {
        let length = self.sources.lines(path).map(<[String]>::len);
        let nearby = costs.keys().flat_map(|line| line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT));
        let nearby = nearby.filter(|&line| (1..=length.unwrap_or(0)).contains(&(line as usize)));
        let shown: BTreeSet<u32> = nearby.chain(costs.keys().copied()).collect();
        let last = shown.last().copied().unwrap_or(0);
        let width = last.to_string().len();

        let mut table = self.table(path);
        let mut previous = None;
        for &number in &shown {
            if length.is_some() && previous.replace(number).is_some_and(|previous| previous + 1 < number) {
                table.push(Vec::new(), vec![Cell(format!("{:>width$}", "⋮"), DIM)]);
            }
            let numbers = costs.get(&number).map(|row| self.line_cells(row)).unwrap_or_default();
            let style = if costs.contains_key(&number) { PLAIN } else { DIM };
            let text = self.sources.line(path, number).unwrap_or_default().to_owned();
            table.push(numbers, vec![Cell(format!("{number:>width$}  "), DIM), Cell(text, style)]);
        }
        table.render(self.colour)
            + match length {
                None => "Cannot read this source file; if it has moved, give --source-dir DIR.\n",
                Some(length) if length < last as usize => "This file has changed since it was compiled; rebuild.\n",
                Some(_) => "",
            }
    }

    fn assembly(&mut self, function: FunctionId) -> String {
        let mut table = self.table("instructions that ran");
        let mut previous: Option<&Location> = None;
        let is_x86 = is_x86(self.profile);
        for instruction in costs::instructions(self.profile, function) {
            let here = instruction.innermost;
            if previous.is_some_and(|previous| has_gap(self.profile, previous, here, is_x86)) {
                table.push(Vec::new(), vec![Cell("  ⋮".to_owned(), DIM)]);
            }
            let place = |location: &Location| (location.function, location.file, location.line);
            if previous.replace(here).map(place) != Some(place(here)) && here.line > 0 {
                table.push(Vec::new(), vec![Cell(self.source_comment(here, function), DIM)]);
            }
            self.push_instruction(&mut table, &instruction);
        }
        table.render(self.colour)
    }

    /// `graph.c:17  total += depth[node];`
    fn source_comment(&mut self, location: &Location, function: FunctionId) -> String {
        let path = self.profile.string(location.file);
        let mut comment = format!("{}:{}", base_name(path), location.line);
        if location.function != function {
            comment += &format!(" (inlined {})", names::fitted(self.profile.function_name(location.function), 40));
        }
        format!("{comment}  {}", self.excerpt(location.file, location.line))
    }

    /// The instruction and its most frequent callee, then a row for each other callee.
    fn push_instruction(&self, table: &mut Table, instruction: &Instruction) {
        let mut calls: Vec<_> = instruction.calls.iter().collect();
        calls.sort_by_key(|&(_, &count)| Reverse(count));
        let mut callees = calls.into_iter().map(|(&callee, &count)| {
            Cell(
                format!("  → {} ({})", names::for_table(self.profile.function_name(callee)), counted(count, "call")),
                DIM,
            )
        });
        let address = format!("  {:x}  ", instruction.costs.key);
        let text = instruction.text.unwrap_or_default();
        let indent = Cell::plain(" ".repeat(address.len() + text.len()));
        let first = [Cell(address, DIM), Cell::plain(text)].into_iter().chain(callees.next());
        table.push(self.cells(&instruction.costs, instruction.criticality), first.collect());
        callees.for_each(|callee| table.push(Vec::new(), vec![indent.clone(), callee]));
    }
}

/// RISC-V has no instruction at an odd address.
pub(crate) fn is_x86(profile: &Profile) -> bool {
    profile.locations().any(|(_, location)| location.address % 2 == 1)
}

/// Whether there must be instructions between two that are listed. The profile does not hold their lengths.
pub(crate) fn has_gap(profile: &Profile, previous: &Location, next: &Location, is_x86: bool) -> bool {
    let text = |address| profile.instruction(profile.function(previous.function).module, address);
    let longest = match text(previous.address).unwrap_or_default() {
        _ if !is_x86 => 4,
        "ret" => 2,
        jump if jump.starts_with('j') && !jump.contains('[') => 6,
        _ => 15,
    };
    next.address.wrapping_sub(previous.address) > longest
        || (previous.address..next.address).skip(1).any(|address| text(address).is_some())
}
