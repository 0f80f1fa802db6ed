//! A GPU study, with its cells already worded.

use std::collections::BTreeMap;

use serde::Serialize;
use whyslow_profile::{NodeId, Profile};

use crate::gpu::{self, Study, TIMING_HEADINGS, interval};
use crate::text::printable;

#[derive(Serialize)]
pub(super) struct Gpu<'a> {
    headline: Option<String>,
    /// What the worst rows are called.
    superlative: &'static str,
    /// Each one's heading and meaning.
    columns: Vec<(&'a str, String)>,
    /// Each kernel, with its profiled launches and all its launches.
    launches: Vec<(usize, u64, u64)>,
    /// Each kernel's short name.
    labels: BTreeMap<usize, String>,
    /// The worst first.
    kernels: Vec<Row>,
    lines: Vec<Row>,
    instructions: Vec<Row>,
    distributions: Vec<Distribution<'a>>,
    /// Each one's place, reason and executions.
    uncounted: Vec<(Place, String, Option<u64>)>,
    /// Each one's name, runs and 95% interval.
    outcomes: Vec<(&'static str, u64, Option<[f64; 2]>)>,
    injections: Vec<Injection>,
    timing_headings: [&'static str; 10],
    timings: Vec<(usize, [String; 10])>,
}

#[derive(Serialize)]
struct Place {
    kernel: usize,
    /// The one whose line names it.
    location: usize,
    instruction: String,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    place: Place,
    /// For each column, its text and the number that sorts it.
    cells: Vec<(String, Option<f32>)>,
    /// The row's share of what the study takes for bad.
    heat: f32,
    values: String,
}

#[derive(Serialize)]
struct Distribution<'a> {
    description: String,
    rows: &'a str,
    columns: &'a str,
    /// Kernel, location, row, column and events.
    bins: Vec<(usize, usize, u32, u32, u64)>,
}

#[derive(Serialize)]
struct Injection {
    number: u32,
    #[serde(flatten)]
    place: Place,
    victim: String,
    fault: String,
    outcome: String,
    evidence: String,
}

impl<'a> Gpu<'a> {
    pub fn new(profile: &'a Profile) -> Option<Self> {
        let study = Study::of(profile, None)?;
        let location = |node| profile.node(study.naming(node)).location.index();
        let place = |node: NodeId| Place {
            kernel: study.kernel_of(node).index(),
            location: location(node),
            instruction: printable(study.instruction(node).unwrap_or_default()),
        };
        let rows = |rows: Vec<&gpu::Row>| {
            let row = |row: &gpu::Row| Row {
                place: place(row.node),
                cells: study
                    .shown_columns()
                    .map(|it| (it.text(&row.sums), it.value(&row.sums).map(|it| it as f32)))
                    .collect(),
                heat: study.heat(row) as f32,
                values: printable(&study.values(row.node)),
            };
            rows.into_iter().map(row).collect()
        };
        let distributions = study.gpu.distributions.iter().map(|it| Distribution {
            description: printable(&it.description),
            rows: &it.rows,
            columns: &it.columns,
            bins: (it.bins.iter())
                .map(|bin| (study.kernel_of(bin.node).index(), location(bin.node), bin.row, bin.column, bin.count))
                .collect(),
        });
        let injections = study.gpu.injections.iter().map(|it| Injection {
            number: it.number,
            place: place(it.node),
            victim: format!("launch {}, block {:?}, thread {:?}", it.launch, it.block, it.thread),
            fault: printable(&format!("bit {} of {}", it.bit, it.register)),
            outcome: printable(&it.outcome.replace('_', " ")),
            evidence: printable(&it.evidence),
        });
        let runs = study.gpu.injections.len() as u64;
        Some(Self {
            headline: study.headline(),
            superlative: study.superlative(),
            columns: study.shown_columns().map(|column| (column.heading, printable(column.meaning))).collect(),
            launches: study.gpu.kernels.iter().map(|it| (it.function.index(), it.profiled, it.launches)).collect(),
            labels: (study.gpu.kernels.iter())
                .map(|it| (it.function.index(), printable(study.label(it.function))))
                .collect(),
            kernels: rows(study.kernels.iter().collect()),
            lines: rows(study.notable(&study.lines)),
            instructions: rows(study.notable(&study.instructions)),
            distributions: distributions.collect(),
            uncounted: study
                .uncounted()
                .into_iter()
                .map(|(node, why, count)| (place(node), printable(why), count))
                .collect(),
            outcomes: study
                .outcomes()
                .into_iter()
                .map(|(_, name, count)| (name, count, interval(count, runs)))
                .collect(),
            injections: injections.collect(),
            timing_headings: TIMING_HEADINGS,
            timings: gpu::timings(study.gpu).into_iter().map(|(kernel, cells)| (kernel.index(), cells)).collect(),
        })
    }
}
