//! Where users' handlers run and what they get, the choice of launches, and the cache.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use serde_json::json;

use crate::profiled::{Folder, assert_says, source};
use crate::tools::WHYSLOW;
use crate::{Run, TOOLKIT, build, build_with, command, counts, line_of};

/// What subject.cu prints when left alone.
const PRINTED: &str = "sums 3000 6000 3177\nwidths 65535 -2 -3 5\n";

fn handler(name: &str) -> String {
    format!("--handler {}", source(&format!("gpu/{name}.cu")).display())
}

/// `sums` is launched twice with 64 threads, of which 60 stay.
static PROBED: LazyLock<Run> = LazyLock::new(|| Run::new(&handler("probes"), &build("subject")));

fn of(kernel: &str, metric: &str) -> u64 {
    counts(PROBED.kernel(kernel), [metric])[0]
}

fn sum_below(limit: u64) -> u64 {
    (0..limit).sum()
}

#[test]
fn handlers_run_at_each_moment() {
    assert_eq!(counts(PROBED.kernel("sums"), ["entries", "exits", "calls", "returns"]), [128, 128, 120, 120]);
    assert_eq!(counts(PROBED.line("sums", line_of("subject", "leave")), ["exits"]), [8]);
    for row in PROBED.rows("instructions") {
        let [threads, befores, afters, jumps] = counts(row, ["thread_instructions", "befores", "afters", "jumps"]);
        assert_eq!((befores, afters), (threads, threads - jumps), "{row}");
    }
    // The start, the threads that stay, the callee, and its return.
    assert_eq!(of("sums", "heads"), 128 + 3 * 120);
    assert_eq!(of("widths", "heads"), 1);
}

#[test]
fn filters_choose_the_sites() {
    assert_eq!(line_of("subject", "tripled"), 6, "probes.cu names this line");
    let line = PROBED.line("sums", 6);
    assert_eq!([of("sums", "by_line")], counts(line, ["thread_instructions"]));
    assert_eq!(of("sums", "by_opcode"), 120 * line_of("subject", "sum"));
    assert_eq!([of("sums", "predicates"), of("widths", "predicates")], [128 + 2 * 120, 1]);

    let narrowed = Run::new(&format!("{} --where store", handler("probes")), &build("subject"));
    assert_eq!(counts(narrowed.kernel("widths"), ["befores", "stored_bytes", "result_bits"]), [4, 32, 0]);
}

#[test]
fn handlers_get_guards_addresses_directions_and_registers() {
    for (kernel, metric, expected) in [
        ("sums", "let_through", 2 * 15),
        ("sums", "directions", 2 * 4),
        ("sums", "thread_numbers", 2 * sum_below(64)),
        ("sums", "launch_numbers", 64),
        ("chase", "launch_numbers", 2 * 8),
        ("sums", "stored_bytes", 120 * 4),
        ("sums", "store_offsets", 2 * 4 * sum_below(60)),
        ("sums", "operand_sum", 2 * sum_below(60)),
        ("sums", "result_sum", 2 * (60 * 1000 + sum_below(60))),
        ("sums", "positions", 120),
        ("sums", "visits", 120 * (1 + 2)),
        ("widths", "result_bits", 16 + 32 + 64 + 1),
    ] {
        assert_eq!(of(kernel, metric), expected, "{metric} in {kernel}");
    }
}

#[test]
fn after_an_instruction_its_address_and_guard_are_those_it_used() {
    assert_eq!(counts(PROBED.kernel("chase"), ["old_offsets", "old_guards"]), [8 * 8, 3]);
}

#[test]
fn handlers_may_vote_shuffle_call_and_print() {
    let expected = [2 * (31 + 27), 2 * (sum_below(32) + sum_below(28)), 12];
    assert_eq!(counts(PROBED.kernel("sums"), ["shuffled", "reduced", "samples"]), expected);
    assert_eq!(PROBED.stdout, format!("arrival 119\n{PRINTED}"));
}

#[test]
fn counters_become_modelled_metrics() {
    let report = &PROBED.report;
    assert_eq!(json!([report["totals"]["sums_seen"], report["totals"]["remainders"]]), json!([120, 120]));
    assert_eq!(report["gpu"]["distributions"]["by_remainder"]["cells"], json!([[0, 0, 40], [1, 0, 40], [2, 0, 40]]));
    assert_eq!(json!(["study", "level", "executor"].map(|key| &report["gpu"][key])), json!(["handler", "ptx", "cpu"]));
    assert_eq!(report["metrics"]["entries"], "modelled");
}

