//! `whyslow record`, on programs whose use of the CPU is known, and `whyslow fleet`.

mod samples;
mod tools;

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use samples::Sample;
use tools::{WHYSLOW, succeed, text_of};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/record");

/// A folder that holds `busy`.
struct Bench(Sample);

/// A process that ends with the test.
struct Running(Child);

impl Running {
    /// Returns once it has printed a line.
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        Self(child)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn skip(reason: &str) {
    let _ = writeln!(std::io::stderr(), "skipped: {reason}");
}

fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

impl Bench {
    /// `None`, with a note, where the system does not let perf record either.
    fn new() -> Option<Self> {
        let bench = Self(Sample::nothing());
        let trial = bench.0.command("perf", &["record", "-N", "-e", "cpu-clock", "-o", "trial", "true"]).output();
        if !trial.expect("scripts/test installs perf").status.success() {
            skip("perf cannot record here");
            return None;
        }
        bench.compile("busy.c", "busy", &["-fomit-frame-pointer"]);
        Some(bench)
    }

    fn compile(&self, source: &str, output: &str, options: &[&str]) {
        let source = format!("{PROGRAMS}/{source}");
        succeed(self.0.command("gcc", &["-O1", "-g", "-w", "-pthread", "-o", output, &source]).args(options));
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.0.whyslow(&["record"]);
        command.args(arguments.split(' '));
        command
    }

    /// Gives the summary on one line.
    fn record(&self, arguments: &str) -> String {
        summary(&mut self.command(arguments))
    }

    fn on_kernel(&self, kernel: &str, arguments: &str) -> Command {
        self.compile("kernel.c", "kernel.so", &["-shared", "-fPIC"]);
        let mut command = self.command(arguments);
        command.env("LD_PRELOAD", self.0.path("kernel.so")).env("KERNEL", kernel);
        command
    }

    fn stacks(&self) -> BTreeMap<String, u64> {
        let text = self.0.text(&["export", "--format", "folded", "--metric", "samples"]);
        let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
        lines.map(|(stack, count)| (format!(";{stack};"), count.parse().unwrap())).collect()
    }

    /// Of the samples, those whose stack has these runs of frames in this order.
    fn share(&self, runs: &[&str]) -> f64 {
        let stacks = self.stacks();
        let has_runs = |stack: &str| {
            let after = |from: usize, run: &&str| Some(from + stack[from..].find(&format!(";{run};"))? + run.len());
            runs.iter().try_fold(0, after).is_some()
        };
        let matching: u64 = stacks.iter().filter(|(stack, _)| has_runs(stack)).map(|(_, count)| count).sum();
        matching as f64 / stacks.values().sum::<u64>() as f64
    }

    #[track_caller]
    fn assert_mostly(&self, runs: &[&str]) {
        assert!(self.share(runs) > 0.6, "{runs:?} in {:#?}", self.stacks());
    }

    /// Of `busy family`.
    #[track_caller]
    fn assert_has_family(&self) {
        for run in ["main;family;leaf", "in_thread;leaf", "main;family;in_child;leaf"] {
            assert!(self.share(&[run]) > 0.0, "{run} in {:#?}", self.stacks());
        }
    }

