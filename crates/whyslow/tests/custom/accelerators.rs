use whyslow_profile::Profile;

use super::{LAPS, PAPER, looping, shipped};
use crate::profiled::{BARE_GCC, Folder, LINUX_GCC};

/// Six cycles a lap, and then `work`, which runs 27 instructions with its callee.
fn program() -> Folder {
    let functions = ".type work, @function; .type count, @function
        work: mv t2, ra; jal count; mv ra, t2; addi a3, a3, 1; ret; .size work, . - work
        count: mv t0, a1; 2: addi t0, t0, -1; bnez t0, 2b; ret; .size count, . - count";
    looping("li a0, -1; li a1, 10; li a2, 3; jal work", "", functions)
}

fn with(machine: &str, keys: &str) -> String {
    format!("{machine}\n[accelerators.work]\n{keys}\n")
}

#[test]
fn a_call_costs_its_latency_and_its_size_over_the_throughput() {
    let folder = program();
    assert_eq!(folder.on(PAPER).total("cycles"), (6 + 27) * LAPS + 4);
    for (keys, call) in [
        ("latency = 5", 5),
        ("latency = 5\nsize_argument = 2", 5 + 10),
        ("latency = 5\nsize_argument = 2\nthroughput = 4", 5 + 3),
        ("latency = 5\nsize_argument = 2\nthroughput = 0.1", 5 + 100),
        ("latency = 5\nsize_argument = [2, 3]\nthroughput = 2", 5 + 15),
        ("latency = 5\ninterval = 11", 5),
    ] {
        let run = folder.on(&with(PAPER, keys));
        assert_eq!((run.total("cycles"), run.total("instructions")), ((6 + call) * LAPS + 4, 6 * LAPS + 4), "{keys}");
        assert_eq!(run.function("work")["self"]["cycles"], call * LAPS);
        assert_eq!(run.function("work")["calls"], LAPS);
        let done = &run.report["custom"]["accelerators"]["work"];
        assert_eq!([&done["calls"], &done["cycles"], &done["instructions"]], [LAPS, call * LAPS, 27 * LAPS]);
    }
    let paced = folder.on(&with(PAPER, "latency = 5\ninterval = 20"));
    assert_eq!(paced.total("cycles"), 20 * (LAPS - 1) + 6 + 5 + 4);
}

#[test]
fn the_function_computes_the_same_however_it_is_entered_and_left() {
    for flags in ["-static", "-pie"] {
        let (folder, rocket) = (Folder::build(LINUX_GCC, "custom/offloaded.c", flags), shipped("rocket"));
        let plain = folder.describe(&rocket).profile_once("-m m.toml ./program");
        let run = folder.on(&with(&rocket, "latency = 100\nsize_argument = 2\nthroughput = 10"));
        assert_eq!(run.stdout, plain.stdout);
        assert_eq!(run.function("work")["self"]["cycles"], 7 * 100 + 40_005);
        assert!(!run.stacks.keys().any(|stack| stack.contains("helper")), "{:?}", run.stacks);
        let last = |run: &crate::profiled::Run| run.stacks.clone().into_iter().find(|it| it.0.contains("afterwards"));
        assert_eq!(last(&run), last(&plain));
        assert_eq!(
            run.function("on_signal")["self"]["instructions"],
            plain.function("on_signal")["self"]["instructions"]
        );
    }
}

#[test]
fn a_board_sees_the_time_pass_and_takes_its_interrupt() {
    let flags = "-march=rv32imc_zicsr -mabi=ilp32 -ffreestanding -nostdlib -Wl,--no-relax,-Ttext=0x80000000";
    let machine =
        with(&shipped("ibex"), "latency = 5000") + "[scratchpads.fast]\nbase = 0x4000_0000\nsize = '1K'\nlatency = 2";
    let run = Folder::build(BARE_GCC, "custom/board.c", flags).on(&machine);
    assert_eq!(run.function("work")["self"]["cycles"], 5000);
    assert!(run.total("instructions") < 2000);
    assert!(run.stacks.keys().any(|stack| stack.ends_with("[timer interrupt];on_timer")), "{:?}", run.stacks);
}

