//! What ran, and its totals.

use serde::Serialize;
use whyslow_profile::{Estimate, Profile, RunDetails};

use crate::text::{self, printable, quote};
use crate::{costs, summary};

#[derive(Serialize)]
pub(super) struct Overview<'a> {
    title: String,
    metrics: Vec<Metric<'a>>,
    warnings: Vec<String>,
    /// What the source said, as labels and values.
    facts: &'a [(String, String)],
    /// Likewise for what every run records.
    details: Vec<(&'static str, String)>,
    clock: u64,
}

#[derive(Serialize)]
struct Metric<'a> {
    name: &'a str,
    kind: &'static str,
    unit: &'static str,
    description: &'a str,
    /// In digits, because a JavaScript number may not hold it.
    total: String,
    rate: Option<String>,
    /// The half-width of the total's 95% interval.
    margin: f64,
    /// Likewise for the self costs of functions.
    margins: Vec<(usize, f32)>,
}

impl<'a> Overview<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (run, totals) = (profile.run(), costs::totals(profile));
        let metric = |(index, metric): (usize, &'a whyslow_profile::Metric)| Metric {
            name: &metric.name,
            kind: metric.kind.name(),
            unit: metric.unit.name(),
            description: &metric.description,
            total: text::grouped(totals[index]),
            rate: summary::rate(profile, &totals, &metric.name, totals[index]),
            margin: profile.margin(index, None).unwrap_or(0.0),
            margins: (profile.variances(index).iter().flat_map(|variances| &variances.functions))
                .map(|(function, &variance)| (function.index(), Estimate { value: 0.0, variance }.margin() as f32))
                .collect(),
        };
        Self {
            title: run.map(|run| printable(&summary::title(run))).unwrap_or_default(),
            metrics: profile.metrics().iter().enumerate().map(metric).collect(),
            warnings: run.iter().flat_map(|run| &run.warnings).map(|warning| printable(warning)).collect(),
            facts: run.map_or(&[], |run| &run.facts),
            details: run.map(details).unwrap_or_default(),
            clock: run.map_or(0, |run| run.clock_hz),
        }
    }
}

fn details(run: &RunDetails) -> Vec<(&'static str, String)> {
    let unless_zero = |count: u32| (count > 0).then(|| count.to_string());
    let details = [
        ("Command", Some(run.command.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "))),
        ("Source", Some(run.source.clone())),
        ("Machine", Some(run.machine.clone())),
        ("Clock", (run.clock_hz > 0).then(|| text::frequency(run.clock_hz))),
        ("Detail", Some(run.detail.clone())),
        ("Idealised", Some(run.idealised.join(", "))),
        ("Processes", unless_zero(run.processes)),
        ("Threads", unless_zero(run.threads)),
        ("Profiling took", (run.host_seconds > 0.0).then(|| text::duration(run.host_seconds))),
    ];
    let known = |(label, value): (_, Option<String>)| Some((label, printable(&value.filter(|it| !it.is_empty())?)));
    details.into_iter().filter_map(known).collect()
}
