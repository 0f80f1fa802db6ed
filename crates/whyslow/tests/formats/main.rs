//! Other tools' profiles, in and out, against those tools' own readings.

mod commands;
mod go;
mod outside;
#[cfg(target_arch = "x86_64")]
mod perf;
#[path = "../samples/mod.rs"]
mod samples;
#[path = "../tools/mod.rs"]
mod tools;
#[cfg(target_arch = "x86_64")]
mod valgrind;
mod viewers;

use std::collections::BTreeMap;

use samples::Sample;
use tools::{repository, succeed};

type Costs = BTreeMap<String, u64>;

fn program(name: &str) -> String {
    format!("{}/crates/whyslow/tests/programs/formats/{name}", repository().display())
}

/// A folder with that C program in it, as `program`.
fn compiled(name: &str, options: &[&str]) -> Sample {
    let sample = Sample::nothing();
    succeed(sample.command("gcc", &["-O1", "-g", "-pthread", "-o", "program", &program(name)]).args(options));
    sample
}

/// Adds up the costs of equal names, and leaves out the zeros.
fn summed<Name: ToString>(rows: impl IntoIterator<Item = (Name, u64)>) -> Costs {
    let mut costs = Costs::new();
    for (name, cost) in rows.into_iter().filter(|&(_, cost)| cost > 0) {
        *costs.entry(name.to_string()).or_default() += cost;
    }
    costs
}

fn stacks(sample: &Sample, file: &str, metric: &str) -> Costs {
    let text = sample.text(&["export", file, "--format", "folded", "--metric", metric]);
    summed(text.lines().map(|line| line.rsplit_once(' ').unwrap()).map(|(stack, cost)| (stack, cost.parse().unwrap())))
}
