//! Scales what the windows saw to the whole run.
//!
//! Each function has a *yardstick*: a cost that is known both for the windows and for the whole run. On an out-of-order
//! core that is the cycles of `--detail fast`. On an in-order core it is the cycles themselves. The function's results
//! are multiplied by the ratio of the two, so it does not matter how often windows happened to meet it. A function
//! that they hardly met is taken to behave like the rest of the program.

use std::collections::BTreeMap;

use whyslow_critpath::Graph;
use whyslow_profile::{Breakdown, Categories, Sampling, Stitching};
use whyslow_stacks::FunctionId;

use super::prediction::Mistakes;
use super::spread::Sums;
use super::values::{add_scaled, breakdown, due_to_mispredictions, quantities, settle};
use super::{Rates, Seen, Windows, ideal};
use crate::functions::FunctionMap;

/// A function of which the windows saw this many instructions is estimated half from those.
const HALF_TRUSTED_INSTRUCTIONS: f64 = 200.0;
/// The standard deviation, as a share, of what rests on an assumption rather than on the windows.
const ASSUMED_DEVIATION: f64 = 0.5;
/// The same for what a finite warm-up does to all windows alike, as a share of the cycles. No difference shows it.
const WARM_UP_DEVIATION: f64 = 0.0015;

/// What the tallies say of one function.
#[derive(Clone, Copy, Default)]
pub struct Counted {
    pub instructions: u64,
    /// As `--detail fast` has them.
    pub cycles: u64,
    /// The cycles that the core slept for, which are not among the above.
    pub idle_cycles: u64,
}

/// The estimate for one function.
pub struct Share {
    /// A whole number, without the idle ones.
    pub cycles: f64,
    /// Its instructions keep the cycles of the schedule.
    pub is_scheduled: bool,
    /// How many windows met it.
    pub windows: u64,
    /// The share of its instructions that none did.
    pub unseen: f64,
    pub breakdown: Breakdown,
}

/// What the graph says of the whole run.
pub struct Findings<'a> {
    pub graph: &'a Graph,
    /// The function and address of each of the graph's sites.
    pub sites: &'a [(FunctionId, u64)],
    pub rates: Rates,
    pub sampling: Sampling,
    pub stitching: Option<Stitching>,
    pub warning: Option<String>,
    pub whole: Breakdown,
    /// Absent for a function without instructions or cycles.
    pub functions: Vec<Option<Share>>,
    /// Whether the cycles have a sampling error.
    pub is_estimated: bool,
}

/// The functions that have the same categories idealised, or all of them.
struct Pool {
    values: Vec<f64>,
    fast_cycles: f64,
}

/// How one function's estimate comes about.
struct Scaling {
    /// What its weighted results are multiplied by.
    factor: f64,
    /// The fast cycles for which its pool stands in.
    borrowed: f64,
    unseen: f64,
}

impl Scaling {
    fn of(counted: &Counted, seen: &Seen, is_in_order: bool) -> Self {
        let instructions = seen.instructions as f64;
        let unseen = (1.0 - instructions / counted.instructions.max(1) as f64).max(0.0);
        if unseen == 0.0 && !is_in_order {
            return Self {
                factor: seen.instructions as f64 / seen.weighted_instructions as f64,
                borrowed: 0.0,
                unseen,
            };
        }
        if seen.tap.yardstick == 0.0 {
            return Self { factor: 0.0, borrowed: counted.cycles as f64, unseen };
        }
        let evidence = instructions + seen.lines as f64;
        let trust = (evidence / (evidence + HALF_TRUSTED_INSTRUCTIONS)).max(1.0 - unseen);
        let factor = trust * counted.cycles as f64 / seen.tap.yardstick;
        Self { factor, borrowed: (1.0 - trust) * counted.cycles as f64, unseen }
    }
}

/// One function's results, before they are scaled.
struct Measured<'a> {
    counted: &'a Counted,
    seen: &'a Seen,
    ideal: Categories,
    scaling: Scaling,
    /// Weighted, and without `needless`.
    values: Vec<f64>,
    /// What the predictor's short training added.
    needless: Vec<f64>,
}

