//! Walks over the calling-context tree. None recurses, so depth is no limit.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::builder::{Ids, intern};
use crate::{Location, LocationId, Node, NodeId, Profile, StringId};

/// The costs of one group of locations, by metric.
pub struct Row<Key> {
    /// What the locations have in common.
    pub key: Key,
    /// Spent in the group itself.
    pub own: Vec<u64>,
    /// Spent while the group was anywhere on the stack.
    pub total: Vec<u64>,
}

impl Profile {
    /// One row per distinct key, in no particular order. The metrics that are not `wanted` are left at zero.
    pub fn gather<Key: Copy + Eq + Hash>(
        &self,
        key: impl Fn(&Location) -> Key,
        wanted: impl Fn(usize) -> bool,
    ) -> Vec<Row<Key>> {
        let metrics = self.metrics().len();
        let (mut rows, mut row_of_key) = (Vec::new(), FxHashMap::default());
        let mut row_of_location = Vec::with_capacity(self.locations().len());
        for (_, location) in self.locations() {
            row_of_location.push(*row_of_key.entry(key(location)).or_insert_with_key(|&key| {
                rows.push(Row { key, own: vec![0; metrics], total: vec![0; metrics] });
                rows.len() - 1
            }));
        }
        let outermost = self.outermost(|location| row_of_location[location.index()]);
        for metric in (0..metrics).filter(|&metric| wanted(metric)) {
            let (own, subtree) = (self.self_costs(metric), self.subtree_costs(metric));
            for (id, node) in self.nodes() {
                let row = &mut rows[row_of_location[node.location.index()]];
                row.own[metric] += own[id.index()];
                if outermost[id.index()] {
                    row.total[metric] += subtree[id.index()];
                }
            }
        }
        rows
    }

    /// Every node with its depth (0 for a root), each followed by its descendants. Siblings come in order of `key`.
    pub fn depth_first<K: Ord>(&self, key: impl Fn(NodeId) -> K) -> Vec<(NodeId, usize)> {
        let mut siblings: Vec<NodeId> = self.nodes().map(|(id, _)| id).collect();
        siblings.sort_by_key(|&id| (self.node(id).parent, key(id)));
        let mut first_child = vec![siblings.len(); siblings.len()];
        for (position, &id) in siblings.iter().enumerate().rev() {
            if let Some(parent) = self.node(id).parent {
                first_child[parent.index()] = position;
            }
        }
        let mut order = Vec::with_capacity(siblings.len());
        // For each open node, the position of its next child.
        let mut open = vec![(None, 0)];
        while let Some((parent, position)) = open.last_mut() {
            match siblings.get(*position).filter(|&&id| self.node(id).parent == *parent) {
                Some(&id) => {
                    *position += 1;
                    order.push((id, open.len() - 1));
                    open.push((Some(id), first_child[id.index()]));
                }
                None => drop(open.pop()),
            }
        }
        order
    }

    /// For each node, whether none of its ancestors is in its group. `group` gives each location a small number.
    ///
    /// Adding the [subtree costs](Self::subtree_costs) of a group's outermost nodes counts each stack once,
    /// however often recursion puts the group on it.
    pub fn outermost(&self, group: impl Fn(LocationId) -> usize) -> Vec<bool> {
        let groups = self.locations().map(|(id, _)| group(id) + 1).max().unwrap_or(0);
        let mut on_stack = vec![0u32; groups];
        // Unlike `depth_first`, this has no order to keep, and so no need to sort.
        let (mut first_root, mut first_child) = (None, vec![None; self.nodes.len()]);
        let mut next_sibling = vec![None; self.nodes.len()];
        for (id, node) in self.nodes().rev() {
            let first = node.parent.map_or(&mut first_root, |parent| &mut first_child[parent.index()]);
            next_sibling[id.index()] = first.replace(id);
        }
        let mut outermost = vec![false; self.nodes.len()];
        // Each open node's group and next sibling.
        let mut open = Vec::new();
        let mut next = first_root;
        loop {
            if let Some(id) = next {
                let group = group(self.node(id).location);
                outermost[id.index()] = on_stack[group] == 0;
                on_stack[group] += 1;
                open.push((group, next_sibling[id.index()]));
                next = first_child[id.index()];
            } else if let Some((group, sibling)) = open.pop() {
                on_stack[group] -= 1;
                next = sibling;
            } else {
                break;
            }
        }
        outermost
    }

    /// The same costs with one node per stack of functions: lines, addresses, disassembly and explanation are gone.
    pub fn without_lines(&self) -> Profile {
        let (mut location_ids, mut locations) = (Ids::new(), Vec::new());
        let (mut node_ids, mut nodes) = (Ids::new(), Vec::new());
        let mut new_ids: Vec<NodeId> = Vec::with_capacity(self.nodes.len());
        for old in &self.nodes {
            let location = Location { file: StringId::EMPTY, line: 0, address: 0, ..*self.location(old.location) };
            let location = LocationId(intern(&mut location_ids, &mut locations, &location));
            let parent = old.parent.map(|parent| new_ids[parent.index()]);
            new_ids.push(NodeId(intern(&mut node_ids, &mut nodes, &Node { parent, location })));
        }
        let gather = |costs: &Vec<u64>| {
            let mut column = vec![0; nodes.len()];
            new_ids.iter().zip(costs).for_each(|(id, cost)| column[id.index()] += cost);
            column
        };
        Profile {
            strings: self.strings.clone(),
            functions: self.functions.clone(),
            columns: self.columns.iter().map(gather).collect(),
            calls: self.calls.iter().map(|&call| crate::Call { site: new_ids[call.site.index()], ..call }).collect(),
            locations,
            nodes,
            run: self.run.clone(),
            variances: self.variances.clone(),
            ..Profile::empty(self.metrics.clone())
        }
    }
}
