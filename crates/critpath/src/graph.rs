//! The stream of executions, cut into batches and windows.

use whyslow_machine::Machine;
use whyslow_machine::keeper::Keeper;

use crate::books::{Books, Linked, lead_nodes};
use crate::fixes::Trial;
use crate::ledger::{Account, Visit};
use crate::linker::Linker;
use crate::shape::{IDEAL_WINDOW_FACTOR, Shape};
use crate::{Block, Categories, Category, Execution, Fixes, Instruction, Lanes, Scenarios, Slack, Totals};

/// How a [`Graph`] works.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub scenarios: Scenarios,
    /// Idealised everywhere, in the baseline too.
    pub ideal: Categories,
    pub lanes: Lanes,
    /// How many micro-ops to keep for [`Graph::slack`] and [`Graph::fixes`].
    pub retain: usize,
    /// Chooses which.
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { scenarios: Scenarios::Pairs, ideal: Categories::NONE, lanes: Lanes::Widest, retain: 1 << 19, seed: 0 }
    }
}

/// The dependence graph of one core's execution. Its results can be read once a window has [ended](Self::end_window).
///
/// A long window starts a second thread. A forked child must forget the graph rather than use or drop it.
pub struct Graph {
    machine: Machine,
    shape: Shape,
    options: Options,
    scenarios: Vec<Categories>,
    /// What each group of nodes has idealised in the baseline.
    groups: Vec<Categories>,
    linker: Linker,
    linked: Linked,
    keeper: Keeper<Books>,
}

impl Graph {
    /// Starts a window that is measured from its first instruction, with a weight of one.
    pub fn new(machine: &Machine, options: Options) -> Self {
        let shape = Shape::of(machine);
        let scenarios = options.scenarios.sets();
        Self {
            machine: machine.clone(),
            options,
            groups: Vec::new(),
            linker: Linker::new(shape.clone(), machine.out_of_order.clone()),
            linked: Linked { weight: 1, retain: options.retain, ..Linked::default() },
            keeper: Keeper::new(Books::new(&shape, scenarios.len(), &options)),
            scenarios,
            shape,
        }
    }

    /// Lowers straight-line code. `ideal` is idealised in it in every scenario.
    pub fn prepare(&mut self, instructions: &[Instruction], ideal: Categories) -> Block {
        let group = self.group(ideal);
        Block::new(&self.machine, &self.shape.port_sets, instructions, group)
    }

    /// Says at which address a block's `instructions` start. Without that, its fetch knows no boundaries.
    pub fn place(&self, block: &mut Block, instructions: &[Instruction], address: u64) {
        block.boundaries = crate::block::Boundaries::new(&self.shape, address, instructions);
    }

    /// Replaces what is idealised in one instruction of a block.
    pub fn idealise(&mut self, block: &mut Block, instruction: usize, ideal: Categories) {
        let (parts, group) = (block.instructions[instruction], self.group(ideal));
        block.nodes[parts.first_node as usize..=parts.last_node as usize]
            .iter_mut()
            .for_each(|node| node.group = group);
    }

    fn group(&mut self, ideal: Categories) -> u16 {
        let ideal = ideal | self.options.ideal;
        let group = self.groups.iter().position(|&group| group == ideal).unwrap_or_else(|| {
            let sets: Vec<_> = self.scenarios.iter().map(|&set| set | ideal).collect();
            self.keeper.settle().evaluator.add_group(&sets);
            self.groups.push(ideal);
            self.groups.len() - 1
        });
        group as u16
    }

    /// The instructions of warm-up that a window needs to fill even an idealised core.
    pub fn warm_up(&self) -> u64 {
        let window = if self.shape.in_order { 0 } else { self.shape.window };
        (IDEAL_WINDOW_FACTOR * window * 5 / 4).max(64) as u64
    }

    /// Empties the core. What follows is warm-up, and counts for nothing until [`Self::measure`].
    pub fn begin_window(&mut self) {
        self.end_window();
        self.linked.weight = 0;
        self.linker.forget();
        self.keeper.settle().restart();
    }

