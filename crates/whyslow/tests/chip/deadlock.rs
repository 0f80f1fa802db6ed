//! A system in which no core can go on stops, and says what each waits for.

use crate::BARE;
use crate::profiled::{Folder, Run};
use crate::threads::LOCKS;

fn three(bodies: [&str; 3]) -> Run {
    let (folder, mut programs) = (Folder::new(), String::new());
    for (core, (name, body)) in ["a", "b", "c"].into_iter().zip(bodies).enumerate() {
        folder.assembly(name, &format!("li a1, AB_BASE; li a2, BA_BASE; li a3, SRAM_BASE\n{body}"));
        programs += &format!("programs.{name} = {{ source = '{name}.S', core = 'cpu{core}', {BARE} }}\n");
    }
    folder.checked_system(&format!(
        "cores.cpu = {{ machine = 'ibex', count = 3, set = 'board.stubs.status.base=0x50000000' }}
         memories.sram = {{ base = 0x2000_0000, size = '4K' }}
         fifos.ab = {{ base = 0x4000_0000, depth = 2, writer = 'a', reader = 'b' }}
         fifos.ba = {{ base = 0x4000_0010, depth = 2, writer = 'b', reader = 'a' }}
         {programs}"
    ))
}

#[test]
fn cores_that_block_on_each_other() {
    let run = three(["1: sw a1, 0(a1); j 1b", "1: sw a1, 0(a2); j 1b", "li t0, 1 << 11; csrs mie, t0\nwfi"]);
    run.assert_ends(
        125,
        &[
            "Deadlock after",
            "cpu0 (a) waits for room in FIFO `ab`, whose reader is cpu1 at a.S:2",
            "cpu1 (b) waits for room in FIFO `ba`, whose reader is cpu0 at b.S:2",
            "cpu2 (c) waits for an interrupt at c.S:3",
        ],
    );
    assert_eq!(run.system()["cores"][2]["waits_at"][0]["line"], 3);
}

#[test]
fn cores_that_poll_for_ever() {
    three(["1: lw t0, 8(a2); beqz t0, 1b", "lw t0, 0(a1)", "1: lw t0, 16(a3); beqz t0, 1b"]).assert_ends(
        125,
        &[
            "cpu0 (a) waits for the status of FIFO `ba` to change, in a loop at a.S:2",
            "cpu1 (b) waits for a word from FIFO `ab`, whose writer is cpu0",
            "cpu2 (c) waits for `sram+0x10` to change, in a loop at c.S:2",
        ],
    );
}

#[test]
fn a_long_wait_that_ends_is_no_deadlock() {
    let (working, polling) = ("li t0, 300000; 1: addi t0, t0, -1; bnez t0, 1b", "1: lw t0, 0(a3); beqz t0, 1b");
    let sleeping = "li t0, 0x2004000; li t1, 1000000; sw t1, 0(t0); sw zero, 4(t0); li t0, 1 << 7; csrs mie, t0; wfi";
    for first in [working, sleeping] {
        let run = three([&format!("{first}; sw a1, 0(a1); sw a1, 0(a3)"), "lw t0, 0(a1)", polling]);
        assert!(run.status == 0 && run.core(1, "waiting_cycles") > 990_000, "{}", run.stderr);
    }
}

#[test]
fn threads_that_take_two_locks_in_opposite_orders() {
    let folder = Folder::new();
    let run = folder.copy("locks.c").write("system.toml", LOCKS).system_from("system.toml --set programs.locks.args=x");
    run.assert_ends(
        125,
        &["big (locks) waits for a system call", "locks.c:52 in main", "locks.c:34 in lock_backwards"],
    );
}

/// Its many transfers make the system look for a deadlock soon.
const POLLING: &str = "1: lw t0, 0(a3); beqz t0, 1b";

#[test]
fn a_program_that_nothing_can_wake_has_not_succeeded() {
    three(["wfi", "1: j 1b", POLLING]).assert_ends(
        125,
        &["cpu0 (a) waits for an interrupt at a.S:2", "cpu1 (b) waits for an interrupt or a change", "at b.S:2"],
    );
}

#[test]
fn cores_that_poll_a_stub_or_mip() {
    three(["li a4, 0x50000000; 1: lw t0, 0(a4); beqz t0, 1b", "1: csrr t0, mip; beqz t0, 1b", POLLING])
        .assert_ends(125, &["the stub at 0x50000000 to change, in a loop at a.S:2", "in a loop at b.S:2"]);
}

#[test]
fn polling_mip_for_a_timer_is_no_deadlock() {
    let timer = "li t0, 0x2004000; li t1, 600000; sw t1, 0(t0); sw zero, 4(t0)";
    three([&format!("{timer}; 1: csrr t0, mip; beqz t0, 1b; sw a1, 0(a3)"), "", POLLING]).assert_ends(0, &[]);
}

#[test]
fn every_waiting_thread_of_a_core_is_shown() {
    let source = "#include <pthread.h>
        pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        void *take(void *result) { pthread_mutex_lock(&lock); return result; }
        int main(void) { pthread_t t; pthread_mutex_lock(&lock); pthread_create(&t, 0, take, 0); pthread_join(t, 0); }";
    let folder = Folder::new();
    let run = folder.write("stuck.c", source).system(
        "cores.cpu.machine = 'rocket'
         memories.dram.latency = 10
         programs.stuck = { source = 'stuck.c', cores = ['cpu', 'cpu'] }",
    );
    run.assert_ends(125, &["stuck.c:4 in main", "stuck.c:3 in take"]);
}
