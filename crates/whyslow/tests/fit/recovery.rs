//! What a fit finds when the answer is known.

use std::fs;

use serde_json::{Value, json};

use crate::profiled::{Folder, assert_says};
use crate::tools::WHYSLOW;
use crate::{Commit, columns, fit, simulate, traced, write};

const GUESS: &str = "# A guess at a core.
isa = 'rv32'
clock = '1GHz'
board.ram = [{ base = 0x4000_0000, size = '16M' }]

[ops]
default = { blocking = true }
mul = { latency = 9 } # Unsure.
float_add32 = { latency = 7 }

[predictor]
mispredict_penalty = 10 # Also unsure.
";

/// The path on a core that takes 5 cycles to multiply, 41 to divide, 2 to load, and 3 more after any jump.
fn by_rule(commits: &[Commit], quirk: impl Fn(u32, u32) -> u64) -> Folder {
    let mut retimed = commits.to_vec();
    for at in 1..retimed.len() {
        let (before, Commit { pc, word, .. }) = (retimed[at - 1], retimed[at]);
        let own = match (word & 0x7f, word >> 25, word >> 12 & 7) {
            (0x33, 1, 0) => 5,
            (0x33, 1, 4..) => 41,
            (0x03, ..) => 2,
            _ => 1,
        };
        let jumped = pc != before.pc + 4 || matches!(before.word & 0x7f, 0x67 | 0x6f);
        retimed[at].cycle = before.cycle + own + if jumped { 3 } else { 0 } + quirk(before.word, word);
    }
    let folder = Folder::new();
    write(&folder, "rule.trace", &retimed, columns);
    fs::write(folder.path("guess.toml"), GUESS).unwrap();
    folder
}

fn parameter<'a>(report: &'a Value, key: &str) -> &'a Value {
    report["parameters"].as_array().unwrap().iter().find(|parameter| parameter["key"] == key).expect(key)
}

const RULES: &str = "-m guess.toml --vary ops.mul.latency --vary ops.div.latency=20..60 --vary ops.load.latency=1,2,3 \
                     --vary predictor.mispredict_penalty rule.trace --elf";

#[test]
fn exact_rules_are_recovered_and_saved_among_the_comments() {
    let (source, commits) = traced();
    let (folder, elf) = (by_rule(&commits, |_, _| 0), source.path("program"));
    let report = fit(&folder, &format!("{RULES} {} --vary ops.float_add32.latency", elf.display()));
    let known = [("ops.mul.latency", "5"), ("ops.div.latency", "41"), ("ops.load.latency", "2")];
    for (key, value) in known.into_iter().chain([("predictor.mispredict_penalty", "3")]) {
        let found = parameter(&report, key);
        assert_eq!([&found["value"], &found["verdict"]], [value, "constrained"], "{key}");
    }
    let unused = parameter(&report, "ops.float_add32.latency");
    assert_eq!([&unused["value"], &unused["verdict"]], ["7", "unconstrained"]);
    assert_eq!([&report["mean_error"], &report["functions"], &report["pairs"]], [&json!(0.0), &json!([]), &json!([])]);
    let saved = fs::read_to_string(folder.path("fitted.toml")).unwrap();
    assert_says(&saved, &["# A guess at a core.", "mul = { latency = 5 } # Unsure.", "penalty = 3 # Also unsure."]);
    let again = folder.tool(WHYSLOW, &format!("machine fit -m fitted.toml rule.trace {}", elf.display()));
    assert_says(&again, &["mean error of 0.0%", "agree on every function"]);
}

