//! Divides each function's estimated cycles among its instructions and calling contexts.
//!
//! An instruction gets its exact count of executions times the cycles that the windows saw it take in that context.
//! Where they saw it seldom or never, its cycles at `--detail fast` stand in.

use whyslow_stacks::{ContextId, FunctionId, Stacks};

use crate::costs::{Costs, Executed};
use crate::functions::FunctionMap;
use crate::windows::{Counted, Findings, Rates};

/// An instruction that the windows saw this often is estimated half from that.
const HALF_TRUSTED_RUNS: f64 = 4.0;

/// What the tallies say of each function.
pub fn counted(blocks: &impl Executed, stacks: &Stacks, functions: &FunctionMap) -> Vec<Counted> {
    let of_function = |function| {
        let mut counted = Counted::default();
        for tally in stacks.tallies(function) {
            blocks.for_each_cost_in(function, &tally, |_, _, costs| {
                counted.instructions += costs.instructions;
                counted.cycles += costs.cycles;
            });
        }
        counted
    };
    let mut counted: Vec<_> = functions.ids().map(of_function).collect();
    for (context, _, cycles) in stacks.charges() {
        counted[stacks.context(context).1.0 as usize].idle_cycles += cycles;
    }
    counted
}

/// What a function's instructions' parts are multiplied by, so that they add up to its estimate.
#[derive(Clone, Copy)]
struct Scale {
    seen: f64,
    fast: f64,
    /// The estimate, over the cycles at `--detail fast`.
    ratio: f64,
    /// What rounding has held back so far.
    remainder: f64,
}

#[derive(Default)]
pub struct Apportionment {
    rates: Rates,
    /// By function. Absent where the cycles stay as they are.
    scales: Vec<Option<Scale>>,
}

/// An instruction's cycles as the windows saw them, and the fast cycles that stand in for the rest.
fn parts<'a>(rates: &'a Rates, context: ContextId) -> impl Fn(u64, &Costs) -> (f64, f64) + 'a {
    let rate_at = rates.within(context);
    move |pc, costs| {
        let Some(rate) = rate_at(pc) else { return (0.0, costs.cycles as f64) };
        let (seen, runs) = (rate.runs as f64, costs.instructions as f64);
        let trust = (seen / (seen + HALF_TRUSTED_RUNS)).max(seen / runs.max(1.0)).min(1.0);
        (trust * runs * rate.cycles_per_run(), (1.0 - trust) * costs.cycles as f64)
    }
}

impl Apportionment {
    pub fn new(blocks: &impl Executed, stacks: &Stacks, counted: &[Counted], findings: &mut Findings) -> Self {
        let rates = std::mem::take(&mut findings.rates);
        let scale = |index: usize| {
            let share = findings.functions[index].as_ref().filter(|share| !share.is_scheduled)?;
            let (function, mut seen, mut fast) = (FunctionId(index as u32), 0.0, 0.0);
            if share.windows == 0 {
                fast = counted[index].cycles as f64;
            }
            for tally in stacks.tallies(function).filter(|_| share.windows > 0) {
                let parts = parts(&rates, tally.context);
                blocks.for_each_cost_in(function, &tally, |pc, _, costs| {
                    let parts = parts(pc, costs);
                    (seen, fast) = (seen + parts.0, fast + parts.1);
                });
            }
            let ratio = if counted[index].cycles > 0 { share.cycles / counted[index].cycles as f64 } else { 1.0 };
            let factor = share.cycles / (seen + ratio * fast).max(f64::MIN_POSITIVE);
            Some(Scale { seen: factor, fast: factor * ratio, ratio, remainder: 0.5 })
        };
        Self { scales: (0..counted.len()).map(scale).collect(), rates }
    }

    /// What the estimate of a function's cycles is, as a multiple of those in its tallies.
    pub fn ratio(&self, function: FunctionId) -> f64 {
        self.scales.get(function.0 as usize).copied().flatten().map_or(1.0, |scale| scale.ratio)
    }

    /// Gives each instruction of one tally its cycles.
    pub fn within(&mut self, function: FunctionId, context: ContextId) -> impl FnMut(u64, &Costs) -> Costs + '_ {
        let mut scale = self.scales.get_mut(function.0 as usize).and_then(Option::as_mut);
        let parts = parts(&self.rates, context);
        move |pc, costs| {
            let Some(scale) = &mut scale else { return *costs };
            let (seen, fast) = parts(pc, costs);
            let exact = scale.remainder + scale.seen * seen + scale.fast * fast;
            let cycles = exact as u64;
            scale.remainder = exact - cycles as f64;
            Costs { cycles, ..*costs }
        }
    }
}
