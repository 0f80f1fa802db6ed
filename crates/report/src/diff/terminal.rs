//! A comparison on a terminal.

use anstyle::{AnsiColor, Style};
use whyslow_profile::diff::Change;

use super::{Comparison, certainty, describe, mark, region_mark, relative, sign, signed};
use crate::names::for_table;
use crate::table::{Cell, Table};
use crate::text::{BOLD, DIM, PLAIN, compact, grouped, paint};
use crate::views::footer;

pub(super) fn render(comparison: &Comparison) -> String {
    let run = |label, profile| format!("{label}  {}\n", paint(&describe(profile), BOLD, comparison.colour));
    let runs = run("old", comparison.diff.old) + &run("new", comparison.diff.new);
    format!("{runs}\n{}\n{}{}", totals(comparison), regions(comparison), functions(comparison))
}

fn style(change: Change) -> Style {
    match change.growth() {
        _ if !change.is_significant() => PLAIN,
        ..0 => AnsiColor::Green.on_default(),
        _ => AnsiColor::Red.on_default(),
    }
}

fn headings() -> Vec<String> {
    ["old", "new", "change", "%"].map(str::to_owned).into()
}

fn cells(change: Change) -> Vec<Cell> {
    let [old, new] = [change.old, change.new].map(|cost| Cell::plain(grouped(cost)));
    vec![old, new, Cell(signed(change.growth()), style(change)), Cell(relative(change), style(change))]
}

fn totals(comparison: &Comparison) -> String {
    let mut table = Table::new(headings(), "metric");
    let width = comparison.diff.metrics.iter().map(|metric| metric.name.len()).max().unwrap_or(0);
    for (metric, &change) in comparison.diff.totals.iter().enumerate() {
        let name = Cell::plain(format!("{:width$}  ", comparison.name(metric)));
        table.push(cells(change), vec![name, Cell(certainty(comparison, metric), DIM)]);
    }
    table.render(comparison.colour)
}

fn briefly(change: Change) -> Cell {
    match change.growth() {
        0 => Cell::plain(""),
        growth => Cell::plain(sign(growth).to_owned() + &compact(growth.unsigned_abs())),
    }
}

/// A table that ends in a blank line, or nothing.
fn regions(comparison: &Comparison) -> String {
    let ((regions, rest), metric, causes) = (comparison.regions(), comparison.metric, comparison.causes());
    if regions.is_empty() {
        return String::new();
    }
    let headings = headings().into_iter().chain(causes.iter().map(|&(_, heading)| heading.to_owned()));
    let mut table = Table::new(headings.collect(), &format!("{} by region", comparison.name(metric)));
    for region in regions {
        let mut numbers = cells(region.totals[metric]);
        numbers.extend(causes.iter().map(|&(cause, _)| briefly(region.totals[cause])));
        table.push(numbers, vec![Cell::plain(&region.name), Cell(region_mark(region, metric), DIM)]);
    }
    let rest = rest.map(|rest| format!("{rest}; --limit 0 shows all."));
    table.render(comparison.colour) + &footer(rest.as_slice(), comparison.colour) + "\n"
}

fn functions(comparison: &Comparison) -> String {
    let (changed, metric, causes) = (comparison.changed(), comparison.metric, comparison.causes());
    if changed.rows.is_empty() {
        return format!("No function's own {} changed.\n", comparison.name(metric));
    }
    let mut headings = headings();
    headings.extend(["total"].into_iter().chain(causes.iter().map(|&(_, heading)| heading)).map(str::to_owned));
    let mut table = Table::new(headings, "function");
    for (function, origin) in changed.rows {
        let mut numbers = cells(function.own[metric]);
        numbers.push(briefly(function.total[metric]));
        numbers.extend(causes.iter().map(|&(cause, _)| briefly(function.own[cause])));
        let mut text = vec![Cell::plain(for_table(&function.name)), Cell(mark(function, metric).to_owned(), DIM)];
        text.extend(origin.map(|origin| Cell(format!(" [{origin}]"), DIM)));
        text.extend(function.old_name.iter().map(|name| Cell(format!(" (was {})", for_table(name)), DIM)));
        table.push(numbers, text);
    }
    let mut notes: Vec<_> = changed.rest.iter().map(|rest| format!("{rest}; --limit 0 shows all.")).collect();
    notes.push(format!(
        "old, new: the function's own {}. total: the change with its callees'.",
        comparison.name(metric)
    ));
    if !causes.is_empty() {
        let names: Vec<_> = causes.iter().map(|&(_, heading)| heading).collect();
        let what = if names.contains(&"instr") { "instructions and misses" } else { "misses" };
        notes.push(format!("{}: the change in its own {what}.", names.join(", ")));
    }
    table.render(comparison.colour) + &footer(&notes, comparison.colour)
}
