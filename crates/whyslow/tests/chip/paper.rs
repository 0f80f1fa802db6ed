//! The bus, against cases solved on paper and against a model that steps through every cycle.

use std::process::Command;

use crate::BARE;
use crate::profiled::{Folder, Run};
use crate::tools::{WHYSLOW, repository};

const LAPS: u64 = 500;

/// Alone, a lap takes Ibex 6 cycles: 2 for the load on line 2, 1 to count and 3 to branch.
const LOADING: &str =
    "csrr t0, mhartid; andi t0, t0, 1; li t1, STRIDE; mul t0, t0, t1; li a1, A_BASE; add a1, a1, t0; \
                       li a2, LAPS
                       1: lw t0, 0(a1)
                       addi a2, a2, -1; bnez a2, 1b";

/// What a number of cores spend on each further lap, once they have settled.
struct Laps([Run; 2]);

impl Laps {
    /// Odd cores load from `stride` bytes further on.
    fn of(cores: usize, stride: u64, tables: &str) -> Self {
        let folder = Folder::new();
        Self([LAPS, 2 * LAPS].map(|laps| {
            folder.assembly("load", &LOADING.replace("LAPS", &laps.to_string()).replace("STRIDE", &stride.to_string()));
            let run = folder.system(&format!(
                "{tables}
                 cores.cpu = {{ machine = 'ibex', count = {cores} }}
                 programs.load = {{ source = 'load.S', cores = 'cpu', copies = true, {BARE} }}"
            ));
            run.assert_ends(0, &[]);
            run
        }))
    }

    fn each(&self, figure: impl Fn(&Run) -> u64) -> f64 {
        (figure(&self.0[1]) - figure(&self.0[0])) as f64 / LAPS as f64
    }

    /// Cycles in all, of transfer and of contention.
    fn core(&self, core: usize) -> [f64; 3] {
        ["cycles", "transfer_cycles", "contention_cycles"].map(|key| self.each(|run| run.core(core, key)))
    }
}

/// An access holds the bus for 8 cycles.
const SLOW: &str = "memories.a = { base = 0x2000_0000, size = '4K', latency = 7 }";
const SECOND: &str = "memories.b = { base = 0x2000_1000, size = '4K', latency = 7 }";

#[test]
fn a_lone_core_pays_for_latency_width_and_a_slower_clock() {
    assert_eq!(Laps::of(1, 0, SLOW).core(0), [13.0, 7.0, 0.0]);
    // Four beats, of which the machine's own latency has one.
    assert_eq!(Laps::of(1, 0, &format!("{SLOW}\nbus = {{ width = 1, latency = 2 }}")).core(0), [18.0, 12.0, 0.0]);
    // 8 cycles of the bus are 16 of the core. With the other 5 that makes 21, and one more to the bus's next edge.
    assert_eq!(Laps::of(1, 0, &format!("{SLOW}\nbus.clock = '50MHz'")).core(0), [22.0, 16.0, 0.0]);
}

#[test]
fn a_saturated_bus_serves_its_cores_in_turn() {
    for (cores, lap) in [(2, 16.0), (4, 32.0), (32, 256.0)] {
        let laps = Laps::of(cores, 0, SLOW);
        (0..cores).for_each(|core| assert_eq!(laps.core(core), [lap, 7.0, lap - 13.0], "core {core} of {cores}"));
        assert_eq!(laps.each(|run| run.at_line("load.S", 2, "contention_cycles")), cores as f64 * (lap - 13.0));
        let bus = &laps.0[1].system()["links"][0];
        assert_eq!(bus["busy_nanoseconds"], cores as u64 * 2 * LAPS * 80);
        assert_eq!(bus["timeline"]["busy"][120], 1.0);
    }
}

#[test]
fn under_priority_two_cores_starve_a_third() {
    let laps = Laps::of(3, 0, &format!("{SLOW}\nbus.arbitration = 'priority'"));
    assert_eq!([0, 1, 2].map(|core| laps.core(core)[0]), [16.0, 16.0, 16.0 + 13.0]);
}

