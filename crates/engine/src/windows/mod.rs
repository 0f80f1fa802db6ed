//! Feeds the dependence graph: on every instruction, or on windows of the run.
//!
//! A front end asks how far it may run [untraced](Windows::untraced), and reports each block after that. A window goes
//! through [stages](Stage): the predictor trains, the graph warms up, and the graph measures. The caches see the whole
//! run anyway. At the end, [`Findings`] scales what the windows saw to what the tallies counted.

mod estimate;
mod ideal;
mod observers;
mod options;
mod prediction;
mod recording;
mod schedule;
mod spread;
mod tracks;
mod values;

use whyslow_critpath::{self as critpath, Access, Execution, Graph, Instruction, Kind, Scenarios};
use whyslow_isa::Op;
use whyslow_machine::Machine;
use whyslow_machine::runtime::Served;
use whyslow_profile::Categories;
use whyslow_stacks::{ContextId, FunctionId};

pub use self::estimate::{Counted, Findings};
pub use self::ideal::unknown_function;
use self::observers::{Names, Observers};
pub use self::options::{Analysis, Detail, Ideal};
pub use self::prediction::Transfer;
use self::prediction::{Mistakes, Prediction, extrapolation};
use self::schedule::{Schedule, Window};
use self::spread::{Spread, Tap};
pub use self::tracks::Rates;
use self::tracks::{CodeId, Tracks};
use crate::functions::FunctionMap;

/// The instructions that every process gets the graph for.
const SHORT_RUN: u64 = 1 << 20;

/// The micro-ops to keep for slack and fixes, given the instructions measured. Going over one again costs several times
/// what measuring it did.
fn retained(analysis: &Analysis, instructions: u64) -> usize {
    if analysis.totals_only { 0 } else { (instructions / 8).clamp(1 << 17, 1 << 19) as usize }
}

/// What becomes of a block, in the order in which a window goes through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Skip,
    /// Only the predictor sees it.
    Train,
    /// The graph sees it too, and its results are thrown away.
    Warm,
    Measure,
}

/// Straight-line code, ready for the graph.
pub struct Code {
    id: CodeId,
    function: FunctionId,
    instructions: u64,
    block: critpath::Block,
    reference: Option<critpath::Block>,
    names: Option<Box<Names>>,
}

/// One execution of some [`Code`].
pub struct Pass<'a> {
    pub context: ContextId,
    /// In program order. Those that the caches were not shown are hits.
    pub accesses: &'a mut [Access],
    pub taken: bool,
    pub mispredicted: bool,
    /// What its operands added to the latency of its slowest operation.
    pub extra_cycles: u32,
    /// What `--detail fast` charges for it.
    pub fast_cycles: f64,
    /// It only adds accesses to the string instruction that ended the last pass.
    pub continues: bool,
}

/// What the windows have seen of one function.
#[derive(Default)]
struct Seen {
    /// Absent until some of its code is prepared.
    ideal: Option<Categories>,
    instructions: u64,
    weighted_instructions: u64,
    /// Those of long string instructions.
    lines: u64,
    mistakes: Mistakes,
    /// What has not been collected.
    fast_cycles: f64,
    mispredictions: u64,
    novice_excess: i64,
    is_touched: bool,
    tap: Tap,
}

pub struct Windows {
    machine: Machine,
    analysis: Analysis,
    graph: Graph,
    /// An in-order core as it really is, while `graph` has something idealised. Their ratio scales the schedule.
    reference: Option<Graph>,
    observers: Option<Box<Observers>>,
    /// Absent on an in-order core, whose front end says what was mispredicted.
    predictor: Option<Prediction>,

    schedule: Schedule,
    window: Window,
    /// The instructions before a window in which the graph warms up.
    warm_up: u64,
    /// Counted instructions so far, in which each line of a string instruction is one too, and those measured.
    position: u64,
    measured: u64,
    stage: Stage,
    /// The stage holds for counted code up to this position.
    stage_end: u64,
    /// The uncounted instructions that may yet be traced, in case counting resumes.
    patience: u64,

    tracks: Tracks,
    functions: Vec<Seen>,
    /// Those with results that have not been collected.
    touched: Vec<FunctionId>,
    spread: Spread,
}

