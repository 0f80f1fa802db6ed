//! The keys of accelerators.

use toml_edit::Value;
use whyslow_isa::Isa;

use crate::Accelerator;
use crate::settings::{Settings, names, one_or_more};

const MAX_ACCELERATORS: usize = 64;
const MAX_CYCLES: u32 = 1_000_000_000;
/// RISC-V passes this many integers in registers.
const ARGUMENTS: usize = 8;

pub(super) fn accelerators(s: &mut Settings, isa: Isa) -> Vec<Accelerator> {
    let mut all = Vec::<Accelerator>::new();
    for name in super::riscv_tables(s, "accelerators", isa, MAX_ACCELERATORS) {
        let new = accelerator(s, name);
        if let Some(rival) = all.iter().find(|old| old.functions.iter().any(|it| new.functions.contains(it))) {
            let expected = format!("a function that `accelerators.{}` does not replace already", rival.name);
            s.reject(&format!("accelerators.{}.function", new.name), &[], &expected);
        }
        all.push(new);
    }
    all
}

fn accelerator(s: &mut Settings, name: String) -> Accelerator {
    let table = format!("accelerators.{name}");
    let key = |key: &str| format!("{table}.{key}");
    let expected = || "a function's name, or a list of names".into();
    let functions = s.optional(&key("function"), |s, key| s.get(key, expected, names)).flatten();

    let expected = || format!("the place of an integer argument, from 1 to {ARGUMENTS}, or a list of places");
    let place = |value: &Value| usize::try_from(value.as_integer()?).ok()?.checked_sub(1).filter(|&at| at < ARGUMENTS);
    let places = |value: &Value| one_or_more(value, place);
    let size_arguments = s.optional(&key("size_argument"), |s, key| s.get(key, expected, places)).flatten();

    let expected = || "a number above 0: how much of the size it does in a cycle".into();
    let rate = |value: &Value| {
        value.as_float().or(value.as_integer().map(|whole| whole as f64)).filter(|rate| rate.is_finite() && *rate > 0.0)
    };
    let throughput = s.optional(&key("throughput"), |s, key| s.get(key, expected, rate)).flatten();
    if throughput.is_some() && size_arguments.is_none() {
        let expected = "the place of the argument that `throughput` applies to; for a rate of calls, use `interval`";
        s.reject(&key("size_argument"), &[], expected);
    }
    Accelerator {
        origin: s.latest_origin(&[&table, &key("function")]),
        functions: functions.unwrap_or_else(|| vec![name.clone()]),
        latency: s.number(&key("latency"), 1..=MAX_CYCLES),
        interval: s.number_or(&key("interval"), 0..=MAX_CYCLES, 0),
        size_arguments: size_arguments.unwrap_or_default(),
        throughput: throughput.unwrap_or(1.0),
        name,
    }
}
