//! How each metric was obtained. pprof has no field for that, so it goes in comments: `whyslow modelled: cycles misses`.

use whyslow_profile::{Metric, MetricKind};

/// From the most exact to the least. A metric that no comment names is measured.
const KINDS: [MetricKind; 3] = [MetricKind::Counted, MetricKind::Estimated, MetricKind::Modelled];

fn opening(kind: MetricKind) -> String {
    format!("whyslow {}: ", kind.name())
}

pub fn comments(metrics: &[Metric]) -> impl Iterator<Item = String> {
    KINDS.into_iter().filter_map(move |kind| {
        let names: Vec<_> = metrics.iter().filter(|metric| metric.kind == kind).map(|it| it.name.as_str()).collect();
        (!names.is_empty()).then(|| opening(kind) + &names.join(" "))
    })
}

/// Marks the metrics that `comment` names. False if it is about something else.
///
/// pprof keeps the comments of all the profiles that it merges, so the least exact kind wins.
pub fn apply<'a>(comment: &str, metrics: impl Iterator<Item = &'a mut Metric>) -> bool {
    let named = KINDS.into_iter().find_map(|kind| Some((kind, comment.strip_prefix(&opening(kind))?)));
    let Some((kind, names)) = named else { return false };
    let rank = |kind| KINDS.iter().position(|&it| it == kind);
    let names: rustc_hash::FxHashSet<_> = names.split(' ').take(crate::limits::EVENTS).collect();
    for metric in metrics.filter(|metric| names.contains(metric.name.as_str()) && rank(metric.kind) < rank(kind)) {
        metric.kind = kind;
    }
    true
}
