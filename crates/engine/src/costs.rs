//! What a front end tells the assembly of a profile: the code that ran, and what each instruction of it cost.

use std::ops::{AddAssign, Range};

use whyslow_machine::Machine;
use whyslow_machine::runtime::Misses;
use whyslow_profile::MetricKind::{self, Counted, Modelled};
use whyslow_stacks::{FunctionId, Tally};

use crate::callgrind::Events;
use crate::functions::FunctionMap;

/// What one instruction cost in one calling context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Costs {
    pub cycles: u64,
    pub instructions: u64,
    pub loads: u64,
    pub stores: u64,
    /// Conditional branches.
    pub branches: u64,
    /// Wrong directions, wrong targets, and the instruction misses that the core treats as one.
    pub branch_misses: u64,
    pub l1i_misses: u64,
    pub l1d_misses: u64,
    pub llc_misses: u64,
    pub dtlb_misses: u64,
}

/// A metric, and where [`Costs`] holds it.
pub type Column = (&'static str, MetricKind, fn(&Costs) -> u64);

/// Cycles come first, then instructions.
pub const METRICS: [Column; 10] = [
    ("cycles", Modelled, |costs| costs.cycles),
    ("instructions", Counted, |costs| costs.instructions),
    ("loads", Counted, |costs| costs.loads),
    ("stores", Counted, |costs| costs.stores),
    ("branches", Counted, |costs| costs.branches),
    ("branch_misses", Modelled, |costs| costs.branch_misses),
    ("l1i_misses", Modelled, |costs| costs.l1i_misses),
    ("l1d_misses", Modelled, |costs| costs.l1d_misses),
    ("llc_misses", Modelled, |costs| costs.llc_misses),
    ("dtlb_misses", Modelled, |costs| costs.dtlb_misses),
];

impl Costs {
    pub fn add_data_misses(&mut self, misses: Misses) {
        self.l1d_misses += misses.first_level;
        self.llc_misses += misses.last_level;
        self.dtlb_misses += misses.tlb;
        self.cycles += misses.cycles;
    }

    pub fn add_fetch_misses(&mut self, misses: Misses) {
        self.l1i_misses += misses.first_level;
        self.llc_misses += misses.last_level;
        self.cycles += misses.cycles;
    }
}

impl AddAssign for Costs {
    fn add_assign(&mut self, other: Self) {
        self.cycles += other.cycles;
        self.instructions += other.instructions;
        self.loads += other.loads;
        self.stores += other.stores;
        self.branches += other.branches;
        self.branch_misses += other.branch_misses;
        self.l1i_misses += other.l1i_misses;
        self.l1d_misses += other.l1d_misses;
        self.llc_misses += other.llc_misses;
        self.dtlb_misses += other.dtlb_misses;
    }
}

/// The [`Misses`] that start at `slot`.
pub fn misses_at(tally: &[u64], slot: u32) -> Misses {
    let [first_level, last_level, tlb, cycles] = std::array::from_fn(|index| tally[slot as usize + index]);
    Misses { first_level, last_level, tlb, cycles }
}

/// A call or tail call that the front end counts itself.
pub struct CallSite {
    pub pc: u64,
    /// The slots that add up to the times that it was made.
    pub slots: Range<u32>,
    pub callee: FunctionId,
    pub is_tail: bool,
}

/// Every block that a front end has planned.
pub trait Executed {
    type Block;
    type Insn: Copy + Sync;

    /// Pairs of a context and an instruction that a profile may hold. This bounds the memory that it takes.
    const MAX_ROWS: usize;

    fn machine(&self) -> &Machine;

    fn of_function(&self, function: FunctionId) -> impl Iterator<Item = &Self::Block>;

    /// The blocks that may have a cost in a tally of `function`, from the oldest.
    fn reached(&self, function: FunctionId, tally: &Tally) -> Vec<&Self::Block>;

    fn start(block: &Self::Block) -> u64;

    fn instructions(block: &Self::Block) -> usize;

    /// Visits the instructions of `code` that cost anything in one tally of its function. An address comes up once for
    /// each block that holds it.
    fn for_each_cost<'a>(
        &'a self,
        code: impl Iterator<Item = &'a Self::Block>,
        tally: &[u64],
        visit: impl FnMut(u64, &Self::Insn, &Costs),
    );

    fn for_each_cost_in(&self, function: FunctionId, tally: &Tally, visit: impl FnMut(u64, &Self::Insn, &Costs)) {
        self.for_each_cost(self.reached(function, tally).into_iter(), &tally.counters(), visit);
    }

    /// As [`Executed::for_each_cost_in`], with what Callgrind would count.
    fn for_each_event(&self, _function: FunctionId, _tally: &Tally, _visit: impl FnMut(u64, Events)) {}

    /// A jump counts as a call only if it goes to the start of another function.
    fn call_sites(&self, function: FunctionId, functions: &FunctionMap) -> Vec<CallSite>;

    fn disassemble(insn: &Self::Insn, address: u64) -> String;

    /// What a listing says beside the instruction at `pc`.
    fn remark(&self, _function: FunctionId, _pc: u64) -> Option<String> {
        None
    }
}
