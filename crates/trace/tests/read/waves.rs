//! Real dumps of Icarus Verilog and Verilator.

use std::fs;
use std::path::Path;
use std::process::Command;

use whyslow_trace::fold::Commit;
use whyslow_trace::read::Signals;

use crate::run::{MEMORY, Run, description, succeed, test_file};

pub fn signals(clock: &str, valid: &str, pc: &str, instruction: &str) -> Signals {
    let list = |names: &str| names.split_terminator(',').map(str::to_owned).collect();
    Signals { clock: Some(clock.to_owned()), valid: list(valid), pc: list(pc), instruction: list(instruction) }
}

/// Runs a simulator of player.sv, and returns its dump.
fn play(run: &Run, simulator: &mut Command) -> Vec<u8> {
    let mut cycles = vec![format!("{:049x}", 0); run.commits.last().unwrap().cycle as usize];
    for group in run.commits.chunk_by(|a, b| a.cycle == b.cycle) {
        let (first, second, valid) = (group[0], group.get(1).copied().unwrap_or_default(), 2 * group.len() - 1);
        cycles[first.cycle as usize - 1] =
            format!("{valid}{:08x}{:08x}{:016x}{:016x}", second.word, first.word, second.pc, first.pc);
    }
    // Verilator drops a last line that has no line break.
    run.save("commits.hex", cycles.join("\n") + "\n");
    succeed(simulator.arg(format!("+length={}", cycles.len())).current_dir(run.folder.path()));
    fs::read(run.folder.path().join("wave.dump")).unwrap()
}

pub fn icarus(run: &Run, format: &str) -> Vec<u8> {
    succeed(
        Command::new("iverilog")
            .args(["-g2012", "-o", "player"])
            .arg(test_file("player.sv"))
            .current_dir(run.folder.path()),
    );
    play(run, Command::new("vvp").args(["player", format]))
}

fn verilator(run: &Run, trace_flag: &str) -> Vec<u8> {
    // Verilator and make skip what is up to date.
    let build = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("player{trace_flag}"));
    let mut command = Command::new("verilator");
    command.args([
        "--binary",
        trace_flag,
        "-Wno-fatal",
        "--top",
        "player",
        "-MAKEFLAGS",
        "OPT_FAST=-O0 OPT_GLOBAL=-O0",
        "--Mdir",
    ]);
    succeed(command.arg(&build).arg(test_file("player.sv")));
    play(run, &mut Command::new(build.join("Vplayer")))
}

fn check_every_way(run: &mut Run, dump: &[u8], format: &str) {
    for signals in [
        signals("player.clock", "player.valid[0],player.valid[1]", "pc0,pc1", "insn0,insn1"),
        signals("clk", "core.valid[0],core/valid[1]", "packed_pc[63:0],packed_pc[143:80]", ""),
    ] {
        run.options.signals = signals;
        let profile = run.read(dump);
        assert!(description(&profile).contains(format));
        assert_eq!(run.check(&profile, &[&run.unmarked()]), "");
        assert_eq!(profile.timeline().unwrap().slices.span().start, run.commits[0].cycle);
    }
}

#[test]
fn icarus_dumps_are_read_in_every_packing() {
    let mut run = Run::new(MEMORY, 2, 2000);
    for (flag, format) in [("-vcd", "VCD"), ("-fst", "FST"), ("-fst-speed", "FST"), ("-fst-space", "FST")] {
        let dump = icarus(&run, flag);
        check_every_way(&mut run, &dump, format);
        run.expect(succeed(Command::new("gzip").arg("-c").arg(run.save("plain", dump))), &run.unmarked());
    }
}

#[test]
fn verilator_dumps_are_read() {
    let mut run = Run::new(MEMORY, 2, 2000);
    for (flag, format) in [("--trace", "VCD"), ("--trace-fst", "FST")] {
        let dump = verilator(&run, flag);
        check_every_way(&mut run, &dump, format);
    }
}

#[test]
fn a_pc_may_lack_its_lowest_bit() {
    let mut run = Run::short();
    run.options.signals = signals("clock", "player.valid[0]", "halfword_pc", "");
    for flag in ["-vcd", "-fst"] {
        run.expect(icarus(&run, flag), &run.unmarked());
    }
}

#[test]
fn wrong_signals_are_explained() {
    let mut run = Run::short();
    for flag in ["-vcd", "-fst"] {
        let dump = icarus(&run, flag);
        for (signals, message) in [
            (Signals::default(), "needs --clock SIGNAL; it has player.clock, player.core.clk"),
            (signals("clcok", "never", "pc0", ""), "no signal clcok for --clock; the nearest are player.clock"),
            (
                signals("clock", "never", "top.pc1", ""),
                "no signal top.pc1 for --pc; the nearest are player.pc1, player.pc0",
            ),
            (signals("clock", "player.valid", "pc0", ""), "is 2 bits wide, and must be 1 bit"),
            (signals("clock", "player.valid[2]", "pc0", ""), "the bits of player.valid are [1:0]"),
            (signals("clock", "never,never", "pc0", ""), "2 --valid signals and 1 for --pc"),
            (signals("never", "clock", "pc0", ""), "the --clock signal never rises"),
            (signals("clock", "never", "pc0", ""), "no --valid signal is ever 1"),
            (signals("clock", "player.valid[0]", "pc1", ""), "always has x or z bits"),
        ] {
            run.options.signals = signals;
            run.refuses(&dump, message);
        }
    }
}

const DECLARATIONS: &str = "$comment by hand $end $scope module a $end $var wire 1 ! clk $end $var wire 1 $ ok $end
$var wire 32\n#! pc[31:0] $end $upscope $end $scope module b $end $var wire 1 % clk $end $upscope $end $enddefinitions $end\n";

fn cycle_of(commit: &Commit) -> String {
    format!("#{} 1! 0$ #{} 0! 1$ b{:b} #!\n", 2 * commit.cycle, 2 * commit.cycle + 1, commit.pc)
}

#[test]
fn a_dump_may_be_laid_out_freely_and_paused() {
    let mut run = Run::short();
    let commits: Vec<_> = (0..).zip(run.unmarked()).map(|(cycle, commit)| Commit { cycle, ..commit }).collect();
    let dump = format!(
        "{DECLARATIONS}$comment\n#99999 1!\n$end\n{}#99999\n1!\n",
        commits.iter().map(cycle_of).collect::<String>()
    );
    run.options.signals = signals("a.clk", "ok", "pc", "");
    run.expect(&dump, &commits);
    let paused = dump + "#100000\n$dumpoff x! x$ bx #! $end\n#200000\n$dumpon 0! 1$ bz1 #! $end\n#200001\n1!\nb10";
    let warnings = run.check(&run.read(&paused), &[&commits]);
    assert!(["x or z bits: 1", "pauses: 1", "skipped 1 line"].iter().all(|part| warnings.contains(part)), "{warnings}");
    run.refuses(&DECLARATIONS[..80], "it ends among its declarations");
    run.options.signals.clock = Some("clk".to_owned());
    run.refuses(&paused, "--clock clk could be a.clk, b.clk");
}

#[test]
fn an_fst_that_is_cut_off_says_so() {
    let mut run = Run::short();
    run.options.signals = signals("clock", "player.valid[0]", "pc0", "");
    let dump = icarus(&run, "-fst");
    run.refuses(&dump[..dump.len() - 20], "its list of signals, which comes last, is missing");
}
