//! Says whose the baseline's cycles and dispatch slots are.

use std::ops::AddAssign;

use crate::evaluator::Progress;
use crate::node::{Node, flag};
use crate::shape::Shape;

/// Dispatch slots by what became of them: the second level of Top-Down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TopDown {
    /// Retiring: used by instructions that take one slot.
    pub light_operations: u64,
    /// Retiring: used by the rest.
    pub heavy_operations: u64,
    /// Bad speculation: from a mispredicted branch until the right path arrives.
    pub branch_mispredicts: u64,
    /// Bad speculation: lost while the pipeline empties for one instruction.
    pub machine_clears: u64,
    /// Front end: lost to instruction misses.
    pub fetch_latency: u64,
    /// Front end: lost to taken branches and the width of fetch.
    pub fetch_bandwidth: u64,
    /// Back end: full while commit waits for a load or store.
    pub memory_bound: u64,
    /// Back end: full while commit waits for anything else.
    pub core_bound: u64,
}

impl TopDown {
    pub fn retiring(&self) -> u64 {
        self.light_operations + self.heavy_operations
    }

    pub fn bad_speculation(&self) -> u64 {
        self.branch_mispredicts + self.machine_clears
    }

    pub fn frontend_bound(&self) -> u64 {
        self.fetch_latency + self.fetch_bandwidth
    }

    pub fn backend_bound(&self) -> u64 {
        self.memory_bound + self.core_bound
    }

    pub fn slots(&self) -> u64 {
        self.retiring() + self.bad_speculation() + self.frontend_bound() + self.backend_bound()
    }
}

/// What a function, a window or a run took.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub instructions: u64,
    /// In each scenario.
    pub cycles: Vec<u64>,
    pub top_down: TopDown,
}

/// Indexes of an [`Account`]: the fates of a slot, then what commit waited for, then instructions.
const LIGHT: usize = 0;
const HEAVY: usize = 1;
const MISPREDICT: usize = 2;
const CLEAR: usize = 3;
const FETCH_LATENCY: usize = 4;
const FETCH_BANDWIDTH: usize = 5;
const BACK_END: usize = 6;
const CORE_WAIT: usize = 7;
const MEMORY_WAIT: usize = 8;
const INSTRUCTIONS: usize = 9;

#[derive(Clone, Copy, Debug, Default)]
pub struct Account([u64; INSTRUCTIONS + 1]);

impl AddAssign for Account {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }
}

impl Account {
    pub fn times(self, weight: u64) -> Self {
        Self(self.0.map(|count| count * weight))
    }

    pub fn totals(&self, cycles: &[u64]) -> Totals {
        let counts = &self.0;
        let waits = u128::from(counts[CORE_WAIT] + counts[MEMORY_WAIT]).max(1);
        let memory_bound = (u128::from(counts[BACK_END]) * u128::from(counts[MEMORY_WAIT]) / waits) as u64;
        let top_down = TopDown {
            light_operations: counts[LIGHT],
            heavy_operations: counts[HEAVY],
            branch_mispredicts: counts[MISPREDICT],
            machine_clears: counts[CLEAR],
            fetch_latency: counts[FETCH_LATENCY],
            fetch_bandwidth: counts[FETCH_BANDWIDTH],
            memory_bound,
            core_bound: counts[BACK_END] - memory_bound,
        };
        Totals { instructions: counts[INSTRUCTIONS], cycles: cycles.to_vec(), top_down }
    }
}

/// One execution of a block, among the nodes of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub end: usize,
    pub function: usize,
    pub counters: usize,
}

pub struct Ledger {
    width: u32,
    /// A wrong path can take this many slots before the window is full.
    wrong_path_slots: u32,
    in_order: bool,
    /// Slots taken in the current cycle of dispatch.
    used: u32,
    /// The function and the counter of the last instruction, if it was mispredicted.
    mispredicted: Option<(usize, usize)>,
    pub cycles: Vec<u64>,
    pub functions: Vec<Account>,
    /// Unweighted.
    pub window: Account,
}

