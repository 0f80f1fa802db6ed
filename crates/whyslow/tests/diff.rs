//! `whyslow diff`, on programs that were rebuilt and on profiles with known costs.

mod profiled;
mod samples;
mod tools;

use std::fs;

use profiled::{Folder, LINUX_GCC, assert_says, source};
use pulldown_cmark::{Event, Options, Parser, Tag};
use samples::{AWKWARD_NAMES, Frame, Sample, build};
use serde_json::{Value, json};
use tools::{succeed, text_of};
use whyslow_profile::{Estimate, Exit, Location, Metric, MetricKind, Profile, ProfileBuilder, RunDetails, Variances};

const SOURCES: [&str; 3] = ["main.c", "left/work.c", "right/work.c"];

/// Builds and profiles `programs/diff` twice, from two copies of its source and under two names.
fn rebuilt(old_flags: &str, new_flags: &str) -> (Folder, Value) {
    let folder = Folder::new();
    for (side, flags) in [("old", old_flags), ("new", new_flags)] {
        succeed(folder.command("cp", "-r").arg(source("diff")).arg(side));
        let sources = SOURCES.map(|name| format!("{side}/{name}")).join(" ");
        folder.tool(LINUX_GCC, &format!("-O2 {flags} -o {side}/{side}-program {sources}"));
        succeed(&mut folder.whyslow(&format!("run --detail fast --clean-env -o {side}.whyslow {side}/{side}-program")));
    }
    let diff = diff_of(&folder);
    (folder, diff)
}

/// Also checks that the parts add up to what `report` says of each profile.
fn diff_of(folder: &Folder) -> Value {
    let json = |arguments: &str| serde_json::from_str::<Value>(&text_of(&mut folder.whyslow(arguments))).unwrap();
    let diff = json("diff old.whyslow new.whyslow --json");
    for side in ["old", "new"] {
        for (metric, total) in json(&format!("report {side}.whyslow --json"))["totals"].as_object().unwrap() {
            let sum: u64 = functions(&diff).map(|function| function["self"][metric][side].as_u64().unwrap()).sum();
            assert_eq!([&json!(sum), &diff["totals"][metric][side]], [total; 2], "{side} {metric}");
        }
    }
    diff
}

fn functions(diff: &Value) -> impl Iterator<Item = &Value> {
    diff["functions"].as_array().unwrap().iter()
}

fn instructions(function: &Value) -> [u64; 2] {
    ["old", "new"].map(|side| function["self"]["instructions"][side].as_u64().unwrap())
}

/// The old and new instructions of each function called `name`, in order.
fn costs_of(diff: &Value, name: &str) -> Vec<[u64; 2]> {
    let mut costs: Vec<_> = functions(diff).filter(|function| function["name"] == name).map(instructions).collect();
    costs.sort();
    costs
}

fn unpaired(diff: &Value) -> Vec<(&str, &str)> {
    let named = functions(diff).map(|it| (it["presence"].as_str().unwrap(), it["name"].as_str().unwrap()));
    let mut unpaired: Vec<_> = named.filter(|&(presence, _)| presence != "both").collect();
    unpaired.sort();
    unpaired
}

#[test]
fn a_rebuild_elsewhere_shows_only_what_changed() {
    let (folder, diff) = rebuilt("-g", "-g -DCHANGED");
    assert_eq!(unpaired(&diff), [("gone", "departed"), ("new", "arrived")]);
    let [right, left] = costs_of(&diff, "helper")[..] else { panic!("{diff}") };
    assert_eq!((left[0], (right[1] - right[0]) % 1000, right[1] / right[0]), (left[1], 0, 1));
    assert!(right[1] > right[0] + 3000);
    let [[old, new]] = costs_of(&diff, "app::parse")[..] else { panic!("{diff}") };
    assert_eq!(old, new);
    assert_eq!(diff["warnings"], json!([]));
    let text = text_of(&mut folder.whyslow("diff old.whyslow new.whyslow --metric instructions"));
    assert_says(&text, &["helper [right/work.c]", "arrived (new)", "departed (gone)"]);
}

