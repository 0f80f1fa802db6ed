//! What can go wrong, for callers to match on and for people to read.

use std::fmt;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("cannot allocate {0} bytes of device memory")]
    OutOfMemory(u64),
    #[error("{bytes} bytes at {address:#x} are not within one allocation of the device")]
    NotDeviceMemory { address: u64, bytes: u64 },
    #[error("{bytes} bytes at {address:#x} overlap memory that the device has already")]
    AlreadyDeviceMemory { address: u64, bytes: u64 },
    #[error("{0:#x} is not the start of an allocation of the device")]
    NotAnAllocation(u64),
    #[error("the module cannot be loaded: {0}")]
    Module(String),
    /// The grid, the block, the shared memory or the parameters do not fit. Nothing ran.
    #[error("{kernel} cannot be launched: {problem}")]
    Launch { kernel: String, problem: String },
    /// A thread stopped the launch.
    #[error(transparent)]
    Fault(#[from] Box<Fault>),
}

/// Why a launch stopped, and where.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    /// What happened, and the remedy.
    pub detail: String,
    /// The name in the PTX, which is mangled.
    pub kernel: String,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    /// File and line: the instruction's, then those of the calls that it was inlined into. Empty without `-lineinfo`.
    pub source: Vec<(String, u32)>,
    pub instruction: String,
    pub ptx_line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    OutOfBounds,
    Misaligned,
    /// An indirect call or branch to something that is not a target, or a barrier that does not exist.
    IllegalInstruction,
    StackOverflow,
    Trap,
    Assert,
    Deadlock,
    /// The launch ran past [`crate::Launch::budget`].
    Budget,
    /// The executor lacks an instruction or a function that a thread reached.
    Unsupported,
}

impl std::error::Error for Fault {}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ([bx, by, bz], [tx, ty, tz]) = (self.block, self.thread);
        write!(f, "{}\n  in kernel {}, block ({bx},{by},{bz}), thread ({tx},{ty},{tz})", self.detail, self.kernel)?;
        for (depth, (file, line)) in self.source.iter().enumerate() {
            write!(f, "\n  {} {}:{line}", if depth == 0 { "at" } else { "from" }, file.escape_debug())?;
        }
        write!(f, "\n  at `{}`", self.instruction)?;
        if self.source.is_empty() {
            write!(f, ", line {} of the PTX (compile with -lineinfo to see the source line)", self.ptx_line)?;
        }
        Ok(())
    }
}
