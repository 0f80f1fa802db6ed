//! Other tools read the exports without complaint, and find the costs that `report --json` gives.

mod samples;
mod tools;

use std::collections::{BTreeMap, BTreeSet};

use samples::{AWKWARD_NAMES, Sample, costs_by_name, workload};
use tools::quietly;

type Costs = BTreeMap<String, u64>;

fn number(text: &str) -> u64 {
    text.replace(',', "").parse().unwrap_or_else(|_| panic!("{text:?} is not a number"))
}

fn summed<'a>(rows: impl Iterator<Item = (&'a str, u64)>) -> Costs {
    let mut costs = Costs::new();
    rows.filter(|&(_, cost)| cost > 0).for_each(|(name, cost)| *costs.entry(name.to_owned()).or_default() += cost);
    costs
}

/// The first `count` words of a line, and the rest of it.
fn columns(line: &str, count: usize) -> (Vec<&str>, &str) {
    let words: Vec<_> = line.split_whitespace().take(count).collect();
    let rest = words.iter().fold(line.trim_start(), |rest, word| rest[word.len()..].trim_start());
    (words, rest)
}

fn pprof(sample: &Sample, options: &[&str]) -> String {
    sample.text(&["export", "--format", "pprof", "-o", "out.pb.gz"]);
    quietly(sample.command("go", &["tool", "pprof"]).args(options).arg("out.pb.gz"))
}

/// pprof's self and total costs by function.
fn pprof_costs(sample: &Sample, metric: &str) -> [Costs; 2] {
    let top = pprof(sample, &["-top", "-nodefraction=0", &format!("-sample_index={metric}")]);
    let rows: Vec<_> =
        top.lines().skip_while(|line| !line.contains("flat%")).skip(1).map(|line| columns(line, 5)).collect();
    [0, 3].map(|column| {
        summed(rows.iter().map(|(words, name)| {
            (name.trim_end_matches(" (inline)").trim_end_matches(" (partial-inline)"), number(words[column]))
        }))
    })
}

fn callgrind(sample: &Sample, options: &[&str]) -> String {
    sample.text(&["export", "--format", "callgrind", "-o", "callgrind.out"]);
    quietly(sample.command("callgrind_annotate", options).arg("callgrind.out"))
}

/// `callgrind_annotate`'s total, and its costs by function.
fn callgrind_costs(sample: &Sample, metric: &str) -> (u64, Costs) {
    let show = format!("--show={metric}");
    let text = callgrind(sample, &["--auto=no", "--threshold=100", "--show-percs=no", &show]);
    let total = text.lines().find(|line| line.contains("PROGRAM TOTALS")).unwrap();
    let rows = text.lines().skip_while(|line| !line.ends_with("file:function")).skip(2).filter(|line| !line.is_empty());
    let costs = summed(rows.map(|line| columns(line, 1)).map(|(cost, place)| {
        let function = place.split_once(':').unwrap().1;
        (function.split(" [/").next().unwrap(), number(cost[0]))
    }));
    (number(columns(total, 1).0[0]), costs)
}

fn folded_costs(sample: &Sample, metric: &str) -> [Costs; 2] {
    let text = sample.text(&["export", "--format", "folded", "--metric", metric]);
    let stacks = || text.lines().map(|line| line.rsplit_once(' ').unwrap()).map(|(stack, cost)| (stack, number(cost)));
    let distinct = |stack| str::split(stack, ';').collect::<BTreeSet<_>>().into_iter();
    [
        summed(stacks().map(|(stack, cost)| (stack.rsplit(';').next().unwrap(), cost))),
        summed(stacks().flat_map(|(stack, cost)| distinct(stack).map(move |name| (name, cost)))),
    ]
}

struct Rectangle {
    name: String,
    title: String,
    left: f64,
    width: f64,
    top: f64,
}

