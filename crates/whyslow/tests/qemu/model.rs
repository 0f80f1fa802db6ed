//! The same bare-metal program costs the same as under `whyslow run`.

use std::collections::BTreeMap;

use crate::Qemu;
use crate::profiled::{BARE_GCC, Folder, Run, source};
use crate::tools::{repository, succeed};

const WINDOW: &str = "--start func:main --stop func:_exit";

/// The profiles by `run` and by each QEMU.
fn profiles(program: &str, machine: &str, flags: &str, target: &str) -> (Run, [Run; 2]) {
    let (folder, sources) = (Folder::new(), repository().join("bench/programs"));
    let support = sources.join("support");
    let mut compile =
        folder.command(BARE_GCC, &format!("--specs=picolibc.specs -misa-spec=2.2 -mcmodel=medany {flags}"));
    compile.args(["-O2", "-nostartfiles", "-o", "program", "-I"]).arg(&support).arg("-T").arg(support.join("link.ld"));
    succeed(compile.arg(source("system/spike.S")).arg(sources.join(program)));
    let options = format!("{machine} {WINDOW}");
    let board = "-M spike -bios none -kernel program -display none";
    let emulated = Qemu::BOTH.map(|qemu| qemu.profile(&folder, &format!("{options} --elf program"), target, board));
    (folder.profile_once(&format!("--detail fast {options} program")), emulated)
}

/// `run` folds a recursive call into the earlier frame of its function.
fn without_recursion(run: &Run) -> BTreeMap<String, u64> {
    let mut stacks = BTreeMap::new();
    for (stack, count) in &run.stacks {
        let mut frames = Vec::new();
        for frame in stack.split(';') {
            frames.truncate(frames.iter().position(|&earlier| earlier == frame).unwrap_or(frames.len()));
            frames.push(frame);
        }
        *stacks.entry(frames.join(";")).or_default() += count;
    }
    stacks
}

fn check(program: &str, machine: &str, flags: &str, target: &str) {
    let (direct, emulated) = profiles(program, machine, flags, target);
    for run in emulated {
        assert_eq!((run.status, &without_recursion(&run)), (0, &direct.stacks), "{}", run.stderr);
        for metric in ["instructions", "loads", "stores", "branches"] {
            assert_eq!(run.total(metric), direct.total(metric), "{metric}");
        }
        for metric in direct.report["totals"].as_object().unwrap().keys() {
            let (found, expected) = (run.total(metric), direct.total(metric));
            assert!(found.abs_diff(expected) <= 20 + expected / 100, "{metric}: {found}, not {expected}");
        }
    }
}

const RV64: &str = "-march=rv64imafdc -mabi=lp64d";

#[test]
fn data_misses_on_rocket() {
    check("pointer_chase.c", "", RV64, "riscv64");
}

#[test]
fn mispredictions_on_rocket_with_another_cache() {
    check("interpreter.c", "--set l1i.size=4K", RV64, "riscv64");
}

#[test]
fn dual_issue_on_u74() {
    check("sort.c", "-m u74", RV64, "riscv64");
}

#[test]
fn rv32_on_ibex() {
    check("recursion.c", "", "-march=rv32im -mabi=ilp32", "riscv32");
}
