//! From a file's tables to a profile.

use std::io::Read;

use rustc_hash::FxHashMap;
use whyslow_profile::{Function, Location, Profile, StringId};

use super::derive::Deriver;
use super::events;
use super::graph::{Graph, Item, Vertex};
use super::parse::{Key, Parser};
use crate::error::{Cause, Fault};
use crate::lines::each_line;

pub fn read(text: impl Read) -> Result<Profile, Fault> {
    let mut parser = Parser::new();
    let (bytes, end) = each_line(text, |line| parser.line(&line))?;
    parser.end().and_then(|()| profile(parser, bytes)).map_err(|cause| cause.at(end))
}

fn profile(mut parser: Parser, bytes: u64) -> Result<Profile, Cause> {
    let (graph, is_valgrinds) = (graph(&mut parser), parser.is_valgrinds());
    let Parser { mut tree, events, long_names, creator, parts, is_cachegrinds, .. } = parser;
    tree.bound(bytes, events.len())?;
    let mut deriver = Deriver::new(&graph, &mut tree);
    let mut columns = Vec::new();
    for mut event in events {
        let mut column = events::column(&event.name, long_names.get(&event.name).unwrap_or(&event.name), is_valgrinds);
        event.costs.resize(graph.items.len(), 0);
        for sign in [1, -1] {
            let has_sign = |cost: &i64| cost.signum() == sign;
            if event.costs.iter().any(has_sign) {
                let costs = event.costs.iter().map(|cost| if has_sign(cost) { cost.unsigned_abs() } else { 0 });
                deriver.spread(costs.collect(), sign.into(), &mut column)?;
            }
        }
        columns.push(column);
    }
    deriver.count_calls()?;

    let Deriver { has_cycles, has_merged, .. } = deriver;
    let totals = if has_cycles { "totals within a cycle of calls are estimates" } else { "totals are the file's" };
    let stacks = match graph.items.iter().any(|item| item.callee.is_some()) {
        true => format!("derived from the file's calls; self costs are exact, and {totals}"),
        false => "none, since the file has no calls".to_owned(),
    };
    if is_cachegrinds {
        "cachegrind".clone_into(&mut tree.run.source);
    }
    tree.fact("written by", creator);
    tree.fact("parts added up", if parts > 1 { parts.to_string() } else { String::new() });
    tree.fact("stacks", stacks);
    if has_merged {
        let warning = "the call graph has too many paths, so some functions are shown under their main caller alone";
        tree.run.warnings.push(warning.to_owned());
    }
    tree.finish(events::with_our_metrics(columns)?)
}

/// A vertex for each key and an item for each site.
fn graph(parser: &mut Parser) -> Graph {
    let (keys, sites) = (&parser.keys.rows, &parser.sites.rows);
    let first_cost = |site: usize| parser.events[0].costs.get(site).map_or(0, |cost| cost.unsigned_abs());
    // By key, the number of its sites and their self costs.
    let mut weights = vec![(0, 0); keys.len()];
    for (index, site) in sites.iter().enumerate() {
        let (cost, count) = &mut weights[site.function as usize];
        (*cost, *count) = (*cost + if site.callee.is_none() { first_cost(index) } else { 0 }, *count + 1);
    }
    let mut heaviest: FxHashMap<StringId, usize> = FxHashMap::default();
    for (index, key) in keys.iter().enumerate() {
        let namesake = heaviest.entry(key.name.full).or_insert(index);
        *namesake = if weights[index] > weights[*namesake] { index } else { *namesake };
    }
    // Cachegrind lists a function under each file that was inlined into it. Other writers leave out a callee's file.
    let settled = |key: usize| match parser.is_cachegrinds || weights[key].1 == 0 {
        true => heaviest[&keys[key].name.full],
        false => key,
    };

    let builder = &mut parser.tree.builder;
    let vertex = |index| {
        let Key { module, file, name } = keys[settled(index)];
        let function = builder.function_of(Function { name: name.plain, module, file });
        Vertex { function, is_recursion: name.is_recursion, items: Vec::new() }
    };
    let mut graph = Graph { vertices: (0..keys.len()).map(vertex).collect(), items: Vec::with_capacity(sites.len()) };
    for (index, site) in sites.iter().enumerate() {
        let (vertex, callee) = (site.function as usize, site.callee.map(|callee| settled(callee as usize)));
        let function = graph.vertices[vertex].function;
        let location = Location { function, file: site.file, line: site.line, address: site.address, inlined: false };
        let calls = callee.and_then(|_| parser.calls.get(&(index as u32))).copied().unwrap_or(0);
        graph.items.push(Item { vertex, location: builder.location(location), callee, calls });
        graph.vertices[vertex].items.push(index);
    }
    graph
}
