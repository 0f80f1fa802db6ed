//! What the commands say of a VLIW machine, and what they refuse.

use std::fs;

use serde_json::Value;

use crate::profiled::{Folder, LINUX_GCC, Run, assert_says};
use crate::tools::{WHYSLOW, succeed};
use crate::{PAPER, compiling};

const SOURCE: &str = include_str!("loops.c");

fn line_of(comment: &str) -> u64 {
    1 + SOURCE.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap() as u64
}

/// Holds the profile of `loops.c` on `dsp`, which does not unroll. Also returns what the run said.
fn profiled(options: &str) -> (Folder, String) {
    let folder = Folder::new();
    fs::write(folder.path("loops.c"), SOURCE).unwrap();
    let output = succeed(&mut compiling(&folder, &format!("run -m dsp {options} loops.c")));
    (folder, String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
fn assert_refused(folder: &Folder, arguments: &str, phrases: &[&str]) {
    let output = compiling(folder, arguments).output().unwrap();
    assert!(!output.status.success(), "{arguments}");
    assert_says(&String::from_utf8_lossy(&output.stderr), phrases);
}

#[test]
fn each_line_pays_for_its_own_loop() {
    let (folder, _) = profiled("");
    let report: Value = serde_json::from_str(&folder.tool(WHYSLOW, "report --json --by line")).unwrap();
    let cycles = |comment| {
        let rows = report["lines"].as_array().unwrap().iter();
        let own =
            rows.filter(|row| row["line"] == line_of(comment) && row["file"].as_str().unwrap().ends_with("loops.c"));
        own.map(|row| row["self"]["cycles"].as_u64().unwrap()).sum::<u64>()
    };
    // One multiply-accumulate a cycle; and a chain of three operations.
    assert!((1000..1020).contains(&cycles("product")), "{}", cycles("product"));
    assert!((3000..3020).contains(&cycles("chain")), "{}", cycles("chain"));
}

#[test]
fn every_report_tells_what_became_of_the_loops() {
    let (folder, summary) = profiled("");
    let chain = format!("Loop at loops.c:{} in kernel", line_of("chain"));
    assert_says(&summary, &["of 3 filled", "Top-Down does not apply", &chain, "4 operations in 3 cycles a lap"]);
    assert_says(&folder.report()["run"]["facts"][&chain].to_string(), &["pipelined"]);
    assert_says(
        &folder.tool(WHYSLOW, "explain"),
        &["graph does not apply", &chain, "makes a call", "Inline the callee"],
    );
    assert_says(&folder.tool(WHYSLOW, "explain --function twice"), &["No loop ran here"]);
    let listing = folder.tool(WHYSLOW, "report --annotate kernel");
    assert_says(&listing, &["part of mac", "as mac", "post-increment", "zero-overhead loop"]);

    let explained: Value = serde_json::from_str(&folder.tool(WHYSLOW, "explain --json --function kernel")).unwrap();
    assert_eq!(explained["cycles"], folder.report()["totals"]["cycles"]);
    let fate = |comment, keys: &[&str]| {
        let found = explained["loops"].as_array().unwrap().iter().find(|it| it["line"] == line_of(comment)).unwrap();
        keys.iter().map(|key| found[key].to_string()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        fate("product", &["laps", "lap_operations", "lap_cycles", "pipelined", "zero_overhead"]),
        "1000 3 1 true true"
    );
    assert_eq!(fate("call", &["laps", "pipelined", "obstacle"]), "1000 false \"call\"");
    folder.tool(WHYSLOW, "export --format html -o page.html");
}

#[test]
fn what_needs_the_graph_says_that_it_does_not_apply() {
    let (folder, summary) = profiled("--detail full");
    assert_says(&summary, &["--detail full changes nothing on dsp"]);
    assert_eq!(folder.report()["totals"], profiled("--detail fast").0.report()["totals"]);
    for option in ["--ideal dmiss", "--stitch", "--all-subsets", "--save-windows windows"] {
        let flag = option.split(' ').next().unwrap();
        assert_refused(&folder, &format!("run -m dsp {option} loops.c"), &[flag, "does not apply to dsp", "--set"]);
    }
}

#[test]
fn a_description_that_cannot_execute_something_is_refused_with_its_line() {
    let folder = Folder::new();
    fs::write(folder.path("loops.c"), SOURCE).unwrap();
    for (old, new, phrases) in [
        ("multiply = { slots = [0, 2] }", "multiply = { slots = [] }", ["mine.toml:9:", "cannot execute `ops.mul`"]),
        ("multiply = { slots = [0, 2] }", "multiply = { slots = [4] }", ["mine.toml:9:", "a slot below 4"]),
        ("memory = { slots = [0, 1] }", "memory = { slots = [0, 8] }", ["mine.toml:8:", "slots from 0 to 7"]),
        ("memory = { slots = [0, 1] }", "memory = { count = 0 }", ["mine.toml:8:", "from 1 to 8"]),
        ("{ unit = \"multiply\" }", "{ unit = \"multiplier\" }", ["mine.toml:14:", "memory, multiply"]),
        ("{ unit = \"multiply\" }", "{ write_slot = 2 }", ["mine.toml:14:", "must be absent"]),
        ("[predictor]", "[pipeline]\n[predictor]", ["mine.toml:16:", "`pipeline` describes an in-order core"]),
        ("slots = 4", "slots = 4\nregistres = 8", ["mine.toml:6:", "`vliw.registers`"]),
    ] {
        fs::write(folder.path("mine.toml"), PAPER.replace(old, new)).unwrap();
        assert_refused(&folder, "run -m mine.toml loops.c", &phrases);
    }
    let apart = PAPER.replace("[0, 2]", "[2]") + "[fused.mac]\npattern = \"add(mul(a, b), c)\"\nlatency = 1\n";
    fs::write(folder.path("mine.toml"), apart + "unit = [\"memory\", \"multiply\"]\n").unwrap();
    assert_refused(&folder, "run -m mine.toml loops.c", &["mine.toml:21:", "a slot in common", "`fused.mac`"]);
    assert_refused(&folder, "run -m vliw4 --set vliw.slots=2 loops.c", &["--set vliw.slots=2:", "cannot execute"]);
    assert_refused(&folder, "run -m boom --set vliw.slots=2 loops.c", &["--set vliw.slots=2:", "out of order"]);
    assert!(!folder.has_profile());
}

#[test]
fn a_linux_program_gives_one_profile_translated_or_interpreted() {
    let folder = Folder::new();
    let program = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>
        int order(const void *a, const void *b) { return strcmp(a, b); }
        char words[2000][24];
        int main(void) {
            for (int at = 0; at < 2000; at++) snprintf(words[at], 24, \"%g\", rand() / 7.0);
            qsort(words, 2000, 24, order);
            return puts(words[1000]) < 0;
        }";
    fs::write(folder.path("sort.c"), program).unwrap();
    folder.tool(LINUX_GCC, "-O2 -static -o program sort.c");
    let counters = "--set predictor.direction=counters --set predictor.entries=256 --set predictor.history_bits=4 \
                    --set predictor.btb_entries=16 --set predictor.taken_penalty=1 --set l1i.size=4K --set l1i.ways=2";
    let run = |machine: &str| -> Run { folder.profile(&format!("-m {machine} --set isa=rv64 ./program")) };
    let (wide, narrow) = (run("vliw4"), run(&format!("dsp {counters}")));
    assert_eq!((wide.status, wide.total("instructions")), (0, narrow.total("instructions")));
    assert!(wide.total("cycles") < wide.total("instructions") && wide.total("cycles") < narrow.total("cycles"));
}
