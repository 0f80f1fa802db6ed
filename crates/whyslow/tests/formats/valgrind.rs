//! Valgrind's output, against `callgrind_annotate` and whyslow's own counts.

use std::fs;

use crate::samples::{Sample, costs_by_name};
use crate::tools::{succeed, text_of};
use crate::{Costs, compiled, summed};

const FUNCTIONS: [&str; 7] = ["main", "shared", "sort", "compare", "even", "odd", "fibonacci"];

fn valgrind(sample: &Sample, tool: &str, options: &[&str]) {
    let tool = [format!("--tool={tool}"), format!("--{tool}-out-file=out")];
    succeed(sample.command("valgrind", options).args(tool).arg("./program"));
}

/// Instructions by function as the file names them, with `'2` for inner calls.
fn annotated(sample: &Sample, inclusive: &str) -> Costs {
    let options = ["--auto=no", "--threshold=100", "--show-percs=no", "--show=Ir", inclusive, "out"];
    let text = text_of(&mut sample.command("callgrind_annotate", &options));
    let rows =
        text.lines().filter_map(|line| line.trim().split_once(' ')).filter(|(_, place)| place.contains("counted.c:"));
    let name = |place: &str| place.rsplit(':').next().unwrap().split(' ').next().unwrap().to_owned();
    summed(rows.map(|(cost, place)| (name(place), cost.replace(',', "").parse().unwrap())))
}

fn ours(sample: &Sample, file: &str, costs: &str) -> [u64; 7] {
    let costs = costs_by_name(&sample.json(&[file]), costs, "instructions");
    FUNCTIONS.map(|name| costs[name])
}

#[test]
fn every_way_of_writing_it_gives_the_same_costs() {
    let sample = compiled("counted.c", &["-Wl,-z,now"]);
    valgrind(&sample, "callgrind", &[]);
    let (own, total) = (annotated(&sample, "--inclusive=no"), annotated(&sample, "--inclusive=yes"));
    let own = FUNCTIONS.map(|name| own[name] + own.get(&format!("{name}'2")).unwrap_or(&0));
    assert_eq!([ours(&sample, "out", "self"), ours(&sample, "out", "total")], [own, FUNCTIONS.map(|name| total[name])]);
    let report = sample.json(&["out"]);
    let fibonacci = report["functions"].as_array().unwrap().iter().find(|function| function["name"] == "fibonacci");
    assert_eq!(fibonacci.unwrap()["calls"], 1973);

    for options in [
        &["--dump-instr=yes", "--collect-jumps=yes", "--cache-sim=yes", "--branch-sim=yes", "--collect-systime=yes"][..],
        &["--compress-strings=no", "--compress-pos=no", "--dump-line=no", "--dump-instr=yes"],
        &["--separate-callers=3", "--dump-bb=yes"],
        &["--combine-dumps=yes", "--dump-after=sort", "--dump-before=shared'main"],
    ] {
        valgrind(&sample, "callgrind", options);
        assert_eq!(ours(&sample, "out", "self"), own, "{options:?}");
        assert_eq!(ours(&sample, "out", "total"), FUNCTIONS.map(|name| total[name]), "{options:?}");
        assert_eq!(sample.json(&["out"])["run"]["warnings"], serde_json::json!([]), "{options:?}");
    }

    valgrind(&sample, "cachegrind", &["--cache-sim=yes", "--branch-sim=yes"]);
    assert_eq!(ours(&sample, "out", "self")[1], own[1]);
    let text = fs::read_to_string(sample.path("out")).unwrap();
    let line = |key| text.lines().find_map(|line| line.strip_prefix(key)).unwrap().split_whitespace();
    let summary = summed(line("events:").zip(line("summary:").map(|total| total.parse().unwrap())));
    let totals = &sample.json(&["out"])["totals"];
    assert_eq!([&totals["instructions"], &totals["l1d_misses"]], [summary["Ir"], summary["D1mr"] + summary["D1mw"]]);

    succeed(&mut sample.whyslow(&["run", "--detail", "fast", "--", "./program"]));
    let diff = text_of(&mut sample.whyslow(&["diff", "out", "profile.whyslow", "--json"]));
    let diff: serde_json::Value = serde_json::from_str(&diff).unwrap();
    let shared: Vec<_> = diff["functions"].as_array().unwrap().iter().filter(|it| it["name"] == "shared").collect();
    assert_eq!(shared.len(), 1);
    for metric in ["instructions", "loads", "stores", "branches"] {
        let change = &shared[0]["self"][metric];
        assert!(change["old"].as_u64() > Some(0) && change["old"] == change["new"], "{metric}: {change}");
    }
}
