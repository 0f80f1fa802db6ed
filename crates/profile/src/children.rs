//! Finds a node by its parent and location.
//!
//! One hash table of a million nodes misses the host's cache on every use. But most nodes are only children, or come
//! in the order of their locations, and those need no table.

use rustc_hash::FxHashMap;

use crate::{LocationId, Node, NodeId};

#[derive(Clone, Copy)]
enum Children {
    None,
    One(NodeId),
    /// An index into `lists`.
    Many(u32),
}

pub(crate) struct NodeIndex {
    /// The roots, then each node's children.
    children: Vec<Children>,
    /// Each is sorted, and only grows at its end.
    lists: Vec<Vec<(LocationId, NodeId)>>,
    /// Nodes that came after a sibling with a higher location.
    late: FxHashMap<Node, NodeId>,
}

impl NodeIndex {
    pub fn new() -> Self {
        Self { children: vec![Children::None], lists: Vec::new(), late: FxHashMap::default() }
    }

    pub fn reserve(&mut self, nodes: usize) {
        self.children.reserve(nodes);
    }

    /// The id of `node` in `nodes`, to which it is added if it is new.
    #[inline]
    pub fn intern(&mut self, nodes: &mut Vec<Node>, node: Node) -> NodeId {
        let new = NodeId(u32::try_from(nodes.len()).expect("a table holds fewer than 2^32 entries"));
        let siblings = &mut self.children[node.parent.map_or(0, |parent| parent.index() + 1)];
        let id = match *siblings {
            Children::None => {
                *siblings = Children::One(new);
                new
            }
            Children::One(only) if nodes[only.index()] == node => only,
            Children::One(only) => {
                *siblings = Children::Many(self.lists.len() as u32);
                self.lists.push(vec![(nodes[only.index()].location, only)]);
                self.among(self.lists.len() - 1, node, new)
            }
            Children::Many(list) => self.among(list as usize, node, new),
        };
        if id == new {
            nodes.push(node);
            self.children.push(Children::None);
        }
        id
    }

    #[inline]
    fn among(&mut self, list: usize, node: Node, new: NodeId) -> NodeId {
        let list = &mut self.lists[list];
        if list.last().is_some_and(|last| last.0 < node.location) {
            list.push((node.location, new));
            return new;
        }
        match list.binary_search_by_key(&node.location, |child| child.0) {
            Ok(position) => list[position].1,
            Err(_) => *self.late.entry(node).or_insert(new),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builder::{Ids, intern};

    #[test]
    fn ids_are_those_of_a_hash_table() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut index, mut nodes) = (NodeIndex::new(), Vec::new());
            let (mut table, mut expected) = (Ids::new(), Vec::new());
            let (parents, locations) = (rng.u32(1..100), rng.u32(1..30));
            for _ in 0..500 {
                let parent = rng.u32(..=parents.min(nodes.len() as u32)).checked_sub(1).map(NodeId);
                let node = Node { parent, location: LocationId(rng.u32(..locations)) };
                assert_eq!(index.intern(&mut nodes, node).0, intern(&mut table, &mut expected, &node));
            }
            assert_eq!(nodes, expected);
        }
    }
}
