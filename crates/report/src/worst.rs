//! Worst cases: the times of single calls, interrupts and stretches with interrupts masked.

use serde::Serialize;
use whyslow_profile::Profile;
use whyslow_profile::worst::{Durations, Occasion, Series, Spread, Timed};

use crate::names;
use crate::summary::WIDTH;
use crate::table::{Cell, Table};
use crate::text::{BOLD, DIM, PLAIN, counted, grouped, paint, paragraph, percent};

/// The handlers, and the places that mask, that a summary shows.
pub(crate) const IN_A_SUMMARY: usize = 4;
const NAME_WIDTH: usize = 40;
/// Of a histogram on the page.
const BARS: u64 = 60;
const KINDS: [(Timed, &str, &str); 3] = [
    (Timed::Function, "calls", "function"),
    (Timed::Interrupt, "runs", "interrupt handler"),
    (Timed::Masked, "times", "interrupts masked by"),
];

fn unit(profile: &Profile) -> &'static str {
    if profile.metric("cycles").is_some() { "cycles" } else { "instructions" }
}

fn label(series: &Series) -> String {
    let name = names::fitted(&series.name, NAME_WIDTH);
    if series.detail.is_empty() { name } else { format!("{name} ({})", series.detail) }
}

/// What a reader must know about a row.
fn caveats(series: &Series, unit: &str) -> Vec<String> {
    let (longest, unfinished) = (series.own.durations.percentile(100), series.unfinished);
    let is_longer = Some(series.longest_unfinished) > longest;
    let after = format!(", one after {} {unit}", grouped(series.longest_unfinished));
    // The end of the run may cut one short, which is worth a word only if it is the longest.
    let caveats = [
        (longest.is_none() && unfinished == 0).then(|| "never called; an inlined copy has no calls".to_owned()),
        (unfinished > 1 || (unfinished == 1 && is_longer)).then(|| {
            let after = if is_longer && series.longest_unfinished > 0 { after.as_str() } else { "" };
            format!("{} not seen to end{after}", grouped(unfinished))
        }),
        series.is_inferred.then(|| "inferred, since the trace lacks the values written to mstatus".to_owned()),
    ];
    caveats.into_iter().flatten().collect()
}

fn cells(count: u64, Spread { durations, slowest }: &Spread) -> Vec<Cell> {
    let at = |percent| durations.percentile(percent).map_or("-".to_owned(), grouped);
    let mut cells: Vec<_> = [grouped(count), at(0), at(50), at(99)].map(Cell::plain).into();
    let began = if durations.count() == 0 { "-".to_owned() } else { grouped(slowest.at) };
    cells.extend([Cell(at(100), BOLD), Cell::plain(began)]);
    cells
}

fn origin(Occasion { core, from, .. }: &Occasion) -> Cell {
    let from = if from.is_empty() { String::new() } else { format!(" from {from}") };
    Cell(if core.is_empty() { from } else { format!("{from} on {core}") }, DIM)
}

/// Tables of every chosen function and at most `limit` rows of the other kinds, or nothing if nothing was timed.
pub(crate) fn text(profile: &Profile, limit: usize, colour: bool) -> String {
    let Some(cases) = profile.worst_cases() else { return String::new() };
    let (unit, mut text) = (unit(profile), String::new());
    if cases.idle > 0 {
        let share = percent(cases.idle, profile.total(profile.default_metric()));
        text += &format!("\nIdle: {} {unit} ({share}), asleep until an interrupt.\n", grouped(cases.idle));
    }
    if !cases.series.is_empty() {
        let rule = format!("Worst cases, in {unit}, with callees and without interrupts or other tasks:");
        text += &format!("\n{}", paragraph("", &rule, WIDTH, PLAIN, colour));
    }
    for (kind, count, heading) in KINDS {
        let all: Vec<_> = cases.series.iter().filter(|series| series.kind == kind).collect();
        let (shown, hidden) = all.split_at(if kind == Timed::Function { all.len() } else { all.len().min(limit) });
        let mut table = Table::new([count, "min", "median", "99%", "max", "max at"].map(String::from).into(), heading);
        for &series in shown {
            let (own, elapsed) = (&series.own, &series.elapsed);
            table.push(cells(own.durations.count(), own), vec![Cell::plain(label(series)), origin(&own.slowest)]);
            if series.preempted > 0 {
                let note = format!("  with pre-emption, which hit {}", grouped(series.preempted));
                table.push(cells(elapsed.durations.count(), elapsed), vec![Cell::plain(note)]);
            }
            for caveat in caveats(series, unit) {
                table.push(Vec::new(), vec![Cell(format!("  {caveat}"), DIM)]);
            }
        }
        if !shown.is_empty() {
            text += &table.render(colour);
        }
        if !hidden.is_empty() {
            text +=
                &format!("  {}\n", paint(&format!("and {}", counted(hidden.len() as u64, "shorter row")), DIM, colour));
        }
    }
    text
}

