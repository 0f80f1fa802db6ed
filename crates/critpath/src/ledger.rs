//! Says whose the baseline's cycles and dispatch slots are.

use std::hint::select_unpredictable;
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
    /// The last instruction, if it was mispredicted.
    mispredicted: Option<Owner>,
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
            let mut stint = Stint { weight, used: self.used, ..Stint::default() };
            for visit in visits {
                self.record_visit(&nodes[start..visit.end], &progress[start..visit.end], visit, &mut stint);
                start = visit.end;
            }
            // Whatever slots nothing else explains were lost to the back end.
            let counts = &mut stint.account.0;
            counts[LIGHT] = stint.slots - counts[HEAVY];
            counts[MEMORY_WAIT] = stint.memory_wait;
            counts[CORE_WAIT] = stint.wait - stint.memory_wait;
            let passed = stint.dispatch_cycles * u64::from(self.width) + u64::from(stint.used) - u64::from(self.used);
            counts[BACK_END] = passed.saturating_sub(stint.slots + stint.explained);
            self.used = stint.used;
            self.functions[visits[0].function] += stint.account.times(weight);
            self.window += stint.account;
        }
    }

    /// A cycle goes to the instruction that commit is waiting for, or to the branch that emptied the window.
    #[inline(always)]
    fn record_visit(&mut self, nodes: &[Node], progress: &[Progress], visit: &Visit, stint: &mut Stint) {
        let mut next_counter = visit.counters;
        for (node, progress) in nodes.iter().zip(progress) {
            let (mut counter, mut cycles, mut wait) = (next_counter, progress.commit, progress.commit);
            let is_starved = node.has(flag::FETCHED) & (progress.starved > 0) & (progress.dispatch > 0);
            if is_starved | node.has(flag::HEAVY | flag::ALONE | flag::MISPREDICTED) | self.mispredicted.is_some() {
                counter -= usize::from(node.has(flag::REPEAT));
                cycles -= self.record_rare(node, progress, (visit.function, counter), is_starved, stint);
                wait = wait.saturating_sub(progress.drained);
            }
            self.cycles[counter] += u64::from(cycles) * stint.weight;
            next_counter += usize::from(node.has(flag::ENDS_INSTRUCTION));
            let slot = node.has(flag::SLOT);
            stint.slots += u64::from(slot);
            stint.used = select_unpredictable(progress.dispatch > 0, 0, stint.used) + u32::from(slot);
            stint.dispatch_cycles += u64::from(progress.dispatch);
            // An in-order core takes a cycle over everything.
            let wait = u64::from(wait.saturating_sub(self.in_order.into()));
            stint.wait += wait;
            stint.memory_wait += select_unpredictable(node.has(flag::LOAD | flag::STORE), wait, 0);
        }
        stint.account.0[INSTRUCTIONS] += (next_counter - visit.counters) as u64;
    }

    /// Explains the slots lost just before `node`. Returns the cycles that it has charged to a branch.
    #[inline(always)]
    fn record_rare(
        &mut self,
        node: &Node,
        progress: &Progress,
        owner: Owner,
        is_starved: bool,
        stint: &mut Stint,
    ) -> u16 {
        let counts = &mut stint.account.0;
        counts[HEAVY] += u64::from(node.has(flag::HEAVY) & node.has(flag::SLOT));
        let lost = (u32::from(progress.dispatch) * self.width).saturating_sub(stint.used);
        let branch = std::mem::replace(&mut self.mispredicted, node.has(flag::MISPREDICTED).then_some(owner));
        let mut explained = 0;
        if let (true, Some((function, _))) = (is_starved, branch) {
            let fetching = lost.min(u32::from(node.fetch_miss) * self.width);
            let wasted = (lost - fetching).min(self.wrong_path_slots);
            counts[FETCH_LATENCY] += u64::from(fetching);
            self.functions[function].0[MISPREDICT] += u64::from(wasted) * stint.weight;
            self.window.0[MISPREDICT] += u64::from(wasted);
            explained = fetching + wasted;
        } else if node.has(flag::ALONE) && !self.in_order {
            explained = lost;
            counts[CLEAR] += u64::from(explained);
        } else if is_starved {
            explained = lost;
            counts[if node.fetch_miss > 0 { FETCH_LATENCY } else { FETCH_BANDWIDTH }] += u64::from(lost);
        }
        stint.explained += u64::from(explained);
        // A function's cycles are those of its instructions only if none cross to another.
        let Some((_, counter)) = branch.filter(|branch| branch.0 == owner.0) else { return 0 };
        let drained = progress.drained.min(progress.commit);
        self.cycles[counter] += u64::from(drained) * stint.weight;
        drained
    }
}

/// A function and a counter.
type Owner = (usize, usize);

/// Running sums over consecutive visits to one function.
#[derive(Default)]
struct Stint {
    weight: u64,
    account: Account,
    used: u32,
    slots: u64,
    dispatch_cycles: u64,
    /// Lost slots that are not the back end's.
    explained: u64,
    wait: u64,
    memory_wait: u64,
}
