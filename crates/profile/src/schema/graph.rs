//! The sections that the dependence graph adds: `variances` and `explanation`.

use std::collections::BTreeMap;

use prost::Message;

use super::stitching::Stitching;
use super::{column, reference, rows};
use crate::{
    Categories, Category, Cost, Criticality, Defect, Estimate, Extent, FunctionId, LocationId, Profile, Sampling,
    TopDown, UnitUse,
};

/// Far above any count, and far enough below the largest float that no sum of them overflows.
const LARGEST: f64 = 1e60;

#[derive(Message)]
pub(super) struct Variances {
    #[prost(message, repeated, tag = "1")]
    metrics: Vec<MetricVariances>,
}

#[derive(Message)]
struct MetricVariances {
    #[prost(uint32, tag = "1")]
    metric: u32,
    #[prost(double, tag = "2")]
    total: f64,
    #[prost(uint32, repeated, tag = "3")]
    function: Vec<u32>,
    #[prost(double, repeated, tag = "4")]
    self_variance: Vec<f64>,
}

#[derive(Message)]
pub(super) struct Explanation {
    #[prost(uint64, tag = "1")]
    instructions: u64,
    #[prost(uint64, tag = "2")]
    sampled_instructions: u64,
    #[prost(uint64, tag = "3")]
    windows: u64,
    #[prost(message, optional, tag = "4")]
    stitching: Option<Stitching>,
    #[prost(message, required, tag = "5")]
    whole: Breakdown,
    #[prost(btree_map = "uint32, message", tag = "6")]
    functions: BTreeMap<u32, Breakdown>,
    #[prost(message, required, tag = "7")]
    criticality: Criticalities,
    #[prost(btree_map = "string, message", tag = "8")]
    units: BTreeMap<String, Unit>,
    #[prost(message, repeated, tag = "9")]
    fixes: Vec<Fix>,
    #[prost(message, repeated, tag = "10")]
    fix_interactions: Vec<FixInteraction>,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct Cycles {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(double, tag = "2")]
    variance: f64,
}

#[derive(PartialEq, Message)]
pub(super) struct Breakdown {
    #[prost(message, required, tag = "1")]
    cycles: Cycles,
    #[prost(btree_map = "string, message", tag = "2")]
    topdown: BTreeMap<String, Cycles>,
    #[prost(uint32, repeated, tag = "3")]
    set: Vec<u32>,
    #[prost(double, repeated, tag = "4")]
    cost: Vec<f64>,
    #[prost(double, repeated, tag = "5")]
    cost_variance: Vec<f64>,
    #[prost(double, repeated, tag = "6")]
    interaction_variance: Vec<f64>,
}

#[derive(Message)]
struct Criticalities {
    #[prost(uint32, repeated, tag = "1")]
    location: Vec<u32>,
    #[prost(double, repeated, tag = "2")]
    executions: Vec<f64>,
    #[prost(double, repeated, tag = "3")]
    critical: Vec<f64>,
    #[prost(double, repeated, tag = "4")]
    local_slack: Vec<f64>,
    #[prost(double, repeated, tag = "5")]
    global_slack: Vec<f64>,
}

#[derive(PartialEq, Message)]
struct Unit {
    #[prost(double, tag = "1")]
    operations: f64,
    #[prost(double, tag = "2")]
    half_speed: f64,
}

#[derive(Message)]
struct Fix {
    #[prost(uint32, tag = "1")]
    location: u32,
    #[prost(string, tag = "2")]
    extent: String,
    #[prost(string, tag = "3")]
    category: String,
    #[prost(message, required, tag = "4")]
    saving: Cycles,
}

#[derive(Message)]
struct FixInteraction {
    #[prost(uint32, tag = "1")]
    first: u32,
    #[prost(uint32, tag = "2")]
    second: u32,
    #[prost(message, required, tag = "3")]
    cycles: Cycles,
}

fn signed(what: &'static str, value: f64) -> Result<f64, Defect> {
    (value.abs() <= LARGEST).then_some(value).ok_or(Defect::Value(what))
}

