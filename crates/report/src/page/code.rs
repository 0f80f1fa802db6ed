//! Functions, locations and instructions.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;
use whyslow_profile::{Criticality, Function, FunctionId, Location, Profile, StringId};

use super::columns::{Column, Columns};
use crate::annotate::{has_gap, is_x86};
use crate::costs::Entries;
use crate::names;
use crate::text::printable;

/// Sums over sampled executions are fractions, and columns hold whole numbers.
const CRITICALITY_SCALE: f64 = 256.0;

#[derive(Serialize)]
pub(super) struct Code<'a> {
    functions: Vec<Named>,
    locations: Locations,
    instructions: Instructions<'a>,
    calls: Calls,
    /// By [`StringId`].
    paths: FxHashMap<usize, &'a str>,
}

/// A function. Empty fields are left out.
#[derive(Serialize)]
struct Named {
    #[serde(flatten)]
    name: Name,
    module: usize,
    file: usize,
    #[serde(skip_serializing_if = "str::is_empty")]
    mark: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct Name {
    name: String,
    /// With its brackets emptied, if that makes a difference.
    #[serde(skip_serializing_if = "Option::is_none")]
    short: Option<String>,
}

#[derive(Serialize)]
struct Locations {
    function: Column,
    file: Column,
    line: Column,
    instruction: Column,
    /// The fields of [`Criticality`] in their order, if there is a graph. Only their ratios have a meaning.
    criticality: Option<[Column; 4]>,
}

/// In order of module and address. JavaScript's numbers cannot hold a whole address.
#[derive(Serialize)]
struct Instructions<'a> {
    high: Column,
    low: Column,
    /// Empty where the profile has no disassembly.
    text: Vec<&'a str>,
    /// Code that did not run lies between this one and the one before.
    gap: Column,
}

#[derive(Serialize)]
struct Calls {
    location: Column,
    callee: Column,
    count: Column,
}

impl Name {
    pub fn new(full: &str) -> Self {
        let name = if full.is_empty() { "[unknown]".to_owned() } else { printable(full) };
        let short = name.contains(['<', '(', '[']).then(|| names::elided(&name));
        Self { short: short.filter(|short| short.chars().count() < name.chars().count()), name }
    }
}

impl<'a> Code<'a> {
    pub fn new(profile: &'a Profile, columns: &mut Columns) -> Self {
        let mut paths = FxHashMap::default();
        let mut path = |id: StringId| {
            paths.entry(id.index()).or_insert(profile.string(id));
            id.index()
        };
        let named = |((_, function), entries): ((FunctionId, &Function), Entries)| Named {
            name: Name::new(profile.string(function.name)),
            module: path(function.module),
            file: path(function.file),
            mark: entries.mark().trim_matches([' ', '(', ')']),
            calls: entries.calls,
        };
        let functions = profile.functions().zip(Entries::of_functions(profile)).map(named).collect();

        let all = || profile.locations().map(|(_, location)| location);
        let key = |location: &Location| (profile.function(location.function).module, location.address);
        let mut distinct: Vec<_> = all().collect();
        distinct.sort_by_key(|location| key(location));
        distinct.dedup_by_key(|location| key(location));
        let positions: FxHashMap<_, _> = distinct.iter().map(|location| key(location)).zip(0..).collect();
        let locations = Locations {
            function: columns.add_indices(all().map(|location| location.function.index())),
            file: columns.add_indices(all().map(|location| path(location.file))),
            line: columns.add_indices(all().map(|location| location.line as usize)),
            instruction: columns.add_indices(all().map(|location| positions[&key(location)])),
            criticality: criticality(profile, columns),
        };

        let text = |&location: &&Location| profile.instruction(key(location).0, location.address);
        let is_x86 = is_x86(profile);
        let gaps =
            distinct.windows(2).map(|pair| text(&pair[0]).is_some() && has_gap(profile, pair[0], pair[1], is_x86));
        let instructions = Instructions {
            high: columns.add(distinct.iter().map(|location| location.address >> 32)),
            low: columns.add_indices(distinct.iter().map(|location| location.address as u32 as usize)),
            text: distinct.iter().map(|location| text(location).unwrap_or_default()).collect(),
            gap: columns.add([false].into_iter().chain(gaps).map(u64::from)),
        };
        Self { functions, locations, instructions, calls: calls(profile, columns), paths }
    }
}

fn criticality(profile: &Profile, columns: &mut Columns) -> Option<[Column; 4]> {
    let found = &profile.explanation()?.instructions;
    let fields = |sums: &Criticality| [sums.executions, sums.critical, sums.local_slack, sums.global_slack];
    let sums: Vec<_> = profile.locations().map(|(id, _)| found.get(&id).map(fields).unwrap_or_default()).collect();
    let column = |field: usize| columns.add(sums.iter().map(|sums| (sums[field] * CRITICALITY_SCALE).round() as u64));
    (!found.is_empty()).then(|| [0, 1, 2, 3].map(column))
}

fn calls(profile: &Profile, columns: &mut Columns) -> Calls {
    let mut counts: BTreeMap<_, u64> = BTreeMap::new();
    for call in profile.calls() {
        *counts.entry((profile.node(call.site).location, call.callee)).or_default() += call.count;
    }
    Calls {
        location: columns.add_indices(counts.keys().map(|(location, _)| location.index())),
        callee: columns.add(counts.keys().map(|(_, callee)| callee.index() as u64)),
        count: columns.add(counts.into_values()),
    }
}