#[test]
fn registers_of_every_width_can_be_overwritten() {
    let run = Run::new(&handler("tamper"), &build("subject"));
    assert_eq!(run.stdout, format!("sums 3021 6000 {}\nwidths 32767 2 3 6\n", 3 * (2 * 59 + 1007)));
    assert_eq!(run.report["totals"], json!({"launches": 4}));
}

#[test]
fn writing_every_register_back_changes_nothing() {
    let program = build("assorted");
    let studies = ["branches", "memory", "values"].map(|study| format!("--study {study}"));
    for options in studies.into_iter().chain([handler("rewrite")]) {
        assert_eq!(Run::new(&options, &program).stdout, "0 of 64 differ from the host's\n", "{options}");
    }
}

#[test]
fn debug_builds_and_those_without_lines_are_instrumented() {
    for (options, has_lines) in [(&["-arch=sm_90", "-G"][..], true), (&["-arch=sm_90"], false)] {
        let run = Run::new("--study memory", &build_with("subject", options));
        assert_eq!(run.stdout, PRINTED);
        assert_eq!(counts(run.kernel("sums"), ["global_requests", "global_sectors"]), [4, 16]);
        assert_eq!(!run.stderr.contains("compile them with -lineinfo"), has_lines);
    }
}

#[test]
fn launches_are_chosen_by_kernel_skip_and_count() {
    let paper = build("paper");
    for (options, launches, threads) in [
        ("--kernel ragged", 3, 49),
        ("--kernel rag* --skip 1", 2, 9),
        ("--kernel ragged --skip 1 --count 1", 1, 8),
        ("--kernel coalesced --kernel ragged --count 2", 2, 128 + 40),
        // Its callee is instrumented too, and must not count for the launch before.
        ("--kernel calls_* --skip 1", 1, 64),
    ] {
        let run = Run::new(&format!("--study memory {options}"), &paper);
        let profiled: u64 = run.rows("kernels").map(|kernel| kernel["profiled"].as_u64().unwrap()).sum();
        assert_eq!((profiled, &run.report["totals"]["global_threads"]), (launches, &json!(threads)), "{options}");
        assert!(run.stderr.contains(&format!("{launches} of 30 profiled")), "{}", run.stderr);
    }
}

#[test]
fn handlers_are_compiled_again_only_when_a_file_changes() {
    let (folder, subject) = (Folder::new(), build("subject"));
    let nvcc =
        format!("#!/bin/sh\n[ \"$1\" = --version ] || echo >>compiled\nexec {}/bin/nvcc \"$@\"\n", TOOLKIT.display());
    fs::write(folder.path("nvcc"), nvcc).unwrap();
    fs::set_permissions(folder.path("nvcc"), fs::Permissions::from_mode(0o755)).unwrap();
    // As an editor on Windows saves it.
    let text = "\u{feff}#include <whyslow.cuh>\r\n#include \"step size.h\"\r\nWHYSLOW_SETTING(times, 1);\r\n\
                WHYSLOW_COUNTER(steps, \"Größe\");\r\nWHYSLOW_HANDLER(step, \"Entry\") { steps.add(STEP * times()); }\r\n";
    fs::write(folder.path("my.cu"), text).unwrap();
    for (step, options, per_thread, compilations) in [(2, "", 2, 1), (2, "--set times=5", 10, 1), (3, "", 3, 2)] {
        fs::write(folder.path("step size.h"), format!("#define STEP {step}\n")).unwrap();
        let mut command = command(&folder, &format!("--handler my.cu --nvcc ./nvcc {options}"), &subject);
        let run = Run::of(&folder, command.env("XDG_CACHE_HOME", folder.path("cache")));
        assert_eq!(counts(run.kernel("sums"), ["steps"]), [128 * per_thread]);
        assert_says(&folder.tool(WHYSLOW, "report"), &["steps: Größe."]);
        assert_eq!(fs::read(folder.path("compiled")).unwrap().len(), compilations);
    }
}

#[test]
fn a_printed_study_is_a_handler_file_with_the_same_counts() {
    let folder = Folder::new();
    fs::write(folder.path("copy.cu"), folder.tool(WHYSLOW, "gpu --print branches")).unwrap();
    let copy = Run::of(&folder, &mut command(&folder, "--handler copy.cu", &build("paper")));
    assert_eq!(copy.report["totals"], crate::on_paper("branches").report["totals"]);
}