impl Windows {
    /// `None` at `--detail fast`, and on a VLIW machine, whose order of operations is not the program's.
    pub fn new(machine: &Machine, analysis: &Analysis) -> Option<Box<Self>> {
        let first = match analysis.detail {
            _ if machine.vliw.is_some() => return None,
            Detail::Fast => return None,
            Detail::Shotgun => SHORT_RUN,
            Detail::Full => u64::MAX,
        };
        let scenarios = if analysis.all_subsets { Scenarios::AllSubsets } else { Scenarios::Pairs };
        let options = critpath::Options {
            scenarios,
            seed: analysis.seed,
            retain: retained(analysis, 0),
            ..critpath::Options::default()
        };
        let (graph, predictor) = (Graph::new(machine, options), Prediction::new(machine, first < u64::MAX));
        let plain = critpath::Options { scenarios: Scenarios::Baseline, retain: 0, ..options };
        let mut schedule = Schedule::new(machine, first, analysis.seed);
        // A window is cut at a block's end, and must still hold a signature sample.
        schedule.length = schedule.length.max(analysis.stitch.map_or(0, |stitch| u64::from(stitch.length) + 256));
        Some(Box::new(Self {
            observers: Observers::new(machine, analysis, options),
            machine: machine.clone(),
            analysis: analysis.clone(),
            reference: (predictor.is_none() && !analysis.ideal.is_empty()).then(|| Graph::new(machine, plain)),
            schedule,
            window: Window { start: 0, end: first, weight: 1, training: 0 },
            // Ten real windows' worth. An idealised one is not yet full then, but already hides nearly all that it can.
            warm_up: if predictor.is_some() { graph.warm_up() * 2 / 5 } else { graph.warm_up() },
            position: 0,
            measured: 0,
            stage: Stage::Skip,
            stage_end: 0,
            patience: SHORT_RUN,
            tracks: Tracks::default(),
            functions: Vec::new(),
            touched: Vec::new(),
            spread: Spread::new(graph.scenarios(), analysis.seed),
            predictor,
            graph,
        }))
    }

    /// Starts afresh in a forked child, with the predictor as it is. All [`Code`] is void.
    pub fn restart(&mut self) {
        // Siblings must not share their places, since their errors are taken to be independent.
        let seed = self.analysis.seed.wrapping_mul(31).wrapping_add(self.position);
        let fresh = Self::new(&self.machine, &Analysis { seed, save_windows: None, ..self.analysis.clone() });
        let mut old = std::mem::replace(self, *fresh.expect("its detail is not fast"));
        self.predictor = old.predictor.take();
        // Freeing it would copy the pages that the child shares with its parent.
        std::mem::forget(old);
    }

    /// How many instructions may run before the front end must report blocks.
    pub fn untraced(&self, counted: bool) -> u64 {
        self.ahead(self.warm_up + self.window.training, counted)
    }

    /// How many may run before it must report their accesses too.
    pub fn before_graph(&self, counted: bool) -> u64 {
        self.ahead(self.warm_up, counted)
    }

    /// How many may run before the window has ended.
    pub fn before_end(&self) -> u64 {
        self.window.end.saturating_sub(self.position)
    }

    /// The distance to the last `lead` instructions before the window. Uncounted code brings it no nearer.
    fn ahead(&self, lead: u64, counted: bool) -> u64 {
        let gap = self.window.start.saturating_sub(lead).saturating_sub(self.position);
        if counted || (gap == 0 && self.patience > 0) { gap } else { u64::MAX }
    }

    /// Whether [`Pass::fast_cycles`] will be needed.
    pub fn is_sampling(&self) -> bool {
        self.analysis.detail == Detail::Shotgun
    }

    /// Notes instructions that ran untraced.
    pub fn skip(&mut self, instructions: u64, counted: bool) {
        if instructions > 0 {
            self.enter(Stage::Skip);
            self.stage_end = 0;
            self.position += if counted { instructions } else { 0 };
        }
    }

    /// Says what to do with a block that is about to run.
    #[inline]
    pub fn advance(&mut self, instructions: u64, counted: bool) -> Stage {
        if !counted {
            return self.advance_uncounted(instructions);
        }
        if self.position >= self.stage_end {
            self.change_stage();
        }
        self.position += instructions;
        self.stage
    }

