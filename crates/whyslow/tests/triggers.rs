//! `--start` and `--stop`. The counts come from reading `programs/triggers.S`.

mod profiled;
mod tools;

use profiled::{BARE_GCC, Folder, LINUX_GCC, Run, assert_says};

const ROUNDS: u64 = 3;
const START_HINT: &str = "insn:0x00102013/0xffffffff";
const STOP_HINT: &str = "insn:0x00202013/0xffffffff";

fn build() -> Folder {
    Folder::build(LINUX_GCC, "triggers.S", "-nostdlib -static")
}

fn profile(folder: &Folder, triggers: &str) -> Run {
    let run = folder.profile(&format!("{triggers} ./program"));
    run.assert_ends(0, &[]);
    run
}

fn instructions(folder: &Folder, triggers: &str) -> u64 {
    profile(folder, triggers).total("instructions")
}

#[test]
fn function_triggers_rearm_and_keep_whole_stacks() {
    let run = profile(&build(), "--start func:open --stop func:close");
    assert_eq!(Vec::from_iter(run.stacks), [("_start".into(), ROUNDS * 18), ("_start;open".into(), ROUNDS * 3)]);
}

#[test]
fn either_trigger_works_alone() {
    let folder = build();
    assert_eq!(instructions(&folder, ""), 82);
    let (before, after) = (profile(&folder, "--stop func:close"), profile(&folder, "--start func:close"));
    assert_eq!((before.total("instructions"), after.total("instructions")), (23, 59));
    let whole = profile(&folder, "--start func:close --stop func:close");
    assert_eq!(whole.total("instructions"), 26 + 7, "one trigger for both toggles counting");
}

#[test]
fn address_triggers_split_straight_code() {
    let folder = build();
    let middle = folder.address_of("middle");
    assert_eq!(instructions(&folder, &format!("--start pc:{middle:#x} --stop pc:{}", middle + 4)), ROUNDS);
    assert_eq!(instructions(&folder, &format!("--start pc:{:#x} --stop pc:{middle:#x}", middle + 4)), 82 - 17 - ROUNDS);
}

#[test]
fn instruction_triggers_match_under_their_mask() {
    let folder = build();
    assert_eq!(instructions(&folder, &format!("--start {START_HINT} --stop {STOP_HINT}")), ROUNDS * 3);
    let any_return = "insn:0x67/0x7f";
    assert_eq!(instructions(&folder, &format!("--start {START_HINT} --stop {any_return}")), ROUNDS * 7);
}

#[test]
fn cycle_triggers_cut_a_run_into_parts_that_add_up() {
    let folder = Folder::build(LINUX_GCC, "stacks/recursion.c", "-static");
    let parts = ["--stop cycle:100000", "--start cycle:100000 --stop cycle:250000", "--start cycle:250000"];
    let parts = parts.map(|triggers| profile(&folder, triggers));
    assert!(parts[0].total("cycles").abs_diff(100_000) < 500, "{}", parts[0].total("cycles"));
    assert!(parts[1].total("cycles").abs_diff(150_000) < 500, "{}", parts[1].total("cycles"));
    let whole = profile(&folder, "");
    for metric in ["instructions", "cycles", "loads", "l1d_misses", "branch_misses"] {
        assert_eq!(parts.iter().map(|part| part.total(metric)).sum::<u64>(), whole.total(metric), "{metric}");
    }
}

#[test]
fn triggers_find_relocated_code_and_libraries() {
    let folder = Folder::build(LINUX_GCC, "stacks/library.c", "-pie");
    let mark = folder.address_of("mark");
    let run = profile(&folder, &format!("--start pc:{mark:#x} --stop insn:0/0"));
    assert_eq!(run.total("instructions"), 16, "one for each call of mark");
    let run = profile(&folder, "--start func:lfind --stop func:compare");
    assert!(
        run.stacks.len() == 1 && run.stacks.keys().all(|stack| stack.contains(";main;search;lfind")),
        "{:?}",
        run.stacks
    );
}

#[test]
fn triggers_work_on_bare_metal() {
    let flags = "-march=rv32imc_zicsr -mabi=ilp32 -ffreestanding -nostdlib -Wl,--no-relax,-Ttext=0x80000000";
    let folder = Folder::build(BARE_GCC, "board/traps.c", flags);
    let run = profile(&folder, "--start func:skip --stop insn:0x30200073/0xffffffff");
    assert_eq!(Vec::from_iter(run.stacks.keys()), ["_start;main;provoke;skip"]);
}

#[test]
fn a_trigger_that_cannot_fire_is_reported() {
    let folder = build();
    let refusal = folder.whyslow("run --start func:opne ./program").output().unwrap();
    assert_eq!(refusal.status.code(), Some(125));
    assert_says(&String::from_utf8_lossy(&refusal.stderr), &["opne", "open"]);
    let run = profile(&folder, "--start pc:0x10");
    run.assert_ends(0, &["never fired"]);
    assert_eq!(run.total("instructions"), 0);
}
