//! A memory beside the caches, which answers in a fixed time.

use crate::Origin;

/// One table under `scratchpads`.
#[derive(Clone, Debug)]
pub struct Scratchpad {
    pub name: String,
    /// Where it is described, for complaints that only a program can raise.
    pub origin: Origin,
    pub size: u64,
    /// 1 is as quick as a first-level hit.
    pub latency: u32,
    /// Where it is. Without one, it is wherever the program has these symbols and sections.
    pub base: Option<u64>,
    pub symbols: Vec<String>,
    pub sections: Vec<String>,
}