    /// What follows counts `weight` times.
    pub fn measure(&mut self, weight: u64) {
        self.flush();
        self.linked.weight = weight;
    }

    #[inline]
    pub fn execute(&mut self, block: &Block, execution: &Execution) {
        if block.nodes.is_empty() {
            return;
        }
        let linked = &mut self.linked;
        if linked.nodes.len() >= 4 * lead_nodes(&self.shape) {
            let Linked { weight, counters, functions, retain, .. } = *linked;
            self.keeper.submit(linked);
            (linked.weight, linked.counters, linked.functions, linked.retain) = (weight, counters, functions, retain);
        }
        self.linker.append(block, execution, &mut linked.nodes);
        let (function, counters) = (execution.function as usize, execution.counters as usize);
        linked.visits.push(Visit { end: linked.nodes.len(), function, counters });
        linked.counters = linked.counters.max(counters + block.instructions.len());
        linked.functions = linked.functions.max(function + 1);
    }

    /// Raises [`Options::retain`], for a run that has turned out to be long.
    pub fn retain(&mut self, micro_ops: usize) {
        self.linked.retain = self.linked.retain.max(micro_ops);
    }

    /// What was measured since the last call, unweighted. The core stays as it is, so the stream may go on.
    pub fn end_window(&mut self) -> Totals {
        self.flush();
        self.keeper.settle().take_window()
    }

    fn flush(&mut self) {
        if !self.linked.visits.is_empty() {
            self.keeper.settle().evaluate(&mut self.linked, true);
        }
    }

    /// What each entry of [`Totals::cycles`] idealises. The first is the baseline.
    pub fn scenarios(&self) -> &[Categories] {
        &self.scenarios
    }

    /// The baseline's weighted cycles for each counter.
    pub fn cycles(&self) -> &[u64] {
        &self.keeper.model().ledger.cycles
    }

    /// The baseline's weighted cycles in one function.
    pub fn cycles_of(&self, function: u32) -> u64 {
        self.keeper.model().function_cycles.get(function as usize * self.scenarios.len()).copied().unwrap_or(0)
    }

    /// Each function's weighted share.
    pub fn functions(&self) -> Vec<Totals> {
        let rows = self.keeper.model().function_cycles.chunks(self.scenarios.len());
        self.keeper.model().ledger.functions.iter().zip(rows).map(|(account, cycles)| account.totals(cycles)).collect()
    }

    /// The weighted sum of all windows.
    pub fn total(&self) -> Totals {
        let (mut account, mut cycles) = (Account::default(), vec![0; self.scenarios.len()]);
        for (&function, row) in self
            .keeper
            .model()
            .ledger
            .functions
            .iter()
            .zip(self.keeper.model().function_cycles.chunks(self.scenarios.len()))
        {
            account += function;
            cycles.iter_mut().zip(row).for_each(|(sum, cycles)| *sum += cycles);
        }
        account.totals(&cycles)
    }

    /// Criticality and slack in the baseline.
    pub fn slack(&self) -> Slack {
        Slack::of(&self.shape, &self.groups, &self.keeper.model().sample)
    }

    /// The fixes that would save most. `place_of` gathers sites into what one fix changes, such as a line or a loop.
    pub fn fixes(&self, slack: &Slack, place_of: impl Fn(u32, Category) -> u32) -> Fixes {
        self.trial(&place_of).search(slack)
    }

    /// The share of all cycles that each change saves. A change idealises some categories, each in one place.
    pub fn what_if(&self, changes: &[Vec<(u32, Category)>], place_of: impl Fn(u32, Category) -> u32) -> Vec<f64> {
        self.trial(&place_of).savings(changes).iter().map(|saving| saving.value).collect()
    }

    fn trial<'a>(&'a self, place_of: &'a dyn Fn(u32, Category) -> u32) -> Trial<'a> {
        Trial {
            shape: &self.shape,
            groups: &self.groups,
            sample: &self.keeper.model().sample,
            lanes: self.options.lanes,
            place_of,
        }
    }
}
