//! One program at a time, in the cases that defeat a comparison of function names.

use crate::paper::{System, assert_folded, fact, folded, total, warnings};

#[test]
fn direct_recursion_has_a_frame_for_each_call() {
    System::bare("main: jal down; nop\n down: beqz a0, 1f; jal down; 1: ret").expect(
        "main down:0-1 down:0-1 down down:2 down:2 down:2 main:1",
        "main 2\n main;down 3\n main;down;down 3\n main;down;down;down 2",
    );
}

#[test]
fn recursion_past_the_limit_is_folded_and_still_unwinds() {
    let system = System::bare("main: jal down; nop\n down: beqz a0, 1f; jal down; 1: ret");
    let profile = system.profile(&format!("main {} down {} main:1", "down:0-1 ".repeat(999), "down:2 ".repeat(1000)));
    let stacks = folded(&profile, "cycles");
    assert_eq!((stacks["main"], stacks["main;down"], total(&profile, "cycles")), (2, 3, 3001));
    assert_eq!(stacks.keys().map(|stack| stack.matches("down").count()).max(), Some(256));
    assert!(fact(&profile, "Recursion").is_some());
}

#[test]
fn a_loop_of_tail_calls_stays_flat() {
    System::bare("main: jal ping; nop\n ping: beqz a0, 1f; j pong; 1: ret\n pong: nop; jr a5").expect(
        &format!("main {} ping ping:2 main:1", "ping:0-1 pong:0-1 ".repeat(1000)),
        "main 2\n main;ping 2002\n main;pong 2000",
    );
}

#[test]
fn a_pc_without_a_symbol_keeps_its_callers_and_callees() {
    System::bare("main: jal outer; nop\n outer: jalr a5; nop; ret\n callback: nop; ret").expect(
        "main outer 0x5000:0-2 callback:0-1 0x5000:3-4 outer:1-2 main:1",
        "main 2\n main;outer 3\n main;outer;[code at 0x5000] 5\n main;outer;[code at 0x5000];callback 2",
    );
}

#[test]
fn mapping_symbols_name_nothing() {
    // The assembler puts `$x` at each start of code, and `$d` at the data.
    let listing =
        "main: jal copy; nop\n .word 0\n copy:\n nop\n .option rvc\n .option norvc\n j 1f\n .word 0\n1:\n ret";
    System::bare(listing).expect("main copy:0-1 copy:3 main:1", "main 2\n main;copy 3");
}

#[test]
fn an_unknown_instruction_is_opaque() {
    let system = System::bare("main: jal work; nop\n work: .insn 0x0000000b; .insn 0x0000002b; nop; ret");
    let profile = system.expect("main work +5 work:1 work:3 main:1", "main 2\n main;work 8");
    assert_eq!((warnings(&profile).as_str(), fact(&profile, "Gaps in the trace")), ("", None));
}

#[test]
fn windows_that_end_at_a_return_have_a_gap_between_them() {
    let system = System::bare("main: jal work; nop\n work: nop; nop; ret");
    system.expect("work:0-2 +5000 work:0-2", "[unknown callers];work 6\n [gap] 5000");
    system.expect("work:1-2 +5000 work:1-2", "[unknown callers];work 4\n [gap] 5000");
}

#[test]
fn a_trace_may_begin_in_what_a_handler_called() {
    let system = System::bare(
        "main: nop; nop\n serve: ret\n handler: csrrw sp, mscratch, sp; jal serve; csrrw sp, mscratch, sp; mret",
    );
    system.expect(
        "serve handler:2-3 main:1",
        "[unknown callers];main 1
         [unknown callers];main;[trap];handler 2
         [unknown callers];main;[trap];handler;serve 1",
    );
}

const TRAPS: &str = "main: jal work; jalr a5; nop
                     work: nop; ecall; lw a0, (a0); ret
                     leaf: nop; ret
                     handler: csrrw sp, mscratch, sp; jal serve; mret
                     serve: ret";

#[test]
fn traps_are_frames_that_say_what_the_trace_knows() {
    let system = System::bare(TRAPS);
    let handled = "handler:0-1 serve handler:2";
    for (trace, marker, own) in [
        (format!("work:0-1 {handled} work:2-3"), "[trap: system call]", 4),
        (format!("work work:1! {handled} work:2-3"), "[trap: system call]", 4),
        (format!("work {handled} work:2-3"), "[trap: system call]", 3),
        (format!("work:0-1 work:2! {handled} work:2-3"), "[trap: exception]", 5),
        (format!("work:0-1 work:2? {handled} work:2-3"), "[trap: interrupt]", 5),
        (format!("work:0-2 {handled} work:2-3"), "[trap]", 5),
        (format!("work:0-2 {handled} work:3"), "[trap]", 4),
    ] {
        let handler = format!("main;work;{marker};handler");
        system.expect(
            &format!("main {trace} main:1"),
            &format!("main 2\n main;work {own}\n {handler} 3\n {handler};serve 1"),
        );
    }
}

