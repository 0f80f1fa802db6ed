//! The threads of one program on several cores.

use crate::BARE;
use crate::profiled::Folder;

pub const LOCKS: &str = "cores.big = { machine = 'u74', clock = '1.5GHz' }
                         cores.little = { machine = 'rocket', count = 2, clock = '700MHz' }
                         l2 = { size = '256K', ways = 4, latency = 8 }
                         memories.dram.latency = 40
                         programs.locks = { source = 'locks.c', cores = ['big', 'little', 'little1'] }";

#[test]
fn linux_threads_follow_their_mapping_and_lose_no_update() {
    let run = Folder::new().copy("locks.c").checked_system(LOCKS);
    run.assert_ends(0, &["fork failed with ENOSYS"]);
    assert_eq!(run.stdout, "1 2 2 0 1 2 of 3: 12000 12000 12000\nslept 200 us; fork fails\n");
    assert!(run.at_line("locks.c", 25, "coherence_misses") > 1000);
    assert!(run.stacks.keys().any(|stack| stack.starts_with("[little1];") && stack.ends_with("note_signal")));
}

/// Each hart adds 1,000 to one counter with `lr` and `sc`. Then the others interrupt hart 0, which checks the sum.
const HARTS: &str = "csrr s0, mhartid; la a1, counter; li a2, 1000
    1: lr.w t0, (a1); addi t0, t0, 1; sc.w t1, t0, (a1); bnez t1, 1b; addi a2, a2, -1; bnez a2, 1b
    li a3, 0x02000000; addi a4, a1, 4; li t0, 1; amoadd.w zero, t0, (a4); beqz s0, 2f
    sw t0, 0(a3); 5: wfi; j 5b
    2: csrsi mie, 8; li t2, 4
    3: sw zero, 0(a3); lw t0, 0(a4); beq t0, t2, 4f; wfi; j 3b
    4: lw t0, 0(a1); li t1, 4000; beq t0, t1, 6f; unimp
    .pushsection .bss; .balign 64; counter: .zero 64; .popsection; 6:";

#[test]
fn bare_metal_harts_share_their_ram_with_and_without_caches() {
    let folder = Folder::new();
    folder.assembly("harts", &format!(".option arch, +a; {HARTS}"));
    for (machine, set) in [("ibex", "[]"), ("rocket", "[]"), ("rocket", "'l1d.write=through'")] {
        let run = folder.checked_system(&format!(
            "cores.cpu = {{ machine = '{machine}', count = 4, set = {set} }}
             memories.dram.latency = 3
             programs.harts = {{ source = 'harts.S', cores = 'cpu', {BARE} }}"
        ));
        run.assert_ends(0, &[]);
        assert!(run.total("contention_cycles") > 0 && run.system()["ending"] == "finished", "{machine}");
    }
}
