//! QEMU's log gives nothing but PCs. `whyslow run` executes the same program, and sees its stack pointer too.

use std::collections::BTreeMap;
use std::fs;

use crate::profiled::{BARE_GCC, Folder, LINUX_GCC, Run, source};
use crate::stepped::{LOG, record, record_system};
use crate::tools::succeed;
use crate::trace;

const LIBRARIES: &str = "/usr/riscv64-linux-gnu";

/// A folder with a program of `programs/stacks`, and its trace.
pub fn traced(name: &str, flags: &str) -> Folder {
    let compiler = if name.ends_with(".cpp") { "riscv64-linux-gnu-g++" } else { LINUX_GCC };
    let folder = Folder::build(compiler, &format!("stacks/{name}"), flags);
    let mut qemu = folder.command("qemu-riscv64", &format!("-L {LIBRARIES} {LOG} ./program"));
    assert_eq!(record(&folder, qemu.env("QEMU_SINGLESTEP", "1").env("QEMU_ONE_INSN_PER_TB", "1"), None), Some(0));
    folder
}

/// The stacks that end in `mark`, as `run` shows them: recursion is folded, and a handler has no frame beneath it.
fn marks(run: &Run) -> BTreeMap<String, u64> {
    let mut marks = BTreeMap::new();
    for (stack, count) in run.stacks.iter().filter(|(stack, _)| stack.ends_with(";mark")) {
        let mut frames = Vec::new();
        for frame in stack.split(';').filter(|frame| !frame.starts_with("[trap") && *frame != "[signal]") {
            frames.truncate(frames.iter().position(|&earlier| earlier == frame).unwrap_or(frames.len()));
            frames.push(frame);
        }
        *marks.entry(frames.join(";")).or_default() += count;
    }
    assert!(!marks.is_empty(), "{:#?}", run.stacks);
    marks
}

fn check(name: &str, flags: &str, libraries: &[&str]) -> Run {
    let folder = traced(name, flags);
    let libraries: String = libraries.iter().map(|name| format!("{LIBRARIES}/lib/{name} ")).collect();
    let (found, expected) =
        (trace(&folder, &format!("--elf program {libraries} trace")), folder.profile_once("./program"));
    let (found_marks, expected_marks) = (marks(&found), marks(&expected));
    assert!(found_marks == expected_marks, "{name} {flags}: {found_marks:#?}, not {expected_marks:#?}");
    assert_eq!(found.function("mark")["calls"], expected.function("mark")["calls"], "{name} {flags}");
    assert!(!found.stderr.contains("arning") && !found.stderr.contains("Gaps"), "{name} {flags}: {}", found.stderr);
    found
}

fn check_each_linking(name: &str) {
    check(name, "-g -static", &[]);
    check(name, "-g -static -msave-restore", &[]);
    check(name, "-g -pie", &["ld-linux-riscv64-lp64d.so.1", "libc.so.6", "libstdc++.so.6", "libgcc_s.so.1"]);
}

#[test]
fn recursion() {
    check_each_linking("recursion.c");
}

#[test]
fn tail_calls() {
    check("tail_calls.c", "-g -static", &[]);
}

#[test]
fn library_calls_and_callbacks() {
    check_each_linking("library.c");
}

#[test]
fn cpp_exceptions() {
    check("exceptions.cpp", "-g -static", &[]);
}

#[test]
fn longjmp() {
    check("longjmp.c", "-g -static", &[]);
}

#[test]
fn signals() {
    check("signals.c", "-g -static", &[]);
}

#[test]
fn swapcontext() {
    check("coroutines.c", "-g -static", &[]);
}

#[test]
fn inlined_frames_and_lines_from_dwarf_4_and_5() {
    let text = fs::read_to_string(source("stacks/inlining.c")).unwrap();
    let line = text.lines().position(|line| line.contains("void inner")).unwrap() + 1;
    for version in [4, 5] {
        let run = check("inlining.c", &format!("-static -gdwarf-{version}"), &[]);
        assert_eq!(run.rows("lines").find(|row| row["function"] == "inner").unwrap()["line"], line);
    }
}

#[test]
fn tasks_that_a_timer_preempts_keep_their_stacks() {
    for (target, flags) in
        [("riscv32", "-march=rv32imac_zicsr -mabi=ilp32"), ("riscv64", "-march=rv64imac_zicsr -mabi=lp64")]
    {
        let in_ram = "-ffreestanding -nostdlib -mcmodel=medany -Wl,--no-relax,-Ttext=0x80000000";
        let folder = Folder::build(BARE_GCC, "board/tasks.c", &format!("{flags} {in_ram}"));
        let board = "-M virt -bios none -device loader,file=program,cpu-num=0 -icount shift=7";
        // This board has no `tohost` to end the run.
        record_system(&folder, target, board, Some(folder.address_of("finish")));
        let run = trace(&folder, "--elf program trace");
        assert_eq!(marks(&run), marks(&folder.profile_once("--set board.cycles_per_tick=1 ./program")));
    }
}

#[test]
fn firmware_a_kernel_and_two_tasks() {
    let folder = Folder::new();
    succeed(&mut folder.command(source("system/build").to_str().unwrap(), "riscv ."));
    let board = "-M virt -bios firmware.elf -device loader,file=kernel.elf -device loader,file=user.elf";
    assert_eq!(record_system(&folder, "riscv64", &format!("{board} -icount shift=0,sleep=off"), None), Some(33));
    let run = trace(&folder, "--elf firmware.elf kernel.elf user.elf trace");
    let under = |callers: &str, leaf: &str| -> u64 {
        let is_wanted = |stack: &str| stack.starts_with(callers) && stack.ends_with(leaf);
        run.stacks.iter().filter(|(stack, _)| is_wanted(stack)).map(|(_, count)| count).sum()
    };
    // As in `user.c`: 40 rounds of two instructions a lap.
    let spins = ["compute", "allocate"].map(|task| under(&format!("user_main;{task};work;spin"), ";spin"));
    // While both wait in `spin`, no PC says which of them resumes.
    let doubtful = under("[ambiguous task];", ";spin");
    assert!(spins[0] <= 40 * 60_001 && spins[1] <= 40 * 20_001, "{:#?}", run.stacks);
    assert_eq!(spins[0] + spins[1] + doubtful, 40 * 80_002, "{:#?}", run.stacks);
    assert!(doubtful < spins[0] + spins[1], "{:#?}", run.stacks);
    assert_eq!(under("user_main;allocate;touch;[trap];kernel_trap;", ";map_heap_page"), under("", ";map_heap_page"));
    assert_eq!(under("kernel_start;kernel_main;schedule;", ";choose"), under("", ";choose"));
    assert!(under("user_main;", ";start_timer;call_firmware;[trap: system call];firmware_trap;serve_call") > 0);
}