#[test]
fn an_interrupt_holds_up_a_call_or_a_return() {
    let handled = "handler:0-1 serve handler:2";
    System::bare(TRAPS).expect(
        &format!("main {handled} work:0-3 {handled} main:1 {handled} {handled} leaf:0-1 main:2"),
        "main 3\n main;work 4\n main;leaf 2
         main;[trap];handler 9\n main;[trap];handler;serve 3
         main;work;[trap];handler 3\n main;work;[trap];handler;serve 1",
    );
}

#[test]
fn interrupts_nest() {
    System::bare(TRAPS).expect(
        "main work:0-2 handler:0-1 handler:0-1 serve handler:2 serve handler:2 work:3 main:1",
        "main 2\n main;work 4\n main;work;[trap];handler 3\n main;work;[trap];handler;serve 1
         main;work;[trap];handler;[trap];handler 3\n main;work;[trap];handler;[trap];handler;serve 1",
    );
}

const NESTED: &str = "start: jal main; j start
                      main: nop; jal outer; jal other; ret
                      outer: nop; jal inner; ret
                      inner: nop; nop; nop; ret
                      other: nop; nop; nop; nop; nop; nop; nop; nop; ret";

#[test]
fn a_trace_that_begins_mid_stack_learns_its_callers_from_the_returns() {
    System::bare(NESTED).expect(
        "inner:2-3 outer:2 main:2 other:0-3",
        "[unknown callers];main 1\n [unknown callers];main;outer 1\n [unknown callers];main;outer;inner 2
         [unknown callers];main;other 4",
    );
}

#[test]
fn callers_are_found_however_late_the_return_comes() {
    let system = System::bare("start: jal main\n main: jal spin; nop\n spin: nop; bnez a0, spin; ret");
    let trace = format!("spin:1 {} spin:2 main:1", "spin:0-1 ".repeat(300_000));
    system.expect(&trace, "[unknown callers];main 1\n [unknown callers];main;spin 600002");
}

#[test]
fn a_gap_is_a_frame_and_the_stack_after_it_is_not_guessed() {
    let profile = System::bare(NESTED).expect(
        "start main:0-1 outer:0-1 inner +1000 other:6-8 main:3",
        "start 1\n start;main 2\n start;main;outer 2\n start;main;outer;inner 1\n [gap] 1000
         [unknown callers];main;other 3\n [unknown callers];main 1",
    );
    assert_eq!(fact(&profile, "Gaps in the trace"), Some("1"));
}

#[test]
fn a_lost_call_or_return_does_not_cost_the_stack() {
    let profile = System::bare(NESTED).profile("start main:0-1 outer inner:0-2 outer:2 main:2");
    assert_folded(&profile, "instructions", "start 1\n start;main 3\n start;main;outer 2\n start;main;outer;inner 3");
    assert_eq!((fact(&profile, "Missing commits"), fact(&profile, "Gaps in the trace")), (Some("2"), None));
}

#[test]
fn a_trace_that_begins_in_a_handler_shows_what_it_interrupted() {
    System::bare(TRAPS).expect(
        "serve handler:2 work:3 main:1",
        "[unknown callers];main 1\n [unknown callers];main;work 1\n [unknown callers];main;work;[trap];handler 1
         [unknown callers];main;work;[trap];handler;serve 1",
    );
}

#[test]
fn a_handler_may_follow_the_instruction_that_it_interrupts() {
    System::bare("idle: nop; j idle\n handler: csrr t0, mcause; mret")
        .expect("idle idle:1? handler:0-1 idle:1", "idle 3\n idle;[trap: interrupt];handler 2");
}

#[test]
fn a_tail_call_that_was_held_up_is_no_return() {
    let system = System::bare("handler: csrrw sp, mscratch, sp; mret\n a: jr a5\n main: nop; jal a; nop\n b: nop; ret");
    let stacks = folded(&system.profile("main:0-1 a handler:0-1 b:0-1 main:2"), "cycles");
    assert_eq!(stacks.get("main;b"), Some(&2), "{stacks:#?}");
}

#[test]
fn code_that_prepares_for_traps_is_no_handler() {
    System::bare("main: jalr a5; jalr a5\n set: csrw mscratch, a0; ret\n enter: mv t0, sp; csrw sscratch, t0; sret")
        .expect("main set:0-1 main:1 enter:0-1", "main 2\n main;set 2\n main;enter 2");
}

#[test]
fn a_new_task_is_not_the_callee_of_a_far_call_that_was_interrupted() {
    let system =
        System::bare("main: call work; nop\n work: ret\n task: li a0, 1; j task\n tick: csrrw sp, mscratch, sp; mret");
    system.expect(
        "main:0-1 tick:0-1 task tick:0-1 work main:2",
        "main 3\n main;work 1\n main;[trap];tick 2\n task 1\n task;[trap];tick 2",
    );
}
