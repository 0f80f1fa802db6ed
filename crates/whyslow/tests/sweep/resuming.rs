//! A sweep runs no point twice, and uses no result that is out of date.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::profiled::{Folder, assert_says};
use crate::tools::succeed;
use crate::{assert_fails, folder_with, json_of, points, statuses, sweep, whyslow};

/// Adds a byte to the file that its first argument names. As the third, it spins while there is a file `hold`.
const LOGGER: &str = r#"#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {
    FILE *log = fopen(argv[1], "a");
    fputc('x', log);
    fflush(log);
    while (ftell(log) == 3 && !access("hold", F_OK)) usleep(1000);
    while (getchar() != EOF) {}
}
"#;
const FOUR: &str = "-j 1 --vary memory.latency=1..4 logger.c -- log --input=data";

fn runs(folder: &Folder) -> usize {
    fs::read(folder.path("log")).map_or(0, |log| log.len())
}

fn start_and_hold(folder: &Folder) -> Child {
    fs::write(folder.path("hold"), "").unwrap();
    let mut command = whyslow(folder, &format!("sweep --json {FOUR}"));
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let began = Instant::now();
    while runs(folder) < 3 {
        assert!(began.elapsed() < Duration::from_secs(300));
        thread::sleep(Duration::from_millis(20));
    }
    child
}

#[test]
fn a_stopped_or_killed_sweep_goes_on_where_it_was() {
    for signal in ["INT", "KILL"] {
        let folder = folder_with(&[("logger.c", LOGGER)]);
        let child = start_and_hold(&folder);
        assert_fails(&mut whyslow(&folder, &format!("sweep {FOUR}")), 1, &["another sweep is using"]);
        succeed(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]));
        let output = child.wait_with_output().unwrap();
        if signal == "INT" {
            assert_eq!(output.status.code(), Some(130));
            assert_eq!(statuses(&serde_json::from_slice(&output.stdout).unwrap()), ["ok", "ok", "pending", "pending"]);
            assert_says(&String::from_utf8_lossy(&output.stderr), &["not run yet: 2 points", "The same command"]);
        }
        let journal = fs::read_to_string(folder.path("profile.whyslow.points")).unwrap();
        fs::write(folder.path("profile.whyslow.points"), journal + "\n{\"fingerprint\":12").unwrap();

        let resumed = json_of(whyslow(&folder, &format!("sweep --json {FOUR}")).env("SSH_TTY", "/dev/pts/99"));
        assert_eq!((statuses(&resumed), runs(&folder)), (vec!["ok"; 4], 5));
        assert_eq!((sweep(&folder, FOUR), runs(&folder)), (resumed, 5));
    }
}

#[test]
fn results_lapse_when_what_went_into_them_changes() {
    let folder = folder_with(&[("logger.c", LOGGER), ("data", "1"), ("input", &"x".repeat(1000))]);
    let new_runs = |command: &mut Command| {
        let before = runs(&folder);
        let sweep = json_of(command);
        (runs(&folder) - before, sweep)
    };
    let command = |options: &str| whyslow(&folder, &format!("sweep --json {options} logger.c -- log --input=data"));
    let two = "--vary memory.latency=1,2";
    assert_eq!(new_runs(&mut command(two)).0, 2);
    assert_eq!(new_runs(&mut command("--vary memory.latency=1..3 --cost memory.latency")).0, 1);
    assert_eq!(new_runs(&mut command(two)).0, 0);
    for options in ["--set l1d.size=32K", "--start func:main", "--cflags -O0", "--fresh"] {
        assert_eq!(new_runs(&mut command(&format!("{two} {options}"))).0, 2, "{options}");
    }
    assert_eq!(new_runs(command(two).env("SIZE", "2")).0, 2);
    fs::write(folder.path("data"), "22").unwrap();
    let (count, unfed) = new_runs(&mut command(two));
    assert_eq!(count, 2);

    let (count, fed) = new_runs(command(two).stdin(fs::File::open(folder.path("input")).unwrap()));
    let instructions = |point: &serde_json::Value| point["totals"]["instructions"].as_u64().unwrap();
    assert_eq!(count, 2);
    assert!(points(&fed).iter().all(|point| instructions(point) > instructions(&points(&unfed)[0]) + 5000));
}
