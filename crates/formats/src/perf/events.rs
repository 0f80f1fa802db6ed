//! perf's names for events, and ours.

use whyslow_profile::Unit;

const HARDWARE: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 10] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
];
/// Those that mean what one of our metrics means, and are not spelled as it is.
const SYNONYMS: [(&str, &str); 7] = [
    ("cpu-cycles", "cycles"),
    ("branch-instructions", "branches"),
    ("L1-icache-load-misses", "l1i_misses"),
    ("L1-dcache-loads", "loads"),
    ("L1-dcache-stores", "stores"),
    ("faults", "page-faults"),
    ("cs", "context-switches"),
];
const MODIFIERS: &str = "ukhIGHpPSDWebR";

/// For an event that its recording does not name.
pub fn default_name(kind: u32, config: u64) -> String {
    let names: &[&str] = [&HARDWARE, &SOFTWARE].get(kind as usize).map_or(&[], |names| &names[..]);
    names.get(config as u32 as usize).map_or_else(|| format!("type {kind} config {config:#x}"), |&name| name.to_owned())
}

/// `cycles` for `cycles:ppp`, `cpu_core/cycles/u` and `cpu-cycles/period=1000/`.
pub fn plain_name(event: &str) -> &str {
    let is_modifier = |text: &str| text.chars().all(|letter| MODIFIERS.contains(letter));
    let mut name = event;
    if let [unit, terms, _] = event.splitn(3, '/').collect::<Vec<_>>()[..] {
        let is_known = |name| HARDWARE.contains(&name) || SOFTWARE.contains(&name) || synonym(name).is_some();
        let named = terms.split(',').find(|term| !term.contains('=') && !term.is_empty());
        name = if is_known(unit) { unit } else { named.unwrap_or(event) };
    }
    while let Some((before, _)) = name.rsplit_once(':').filter(|(_, after)| is_modifier(after)) {
        name = before;
    }
    synonym(name).unwrap_or(name)
}

fn synonym(name: &str) -> Option<&'static str> {
    SYNONYMS.iter().find(|(theirs, _)| *theirs == name).map(|&(_, ours)| ours)
}

/// Of an event's period. The kernel counts its clocks in nanoseconds.
pub fn unit(event: &str) -> Unit {
    if matches!(plain_name(event), "cpu-clock" | "task-clock" | "offcpu-time") {
        Unit::Nanoseconds
    } else {
        Unit::Count
    }
}

/// One kind of core's part of an event on a hybrid processor.
pub fn is_of_one_core_type(event: &str) -> bool {
    ["cpu_core/", "cpu_atom/", "cpu_lowpower/"].iter().any(|unit| event.starts_with(unit))
}

#[cfg(test)]
mod tests {
    #[test]
    fn modifiers_units_and_terms_are_left_off() {
        for (event, plain) in [
            ("cycles:ppp", "cycles"),
            ("cpu_core/cycles:ppp/", "cycles"),
            ("cpu_atom/cycles/Pu", "cycles"),
            ("cpu-clock/period=1000/u", "cpu-clock"),
            ("branch-instructions:pp", "branches"),
            ("cpu/mem-loads,ldlat=30/P", "mem-loads"),
            ("cpu/event=0x3c/", "cpu/event=0x3c/"),
            ("sched:sched_switch", "sched:sched_switch"),
        ] {
            assert_eq!(super::plain_name(event), plain);
        }
    }
}
