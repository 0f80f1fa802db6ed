//! Inference on made-up readings. Nothing here depends on how long anything takes.

use whyslow_isa::Class;
use whyslow_machine::{Machine, OutOfOrder};

use super::curve::{Curve, ladder};
use super::readings::{Level, Memory, Operation, Pipeline, Queues, Readings};
use super::{Calibration, describe};

fn curve(amounts: impl Iterator<Item = u64>, cycles: impl Fn(f64) -> f64) -> Curve {
    Curve(amounts.map(|amount| (amount, cycles(amount as f64))).collect())
}

/// Filler costs a little all along, and much once `entries` are used up.
fn queue(entries: f64) -> Curve {
    curve((8..=768).step_by(4), |gap| 330.0 + gap / 3.0 + if gap > entries { 330.0 } else { 0.0 })
}

/// A cache that keeps as much of a sweep as fits.
fn level(size: u64, reported: u64, hit: f64, miss: f64) -> Level {
    let cycles = |bytes: f64| miss - (miss - hit) * (size as f64 / bytes).min(1.0);
    Level { extra: hit, curve: curve(ladder(reported / 16, reported * 3 / 2, 4), cycles) }
}

/// A core unlike any shipped one, which gets 6M of its L3.
fn readings() -> Readings {
    let operation = |class, latency, interval| Operation { class, latency: Some(latency), interval: Some(interval) };
    Readings {
        hertz: 4.213e9,
        operations: vec![
            operation(Class::Alu, 1.0, 0.204),
            operation(Class::Shift, 1.02, 1.01),
            operation(Class::Load, 5.0, 0.34),
            operation(Class::FloatDiv64, 14.8, 4.1),
        ],
        pipeline: Pipeline {
            width: 7.4,
            taken_branch: 0.52,
            across: [(32, 0.6), (64, 2.0)],
            call: 2.4,
            varying_call: 3.8,
            word_forwarding: 5.0,
            byte_forwarding: 5.1,
            float_forwarding: 7.0,
            indexed_load: 5.0,
            misprediction: 20.8,
        },
        queues: Queues { window: queue(494.0), loads: queue(190.0), stores: queue(110.0) },
        caches: vec![
            level(32 << 10, 32 << 10, 0.0, 11.0),
            level(512 << 10, 512 << 10, 11.0, 60.0),
            level(6 << 20, 32 << 20, 60.0, 400.0),
        ],
        memory: Memory { extra: 400.0, scattered: 25.0, bytes_per_cycle: 5.2, same_set: 3.1, in_order: 1.0 },
        translation: curve(ladder(16, 8192, 8), |pages| {
            (if pages > 96.0 { 7.0 } else { 0.0 }) + if pages > 2048.0 { 40.0 } else { 0.0 }
        }),
    }
}

fn described(readings: &Readings) -> Calibration {
    describe(&Machine::load("zen3", &[]).unwrap(), readings).unwrap()
}

fn core(machine: &Machine) -> &OutOfOrder {
    machine.out_of_order.as_ref().unwrap()
}

fn assert_is_the_made_up_core(Calibration { machine, unclear }: &Calibration) {
    assert_eq!(*unclear, [""; 0]);
    let core = core(machine);
    assert_eq!((machine.clock_hz, machine.mispredict_penalty()), (4_210_000_000, 20));
    assert_eq!((core.dispatch_width, core.taken_branches, core.index_latency), (8, 2, 0));
    assert_eq!((core.fetch_bytes, core.call_bubble, core.set_interval), (64, 2, 3));
    assert_eq!(core.varying_call_bubble, 4);
    for (found, made_up) in [(core.window, 510), (core.load_queue, 190), (core.store_queue, 110)] {
        assert!(found.abs_diff(made_up) <= 4, "{found} for {made_up}");
    }
    assert_eq!((core.renames_memory, core.store_forwarding, core.float_store_forwarding), (false, 5, 7));
    assert_eq!((core.outstanding_misses, core.memory_bytes_per_cycle, machine.memory_latency), (16, 5, 340));
    let caches: Vec<_> = machine.l1d.iter().chain(&machine.outer).map(|c| (c.size >> 10, c.miss_penalty)).collect();
    assert_eq!(caches, [(32, 11), (512, 49), (6 << 10, 0)]);
    assert!(machine.prefetcher.is_some_and(|prefetcher| prefetcher.fills_l1d));
    let tlbs = [machine.dtlb, machine.l2tlb].map(|tlb| tlb.map(|tlb| (tlb.entries, tlb.miss_penalty)));
    assert_eq!(tlbs, [Some((96, 7)), Some((2048, 40))]);
}

