//! The stream of executions, cut into batches and windows.

use whyslow_machine::Machine;

use crate::evaluator::{Batch, Evaluator, Progress, Stretch};
use crate::fixes::Trial;
use crate::ledger::{Account, Ledger, Visit};
use crate::linker::Linker;
use crate::node::Node;
use crate::ports::Calendars;
use crate::sample::{Piece, Sample};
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

/// The dependence graph of one core's execution. Its results cover the windows that have [ended](Self::end_window).
pub struct Graph {
    machine: Machine,
    shape: Shape,
    options: Options,
    scenarios: Vec<Categories>,
    /// What each group of nodes has idealised in the baseline.
    groups: Vec<Categories>,
    linker: Linker,
    calendars: Calendars,
    evaluator: Evaluator,
    ledger: Ledger,
    sample: Sample,
    /// The end of the last batch, and then the next.
    nodes: Vec<Node>,
    lead: usize,
    /// No node of the lead still waits for its slack.
    lead_is_judged: bool,
    visits: Vec<Visit>,
    stretches: Vec<Stretch>,
    progress: Vec<Progress>,
    /// Zero during warm-up.
    weight: u64,
    /// A row of scenarios for each function.
    function_cycles: Vec<u64>,
    window_cycles: Vec<u64>,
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
            calendars: Calendars::EMPTY,
            evaluator: Evaluator::new(&shape, scenarios.len(), options.lanes),
            ledger: Ledger::new(&shape),
            sample: Sample::new(options.retain, options.seed),
            nodes: Vec::new(),
            lead: 0,
            lead_is_judged: true,
            visits: Vec::new(),
            stretches: Vec::new(),
            progress: Vec::new(),
            weight: 1,
            function_cycles: Vec::new(),
            window_cycles: vec![0; scenarios.len()],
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
            self.evaluator.add_group(&self.scenarios.iter().map(|&set| set | ideal).collect::<Vec<_>>());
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
        self.nodes.clear();
        (self.lead, self.weight) = (0, 0);
        self.linker.forget();
        self.calendars = Calendars::EMPTY;
        self.evaluator.restart();
        self.ledger.restart();
    }

    /// Raises [`Options::retain`], for a run that has turned out to be long.
    pub fn retain(&mut self, micro_ops: usize) {
        self.sample.capacity = self.sample.capacity.max(micro_ops);
    }

    /// What follows counts `weight` times.
    pub fn measure(&mut self, weight: u64) {
        self.flush(true);
        self.weight = weight;
    }

    #[inline]
    pub fn execute(&mut self, block: &Block, execution: &Execution) {
        if block.nodes.is_empty() {
            return;
        }
        if self.nodes.len() >= self.lead + self.batch_nodes() {
            self.flush(false);
        }
        self.linker.append(block, execution, &mut self.nodes);
        let (function, counters) = (execution.function as usize, execution.counters as usize);
        self.visits.push(Visit { end: self.nodes.len() - self.lead, function, counters });
        if self.ledger.cycles.len() < counters + block.instructions.len() {
            self.ledger.cycles.resize(counters + block.instructions.len(), 0);
        }
        if self.ledger.functions.len() <= function {
            self.ledger.functions.resize(function + 1, Account::default());
            self.function_cycles.resize((function + 1) * self.scenarios.len(), 0);
        }
    }

    /// What was measured since the last call, unweighted. The core stays as it is, so the stream may go on.
    pub fn end_window(&mut self) -> Totals {
        self.flush(true);
        let totals = std::mem::take(&mut self.ledger.window).totals(&self.window_cycles);
        self.window_cycles.fill(0);
        totals
    }

    /// The nodes that a piece of the sample repeats from the one before: to fill the core, and to give that one's
    /// last nodes a future.
    #[inline]
    fn lead_nodes(&self) -> usize {
        (4 * self.shape.window).max(256)
    }

    #[inline]
    fn batch_nodes(&self) -> usize {
        4 * self.lead_nodes()
    }

    fn flush(&mut self, is_last: bool) {
        if self.visits.is_empty() {
            return;
        }
        self.shape.port_sets.bind(&mut self.nodes[self.lead..], &mut self.calendars);
        let nodes = &self.nodes[self.lead..];
        self.progress.resize(nodes.len(), Progress::default());
        self.stretches.clear();
        if self.weight == 0 {
            self.stretches.push(Stretch { end: nodes.len(), row: 0 });
        } else {
            let runs = self.visits.chunk_by(|a, b| a.function == b.function).filter_map(<[Visit]>::last);
            self.stretches.extend(runs.map(|visit| Stretch { end: visit.end, row: visit.function }));
        }
        let batch = Batch { nodes, stretches: &self.stretches, weight: self.weight };
        let mut cycles = vec![0; self.scenarios.len()];
        self.evaluator.run(batch, &mut self.function_cycles, &mut cycles, &mut self.progress);
        if self.weight > 0 {
            self.window_cycles.iter_mut().zip(&cycles).for_each(|(sum, cycles)| *sum += cycles);
            self.ledger.record(nodes, &self.progress, &self.visits, self.weight);
            let future = self.lead_nodes() / 2;
            let end = self.nodes.len() - if is_last { 0 } else { future };
            let surrounded = self.lead.saturating_sub(if self.lead_is_judged { 0 } else { future })..end;
            let (cycles, stands_for) = (cycles[0], cycles[0] * self.weight);
            self.sample
                .offer(&self.nodes, Piece { nodes: Vec::new(), lead: self.lead, surrounded, cycles, stands_for });
        }
        self.lead_is_judged = is_last || self.weight == 0;
        self.lead = self.lead_nodes().min(self.nodes.len());
        self.nodes.drain(..self.nodes.len() - self.lead);
        self.visits.clear();
    }

    /// What each entry of [`Totals::cycles`] idealises. The first is the baseline.
    pub fn scenarios(&self) -> &[Categories] {
        &self.scenarios
    }

    /// The baseline's weighted cycles for each counter.
    pub fn cycles(&self) -> &[u64] {
        &self.ledger.cycles
    }

    /// The baseline's weighted cycles in one function.
    pub fn cycles_of(&self, function: u32) -> u64 {
        self.function_cycles.get(function as usize * self.scenarios.len()).copied().unwrap_or(0)
    }

    /// Each function's weighted share.
    pub fn functions(&self) -> Vec<Totals> {
        let rows = self.function_cycles.chunks(self.scenarios.len());
        self.ledger.functions.iter().zip(rows).map(|(account, cycles)| account.totals(cycles)).collect()
    }

    /// The weighted sum of all windows.
    pub fn total(&self) -> Totals {
        let (mut account, mut cycles) = (Account::default(), vec![0; self.scenarios.len()]);
        for (&function, row) in self.ledger.functions.iter().zip(self.function_cycles.chunks(self.scenarios.len())) {
            account += function;
            cycles.iter_mut().zip(row).for_each(|(sum, cycles)| *sum += cycles);
        }
        account.totals(&cycles)
    }

    /// Criticality and slack in the baseline.
    pub fn slack(&self) -> Slack {
        Slack::of(&self.shape, &self.groups, &self.sample)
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
        Trial { shape: &self.shape, groups: &self.groups, sample: &self.sample, lanes: self.options.lanes, place_of }
    }
}
