//! With `--clean-env`, an x86-64 program's totals are the same whoever calls, and from wherever.
#![cfg(target_arch = "x86_64")]

mod profiled;
mod tools;

use std::fs;
use std::time::{Duration, Instant, SystemTime};

use profiled::{Folder, assert_says, source};
use serde_json::Value;
use tools::{WHYSLOW, succeed, text_of};

/// Each changes something about the caller. Every run also has another process ID and another time of day.
const CALLERS: [&str; 7] = [
    "exec",
    "trap '' HUP INT QUIT USR1; exec",
    "export FILLER=$(printf %50000s) LANG=C.UTF-8 TZ=Asia/Tokyo MALLOC_PERTURB_=1 MALLOC_TOP_PAD_=9000000 GOGC=1; exec",
    "far=a-much-longer-working-directory/with/more/levels; mkdir -p $far; cp -p program $far; cd $far; exec",
    "ulimit -Ss hard; ulimit -n 200; umask 077; exec",
    "exec 3</dev/null 4</dev/null 9</dev/null; exec",
    "exec taskset -c $(sed -En 's/^Cpus_allowed_list:\\s*([0-9]+).*/\\1/p' /proc/self/status) nice",
];

#[track_caller]
fn assert_repeats(folder: &Folder, command: &str) {
    let [first, others @ ..] = CALLERS.map(|caller| {
        let mut shell = folder.command("bash", "-ec");
        shell.arg(format!("{caller} \"$0\" run --clean-env -o \"$1\" -- {command}"));
        let output = shell.arg(WHYSLOW).arg(folder.path("profile.whyslow")).output().unwrap();
        assert!(folder.has_profile(), "{caller}: {}", String::from_utf8_lossy(&output.stderr));
        let report = folder.report();
        fs::remove_file(folder.path("profile.whyslow")).unwrap();
        assert_eq!(report["run"]["repeatable"], true, "{}", report["run"]["warnings"]);
        (output.status, String::from_utf8_lossy(&output.stdout).into_owned(), report["totals"].clone())
    });
    for (other, caller) in others.iter().zip(&CALLERS[1..]) {
        assert_eq!(other, &first, "{command} after {caller}");
    }
}

#[test]
fn racing_threads_clocks_addresses_and_random_bytes() {
    for linking in ["-pie", "-static"] {
        assert_repeats(&Folder::build("gcc", "linux/repeats.c", linking), "./program");
    }
}

#[test]
fn threaded_rust() {
    let folder = Folder::new();
    succeed(folder.command("rustc", "--edition 2021 -O -o program").arg(source("real/threads.rs")));
    assert_repeats(&folder, "./program");
}

#[test]
fn go() {
    let folder = Folder::new();
    succeed(folder.command("go", "build -o program").arg(source("real/runtime.go")));
    assert_repeats(&folder, "./program");
}

#[test]
fn an_interpreter_with_random_hashes() {
    let folder = Folder::new();
    fs::write(folder.path("program"), "my %table = map { $_ => time } 1..2000; print join ' ', rand, $$, %table;")
        .unwrap();
    assert_repeats(&folder, "perl program");
}

/// The totals of a run, or `None` if it is marked as not repeatable.
fn repeatable_totals(folder: &Folder, script: &str) -> Option<Value> {
    succeed(folder.command("sh", "-c").arg(script).arg(format!("{WHYSLOW} run --clean-env --detail fast --")));
    let report = folder.report();
    (report["run"]["repeatable"] == true).then(|| report["totals"].clone())
}

#[test]
fn one_child_at_a_time_repeats_however_long_it_takes() {
    let folder = Folder::build("gcc", "linux/child_exits.c", "-static");
    for manner in ["wait", "suspend"] {
        // The child's delay is the only input that differs, and costs the same instructions.
        let run = |delay: &str| {
            fs::write(folder.path("delay"), delay).unwrap();
            repeatable_totals(&folder, &format!("$0 ./program {manner}")).expect(manner)
        };
        assert_eq!(run("0"), run("9"), "{manner}");
    }
    fs::write(folder.path("Makefile"), "all:\n\t./program wait\n\t./program wait; ./program wait\n").unwrap();
    for command in ["sh -c './program wait; ./program wait & wait'", "bash -c './program wait; :'", "make -s"] {
        let run = || repeatable_totals(&folder, &format!("$0 {command}")).expect(command);
        assert_eq!(run(), run(), "{command}");
    }
}

#[test]
fn children_that_race_are_marked() {
    let folder = Folder::build("gcc", "linux/child_exits.c", "-static");
    fs::write(folder.path("delay"), "1").unwrap();
    for manner in ["spin", "poll", "nap", "two"] {
        assert_eq!(repeatable_totals(&folder, &format!("$0 ./program {manner}")), None, "{manner}");
    }
}

#[test]
fn a_slow_reader_does_not_change_the_threads_turns() {
    let folder = Folder::build("gcc", "linux/chatter.c", "-static");
    let run = |output: &str| repeatable_totals(&folder, &format!("$0 ./program {output}"));
    assert_eq!(run("| (read -r line; sleep 0.1; cat >/dev/null)").unwrap(), run(">file").unwrap());
    assert_eq!(run("| (read -r line; sleep 3; cat >/dev/null)"), None);
}

#[test]
fn nohup_still_shields_a_program_that_cannot_see_it() {
    let script = "trap '' HUP; mkfifo ready go; \"$0\" run --clean-env sh -c 'echo >ready; read x <go' & \
                  read x <ready; kill -HUP $!; exec 3<>go; echo >&3; wait $!";
    succeed(Folder::new().command("sh", "-c").args([script, WHYSLOW]));
}

#[test]
fn the_computer_is_the_described_one() {
    let folder = Folder::new();
    let output = |command: &str| folder.tool(WHYSLOW, &format!("run {command}"));
    assert_eq!(output("nproc"), "1\n");
    assert_eq!(output("uname -srm"), "Linux 6.6.0 x86_64\n");
    assert_says(&output("-m zen3 cat /proc/cpuinfo"), &["AuthenticAMD"]);
    assert_says(&output("-m skylake cat /proc/cpuinfo"), &["GenuineIntel"]);
}

#[test]
fn real_time_gives_the_true_clock() {
    let folder = Folder::new();
    let output = |options: &str| text_of(&mut folder.whyslow(&format!("run {options}")));
    assert_eq!(output("date -u +%F"), "2025-01-01\n");
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (before, seen) = (now(), output("--real-time date +%s").trim().parse().unwrap());
    assert!((before..=now()).contains(&seen));
    assert_eq!(folder.report()["run"]["repeatable"], false);

    let started = Instant::now();
    output("--real-time sleep 0.5");
    assert!(started.elapsed() >= Duration::from_millis(500));
    let random = |options: &str| output(&format!("{options} od -N16 /dev/urandom"));
    assert_eq!(random(""), random(""));
    assert_ne!(random("--real-time"), random("--real-time"));
}