#[test]
fn a_made_up_core_is_found_again() {
    assert_is_the_made_up_core(&described(&readings()));
}

#[test]
fn slow_spells_change_nothing() {
    let mut readings = readings();
    let Queues { window, loads, stores } = &mut readings.queues;
    let caches = readings.caches.iter_mut().map(|level| &mut level.curve);
    for curve in caches.chain([window, loads, stores, &mut readings.translation]) {
        curve.0[1].1 += 900.0;
        curve.0[2].1 += 500.0;
    }
    assert_is_the_made_up_core(&described(&readings));
}

#[test]
fn a_cache_that_keeps_nothing_of_a_long_sweep_has_the_same_size() {
    let cliff = curve(ladder(1 << 20, 32 << 20, 4), |bytes| if bytes > f64::from(6 << 20) { 400.0 } else { 60.0 });
    assert_eq!(cliff.capacity(60.0, 400.0), Some(f64::from(6 << 20)));
}

#[test]
fn ports_come_and_go_with_throughput() {
    let machine = described(&readings()).machine;
    let timing = |class: Class| {
        let timing = core(&machine).timings[class as usize];
        (timing.ports.count_ones(), timing.latency, timing.interval)
    };
    let classes = [Class::Alu, Class::Shift, Class::Load, Class::FloatDiv64];
    assert_eq!(classes.map(timing), [(5, 1, 1), (1, 1, 1), (3, 5, 1), (1, 15, 4)]);
}

#[test]
fn a_curve_without_a_step_leaves_the_key_alone_and_says_so() {
    let mut readings = readings();
    readings.queues.window = queue(f64::INFINITY);
    readings.translation = curve(ladder(16, 8192, 8), |_| 0.1);
    let Calibration { machine, unclear } = described(&readings);
    assert_eq!(unclear, ["out_of_order.window", "dtlb", "l2tlb"]);
    let base = Machine::load("zen3", &[]).unwrap();
    assert_eq!((core(&machine).window, machine.dtlb), (core(&base).window, base.dtlb));
}

#[test]
fn impossible_readings_are_an_error() {
    let mut readings = readings();
    readings.pipeline.width = f64::INFINITY;
    let error = describe(&Machine::load("zen3", &[]).unwrap(), &readings).err().unwrap().to_string();
    assert!(error.contains("calibrate again"), "{error}");
}

#[test]
fn the_text_says_what_was_measured_and_nothing_of_the_base() {
    for name in ["zen3", "skylake"] {
        let machine = describe(&Machine::load(name, &[]).unwrap(), &readings()).unwrap().machine;
        assert!(!machine.is_default);
        let line = |start: &str| machine.text.lines().find(|line| line.starts_with(start)).unwrap();
        assert_eq!(line("dispatch_width"), "dispatch_width = 8 # Measured: 7.4 instructions a cycle");
        assert!(line("alu = {").ends_with("} # Measured: latency 1.0, one in 0.20"), "{}", line("alu"));
        let comments = machine.text.lines().skip(3).filter_map(|line| Some(line.split_once('#')?.1));
        assert_eq!(comments.filter(|comment| !comment.starts_with(" Measured: ")).collect::<Vec<_>>(), [""; 0]);
    }
}

/// One round of each probe, whose times mean nothing.
#[cfg(target_arch = "x86_64")]
#[test]
fn every_probe_runs_on_this_computer() {
    let base = Machine::like_host().unwrap();
    assert_eq!(whyslow_machine::Cpuid::new(&base).withheld(), [""; 0]);
    let readings = super::probes::measure(&base, std::time::Duration::ZERO, |_| ());
    assert_eq!(readings.caches.len(), 1 + base.outer.len());
    assert!(readings.operations.iter().any(|operation| operation.class == Class::FloatSqrt64));
}
