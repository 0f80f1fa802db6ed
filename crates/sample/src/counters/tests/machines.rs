//! Choosing and opening on machines of other kinds, whose PMUs are stood in for by software events.

use std::collections::BTreeMap;

use super::super::{Counters, Mode, Place, Plan, Reading, Settings, Target, choose};
use super::{INTEL_FORMAT, Machine, shipped};

fn chosen(machine: &Machine, with_uncore: bool) -> (Vec<String>, String) {
    let (host, mut problems) = (machine.host(), Vec::new());
    let chosen = choose(&host, None, with_uncore, &mut problems);
    (
        chosen.iter().map(|(description, pmus)| format!("{} x{}", description.name, pmus.len())).collect(),
        problems.concat(),
    )
}

fn by_name(reading: &Reading) -> BTreeMap<&str, u64> {
    reading.metrics.iter().map(|(metric, value)| (metric.name.as_str(), *value)).collect()
}

fn with_file(machine: &Machine, text: &str) -> Settings {
    machine.write("own.toml", text);
    Settings { file: Some(machine.0.path().join("own.toml")), memory_peak: None }
}

#[test]
fn each_cpu_gets_its_file() {
    let x86 = |vendor, family, model| chosen(&Machine::x86(vendor, family, model).with_pmu("cpu", &[]), true);
    assert_eq!(x86("GenuineIntel", 6, 85).0, ["intel-skylake x1"]);
    assert_eq!(x86("GenuineIntel", 6, 190).0, ["intel-gracemont x1"]);
    assert_eq!(x86("AuthenticAMD", 25, 17).0, ["amd-zen4 x1"]);
    assert_eq!(x86("AuthenticAMD", 26, 2).0, ["amd-zen5 x1"]);
    let (zen_3, problem) = x86("AuthenticAMD", 25, 1);
    assert!(zen_3.is_empty() && problem.contains("AuthenticAMD-25-01; give some with --counters"), "{problem}");

    let arm = |part, revision| {
        let cpuinfo =
            format!("CPU implementer\t: 0x41\nCPU variant\t: 0x0\nCPU part\t: {part}\nCPU revision\t: {revision}");
        chosen(&Machine::new(&cpuinfo).with_pmu("armv8_pmuv3_0", &[("cpus", "0-1")]), true).0
    };
    assert_eq!(arm("0xd49", 0), ["arm-neoverse-n2-early x1"]);
    assert_eq!(arm("0xd49", 3), ["arm-neoverse-n2 x1"]);
    assert_eq!(arm("0xd4f", 1), ["arm-neoverse-v2 x1"]);

    let (none, problem) = chosen(&Machine::x86("GenuineIntel", 6, 85).with_pmu("software", &[]), true);
    assert!(none.is_empty() && problem.contains("no hardware counters"), "{problem}");
}

#[test]
fn hybrid_cores_and_memory_controllers_get_a_file_each() {
    let uncore = [("cpumask", "0")];
    let laptop = Machine::x86("GenuineIntel", 6, 0x9a).with_pmu("cpu_core", &[("cpus", "0")]);
    let laptop = laptop.with_pmu("cpu_atom", &[("cpus", "1")]).with_pmu("uncore_imc_0", &uncore);
    let laptop = laptop.with_pmu("uncore_imc_free_running_0", &uncore).with_pmu("uncore_imc_free_running_1", &uncore);
    let expected = ["intel-goldencove x1", "intel-gracemont x1", "intel-memory-tigerlake-client x2"];
    assert_eq!(chosen(&laptop, true), (expected.map(str::to_owned).into(), String::new()));
    assert_eq!(chosen(&laptop, false).0, expected[..2]);
}

