//! The section `gpu`.

use prost::Message;

use super::{check_sum, column, reference, rows};
use crate::{Defect, FunctionId, NodeId, Profile, gpu};

#[derive(Message)]
pub(super) struct Gpu {
    #[prost(string, tag = "1")]
    study: String,
    #[prost(string, tag = "2")]
    level: String,
    #[prost(string, tag = "3")]
    executor: String,
    #[prost(message, repeated, tag = "4")]
    kernels: Vec<Kernel>,
    #[prost(message, repeated, tag = "5")]
    distributions: Vec<Distribution>,
    #[prost(message, repeated, tag = "6")]
    observations: Vec<Observation>,
    #[prost(message, repeated, tag = "7")]
    uncounted: Vec<Uncounted>,
    #[prost(message, repeated, tag = "8")]
    timings: Vec<KernelTiming>,
    #[prost(message, repeated, tag = "9")]
    injections: Vec<Injection>,
}

#[derive(Message)]
struct Kernel {
    #[prost(uint32, tag = "1")]
    function: u32,
    #[prost(uint64, tag = "2")]
    launches: u64,
    #[prost(uint64, tag = "3")]
    profiled: u64,
}

#[derive(Message)]
struct Distribution {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    description: String,
    #[prost(string, tag = "3")]
    rows: String,
    #[prost(string, tag = "4")]
    columns: String,
    #[prost(uint32, repeated, tag = "5")]
    node: Vec<u32>,
    #[prost(uint32, repeated, tag = "6")]
    row: Vec<u32>,
    #[prost(uint32, repeated, tag = "7")]
    column: Vec<u32>,
    #[prost(uint64, repeated, tag = "8")]
    count: Vec<u64>,
}

#[derive(Message)]
struct Observation {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint32, tag = "2")]
    node: u32,
    #[prost(string, tag = "3")]
    register: String,
    #[prost(uint64, tag = "4")]
    ones: u64,
    #[prost(uint64, tag = "5")]
    zeros: u64,
    #[prost(uint64, tag = "6")]
    varying: u64,
}

#[derive(Message)]
struct Uncounted {
    #[prost(uint32, tag = "1")]
    node: u32,
    #[prost(string, tag = "2")]
    reason: String,
}

#[derive(Message)]
struct KernelTiming {
    #[prost(uint32, tag = "1")]
    function: u32,
    #[prost(uint32, repeated, tag = "2")]
    grid: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    block: Vec<u32>,
    #[prost(uint64, tag = "4")]
    launches: u64,
    #[prost(uint64, tag = "5")]
    nanoseconds: u64,
    #[prost(uint64, tag = "6")]
    shortest: u64,
    #[prost(uint64, tag = "7")]
    longest: u64,
    #[prost(uint32, tag = "8")]
    registers: u32,
    #[prost(uint32, tag = "9")]
    local_bytes: u32,
    #[prost(uint32, tag = "10")]
    shared_bytes: u32,
    #[prost(double, tag = "11")]
    occupancy: f64,
}

#[derive(Message)]
struct Injection {
    #[prost(uint32, tag = "1")]
    number: u32,
    #[prost(uint32, tag = "2")]
    node: u32,
    #[prost(uint64, tag = "3")]
    launch: u64,
    #[prost(uint32, repeated, tag = "4")]
    block: Vec<u32>,
    #[prost(uint32, repeated, tag = "5")]
    thread: Vec<u32>,
    #[prost(string, tag = "6")]
    register: String,
    #[prost(uint32, tag = "7")]
    bit: u32,
    #[prost(string, tag = "8")]
    outcome: String,
    #[prost(string, tag = "9")]
    evidence: String,
}