#[test]
fn clones_and_inlined_copies_are_their_function() {
    let (folder, diff) = rebuilt("-g -fno-inline -fno-ipa-cp", "-g -O3");
    let symbols = folder.tool("riscv64-linux-gnu-nm", "new/new-program");
    assert!(symbols.contains("cloned.constprop") && !symbols.contains(" small"), "{symbols}");
    assert_eq!(unpaired(&diff), []);
    assert!(["cloned", "small"].iter().all(|name| matches!(costs_of(&diff, name)[..], [[(1000..), (1000..)]])));

    for (side, flags) in [("old", "-fno-inline"), ("new", "")] {
        let mut compile = folder.command("riscv64-linux-gnu-g++", &format!("-O2 -g {flags} -o {side}/cpp"));
        succeed(compile.arg(source("diff/inlining.cpp")));
        succeed(&mut folder.whyslow(&format!("run --detail fast --clean-env -o {side}.whyslow {side}/cpp")));
    }
    assert_eq!(unpaired(&diff_of(&folder)), []);
}

#[test]
fn namesakes_are_added_up_when_one_side_has_no_debug_data() {
    let (_, diff) = rebuilt("", "-g");
    assert!(matches!(costs_of(&diff, "helper")[..], [[old, new]] if old == new), "{diff}");
}

#[test]
fn a_function_is_followed_into_a_library() {
    let (_, diff) = rebuilt("-g -static", "-g");
    assert!(matches!(costs_of(&diff, "exit")[..], [[(1..), (1..)]]), "{diff}");
}

/// Gives each function the name that it would have without symbols.
fn stripped(profile: &Profile) -> Profile {
    let mut builder = ProfileBuilder::new(profile.metrics().to_vec());
    let mut nodes = Vec::new();
    for (id, node) in profile.nodes() {
        let location = profile.location_of(id);
        let module = profile.function(location.function).module;
        let addresses = profile.locations().filter(|(_, other)| other.function == location.function);
        let entry = addresses.map(|(_, other)| other.address).min().unwrap();
        let path = profile.string(module);
        let function = builder.function(&format!("{}+{entry:#x}", path.rsplit('/').next().unwrap()), path, "");
        builder.instruction(path, location.address, profile.instruction(module, location.address).unwrap_or_default());
        let location = Location { function, file: builder.string(""), line: 0, ..*location };
        let location = builder.location(location);
        nodes.push(builder.node(node.parent.map(|parent| nodes[parent.index()]), location));
        let costs: Vec<_> = (0..profile.metrics().len()).map(|metric| profile.self_costs(metric)[id.index()]).collect();
        builder.add(nodes[id.index()], &costs);
    }
    builder.finish()
}

#[test]
fn stripped_code_is_paired_as_its_symbols_would_have_it() {
    let changes = |diff: &Value| {
        let mut changes: Vec<_> = functions(diff).map(instructions).collect();
        changes.sort();
        changes
    };
    let (folder, named) = rebuilt("-g -fno-inline -static", "-g -fno-inline -static -DCHANGED");
    // One function gone and one new under the same caller look like one that was rewritten.
    let mut expected = changes(&named);
    let rewritten = [costs_of(&named, "departed")[0][0], costs_of(&named, "arrived")[0][1]];
    expected.retain(|&costs| costs != [rewritten[0], 0] && costs != [0, rewritten[1]]);
    expected.push(rewritten);
    expected.sort();
    for side in ["old", "new"] {
        let path = folder.path(&format!("{side}.whyslow"));
        stripped(&Profile::load(&path).unwrap()).save(&path).unwrap();
        assert_eq!(changes(&diff_of(&folder)), expected, "with the {side} profile stripped too");
    }
}

