//! Gives each node's cost its times. A timeline may be coarser than the tree, but the export must agree with the tree.

use whyslow_profile::{NodeId, Profile, Resolution, Timeline};

use super::Frames;
use crate::columns::apportion;

#[derive(Clone, Copy)]
pub struct Placed {
    /// The start of its slice.
    pub time: u64,
    pub lane: u32,
    pub node: NodeId,
    pub cost: u64,
}

/// `None` if the timeline says nothing of this metric.
pub fn place(profile: &Profile, frames: &Frames, timeline: &Timeline, metric: usize) -> Option<Vec<Placed>> {
    let column = timeline.metrics.iter().position(|&known| known == metric)?;
    let entries = timeline.slices.entries().filter(|entry| entry.weights[column] > 0);
    let mut entries: Vec<_> =
        entries.map(|it| Placed { time: it.time, lane: it.lane, node: it.key, cost: it.weights[column] }).collect();
    let costs = profile.self_costs(metric);
    let total = entries.iter().try_fold(0u64, |sum, entry| sum.checked_add(entry.cost)).filter(|&total| total > 0)?;
    if timeline.resolution == Resolution::Nodes && total == profile.total(metric) {
        return Some(entries);
    }
    let frame_of = |node: NodeId| frames.of_node[node.index()];
    entries.sort_by_key(|entry| frame_of(entry.node));
    let mut nodes: Vec<_> = profile.nodes().map(|(node, _)| node).filter(|node| costs[node.index()] > 0).collect();
    nodes.sort_by_key(|&node| frame_of(node));

    // Frames are numbered depth first, so the entries at and under one are together.
    let first_entry = |frame: u32| entries.partition_point(|entry| frame_of(entry.node) < frame);
    let mut nearest: Vec<(usize, usize)> = Vec::with_capacity(frames.list.len());
    for frame in &frames.list {
        let under =
            Some((first_entry(frame.subtree.start), first_entry(frame.subtree.end))).filter(|(start, end)| start < end);
        nearest.push(under.unwrap_or(frame.parent.map_or((0, entries.len()), |parent| nearest[parent as usize])));
    }

    let mut placed = Vec::new();
    for nodes in nodes.chunk_by(|&a, &b| frame_of(a) == frame_of(b)) {
        let frame = frame_of(nodes[0]);
        let mut own = &entries[first_entry(frame)..first_entry(frame + 1)];
        if own.is_empty() {
            // No sample fell in it, so it goes beside its nearest relative that had one.
            let (start, end) = nearest[frame as usize];
            own = std::slice::from_ref(&entries[start + frame as usize % (end - start)]);
        }
        let weights: Vec<_> = own.iter().map(|entry| entry.cost).collect();
        let shares = apportion(nodes.iter().map(|node| costs[node.index()]).sum(), &weights);
        let mut unplaced = nodes.iter().map(|&node| (node, costs[node.index()])).peekable();
        for (&entry, mut share) in own.iter().zip(shares) {
            while let Some((node, left)) = unplaced.peek_mut().filter(|_| share > 0) {
                let cost = share.min(*left);
                placed.push(Placed { node: *node, cost, ..entry });
                (*left, share) = (*left - cost, share - cost);
                unplaced.next_if(|&(_, left)| left == 0);
            }
        }
    }
    Some(placed).filter(|placed| !placed.is_empty())
}