    fn advance_uncounted(&mut self, instructions: u64) -> Stage {
        self.enter(if self.patience > 0 { self.stage_here().0.min(Stage::Warm) } else { Stage::Skip });
        self.patience = self.patience.saturating_sub(instructions);
        self.stage_end = 0;
        self.stage
    }

    fn change_stage(&mut self) {
        if self.position >= self.window.end {
            self.enter(self.stage.min(Stage::Warm));
            self.collect();
            while self.position >= self.window.end {
                let progress = self.predictor.as_ref().map(|_| self.spread.progress());
                self.window = self.schedule.draw(progress.unwrap_or_default());
                self.spread.next_window(self.window.weight);
            }
        }
        let (stage, end) = self.stage_here();
        self.graph.retain(retained(&self.analysis, self.measured));
        self.enter(stage);
        // Even one long window comes back here now and then.
        self.stage_end = end.min(self.position + SHORT_RUN);
        self.patience = if self.analysis.detail == Detail::Full { SHORT_RUN } else { self.warm_up };
    }

    /// The stage of counted code at this position, and where it ends.
    fn stage_here(&self) -> (Stage, u64) {
        let Window { start, end, .. } = self.window;
        let warm = start.saturating_sub(self.warm_up);
        let ends =
            [(Stage::Skip, warm.saturating_sub(self.window.training)), (Stage::Train, warm), (Stage::Warm, start)];
        ends.into_iter().find(|&(_, end)| self.position < end).unwrap_or((Stage::Measure, end))
    }

    fn enter(&mut self, stage: Stage) {
        let before = std::mem::replace(&mut self.stage, stage);
        if stage == before {
            return;
        }
        if before == Stage::Skip {
            self.predictor.iter_mut().for_each(Prediction::resume);
        }
        if stage >= Stage::Warm && before < Stage::Warm {
            self.collect();
            self.graphs().for_each(Graph::begin_window);
            self.observers.iter_mut().for_each(|observers| observers.interrupt());
        }
        let weight = if stage == Stage::Measure { self.window.weight } else { 0 };
        self.graphs().for_each(|graph| graph.measure(weight));
    }

    fn graphs(&mut self) -> impl Iterator<Item = &mut Graph> {
        std::iter::once(&mut self.graph).chain(&mut self.reference)
    }

    /// Books what has been measured of the current window.
    fn collect(&mut self) {
        if self.touched.is_empty() {
            return;
        }
        let totals = self.graph.end_window();
        self.spread.add_totals(&totals);
        self.reference.iter_mut().for_each(|graph| _ = graph.end_window());
        let (weight, length) = (self.window.weight, self.window.end - self.window.start);
        let novice = self.warm_up.saturating_add(length);
        let per_excess = extrapolation(weight * length, novice.saturating_add(self.window.training), novice);
        for function in self.touched.drain(..) {
            let seen = &mut self.functions[function.0 as usize];
            let cycles = self.graph.cycles_of(function.0) as f64;
            let yardstick = match (&self.predictor, &self.reference) {
                (Some(_), _) => seen.tap.yardstick + seen.fast_cycles * weight as f64,
                (None, Some(reference)) => reference.cycles_of(function.0) as f64,
                (None, None) => cycles,
            };
            self.spread.add_function(&mut seen.tap, cycles, yardstick);
            let (count, weight) = (seen.mispredictions, weight as f64);
            let needless = if weight > 1.0 { weight * per_excess * seen.novice_excess as f64 } else { 0.0 };
            seen.mistakes.add(Mistakes { count, weighted: weight * count as f64, needless });
            self.spread.doubtful_cycles += needless * f64::from(self.machine.mispredict_penalty());
            (seen.fast_cycles, seen.mispredictions, seen.novice_excess, seen.is_touched) = (0.0, 0, 0, false);
        }
    }

    /// Whether an out-of-order core's predictor misses a transfer, which it then learns from.
    #[inline]
    pub fn mispredicts(&mut self, transfer: Transfer) -> Option<bool> {
        self.observers.iter_mut().for_each(|observers| observers.target = transfer.target);
        Some(self.predictor.as_mut()?.mispredicts(transfer, self.stage == Stage::Train))
    }

