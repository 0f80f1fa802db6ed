//! The keys of a core that issues packets. It times its operations as an in-order core does.

use toml_edit::Value;

use crate::pipeline::{MAX_UNITS, TIMING_NAMES};
use crate::settings::Settings;
use crate::vliw::PostIncrement;
use crate::{Error, Fused, Pipeline, Vliw};

const MAX_SLOTS: u32 = 8;
/// They describe hazards that a compiler would have scheduled around.
const INTERLOCK_TABLES: [&str; 4] = ["pipeline", "fetch", "multiplier", "divider"];
const INTERLOCK_KEYS: [&str; 6] =
    ["late_operands", "late_result", "borrows_write_port", "write_slot", "needs_idle_port", "zero_latency"];
const UNUSED: &str = "absent from a machine that has the table `vliw`";

/// A mixture with another kind of core is told at once, or all the keys of one kind would be reported as unknown.
pub(super) fn is_described(s: &Settings, is_out_of_order: bool) -> Result<bool, Error> {
    if !s.has("vliw") {
        return Ok(false);
    }
    let (in_order, cause) = match INTERLOCK_TABLES.into_iter().find(|table| s.has(table)) {
        _ if is_out_of_order => ("vliw", "this machine is out of order"),
        Some(table) => (table, "`vliw` describes one whose compiler makes packets"),
        None => return Ok(true),
    };
    Err(Error::MixedCores { origin: s.latest_origin(&["vliw", "out_of_order", in_order]), in_order, cause })
}

pub(super) fn core(s: &mut Settings, pipeline: &mut Pipeline, fused: &[Fused]) -> Vliw {
    let slots = s.number("vliw.slots", 1..=MAX_SLOTS);
    pipeline.issue_width = slots;
    let names = s.names_in("units").into_iter().take(MAX_UNITS);
    let units = names.zip(&mut pipeline.units).map(|(name, unit)| {
        let mask = unit_slots(s, &name) & u8::MAX >> (MAX_SLOTS - slots);
        if !s.has(&format!("units.{name}.count")) {
            unit.count = mask.count_ones().max(1);
        }
        if unit.replays {
            s.reject(&format!("units.{name}.when_busy"), &[], UNUSED);
        }
        (name, mask)
    });
    let steps = [("none", PostIncrement::None), ("constant", PostIncrement::Constant), ("any", PostIncrement::Any)];
    let vliw = Vliw {
        slots,
        units: units.collect(),
        registers: s.number_or("vliw.registers", 4..=256, 32),
        renaming: s.flag_or("vliw.renaming", true),
        software_pipelining: s.flag_or("vliw.software_pipelining", false),
        if_conversion: s.number_or("vliw.if_conversion", 0..=64, 0) as usize,
        hardware_loops: s.number_or("vliw.hardware_loops", 0..=8, 0),
        loop_setup: s.number_or("vliw.loop_setup", 0..=100, 1),
        post_increment: s.choice_or_first("vliw.post_increment", &steps),
        indexed_addressing: s.flag_or("vliw.indexed_addressing", false),
        forwards_in_packet: s.flag_or("vliw.forwards_in_packet", false),
        independent_pointers: s.flag_or("vliw.independent_pointers", true),
    };
    let classes = TIMING_NAMES.iter().map(|name| format!("ops.{name}")).zip(&pipeline.timings);
    let added = fused.iter().map(|fused| format!("fused.{}", fused.name)).zip(&pipeline.fused);
    for (table, timing) in classes.chain(added) {
        reject_interlocks(s, &table);
        require_slot(s, &vliw, &table, timing.units);
    }
    reject_interlocks(s, "ops.default");
    vliw
}

/// Numbers beyond the last slot are allowed, so that the number of slots can be varied alone.
fn unit_slots(s: &mut Settings, name: &str) -> u8 {
    let bit =
        |value: &Value| value.as_integer().filter(|slot| (0..MAX_SLOTS.into()).contains(slot)).map(|slot| 1 << slot);
    let mask = |value: &Value| match value.as_array() {
        Some(list) => list.iter().try_fold(0, |mask, slot| Some(mask | bit(slot)?)),
        None => bit(value),
    };
    let expected = || format!("a list of slots from 0 to {}, such as [0, 1]", MAX_SLOTS - 1);
    s.optional(&format!("units.{name}.slots"), |s, key| s.get(key, expected, mask)).flatten().unwrap_or(u8::MAX)
}

fn reject_interlocks(s: &mut Settings, table: &str) {
    if let Some(key) = INTERLOCK_KEYS.iter().map(|key| format!("{table}.{key}")).find(|key| s.has(key)) {
        s.reject(&key, &[], UNUSED);
    }
}

/// Refuses a machine on which the operations of `table` could never issue.
fn require_slot(s: &mut Settings, vliw: &Vliw, table: &str, units: u8) {
    if vliw.slots_with(units) != 0 {
        return;
    }
    let needed = || vliw.units.iter().enumerate().filter(|(unit, _)| units >> unit & 1 != 0).map(|(_, unit)| unit);
    let fate = format!("or the machine cannot execute `{table}`");
    if let Some((name, _)) = needed().find(|(_, slots)| *slots == 0) {
        let expected = format!("a list with a slot below {} (`vliw.slots`), {fate}", vliw.slots);
        return s.reject(&format!("units.{name}.slots"), &["vliw.slots"], &expected);
    }
    let own = format!("{table}.unit");
    let key = if s.has(&own) { &own } else { "ops.default.unit" };
    let lists: Vec<String> = needed().map(|(name, _)| format!("units.{name}.slots")).collect();
    let others: Vec<&str> = lists.iter().map(String::as_str).chain(["vliw.slots"]).collect();
    s.reject(key, &others, &format!("units that have a slot in common, {fate}"));
}
