//! The screenful that ends a run, and the overview that also opens each report.

use std::path::Path;

use whyslow_profile::{DEFAULT_PATH, Exit, FunctionId, Profile, RunDetails, Unit};

use crate::costs::{self, Entries, Row};
use crate::lookup::find_functions;
use crate::table::{Cell, Table};
use crate::text::{
    self, BOLD, DIM, PLAIN, WARM, counted, grouped, heat, paint, paragraph, percent, quote, ratio, shorten,
};
use crate::{counters, custom, explain, gpu, heap, hot_lines, names, regions, system};

const HOTTEST_FUNCTIONS: usize = 8;
/// Anything smaller would be shown as 0.0%.
const SMALLEST_SHARE: f64 = 0.0005;
pub(crate) const WARNINGS: usize = 4;
pub(crate) const WIDTH: usize = 80;
const NAME_WIDTH: usize = 40;

/// The totals, the hottest functions, any warnings and what to try next, for a profile saved at `path`.
pub fn summary(profile: &Profile, path: &Path, colour: bool) -> String {
    if let Some(study) = gpu::Study::of(profile, None) {
        return gpu::summary(&study, path, colour);
    }
    let metric = profile.default_metric();
    let whole = profile.total(metric);
    let mut rows = costs::by_function_briefly(profile, metric);
    rows.retain(|row| row.own[metric] > 0);
    let worth_a_row = rows.iter().filter(|row| ratio(row.own[metric], whole) >= Some(SMALLEST_SHARE)).count();
    let entries = Entries::of_functions(profile);
    let has_ipc = costs::ipc(profile, &costs::totals(profile)).is_some();

    let headings = ["self", "total", &profile.metrics()[metric].name, ""].into_iter().chain(has_ipc.then_some("IPC"));
    let mut table = Table::new(headings.map(str::to_owned).collect(), "function");
    for row in rows.iter().take(worth_a_row.clamp(1, HOTTEST_FUNCTIONS)) {
        let mut numbers = vec![
            Cell(percent(row.own[metric], whole), heat(row.own[metric], whole)),
            Cell::plain(percent(row.total[metric], whole)),
            Cell::plain(grouped(row.own[metric])),
            margin_cell(profile, metric, row),
        ];
        numbers.extend(costs::ipc(profile, &row.own).map(|ipc| Cell::plain(format!("{ipc:.2}"))));
        let mark = entries[row.key.index()].mark();
        let name = names::fitted(profile.function_name(row.key), NAME_WIDTH - mark.len());
        table.push(numbers, vec![Cell::plain(name), Cell(mark.to_owned(), DIM)]);
    }

    let mut summary = overview(profile, WARNINGS, colour) + &system::text(profile, colour);
    summary += &regions::text(profile, metric, regions::IN_A_SUMMARY, colour);
    let saved = path.to_string_lossy();
    let awake = rows.iter().find(|row| profile.function_name(row.key) != whyslow_profile::IDLE_NODE);
    let Some(hottest) = awake.or(rows.first()) else {
        return summary + &format!("Nothing was counted. Saved {}.\n", paint(&saved, PLAIN, colour));
    };
    let file = if saved == DEFAULT_PATH { String::new() } else { format!(" {}", quote(&saved)) };
    let next = format!("whyslow report{file} --annotate {}", quote(&handle(profile, hottest.key)));
    summary += &table.render(colour);
    summary += &heap::text(profile, metric, heap::IN_A_SUMMARY, colour);
    summary += &crate::worst::text(profile, crate::worst::IN_A_SUMMARY, colour);
    if profile.run().is_some_and(|run| run.facts.iter().any(|(label, _)| label == RunDetails::COMPILED_WITH)) {
        summary += &hot_lines::table(profile, metric, colour);
    }
    summary += &custom::patterns(profile, colour);
    if profile.explanation().is_some() {
        let best = explain::best_fix(profile).map(|fix| paragraph("", &format!("{fix}."), WIDTH, PLAIN, colour));
        let command = paint(&format!("whyslow explain{file}"), BOLD, colour);
        summary += &format!("\n{}What to fix, and why: {command}", best.unwrap_or_default());
    }
    summary + &format!("\nSaved {}. Next: {}\n", paint(&saved, PLAIN, colour), paint(&next, BOLD, colour))
}

/// The 95% interval of a function's self cost. It is blank, and its column takes no room, unless that is estimated.
pub(crate) fn margin_cell(profile: &Profile, metric: usize, row: &Row<FunctionId>) -> Cell {
    let margin = profile.margin(metric, Some(row.key)).unwrap_or(0.0);
    Cell(text::relative_margin(margin, row.own[metric] as f64).unwrap_or_default(), DIM)
}

/// A name for `--annotate` that finds `function`, and is short if it can be.
pub(crate) fn handle(profile: &Profile, function: FunctionId) -> String {
    let full = profile.function_name(function);
    let bare = names::bare(full);
    let finds_it = |found: Vec<_>| found == [function] || (full.len() > NAME_WIDTH && found.contains(&function));
    if find_functions(profile, &bare).is_ok_and(finds_it) { bare } else { names::for_table(full) }
}