#[test]
fn differences_between_the_runs_are_warned_of() {
    let folder = Folder::build(LINUX_GCC, "linux/echo.c", "");
    succeed(&mut folder.whyslow("run --clean-env --detail fast -o old.whyslow ./program a"));
    for (options, warning) in [
        ("--clean-env ./program a", ""),
        ("--clean-env ./program b", "the arguments differ"),
        ("./program a", "the inputs differ"),
        ("--clean-env -m u74 ./program a", "the machines differ (rocket, then u74)"),
        ("--clean-env --set l1d.size=64K ./program a", "the descriptions of the machine rocket differ"),
    ] {
        succeed(&mut folder.whyslow(&format!("run --detail fast -o new.whyslow {options}")));
        let said = String::from_utf8(succeed(&mut folder.whyslow("diff old.whyslow new.whyslow")).stderr).unwrap();
        assert!(said.contains(warning) && said.is_empty() == warning.is_empty(), "{options}: {said}");
    }
}

/// A profile whose functions have these cycles and 95% margins, and which lacks `loads` unless it is given.
fn known(functions: &[(&str, u64, f64)], loads: Option<u64>, run: RunDetails) -> Profile {
    let metrics = [Metric::new("cycles", MetricKind::Estimated), Metric::new("loads", MetricKind::Counted)];
    let count = 1 + usize::from(loads.is_some());
    let (mut builder, mut variances) = (ProfileBuilder::new(metrics[..count].to_vec()), Variances::default());
    for &(name, cycles, margin) in functions {
        let (function, file) = (builder.function(name, "program", ""), builder.string(""));
        let location = builder.location(Location { function, file, line: 0, address: 0, inlined: false });
        let node = builder.node(None, location);
        builder.add(node, &[cycles, loads.unwrap_or(0)][..count]);
        variances.functions.insert(function, Estimate::within(0.0, margin).variance);
    }
    variances.total = variances.functions.values().sum();
    builder.variances(0, variances);
    builder.run(run);
    builder.finish()
}

fn sound() -> RunDetails {
    RunDetails { repeatable: true, detail: "fast".to_owned(), ..RunDetails::default() }
}

