//! The CPU executor on what nvcc compiles. `crates/simt/tests` has its tests on handwritten PTX.

use std::fs;
use std::process::Command;

use crate::profiled::source;
use crate::tools::text_of;
use crate::{Study, build, library, on_cpu};

#[test]
fn the_device_computes_what_the_host_does() {
    // With `-G` nothing is inlined, and every address is generic.
    for option in ["-lineinfo", "-G"] {
        let options = ["-arch=compute_90", "-std=c++17", "-Xcompiler=-frounding-math", option];
        let program = crate::build_cuda(&format!("{}/twins.cu", crate::PROGRAMS), &options);
        assert_eq!(text_of(Command::new(&program).env("LD_PRELOAD", library("cuda_shim"))), "correct\n");
        on_cpu(program, &[]).correct();
    }
}

#[test]
fn kernels_print_allocate_and_wait_for_the_grid() {
    let outcome = on_cpu(build("services.cu", &[]), &[]).correct();
    let lines: Vec<&str> = outcome.stdout.lines().collect();
    assert_eq!(lines, [lines[1], lines[1], "correct"]);
}

#[test]
fn counts_repeat_on_any_number_of_cores() {
    let bfs = crate::build_cuda("examples/gpu/bfs.cu", &["-arch=sm_90", "-lineinfo"]);
    let allowed = fs::read_to_string("/proc/self/status").unwrap();
    let core = allowed.split("Cpus_allowed_list:").nth(1).unwrap().trim().split(['-', ',', '\n']).next().unwrap();
    let arguments = ["--cpu-list", core, bfs.to_str().unwrap(), "200000"];
    let one = Study::new("--study memory --on cpu", "taskset", &arguments).run().correct();
    let all = Study::new("--study memory --on cpu", &bfs, &["200000"]).run().correct();
    assert_eq!(one.totals(), all.totals());
}

/// The place of a comment in mistakes.cu.
fn line(comment: &str) -> String {
    let text = fs::read_to_string(source("cuda/mistakes.cu")).unwrap();
    format!("mistakes.cu:{}", 1 + text.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap())
}

#[test]
fn a_kernel_s_mistake_is_reported_with_its_thread_and_line() {
    let overrun = ["offset 400 of an allocation of 400 bytes", "kernel clear_all<1>", "(1,0,0), thread (36,0,0); at"];
    let lines = ["overrun", "caller"].map(line);
    let cases: [(&str, &str, &[&str]); 3] = [
        ("overrun", "cudaErrorIllegalAddress", &[&overrun[..], &[&lines[0], &lines[1]]].concat()),
        ("barrier", "cudaErrorLaunchTimeout", &["deadlock", "kernel wait_apart", "thread (0,0,0)", &line("barrier")]),
        ("assert", "cudaErrorAssert", &["`threadIdx.x < limit` failed", "thread (40,0,0)"]),
    ];
    for (scene, error, phrases) in cases {
        for study in ["branches", "memory"] {
            let outcome = Study::new(&format!("--study {study} --on cpu"), build("mistakes.cu", &[]), &[scene]).run();
            assert_eq!(outcome.says(phrases).stdout.trim_end(), error);
        }
    }
}

#[test]
fn an_unsupported_instruction_is_named() {
    let phrases = ["mma.sync.aligned", "kernel use_tensor_cores", &line("tensor"), "--on device"];
    on_cpu(build("mistakes.cu", &[]), &["tensor"]).refused(&phrases);
}
