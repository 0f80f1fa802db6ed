//! A comparison for programs. Its keys are a contract, listed in `docs/diff.md`.

use std::io::{self, Write};

use serde::Serialize;
use whyslow_profile::diff::{Change, FunctionChange, Presence, RegionChange, Verdict};

use super::{Comparison, Gate};
use crate::json::{Object, Run, write_pretty};
use crate::text::ratio;

#[derive(Serialize)]
struct Report<'a> {
    totals: Object<&'a str, Numbers>,
    regressed: bool,
    thresholds: Vec<Threshold<'a>>,
    warnings: Vec<String>,
    old: Option<Run<'a>>,
    new: Option<Run<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    regions: Vec<Region<'a>>,
    functions: Vec<Function<'a>>,
}

#[derive(Serialize)]
struct Numbers {
    old: u64,
    new: u64,
    change: i64,
    /// Null for growth from zero.
    percent: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    margin: Option<f64>,
}

#[derive(Serialize)]
struct Threshold<'a> {
    metric: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    region: Option<&'a str>,
    limit: &'a str,
    verdict: &'static str,
}

#[derive(Serialize)]
struct Region<'a> {
    name: &'a str,
    presence: &'static str,
    entries: Numbers,
    totals: Object<&'a str, Numbers>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    old_name: Option<&'a str>,
    module: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    file: &'a str,
    presence: &'static str,
    #[serde(rename = "self")]
    own: Object<&'a str, Numbers>,
    total: Object<&'a str, Numbers>,
}

fn numbers(change: Change) -> Numbers {
    Numbers {
        old: change.old,
        new: change.new,
        change: change.growth(),
        percent: match change.growth() {
            0 => Some(0.0),
            growth => ratio(growth.unsigned_abs(), change.old).map(|share| 100.0 * share.copysign(growth as f64)),
        },
        margin: Some(change.margin()).filter(|&margin| margin > 0.0),
    }
}

fn per_metric<'a>(comparison: &'a Comparison, changes: &[Change]) -> Object<&'a str, Numbers> {
    changes.iter().enumerate().map(|(metric, &change)| (comparison.name(metric), numbers(change))).collect()
}

fn presence(presence: Presence) -> &'static str {
    match presence {
        Presence::Both => "both",
        Presence::OnlyOld => "gone",
        Presence::OnlyNew => "new",
    }
}

fn region<'a>(comparison: &'a Comparison, region: &'a RegionChange) -> Region<'a> {
    let (entries, totals) = (numbers(region.entries), per_metric(comparison, &region.totals));
    Region { name: &region.name, presence: presence(region.presence), entries, totals }
}

fn function<'a>(comparison: &'a Comparison, function: &'a FunctionChange) -> Function<'a> {
    Function {
        name: &function.name,
        old_name: function.old_name.as_deref(),
        module: function.module,
        file: function.file,
        presence: presence(function.presence),
        own: per_metric(comparison, &function.own),
        total: per_metric(comparison, &function.total),
    }
}

fn threshold(Gate { metric, region, limit, verdict, .. }: Gate) -> Threshold {
    let verdict = match verdict {
        Verdict::Passed => "passed",
        Verdict::WithinInterval => "within_interval",
        Verdict::Failed => "failed",
    };
    Threshold { metric, region, limit, verdict }
}

pub(super) fn write(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    let (diff, limit) = (comparison.diff, comparison.limit.unwrap_or(usize::MAX));
    let report = Report {
        totals: per_metric(comparison, &diff.totals),
        regressed: comparison.has_regressed(),
        thresholds: comparison.gates().map(threshold).collect(),
        warnings: diff.warnings().iter().map(ToString::to_string).collect(),
        old: diff.old.run().map(Run::new),
        new: diff.new.run().map(Run::new),
        regions: diff.regions.iter().map(|one| region(comparison, one)).collect(),
        functions: comparison.functions().into_iter().take(limit).map(|one| function(comparison, one)).collect(),
    };
    write_pretty(&report, out)
}
