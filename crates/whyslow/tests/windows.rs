//! The levels of detail and `--ideal`, on `programs/windows/phases.c`.

mod profiled;
mod tools;

use profiled::{Folder, LINUX_GCC, assert_says, source};
use serde_json::Value;
use tools::{WHYSLOW, succeed};

/// Enough rounds for a run to be sampled, and few enough for it to get the graph throughout.
const LONG: u32 = 100;
const SHORT: u32 = 8;

struct Target {
    folder: Folder,
    machine: &'static str,
}

struct Found {
    report: Value,
    explanation: Value,
}

fn target(machine: &'static str) -> Target {
    let compiler = if machine == "zen3" { "gcc" } else { LINUX_GCC };
    Target { folder: Folder::build(compiler, "windows/phases.c", "-g -static -pthread"), machine }
}

fn out_of_order() -> impl Iterator<Item = Target> {
    ["boom"].into_iter().chain(cfg!(target_arch = "x86_64").then_some("zen3")).map(target)
}

fn all_kinds() -> impl Iterator<Item = Target> {
    out_of_order().chain([target("rocket")])
}

impl Target {
    fn report(&self, options: &str, arguments: &str) -> Value {
        succeed(
            &mut self.folder.whyslow(&format!("run --clean-env -m {} {options} ./program {arguments}", self.machine)),
        );
        self.folder.report()
    }

    /// Also checks that the parts add up.
    fn run(&self, options: &str, arguments: impl ToString) -> Found {
        let report = self.report(options, &arguments.to_string());
        let explanation: Value = serde_json::from_str(&self.folder.tool(WHYSLOW, "explain --json")).unwrap();
        assert_eq!(explanation["cycles"], report["totals"]["cycles"], "{} {options}", self.machine);
        let parts: f64 = explanation["functions"].as_array().unwrap().iter().map(|it| number(&it["cycles"])).sum();
        assert_eq!(parts, number(&explanation["cycles"]));
        let slots: f64 = explanation["topdown"].as_object().unwrap().values().map(number).sum();
        assert!((slots - 1.0).abs() < 1e-3, "{slots}");
        Found { report, explanation }
    }

    fn refusal(&self, options: &str) -> (i32, String) {
        let output = self.folder.whyslow(&format!("run {options} ./program 1")).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

fn named<'a>(found: &'a Value, name: &str) -> &'a Value {
    found["functions"].as_array().unwrap().iter().find(|function| function["name"] == name).expect(name)
}

fn line_of(marker: &str) -> usize {
    let text = std::fs::read_to_string(source("windows/phases.c")).unwrap();
    1 + text.lines().position(|line| line.ends_with(marker)).unwrap()
}

impl Found {
    fn cycles(&self) -> f64 {
        number(&self.explanation["cycles"])
    }

    fn cycles_in(&self, function: &str) -> f64 {
        number(&named(&self.report, function)["total"]["cycles"])
    }

    fn sampled_share(&self) -> f64 {
        let sampling = &self.explanation["sampling"];
        number(&sampling["sampled_instructions"]) / number(&sampling["instructions"])
    }
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value / expected - 1.0).abs() <= tolerance, "{value} is not within {tolerance} of {expected}");
}

/// Each function's own figures. Cycles are left out unless they are `scheduled`.
fn counts(report: &Value, scheduled: bool) -> Vec<String> {
    let row = |function: &Value| {
        let mut own = function["self"].as_object().unwrap().clone();
        own.retain(|metric, _| scheduled || metric != "cycles");
        format!("{} {own:?}", function["name"])
    };
    let mut rows: Vec<_> = report["functions"].as_array().unwrap().iter().map(row).collect();
    rows.sort();
    rows
}

#[test]
fn the_level_of_detail_changes_no_count() {
    for target in all_kinds() {
        let scheduled = target.machine == "rocket";
        for (options, arguments) in [
            ("", "10 threads"),
            ("", "16 fork"),
            ("", "16 faults"),
            ("", "16 fill"),
            ("--start func:guess --stop func:at_length", "40"),
            ("--start cycle:1000000 --stop cycle:9000000", "40"),
        ] {
            let fast = counts(&target.report(&format!("--detail fast {options}"), arguments), scheduled);
            for detail in ["shotgun", "full"] {
                let found = target.run(&format!("--detail {detail} {options}"), arguments);
                assert_eq!(counts(&found.report, scheduled), fast, "{} {detail} {options} {arguments}", target.machine);
                assert!(detail != "full" || found.sampled_share() == 1.0, "{} {options} {arguments}", target.machine);
            }
        }
    }
}

#[test]
fn a_short_run_gets_the_graph_throughout() {
    for target in all_kinds() {
        let [mut default, mut full] = ["", "--detail full"].map(|detail| target.run(detail, SHORT));
        assert_eq!(default.explanation["run"].take()["detail"], "shotgun");
        assert_eq!(full.explanation["run"].take()["detail"], "full");
        assert_eq!(default.explanation, full.explanation);
        assert_eq!(default.explanation["margin"]["cycles"], 0);
    }
}

