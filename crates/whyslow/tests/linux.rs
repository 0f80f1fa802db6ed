//! Linux programs, each of which checks one behaviour of the system itself. QEMU checks the programs.

mod profiled;
mod tools;

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use profiled::{Folder, LINUX_GCC, Run, assert_says};

const SYSROOT: &str = "/usr/riscv64-linux-gnu";

fn build(name: &str, flags: &str) -> Folder {
    let compiler = if name.ends_with(".cc") { "riscv64-linux-gnu-g++" } else { LINUX_GCC };
    Folder::build(compiler, &format!("linux/{name}"), flags)
}

/// `-DQEMU` leaves out the few checks that QEMU is known to fail.
fn output_under_qemu(name: &str, flags: &str) -> String {
    build(name, &format!("{flags} -DQEMU")).tool("qemu-riscv64", &format!("-L {SYSROOT} ./program"))
}

/// For a program whose counts repeat: the JIT and the interpreter must agree on the whole profile.
fn check(name: &str, flags: &str) -> Run {
    let run = build(name, flags).profile("./program");
    run.assert_ends(0, &[]);
    assert_eq!(run.stdout, output_under_qemu(name, flags));
    // Only the use of a named pipe may earn warnings.
    for warning in run.report["run"]["warnings"].as_array().unwrap() {
        assert_says(warning.as_str().unwrap(), &["another run may count differently"]);
    }
    run
}

/// For a program whose counts depend on the host's timing. Returns the last report.
fn check_output(name: &str, status: i32, expected: &str) -> serde_json::Value {
    let folder = build(name, "-static");
    for engine in ["--interpret", ""] {
        let output = folder.whyslow(&format!("run {engine} ./program")).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    }
    folder.report()
}

macro_rules! checked_programs {
    ($($name:ident),*) => {
        $(#[test]
        fn $name() {
            check(concat!(stringify!($name), ".c"), "-static");
        })*
    };
}

checked_programs!(bad_pointers, blocking, changing_code, faults, files, interrupted_calls, mappings, readiness);
checked_programs!(signal_masks, stack_overflow, thread_endings, timers);

#[test]
fn static_dynamic_and_position_independent_programs_start() {
    for flags in ["-static", "-no-pie", "-fpie -pie"] {
        check("startup.c", flags);
    }
}

#[test]
fn cpp_runs_with_its_shared_libraries() {
    check("library.cc", "-funwind-tables");
}

#[test]
fn a_given_sysroot_supplies_the_libraries() {
    let folder = build("startup.c", "");
    fs::create_dir_all(folder.path("root/lib")).unwrap();
    fs::copy(format!("{SYSROOT}/lib/libc.so.6"), folder.path("root/lib/libc.so.6")).unwrap();
    fs::copy(format!("{SYSROOT}/lib/ld-linux-riscv64-lp64d.so.1"), folder.path("root/loader")).unwrap();
    std::os::unix::fs::symlink("/loader", folder.path("root/lib/ld-linux-riscv64-lp64d.so.1")).unwrap();
    let run = folder.profile("--sysroot root ./program");
    run.assert_ends(0, &[]);
    assert!(run.function("__libc_start_main")["module"].as_str().unwrap().ends_with("root/lib/libc.so.6"));
}

#[test]
fn every_thread_is_profiled() {
    let run = check("threads.c", "-static");
    assert_eq!(run.function("work")["calls"], 4);
    assert_eq!(run.report["run"]["threads"], 5);
}

/// `x86_linux.rs` checks these programs against the kernel, since QEMU lacks some of their calls.
#[test]
fn less_common_calls_work() {
    for name in
        ["ipc.c", "less_common_calls.c", "own_proc.c", "alternate_stack_above.c", "identities.c", "waiting_corners.c"]
    {
        check_output(name, 0, "");
    }
}

#[test]
fn sockets_work_and_make_a_run_unrepeatable() {
    let report = check_output("sockets.c", 0, &output_under_qemu("sockets.c", "-static"));
    assert_eq!(report["run"]["repeatable"], false);
}

#[test]
fn every_child_is_profiled() {
    assert_eq!(check_output("fork.c", 0, &output_under_qemu("fork.c", "-static"))["run"]["processes"], 4);
}

#[test]
fn host_programs_run_unprofiled() {
    let report = check_output("host_programs.c", 0, &output_under_qemu("host_programs.c", "-static"));
    assert_says(&report["run"]["warnings"].to_string(), &["/bin/sh is not a RISC-V program"]);
}

#[test]
fn executed_programs_are_profiled() {
    let report = check_output("exec.c", 5, "");
    let work = report["functions"].as_array().unwrap().iter().find(|function| function["name"] == "child_work");
    assert_eq!(work.unwrap()["calls"], 4);
}

#[test]
fn only_an_unknown_call_is_warned_about_and_only_once() {
    let run = build("probes.c", "-static").profile("./program");
    run.assert_ends(0, &["unknown system call 4000 failed with ENOSYS"]);
    assert_eq!(run.stderr.matches("ENOSYS").count(), 1);
}

#[test]
fn the_guest_cannot_take_away_the_summary_or_the_profile() {
    let run = build("own_descriptors.c", "-static").profile("./program");
    run.assert_ends(0, &["cycles"]);
    assert_eq!(run.stdout, "redirected\n");
}

#[test]
fn a_run_repeats_on_any_machine() {
    let folder = build("repeats.c", "");
    let (first, second) = (folder.profile("./program"), folder.profile("-m u74 ./program"));
    first.assert_ends(0, &[]);
    assert_eq!((&first.stdout, &first.stacks), (&second.stdout, &second.stacks));
    assert_eq!(first.report["run"]["repeatable"], true);
}

#[test]
fn addresses_ignore_the_size_of_the_environment() {
    let folder = build("repeats.c", "");
    let [small, large] = [1, 100_000].map(|bytes| {
        let output = folder.whyslow("run ./program").env("FILLER", "x".repeat(bytes)).output().unwrap();
        String::from_utf8(output.stdout).unwrap().lines().next().unwrap().to_owned()
    });
    assert_eq!(small, large);
}

#[test]
fn input_from_a_file_repeats_and_from_a_pipe_does_not() {
    let folder = build("echo.c", "-static");
    fs::write(folder.path("input"), "text").unwrap();
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"text").unwrap();
    drop(writer);
    for (input, repeatable) in [(Stdio::from(File::open(folder.path("input")).unwrap()), true), (reader.into(), false)]
    {
        assert_eq!(folder.whyslow("run ./program").stdin(input).output().unwrap().stdout, b"text");
        let run = &folder.report()["run"];
        assert_eq!(run["repeatable"], repeatable);
        assert_eq!(run["warnings"].to_string().contains("because the program read from a pipe"), !repeatable);
    }
}
