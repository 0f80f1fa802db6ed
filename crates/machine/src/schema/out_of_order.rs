//! The keys of an out-of-order core.

use toml_edit::Value;
use whyslow_isa::Class;

use crate::settings::{Settings, name_mask};
use crate::{Fused, MacroFusion, OutOfOrder, PortTiming, Tage};

const MAX_WIDTH: u32 = 32;
const MAX_ENTRIES: u32 = 4096;
const MAX_LATENCY: u32 = 1000;
/// `PortTiming::ports` has a bit for each.
const MAX_PORTS: usize = 32;

pub(super) fn core(s: &mut Settings, fused: &[Fused]) -> OutOfOrder {
    let key = |name: &str| format!("out_of_order.{name}");
    let dispatch_width = s.number(&key("dispatch_width"), 1..=MAX_WIDTH);
    let window = s.number(&key("window"), 1..=MAX_ENTRIES);
    let ports = ports(s);
    let timings = timings(s, &ports);
    let fused = fused.iter().map(|it| timing(s, &format!("fused.{}", it.name), &ports, timings[it.like as usize]));
    let fused = fused.collect();
    let store_forwarding =
        s.number_or(&key("store_forwarding"), 0..=MAX_LATENCY, timings[Class::Load as usize].latency);
    let fusions =
        [("none", MacroFusion::None), ("compare", MacroFusion::Compare), ("arithmetic", MacroFusion::Arithmetic)];
    OutOfOrder {
        fetch_width: s.number_or(&key("fetch_width"), 1..=MAX_WIDTH, dispatch_width),
        taken_branches: s.number_or(&key("taken_branches"), 1..=MAX_WIDTH, 1),
        fetch_bytes: s.optional(&key("fetch_bytes"), |s, key| s.power_of_two(key, 16..=256)).unwrap_or(0),
        call_bubble: s.number_or(&key("call_bubble"), 0..=16, 0),
        varying_call_bubble: s.number_or(&key("varying_call_bubble"), 0..=16, 0),
        dispatch_width,
        commit_width: s.number_or(&key("commit_width"), 1..=MAX_WIDTH, dispatch_width),
        window,
        load_queue: s.number_or(&key("load_queue"), 1..=MAX_ENTRIES, window),
        store_queue: s.number_or(&key("store_queue"), 1..=MAX_ENTRIES, window),
        wake_up: s.number_or(&key("wake_up"), 1..=16, 1),
        index_latency: s.number_or(&key("index_latency"), 0..=16, 0),
        store_forwarding,
        float_store_forwarding: s.number_or(&key("float_store_forwarding"), 0..=MAX_LATENCY, store_forwarding),
        renames_memory: s.flag_or(&key("renames_memory"), false),
        outstanding_misses: s.number_or(&key("outstanding_misses"), 1..=256, 8),
        set_interval: s.number_or(&key("set_interval"), 0..=MAX_LATENCY, 0),
        memory_bytes_per_cycle: s.number_or("memory.bytes_per_cycle", 1..=1024, 8),
        micro_fusion: s.flag_or(&key("micro_fusion"), false),
        macro_fusion: s.choice_or_first(&key("macro_fusion"), &fusions),
        ports,
        timings,
        fused,
        tage: tage(s),
        string_start: s.number_or("strings.start", 0..=MAX_LATENCY, 20),
        string_cycles_per_line: s.number_or("strings.cycles_per_line", 0..=MAX_LATENCY, 2),
    }
}

fn ports(s: &mut Settings) -> Vec<String> {
    let expected = || format!("a list of 1 to {MAX_PORTS} different names, like [\"alu0\", \"alu1\", \"memory\"]");
    let names = |value: &Value| {
        let names: Vec<String> =
            value.as_array()?.iter().map(|name| Some(name.as_str()?.into())).collect::<Option<_>>()?;
        let repeats = names.iter().enumerate().any(|(at, name)| names[..at].contains(name));
        ((1..=MAX_PORTS).contains(&names.len()) && !repeats).then_some(names)
    };
    s.get("out_of_order.ports", expected, names).unwrap_or_default()
}

fn timings(s: &mut Settings, ports: &[String]) -> [PortTiming; Class::COUNT] {
    let anywhere = (0..ports.len()).fold(0, |mask, at| mask | 1 << at);
    let default =
        timing(s, "ops.default", ports, PortTiming { ports: anywhere, latency: 1, interval: 1, slots: 1, bytes: 64 });
    let eliminates_moves = s.flag_or("out_of_order.eliminates_moves", false);
    Class::ALL.map(|class| {
        let timing = timing(s, &format!("ops.{}", class.name()), ports, default);
        match class {
            Class::Move | Class::VectorMove if eliminates_moves => PortTiming { ports: 0, latency: 0, ..timing },
            _ => timing,
        }
    })
}

fn timing(s: &mut Settings, table: &str, ports: &[String], default: PortTiming) -> PortTiming {
    let key = |name: &str| format!("{table}.{name}");
    let expected = || format!("a name, or a list of names, from `out_of_order.ports` ({})", ports.join(", "));
    PortTiming {
        ports: s
            .optional(&key("ports"), |s, key| s.get(key, expected, |value| name_mask(value, ports)))
            .flatten()
            .unwrap_or(default.ports),
        latency: s.number_or(&key("latency"), 0..=MAX_LATENCY, default.latency),
        interval: s.number_or(&key("interval"), 1..=MAX_LATENCY, default.interval),
        slots: s.number_or(&key("slots"), 1..=255, default.slots),
        bytes: s.optional(&key("bytes"), |s, key| s.power_of_two(key, 4..=64)).unwrap_or(default.bytes),
    }
}

fn tage(s: &mut Settings) -> Tage {
    let mut entries =
        |key: &str, default| s.optional(key, |s, key| s.power_of_two(key, 16..=1 << 16)).unwrap_or(default);
    let tage = Tage {
        entries: entries("tage.entries", 1024),
        base_entries: entries("tage.base_entries", 4096),
        tables: s.number_or("tage.tables", 1..=12, 6),
        tag_bits: s.number_or("tage.tag_bits", 4..=15, 10),
        min_history: s.number_or("tage.min_history", 1..=1000, 4),
        max_history: s.number_or("tage.max_history", 1..=1000, 128),
    };
    if tage.max_history < tage.min_history {
        let expected = format!("at least `tage.min_history`, which is {}", tage.min_history);
        s.reject("tage.max_history", &["tage.min_history"], &expected);
    }
    tage
}