fn unsigned(what: &'static str, value: f64) -> Result<f64, Defect> {
    (0.0..=LARGEST).contains(&value).then_some(value).ok_or(Defect::Value(what))
}

impl From<Estimate> for Cycles {
    fn from(Estimate { value, variance }: Estimate) -> Self {
        Self { value, variance }
    }
}

impl Cycles {
    fn unpack(self) -> Result<Estimate, Defect> {
        Ok(Estimate { value: signed("number of cycles", self.value)?, variance: unsigned("variance", self.variance)? })
    }
}

fn function(index: u32, profile: &Profile) -> Result<FunctionId, Defect> {
    reference("function", index, profile.functions.len()).map(FunctionId)
}

fn location(index: u32, profile: &Profile) -> Result<LocationId, Defect> {
    reference("location", index, profile.locations.len()).map(LocationId)
}

impl Variances {
    pub fn pack(all: &BTreeMap<usize, crate::Variances>) -> Self {
        let pack = |(&metric, variances): (&usize, &crate::Variances)| MetricVariances {
            metric: metric as u32,
            total: variances.total,
            function: variances.functions.keys().map(|function| function.0).collect(),
            self_variance: variances.functions.values().copied().collect(),
        };
        Self { metrics: all.iter().map(pack).collect() }
    }

    pub fn unpack(&self, profile: &Profile) -> Result<BTreeMap<usize, crate::Variances>, Defect> {
        let unpack = |table: &MetricVariances| {
            let metric = reference("metric", table.metric, profile.metrics.len())? as usize;
            let functions = (0..rows("variances", &[table.function.len(), table.self_variance.len()])?)
                .map(|row| {
                    Ok((function(table.function[row], profile)?, unsigned("variance", table.self_variance[row])?))
                })
                .collect::<Result<_, Defect>>()?;
            Ok((metric, crate::Variances { total: unsigned("variance", table.total)?, functions }))
        };
        self.metrics.iter().map(unpack).collect()
    }
}

impl Breakdown {
    pub fn pack(breakdown: &crate::Breakdown) -> Self {
        let costs: Vec<_> = breakdown.costs.values().collect();
        Self {
            cycles: breakdown.cycles.into(),
            topdown: breakdown.topdown.iter().map(|(node, &cycles)| (node.name().to_owned(), cycles.into())).collect(),
            set: breakdown.costs.keys().map(|set| set.0.into()).collect(),
            cost: column(&costs, |cost| cost.cycles.value),
            cost_variance: column(&costs, |cost| cost.cycles.variance),
            interaction_variance: column(&costs, |cost| cost.interaction_variance),
        }
    }

    /// Top-Down nodes and categories that a later version added are skipped.
    pub fn unpack(&self) -> Result<crate::Breakdown, Defect> {
        let mut breakdown = crate::Breakdown { cycles: self.cycles.unpack()?, ..Default::default() };
        for (name, cycles) in &self.topdown {
            breakdown.topdown.extend(TopDown::named(name).zip(Some(cycles.unpack()?)));
        }
        let lengths = [self.set.len(), self.cost.len(), self.cost_variance.len(), self.interaction_variance.len()];
        for row in 0..rows("costs", &lengths)? {
            let cycles = Cycles { value: self.cost[row], variance: self.cost_variance[row] }.unpack()?;
            let interaction_variance = unsigned("variance", self.interaction_variance[row])?;
            if let Ok(bits @ 1..) = u8::try_from(self.set[row]) {
                breakdown.costs.insert(Categories(bits), Cost { cycles, interaction_variance });
            }
        }
        Ok(breakdown)
    }
}

impl Criticalities {
    fn pack(instructions: &BTreeMap<LocationId, Criticality>) -> Self {
        let sums: Vec<_> = instructions.values().collect();
        Self {
            location: instructions.keys().map(|location| location.0).collect(),
            executions: column(&sums, |sums| sums.executions),
            critical: column(&sums, |sums| sums.critical),
            local_slack: column(&sums, |sums| sums.local_slack),
            global_slack: column(&sums, |sums| sums.global_slack),
        }
    }

