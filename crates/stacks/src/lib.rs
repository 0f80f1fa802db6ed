//! Turns calls, returns, traps and task switches into a calling-context tree.
//!
//! The caller partitions code into functions, reports each transfer of control between them, and
//! counts whatever it likes in the current *tally*: an array of counters that belongs to one
//! function in one calling context. What the counters mean is the caller's job.
//! A [`Namer`] then gives each instruction its locations in a profile, and a [`Stopwatch`] times single calls.
//!
//! It is fast because translated code can do the common cases itself. A call site caches the tally
//! it leads to in a *link slot* of the caller's tally, so a call is a load and a push onto
//! [`Thread`]'s shadow stack, and a return is two comparisons and a pop.
//!
//! The tree is exact but for these rules, which keep its size independent of the length of the run:
//! - a call to a function already on the context's path folds back to that earlier context;
//! - a tail call replaces the caller's frame;
//! - each *region* of the run has a tree of its own, and a thread that enters one takes its whole stack along;
//! - once tallies fill their memory budget, new contexts lose their callers. [`Stacks::pack`] puts that off.

mod naming;
mod shadow;
mod stopwatch;
mod timing;
mod transfers;
mod tree;
mod trigger;
mod unwind;

pub use naming::{Compiled, Namer};
pub use shadow::{Frame, Thread};
pub use stopwatch::{Moment, Stopwatch, describe};
pub use transfers::Stacks;
pub use tree::{Caller, ContextId, RegionId, Tally};
pub use trigger::{Trigger, TriggerError};

/// Slots in the link of a direct site: the tally it leads to, or 0 for "ask [`Stacks`]".
pub const DIRECT_LINK_SLOTS: u32 = 1;
/// Slots in the link of an indirect site: the last target, its tally, the number of times that the
/// link was followed, and one private slot.
pub const INDIRECT_LINK_SLOTS: u32 = 4;

/// A function. The caller numbers them densely from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub u32);

/// Where control arrives.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub pc: u64,
    pub function: FunctionId,
    /// Whether `pc` is the function's first instruction.
    pub is_entry: bool,
}

/// A call in progress, as read from the guest's own stack.
#[derive(Clone, Copy, Debug)]
pub struct Suspended {
    /// The caller, and its call instruction.
    pub function: FunctionId,
    pub pc: u64,
    pub return_address: u64,
    /// The stack pointer at the call.
    pub sp: u64,
}

/// An instruction that calls or leaves the current function.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub pc: u64,
    /// The first slot of its link, from [`Stacks::reserve`].
    pub link: u32,
    pub indirect: bool,
}
