//! Which kernels reach the driver, what the report says, and what happens when a kernel cannot be rewritten.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::profiled::{Folder, assert_says};
use crate::tools::{WHYSLOW, build_cuda};
use crate::{LOG, TOOLKIT, awkward, built, handler, kernels_of, launcher, rewritten};

const HISTOGRAM: &str = "examples/gpu/histogram.cu";

fn histogram() -> (Vec<u8>, String) {
    let cubin = built::cubin(HISTOGRAM, &["-arch=sm_90", "-O2", "-lineinfo"]);
    let kernel = kernels_of(&cubin).remove(0);
    (cubin, kernel)
}

/// Its status and its messages.
fn run(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8_lossy(&output.stderr).into_owned())
}

/// The mock's lines, without the kernels' names: the module, the threads, the shared bytes and the kind of launch.
fn launched(folder: &Folder) -> Vec<String> {
    let lines = fs::read_to_string(folder.path(LOG)).unwrap();
    let without_name = |line: &str| {
        line.split(' ').enumerate().filter(|&(at, _)| at != 1).map(|(_, it)| it).collect::<Vec<_>>().join(" ")
    };
    lines.lines().map(without_name).collect()
}

fn reasons(report: &Value) -> Vec<&str> {
    report["gpu"]["uncounted"].as_array().unwrap().iter().map(|row| row["reason"].as_str().unwrap()).collect()
}

#[test]
fn every_way_to_load_and_launch_runs_the_rewritten_kernel() {
    let (cubin, kernel) = histogram();
    let other = |options: &[&str]| fs::read(build_cuda(HISTOGRAM, options)).unwrap();
    let cases = [
        ("file", cubin.clone(), ["1 256 0", "1 256 0"]),
        ("cooperative", cubin.clone(), ["1 256 0 cooperative", "1 256 0 cooperative"]),
        ("configured", cubin.clone(), ["1 256 70000 configured", "1 256 70000 configured"]),
        // What was loaded is gone after a reset.
        ("reset", cubin, ["1 256 0", "2 256 0"]),
        ("library", other(&["-fatbin", "-arch=sm_90a", "-Xfatbin=-compress-all"]), ["1 256 0", "1 256 0"]),
        ("data", other(&["-fatbin", "-arch=sm_80"]), ["1 256 0", "1 256 0"]),
        ("data", other(&["-ptx", "-arch=sm_90"]), ["1 256 0", "1 256 0"]),
    ];
    for (how, image, expected) in cases {
        let folder = Folder::new();
        let (status, said) =
            run(launcher(&folder, &handler(&folder, "empty"), how, &image, 256).args([&kernel, &kernel]));
        assert_eq!((status, launched(&folder)), (0, expected.map(str::to_owned).into()), "{how}: {said}");
        // All blocks of a cooperative launch must still fit, so it gets no more registers.
        assert_eq!(rewritten(&folder)[0].0.ends_with(".255.cubin"), how != "cooperative", "{how}");
    }
}

#[test]
fn launches_are_sampled_for_each_kernel() {
    let folder = Folder::new();
    let options = format!("{} --every 2 --skip 1 --count 3", handler(&folder, "empty"));
    let kernels = "stack stack stack stack pipeline pipeline stack stack".split(' ');
    assert_eq!(run(launcher(&folder, &options, "data", &awkward(), 32).args(kernels)).0, 0);
    let modules: String = launched(&folder).iter().map(|line| &line[..1]).collect();
    assert_eq!(modules, "01012000");
    assert_eq!(folder.report()["totals"]["launches"], 3);
}

#[test]
fn the_report_shows_machine_code_under_its_source() {
    let ((cubin, kernel), folder) = (histogram(), Folder::new());
    let (_, said) = run(launcher(&folder, "--study memory", "data", &cubin, 256).arg(kernel));
    assert_says(&said, &["level: SASS", "histogram.cu:13"]);
    assert_eq!(folder.report()["gpu"]["level"], "sass");
    let text = folder.tool(WHYSLOW, "report --annotate count_bytes");
    let lines: Vec<_> = text.lines().collect();
    let load = lines.iter().position(|line| line.contains("LDG.E.U8")).expect(&text);
    assert_says(
        lines[..load].iter().rfind(|line| line.contains("histogram.cu")).unwrap(),
        &["atomicAdd(&block_bins[bytes[i]]"],
    );
    // A branch names its target by the offset that stands in front of it.
    let target = lines.iter().find_map(|line| line.split_once("BRA 0x")).unwrap().1.trim();
    assert!(text.contains(&format!(" {target:0>4}  ")), "{text}");
}

