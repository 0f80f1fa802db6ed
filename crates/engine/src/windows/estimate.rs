//! Scales what the windows saw to the whole run.
//!
//! Each function has a *yardstick*: a cost that is known both for the windows and for the whole run. On an out-of-order
//! core that is the cycles of `--detail fast`. On an in-order core it is the cycles themselves. The function's results
//! are multiplied by the ratio of the two, so it does not matter how often windows happened to meet it. A function
//! that they hardly met is taken to behave like the rest of the program.

use std::collections::BTreeMap;

use whyslow_critpath::Graph;
use whyslow_profile::{Breakdown, Categories, Cost, Estimate, Sampling, TopDown};
use whyslow_stacks::FunctionId;

use super::spread::{SLOT_KINDS, Sums, quantities};
use super::{Rates, Seen, Windows, ideal};
use crate::functions::FunctionMap;

/// A function of which the windows saw this many instructions is estimated half from those.
const HALF_TRUSTED_INSTRUCTIONS: f64 = 200.0;
/// The standard deviation, as a share, that is assumed for the cycles of a function that no window met.
const UNSEEN_DEVIATION: f64 = 0.5;

/// What the tallies say of one function.
#[derive(Clone, Copy, Default)]
pub struct Counted {
    pub instructions: u64,
    /// As `--detail fast` has them.
    pub cycles: u64,
    /// The part of those that windows do not see.
    pub untraced_cycles: u64,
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
    pub whole: Breakdown,
    /// Absent for a function without instructions or cycles.
    pub functions: Vec<Option<Share>>,
    /// Whether the cycles have a sampling error.
    pub is_estimated: bool,
}

/// The functions that have the same categories idealised.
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
        let trust = (instructions / (instructions + HALF_TRUSTED_INSTRUCTIONS)).max(1.0 - unseen);
        let factor = trust * (counted.cycles - counted.untraced_cycles) as f64 / seen.tap.yardstick;
        Self { factor, borrowed: (1.0 - trust) * counted.cycles as f64, unseen }
    }
}

fn add_scaled(sums: &mut [f64], terms: &[f64], factor: f64) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

impl Windows {
    /// `counted` is by function.
    pub fn findings(&mut self, counted: &[Counted], functions: &FunctionMap) -> Findings<'_> {
        self.collect();
        self.functions.resize_with(counted.len(), Seen::default);
        let (scenarios, is_in_order) = (self.graph.scenarios(), self.predictor.is_none());
        let width = scenarios.len() + SLOT_KINDS;
        let mut measured: Vec<Vec<f64>> = self.graph.functions().iter().map(|it| quantities(it).collect()).collect();
        measured.resize(counted.len(), Vec::new());

        let mut pools = BTreeMap::new();
        let mut plans = Vec::with_capacity(counted.len());
        for (index, (counted, seen)) in counted.iter().zip(&self.functions).enumerate() {
            let in_function = || ideal::in_function(&self.analysis.ideal, FunctionId(index as u32), functions);
            let (ideal, scaling) = (seen.ideal.unwrap_or_else(in_function), Scaling::of(counted, seen, is_in_order));
            for key in [None, Some(ideal)].into_iter().filter(|_| scaling.factor > 0.0) {
                let pool = pools.entry(key).or_insert_with(|| Pool { values: vec![0.0; width], fast_cycles: 0.0 });
                add_scaled(&mut pool.values, &measured[index], scaling.factor);
                pool.fast_cycles += counted.cycles as f64 - scaling.borrowed;
            }
            plans.push((ideal, scaling));
        }

        let (mut total, mut residuals) = (vec![0.0; width], self.spread.sums.clone());
        let mut doubts = Doubts { borrowed: vec![0.0; width], squares: 0.0 };
        let mut shares = Vec::with_capacity(counted.len());
        for (((counted, seen), (ideal, scaling)), measured) in
            counted.iter().zip(&self.functions).zip(plans).zip(measured)
        {
            if counted.instructions + counted.cycles + counted.idle_cycles == 0 {
                shares.push(None);
                continue;
            }
            let mut values = vec![0.0; width];
            let pool = [Some(ideal), None].iter().filter_map(|key| pools.get(key)).find(|pool| pool.fast_cycles > 0.0);
            match pool {
                Some(pool) => add_scaled(&mut values, &pool.values, scaling.borrowed / pool.fast_cycles),
                None => values[..scenarios.len()].fill(scaling.borrowed),
            }
            add_scaled(&mut doubts.borrowed, &values, 1.0);
            add_scaled(&mut values, &measured, scaling.factor);
            let is_scheduled = is_in_order && ideal == Categories::NONE && seen.tap.cycles == seen.tap.yardstick;
            let cycles = if is_scheduled { counted.cycles as f64 } else { values[0].round() };
            settle(&mut values, cycles, counted.idle_cycles as f64);
            add_scaled(&mut total, &values, 1.0);

            let doubt = UNSEEN_DEVIATION * scaling.unseen * cycles / (1 + seen.tap.windows) as f64;
            let mut variance = doubt * doubt;
            doubts.squares += variance;
            if let Some([cycles, yardstick]) = seen.tap.sums.as_deref().filter(|_| seen.tap.yardstick > 0.0) {
                for (residual, value) in residuals.iter_mut().zip(&measured) {
                    residual.add_scaled(yardstick, -value / seen.tap.yardstick);
                }
                let mut own = *cycles;
                own.add_scaled(yardstick, -seen.tap.cycles / seen.tap.yardstick);
                variance += scaling.factor.powi(2) * own.variance();
            }
            let mut breakdown = breakdown(scenarios, &values, None);
            breakdown.cycles.variance = if is_scheduled { 0.0 } else { variance };
            let (windows, unseen) = (seen.tap.windows, scaling.unseen);
            shares.push(Some(Share { cycles, is_scheduled, windows, unseen, breakdown }));
        }

