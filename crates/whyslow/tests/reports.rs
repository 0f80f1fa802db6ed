//! `whyslow report`, and the summary that ends a run.

mod samples;
mod tools;

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use samples::{AWKWARD_NAMES, Frame, Sample, build, costs_by_name};
use serde_json::json;
use tools::{quietly, repository, succeed};
use whyslow_profile::{Metric, MetricKind, Profile, ProfileBuilder};

const VIEWS: [&str; 3] = ["function", "line", "stack"];

/// Asserts that `text` has these lines in this order, whatever their spacing.
#[track_caller]
fn assert_lines(text: &str, expected: &[&str]) {
    let mut lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    for wanted in expected {
        assert!(lines.any(|line| line == *wanted), "{wanted:?} is missing or out of order in\n{text}");
    }
}

#[test]
fn by_function() {
    assert_lines(
        &Sample::known().text(&["report"]),
        &[
            "cycles 1,000 modelled 500 µs at 2.00 MHz",
            "instructions 400 counted 0.40 per cycle (IPC)",
            "warning: mind the gap",
            "self total cycles IPC l1d calls function",
            "50.0% 80.0% 500 0.30 20.0 7 ns::walk(Tree*)",
            "30.0% 30.0% 300 0.33 0.0 square (inlined)",
            "15.0% 15.0% 150 0.67 170.0 3 memcpy",
            "5.0% 100.0% 50 1.00 0.0 0 main",
        ],
    );
}

#[test]
fn by_line() {
    assert_lines(
        &Sample::known().text(&["report", "--by", "line"]),
        &[
            "50.0% 50.0% 500 0.30 20.0 tree.c:3 ns::walk(Tree*)",
            "30.0% 30.0% 300 0.33 0.0 square.h:2 square (inlined)",
            "15.0% 15.0% 150 0.67 170.0 (no line) memcpy",
            "0.0% 80.0% 0 - - tree.c:26 main",
        ],
    );
}

#[test]
fn by_stack() {
    let sample = Sample::known();
    assert_lines(
        &sample.text(&["report", "--by", "stack"]),
        &[
            "100.0% 5.0% 1,000 main",
            "80.0% 10.0% 800 ├ ns::walk(Tree*)",
            "70.0% 40.0% 700 │ └ ns::walk(Tree*)",
            "30.0% 30.0% 300 │ └ square (inlined)",
            "15.0% 15.0% 150 └ memcpy",
        ],
    );
    let cut = sample.text(&["report", "--by", "stack", "--limit", "2"]);
    assert_lines(&cut, &["80.0% 10.0% 800 └ ns::walk(Tree*)", "Left out 3 lighter frames; --limit 0 shows all."]);
}

#[test]
fn another_metric_and_a_limit() {
    assert_lines(
        &Sample::known().text(&["report", "--metric", "l1d_misses", "--limit", "1"]),
        &["85.0% 85.0% 17 0.67 170.0 3 memcpy", "15.0% is in 3 more functions; --limit 0 shows all."],
    );
}

#[test]
fn json_has_the_documented_keys() {
    let sample = Sample::known();
    let report = sample.json(&[]);
    assert_eq!(report["totals"], json!({"cycles": 1000, "instructions": 400, "l1d_misses": 20}));
    assert_eq!(report["metrics"], json!({"cycles": "modelled", "instructions": "counted", "l1d_misses": "modelled"}));
    assert_eq!((&report["run"]["machine"], &report["run"]["exit_code"]), (&json!("toy"), &json!(3)));
    let walk = json!({
        "name": "ns::walk(Tree*)", "module": "/bin/tree", "file": sample.path("tree.c"), "inlined": false, "calls": 7,
        "self": {"cycles": 500, "instructions": 150, "l1d_misses": 3},
        "total": {"cycles": 800, "instructions": 250, "l1d_misses": 3},
    });
    assert_eq!(report["functions"][0], walk);
    assert_eq!((&report["functions"][1]["inlined"], report["functions"][1].get("calls")), (&json!(true), None));

    let line = &sample.json(&["--by", "line"])["lines"][0];
    assert_eq!((&line["line"], &line["self"]["cycles"]), (&json!(3), &json!(500)));
    let stack = &sample.json(&["--by", "stack"])["stacks"][0];
    assert_eq!(stack["frames"], json!(["main", "ns::walk(Tree*)", "ns::walk(Tree*)"]));
    assert_eq!((&stack["self"]["cycles"], &stack["total"]["cycles"]), (&json!(400), &json!(700)));
    let instruction = &sample.json(&["--annotate", "square"])["instructions"][0];
    assert_eq!((&instruction["address"], &instruction["text"]), (&json!("0x208"), &json!("op_208")));
}

