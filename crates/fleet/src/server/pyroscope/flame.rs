//! A profile as Pyroscope's flame graph: a list of bars for each depth.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use whyslow_profile::{NodeId, Profile};

use super::messages::{FlameGraph, Level};

#[derive(Clone, Copy)]
struct Bar<'a> {
    /// The root has none, and neither has a bar for callees that were left out.
    node: Option<NodeId>,
    name: &'a str,
    start: u64,
    width: u64,
    own: u64,
}

/// Keeps the `most` widest nodes of the first metric. Under each, the rest become one bar named `other`.
pub fn flame_graph(profile: &Profile, most: usize) -> FlameGraph {
    let (widths, costs, total) = (profile.subtree_costs(0), profile.self_costs(0), profile.total(0));
    let name = |node| profile.function_name(profile.location_of(node).function);
    let mut kept: Vec<_> = profile.nodes().map(|(id, _)| id).filter(|id| widths[id.index()] > 0).collect();
    if kept.len() > most {
        // A caller is at least as wide as its callee and has a lower id, so it is kept first.
        kept.select_nth_unstable_by_key(most, |id| (Reverse(widths[id.index()]), id.index()));
        kept.truncate(most);
    }
    kept.sort_by_key(|&id| name(id));
    let mut callees: FxHashMap<Option<NodeId>, Vec<NodeId>> = FxHashMap::default();
    kept.into_iter().for_each(|id| callees.entry(profile.node(id).parent).or_default().push(id));

    let mut graph = FlameGraph { total: total as i64, ..FlameGraph::default() };
    let mut indices = FxHashMap::default();
    let mut bars = vec![Bar { node: None, name: "total", start: 0, width: total, own: 0 }];
    while !bars.is_empty() {
        let (mut values, mut below, mut end) = (Vec::new(), Vec::new(), 0);
        for bar in bars {
            let index = *indices.entry(bar.name).or_insert_with(|| {
                graph.names.push(bar.name.to_owned());
                graph.names.len() as u64 - 1
            });
            values.extend([bar.start - end, bar.width, bar.own, index].map(u64::cast_signed));
            graph.max_self = graph.max_self.max(bar.own as i64);
            end = bar.start + bar.width;

            // The root comes first and takes the entry for no node.
            let mut start = bar.start + bar.own;
            for id in callees.remove(&bar.node).unwrap_or_default() {
                let width = widths[id.index()];
                below.push(Bar { node: Some(id), name: name(id), start, width, own: costs[id.index()] });
                start += width;
            }
            below.extend((start < end).then(|| Bar {
                node: None,
                name: "other",
                start,
                width: end - start,
                own: end - start,
            }));
        }
        graph.levels.push(Level { values });
        bars = below;
    }
    graph
}
