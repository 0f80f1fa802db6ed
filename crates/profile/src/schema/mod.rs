//! The protobuf messages of `docs/profile-format.md`, and checked conversion to and from the model.
//!
//! Tables are stored by column, which packs and compresses far better than a message per row.

mod custom;
mod gpu;
mod graph;
mod regions;
mod run;
mod stitching;
mod timeline;
mod worst;

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;

use self::custom::Custom;
use self::gpu::Gpu;
use self::graph::{Explanation, Variances};
use self::regions::Regions;
use self::run::Run;
use self::timeline::Timeline;
use self::worst::WorstCases;
use crate::sweep::Sweep;
use crate::system::System;
use crate::{Call, Defect, FunctionId, LocationId, MetricKind, Node, NodeId, StringId, Unit, model};

const RUN: &str = "run";
const CALLS: &str = "calls";
const DISASSEMBLY: &str = "disassembly";
const VARIANCES: &str = "variances";
const TIMELINE: &str = "timeline";
const CUSTOM: &str = "custom";
const GPU: &str = "gpu";
const SYSTEM: &str = "system";
const SWEEP: &str = "sweep";
const WORST_CASES: &str = "worst_cases";
const REGIONS: &str = "regions";
const EXPLANATION: &str = "explanation";

#[derive(Message)]
pub(crate) struct Profile {
    #[prost(string, repeated, tag = "1")]
    strings: Vec<String>,
    #[prost(message, required, tag = "2")]
    functions: Functions,
    #[prost(message, required, tag = "3")]
    locations: Locations,
    #[prost(message, required, tag = "4")]
    nodes: Nodes,
    #[prost(message, repeated, tag = "5")]
    metrics: Vec<Metric>,
    #[prost(message, repeated, tag = "6")]
    sections: Vec<Section>,
}

#[derive(Message)]
struct Functions {
    #[prost(uint32, repeated, tag = "1")]
    name: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    module: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    file: Vec<u32>,
}

#[derive(Message)]
struct Locations {
    #[prost(uint32, repeated, tag = "1")]
    function: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    file: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    line: Vec<u32>,
    #[prost(sint64, repeated, tag = "4")]
    address_step: Vec<i64>,
    #[prost(bool, repeated, tag = "5")]
    inlined: Vec<bool>,
}

#[derive(Message)]
struct Nodes {
    /// How many rows back the parent is, or 0 for a root. A cycle cannot be written down.
    #[prost(uint32, repeated, tag = "1")]
    parent_distance: Vec<u32>,
    #[prost(sint64, repeated, tag = "2")]
    location_step: Vec<i64>,
}

#[derive(Message)]
struct Metric {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    kind: String,
    #[prost(uint64, repeated, tag = "3")]
    self_cost: Vec<u64>,
    #[prost(string, tag = "4")]
    unit: String,
    #[prost(string, tag = "5")]
    description: String,
}

/// The metrics of a [`Profile`] for writing, which spares a copy of the costs. On the wire a packed column is bytes.
#[derive(Message)]
struct PackedMetrics {
    #[prost(message, repeated, tag = "5")]
    metrics: Vec<PackedMetric>,
}

#[derive(Message)]
struct PackedMetric {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    kind: String,
    #[prost(bytes = "vec", tag = "3")]
    self_cost: Vec<u8>,
    #[prost(string, tag = "4")]
    unit: String,
    #[prost(string, tag = "5")]
    description: String,
}

#[derive(Message)]
struct Section {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(bytes = "vec", tag = "2")]
    body: Vec<u8>,
}

#[derive(Message)]
struct Calls {
    #[prost(uint32, repeated, tag = "1")]
    site: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    callee: Vec<u32>,
    #[prost(uint64, repeated, tag = "3")]
    count: Vec<u64>,
}

#[derive(Message)]
struct Disassembly {
    #[prost(uint32, repeated, tag = "1")]
    module: Vec<u32>,
    #[prost(sint64, repeated, tag = "2")]
    address_step: Vec<i64>,
    #[prost(uint32, repeated, tag = "3")]
    text: Vec<u32>,
}

fn column<Row, Cell>(rows: &[Row], cell: impl Fn(&Row) -> Cell) -> Vec<Cell> {
    rows.iter().map(cell).collect()
}

/// Each value less the one before it, modulo 2^64.
fn steps(values: impl Iterator<Item = u64>) -> Vec<i64> {
    values.scan(0, |last, value| Some(value.wrapping_sub(std::mem::replace(last, value)) as i64)).collect()
}

/// The inverse of [`steps`].
fn running_sums(steps: &[i64]) -> impl Iterator<Item = u64> {
    steps.iter().scan(0u64, |sum, &step| {
        *sum = sum.wrapping_add_signed(step);
        Some(*sum)
    })
}