/// What ran, its totals and at most `warnings` of its warnings, ending in a blank line.
pub(crate) fn overview(profile: &Profile, warnings: usize, colour: bool) -> String {
    let mut overview = String::new();
    if let Some(run) = profile.run() {
        overview += &format!("{}\n", paint(&title(run), BOLD, colour));
    }
    overview += &totals(profile, colour);
    overview.extend(explain::topdown_line(profile).map(|line| paragraph("  ", &line, WIDTH, PLAIN, colour)));
    overview.extend(custom::lines(profile).iter().map(|line| paragraph("  ", line, WIDTH, PLAIN, colour)));
    if let Some(run) = profile.run() {
        for (label, value) in &run.facts {
            overview += &paragraph("  ", &format!("{label}: {value}"), WIDTH, DIM, colour);
        }
        for warning in run.warnings.iter().take(warnings) {
            overview += &format!("{} {}\n", paint("warning:", WARM, colour), paint(warning, PLAIN, colour));
        }
        if let Some(hidden @ 1..) = run.warnings.len().checked_sub(warnings) {
            overview += &format!("`whyslow report` shows {}.\n", counted(hidden as u64, "more warning"));
        }
    }
    overview + "\n"
}

/// `./sqlite 1 on rocket (2 threads, exit status 3)`
pub(crate) fn title(run: &RunDetails) -> String {
    let words: Vec<_> = run.command.iter().map(|word| quote(word)).collect();
    let mut title = shorten(&words.join(" "), 60);
    if title.is_empty() {
        title = format!("{} profile", run.source).trim_start().to_owned();
    }
    if !run.machine.is_empty() {
        title += &format!(" on {}", run.machine);
    }
    let notes = [
        (run.processes > 1).then(|| format!("{} processes", run.processes)),
        (run.threads > run.processes.max(1)).then(|| format!("{} threads", run.threads)),
        run.exit.and_then(|exit| match exit {
            Exit::Code(0) => None,
            Exit::Code(code) => Some(format!("exit status {code}")),
            Exit::Signal(signal) => Some(format!("killed by signal {signal}")),
        }),
        (!run.idealised.is_empty()).then(|| format!("as if without {}", run.idealised.join(", "))),
        (!run.repeatable && run.source.is_empty()).then(|| "not repeatable".to_owned()),
    ];
    let notes: Vec<_> = notes.into_iter().flatten().collect();
    if notes.is_empty() { title } else { format!("{title} ({})", notes.join(", ")) }
}

fn totals(profile: &Profile, colour: bool) -> String {
    let totals = costs::totals(profile);
    let mut shown: Vec<_> = profile.metrics().iter().zip(&totals).collect();
    let shares = counters::Shares::of(profile);
    shown.retain(|(metric, _)| !shares.metrics.contains(&metric.name));
    // These three appear as the denominators of the miss rates.
    let has = |names: [&str; 3]| names.iter().all(|name| profile.metric(name).is_some());
    shown.retain(|(metric, _)| match metric.name.as_str() {
        "branches" => profile.metric("branch_misses").is_none(),
        "loads" | "stores" => !has(["loads", "stores", "l1d_misses"]) && !has(["loads", "stores", "dtlb_misses"]),
        _ => true,
    });
    shown.sort_by_key(|(metric, _)| metric.name != "cycles");
    let name_width = shown.iter().map(|(metric, _)| metric.name.len()).max().unwrap_or(0);
    let count_width = shown.iter().map(|&(_, &total)| grouped(total).len()).max().unwrap_or(0);
    let line = |&(metric, &total): &(&whyslow_profile::Metric, &u64)| {
        let kind = paint(&format!("{:9}", metric.kind.name()), DIM, colour);
        let rate = match metric.unit {
            Unit::Nanoseconds => text::duration(total as f64 / 1e9),
            Unit::Bytes => text::size(total),
            Unit::Count => rate(profile, &totals, &metric.name, total).unwrap_or_default(),
        };
        let margin = profile.metric(&metric.name).and_then(|metric| profile.margin(metric, None)).unwrap_or(0.0);
        let margin = text::relative_margin(margin, total as f64).map_or(String::new(), |margin| margin + ", ");
        let line = format!("  {:name_width$}  {:>count_width$}  {kind} {margin}{rate}", metric.name, grouped(total));
        format!("{}\n", line.trim_end_matches([' ', ',']))
    };
    shown.iter().map(line).chain(shares.lines.iter().map(|line| format!("  {line}\n"))).collect()
}

/// What makes a total meaningful: a time, or a rate.
pub(crate) fn rate(profile: &Profile, totals: &[u64], metric: &str, count: u64) -> Option<String> {
    let total = |name| profile.metric(name).map(|metric| totals[metric]);
    let share = |whole: u64, of: &str| {
        ratio(count, whole).map(|share| format!("{:.2}% of {} {of}", 100.0 * share, text::compact(whole)))
    };
    match metric {
        "cycles" => {
            let clock = profile.run()?.clock_hz;
            Some(format!("{} at {}", text::duration(ratio(count, clock)?), text::frequency(clock)))
        }
        "instructions" => Some(format!("{:.2} per cycle (IPC)", costs::ipc(profile, totals)?)),
        "branch_misses" if let Some(branches) = total("branches") => share(branches, "branches"),
        "l1d_misses" | "dtlb_misses" if let (Some(loads), Some(stores)) = (total("loads"), total("stores")) => {
            share(loads + stores, "loads and stores")
        }
        _ if metric.ends_with("_misses") => {
            Some(format!("{:.2} per 1,000 instructions", 1000.0 * ratio(count, total("instructions")?)?))
        }
        _ => counters::rate(profile, metric, count),
    }
}
