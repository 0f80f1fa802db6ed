//! Worst cases against counts on paper, the program's own `mcycle`, and logs of real cores.

use std::fmt::Write;
use std::fs;

use crate::profiled::{Folder, LINUX_GCC, Run, assert_says};
use crate::stepped::record_system;
use crate::tools::{WHYSLOW, outside_sample, repository, succeed};
use crate::{RV32, RV64, VIRT, assert_refused, build, number, series, spread, spread_of, trace};

const TIMED: &str = "--worst count_down,request,critical --worst nest,leave_by_tail,request";

/// The counts are in the comments of `paper.S`. The entry point runs at cycle `start`.
#[track_caller]
fn assert_as_on_paper(run: &Run, start: u64) {
    let function = |name| series(run, "functions", name);
    assert_eq!(run.report["worst_cases"]["functions"].as_array().unwrap().len(), 5);
    let count_down = function("count_down");
    assert_eq!((spread(count_down), &count_down["count"]), ([3, 201, 397, 401], &200.into()));
    // Nine instructions come before the loop. A turn takes five beside the call, two of them before it.
    let earlier_turns: u64 = (1..200).map(|laps| 2 * laps + 1 + 5).sum();
    assert_eq!(count_down["slowest"]["at"], start + 9 + earlier_turns + 2);
    assert!(count_down["slowest"]["from"].as_str().unwrap().starts_with("_start (paper.S:"));
    assert_eq!(spread(function("critical")), [23, 23, 603, 603]);
    assert_eq!(spread(function("nest")), [2, 10, 26, 26]);
    assert_eq!(spread(function("leave_by_tail")), [12; 4]);

    let request = function("request");
    assert_eq!((spread(request), spread(&request["elapsed"])), ([6; 4], [6, 6, 31, 31]));
    assert_eq!([&request["preempted"], &count_down["preempted"]], [1, 0]);
    let handler = series(run, "interrupts", "on_request");
    assert_eq!((spread(handler), &handler["count"]), ([25; 4], &1.into()));
    assert_eq!(number(&handler["slowest"]["at"]), number(&request["elapsed"]["slowest"]["at"]) + 1);
    assert_eq!(spread(series(run, "masked", "critical")), [21, 21, 601, 601]);
    assert_eq!(spread(series(run, "masked", "on_request")), [25; 4]);
    assert_eq!(run.report["worst_cases"]["longest_masked"], 601);
    run.assert_ends(0, &["200 3 201 397 401", "2 6 6 31 31", "with pre-emption, which hit 1", "interrupts masked by"]);
}

fn traced_paper() -> Folder {
    let folder = build("paper.S", RV32);
    record_system(&folder, "riscv32", &format!("{VIRT} -icount 0"), Some(folder.address_of("finish")));
    folder
}

#[test]
fn a_run_takes_the_times_on_paper() {
    let folder = build("paper.S", RV32);
    for detail in ["fast", "shotgun"] {
        assert_as_on_paper(&folder.profile(&format!("-m one_cycle.toml --detail {detail} {TIMED} ./program")), 0);
    }
}

#[test]
fn a_trace_takes_the_times_on_paper() {
    let run = trace(&traced_paper(), &format!("--elf program {TIMED} trace"));
    assert_as_on_paper(&run, 0);
    assert_eq!(["critical", "on_request"].map(|name| &series(&run, "masked", name)["inferred"]), [true, false]);
}

#[test]
fn only_what_begins_while_counting_is_timed() {
    let (folder, window) = (traced_paper(), "--start cycle:100 --stop cycle:200 --worst count_down,nest");
    // The calls of 8 to 11 laps begin at cycles 109, 131, 155 and 181.
    for run in [
        folder.profile(&format!("-m one_cycle.toml {window} ./program")),
        trace(&folder, &format!("--elf program {window} trace")),
    ] {
        assert_eq!(spread(series(&run, "functions", "count_down")), [17, 19, 23, 23]);
        assert_eq!(run.report["worst_cases"]["masked"].as_array().unwrap().len(), 0);
        run.assert_ends(0, &["nest never called"]);
    }
}

#[test]
fn a_call_that_a_gap_cuts_into_is_not_timed() {
    let folder = traced_paper();
    let text = fs::read_to_string(folder.path("trace")).unwrap();
    let [critical, last] = ["critical", "last"].map(|name| format!(" {:x}", folder.address_of(name)));
    let lines: Vec<_> = text.lines().collect();
    let second_critical = lines.iter().rposition(|line| line.ends_with(&critical)).unwrap();
    let last = lines.iter().position(|line| line.ends_with(&last)).unwrap();
    fs::write(folder.path("trace"), [&lines[..second_critical + 101], &lines[last + 1..]].concat().join("\n")).unwrap();
    let run = trace(&folder, "--elf program --worst critical,last trace");
    let critical = series(&run, "functions", "critical");
    assert_eq!((spread(critical), &critical["unfinished"]), ([23; 4], &1.into()));
    assert_eq!(run.report["worst_cases"]["longest_masked"], 25);
    assert_eq!(series(&run, "functions", "last")["count"], 0, "the trace resumes within its loop");
}

