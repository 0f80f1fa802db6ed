//! Lays the stacks of two profiles over each other.

use std::collections::BTreeMap;

use super::Diff;
use crate::{Location, LocationId, Metric, NodeId, Profile, ProfileBuilder, StringId};

/// The most frames in a row that one side may have between two that both have.
const LONGEST_DETOUR: usize = 4;
/// A frame that costs this many times more on one side counts as being only there.
const LOPSIDED: u64 = 8;

impl Diff<'_> {
    /// The stacks of both profiles in one tree, whose two metrics are the old and the new values of `metric`.
    ///
    /// A frame is one node whether it was inlined or called, and so is a function with its clones. If only one side has
    /// a frame between two others, as after a call became a tail call, its callees move up to meet their counterparts.
    /// A location's address is the position of its function in [`Self::functions`].
    pub fn stacks(&self, metric: usize) -> Profile {
        let (mut tree, locations) = self.empty_tree(metric);
        for (side, profile) in [self.old, self.new].into_iter().enumerate() {
            let row = |node: NodeId| self.rows[side][profile.location_of(node).function.index()];
            let mut merged: Vec<NodeId> = Vec::with_capacity(profile.nodes.len());
            for ((id, node), &cost) in profile.nodes().zip(profile.self_costs(self.columns[metric][side])) {
                merged.push(match node.parent {
                    Some(parent) if row(parent) == row(id) => merged[parent.index()],
                    parent => tree.node(parent.map(|parent| merged[parent.index()]), locations[row(id)]),
                });
                tree.add(merged[id.index()], &if side == 0 { [cost, 0] } else { [0, cost] });
            }
        }
        Overlay::new(&tree.finish()).align(self.empty_tree(metric).0)
    }

    /// With a location for each function. Every call gives the same ids.
    fn empty_tree(&self, metric: usize) -> (ProfileBuilder, Vec<LocationId>) {
        let mut tree =
            ProfileBuilder::new(["old", "new"].map(|name| Metric::new(name, self.metrics[metric].kind)).into());
        let mut locations = Vec::with_capacity(self.functions.len());
        // Two pieces of code without names may share all three strings, so each also gets an address.
        for (change, address) in self.functions.iter().zip(0..) {
            let function = tree.function(&change.name, change.module, change.file);
            locations.push(tree.location(Location {
                function,
                file: StringId::EMPTY,
                line: 0,
                address,
                inlined: false,
            }));
        }
        (tree, locations)
    }
}

/// A tree in which only equal paths have been joined.
struct Overlay<'a> {
    tree: &'a Profile,
    children: Vec<Vec<NodeId>>,
    /// By side and node.
    subtree_costs: [Vec<u64>; 2],
}

/// The nodes that will become the children of one node.
type Siblings = BTreeMap<LocationId, Vec<NodeId>>;

impl<'a> Overlay<'a> {
    fn new(tree: &'a Profile) -> Self {
        let mut children = vec![Vec::new(); tree.nodes.len()];
        for (id, parent) in tree.nodes().filter_map(|(id, node)| Some((id, node.parent?))) {
            children[parent.index()].push(id);
        }
        Self { tree, children, subtree_costs: [0, 1].map(|side| tree.subtree_costs(side)) }
    }

    fn align(mut self, mut aligned: ProfileBuilder) -> Profile {
        let roots = self.tree.nodes().filter(|(_, node)| node.parent.is_none()).map(|(id, _)| id);
        let mut pending = vec![(None, roots.collect::<Vec<_>>())];
        while let Some((parent, mut arrivals)) = pending.pop() {
            let mut siblings = Siblings::new();
            while !arrivals.is_empty() {
                arrivals.drain(..).for_each(|id| siblings.entry(self.tree.node(id).location).or_default().push(id));
                let detours = siblings.values().filter(|nodes| self.is_detour(nodes, &siblings));
                for id in detours.flatten().copied().collect::<Vec<_>>() {
                    arrivals.append(&mut self.children[id.index()]);
                }
            }
            for (location, nodes) in siblings {
                let node = aligned.node(parent, location);
                nodes.iter().for_each(|id| aligned.add(node, &[0, 1].map(|side| self.tree.columns[side][id.index()])));
                pending.push((Some(node), self.children_of(&nodes)));
            }
        }
        aligned.finish()
    }

    fn children_of(&self, nodes: &[NodeId]) -> Vec<NodeId> {
        nodes.iter().flat_map(|id| &self.children[id.index()]).copied().collect()
    }

    /// The side that has nearly all the cost of `nodes`. A function that ends in a tail call leaves a little behind.
    fn only_side(&self, nodes: &[NodeId]) -> Option<usize> {
        let [old, new]: [u64; 2] =
            self.subtree_costs.each_ref().map(|all| nodes.iter().map(|id| all[id.index()]).sum());
        (old.min(new) < old.max(new).div_ceil(LOPSIDED)).then_some(usize::from(new > old))
    }

    /// Whether most of what one side does under `nodes` is what only the other side does beside them.
    fn is_detour(&self, nodes: &[NodeId], siblings: &Siblings) -> bool {
        let Some(side) = self.only_side(nodes) else { return false };
        let cost = |id: &NodeId| self.subtree_costs[side][id.index()];
        let has_counterpart = |id: &mut NodeId| {
            siblings.get(&self.tree.node(*id).location).is_some_and(|others| self.only_side(others) == Some(1 - side))
        };
        let (mut below, mut shared) = (nodes.to_vec(), 0);
        for _ in 0..LONGEST_DETOUR {
            below = self.children_of(&below);
            shared += below.extract_if(.., has_counterpart).map(|id| cost(&id)).sum::<u64>();
        }
        shared > nodes.iter().map(cost).sum::<u64>() / 2
    }
}