/// The status, stdout and stderr of a diff.
fn compare(old: &Profile, new: &Profile, options: &str) -> (i32, String, String) {
    let sample = Sample::of(old);
    new.save(&sample.path("new")).unwrap();
    let output = sample.whyslow(&["diff", "profile.whyslow", "new"]).args(options.split_whitespace()).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[test]
fn any_limit_that_is_exceeded_fails() {
    let (old, new) = (known(&[("f", 1000, 0.0)], Some(0), sound()), known(&[("f", 1020, 0.0)], Some(3), sound()));
    for (limits, status, phrase) in [
        ("cycles=2%", 0, "passed: cycles changed by +20 (+2.00%), within the limit of 2%"),
        ("Cycles=1.99%", 1, "FAILED: cycles changed by +20"),
        ("cycles=20 loads=3", 0, "passed: loads"),
        ("cycles=19 loads=3", 1, "FAILED: cycles"),
        ("cycles=5% loads=1000%", 1, "FAILED: loads changed by +3 (from zero)"),
        ("cycle=5%", 1, "neither profile has a metric `cycle`; both have cycles, loads"),
        ("cycles=two", 2, "the limit is not a number"),
    ] {
        let options: String = limits.split(' ').map(|limit| format!(" --fail-above {limit}")).collect();
        for format in ["text", "json", "markdown", "svg"] {
            let outcome = compare(&old, &new, &format!("{options} --format {format}"));
            assert!(outcome.0 == status && outcome.2.contains(phrase), "{limits}: {outcome:?}");
        }
    }
    assert_eq!(compare(&new, &old, "--fail-above cycles=0 --fail-above loads=0%").0, 0, "an improvement");
}

#[test]
fn a_metric_that_one_profile_lacks_never_passes() {
    let (with, without) = (known(&[("f", 5, 0.0)], Some(0), sound()), known(&[("f", 5, 0.0)], None, sound()));
    for (old, new, lacking) in [(&with, &without, "the new profile"), (&without, &with, "the old profile")] {
        let (status, stdout, stderr) = compare(old, new, "--fail-above loads=50%");
        assert_eq!((status, stdout.as_str()), (1, ""));
        assert_says(&stderr, &[&format!("{lacking} has no metric `loads`")]);
        assert_says(&compare(old, new, "").2, &["has loads, which cannot be compared"]);
    }
    let other = ProfileBuilder::new(vec![Metric::new("warps", MetricKind::Counted)]).finish();
    assert_says(&compare(&with, &other, "").2, &["nothing to compare"]);
}

#[test]
fn a_change_inside_the_interval_is_no_regression() {
    // Margins of 30 and 40 give the difference one of 50.
    let old = known(&[("noisy", 1000, 30.0), ("exact", 10, 0.0)], None, sound());
    let new = |cycles| known(&[("noisy", cycles, 40.0), ("exact", 11, 0.0)], None, sound());
    let (status, stdout, stderr) = compare(&old, &new(1048), "--fail-above cycles=1%");
    assert_eq!(status, 0);
    assert_says(&stderr, &["inside the 95% interval of ±50"]);
    assert_says(&stdout, &["±50: no clear change", "+1 exact 1,000 1,048 +48 +4.80% +48 noisy (inside its interval)"]);
    let (status, stdout, _) = compare(&old, &new(1050), "--fail-above cycles=1% --json");
    let diff: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!((status, &diff["regressed"], &diff["thresholds"][0]["verdict"]), (1, &json!(true), &json!("failed")));
    assert_eq!(diff["totals"]["cycles"]["margin"].as_f64().unwrap().round(), 50.0);
}

#[test]
fn a_doubtful_run_is_warned_of_in_every_format() {
    let old = known(&[("f", 5, 0.0)], None, sound());
    for (run, warning) in [
        (RunDetails { repeatable: false, ..sound() }, "the new run is not repeatable"),
        (RunDetails { exit: Some(Exit::Code(3)), ..sound() }, "the new program exited with status 3"),
        (RunDetails { exit: Some(Exit::Signal(11)), ..sound() }, "the new program was killed by signal 11"),
        (RunDetails { detail: "full".to_owned(), ..sound() }, "the levels of detail differ (fast, then full)"),
        (RunDetails { idealised: vec!["dmiss".to_owned()], ..sound() }, "(nothing, then dmiss)"),
        (RunDetails { warnings: vec!["a child is lost".to_owned()], ..sound() }, "the new run warned: a child is lost"),
    ] {
        let new = known(&[("f", 5, 0.0)], None, run);
        assert_says(&compare(&old, &new, "").2, &[warning]);
        assert_says(&compare(&old, &new, "--json").1, &[warning]);
        assert_says(&compare(&old, &new, "--format md").1, &[warning]);
    }
    assert_says(&compare(&old, &known(&[], None, sound()), "").2, &["the new profile is empty"]);
}

#[test]
fn names_stay_text_in_markdown() {
    let markup =
        ["operator|(a, b)", "a\\|b", "`tick``", "[link](x) ![i](y) *a* _b_ ~~c~~", "<img src=x> &amp; @team #1"];
    let names: Vec<_> = markup.iter().chain(&AWKWARD_NAMES[..5]).copied().collect();
    let run = RunDetails { command: vec![markup[3].into()], machine: markup[4].into(), ..sound() };
    let run = RunDetails { warnings: markup.map(|text| format!("{text}\n# {text}")).into(), ..run };
    let new = known(&names.iter().map(|&name| (name, 7, 0.0)).collect::<Vec<_>>(), None, run);
    let page = compare(&known(&[], None, sound()), &new, "--format markdown").1;
    let (mut spans, mut rows) = (Vec::new(), 0);
    for event in Parser::new_ext(&page, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
        match event {
            Event::Code(text) => spans.push(text.to_string()),
            Event::Start(Tag::TableRow) => rows += 1,
            Event::Text(text) => assert!(!text.contains(['@', '#', '<', '[', '|']), "{text} in\n{page}"),
            Event::Start(Tag::Link { .. } | Tag::Image { .. } | Tag::Emphasis | Tag::Strikethrough)
            | Event::Html(_)
            | Event::InlineHtml(_) => panic!("{event:?} in\n{page}"),
            _ => {}
        }
    }
    assert_eq!(rows, 1 + names.len());
    names.iter().for_each(|name| assert!(spans.iter().any(|span| span == name), "{name} in\n{page}"));
}

#[test]
fn the_flame_graph_shows_what_grew_shrank_came_and_went() {
    let odd = AWKWARD_NAMES[3];
    let sample = Sample::of(&known(&[("gone", 100, 0.0), ("grew", 100, 0.0), ("same", 400, 0.0)], None, sound()));
    known(&[(odd, 200, 0.0), ("grew", 300, 0.0), ("same", 400, 0.0)], None, sound()).save(&sample.path("new")).unwrap();
    assert_eq!(sample.text(&["diff", "profile.whyslow", "new", "-o", "diff.SVG"]), "");
    let svg = fs::read_to_string(sample.path("diff.SVG")).unwrap();
    let document = roxmltree::Document::parse(&svg).unwrap();
    let frames = document.descendants().find(|node| node.attribute("id") == Some("frames")).unwrap();
    let describe = |frame: roxmltree::Node| {
        let [title, rect] = ["title", "rect"].map(|tag| frame.children().find(|it| it.has_tag_name(tag)).unwrap());
        let [red, blue] =
            [1, 5].map(|at| i32::from_str_radix(&rect.attribute("fill").unwrap()[at..at + 2], 16).unwrap());
        let colour = ["blue", "grey", "red"][(((red - blue) / 20).signum() + 1) as usize];
        format!("{} {colour} {}", &frame.attribute("width").unwrap()[..3], title.text().unwrap())
    };
    assert_eq!(
        frames.children().filter(roxmltree::Node::is_element).map(describe).collect::<Vec<_>>(),
        [
            "100 red all: 600 → 900 cycles (+300, +50.00%)",
            &format!("20. red {odd}: 0 → 200 cycles (+200)"),
            "10. blue gone: 100 → 0 cycles (-100, -100.00%)",
            "30. red grew: 100 → 300 cycles (+200, +200.00%)",
            "40. grey same: 400 → 400 cycles (0)",
        ]
    );
    assert_says(&sample.error(&["diff", "profile.whyslow", "new", "-o", "./new"]), &["is the profile itself"]);
}

#[test]
fn a_frame_that_one_side_lacks_does_not_split_the_stacks_below_it() {
    let profile = |stacks: &[(&'static str, u64)]| {
        let frame = |name| Frame { name, file: "", line: 0, address: 0, inlined: false };
        let frames: Vec<Vec<_>> = stacks.iter().map(|(stack, _)| stack.split(';').map(frame).collect()).collect();
        build(&frames.iter().zip(stacks).map(|(frames, stack)| (&frames[..], [stack.1; 3], 0)).collect::<Vec<_>>())
    };
    let long = profile(&[("main;a", 5), ("main;a;b;work;leaf", 100), ("main;alloc", 10), ("main;extra;alloc", 20)]);
    let short = profile(&[("main;a", 2), ("main;work;leaf", 90), ("main;alloc", 10)]);
    let expected = ["leaf: 100 → 90 ", "a: 5 → 2 ", "extra: 20 → 0 ", "alloc: 10 → 10 ", "main: 135 → 102 "];
    assert_says(&compare(&long, &short, "--format svg").1, &expected);
    assert_says(&compare(&short, &long, "--format svg").1, &["leaf: 90 → 100 ", "extra: 0 → 20 "]);
}
