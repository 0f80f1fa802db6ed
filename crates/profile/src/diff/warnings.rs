//! Reasons why a difference may not be the program's.

use super::{Diff, Presence};
use crate::{Exit, Profile, RunDetails};

const SIDES: [&str; 2] = ["old", "new"];

/// Something other than the program that may have moved the numbers.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum Warning {
    #[error("the profiles come from different tools ({old}, then {new}), which count and name things differently")]
    Sources { old: String, new: String },
    #[error("the arguments differ, so the runs may not do the same work; give both the same")]
    Arguments,
    #[error("the inputs differ: the environment or an option of the run; record both alike, with --clean-env")]
    Inputs,
    #[error("the machines differ ({old}, then {new}), and so will every modelled number; give both the same -m")]
    Machines { old: String, new: String },
    #[error("the descriptions of the machine {0} differ; record both with the same file, --set and whyslow")]
    Descriptions(String),
    #[error("the levels of detail differ ({old}, then {new}), and so may the cycles; give both the same --detail")]
    Detail { old: String, new: String },
    #[error("the runs idealised different things ({old}, then {new}), so the change includes a what-if")]
    Idealised { old: String, new: String },
    #[error("the {0} run is not repeatable, so it varies by itself; avoid pipes, sockets and --real-time")]
    NotRepeatable(&'static str),
    #[error("the {side} program exited with status {status}, so it may not have done all its work")]
    Failed { side: &'static str, status: i32 },
    #[error("the {side} program was killed by signal {signal}, so it may not have done all its work")]
    Killed { side: &'static str, signal: i32 },
    #[error("the {0} profile is empty; check its --start and --stop")]
    Empty(&'static str),
    #[error("only the {side} profile has {metrics}, which cannot be compared")]
    Unshared { side: &'static str, metrics: String },
    #[error("only the {side} profile has the {}, so no limit applies there", listed(names))]
    UnsharedRegions { side: &'static str, names: Vec<String> },
    #[error("the {side} run warned: {warning}")]
    OfOneRun { side: &'static str, warning: String },
    #[error("both runs warned: {0}")]
    OfBothRuns(String),
}

impl Diff<'_> {
    /// What the reader should know before trusting the comparison.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = self.old.run().zip(self.new.run()).map_or_else(Vec::new, |(old, new)| of_pair(old, new));
        warnings.extend(of_one(SIDES[0], self.old, self.new));
        warnings.extend(of_one(SIDES[1], self.new, self.old));
        for (side, presence) in SIDES.into_iter().zip([Presence::OnlyOld, Presence::OnlyNew]) {
            let unshared = self.regions.iter().filter(|region| region.presence == presence);
            let names: Vec<_> = unshared.map(|region| region.name.clone()).collect();
            warnings.extend((!names.is_empty()).then_some(Warning::UnsharedRegions { side, names }));
        }
        warnings
    }
}

fn listed(names: &[String]) -> String {
    format!("region{} {}", if names.len() == 1 { "" } else { "s" }, crate::regions::list(names.iter()))
}

fn of_pair(old: &RunDetails, new: &RunDetails) -> Vec<Warning> {
    let shared = old.warnings.iter().filter(|warning| new.warnings.contains(warning));
    let mut warnings = of_settings(old, new);
    warnings.extend(shared.cloned().map(Warning::OfBothRuns));
    warnings
}

fn of_settings(old: &RunDetails, new: &RunDetails) -> Vec<Warning> {
    if old.source != new.source {
        let [old, new] = [old, new].map(|run| if run.source.is_empty() { "whyslow run" } else { &run.source });
        return vec![Warning::Sources { old: old.to_owned(), new: new.to_owned() }];
    }
    let mut warnings = Vec::new();
    if old.command.get(1..) != new.command.get(1..) {
        warnings.push(Warning::Arguments);
    } else if old.inputs_fingerprint != new.inputs_fingerprint {
        warnings.push(Warning::Inputs);
    }
    let descriptions = [old.machine_fingerprint, new.machine_fingerprint];
    let is_known = !descriptions.contains(&0);
    if old.machine != new.machine {
        warnings.push(Warning::Machines { old: old.machine.clone(), new: new.machine.clone() });
    } else if old.clock_hz != new.clock_hz || (is_known && descriptions[0] != descriptions[1]) {
        warnings.push(Warning::Descriptions(new.machine.clone()));
    }
    if old.detail != new.detail {
        warnings.push(Warning::Detail { old: old.detail.clone(), new: new.detail.clone() });
    }
    if old.idealised != new.idealised {
        let list = |run: &RunDetails| if run.idealised.is_empty() { "nothing".into() } else { run.idealised.join(",") };
        warnings.push(Warning::Idealised { old: list(old), new: list(new) });
    }
    warnings
}

fn of_one(side: &'static str, profile: &Profile, other: &Profile) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if profile.columns.iter().flatten().all(|&cost| cost == 0) {
        warnings.push(Warning::Empty(side));
    }
    let unshared = profile.metrics.iter().filter(|metric| other.counterpart(metric).is_none());
    let unshared: Vec<_> = unshared.map(|metric| metric.name.as_str()).collect();
    if !unshared.is_empty() {
        warnings.push(Warning::Unshared { side, metrics: unshared.join(", ") });
    }
    let Some(run) = profile.run() else { return warnings };
    warnings.extend((!run.repeatable && run.source.is_empty()).then_some(Warning::NotRepeatable(side)));
    match run.exit {
        None | Some(Exit::Code(0)) => {}
        Some(Exit::Code(status)) => warnings.push(Warning::Failed { side, status }),
        Some(Exit::Signal(signal)) => warnings.push(Warning::Killed { side, signal }),
    }
    let own = run.warnings.iter().filter(|warning| other.run().is_none_or(|run| !run.warnings.contains(warning)));
    warnings.extend(own.map(|warning| Warning::OfOneRun { side, warning: warning.clone() }));
    warnings
}
