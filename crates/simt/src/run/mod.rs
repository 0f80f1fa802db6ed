//! Runs a translated kernel: `grid` gives blocks to host threads, `block` takes turns among warps, `warp` among
//! divergent paths, and the rest are the operations, each on 32 lanes.

mod access;
mod atomic;
mod block;
mod builtin;
mod collective;
mod context;
mod footprint;
mod grid;
mod lanes;
mod printf;
pub(crate) mod select;
mod special;
mod vector;
mod warp;

pub(crate) use access::{CONSTANT_WINDOW, LOCAL_WINDOW, SHARED_WINDOW, WINDOW_SHIFT};
pub(crate) use atomic::Update;
pub(crate) use builtin::Builtin;
pub(crate) use collective::{Collective, Reduction, Shuffle};
pub(crate) use context::{Inputs, Slot};
pub(crate) use grid::{Pool, run};
use rustc_hash::FxHashMap;
pub(crate) use special::Special;

use crate::module::Origin;
use crate::translate::ir::{Action, Constant, Transfer};
use crate::{FaultKind, Signature};
use context::Context;

#[derive(Default)]
pub(crate) struct Program {
    pub name: String,
    pub signature: Signature,
    pub required_block: Option<[u32; 3]>,
    pub dynamic_shared_address: u64,
    pub reserved_shared_bytes: u32,
    pub uses_heap: bool,
    pub code: Vec<Code>,
    /// The kernel first.
    pub functions: Vec<Callable>,
    /// Functions by their addresses.
    pub callables: FxHashMap<u64, usize>,
    pub constants: Vec<(Slot, Constant)>,
    pub constant_rows: usize,
    pub register_rows: usize,
    pub access_sites: usize,
    pub poll_sites: usize,
    pub origins: Vec<Origin>,
    pub true_lanes: select::TrueLanes,
}

pub(crate) struct Callable {
    pub entry: u32,
    pub parameters: Vec<Slot>,
    /// Cleared on entry, so that reading them repeats too.
    pub undefined: Vec<Slot>,
    pub frame_bytes: u32,
}

/// A basic block. The fields are those of [`crate::translate::ir::End`].
pub(crate) struct Code {
    pub ops: Vec<Op>,
    pub weight: u32,
    pub transfer: Transfer,
    pub sources: Vec<Slot>,
    pub results: Vec<Slot>,
    /// What a call must keep.
    pub saved: Vec<Slot>,
    pub targets: Vec<u32>,
    pub join: Option<u32>,
    pub origin: u32,
}

/// Runs an operation on the lanes of a mask, which is never empty. The host must have the features that it was built for.
pub(crate) type Run = unsafe fn(&mut Context, &Op, u32) -> Flow;

pub(crate) struct Op {
    pub run: Run,
    pub unguarded: Run,
    /// What `unguarded` falls back on.
    pub general: Run,
    pub guard: Slot,
    pub result: Slot,
    pub sources: [Slot; 4],
    /// Its number among the memory accesses, or among the polls.
    pub site: u32,
    pub origin: u32,
    pub action: Action,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flow {
    Next,
    /// The operation needs lanes that are elsewhere, and has not run.
    Wait,
    /// The lanes seem to spin: let other warps run.
    Yield,
    /// They have spun for long.
    Stuck,
    /// The context holds a [`Stop`].
    Stop,
}

/// A fault, before its place is put into words.
pub(crate) struct Stop {
    pub kind: FaultKind,
    pub detail: String,
    pub origin: u32,
    pub block: [u32; 3],
    /// The thread's number within the block.
    pub thread: u32,
}
