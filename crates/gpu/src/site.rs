//! Instructions as handlers see them. Nothing here depends on the level.

use serde::{Deserialize, Serialize};

/// A set of `whyslow::Class`, with the header's bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Classes(pub u32);

impl Classes {
    pub const MEMORY: u32 = 1 << 0;
    pub const LOAD: u32 = 1 << 1;
    pub const STORE: u32 = 1 << 2;
    pub const ATOMIC: u32 = 1 << 3;
    pub const CONTROL: u32 = 1 << 4;
    pub const BRANCH: u32 = 1 << 5;
    pub const INDIRECT: u32 = 1 << 6;
    pub const CALL: u32 = 1 << 7;
    pub const BARRIER: u32 = 1 << 8;
    pub const WARP: u32 = 1 << 9;
    pub const FLOATING: u32 = 1 << 10;
    pub const TENSOR: u32 = 1 << 11;
    pub const TEXTURE: u32 = 1 << 12;
    pub const COPY: u32 = 1 << 13;
    pub const READS: u32 = 1 << 14;
    pub const WRITES: u32 = 1 << 15;
    /// Other threads may be active after these. Threads that were apart may meet at a barrier, a vote or a shuffle.
    pub const ENDS_BLOCK: u32 = Self::CONTROL | Self::BARRIER | Self::WARP;
    /// In the order of their bits.
    pub const NAMES: &str =
        "memory load store atomic control branch indirect call barrier warp floating tensor texture copy reads writes";

    pub fn has(self, any: u32) -> bool {
        self.0 & any != 0
    }
}

/// `whyslow::Space`, with the header's numbers, and then one that it lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Space {
    #[default]
    None,
    Global,
    Shared,
    Local,
    Constant,
    Generic,
}

/// One level of inlining.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Frame {
    /// The frame that this one was inlined into.
    pub host: Option<usize>,
    /// Mangled.
    pub function: String,
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Instruction {
    pub text: String,
    /// The innermost.
    pub frame: usize,
    /// Why the handlers miss what it does, if they do.
    pub uncounted: Option<String>,
    /// With its modifiers: `ld.global.u32`.
    #[serde(skip)]
    pub opcode: String,
    #[serde(skip)]
    pub classes: Classes,
    #[serde(skip)]
    pub space: Space,
    #[serde(skip)]
    pub width: u32,
    #[serde(skip)]
    pub is_guarded: bool,
}

/// The storage of one declaration at one site.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Slot {
    /// An index into [`Declarations::stores`](crate::declarations::Declarations::stores).
    pub store: usize,
    /// In 64-bit words from the start of a kernel's counters.
    pub offset: usize,
    /// Those that it is credited to.
    pub instructions: Vec<usize>,
    pub register: Option<Register>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Register {
    pub name: String,
    /// 1 for a predicate.
    pub bits: u32,
}

/// An instrumented kernel or device function.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Code {
    /// Mangled.
    pub name: String,
    /// The number in its module of its first instruction.
    pub first_id: usize,
    /// For machine code, the offset of that instruction in its section.
    pub start: Option<u32>,
    /// Hosts come before what was inlined into them.
    pub frames: Vec<Frame>,
    pub instructions: Vec<Instruction>,
    pub slots: Vec<Slot>,
}

impl Code {
    /// From the innermost outwards.
    pub fn frames_of(&self, instruction: &Instruction) -> impl Iterator<Item = &Frame> {
        std::iter::successors(self.frames.get(instruction.frame), |frame| self.frames.get(frame.host?))
    }
}

/// `whyslow::opcode`: FNV-1a of the name without its modifiers.
pub(crate) fn opcode_number(opcode: &str) -> u32 {
    let name = opcode.bytes().take_while(|&byte| byte != b'.');
    name.fold(2_166_136_261, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_numbers_classes_as_this_file_does() {
        for (bit, name) in Classes::NAMES.split(' ').enumerate() {
            assert!(crate::compile::HEADER.contains(&format!("    {name} = 1 << {bit},")), "{name}");
        }
    }
}
