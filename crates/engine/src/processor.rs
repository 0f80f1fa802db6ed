//! What a session needs of a front end.

use std::ops::Range;

use whyslow_guest::{Clock, Exception, Memory, ThreadId, World};
use whyslow_profile::{Profile, RunDetails};
use whyslow_stacks::Stacks;

use crate::functions::FunctionMap;
use crate::heap::Heap;
use crate::riscv::RiscV;
use crate::timeline::Sampler;
use crate::triggers::Triggers;

/// Accesses closer than this, and than a cache line, touch no line but those of the two outermost.
pub const MAX_PROBE_SPAN: u8 = 64;

/// Whose cost it is, and whether it counts.
pub struct Books<'a> {
    pub stacks: &'a mut Stacks,
    pub functions: &'a mut FunctionMap,
    pub triggers: &'a mut Triggers,
}

/// One modelled core, which runs the threads of a world in turn.
pub trait Processor {
    fn books(&mut self) -> Books<'_>;

    fn as_riscv(&mut self) -> Option<&mut RiscV> {
        None
    }

    /// If allocations are followed. It has had every call and miss so far.
    fn heap(&mut self) -> Option<&mut Heap>;

    /// Instructions retired so far, counted or not.
    fn instructions(&self) -> u64;

    /// The running total. It is kept only if the world observes cycles or a trigger waits for one.
    fn cycles(&self) -> u64;

    fn idle(&mut self, cycles: u64);

    /// Runs the thread that the stacks have selected for about `instructions`, or for one block if that is 0. Returns
    /// whether an instruction stopped it, in which case [`Processor::complete`] must follow.
    fn run(&mut self, world: &mut dyn World, thread: ThreadId, instructions: u64) -> bool;

    /// Lets the world complete the instruction that stopped, or take its exception.
    fn complete(&mut self, world: &mut dyn World, thread: ThreadId, now: Clock);

    /// The process is now a forked child, whose profile starts here.
    fn enter_child(&mut self);

    /// The code in `range` may have changed.
    fn revalidate(&mut self, range: &Range<u64>, memory: &Memory);

    /// The code in `range` is gone.
    fn forget(&mut self, range: &Range<u64>);

    /// The cause and remedy, if `exception` at `pc` is for an instruction that real cores have and whyslow lacks.
    fn unsupported(&mut self, exception: Exception, pc: u64, memory: &Memory) -> Option<String>;

    /// What the user should hear, since the last call.
    fn take_warnings(&mut self) -> Vec<String>;

    /// Nothing more will run, so what only running needs may make room for the profile.
    fn retire(&mut self) {}

    /// Lets the sampler read the tallies.
    fn show_tallies(&mut self, sampler: &mut Sampler);

    /// The profile of everything counted so far.
    fn profile(&mut self, sampler: &Sampler, details: RunDetails) -> Profile;
}
