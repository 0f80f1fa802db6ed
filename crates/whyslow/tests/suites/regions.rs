//! Named regions, Callgrind's requests under `run`, and limits by region.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::profiled::{BARE_GCC, Folder, LINUX_GCC, assert_says};
use crate::tools::{WHYSLOW, succeed};
use crate::{assert_rounds, build, row};

const NESTED: [(&str, u64); 5] =
    [("", 70), ("frame", 300), ("frame/draw | <b>", 1500), ("frame/physics", 3000), ("walk", 40)];
pub const SEMIHOSTED: &str = "--specs=picolibc.specs --oslib=semihost --crt0=semihost -march=rv32imc -mabi=ilp32 \
                              -Wl,--defsym=__flash=0x80000000,--defsym=__flash_size=0x200000 \
                              -Wl,--defsym=__ram=0x80200000,--defsym=__ram_size=0x200000";

fn json_of(folder: &Folder, arguments: &str) -> Value {
    serde_json::from_str(&folder.tool(WHYSLOW, arguments)).unwrap()
}

#[test]
fn regions_nest_and_repeat_on_every_instruction_set_and_at_every_detail() {
    let x86 = build("gcc", "regions.c", "-static");
    let runs = [
        x86.profile_once("./program"),
        x86.profile_once("--detail fast ./program"),
        build(LINUX_GCC, "regions.c", "-static").profile("./program"),
        build(BARE_GCC, "regions.c", SEMIHOSTED).profile("./program"),
    ];
    for run in &runs {
        assert_rounds(run, &NESTED);
        let regions: Vec<_> = run.rows("regions").map(|it| json!([it["name"], it["entries"]])).collect();
        assert_eq!(json!(regions), json!([["frame", 3], ["frame/physics", 3], ["frame/draw | <b>", 3], ["walk", 4]]));
        let counted = row(&run.report, "regions", "frame/physics")["totals"]["instructions"].as_u64().unwrap();
        assert!((3 * 2001..3 * 2021).contains(&counted), "a region's marks cost little: {counted}");
        assert!(run.stacks.keys().any(|stack| stack.starts_with("[region walk]") && stack.contains(";main;")));
        run.assert_ends(0, &["entries region", "frame/physics"]);
        assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    }
}

#[test]
fn marks_do_nothing_elsewhere() {
    let native = build("gcc", "regions.c", "-std=c99 -D_GNU_SOURCE");
    assert_eq!(native.tool("./program", ""), "done\n");
    let checked = succeed(&mut native.command("valgrind", "-q --error-exitcode=1 ./program"));
    assert_eq!((checked.stdout.as_slice(), checked.stderr.as_slice()), (&b"done\n"[..], &b""[..]));
    assert_eq!(build(LINUX_GCC, "regions.c", "-static").tool("qemu-riscv64", "./program"), "done\n");
    let disabled = build("gcc", "regions.c", "-static -DWHYSLOW_DISABLE").profile_once("--detail fast ./program");
    assert_eq!(disabled.report.get("regions"), None);
}

#[test]
fn threads_and_children_are_in_the_region_of_whoever_started_them() {
    for compiler in ["gcc", LINUX_GCC] {
        let run = build(compiler, "regions.c", "-static").profile_once("./program others");
        let expected = [("children", 60), ("children/leaf", 40), ("threads", 600_000), ("threads/task", 300_000)];
        assert_rounds(&run, &expected);
        let entries = ["children", "children/leaf"].map(|name| &row(&run.report, "regions", name)["entries"]);
        assert_eq!(entries, [1, 2]);
        assert!(!run.stderr.contains("the region"), "{}", run.stderr);
    }
}

#[test]
fn careless_marks_are_named_in_warnings_and_still_counted() {
    let folder = build("gcc", "regions.c", "-static");
    let run = folder.profile_once("--detail fast ./program careless");
    run.assert_ends(0, &["`never begun` ended without", "`inner` was left open", "`forgotten` was left open"]);
    assert_rounds(&run, &[("forgotten", 60)]);
}

#[test]
fn regions_past_the_limit_lose_only_their_names() {
    let folder = build("gcc", "regions.c", "-static");
    let said = succeed(&mut folder.whyslow("run --detail fast --start func:spin --stop func:snprintf ./program many"));
    assert_says(&String::from_utf8_lossy(&said.stderr), &["more than 65536 regions"]);
    let stacks = folder.tool(WHYSLOW, "export --format folded --metric instructions");
    let spins = stacks.lines().filter_map(|line| line.split_once("spin ")?.1.parse::<u64>().ok());
    assert_eq!(spins.sum::<u64>(), 3 * 70_000);
}

#[test]
fn callgrinds_requests_mark_regions_and_hide_nothing() {
    let folder = build("gcc", "requests.c", "-static");
    let run = folder.profile_once("./program dumps");
    assert_rounds(&run, &[("", 215_000), ("collected", 6000), ("dump 4", 4000), ("odd", 4000), ("second", 2000)]);
    assert_eq!(run.stdout, "on valgrind: 0\n");
    assert_rounds(&folder.profile_once("./program toggles"), &[("", 18_000), ("collected", 3000)]);
}

