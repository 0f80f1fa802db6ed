//! The figures of Kanev et al., beside the fleet's own.

use serde::Serialize;
use whyslow_profile::TopDown;

use crate::study::Study;

#[derive(Serialize)]
pub struct Comparison {
    pub key: &'static str,
    pub measure: &'static str,
    /// A fraction, if the fleet's is known.
    pub fleet: Option<f64>,
    /// The fleet's is from a model.
    pub modelled: bool,
    pub paper: &'static str,
}

pub fn compare(study: &Study) -> Vec<Comparison> {
    let (split, binaries, counters) = (&study.tax.fleet, &study.diversity.binaries, &study.counters);
    let growth = study.working_sets.iter().filter_map(|it| Some(it.growth?.a_year)).reduce(f64::max);
    let sampled = [
        ("tax", "Tax, in the paper's six categories", Some(split.paper_tax), "22 to 27%"),
        ("kernel", "Kernel, with its scheduler", Some(split.kernel), "about 20%"),
        ("scheduler", "Scheduler", Some(split.scheduler), "5%"),
        ("hottest_binary", "The hottest binary", Some(binaries.share_of(1)), "10%"),
        ("hottest_50_binaries", "The 50 hottest binaries", Some(binaries.share_of(50)), "60%"),
        ("working_set_growth", "Fastest growth of a working set, a year", growth, "27%"),
    ];
    let topdown = counters.topdown.measured.as_ref().or(counters.topdown.modelled.as_ref());
    let node = |node: TopDown| topdown?.all.shares.get(node.name()).copied();
    let slots = [
        ("frontend_bound", "Slots lost in the front end", node(TopDown::FrontendBound), "15 to 30%"),
        ("memory_bound", "Slots lost waiting for data", node(TopDown::MemoryBound), "50 to 60% of cycles"),
    ];
    let (smt, bandwidth) = (counters.smt.as_ref(), study.bandwidth.as_ref());
    let counted = [
        ("low_parallelism", "Cycles of 1 or 2 micro-ops", counters.parallelism.as_ref().map(|it| it.low), "72%"),
        ("wide_thread", "Cycles of 3 or more, by thread", smt.map(|it| 1.0 - it.thread.low), "28%"),
        ("wide_core", "Cycles of 3 or more, by core", smt.map(|it| 1.0 - it.core.low), "34%"),
        ("median_bandwidth", "Memory bandwidth, median", bandwidth.map(|it| it.median), "10%"),
        ("high_bandwidth", "Memory bandwidth, 95th percentile", bandwidth.map(|it| it.percentile_95), "31%"),
    ];
    let groups =
        [(&sampled[..], study.metric.modelled), (&slots, counters.topdown.measured.is_none()), (&counted, false)];
    let mut comparisons = Vec::new();
    for (rows, is_modelled) in groups {
        for &(key, measure, fleet, paper) in rows {
            comparisons.push(Comparison { key, measure, fleet, modelled: is_modelled && fleet.is_some(), paper });
        }
    }
    comparisons
}
