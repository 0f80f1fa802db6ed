//! A design that commits what the test tells it to, so that every count is known beforehand.

use std::fmt::Write;
use std::fs::{self, File};
use std::sync::LazyLock;

use crate::profiled::{BARE_GCC, Folder, Run, assert_says, source};
use crate::tools::succeed;
use crate::{own, trace};

const BASE: u64 = 0x8000_0000;
const NOP: u64 = 0x13;
const RETURN: u64 = 0x8067;
const PERIOD: usize = 1000;
const DELAY: usize = 3;
/// The probes that are bound to the toy, and what each adds to `toy.toml`.
const PROBES: [(&str, &str); 5] = [
    ("all", ""),
    ("function", "start = 'func:work'\nstop = 'pc:0x80000004'"),
    ("mask", "start = 'insn:0x6f/0x7f'\nstop = 'insn:0xef/0xfff'"),
    ("cycle", "start = 'cycle:2500'\nstop = 'cycle:4200'"),
    ("signal", "start = 'signal:level == 700'\nstop = 'signal:level == 900'"),
];

/// It lives as long as the process, so it has a fixed place.
static SIMULATOR: LazyLock<String> = LazyLock::new(|| {
    let (folder, objects) = (program(), concat!(env!("CARGO_TARGET_TMPDIR"), "/toy"));
    let mut verilator =
        folder.command("verilator", "--cc --exe --build -j 2 --no-timing --top-module top --prefix Vtop");
    verilator.args(["-CFLAGS", "-O0", "--Mdir", objects]).args(["toy.sv", "toy.cpp"].map(|it| source("rtl").join(it)));
    for (name, triggers) in PROBES {
        describe(&folder, name, triggers);
        succeed(folder.whyslow("rtl probe probes.toml --elf program -o").arg(objects));
        verilator.args([".sv", "_bind.sv", "_host.cpp"].map(|suffix| format!("{objects}/{name}{suffix}")));
    }
    // Verilator's warnings are errors here, as they are for most users.
    succeed(&mut verilator);
    format!("{objects}/Vtop")
});

fn program() -> Folder {
    Folder::build(BARE_GCC, "rtl/toy.S", "-march=rv32i -mabi=ilp32 -nostdlib -Wl,-Ttext=0x80000000")
}

fn describe(folder: &Folder, name: &str, triggers: &str) {
    let common = fs::read_to_string(source("rtl/toy.toml")).unwrap();
    fs::write(folder.path("probes.toml"), format!("name = '{name}'\n{triggers}\n{common}")).unwrap();
}

/// The offset and the word of the program's instruction that commits in this place.
fn instruction(index: usize) -> (u64, u64) {
    match index as u64 % 12 {
        0 => (0, 0x00c0_00ef),
        9 => (44, RETURN),
        10 => (4, NOP),
        11 => (8, 0xff9f_f06f),
        step => (8 + 4 * step, NOP),
    }
}

#[derive(Clone, Copy, Default)]
struct Cycle {
    valid: u8,
    miss: u64,
    bytes: u64,
}

fn random_cycles(count: usize) -> Vec<Cycle> {
    let mut random = fastrand::Rng::with_seed(6);
    let cycle = |_| Cycle { valid: random.u8(0..4), miss: u64::from(random.u8(0..5) == 0), bytes: random.u64(0..16) };
    (0..count).map(cycle).collect()
}

/// Runs the simulator, and returns its folder and its warnings. `level` is the low half of the cycle's number.
fn play(cycles: &[Cycle], arguments: &str) -> (Folder, String) {
    let (folder, mut script, mut next) = (program(), "1 3 0 0 1 1 1\n0 3 0 0 1 1 1\n".to_owned(), 0);
    for (number, &Cycle { valid, miss, bytes }) in (1_u32..).zip(cycles) {
        let [first, second] = [1, 2].map(|slot| {
            let (offset, word) = instruction(next);
            next += usize::from(valid & slot != 0);
            (BASE + offset) << 32 | word
        });
        writeln!(script, "1 {valid} {first} {second} {miss} {bytes} {}", number as u16).unwrap();
    }
    fs::write(folder.path("script"), script).unwrap();
    let output = succeed(folder.command(&SIMULATOR, arguments).stdin(File::open(folder.path("script")).unwrap()));
    (folder, String::from_utf8(output.stderr).unwrap())
}

