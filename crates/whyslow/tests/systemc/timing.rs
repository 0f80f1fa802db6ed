//! Simulated times against paper. On `ibex` a cycle is 10 ns; a load or store takes 2, a taken branch 3, and the rest 1.
//! The bus takes 20 ns, and the SRAM 30 more.

use crate::profiled::{Folder, assert_says};
use crate::{RV32, RV64};

const LOADS: &str = "lui s0, 0x40000; li s1, 50
    1: lw a0, 0(s0)
    addi s1, s1, -1
    bnez s1, 1b";

fn loads() -> Folder {
    Folder::new().assemble("loads", RV32, LOADS)
}

fn every(period: u64, from: u64) -> Vec<u64> {
    (0..50).map(|turn| from + turn * period).collect()
}

#[test]
fn delays_stall_the_core_and_are_charged_to_their_line() {
    let folder = loads();
    let run = folder.simulate_all("program=loads log");
    assert_eq!(run.times_of("hart 0 reads 4 at 40000000"), every(10 * (2 + 5 + 1 + 3), 20));
    let costs = &run.cores[0];
    let of_load = ["cycles", "bus_cycles", "bus_accesses"].map(|metric| costs.at("loads.S", 2, metric));
    assert_eq!((of_load, costs.total("bus_cycles")), ([350, 250, 50], 250));
    assert_eq!(run.times_of("hart 0 exits with 0"), [10 * costs.total("cycles")]);
    assert_says(&run.stderr, &["cpu_0: ", "own RAM: 0x80000000..0x90000000", "devices: 0x40000000..0x70000000"]);

    let waiting = folder.simulate_all("program=loads log waits");
    assert_eq!((waiting.events(), &waiting.cores), (run.events(), &run.cores), "a target that waits");
}

#[test]
fn the_core_runs_ahead_by_less_than_the_quantum() {
    let folder = loads();
    for quantum in [0, 500, 2000] {
        let run = folder.simulate(&format!("program=loads log quantum={quantum}"));
        let annotations = run.stdout.lines().filter_map(|line| line.split_once(" + ")?.1.parse::<u64>().ok());
        let longest = annotations.max().unwrap();
        assert!(longest < quantum.max(1) && longest + 220 > quantum, "{longest} ns ahead in a quantum of {quantum}");
    }
}

#[test]
fn delays_round_up_to_cycles_and_an_awkward_clock_does_not_drift() {
    // A cycle is 33.33 ns, so the 50 ns take two.
    let run = loads().simulate_all("program=loads log set=clock=30MHz");
    let expected: Vec<_> = every(2 + 2 + 1 + 3, 2).iter().map(|cycle| (cycle * 100 + 1) / 3).collect();
    assert_eq!(run.times_of("hart 0 reads"), expected);
    assert_eq!(run.cores[0].total("bus_cycles"), 100);
}

#[test]
fn two_cores_collide_once_and_then_keep_out_of_step() {
    let run = loads().simulate("program=loads program=loads");
    let mut stalls = [0, 1].map(|core| run.cores[core].at("loads.S", 2, "bus_cycles"));
    stalls.sort();
    assert_eq!(stalls, [250, 252]);
}

#[test]
fn two_cores_take_turns_on_a_saturated_bus() {
    // Alone a turn would take 6 + 10 + 3 cycles, and the bus serves each core every 20.
    let run = loads().simulate("program=loads program=loads occupancy=100");
    let mut stalls = [0, 1].map(|core| run.cores[core].at("loads.S", 2, "bus_cycles"));
    stalls.sort();
    assert_eq!(stalls, [13 + 49 * 14, 23 + 49 * 14]);
}

#[test]
fn a_core_that_stays_off_the_bus_costs_what_it_does_alone() {
    // The recursion is deeper than a SystemC thread's usual stack.
    let body = "li sp, 0x88000000; li a0, 200000; call deep; j 2f
        .type deep, @function; deep: addi sp, sp, -16; sw ra, 0(sp); addi a0, a0, -1; beqz a0, 1f; call deep
        1: lwu ra, 0(sp); addi sp, sp, 16; ret; .size deep, . - deep; 2:";
    let folder = Folder::new().assemble("deep", RV64, body);
    let alone = folder.profile_once("--detail fast -- ./deep");
    for quantum in [1000, 100_000_000] {
        let run = folder.simulate(&format!("program=deep quantum={quantum}"));
        run.assert_exits(0, 0);
        for metric in ["cycles", "instructions", "l1d_misses", "branch_misses"] {
            assert_eq!(run.cores[0].total(metric), alone.total(metric), "{metric}");
        }
    }
}

#[test]
fn a_held_core_starts_when_it_is_released() {
    assert_eq!(loads().simulate_all("program=loads log release=777").times_of("hart 0 reads"), every(110, 797));
}

#[test]
fn the_profile_is_saved_however_the_simulation_ends() {
    let folder = loads().assemble("sleeper", RV32, "li a0, 0x800; csrw mie, a0\nwfi");
    // Loads begin at 20, 130 … 1010 ns, and the last of them is still waiting.
    for ending in ["for=1040", "finish=1040"] {
        let run = folder.simulate(&format!("program=loads waits quiet {ending}"));
        assert_eq!((run.cores[0].total("bus_accesses"), &*run.stdout, &*run.stderr), (9, "", ""), "{ending}");
    }
    let run = folder.simulate("program=loads program=sleeper stop");
    assert_eq!(run.times_of("hart 0 exits"), [10 * run.cores[1].total("cycles")]);
    assert!(run.cores[1].at("sleeper.S", 2, "idle_cycles") > 500);
}

#[test]
fn a_platform_that_cannot_work_is_refused_before_it_starts() {
    let folder = loads();
    for (arguments, phrase) in [
        ("program=./missing", "cpu_0: ./missing does not exist"),
        ("program=loads profile=nowhere/x", "cannot save the profile as nowhere/x"),
        ("program=loads program=loads profile=x", "cpu_1: cpu_0 also saves its profile as x"),
    ] {
        let output = folder.rig(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_says(&String::from_utf8_lossy(&output.stdout), &[phrase]);
    }
}
