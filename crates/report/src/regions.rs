//! The totals of each region.

use serde::Serialize;
use whyslow_profile::{Estimate, Profile, Region, heap};

use crate::costs;
use crate::json::{Object, PerMetric, per_metric};
use crate::table::{Cell, Table};
use crate::text::{DIM, compact, counted, grouped, heat, percent, relative_margin};
use crate::views::footer;

pub(crate) const IN_A_SUMMARY: usize = 10;
/// Beside the chosen metric, with their headings.
const COLUMNS: [(&str, &str); 3] =
    [("instructions", "instructions"), ("l1d_misses", "l1d"), (heap::ALLOCATIONS, "allocs")];

fn margin(variance: f64) -> f64 {
    Estimate { value: 0.0, variance }.margin()
}

/// A table that ends in a blank line, or nothing.
pub(crate) fn text(profile: &Profile, metric: usize, limit: usize, colour: bool) -> String {
    let regions = profile.regions();
    if regions.is_empty() {
        return String::new();
    }
    let others = COLUMNS.iter().filter_map(|&(name, heading)| Some((profile.metric(name)?, heading)));
    let others: Vec<_> = others.filter(|&(other, _)| other != metric).collect();
    let headings = ["total", &profile.metrics()[metric].name, ""].into_iter().chain(others.iter().map(|it| it.1));
    let mut table = Table::new(headings.chain(["IPC", "entries"]).map(str::to_owned).collect(), "region");
    let whole = profile.total(metric);
    for Region { name, entries, totals, variances, .. } in regions.iter().take(limit) {
        let total = totals[metric];
        let mut numbers = vec![
            Cell(percent(total, whole), heat(total, whole)),
            Cell::plain(grouped(total)),
            Cell(relative_margin(margin(variances[metric]), total as f64).unwrap_or_default(), DIM),
        ];
        let briefly =
            |&(other, heading): &(usize, &str)| if heading == COLUMNS[0].1 { grouped } else { compact }(totals[other]);
        numbers.extend(others.iter().map(briefly).map(Cell::plain));
        numbers.push(Cell::plain(costs::ipc(profile, totals).map_or("-".to_owned(), |ipc| format!("{ipc:.2}"))));
        numbers.push(Cell::plain(compact(*entries)));
        table.push(numbers, vec![Cell::plain(*name)]);
    }
    let hidden = regions.len().saturating_sub(limit) as u64;
    let more = format!("Left out {}; `whyslow report --limit 0` shows all.", counted(hidden, "more region"));
    let notes =
        (hidden > 0).then_some(more).into_iter().chain(["`whyslow report --region NAME` shows one alone.".into()]);
    table.render(colour) + footer(&notes.collect::<Vec<_>>(), colour).trim_start() + "\n"
}

#[derive(Serialize)]
pub(crate) struct Json<'a> {
    name: &'a str,
    entries: u64,
    totals: PerMetric<'a, u64>,
    #[serde(skip_serializing_if = "Object::is_empty")]
    margins: PerMetric<'a, f64>,
}

pub(crate) fn json(profile: &Profile) -> Vec<Json<'_>> {
    let json = |Region { name, entries, totals, variances, .. }| {
        let margins = profile.metrics().iter().zip::<Vec<f64>>(variances).filter(|&(_, variance)| variance > 0.0);
        let margins = margins.map(|(metric, variance)| (metric.name.as_str(), margin(variance))).collect();
        Json { name, entries, totals: per_metric(profile, totals), margins }
    };
    profile.regions().into_iter().map(json).collect()
}