/// A commit, with what has happened since the one before.
struct Committed {
    cycle: usize,
    offset: u64,
    counts: [u64; 5],
}

const METRICS: [&str; 5] = ["instructions", "cycles", "misses", "late", "bytes"];

fn commits(cycles: &[Cycle]) -> Vec<Committed> {
    let (mut commits, mut pending) = (Vec::new(), [0; 4]);
    for (index, cycle) in cycles.iter().enumerate() {
        let late = index.checked_sub(DELAY).map_or(0, |earlier| cycles[earlier].miss);
        pending = [pending[0] + 1, pending[1] + cycle.miss, pending[2] + late, pending[3] + cycle.bytes];
        for _ in 0..cycle.valid.count_ones() {
            let [waited, misses, late, bytes] = std::mem::take(&mut pending);
            let counts = [1, if commits.is_empty() { 1 } else { waited }, misses, late, bytes];
            commits.push(Committed { cycle: index + 1, offset: instruction(commits.len()).0, counts });
        }
    }
    commits
}

#[track_caller]
fn assert_counts(run: &Run, commits: &[Committed]) {
    for (function, offsets) in [("_start", 0..12), ("work", 12..48)] {
        let within = || commits.iter().filter(|commit| offsets.contains(&commit.offset));
        let expected: Vec<u64> = (0..5).map(|metric| within().map(|commit| commit.counts[metric]).sum()).collect();
        assert_eq!(METRICS.map(|metric| own(run, function, metric))[..], expected, "{function}");
    }
}

/// The rows of numbers in a counter file.
fn samples(folder: &Folder, name: &str) -> Vec<Vec<u64>> {
    let text = fs::read_to_string(folder.path(name)).unwrap();
    text.lines().filter_map(|line| line.split(',').map(|cell| cell.parse().ok()).collect()).collect()
}

fn records(folder: &Folder, name: &str) -> Vec<u8> {
    let bytes = fs::read(folder.path(name)).unwrap();
    bytes[bytes.windows(2).position(|pair| pair == b"\n\n").unwrap()..].to_vec()
}

