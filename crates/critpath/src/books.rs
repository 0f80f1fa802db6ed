//! Evaluates batches of linked nodes, and keeps the results.

use whyslow_machine::keeper::Model;

use crate::evaluator::{Batch, Evaluator, Progress, Stretch};
use crate::ledger::{Account, Ledger, Visit};
use crate::node::Node;
use crate::ports::Calendars;
use crate::sample::{Piece, Sample};
use crate::shape::Shape;
use crate::{Options, Totals};

/// Executions that have been linked but not yet evaluated.
#[derive(Default)]
pub struct Linked {
    pub nodes: Vec<Node>,
    pub visits: Vec<Visit>,
    /// Zero during warm-up.
    pub weight: u64,
    /// How many counters and functions there are so far, and how many nodes the sample may hold.
    pub counters: usize,
    pub functions: usize,
    pub retain: usize,
}

pub struct Books {
    shape: Shape,
    calendars: Calendars,
    pub evaluator: Evaluator,
    pub ledger: Ledger,
    pub sample: Sample,
    /// The end of the last batch, and then the next.
    nodes: Vec<Node>,
    /// No node of the last batch still waits for its slack.
    is_judged: bool,
    stretches: Vec<Stretch>,
    progress: Vec<Progress>,
    /// A row of scenarios for each function.
    pub function_cycles: Vec<u64>,
    window_cycles: Vec<u64>,
}

/// The nodes that a piece of the sample repeats from the one before: to fill the core, and to give that one's last
/// nodes a future.
#[inline]
pub fn lead_nodes(shape: &Shape) -> usize {
    (4 * shape.window).max(256)
}

impl Model for Books {
    type Batch = Linked;

    fn take(&mut self, linked: &mut Linked) {
        self.evaluate(linked, false);
    }
}

impl Books {
    pub fn new(shape: &Shape, scenarios: usize, options: &Options) -> Self {
        Self {
            shape: shape.clone(),
            calendars: Calendars::EMPTY,
            evaluator: Evaluator::new(shape, scenarios, options.lanes),
            ledger: Ledger::new(shape),
            sample: Sample::new(options.retain, options.seed),
            nodes: Vec::new(),
            is_judged: true,
            stretches: Vec::new(),
            progress: Vec::new(),
            function_cycles: Vec::new(),
            window_cycles: vec![0; scenarios],
        }
    }

    /// Empties the core.
    pub fn restart(&mut self) {
        self.nodes.clear();
        self.calendars = Calendars::EMPTY;
        self.evaluator.restart();
        self.ledger.restart();
    }

    pub fn take_window(&mut self) -> Totals {
        let totals = std::mem::take(&mut self.ledger.window).totals(&self.window_cycles);
        self.window_cycles.fill(0);
        totals
    }

    /// Empties `linked`, which `is_last` if nothing follows it at once.
    pub fn evaluate(&mut self, linked: &mut Linked, is_last: bool) {
        let (lead, weight, scenarios) = (self.nodes.len(), linked.weight, self.window_cycles.len());
        self.ledger.cycles.resize(linked.counters, 0);
        self.ledger.functions.resize(linked.functions, Account::default());
        self.function_cycles.resize(linked.functions * scenarios, 0);
        self.sample.capacity = linked.retain;
        self.nodes.append(&mut linked.nodes);
        self.shape.port_sets.bind(&mut self.nodes[lead..], &mut self.calendars);

        let nodes = &self.nodes[lead..];
        self.progress.resize(nodes.len(), Progress::default());
        self.stretches.clear();
        if weight == 0 {
            self.stretches.push(Stretch { end: nodes.len(), row: 0 });
        } else {
            let runs = linked.visits.chunk_by(|a, b| a.function == b.function).filter_map(<[Visit]>::last);
            self.stretches.extend(runs.map(|visit| Stretch { end: visit.end, row: visit.function }));
        }
        let batch = Batch { nodes, stretches: &self.stretches, weight };
        let mut cycles = vec![0; scenarios];
        self.evaluator.run(batch, &mut self.function_cycles, &mut cycles, &mut self.progress);
        if weight > 0 {
            self.window_cycles.iter_mut().zip(&cycles).for_each(|(sum, cycles)| *sum += cycles);
            self.ledger.record(nodes, &self.progress, &linked.visits, weight);
            let future = lead_nodes(&self.shape) / 2;
            let end = self.nodes.len() - if is_last { 0 } else { future };
            let surrounded = lead.saturating_sub(if self.is_judged { 0 } else { future })..end;
            let (cycles, stands_for) = (cycles[0], cycles[0] * weight);
            self.sample.offer(&self.nodes, Piece { nodes: Vec::new(), lead, surrounded, cycles, stands_for });
        }
        self.is_judged = is_last || weight == 0;
        self.nodes.drain(..self.nodes.len().saturating_sub(lead_nodes(&self.shape)));
        linked.visits.clear();
    }
}
