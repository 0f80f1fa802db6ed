//! Everything that running code reads and writes, whether it is interpreted or translated.

use std::io;

use whyslow_guest::{Exception, Hart, Memory};
use whyslow_isa::Xlen;
use whyslow_machine::runtime::{MemoryModel, Predictor};
use whyslow_machine::{Carry, Machine};
use whyslow_stacks::Stacks;

use super::block::{BlockId, Blocks, Surroundings};
use super::heap::{HeapWatch, MissLog};
use super::offload::Offload;
use super::outside::Outside;
use super::scratchpads::Scratchpads;
use super::trace::Notes;
use crate::functions::FunctionMap;
use crate::triggers::Triggers;

/// The stack pointer's register.
pub const SP: usize = 2;

/// One modelled core and the thread that is on it. Translated code addresses the fields by offset.
#[repr(C)]
pub struct Core {
    pub hart: Hart,
    /// Instructions left in the quantum. A block subtracts its length at its exit. Only an exit that can close a loop
    /// looks at it: a taken backward branch or jump, a call, an indirect jump, or a return that matches no call.
    pub budget: i64,
    /// The running total of cycles. It means something only if `live_cycles`.
    pub cycles: u64,
    pub stacks: Stacks,
    pub predictor: Predictor,
    pub memory_model: MemoryModel,
    /// The hazards that the block at `hart.pc` starts with.
    pub carry: Carry,
    pub live_cycles: bool,
    /// A store within the 64 bytes from this address ends the quantum.
    pub watched_line: Option<u64>,
    pub xlen: Xlen,
    pub blocks: Blocks,
    pub functions: FunctionMap,
    pub triggers: Triggers,
    /// What [`Core::instructions`] will be when `budget` reaches 0.
    quantum_end: u64,
    /// The part of the quantum that is kept out of `budget`.
    withheld: u64,
    /// Whether translated code returns before a block that a trigger watches.
    pub pauses_at_marks: bool,
    /// Of the latest block that was traced.
    pub notes: Notes,
    /// Present if the core is attached to a system.
    pub outside: Option<Box<Outside>>,
    pub scratchpads: Scratchpads,
    pub offload: Offload,
    /// Present if allocations are followed.
    pub heap: Option<Box<HeapWatch>>,
    pub miss_log: MissLog,
    /// The top of the shadow stack inside the allocator that the thread is in, or 0.
    pub allocator_frame: usize,
}

impl Core {
    /// TLBs take part only if the program is `paged`. Fails if the host refuses memory for the models.
    pub fn new(machine: &Machine, xlen: Xlen, paged: bool, triggers: Triggers) -> io::Result<Self> {
        let memory_model = MemoryModel::new(machine, paged)?;
        let line_shift = |map: Option<*const u8>| map.map(|_| memory_model.line_shift());
        let (data, fetch) = (line_shift(memory_model.data_map()), line_shift(memory_model.fetch_map()));
        let mut stacks = Stacks::new();
        stacks.set_counting(triggers.counts_from_entry());
        let mut blocks = Blocks::new(machine.clone(), xlen, data, fetch);
        blocks.probes_every_access = machine.scratchpads.iter().any(|it| data.is_some() || it.latency > 1);
        Ok(Self {
            heap: triggers.follows_heap.then(HeapWatch::new),
            miss_log: MissLog::new(),
            allocator_frame: 0,
            hart: Hart::default(),
            budget: 0,
            cycles: 0,
            stacks,
            predictor: Predictor::new(machine.predictor)?,
            memory_model,
            carry: Carry::default(),
            live_cycles: triggers.need_cycles() || machine.accelerators.iter().any(|it| it.interval > 0),
            watched_line: None,
            xlen,
            blocks,
            functions: FunctionMap::new(),
            triggers,
            quantum_end: 0,
            withheld: 0,
            pauses_at_marks: false,
            notes: Notes::default(),
            outside: None,
            scratchpads: Scratchpads::default(),
            offload: Offload::new(machine),
        })
    }

    /// Instructions retired so far, counted or not.
    pub fn instructions(&self) -> u64 {
        self.quantum_end.wrapping_sub(self.budget as u64)
    }

    pub fn begin_quantum(&mut self, instructions: u64) {
        let instructions = instructions.min(i32::MAX as u64);
        self.quantum_end = self.instructions() + instructions;
        (self.budget, self.withheld) = (instructions as i64, 0);
    }

    /// Calls `run` with a budget of at most `instructions`. The quantum still ends where it would have.
    pub fn limited<T>(&mut self, instructions: u64, run: impl FnOnce(&mut Self) -> T) -> T {
        self.withheld = (self.budget.max(0) as u64).saturating_sub(instructions);
        self.budget -= self.withheld as i64;
        self.quantum_end -= self.withheld;
        let result = run(self);
        self.budget += self.withheld as i64;
        self.quantum_end += std::mem::take(&mut self.withheld);
        result
    }

    /// Makes the next look at the budget end the quantum.
    pub fn end_quantum(&mut self) {
        self.begin_quantum(0);
    }

    /// Whether a store to `address` must end the quantum.
    pub fn watches(watched_line: Option<u64>, address: u64) -> bool {
        watched_line.is_some_and(|watched| address.wrapping_sub(watched) < 64)
    }

    /// The block at `hart.pc` for the current hazards. Afterwards the current tally is one of its function.
    pub fn block_here(&mut self, memory: &Memory) -> Result<BlockId, Exception> {
        self.follow_allocator(memory);
        let Self { hart, carry, blocks, functions, triggers, stacks, .. } = self;
        let id = blocks.get(hart.pc, carry, &mut Surroundings { memory, functions, triggers, stacks })?;
        if blocks[id].function != stacks.function() {
            stacks.relocate(functions.target(hart.pc));
        }
        Ok(id)
    }
}
