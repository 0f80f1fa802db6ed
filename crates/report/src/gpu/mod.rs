//! GPU studies, by kernel, source line and instruction.
//!
//! [`Study`] does the sums, and the terminal, the JSON and the page show it.

mod columns;
mod json;
mod labels;
mod text;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use whyslow_profile::gpu::{Distribution, Gpu, Observation};
use whyslow_profile::{FunctionId, Location, NodeId, Profile, StringId};

pub(crate) use self::columns::{Column, interval};
pub(crate) use self::json::Json;
pub(crate) use self::text::{report, summary};
use crate::text::{base_name, counted, ratio};

/// The metrics that count how runs with a fault ended, and their names for people.
const OUTCOMES: [(&str, &str); 6] = [
    ("masked", "masked"),
    ("crash", "crash"),
    ("hang", "hang"),
    ("other_symptom", "other symptom"),
    ("changed_stdout", "changed stdout"),
    ("corrupted_output", "corrupted output"),
];

#[derive(Clone)]
pub(crate) struct Row {
    pub kernel: FunctionId,
    /// The innermost node of its first instruction.
    pub node: NodeId,
    /// The node whose line names it.
    pub named_by: NodeId,
    /// The profile's metrics, then [`columns::EXTRA_SUMS`].
    pub sums: Vec<u64>,
}

/// Each list of rows has the worst first.
pub(crate) struct Study<'a> {
    pub profile: &'a Profile,
    pub gpu: &'a Gpu,
    pub columns: Vec<Column<'a>>,
    pub total: Vec<u64>,
    pub kernels: Vec<Row>,
    pub lines: Vec<Row>,
    pub instructions: Vec<Row>,
    /// The sum that sorts them.
    badness: usize,
    observations: FxHashMap<NodeId, Vec<&'a Observation>>,
    labels: FxHashMap<FunctionId, String>,
}

/// Whether a file is one of the toolkit's or the system's headers. nvcc finds its own by way of its `bin` folder.
fn is_library(path: &str) -> bool {
    path.contains("/bin/../") || path.starts_with("/usr/include/") || path.starts_with("/usr/local/cuda")
}

fn add(sums: &mut [u64], more: &[u64]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(*more));
}

fn merged<Key: Eq + Hash>(rows: &[Row], key: impl Fn(&Row) -> Key) -> Vec<Row> {
    let (mut positions, mut merged) = (FxHashMap::default(), Vec::<Row>::new());
    for row in rows {
        let position = *positions.entry(key(row)).or_insert(merged.len());
        match merged.get_mut(position) {
            Some(known) => add(&mut known.sums, &row.sums),
            None => merged.push(row.clone()),
        }
    }
    merged
}

impl<'a> Study<'a> {
    /// `metric` sorts the rows, in place of what the study takes for worst.
    pub fn of(profile: &'a Profile, metric: Option<usize>) -> Option<Self> {
        let gpu = profile.gpu()?;
        let mut observations: FxHashMap<_, Vec<_>> = FxHashMap::default();
        gpu.observations.iter().for_each(|it| observations.entry(it.node).or_default().push(it));
        let kernels = gpu.kernels.iter().map(|kernel| kernel.function);
        let mut study = Self {
            profile,
            gpu,
            columns: columns::columns(profile, &gpu.study),
            total: vec![0; profile.metrics().len() + columns::EXTRA_SUMS.len()],
            kernels: Vec::new(),
            lines: Vec::new(),
            instructions: Vec::new(),
            badness: metric.or_else(|| columns::badness(profile)).unwrap_or(0),
            observations,
            labels: kernels.clone().zip(labels::distinct(kernels.map(|id| profile.function_name(id)))).collect(),
        };
        let mut rows: Vec<_> = profile.nodes().filter_map(|(node, _)| study.row(node)).collect();
        rows.iter().for_each(|row| add(&mut study.total, &row.sums));
        study.kernels = merged(&rows, |row| row.kernel);
        rows.retain(|row| study.instruction(row.node).is_some());
        study.lines = merged(&rows, |row| study.line_of(row.node));
        study.instructions = rows;
        let (badness, next) = (study.badness, profile.metric("global_sectors").unwrap_or(0));
        for rows in [&mut study.kernels, &mut study.lines, &mut study.instructions] {
            rows.sort_by_key(|row| Reverse((row.sums[badness], row.sums[next])));
        }
        Some(study)
    }

