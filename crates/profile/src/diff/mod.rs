//! What changed between two profiles.
//!
//! Addresses mean nothing across a rebuild, so functions are paired by name, then by where they are from, and code that
//! has no name by its instructions and callers.

mod code;
mod gate;
mod pairing;
mod regions;
mod stacks;
mod warnings;

pub use gate::{BadThreshold, Threshold, Verdict};
pub use regions::{Limit, RegionChange};
pub use warnings::Warning;

use self::pairing::Pairing;
use crate::{Error, Estimate, Metric, Profile, Unit};

/// One number, before and after.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Change {
    /// In the old profile.
    pub old: u64,
    /// In the new profile.
    pub new: u64,
    /// Of the difference, if either number is an estimate.
    variance: f64,
}

impl Change {
    /// A change without sampling error.
    pub fn exact(old: u64, new: u64) -> Self {
        Self { old, new, variance: 0.0 }
    }

    /// New less old. Totals are below 2⁶³, so it fits.
    pub fn growth(self) -> i64 {
        self.new.wrapping_sub(self.old) as i64
    }

    /// The half-width of the growth's 95% interval.
    pub fn margin(self) -> f64 {
        Estimate { value: 0.0, variance: self.variance }.margin()
    }

    /// Whether there is more growth or shrinkage than sampling would explain.
    pub fn is_significant(self) -> bool {
        Estimate { value: self.growth() as f64, variance: self.variance }.is_significant()
    }
}

/// A function with all its clones and inlined copies, in both profiles.
#[derive(Clone, Debug)]
pub struct FunctionChange<'a> {
    /// Without hashes and clone suffixes. It is the new name if there are two.
    pub name: String,
    /// The old profile's name for it, if that is another.
    pub old_name: Option<String>,
    /// The executable or library, in the newest profile that has it.
    pub module: &'a str,
    /// The source file likewise, or empty.
    pub file: &'a str,
    /// Which profiles it ran in.
    pub presence: Presence,
    /// Its self costs, by the position of their metric in [`Diff::metrics`].
    pub own: Vec<Change>,
    /// Its costs with those of its callees. These have no intervals.
    pub total: Vec<Change>,
}

/// Which of two profiles a function ran in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Presence {
    Both,
    OnlyOld,
    OnlyNew,
}

/// Two profiles side by side.
pub struct Diff<'a> {
    /// The baseline.
    pub old: &'a Profile,
    /// What is compared with it.
    pub new: &'a Profile,
    /// The metrics that both have, as the new one describes them. There is at least one.
    pub metrics: Vec<&'a Metric>,
    /// By metric.
    pub totals: Vec<Change>,
    /// Every function of either profile, in no particular order. Their self costs add up to the totals.
    pub functions: Vec<FunctionChange<'a>>,
    /// Every region of either profile, in the new one's order.
    pub regions: Vec<RegionChange>,
    /// Each metric's index in the old and the new profile.
    columns: Vec<[usize; 2]>,
    /// For each side and function, its position in `functions`.
    rows: [Vec<usize>; 2],
}

impl<'a> Diff<'a> {
    /// Compares two profiles, which must have a metric in common.
    pub fn new(old: &'a Profile, new: &'a Profile) -> Result<Self, Error> {
        let in_both = |(index, metric): (usize, &'a Metric)| Some((metric, [old.counterpart(metric)?, index]));
        let (metrics, columns): (Vec<_>, Vec<_>) = new.metrics.iter().enumerate().filter_map(in_both).unzip();
        if metrics.is_empty() {
            return Err(Error::NoCommonMetric { old: old.metric_names(), new: new.metric_names() });
        }
        let variance = |profile: &Profile, metric| profile.variances(metric).map_or(0.0, |variances| variances.total);
        let total = |&[before, after]: &[usize; 2]| Change {
            old: old.total(before),
            new: new.total(after),
            variance: variance(old, before) + variance(new, after),
        };
        let Pairing { rows, functions } = Pairing::new([old, new], metrics.len());
        let (totals, regions) = (columns.iter().map(total).collect(), regions::pair([old, new], &columns));
        let mut diff = Self { old, new, metrics, totals, functions, regions, columns, rows };
        diff.add_costs(0, |change| &mut change.old);
        diff.add_costs(1, |change| &mut change.new);
        Ok(diff)
    }

    fn add_costs(&mut self, side: usize, field: fn(&mut Change) -> &mut u64) {
        let (profile, rows) = ([self.old, self.new][side], &self.rows[side]);
        let gathered = profile.gather(|location| rows[location.function.index()], |_| true);
        for (metric, column) in self.columns.iter().map(|columns| columns[side]).enumerate() {
            for row in &gathered {
                *field(&mut self.functions[row.key].own[metric]) = row.own[column];
                *field(&mut self.functions[row.key].total[metric]) = row.total[column];
            }
            for (function, variance) in profile.variances(column).into_iter().flat_map(|all| &all.functions) {
                self.functions[rows[function.index()]].own[metric].variance += variance;
            }
        }
    }

    /// For the old profile and the new, the position in [`Self::functions`] of each of its functions.
    pub fn pairing(&self) -> [&[usize]; 2] {
        [&self.rows[0], &self.rows[1]]
    }

    /// The position in [`Self::metrics`] of the one that [`Metric::find`] finds in either profile.
    pub fn metric(&self, name: &str) -> Result<usize, Error> {
        let found = [self.old, self.new].map(|profile| Metric::find(profile.metrics.iter(), name));
        let shared = |side: usize| self.columns.iter().position(|columns| Some(columns[side]) == found[side]);
        shared(1).or_else(|| shared(0)).ok_or_else(|| Error::UnsharedMetric {
            name: name.to_owned(),
            lacking: match found.map(|metric| metric.is_some()) {
                [true, _] => "the new profile has no",
                [_, true] => "the old profile has no",
                _ => "neither profile has a",
            },
            shared: self.metrics.iter().map(|metric| metric.name.as_str()).collect::<Vec<_>>().join(", "),
        })
    }
}

impl Profile {
    fn metric_names(&self) -> String {
        let name = |metric: &Metric| match metric.unit {
            Unit::Count => metric.name.clone(),
            unit => format!("{} in {}", metric.name, unit.name()),
        };
        self.metrics.iter().map(name).collect::<Vec<_>>().join(", ")
    }

    /// The metric with the same name and unit as another profile's.
    fn counterpart(&self, metric: &Metric) -> Option<usize> {
        self.metric(&metric.name).filter(|&own| self.metrics[own].unit == metric.unit)
    }
}
