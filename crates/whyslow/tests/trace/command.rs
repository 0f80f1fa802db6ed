//! The command line.

use std::fs::{self, File};

use crate::emulated::traced;
use crate::profiled::{Folder, assert_says};
use crate::tools::{WHYSLOW, succeed};
use crate::trace;

fn program() -> Folder {
    traced("inlining.c", "-g -static")
}

#[test]
fn a_file_a_pipe_and_a_trace_for_each_core() {
    let folder = program();
    let lines = fs::read_to_string(folder.path("trace")).unwrap().lines().count() as u64;
    let plain = trace(&folder, "--elf program trace");
    plain.assert_ends(0, &["plain columns"]);
    assert_eq!(plain.total("cycles"), lines);

    folder.tool("gzip", "-k trace");
    let mut piped = folder.whyslow("trace --elf program --format COLUMNS -");
    let piped = folder.read_run(piped.stdin(File::open(folder.path("trace.gz")).unwrap()).output().unwrap());
    assert_eq!(piped.stacks, plain.stacks);

    let doubled = plain.stacks.iter().map(|(stack, count)| (stack.clone(), 2 * count)).collect();
    assert_eq!(trace(&folder, "--elf program trace trace.gz").stacks, doubled);
}

#[test]
fn triggers_count_what_they_count_in_a_run() {
    let (folder, triggers) = (program(), "--start func:host --stop func:exit");
    let expected = folder.profile_once(&format!("{triggers} ./program")).stacks;
    assert_eq!(trace(&folder, &format!("--elf program {triggers} trace")).stacks, expected);
}

#[test]
fn both_generations_of_counters_reach_the_stacks_and_the_timeline() {
    let folder = program();
    let table = "version,1\nlabel,local_cycle,misses\ntype,Accumulate,Accumulate\n100,100,30\n200,200,45\n";
    fs::write(folder.path("new.csv"), table).unwrap();
    fs::write(folder.path("old.txt"), "Cycle 100\n============================\nPerfCounter replays: 8\n\n").unwrap();
    succeed(&mut folder.whyslow("trace --elf program --counters new.csv --counters old.txt -o counted trace"));
    let profile = whyslow_profile::Profile::load(&folder.path("counted")).unwrap();
    let tracks: Vec<_> = profile.timeline().unwrap().tracks.iter().map(|it| (&it.name[..], &it.points[..])).collect();
    assert_eq!(tracks, [("misses", &[(100, 30), (200, 15)][..]), ("replays", &[(100, 8)])]);
    for (metric, total) in [("misses", 45), ("replays", 8)] {
        let stacks = folder.tool(WHYSLOW, &format!("export counted --format folded --metric {metric}"));
        let cost =
            |line: &str| line.strip_prefix("_start").unwrap().rsplit(' ').next().unwrap().parse::<u64>().unwrap();
        assert_eq!(stacks.lines().map(cost).sum::<u64>(), total);
    }
}

#[test]
fn a_dirty_log_gives_its_profile_and_a_count() {
    let folder = program();
    let clean = trace(&folder, "--elf program trace");
    let text = fs::read_to_string(folder.path("trace")).unwrap().to_uppercase();
    let (head, tail) = text.split_at(text.find("\n1000 ").unwrap());
    fs::write(folder.path("dirty"), format!("{head}\nHello, world{tail}999999 1").replace('\n', "\r\n")).unwrap();
    let dirty = trace(&folder, "--elf program dirty");
    dirty.assert_ends(0, &["skipped 2 lines", "line 1001, `Hello, world`"]);
    assert_eq!(dirty.stacks, clean.stacks);
}

#[test]
fn mistakes_get_a_cause_and_a_remedy() {
    let folder = program();
    fs::write(folder.path("empty"), "").unwrap();
    fs::write(folder.path("prose"), "It was a dark and stormy night.\n").unwrap();
    let waveform = "$scope module top $end\n$var wire 1 ! clock $end\n$var wire 1 # valid $end\n\
                    $var wire 32 % commit_pc $end\n$upscope $end\n$enddefinitions $end\n#0\n";
    fs::write(folder.path("dump.vcd"), waveform).unwrap();
    fs::copy(traced("exceptions.cpp", "-static").path("program"), folder.path("other")).unwrap();
    for (arguments, status, phrase) in [
        ("trace", 1, "name the code that ran with --elf"),
        ("--elf program", 2, "<TRACE>"),
        ("--elf program program", 1, "name a trace too"),
        ("--elf program nothing", 1, "there is no file nothing"),
        ("--elf prose trace", 1, "prose"),
        ("--elf program@here trace", 2, "FILE@ADDRESS"),
        ("--elf other trace", 1, "other does not match the trace"),
        ("--elf program empty", 1, "had tracing on"),
        ("--elf program prose", 1, "no known trace format"),
        ("--elf program --format rocket trace", 1, "leave out --format"),
        ("--elf program --counters prose trace", 1, "not an AutoCounter file"),
        ("--elf program --start func:hots trace", 1, "nearest: host"),
        ("--elf program --start soon trace", 2, "func:NAME"),
        ("--elf program -o trace trace", 1, "would replace trace"),
        ("--elf program - -", 1, "only once"),
        ("--elf program --clock clock --valid valid --pc comit_pc dump.vcd", 1, "top.commit_pc"),
    ] {
        let output = folder.whyslow(&format!("trace {arguments}")).output().unwrap();
        assert_says(&String::from_utf8_lossy(&output.stderr), &[phrase]);
        assert!(output.status.code() == Some(status) && !folder.has_profile(), "{arguments}: {output:?}");
    }
}
