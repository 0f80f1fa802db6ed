//! Interrupts, sleep and bus errors.

use crate::profiled::{Folder, assert_says};
use crate::{QUANTA, RV32, RV64};

/// The handler writes to the SRAM at once, acknowledges the doorbell, and counts in `a0`.
const COUNTING: &str = "lui s0, 0x40000; lui s1, 0x50000; la t0, 1f; csrw mtvec, t0; li t0, 0x800; csrw mie, t0; j 2f
    1: sw zero, 0(s0); sw zero, 0(s1); addi a0, a0, 1; mret
    2: csrsi mstatus, 8";

#[test]
fn each_line_ends_a_wfi_at_its_own_time() {
    let body =
        "lui s0, 0x40000; li t0, 0x888; csrw mie, t0\nwfi\nsw zero, 0(s0); csrr a0, mip; srli a0, a0, 3; ori a0, a0, 2
        srli a1, a0, 6; or a0, a0, a1; andi a0, a0, 0x1f";
    let folder = Folder::new().assemble("sleeper", RV32, body);
    for (line, status) in [("software", 3), ("timer", 18), ("external", 6)] {
        let run = folder.simulate_all(&format!("program=sleeper log {line}=5005"));
        // It wakes in cycle 501, and the wfi itself takes 4.
        assert_eq!(run.times_of("hart 0 writes"), [5050]);
        assert_eq!(run.cores[0].at("sleeper.S", 2, "idle_cycles"), 501 - 4);
        run.assert_exits(0, status);
    }
}

#[test]
fn the_boards_own_timer_ends_a_wfi() {
    let body = "lui s0, 0x40000; li s1, 0x2004000; li t0, 1000; sw t0, 0(s1); sw zero, 4(s1); li t0, 0x80; csrw mie, t0
        wfi; sw zero, 0(s0)";
    let run = Folder::new().assemble("timer", RV32, body).simulate_all("program=timer log");
    assert_eq!(run.times_of("hart 0 writes"), [10 * (1000 + 4)]);
}

#[test]
fn a_busy_core_takes_an_interrupt_once_and_within_a_quantum() {
    let folder =
        Folder::new().assemble("busy", RV32, &format!("{COUNTING}\nli s2, 2000; 3: addi s2, s2, -1; bnez s2, 3b"));
    for quantum in [0, 125, 1000, 20_000] {
        let run = folder.simulate(&format!("program=busy log external=5005 quantum={quantum}"));
        run.assert_exits(0, 1);
        let boundary = 5005_u64.next_multiple_of(quantum.max(1));
        let taken = run.times_of("hart 0 writes 4 at 40000000")[0];
        assert!(
            (5005..boundary + quantum / 8 + 100).contains(&taken),
            "taken at {taken} ns with a quantum of {quantum}"
        );
    }
}

#[test]
fn one_core_interrupts_another() {
    let ringer = "lui s1, 0x50000; li s2, 100; 1: addi s2, s2, -1; bnez s2, 1b; sw s1, 4(s1)";
    let folder = Folder::new().assemble("ringer", RV32, ringer);
    let folder = folder.assemble("sleeper", RV32, &format!("{}\nwfi", COUNTING.replace("0(s1)", "4(s1)")));
    let run = folder.simulate_all("program=ringer program=sleeper log");
    // The store begins in cycle 2 + 99 * 4 + 2, the bus takes 2, and the wfi 4.
    assert_eq!((run.times_of("hart 0 writes"), run.times_of("hart 1 writes")[0]), (vec![4000], 4060));
    run.assert_exits(1, 1);
}

#[test]
fn a_bus_error_is_an_access_fault() {
    const OPTIONS: &str = "program=wild rest set=board.stubs.hidden.base=0x58000000";
    let body = "la t0, 1f; csrw mtvec, t0; li s0, ADDRESS
        ACCESS a0, 0(s0)
        1: csrr a0, mcause; csrr a1, mtval; beq a1, s0, 2f; li a0, 99; 2:";
    // A stub and the board's UART would be at the first two addresses.
    for (flags, address) in [(RV32, "0x58000000"), (RV32, "0x10000000"), (RV64, "0x7000000000000")] {
        for (instruction, kind, cause) in [("lb", "load", 5), ("sb", "store", 7)] {
            let body = body.replace("ADDRESS", address).replace("ACCESS", instruction);
            let run = Folder::new().assemble("wild", flags, &body).simulate(OPTIONS);
            run.assert_exits(0, cause);
            let delay = if flags == RV32 { 2 } else { 20 };
            assert_eq!(["bus_errors", "bus_cycles"].map(|metric| run.cores[0].at("wild.S", 2, metric)), [1, delay]);
            assert_says(&run.stderr, &[&format!("refused a 1-byte {kind} at {address} in _start"), "wild.S:2)"]);
        }
    }
}

#[test]
fn a_bus_error_with_no_handler_ends_the_program() {
    let folder = Folder::new().assemble("wild", RV32, "lui s0, 0x50000\nlh a0, 0(s0)");
    for quantum in QUANTA {
        let run = folder.simulate(&format!("program=wild quantum={quantum}"));
        run.assert_exits(0, 128 + 11);
        assert_says(&run.stderr, &["refused a 2-byte load at 0x50000000", "in cycle 1", "crashed"]);
    }
}
