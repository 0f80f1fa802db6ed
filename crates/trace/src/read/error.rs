//! Why a trace or a counter file cannot be read.

use std::io;

use crate::fold::FoldError;

/// Why there is no profile.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{name}: {problem}")]
    File { name: String, problem: Problem },
    #[error(transparent)]
    Fold(#[from] FoldError),
}

/// What is wrong with one file.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("cannot read it: {0}")]
    Io(#[from] io::Error),
    #[error("it is empty; check that the simulator had tracing on, and that its triggers fired")]
    Empty,
    #[error("interrupted before its first commit")]
    Interrupted,
    #[error("it is {kind}, not a trace; {remedy}")]
    OtherKind { kind: &'static str, remedy: &'static str },
    #[error(
        "it is in no known trace format (it begins `{beginning}`); \
         `whyslow trace --help` lists the formats, and any simulator can print the columns `cycle pc [instruction]`"
    )]
    Unrecognised { beginning: String },
    #[error("it is not in the format {format} (it begins `{beginning}`); leave out --format to have it recognised")]
    NotInFormat { format: &'static str, beginning: String },
    #[error("its rows, such as `{row}`, lack a whole decimal cycle or a hexadecimal PC; use the simulator's own file")]
    OtherColumns { row: String },
    #[error("its header names no `cycle` column; add one, which may simply number the rows")]
    NoCycles,
    #[error("it holds no commits; {0}")]
    NoCommits(&'static str),
    #[error("its layout is ambiguous: its records could have {0} commit slots; settle it with --commit-width")]
    AmbiguousWidth(String),
    #[error("its records do not have {0} commit slots; correct --commit-width, or leave it out")]
    WrongWidth(usize),
    #[error("it is {format} and {other} is {other_format}, which measure different things; profile them one by one")]
    Unlike { format: &'static str, other: String, other_format: &'static str },
    #[error("it is {0}, which has only addresses; name the code that ran with --elf")]
    ElfNeeded(&'static str),
    #[error("it is {0}, which has no cycles to line counters up with; leave out --counters")]
    CountersNeedCycles(&'static str),
    #[error("it is {format}, which has no {what}; use a format with both PCs and cycles, such as `cycle pc` columns")]
    Lacks { format: &'static str, what: &'static str },
    #[error("a waveform needs {flag} SIGNAL{suggestion}")]
    SignalNeeded { flag: &'static str, suggestion: String },
    #[error("it has no signal {name} for {flag}{suggestion}")]
    NoSuchSignal { flag: &'static str, name: String, suggestion: String },
    #[error("{flag} {name} could be {matches}; give more of its path")]
    AmbiguousSignal { flag: &'static str, name: String, matches: String },
    #[error("{flag} {name} is {width} bits wide, and must be {expected}; select bits as in NAME[3] or NAME[63:0]")]
    SignalWidth { flag: &'static str, name: String, width: u32, expected: &'static str },
    #[error("there are {slots} --valid signals and {count} for {flag}; give one of each for every commit slot")]
    UnequalSlots { flag: &'static str, slots: usize, count: usize },
    #[error("it is damaged or incomplete: {0}")]
    Damaged(String),
    #[error("it is over the limit of {0}")]
    TooLarge(&'static str),
    #[error("it is not an AutoCounter file: it has no `label` row, `PerfCounter` lines or `[AutoCounter]` lines")]
    NotCounters,
    #[error("line {line}: {complaint}")]
    Line { line: u64, complaint: String },
}

impl Problem {
    pub(super) const NOTHING_RAN: Self = Self::NoCommits("check that the core ran, and that its triggers fired");
}

/// The start of some bytes, fit for a message.
pub(super) fn excerpt(bytes: &[u8]) -> String {
    const LENGTH: usize = 40;
    let bytes = bytes.trim_ascii_start();
    let line = &bytes[..memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len())];
    let text = String::from_utf8_lossy(&line[..line.len().min(LENGTH)]);
    let printable = text.chars().map(|character| if character.is_control() { ' ' } else { character });
    printable.chain(if line.len() > LENGTH { "..." } else { "" }.chars()).collect()
}