#[test]
fn each_function_gets_the_cycles_and_events_since_the_commit_before() {
    // Long enough for the 16-bit counters to wrap, with a silence longer than the heartbeat.
    let mut cycles = random_cycles(150_000);
    cycles[20_000..100_000].iter_mut().for_each(|cycle| *cycle = Cycle { valid: 0, miss: 1, bytes: 15 });
    let (folder, warnings) = play(&cycles, "");
    assert_eq!(warnings, "");
    let run = trace(&folder, "--elf program --counters all-0.csv all-0.trace");
    assert_counts(&run, &commits(&cycles));
    assert_eq!(run.stacks.keys().collect::<Vec<_>>(), ["_start", "_start;work"]);

    let sum = |end: usize, of: fn(&Cycle) -> u64| cycles[..end].iter().map(of).sum::<u64>();
    let row = |end: usize| {
        let (misses, late) = (sum(end, |it| it.miss), sum(end - DELAY, |it| it.miss));
        vec![end as u64, end as u64, misses, late, sum(end, |it| it.bytes), end as u64 % 65536]
    };
    assert_eq!(samples(&folder, "all-0.csv"), (PERIOD..=cycles.len()).step_by(PERIOD).map(row).collect::<Vec<_>>());
    assert_says(&fs::read_to_string(folder.path("all-0.csv")).unwrap(), &[r#","'=A ""miss"", or\ two??/","#]);
}

#[test]
fn a_slow_reader_of_the_stream_gets_the_same_files_if_it_holds_the_clock() {
    let (folder, _) = play(&random_cycles(5_000), "");
    assert_eq!(records(&folder, "all-1.trace"), records(&folder, "all-0.trace"));
    assert_eq!(samples(&folder, "all-1.csv"), samples(&folder, "all-0.csv"));
}

#[test]
fn packets_that_the_stream_loses_are_reported_as_gaps() {
    let (folder, _) = play(&random_cycles(5_000), "ignore-stall");
    let [whole, holed] = ["all-0", "all-1"].map(|name| trace(&folder, &format!("--elf program {name}.trace")));
    holed.assert_ends(0, &["queue overflowed", "`stall`"]);
    for metric in METRICS {
        assert!((1..whole.total(metric)).contains(&holed.total(metric)), "{metric}");
    }
}

#[test]
fn triggers_in_the_logic_keep_the_commits_between_them() {
    let cycles = random_cycles(5_000);
    let (folder, _) = play(&cycles, "");
    let all = commits(&cycles);
    let check = |name: &str, is_kept: fn(&Committed) -> bool| {
        let run = trace(&folder, &format!("--elf program {name}-0.trace"));
        assert_eq!(run.total("instructions"), all.iter().filter(|commit| is_kept(commit)).count() as u64, "{name}");
    };
    check("function", |commit| commit.offset >= 12);
    check("cycle", |commit| (2500..4200).contains(&commit.cycle));
    check("signal", |commit| (700..900).contains(&commit.cycle));
    // `jal` starts it, and the next `jal ra` stops it. That leaves `j`, and the very first call with all it does.
    let kept = 11 + all.iter().filter(|commit| commit.offset == 8).count() as u64;
    assert_eq!(trace(&folder, "--elf program mask-0.trace").total("instructions"), kept);
    let sampled_at: Vec<_> = samples(&folder, "cycle-0.csv").iter().map(|row| row[0]).collect();
    assert_eq!(sampled_at, [2500, 3000, 4000, 4200]);
}

#[test]
fn a_value_too_wide_for_its_event_is_named_once() {
    let (_, warnings) = play(&[Cycle { valid: 1, miss: 0, bytes: 16 }; 10], "");
    assert_eq!(warnings.matches("whyslow_all miscounts bytes").count(), 1, "{warnings}");
    assert_says(&warnings, &["whyslow_cycle recorded no commit", "start trigger"]);
}

#[test]
fn a_cut_or_damaged_trace_gives_what_came_before() {
    let (folder, _) = play(&random_cycles(3_000), "");
    let whole = fs::read(folder.path("all-0.trace")).unwrap();
    let total = trace(&folder, "--elf program all-0.trace").total("instructions");
    fs::write(folder.path("cut"), &whole[..whole.len() / 2]).unwrap();
    let run = trace(&folder, "--elf program cut");
    run.assert_ends(0, &["the profile covers what came before"]);
    assert!((total * 4 / 10..total * 6 / 10).contains(&run.total("instructions")));

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30 {
        let mut damaged = whole.clone();
        let at = random.usize(..whole.len() - 12);
        random.fill(&mut damaged[at..at + 12]);
        fs::write(folder.path("damaged"), damaged).unwrap();
        let output = folder.whyslow("trace --elf program damaged").output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn yosys_synthesizes_the_stream_without_latches_or_warnings() {
    let folder = program();
    describe(&folder, "probe", PROBES[1].1);
    succeed(&mut folder.whyslow("rtl probe probes.toml --elf program -o ."));
    let script = "read_verilog -sv probe.sv; hierarchy -check -top whyslow_probe_stream; proc; \
                  select -assert-none t:$*latch*; synth_ice40; check -assert; select -assert-min 1 t:SB_RAM40_4K";
    succeed(folder.command("yosys", "-q -e . -p").arg(script));
}