/// The flame graph's frames, after checking that it is XML and that each frame hangs from one above.
fn flame_graph(sample: &Sample, options: &[&str]) -> Vec<Rectangle> {
    let text = quietly(sample.whyslow(&["export", "--format", "svg"]).args(options));
    let document = roxmltree::Document::parse(&text).unwrap();
    assert_eq!(document.descendants().filter(|node| node.has_tag_name("script")).count(), 1);
    let group = document.descendants().find(|node| node.attribute("id") == Some("frames")).unwrap();
    let read = |frame: roxmltree::Node| {
        let text = |tag| frame.children().find(|node| node.has_tag_name(tag)).unwrap().text().unwrap_or("").to_owned();
        let length = |name| frame.attribute(name).unwrap().trim_end_matches('%').parse().unwrap();
        Rectangle {
            name: text("text"),
            title: text("title"),
            left: length("x"),
            width: length("width"),
            top: length("y"),
        }
    };
    let frames: Vec<_> = group.children().filter(roxmltree::Node::is_element).map(read).collect();
    for (index, inner) in frames.iter().enumerate().skip(1) {
        let outer = frames[..index].iter().rfind(|outer| outer.top < inner.top).unwrap();
        assert!(outer.left <= inner.left && inner.left + inner.width <= outer.left + outer.width + 1e-5);
        let neighbour = frames[..index].iter().rfind(|other| other.top == inner.top);
        assert!(neighbour.is_none_or(|other| other.left + other.width <= inner.left + 1e-5));
    }
    frames
}

fn check_all_agree(sample: &Sample, metrics: &[&str]) {
    let report = sample.json(&[]);
    for &metric in metrics {
        let own = costs_by_name(&report, "self", metric);
        let ([pprof_own, pprof_total], [folded_own, folded_total]) =
            (pprof_costs(sample, metric), folded_costs(sample, metric));
        assert_eq!(pprof_own, own);
        assert_eq!(folded_own, own);
        assert_eq!(pprof_total, folded_total);
        assert_eq!(callgrind_costs(sample, metric), (report["totals"][metric].as_u64().unwrap(), own));
        // The other tools merge functions that share a name, so their totals are comparable only for the rest.
        let functions = report["functions"].as_array().unwrap();
        for (name, total) in costs_by_name(&report, "total", metric) {
            if functions.iter().filter(|function| function["name"] == name).count() == 1 {
                assert_eq!(pprof_total[&name], total, "{name}");
            }
        }
    }
    assert!(callgrind(sample, &[]).contains("Auto-annotated source"));
    assert!(pprof(sample, &["-top"]).contains("Type: cycles"));
    assert!(flame_graph(sample, &[]).iter().any(|frame| frame.name == "main"));
}

#[test]
fn known_costs() {
    check_all_agree(&Sample::known(), &["cycles", "instructions", "l1d_misses"]);
}

#[test]
fn graph() {
    check_all_agree(&Sample::run(&workload("graph"), &["1"]).0, &["l1d_misses"]);
}

#[test]
fn lua() {
    check_all_agree(&Sample::run(&workload("lua"), &["1"]).0, &["branch_misses"]);
}

#[test]
fn sqlite() {
    check_all_agree(&Sample::run(&workload("sqlite"), &["1"]).0, &["cycles"]);
}

#[test]
fn folded_stacks_are_sorted_and_merged() {
    assert_eq!(
        Sample::known().text(&["export", "--format", "folded"]),
        "main 50\n\
         main;memcpy 150\n\
         main;ns::walk(Tree*) 100\n\
         main;ns::walk(Tree*);ns::walk(Tree*) 400\n\
         main;ns::walk(Tree*);ns::walk(Tree*);square 300\n"
    );
}

#[test]
fn pprof_sees_lines_and_inlining() {
    let top = pprof(&Sample::known(), &["-top", "-lines"]);
    assert!(top.contains("square /gone/square.h:2 (inline)"), "{top}");
    assert!(top.lines().any(|line| line.ends_with("tree.c:3") && columns(line, 1).0 == ["500"]), "{top}");
}

