//! What the metrics' names mean: which belong together, and which add up to which.

use std::collections::BTreeSet;

use whyslow_profile::{Metric, MetricKind, TopDown, Unit};

use super::formula::Values;

pub(super) const MEMORY_BYTES: &str = "memory_bytes";
pub(super) const MEMORY_PEAK_BYTES: &str = "memory_peak_bytes";
pub(super) const CORE_HISTOGRAM: &str = "core_uops_";
const THREAD_HISTOGRAM: &str = "uops_";
const BINS: [&str; 5] = ["0", "1", "2", "3_or_4", "5_or_more"];
/// The names of a recorded profile's other metrics.
const SAMPLED: [&str; 3] = ["cpu", "samples", "cycles"];
/// A kind of core that had less of the time is not missed in a sum.
const NEGLIGIBLE: f64 = 0.02;

fn topdown(node: TopDown) -> String {
    format!("topdown_{}", node.name())
}

/// The sets whose members are read as shares of their sum, so that a part of one would mislead.
fn families() -> [Vec<String>; 3] {
    let histogram = |prefix: &str| BINS.map(|bin| format!("{prefix}{bin}")).into();
    [TopDown::TREE.map(|(node, _)| topdown(node)).into(), histogram(THREAD_HISTOGRAM), histogram(CORE_HISTOGRAM)]
}

/// Whether a file may define just these metrics.
pub(super) fn check(names: &BTreeSet<&str>) -> Result<(), String> {
    if let Some(taken) = SAMPLED.into_iter().find(|name| names.contains(name)) {
        return Err(format!("the samples have a metric `{taken}` already; call this one `counted_{taken}`"));
    }
    let is_defined = |name: &&String| names.contains(name.as_str());
    for family in families() {
        if let Some(present) = family.iter().find(is_defined)
            && let Some(absent) = family.iter().find(|name| !is_defined(name))
        {
            return Err(format!("`{present}` means nothing without `{absent}`; add that to [metrics]"));
        }
    }
    Ok(())
}

/// Drops the families that lack a member, and makes each pair of Top-Down's second level add up to its parent.
pub(super) fn completed(mut metrics: Values) -> Values {
    for family in families() {
        if !family.iter().all(|name| metrics.contains_key(name)) {
            metrics.retain(|name, _| !family.contains(name));
        }
    }
    for (parent, children) in TopDown::TREE {
        let [first, second] = children.map(topdown);
        let parts = (metrics.remove(&first), metrics.remove(&second));
        let Some(&whole) = metrics.get(&topdown(parent)) else { continue };
        let of_first = match parts {
            (Some(part), _) => part.min(whole),
            (None, Some(part)) => whole - part.min(whole),
            (None, None) => continue,
        };
        metrics.extend([(first, of_first), (second, whole - of_first)]);
    }
    metrics
}

/// The metrics of one kind of PMU.
pub(super) struct Part {
    pub metrics: Values,
    /// How long the target was on cores of this kind. It is 0 for a PMU outside the cores.
    pub nanoseconds: u64,
}

/// The sum over the PMUs. Top-Down's nodes are shares of one whole, so every kind of core must give each.
pub(super) fn summed(parts: &[Part]) -> Values {
    let mut sum = Values::new();
    for (name, value) in parts.iter().flat_map(|part| &part.metrics) {
        *sum.entry(name.clone()).or_default() += value;
    }
    let whole: f64 = parts.iter().map(|part| part.nanoseconds as f64).sum();
    for part in parts.iter().filter(|part| part.nanoseconds as f64 > NEGLIGIBLE * whole) {
        let is_of_all_cores = |name: &str| name.starts_with("topdown_") || name.starts_with("counted_");
        sum.retain(|name, _| !is_of_all_cores(name) || part.metrics.contains_key(name));
    }
    completed(sum)
}

pub(super) fn described(name: &str) -> Metric {
    let unit = if name.ends_with("_bytes") { Unit::Bytes } else { Unit::Count };
    Metric { unit, ..Metric::new(name, MetricKind::Measured) }
}
