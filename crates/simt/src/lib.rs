//! Runs PTX kernels on the CPU, from the public PTX manual.
//!
//! The caller gives a [`Device`] parsed modules and launches their kernels. It gets the results in memory, or a [`Fault`]
//! that names the thread and the source line. A launch has the same outcome in every run and on any number of host
//! threads, even if its threads race. Nothing is timed.
//!
//! It is fast because each operation is decoded once and works on a whole warp in the host's vectors, because small
//! functions are inlined and simplified first, and because independent blocks run on several threads.

mod device;
mod error;
mod memory;
mod module;
mod run;
mod scalar;
mod translate;

use std::ops::Range;

pub use device::{Device, Kernel, ModuleId};
pub use error::{Error, Fault, FaultKind};

const MAX_THREADS: u32 = 1024;
const MAX_SHARED_BYTES: u32 = 227 << 10;
const MAX_PARAMETER_BYTES: u64 = 32764;
const MAX_STACK_BYTES: u32 = 512 << 10;
const MAX_CALL_DEPTH: u32 = 4096;
const MAX_RESIDENT_BLOCKS: usize = 1024;

/// What a kernel takes and needs.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    /// Where each argument goes in [`Launch::parameters`].
    pub parameters: Vec<Range<usize>>,
    /// Static shared memory.
    pub shared_bytes: u32,
    pub local_bytes: u32,
    pub max_threads: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    pub parameters: &'a [u8],
    /// How many warp instructions it may run.
    pub budget: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    pub warp_instructions: u64,
    /// How many blocks ran beside others. This alone may differ from run to run.
    pub parallel_blocks: u64,
    /// How often threads went on without reconverging, because the others of their warp spun.
    pub early_releases: u64,
}

/// How operations are carried out. All give the same results; the slower ones exist to show that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Engine {
    #[default]
    Fastest,
    /// No AVX-512, even if the host has it.
    Avx2,
    /// Only what every host of this architecture has.
    Portable,
    /// Lane by lane, and not optimised.
    Reference,
}
