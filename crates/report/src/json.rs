//! The report for programs. Its keys are a contract, listed in `docs/reports.md`.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use whyslow_profile::{Exit, FunctionId, Profile, RunDetails, StringId, Unit};

use crate::costs::{self, Entries};
use crate::criticality::{self, Means};
use crate::views::split_at_limit;
use crate::{Options, View, custom, gpu, system};

/// An object whose keys keep their order.
pub(crate) struct Object<K, V>(Vec<(K, V)>);

impl<K, V> Object<K, V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<K, V> FromIterator<(K, V)> for Object<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<K: Serialize, V: Serialize> Serialize for Object<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

pub(crate) type PerMetric<'a, T> = Object<&'a str, T>;

pub(crate) fn per_metric<T>(profile: &Profile, values: Vec<T>) -> PerMetric<'_, T> {
    profile.metrics().iter().map(|metric| metric.name.as_str()).zip(values).collect()
}

#[derive(Serialize)]
struct Report<'a> {
    totals: PerMetric<'a, u64>,
    metrics: PerMetric<'a, &'static str>,
    #[serde(skip_serializing_if = "Object::is_empty")]
    units: PerMetric<'a, &'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    margins: Option<PerMetric<'a, f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<Run<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    regions: Vec<crate::regions::Json<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    data: Vec<crate::heap::Json<'a>>,
    functions: Vec<Function<'a>>,
    #[serde(flatten)]
    view: Option<Extra<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu: Option<gpu::Json<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sweep: Option<crate::sweep::Json<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    custom: Option<custom::Json<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    worst_cases: Option<crate::worst::Json<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Extra<'a> {
    Lines(Vec<Line<'a>>),
    Stacks(Vec<Stack<'a>>),
    Instructions(Vec<Instruction<'a>>),
}

#[derive(Serialize)]
pub(crate) struct Run<'a> {
    command: &'a [String],
    machine: &'a str,
    clock_hz: u64,
    detail: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_signal: Option<i32>,
    warnings: &'a [String],
    repeatable: bool,
    /// Hexadecimal, because many readers of JSON lose the low bits of a 64-bit number.
    inputs_fingerprint: String,
    threads: u32,
    processes: u32,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    idealised: &'a [String],
    #[serde(skip_serializing_if = "str::is_empty")]
    source: &'a str,
    #[serde(skip_serializing_if = "Object::is_empty")]
    facts: Object<&'a str, &'a str>,
}

#[derive(Serialize)]
struct Costs<'a> {
    #[serde(rename = "self")]
    own: PerMetric<'a, u64>,
    total: PerMetric<'a, u64>,
}

#[derive(Serialize)]
pub(crate) struct Place<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    module: &'a str,
    #[serde(flatten)]
    place: Place<'a>,
    inlined: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<u64>,
    #[serde(flatten)]
    costs: Costs<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    margins: Option<PerMetric<'a, f64>>,
}

#[derive(Serialize)]
struct Line<'a> {
    function: &'a str,
    #[serde(flatten)]
    place: Place<'a>,
    #[serde(flatten)]
    costs: Costs<'a>,
    #[serde(flatten)]
    criticality: Option<Means>,
}

#[derive(Serialize)]
struct Stack<'a> {
    frames: Vec<&'a str>,
    #[serde(flatten)]
    costs: Costs<'a>,
}

#[derive(Serialize)]
struct Instruction<'a> {
    address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a str>,
    #[serde(flatten)]
    line: Line<'a>,
}

impl<'a> Run<'a> {
    /// Leaves out the host's time, so that a repeatable run always gives the same JSON.
    pub fn new(run: &'a RunDetails) -> Self {
        Self {
            command: &run.command,
            machine: &run.machine,
            clock_hz: run.clock_hz,
            detail: &run.detail,
            exit_code: if let Some(Exit::Code(code)) = run.exit { Some(code) } else { None },
            exit_signal: if let Some(Exit::Signal(signal)) = run.exit { Some(signal) } else { None },
            warnings: &run.warnings,
            repeatable: run.repeatable,
            inputs_fingerprint: format!("{:016x}", run.inputs_fingerprint),
            threads: run.threads,
            processes: run.processes,
            idealised: &run.idealised,
            source: &run.source,
            facts: run.facts.iter().map(|(label, value)| (label.as_str(), value.as_str())).collect(),
        }
    }
}

impl<'a> Costs<'a> {
    fn new<Key>(profile: &'a Profile, row: &costs::Row<Key>) -> Self {
        Self { own: per_metric(profile, row.own.clone()), total: per_metric(profile, row.total.clone()) }
    }
}

impl<'a> Place<'a> {
    pub fn new(profile: &'a Profile, file: StringId, line: u32) -> Self {
        Self { file: (file != StringId::EMPTY).then(|| profile.string(file)), line: (line > 0).then_some(line) }
    }
}