    fn unpack(&self, profile: &Profile) -> Result<BTreeMap<LocationId, Criticality>, Defect> {
        let Self { location: locations, executions, critical, local_slack, global_slack } = self;
        let lengths = [locations.len(), executions.len(), critical.len(), local_slack.len(), global_slack.len()];
        (0..rows("criticality", &lengths)?)
            .map(|row| {
                let sums = Criticality {
                    executions: unsigned("number of executions", executions[row])?,
                    critical: unsigned("number of executions", critical[row])?,
                    local_slack: unsigned("slack", local_slack[row])?,
                    global_slack: unsigned("slack", global_slack[row])?,
                };
                Ok((location(locations[row], profile)?, sums))
            })
            .collect()
    }
}

impl Fix {
    fn pack(fix: &crate::Fix) -> Self {
        let (extent, category) = (fix.extent.name().to_owned(), fix.category.name().to_owned());
        Self { location: fix.location.0, extent, category, saving: fix.saving.into() }
    }

    fn unpack(&self, profile: &Profile) -> Result<crate::Fix, Defect> {
        let mut extents = [Extent::Instruction, Extent::Line, Extent::Function].into_iter();
        Ok(crate::Fix {
            location: location(self.location, profile)?,
            extent: extents.find(|extent| extent.name() == self.extent).ok_or(Defect::Value("extent of a fix"))?,
            category: self.category.parse::<Category>().map_err(|_| Defect::Value("category"))?,
            saving: self.saving.unpack()?,
        })
    }
}

impl Explanation {
    pub fn pack(explanation: &crate::Explanation) -> Self {
        let Sampling { instructions, sampled_instructions, windows } = explanation.sampling;
        let unit = |&UnitUse { operations, half_speed }| Unit { operations, half_speed };
        let interaction = |(&(first, second), &cycles): (&(usize, usize), &Estimate)| FixInteraction {
            first: first as u32,
            second: second as u32,
            cycles: cycles.into(),
        };
        Self {
            instructions,
            sampled_instructions,
            windows,
            stitching: explanation.stitching.as_ref().map(Stitching::pack),
            whole: Breakdown::pack(&explanation.whole),
            functions: explanation.functions.iter().map(|(id, part)| (id.0, Breakdown::pack(part))).collect(),
            criticality: Criticalities::pack(&explanation.instructions),
            units: explanation.units.iter().map(|(name, work)| (name.clone(), unit(work))).collect(),
            fixes: column(&explanation.fixes, Fix::pack),
            fix_interactions: explanation.fix_interactions.iter().map(interaction).collect(),
        }
    }

    pub fn unpack(&self, profile: &Profile) -> Result<crate::Explanation, Defect> {
        let Self { instructions, sampled_instructions, windows, .. } = *self;
        let part = |(&index, part): (&u32, &Breakdown)| Ok((function(index, profile)?, part.unpack()?));
        let unit = |(name, unit): (&String, &Unit)| {
            let count = |value| unsigned("number of operations", value);
            Ok((name.clone(), UnitUse { operations: count(unit.operations)?, half_speed: count(unit.half_speed)? }))
        };
        let interaction = |pair: &FixInteraction| {
            let second = reference("fix", pair.second, self.fixes.len())? as usize;
            Ok(((reference("fix", pair.first, second)? as usize, second), pair.cycles.unpack()?))
        };
        Ok(crate::Explanation {
            sampling: Sampling { instructions, sampled_instructions, windows },
            stitching: self.stitching.as_ref().map(Stitching::unpack).transpose()?,
            whole: self.whole.unpack()?,
            functions: self.functions.iter().map(part).collect::<Result<_, Defect>>()?,
            instructions: self.criticality.unpack(profile)?,
            units: self.units.iter().map(unit).collect::<Result<_, Defect>>()?,
            fixes: self.fixes.iter().map(|fix| fix.unpack(profile)).collect::<Result<_, _>>()?,
            fix_interactions: self.fix_interactions.iter().map(interaction).collect::<Result<_, Defect>>()?,
        })
    }
}