    /// Prepares the instructions that start at `pc`, given all their operations.
    pub fn prepare(&mut self, function: FunctionId, pc: u64, ops: &[Op], functions: &FunctionMap) -> Code {
        let index = function.0 as usize;
        if self.functions.len() <= index {
            self.functions.resize_with(index + 1, Seen::default);
        }
        let ideals = &self.analysis.ideal;
        let ideal = *self.functions[index].ideal.get_or_insert_with(|| ideal::in_function(ideals, function, functions));
        let (mut instructions, mut inlined, mut next) = (Vec::new(), Vec::new(), pc);
        for ops in ops.chunk_by(|_, op| !op.starts_instruction()) {
            let more = ideal::inlined_at(ideals, function, next, functions);
            if ideal | more != ideal {
                inlined.push((instructions.len(), ideal | more));
            }
            instructions.push(Instruction { site: self.tracks.site(function, next), ops });
            next += u64::from(ops[0].len);
        }
        let mut block = self.graph.prepare(&instructions, ideal);
        self.graph.place(&mut block, &instructions, pc);
        inlined.into_iter().for_each(|(instruction, ideal)| self.graph.idealise(&mut block, instruction, ideal));
        Code {
            id: self.tracks.add_code(instructions.iter().map(|instruction| instruction.site)),
            function,
            instructions: instructions.len() as u64,
            block,
            names: self.observers.as_mut().map(|observers| observers.prepare(pc, ops, &instructions)),
            reference: self.reference.as_mut().map(|graph| graph.prepare(&instructions, Categories::NONE)),
        }
    }

    /// Runs code through the graph, which must be warming up or measuring.
    #[inline]
    pub fn execute(&mut self, code: &Code, pass: Pass) {
        let Pass { context, accesses, taken, mispredicted, extra_cycles, fast_cycles, continues } = pass;
        if self.predictor.is_some() && !continues {
            give_misses_to_first(accesses, self.machine.l1d.map_or(0, |cache| cache.line.ilog2()));
        }
        let novice_excess = self.predictor.as_mut().map_or(0, |it| std::mem::take(&mut it.novice_excess));
        let mut counters = 0;
        if self.stage == Stage::Measure {
            let runs = u64::from(!continues);
            counters = self.tracks.count(code.id, context, runs, self.window.weight);
            let seen = &mut self.functions[code.function.0 as usize];
            self.measured += code.instructions;
            seen.instructions += runs * code.instructions;
            seen.weighted_instructions += runs * code.instructions * self.window.weight;
            seen.lines += if continues { accesses.len() as u64 } else { 0 };
            seen.fast_cycles += fast_cycles;
            seen.mispredictions += u64::from(mispredicted);
            seen.novice_excess += novice_excess;
            if !std::mem::replace(&mut seen.is_touched, true) {
                self.touched.push(code.function);
            }
        }
        let execution = Execution { function: code.function.0, counters, accesses, taken, mispredicted, extra_cycles };
        self.graph.execute(&code.block, &execution);
        if let (Some(observers), Some(names)) = (&mut self.observers, &code.names) {
            let weight = if self.stage == Stage::Measure { self.window.weight } else { 0 };
            observers.execute(names, &execution, weight, continues);
        }
        if let (Some(graph), Some(block)) = (&mut self.reference, &code.reference) {
            graph.execute(block, &Execution { counters: 0, ..execution });
        }
    }
}

/// The caches see only some of a block's accesses to a line, but the first is the one that waits for it.
#[inline]
fn give_misses_to_first(accesses: &mut [Access], line_shift: u32) {
    /// No run of neighbouring accesses reaches further back than a block is long.
    const REACH: usize = 64;
    for index in 1..accesses.len() {
        let Access { kind, address, served, .. } = accesses[index];
        if served == Served::HIT || kind == Kind::Fetch {
            continue;
        }
        let shares_line =
            |access: &&mut Access| access.kind != Kind::Fetch && (access.address ^ address) >> line_shift == 0;
        if let Some(first) = accesses[index.saturating_sub(REACH)..index].iter_mut().find(shares_line) {
            accesses[index].served = std::mem::replace(&mut first.served, served);
        }
    }
}
