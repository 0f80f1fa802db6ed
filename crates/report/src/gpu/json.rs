//! The key `gpu` of `report --json`. Its keys are listed in `docs/gpu.md`.

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::Serialize;
use whyslow_profile::NodeId;

use super::{Row, Study, interval};
use crate::json::{Object, Place};

#[derive(Serialize)]
pub(crate) struct Json<'a> {
    study: &'a str,
    level: &'a str,
    executor: &'a str,
    #[serde(flatten)]
    ratios: Ratios<'a>,
    kernels: Vec<Kernel<'a>>,
    lines: Vec<Line<'a>>,
    instructions: Vec<Instruction<'a>>,
    distributions: Object<&'a str, Distribution<'a>>,
    uncounted: Vec<Uncounted<'a>>,
    #[serde(skip_serializing_if = "Object::is_empty")]
    outcomes: Object<&'a str, Outcome>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    injections: Vec<Injection<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    timings: Vec<Timing<'a>>,
}

#[derive(Serialize)]
struct Ratios<'a> {
    ratios: Object<&'a str, f64>,
    #[serde(skip_serializing_if = "Object::is_empty")]
    intervals: Object<&'a str, [f64; 2]>,
}

#[derive(Serialize)]
struct Figures<'a> {
    counts: Object<&'a str, u64>,
    /// Of each distribution that has events here.
    #[serde(skip_serializing_if = "Object::is_empty")]
    cells: Object<&'a str, Cells>,
    #[serde(flatten)]
    ratios: Ratios<'a>,
}

#[derive(Serialize)]
struct Kernel<'a> {
    name: &'a str,
    launches: u64,
    profiled: u64,
    /// Absent if no launch was profiled.
    #[serde(flatten)]
    figures: Option<Figures<'a>>,
}

#[derive(Serialize)]
struct Where<'a> {
    kernel: &'a str,
    #[serde(flatten)]
    place: Place<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a str>,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    at: Where<'a>,
    #[serde(flatten)]
    figures: Figures<'a>,
}

#[derive(Serialize)]
struct Instruction<'a> {
    address: String,
    #[serde(flatten)]
    line: Line<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    values: Vec<Values<'a>>,
}

/// Masks are hexadecimal, because many readers of JSON lose the low bits of a 64-bit number.
#[derive(Serialize)]
struct Values<'a> {
    name: &'a str,
    register: &'a str,
    bits: u32,
    constant_bits: u32,
    always_one: String,
    always_zero: String,
    uniform: bool,
}

#[derive(Serialize)]
struct Distribution<'a> {
    rows: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    columns: &'a str,
    cells: Cells,
}

/// Row, column and events.
type Cells = Vec<(u32, u32, u64)>;

fn listed(cells: BTreeMap<(u32, u32), u64>) -> Cells {
    cells.into_iter().map(|((row, column), count)| (row, column, count)).collect()
}

#[derive(Serialize)]
struct Uncounted<'a> {
    #[serde(flatten)]
    at: Where<'a>,
    reason: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    executions: Option<u64>,
}

#[derive(Serialize)]
struct Outcome {
    runs: u64,
    interval: Option<[f64; 2]>,
}

#[derive(Serialize)]
struct Injection<'a> {
    number: u32,
    #[serde(flatten)]
    at: Where<'a>,
    launch: u64,
    block: [u32; 3],
    thread: [u32; 3],
    register: &'a str,
    bit: u32,
    outcome: &'a str,
    evidence: &'a str,
}

#[derive(Serialize)]
struct Timing<'a> {
    kernel: &'a str,
    grid: [u32; 3],
    block: [u32; 3],
    launches: u64,
    nanoseconds: u64,
    shortest: u64,
    longest: u64,
    registers: u32,
    local_bytes: u32,
    shared_bytes: u32,
    occupancy: f64,
}

