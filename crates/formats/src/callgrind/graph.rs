//! All that a file says: the costs of each function's lines, and of its calls. There are no stacks.

use whyslow_profile::{FunctionId, LocationId};

/// A function as the file tells them apart, which may be by depth of recursion or by caller.
pub struct Vertex {
    pub function: FunctionId,
    /// It stands for the calls that were made while the function was already running.
    pub is_recursion: bool,
    /// Indices of items.
    pub items: Vec<usize>,
}

/// A position in a function, or the calls from there to one callee.
#[derive(Clone, Copy)]
pub struct Item {
    pub vertex: usize,
    pub location: LocationId,
    pub callee: Option<usize>,
    pub calls: u64,
}

#[derive(Default)]
pub struct Graph {
    pub vertices: Vec<Vertex>,
    pub items: Vec<Item>,
}
