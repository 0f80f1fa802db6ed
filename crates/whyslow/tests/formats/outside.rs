//! Real files from other tools, and what those tools say is in them.

use std::fs;

use serde_json::Value;

use crate::samples::{Sample, costs_by_name};
use crate::tools::outside_sample;
use crate::{stacks, summed};

#[test]
fn every_sample_gives_its_expected_totals() {
    let Some(table) = outside_sample("EXPECTED.tsv") else { return };
    let (sample, rows) = (Sample::nothing(), fs::read_to_string(&table).unwrap());
    assert!(rows.lines().count() > 1);
    for row in rows.lines().skip(1) {
        let [file, _tool, what, expected] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let path = table.with_file_name(file);
        let profile = whyslow_formats::load(&path).unwrap();
        let report = sample.json(&[path.to_str().unwrap()]);
        // By the source's own name, as `--metric` takes it.
        let metric = |name: &str| {
            let metric = whyslow_report::find_metric(
                &profile,
                name.split_once('/').filter(|_| file.starts_with("pprof")).map(|it| it.0).or(Some(name)),
            );
            metric.map(|metric| profile.metrics()[metric].name.as_str())
        };
        let total = |name: &str| report["totals"][metric(name).unwrap()].to_string();
        let found = match what.split(' ').collect::<Vec<_>>()[..] {
            ["total", "weight"] | ["SAMPLE", "records"] => total("samples"),
            ["total", name] | ["period", "sum", name] => total(name),
            ["totals", ref names @ ..] => names.iter().map(|name| total(name)).collect::<Vec<_>>().join(" "),
            ["samples", event] => {
                let of_several = format!("samples of {event}");
                total(if metric(&of_several).is_ok() { &of_several } else { "samples" })
            }
            ["top", "flat", name] => {
                let costs = costs_by_name(&report, "self", metric(name).unwrap());
                let (function, cost) = costs.iter().max_by_key(|&(_, cost)| cost).unwrap();
                let unit = [("nanoseconds", "ns"), ("bytes", "B")].into_iter().find(|(unit, _)| name.ends_with(unit));
                format!("{cost}{} {function}", unit.map_or("", |(_, symbol)| symbol))
            }
            _ => panic!("{row}"),
        };
        assert_eq!(found, expected, "{row}");
    }
}

/// FlameGraph's collapser puts the command at the root and marks the kernel's frames.
#[test]
fn perf_script_gives_the_stacks_that_flamegraph_does() {
    let Some(folder) = outside_sample("perf_script") else { return };
    let (sample, path) =
        (Sample::nothing(), |name| format!("{}/perf-cycles-instructions-01{name}.txt", folder.display()));
    let theirs = stacks(&sample, &path("-collapsed-all"), "samples");
    let theirs =
        summed(theirs.iter().map(|(stack, &count)| (stack.split_once(';').unwrap().1.replace("_[k]", ""), count)));
    assert_eq!(stacks(&sample, &path(""), "instructions_samples"), theirs);
    for (name, samples) in
        [("iperf-stacks-pidtid-01", 201), ("java-stacks-01", 46), ("numa-stacks-01", 200), ("rust-Yamakaky-dcpu", 58)]
    {
        let report: Value = sample.json(&[&format!("{}/perf-{name}.txt", folder.display())]);
        assert_eq!(report["totals"]["samples"], samples, "{name}");
    }
}

#[test]
fn a_cut_recording_is_refused_wherever_it_ends() {
    for name in ["perf_data/group_desc-4.14.perf.data", "pprof/go-sample.cpu"] {
        let Some(path) = outside_sample(name) else { return };
        let bytes = fs::read(path).unwrap();
        for length in (20..bytes.len()).step_by(13) {
            let message = whyslow_formats::from_bytes("cut", &bytes[..length]).map(drop).unwrap_err().to_string();
            assert!(message.contains("at byte") && message.contains("cut short"), "{name}, {length}: {message}");
        }
    }
}
