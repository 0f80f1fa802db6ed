//! Finds the fused instructions that would save a run most cycles.
//!
//! Every pattern in the hot blocks is a candidate. Each of the likeliest is added to the description, as a user would
//! add it, and the hot blocks are planned again.

mod forecast;
mod hot;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use whyslow_guest::Memory;
use whyslow_machine::Candidate;
use whyslow_profile::custom::{Pattern, Patterns, Site};

use self::forecast::{Forecast, Use};
use self::hot::HotCode;
use super::core::Core;

/// How many candidates are tried, how many of those are listed, and how many lines of each.
const TRIED: usize = 64;
const LISTED: usize = 8;
const SITES: usize = 8;
/// A smaller share of the cycles is not worth an instruction.
const LEAST_SAVING: f64 = 0.001;

/// A candidate that has been tried.
struct Trial {
    candidate: Candidate,
    saving: u64,
    uses: Vec<Use>,
}

impl Core {
    /// `memory` must still hold the code that ran.
    pub fn find_patterns(&self, memory: &Memory) -> Patterns {
        rank(HotCode::new(self, memory))
    }
}

fn rank(hot: HotCode) -> Patterns {
    let machine = &hot.core.blocks.machine;
    let today = Forecast::new(&hot, machine).cycles;
    let forecast = |candidates: &[&Candidate]| {
        let machine = machine.with_fused(candidates.iter().copied()).ok()?;
        let forecast = Forecast::new(&hot, &machine);
        let is_new = |found: &Use| candidates.iter().any(|it| it.name == machine.fused[found.instruction].name);
        Some(((today - forecast.cycles).round() as u64, forecast.uses.into_iter().filter(is_new).collect()))
    };
    let attempt = |candidate: Candidate| {
        let (saving, uses) = forecast(&[&candidate])?;
        (saving as f64 >= (LEAST_SAVING * hot.all_cycles as f64).max(1.0)).then_some(Trial { candidate, saving, uses })
    };
    let mut trials: Vec<Trial> = likeliest(&hot).into_iter().filter_map(attempt).collect();
    // Of two that save as much, the simpler hardware comes first.
    trials.sort_by_key(|Trial { saving, candidate, .. }| {
        (Reverse(*saving), candidate.operations, candidate.pattern.contains("imm"))
    });

    let mut chosen = distinct(trials, &hot);
    let mut names: Vec<String> = machine.fused.iter().map(|fused| fused.name.clone()).collect();
    for trial in &mut chosen {
        make_unique(&mut trial.candidate.name, &names);
        names.push(trial.candidate.name.clone());
    }
    let together = forecast(&chosen.iter().map(|trial| &trial.candidate).collect::<Vec<_>>());
    Patterns {
        saving: together.map_or(0, |(saving, _): (u64, Vec<Use>)| saving),
        ranked: chosen.iter().map(|trial| describe(trial, &hot)).collect(),
        is_rough: machine.out_of_order.is_some(),
    }
}

/// The candidates that stand for most instructions, each with the latency that it needs in its hottest block.
fn likeliest(hot: &HotCode) -> Vec<Candidate> {
    let machine = &hot.core.blocks.machine;
    let mut scored = BTreeMap::<String, (u64, Candidate)>::new();
    for node in &hot.nodes {
        let (block, extra) = (node.block, |op| node.mean_extra(op));
        for candidate in machine.candidates(block.pc, &block.insns, &|address| hot.insn_at(address), &extra) {
            let score = node.runs() * (candidate.operations as u64 - 1);
            scored.entry(candidate.pattern.clone()).or_insert((0, candidate)).0 += score;
        }
    }
    let mut scored: Vec<_> = scored.into_values().collect();
    scored.sort_by_key(|(score, candidate)| (Reverse(*score), candidate.operations));
    let names: Vec<String> = machine.fused.iter().map(|fused| fused.name.clone()).collect();
    let named = |(_, mut candidate): (u64, Candidate)| {
        make_unique(&mut candidate.name, &names);
        candidate
    };
    scored.into_iter().take(TRIED).map(named).collect()
}

fn make_unique(name: &mut String, taken: &[String]) {
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    let free = std::iter::once(name.clone()).chain(numbered).find(|name| !taken.contains(name));
    *name = free.expect("the numbers outlast the names");
}

/// Leaves out each trial that mostly replaces the same instructions as better ones.
fn distinct(trials: Vec<Trial>, hot: &HotCode) -> Vec<Trial> {
    let mut replaced = FxHashSet::default();
    let is_new = |trial: &Trial| {
        let weight = |found: &Use| hot.nodes[found.node].runs();
        let overlaps = |found: &&Use| found.addresses.iter().any(|address| replaced.contains(address));
        let shared: u64 = trial.uses.iter().filter(overlaps).map(weight).sum();
        let is_new = 2 * shared < trial.uses.iter().map(weight).sum();
        if is_new {
            replaced.extend(trial.uses.iter().flat_map(|found| found.addresses.iter().copied()));
        }
        is_new
    };
    trials.into_iter().filter(is_new).take(LISTED).collect()
}

fn describe(Trial { candidate, saving, uses }: &Trial, hot: &HotCode) -> Pattern {
    let (functions, mut by_line) = (&hot.core.functions, BTreeMap::new());
    for found in uses {
        let node = &hot.nodes[found.node];
        let module = functions.module_of(node.block.function);
        let frame = module.and_then(|it| it.image.frames(found.addresses[0].wrapping_sub(it.bias)).pop());
        let (function, file, line) = frame.map_or((None, None, 0), |frame| (frame.function, frame.file, frame.line));
        let function = function.as_deref().unwrap_or(&functions.function(node.block.function).name).to_owned();
        *by_line.entry((function, file.as_deref().unwrap_or_default().to_owned(), line)).or_default() += node.runs();
    }
    let mut sites: Vec<_> =
        by_line.into_iter().map(|((function, file, line), uses)| Site { function, file, line, uses }).collect();
    let uses = sites.iter().map(|site| site.uses).sum();
    sites.sort_by_key(|site| Reverse(site.uses));
    sites.truncate(SITES);
    Pattern {
        text: candidate.pattern.clone(),
        toml: candidate.toml(),
        operations: candidate.operations as u32,
        inputs: candidate.inputs as u32,
        latency: candidate.latency,
        saving: *saving,
        uses,
        sites,
    }
}