/// Adds the functions up, and their errors.
struct Sum<'a> {
    scenarios: &'a [Categories],
    is_in_order: bool,
    pools: BTreeMap<Option<Categories>, Pool>,
    values: Vec<f64>,
    /// What the yardsticks leave unexplained of each value.
    residuals: Vec<Sums>,
    /// What was estimated from other functions, and what was put down to training. Each may be wrong throughout.
    assumed: [Vec<f64>; 2],
    /// The summed variances of the cycles of functions that few windows met.
    thin_variance: f64,
}

impl<'a> Sum<'a> {
    fn new(windows: &'a Windows, functions: &[Measured]) -> Self {
        let zeros = vec![0.0; windows.spread.sums.len()];
        let mut pools = BTreeMap::new();
        for function in functions.iter().filter(|function| function.scaling.factor > 0.0) {
            for key in [None, Some(function.ideal)] {
                let pool = pools.entry(key).or_insert_with(|| Pool { values: zeros.clone(), fast_cycles: 0.0 });
                add_scaled(&mut pool.values, &function.values, function.scaling.factor);
                pool.fast_cycles += function.counted.cycles as f64 - function.scaling.borrowed;
            }
        }
        Self {
            scenarios: windows.graph.scenarios(),
            is_in_order: windows.predictor.is_none(),
            pools,
            residuals: windows.spread.sums.clone(),
            assumed: [zeros.clone(), zeros.clone()],
            values: zeros,
            thin_variance: 0.0,
        }
    }

    fn add(&mut self, function: &Measured) -> Option<Share> {
        let (Measured { counted, ideal, scaling, .. }, tap) = (function, &function.seen.tap);
        if counted.instructions + counted.cycles + counted.idle_cycles == 0 {
            return None;
        }
        let mut values = vec![0.0; self.values.len()];
        match [Some(*ideal), None].iter().filter_map(|key| self.pools.get(key)).find(|pool| pool.fast_cycles > 0.0) {
            Some(pool) => add_scaled(&mut values, &pool.values, scaling.borrowed / pool.fast_cycles),
            None => values[..self.scenarios.len()].fill(scaling.borrowed),
        }
        add_scaled(&mut self.assumed[0], &values, 1.0);
        add_scaled(&mut self.assumed[1], &function.needless, scaling.factor);
        add_scaled(&mut values, &function.values, scaling.factor);
        let is_scheduled = self.is_in_order && *ideal == Categories::NONE && tap.cycles == tap.yardstick;
        let cycles = if is_scheduled { counted.cycles as f64 } else { values[0].round().max(0.0) };
        settle(&mut values, cycles, counted.idle_cycles as f64);
        add_scaled(&mut self.values, &values, 1.0);

        // The differences between a few windows may be small by luck.
        let thin = (ASSUMED_DEVIATION * scaling.unseen * cycles / (1 + tap.windows.pow(2)) as f64).powi(2);
        self.thin_variance += thin;
        let needless = function.needless.first().map_or(0.0, |cycles| scaling.factor * cycles);
        let mut variance =
            thin + (ASSUMED_DEVIATION * needless).hypot(WARM_UP_DEVIATION * scaling.unseen * cycles).powi(2);
        if let Some([cycles, yardstick]) = tap.sums.as_deref().filter(|_| tap.yardstick > 0.0) {
            for ((residual, value), needless) in self.residuals.iter_mut().zip(&function.values).zip(&function.needless)
            {
                residual.add_scaled(yardstick, -(value + needless) / tap.yardstick);
            }
            let mut own = *cycles;
            own.add_scaled(yardstick, -tap.cycles / tap.yardstick);
            variance += scaling.factor.powi(2) * own.variance();
        }
        let mut breakdown = breakdown(self.scenarios, &values, None);
        breakdown.cycles.variance = if is_scheduled { 0.0 } else { variance };
        Some(Share { cycles, is_scheduled, windows: tap.windows, unseen: scaling.unseen, breakdown })
    }