#[test]
fn a_guest_without_slots_is_not_asked_for_them() {
    // The kernel would take their encodings for ordinary events, and count nonsense.
    let guest = Machine::x86("GenuineIntel", 6, 0x8f).with_pmu("cpu", &[]).with_format("cpu", &INTEL_FORMAT);
    let (host, description) = (guest.host(), shipped("intel-goldencove"));
    let (groups, places) = (description.groups.clone(), vec![(&host.pmus[0], Place::Cpu(0))]);
    let mut plan = Plan { description, groups, places, mode: Mode::default(), is_hybrid: false };
    assert!(plan.drop_unknown_events().unwrap().contains("`slots` cannot be counted: the PMU `cpu` has no event"));
    assert_eq!(plan.groups[0], ["cycles", "instructions", "int_misc_uop_dropping"]);
}

#[test]
fn the_slowest_module_sets_the_speed_of_memory() {
    let machine = Machine::x86("GenuineIntel", 6, 0x8f);
    assert_eq!(machine.host().facts.get("memory_speed"), None);
    for (entry, length, size, speed) in [
        ("17-0", 0x28, 8192u16, 4800u16),
        ("17-1", 0x28, 8192, 4400),
        ("17-2", 0x28, 0, 800),
        ("17-3", 0x1b, 8192, 800),
    ]
    .into_iter()
    .chain([("17-4", 0x28, 8192, 0), ("16-0", 0x28, 8192, 800)])
    {
        let mut raw = [0; 0x30];
        raw[1] = length;
        raw[0x0c..0x0e].copy_from_slice(&size.to_le_bytes());
        raw[0x20..0x22].copy_from_slice(&speed.to_le_bytes());
        machine.write(&format!("sys/firmware/dmi/entries/{entry}/raw"), raw);
    }
    machine.write("sys/firmware/dmi/entries/17-5/raw", [17]);
    assert_eq!(machine.host().facts["memory_speed"], 4.4e9);
}

#[test]
fn a_thread_on_a_hybrid_cpu_is_counted_beside_a_pinned_clock() {
    let machine = Machine::x86("Maker", 1, 1).with_pmu("cpu_core", &[("cpus", "0")]);
    let text = "groups = [['time']]\npmus.cpu_core = ['Maker-1-01']\n\
                events = { time = 'config=1', instructions = 'config=9' }\nmetrics.busy = 'time'";
    let target = Target::Process(std::process::id());
    let mut counters = Counters::open_on(&machine.host(), target, &with_file(&machine, text)).unwrap();
    assert!(format!("{counters:?}").contains("clocks: [Some("));
    assert!(by_name(&counters.read())["busy"] > 0);
}

#[test]
fn memory_has_the_peak_that_the_user_states_unless_it_moved_more() {
    // The clock of a CPU stands in for the reads, so each controller moves 64 bytes a nanosecond.
    let controller = [("cpumask", "0"), ("events/cas_count_read", "config=0"), ("events/cas_count_write", "config=9")];
    let server = Machine::x86("GenuineIntel", 6, 0x8f).with_pmu("uncore_imc_0", &controller);
    let server = server.with_pmu("uncore_imc_1", &controller);
    let open = |memory_peak| Counters::open_on(&server.host(), Target::Machine, &Settings { file: None, memory_peak });
    let read = |mut counters: Counters| {
        counters.read();
        std::thread::sleep(std::time::Duration::from_millis(300));
        counters.read()
    };
    let roomy = match open(Some(12_800_000_000_000)) {
        Err(error) if error.to_string().contains("CAP_PERFMON") => return eprintln!("skipped: {error}"),
        opened => read(opened.unwrap()),
    };
    let share = by_name(&roomy)["memory_bytes"] as f64 / by_name(&roomy)["memory_peak_bytes"] as f64;
    assert!((0.002..0.05).contains(&share), "{share} should be near 0.01");
    assert!(roomy.metrics.iter().all(|(metric, _)| metric.unit == whyslow_profile::Unit::Bytes));

    let mut tight = open(Some(1)).unwrap();
    let first = tight.read();
    assert!(first.warnings.concat().contains("--memory-peak") && !by_name(&first).contains_key("memory_peak_bytes"));
    assert_eq!(read(tight).warnings, [""; 0]);
    assert_eq!(by_name(&read(open(None).unwrap())).into_keys().collect::<Vec<_>>(), ["memory_bytes"]);
}
