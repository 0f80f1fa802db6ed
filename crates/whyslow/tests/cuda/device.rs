//! The device's back end, over mocks of the driver and the runtime (`programs/cuda/mock`). They show that the shim calls
//! the driver as cuda.h declares it, and keeps a program's state intact. They show nothing about a real GPU.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::profiled::source;
use crate::tools::{build_cuda, command_in, cuda_toolkit, succeed};
use crate::{Outcome, PROGRAMS, Study, build, launches, library, one_add};

/// The folder of libcuda.so.1 and libcudart.so.13.
static MOCKS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("mock-cuda");
    fs::create_dir_all(&folder).unwrap();
    let compile = |file: &str, name: &str, below: PathBuf| {
        let options =
            ["-std=c++17", "-O1", "-falign-functions=16", "-fPIC", "-shared", "-Wl,--default-symver", "-o", name];
        let mut compiler = command_in(&folder, "g++", options);
        compiler.arg(format!("-Wl,-soname,{name}")).arg("-I").arg(cuda_toolkit().join("include"));
        succeed(compiler.arg(source(&format!("cuda/mock/{file}"))).arg(below));
    };
    compile("driver.cpp", "libcuda.so.1", library("mock_gpu"));
    compile("runtime.cpp", "libcudart.so.13", folder.join("libcuda.so.1"));
    folder
});

pub fn on_mock(options: &str, scene: &str) -> Study {
    let mut study = Study::new(options, launches(), &[scene]);
    study.command.env("LD_LIBRARY_PATH", &*MOCKS).env("MOCK_LOG", "log");
    study
}

/// Each launch that reached the driver: whether it was the program's `own` code or loaded `ptx`, and its attributes.
fn launched(outcome: &Outcome) -> Vec<String> {
    let without_name = |line: &str| {
        line.split(' ').enumerate().filter(|&(i, _)| i != 1).map(|(_, word)| word).collect::<Vec<_>>().join(" ")
    };
    fs::read_to_string(outcome.folder.path("log")).unwrap().lines().map(without_name).collect()
}

#[test]
fn counts_equal_the_stand_in_s() {
    let scenes = ["variables", "forms", "threads", "reset", "fork", "exit"].map(|scene| ("branches", scene));
    for (study, scene) in [&scenes[..], &[("memory", "forms"), ("values", "forms")]].concat() {
        // With a driver, the device is the default.
        let device = on_mock(&format!("--study {study}"), scene).run().correct().says(&["Mock GPU (sm_90)"]);
        let cpu = on_mock(&format!("--study {study} --on cpu"), scene).run().correct();
        assert!(!cpu.folder.path("log").exists());
        assert_eq!(device.totals(), cpu.totals(), "{study}, {scene}");
    }
}

#[test]
fn variables_stay_one_copy_when_only_some_launches_are_replaced() {
    let outcome = on_mock("--study memory --skip 2 --count 2", "variables").run().correct();
    assert_eq!(launched(&outcome), ["own", "own", "ptx", "ptx", "own", "own"]);
    let outcome = on_mock("--study memory --kernel mix", "variables").run().correct();
    assert_eq!(launched(&outcome), ["ptx", "own", "ptx", "own", "ptx", "own"]);
}

#[test]
fn a_replaced_launch_keeps_its_stream_and_attributes() {
    let outcome = on_mock("--study branches", "forms").run().correct();
    assert_eq!(launched(&outcome), ["ptx", "ptx", "ptx per-thread", "ptx cooperative", "ptx priority -1", "ptx"]);
}

#[test]
fn ptxas_accepts_what_the_driver_is_given() {
    // The second module of `forms` is the one that is squeezed for a block of 1,024 threads.
    for (study, modules) in [("branches", 2), ("time", 1)] {
        let outcome = on_mock(&format!("--study {study}"), "forms").run().correct();
        for index in 0..modules {
            let ptxas = cuda_toolkit().join("bin/ptxas");
            succeed(&mut outcome.folder.command(ptxas.to_str().unwrap(), &format!("-arch=sm_90 log.{index}.ptx")));
        }
    }
}

#[test]
fn time_is_taken_around_the_program_s_own_kernel() {
    let outcome = on_mock("--study time", "reset").run().correct();
    assert_eq!(launched(&outcome), ["ptx", "own", "ptx", "own"]);
    // The mock takes a nanosecond for each thread, and the delay's one thread is not included.
    assert_eq!(outcome.totals()["time"], 64);
}

#[test]
fn captured_launches_are_left_alone_and_reported() {
    let outcome = on_mock("--study branches", "capture").run().correct().says(&["graph", "not counted"]);
    assert_eq!(launched(&outcome), ["ptx", "own per-thread", "ptx"]);
    assert_eq!(outcome.instructions(), 2 * one_add());
}

#[test]
fn a_failed_kernel_stays_the_program_s_error() {
    for options in ["--study branches", "--study branches --kernel add", "--study time"] {
        on_mock(options, "fault").run().correct().says(&["a kernel failed on the device", "illegal address"]);
    }
}

#[test]
fn the_driver_s_complaint_about_ptx_is_passed_on() {
    let mut study = on_mock("--study branches", "fork");
    study.command.env("MOCK_OLD_COMPILER", "1");
    study.run().refused(&["Unsupported .version", "a driver as new as"]);
}

#[test]
fn the_real_runtime_still_answers_through_its_moved_code() {
    // It accepts no mock driver, so every call fails. They must fail as they do without the shim.
    let shared = cuda_toolkit().join("lib");
    for (program, scene) in [(build("launches.cu", &[]), "forms"), (launches(), "forms"), (launches(), "reset")] {
        let mut command = Command::new(program);
        command.arg(scene).env("LD_LIBRARY_PATH", &shared).env("CUDA_VISIBLE_DEVICES", "");
        let plain = command.output().unwrap();
        assert_eq!(plain.status.code(), Some(1));
        let watched = command.env("LD_PRELOAD", library("cuda_shim")).env("WHYSLOW_GPU_ON", "device").output().unwrap();
        assert_eq!(watched, plain);
    }
}

#[test]
fn the_sass_level_falls_back_to_ptx_and_says_why() {
    for (major, reason) in [("10", "sm_100 cannot be rewritten"), ("9", "older than CUDA 12.5")] {
        let mut study = on_mock("--study branches --level sass", "reset");
        study.command.env("MOCK_MAJOR", major);
        let outcome = study.run().correct().says(&["PTX was instrumented in place of machine code", reason]);
        assert_eq!(outcome.folder.report()["gpu"]["level"], "ptx");
    }
}

#[test]
fn another_architecture_without_ptx_is_refused_by_name() {
    let program = build_cuda(&format!("{PROGRAMS}/library.cu"), &["-gencode=arch=compute_90,code=sm_90"]);
    let mut study = Study::new("--study branches --level sass", program, &[]);
    study.command.env("LD_LIBRARY_PATH", &*MOCKS).env("MOCK_MAJOR", "10");
    study.run().refused(&["sm_100", "no PTX"]);
}
