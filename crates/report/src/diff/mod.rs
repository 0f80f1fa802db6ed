//! What people see of a comparison: tables for a terminal or a pull request, JSON, and a flame graph.

mod flame;
mod json;
mod markdown;
mod terminal;

use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::Path;

use rustc_hash::FxHashMap;
use whyslow_profile::Profile;
use whyslow_profile::diff::{Change, Diff, FunctionChange, Limit, Presence, RegionChange, Verdict};

use crate::summary::title;
use crate::text::{WARM, counted, grouped, paint, printable, ratio, whole_number};

/// If more regions than this pass a limit, they share a line.
const PASSES_TO_LIST: usize = 3;

/// The form of a [`Comparison`].
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum DiffFormat {
    Text,
    Markdown,
    Json,
    Svg,
}

/// A diff, and what the user asked of it.
pub struct Comparison<'a> {
    /// What changed.
    pub diff: &'a Diff<'a>,
    /// The metric to sort and draw by, from [`Diff::metric`].
    pub metric: usize,
    /// The most functions to show.
    pub limit: Option<usize>,
    /// From [`Diff::limits`].
    pub limits: Vec<Limit<'a>>,
    /// Use ANSI colours.
    pub colour: bool,
}

/// A threshold, applied.
struct Gate<'a> {
    metric: &'a str,
    region: Option<&'a str>,
    limit: &'a str,
    change: Change,
    verdict: Verdict,
}

impl Comparison<'_> {
    /// Writes the report.
    pub fn write(&self, format: DiffFormat, out: &mut dyn Write) -> io::Result<()> {
        match format {
            DiffFormat::Text => out.write_all(terminal::render(self).as_bytes()),
            DiffFormat::Markdown => out.write_all(markdown::render(self).as_bytes()),
            DiffFormat::Json => json::write(self, out),
            DiffFormat::Svg => flame::write(self, out),
        }
    }

    /// The warnings and each threshold's verdict, a line each.
    pub fn remarks(&self, colour: bool) -> String {
        let label = paint("warning:", WARM, colour);
        let warnings = self.diff.warnings().into_iter().map(|it| format!("{label} {}\n", printable(&it.to_string())));
        warnings
            .chain(self.verdicts().into_iter().map(|(outcome, why)| format!("{outcome}: {}\n", printable(&why))))
            .collect()
    }

    /// Whether any threshold was exceeded.
    pub fn has_regressed(&self) -> bool {
        self.gates().any(|gate| gate.verdict == Verdict::Failed)
    }

    fn gates(&self) -> impl Iterator<Item = Gate<'_>> {
        self.limits.iter().map(|&limit| self.gate(limit))
    }

    fn gate<'a>(&'a self, limit: Limit<'a>) -> Gate<'a> {
        let (Limit { metric, region, threshold }, change) = (limit, self.diff.change_under(limit));
        let region = region.map(|region| self.diff.regions[region].name.as_str());
        Gate { metric: self.name(metric), region, limit: &threshold.limit, change, verdict: threshold.judge(change) }
    }

    /// Each outcome with its reason.
    fn verdicts(&self) -> Vec<(&'static str, String)> {
        let mut verdicts = Vec::new();
        for limits in self.limits.chunk_by(|one, other| std::ptr::eq(one.threshold, other.threshold)) {
            let mut gates: Vec<_> = limits.iter().map(|&limit| self.gate(limit)).collect();
            let passes = gates.iter().filter(|gate| gate.verdict == Verdict::Passed).count();
            let Gate { metric, limit, .. } = gates[0];
            let shared = format!("{metric} is within the limit of {limit} in {passes} regions");
            gates.retain(|gate| passes <= PASSES_TO_LIST || gate.verdict != Verdict::Passed);
            verdicts.extend(gates.iter().map(|gate| (gate.outcome(), gate.reason())));
            verdicts.extend((passes > PASSES_TO_LIST).then_some(("passed", shared)));
        }
        verdicts
    }

    /// The regions in their order, or if there are too many, those that changed most. Also says what is left out.
    fn regions(&self) -> (Vec<&RegionChange>, Option<String>) {
        let (mut regions, limit): (Vec<_>, _) = (self.diff.regions.iter().collect(), self.limit.unwrap_or(usize::MAX));
        if regions.len() <= limit {
            return (regions, None);
        }
        let size = |region: &RegionChange| {
            let change = region.totals[self.metric];
            change.growth().unsigned_abs() as f64 / change.old.max(change.new).max(1) as f64
        };
        regions.sort_by(|one, other| size(other).total_cmp(&size(one)));
        let hidden = counted(regions.split_off(limit).len() as u64, "more region");
        (regions, Some(format!("{hidden} changed no more than these")))
    }

    fn name(&self, metric: usize) -> &str {
        &self.diff.metrics[metric].name
    }

    /// The largest change of self cost first. Those that sampling would explain come after all that it would not.
    fn functions(&self) -> Vec<&FunctionChange<'_>> {
        let mut functions: Vec<_> = self.diff.functions.iter().collect();
        functions.sort_by_key(|function| {
            let (own, total) = (function.own[self.metric], function.total[self.metric]);
            let sizes = (own.is_significant(), own.growth().abs(), total.growth().abs(), own.new);
            (Reverse(sizes), &function.name, function.file)
        });
        functions
    }

    /// The metrics beside the chosen one that say why it changed, with their headings.
    fn causes(&self) -> Vec<(usize, &str)> {
        let heading = |metric| match self.name(metric) {
            "instructions" => Some("instr"),
            name => name.strip_suffix("_misses"),
        };
        let others = (0..self.diff.metrics.len()).filter(|&metric| metric != self.metric);
        others.filter_map(|metric| Some((metric, heading(metric)?))).collect()
    }

    /// The functions whose self cost changed in the chosen metric.
    fn changed(&self) -> Changed<'_> {
        let mut shown = self.functions();
        shown.retain(|function| function.own[self.metric].growth() != 0);
        let hidden = shown.split_off(self.limit.unwrap_or(usize::MAX).min(shown.len()));
        let rest = (!hidden.is_empty()).then(|| {
            let growth: i64 = hidden.iter().map(|function| function.own[self.metric].growth()).sum();
            format!(
                "{} more changed, by {} {} in all",
                grouped(hidden.len() as u64),
                signed(growth),
                self.name(self.metric)
            )
        });
        let mut namesakes: FxHashMap<&str, Vec<&str>> = FxHashMap::default();
        for function in &self.diff.functions {
            namesakes.entry(&function.name).or_default().push(origin(function));
        }
        let tail = |function: &FunctionChange| distinct_tail(origin(function), &namesakes[function.name.as_str()]);
        Changed { rows: shown.into_iter().map(|function| (function, tail(function))).collect(), rest }
    }
}

