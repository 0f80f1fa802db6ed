//! Whose memory is whose: shared, timed and cached RAM, direct access, and atomics. The DRAM takes 20 + 80 ns.

use crate::profiled::Folder;
use crate::{QUANTA, RV32, RV64};

#[test]
fn timed_ram_keeps_its_data_and_takes_the_platforms_delays() {
    let body = "lui s0, 0x80080; li a1, 21
        sw a1, 0(s0)
        lw a0, 0(s0)";
    let folder = Folder::new().assemble("timed", RV32, body);
    for ram in ["", "share"] {
        let run = folder.simulate_all(&format!("program=timed log timed {ram}"));
        assert_eq!(run.events()[..2], [(20, "hart 0 writes 4 at 80080000"), (140, "hart 0 reads 4 at 80080000")]);
        assert_eq!([2, 3].map(|line| run.cores[0].at("timed.S", line, "bus_cycles")), [10, 10]);
        run.assert_exits(0, 21);
    }
    let untimed = folder.simulate("program=timed share");
    assert_eq!(untimed.cores[0].total("bus_accesses"), 0);
}

#[test]
fn cached_ram_sends_only_the_lines_that_move() {
    // Two stores to each of 32 lines, through a cache of 16.
    let body = "li s0, 0x80080000; li s1, 32
        1: sd s1, 8(s0)
        sd s1, 16(s0)
        addi s0, s0, 64; addi s1, s1, -1; bnez s1, 1b; ld a0, -48(s0)";
    // A store to `tohost` bypasses the cache in a mapped range, so it lies outside.
    let folder = Folder::new().assemble("lines", &format!("{RV64} -Wl,-Tbss=0x80200000"), body);
    let machine = "program=lines set=l1d.size=1K set=l1d.ways=1 set=memory.latency=0";
    let run = folder.simulate_all(&format!("{machine} log cached share"));
    run.assert_exits(0, 1);
    let lines = |verb: &str, count: u64| -> Vec<_> {
        (0..count).map(|line| format!("hart 0 {verb} 64 at {:x}", 0x8008_0000 + 64 * line)).collect()
    };
    let seen =
        |start: &str| -> Vec<_> { run.events().iter().map(|it| it.1).filter(|it| it.starts_with(start)).collect() };
    assert_eq!(seen("hart 0 reads 64 at 8008"), lines("reads", 32));
    assert_eq!(seen("hart 0 writes")[..16], lines("writes", 16));
    assert_eq!(seen("hart 0 reads 64 at 80000000").len(), 1, "the fetch");
    assert_eq!([2, 3].map(|line| run.cores[0].at("lines.S", line, "bus_cycles")), [(32 + 16) * 100, 0]);
    let own = folder.simulate(machine).cores[0].total("cycles");
    assert_eq!(run.cores[0].total("cycles"), own + 100 * run.cores[0].total("bus_accesses"));
}

#[test]
fn direct_access_replaces_transactions_until_it_is_revoked() {
    let body = "lui s0, 0x60000; li s1, 10
        1: lw a0, 0(s0)
        addi a0, a0, 1; sw a0, 0(s0)
        addi s1, s1, -1; bnez s1, 1b";
    let folder = Folder::new().assemble("direct", RV32, body);
    // A transaction takes 10 cycles. Directly, four bytes take 2 to read and 4 to write. So the second turn starts in
    // cycle 2 + 23, and each then takes 15.
    for (options, transactions, stalls) in [("", 1, [28, 40]), ("no_dmi", 20, [100, 100]), ("revoke=395", 17, [92, 88])]
    {
        let run = folder.simulate(&format!("program=direct log {options}"));
        run.assert_exits(0, 10);
        assert_eq!(run.events().len() - 1, transactions, "{options}");
        assert_eq!([2, 3].map(|line| run.cores[0].at("direct.S", line, "bus_cycles")), stalls, "{options}");
    }
}

#[test]
fn atomics_lose_no_update_between_two_cores() {
    // Each adds 60 in both ways, waits for the other, and exits with the sum. With one `tohost`, only one may.
    let body = "li s0, ADDRESS; li s1, 60; li s2, 1; addi s3, s0, 64; addi s4, s0, 128
        1: lr.w t0, (s0); addi t0, t0, 1; sc.w t0, t0, (s0); bnez t0, 1b
        amoadd.w zero, s2, (s3); addi s1, s1, -1; bnez s1, 1b
        amoadd.w zero, s2, (s4); 2: lw t0, 0(s4); beq t0, s2, 2b
        lw a0, 0(s0); lw a1, 0(s3); add a0, a0, a1";
    let memories = [
        (RV32, "0x40000000", ""),
        (RV32, "0x80080000", "share"),
        (RV32, "0x80080000", "share timed"),
        (RV32, "0x80080000", "share timed waits"),
        (RV64, "0x80080000", "share cached waits"),
    ];
    for (flags, address, options) in memories {
        let folder = Folder::new().assemble("adder", flags, &body.replace("ADDRESS", address));
        for quantum in &QUANTA[..4] {
            let run = folder.simulate(&format!("program=adder program=adder quantum={quantum} {options}"));
            assert!(run.stdout.contains("exits with 240:"), "{options} {quantum}: {}", run.stdout);
        }
    }
}
