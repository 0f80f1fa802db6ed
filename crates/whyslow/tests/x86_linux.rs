//! The self-checking Linux programs, built for x86-64. The host's own kernel checks the programs.
#![cfg(target_arch = "x86_64")]

mod profiled;
mod tools;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use profiled::{Folder, Run, assert_says};

const OWN_FAILURE: i32 = 125;

fn build(name: &str, flags: &str) -> Folder {
    Folder::build(if name.ends_with(".cc") { "g++" } else { "gcc" }, &format!("linux/{name}"), flags)
}

fn check(name: &str, flags: &str) -> Run {
    let folder = build(name, flags);
    let (native, run) = (folder.command("./program", "").output().unwrap(), folder.profile_once("./program"));
    assert_eq!(String::from_utf8_lossy(&native.stderr), "");
    run.assert_ends(native.status.code().unwrap(), &[]);
    assert_eq!(run.stdout.as_bytes(), native.stdout);
    assert!(!run.stderr.contains("ENOSYS"), "{}", run.stderr);
    run
}

macro_rules! checked_programs {
    ($($name:ident),*) => {
        $(#[test]
        fn $name() {
            check(concat!(stringify!($name), ".c"), "");
        })*
    };
}

checked_programs!(bad_pointers, blocking, changing_code, faults, files, interrupted_calls, ipc, legacy_calls);
checked_programs!(less_common_calls, mappings, own_proc, readiness, signal_masks, sockets, stack_overflow);
checked_programs!(identities, old_processors, thread_endings, timers, waiting_corners);

#[test]
fn a_timerfd_that_exec_closes_stops_firing() {
    let run = build("identities.c", "").profile_once("./program exec-with-timer");
    run.assert_ends(0, &[]);
    assert_eq!(run.report["run"]["repeatable"], true, "{}", run.stderr);
}

#[test]
fn static_dynamic_and_position_independent_programs_start() {
    for flags in ["-static", "-static-pie", "-no-pie", "-pie"] {
        check("startup.c", flags);
    }
}

#[test]
fn cpp_runs_with_its_shared_libraries() {
    check("library.cc", "");
}

#[test]
fn signal_frames_are_the_kernels() {
    check("signal_frame.c", if is_x86_feature_detected!("avx512f") { "-DAVX_512" } else { "" });
}

#[test]
fn an_alternate_stack_may_lie_above_its_threads_stack() {
    let run = check("alternate_stack_above.c", "");
    for name in ["in_handler", "afterwards"] {
        assert_eq!(run.function(name)["calls"], 50);
    }
    for leaf in ["afterwards", "in_handler", "__restore_rt"] {
        for stack in run.stacks.keys().filter(|stack| stack.ends_with(leaf)) {
            assert!(stack.contains(";worker;") && stack.contains(";handler;") == (leaf == "in_handler"), "{stack}");
        }
    }
}

#[test]
fn every_thread_child_and_executed_program_is_profiled() {
    assert_eq!(check("threads.c", "").function("work")["calls"], 4);
    assert_eq!(check("fork.c", "").report["run"]["processes"], 4);
    assert_eq!(check("exec.c", "").function("child_work")["calls"], 4);
    assert!(!check("host_programs.c", "").stderr.contains("without being profiled"));
}

#[track_caller]
fn assert_refused(folder: &Folder, program: &str, phrases: &[&str]) {
    let output = folder.whyslow(&format!("run {program}")).output().unwrap();
    assert_eq!(output.status.code(), Some(OWN_FAILURE));
    assert_says(&String::from_utf8_lossy(&output.stderr), phrases);
    assert!(output.stdout.is_empty() && !folder.has_profile());
}

/// Whether or not the host can run `program`, a child's attempt ends as it does without whyslow.
#[track_caller]
fn assert_child_runs_natively(folder: &Folder, reason: &str) {
    let native = folder.command("timeout", "600 ./program").output().unwrap();
    let run = folder.profile_once("timeout 600 ./program");
    run.assert_ends(native.status.code().unwrap(), &["program is", reason, "without being profiled"]);
    assert_eq!(run.stdout.as_bytes(), native.stdout);
}

#[test]
fn a_32_bit_program() {
    let folder = Folder::new();
    fs::write(folder.path("exit.s"), ".globl _start; _start: mov $1, %eax; mov $5, %ebx; int $0x80\n").unwrap();
    folder.tool("gcc", "-mx32 -nostdlib -static exit.s -o program");
    assert_refused(&folder, "./program", &["32-bit", "rebuild it for x86-64"]);
    folder.tool("gcc", "-m32 -nostdlib -static exit.s -o program");
    assert_refused(&folder, "./program", &["32-bit", "rebuild it for x86-64"]);
    if folder.command("./program", "").status().is_ok_and(|status| status.code() == Some(5)) {
        assert_child_runs_natively(&folder, "a 32-bit program");
    }
}

#[test]
fn a_set_uid_or_set_gid_program() {
    for (mode, what) in [(0o4700, "a set-uid program"), (0o2710, "a set-gid program")] {
        let folder = build("startup.c", "");
        fs::set_permissions(folder.path("program"), fs::Permissions::from_mode(mode)).unwrap();
        assert_refused(&folder, "./program", &[what, "a plain copy"]);
        assert_child_runs_natively(&folder, what);
    }
}

#[test]
fn a_program_that_uses_ptrace() {
    let folder = build("traces.c", "");
    for command in ["./program", "timeout 600 ./program"] {
        folder.profile_once(command).assert_ends(3, &["program uses ptrace", "not the profile of a normal run"]);
    }
}

#[test]
fn a_program_that_needs_more_addresses() {
    build("large_reservation.c", "").profile_once("./program").assert_ends(3, &["mmap failed", "256 GiB"]);
}

#[test]
fn a_missing_program_interpreter_or_loader() {
    let folder = build("startup.c", "-Wl,--dynamic-linker=/lib/ld-elsewhere.so.1");
    assert_refused(&folder, "./program", &["/lib/ld-elsewhere.so.1", "--sysroot"]);
    assert_refused(&folder, "no-such-program", &["no-such-program is not on PATH"]);
    for (line, problem) in
        [("#!/bin/absent -x", "/bin/absent, which does not"), ("#! ", "no interp"), ("#!script", "more scripts")]
    {
        fs::write(folder.path("script"), line).unwrap();
        assert_refused(&folder, "./script", &["#! line", problem]);
    }
}