    /// A virtual machine's clock also counts the time that its host took away, so the bounds are wide.
    #[track_caller]
    fn assert_cpu(&self, milliseconds: f64) {
        let ratio = self.0.json(&[])["totals"]["cpu"].as_f64().unwrap() / 1e6 / milliseconds;
        assert!((0.7..1.7).contains(&ratio), "{ratio}");
    }
}

fn summary(command: &mut Command) -> String {
    String::from_utf8(succeed(command).stderr).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn threads_and_children_get_their_share_without_frame_pointers() {
    let Some(bench) = Bench::new() else { return };
    bench.record("-- ./busy family 150");
    for (run, sixths) in [("main;family;leaf", 1.0), ("in_thread;leaf", 2.0), ("main;family;in_child;leaf", 3.0)] {
        assert!((bench.share(&[run]) - sixths / 6.0).abs() < 0.08, "{run} in {:#?}", bench.stacks());
    }
    bench.assert_cpu(900.0);
    bench.assert_mostly(&["leaf;mix"]);
    assert!(bench.share(&["[truncated]"]) < 0.02, "{:#?}", bench.stacks());
    assert!(bench.0.text(&["report", "--by", "line"]).contains("busy.c:27"));
    let profile = whyslow_formats::load(&bench.0.path("profile.whyslow")).unwrap();
    assert_eq!((profile.run().unwrap().threads, profile.run().unwrap().processes), (3, 2));
    assert!(profile.timeline().unwrap().lanes.iter().any(|lane| lane.starts_with("helper ")));
}

#[test]
fn exec_and_dlopen_are_followed() {
    let Some(bench) = Bench::new() else { return };
    bench.compile("busy.c", "a plugin.so", &["-shared", "-fPIC"]);
    succeed(bench.command("sh -c").arg("exec ./busy load './a plugin.so'"));
    bench.assert_mostly(&["_start", "main;leaf"]);
    let report = bench.0.json(&[]);
    let leaf = report["functions"].as_array().unwrap().iter().find(|it| it["name"] == "leaf").unwrap();
    assert!(leaf["module"].as_str().unwrap().ends_with("/a plugin.so"));
}

#[test]
fn stacks_lead_through_signals_the_vdso_and_generated_code() {
    let Some(bench) = Bench::new() else { return };
    bench.record("./busy signal");
    bench.assert_mostly(&["_start", "main", "on_signal;leaf"]);
    bench.record("./busy clock");
    assert!(bench.share(&["_start", "main;read_clock"]) > 0.9, "{:#?}", bench.stacks());
    assert!(bench.0.json(&[])["functions"].as_array().unwrap().iter().any(|it| it["module"] == "[vdso]"));
    let map = text_of(&mut bench.command("./busy generated"));
    fs::remove_file(map.trim_end()).unwrap();
    bench.assert_mostly(&["_start", "main;run_generated;generated"]);
}

#[test]
fn frames_whose_address_is_in_another_register_are_unwound() {
    let Some(bench) = Bench::new() else { return };
    // Every call then goes through the dynamic linker's trampoline, which keeps it in rbx.
    bench.compile("busy.c", "lazy", &["-Wl,-z,lazy"]);
    bench.record("env LD_BIND_NOT=1 ./lazy clock");
    assert!(bench.share(&["_start", "main;read_clock"]) > 0.9, "{:#?}", bench.stacks());
    // This one has to be read from memory.
    bench.record("./busy realigned");
    bench.assert_mostly(&["_start", "main;realigned;leaf"]);
}

#[test]
fn tables_without_an_index_serve_too() {
    let Some(bench) = Bench::new() else { return };
    for options in [&["-Wl,--no-eh-frame-hdr"][..], &["-fno-asynchronous-unwind-tables", "-gz"]] {
        bench.compile("busy.c", "busy", options);
        bench.record("./busy deep 1");
        bench.assert_mostly(&["_start", "main;descend;descend;leaf"]);
    }
}

#[test]
fn go_keeps_the_caller_of_a_leaf_without_a_frame() {
    let Some(bench) = Bench::new() else { return };
    succeed(&mut bench.0.command("go", &["build", "-ldflags=-s -w", "-o", "stripped", &format!("{PROGRAMS}/busy.go")]));
    bench.record("./stripped");
    bench.assert_mostly(&["runtime.main;main.main;main.middle;main.leaf"]);
}

#[test]
fn frame_pointers_serve_where_the_tables_leave_code_out() {
    let Some(bench) = Bench::new() else { return };
    bench.compile("busy.c", "framed", &["-O0", "-g0", "-fno-asynchronous-unwind-tables"]);
    bench.record("./framed deep 1");
    bench.assert_mostly(&["_start", "main;descend;descend;leaf"]);
}

#[test]
fn a_stack_that_outruns_the_copy_is_marked_unless_frame_pointers_lead_on() {
    let Some(bench) = Bench::new() else { return };
    let whole = format!("main;{}leaf", "descend;".repeat(51));
    bench.record("./busy deep 50");
    bench.assert_mostly(&["_start", &whole]);
    assert!(bench.record("--stack-bytes 2048 ./busy deep 50").contains("raise --stack-bytes"));
    bench.assert_mostly(&["[truncated];descend", "descend;leaf"]);
    bench.compile("busy.c", "framed", &["-O0"]);
    assert!(!bench.record("--stack-bytes 2048 ./framed deep 50").contains("truncated"));
    bench.assert_mostly(&[&whole]);
    bench.record("--stack-bytes 2048 ./framed deep 500");
    bench.assert_mostly(&["[truncated];descend"]);
}

#[test]
fn kernel_frames_sit_on_the_users() {
    let Some(bench) = Bench::new() else { return };
    if !is_root() {
        return skip("only root is sure to see the kernel");
    }
    bench.record("./busy kernel");
    assert!(bench.share(&["main;call_kernel", "do_syscall_64"]) > 0.0, "{:#?}", bench.stacks());
}

#[test]
fn a_running_process_whose_file_is_gone_is_sampled_with_its_threads_and_children() {
    let Some(bench) = Bench::new() else { return };
    let busy = Running::start(&mut bench.0.command("./busy", &["family"]));
    fs::remove_file(bench.0.path("busy")).unwrap();
    fs::copy("/bin/true", bench.0.path("busy")).unwrap();
    assert!(bench.record(&format!("--pid {} --duration 2", busy.0.id())).starts_with("./busy family"));
    bench.assert_has_family();
    bench.assert_mostly(&["leaf;mix"]);
}

#[test]
fn a_binary_in_another_mount_namespace_has_names() {
    let Some(bench) = Bench::new() else { return };
    let hidden = "mkdir -p hidden && mount -t tmpfs none hidden && cp busy hidden && hidden/busy";
    let unshared = |mode: &str| ["unshare", "-m", "sh", "-c", &format!("{hidden} {mode}")].map(str::to_owned);
    if !bench.0.command("env", &[]).args(unshared("nothing")).output().unwrap().status.success() {
        return skip("this user cannot make a mount namespace");
    }
    succeed(bench.command("--").args(unshared("family 200")));
    assert!(!bench.0.path("hidden/busy").exists());
    bench.assert_has_family();
}

#[test]
fn a_binary_that_is_overwritten_in_place_does_no_harm() {
    let Some(bench) = Bench::new() else { return };
    bench.compile("busy.c", "other", &["-O0", "-Ddescend=dive"]);
    succeed(bench.command("sh -c").arg("./busy deep 1; sleep 1; cp other busy; ./busy deep 1"));
    assert!(bench.share(&["main;dive;dive;leaf"]) > 0.2, "{:#?}", bench.stacks());
    succeed(bench.command("sh -c").arg("./busy deep 1; sleep 1; : >busy"));
}

#[test]
fn it_needs_no_privilege_and_little_locked_memory() {
    let Some(bench) = Bench::new() else { return };
    let paranoia: i32 = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse().unwrap();
    fs::set_permissions(bench.0.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    succeed(&mut bench.0.command("cp", &[WHYSLOW, "."]));
    let unprivileged = |arguments: &str| {
        let mut command = bench.0.command("sh", &["-c", &format!("ulimit -l 64; ./whyslow record {arguments}")]);
        if is_root() {
            command.uid(65534).gid(65534);
        }
        command
    };
    if paranoia > 2 {
        return skip("this machine lets only root sample");
    }
    let text = summary(&mut unprivileged("./busy family 100"));
    assert_eq!(text.contains("kernel: not sampled"), paranoia == 2, "{text}");
    bench.assert_has_family();
    if is_root() {
        let busy = Running::start(&mut bench.0.command("./busy", &["family"]));
        let refusal = unprivileged(&format!("--pid {}", busy.0.id())).output().unwrap();
        assert_eq!(refusal.status.code(), Some(125));
        assert!(String::from_utf8_lossy(&refusal.stderr).contains("another user's"));
    }
}

#[test]
fn each_kernel_gives_what_it_can() {
    let Some(bench) = Bench::new() else { return };
    let text = summary(&mut bench.on_kernel("virtual", "./busy deep 1"));
    assert!(text.contains("the CPU clock at 999 Hz"), "{text}");
    assert!(bench.0.json(&[])["totals"].get("cycles").is_none());
    assert!(text.contains("`whyslow run`") || text.contains("topdown"), "{text}");

    assert!(summary(&mut bench.on_kernel("counting", "./busy family 100")).contains("cycles at 999 Hz"));
    assert!(bench.0.json(&[])["totals"]["cycles"].as_u64() > Some(0));
    bench.assert_cpu(600.0);

    bench.compile("busy.c", "framed", &["-O0"]);
    assert!(summary(&mut bench.on_kernel("old", "./framed family 100")).contains("cannot copy stacks"));
    bench.assert_has_family();

    let refusal = bench.on_kernel("sandbox", "touch ran").output().unwrap();
    assert_eq!(refusal.status.code(), Some(125));
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("`whyslow run` needs none"));
    assert!(!bench.0.path("ran").exists());
}

#[test]
fn lost_samples_are_reported() {
    let Some(bench) = Bench::new() else { return };
    assert!(bench.record("./busy stall").contains("records were lost"));
    bench.assert_mostly(&["main;stall_parent;leaf"]);
}

#[test]
fn the_program_keeps_its_streams_and_status() {
    let Some(bench) = Bench::new() else { return };
    fs::write(bench.0.path("input"), "hello\n").unwrap();
    let input = fs::File::open(bench.0.path("input")).unwrap();
    let script = "cat; ls -l /proc/$$/fd | grep perf_event; exit 7";
    let output = bench.command("-o saved sh -c").arg(script).stdin(input).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"hello\n"[..]));
    assert!(bench.0.text(&["report", "saved"]).contains("exit status 7"));
    assert_eq!(bench.command("sh -c").arg("kill -9 $$").output().unwrap().status.code(), Some(137));
}

