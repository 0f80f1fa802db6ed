//! Campaigns on a program whose outcomes are known line by line.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::profiled::{Folder, assert_says, source};
use crate::tools::succeed;
use crate::{Run, assert_refused, build, build_with, command, counts, line_of};

const QUICK_OUTCOMES: [&str; 5] = ["masked", "crash", "other_symptom", "changed_stdout", "corrupted_output"];

fn campaign(folder: &Folder, options: &str, arguments: &str) -> Run {
    let mut command = command(folder, &format!("--study faults {options}"), &build("victim"));
    Run::of(folder, command.args(arguments.split(' ')))
}

fn injections(run: &Run) -> Vec<&Value> {
    run.rows("injections").collect()
}

#[test]
fn each_line_gives_its_own_outcome() {
    let folder = Folder::new();
    fs::write(folder.path("result"), "the user's own").unwrap();
    let run = campaign(&folder, "--where opcode=not --injections 30", "result");
    assert_eq!((&*run.stdout, &run.report["totals"]["thread_results"]), ("printed 0\n", &json!(5)));
    let mut all = 0;
    for outcome in QUICK_OUTCOMES {
        let [runs, alike] = counts(run.line("outcomes", line_of("victim", outcome)), ["injections", outcome]);
        assert!(runs > 0 && runs == alike, "{outcome}: {alike} of {runs}");
        let reported = &run.report["gpu"]["outcomes"][outcome];
        let [low, high] = [0, 1].map(|end| reported["interval"][end].as_f64().unwrap());
        assert!(reported["runs"] == runs && low < runs as f64 / 30.0 && high > runs as f64 / 30.0, "{reported}");
        all += runs;
    }
    assert_eq!(all, 30);
    let crash = run.rows("injections").find(|it| it["outcome"] == "crash").unwrap()["evidence"].as_str().unwrap();
    assert!(crash.starts_with("out-of-bounds write") && crash.contains("; in kernel outcomes,"), "{crash}");
    let position = |outcome| run.rows("lines").position(|row| row["line"] == line_of("victim", outcome));
    assert!(QUICK_OUTCOMES[1..].iter().all(|outcome| position(outcome) < position("masked")));
    assert_says(&run.stderr, &["of 30 faults had an effect (95% interval:", "most vulnerable lines"]);
    assert_eq!(fs::read_to_string(folder.path("result")).unwrap(), "the user's own");
}

#[test]
fn a_run_that_never_ends_is_a_hang_at_its_line() {
    let run = campaign(&Folder::new(), "--where opcode=cnot --injections 1 --timeout 1", "result");
    assert_eq!(counts(run.line("outcomes", line_of("victim", "hang")), ["injections", "hang"]), [1, 1]);
}

#[test]
fn the_time_limit_follows_the_processor_and_not_the_clock() {
    let folder = Folder::new();
    let options =
        format!("--study faults --where opcode=not --where line={} --injections 1", line_of("victim", "masked"));
    let mut sleeper = command(&folder, &options, "/bin/sh".as_ref());
    let run = Run::of(&folder, sleeper.args(["-c", "sleep 1.1; \"$0\" result"]).arg(build("victim")));
    let limit = run.report["run"]["facts"]["time limit"].as_str().unwrap();
    let seconds: u32 = limit.split(' ').next().unwrap().parse().unwrap();
    assert!(seconds < 10 && run.report["totals"]["masked"] == 1, "{}", run.stderr);
}

#[test]
fn predicates_are_flipped_too() {
    let run = campaign(&Folder::new(), "--where register=predicate --where line=26 --injections 2", "1 1 1 5 1 1");
    assert_eq!(run.report["totals"]["changed_stdout"], 2);
    assert!(injections(&run).iter().all(|it| it["bit"] == 0 && it["register"].as_str().unwrap().starts_with("%p")));
}

#[test]
fn every_injection_lands_where_it_says_whatever_the_block() {
    for shape in ["3 1 1 1 1 1", "2 1 1 33 1 1", "2 1 1 1024 1 1", "2 3 2 5 3 7"] {
        let run = campaign(&Folder::new(), "--where opcode=not --injections 8", shape);
        assert_eq!(injections(&run).len(), 8, "{shape}");
        for injection in injections(&run) {
            let axes = |key: &str| [0, 1, 2].map(|axis| injection[key][axis].to_string()).join(" ");
            let seen = format!("on stdout: \"{}, {}, {}\"", axes("block"), axes("thread"), injection["bit"]);
            assert_eq!(injection["evidence"], seen, "{shape}");
        }
        let launches: BTreeSet<_> = injections(&run).iter().map(|it| it["launch"].as_u64()).collect();
        assert_eq!(launches.len(), 2, "{shape}");
    }
}