#[test]
fn one_region_is_a_profile_of_its_own() {
    let folder = build("gcc", "regions.c", "-static");
    succeed(&mut folder.whyslow("run ./program"));
    let (whole, part) = (folder.report(), json_of(&folder, "report --json --region frame"));
    assert_eq!(part["totals"], row(&whole, "regions", "frame")["totals"]);
    let spin = row(&part, "functions", "spin");
    assert_eq!((&spin["self"]["instructions"], &spin["calls"]), (&json!(2 * 4800 + 9), &json!(9)));
    assert_eq!(row(&part, "regions", "frame/physics"), row(&whole, "regions", "frame/physics"));
    assert_says(&folder.tool(WHYSLOW, "report --region walk --annotate spin"), &["dec"]);
    let refused = folder.whyslow("report --region fram").output().unwrap();
    assert_says(&String::from_utf8_lossy(&refused.stderr), &["no region `fram`", "`frame`, `frame/physics`"]);
}

#[test]
fn limits_apply_by_region_and_metric() {
    let folder = build("gcc", "regions.c", "-static");
    for (name, mode) in [("old", "nest"), ("new", "slower")] {
        succeed(&mut folder.whyslow(&format!("run --detail fast -o {name} ./program {mode}")));
    }
    let gate = |limits: &str| {
        let output =
            folder.whyslow(&format!("diff old new {}", limits.replace('+', " --fail-above "))).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8_lossy(&output.stderr).into_owned())
    };
    for (limits, status, phrase) in [
        ("+instructions@frame/physics=1199", 1, "FAILED: instructions in frame/physics changed by +1,200"),
        ("+instructions@frame/physics=1200", 0, "only the new profile has the region `added`"),
        ("+instructions@*=15%", 1, "FAILED: instructions in frame/physics"),
        ("+instructions@*=15% +instructions@frame/physics=25%", 0, "passed: instructions in frame/physics"),
        ("+instructions@*=25%", 0, "within the limit of 25% in 4 regions"),
        ("+instructions@walk=0 +branches@frame=1%", 1, "FAILED: branches in frame"),
        ("--region frame +instructions@frame=1199", 1, "FAILED: instructions changed by +1,200"),
        ("+allocations@frame=0", 1, "run with --heap"),
        ("+instructions@fame*=1%", 1, "there is no region `fame*`"),
    ] {
        let (found, said) = gate(limits);
        assert_eq!(found, status, "{limits}: {said}");
        assert_says(&said, &[phrase]);
    }
    let gone = folder.whyslow("diff new old --fail-above instructions@added=1%").output().unwrap();
    assert!(!gone.status.success(), "a limit on a region that has gone must not pass");

    let diff = json_of(&folder, "diff old new --json --fail-above instructions@walk=0");
    assert_eq!(row(&diff, "regions", "frame")["totals"]["instructions"]["change"], 1200);
    assert_eq!(row(&diff, "regions", "added")["presence"], "new");
    assert_eq!(
        diff["thresholds"],
        json!([{"metric": "instructions", "region": "walk", "limit": "0", "verdict": "passed"}])
    );
    assert_says(
        &folder.tool(WHYSLOW, "diff old new --format markdown"),
        &["| `frame/draw \\| <b>` |", "`added` (new)"],
    );
    assert_eq!(
        json_of(&folder, "diff old new --json --region frame/physics")["totals"]["instructions"]["change"],
        1200
    );
}

#[test]
fn runs_do_not_overwrite_one_another() {
    let folder = build("gcc", "regions.c", "-static");
    succeed(&mut folder.whyslow("run --detail fast ./program careless"));
    let mut command = folder.whyslow("run --detail fast ./program wait");
    let mut slow = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(slow.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    succeed(&mut folder.whyslow("run --detail fast ./program leaf"));
    assert_says(&String::from_utf8_lossy(&slow.wait_with_output().unwrap().stderr), &["Saved profile.2.whyslow"]);
    let first_region = |file| json_of(&folder, &format!("report --json {file}"))["regions"][0]["name"].clone();
    assert_eq!(["profile.whyslow", "profile.2.whyslow"].map(first_region), ["leaf", "waited"]);

    let start = |_| {
        folder
            .whyslow("run --detail fast --output-dir all/of ./program leaf")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    };
    (0..3).map(start).collect::<Vec<_>>().into_iter().for_each(|run| assert!(run.unwrap().wait().unwrap().success()));
    let all = json_of(&folder, "report --json all");
    let names: Vec<_> = all["regions"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect();
    assert_eq!(
        names.join(" "),
        "of/program.2 of/program.2/leaf of/program.3 of/program.3/leaf of/program of/program/leaf"
    );
}

#[test]
fn limits_follow_a_program_whose_hash_changes_and_refuse_one_that_is_renamed() {
    let folder = build("gcc", "regions.c", "-static");
    for (side, name) in [("old", "b-0123456789abcdef"), ("slower", "b-fedcba9876543210"), ("renamed", "c\x1b")] {
        std::fs::copy(folder.path("program"), folder.path(name)).unwrap();
        succeed(&mut folder.whyslow(&format!("run --detail fast --output-dir {side} ./{name} {side}")));
    }
    for (sides, phrase) in [("old slower", "FAILED: instructions in b/frame"), ("renamed old", "`c\u{fffd}`, `c")] {
        let output = folder.whyslow(&format!("diff {sides} --fail-above instructions@*=1%")).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_says(&String::from_utf8_lossy(&output.stderr), &[phrase]);
    }
}
