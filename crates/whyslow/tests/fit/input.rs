//! Traces as they come, and what is refused.

use std::fs;

use serde_json::Value;

use crate::profiled::{Folder, assert_says};
use crate::{Commit, columns, fit, simulate, traced, write};

fn cycles(report: &Value) -> [&Value; 2] {
    ["rtl_cycles", "model_cycles"].map(|key| &report["traces"][0][key])
}

fn waveform(commits: &[Commit]) -> String {
    let mut text = "$scope module top $end\n$var wire 1 c clock $end\n$var wire 1 v valid $end\n\
                    $var wire 32 p pc $end\n$upscope $end\n$enddefinitions $end\n"
        .to_owned();
    let mut commits = commits.iter().peekable();
    for cycle in 0.. {
        let Some(&&Commit { pc, .. }) = commits.peek() else { break };
        let valid = u8::from(commits.next_if(|commit| commit.cycle == cycle).is_some());
        text += &format!("#{}\n0c\n{valid}v\nb{pc:b} p\n#{}\n1c\n", 2 * cycle, 2 * cycle + 1);
    }
    text
}

#[test]
fn every_format_with_cycles_gives_the_same_result() {
    let (folder, commits) = traced();
    let plain = fit(&folder, "-m vexriscv --elf program program.trace");
    assert_eq!(cycles(&plain)[0], commits[commits.len() - 1].cycle - commits[0].cycle);
    write(&folder, "rows", &commits, |it| format!("0x{:X};{}\r\n", it.pc, it.cycle));
    let rows = fs::read_to_string(folder.path("rows")).unwrap();
    fs::write(folder.path("saved.csv"), format!("\u{feff}PC;Cycle\r\n{rows}")).unwrap();
    folder.tool("gzip", "saved.csv");
    write(&folder, "firesim.txt", &commits, |it| format!("Cycle: {:016} I0: {:016x}\n", it.cycle, it.pc));
    let record = |it: &Commit| [it.cycle, 1 << 63 | u64::from(it.pc), 0, 0, 0, 0, 0, 0].map(u64::to_le_bytes).concat();
    fs::write(folder.path("firesim.bin"), commits.iter().flat_map(record).collect::<Vec<_>>()).unwrap();
    fs::write(folder.path("wave.vcd"), waveform(&commits)).unwrap();
    for trace in ["saved.csv.gz", "firesim.txt", "firesim.bin", "wave.vcd --clock clock --valid valid --pc pc"] {
        assert_eq!(cycles(&fit(&folder, &format!("-m vexriscv --elf program {trace}"))), cycles(&plain), "{trace}");
    }
}

#[test]
fn a_path_that_depends_on_time_is_followed() {
    let folder = Folder::new();
    let commits = simulate(&folder, "timed", "-DTIMED");
    let report = fit(&folder, "-m vexriscv --elf timed timed.trace");
    assert_eq!(report["traces"][0]["instructions"], commits.len());
    assert!(report["mean_error"].as_f64() < Some(0.02), "{report}");
    assert_says(report["warnings"][0].as_str().unwrap(), &["went another way", "in main"]);
}

#[test]
fn a_part_of_a_run_will_do() {
    let (folder, commits) = traced();
    let visit = folder.address_of("visit") as u32;
    let start = commits.iter().position(|commit| commit.pc == visit).unwrap();
    write(&folder, "late.trace", &commits[start..], columns);
    let report = fit(&folder, "-m vexriscv --elf program late.trace --limit 20000");
    assert_eq!(report["traces"][0]["instructions"], 20_000);
    assert!(report["mean_error"].as_f64() < Some(0.02), "{report}");
    assert_says(&report["warnings"].to_string(), &["starts in visit", "first 20000 instructions"]);
}

#[test]
fn a_few_spoilt_lines_are_borne_and_many_are_blamed_on_the_trace() {
    let (folder, commits) = traced();
    let spoil = |every: u64| {
        let line =
            |it: &Commit| if it.cycle.is_multiple_of(every) { format!("hello{}", columns(it)) } else { columns(it) };
        write(&folder, "spoilt.trace", &commits, line);
        folder.whyslow("machine fit -m vexriscv --elf program spoilt.trace").output().unwrap()
    };
    assert_says(&String::from_utf8_lossy(&spoil(997).stdout), &["mean error", "commits are missing in", "skipped"]);
    assert_says(
        &String::from_utf8_lossy(&spoil(11).stderr),
        &["commits are missing in", "skipped", "log every commit"],
    );
}

#[test]
fn bad_input_is_refused_and_nothing_is_written() {
    let (folder, commits) = traced();
    simulate(&folder, "other", "-O1");
    write(&folder, "bare.trace", &commits, |it| format!("{} {:08x}\n", it.cycle, it.pc));
    write(&folder, "far.trace", &commits, |it| columns(&Commit { pc: it.pc + 0x2000_0000, ..*it }));
    write(&folder, "spike.log", &commits, |it| format!("core   0: 3 0x{:08x} (0x{:08x})\n", it.pc, it.word));
    let cases: [(&str, &[&str]); 19] = [
        (
            "--vary l1d.sise --elf program program.trace",
            &["no parameter `l1d.sise`", "nearest valid key is `l1d.size`"],
        ),
        ("--vary l1d.size=4K,5K --elf program program.trace", &["--vary l1d.size=4K,5K", "must be"]),
        ("--vary ops.mul.latency=1..999 --elf program program.trace", &["from 1 to 250"]),
        ("--vary ops.mul.latency=9..2 --elf program program.trace", &["lower end first"]),
        ("--vary ops.mul.latency=3 --elf program program.trace", &["only one value"]),
        ("--vary ops.mul.latency= --elf program program.trace", &["a value is missing"]),
        ("--vary l1d.write=back..through --elf program program.trace", &["only numbers have ranges"]),
        ("--vary l1d.ways --vary l1d.ways=1,2 --elf program program.trace", &["varied already"]),
        ("--vary l2.miss_penalty --elf program program.trace", &["`l2.size` is missing"]),
        ("--vary clock --elf program program.trace", &["no usual values"]),
        ("--vary l1d.ways --elf other program.trace", &["program.trace does not match other", "has the instruction"]),
        ("--vary l1d.ways --elf other bare.trace", &["does not match other", "cannot follow"]),
        ("--vary l1d.ways --elf program far.trace", &["does not match program", "outside the program's code"]),
        ("--vary l1d.ways --elf program spike.log", &["spike.log", "has no cycles"]),
        ("--vary l1d.ways program.trace", &["--elf"]),
        ("--vary l1d.ways --elf program other program.trace", &["do not pair up"]),
        ("--vary l1d.ways --elf program missing.trace", &["there is no file missing.trace"]),
        ("--vary l1d.ways --elf program program.trace -o program.trace", &["would replace program.trace"]),
        ("--set isa=rv64 --elf program program.trace", &["RV32", "choose another machine"]),
    ];
    let on_vexriscv = cases.into_iter().map(|(arguments, phrases)| (format!("-m vexriscv {arguments}"), phrases));
    for (arguments, phrases) in
        on_vexriscv.chain([("-m boom --elf program program.trace".into(), &["out of order"][..])])
    {
        let output = folder.whyslow(&format!("machine fit {arguments}")).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{arguments}");
        assert_says(&String::from_utf8_lossy(&output.stderr), phrases);
        assert!(!folder.path("fitted.toml").exists(), "{arguments}");
    }
}
