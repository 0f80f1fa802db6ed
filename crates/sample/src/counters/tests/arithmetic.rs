//! From counts to metrics. Only the first test has real readings. The numbers of the others were made up on paper.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::super::formula::{Formula, Values};
use super::super::metrics::{Part, summed};
use super::super::scaling::{Counts, Tally, estimates};
use super::{shipped, values};

const LEVEL_1: [&str; 4] = ["retiring", "bad_speculation", "frontend_bound", "backend_bound"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Recorded {
    source: String,
    file: String,
    #[serde(default)]
    smt: bool,
    #[serde(default)]
    of_cycles: bool,
    tolerance: Option<f64>,
    percent: Values,
    groups: Vec<BTreeMap<String, u64>>,
}

fn names(events: &[&str]) -> Vec<String> {
    events.iter().map(|&event| event.to_owned()).collect()
}

fn counts(enabled: u64, running: u64, values: &[u64]) -> Counts {
    Counts { enabled, running, values: values.to_vec() }
}

/// Those of the metrics that start with `prefix`, in the order of `names`.
fn picked<const N: usize>(metrics: &Values, prefix: &str, names: [&str; N]) -> [f64; N] {
    names.map(|name| (metrics[&format!("{prefix}{name}")] * 1e6).round() / 1e6)
}

#[test]
fn published_readings_give_the_percentages_that_perf_printed() {
    let file: BTreeMap<String, Vec<Recorded>> =
        toml::from_str(include_str!("../../../tests/counters/readings.toml")).unwrap();
    assert_eq!(file["reading"].len(), 9);
    for reading in &file["reading"] {
        let events: Vec<Vec<_>> = reading.groups.iter().map(|group| group.keys().cloned().collect()).collect();
        let tallies = reading.groups.iter().zip(&events).map(|(group, events)| Tally {
            events,
            places: vec![Counts { enabled: 1, running: 1, values: group.values().copied().collect() }],
        });
        let mut known = estimates(&tallies.collect::<Vec<_>>());
        known.insert("smt".to_owned(), reading.smt.into());
        let metrics = shipped(&reading.file).evaluate(known);
        let level_1 = picked(&metrics, "topdown_", LEVEL_1).iter().sum();
        let whole = if reading.of_cycles { metrics["counted_cycles"] } else { level_1 };
        for (node, printed) in &reading.percent {
            let ours = 100.0 * metrics[&format!("topdown_{node}")] / whole;
            let is_near = (ours - printed).abs() <= reading.tolerance.unwrap_or(0.05);
            assert!(is_near, "{}: {node} is {ours}, not {printed}", reading.source);
        }
    }
}

#[test]
fn neoverse_charges_the_recovery_from_a_branch_to_bad_speculation() {
    let level_1 = |file, width: f64| {
        let known = values(&[
            ("cycles", 1000.0),
            ("stall_slot", 600.0 * width),
            ("stall_slot_frontend", 200.0 * width),
            ("stall_slot_backend", 400.0 * width),
            ("op_spec", 80.0),
            ("op_retired", 60.0),
            ("br_mis_pred", 10.0),
        ]);
        picked(&shipped(file).evaluate(known), "topdown_", LEVEL_1)
    };
    assert_eq!(level_1("arm-neoverse-n2", 5.0), [300.0, 140.0, 190.0, 370.0]);
    assert_eq!(level_1("arm-neoverse-v2", 8.0), [300.0, 140.0, 190.0, 370.0]);
    assert_eq!(level_1("arm-neoverse-v1", 8.0), [300.0, 140.0, 160.0, 400.0]);
}

#[test]
fn skylake_divides_its_second_level_and_does_without_the_privileged_event() {
    let known = values(&[
        ("smt", 1.0),
        ("cycles", 1600.0),
        ("cpu_clk_unhalted_one_thread_active", 10.0),
        ("cpu_clk_unhalted_ref_xclk", 40.0),
        ("uops_retired_retire_slots", 1000.0),
        ("uops_issued_any", 1200.0),
        ("int_misc_recovery_cycles", 50.0),
        ("idq_uops_not_delivered_core", 600.0),
        ("idq_uops_not_delivered_cycles_0_uops_deliv_core", 90.0),
        ("br_misp_retired_all_branches", 9.0),
        ("machine_clears_count", 1.0),
        ("cycle_activity_stalls_mem_any", 280.0),
        ("cycle_activity_stalls_total", 330.0),
        ("exe_activity_bound_on_stores", 20.0),
        ("exe_activity_1_ports_util", 100.0),
        ("exe_activity_2_ports_util", 200.0),
    ]);
    let metrics = shipped("intel-skylake").evaluate(known);
    assert_eq!(picked(&metrics, "topdown_", LEVEL_1), [250.0, 100.0, 150.0, 500.0]);
    let level_2 =
        ["branch_mispredicts", "machine_clears", "fetch_latency", "fetch_bandwidth", "memory_bound", "core_bound"];
    assert_eq!(picked(&metrics, "topdown_", level_2), [90.0, 10.0, 90.0, 60.0, 300.0, 200.0]);
    assert!(!metrics.contains_key("topdown_heavy_operations"));
}

#[test]
fn the_histograms_are_those_of_the_cycles_that_were_counted() {
    let mut random = fastrand::Rng::with_seed(8);
    let executed: Vec<[u32; 2]> = (0..1000).map(|_| [random.u32(..6), random.u32(..3)]).collect();
    let of_threads: Vec<_> = executed.concat();
    let of_core: Vec<_> = executed.iter().map(|[first, second]| first + second).collect();
    let within = |cycles: &[u32], least, most| cycles.iter().filter(|&it| (least..=most).contains(it)).count() as f64;
    let mut known = values(&[("cycles", 2000.0), ("cpu_clk_unhalted_distributed", 1000.0)]);
    for least in [1, 2, 3, 5] {
        known.insert(format!("uops_executed_cycles_ge_{least}"), within(&of_threads, least, 99));
        known.insert(format!("uops_executed_core_cycles_ge_{least}"), 2.0 * within(&of_core, least, 99));
    }
    let metrics = shipped("intel-goldencove").evaluate(known.clone());
    for (prefix, cycles) in [("uops_", of_threads), ("core_uops_", of_core)] {
        let expected = [(0, 0), (1, 1), (2, 2), (3, 4), (5, 99)].map(|(least, most)| within(&cycles, least, most));
        assert_eq!(picked(&metrics, prefix, ["0", "1", "2", "3_or_4", "5_or_more"]), expected);
    }

    known.remove("uops_executed_cycles_ge_5");
    let metrics = shipped("intel-goldencove").evaluate(known);
    assert!(metrics.contains_key("core_uops_0") && !metrics.keys().any(|name| name.starts_with("uops_")));
}

#[test]
fn memory_at_half_its_peak() {
    // A channel of DDR5-4800 moves 64 bytes in 8 transfers, two to a clock.
    let known = values(&[("umc_cas_cmd_all", 3e8), ("umc_data_slot_clks_all", 24e8), ("umc_mem_clk", 24e8)]);
    assert_eq!(picked(&shipped("amd-memory").evaluate(known), "memory_", ["bytes", "peak_bytes"]), [19.2e9, 38.4e9]);
    let known = [("reads", 9e8), ("writes", 3e8), ("active_units", 2.0), ("seconds", 2.0), ("memory_speed", 48e8)];
    let intel = shipped("intel-memory");
    assert_eq!(picked(&intel.evaluate(values(&known)), "memory_", ["bytes", "peak_bytes"]), [76.8e9, 153.6e9]);
    assert_eq!(intel.evaluate(values(&known[..4])), values(&[("memory_bytes", 76.8e9)]));
}

#[test]
fn each_place_is_scaled_by_its_own_times() {
    let events = names(&["misses"]);
    let scaled = |places: &[Counts]| estimates(&[Tally { events: &events, places: places.to_vec() }]);
    assert_eq!(scaled(&[counts(100, 25, &[10]), counts(100, 100, &[2])]), values(&[("misses", 42.0)]));
    assert_eq!(scaled(&[counts(100, 25, &[10]), counts(50, 0, &[0])]), values(&[("misses", 60.0)]));
    assert_eq!(scaled(&[counts(100, 0, &[0])]), Values::new());
    assert_eq!(scaled(&[counts(0, 0, &[0])]), Values::new());
    assert_eq!(scaled(&[counts(1 << 60, 1 << 59, &[1 << 61])]), values(&[("misses", 2f64.powi(62))]));
}

#[test]
fn groups_that_saw_different_loads_meet_at_the_same_cycles() {
    let events = [["cycles", "busy"], ["stalled", "cycles"], ["cycles", "unseen"]].map(|events| names(&events));
    let places = [counts(90, 30, &[900, 540]), counts(90, 30, &[40, 100]), counts(90, 30, &[0, 0])];
    let tallies: Vec<_> = events.iter().zip(places).map(|(events, it)| Tally { events, places: vec![it] }).collect();
    let known = estimates(&tallies);
    assert_eq!(picked(&known, "", ["cycles", "busy", "stalled"]), [1000.0, 600.0, 400.0]);
    assert!(!known.contains_key("unseen"));
}

#[test]
fn time_on_another_kind_of_core_scales_nothing() {
    let (events, second) = (names(&["cycles"]), 1_000_000_000);
    let tally = |running, cycles| Tally { events: &events, places: vec![counts(10 * second, running, &[cycles])] };
    assert_eq!(estimates(&[tally(second, 500).within(&[2 * second])]), values(&[("cycles", 1000.0)]));
    assert!(tally(0, 0).within(&[second]).is_starved());
    assert!(!tally(0, 0).within(&[0]).is_starved());
    assert!(!tally(0, 0).within(&[1000]).is_starved());
}

#[test]
fn kinds_of_core_add_up_where_all_have_the_metric() {
    let part = |nanoseconds, more: &[(&str, f64)]| {
        let level_1 = LEVEL_1.map(|node| (format!("topdown_{node}"), nanoseconds as f64));
        Part { metrics: values(more).into_iter().chain(level_1).collect(), nanoseconds }
    };
    let large = || part(1000, &[("topdown_memory_bound", 700.0), ("topdown_core_bound", 300.0), ("own", 1.0)]);
    let both = summed(&[large(), part(500, &[])]);
    assert_eq!((both["topdown_backend_bound"], both.get("topdown_memory_bound"), both["own"]), (1500.0, None, 1.0));
    let nearly_one = summed(&[large(), part(5, &[])]);
    assert_eq!(
        picked(&nearly_one, "topdown_", ["backend_bound", "memory_bound", "core_bound"]),
        [1005.0, 700.0, 305.0]
    );
    assert_eq!(summed(&[large(), Part { metrics: Values::new(), nanoseconds: 500 }]), values(&[("own", 1.0)]));
}

#[test]
fn formulas_follow_the_rules_of_arithmetic() {
    let known = values(&[("a", 12.0), ("b_2", 3.0), ("none", 0.0)]);
    let value = |text| Formula::parse(text).unwrap().value(&known);
    assert_eq!(value("a - b_2 - 1 + 2 * 0.5"), Some(9.0));
    assert_eq!(value(" A / B_2 / 2 * -(1 - 3)\n"), Some(4.0));
    assert_eq!(value("min(a, 5) + max(a, 1e2) + if(none, unknown, 1) + if(a, 2, unknown)"), Some(108.0));
    assert_eq!(value("first(a / none, first(unknown, b_2))"), Some(3.0));
    assert_eq!([value("a / none"), value("none / none"), value("max(unknown, 1)")], [None; 3]);
    assert_eq!(Formula::parse("if(none, x, y) + if(first(z, 0), v, w)").unwrap().inputs(&known), ["y", "z", "v", "w"]);
}
