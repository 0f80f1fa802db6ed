//! Tunes a description to commit traces, and finds where the two still disagree. `docs/fit.md` has the method.

mod findings;
mod parameters;
mod search;
mod traces;

use std::path::PathBuf;

use whyslow_engine::replay::Mismatch;
use whyslow_machine::Machine;
use whyslow_report::fit::{Fit, Tuned, Verdict};
use whyslow_trace::read;

use self::parameters::Varied;
use self::search::{Axis, Search};
use self::traces::Traces;

/// What to tune, and to what.
pub struct Options {
    pub machine: Machine,
    /// Each is `KEY`, `KEY=LOW..HIGH` or `KEY=V1,V2,…`. Without any, the machine is only compared.
    pub vary: Vec<String>,
    pub sources: Vec<Source>,
    /// How to read the traces.
    pub reading: read::Options,
    /// The most instructions to take from each.
    pub limit: usize,
}

/// A trace, and the program that ran.
#[derive(Debug)]
pub struct Source {
    pub trace: PathBuf,
    pub elf: PathBuf,
}

/// Why there is no fit.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--vary {given}: {complaint}")]
    Parameter { given: String, complaint: String },
    #[error("{machine} cannot be fitted, as it {reason}; start from a plain in-order RISC-V machine, such as rocket")]
    Unfit { machine: String, reason: &'static str },
    #[error("{}: {complaint}", elf.display())]
    Program { elf: PathBuf, complaint: String },
    #[error(
        "{} does not match {}: {mismatch}; give the very build that was traced, and the ELFs in the order of their traces",
        given.trace.display(), given.elf.display()
    )]
    Mismatch { given: Source, mismatch: Mismatch },
    #[error(
        "{}: {holes}{}; log every commit, in lines of one shape and apart from other output",
        trace.display(), notes.iter().map(|note| format!(" ({note})")).collect::<String>()
    )]
    Incomplete { trace: PathBuf, holes: Mismatch, notes: Vec<String> },
    #[error("{}: no time passes between its commits; check which column is the cycle", .0.display())]
    Timeless(PathBuf),
    #[error(transparent)]
    Read(#[from] read::Error),
    #[error(transparent)]
    Load(#[from] whyslow_guest::LoadError),
    #[error(transparent)]
    Engine(#[from] whyslow_engine::Error),
    #[error(transparent)]
    Machine(#[from] whyslow_machine::Error),
}

/// Gives the fitted machine, and the report on it. `progress` hears how many machines have been tried.
pub fn fit(options: Options, progress: &mut dyn FnMut(usize)) -> Result<(Machine, Fit), Error> {
    let Options { machine: start, vary, sources, reading, limit } = options;
    if let Some(reason) = obstacle(&start) {
        return Err(Error::Unfit { machine: start.name, reason });
    }
    let varied = parameters::parse_all(&vary, &start)?;
    let mut traces = Traces::read(sources, &start, &reading, limit)?;
    let before = traces.cycles_on(&start)?;

    let described = |point: &[usize]| {
        let overrides: Vec<_> = varied.iter().zip(point).map(|(it, &index)| it.assignment(index)).collect();
        start.with(&overrides)
    };
    let axes: Vec<_> = varied.iter().map(|it| Axis { len: it.values.len(), is_ordered: it.is_ordered }).collect();
    let first: Vec<_> = varied.iter().map(|it| it.first).collect();
    // Each value suits the description, but the first ones may not suit one another.
    described(&first)?;
    let mut tried = 0;
    let measure = |point: &[usize]| {
        let Ok(machine) = described(point) else { return Ok(None) };
        tried += 1;
        progress(tried);
        traces.cycles_on(&machine).map(|cycles| Some(traces.residuals(&cycles)))
    };
    let solution = Search::new(axes, measure).solve(&first)?;

    let machine = described(&solution.point)?;
    let after = traces.cycles_on(&machine)?;
    let parameters = varied.iter().zip(&solution.point).zip(&solution.freedoms);
    let parameters = parameters.map(|((it, &index), freedom)| tuned(it, index, freedom, &varied)).collect();
    let report =
        Fit { machine: start.name.clone(), parameters, machines_tried: tried, ..traces.findings(&before, &after) };
    Ok((machine, report))
}

/// Why the cycles of this machine do not follow from a traced path alone.
fn obstacle(machine: &Machine) -> Option<&'static str> {
    let reasons = [
        (machine.out_of_order.is_some(), "is out of order"),
        (machine.vliw.is_some(), "reorders the program as a compiler would"),
        (!machine.accelerators.is_empty(), "has accelerators"),
    ];
    reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}

fn tuned(parameter: &Varied, index: usize, freedom: &search::Freedom, all: &[Varied]) -> Tuned {
    let verdict = match freedom.equals.len() {
        1 if freedom.partners.is_empty() => Verdict::Constrained,
        1 => Verdict::Coupled,
        equals if equals == parameter.values.len() => Verdict::Unconstrained,
        _ => Verdict::Partly,
    };
    let (low, high) = (parameter.extends[0] && index == 0, parameter.extends[1] && index + 1 == parameter.values.len());
    Tuned {
        key: parameter.key.clone(),
        start: parameter.written.clone(),
        value: parameter.values[index].clone(),
        verdict,
        equally_good: parameter.describe(&freedom.equals),
        trades_with: freedom.partners.iter().map(|&partner| all[partner].key.clone()).collect(),
        at_end_of_range: verdict == Verdict::Constrained && (low || high),
    }
}