/// Writes the totals and functions as JSON, and also the lines, stacks or instructions that the view asks for.
pub fn write_json(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let report = Report {
        totals: per_metric(profile, costs::totals(profile)),
        metrics: per_metric(profile, profile.metrics().iter().map(|metric| metric.kind.name()).collect()),
        units: (profile.metrics().iter().filter(|metric| metric.unit != Unit::Count))
            .map(|metric| (metric.name.as_str(), metric.unit.name()))
            .collect(),
        margins: margins(profile, None),
        run: profile.run().map(Run::new),
        regions: crate::regions::json(profile),
        data: crate::heap::json(profile),
        functions: functions(profile, options),
        view: match &options.view {
            View::Functions => None,
            View::Lines => Some(Extra::Lines(lines(profile, options))),
            View::Stacks => Some(Extra::Stacks(stacks(profile, options))),
            View::Annotated(functions) => Some(Extra::Instructions(instructions(profile, functions))),
        },
        custom: custom::Json::of(profile),
        system: system::for_report(profile),
        sweep: crate::SweepReport::of(profile, options).map(|report| report.json()),
        worst_cases: crate::worst::Json::new(profile, false),
        gpu: gpu::Study::of(profile, options.is_metric_chosen.then_some(options.metric))
            .map(|study| study.json(options.limit.unwrap_or(usize::MAX))),
    };
    write_pretty(&report, out)
}

pub(crate) fn write_pretty(report: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, report)?;
    writeln!(out)
}

/// The half-widths of the 95% intervals of the totals or a function's self costs, if any metric has them.
fn margins(profile: &Profile, function: Option<FunctionId>) -> Option<PerMetric<'_, f64>> {
    let metrics = profile.metrics().iter().enumerate();
    let margins = metrics.filter_map(|(index, metric)| Some((metric.name.as_str(), profile.margin(index, function)?)));
    Some(margins.collect()).filter(|margins: &Object<_, _>| !margins.is_empty())
}

fn functions<'a>(profile: &'a Profile, options: &Options) -> Vec<Function<'a>> {
    let entries = Entries::of_functions(profile);
    let describe = |row: &costs::Row<FunctionId>| {
        let (function, entries) = (profile.function(row.key), entries[row.key.index()]);
        Function {
            name: profile.string(function.name),
            module: profile.string(function.module),
            place: Place::new(profile, function.file, 0),
            inlined: entries.inlined,
            calls: entries.calls,
            costs: Costs::new(profile, row),
            margins: margins(profile, Some(row.key)),
        }
    };
    split_at_limit(&costs::by_function(profile, options.metric), options).0.iter().map(describe).collect()
}

fn lines<'a>(profile: &'a Profile, options: &Options) -> Vec<Line<'a>> {
    let criticality = criticality::by(profile, costs::Line::of);
    let describe = |row: &costs::Row<costs::Line>| Line {
        function: profile.function_name(row.key.function),
        place: Place::new(profile, row.key.file, row.key.number),
        costs: Costs::new(profile, row),
        criticality: criticality.get(&row.key).and_then(Means::of),
    };
    split_at_limit(&costs::by_line(profile, options.metric), options).0.iter().map(describe).collect()
}

fn stacks<'a>(profile: &'a Profile, options: &Options) -> Vec<Stack<'a>> {
    let tree = profile.without_lines();
    let metrics = 0..profile.metrics().len();
    let subtrees: Vec<_> = metrics.clone().map(|metric| tree.subtree_costs(metric)).collect();
    let mut nodes: Vec<_> = tree.nodes().map(|(id, _)| id).collect();
    nodes.sort_by_key(|id| Reverse(tree.self_costs(options.metric)[id.index()]));
    let describe = |&id| {
        let mut frames: Vec<_> =
            tree.stack(id).map(|id| profile.function_name(tree.location_of(id).function)).collect();
        frames.reverse();
        let own = per_metric(profile, metrics.clone().map(|metric| tree.self_costs(metric)[id.index()]).collect());
        let total = per_metric(profile, subtrees.iter().map(|costs| costs[id.index()]).collect());
        Stack { frames, costs: Costs { own, total } }
    };
    split_at_limit(&nodes, options).0.iter().map(describe).collect()
}

fn instructions<'a>(profile: &'a Profile, functions: &[FunctionId]) -> Vec<Instruction<'a>> {
    let describe =
        |costs::Instruction { costs, text, innermost, criticality, .. }: costs::Instruction<'a>| Instruction {
            address: format!("{:#x}", costs.key),
            text,
            line: Line {
                function: profile.function_name(innermost.function),
                place: Place::new(profile, innermost.file, innermost.line),
                costs: Costs::new(profile, &costs),
                criticality,
            },
        };
    functions.iter().flat_map(|&function| costs::instructions(profile, function)).map(describe).collect()
}
