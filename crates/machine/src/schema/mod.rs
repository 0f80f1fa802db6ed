//! The keys of a description, with their ranges and defaults. `docs/machines.md` explains each.

mod memory;
mod pipeline;

use whyslow_isa::Xlen;

use crate::settings::{HERTZ, Settings};
use crate::{Direction, Error, Machine, Predictor};

pub(crate) fn machine(name: &str, mut settings: Settings) -> Result<Machine, Error> {
    let s = &mut settings;
    let xlen = s.choice("isa", &[("rv64", Xlen::Rv64), ("rv32", Xlen::Rv32)]);
    let mut predictor = predictor(s);
    let caches = memory::caches(s);
    predictor.data_miss_replays &= caches.l1d.is_some();
    Ok(Machine {
        name: name.to_owned(),
        summary: s.optional("summary", Settings::text).unwrap_or_default(),
        xlen,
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
        memory_latency: caches.memory_latency,
        predictor,
        board: memory::board(s, xlen),
        pipeline: pipeline::pipeline(s, xlen),
        text: settings.finish()?,
    })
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
