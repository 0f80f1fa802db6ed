//! Where the program allocates, and which data its misses are for.
//!
//! The call of an allocator mostly lies deep in a container's code. A *site* is the nearest line above it that is not
//! a standard library's.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use whyslow_profile::heap::*;
use whyslow_profile::{Location, Profile};

use crate::costs::Line;
use crate::json::{PerMetric, Place};
use crate::names::for_table;
use crate::table::{Cell, Table};
use crate::text::{DIM, base_name, compact, grouped, heat, percent, size};

pub(crate) const IN_A_SUMMARY: usize = 5;
const METRICS: [&str; 6] =
    [ALLOCATIONS, ALLOCATED_BYTES, PEAK_BYTES, SHORT_LIVED_BLOCKS, L1D_MISSES_BY_DATA, LLC_MISSES_BY_DATA];
const LIBRARY_NAMES: [&str; 6] = ["alloc::", "core::", "std::", "hashbrown::", "__gnu_cxx::", "__rustc::"];
const LIBRARY_SOURCES: [&str; 3] = ["/rustc/", "/rust/deps/", "/include/c++/"];
const LIBRARIES: [&str; 4] = ["libc.so", "libstdc++.so", "libc++.so", "ld-linux"];

/// A site, or a frame that stands for other data, with a cost for each of [`METRICS`].
type Row = (Line, [u64; METRICS.len()]);

fn is_library(profile: &Profile, location: &Location) -> bool {
    let (function, file) = (profile.function(location.function), profile.string(location.file));
    let (name, module) = (profile.string(function.name), base_name(profile.string(function.module)));
    LIBRARY_NAMES.iter().any(|prefix| name.trim_start_matches('<').starts_with(prefix))
        || LIBRARY_SOURCES.iter().any(|part| file.contains(part))
        || LIBRARIES.iter().any(|prefix| module.starts_with(prefix))
}

/// Empty unless the run followed the heap.
fn rows(profile: &Profile) -> Vec<Row> {
    if profile.metric(ALLOCATIONS).is_none() || profile.metric(SHORT_LIVED_BLOCKS).is_none() {
        return Vec::new();
    }
    let columns = METRICS.map(|name| profile.metric(name).map(|metric| profile.self_costs(metric)));
    let mut rows = BTreeMap::<Line, [u64; METRICS.len()]>::new();
    for (id, _) in profile.nodes() {
        let costs = columns.map(|column| column.map_or(0, |column| column[id.index()]));
        if costs != [0; METRICS.len()] {
            let code = profile.stack(id).take_while(|&node| !profile.is_region(node)).map(|it| profile.location_of(it));
            let mut callers = code.take_while(|at| !profile.function_name(at.function).starts_with("__libc_start"));
            let site = callers.find(|at| !is_library(profile, at)).unwrap_or(profile.location_of(id));
            rows.entry(Line::of(site)).or_default().iter_mut().zip(costs).for_each(|(sum, cost)| *sum += cost);
        }
    }
    rows.into_iter().collect()
}

fn label(profile: &Profile, line: Line) -> Vec<Cell> {
    let name = profile.function_name(line.function);
    let name = if name.starts_with('[') { name.to_owned() } else { for_table(name) };
    let place = (line.number > 0).then(|| format!("  {}:{}", base_name(profile.string(line.file)), line.number));
    vec![Cell::plain(name), Cell(place.unwrap_or_default(), DIM)]
}

/// The sites that allocate most, and the data that misses most. Each table begins with a blank line.
pub(crate) fn text(profile: &Profile, chosen: usize, limit: usize, colour: bool) -> String {
    let mut rows = rows(profile);
    let chosen = METRICS.iter().position(|name| *name == profile.metrics()[chosen].name);
    let mut table = |headings: &[&str], what, columns: std::ops::Range<usize>, cells: fn(&[u64]) -> Vec<String>| {
        let (first, order) = (columns.start, chosen.filter(|chosen| columns.contains(chosen)).unwrap_or(columns.start));
        rows.sort_by_key(|(_, costs)| Reverse((costs[order], costs[first])));
        let whole: u64 = rows.iter().map(|(_, costs)| costs[order]).sum();
        let mut table = Table::new(["share"].iter().chain(headings).map(|&heading| heading.to_owned()).collect(), what);
        for (line, costs) in rows.iter().filter(|(_, costs)| costs[first] > 0).take(limit) {
            let share = Cell(percent(costs[order], whole), heat(costs[order], whole));
            let numbers = [share].into_iter().chain(cells(&costs[columns.clone()]).into_iter().map(Cell::plain));
            table.push(numbers.collect(), label(profile, *line));
        }
        if rows.iter().any(|(_, costs)| costs[first] > 0) {
            format!("\n{}", table.render(colour))
        } else {
            String::new()
        }
    };
    let blocks = |costs: &[u64]| vec![grouped(costs[0]), size(costs[1]), size(costs[2]), compact(costs[3])];
    let sites = table(&["allocations", "bytes", "at peak", "short-lived"], "allocated in", 0..4, blocks);
    let misses = |costs: &[u64]| costs.iter().copied().map(grouped).collect();
    sites + &table(&["l1d_misses", "llc_misses"], "data, or where it was allocated", 4..6, misses)
}

#[derive(Serialize)]
pub(crate) struct Json<'a> {
    name: &'a str,
    #[serde(flatten)]
    place: Place<'a>,
    #[serde(flatten)]
    costs: PerMetric<'a, u64>,
}

pub(crate) fn json(profile: &Profile) -> Vec<Json<'_>> {
    let mut rows = rows(profile);
    rows.sort_by_key(|(_, costs)| Reverse(*costs));
    let json = |(line, costs): Row| Json {
        name: profile.function_name(line.function),
        place: Place::new(profile, line.file, line.number),
        costs: METRICS.into_iter().zip(costs).filter(|(name, _)| profile.metric(name).is_some()).collect(),
    };
    rows.into_iter().map(json).collect()
}