fn origin<'a>(function: &FunctionChange<'a>) -> &'a str {
    if function.file.is_empty() { function.module } else { function.file }
}

/// The shortest end of `path` that tells it from the rest of `all`, if there is a rest.
fn distinct_tail(path: &str, all: &[&str]) -> Option<String> {
    let mut tails = path.rmatch_indices('/').map(|(slash, _)| &path[slash + 1..]);
    let is_distinct = |tail: &&str| all.iter().filter(|other| Path::new(other).ends_with(tail)).count() == 1;
    (all.len() > 1).then(|| tails.find(is_distinct).unwrap_or(path).to_owned())
}

struct Changed<'a> {
    /// Each with where it is from, if its name is not enough.
    rows: Vec<(&'a FunctionChange<'a>, Option<String>)>,
    /// What the limit left out.
    rest: Option<String>,
}

impl Gate<'_> {
    fn outcome(&self) -> &'static str {
        if self.verdict == Verdict::Failed { "FAILED" } else { "passed" }
    }

    fn reason(&self) -> String {
        let Self { metric, region, limit, change, verdict } = *self;
        let metric = region.map_or(metric.to_owned(), |region| format!("{metric} in {region}"));
        let share = if change.old == 0 { "from zero".to_owned() } else { relative(change) };
        let moved = match change.growth() {
            0 => format!("{metric} did not change"),
            growth => format!("{metric} changed by {} ({share})", signed(growth)),
        };
        match verdict {
            Verdict::Passed => format!("{moved}, within the limit of {limit}"),
            Verdict::Failed => format!("{moved}, above the limit of {limit}"),
            Verdict::WithinInterval => format!(
                "{moved}, above the limit of {limit} but inside the 95% interval of ±{}; --detail full would decide",
                whole_number(change.margin())
            ),
        }
    }
}

fn describe(profile: &Profile) -> String {
    profile.run().map_or("an unnamed run".to_owned(), title)
}

/// `+1,200`, `-3`, `0`
fn signed(growth: i64) -> String {
    sign(growth).to_owned() + &grouped(growth.unsigned_abs())
}

fn sign(growth: i64) -> &'static str {
    ["-", "", "+"][(growth.signum() + 1) as usize]
}

/// The growth as a percentage of the old value. Empty if there is no growth, or no old value.
fn relative(change: Change) -> String {
    let Some(share) = ratio(change.growth().unsigned_abs(), change.old).filter(|&share| share > 0.0) else {
        return String::new();
    };
    let percent = 100.0 * share;
    // Enough digits that a small change never reads as none.
    let decimals = (1.0 - percent.log10()).clamp(2.0, 12.0) as usize;
    format!("{}{percent:.decimals$}%", sign(change.growth()))
}

/// What to say beside a total: how it was obtained, or how far it may be off.
fn certainty(comparison: &Comparison, metric: usize) -> String {
    let change = comparison.diff.totals[metric];
    if change.margin() == 0.0 {
        return comparison.diff.metrics[metric].kind.name().to_owned();
    }
    format!("estimated, ±{}{}", whole_number(change.margin()), if is_noise(change) { ": no clear change" } else { "" })
}

fn is_noise(change: Change) -> bool {
    change.growth() != 0 && !change.is_significant()
}

/// What follows a region's name.
fn region_mark(region: &RegionChange, metric: usize) -> String {
    let Change { old, new, .. } = region.entries;
    match region.presence {
        Presence::Both if old != new => format!(" (entries: {}, then {})", grouped(old), grouped(new)),
        presence => mark_of(presence, region.totals[metric]).to_owned(),
    }
}

/// What follows a function's name.
fn mark(function: &FunctionChange, metric: usize) -> &'static str {
    mark_of(function.presence, function.own[metric])
}

fn mark_of(presence: Presence, change: Change) -> &'static str {
    match presence {
        Presence::OnlyNew => " (new)",
        Presence::OnlyOld => " (gone)",
        Presence::Both if is_noise(change) => " (inside its interval)",
        Presence::Both => "",
    }
}
