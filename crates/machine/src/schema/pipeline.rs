//! The keys that the static scheduler reads.

use toml_edit::Value;
use whyslow_isa::Xlen;

use crate::Fused;
use crate::operands::{Divider, EarlyExit, Iterative};
use crate::pipeline::{Branches, MAX_UNITS, Pipeline, TIMING_NAMES, Timing, Unit};
use crate::settings::{Settings, name_mask};

/// A `LatencyTable` holds bytes, and a divider may add two cycles for signs.
const MAX_LATENCY: u32 = 250;
const MAX_PENALTY: u32 = 1000;
/// The tables that only an in-order core has.
pub(super) const TABLES: [&str; 5] = ["pipeline", "units", "fetch", "multiplier", "divider"];

/// What an out-of-order core needs of a pipeline.
pub(super) fn branches_only(s: &mut Settings, xlen: Xlen) -> Pipeline {
    Pipeline {
        issue_width: 1,
        writeback: 1,
        replay_penalty: 1,
        store_to_load: 0,
        store_queue: 1,
        store_interval: 0,
        fetch_bytes: 64,
        queues_fetches: false,
        branches: branches(s),
        units: Vec::new(),
        timings: [Timing::SIMPLE; _],
        fused: Vec::new(),
        iterative: Iterative::new(xlen, 0, Divider { early_exit: EarlyExit::Never, sign_cycles: false }),
    }
}

pub(super) fn pipeline(s: &mut Settings, xlen: Xlen, fused: &[Fused]) -> Pipeline {
    let names = s.names_in("units");
    if let Some(extra) = names.get(MAX_UNITS) {
        s.reject(&format!("units.{extra}"), &[], &format!("absent, as a machine has at most {MAX_UNITS} units"));
    }
    let units: Vec<Unit> = names.iter().map(|name| unit(s, name)).collect();
    let names = &names[..names.len().min(MAX_UNITS)];
    let default = timing(s, "ops.default", names, &Timing::SIMPLE);
    let forwarding = s.flag_or("pipeline.forwarding", true);
    let writeback = s.number_or("pipeline.writeback", 1..=32, 1);
    let mut read = |table: String, default: &Timing| {
        let mut timing = timing(s, &table, names, default);
        if !forwarding {
            timing.latency = timing.latency.max(writeback);
            timing.late_operands = 0;
        }
        timing
    };
    let timings = TIMING_NAMES.map(|name| read(format!("ops.{name}"), &default));
    let fused = fused.iter().map(|it| read(format!("fused.{}", it.name), &timings[it.like as usize])).collect();
    let branches = branches(s);
    Pipeline {
        issue_width: s.number_or("pipeline.issue_width", 1..=8, 1),
        writeback,
        replay_penalty: s.number_or("pipeline.replay_penalty", 1..=MAX_PENALTY, 1),
        store_to_load: s.number_or("pipeline.store_to_load", 0..=32, 0),
        store_queue: s.number_or("pipeline.store_queue", 1..=16, 1),
        store_interval: s.number_or("pipeline.store_interval", 0..=MAX_LATENCY, 0),
        fetch_bytes: s.optional("fetch.bytes", |s, key| s.power_of_two(key, 2..=64)).unwrap_or(64),
        queues_fetches: s.flag_or("fetch.runs_ahead", false),
        branches: Branches {
            wrongly_taken: s.number_or("predictor.wrongly_taken_penalty", 0..=MAX_PENALTY, branches.mispredict),
            stalled_redirect: s.number_or("predictor.stalled_redirect_penalty", 0..=MAX_PENALTY, 0),
            redirect_distance: s.number_or("predictor.wrong_path_words", 0..=64, 0),
            fetches_past_indirect: s.flag_or("predictor.fetches_past_indirect", false),
            ..branches
        },
        units,
        timings,
        fused,
        iterative: Iterative::new(xlen, s.number_or("multiplier.bits_per_cycle", 0..=32, 0), divider(s)),
    }
}

fn unit(s: &mut Settings, name: &str) -> Unit {
    Unit {
        count: s.number_or(&format!("units.{name}.count"), 1..=8, 1),
        replays: s.choice_or_first(&format!("units.{name}.when_busy"), &[("stall", false), ("replay", true)]),
    }
}

fn timing(s: &mut Settings, table: &str, unit_names: &[String], default: &Timing) -> Timing {
    let key = |name: &str| format!("{table}.{name}");
    let expected = || format!("a name, or a list of names, from the `units` table ({})", unit_names.join(", "));
    let mask = |value: &Value| name_mask(value, unit_names).map(|mask| mask as u8);
    let divides_floats = table.starts_with("ops.float_div") || table.starts_with("ops.float_sqrt");
    let zero_latency = |s: &mut Settings| s.optional(&key("zero_latency"), |s, key| s.number(key, 1..=MAX_LATENCY));
    Timing {
        zero_latency: if divides_floats { zero_latency(s) } else { None },
        units: s.optional(&key("unit"), |s, key| s.get(key, expected, mask)).flatten().unwrap_or(default.units),
        latency: s.number_or(&key("latency"), 1..=MAX_LATENCY, default.latency),
        interval: s.number_or(&key("interval"), 1..=MAX_LATENCY, default.interval),
        pipelined: s.flag_or(&key("pipelined"), default.pipelined),
        blocking: s.flag_or(&key("blocking"), default.blocking),
        late_result: s.number_or(&key("late_result"), 0..=32, default.late_result),
        late_operands: s.number_or(&key("late_operands"), 0..=32, default.late_operands),
        borrows_write_port: s.flag_or(&key("borrows_write_port"), default.borrows_write_port),
        write_slot: s.number_or(&key("write_slot"), 0..=32, default.write_slot),
        needs_idle_port: s.flag_or(&key("needs_idle_port"), default.needs_idle_port),
    }
}

fn branches(s: &mut Settings) -> Branches {
    let mispredict = s.number("predictor.mispredict_penalty", 0..=MAX_PENALTY);
    Branches {
        mispredict,
        wrongly_taken: mispredict,
        indirect_mispredict: s.number_or("predictor.indirect_penalty", 0..=MAX_PENALTY, mispredict),
        target_miss: s.number_or("predictor.target_miss_penalty", 0..=MAX_PENALTY, mispredict),
        taken: s.number_or("predictor.taken_penalty", 0..=MAX_PENALTY, 0),
        stalled_redirect: 0,
        redirect_distance: 0,
        fetches_past_indirect: false,
    }
}

fn divider(s: &mut Settings) -> Divider {
    let exits = [
        ("never", EarlyExit::Never),
        ("zero-divisor", EarlyExit::ZeroDivisor),
        ("leading-zeros", EarlyExit::LeadingZeros),
        ("leading-zeros-wrapping", EarlyExit::LeadingZerosWrapping),
    ];
    Divider {
        early_exit: s.choice_or_first("divider.early_exit", &exits),
        sign_cycles: s.flag_or("divider.sign_cycles", false),
    }
}
