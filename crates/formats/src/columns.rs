//! Turns a source's events, with their free names and signed values, into metrics.

use rustc_hash::FxHashSet;
use whyslow_profile::{Metric, MetricKind, NodeId, Unit};

use crate::error::Cause;

const LONGEST_NAME: usize = 100;

pub struct Column {
    /// Its name need be neither legal nor unique.
    pub metric: Metric,
    /// By node. It may end early.
    pub costs: Vec<i64>,
    /// The sum of the magnitudes of all that was added, which bounds every other sum.
    volume: u128,
}

impl Column {
    /// `original` is the source's name for it, which `--metric` also accepts.
    pub fn new(name: &str, original: &str, kind: MetricKind, unit: Unit) -> Self {
        let metric = Metric { name: name.to_owned(), kind, unit, description: original.to_owned() };
        Self { metric, costs: Vec::new(), volume: 0 }
    }

    #[inline]
    pub fn add(&mut self, node: NodeId, cost: i128) -> Result<(), Cause> {
        self.add_at(node.index(), cost)
    }

    /// Adds each of `other`'s costs, `factor` times.
    pub fn add_all(&mut self, other: &Self, factor: i128) -> Result<(), Cause> {
        let mut costs = other.costs.iter().enumerate();
        costs.try_for_each(|(node, &cost)| self.add_at(node, factor.saturating_mul(cost.into())))
    }

    #[inline]
    pub fn add_at(&mut self, index: usize, cost: i128) -> Result<(), Cause> {
        self.volume += cost.unsigned_abs();
        if self.volume > i64::MAX as u128 {
            return Err(Cause::Overflow(self.metric.name.clone()));
        }
        if cost != 0 {
            if self.costs.len() <= index {
                self.costs.resize(index + 1, 0);
            }
            self.costs[index] += cost as i64;
        }
        Ok(())
    }
}

/// Costs cannot be negative, so a column that has such values becomes its net total, its increases and its decreases.
pub fn into_metrics(columns: Vec<Column>, warnings: &mut Vec<String>) -> Result<Vec<(Metric, Vec<u64>)>, Cause> {
    let mut taken = FxHashSet::default();
    let mut metrics = Vec::new();
    for Column { metric, costs, .. } in columns {
        let mut named = |suffix: &str| unique(legal(&metric.name) + suffix, &mut taken);
        if costs.iter().all(|&cost| cost >= 0) {
            metrics.push((Metric { name: named(""), ..metric }, costs.into_iter().map(i64::unsigned_abs).collect()));
            continue;
        }
        let (name, up, down) = (named(""), named("_increase"), named("_decrease"));
        let part = |sign: i64| costs.iter().map(|cost| (sign * cost).max(0).unsigned_abs()).collect::<Vec<_>>();
        let (increases, decreases) = (part(1), part(-1));
        let (increase, decrease) = (increases.iter().sum::<u64>(), decreases.iter().sum::<u64>());
        let net = increase.checked_sub(decrease).map(|net| apportion(net, &increases));
        let of_net =
            net.as_ref().map_or(String::new(), |_| format!(", and {name} spreads the total over the increases"));
        let total = increase as i64 - decrease as i64;
        warnings.push(format!("{name} has negative values and totals {total}: {up} and {down} are exact{of_net}"));
        let described =
            |name, what| Metric { name, description: format!("{what} of {}", metric.description), ..metric };
        metrics.extend(net.map(|net| (Metric { name, kind: MetricKind::Estimated, ..metric.clone() }, net)));
        metrics.push((described(up, "positive values"), increases));
        metrics.push((described(down, "negative values"), decreases));
    }
    if metrics.is_empty() { Err(Cause::Malformed("it has named no event".to_owned())) } else { Ok(metrics) }
}

/// Divides `amount` in proportion to `weights`, exactly. If they are all zero, so is the result.
pub fn apportion(amount: u64, weights: &[u64]) -> Vec<u64> {
    let whole = weights.iter().map(|&weight| u128::from(weight)).sum::<u128>().max(1);
    let (mut weight_so_far, mut given) = (0, 0);
    let share = |&weight: &u64| {
        weight_so_far += u128::from(weight);
        let due = (u128::from(amount) * weight_so_far / whole) as u64;
        due - std::mem::replace(&mut given, due)
    };
    weights.iter().map(share).collect()
}

/// `Time_10ns` for `Time_(10ns)`
fn legal(name: &str) -> String {
    let words: Vec<_> =
        name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let prefix = (!words.first().is_some_and(|word| word.as_bytes()[0].is_ascii_alphabetic())).then_some("event");
    let mut name = prefix.into_iter().chain(words).collect::<Vec<_>>().join("_");
    name.truncate(LONGEST_NAME);
    name
}

fn unique(name: String, taken: &mut FxHashSet<String>) -> String {
    let mut candidate = name.clone();
    for number in 2.. {
        if taken.insert(candidate.clone()) {
            break;
        }
        candidate = format!("{name}_{number}");
    }
    candidate
}
