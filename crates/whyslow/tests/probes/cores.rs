//! The examples, on real cores. `bench/probes.py` adds Rocket, which is slow to build.

use serde_json::Value;

use crate::profiled::{BARE_GCC, Folder, source};
use crate::tools::{WHYSLOW, repository, succeed, text_of};
use crate::{own, trace};

const READS_MCYCLE: &str = "insn:0xb0002073/0xfffff07f";

/// Runs a core's example, checks that the probes are out of band, and returns the testbench's own counts.
fn run_example(core: &str) -> (Folder, Value) {
    let folder = Folder::new();
    let script = |name: &str| folder.command(repository().join(name).to_str().unwrap(), core);
    let probed = text_of(script("examples/rtl/run").env("WHYSLOW", WHYSLOW));
    let plain = text_of(&mut script("bench/rtl/build"));
    assert_eq!(folder.tool(plain.trim_end(), "program.elf"), probed);

    let counts: Value = serde_json::from_str(&probed).unwrap();
    let window =
        trace(&folder, &format!("--elf program.elf --start {READS_MCYCLE} --stop {READS_MCYCLE} probe-0.trace"));
    assert_eq!(window.total("cycles"), counts["status"], "the program exits with what mcycle counted");
    (folder, counts)
}

#[test]
fn vexriscv_has_its_misses_and_redirects_in_the_functions_that_cause_them() {
    let (folder, counts) = run_example("vexriscv");
    let run = trace(&folder, "--elf program.elf --counters probe-0.csv probe-0.trace");
    assert_eq!(run.total("l1d_misses"), counts["l1d_misses"]);
    // Each of 8,000 loads reads a new line, and half of 8,000 tosses go against a static prediction.
    assert_eq!(own(&run, "stride", "l1d_misses"), 8000);
    assert!((3800..4200).contains(&own(&run, "guess", "branch_misses")));
    assert_eq!(own(&run, "divide", "l1d_misses"), 0);
}

#[test]
fn ibex_waits_for_its_divider_only_where_it_divides() {
    let (folder, _) = run_example("ibex");
    let run = trace(&folder, "--elf program.elf probe-0.trace");
    // A division stalls for 36 cycles, a load for one, and a loop of 8,000 turns branches back 7,999 times.
    assert_eq!(own(&run, "divide", "arithmetic_waits"), 1997 * 36);
    assert_eq!(["memory_waits", "taken_branches"].map(|event| own(&run, "stride", event)), [8000, 7999]);
}

#[test]
fn ibex_has_the_worst_cases_that_the_model_gives() {
    let (folder, _) = run_example("ibex");
    let flags = "-misa-spec=2.2 -march=rv32im -mabi=ilp32 -g -nostdlib -Wl,--no-relax,--nmagic,-Ttext=0x80000000";
    succeed(folder.command(BARE_GCC, &format!("{flags} -o program")).arg(source("firmware/paper.S")));
    let mut build = folder.command(repository().join("bench/rtl/build").to_str().unwrap(), "ibex");
    folder.tool(text_of(build.arg(repository().join("target/rtl/ibex-probes"))).trim_end(), "program");

    let timed = "--worst count_down,request,critical,nest,leave_by_tail";
    let runs = [
        trace(&folder, &format!("--elf program {timed} probe-0.trace")),
        folder.profile(&format!("{timed} ./program")),
    ];
    for (kind, rows, slack) in [("functions", 5, 2), ("interrupts", 1, 0), ("masked", 2, 0)] {
        let [rtl, model] = runs.each_ref().map(|run| run.report["worst_cases"][kind].as_array().unwrap());
        assert_eq!([rtl.len(), model.len()], [rows; 2], "{rtl:#?}");
        for (rtl, model) in rtl.iter().zip(model) {
            assert_eq!(
                ["name", "count", "preempted"].map(|key| &rtl[key]),
                ["name", "count", "preempted"].map(|key| &model[key])
            );
            for key in ["min", "median", "p99", "max"] {
                assert!(rtl[key].as_u64().unwrap().abs_diff(model[key].as_u64().unwrap()) <= slack, "{rtl}\n{model}");
            }
        }
    }
}