#[test]
fn a_quirk_that_no_parameter_explains_is_listed_and_bends_none() {
    let (source, commits) = traced();
    // Only `scramble` has an `xori`, and so this is a minority of what the branch penalty could make up for.
    let folder = by_rule(&commits, |_, word| if word & 0x707f == 0x4013 { 2 } else { 0 });
    let arguments = format!("{RULES} {} --set ops.mul.latency=5", source.path("program").display());
    let arguments = arguments.replace("--vary ops.mul.latency", "");
    let report = fit(&folder, &arguments);
    assert_eq!(parameter(&report, "predictor.mispredict_penalty")["value"], "3");
    let (pairs, functions) = (report["pairs"].as_array().unwrap(), report["functions"].as_array().unwrap());
    assert_eq!((pairs.len(), functions.len()), (1, 1), "{report}");
    let (pair, count) = (&pairs[0], pairs[0]["count"].as_u64().unwrap());
    assert_eq!([&pair["first"], &pair["second"], &pair["link"]], ["mul", "xori", "dependent"]);
    assert_eq!([&pair["rtl_cycles"], &pair["model_cycles"]], [3 * count, count]);
    assert_eq!([&functions[0]["name"], &pair["worst"]["function"]], ["scramble"; 2]);
    let text = folder.tool(WHYSLOW, &format!("machine fit {arguments}"));
    assert_says(&text, &["3.00 1.00", "mul, dependent xori", "in scramble", "Saved in fitted.toml"]);
}

#[test]
fn a_range_that_is_too_narrow_is_pointed_out() {
    let (source, commits) = traced();
    let arguments = format!("machine fit {RULES} {}", source.path("program").display()).replace("20..60", "20..30");
    let text = by_rule(&commits, |_, _| 0).tool(WHYSLOW, &arguments);
    assert_says(&text, &["1 30 ops.div.latency: at the end of its range"]);
}

/// The cache's geometry is in the Verilog, and a store takes one beat of the testbench's bus: a wait and an answer.
#[test]
fn the_structure_of_a_real_core_is_recovered() {
    let folder = Folder::new();
    simulate(&folder, "one", "");
    simulate(&folder, "two", "-O3 -funroll-loops");
    let cases = [
        ("l1d.size", "32K", "4K"),
        ("l1d.ways", "4", "1"),
        ("memory.line", "64", "32"),
        ("l1d.write", "back", "through"),
        ("l1d.miss_penalty", "30", "4"),
        ("predictor.direction", "not-taken", "backward-taken"),
        ("pipeline.store_interval", "5", "2"),
        ("ops.div.latency", "8", "34"),
    ];
    let varied = cases.map(|(key, start, _)| format!("--set {key}={start} --vary {key}")).join(" ");
    let report = fit(&folder, &format!("-m vexriscv {varied} --vary l1i.size --elf one two one.trace two.trace"));
    for (key, _, truth) in cases {
        assert_eq!(parameter(&report, key)["value"], truth, "{key}");
    }
    let roomy = parameter(&report, "l1i.size");
    assert_eq!([&roomy["value"], &roomy["verdict"]], ["4K", "partly"], "the programs fit in it");
    assert!(report["mean_error"].as_f64() < Some(0.01) && report["start_mean_error"].as_f64() > Some(0.05), "{report}");
}

#[test]
fn parameters_that_only_count_in_a_sum_are_named() {
    let varied = "--vary memory.latency --vary l1d.miss_penalty --vary l1i.miss_penalty";
    let report = fit(&traced().0, &format!("-m vexriscv {varied} --elf program program.trace"));
    let latency = parameter(&report, "memory.latency");
    assert_eq!([&latency["value"], &latency["verdict"]], ["16", "coupled"]);
    assert_eq!(latency["trades_with"], json!(["l1d.miss_penalty", "l1i.miss_penalty"]));
}

/// A run also has the first instruction, which a trace starts its clock at, and a last jump.
#[test]
fn a_traced_path_costs_what_a_run_does() {
    let (folder, _) = traced();
    let moved = "--set isa=rv32 --set board.ram=[{base=0x40000000,size='16M'}]";
    for machine in ["vexriscv", "ibex", "rocket", "u74"] {
        let machine = format!("-m {machine} {moved}");
        let replayed =
            fit(&folder, &format!("{machine} --elf program program.trace"))["traces"][0]["model_cycles"].as_u64();
        let run = folder.profile(&format!("{machine} --detail fast ./program"));
        let ends = run.total("cycles").checked_sub(replayed.unwrap());
        let first_miss = if machine.contains("u74") { 250 } else { 80 };
        assert!(ends.is_some_and(|ends| ends < first_miss), "{machine}: {ends:?}");
    }
}