impl Gpu {
    pub fn pack(gpu: &gpu::Gpu) -> Self {
        let gpu = gpu.clone();
        let kernel =
            |it: &gpu::Kernel| Kernel { function: it.function.0, launches: it.launches, profiled: it.profiled };
        let distribution = |it: gpu::Distribution| Distribution {
            node: column(&it.bins, |bin| bin.node.0),
            row: column(&it.bins, |bin| bin.row),
            column: column(&it.bins, |bin| bin.column),
            count: column(&it.bins, |bin| bin.count),
            name: it.name,
            description: it.description,
            rows: it.rows,
            columns: it.columns,
        };
        let observation = |gpu::Observation { name, node, register, ones, zeros, varying }| Observation {
            name,
            node: node.0,
            register,
            ones,
            zeros,
            varying,
        };
        let timing = |it: &gpu::KernelTiming| KernelTiming {
            function: it.function.0,
            grid: it.grid.into(),
            block: it.block.into(),
            launches: it.launches,
            nanoseconds: it.nanoseconds,
            shortest: it.shortest,
            longest: it.longest,
            registers: it.registers,
            local_bytes: it.local_bytes,
            shared_bytes: it.shared_bytes,
            occupancy: it.occupancy,
        };
        let injection = |it: gpu::Injection| Injection {
            number: it.number,
            node: it.node.0,
            launch: it.launch,
            block: it.block.into(),
            thread: it.thread.into(),
            register: it.register,
            bit: it.bit,
            outcome: it.outcome,
            evidence: it.evidence,
        };
        Self {
            study: gpu.study,
            level: gpu.level,
            executor: gpu.executor,
            kernels: column(&gpu.kernels, kernel),
            distributions: gpu.distributions.into_iter().map(distribution).collect(),
            observations: gpu.observations.into_iter().map(observation).collect(),
            uncounted: gpu.uncounted.into_iter().map(|(node, reason)| Uncounted { node: node.0, reason }).collect(),
            timings: column(&gpu.timings, timing),
            injections: gpu.injections.into_iter().map(injection).collect(),
        }
    }

    pub fn unpack(self, profile: &Profile) -> Result<gpu::Gpu, Defect> {
        let node = |index| reference("node", index, profile.nodes.len()).map(NodeId);
        let function = |index| reference("function", index, profile.functions.len()).map(FunctionId);
        let triple = |axes: Vec<u32>| <[u32; 3]>::try_from(axes).map_err(|_| Defect::Ragged("gpu"));
        check_sum("launches", &column(&self.kernels, |it| it.launches.max(it.profiled)))?;
        check_sum("timings", &column(&self.timings, |it| it.launches.max(it.nanoseconds)))?;
        Ok(gpu::Gpu {
            study: self.study,
            level: self.level,
            executor: self.executor,
            kernels: each(self.kernels, |it| {
                Ok(gpu::Kernel { function: function(it.function)?, launches: it.launches, profiled: it.profiled })
            })?,
            distributions: each(self.distributions, |it| {
                check_sum(&it.name, &it.count)?;
                let length = rows("gpu", &[it.node.len(), it.row.len(), it.column.len(), it.count.len()])?;
                let bins = each(0..length, |at| {
                    let row = reference("row", it.row[at], gpu::Distribution::LONGEST_SIDE)?;
                    let column = reference("column", it.column[at], gpu::Distribution::LONGEST_SIDE)?;
                    Ok(gpu::Bin { node: node(it.node[at])?, row, column, count: it.count[at] })
                })?;
                let Distribution { name, description, rows, columns, .. } = it;
                Ok(gpu::Distribution { name, description, rows, columns, bins })
            })?,
            observations: each(self.observations, |it| {
                let Observation { name, register, ones, zeros, varying, .. } = it;
                Ok(gpu::Observation { name, node: node(it.node)?, register, ones, zeros, varying })
            })?,
            uncounted: each(self.uncounted, |it| Ok((node(it.node)?, it.reason)))?,
            timings: each(self.timings, |it| {
                Ok(gpu::KernelTiming {
                    function: function(it.function)?,
                    grid: triple(it.grid)?,
                    block: triple(it.block)?,
                    launches: it.launches,
                    nanoseconds: it.nanoseconds,
                    shortest: it.shortest,
                    longest: it.longest,
                    registers: it.registers,
                    local_bytes: it.local_bytes,
                    shared_bytes: it.shared_bytes,
                    occupancy: it.occupancy,
                })
            })?,
            injections: each(self.injections, |it| {
                let Injection { number, launch, register, bit, outcome, evidence, .. } = it;
                let (node, block, thread) = (node(it.node)?, triple(it.block)?, triple(it.thread)?);
                Ok(gpu::Injection { number, node, launch, block, thread, register, bit, outcome, evidence })
            })?,
        })
    }
}

fn each<Row, Checked>(
    table: impl IntoIterator<Item = Row>,
    check: impl FnMut(Row) -> Result<Checked, Defect>,
) -> Result<Vec<Checked>, Defect> {
    table.into_iter().map(check).collect()
}