impl<'a> Study<'a> {
    fn ratios(&self, sums: &[u64]) -> Ratios<'a> {
        let columns = || self.columns.iter().filter(|column| !column.is_count());
        Ratios {
            ratios: columns().filter_map(|column| Some((column.key, column.value(sums)?))).collect(),
            intervals: columns().filter_map(|column| Some((column.key, column.interval(sums)?))).collect(),
        }
    }

    fn figures(&self, sums: &[u64], cells: Option<Vec<(&'a str, Cells)>>) -> Figures<'a> {
        let names = self.profile.metrics().iter().map(|metric| metric.name.as_str());
        let cells = cells.into_iter().flatten().collect();
        Figures { counts: names.zip(sums.iter().copied()).collect(), cells, ratios: self.ratios(sums) }
    }

    /// The distributions, divided among the groups that `key` puts the instructions in.
    fn cells_by<Key: Eq + Hash>(&self, key: impl Fn(NodeId) -> Key) -> FxHashMap<Key, Vec<(&'a str, Cells)>> {
        let mut groups: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for distribution in &self.gpu.distributions {
            let mut parts: FxHashMap<_, BTreeMap<_, _>> = FxHashMap::default();
            for bin in &distribution.bins {
                *parts.entry(key(bin.node)).or_default().entry((bin.row, bin.column)).or_default() += bin.count;
            }
            for (key, cells) in parts {
                groups.entry(key).or_default().push((distribution.name.as_str(), listed(cells)));
            }
        }
        groups
    }

    fn at(&self, node: NodeId) -> Where<'a> {
        let place = self.profile.location_of(self.naming(node));
        let kernel = self.profile.function_name(self.kernel_of(node));
        Where { kernel, place: Place::new(self.profile, place.file, place.line), text: self.instruction(node) }
    }

    fn instruction_json(&self, row: &Row, figures: Figures<'a>) -> Instruction<'a> {
        let values = self.observations(row.node).iter().map(|seen| Values {
            name: &seen.name,
            register: &seen.register,
            bits: seen.bits(),
            constant_bits: seen.constant_bits(),
            always_one: format!("{:#x}", seen.ones & !seen.zeros),
            always_zero: format!("{:#x}", seen.zeros & !seen.ones),
            uniform: seen.varying == 0,
        });
        Instruction {
            address: format!("{:#x}", self.profile.location_of(row.node).address),
            line: Line { at: self.at(row.node), figures },
            values: values.collect(),
        }
    }

    /// With at most `limit` lines and instructions.
    pub fn json(&self, limit: usize) -> Json<'a> {
        let (gpu, name) = (self.gpu, |function| self.profile.function_name(function));
        let mut of_kernels = self.cells_by(|node| self.kernel_of(node));
        let (mut of_lines, mut of_nodes) = (self.cells_by(|node| self.line_of(node)), self.cells_by(|node| node));
        let zeros = vec![0; self.total.len()];
        let kernels = gpu.kernels.iter().map(|kernel| {
            let sums = self.kernels.iter().find(|row| row.kernel == kernel.function).map_or(&zeros, |row| &row.sums);
            let figures = (kernel.profiled > 0).then(|| self.figures(sums, of_kernels.remove(&kernel.function)));
            Kernel { name: name(kernel.function), launches: kernel.launches, profiled: kernel.profiled, figures }
        });
        let line = |row: &Row| Line {
            at: Where { text: None, ..self.at(row.node) },
            figures: self.figures(&row.sums, of_lines.remove(&self.line_of(row.node))),
        };
        let instruction = |row: &Row| self.instruction_json(row, self.figures(&row.sums, of_nodes.remove(&row.node)));
        let distributions = gpu.distributions.iter().map(|it| {
            let cells = listed(Self::cells(it, |_| true));
            (it.name.as_str(), Distribution { rows: &it.rows, columns: &it.columns, cells })
        });
        let runs = gpu.injections.len() as u64;
        let injections = gpu.injections.iter().map(|it| Injection {
            number: it.number,
            at: self.at(it.node),
            launch: it.launch,
            block: it.block,
            thread: it.thread,
            register: &it.register,
            bit: it.bit,
            outcome: &it.outcome,
            evidence: &it.evidence,
        });
        let timings = gpu.timings.iter().map(|it| Timing {
            kernel: name(it.function),
            grid: it.grid,
            block: it.block,
            launches: it.launches,
            nanoseconds: it.nanoseconds,
            shortest: it.shortest,
            longest: it.longest,
            registers: it.registers,
            local_bytes: it.local_bytes,
            shared_bytes: it.shared_bytes,
            occupancy: it.occupancy,
        });
        let uncounted = |(node, reason, executions)| Uncounted { at: self.at(node), reason, executions };
        let outcome = |(key, _, count)| (key, Outcome { runs: count, interval: interval(count, runs) });
        Json {
            study: &gpu.study,
            level: &gpu.level,
            executor: &gpu.executor,
            ratios: self.ratios(&self.total),
            kernels: kernels.collect(),
            lines: self.lines.iter().take(limit).map(line).collect(),
            instructions: self.instructions.iter().take(limit).map(instruction).collect(),
            distributions: distributions.collect(),
            uncounted: self.uncounted().into_iter().map(uncounted).collect(),
            outcomes: self.outcomes().into_iter().map(outcome).collect(),
            injections: injections.collect(),
            timings: timings.collect(),
        }
    }
}
