//! What the caches, the predictor and the triggers make of `programs/x86_model.S`, worked out on paper.
#![cfg(target_arch = "x86_64")]

mod profiled;
mod tools;

use profiled::{Folder, Run};

fn build() -> Folder {
    Folder::build("gcc", "x86_model.S", "-nostdlib -static")
}

fn profile(folder: &Folder, options: &str) -> Run {
    let run = folder.profile_once(&format!("--detail fast {options} ./program"));
    run.assert_ends(0, &[]);
    run
}

fn own(run: &Run, function: &str, metric: &str) -> u64 {
    run.function(function)["self"][metric].as_u64().unwrap()
}

#[test]
fn loops_that_overflow_a_cache_miss_in_every_pass_and_others_in_the_first() {
    let folder = build();
    let misses = |options| {
        let run = profile(&folder, options);
        let data = ["sweep", "nine_in_a_set"].map(|function| own(&run, function, "l1d_misses"));
        (data, own(&run, "long_code", "l1i_misses"))
    };
    // The return of `sweep` finds that the stack has been pushed out. The second set-up is not modelled inline.
    for options in ["", "--set l1d.replacement=fifo --set l1i.replacement=fifo"] {
        assert_eq!(misses(options), ([10 * 1024 + 1, 9 * 1000], 10 * 1025), "{options}");
    }
    assert_eq!(misses("--set l1d.size=96K --set l1d.ways=24 --set l1i.size=128K"), ([1024, 9], 1025));
}

#[test]
fn a_vector_that_straddles_two_lines_is_one_load_and_misses_both() {
    let run = profile(&build(), "");
    assert_eq!(["loads", "l1d_misses"].map(|metric| own(&run, "straddle", metric)), [32 + 1, 2 * 32]);
}

#[test]
fn patterns_are_learnt_and_coins_are_not() {
    let run = profile(&build(), "");
    let misses = |function| own(&run, function, "branch_misses");
    assert_eq!(own(&run, "alternate", "branches"), 10_000_000);
    assert_eq!(own(&run, "alternate", "instructions"), 2 + 5_000_000 * 9 / 2);
    assert!(misses("alternate") < 20, "{}", misses("alternate"));
    assert!((48_000..52_000).contains(&misses("coin")), "{}", misses("coin"));
    assert!(misses("round_robin") < 20, "{}", misses("round_robin"));
    (0..8).for_each(|number| assert_eq!(run.function(&format!("target_{number}"))["calls"], 1000));
}

#[test]
fn returns_past_the_return_stack_are_mispredicted() {
    let folder = build();
    let [short, long] = [32, 255].map(|entries| profile(&folder, &format!("--set predictor.return_stack={entries}")));
    assert_eq!(short.total("branch_misses") - long.total("branch_misses"), 101 - 32);
}

#[test]
fn triggers_count_exactly_what_lies_between_them() {
    let folder = build();
    let instructions = |options| profile(&folder, options).total("instructions");
    // With the call that follows.
    assert_eq!(instructions("--start func:nine_in_a_set --stop func:long_code"), 2 + 1000 * 11 + 1 + 1);
    // From each `and eax, 7` up to its `dec ecx`.
    assert_eq!(instructions("--start insn:0x07e083/0xffffff --stop insn:0xc9ff/0xffff"), 8000 * 3);
    let cycles = profile(&folder, "--start cycle:1000000 --stop cycle:3000000").total("cycles");
    assert!(cycles.abs_diff(2_000_000) < 100, "{cycles}");
}

#[test]
fn the_level_of_detail_changes_no_miss() {
    let folder = build();
    let [fast, shotgun] =
        ["fast", "shotgun"].map(|detail| folder.profile_once(&format!("--detail {detail} ./program")));
    for metric in ["instructions", "loads", "branch_misses", "l1i_misses", "l1d_misses", "llc_misses", "dtlb_misses"] {
        assert_eq!(fast.total(metric), shotgun.total(metric), "{metric}");
    }
}
