//! Hardware counters: Top-Down, the micro-op histogram and memory traffic.

use std::path::{Path, PathBuf};

use whyslow_profile::Metric;

/// The name of the root node that a profile charges every reading to.
pub const NODE: &str = "[counters]";

/// What to count.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// A process that has yet to call `exec`, from that call on, with the threads and children that it starts.
    BeforeExec(u32),
    /// A running process's threads, with the threads and children that they start.
    Process(u32),
    /// The cgroup with this folder, and those below it.
    Cgroup(&'a Path),
    /// Every CPU. Only this gives the memory traffic, and the histogram per core.
    Machine,
}

/// What the user may choose.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// `--counters FILE`: events and formulas to use instead of those shipped for this CPU.
    pub file: Option<PathBuf>,
    /// `--memory-peak GB_PER_SECOND`, here in bytes a second: what the memory can move, if the firmware does not say.
    pub memory_peak: Option<u64>,
}

/// Why nothing is counted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The machine has no counters, or does not let us use them. Say so, and go on without.
    #[error("{0}")]
    Unavailable(String),
    /// The user's file is at fault. Stop.
    #[error("{}: {problem}", path.display())]
    #[allow(missing_docs, reason = "the names say it")]
    File { path: PathBuf, problem: String },
}

/// What happened between two reads.
#[derive(Debug, Default)]
pub struct Reading {
    /// The metrics that could be worked out, which may differ from one reading to the next.
    pub metrics: Vec<(Metric, u64)>,
    /// What the user should know of them. Each is given once in the life of the counters.
    pub warnings: Vec<String>,
}

/// Open counters. They count until they are dropped.
#[derive(Debug)]
pub struct Counters {}

impl Counters {
    /// Starts counting.
    pub fn open(_target: Target, _settings: &Settings) -> Result<Self, Error> {
        Err(Error::Unavailable("no counters are described for this CPU".to_owned()))
    }

    /// What happened since the last read, or since the start. It also works once the target has ended.
    pub fn read(&mut self) -> Reading {
        Reading::default()
    }
}
