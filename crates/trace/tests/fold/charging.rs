//! Which commit pays for which cycle.

use whyslow_profile::Axis;

use crate::paper::{System, assert_folded, folded, total, warnings};

const CALL: &str = "main: nop; jal work; nop; wfi; nop
                    work: nop; ret
                    handler: csrr t0, mcause; mret";

#[test]
fn a_wait_belongs_to_the_commit_that_ends_it() {
    let profile = System::bare(CALL).expect("main:0-1 +30 work:0-1 +7 main:2", "main 10\n main;work 32");
    assert_folded(&profile, "instructions", "main 3\n main;work 2");
}

#[test]
fn the_oldest_commit_of_a_cycle_pays_for_it() {
    let profile = System::bare(CALL).expect("main & main:1 & work +3 work:1 & main:2", "main 1\n main;work 4");
    assert_eq!(total(&profile, "instructions"), 5);
}

#[test]
fn a_sleep_belongs_to_the_sleeper() {
    System::bare(CALL).expect(
        "main:0-1 work:0-1 main:2-3 +500 handler:0-1 main:4",
        "main 505\n main;work 2\n main;[trap: interrupt];handler 2",
    );
}

#[test]
fn a_trapped_instruction_has_cycles_and_is_not_counted() {
    let trace = "main:0-1 +4 work! handler:0-1 work:0-1";
    let profile = System::bare(CALL).expect(trace, "main 2\n main;work 7\n main;work;[trap: exception];handler 2");
    assert_eq!(folded(&profile, "instructions")["main;work"], 2);
}

#[test]
fn a_trace_without_cycles_has_no_such_metric() {
    let mut system = System::bare(CALL);
    system.options.cycles = None;
    let profile = system.profile("main:0-1 +30 work:0-1 main:2");
    assert_eq!((profile.metric("cycles"), profile.timeline().unwrap().axis), (None, Axis::Instructions));
    assert_folded(&profile, "instructions", "main 3\n main;work 2");
}

#[test]
fn time_that_runs_backwards_is_a_gap_and_a_warning() {
    let system = System::bare(CALL);
    let profile = system.try_commits(&system.commits("main:0-1 +9 work:0-1").repeat(2)).unwrap();
    assert_folded(&profile, "cycles", "main 4\n main;work 22");
    assert!(warnings(&profile).contains("time runs backwards"));
}

#[test]
fn an_absurd_cycle_is_refused() {
    let system = System::bare(CALL);
    let error = system.try_commits(&system.commits("main +72057594037927936 main:1")).map(drop).unwrap_err();
    assert!(error.contains("which column is the cycle"), "{error}");
}