#[test]
fn callgrind_sees_calls_and_counts_recursion_once() {
    let sample = Sample::known();
    let tree = callgrind(&sample, &["--tree=calling"]);
    for edge in ["memcpy (3x)", "ns::walk(Tree*) (1x)", "ns::walk(Tree*) (6x)"] {
        assert!(tree.contains(edge), "{edge} in {tree}");
    }
    // It strips the working directory from only some paths, so read the export from another.
    let inclusive = quietly(
        (sample.command("callgrind_annotate", &["--inclusive=yes", "--show=cycles"]))
            .arg(sample.path("callgrind.out"))
            .current_dir(env!("CARGO_TARGET_TMPDIR")),
    );
    let walk = inclusive.lines().find(|line| line.contains("tree.c:ns::walk")).unwrap();
    assert_eq!(columns(walk, 1).0, ["800"]);
}

#[test]
fn the_chosen_metric_comes_first() {
    let sample = Sample::known();
    let text = sample.text(&["export", "--format", "callgrind", "--metric", "l1d_misses"]);
    assert!(text.contains("\nevents: l1d_misses cycles instructions\nsummary: 20 1000 400\n"), "{text}");
    sample.text(&["export", "--format", "pprof", "--metric", "instructions", "-o", "out"]);
    assert!(quietly(&mut sample.command("go", &["tool", "pprof", "-top", "out"])).contains("of 400 total"));
    assert_eq!(flame_graph(&sample, &["--metric", "l1d_misses"])[0].title, "all: 20 l1d_misses, 100.00%");
}

#[test]
fn the_flame_graph_is_to_scale() {
    let frames = flame_graph(&Sample::known(), &[]);
    let extents: Vec<_> = frames.iter().map(|frame| (frame.name.as_str(), frame.left, frame.width)).collect();
    let walk = "ns::walk(Tree*)";
    let below_main = [("memcpy", 0.0, 15.0), (walk, 15.0, 80.0), (walk, 15.0, 70.0), ("square", 15.0, 30.0)];
    assert_eq!(extents[2..], below_main);
    assert_eq!(frames[5].title, "square (inlined): 300 cycles, 30.00%");
}

#[test]
fn awkward_names_stay_names() {
    let sample = Sample::awkward();
    let [folded, _] = folded_costs(&sample, "cycles");
    assert_eq!(folded.values().collect::<Vec<_>>(), [&10; AWKWARD_NAMES.len()]);
    let (annotated, top) = (callgrind(&sample, &[]), pprof(&sample, &["-top"]));
    assert!(top.contains("of 80 total"), "{top}");
    let frames = flame_graph(&sample, &[]);
    for name in AWKWARD_NAMES.into_iter().filter(|name| !name.contains('\n')) {
        assert!(annotated.contains(name) && top.contains(name), "{name} in {annotated}{top}");
        assert!(frames.iter().any(|frame| frame.name == name), "{name}");
    }
}

#[test]
fn an_empty_profile_exports() {
    let sample = Sample::empty();
    assert_eq!(sample.text(&["export", "--format", "folded"]), "");
    assert!(callgrind(&sample, &[]).contains("PROGRAM TOTALS"));
    assert!(pprof(&sample, &["-top"]).contains("of 0 total"));
    assert_eq!(flame_graph(&sample, &[]).len(), 1);
}

#[test]
fn a_bad_destination_is_refused() {
    let sample = Sample::known();
    assert!(sample.error(&["export", "--format", "svg", "-o", "no/such.svg"]).contains("cannot write no/such.svg"));
    assert!(sample.error(&["export", "--format", "svg", "-o", "./profile.whyslow"]).contains("the profile itself"));
    assert_eq!(sample.json(&[])["totals"]["cycles"], 1000);
}
