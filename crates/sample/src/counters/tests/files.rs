//! The shipped files, against the limits of the hardware and the vendors' tables that `perf` carries.

use std::collections::BTreeMap;
use std::process::Command;

use super::super::description::Description;
use super::{INTEL_FORMAT, Machine, shipped, values};

fn perf(machine: &Machine, cpu: &str, arguments: &[&str]) -> String {
    let mut command = Command::new("perf");
    command.args(arguments).env("SYSFS_PATH", machine.0.path().join("sys")).env("PERF_CPUID", cpu);
    let output = command.output().expect("these tests need perf (Debian: linux-perf)");
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

#[test]
#[cfg(target_arch = "x86_64")]
fn intel_events_are_encoded_as_in_the_tables_of_perf() {
    for (file, cpu, at_least) in [
        ("intel-skylake", "GenuineIntel-6-55-4", 18),
        ("intel-icelake", "GenuineIntel-6-6A-6", 17),
        ("intel-goldencove", "GenuineIntel-6-8F-8", 8),
    ] {
        let machine = Machine::x86("GenuineIntel", 6, 0).with_pmu("cpu", &[]).with_format("cpu", &INTEL_FORMAT);
        let pmu = machine.host().pmus.remove(0);
        let (mut table, mut name) = (BTreeMap::new(), String::new());
        for line in perf(&machine, cpu, &["list", "--details", "pmu"]).lines() {
            let word = line.split_whitespace().next().unwrap_or_default();
            if let Some(terms) = word.strip_prefix("cpu/") {
                let terms = terms.trim_end_matches('/').split(',').filter(|term| !term.starts_with("period="));
                table.insert(name.clone(), terms.collect::<Vec<_>>().join(","));
            } else if line.strip_prefix("  ").is_some_and(|rest| rest.starts_with(word)) {
                name = word.replace('.', "_");
            }
        }
        let mut checked = 0;
        for (event, terms) in &shipped(file).events {
            let listed = match event.as_str() {
                "cycles" => "cpu_clk_unhalted_thread_p",
                "instructions" => "inst_retired_any_p",
                other => other,
            };
            let Some(theirs) = table.get(listed) else { continue };
            assert_eq!(pmu.encode(terms).unwrap(), pmu.encode(theirs).unwrap(), "{event} in {file}");
            checked += 1;
        }
        assert!(checked >= at_least, "perf knows only {checked} events of {file}");
    }
}

#[test]
fn fields_are_packed_as_perf_packs_them() {
    let format = [("event", "config:0-7,32-35"), INTEL_FORMAT[1], INTEL_FORMAT[2], INTEL_FORMAT[5]];
    let machine = Machine::x86("AuthenticAMD", 25, 17).with_format("unit", &format);
    let machine = machine.with_pmu("unit", &[("type", "9999"), ("events/some-name", "event=0x2c1,umask=0x80")]);
    let pmu = machine.host().pmus.remove(0);
    for terms in [&shipped("amd-zen4").events["cycles_without_ops"], "event=0xfff,edge", "some-name,cmask=3"] {
        let said = perf(&machine, "AuthenticAMD-25-11-1", &["stat", "-vv", "-e", &format!("unit/{terms}/"), "true"]);
        let config = said.lines().find_map(|line| line.trim().strip_prefix("config ")?.split_whitespace().next());
        assert_eq!(config, Some(format!("{:#x}", pmu.encode(terms).unwrap().words[0]).as_str()), "{terms}");
    }
    assert!(pmu.encode("event=0x1000").unwrap_err().contains("does not fit the 12 bits"));
    assert!(pmu.encode("../type").unwrap_err().contains("no event or field"));
}

#[test]
fn groups_leave_room_for_the_watchdog_and_the_sampler() {
    // Of Intel's fixed counters, the watchdog has that for cycles. Instructions and slots have their own.
    let fixed = ["instructions", "slots", "retiring", "bad_spec", "fe_bound", "be_bound"];
    let fixed = [&fixed[..], &["heavy_ops", "br_mispredict", "fetch_lat", "mem_bound"]].concat();
    let sampler = 1;
    for (file, free, need_none) in [
        ("intel-skylake", 4 - sampler, &fixed[..]),
        ("intel-icelake", 8 - sampler, &fixed),
        ("intel-goldencove", 8 - sampler, &fixed[1..]),
        ("intel-lioncove", 10 - sampler, &fixed[1..]),
        ("intel-gracemont", 6 - sampler, &[]),
        ("intel-crestmont", 8 - sampler, &[]),
        ("amd-zen4", 6 - 1 - sampler, &[]),
        ("arm-neoverse-n1", 7 - 1 - sampler, &[]),
        ("arm-neoverse-n2", 7 - 1 - sampler, &[]),
    ] {
        for group in shipped(file).groups {
            let general = group.iter().filter(|event| !need_none.contains(&event.as_str())).count();
            assert!(general <= free && group.iter().any(|event| event == "cycles"), "{file}: {group:?}");
            assert_eq!(group.iter().any(|event| event == "retiring"), group[0] == "slots", "{file}: {group:?}");
        }
    }
}

#[test]
fn the_groups_of_every_file_give_its_metrics() {
    let mut random = fastrand::Rng::with_seed(8);
    let mut found = Vec::new();
    for description in Description::shipped().into_iter().filter(|description| description.name != "intel") {
        let mut known = values(&[("smt", 1.0), ("seconds", 1.0), ("active_units", 1.0), ("memory_speed", 1.0)]);
        let planned = description.plan(&known, |_| true).concat();
        known.extend(planned.into_iter().map(|event| (event, 1.0 + random.f64())));
        let metrics = description.evaluate(known);
        let count = |prefix| metrics.keys().filter(|name| name.starts_with(prefix)).count();
        found.push(format!("{} {:?}", description.name, ["topdown_", "uops_", "core_uops_", "memory_"].map(count)));
    }
    let expected = [
        "amd-memory [0, 0, 0, 2]",
        "amd-zen4 [12, 0, 0, 0]",
        "amd-zen5 [12, 0, 0, 0]",
        "arm-neoverse-n1 [0, 0, 0, 0]",
        "arm-neoverse-n2-early [4, 0, 0, 0]",
        "arm-neoverse-n2 [4, 0, 0, 0]",
        "arm-neoverse-v1 [4, 0, 0, 0]",
        "arm-neoverse-v2 [4, 0, 0, 0]",
        "intel-crestmont [8, 0, 0, 0]",
        "intel-goldencove [12, 5, 5, 0]",
        "intel-gracemont [8, 0, 0, 0]",
        "intel-icelake [10, 5, 5, 0]",
        "intel-lioncove [12, 5, 0, 0]",
        "intel-memory [0, 0, 0, 2]",
        "intel-memory-skylake-client [0, 0, 0, 1]",
        "intel-memory-tigerlake-client [0, 0, 0, 1]",
        "intel-memory-xeon6 [0, 0, 0, 2]",
        "intel-skylake [10, 5, 5, 0]",
        "intel-skymont [8, 0, 0, 0]",
    ];
    assert_eq!(found, expected);
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/counters")).unwrap();
    assert_eq!(files.count(), Description::shipped().len());
}

#[test]
fn only_the_events_that_a_target_needs_are_opened() {
    let events = |smt, with_core: bool| {
        let is_wanted = |name: &str| with_core || !name.starts_with("core_");
        shipped("intel-skylake").plan(&values(&[("smt", smt)]), is_wanted).concat()
    };
    let has = |events: Vec<String>| {
        ["_any", "_xclk", "_core_cycles_ge_1"].map(|end| events.iter().filter(|event| event.ends_with(end)).count())
    };
    assert_eq!(has(events(1.0, true)), [3, 1, 1]);
    assert_eq!(has(events(1.0, false)), [3, 1, 0]);
    assert_eq!(has(events(0.0, false)), [2, 0, 0]);
}
