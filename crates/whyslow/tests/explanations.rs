//! What `explain` and `report` make of findings that are known.

mod profiled;
mod samples;
mod tools;

use profiled::{Folder, LINUX_GCC, assert_says};
use samples::Sample;
use serde_json::{Value, json};
use tools::{succeed, text_of};
use whyslow_profile::Category::{self, Bmisp, Bw, Dl1, Dmiss, Lgalu, Win};
use whyslow_profile::{
    Breakdown, Categories, Cost, Criticality, Estimate, Explanation, Extent, Fix, Profile, ProfileBuilder, Sampling,
    TopDown, UnitUse, Variances,
};

/// Lines of [`Sample::known`]: in `ns::walk`, in `square`, which is inlined into that, in `main`, and none in `memcpy`.
const WALK: u32 = 3;
const SQUARE: u32 = 2;
const MAIN: u32 = 25;
const MEMCPY: u32 = 0;

/// This share of a run of 1,000 cycles.
fn breakdown(share: f64) -> Breakdown {
    let scaled = |cycles: f64| Estimate::within(cycles * share, cycles * share / 50.0);
    let cost_of = |set: Categories| {
        let singles = [(Dmiss, 400.0), (Win, 250.0), (Bmisp, 100.0), (Lgalu, 50.0), (Bw, 4.0)];
        let pairs = [(Dmiss | Win, -240.0), (Bmisp | Lgalu, 200.0), (Bw | Dl1, 3.0)];
        let terms = singles.map(|(category, cost)| (category.into(), cost)).into_iter().chain(pairs);
        let cycles = terms.filter(|&(term, _)| set | term == set).map(|(_, cost)| cost).sum();
        (set, Cost { cycles: scaled(cycles), interaction_variance: 1.0 })
    };
    let slots = [
        (TopDown::Retiring, 200.0),
        (TopDown::BadSpeculation, 100.0),
        (TopDown::FrontendBound, 50.0),
        (TopDown::BackendBound, 650.0),
        (TopDown::MemoryBound, 500.0),
        (TopDown::CoreBound, 150.0),
    ];
    Breakdown {
        cycles: scaled(1000.0),
        topdown: slots.into_iter().map(|(node, cycles)| (node, scaled(cycles))).collect(),
        costs: Categories::ALL.subsets().filter(|set| set.size() <= 2).map(cost_of).collect(),
    }
}

/// The known profile with these fixes, each a line and a saving, and these interactions between them.
fn explained(fixes: &[(u32, Category, f64)], interactions: &[((usize, usize), f64)]) -> Sample {
    let sample = Sample::known();
    let profile = Profile::load(&sample.path("profile.whyslow")).unwrap();
    let at = |line| profile.locations().find(|(_, location)| location.line == line).unwrap().0;
    let function = |line| profile.location(at(line)).function;
    let fix = |&(line, category, saving)| Fix {
        location: at(line),
        extent: Extent::Line,
        category,
        saving: Estimate::within(saving, saving / 20.0),
    };
    let sums = |critical| Criticality { executions: 100.0, critical, local_slack: 150.0, global_slack: 4200.0 };
    let parts = [(WALK, 0.5), (SQUARE, 0.3), (MEMCPY, 0.15), (MAIN, 0.05)];
    let mut builder = ProfileBuilder::new(profile.metrics().to_vec());
    builder.absorb(&profile).unwrap();
    let variance = |margin| Estimate::within(0.0, margin).variance;
    builder.variances(0, Variances { total: variance(20.0), functions: [(function(WALK), variance(15.0))].into() });
    builder.explanation(Explanation {
        stitching: None,
        sampling: Sampling { instructions: 400, sampled_instructions: 100, windows: 5 },
        whole: breakdown(1.0),
        functions: parts.into_iter().map(|(line, share)| (function(line), breakdown(share))).collect(),
        instructions: [(at(WALK), sums(90.0)), (at(MEMCPY), sums(1.0))].into(),
        units: [("divide".to_owned(), UnitUse { operations: 10.0, half_speed: 7.0 })].into(),
        fixes: fixes.iter().map(fix).collect(),
        fix_interactions: interactions.iter().map(|&(pair, cycles)| (pair, Estimate::within(cycles, 5.0))).collect(),
    });
    builder.finish().save(&sample.path("profile.whyslow")).unwrap();
    sample
}

fn typical() -> Sample {
    let fixes =
        [(MAIN, Dl1, 8.0), (SQUARE, Lgalu, 50.0), (WALK, Win, 240.0), (WALK, Dmiss, 375.0), (MEMCPY, Bmisp, 100.0)];
    explained(&fixes, &[((1, 3), 2.0), ((2, 3), -200.0)])
}