#[test]
fn sampled_runs_agree_with_the_full_one() {
    const SEEDS: usize = 5;
    for target in all_kinds() {
        let full = target.run("--detail full", LONG);
        let (mut covered, mut results) = (0, Vec::new());
        for seed in 0..SEEDS {
            let sampled = target.run(&format!("--seed {seed}"), LONG);
            assert!(sampled.sampled_share() < 0.5);
            assert_near(sampled.cycles(), full.cycles(), 0.02);
            covered += usize::from(
                (sampled.cycles() - full.cycles()).abs() <= number(&sampled.explanation["margin"]["cycles"]),
            );
            for (category, cost) in full.explanation["cost"].as_object().unwrap() {
                if number(cost) > 0.1 * full.cycles() {
                    assert_near(number(&sampled.explanation["cost"][category]), number(cost), 0.05);
                }
            }
            // One callee, whose cycles must go to the right callers.
            assert_near(sampled.cycles_in("at_length") / sampled.cycles_in("briefly"), 3.0, 0.1);
            results.push(sampled.explanation["cost"].to_string());
        }
        assert!(covered >= SEEDS - 1, "{}: {covered}", target.machine);
        assert_eq!(target.run("", LONG).explanation["cost"].to_string(), results[0], "the default seed is 0");
        results.dedup();
        assert!(results.len() > SEEDS / 2, "seeds move the windows");
    }
}

#[test]
fn the_interpreter_samples_the_same_windows() {
    for target in ["rocket", "boom"].map(target) {
        let options = "--start func:guess --stop func:chase";
        let [translated, interpreted] = ["", "--interpret"].map(|engine| {
            let mut found = target.run(&format!("{engine} {options}"), LONG);
            found.explanation["run"].take();
            found.explanation
        });
        assert_eq!(translated, interpreted);
    }
}

#[test]
fn a_late_region_of_a_long_run_is_not_sampled() {
    for target in all_kinds() {
        let found = target.run("--start func:signal", format!("{LONG} faults"));
        assert_eq!(found.sampled_share(), 1.0);
    }
}

#[test]
fn each_function_is_held_up_by_its_own_cause_on_its_own_line() {
    for target in out_of_order() {
        let Found { explanation, .. } = target.run("", LONG);
        for (function, category, marker) in
            [("chase", "dmiss", "misses"), ("guess", "bmisp", "mispredicts"), ("divide", "lgalu", "waits")]
        {
            let costs = named(&explanation, function)["cost"].as_object().unwrap();
            let dearest = costs.iter().max_by_key(|(_, cost)| cost.as_i64()).unwrap().0;
            assert_eq!(dearest, category, "{} {function}", target.machine);
            let fix = explanation["fixes"].as_array().unwrap().iter().find(|fix| fix["category"] == category).unwrap();
            assert_eq!(fix["line"], line_of(marker), "{} {category}", target.machine);
        }
    }
}

#[test]
fn an_ideal_run_saves_what_was_predicted_and_only_there() {
    for target in all_kinds() {
        for rounds in [SHORT, LONG] {
            let real = target.run("", rounds);
            let cost = |function, category| number(&named(&real.explanation, function)["cost"][category]);
            // `follow` is inlined into `chase`.
            for place in ["chase", "follow"] {
                let ideal = target.run(&format!("--ideal dmiss@{place}"), rounds);
                assert_near(real.cycles() - ideal.cycles(), cost("chase", "dmiss"), 0.05);
                assert_near(ideal.cycles_in("divide"), real.cycles_in("divide"), 0.02);
                assert_eq!(ideal.report["run"]["idealised"][0], format!("dmiss@{place}"));
            }
            let ideal = target.run("--ideal bmisp,LGALU", rounds);
            assert_near(real.cycles() - ideal.cycles(), number(&real.explanation["cost_of_sets"]["bmisp+lgalu"]), 0.02);
            assert_eq!(ideal.explanation["cost"]["bmisp"], 0);
        }
    }
}

#[test]
fn all_subsets_come_on_request() {
    let target = target("boom");
    let [pairs, all] = ["", "--all-subsets"].map(|option| target.run(option, SHORT).explanation);
    assert_eq!([&pairs, &all].map(|found| found["icost"].as_object().unwrap().len()), [28, 247]);
    assert_eq!(pairs["cost"], all["cost"]);
}

#[test]
fn mistakes_in_ideal_are_named() {
    let target = target("rocket");
    for (options, status, phrases) in [
        ("--ideal misses", 2, &["misses", "bmisp, bw, dl1, dmiss"][..]),
        ("--ideal dmiss@chace", 125, &["no function called chace", "nearest: chase"]),
        ("--ideal dmiss@folow", 125, &["nearest: follow"]),
        ("--ideal dmiss --detail fast", 125, &["leave out --detail fast"]),
    ] {
        let (actual, message) = target.refusal(options);
        assert_eq!(actual, status, "{message}");
        assert_says(&message, phrases);
        assert!(!target.folder.has_profile());
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn long_string_instructions_are_sampled_by_their_lines() {
    let target = target("zen3");
    let [sampled, full] =
        ["", "--detail full"].map(|detail| target.run(&format!("{detail} --start func:fill"), "60 fill"));
    assert_near(sampled.cycles_in("fill"), full.cycles_in("fill"), 0.02);
    assert!(full.cycles_in("fill") > 59.0 * f64::from(1 << 15), "a line takes a cycle or more");
}
