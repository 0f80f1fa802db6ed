//! The profile that an importer builds, kept within the limits.

use whyslow_profile::{
    Function, Location, LocationId, Metric, MetricKind, NodeId, Profile, ProfileBuilder, RunDetails, StringId,
};

use crate::columns::{Column, into_metrics};
use crate::error::Cause;
use crate::limits;

/// The name of code about which nothing is known.
pub const UNKNOWN: &str = "[unknown]";

pub struct Tree {
    pub builder: ProfileBuilder,
    pub run: RunDetails,
    /// By node.
    depths: Vec<u32>,
    most_nodes: usize,
    /// The caller's own limit.
    most_frames: usize,
}

impl Tree {
    pub fn new(source: &str) -> Self {
        Self {
            // `finish` replaces this metric.
            builder: ProfileBuilder::new(vec![Metric::new("samples", MetricKind::Measured)]),
            run: RunDetails { source: source.to_owned(), ..RunDetails::default() },
            depths: Vec::new(),
            most_nodes: u32::MAX as usize - 1,
            most_frames: usize::MAX,
        }
    }

    pub fn of_at_most(source: &str, most_frames: usize) -> Self {
        Self { most_frames, ..Self::new(source) }
    }

    /// Keeps the tree, with this many columns, in proportion to a file of `bytes`.
    pub fn bound(&mut self, bytes: u64, columns: usize) -> Result<(), Cause> {
        self.most_nodes = self.most_nodes.min(limits::nodes(bytes)).min(limits::costs(bytes) / columns.max(1));
        if self.nodes() > self.most_nodes { Err(Cause::Proportion("stacks")) } else { Ok(()) }
    }

    pub fn nodes(&self) -> usize {
        self.depths.len()
    }

    pub fn most_nodes(&self) -> usize {
        self.most_nodes
    }

    /// The number of frames from a root to `node`, both included.
    pub fn depth(&self, node: Option<NodeId>) -> usize {
        node.map_or(0, |node| self.depths[node.index()] as usize)
    }

    #[inline]
    pub fn child(&mut self, parent: Option<NodeId>, location: LocationId) -> Result<NodeId, Cause> {
        let node = self.builder.node(parent, location);
        if node.index() == self.depths.len() {
            let depth = self.depth(parent) + 1;
            if depth > limits::DEPTH {
                return Err(Cause::Depth);
            } else if node.index() >= self.most_nodes {
                return Err(Cause::Proportion("stacks"));
            } else if node.index() >= self.most_frames {
                return Err(Cause::Frames(self.most_frames));
            }
            self.depths.push(depth as u32);
        }
        Ok(node)
    }

    /// The node of a stack that is given from its root. An empty one is [`UNKNOWN`].
    pub fn leaf(&mut self, stack: impl IntoIterator<Item = LocationId>) -> Result<NodeId, Cause> {
        match stack.into_iter().try_fold(None, |parent, location| self.child(parent, location).map(Some))? {
            Some(leaf) => Ok(leaf),
            None => self.unknown(None),
        }
    }

    pub fn unknown(&mut self, parent: Option<NodeId>) -> Result<NodeId, Cause> {
        let unknown = self.unnamed(StringId::EMPTY, "", 0);
        self.child(parent, unknown)
    }

    pub fn text(&mut self, text: &[u8]) -> StringId {
        self.builder.string(&String::from_utf8_lossy(text))
    }

    /// A place in a function whose source is unknown.
    pub fn named(&mut self, name: StringId, module: StringId, address: u64) -> LocationId {
        let function = self.builder.function_of(Function { name, module, file: StringId::EMPTY });
        self.builder.location(Location { function, file: StringId::EMPTY, line: 0, address, inlined: false })
    }

    /// A place in the module at `path`, all of whose nameless code is one function.
    pub fn unnamed(&mut self, module: StringId, path: &str, address: u64) -> LocationId {
        let name = self.builder.string(&stand_in(path));
        self.named(name, module, address)
    }

    /// Tells the user something, unless `value` is empty.
    pub fn fact(&mut self, label: &str, value: impl Into<String>) {
        let value = value.into();
        self.run.facts.extend((!value.is_empty()).then(|| (label.to_owned(), value)));
    }

    pub fn finish(mut self, columns: Vec<Column>) -> Result<Profile, Cause> {
        self.builder.replace_metrics(into_metrics(columns, &mut self.run.warnings)?);
        self.builder.run(self.run);
        Ok(self.builder.finish())
    }
}

/// `[libz.so]`, for the nameless code in that file.
pub fn stand_in(path: &str) -> String {
    const LONGEST_FILE_NAME: usize = 255;
    let tail = &path[path.ceil_char_boundary(path.len().saturating_sub(LONGEST_FILE_NAME))..];
    match tail.rsplit('/').next().unwrap_or_default() {
        "" => UNKNOWN.to_owned(),
        name if name.starts_with('[') => name.to_owned(),
        name => format!("[{name}]"),
    }
}

/// `1.500s`
pub fn duration(nanoseconds: u64) -> String {
    format!("{:.3?}", std::time::Duration::from_nanos(nanoseconds))
}

/// `a 60%, b 30%, and 2 more`
pub fn shares<'a>(parts: impl IntoIterator<Item = (&'a str, u128)>, whole: u128) -> String {
    let mut parts: Vec<_> = parts.into_iter().collect();
    parts.sort_by_key(|&(name, weight)| (std::cmp::Reverse(weight), name));
    let percent = |weight| 100.0 * weight as f64 / whole.max(1) as f64;
    some_of(parts.iter().map(|&(name, weight)| format!("{name} {:.0}%", percent(weight))))
}

/// The first few of `items`, and the number of the rest.
pub fn some_of(items: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 5;
    let more = items.len().checked_sub(SHOWN).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    items.take(SHOWN).chain(more).collect::<Vec<_>>().join(", ")
}
