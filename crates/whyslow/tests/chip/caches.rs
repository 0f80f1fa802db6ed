//! The shared cache, coherence, and false sharing.

use crate::BARE;
use crate::profiled::{Folder, Run};
use crate::tools::{repository, text_of};

#[test]
fn a_system_of_one_core_takes_the_cycles_of_a_run() {
    let (folder, source) = (Folder::new(), repository().join("bench/chip/work.c"));
    // This bus and memory are what Rocket's own description has behind its caches.
    for (machine, tables) in
        [("ibex", ""), ("dsp", ""), ("rocket", "bus.width = 64\nmemories.dram = { latency = 21, pipelined = true }")]
    {
        let system = folder.checked_system(&format!(
            "{tables}\ncores.cpu.machine = '{machine}'\nprograms.work = {{ source = {source:?}, core = 'cpu', args = [2, 1] }}"
        ));
        let mut run = folder.whyslow(&format!("run -m {machine} --detail fast --bare-metal"));
        let alone = folder.read_run(
            run.arg(&source).args(["--", "2", "1"]).env("XDG_CACHE_HOME", folder.path("cache")).output().unwrap(),
        );
        for metric in alone.report["totals"].as_object().unwrap().keys() {
            let (ours, theirs) = (system.total(metric), alone.total(metric));
            // A run probes only the outermost of neighbouring accesses, and an instruction refill can wait for another.
            assert!(
                ours.abs_diff(theirs) <= if machine == "rocket" { theirs / 1000 } else { 0 },
                "{machine} {metric}: {ours}, {theirs}"
            );
        }
        assert_eq!(system.core(0, "cycles"), system.total("cycles"));
    }
}

#[test]
fn a_scratchpad_keeps_its_accesses_off_the_bus() {
    let folder = Folder::new();
    folder.assembly(
        "pad",
        "li a1, 0x80800000; li a2, 0x80900000; li a3, 100\n1: lw t0, 0(a1)\nlw t0, 0(a2)\naddi a3, a3, -1; bnez a3, 1b",
    );
    let run = folder.checked_system(&format!(
        "cores.cpu = {{ machine = 'ibex', ram = 'dram', set = ['scratchpads.near.base=0x80800000', 'scratchpads.near.size=4K', 'scratchpads.near.latency=1'] }}
         memories.dram.latency = 9
         programs.pad = {{ source = 'pad.S', core = 'cpu', {BARE} }}"
    ));
    assert_eq!([2, 3].map(|line| run.at_line("pad.S", line, "transfer_cycles")), [0, 900]);
}

#[test]
fn the_shared_cache_holds_what_fits_in_it() {
    let folder = Folder::new();
    // Each core walks 512 lines four times. Its own cache holds 256, under LRU, so every load misses that.
    folder.assembly("walk", "li a3, 4; 2: li a1, 0x80800000; li a2, 512\n1: lw t0, 0(a1)\naddi a1, a1, 64; addi a2, a2, -1; bnez a2, 1b; addi a3, a3, -1; bnez a3, 2b");
    let walk = |cores: u64| {
        let run = folder.checked_system(&format!(
            "cores.cpu = {{ machine = 'rocket', count = {cores}, set = 'l1d.replacement=lru' }}
             bus.width = 16
             l2 = {{ size = '128K', ways = 8, latency = 10 }}
             memories.dram.latency = 50
             programs.walk = {{ source = 'walk.S', cores = 'cpu', copies = true, {BARE} }}"
        ));
        ["l1d_misses", "llc_misses", "transfer_cycles"].map(|metric| run.at_line("walk.S", 2, metric) / cores)
    };
    // A line is four beats, of which the machine's own latency has one.
    assert_eq!(walk(1), [2048, 512, 2048 * (10 + 3) + 512 * 50]);
    assert_eq!(walk(3)[..2], [2048, 512]);
    assert_eq!(walk(8)[..2], [2048, 2048]);
}

const LAPS: u64 = 400;

/// Two cores each do their `access`, at `a1`, once in every 200 cycles or so.
fn pair(machines: [&str; 2], accesses: [&str; 2]) -> Run {
    let (folder, mut text) = (
        Folder::new(),
        "quantum = 50\nmemories.dram = {}\nmemories.sram = { base = 0x2000_0000, size = '4K', latency = 5 }\n"
            .to_owned(),
    );
    for (core, (machine, access)) in machines.iter().zip(accesses).enumerate() {
        folder.assembly(&format!("p{core}"), &format!("li a1, SRAM_BASE; li a2, {LAPS}; li a3, {}\n1: {access}\naddi a3, a3, 200; 2: csrr t1, mcycle; bltu t1, a3, 2b; addi a2, a2, -1; bnez a2, 1b", 100 + 100 * core));
        text += &format!(
            "cores.c{core} = {{ machine = '{machine}', clock = '1GHz' }}\nprograms.p{core} = {{ source = 'p{core}.S', core = 'c{core}', {BARE} }}\n"
        );
    }
    folder.checked_system(&text)
}

/// Coherence misses, and the false ones, per lap.
fn misses(run: &Run) -> [f64; 2] {
    ["coherence_misses", "false_sharing_misses"]
        .map(|metric| (10.0 * run.total(metric) as f64 / LAPS as f64).round() / 10.0)
}

#[test]
fn cores_that_take_turns_at_a_line_miss_every_time() {
    let of = |accesses| misses(&pair(["rocket", "u74"], accesses));
    assert_eq!(of(["sw a2, 0(a1)", "sw a2, 4(a1)"]), [2.0, 2.0]);
    assert_eq!(of(["sw a2, 0(a1)", "sw a2, 0(a1)"]), [2.0, 0.0]);
    assert_eq!(of(["sw a2, 0(a1)", "sw a2, 64(a1)"]), [0.0, 0.0]);
    assert_eq!(of(["lw t0, 0(a1)", "lw t0, 4(a1)"]), [0.0, 0.0]);
    // The reader's miss, and the writer's upgrade.
    assert_eq!(of(["sw a2, 0(a1)", "lw t0, 4(a1)"]), [2.0, 2.0]);
    // It misses on a word that has not changed, but goes on to use one that has.
    assert_eq!(of(["sw a2, 0(a1)", "lw t0, 4(a1); lw t0, 0(a1)"]), [2.0, 0.0]);
}

#[test]
fn a_core_without_a_cache_takes_lines_from_one_that_has() {
    let run = pair(["rocket", "ibex"], ["lw t0, 0(a1)", "sw a2, 8(a1)"]);
    assert_eq!(misses(&run), [1.0, 1.0]);
    assert_eq!(run.system()["false_sharing"][0]["sharers"][0]["variable"], "sram+0x0");
}

#[test]
fn separate_programs_share_variables_through_a_section() {
    let folder = Folder::new();
    let run = folder.copy("section.c").checked_system(
        "cores.cpu = { machine = 'rocket', count = 2 }
         memories.dram = {}
         memories.sram = { base = 0xa000_0000, size = '4K' }
         programs.count = { source = 'section.c', cores = 'cpu', copies = true }",
    );
    run.assert_ends(0, &["shared.grid[1][0].hits", "cpu0 writes at section.c:18", "shared.grid[1][1].hits"]);
    assert_eq!(run.stdout, "5000 and 5007\n");
    assert!(text_of(&mut folder.system_command("system.toml --set programs.count.cflags=-g0")).contains("5007"));
    assert!(folder.report()["system"]["false_sharing"][0]["sharers"].to_string().contains("\"shared+28\""));
}
