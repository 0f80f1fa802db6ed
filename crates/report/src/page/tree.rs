//! The calling-context tree in preorder, where a subtree is a range and the viewer's every sum is one loop.

use rustc_hash::FxHashMap;
use serde::Serialize;
use whyslow_profile::{FunctionId, Profile};

use super::columns::{Column, Columns};

#[derive(Serialize)]
pub(super) struct Tree {
    nodes: Nodes,
    stacks: Stacks,
}

#[derive(Serialize)]
struct Nodes {
    depth: Column,
    location: Column,
    /// `None` if each node is the stack of its own row.
    stack: Option<Column>,
    /// Self costs, by metric.
    costs: Vec<Column>,
}

/// The tree without lines: one row for each stack of functions.
#[derive(Serialize)]
struct Stacks {
    depth: Column,
    function: Column,
    /// Empty if none is.
    inlined: Column,
}

impl Tree {
    /// Also gives each node's position in the columns.
    pub fn new(profile: &Profile, columns: &mut Columns) -> (Self, Vec<u32>) {
        // Folded stacks, for one, have no lines. Their nodes are the stacks, and the columns can serve twice.
        if profile.locations().all(|(id, location)| id.index() == location.function.index() && !location.inlined) {
            let by_node = Preorder::of_nodes(profile);
            let (depth, function) = (by_node.depths(columns), by_node.locations(profile, columns));
            let nodes = Nodes { depth, location: function, stack: None, costs: by_node.costs(profile, columns) };
            let stacks = Stacks { depth, function, inlined: columns.add([]) };
            return (Self { nodes, stacks }, by_node.positions);
        }
        let (stacks, stack_of) = stacks(profile);
        let by_stack = Preorder::new(&stacks.iter().map(|stack| stack.0).collect::<Vec<_>>());
        let stacks = Stacks {
            depth: by_stack.depths(columns),
            function: columns.add(by_stack.rows().map(|row| stacks[row].1.index() as u64)),
            inlined: columns.add(by_stack.rows().map(|row| u64::from(stacks[row].2))),
        };
        let by_node = Preorder::of_nodes(profile);
        let stack = by_node.rows().map(|row| by_stack.positions[stack_of[row] as usize] as usize);
        let nodes = Nodes {
            depth: by_node.depths(columns),
            location: by_node.locations(profile, columns),
            stack: Some(columns.add_indices(stack)),
            costs: by_node.costs(profile, columns),
        };
        (Self { nodes, stacks }, by_node.positions)
    }
}

/// Its parent, its last function, and whether that is inlined.
type Stack = (Option<u32>, FunctionId, bool);

/// The distinct stacks, and that of each node.
fn stacks(profile: &Profile) -> (Vec<Stack>, Vec<u32>) {
    let (mut stacks, mut stack_of) = (Vec::new(), Vec::<u32>::with_capacity(profile.nodes().len()));
    // Most stacks are their parent's only child, and stay out of the hash table.
    let (mut first_children, mut later_children) = (Vec::<Option<u32>>::new(), FxHashMap::default());
    for (_, node) in profile.nodes() {
        let location = profile.location(node.location);
        let stack = (node.parent.map(|parent| stack_of[parent.index()]), location.function, location.inlined);
        let new = stacks.len() as u32;
        let id = match stack.0.map(|parent| *first_children[parent as usize].get_or_insert(new)) {
            Some(first) if first == new || stacks[first as usize] == stack => first,
            _ => *later_children.entry(stack).or_insert(new),
        };
        if id == new {
            stacks.push(stack);
            first_children.push(None);
        }
        stack_of.push(id);
    }
    (stacks, stack_of)
}

pub(super) struct Preorder {
    /// By row.
    positions: Vec<u32>,
    /// By position, the row and its depth.
    order: Vec<(u32, u32)>,
}

impl Preorder {
    /// Parents come before their children in `parents`.
    fn new(parents: &[Option<u32>]) -> Self {
        let mut sizes = vec![1u32; parents.len()];
        for (row, parent) in parents.iter().enumerate().rev() {
            parent.iter().for_each(|&parent| sizes[parent as usize] += sizes[row]);
        }
        let (mut positions, mut order) = (Vec::with_capacity(parents.len()), vec![(0, 0); parents.len()]);
        // The position and depth of the next root, and of each row's next child.
        let (mut next_root, mut next_child) = ((0, 0), Vec::with_capacity(parents.len()));
        for (row, parent) in parents.iter().enumerate() {
            let next = parent.map_or(&mut next_root, |parent| &mut next_child[parent as usize]);
            let (position, depth) = *next;
            next.0 += sizes[row];
            next_child.push((position + 1, depth + 1));
            positions.push(position);
            order[position as usize] = (row as u32, depth);
        }
        Self { positions, order }
    }

    pub fn of_nodes(profile: &Profile) -> Self {
        Self::new(&profile.nodes().map(|(_, node)| node.parent.map(|id| id.index() as u32)).collect::<Vec<_>>())
    }

    pub fn rows(&self) -> impl Iterator<Item = usize> {
        self.order.iter().map(|&(row, _)| row as usize)
    }

    pub fn depths(&self, columns: &mut Columns) -> Column {
        columns.add_indices(self.order.iter().map(|&(_, depth)| depth as usize))
    }

    fn locations(&self, profile: &Profile, columns: &mut Columns) -> Column {
        let locations: Vec<_> = profile.nodes().map(|(_, node)| node.location).collect();
        columns.add(self.rows().map(|row| locations[row].index() as u64))
    }

    /// A column for each metric of the profile whose nodes these are.
    pub fn costs(&self, profile: &Profile, columns: &mut Columns) -> Vec<Column> {
        let all = (0..profile.metrics().len()).map(|metric| profile.self_costs(metric));
        all.map(|costs| columns.add(self.rows().map(|row| costs[row]))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descendants_follow_their_ancestor() {
        let preorder = Preorder::new(&[None, None, Some(0), Some(1), Some(2), Some(0)]);
        assert_eq!(preorder.order, [(0, 0), (2, 1), (4, 2), (5, 1), (1, 0), (3, 1)]);
        assert_eq!(preorder.positions, [0, 4, 1, 5, 2, 3]);
    }
}