fn json_of(sample: &Sample, options: &[&str]) -> Value {
    serde_json::from_str(&sample.text(&[&["explain", "--json"], options].concat())).unwrap()
}

#[test]
fn the_three_best_fixes_lead_and_hardware_is_apart() {
    let text = typical().text(&["explain"]);
    let (advice, rest) = text.split_once("What only other hardware can change").unwrap();
    assert_says(
        advice,
        &[
            "1,000 cycles ±2.0%",
            "5 samples (25.0% of the instructions)",
            "1. Data cache misses at tree.c:3 in ns::walk(Tree*)",
            "tree.c:3 | statement_3(); Gain: 1.60× as fast (saves 37.5% ±1.9)",
            "2. Mispredicted branches at tree+0x900 in memcpy",
            "tree+0x900 | op_900 reached from tree.c:27 | statement_27();",
            "3. Latency of slow arithmetic at square.h:2 in square",
        ],
    );
    assert!(["4. ", "in flight", "Fixes 1"].iter().all(|phrase| !advice.contains(phrase)), "{advice}");
    assert_says(
        rest,
        &[
            "A far larger instruction window: 1.33× as fast",
            "65.0% ±1.3 back-end bound",
            "-24.0% ±0.2 -240 dmiss+win counted twice",
            "23.3% 233 other",
            "saves 41.0%, less than their sum. The first is enough.",
            "saves 35.0%, not 15.0%. They pay only together.",
            "0.8% latency of loads that hit at tree.c:25 in main",
            "50.0% 100 90% 1.5 42 tree.c:3 statement_3(); 15.0% 100 1% 1.5 42 tree+0x900",
            "divide 70%",
        ],
    );
    assert!(["unlimited width", "machine clears", "-0.0"].iter().all(|phrase| !rest.contains(phrase)), "{rest}");
}

#[test]
fn each_relation_between_two_fixes_is_put_in_words() {
    for (savings, interaction, sentence, kind) in [
        ([0.0, 0.0], 500.0, "Fixes 1 and 2 pay only together", "parallel"),
        (
            [200.0, 100.0],
            100.0,
            "pay more together (parallel): both save 40.0%, where their savings add up to 30.0%",
            "parallel",
        ),
        ([300.0, 290.0], -280.0, "either is enough: choose the easier. Both save 31.0%.", "serial"),
        ([200.0, 0.0], 400.0, "Fix 2 pays only together with fix 1", "parallel"),
        ([100.0, 400.0], -90.0, "After fix 1, fix 2 adds little", "serial"),
        ([300.0, 300.0], -150.0, "Fixes 1 and 2 overlap", "serial"),
        ([300.0, 300.0], 4.0, "", "independent"),
    ] {
        let sample = explained(&[(WALK, Dmiss, savings[0]), (MAIN, Lgalu, savings[1])], &[((0, 1), interaction)]);
        let text = sample.text(&["explain"]);
        assert_says(&text, &[sentence]);
        assert_eq!(
            ["Fixes 1", "Fix 2", "After fix"].iter().any(|start| text.contains(start)),
            !sentence.is_empty(),
            "{text}"
        );
        let pair = &json_of(&sample, &[])["fix_pairs"][0];
        assert_eq!(
            (&pair["relation"], pair["saving"].as_f64()),
            (&json!(kind), Some(savings[0] + savings[1] + interaction))
        );
    }
}

#[test]
fn a_pair_that_pays_only_together_outranks_small_fixes() {
    let fixes = [(MAIN, Dl1, 30.0), (MAIN, Bmisp, 20.0), (MAIN, Dmiss, 10.0), (WALK, Dmiss, 0.0), (MEMCPY, Lgalu, 0.0)];
    let sample = explained(&fixes, &[((3, 4), 500.0)]);
    let gain = "2.00× as fast (saves 50.0% ±0.5) together with fix 2; alone it saves 0.0%";
    assert_says(&sample.text(&["explain"]), &["1. Data cache misses at tree.c:3", gain, "3. Latency of loads"]);
    assert_says(&sample.text(&["explain", "--function", "walk"]), &[gain, "2. Latency of slow arithmetic"]);
}

#[test]
fn time_that_no_one_place_accounts_for_is_said_to_be_spread() {
    let text = explained(&[(WALK, Dmiss, 2.0)], &[]).text(&["explain"]);
    assert_says(&text, &["No one place is worth a fix", "spread over many places: the data cache misses"]);
}

