//! The tables by function, line and stack.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use whyslow_profile::{FunctionId, NodeId, Profile, StringId};

use crate::costs::{self, Entries, INLINED, Row};
use crate::names::for_table;
use crate::table::{Cell, Table};
use crate::text::{DIM, base_name, compact, counted, grouped, heat, paint, percent, ratio};
use crate::{Options, View, annotate, counters, custom, gpu, heap, regions, summary, system};

/// Deeper frames of the stack view show their depth instead of moving further right.
const DEEPEST_INDENT: usize = 48;
/// Right after the cost that it belongs to.
const MARGIN_COLUMN: usize = 3;

/// Writes a report for people.
pub fn write_text(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let study = gpu::Study::of(profile, options.is_metric_chosen.then_some(options.metric));
    if let Some(report) = study.and_then(|study| gpu::report(&study, options)) {
        return write!(out, "{report}");
    }
    if let (Some(report), View::Functions) = (crate::SweepReport::of(profile, options), &options.view) {
        writeln!(out, "{}\n{}\n", report.text(options.limit, options.colour), report.profiled(options.colour))?;
    }
    let limit = options.limit.unwrap_or(usize::MAX);
    let body = match &options.view {
        View::Functions => {
            let Options { metric, colour, .. } = *options;
            let before = system::text(profile, colour) + &regions::text(profile, metric, limit, colour);
            before + &functions(profile, options) + &heap::text(profile, metric, limit, colour)
        }
        View::Lines => lines(profile, options),
        View::Stacks => stacks(&profile.without_lines(), options),
        View::Annotated(functions) => return annotate::write(profile, functions, options, out),
    };
    write!(out, "{}{body}", summary::overview(profile, usize::MAX, options.colour))?;
    write!(out, "{}", custom::patterns(profile, options.colour))?;
    write!(out, "{}", crate::worst::text(profile, limit, options.colour))?;
    let pointer = paint("`whyslow explain` says what to fix, and what each fix would buy.", DIM, options.colour);
    if profile.explanation().is_some() { writeln!(out, "{pointer}") } else { Ok(()) }
}

/// The numbers that the function and line tables share: the chosen metric, then the rates that explain it.
struct Columns<'a> {
    profile: &'a Profile,
    metric: usize,
    whole: u64,
    has_ipc: bool,
    misses: Vec<(usize, &'a str)>,
}

impl<'a> Columns<'a> {
    fn new(profile: &'a Profile, metric: usize) -> Self {
        let misses = costs::miss_metrics(profile).filter(|_| profile.metric("instructions").is_some()).collect();
        let has_ipc = costs::ipc(profile, &costs::totals(profile)).is_some();
        Self { profile, metric, whole: profile.total(metric), has_ipc, misses }
    }

    fn headings(&self) -> Vec<String> {
        let leading = ["self", "total", &self.profile.metrics()[self.metric].name];
        let rates = self.has_ipc.then_some("IPC").into_iter().chain(self.misses.iter().map(|&(_, name)| name));
        leading.into_iter().chain(rates).map(str::to_owned).collect()
    }

    fn cells<Key>(&self, row: &Row<Key>) -> Vec<Cell> {
        let own = row.own[self.metric];
        let mut cells = vec![
            Cell(percent(own, self.whole), heat(own, self.whole)),
            Cell::plain(percent(row.total[self.metric], self.whole)),
            Cell::plain(grouped(own)),
        ];
        let or_dash = |text: Option<String>| text.map_or(Cell("-".to_owned(), DIM), Cell::plain);
        if self.has_ipc {
            cells.push(or_dash(costs::ipc(self.profile, &row.own).map(|ipc| format!("{ipc:.2}"))));
        }
        let instructions = self.profile.metric("instructions").map_or(0, |metric| row.own[metric]);
        let per_thousand =
            |metric: usize| ratio(row.own[metric], instructions).map(|rate| format!("{:.1}", 1e3 * rate));
        cells.extend(self.misses.iter().map(|&(metric, _)| or_dash(per_thousand(metric))));
        cells
    }

    fn footer<Key>(&self, hidden: &[Row<Key>], noun: &str, colour: bool) -> String {
        let mut notes = Vec::new();
        if !hidden.is_empty() {
            let share = percent(hidden.iter().map(|row| row.own[self.metric]).sum(), self.whole);
            notes.push(format!("{share} is in {}; --limit 0 shows all.", counted(hidden.len() as u64, noun)));
        }
        if !self.misses.is_empty() {
            let names: Vec<_> = self.misses.iter().map(|&(_, name)| name).collect();
            notes.push(format!("{}: misses per 1,000 of the row's own instructions.", names.join(", ")));
        }
        footer(&notes, colour)
    }
}

pub(crate) fn footer(notes: &[String], colour: bool) -> String {
    let lines: String = notes.iter().map(|note| paint(note, DIM, colour) + "\n").collect();
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

/// The rows within the limit, and the rest.
pub(crate) fn split_at_limit<'a, T>(rows: &'a [T], options: &Options) -> (&'a [T], &'a [T]) {
    rows.split_at(options.limit.unwrap_or(usize::MAX).min(rows.len()))
}

