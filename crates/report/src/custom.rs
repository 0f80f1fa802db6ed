//! What a machine's added hardware did, and the instructions that would be worth adding.

use std::cmp::Reverse;

use serde::Serialize;
use whyslow_profile::Profile;
use whyslow_profile::custom::{Accelerator, Custom, Pattern, Patterns, Scratchpad, Site};

use crate::json::Object;
use crate::names;
use crate::table::{Cell, Table};
use crate::text::{BOLD, DIM, PLAIN, base_name, compact, counted, grouped, heat, paint, paragraph, percent};

const WIDTH: usize = 80;
/// A machine can have dozens of fused instructions, which only the JSON lists in full.
const NAMED: usize = 3;
const SITES_IN_TEXT: usize = 3;

fn cycles(profile: &Profile) -> u64 {
    profile.total(profile.default_metric())
}

/// A sentence for each kind of added hardware, and for each accelerator.
pub(crate) fn lines(profile: &Profile) -> Vec<String> {
    let Some(Custom { fused, scratchpads, accelerators, .. }) = profile.custom() else { return Vec::new() };
    let list = |label: &str, items: Vec<String>| (!items.is_empty()).then(|| format!("{label}: {}", items.join("; ")));
    let (mut used, unused): (Vec<_>, Vec<_>) = fused.iter().partition(|(_, uses)| *uses > 0);
    used.sort_by_key(|(_, uses)| Reverse(*uses));
    let mut ran: Vec<_> = used.iter().map(|(name, uses)| format!("{name} ran {}", counted(*uses, "time"))).collect();
    if ran.len() > NAMED + 1 {
        let others = ran.drain(NAMED..).count();
        ran.push(format!("{others} others ran less"));
    }
    match unused.len() {
        0..=NAMED => ran.extend(unused.iter().map(|(name, _)| format!("{name} never ran"))),
        count => ran.push(format!("{count} never ran")),
    }
    let filling = |Scratchpad { name, size, used }: &Scratchpad| match used {
        Some(used) => format!("{name} holds {} of {} bytes", grouped(*used), grouped(*size)),
        None => format!("{name} has {} bytes", grouped(*size)),
    };
    let work = |it: &Accelerator| {
        format!(
            "Accelerator {}: {} in {} cycles ({}), in place of {}",
            it.name,
            counted(it.calls, "call"),
            grouped(it.cycles),
            percent(it.cycles, cycles(profile)),
            counted(it.instructions, "instruction")
        )
    };
    let lists = [list("Fused instructions", ran), list("Scratchpads", scratchpads.iter().map(filling).collect())];
    lists.into_iter().flatten().chain(accelerators.iter().map(work)).collect()
}

/// How to read the savings.
fn note(profile: &Profile, patterns: &Patterns) -> String {
    let together = format!(" Together they would save {}.", percent(patterns.saving, cycles(profile)));
    let rough = " The savings are rough, because they leave out what an out-of-order core overlaps.";
    match patterns.ranked.len() {
        0 => "No new instruction with one result and up to three operands would save 0.1% of the cycles.".into(),
        count => format!(
            "Each saving is modelled for that instruction alone, at the latency shown.{}{} To try one, add its table \
             to the machine's file, which `whyslow machine show` prints.",
            if count > 1 { &together } else { "" },
            if patterns.is_rough { rough } else { "" }
        ),
    }
}

/// `fir.c:12 in fir`
fn place(site: &Site) -> String {
    let function = names::fitted(&site.function, 40);
    if site.line == 0 { function } else { format!("{}:{} in {function}", base_name(&site.file), site.line) }
}

