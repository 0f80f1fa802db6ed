//! What the command tells the program's sessions.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use whyslow_sass::Tools;

/// Names the file that holds the plan. Results go in its folder.
pub const PLAN_VARIABLE: &str = "WHYSLOW_GPU_PLAN";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// The compiled handlers. Without them, nothing is instrumented.
    pub handlers: Option<String>,
    /// Narrows every handler's placement.
    pub filter: String,
    /// The value of each of the handlers' settings.
    pub settings: Vec<u64>,
    pub selection: Selection,
    /// A folder for a copy of each instrumented module.
    pub kept: Option<PathBuf>,
    /// For the SASS level.
    pub tools: Option<Tools>,
    /// Of each kernel's launches, one in so many is profiled.
    pub every: u64,
    pub is_timed: bool,
    /// Several runs share the computer, so each keeps to one core.
    pub is_serial: bool,
    pub draw: Option<Draw>,
    /// Overrides the selection.
    pub only: Option<OneLaunch>,
}

impl Plan {
    /// Saves a copy of a module, if that was asked for.
    pub fn keep(&self, name: &str, module: &[u8]) -> Result<(), String> {
        let Some(path) = self.kept.as_ref().map(|folder| folder.join(name)) else { return Ok(()) };
        fs::write(&path, module).map_err(|error| format!("cannot write {}: {error}", path.display()))
    }
}

/// Which launches to profile. Each process counts for itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// Patterns of names. With none, every kernel matches.
    pub kernels: Vec<String>,
    /// How many launches of those to pass over first.
    pub skip: u64,
    pub count: Option<u64>,
}

/// Asks for random places among all that the threads' words count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Draw {
    pub seed: u64,
    pub numbers: Range<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub launch: u64,
    pub module: usize,
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub thread: u64,
    /// Below the thread's word.
    pub step: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OneLaunch {
    /// In the order in which processes first use CUDA.
    pub process: usize,
    pub launch: u64,
    pub kernel: String,
    /// Whether the process ends as soon as that launch has.
    pub is_last: bool,
}