#[test]
fn json_adds_up_to_the_run() {
    let json = json_of(&typical(), &[]);
    let topdown = json!({"retiring": 0.2, "bad_speculation": 0.1, "frontend_bound": 0.05, "backend_bound": 0.65});
    assert_eq!([&json["cycles"], &json["topdown"], &json["margin"]["cycles"]], [&json!(1000), &topdown, &json!(20)]);
    assert_eq!([&json["cost"]["dmiss"], &json["icost"]["dmiss+win"], &json["icost"]["bmisp+lgalu"]], [400, -240, 200]);
    let terms = ["cost", "icost"].map(|key| json[key].as_object().unwrap());
    assert_eq!(terms.map(|terms| terms.len()), [8, 28]);
    let sum: i64 = terms.into_iter().flat_map(|terms| terms.values()).map(|term| term.as_i64().unwrap()).sum();
    assert_eq!(sum + json["other"].as_i64().unwrap(), 1000);
    let best = &json["fixes"][0];
    assert_eq!(json!([best["category"], best["line"], best["saving"], best["speedup"]]), json!(["dmiss", 3, 375, 1.6]));
    assert_eq!([&json["functions"][0]["cost"]["dmiss"], &json["lines"][0]["critical"]], [&json!(200), &json!(0.9)]);
}

#[test]
fn a_function_includes_what_was_inlined_into_it() {
    let sample = typical();
    let json = json_of(&sample, &["--function", "walk"]);
    let lines: Vec<_> = json["fixes"].as_array().unwrap().iter().map(|fix| &fix["line"]).collect();
    assert_eq!(json!([json["cycles"], json["cost"]["dmiss"], lines]), json!([800, 320, [WALK, SQUARE]]));
    assert_eq!(json_of(&sample, &["--function", "square"])["cycles"], 300);
    assert_says(&sample.text(&["explain", "--function", "walk"]), &["ns::walk(Tree*): 80.0% ±1.2 of the run"]);
    assert_says(&sample.error(&["explain", "--function", "sqaure"]), &["the nearest names are: square"]);
}

#[test]
fn a_profile_without_a_graph_says_how_to_make_one() {
    let sample = Sample::known();
    assert_says(&sample.error(&["explain"]), &["whyslow run --detail shotgun -- ./tree"]);
    assert!(!sample.text(&["report"]).contains("explain"));
}

#[test]
fn an_empty_graph_divides_by_nothing() {
    let sample = Sample::empty();
    let mut builder = ProfileBuilder::new(Profile::load(&sample.path("profile.whyslow")).unwrap().metrics().to_vec());
    builder.explanation(Explanation::default());
    builder.finish().save(&sample.path("profile.whyslow")).unwrap();
    assert_says(&sample.text(&["explain"]), &["nothing to explain"]);
    assert_eq!(json_of(&sample, &[])["topdown"], json!({}));
}

#[test]
fn reports_show_intervals_top_down_and_slack() {
    let sample = typical();
    let overview =
        ["±2.0%, 500 µs", "Top-Down: 20% retiring, 10% bad speculation", "500 ±3.0% 0.30", "whyslow explain"];
    assert_says(&sample.text(&["report"]), &overview);
    let path = sample.path("profile.whyslow");
    let summary = whyslow_report::summary(&Profile::load(&path).unwrap(), &path, false);
    assert_says(&summary, &overview);
    assert_says(&summary, &["Without the data cache misses at tree.c:3 in ns::walk(Tree*): 1.60× as fast"]);
    let annotated = sample.text(&["report", "--annotate", "walk"]);
    assert_says(&annotated, &["critical local global", "90% 1.5 42 3 statement_3();", "90% 1.5 42 200 op_200"]);
    let json = sample.json(&["--annotate", "walk"]);
    let margins = [&json["margins"], &json["functions"][0]["margins"]].map(|it| it["cycles"].as_f64().unwrap().round());
    assert_eq!((margins, &json["instructions"][0]["global_slack"]), ([20.0, 15.0], &json!(42.0)));
}

#[test]
fn real_findings_are_explained_also_for_an_inlined_function() {
    let folder = Folder::build(LINUX_GCC, "explained.c", "-g -static");
    succeed(&mut folder.whyslow("run --detail full ./program"));
    for arguments in ["explain", "explain --function main", "explain --function shrink"] {
        let text = text_of(&mut folder.whyslow(arguments));
        assert_says(&text, &["1. Latency of slow arithmetic at explained.c:3 in shrink", "Avoid the division"]);
    }
}
