//! The totals of one program on many machines. These types are also the messages of the section `sweep`.

use std::collections::BTreeMap;

use prost::Message;

use crate::{Defect, Profile};

/// The measure that is cycles over the clock.
pub const TIME: &str = "time";

/// What `whyslow sweep` found. The rest of its profile is that of one point.
#[derive(Clone, PartialEq, Message)]
pub struct Sweep {
    /// What was varied.
    #[prost(message, repeated, tag = "1")]
    pub parameters: Vec<Parameter>,
    /// Those that any point has.
    #[prost(message, repeated, tag = "2")]
    pub metrics: Vec<Column>,
    /// In the grid's order, in which the last parameter changes fastest.
    #[prost(message, repeated, tag = "3")]
    pub points: Vec<Point>,
    /// Present if the points are a random sample of the grid.
    #[prost(uint64, optional, tag = "4")]
    pub seed: Option<u64>,
    /// What the points' costs come from.
    #[prost(string, optional, tag = "5")]
    pub cost_formula: Option<String>,
    /// What points are ranked by, if the user chose: a metric or [`TIME`].
    #[prost(string, optional, tag = "6")]
    pub measure: Option<String>,
    /// The point that the profile is of.
    #[prost(uint32, tag = "7")]
    pub profiled: u32,
    /// What the user should know before trusting the numbers.
    #[prost(string, repeated, tag = "8")]
    pub warnings: Vec<String>,
}

/// One dimension of the grid.
#[derive(Clone, PartialEq, Message)]
pub struct Parameter {
    /// As the user wrote it.
    #[prost(string, tag = "1")]
    pub key: String,
    /// Likewise.
    #[prost(string, repeated, tag = "2")]
    pub values: Vec<String>,
}

/// A metric of the points.
#[derive(Clone, PartialEq, Message)]
pub struct Column {
    /// Such as `cycles`.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The name of a [`MetricKind`](crate::MetricKind).
    #[prost(string, tag = "2")]
    pub kind: String,
}

/// One machine. With neither totals nor a failure, it has not run yet.
#[derive(Clone, PartialEq, Message)]
pub struct Point {
    /// For each parameter, the index of its value.
    #[prost(uint32, repeated, tag = "1")]
    pub choices: Vec<u32>,
    /// The options with which `whyslow run` uses this machine.
    #[prost(string, repeated, tag = "2")]
    pub options: Vec<String>,
    /// A hash of all that decides its totals.
    #[prost(fixed64, tag = "3")]
    pub fingerprint: u64,
    /// 0 if its description is not valid.
    #[prost(uint64, tag = "4")]
    pub clock_hz: u64,
    /// By metric.
    #[prost(btree_map = "string, uint64", tag = "5")]
    pub totals: BTreeMap<String, u64>,
    /// Half the 95% interval of its cycles, or 0 if they are not estimated.
    #[prost(double, tag = "6")]
    pub margin: f64,
    /// The value of the formula.
    #[prost(double, optional, tag = "7")]
    pub cost: Option<f64>,
    /// Why it has no totals.
    #[prost(string, optional, tag = "8")]
    pub failure: Option<String>,
}

impl Point {
    /// The total of a metric, or for [`TIME`] seconds.
    pub fn measure(&self, name: &str) -> Option<f64> {
        if name == TIME {
            return self.measure("cycles").filter(|_| self.clock_hz > 0).map(|cycles| cycles / self.clock_hz as f64);
        }
        self.totals.get(name).map(|&total| total as f64)
    }
}

impl Sweep {
    /// Each parameter's key and its value at `point`.
    pub fn values<'a>(&'a self, point: &'a Point) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.parameters.iter().zip(&point.choices).map(|(it, &choice)| (&*it.key, &*it.values[choice as usize]))
    }

    pub(crate) fn checked(self) -> Result<Self, Defect> {
        let is_sound = |point: &Point| {
            let mut choices = point.choices.iter().zip(&self.parameters);
            point.choices.len() == self.parameters.len()
                && choices.all(|(&choice, parameter)| (choice as usize) < parameter.values.len())
                && point.cost.into_iter().chain([point.margin]).all(f64::is_finite)
        };
        let is_whole = (self.profiled as usize) < self.points.len() && self.points.iter().all(is_sound);
        is_whole.then_some(self).ok_or(Defect::Value("sweep"))
    }
}

impl Profile {
    /// Present if this is the profile of one point of a sweep.
    pub fn sweep(&self) -> Option<&Sweep> {
        self.sweep.as_ref()
    }

    /// Makes it so.
    pub fn set_sweep(&mut self, sweep: Sweep) {
        self.sweep = Some(sweep.checked().expect("the sweep is sound"));
    }
}