#[test]
fn a_signal_ends_the_program_and_the_profile_is_saved() {
    let Some(bench) = Bench::new() else { return };
    let mut recording = Running::start(bench.command("./busy family").stderr(Stdio::null()));
    succeed(&mut bench.0.command("sh", &["-c", &format!("kill -TERM {}", recording.0.id())]));
    assert_eq!(recording.0.wait().unwrap().code(), Some(128 + 15));
    assert!(bench.0.text(&["report"]).contains("killed by signal 15"));
}

#[test]
fn mistakes_are_named() {
    let Some(bench) = Bench::new() else { return };
    for (arguments, status, message) in [
        ("./missing", 125, "cannot run ./missing"),
        ("--pid 4000000000", 125, "there is no process 4000000000"),
        ("--pid 0", 125, "there is no process 0"),
        ("-o no/folder ./busy", 125, "there is no folder"),
        ("-o busy ./busy", 125, "the program itself"),
        ("-F 0 ./busy", 2, "--frequency"),
        ("--duration 1 ./busy", 2, "cannot be used with"),
        ("-F 5", 2, "PROGRAM"),
    ] {
        let output = bench.command(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{arguments}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{output:?}");
    }
}

#[test]
fn fleet_hands_all_its_arguments_over() {
    let folder = Sample::nothing();
    succeed(&mut folder.command("cp", &[WHYSLOW, "."]));
    fs::create_dir(folder.path("bin")).unwrap();
    let fleet = |arguments: &[&str]| {
        folder.command("./whyslow", &["fleet"]).args(arguments).env("PATH", folder.path("bin")).output().unwrap()
    };
    assert!(String::from_utf8_lossy(&fleet(&["--help"]).stderr).contains("scripts/build-fleet"));
    for (place, word) in [("bin", "path"), (".", "beside")] {
        let script = format!("#!/bin/sh\nprintf '%s,' {word} \"$@\"; exit 3\n");
        fs::write(folder.path("script"), script).unwrap();
        succeed(&mut folder.command("install", &["script", &format!("{place}/whyslow-fleet")]));
        for arguments in [&["--help"][..], &["-V"], &["help", "sql"], &["sql", "--json", "--", "SELECT 1", "-h"]] {
            let output = fleet(arguments);
            assert_eq!(output.status.code(), Some(3));
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{word},{},", arguments.join(",")));
        }
    }
}