#[test]
fn what_handlers_cannot_reach_is_listed() {
    let folder = Folder::new();
    run(launcher(&folder, "--study memory", "data", &awkward(), 32).args(["pipeline", "system_calls", "tensor"]));
    let report = folder.report();
    for reason in
        ["an asynchronous copy", "a matrix load or store", "the inside of a call to the driver or through a pointer"]
    {
        assert!(reasons(&report).contains(&reason), "{reason}: {:?}", reasons(&report));
    }
    let (forms, folder) = (built::forms(), Folder::new());
    run(launcher(&folder, &handler(&folder, "empty"), "data", &forms, 128).args(kernels_of(&forms)));
    assert!(reasons(&folder.report()).contains(&"an instruction of a whole warpgroup"), "{}", folder.report()["gpu"]);
}

#[test]
fn a_kernel_that_cannot_be_rewritten_runs_as_it_was() {
    let (cubin, kernel) = histogram();
    let folder = Folder::new();
    let (status, said) = run(launcher(&folder, "--study branches", "data", &cubin, 256).args(["absent", &kernel]));
    assert_eq!((status, launched(&folder)), (0, vec!["0 256 0".to_owned(), "1 256 0".to_owned()]));
    assert_says(&said, &["absent ran as it was, uncounted", "1 of 2 profiled"]);

    let older = built::cubin(HISTOGRAM, &["-arch=sm_80"]);
    let cases = [
        (&older[..], "", "sm_80 cannot be rewritten"),
        (&cubin, "MOCK_REFUSE", "could not launch it once it was rewritten"),
    ];
    for (image, variable, reason) in cases {
        let folder = Folder::new();
        let mut command = launcher(&folder, &handler(&folder, "empty"), "data", image, 256);
        let (status, said) = run(command.arg(&kernel).envs((!variable.is_empty()).then_some((variable, "1"))));
        assert_eq!((status, launched(&folder)), (125, vec!["0 256 0".to_owned()]), "{said}");
        assert_says(&said, &["could be rewritten", "--level ptx", reason]);
    }
}

#[test]
fn options_that_do_not_go_together_are_refused() {
    for (options, status, phrase) in [
        ("--level sass --on cpu", 2, "never run on the CPU"),
        ("--level sass --keep-ptx here", 2, "--keep-sass"),
        ("--level ptx --keep-sass here", 2, "--level sass"),
        ("--every 0", 2, "--every"),
    ] {
        let folder = Folder::new();
        let (found, said) =
            run(folder.whyslow(&format!("gpu --study memory {options} -- true")).env("CUDA_HOME", &*TOOLKIT));
        assert_eq!(found, status, "{said}");
        assert_says(&said, &[phrase]);
    }
}

#[test]
fn a_handler_that_machine_code_cannot_hold_is_named() {
    let (cubin, kernel) = histogram();
    for (body, reason) in
        [("printf(\"%u\", site.id());", "calls a function"), ("n.add(site.address() / site.thread());", "divides")]
    {
        let folder = Folder::new();
        let text = format!(
            "#include <whyslow.cuh>\nWHYSLOW_COUNTER(n, \"\");\nWHYSLOW_HANDLER(h, \"before memory\") {{ {body} }}"
        );
        fs::write(folder.path("mine.cu"), text).unwrap();
        let (status, said) = run(launcher(&folder, "--handler mine.cu", "data", &cubin, 256).arg(&kernel));
        // The launcher uses no runtime, so the PTX level sees nothing.
        assert_eq!((status, launched(&folder)), (125, vec!["0 256 0".to_owned()]), "{said}");
        assert_says(&said, &[reason]);
    }
}
