//! A flame graph of two profiles, coloured by what changed.

use std::io::{self, Write};

use whyslow_profile::NodeId;
use whyslow_profile::diff::Change;

use super::{Comparison, describe, is_noise, relative, signed};
use crate::flame::{Graph, Look};
use crate::text::{grouped, ratio};

const UNCHANGED: [u8; 3] = [232, 230, 226];
const GROWN: [u8; 3] = [240, 98, 84];
const SHRUNK: [u8; 3] = [92, 156, 230];

pub(super) fn write(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    let Comparison { diff, metric, .. } = *comparison;
    let (tree, unit, total) = (diff.stacks(metric), comparison.name(metric), diff.totals[metric]);
    // The larger of its two costs gives room to a frame that is new, and to one that is gone.
    let widths = tree.self_costs(0).iter().zip(tree.self_costs(1)).map(|(&old, &new)| old.max(new)).collect();
    let (old, new) = (tree.subtree_costs(0), tree.subtree_costs(1));
    let look = |node: Option<NodeId>| {
        let change = node.map_or(total, |node| Change::exact(old[node.index()], new[node.index()]));
        Look { cost: in_words(change, unit), fill: fill(change) }
    };
    let noise = if is_noise(total) { ", inside the sampling interval" } else { "" };
    let graph = Graph {
        tree: &tree,
        widths,
        title: format!("{} → {}", describe(diff.old), describe(diff.new)),
        caption: format!("{}{noise}. Red grew and blue shrank; width is the larger cost.", in_words(total, unit)),
    };
    graph.write(|node, _| look(node), out)
}

fn in_words(change: Change, unit: &str) -> String {
    let share = Some(relative(change)).filter(|share| !share.is_empty()).map(|share| format!(", {share}"));
    let (old, new, growth) = (grouped(change.old), grouped(change.new), signed(change.growth()));
    format!("{old} → {new} {unit} ({growth}{})", share.unwrap_or_default())
}

fn fill(change: Change) -> [u8; 3] {
    // The root makes a change of a few percent visible.
    let depth = ratio(change.growth().unsigned_abs(), change.old.max(change.new)).unwrap_or(0.0).sqrt();
    let full = if change.growth() > 0 { GROWN } else { SHRUNK };
    [0, 1, 2].map(|part| (f64::from(UNCHANGED[part]) * (1.0 - depth) + f64::from(full[part]) * depth).round() as u8)
}