impl Ledger {
    pub fn new(shape: &Shape) -> Self {
        let width = shape.dispatch_width as u32;
        let penalty = shape.mispredict_penalty.max(shape.indirect_penalty);
        Self {
            width,
            wrong_path_slots: shape.window as u32 + width * u32::from(penalty),
            in_order: shape.in_order,
            used: 0,
            mispredicted: None,
            cycles: Vec::new(),
            functions: Vec::new(),
            window: Account::default(),
        }
    }

    pub fn restart(&mut self) {
        (self.used, self.mispredicted, self.window) = (0, None, Account::default());
    }

    pub fn record(&mut self, nodes: &[Node], progress: &[Progress], visits: &[Visit], weight: u64) {
        let mut start = 0;
        for visits in visits.chunk_by(|a, b| a.function == b.function) {
            let mut account = Account::default();
            for visit in visits {
                self.record_visit(&nodes[start..visit.end], &progress[start..visit.end], visit, weight, &mut account);
                start = visit.end;
            }
            self.functions[visits[0].function] += account.times(weight);
            self.window += account;
        }
    }

    /// A cycle goes to the instruction that commit is waiting for, or to the branch that emptied the window.
    #[inline(always)]
    fn record_visit(
        &mut self,
        nodes: &[Node],
        progress: &[Progress],
        visit: &Visit,
        weight: u64,
        account: &mut Account,
    ) {
        let counts = &mut account.0;
        let mut next_counter = visit.counters;
        let mut after_mispredict = self.mispredicted.take();
        for (node, progress) in nodes.iter().zip(progress) {
            let counter = next_counter - usize::from(node.has(flag::REPEAT));
            next_counter += usize::from(node.has(flag::ENDS_INSTRUCTION));
            let slot = u32::from(node.has(flag::SLOT));
            let mut lost = (u32::from(progress.dispatch) * self.width).saturating_sub(self.used);
            self.used = if progress.dispatch > 0 { 0 } else { self.used } + slot;
            counts[if node.has(flag::HEAVY) { HEAVY } else { LIGHT }] += u64::from(slot);

            let mut waited = progress.commit;
            let mut fate = if node.fetch_miss > 0 { FETCH_LATENCY } else { FETCH_BANDWIDTH };
            fate = if progress.starved == 0 { BACK_END } else { fate };
            if node.has(flag::ALONE) && !self.in_order {
                fate = if node.has(flag::HEAVY) { BACK_END } else { CLEAR };
            }
            if let Some((function, branch)) = after_mispredict.take() {
                let drained = progress.drained.min(waited);
                waited -= drained;
                // Functions' cycles add up to their instructions' only if none cross between them.
                self.cycles[if function == visit.function { branch } else { counter }] += u64::from(drained) * weight;
                if progress.starved > 0 {
                    let fetching = lost.min(u32::from(node.fetch_miss) * self.width);
                    let wasted = (lost - fetching).min(self.wrong_path_slots);
                    counts[FETCH_LATENCY] += u64::from(fetching);
                    self.functions[function].0[MISPREDICT] += u64::from(wasted) * weight;
                    self.window.0[MISPREDICT] += u64::from(wasted);
                    (lost, fate) = (lost - fetching - wasted, BACK_END);
                }
            }
            counts[fate] += u64::from(lost);
            self.cycles[counter] += u64::from(waited) * weight;
            let stalled = waited.saturating_sub(progress.drained + u16::from(self.in_order));
            counts[if node.has(flag::LOAD | flag::STORE) { MEMORY_WAIT } else { CORE_WAIT }] += u64::from(stalled);
        }
        counts[INSTRUCTIONS] += (next_counter - visit.counters) as u64;
        if nodes.last().is_some_and(|node| node.has(flag::MISPREDICTED)) {
            self.mispredicted = Some((visit.function, next_counter - 1));
        }
    }
}
