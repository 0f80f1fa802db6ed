//! What people who design cores ask of `run`: stitched samples, saved windows, and what a larger window hides.

mod profiled;
mod tools;

use profiled::{Folder, LINUX_GCC, assert_says};
use serde_json::Value;
use tools::WHYSLOW;

/// A folder with the program for each instruction set, and an out-of-order machine for it.
fn programs() -> impl Iterator<Item = (Folder, &'static str)> {
    let compilers = [(LINUX_GCC, "boom")].into_iter().chain(cfg!(target_arch = "x86_64").then_some(("gcc", "skylake")));
    compilers.map(|(compiler, machine)| (Folder::build(compiler, "hardware/chains.c", "-static"), machine))
}

fn explain(folder: &Folder, options: &str, mode: &str) -> Value {
    folder.tool(WHYSLOW, &format!("run --clean-env {options} ./program {mode}"));
    serde_json::from_str(&folder.tool(WHYSLOW, "explain --json")).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn stitching_is_scored_and_changes_nothing_else() {
    for (folder, machine) in programs() {
        for machine in [machine].into_iter().chain((machine == "boom").then_some("rocket")) {
            let plain = explain(&folder, &format!("-m {machine} --start func:main"), "branches");
            let mut found = explain(&folder, &format!("-m {machine} --start func:main --stitch"), "branches");
            let score = found.as_object_mut().unwrap().remove("stitching").unwrap();
            assert_eq!((&found["cycles"], &found["cost_of_sets"]), (&plain["cycles"], &plain["cost_of_sets"]));
            assert!(plain.get("stitching").is_none());

            let instructions = number(&score["instructions"]);
            assert!(instructions > 0.9 * number(&found["sampling"]["instructions"]), "{machine}: {score}");
            assert!(number(&score["unsampled"]) < 0.02 * instructions, "{machine}: {score}");
            assert!(number(&score["error"]["bmisp"]).abs() < 0.1, "{machine}: {score}");
            assert!((number(&score["stitched"]["cycles"]) / number(&plain["cycles"]) - 1.0).abs() < 0.1, "{score}");
            assert_says(&folder.tool(WHYSLOW, "explain"), &["sampling hardware", "mean of the costs", "rejected"]);

            let both = &explain(&folder, &format!("-m {machine} --start func:main --stitch"), "fork")["stitching"];
            assert!((number(&both["instructions"]) / instructions - 2.0).abs() < 0.1, "{machine}: {both}");
        }
    }
}

#[test]
fn saved_windows_hold_every_instruction_of_a_short_run() {
    for (folder, machine) in programs() {
        let found = explain(&folder, &format!("-m {machine} --save-windows saved"), "branches");
        let (mut lengths, mut instructions) = (Vec::new(), 0);
        for line in std::fs::read_to_string(folder.path("saved")).unwrap().lines() {
            match line.split_once(' ') {
                Some(("block", ops)) => {
                    lengths.push(ops.split(' ').skip(1).filter(|op| op.split(',').nth(1) != Some("0")).count())
                }
                Some(("run", rest)) => {
                    instructions += lengths[rest.split(',').next().unwrap().parse::<usize>().unwrap()]
                }
                _ => assert_eq!(line, "gap"),
            }
        }
        assert_eq!(found["sampling"]["instructions"], instructions);
    }
}

#[test]
fn mistakes_are_explained() {
    let folder = Folder::build(LINUX_GCC, "hardware/chains.c", "-static");
    for (options, status, phrase) in [
        ("--stitch --detail fast", 125, "--stitch needs the dependence graph; leave out --detail fast"),
        ("--stitch --ideal dmiss", 2, "cannot be used with"),
        ("--stitch-length 2000", 2, "--stitch"),
        ("--stitch --stitch-period 0", 2, "0 is not in 1.."),
        ("--save-windows nowhere/saved", 125, "choose another file with --save-windows"),
        ("--save-windows program", 125, "that is the program itself"),
        ("--save-windows /dev/full", 0, "/dev/full lacks some windows"),
    ] {
        let output = folder.whyslow(&format!("run {options} ./program")).output().unwrap();
        assert_says(&String::from_utf8_lossy(&output.stderr), &[phrase]);
        assert_eq!(output.status.code(), Some(status), "{options}");
    }
    explain(&folder, "--stitch --stitch-length 65536 --stop func:main", "");
    assert_says(&folder.tool(WHYSLOW, "explain"), &["too short for a signature sample"]);
}

#[test]
fn a_larger_window_hides_a_slower_cache_and_a_slower_wake_up() {
    for (folder, machine) in programs() {
        for (mode, slow, category) in
            [("loads", "ops.load.latency=7", "dl1"), ("additions", "out_of_order.wake_up=2", "shalu")]
        {
            let run = |window: u32, more: &str| {
                let size = format!("--set out_of_order.window={window} --set out_of_order.load_queue={window}");
                explain(&folder, &format!("-m {machine} --start func:main {size} {more}"), mode)
            };
            let [[plain, slowed], [large, large_slowed]] =
                [32, 256].map(|window| [run(window, ""), run(window, &format!("--set {slow}"))]);
            let harm = number(&slowed["cycles"]) - number(&plain["cycles"]);
            assert!(harm > 0.2 * number(&plain["cycles"]), "{machine}: {slow} adds {harm}");
            let left = number(&large_slowed["cycles"]) - number(&large["cycles"]);
            assert!(left < 0.3 * harm, "{machine}: {slow} adds {harm}, and {left} with a large window");
            let interaction = number(&slowed["icost"][format!("{category}+win")]);
            assert!(interaction < -0.5 * number(&slowed["cost"][category]), "{machine}: {category}, {interaction}");
        }
    }
}