    fn row(&self, node: NodeId) -> Option<Row> {
        let profile = self.profile;
        let mut sums: Vec<u64> = (0..profile.metrics().len()).map(|it| profile.self_costs(it)[node.index()]).collect();
        sums.iter().find(|&&sum| sum > 0)?;
        let mut extra = [0; columns::EXTRA_SUMS.len()];
        for seen in self.observations.get(&node).into_iter().flatten().filter(|seen| seen.name == "results") {
            add(&mut extra, &[1, u64::from(seen.varying == 0), seen.bits().into(), seen.constant_bits().into()]);
        }
        let sum = |name| profile.metric(name).map_or(0, |metric| sums[metric]);
        extra[4] = sum("injections").saturating_sub(sum("masked"));
        extra[5] = sum("global_excess_sectors") + sum("shared_bank_conflicts");
        sums.extend(extra);
        Some(Row { kernel: self.kernel_of(node), node, named_by: self.naming(node), sums })
    }

    pub fn kernel_of(&self, node: NodeId) -> FunctionId {
        self.profile.location_of(self.profile.stack(node).last().unwrap_or(node)).function
    }

    /// A short name that no other kernel has.
    pub fn label(&self, kernel: FunctionId) -> &str {
        self.labels.get(&kernel).map_or_else(|| self.profile.function_name(kernel), String::as_str)
    }

    /// The user's own line, where an instruction lies in an inlined `atomicAdd` or the like.
    pub fn naming(&self, node: NodeId) -> NodeId {
        let is_own = |location: &Location| location.line > 0 && !is_library(self.profile.string(location.file));
        self.profile.stack(node).find(|&node| is_own(self.profile.location_of(node))).unwrap_or(node)
    }

    /// What the instructions in a row of `lines` have in common.
    pub fn line_of(&self, node: NodeId) -> (FunctionId, StringId, u32) {
        let place = self.profile.location_of(self.naming(node));
        (self.kernel_of(node), place.file, place.line)
    }

