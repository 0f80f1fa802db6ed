//! Joins the cores' profiles into one, in which each core is a root and a lane.

use std::hash::BuildHasher;
use std::time::Instant;

use rustc_hash::FxBuildHasher;
use whyslow_guest::ExitStatus;
use whyslow_profile::system::{self, COLUMNS, System, WHOLE};
use whyslow_profile::worst::WorstCases;
use whyslow_profile::{
    Axis, Exit, Location, Metric, NodeId, Profile, ProfileBuilder, Resolution, RunDetails, StringId, Timeline, Track,
};

use crate::description::{Description, Sharing};
use crate::simulation::Results;
use crate::{Outcome, remapping};

pub fn outcome(description: &Description, results: Results, started: Instant) -> Outcome {
    let Results { mut system, outcomes, status, warnings } = results;
    system.remapping = remapping::suggest(&system, description);
    let parts: Vec<&Profile> = outcomes.iter().map(|outcome| &outcome.profile).collect();
    let metrics = all_metrics(&parts, description.has_coherence());
    let timed = (parts[0].timeline().into_iter().flat_map(|timeline| &timeline.metrics))
        .filter_map(|&metric| metrics.iter().position(|it| it.name == parts[0].metrics()[metric].name));
    // False sharing is known only afterwards.
    let timed = timed.filter(|&metric| metrics[metric].name != system::FALSE_SHARING_MISSES).collect();
    let mut timeline = Timeline::new(Axis::Nanoseconds, Resolution::Sampled, timed);
    let mut builder = ProfileBuilder::new(metrics.clone());
    for (part, core) in parts.iter().zip(&system.cores) {
        let nodes = absorb(&mut builder, &metrics, part, &format!("[{}]", core.name));
        add_lane(&mut timeline, &metrics, part, &nodes, format!("{}: {}", core.name, core.program));
    }
    timeline.tracks = system.links.iter().map(|link| track(link, &system)).collect();
    builder.timeline(timeline);
    let cases = worst_cases(&parts, &system);
    if !cases.series.is_empty() {
        builder.worst_cases(cases);
    }
    let exit = match status {
        ExitStatus::Code(code) => Exit::Code(code),
        ExitStatus::Signal(signal) => Exit::Signal(signal),
    };
    let details = details(description, &system, &parts, warnings);
    builder.run(RunDetails { exit: Some(exit), host_seconds: started.elapsed().as_secs_f64(), ..details });
    builder.system(system);
    let unsupported = outcomes.iter().find_map(|outcome| outcome.unsupported.clone());
    Outcome { profile: builder.finish(), status: status.shell_code(), unsupported }
}

/// Namesakes on several cores share a row, which names the core of its slowest.
fn worst_cases(parts: &[&Profile], system: &System) -> WorstCases {
    let mut all = WorstCases::default();
    for (part, core) in parts.iter().zip(&system.cores) {
        for mut series in part.worst_cases().into_iter().flat_map(|cases| cases.series.clone()) {
            series.own.slowest.core.clone_from(&core.name);
            series.elapsed.slowest.core.clone_from(&core.name);
            all.add(&series);
        }
    }
    all
}

/// Those that any core has, with the system's own last.
fn all_metrics(parts: &[&Profile], has_coherence: bool) -> Vec<Metric> {
    let of_coherence = [system::COHERENCE_MISSES, system::FALSE_SHARING_MISSES];
    let mut metrics: Vec<Metric> = Vec::new();
    for metric in parts.iter().flat_map(|part| part.metrics()) {
        let applies = has_coherence || !of_coherence.contains(&metric.name.as_str());
        if applies && metrics.iter().all(|known| known.name != metric.name) {
            metrics.push(metric.clone());
        }
    }
    metrics.sort_by_key(|metric| !metric.description.is_empty());
    metrics
}