#[test]
fn the_page_shows_the_times_on_paper() {
    let folder = build("paper.S", RV32);
    succeed(&mut folder.whyslow("run -m one_cycle.toml --worst count_down,request ./program"));
    let mut node = folder.command(repository().join("scripts/web").to_str().unwrap(), "node tests/worst.js");
    let output = node.env("WHYSLOW", WHYSLOW).env("FOLDER", folder.path("")).output().unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn elapsed_times_are_what_the_program_reads_from_mcycle() {
    // The readings also span the call, and on Rocket its misprediction or miss.
    for (flags, slack) in [(RV32, 0), (RV64, 40)] {
        let folder = build("readings.c", flags);
        let options = "--set board.cycles_per_tick=1 ./program";
        let run = folder.profile(&format!("--worst search {options}"));
        let hex = |word| u64::from_str_radix(word, 16).unwrap();
        let readings: Vec<Vec<u64>> = run.stdout.lines().map(|line| line.split(' ').map(hex).collect()).collect();
        let (search, read) =
            (series(&run, "functions", "search"), spread_of(readings.iter().map(|it| it[1]).collect()));
        let overheads: Vec<_> = read.iter().zip(spread(&search["elapsed"])).map(|(read, timed)| read - timed).collect();
        assert!(overheads.iter().all(|it| *it < 16 + slack && it.abs_diff(overheads[0]) <= slack), "{overheads:?}");
        let slowest = readings.iter().find(|it| it[1] == read[3]).unwrap();
        assert!(number(&search["elapsed"]["slowest"]["at"]) - slowest[0] < 16 + slack);
        let hit = readings.iter().filter(|it| it[2] > 0).count() as u64;
        assert!(hit > 50 && (hit * 9 / 10..=hit).contains(&number(&search["preempted"])), "{hit}: {search}");

        // Own times add up to the profile, which timing leaves as it was.
        assert_eq!(search["total"], run.function("search")["total"]["cycles"]);
        assert_eq!(
            series(&run, "interrupts", "on_timer")["total"],
            run.function("[timer interrupt]")["total"]["cycles"]
        );
        assert_eq!(folder.profile_once(options).report["lines"], run.report["lines"]);
    }
}

#[test]
fn calls_in_a_cores_log_last_from_the_commit_before_them_to_their_return() {
    const RETURN: &str = "8082";
    let Some(samples) = outside_sample("traces") else { return };
    let folder = Folder::new();
    ["ibex.elf", "ibex.log"].iter().for_each(|name| _ = fs::copy(samples.join(name), folder.path(name)).unwrap());
    fs::copy(folder.path("ibex.elf"), folder.path("program")).unwrap();
    let text = fs::read_to_string(folder.path("ibex.log")).unwrap();
    let commit = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        Some((words[1].parse::<u64>().ok()?, u64::from_str_radix(words[2], 16).ok()?, words[3] == RETURN))
    };
    let commits: Vec<_> = text.lines().filter_map(commit).collect();
    let (traced, modelled) = (
        trace(&folder, "--elf program --worst fib,touch,tail ibex.log"),
        folder.profile("--worst fib,touch,tail ./program"),
    );
    for name in ["fib", "touch", "tail"] {
        let (entry, mut open, mut durations) = (folder.address_of(name), Vec::new(), Vec::new());
        for pair in commits.windows(2) {
            let [(cycle, pc, returns), (_, next, _)] = [pair[0], pair[1]];
            if let Some((began, _)) =
                open.pop_if(|&mut (_, call): &mut (u64, u64)| returns && [call + 2, call + 4].contains(&next))
            {
                durations.push(cycle - began);
            }
            open.extend((next == entry).then_some((cycle, pc)));
        }
        let (found, expected) = (series(&traced, "functions", name), spread_of(durations.clone()));
        assert_eq!((spread(found), &found["count"]), (expected, &durations.len().into()), "{name}");
        // The log charges a jump's lost cycle to its target, and the model to the jump.
        let modelled = spread(series(&modelled, "functions", name));
        assert!(modelled.iter().zip(expected).all(|(it, rtl)| it.abs_diff(rtl) <= 1), "{modelled:?}, {expected:?}");
    }
}

#[test]
fn threads_and_children_of_a_linux_program_are_timed() {
    let folder = Folder::build(LINUX_GCC, "firmware/threads.c", "-g -static -pthread");
    let run = folder.profile("--worst work ./program");
    let work = series(&run, "functions", "work");
    assert_eq!((&work["count"], &work["total"]), (&9.into(), &run.function("work")["total"]["cycles"]));
    assert!(number(&work["preempted"]) > 0 && number(&work["elapsed"]["max"]) > number(&work["max"]), "{work}");
}

#[test]
fn the_labels_of_a_log_without_pcs_are_timed() {
    let (folder, mut log) = (Folder::new(), String::new());
    for (start, length) in [(100, 30), (200, 70), (300, 50)] {
        writeln!(log, "Indent: 2, Start label: work, At cycle: {start}").unwrap();
        writeln!(log, "Indent: 2, End label: work, End cycle: {}", start + length).unwrap();
    }
    fs::write(folder.path("log"), format!("Indent: 1, Start label: main, At cycle: 0\n{log}")).unwrap();
    let summary = succeed(&mut folder.whyslow("trace --worst work log")).stderr;
    assert_says(&String::from_utf8_lossy(&summary), &["3 30 50 70 70 201 work from main"]);
}

#[test]
fn what_cannot_be_timed_is_refused() {
    let folder = build("paper.S", RV32);
    fs::write(folder.path("trace"), "0 80000000\n1 80000004\n").unwrap();
    for command in ["run --worst critcal ./program", "trace --elf program --worst critcal trace"] {
        assert_refused(&folder, command, &["--worst: there is no function called critcal (nearest: critical)"]);
    }
    if cfg!(target_arch = "x86_64") {
        assert_refused(&folder, "run --worst main /bin/true", &["--worst", "RISC-V"]);
    }
}
