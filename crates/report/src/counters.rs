//! The readings of hardware counters in a recorded profile, which mean something only as shares of each other.

use whyslow_profile::{COUNTERS_NODE, FunctionId, MetricKind, Profile, TopDown};

use crate::explain::node_name;
use crate::text::ratio;

const TOPDOWN: &str = "topdown_";
const HISTOGRAMS: [(&str, &str); 2] = [("uops_", "thread"), ("core_uops_", "core")];
const BINS: [&str; 5] = ["0", "1", "2", "3_or_4", "5_or_more"];

/// What takes the place of some metrics' totals.
#[derive(Default)]
pub(crate) struct Shares {
    pub lines: Vec<String>,
    /// The metrics that the lines stand for.
    pub metrics: Vec<String>,
}

impl Shares {
    pub fn of(profile: &Profile) -> Self {
        let mut shares = Self::default();
        let topdown = |node: TopDown| format!("{TOPDOWN}{}", node.name());
        if let Some(parents) = shares.take(profile, TopDown::TREE.map(|(parent, _)| topdown(parent))) {
            let whole = parents.iter().sum();
            let part = |node, cycles| format!("{} {}", rounded(cycles, whole), node_name(node));
            shares.lines.push("Top-Down, as measured:".to_owned());
            for ((parent, nodes), cycles) in TopDown::TREE.into_iter().zip(parents) {
                let children = shares.take(profile, nodes.map(topdown));
                let children = children.map(|it| format!(" ({}, {})", part(nodes[0], it[0]), part(nodes[1], it[1])));
                shares.lines.push(format!(
                    "{:>4} {}{}",
                    rounded(cycles, whole),
                    node_name(parent),
                    children.unwrap_or_default()
                ));
            }
        }
        for (prefix, of) in HISTOGRAMS {
            let Some(cycles) = shares.take(profile, BINS.map(|bin| format!("{prefix}{bin}"))) else { continue };
            let whole = cycles.iter().sum();
            let [none, one, two, few, many] = cycles.map(|part| rounded(part, whole));
            shares.lines.push(format!(
                "Micro-ops a cycle, per {of}: 0 in {none}, 1 in {one}, 2 in {two}, 3-4 in {few}, more in {many}"
            ));
        }
        shares
    }

    /// The totals of these metrics, if all were measured.
    fn take<const N: usize>(&mut self, profile: &Profile, names: [String; N]) -> Option<[f64; N]> {
        let measured = |name| profile.metric(name).filter(|&it| profile.metrics()[it].kind == MetricKind::Measured);
        let totals: Option<Vec<_>> = names.iter().map(|name| Some(profile.total(measured(name)?) as f64)).collect();
        let totals = totals?.try_into().ok()?;
        self.metrics.extend(names);
        Some(totals)
    }
}

fn rounded(part: f64, whole: f64) -> String {
    if whole > 0.0 { format!("{:.0}%", 100.0 * part / whole) } else { "-".to_owned() }
}

/// What makes the total of another reading meaningful.
pub(crate) fn rate(profile: &Profile, metric: &str, count: u64) -> Option<String> {
    let over = |name| ratio(count, profile.total(profile.metric(name)?));
    match metric {
        "counted_instructions" => Some(format!("{:.2} per cycle (IPC)", over("counted_cycles")?)),
        _ if metric.ends_with("_stall_cycles") => Some(format!("{:.0}% of cycles", 100.0 * over("counted_cycles")?)),
        _ => None,
    }
}

/// Whether a row is only the holder of the readings, and has none of the cost that a table is about.
pub(crate) fn is_empty_holder(profile: &Profile, function: FunctionId, cost: u64) -> bool {
    cost == 0 && profile.function_name(function) == COUNTERS_NODE
}

#[cfg(test)]
mod tests {
    use whyslow_profile::{Location, Metric, ProfileBuilder, StringId};

    use super::*;
    use crate::{Options, View, write_text};

    fn report(readings: &[(&str, u64)], view: View) -> String {
        let names = ["cpu"].into_iter().chain(readings.iter().map(|&(name, _)| name));
        let mut builder = ProfileBuilder::new(names.map(|name| Metric::new(name, MetricKind::Measured)).collect());
        let of_code = [7].into_iter().chain(readings.iter().map(|_| 0));
        let of_counters = [0].into_iter().chain(readings.iter().map(|&(_, value)| value));
        for (name, costs) in [("main", of_code.collect::<Vec<_>>()), (COUNTERS_NODE, of_counters.collect())] {
            let function = builder.function(name, "", "");
            let location =
                builder.location(Location { function, file: StringId::EMPTY, line: 0, address: 0, inlined: false });
            let node = builder.node(None, location);
            builder.add(node, &costs);
        }
        let options =
            Options { view, metric: 0, is_metric_chosen: false, limit: None, source_directory: None, colour: false };
        let mut text = Vec::new();
        write_text(&builder.finish(), &options, &mut text).unwrap();
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn readings_are_shown_as_shares_and_not_as_a_function() {
        let readings = [
            ("counted_cycles", 400),
            ("counted_instructions", 500),
            ("backend_stall_cycles", 100),
            ("topdown_retiring", 50),
            ("topdown_bad_speculation", 10),
            ("topdown_frontend_bound", 40),
            ("topdown_backend_bound", 100),
            ("topdown_memory_bound", 70),
            ("topdown_core_bound", 30),
            ("uops_0", 200),
            ("uops_1", 80),
            ("uops_2", 60),
            ("uops_3_or_4", 40),
            ("uops_5_or_more", 20),
        ];
        let expected = "
  counted_instructions  500  measured  1.25 per cycle (IPC)
  backend_stall_cycles  100  measured  25% of cycles
  Top-Down, as measured:
   25% retiring
    5% bad speculation
   20% front-end bound
   50% back-end bound (35% memory bound, 15% core bound)
  Micro-ops a cycle, per thread: 0 in 50%, 1 in 20%, 2 in 15%, 3-4 in 10%, more in 5%
";
        for view in [View::Functions, View::Lines, View::Stacks] {
            let text = report(&readings, view);
            assert!(text.contains(expected) && text.contains("main") && !text.contains(COUNTERS_NODE), "{text}");
        }
    }

    #[test]
    fn a_part_of_a_set_stays_a_plain_total() {
        let text = report(&[("topdown_retiring", 50), ("topdown_memory_bound", 5), ("uops_0", 9)], View::Functions);
        assert!(
            !text.contains("Top-Down") && text.contains("topdown_memory_bound") && text.contains("uops_0"),
            "{text}"
        );
    }
}
