//! Adds up where a machine and the traces disagree: by trace, by function and by pair of instructions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyslow_engine::replay::{Placed, Step};
use whyslow_isa::Control;
use whyslow_isa::riscv::disassemble;
use whyslow_report::fit::{Compared, Example, Fit, FunctionCycles, Link, PairCycles, TraceCycles};

use super::traces::{Cycles, Trace, Traces};

impl Traces {
    /// All of a report but what the search adds.
    pub fn findings(&mut self, before: &Cycles, after: &Cycles) -> Fit {
        let mut fit = Fit::default();
        let mut functions: BTreeMap<(String, String), Compared> = BTreeMap::new();
        let mut pairs: BTreeMap<(String, String, Link), (Compared, Example)> = BTreeMap::new();
        for ((trace, before), after) in self.0.iter_mut().zip(before).zip(after) {
            let summary = summary(trace, before, after);
            fit.warnings.extend(trace.recording.warnings.iter().map(|warning| format!("{}: {warning}", summary.trace)));
            for (step, &model_cycles) in trace.recording.steps.clone().iter().zip(after) {
                let Some(from) = step.from else { continue };
                let compared = Compared { count: step.runs, rtl_cycles: step.cycles, model_cycles };
                // As in a profile, a call or a return is paid for by the function that makes it.
                let function = trace.recording.function_at(from.pc);
                *functions.entry((summary.elf.clone(), function.clone())).or_default() += compared;
                let example = Example { elf: summary.elf.clone(), function, pc: from.pc, cycles: compared };
                let key = (mnemonic(from), mnemonic(step.to), link(from, step));
                let (total, worst) = pairs.entry(key).or_insert_with(|| (Compared::default(), example.clone()));
                *total += compared;
                if compared.distance() > worst.cycles.distance() {
                    *worst = example;
                }
            }
            fit.traces.push(summary);
        }
        let function = |((elf, name), cycles)| FunctionCycles { name, elf, cycles };
        fit.functions = functions.into_iter().map(function).filter(|it| it.cycles.distance() > 0).collect();
        fit.functions.sort_by_key(|it| Reverse(it.cycles.distance()));
        let pair = |((first, second, link), (cycles, worst))| PairCycles { first, second, link, cycles, worst };
        fit.pairs = pairs.into_iter().map(pair).filter(|it| it.cycles.distance() > 0).collect();
        fit.pairs.sort_by_key(|it| Reverse(it.cycles.distance()));
        let mean = |error: fn(&TraceCycles) -> f64| {
            fit.traces.iter().map(|trace| error(trace).abs()).sum::<f64>() / fit.traces.len() as f64
        };
        Fit { start_mean_error: mean(|it| it.start_error), mean_error: mean(|it| it.error), ..fit }
    }
}

fn summary(trace: &Trace, before: &[u64], after: &[u64]) -> TraceCycles {
    let [start_cycles, model_cycles] = [before, after].map(|cycles| cycles.iter().sum::<u64>());
    let share = |cycles: f64| cycles / trace.cycles as f64;
    TraceCycles {
        trace: trace.source.trace.display().to_string(),
        elf: trace.source.elf.display().to_string(),
        instructions: trace.recording.instructions() as u64,
        rtl_cycles: trace.cycles,
        start_cycles,
        model_cycles,
        start_error: share(start_cycles as f64) - 1.0,
        error: share(model_cycles as f64) - 1.0,
        block_error: share(trace.errors_by_block(after).iter().map(|error| error.abs()).sum()),
    }
}

fn mnemonic(Placed { pc, insn }: Placed) -> String {
    disassemble(&insn, pc).split(' ').next().unwrap_or_default().to_owned()
}

fn link(from: Placed, step: &Step) -> Link {
    let first = from.insn.op();
    match first.control {
        Control::Branch if step.jumps() => Link::Taken,
        Control::Branch => Link::NotTaken,
        Control::None if step.jumps() => Link::Trap,
        Control::None if step.to.insn.op().inputs().any(|input| Some(input) == first.dest) => Link::Dependent,
        _ => Link::Next,
    }
}
