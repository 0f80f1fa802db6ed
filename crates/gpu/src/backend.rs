//! What a [`Session`](crate::Session) needs from whatever runs the kernels.

use serde::{Deserialize, Serialize};
use whyslow_sass::Cubin;

/// Where the kernels run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Cpu,
    Device,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Executor {
    pub target: Target,
    /// For people: "NVIDIA H100 (sm_90)".
    pub name: String,
    /// The newest PTX target that it runs: 90 for sm_90.
    pub architecture: u32,
    /// How many values `%smid` takes. Each gets its own counters, as far as memory allows.
    pub multiprocessors: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub usize);

#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub module: ModuleId,
    /// As the PTX spells it.
    pub kernel: &'a str,
    pub grid: [u32; 3],
    pub block: [u32; 3],
}

/// One uninstrumented launch on a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub nanoseconds: u64,
    /// For each thread.
    pub registers: u32,
    /// For each thread: spills and other stack.
    pub local_bytes: u32,
    /// For each block, static and dynamic.
    pub shared_bytes: u32,
    /// The share of a multiprocessor's warps that this launch can fill.
    pub occupancy: f64,
}

/// Global memory, as the host sees it. Each call is complete when it returns, and errors are sentences for the user.
pub trait Backend {
    /// Zeroed memory.
    fn allocate(&mut self, bytes: usize) -> Result<u64, String>;
    fn free(&mut self, address: u64) -> Result<(), String>;
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), String>;
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), String>;
    /// The address of a module's `.global` variable.
    fn global(&mut self, module: ModuleId, name: &str) -> Result<u64, String>;
    /// Waits for every stream. An error means that a kernel failed.
    fn synchronise(&mut self) -> Result<(), String>;
}

/// What the SASS level needs besides. Errors are clauses about one kernel, which then runs as it was.
pub trait Loader: Backend {
    /// A module's machine code, which uses the variables of the program's own copy.
    fn cubin(&mut self, module: ModuleId) -> Result<Cubin, String>;
    /// Loads a rewritten copy of that, and returns a number for one of its kernels.
    fn load(&mut self, module: ModuleId, kernel: &str, cubin: &Cubin) -> Result<usize, String>;
    /// Loads PTX, and returns the addresses of these variables.
    fn load_variables(&mut self, ptx: &str, names: &[String]) -> Result<Vec<u64>, String>;
}
