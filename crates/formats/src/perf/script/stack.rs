//! The frames of the sample that is being read.

use rustc_hash::FxHashMap;
use whyslow_profile::{Function, Location, LocationId, NodeId, StringId};

use super::syntax;
use crate::error::Cause;
use crate::limits;
use crate::tree::{Tree, stand_in};

#[derive(Clone, Copy, PartialEq, Eq)]
struct Frame {
    name: StringId,
    /// perf gives none for an inlined frame.
    module: StringId,
    address: u64,
    file: StringId,
    line: u32,
    inlined: bool,
}

#[derive(Default)]
pub struct Stack {
    /// Innermost first, each with its index in `known`.
    frames: Vec<(Frame, usize)>,
    /// The frame of each distinct line, and its location as it stands once that has been needed.
    known: Vec<(Frame, Option<LocationId>)>,
    lines: FxHashMap<Box<[u8]>, usize>,
    /// Some frame has had a module.
    has_modules: bool,
}

impl Stack {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Adds a caller, and says whether `text` was a frame. If it `may_be_cut`, it must be as complete as the others.
    pub fn push(&mut self, tree: &mut Tree, text: &[u8], may_be_cut: bool) -> Result<bool, Cause> {
        if self.frames.len() == limits::DEPTH {
            return Err(Cause::Depth);
        }
        let index = match self.lines.get(text) {
            Some(&index) => index,
            None => {
                let is_whole = |frame: &syntax::Frame| !may_be_cut || frame.module.is_some() || !self.has_modules;
                let Some(frame) = syntax::frame(text).filter(is_whole) else { return Ok(false) };
                self.has_modules |= frame.module.is_some();
                let module = String::from_utf8_lossy(frame.module.unwrap_or_default());
                let name = match frame.symbol {
                    b"" => tree.builder.string(&stand_in(&module)),
                    symbol => tree.text(symbol),
                };
                let (module, address, inlined) = (tree.builder.string(&module), frame.address, frame.inlined);
                self.known.push((Frame { name, module, address, file: StringId::EMPTY, line: 0, inlined }, None));
                *self.lines.entry(text.into()).or_insert(self.known.len() - 1)
            }
        };
        self.frames.push((self.known[index].0, index));
        Ok(true)
    }

    /// Says more of the latest frame.
    pub fn place(&mut self, file: StringId, line: u32, inlined: bool) {
        if let Some((frame, _)) = self.frames.last_mut() {
            *frame = Frame { file, line, inlined: inlined || frame.inlined, ..*frame };
        }
    }

    pub fn clear(&mut self) {
        self.frames.clear();
    }

    /// Its node, which leaves it empty.
    pub fn take(&mut self, tree: &mut Tree) -> Result<NodeId, Cause> {
        let (mut node, mut outer) = (None, None::<Frame>);
        for (mut frame, index) in self.frames.drain(..).rev() {
            // perf also says "inlined" of a whole function whose symbol differs from its name in the debug data.
            match outer.filter(|outer| frame.inlined && outer.address == frame.address) {
                Some(host) => frame.module = host.module,
                None => frame.inlined = false,
            }
            let (plain, cached) = &mut self.known[index];
            let mut locate = || {
                let Frame { name, module, address, file, line, inlined } = frame;
                let function = tree.builder.function_of(Function { name, module, file: StringId::EMPTY });
                tree.builder.location(Location { function, file, line, address, inlined })
            };
            let location = if *plain == frame { *cached.get_or_insert_with(locate) } else { locate() };
            (node, outer) = (Some(tree.child(node, location)?), Some(frame));
        }
        node.map_or_else(|| tree.leaf([]), Ok)
    }
}
