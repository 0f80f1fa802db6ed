//! Callgrind's format, for `callgrind_annotate` and KCachegrind.
//!
//! `callgrind_annotate` warns about a source file that has no self cost on any real line. So a position without a line
//! goes to the unknown file, every call site gets a line of self costs, and a function is filed where its lines are.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use whyslow_profile::{FunctionId, Location, Profile, StringId, Unit};

use crate::single_line;

/// How a Callgrind file writes positions and names.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Layout {
    pub has_addresses: bool,
    pub has_lines: bool,
    pub compresses_names: bool,
}

impl Layout {
    fn columns(self, address: String, line: String) -> String {
        let columns = [self.has_addresses.then_some(address), self.has_lines.then_some(line)];
        columns.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    fn spell(self, at: &Position) -> String {
        self.columns(format!("{:#x}", at.address), at.line.to_string())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    file: StringId,
    address: u64,
    line: u32,
}

impl Position {
    fn of(location: &Location) -> Self {
        let known = location.line != 0 && location.file != StringId::EMPTY;
        let (file, line) = if known { (location.file, location.line) } else { (StringId::EMPTY, 0) };
        Self { file, address: location.address, line }
    }
}

#[derive(Default)]
struct Site {
    costs: Vec<u64>,
    callees: BTreeMap<FunctionId, Edge>,
}

#[derive(Default)]
struct Edge {
    calls: u64,
    costs: Vec<u64>,
}

type Body = BTreeMap<Position, Site>;

fn accumulate(sums: &mut Vec<u64>, costs: impl ExactSizeIterator<Item = u64>) {
    sums.resize(costs.len(), 0);
    sums.iter_mut().zip(costs).for_each(|(sum, cost)| *sum += cost);
}

/// Flattens the tree into each function's positions and outgoing edges.
fn bodies(profile: &Profile, events: &[usize]) -> Vec<Body> {
    fn site<'a>(bodies: &'a mut [Body], location: &Location) -> &'a mut Site {
        bodies[location.function.index()].entry(Position::of(location)).or_default()
    }
    let mut bodies: Vec<Body> = profile.functions().map(|_| Body::new()).collect();
    let subtrees: Vec<_> = events.iter().map(|&metric| profile.subtree_costs(metric)).collect();
    // Readers take the sum of the edges into a function for its total, so a recursive edge must add nothing.
    let outermost = profile.outermost(|location| profile.location(location).function.index());
    for (id, node) in profile.nodes() {
        let (index, location) = (id.index(), profile.location_of(id));
        let own = events.iter().map(|&metric| profile.self_costs(metric)[index]);
        accumulate(&mut site(&mut bodies, location).costs, own);
        if let Some(parent) = node.parent {
            let edge = site(&mut bodies, profile.location_of(parent)).callees.entry(location.function).or_default();
            accumulate(&mut edge.costs, subtrees.iter().map(|costs| if outermost[index] { costs[index] } else { 0 }));
        }
    }
    for call in profile.calls() {
        let edge = site(&mut bodies, profile.location_of(call.site)).callees.entry(call.callee).or_default();
        edge.calls += call.count;
        edge.costs.resize(events.len(), 0);
    }
    bodies
}

/// The position that stands for a function: its first in the file that defines it, or else in any known file.
fn entry(profile: &Profile, function: FunctionId, body: &Body) -> Position {
    let home = profile.function(function).file;
    let first = body.keys().min_by_key(|at| (at.file == StringId::EMPTY, at.file != home, at.address));
    first.copied().unwrap_or(Position { file: StringId::EMPTY, address: 0, line: 0 })
}

/// The format's name compression, which also keeps a name like `(1) x` from being misread.
struct Names(Option<FxHashMap<StringId, usize>>);

impl Names {
    fn spell(&mut self, profile: &Profile, name: StringId) -> String {
        let Some(numbers) = &mut self.0 else { return single_line(profile.string(name)) };
        if let Some(number) = numbers.get(&name) {
            return format!("({number})");
        }
        numbers.insert(name, numbers.len() + 1);
        format!("({}) {}", numbers.len(), single_line(profile.string(name)))
    }
}

fn spaced(costs: &[u64]) -> String {
    costs.iter().map(u64::to_string).collect::<Vec<_>>().join(" ")
}

/// Writes self costs per instruction and line, and the call graph with counts and total costs.
///
/// The format has no edge without a count, so one that was never called, as to an inlined function, says one call.
pub fn write_callgrind(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut events: Vec<usize> = (0..profile.metrics().len()).collect();
    events[..=metric].rotate_right(1);
    writeln!(out, "# callgrind format\nversion: 1\ncreator: whyslow {}", env!("CARGO_PKG_VERSION"))?;
    if let Some(run) = profile.run() {
        for (key, value) in [("cmd", &run.command.join(" ")), ("desc: Machine", &run.machine)] {
            if !value.is_empty() {
                writeln!(out, "{key}: {}", single_line(value))?;
            }
        }
    }
    for metric in profile.metrics().iter().filter(|metric| metric.unit != Unit::Count) {
        writeln!(out, "event: {0} : {0} ({1})", metric.name, metric.unit.name())?;
    }
    write_costs(profile, &events, Layout { has_addresses: true, has_lines: true, compresses_names: true }, out)
}

/// Writes all that follows the descriptions. `events` are metrics.
pub(super) fn write_costs(profile: &Profile, events: &[usize], layout: Layout, out: &mut dyn Write) -> io::Result<()> {
    let totals = spaced(&events.iter().map(|&metric| profile.total(metric)).collect::<Vec<_>>());
    let event_names: Vec<_> = events.iter().map(|&metric| profile.metrics()[metric].name.as_str()).collect();
    let positions = layout.columns("instr".into(), "line".into());
    writeln!(out, "positions: {positions}\nevents: {}\nsummary: {totals}", event_names.join(" "))?;

    let bodies = bodies(profile, events);
    let entries: Vec<_> = profile.functions().map(|(id, _)| entry(profile, id, &bodies[id.index()])).collect();
    let [mut modules, mut files, mut names] = [(); 3].map(|()| Names(layout.compresses_names.then(Default::default)));
    for (id, function) in profile.functions().filter(|(id, _)| !bodies[id.index()].is_empty()) {
        let mut file = entries[id.index()].file;
        writeln!(out, "\nob={}", modules.spell(profile, function.module))?;
        writeln!(out, "fl={}\nfn={}", files.spell(profile, file), names.spell(profile, function.name))?;
        for (at, site) in &bodies[id.index()] {
            if at.file != file {
                file = at.file;
                writeln!(out, "fi={}", files.spell(profile, file))?;
            }
            writeln!(out, "{} {}", layout.spell(at), spaced(&site.costs))?;
            for (&callee, edge) in &site.callees {
                let (target, callee) = (entries[callee.index()], profile.function(callee));
                if callee.module != function.module {
                    writeln!(out, "cob={}", modules.spell(profile, callee.module))?;
                }
                if target.file != file {
                    writeln!(out, "cfi={}", files.spell(profile, target.file))?;
                }
                writeln!(out, "cfn={}", names.spell(profile, callee.name))?;
                writeln!(out, "calls={} {}", edge.calls.max(1), layout.spell(&target))?;
                writeln!(out, "{} {}", layout.spell(at), spaced(&edge.costs))?;
            }
        }
    }
    writeln!(out, "\ntotals: {totals}")
}
