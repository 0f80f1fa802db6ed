//! Each workload prints what it prints under QEMU, and its profile adds up.

mod samples;
mod tools;

use std::process::Command;

use samples::{Sample, costs_by_name, workload};
use tools::succeed;

fn check(name: &str, busy_function: &str) {
    let program = workload(name);
    let expected = succeed(Command::new("qemu-riscv64").arg(&program).arg("1")).stdout;
    let (sample, output) = Sample::run(&program, &["1"]);
    assert!(!expected.is_empty());
    assert_eq!(String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&expected));

    let report = sample.json(&[]);
    for (metric, total) in report["totals"].as_object().unwrap() {
        assert_eq!(total, costs_by_name(&report, "self", metric).values().sum::<u64>(), "{metric}");
    }
    let whole = report["totals"]["cycles"].as_u64().unwrap();
    let totals = costs_by_name(&report, "total", "cycles");
    assert!((whole / 100 * 99..whole).contains(&totals["main"]), "main has {} of {whole} cycles", totals["main"]);
    assert!(totals[busy_function] > whole / 5, "{busy_function} has {} of {whole} cycles", totals[busy_function]);
}

#[test]
fn graph() {
    check("graph", "rank_step");
}

#[test]
fn lua() {
    check("lua", "luaV_execute");
}

#[test]
fn nbody() {
    check("nbody", "accelerate");
}

#[test]
fn sqlite() {
    check("sqlite", "sqlite3VdbeExec");
}

#[test]
fn zlib() {
    check("zlib", "longest_match");
}