/// A packed column. Nearly all costs take one byte, for which this loop is several times quicker than prost's.
fn varints(values: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(values.len() + values.len() / 2);
    for mut value in values.iter().copied() {
        while value >= 0x80 {
            bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        bytes.push(value as u8);
    }
    bytes
}

/// The encoded [`Profile`]. Two messages in a row read as one.
pub(crate) fn encode(profile: &model::Profile) -> Vec<u8> {
    let metrics = (profile.metrics.iter().zip(&profile.columns))
        .map(|(metric, costs)| PackedMetric {
            name: metric.name.clone(),
            kind: metric.kind.name().to_owned(),
            self_cost: varints(costs),
            unit: metric.unit.name().to_owned(),
            description: metric.description.clone(),
        })
        .collect();
    [without_metrics(profile).encode_to_vec(), PackedMetrics { metrics }.encode_to_vec()].concat()
}

fn without_metrics(profile: &model::Profile) -> Profile {
    let model::Profile { functions, locations, nodes, .. } = profile;
    Profile {
        strings: profile.strings.clone(),
        functions: Functions {
            name: column(functions, |function| function.name.0),
            module: column(functions, |function| function.module.0),
            file: column(functions, |function| function.file.0),
        },
        locations: Locations {
            function: column(locations, |location| location.function.0),
            file: column(locations, |location| location.file.0),
            line: column(locations, |location| location.line),
            address_step: steps(locations.iter().map(|location| location.address)),
            inlined: column(locations, |location| location.inlined),
        },
        nodes: Nodes {
            parent_distance: profile.nodes().map(|(id, node)| id.0 - node.parent.unwrap_or(id).0).collect(),
            location_step: steps(nodes.iter().map(|node| node.location.0.into())),
        },
        metrics: Vec::new(),
        sections: pack_sections(profile),
    }
}

fn pack_sections(profile: &model::Profile) -> Vec<Section> {
    let calls = Calls {
        site: column(&profile.calls, |call| call.site.0),
        callee: column(&profile.calls, |call| call.callee.0),
        count: column(&profile.calls, |call| call.count),
    };
    let disassembly = Disassembly {
        module: profile.disassembly.keys().map(|(module, _)| module.0).collect(),
        address_step: steps(profile.disassembly.keys().map(|&(_, address)| address)),
        text: profile.disassembly.values().map(|text| text.0).collect(),
    };
    let bodies = [
        (RUN, profile.run.clone().map(|run| Run::from(run).encode_to_vec())),
        (CALLS, (!calls.site.is_empty()).then(|| calls.encode_to_vec())),
        (DISASSEMBLY, (!disassembly.text.is_empty()).then(|| disassembly.encode_to_vec())),
        (VARIANCES, (!profile.variances.is_empty()).then(|| Variances::pack(&profile.variances).encode_to_vec())),
        (EXPLANATION, profile.explanation.as_ref().map(|found| Explanation::pack(found).encode_to_vec())),
        (TIMELINE, profile.timeline.as_ref().map(|timeline| Timeline::pack(timeline).encode_to_vec())),
        (CUSTOM, profile.custom.as_ref().map(|custom| Custom::pack(custom).encode_to_vec())),
        (SWEEP, profile.sweep.as_ref().map(Sweep::encode_to_vec)),
        (SYSTEM, profile.system.as_ref().map(System::encode_to_vec)),
        (WORST_CASES, profile.worst_cases.as_ref().map(|cases| WorstCases::pack(cases).encode_to_vec())),
        (REGIONS, (!profile.regions.is_empty()).then(|| Regions::pack(&profile.regions).encode_to_vec())),
        (GPU, profile.gpu.as_ref().map(|gpu| Gpu::pack(gpu).encode_to_vec())),
    ];
    bodies.into_iter().filter_map(|(kind, body)| Some(Section { kind: kind.to_owned(), body: body? })).collect()
}

/// The number of rows in a table whose columns have these lengths.
fn rows(table: &'static str, lengths: &[usize]) -> Result<usize, Defect> {
    lengths.iter().all(|&length| length == lengths[0]).then_some(lengths[0]).ok_or(Defect::Ragged(table))
}

fn reference(table: &'static str, index: u32, length: usize) -> Result<u32, Defect> {
    ((index as usize) < length).then_some(index).ok_or(Defect::Reference { table, index })
}

/// Consumers add costs without checking, and pprof's values are signed.
fn check_sum(what: &str, values: &[u64]) -> Result<(), Defect> {
    let sum: u128 = values.iter().map(|&value| u128::from(value)).sum();
    i64::try_from(sum).map(drop).map_err(|_| Defect::Overflow(what.to_owned()))
}

pub(crate) fn unpack(file: Profile) -> Result<model::Profile, Defect> {
    if file.strings.first().is_none_or(|first| !first.is_empty()) {
        return Err(Defect::FirstString);
    }
    let strings = file.strings.len();
    let functions = unpack_functions(&file.functions, strings)?;
    let locations = unpack_locations(&file.locations, strings, functions.len())?;
    let nodes = unpack_nodes(&file.nodes, locations.len())?;
    let empty = model::Profile::empty(unpack_metrics(&file.metrics, nodes.len())?);
    let mut profile = model::Profile {
        columns: file.metrics.into_iter().map(|metric| metric.self_cost).collect(),
        strings: file.strings,
        functions,
        locations,
        nodes,
        ..empty
    };
    for section in file.sections {
        let body = section.body.as_slice();
        match section.kind.as_str() {
            RUN => profile.run = Some(Run::decode(body)?.into()),
            CALLS => profile.calls = unpack_calls(&Calls::decode(body)?, &profile)?,
            DISASSEMBLY => profile.disassembly = unpack_disassembly(&Disassembly::decode(body)?, strings)?,
            VARIANCES => profile.variances = Variances::decode(body)?.unpack(&profile)?,
            EXPLANATION => profile.explanation = Some(Explanation::decode(body)?.unpack(&profile)?),
            TIMELINE => profile.timeline = Some(Timeline::decode(body)?.unpack(&profile)?),
            CUSTOM => profile.custom = Some(Custom::decode(body)?.unpack()),
            SWEEP => profile.sweep = Some(Sweep::decode(body)?.checked()?),
            SYSTEM => profile.system = Some(System::unpack(body)?),
            WORST_CASES => profile.worst_cases = Some(WorstCases::decode(body)?.unpack()?),
            REGIONS => profile.regions = Regions::decode(body)?.unpack(&profile)?,
            GPU => profile.gpu = Some(Gpu::decode(body)?.unpack(&profile)?),
            _written_by_a_later_version => {}
        }
    }
    Ok(profile)
}

fn unpack_functions(table: &Functions, strings: usize) -> Result<Vec<model::Function>, Defect> {
    let string = |index| reference("string", index, strings).map(StringId);
    (0..rows("functions", &[table.name.len(), table.module.len(), table.file.len()])?)
        .map(|row| {
            let (name, module, file) = (string(table.name[row])?, string(table.module[row])?, string(table.file[row])?);
            Ok(model::Function { name, module, file })
        })
        .collect()
}

fn unpack_locations(table: &Locations, strings: usize, functions: usize) -> Result<Vec<model::Location>, Defect> {
    let Locations { function, file, line, address_step, inlined } = table;
    rows("locations", &[function.len(), file.len(), line.len(), address_step.len(), inlined.len()])?;
    (running_sums(address_step).enumerate())
        .map(|(row, address)| {
            Ok(model::Location {
                function: FunctionId(reference("function", function[row], functions)?),
                file: StringId(reference("string", file[row], strings)?),
                line: line[row],
                address,
                inlined: inlined[row],
            })
        })
        .collect()
}

fn unpack_nodes(table: &Nodes, locations: usize) -> Result<Vec<Node>, Defect> {
    rows("nodes", &[table.parent_distance.len(), table.location_step.len()])?;
    (running_sums(&table.location_step).zip(&table.parent_distance).enumerate())
        .map(|(row, (location, &distance))| {
            let parent = (distance > 0).then(|| reference("node", (row as u32).wrapping_sub(distance), row));
            let location = reference("location", u32::try_from(location).unwrap_or(u32::MAX), locations)?;
            Ok(Node { parent: parent.transpose()?.map(NodeId), location: LocationId(location) })
        })
        .collect()
}

fn unpack_metrics(metrics: &[Metric], nodes: usize) -> Result<Vec<model::Metric>, Defect> {
    if metrics.is_empty() {
        return Err(Defect::NoMetrics);
    }
    let kinds = [MetricKind::Counted, MetricKind::Modelled, MetricKind::Estimated, MetricKind::Measured];
    let mut seen = BTreeSet::new();
    (metrics.iter())
        .map(|Metric { name, kind, self_cost, unit, description }| {
            let well_named = crate::Metric::is_legal_name(name);
            let kind = kinds.into_iter().find(|known| known.name() == kind);
            let kind = kind.filter(|_| well_named && seen.insert(name)).ok_or_else(|| Defect::Metric(name.clone()))?;
            rows("nodes", &[nodes, self_cost.len()])?;
            check_sum(name, self_cost)?;
            let unit = [Unit::Nanoseconds, Unit::Bytes].into_iter().find(|known| known.name() == unit);
            Ok(model::Metric {
                name: name.clone(),
                kind,
                unit: unit.unwrap_or_default(),
                description: description.clone(),
            })
        })
        .collect()
}

fn unpack_calls(table: &Calls, profile: &model::Profile) -> Result<Vec<Call>, Defect> {
    check_sum(CALLS, &table.count)?;
    (0..rows(CALLS, &[table.site.len(), table.callee.len(), table.count.len()])?)
        .map(|row| {
            Ok(Call {
                site: NodeId(reference("node", table.site[row], profile.nodes.len())?),
                callee: FunctionId(reference("function", table.callee[row], profile.functions.len())?),
                count: table.count[row],
            })
        })
        .collect()
}

fn unpack_disassembly(table: &Disassembly, strings: usize) -> Result<BTreeMap<(StringId, u64), StringId>, Defect> {
    rows(DISASSEMBLY, &[table.module.len(), table.address_step.len(), table.text.len()])?;
    let string = |index| reference("string", index, strings).map(StringId);
    (running_sums(&table.address_step).enumerate())
        .map(|(row, address)| Ok(((string(table.module[row])?, address), string(table.text[row])?)))
        .collect()
}