/// The ranked patterns and their tables, after a blank line. Empty unless they were searched for.
pub(crate) fn patterns(profile: &Profile, colour: bool) -> String {
    let Some(patterns) = profile.custom().and_then(|custom| custom.patterns.as_ref()) else { return String::new() };
    let (whole, mut text) = (cycles(profile), format!("\n{}\n", paint("Instructions worth adding", BOLD, colour)));
    let mut table = Table::new(["saves", "cycles", "runs", "latency"].map(String::from).into(), "pattern");
    for Pattern { text, latency, saving, uses, sites, .. } in &patterns.ranked {
        let rest = [grouped(*saving), compact(*uses), latency.to_string()].map(Cell::plain);
        let numbers = [Cell(percent(*saving, whole), heat(*saving, whole))].into_iter().chain(rest);
        table.push(numbers.collect(), vec![Cell::plain(text)]);
        for site in sites.iter().take(SITES_IN_TEXT) {
            let numbers = vec![Cell::plain(""), Cell::plain(""), Cell(compact(site.uses), DIM)];
            table.push(numbers, vec![Cell(format!("  {}", place(site)), DIM)]);
        }
    }
    if !patterns.ranked.is_empty() {
        text += &table.render(colour);
    }
    text += &paragraph("", &note(profile, patterns), WIDTH, DIM, colour);
    for pattern in &patterns.ranked {
        text += "\n";
        text.extend(pattern.toml.lines().map(|line| paint(line, PLAIN, colour) + "\n"));
    }
    text
}

/// The key `custom` of the JSON report. Its keys are a contract, listed in `docs/custom-hardware.md`.
#[derive(Serialize)]
pub(crate) struct Json<'a> {
    fused: Object<&'a str, u64>,
    scratchpads: Object<&'a str, Filling>,
    accelerators: Object<&'a str, Work>,
    #[serde(flatten)]
    search: Option<Search<'a>>,
}

#[derive(Serialize)]
struct Filling {
    size: u64,
    used: Option<u64>,
}

#[derive(Serialize)]
struct Work {
    calls: u64,
    cycles: u64,
    instructions: u64,
}

#[derive(Serialize)]
struct Search<'a> {
    patterns: Vec<Suggestion<'a>>,
    saving_together: u64,
    savings_are_rough: bool,
}

#[derive(Serialize)]
struct Suggestion<'a> {
    pattern: &'a str,
    saving: u64,
    uses: u64,
    operations: u32,
    inputs: u32,
    latency: u32,
    toml: &'a str,
    lines: Vec<Line<'a>>,
}

#[derive(Serialize)]
struct Line<'a> {
    function: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    file: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    uses: u64,
}

impl<'a> Json<'a> {
    pub fn of(profile: &'a Profile) -> Option<Self> {
        let Custom { fused, scratchpads, accelerators, patterns } = profile.custom()?;
        let work = |it: &Accelerator| Work { calls: it.calls, cycles: it.cycles, instructions: it.instructions };
        Some(Self {
            fused: fused.iter().map(|(name, uses)| (name.as_str(), *uses)).collect(),
            scratchpads: scratchpads.iter().map(|it| (&*it.name, Filling { size: it.size, used: it.used })).collect(),
            accelerators: accelerators.iter().map(|it| (&*it.name, work(it))).collect(),
            search: patterns.as_ref().map(|found| Search {
                patterns: found.ranked.iter().map(Suggestion::new).collect(),
                saving_together: found.saving,
                savings_are_rough: found.is_rough,
            }),
        })
    }
}

impl<'a> Suggestion<'a> {
    fn new(pattern: &'a Pattern) -> Self {
        let Pattern { operations, inputs, latency, saving, uses, .. } = *pattern;
        let line = |Site { function, file, line, uses }: &'a Site| Line {
            function,
            file,
            line: Some(*line).filter(|&line| line > 0),
            uses: *uses,
        };
        let lines = pattern.sites.iter().map(line).collect();
        Self { pattern: &pattern.text, saving, uses, operations, inputs, latency, toml: &pattern.toml, lines }
    }
}

/// What the page shows: the same figures, and the terminal's words.
#[derive(Serialize)]
pub(crate) struct Panel<'a> {
    cycles: u64,
    lines: Vec<String>,
    /// Absent unless patterns were searched for.
    note: Option<String>,
    patterns: Vec<Suggestion<'a>>,
}

impl<'a> Panel<'a> {
    pub fn of(profile: &'a Profile) -> Option<Self> {
        let patterns = profile.custom()?.patterns.as_ref();
        Some(Self {
            cycles: cycles(profile),
            lines: lines(profile),
            note: patterns.map(|patterns| note(profile, patterns)),
            patterns: patterns.iter().flat_map(|found| &found.ranked).map(Suggestion::new).collect(),
        })
    }
}