#[test]
fn annotation_shows_source_and_assembly() {
    let text = Sample::known().text(&["report", "--annotate", "walk"]);
    assert_lines(
        &text,
        &[
            "cycles: self 500 (50.0%), total 800 (80.0%); 7 calls",
            "2 statement_2();",
            "50.0% 500 150 3 3 statement_3();",
            "⋮",
            "70.0% 12 statement_12();",
            "tree.c:3 statement_3();",
            "50.0% 500 150 3 200 op_200",
            "70.0% 204 op_204 → ns::walk(Tree*) (6 calls)",
            "square.h:2 (inlined square)",
            "30.0% 300 100 208 op_208",
        ],
    );
    assert!(!text.contains("statement_25") && !text.contains("op_100"), "{text}");
}

#[test]
fn a_long_function_starts_with_its_hottest_lines() {
    let frame = |line| [Frame { name: "long", file: "long.c", line, address: line.into(), inlined: false }];
    let frames: Vec<_> = (1..=40).map(frame).collect();
    let stacks: Vec<_> =
        frames.iter().map(|stack| (&stack[..], [if stack[0].line == 33 { 61 } else { 1 }, 1, 0], 0)).collect();
    let text = Sample::of(&build(&stacks)).text(&["report", "--annotate", "long"]);
    assert_lines(
        &text,
        &["self total cycles instr l1d hottest lines", "61.0% 61 1 long.c:33", "1.0% 1 1 long.c:1", "1.0% 1 1 1"],
    );
}

#[test]
fn annotation_without_the_source() {
    let sample = Sample::known();
    assert!(sample.text(&["report", "--annotate", "memcpy"]).contains("compile it with -g"));
    assert!(sample.text(&["report", "--annotate", "square"]).contains("give --source-dir"));
    fs::write(sample.path("square.h"), "int square(int x) {\n    return x * x;\n}\n").unwrap();
    let found = sample.text(&["report", "--annotate", "square", "--source-dir", "."]);
    assert_lines(&found, &["30.0% 300 100 2 return x * x;"]);
    fs::write(sample.path("tree.c"), "\n").unwrap();
    assert!(sample.text(&["report", "--annotate", "main"]).contains("has changed"));
}

#[test]
fn errors_name_the_cause_and_the_remedy() {
    let sample = Sample::known();
    assert_lines(&sample.error(&["report", "--annotate", "sqaure"]), &["square"]);
    assert!(sample.error(&["report", "--annotate", "qqqqqqqq"]).contains("--limit 0"));
    assert!(sample.error(&["report", "--metric", "dtlb_misses"]).contains("one of cycles, instructions, l1d_misses"));
    assert!(sample.error(&["report", "tree.c"]).contains("tree.c is not a whyslow profile"));
    let whole = fs::read(sample.path("profile.whyslow")).unwrap();
    fs::write(sample.path("half"), &whole[..whole.len() / 2]).unwrap();
    assert!(sample.error(&["report", "half"]).contains("half is damaged"));
    assert!(Sample::nothing().error(&["report"]).contains("no profile at profile.whyslow; make one with `whyslow run"));
}