#[test]
fn a_crossbar_has_contention_only_at_one_memory() {
    let contention =
        |kind: &str, stride| Laps::of(2, stride, &format!("{SLOW}\n{SECOND}\nbus.kind = '{kind}'")).core(1)[2];
    assert_eq!([contention("bus", 0x1000), contention("crossbar", 0x1000), contention("crossbar", 0)], [3.0, 0.0, 3.0]);
}

#[test]
fn a_pipelined_memory_frees_the_bus_while_it_works() {
    assert_eq!(Laps::of(4, 0, &SLOW.replace(" }", ", pipelined = true }")).core(3), [13.0, 7.0, 0.0]);
}

/// The cycles that each core waits, if it does `gaps[core][n]` cycles of other work before its access `n`.
fn stepped_contention(gaps: &[Vec<u64>], latency: u64, policy: &str) -> Vec<u64> {
    let mut asks_at: Vec<_> = gaps.iter().map(|gaps| Some(gaps[0])).collect();
    let (mut done, mut waited) = (vec![0; gaps.len()], vec![0; gaps.len()]);
    let (mut cycle, mut busy, mut favoured) = (0, 0, 0);
    while asks_at.iter().any(Option::is_some) {
        let asking: Vec<_> = (0..gaps.len()).filter(|&core| asks_at[core].is_some_and(|at| at <= cycle)).collect();
        let rank = |&core: &usize| match policy {
            "priority" => 0,
            "oldest" => asks_at[core].unwrap(),
            _ => ((core + gaps.len() - favoured) % gaps.len()) as u64,
        };
        let winner = asking.iter().copied().min_by_key(rank).filter(|_| busy == 0);
        asking.iter().filter(|&&core| Some(core) != winner).for_each(|&core| waited[core] += 1);
        if let Some(core) = winner {
            (busy, favoured, done[core]) = (latency + 1, (core + 1) % gaps.len(), done[core] + 1);
            asks_at[core] = gaps[core].get(done[core]).map(|gap| cycle + latency + 2 + gap);
        }
        (cycle, busy) = (cycle + 1, busy.saturating_sub(1));
    }
    waited
}

#[test]
fn random_traffic_waits_as_long_as_when_every_cycle_is_stepped() {
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(1));
    let gaps: Vec<Vec<u64>> = (1..=4).map(|core| (0..300).map(|_| random.u64(..4 * core)).collect()).collect();
    let mut programs = String::new();
    for (core, gaps) in gaps.iter().enumerate() {
        let access =
            |gap: &u64| "nop; ".repeat(*gap as usize) + ["lw t0, 0(a1)\n", "sb a1, 5(a1)\n"][random.usize(..2)];
        folder.assembly(
            &format!("p{core}"),
            &format!("lui a1, 0x20000\n{}", gaps.iter().map(access).collect::<String>()),
        );
        programs += &format!("programs.p{core} = {{ source = 'p{core}.S', core = 'cpu{core}', {BARE} }}\n");
    }
    for (policy, latency) in [("round-robin", 0), ("round-robin", 2), ("priority", 1), ("oldest", 3)] {
        let run = folder.checked_system(&format!(
            "cores.cpu = {{ machine = 'ibex', count = 4 }}
             bus.arbitration = '{policy}'
             memories.a = {{ base = 0x2000_0000, size = '4K', latency = {latency} }}
             {programs}"
        ));
        let waited: Vec<_> = (0..4).map(|core| run.core(core, "contention_cycles")).collect();
        assert_eq!(waited, stepped_contention(&gaps, latency, policy), "{policy}, latency {latency}");
    }
}

/// `bench/contention.py` without arguments makes the full comparison.
#[test]
fn two_ibex_cores_contend_as_their_rtl_does() {
    let mut command = Command::new(repository().join("bench/contention.py"));
    let output = command.args(["--whyslow", WHYSLOW, "interpreter"]).output().unwrap();
    let [table, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && table.contains("| strings | interpreter | 8 | priority |"), "{table}{errors}");
}
