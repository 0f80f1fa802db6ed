//! The tree's costs, gathered by function, line or instruction.

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub(crate) use whyslow_profile::Row;
use whyslow_profile::{FunctionId, Location, Profile, StringId};

use crate::criticality::{self, Means};

/// Functions, hottest first.
pub(crate) fn by_function(profile: &Profile, metric: usize) -> Vec<Row<FunctionId>> {
    hottest_first(profile, metric, profile.gather(|location| location.function, |_| true))
}

/// As [`by_function`], with only `metric` and what [`ipc`] needs.
pub(crate) fn by_function_briefly(profile: &Profile, metric: usize) -> Vec<Row<FunctionId>> {
    let wanted = [Some(metric), profile.metric("instructions"), profile.metric("cycles")];
    let rows = profile.gather(|location| location.function, |metric| wanted.contains(&Some(metric)));
    hottest_first(profile, metric, rows)
}

fn hottest_first(profile: &Profile, metric: usize, mut rows: Vec<Row<FunctionId>>) -> Vec<Row<FunctionId>> {
    rows.sort_by_key(|row| (Reverse((row.own[metric], row.total[metric])), profile.function_name(row.key)));
    rows
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Line {
    pub function: FunctionId,
    pub file: StringId,
    /// 0 if unknown.
    pub number: u32,
}

impl Line {
    pub fn of(&Location { function, file, line, .. }: &Location) -> Self {
        Self { function, file, number: line }
    }
}

/// Source lines, hottest first.
pub(crate) fn by_line(profile: &Profile, metric: usize) -> Vec<Row<Line>> {
    let mut rows = profile.gather(Line::of, |_| true);
    rows.sort_by_key(|row| (Reverse((row.own[metric], row.total[metric])), row.key));
    rows
}

/// An executed instruction, with the costs of all its levels of inlining.
pub(crate) struct Instruction<'a> {
    pub costs: Row<u64>,
    pub text: Option<&'a str>,
    /// Its place in the innermost inlined function.
    pub innermost: &'a Location,
    pub calls: BTreeMap<FunctionId, u64>,
    pub criticality: Option<Means>,
}

/// The instructions of a function and of what was inlined into it, by address.
pub(crate) fn instructions(profile: &Profile, function: FunctionId) -> Vec<Instruction<'_>> {
    let key = |location: &Location| (profile.function(location.function).module, location.address);
    // Each inlined node knows how deep it is, and whether `function` is among the frames at its address.
    let mut levels: Vec<(u32, bool)> = Vec::with_capacity(profile.nodes().len());
    let mut innermost = BTreeMap::new();
    for (id, node) in profile.nodes() {
        let location = profile.location_of(id);
        let host = node.parent.filter(|_| location.inlined).map(|host| levels[host.index()]);
        let depth = host.map_or(0, |(depth, _)| depth + 1);
        let inside = location.function == function || host.is_some_and(|(_, inside)| inside);
        levels.push((depth, inside));
        if inside && innermost.get(&key(location)).is_none_or(|&(deepest, _)| depth > deepest) {
            innermost.insert(key(location), (depth, location));
        }
    }
    let (mut found, sums) = (BTreeMap::new(), criticality::by(profile, key));
    for Row { key: (module, address), own, total } in profile.gather(key, |_| true) {
        if let Some(&(_, innermost)) = innermost.get(&(module, address)) {
            let (costs, text) = (Row { key: address, own, total }, profile.instruction(module, address));
            let criticality = sums.get(&(module, address)).and_then(Means::of);
            found
                .insert((module, address), Instruction { costs, text, innermost, calls: BTreeMap::new(), criticality });
        }
    }
    for call in profile.calls() {
        if let Some(instruction) = found.get_mut(&key(profile.location_of(call.site))) {
            *instruction.calls.entry(call.callee).or_default() += call.count;
        }
    }
    found.into_values().collect()
}

/// How a function was entered.
#[derive(Clone, Copy, Default)]
pub(crate) struct Entries {
    /// It has an inlined copy.
    pub inlined: bool,
    /// It has a copy of its own.
    pub out_of_line: bool,
    /// Calls of that copy, if there is one and calls were counted.
    pub calls: Option<u64>,
}

impl Entries {
    /// One per function.
    pub fn of_functions(profile: &Profile) -> Vec<Self> {
        let mut all = vec![Self::default(); profile.functions().len()];
        for (_, location) in profile.locations() {
            let entries = &mut all[location.function.index()];
            entries.inlined |= location.inlined;
            entries.out_of_line |= !location.inlined;
            entries.calls = (entries.out_of_line && !profile.calls().is_empty()).then_some(0);
        }
        for call in profile.calls() {
            *all[call.callee.index()].calls.get_or_insert(0) += call.count;
        }
        all
    }

    /// What follows the function's name.
    pub fn mark(self) -> &'static str {
        match (self.inlined, self.out_of_line) {
            (false, _) => "",
            (true, false) => INLINED,
            (true, true) => " (partly inlined)",
        }
    }
}

pub(crate) const INLINED: &str = " (inlined)";

/// Instructions per cycle of one row of costs.
pub(crate) fn ipc(profile: &Profile, costs: &[u64]) -> Option<f64> {
    crate::text::ratio(costs[profile.metric("instructions")?], costs[profile.metric("cycles")?])
}

/// The metrics that count misses, each with the name of what missed.
pub(crate) fn miss_metrics(profile: &Profile) -> impl Iterator<Item = (usize, &str)> {
    let metrics = profile.metrics().iter().enumerate();
    metrics.filter_map(|(index, metric)| Some((index, metric.name.strip_suffix("_misses")?)))
}

pub(crate) fn totals(profile: &Profile) -> Vec<u64> {
    (0..profile.metrics().len()).map(|metric| profile.total(metric)).collect()
}