        let instructions = counted.iter().map(|counted| counted.instructions).sum();
        let sampled_instructions = self.functions.iter().map(|seen| seen.instructions).sum::<u64>().min(instructions);
        let is_sampled = sampled_instructions < instructions;
        let slots: f64 = quantities(&self.graph.total()).skip(scenarios.len()).sum();
        let cycles_per_slot = self.graph.total().cycles[0] as f64 / slots.max(1.0);
        let variance = |terms: &[(usize, f64)]| {
            let (mut sums, mut borrowed, mut value) = (Sums::ZERO, 0.0, 0.0);
            for &(index, sign) in terms {
                let unit = if index < scenarios.len() { sign } else { sign * cycles_per_slot };
                sums.add_scaled(&residuals[index], unit);
                borrowed += unit * doubts.borrowed[index];
                value += sign * total[index];
            }
            sums.variance()
                + (UNSEEN_DEVIATION * borrowed).powi(2)
                + doubts.squares * (value / total[0].max(1.0)).powi(2)
        };
        let mut whole = breakdown(scenarios, &total, is_sampled.then_some(&variance));
        let is_estimated = is_sampled && (!is_in_order || self.reference.is_some());
        if is_in_order {
            let variances = shares.iter().flatten().map(|share| share.breakdown.cycles.variance);
            whole.cycles.variance = if is_estimated { variances.sum() } else { 0.0 };
        }
        let needs_rates = shares.iter().flatten().any(|share| !share.is_scheduled);
        Findings {
            graph: &self.graph,
            sites: &self.tracks.sites,
            rates: if needs_rates { self.tracks.rates(self.graph.cycles()) } else { Rates::default() },
            sampling: Sampling { instructions, sampled_instructions, windows: self.spread.measured, stitched: false },
            whole,
            functions: shares,
            is_estimated,
        }
    }
}

/// The errors that the differences between windows do not show.
struct Doubts {
    /// What was estimated from other functions. It may be wrong in all of them alike.
    borrowed: Vec<f64>,
    /// The summed variances of the cycles of functions that few windows met.
    squares: f64,
}

/// Scales the scenarios so that the baseline is `cycles`, turns slots into shares of those, and adds the `idle` ones.
fn settle(values: &mut [f64], cycles: f64, idle: f64) {
    let (scenarios, slots) = values.split_at_mut(values.len() - SLOT_KINDS);
    let (baseline, all_slots) = (scenarios[0], slots.iter().sum::<f64>());
    scenarios
        .iter_mut()
        .for_each(|value| *value = idle + if baseline > 0.0 { *value / baseline * cycles } else { *value + cycles });
    slots.iter_mut().for_each(|value| *value *= cycles / all_slots.max(f64::MIN_POSITIVE));
    slots[SLOT_KINDS - 1] += idle + if all_slots > 0.0 { 0.0 } else { cycles };
}

/// The variance of a sum of values, each given by its index and sign.
type Variance<'a> = &'a dyn Fn(&[(usize, f64)]) -> f64;

/// `values` are settled.
fn breakdown(scenarios: &[Categories], values: &[f64], variance: Option<Variance>) -> Breakdown {
    let estimate = |terms: &[(usize, f64)]| Estimate {
        value: terms.iter().map(|&(index, sign)| sign * values[index]).sum(),
        variance: variance.map_or(0.0, |variance| variance(terms)),
    };
    let topdown =
        TopDown::TREE.into_iter().zip((scenarios.len()..).step_by(2)).flat_map(|((parent, leaves), index)| {
            let terms = [(index, 1.0), (index + 1, 1.0)];
            [(parent, estimate(&terms)), (leaves[0], estimate(&terms[..1])), (leaves[1], estimate(&terms[1..]))]
        });
    let interaction_terms = |set: Categories| {
        let is_within = |subset: &Categories| *subset | set == set;
        let sign = |subset: &Categories| if (set.size() - subset.size()).is_multiple_of(2) { -1.0 } else { 1.0 };
        let subsets = scenarios.iter().enumerate().filter(|(_, subset)| is_within(subset));
        subsets.map(|(index, subset)| (index, sign(subset))).collect::<Vec<_>>()
    };
    let costs = scenarios.iter().enumerate().skip(1).map(|(index, &set)| {
        let interaction_variance = variance.map_or(0.0, |variance| variance(&interaction_terms(set)));
        (set, Cost { cycles: estimate(&[(0, 1.0), (index, -1.0)]), interaction_variance })
    });
    Breakdown { cycles: estimate(&[(0, 1.0)]), topdown: topdown.collect(), costs: costs.collect() }
}