fn functions(profile: &Profile, options: &Options) -> String {
    let columns = Columns::new(profile, options.metric);
    let entries = Entries::of_functions(profile);
    let mut rows = costs::by_function(profile, options.metric);
    rows.retain(|row| !counters::is_empty_holder(profile, row.key, row.own[options.metric]));
    let (shown, hidden) = split_at_limit(&rows, options);
    let mut namesakes: FxHashMap<StringId, u32> = FxHashMap::default();
    rows.iter().for_each(|row| *namesakes.entry(profile.function(row.key).name).or_default() += 1);

    let has_calls = !profile.calls().is_empty();
    let mut headings = columns.headings();
    headings.insert(MARGIN_COLUMN, String::new());
    headings.extend(has_calls.then(|| "calls".to_owned()));
    let mut table = Table::new(headings, "function");
    for row in shown {
        let entries = entries[row.key.index()];
        let mut numbers = columns.cells(row);
        numbers.insert(MARGIN_COLUMN, summary::margin_cell(profile, options.metric, row));
        numbers.extend(entries.calls.map(|calls| Cell::plain(compact(calls))));
        let mut text =
            vec![Cell::plain(for_table(profile.function_name(row.key))), Cell(entries.mark().to_owned(), DIM)];
        if namesakes[&profile.function(row.key).name] > 1 {
            text.push(Cell(format!(" [{}]", origin(profile, row.key)), DIM));
        }
        table.push(numbers, text);
    }
    table.render(options.colour) + &columns.footer(hidden, "more function", options.colour)
}

/// Where a function is from: the name of its source file, or else of its module.
fn origin(profile: &Profile, function: FunctionId) -> &str {
    let function = profile.function(function);
    base_name(profile.string(if function.file == StringId::EMPTY { function.module } else { function.file }))
}

fn lines(profile: &Profile, options: &Options) -> String {
    let columns = Columns::new(profile, options.metric);
    let mut rows = costs::by_line(profile, options.metric);
    rows.retain(|row| !counters::is_empty_holder(profile, row.key.function, row.own[options.metric]));
    let (shown, hidden) = split_at_limit(&rows, options);
    let entries = Entries::of_functions(profile);
    let mut table = Table::new(columns.headings(), "line");
    for row in shown {
        let line = row.key;
        let place = match line.number {
            0 => "(no line)".to_owned(),
            number => format!("{}:{number}", base_name(profile.string(line.file))),
        };
        let function =
            format!("  {}{}", for_table(profile.function_name(line.function)), entries[line.function.index()].mark());
        table.push(columns.cells(row), vec![Cell::plain(place), Cell(function, DIM)]);
    }
    table.render(options.colour) + &columns.footer(hidden, "more line", options.colour)
}

/// The call tree, cut down to its heaviest frames.
fn stacks(profile: &Profile, options: &Options) -> String {
    let (own, total) = (profile.self_costs(options.metric), profile.subtree_costs(options.metric));
    let whole = profile.total(options.metric);
    // A parent weighs at least as much as its child and comes first in a tie, so the kept frames form a tree.
    let mut heaviest: Vec<NodeId> = profile.nodes().map(|(id, _)| id).filter(|id| total[id.index()] > 0).collect();
    heaviest.sort_by_key(|id| Reverse(total[id.index()]));
    let (shown, hidden) = split_at_limit(&heaviest, options);
    let mut rank = vec![usize::MAX; total.len()];
    let mut last_child = FxHashMap::default();
    for (position, &id) in shown.iter().enumerate() {
        rank[id.index()] = position;
        last_child.insert(profile.node(id).parent, id);
    }

    let name = profile.metrics()[options.metric].name.clone();
    let mut table = Table::new(vec!["total".to_owned(), "self".to_owned(), name], "stack");
    // For each level, whether more siblings follow.
    let mut more_follow: Vec<bool> = Vec::new();
    for (id, depth) in profile.depth_first(|id| rank[id.index()]) {
        if rank[id.index()] == usize::MAX {
            continue;
        }
        more_follow.truncate(depth);
        more_follow.push(last_child[&profile.node(id).parent] != id);
        let (own, total, location) = (own[id.index()], total[id.index()], profile.location_of(id));
        table.push(
            vec![
                Cell::plain(percent(total, whole)),
                Cell(percent(own, whole), heat(own, whole)),
                Cell::plain(grouped(total)),
            ],
            vec![
                Cell(guides(&more_follow[1..]), DIM),
                Cell::plain(for_table(profile.function_name(location.function))),
                Cell(if location.inlined { INLINED } else { "" }.to_owned(), DIM),
            ],
        );
    }
    let note = format!("Left out {}; --limit 0 shows all.", counted(hidden.len() as u64, "lighter frame"));
    table.render(options.colour) + &footer((!hidden.is_empty()).then_some(note).as_slice(), options.colour)
}

/// The lines that join a frame to its ancestors.
fn guides(more_follow: &[bool]) -> String {
    let Some((&here, above)) = more_follow.split_last() else { return String::new() };
    let mut guides: String = above.iter().take(DEEPEST_INDENT).map(|&more| if more { "│ " } else { "  " }).collect();
    if above.len() > DEEPEST_INDENT {
        guides += &format!("[{}] ", more_follow.len());
    }
    guides + if here { "├ " } else { "└ " }
}
