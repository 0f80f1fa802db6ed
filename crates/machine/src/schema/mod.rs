//! The keys of a description, with their ranges and defaults. `docs/machines.md` explains each.

mod accelerators;
pub(crate) mod board;
mod fused;
mod identity;
mod memory;
mod out_of_order;
mod pipeline;
mod scratchpads;
mod vliw;

use whyslow_isa::Isa;

pub(crate) use identity::MAX_BRAND;

use crate::settings::{HERTZ, Settings};
use crate::{Compiler, Direction, Error, Machine, Predictor};

pub(crate) fn machine(name: &str, s: &mut Settings) -> Result<Machine, Error> {
    let isa = isa(s)?;
    let xlen = isa.xlen();
    let is_out_of_order = is_out_of_order(s, isa)?;
    let is_vliw = vliw::is_described(s, is_out_of_order)?;
    let mut predictor = if isa == Isa::X86_64 { x86_predictor(s) } else { predictor(s) };
    let caches = memory::caches(s);
    predictor.data_miss_replays &= caches.l1d.is_some();
    let fused = fused::instructions(s, isa);
    let mut pipeline =
        if is_out_of_order { pipeline::branches_only(s, xlen) } else { pipeline::pipeline(s, xlen, &fused) };
    let mut board = board::board(s, xlen);
    Ok(Machine {
        name: name.to_owned(),
        summary: s.optional("summary", Settings::text).unwrap_or_default(),
        isa,
        is_default: s.flag_or("default", false),
        clock_hz: s.quantity(
            "clock",
            HERTZ,
            1_000..=100_000_000_000,
            "a frequency from 1kHz to 100GHz, like \"1.2GHz\"",
        ),
        l1i: caches.l1i,
        l1d: caches.l1d,
        outer: caches.outer,
        itlb: caches.itlb,
        dtlb: caches.dtlb,
        l2tlb: caches.l2tlb,
        prefetcher: caches.prefetcher,
        counts_prefetched_lines: false,
        memory_latency: caches.memory_latency,
        predictor,
        scratchpads: scratchpads::scratchpads(s, isa, &mut board),
        accelerators: accelerators::accelerators(s, isa),
        board,
        compiler: Compiler::read(s),
        out_of_order: is_out_of_order.then(|| out_of_order::core(s, &fused)),
        vliw: is_vliw.then(|| vliw::core(s, &mut pipeline, &fused)),
        pipeline,
        fused,
        identity: if isa == Isa::X86_64 { identity::identity(s) } else { Default::default() },
        text: s.finish()?,
    })
}

/// The names under a table that only a RISC-V machine may have, and at `most` so many of.
fn riscv_tables(s: &mut Settings, table: &str, isa: Isa, most: usize) -> Vec<String> {
    let names = s.names_in(table);
    if isa == Isa::X86_64 && !names.is_empty() {
        s.reject(table, &[], "absent unless `isa` is \"rv32\" or \"rv64\"; start from a RISC-V machine, such as boom");
    }
    if let Some(extra) = names.get(most) {
        s.reject(&format!("{table}.{extra}"), &[], &format!("absent, as `{table}` holds at most {most} tables"));
    }
    names
}

/// It decides which keys exist, so a defect here is told at once.
fn isa(s: &mut Settings) -> Result<Isa, Error> {
    let isa =
        s.choice("isa", &[("rv64", Isa::Rv64), ("rv32", Isa::Rv32), ("x86-64", Isa::X86_64), ("x86_64", Isa::X86_64)]);
    let misplaced = identity::TABLES.into_iter().find(|table| isa != Isa::X86_64 && s.has(table));
    if let Some(table) = misplaced {
        s.reject(table, &["isa"], "absent unless `isa` is \"x86-64\"");
    }
    // Otherwise `isa` may be missing only because it is misspelt, which is better told.
    if s.has("isa") || misplaced.is_some() {
        s.stop_at_defect()?;
    }
    Ok(isa)
}

