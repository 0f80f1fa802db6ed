//! The graph's results as one row of numbers, so that all of them are scaled and added alike.

use whyslow_critpath::Totals;
use whyslow_profile::{Breakdown, Categories, Category, Cost, Estimate, TopDown};

/// How many of [`quantities`] come after the scenarios.
pub const SLOT_KINDS: usize = 8;
const MISPREDICTED_SLOTS: usize = 2;

/// The cycles in each scenario, and then the slots of each leaf of Top-Down.
pub fn quantities(totals: &Totals) -> impl Iterator<Item = f64> {
    let slots = totals.top_down;
    let slots: [u64; SLOT_KINDS] = [
        slots.light_operations,
        slots.heavy_operations,
        slots.branch_mispredicts,
        slots.machine_clears,
        slots.fetch_latency,
        slots.fetch_bandwidth,
        slots.memory_bound,
        slots.core_bound,
    ];
    totals.cycles.iter().copied().chain(slots).map(|count| count as f64)
}

pub fn add_scaled(sums: &mut [f64], terms: &[f64], factor: f64) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

/// What goes from each of `values` with all mispredictions.
pub fn due_to_mispredictions(scenarios: &[Categories]) -> impl Fn(&[f64]) -> Vec<f64> {
    let find = |set: Categories| scenarios.iter().position(|&scenario| scenario == set);
    let gain = |set: Categories, sign: f64| Some([(find(set)?, sign), (find(set | Category::Bmisp)?, -sign)]);
    // Where the triple was not evaluated, the two members of a pair are taken to act on the gain independently.
    let terms = |&set: &Categories| match gain(set, 1.0) {
        Some(terms) => terms.to_vec(),
        None => set
            .members()
            .map(|it| gain(it.into(), 1.0))
            .chain([gain(Categories::NONE, -1.0)])
            .flatten()
            .flatten()
            .collect(),
    };
    let mut terms: Vec<Vec<_>> = scenarios.iter().map(terms).collect();
    terms.resize(scenarios.len() + SLOT_KINDS, Vec::new());
    terms[scenarios.len() + MISPREDICTED_SLOTS].push((scenarios.len() + MISPREDICTED_SLOTS, 1.0));
    move |values| terms.iter().map(|terms| terms.iter().map(|&(index, sign)| sign * values[index]).sum()).collect()
}

/// Scales the scenarios so that the baseline is `cycles`, turns slots into shares of those, and adds the `idle` ones.
pub fn settle(values: &mut [f64], cycles: f64, idle: f64) {
    let (scenarios, slots) = values.split_at_mut(values.len() - SLOT_KINDS);
    let (baseline, all_slots) = (scenarios[0], slots.iter().sum::<f64>());
    scenarios
        .iter_mut()
        .for_each(|value| *value = idle + if baseline > 0.0 { *value / baseline * cycles } else { *value + cycles });
    slots.iter_mut().for_each(|value| *value *= cycles / all_slots.max(f64::MIN_POSITIVE));
    slots[SLOT_KINDS - 1] += idle + if all_slots > 0.0 { 0.0 } else { cycles };
}

/// The variance of a sum of values, each given by its index and sign.
pub type Variance<'a> = &'a dyn Fn(&[(usize, f64)]) -> f64;

/// `values` are settled.
pub fn breakdown(scenarios: &[Categories], values: &[f64], variance: Option<Variance>) -> Breakdown {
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
