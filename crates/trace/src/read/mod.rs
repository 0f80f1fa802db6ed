//! Reads traces in any of the simulators' formats, and has them folded.
//!
//! Each trace is read by a thread of its own: `input` gives its bytes, `format` recognises them, and that format's
//! reader writes to an `output`. The calling thread takes those in order of time to the [`Folder`](crate::fold::Folder).

mod counters;
mod error;
mod format;
mod input;
mod lines;
mod log;
mod merge;
mod output;
mod probe;
mod scan;
mod timed;
mod tracerv;
mod vector;
mod wave;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use self::error::{Error, Problem};
pub use self::format::Format;
pub use self::merge::profile;
pub use self::timed::timed_commits;
pub use self::wave::Signals;
use crate::fold;

/// What to read, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// One for each core, unless the format names its cores. `-` is standard input.
    pub traces: Vec<PathBuf>,
    /// AutoCounter files.
    pub counters: Vec<PathBuf>,
    /// Without it, each trace is recognised by its content.
    pub format: Option<Format>,
    /// The commit slots in a record of a binary TracerV trace.
    pub commit_width: Option<usize>,
    /// The length of a cycle in a gem5 log.
    pub ticks_per_cycle: Option<u64>,
    pub signals: Signals,
    /// Its `cycles` and `events` are set from the traces.
    pub fold: fold::Options,
    /// Once set, every trace ends where it is.
    pub interrupt: Arc<AtomicBool>,
}
