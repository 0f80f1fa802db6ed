//! Small x86-64 programs that do what random sequences cannot: resume after faults, change their code, and name it.
#![cfg(target_arch = "x86_64")]

mod profiled;
#[path = "../../symbols/tests/server/mod.rs"]
mod server;
mod tools;

use std::fs;

use profiled::{Folder, Run, assert_says, source};
use server::Server;
use tools::succeed;

fn build(name: &str) -> Folder {
    Folder::build("gcc", &format!("translation/{name}"), "-no-pie -fno-pie")
}

fn add_library(folder: &Folder, flags: &str) {
    succeed(folder.command("gcc", &format!("-shared -fPIC {flags}")).arg(source("translation/changing_code.c")));
}

fn profile(folder: &Folder, variables: &[(&str, &str)]) -> Run {
    let mut command = folder.whyslow("run --clean-env --detail fast --set features.avx512=true ./program");
    folder.read_run(command.envs(variables.iter().copied()).output().unwrap())
}

#[track_caller]
fn assert_runs_as_natively(folder: &Folder, run: &Run) {
    let native = folder.tool(folder.path("program").to_str().unwrap(), "");
    let mut before = "";
    for (actual, expected) in run.stdout.lines().zip(native.lines()) {
        assert_eq!(actual, expected, "after {before}");
        before = expected;
    }
    assert_eq!((run.status, run.stdout.len()), (0, native.len()), "after {before}: {}", run.stderr);
}

#[test]
fn handlers_see_exact_registers_and_resume() {
    let folder = build("faults.c");
    assert_runs_as_natively(&folder, &profile(&folder, &[]));
}

#[test]
fn changed_code_runs_as_changed() {
    let folder = build("changing_code.c");
    add_library(&folder, "-DVERSION=1 -o one.so");
    add_library(&folder, "-DVERSION=2 -o two.so");
    assert_runs_as_natively(&folder, &profile(&folder, &[]));
}

#[test]
fn looking_ahead_for_indices_never_faults() {
    let folder = build("indices.c");
    assert_runs_as_natively(&folder, &profile(&folder, &[]));
}

#[test]
fn patching_through_proc_is_warned_about() {
    Folder::new().profile_once("dd if=/dev/null of=/proc/self/mem conv=notrunc").assert_ends(0, &["may run unpatched"]);
}

#[test]
fn an_instruction_that_the_host_lacks_is_named() {
    assert_says(&profile(&build("missing.c"), &[]).stderr, &["vprotb", "XOP", "in main"]);
}

#[test]
fn a_thread_segment_on_an_implicit_address_is_refused() {
    let folder = Folder::build("gcc", "translation/missing.c", "-DREFUSED");
    assert_says(&profile(&folder, &[]).stderr, &["lodsb", "does not support", "in main"]);
}

#[test]
fn strings_count_lines_and_gathers_count_lanes() {
    let run = profile(&build("variable_accesses.c"), &[]);
    let counts = |name| ["instructions", "loads", "stores"].map(|metric| run.function(name)["self"][metric].clone());
    // Each `ret` is a load too.
    assert_eq!(counts("copy_up"), [2, 10 + 1, 11]);
    assert_eq!(counts("fill_down"), [4, 1, 10]);
    assert_eq!(counts("compare"), [2, 2 + 1, 0]);
    if is_x86_feature_detected!("avx2") {
        assert_eq!(counts("gather"), [4, 4 + 1, 0]);
    }
    if is_x86_feature_detected!("avx512f") {
        assert_eq!(counts("scatter"), [4, 1, 4]);
    }
}

#[test]
fn generated_code_has_the_names_that_its_perf_map_had_then() {
    let run = profile(&build("perf_map.c"), &[]);
    let names = ["JS:*first one", "named late", "replacement", "[code at 0x30000000]"];
    assert_eq!(names.map(|name| run.function(name)["self"]["instructions"].clone()), [201, 601, 801, 401 + 1001]);
}

#[test]
fn a_download_adds_names_and_changes_nothing_else() {
    let folder = build("undisturbed.c");
    add_library(&folder, "-DVERSION=1 -g -Wl,--build-id=0xabcdef -o whole.so");
    folder.tool("strip", "whole.so -o one.so");
    let server = Server::answering("200 OK", &fs::read(folder.path("whole.so")).unwrap());
    let cache = folder.path("cache");
    let without = profile(&folder, &[]);
    let with =
        profile(&folder, &[("DEBUGINFOD_URLS", &server.url), ("DEBUGINFOD_CACHE_PATH", cache.to_str().unwrap())]);
    assert!(server.requests().iter().any(|request| request.contains("/abcdef/")));
    assert_eq!(with.stdout, "version 1, child -1, signals 0, descriptor 3\n");
    assert_eq!(with.report["totals"], without.report["totals"]);
    assert_eq!([&without, &with].map(|run| run.report.to_string().contains("changing_code.c")), [false, true]);
}