    pub fn place_of(&self, row: &Row) -> &'a Location {
        self.profile.location_of(row.named_by)
    }

    /// `bfs.cu:8`
    pub fn place(&self, node: NodeId) -> String {
        match self.profile.location_of(self.naming(node)) {
            Location { line: 0, .. } => "(no line)".to_owned(),
            Location { file, line, .. } => format!("{}:{line}", base_name(self.profile.string(*file))),
        }
    }

    pub fn instruction(&self, node: NodeId) -> Option<&'a str> {
        let location = self.profile.location_of(node);
        self.profile.instruction(self.profile.function(location.function).module, location.address)
    }

    /// The columns with something in them.
    pub fn shown_columns(&self) -> impl Iterator<Item = &Column<'a>> {
        self.columns.iter().filter(|column| !column.text(&self.total).is_empty())
    }

    /// A row's share of what sorts them.
    pub fn heat(&self, row: &Row) -> f64 {
        ratio(row.sums[self.badness], self.total[self.badness]).unwrap_or(0.0)
    }

    /// The rows that have anything of what sorts them.
    pub fn worst<'r>(&self, rows: &'r [Row]) -> Vec<&'r Row> {
        rows.iter().filter(|row| row.sums[self.badness] > 0).collect()
    }

    /// The rows that would not be blank in a table.
    pub fn notable<'r>(&self, rows: &'r [Row]) -> Vec<&'r Row> {
        let is_notable = |row: &&Row| self.columns.iter().any(|column| !column.text(&row.sums).is_empty());
        rows.iter().filter(|row| row.sums[self.badness] > 0 || is_notable(row)).collect()
    }

    pub fn observations(&self, node: NodeId) -> &[&'a Observation] {
        self.observations.get(&node).map_or(&[], Vec::as_slice)
    }

    /// `%r3 = 00000xx0, uniform`, where `x` is a digit that changes.
    pub fn values(&self, node: NodeId) -> String {
        let describe = |seen: &&Observation| {
            let digit = |place: u32| match (seen.ones & seen.zeros) >> (4 * place) & 15 {
                0 => char::from_digit((seen.ones >> (4 * place) & 15) as u32, 16).unwrap_or('x'),
                _ => 'x',
            };
            let digits: String = (0..seen.bits().div_ceil(4)).rev().map(digit).collect();
            let name = if seen.register.is_empty() { &seen.name } else { &seen.register };
            format!("{name} = {digits}{}", if seen.varying == 0 { ", uniform" } else { "" })
        };
        self.observations(node).iter().map(describe).collect::<Vec<_>>().join("; ")
    }

    /// A distribution's counts by row and column, over the nodes that `wants`.
    pub fn cells(distribution: &Distribution, wants: impl Fn(NodeId) -> bool) -> BTreeMap<(u32, u32), u64> {
        let mut cells = BTreeMap::new();
        for bin in distribution.bins.iter().filter(|bin| wants(bin.node)) {
            *cells.entry((bin.row, bin.column)).or_default() += bin.count;
        }
        cells
    }

    /// Each outcome's metric, name and runs. Empty but for a campaign.
    pub fn outcomes(&self) -> Vec<(&'static str, &'static str, u64)> {
        let counted = OUTCOMES.iter().filter(|_| self.gpu.study == "faults");
        counted.filter_map(|&(key, name)| Some((key, name, self.total[self.profile.metric(key)?]))).collect()
    }

    /// Each with its reason and, if the handlers count instructions, how often warps executed it.
    pub fn uncounted(&self) -> Vec<(NodeId, &'a str, Option<u64>)> {
        let executions = self.profile.metric("warp_instructions").map(|metric| self.profile.self_costs(metric));
        let mut uncounted: Vec<_> = (self.gpu.uncounted.iter())
            .map(|(node, reason)| {
                (*node, reason.as_str(), executions.map(|costs| costs[node.index()]).filter(|&count| count > 0))
            })
            .collect();
        uncounted.sort_by_key(|&(.., executions)| Reverse(executions));
        uncounted
    }

    /// What the study found, in a sentence or two.
    pub fn headline(&self) -> Option<String> {
        let sum = |name| Some(self.total[columns::position(self.profile, name)?]);
        let percent = |part, whole| Some(format!("{:.1}%", 100.0 * ratio(sum(part)?, sum(whole)?)?));
        let sentences = match self.gpu.study.as_str() {
            "branches" => [
                ratio(sum("thread_instructions")?, sum("warp_instructions")?)
                    .map(|threads| format!("Warp efficiency is {:.1}%.", threads * 100.0 / 32.0)),
                percent("divergent_branches", "branches").map(|share| format!("{share} of branches split their warp.")),
            ],
            "memory" => [
                ratio(sum("global_sectors")?, sum("global_requests")?)
                    .zip(percent("global_excess_sectors", "global_sectors"))
                    .map(|(each, excess)| {
                        format!(
                            "A global request takes {each:.1} sectors; perfect coalescing would save {excess} of them."
                        )
                    }),
                ratio(sum("shared_bank_conflicts")?, sum("shared_requests")?)
                    .map(|extra| format!("A shared request takes {:.2} passes.", 1.0 + extra)),
            ],
            "values" => [
                percent("results_constant_bits", "results_bits")
                    .map(|it| format!("{it} of the bits written never change.")),
                percent("results_uniform", "results")
                    .map(|it| format!("{it} of results are the same across their warp.")),
            ],
            "faults" => {
                let ([low, high], runs) = (interval(sum("unmasked")?, sum("injections")?)?, sum("injections")?);
                let range = format!("95% interval: {:.1} to {:.1}%", 100.0 * low, 100.0 * high);
                [
                    percent("unmasked", "injections")
                        .map(|it| format!("{it} of {} had an effect ({range}).", counted(runs, "fault"))),
                    None,
                ]
            }
            _ => [None, None],
        };
        Some(sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")).filter(|text| !text.is_empty())
    }

    /// What the worst rows are called.
    pub fn superlative(&self) -> &'static str {
        let sorted_by = |name| columns::position(self.profile, name) == Some(self.badness);
        match () {
            _ if sorted_by("divergent_branches") => "most divergent",
            _ if sorted_by("unmasked") => "most vulnerable",
            _ if sorted_by("waste") => "most wasteful",
            _ => "top",
        }
    }
}

/// `16×16`
pub(crate) fn shape(axes: [u32; 3]) -> String {
    let used = axes.iter().rposition(|&length| length != 1).unwrap_or(0);
    axes[..=used].iter().map(u32::to_string).collect::<Vec<_>>().join("×")
}

pub(crate) const TIMING_HEADINGS: [&str; 10] =
    ["time", "launches", "mean", "shortest", "registers", "local", "shared", "occupancy", "grid", "block"];

/// Each kernel and shape of launch, the longest first, under [`TIMING_HEADINGS`].
pub(crate) fn timings(gpu: &Gpu) -> Vec<(FunctionId, [String; 10])> {
    use crate::text::{duration, grouped, size};
    let mut timings: Vec<_> = gpu.timings.iter().collect();
    timings.sort_by_key(|timing| Reverse(timing.nanoseconds));
    let time = |nanoseconds: u64| duration(nanoseconds as f64 / 1e9);
    let cells = |it: &whyslow_profile::gpu::KernelTiming| {
        [
            time(it.nanoseconds),
            grouped(it.launches),
            time(it.nanoseconds / it.launches.max(1)),
            time(it.shortest),
            it.registers.to_string(),
            size(it.local_bytes.into()),
            size(it.shared_bytes.into()),
            format!("{:.0}%", 100.0 * it.occupancy),
            shape(it.grid),
            shape(it.block),
        ]
    };
    timings.into_iter().map(|timing| (timing.function, cells(timing))).collect()
}
