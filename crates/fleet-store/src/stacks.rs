//! Stacks as a tree in memory, and as text in the files.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;

/// Stands for a `;` within a name.
const INNER_SEMICOLON: &str = "\u{ff1b}";

/// Numbers distinct values in order of appearance.
pub struct Numbered<T> {
    pub values: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    pub fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

impl Numbered<Arc<str>> {
    pub fn text(&mut self, text: &str) -> u32 {
        self.numbers.get(text).copied().unwrap_or_else(|| self.number(text.into()))
    }
}

#[derive(Clone, Copy)]
pub struct Node {
    /// One more than its number, or 0 for none.
    parent: u32,
    pub name: u32,
    /// 0 for none. Most nodes have one child, which then needs no look-up and lies next to it in memory.
    first_child: u32,
}

impl Node {
    pub fn parent(self) -> Option<usize> {
        (self.parent as usize).checked_sub(1)
    }
}

/// Parents come before their children.
#[derive(Default)]
pub struct Stacks {
    pub names: Numbered<Arc<str>>,
    pub nodes: Vec<Node>,
    /// Roots and later children, by `Node::parent` and name.
    others: FxHashMap<(u32, u32), u32>,
    /// Files list stacks in depth-first order, so each begins as the last did: its text, and each frame's end and node.
    last: (String, Vec<(usize, u32)>),
}

impl Stacks {
    pub fn child(&mut self, parent: Option<u32>, name: u32) -> u32 {
        let (new, node) =
            (self.nodes.len() as u32, Node { parent: parent.map_or(0, |it| it + 1), name, first_child: 0 });
        let child = match parent.map(|parent| (parent as usize, self.nodes[parent as usize].first_child)) {
            Some((parent, 0)) => {
                self.nodes[parent].first_child = new;
                new
            }
            Some((_, first)) if self.nodes[first as usize].name == name => first,
            _ => *self.others.entry((node.parent, name)).or_insert(new),
        };
        if child == new {
            self.nodes.push(node);
        }
        child
    }

    pub fn parse(&mut self, stack: &str) -> u32 {
        let (mut text, mut frames) = std::mem::take(&mut self.last);
        let common = common_length(text.as_bytes(), stack.as_bytes());
        frames.truncate(frames.partition_point(|&(end, _)| end < common));
        let mut start = frames.last().map_or(0, |&(end, _)| end + 1);
        for name in stack[start..].split(';') {
            let number = if name.is_ascii() || !name.contains(INNER_SEMICOLON) {
                self.names.text(name)
            } else {
                self.names.text(&name.replace(INNER_SEMICOLON, ";"))
            };
            frames.push((start + name.len(), self.child(frames.last().map(|&(_, node)| node), number)));
            start += name.len() + 1;
        }
        stack.clone_into(&mut text);
        let leaf = frames[frames.len() - 1].1;
        self.last = (text, frames);
        leaf
    }

    /// Each node's position in a depth-first walk.
    pub fn depth_first_ranks(&self) -> Vec<u32> {
        let nodes = &self.nodes;
        let mut sizes = vec![1; nodes.len()];
        for (index, node) in nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent() {
                sizes[parent] += sizes[index];
            }
        }
        // By `Node::parent`: the rank that the next child gets.
        let mut next = vec![0; nodes.len() + 1];
        let rank = |(index, node): (usize, &Node)| {
            let rank = next[node.parent as usize];
            next[node.parent as usize] += sizes[index];
            next[index + 1] = rank + 1;
            rank
        };
        nodes.iter().enumerate().map(rank).collect()
    }
}

fn common_length(one: &[u8], other: &[u8]) -> usize {
    const STRIDE: usize = 32;
    let chunks = one.as_chunks::<STRIDE>().0.iter().zip(other.as_chunks::<STRIDE>().0);
    let whole = STRIDE * chunks.take_while(|(one, other)| one == other).count();
    whole + one[whole..].iter().zip(&other[whole..]).take_while(|(one, other)| one == other).count()
}

/// Writes stacks out, redoing only the frames in which each differs from the last.
pub struct Speller<'a> {
    stacks: &'a Stacks,
    has_semicolon: Vec<bool>,
    /// By node: where its frame ends in `text`, while it is on `path`.
    ends: Vec<Option<u32>>,
    path: Vec<usize>,
    missing: Vec<usize>,
    text: String,
}

impl<'a> Speller<'a> {
    pub fn new(stacks: &'a Stacks) -> Self {
        let has_semicolon = stacks.names.values.iter().map(|name| name.contains(';')).collect();
        let ends = vec![None; stacks.nodes.len()];
        Self { stacks, has_semicolon, ends, path: Vec::new(), missing: Vec::new(), text: String::new() }
    }

    pub fn spell(&mut self, leaf: u32) -> &str {
        let nodes = &self.stacks.nodes;
        let mut kept = Some(leaf as usize);
        while let Some(node) = kept.filter(|&node| self.ends[node].is_none()) {
            self.missing.push(node);
            kept = nodes[node].parent();
        }
        while let Some(node) = self.path.pop_if(|node| Some(*node) != kept) {
            self.ends[node] = None;
        }
        self.text.truncate(kept.and_then(|node| self.ends[node]).unwrap_or(0) as usize);
        while let Some(node) = self.missing.pop() {
            if !self.path.is_empty() {
                self.text.push(';');
            }
            let name = nodes[node].name as usize;
            match &self.stacks.names.values[name] {
                text if self.has_semicolon[name] => self.text += &text.replace(';', INNER_SEMICOLON),
                text => self.text += text,
            }
            self.ends[node] = Some(self.text.len() as u32);
            self.path.push(node);
        }
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_survive_being_written_and_read_in_any_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let names = ["", "a", "ab", "é", "[u8; 4]", &"long".repeat(20)];
        let (mut written, mut read) = (Stacks::default(), Stacks::default());
        let lists: Vec<Vec<&str>> =
            (0..2000).map(|_| (0..random.usize(1..6)).map(|_| names[random.usize(..names.len())]).collect()).collect();
        let mut add = |parent, name| {
            let name = written.names.text(name);
            Some(written.child(parent, name))
        };
        let leaves: Vec<_> = lists.iter().map(|list| list.iter().copied().fold(None, &mut add).unwrap()).collect();
        let mut speller = Speller::new(&written);
        for (list, leaf) in lists.iter().zip(leaves) {
            let text = speller.spell(leaf);
            assert_eq!(text, list.iter().map(|name| name.replace(';', "；")).collect::<Vec<_>>().join(";"));
            let leaf = read.parse(text) as usize;
            let nodes = std::iter::successors(Some(leaf), |&node| read.nodes[node].parent());
            let found = nodes.map(|node| &*read.names.values[read.nodes[node].name as usize]);
            assert!(found.eq(list.iter().rev().copied()));
        }
        assert_eq!(read.nodes.len(), written.nodes.len());
    }
}