#[test]
fn absent_metrics_are_not_shown() {
    let sample = Sample::of(&ProfileBuilder::new(vec![Metric::new("samples", MetricKind::Measured)]).finish());
    assert_eq!(
        sample.json(&[]),
        json!({"totals": {"samples": 0}, "metrics": {"samples": "measured"}, "functions": []})
    );
    for view in VIEWS {
        let text = sample.text(&["report", "--by", view]);
        assert!(
            text.contains("samples") && !["cycles", "IPC", "misses", "calls"].iter().any(|word| text.contains(word))
        );
    }
}

#[test]
fn names_cannot_drive_the_terminal() {
    let sample = Sample::awkward();
    for view in VIEWS {
        let text = sample.text(&["report", "--by", view]);
        assert!(text.contains(r"two\nlines \u{1b}[31m") && !text.contains('\x1b'), "{text}");
    }
    let names = costs_by_name(&sample.json(&[]), "self", "cycles");
    for name in AWKWARD_NAMES {
        assert_eq!(names[name], 10);
        assert!(!sample.text(&["report", "--annotate", name]).contains('\x1b'));
    }
}

#[test]
fn no_color_is_honoured() {
    let sample = Sample::known();
    let mut forced = sample.whyslow(&["report"]);
    assert!(quietly(forced.env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR")).contains('\x1b'));
    assert_eq!(quietly(forced.env("NO_COLOR", "1")), sample.text(&["report"]));
}

#[test]
fn a_very_deep_stack_and_a_closed_pipe() {
    let frame = Frame { name: "descend", file: "", line: 0, address: 0, inlined: false };
    let sample = Sample::of(&build(&[(&vec![frame; 50_000], [9, 9, 9], 1)]));
    assert_eq!(sample.json(&[])["functions"][0]["total"]["cycles"], 9);
    for arguments in [["report", "--by", "stack"], ["export", "--format", "folded"], ["export", "--format", "svg"]] {
        let mut child = sample.whyslow(&arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    }
}

#[test]
fn the_summary_quotes_its_advice() {
    let profile = Profile::load(&Sample::known().path("profile.whyslow")).unwrap();
    let summary = whyslow_report::summary(&profile, Path::new("my run"), false);
    assert!(summary.lines().next().unwrap().ends_with("on toy (exit status 3)"), "{summary}");
    assert_lines(&summary, &["warning: mind the gap", "Saved my run. Next: whyslow report 'my run' --annotate walk"]);
    assert!(whyslow_report::summary(&build(&[]), Path::new("p"), false).contains("Nothing was counted"));
}

#[test]
fn the_example_teaches_what_it_says() {
    let workshop = Sample::nothing();
    let mut compile = workshop.command("riscv64-linux-gnu-gcc", &["-O2", "-g", "-static", "-o", "matrix"]);
    succeed(compile.arg(repository().join("examples/matrix.c")));
    let (sample, output) = Sample::run(&workshop.path("matrix"), &[]);

    let summary = String::from_utf8(output.stderr).unwrap();
    assert!(summary.lines().count() <= 23 && summary.lines().all(|line| line.chars().count() <= 80), "{summary}");
    let next = summary.split_once("Next: whyslow ").unwrap().1;
    let annotation = sample.text(&next.split_whitespace().collect::<Vec<_>>());
    assert!(annotation.starts_with("multiply_by_columns") && annotation.contains("a[i][k] * b[k][j]"), "{annotation}");
    assert!(annotation.contains("fmadd.d"), "{annotation}");

    let report = sample.json(&[]);
    let ratio = |metric| {
        let costs = costs_by_name(&report, "self", metric);
        costs["multiply_by_columns"] as f64 / costs["multiply_by_rows"] as f64
    };
    assert!(ratio("instructions") < 1.2 && ratio("cycles") > 2.0 && ratio("l1d_misses") > 4.0, "{summary}");
}
