//! What a source hands to a [`Folder`](super::Folder).

use std::ops::Range;
use std::path::PathBuf;
use std::str::FromStr;

use whyslow_isa::Isa;
use whyslow_profile::{Metric, MetricKind};
use whyslow_stacks::Trigger;

use super::FoldError;

/// One instruction leaving a core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    /// Ignored if the trace has no cycles.
    pub cycle: u64,
    /// As traced: it need not be sign-extended.
    pub pc: u64,
    /// The RISC-V instruction, or 0 if it is unknown. The upper half of a compressed one is ignored.
    pub word: u32,
    pub privilege: Privilege,
    pub mark: Mark,
}

impl Commit {
    /// A commit of which nothing else is known.
    #[inline]
    pub fn at(cycle: u64, pc: u64) -> Self {
        Self { cycle, pc, ..Self::default() }
    }
}

/// Commits that are no more than a cycle and a PC, in a third of the bytes for another thread's cache to fetch.
pub(crate) struct Packed {
    /// Of the commit before these, and of the last.
    pub cycles: Range<u64>,
    /// Each is a PC, above the cycles since the previous commit.
    pub words: Vec<u64>,
}

impl Packed {
    pub const DELAY_BITS: u32 = 15;

    /// The PC and the delay.
    #[inline(always)]
    pub fn split(word: u64) -> (u64, u64) {
        (word >> Self::DELAY_BITS, word & ((1 << Self::DELAY_BITS) - 1))
    }
}

/// The mode that a core is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Privilege {
    #[default]
    Unknown,
    User,
    Supervisor,
    Machine,
}

/// What the trace itself says about a trap. Traps are found without marks too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Mark {
    #[default]
    None,
    /// It raised an exception and did not retire. It is charged its cycles, but is not counted as an instruction.
    Trapped,
    /// An interrupt was taken in its place, and it did not retire.
    Interrupted,
    /// It retired, as the first instruction of the handler of an exception or interrupt.
    Handler,
}

/// Events that belong to one commit of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// The commit's index in its batch.
    pub commit: u32,
    /// An index into [`Options::events`].
    pub metric: u32,
    pub amount: u64,
}

/// A core, from [`Folder::lane`](super::Folder::lane).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane(pub(super) u32);

/// Straight-line code, from [`Folder::block`](super::Folder::block).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block(pub u32);

/// An instruction of a [`Block`], and what it costs each time that it runs.
#[derive(Clone, Copy, Debug)]
pub struct Instruction<'a> {
    pub bytes: &'a [u8],
    pub cycles: u32,
    /// Indices into [`Options::events`], and amounts.
    pub events: &'a [(u8, u32)],
}

/// What a source that works by blocks has to say. A lane's time is the sum of its cycles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The block runs.
    Run(Block),
    /// An instruction of the latest block took more cycles.
    Stall { instruction: u16, cycles: u32 },
    /// An instruction of the latest block caused events. `metric` is an index into [`Options::events`].
    Event { instruction: u16, metric: u8, amount: u32 },
    /// Only so many instructions of the latest block retired, because the next one trapped.
    Cut { retired: u16 },
}

/// An ELF file, written `FILE` or `FILE@ADDRESS`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Elf {
    pub path: PathBuf,
    /// Where it begins in memory: a program's base, an image's first section, or a kernel module's `.text`.
    pub address: Option<u64>,
}

impl FromStr for Elf {
    type Err = FoldError;

    fn from_str(text: &str) -> Result<Self, FoldError> {
        let Some((path, address)) = text.rsplit_once('@').filter(|_| !std::path::Path::new(text).exists()) else {
            return Ok(Self { path: text.into(), address: None });
        };
        let digits = address.to_ascii_lowercase().replace('_', "");
        let parsed = u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(&digits), 16);
        let address = parsed.map_err(|_| FoldError::Address { text: text.to_owned() })?;
        Ok(Self { path: path.into(), address: Some(address) })
    }
}

/// What was traced, and what to count.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub elfs: Vec<Elf>,
    /// The instruction set, if there is no ELF to tell it.
    pub isa: Option<Isa>,
    pub start: Option<Trigger>,
    pub stop: Option<Trigger>,
    /// The functions whose calls are timed one by one. Without a list, even an empty one, interrupts are not timed
    /// either. It is for commits and labels, and not for blocks.
    pub worst: Option<Vec<String>>,
    /// PCs are sign-extended from this width. Without it, the width is found from the PCs and the ELFs.
    pub pc_bits: Option<u32>,
    /// How the cycles were obtained. A trace without any gets no such metric, and its time is in instructions.
    pub cycles: Option<MetricKind>,
    /// The cycles of blocks and stalls, and the times of their lanes, are in this many parts of a cycle. 0 means 1.
    pub cycle_fractions: u32,
    /// The metrics that follow `cycles` and `instructions`.
    pub events: Vec<Metric>,
}