/// A mixture of the two kinds is told at once, or every key of one kind would be reported as unknown.
fn is_out_of_order(s: &Settings, isa: Isa) -> Result<bool, Error> {
    let (key, cause) = match isa {
        Isa::X86_64 => ("isa", "an x86-64 core is out of order"),
        _ if s.has("out_of_order") => ("out_of_order", "`out_of_order` describes the other kind"),
        _ => return Ok(false),
    };
    match pipeline::TABLES.into_iter().find(|table| s.has(table)) {
        Some(in_order) => Err(Error::MixedCores { origin: s.latest_origin(&[key, in_order]), in_order, cause }),
        None => Ok(true),
    }
}

fn x86_predictor(s: &mut Settings) -> Predictor {
    s.choice_or_first("predictor.direction", &[("counters", ())]);
    let entries = s.power_of_two("predictor.entries", 2..=1 << 20);
    let history_bits = s.number_or("predictor.history_bits", 0..=16, 0) as u8;
    if entries < 1 << history_bits {
        let expected = format!("at least {}, to hold {history_bits} bits of history", 1 << history_bits);
        s.reject("predictor.entries", &["predictor.history_bits"], &expected);
    }
    let counter_bits = s.number_or("predictor.counter_bits", 1..=2, 2) as u8;
    let indirect_entries = s.optional("predictor.indirect_entries", |s, key| s.power_of_two(key, 1..=1 << 16));
    Predictor {
        direction: Direction::Counters { entries, counter_bits, history_bits, history_hash_bits: history_bits },
        btb_entries: 0,
        indirect_entries: indirect_entries.unwrap_or(1024),
        return_stack: s.number_or("predictor.return_stack", 0..=255, 0) as u8,
        btb_by_word: false,
        wrong_path_words: 0,
        wrong_path_miss_penalty: 0,
        update_delay: 0,
        run_ahead_words: 0,
        fetch_miss_redirects: false,
        data_miss_replays: false,
    }
}

fn predictor(s: &mut Settings) -> Predictor {
    let fixed = s.choice_or_first(
        "predictor.direction",
        &[
            ("not-taken", Some(Direction::NotTaken)),
            ("backward-taken", Some(Direction::BackwardTaken)),
            ("counters", None),
        ],
    );
    let entries = s.optional("predictor.entries", |s, key| s.power_of_two(key, 2..=1 << 20));
    if fixed.is_none() && entries.is_none() {
        s.reject("predictor.entries", &["predictor.direction"], "the number of counters, a power of two");
    }
    let entries = entries.unwrap_or(1 << 20);
    let counter_bits = s.number_or("predictor.counter_bits", 1..=2, 2) as u8;
    let history_bits = s.number_or("predictor.history_bits", 0..=8, 0);
    // The hash cannot be wider than the history or the index, whichever key the user shrank.
    let history_hash_bits = s.number_or("predictor.history_hash_bits", 0..=8, 8).min(history_bits).min(entries.ilog2());
    let (history_bits, history_hash_bits) = (history_bits as u8, history_hash_bits as u8);
    Predictor {
        direction: fixed.unwrap_or(Direction::Counters { entries, counter_bits, history_bits, history_hash_bits }),
        btb_entries: s.number_or("predictor.btb_entries", 0..=1 << 20, 0),
        indirect_entries: 0,
        return_stack: s.number_or("predictor.return_stack", 0..=255, 0) as u8,
        btb_by_word: s.flag_or("predictor.btb_by_word", false),
        wrong_path_words: s.number_or("predictor.wrong_path_words", 0..=64, 0),
        wrong_path_miss_penalty: s.number_or("predictor.wrong_path_miss_penalty", 0..=100_000, 0),
        update_delay: s.number_or("predictor.update_delay", 0..=64, 0),
        run_ahead_words: s.number_or("predictor.run_ahead_words", 0..=64, 0),
        fetch_miss_redirects: s.flag_or("predictor.fetch_miss_redirects", false),
        data_miss_replays: s.flag_or("predictor.data_miss_replays", false),
    }
}
