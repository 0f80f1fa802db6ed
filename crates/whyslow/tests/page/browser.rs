//! Each test makes profiles, and a script in `web/tests` checks their pages in headless Chromium.

use std::fs;

use whyslow_profile::{
    Axis, Location, Metric, MetricKind, NodeId, ProfileBuilder, Resolution, RunDetails, Timeline, Track, Unit,
};

use crate::samples::{Frame, Sample, build};
use crate::tools::{WHYSLOW, outside_sample, repository, succeed};

const MARKUP: &str = "</script><img src=x onerror=alert(1)><!--";

fn check(sample: &Sample, script: &str, arguments: &[&str]) {
    let mut node = sample.command(repository().join("scripts/web").to_str().unwrap(), &["node"]);
    node.arg(format!("tests/{script}.js")).args(arguments).env("WHYSLOW", WHYSLOW).env("FOLDER", sample.path(""));
    let output = node.output().unwrap();
    let [printed, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{printed}\n{errors}");
}

fn node(builder: &mut ProfileBuilder, parent: Option<NodeId>, name: &str, file: &str, line: u32) -> NodeId {
    let (function, file) = (builder.function(name, file, file), builder.string(file));
    let location = builder.location(Location { function, file, line, address: line.into(), inlined: false });
    builder.node(parent, location)
}

#[test]
fn the_graph_table_and_source_show_known_costs() {
    check(&Sample::known(), "known", &[]);
}

#[test]
fn the_verdict_and_what_ifs_agree_with_explain() {
    let sample = Sample::nothing();
    let mut compile = sample.command("riscv64-linux-gnu-gcc", &["-O2", "-g", "-static", "-o", "together"]);
    succeed(compile.arg(repository().join("examples/together.c")));
    for options in [&["-o", "pairs.whyslow"][..], &["-o", "all.whyslow", "--all-subsets"]] {
        succeed(sample.whyslow(&["run", "-m", "boom"]).args(options).args(["--", "./together"]));
    }
    check(&sample, "explained", &[]);
}

/// Four slices of 1,024 cycles. `parse` runs in the first two and `render` in the last two; `hash` runs throughout, on
/// a second thread. `helper`, under `render`, has no frame of its own, and is sampled three times too often.
fn phases(resolution: Resolution) -> whyslow_profile::Profile {
    let metrics = ["cycles", "l1d_misses"].map(|name| Metric::new(name, MetricKind::Counted));
    let mut builder = ProfileBuilder::new(metrics.into());
    let main = [1, 2].map(|line| node(&mut builder, None, "main", "a.c", line));
    let parse = [10, 11].map(|line| node(&mut builder, Some(main[0]), "parse", "a.c", line));
    let render = node(&mut builder, Some(main[1]), "render", "a.c", 20);
    let helper = node(&mut builder, Some(render), "helper", "a.c", 30);
    let hash = node(&mut builder, None, "hash", "a.c", 40);
    let costs = [(parse[0], 600, 80), (parse[1], 200, 0), (render, 400, 8), (helper, 100, 4), (hash, 800, 40)];
    costs.into_iter().for_each(|(node, cycles, misses)| builder.add(node, &[cycles, misses]));

    let mut timeline = Timeline::new(Axis::Cycles, resolution, vec![0]);
    timeline.lanes = vec!["first".to_owned(), "second".to_owned()];
    timeline.slices = whyslow_profile::Slices::of_at_least(1024);
    let mut entries = vec![(0, 0, parse[0], 600), (2, 0, render, 100), (3, 0, render, 300)];
    entries.extend((0..4).map(|slice| (slice, 1, hash, 200)));
    match resolution {
        Resolution::Nodes => entries.extend([(1, 0, parse[1], 200), (3, 0, helper, 100)]),
        Resolution::Sampled => entries.extend([(1, 0, parse[0], 200), (3, 0, helper, 300)]),
        _ => entries.push((1, 0, parse[0], 200)),
    }
    for (slice, lane, node, cycles) in entries {
        timeline.slices.add(lane, slice * 1024..(slice + 1) * 1024, node, &[cycles]);
    }
    timeline.tracks = tracks();
    builder.timeline(timeline);
    builder.finish()
}

fn tracks() -> Vec<Track> {
    let track = |name: &str, accumulates, points: &[(u64, u64)]| Track {
        name: name.to_owned(),
        description: String::new(),
        accumulates,
        points: points.into(),
    };
    vec![track("refills", true, &[(0, 0), (2048, 100), (4096, 500)]), track("queue", false, &[(0, 2), (1024, 6)])]
}

#[test]
fn a_selection_of_the_timeline_filters_the_panels() {
    let sample = Sample::nothing();
    for resolution in [Resolution::Nodes, Resolution::Frames, Resolution::Sampled] {
        phases(resolution).save(&sample.path(resolution.name())).unwrap();
    }
    let mut builder = ProfileBuilder::new(vec![Metric::new("cycles", MetricKind::Counted)]);
    builder.timeline(Timeline { tracks: tracks(), ..Timeline::new(Axis::Cycles, Resolution::Nodes, Vec::new()) });
    builder.finish().save(&sample.path("tracks")).unwrap();
    check(&sample, "timeline", &[]);
}

#[test]
fn two_profiles_are_compared_as_by_diff() {
    let sample = Sample::nothing();
    let frame = |name| Frame { name, file: "a.c", line: 1, address: 0, inlined: false };
    let sides = [
        ("old", [("sort", 600), ("gone", 300), ("same", 100)]),
        ("new", [("same", 100), ("sort.part.0", 200), ("fresh", 500)]),
    ];
    for (file, callees) in sides {
        let stacks = callees.map(|(name, cycles)| ([frame("main"), frame(name)], [cycles, 10, 1]));
        build(&stacks.each_ref().map(|(stack, costs)| (&stack[..], *costs, 0))).save(&sample.path(file)).unwrap();
    }
    check(&sample, "changes", &[]);
}

#[test]
fn awkward_profiles_and_addresses_do_no_harm() {
    let sample = Sample::awkward();
    let metric =
        Metric { unit: Unit::Nanoseconds, description: MARKUP.into(), ..Metric::new("cpu", MetricKind::Measured) };
    let memory = Metric { unit: Unit::Bytes, ..Metric::new("heap", MetricKind::Counted) };
    let mut builder = ProfileBuilder::new(vec![metric, memory]);
    fs::write(sample.path("<img src=x>.c"), format!("{MARKUP}\n")).unwrap();
    let marked = node(&mut builder, None, MARKUP, "<img src=x>.c", 1);
    builder.add(marked, &[1_500_000_000, (1 << 62) + 1]);
    builder.instruction("<img src=x>.c", 1, MARKUP);
    let text = || MARKUP.to_owned();
    let (command, warnings, facts) = (vec![text()], vec![text()], vec![(text(), text())]);
    builder.run(RunDetails { command, warnings, facts, machine: text(), ..RunDetails::default() });
    let mut timeline = Timeline::new(Axis::Nanoseconds, Resolution::Sampled, vec![0]);
    timeline.lanes.push(text());
    timeline.slices.add(0, u64::MAX - 9000..u64::MAX, marked, &[1]);
    timeline.tracks.push(Track { name: text(), description: text(), accumulates: true, points: Vec::new() });
    builder.timeline(timeline);
    builder.finish().save(&sample.path("markup")).unwrap();

    let mut builder = ProfileBuilder::new(vec![Metric::new("cycles", MetricKind::Counted)]);
    (0..100_000).fold(None, |parent, depth| {
        let leaf = node(&mut builder, parent, ["even", "odd"][depth % 2], "a.c", 1);
        builder.add(leaf, &[1]);
        Some(leaf)
    });
    builder.finish().save(&sample.path("deep")).unwrap();
    build(&[]).save(&sample.path("empty")).unwrap();
    check(&sample, "awkward", &[MARKUP]);
}

#[test]
fn other_tools_profiles_open() {
    let names = [
        "pprof/parca-alloc_objects.pb.gz",
        "perf_data/callgraph-3.8.perf.data",
        "callgrind/name-compression.callgrind",
    ];
    let Some(paths) = names.map(outside_sample).into_iter().collect::<Option<Vec<_>>>() else { return };
    check(&Sample::nothing(), "foreign", &paths.iter().map(|path| path.to_str().unwrap()).collect::<Vec<_>>());
}