#[test]
fn a_campaign_follows_its_seed_and_resumes() {
    let run = |folder: &Folder, options: &str| campaign(folder, &format!("--where opcode=not {options}"), "result");
    let whole = run(&Folder::new(), "--injections 8 --seed 3 --jobs 1");
    let folder = Folder::new();
    run(&folder, "--injections 5 --seed 3 --jobs 2");
    // As if whyslow had been killed while it wrote the last line.
    let log = fs::read(folder.path("profile.whyslow.log")).unwrap();
    fs::write(folder.path("profile.whyslow.log"), &log[..log.len() - 20]).unwrap();
    let resumed = run(&folder, "--injections 8 --seed 3");
    assert_says(&resumed.stderr, &["8 with seed 3, 4 of them from the log"]);
    assert_eq!(injections(&resumed), injections(&whole));

    let other = run(&folder, "--injections 8 --seed 4");
    assert!(!other.stderr.contains("from the log") && injections(&other) != injections(&whole));
}

#[test]
fn an_interrupted_campaign_keeps_what_it_has() {
    let folder = Folder::new();
    let mut endless = command(&folder, "--study faults --where opcode=not --injections 100000", &build("victim"));
    let mut child = endless.arg("result").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    while !fs::read(folder.path("profile.whyslow.log")).is_ok_and(|log| log.contains(&b'\n')) {
        assert!(child.try_wait().unwrap().is_none(), "{:?}", child.wait_with_output());
        thread::sleep(Duration::from_millis(10));
    }
    succeed(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]));
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert_says(&String::from_utf8_lossy(&output.stderr), &["the same command resumes"]);
    let logged = fs::read_to_string(folder.path("profile.whyslow.log")).unwrap().lines().count();
    assert_eq!(folder.report()["totals"]["injections"], logged);
}

#[test]
fn any_injection_can_be_replayed() {
    let folder = Folder::new();
    let run = campaign(&folder, "--where opcode=not --injections 30", "result");
    for outcome in QUICK_OUTCOMES {
        let injection = run.rows("injections").find(|it| it["outcome"] == outcome).unwrap();
        let options = format!("--study faults --where opcode=not --replay {}", injection["number"]);
        let mut replay = command(&folder, &options, &build("victim"));
        let output = replay.arg("result").env("TMPDIR", folder.path("")).output().unwrap();
        let (said, flipped) = (String::from_utf8(output.stderr).unwrap(), 1u64 << injection["bit"].as_u64().unwrap());
        let line = format!("line victim.cu:{}", injection["line"]);
        assert_says(&said, &[&line, &format!("0x0 became {flipped:#x}"), &outcome.replace('_', " ")]);
        match outcome {
            "changed_stdout" => assert_eq!(output.stdout, format!("printed {flipped}\n").as_bytes()),
            "corrupted_output" => {
                let kept = said.split_once("its files").unwrap().1.trim();
                assert_eq!(fs::read_to_string(format!("{kept}/result")).unwrap(), format!("saved {flipped}\n"));
            }
            "other_symptom" => assert_eq!(output.status.code(), Some(1)),
            _ => {}
        }
    }
}

#[test]
fn output_that_differs_without_a_fault_is_set_aside_or_named() {
    let (folder, masked) = (Folder::new(), line_of("victim", "masked"));
    let script = |options: &str, noise: &str| {
        let options = format!("--study faults --where opcode=not --where line={masked} --injections 2 {options}");
        let mut command = command(&folder, &options, "/bin/sh".as_ref());
        command.arg("-c").arg(format!("\"$0\" result; {noise}")).arg(build("victim"));
        command
    };
    let timed = Run::of(&folder, &mut script("", "echo took $$ seconds"));
    assert_says(&timed.stderr, &["differ even without a fault were not compared"]);
    assert_refused(&mut script("", "echo $$ >run.log"), &["run.log differs between two runs", "--ignore"]);
    let ignoring = Run::of(&folder, &mut script("--ignore *.log", "echo $$ >run.log"));
    assert!([timed, ignoring].iter().all(|run| run.report["totals"]["masked"] == 2));
}

#[test]
fn a_campaign_resumes_only_if_the_steady_output_is_the_same() {
    let folder = Folder::new();
    let resumes = |input: &str| {
        fs::write(folder.path("input"), input).unwrap();
        let mut command = command(&folder, "--study faults --where opcode=not --injections 2", "/bin/sh".as_ref());
        command.args(["-c", "\"$0\" result; echo \"sum:$(cat input)|time:$$\""]).arg(build("victim"));
        Run::of(&folder, &mut command).stderr.contains("from the log")
    };
    assert_eq!(["3", "3", "0"].map(resumes), [false, true, false]);
}

#[test]
fn a_fault_is_charged_to_its_own_file_when_kernels_share_a_name() {
    let other = source("gpu/namesake.cu");
    let program = build_with("namesakes", &["-arch=sm_90", "-lineinfo", other.to_str().unwrap()]);
    let run = Run::new("--study faults --where opcode=not --injections 12", &program);
    let files: BTreeSet<_> = run.rows("injections").map(|it| (it["launch"].as_u64(), it["line"].as_u64())).collect();
    let expected = [(0, line_of("namesakes", "first")), (1, line_of("namesake", "second"))];
    assert_eq!(files, expected.map(|(launch, line)| (Some(launch), Some(line))).into());
}

#[test]
fn a_program_that_fails_by_itself_is_refused() {
    let folder = Folder::new();
    let mut command = command(&folder, "--study faults", &build("victim"));
    assert_refused(command.arg("no/such/folder"), &["fails without any fault: exit status 3", "no/such/folder"]);
}