    /// Of a sum of values, each given by its index and sign.
    fn variance(&self, terms: &[(usize, f64)], cycles_per_slot: f64) -> f64 {
        let (mut sums, mut assumed, mut value) = (Sums::ZERO, [0.0; 2], 0.0);
        for &(index, sign) in terms {
            let unit = if index < self.scenarios.len() { sign } else { sign * cycles_per_slot };
            sums.add_scaled(&self.residuals[index], unit);
            assumed.iter_mut().zip(&self.assumed).for_each(|(sum, values)| *sum += unit * values[index]);
            value += sign * self.values[index];
        }
        let warm_up = (WARM_UP_DEVIATION * self.values[0]).min(ASSUMED_DEVIATION * value.abs());
        let assumed = (ASSUMED_DEVIATION * assumed[0].hypot(assumed[1])).hypot(warm_up);
        sums.variance() + assumed.powi(2) + self.thin_variance * (value / self.values[0].max(1.0)).powi(2)
    }
}

impl Windows {
    fn measured<'a>(&'a self, counted: &'a [Counted], functions: &FunctionMap) -> Vec<Measured<'a>> {
        let mut mistakes = Mistakes::default();
        self.functions.iter().for_each(|seen| mistakes.add(seen.mistakes));
        let in_program = mistakes.needless / mistakes.weighted.max(1.0);
        let (totals, due) = (self.graph.functions(), due_to_mispredictions(self.graph.scenarios()));
        let measure = |(index, (counted, seen)): (usize, (&'a Counted, &'a Seen))| {
            let in_function = || ideal::in_function(&self.analysis.ideal, FunctionId(index as u32), functions);
            let scaling = Scaling::of(counted, seen, self.predictor.is_none());
            let (mut values, mut needless) = (Vec::new(), Vec::new());
            if let Some(totals) = totals.get(index).filter(|_| seen.tap.windows > 0) {
                let is_sampled = seen.tap.sums.is_some();
                let share = if is_sampled { seen.mistakes.needless_share(in_program) } else { 0.0 };
                values = quantities(totals).collect();
                needless = due(&values).iter().map(|value| share * value).collect();
                add_scaled(&mut values, &needless, -1.0);
            }
            Measured { counted, seen, ideal: seen.ideal.unwrap_or_else(in_function), scaling, values, needless }
        };
        counted.iter().zip(&self.functions).enumerate().map(measure).collect()
    }

    /// `counted` is by function.
    pub fn findings(&mut self, counted: &[Counted], functions: &FunctionMap) -> Findings<'_> {
        self.collect();
        // The run may have ended in a warm-up, with nothing to collect and the graphs still on their threads.
        self.graphs().for_each(|graph| _ = graph.end_window());
        self.functions.resize_with(counted.len(), Seen::default);
        let measured = self.measured(counted, functions);
        let mut sum = Sum::new(self, &measured);
        let shares: Vec<_> = measured.iter().map(|function| sum.add(function)).collect();

        let instructions = counted.iter().map(|counted| counted.instructions).sum();
        let sampled_instructions = self.functions.iter().map(|seen| seen.instructions).sum::<u64>().min(instructions);
        let (is_sampled, totals) =
            (sampled_instructions < instructions || self.spread.measured > 1, self.graph.total());
        let cycles_per_slot = totals.cycles[0] as f64 / totals.top_down.slots().max(1) as f64;
        let variance = |terms: &[(usize, f64)]| sum.variance(terms, cycles_per_slot);
        let mut whole = breakdown(sum.scenarios, &sum.values, is_sampled.then_some(&variance));
        let is_estimated = is_sampled && (!sum.is_in_order || self.reference.is_some());
        if sum.is_in_order {
            let variances = shares.iter().flatten().map(|share| share.breakdown.cycles.variance);
            whole.cycles.variance = if is_estimated { variances.sum() } else { 0.0 };
        }
        let needs_rates = shares.iter().flatten().any(|share| !share.is_scheduled);
        let observed = self.observers.as_mut().map(|observers| observers.finish(&self.graph, instructions));
        let (stitching, warning) = observed.unwrap_or_default();
        Findings {
            stitching,
            warning,
            graph: &self.graph,
            sites: &self.tracks.sites,
            rates: if needs_rates { self.tracks.rates(self.graph.cycles()) } else { Rates::default() },
            sampling: Sampling { instructions, sampled_instructions, windows: self.spread.measured },
            whole,
            functions: shares,
            is_estimated,
        }
    }
}