#[derive(Serialize)]
pub(crate) struct Json<'a> {
    unit: &'static str,
    idle: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    longest_masked: Option<u64>,
    functions: Vec<Row<'a>>,
    interrupts: Vec<Row<'a>>,
    masked: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    detail: &'a str,
    count: u64,
    #[serde(flatten)]
    own: Option<Figures<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    elapsed: Option<Figures<'a>>,
    preempted: u64,
    unfinished: u64,
    longest_unfinished: u64,
    inferred: bool,
    /// Only for the page.
    #[serde(skip_serializing_if = "Option::is_none")]
    caveats: Option<Vec<String>>,
}

#[derive(Serialize)]
struct Figures<'a> {
    min: u64,
    median: u64,
    p99: u64,
    max: u64,
    total: u64,
    exact: bool,
    slowest: Slowest<'a>,
    /// Only for the page: the width of a bar, and the counts from `min` on.
    #[serde(skip_serializing_if = "Option::is_none")]
    bars: Option<(u64, Vec<u64>)>,
}

#[derive(Serialize)]
struct Slowest<'a> {
    at: u64,
    #[serde(skip_serializing_if = "str::is_empty")]
    core: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    from: &'a str,
}

impl<'a> Json<'a> {
    pub fn new(profile: &'a Profile, for_page: bool) -> Option<Self> {
        let (cases, unit) = (profile.worst_cases()?, unit(profile));
        let row = |series: &'a Series| Row {
            name: &series.name,
            detail: &series.detail,
            count: series.own.durations.count(),
            own: Figures::new(&series.own, for_page),
            elapsed: Figures::new(&series.elapsed, for_page),
            preempted: series.preempted,
            unfinished: series.unfinished,
            longest_unfinished: series.longest_unfinished,
            inferred: series.is_inferred,
            caveats: for_page.then(|| caveats(series, unit)),
        };
        let [functions, interrupts, masked]: [Vec<_>; 3] =
            KINDS.map(|(kind, ..)| cases.series.iter().filter(|series| series.kind == kind).map(row).collect());
        let longest_masked = masked.iter().filter_map(|row| Some(row.own.as_ref()?.max)).max();
        Some(Self { unit, idle: cases.idle, longest_masked, functions, interrupts, masked })
    }
}

impl<'a> Figures<'a> {
    fn new(Spread { durations, slowest }: &'a Spread, for_page: bool) -> Option<Self> {
        let (min, max) = (durations.percentile(0)?, durations.percentile(100)?);
        Some(Self {
            min,
            median: durations.percentile(50)?,
            p99: durations.percentile(99)?,
            max,
            total: durations.sum(),
            exact: durations.is_exact(),
            slowest: Slowest { at: slowest.at, core: &slowest.core, from: &slowest.from },
            bars: for_page.then(|| bars(durations, min, max)),
        })
    }
}

fn bars(durations: &Durations, min: u64, max: u64) -> (u64, Vec<u64>) {
    let width = max.saturating_sub(min) / BARS + 1;
    let bar = |duration: u64| (duration.saturating_sub(min) / width) as usize;
    let mut counts = vec![0u64; bar(max) + 1];
    for (duration, count) in durations.histogram() {
        counts[bar(duration)] = counts[bar(duration)].saturating_add(count);
    }
    (width, counts)
}