#[test]
fn the_explanation_the_timeline_and_the_return_stack_agree() {
    let folder = program();
    for machine in ["rocket", "boom"] {
        let explained = folder.json_after(&with(&shipped(machine), "latency = 100"), "", "explain");
        let profile = Profile::load(&folder.path("profile.whyslow")).unwrap();
        let cycles = profile.total(0);
        assert_eq!(explained["cycles"], cycles);
        assert!((102 * LAPS..108 * LAPS).contains(&cycles), "{machine}: {cycles}");
        assert!(explained["topdown"]["backend_bound"].as_f64().unwrap() > 0.9);
        assert!(folder.tool(crate::tools::WHYSLOW, "explain").contains("Accelerator work: 1,000 calls"));

        let slices = &profile.timeline().unwrap().slices;
        let weight = |name: &str| -> u64 {
            let is_in = |node| profile.function_name(profile.location_of(node).function) == name;
            slices.entries().filter(|entry| is_in(entry.key)).map(|entry| entry.weights[0]).sum()
        };
        assert_eq!(weight("work"), 100 * LAPS, "{machine}");
        assert!(weight("_start").abs_diff(cycles - 100 * LAPS) < LAPS, "{machine}: {}", weight("_start"));
        assert!(slices.span().end.abs_diff(6 * LAPS) < 10);

        // The caller's own return finds its address on top.
        let wrapper = ".type outer, @function; .type work, @function
            outer: mv t2, ra; jal work; mv ra, t2; ret; .size outer, . - outer
            work: ret; .size work, 4";
        let nested = looping("jal outer", "", wrapper);
        let explained = nested.json_after(&with(&shipped(machine), "latency = 1"), "", "explain");
        assert!(explained["cost"]["bmisp"].as_u64().unwrap() < LAPS / 2, "{machine}: {}", explained["cost"]);
    }
}

#[test]
fn one_that_cannot_do_its_work_says_so() {
    let folder = program();
    for (keys, phrase) in [
        (
            "latency = 1\nfunction = 'wrok'",
            "m.toml:10: there is no function `wrok` for accelerator `work` (nearest: work)",
        ),
        ("latency = 1\nthroughput = 2", "`accelerators.work.size_argument` is missing"),
        ("latency = 1\nsize_argument = 0", "from 1 to 8"),
        ("latency = 1\nsize_argument = 1\nthroughput = nan", "a number above 0"),
        ("latency = 1\n[accelerators.other]\nlatency = 1\nfunction = 'work'", "does not replace already"),
        ("size_argument = 1", "`accelerators.work.latency` is missing"),
    ] {
        folder.assert_refuses(&with(PAPER, keys), &[phrase]);
    }
    folder.on(&with(PAPER, "latency = 1\nsize_argument = 1")).assert_ends(0, &["negative or enormous size"]);
    let unused = looping("nop", "", ".type work, @function; work: ret; .size work, 4");
    unused.on(&with(PAPER, "latency = 1")).assert_ends(0, &["accelerator `work` was never called"]);

    let folder = Folder::new();
    let source = "int work(int n) { return n * n; } int main(int n, char **v) { return work(n) - 1; }";
    std::fs::write(folder.path("a.c"), source).unwrap();
    folder.tool(LINUX_GCC, "-O2 -g -o program a.c");
    let absent = "latency = 1\n[accelerators.absent]\nlatency = 1";
    folder.on(&with(PAPER, absent)).assert_ends(0, &["where work was inlined", "there is no function `absent`"]);
}

#[test]
fn a_vliw_machine_explains_the_same_cycles() {
    let (folder, machine) = (program(), with(&shipped("dsp").replace("\"rv32\"", "\"rv64\""), "latency = 100"));
    let run = folder.on(&machine);
    assert_eq!(run.function("work")["self"]["cycles"], 100 * LAPS);
    assert_eq!(folder.json_after(&machine, "", "explain")["cycles"], run.total("cycles"));
    assert!(folder.tool(crate::tools::WHYSLOW, "explain").contains("Accelerator work: 1,000 calls"));
}

#[test]
fn a_child_process_adds_its_own_calls() {
    let folder = Folder::new();
    let source = "int fork(void), wait(int *); __attribute__((noipa)) int work(void) { return 0; }
        int main(void) { work(); if (fork()) wait(0); else work(); return work(); }";
    std::fs::write(folder.path("a.c"), source).unwrap();
    folder.tool(LINUX_GCC, "-O2 -static -o program a.c");
    let run = folder.describe(&with(PAPER, "latency = 7")).profile_once("-m m.toml ./program");
    assert_eq!(
        [&run.report["custom"]["accelerators"]["work"]["calls"], &run.function("work")["self"]["cycles"]],
        [4, 28]
    );
}