/// Adds a core's profile under a root of this name. Returns what its nodes have become.
fn absorb(builder: &mut ProfileBuilder, metrics: &[Metric], part: &Profile, name: &str) -> Vec<NodeId> {
    let function = builder.function(name, "", "");
    let root = builder.location(Location { function, file: StringId::EMPTY, line: 0, address: 0, inlined: false });
    let root = builder.node(None, root);
    let functions: Vec<_> = (part.functions())
        .map(|(_, old)| builder.function(part.string(old.name), part.string(old.module), part.string(old.file)))
        .collect();
    let mut locations = Vec::new();
    for (_, old) in part.locations() {
        let (function, file) = (functions[old.function.index()], builder.string(part.string(old.file)));
        locations.push(builder.location(Location { function, file, ..*old }));
        let module = part.function(old.function).module;
        if let Some(text) = part.instruction(module, old.address) {
            builder.instruction(part.string(module), old.address, text);
        }
    }
    let columns: Vec<_> = metrics.iter().map(|metric| Some(part.self_costs(part.metric(&metric.name)?))).collect();
    let (mut nodes, mut costs) = (Vec::<NodeId>::new(), Vec::new());
    for (id, old) in part.nodes() {
        let parent = old.parent.map_or(root, |parent| nodes[parent.index()]);
        nodes.push(builder.node(Some(parent), locations[old.location.index()]));
        costs.clear();
        costs.extend(columns.iter().map(|column| column.map_or(0, |column| column[id.index()])));
        builder.add(nodes[id.index()], &costs);
    }
    for call in part.calls() {
        builder.add_calls(nodes[call.site.index()], functions[call.callee.index()], call.count);
    }
    nodes
}

fn add_lane(timeline: &mut Timeline, metrics: &[Metric], part: &Profile, nodes: &[NodeId], name: String) {
    let lane = timeline.lanes.len() as u32;
    timeline.lanes.push(name);
    let Some(own) = part.timeline() else { return };
    let position = |&metric: &usize| own.metrics.iter().position(|&it| part.metrics()[it].name == metrics[metric].name);
    let positions: Vec<_> = timeline.metrics.iter().map(position).collect();
    let mut slices = whyslow_profile::Slices::of_at_least(own.slices.length());
    slices.cover(own.slices.span());
    for entry in own.slices.entries() {
        let weights: Vec<_> = positions.iter().map(|at| at.map_or(0, |at| entry.weights[at])).collect();
        slices.add(lane, entry.time.max(own.slices.span().start)..0, nodes[entry.key.index()], &weights);
    }
    timeline.slices.absorb(&slices, |lane, node| (lane, node));
}

fn track(link: &system::Link, system: &System) -> Track {
    let time = |column: usize| (u128::from(system.nanoseconds) * column as u128 / COLUMNS as u128) as u64;
    let mut points: Vec<_> = link
        .busy
        .iter()
        .enumerate()
        .map(|(column, &busy)| (time(column), u64::from((100 * busy + WHOLE / 2) / WHOLE)))
        .collect();
    points.dedup_by_key(|point| point.0);
    let description = format!("The share of the time in which {} carries a transfer", link.name);
    Track { name: format!("{}: % busy", link.name), description, accumulates: false, points }
}

fn details(description: &Description, system: &System, parts: &[&Profile], mut warnings: Vec<String>) -> RunDetails {
    let runs = || parts.iter().filter_map(|part| part.run());
    for (run, core) in runs().zip(&system.cores) {
        warnings.extend(run.warnings.iter().map(|warning| format!("{}: {warning}", core.name)));
    }
    if let Some((_, core)) = description.used_cores().find(|(_, core)| core.machine.out_of_order.is_some()) {
        let name = &core.machine.name;
        warnings.push(format!("{name} is out of order, but here it waits out every transfer, so its cycles are rough"));
    }
    let machines: Vec<_> = description.used_cores().map(|(_, core)| &core.machine.text).collect();
    let has_threads = description.programs.iter().any(|program| program.sharing == Sharing::Threads);
    let count = system.cores.len();
    RunDetails {
        command: vec![description.path.to_string_lossy().into_owned()],
        machine: format!("{count} core{}", if count == 1 { "" } else { "s" }),
        machine_fingerprint: FxBuildHasher.hash_one((&description.text, machines)),
        inputs_fingerprint: FxBuildHasher.hash_one(description.programs.iter().map(|it| &it.args).collect::<Vec<_>>()),
        detail: "fast".into(),
        warnings,
        repeatable: runs().all(|run| run.repeatable),
        threads: if has_threads { runs().map(|run| run.threads).sum() } else { 1 },
        processes: 1,
        source: "system".into(),
        ..RunDetails::default()
    }
}
