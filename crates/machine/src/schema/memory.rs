//! The keys for caches and TLBs.

use crate::settings::{BYTES, Settings};
use crate::{Cache, Prefetcher, Replacement, Tlb, WritePolicy};

const MAX_PENALTY: u32 = 100_000;
const MAX_WAYS: u32 = 64;
const LEVELS: [&str; 4] = ["l1i", "l1d", "l2", "l3"];

pub(super) struct Caches {
    pub l1i: Option<Cache>,
    pub l1d: Option<Cache>,
    pub outer: Vec<Cache>,
    pub memory_latency: u32,
    pub itlb: Option<Tlb>,
    pub dtlb: Option<Tlb>,
    pub l2tlb: Option<Tlb>,
    pub prefetcher: Option<Prefetcher>,
}

pub(super) fn caches(s: &mut Settings) -> Caches {
    let line = s.optional("memory.line", |s, key| s.power_of_two(key, 16..=256)).unwrap_or(64);
    let [l1i, l1d, l2, l3] = LEVELS.map(|level| s.optional(level, |s, level| cache(s, level, line)));
    if l3.is_some() && l2.is_none() {
        s.reject("l3", &[], "absent while there is no `l2`");
    }
    if l2.is_some() && l1i.or(l1d).is_none() {
        s.reject("l2", &[], "absent while there is neither `l1i` nor `l1d`");
    }
    let memory_latency = s.number_or("memory.latency", 0..=MAX_PENALTY, 0);
    if memory_latency > 0 && l1i.or(l1d).is_none() {
        let expected = "0 on a machine without caches, where `ops.load.latency` and `ops.store.latency` time memory";
        s.reject("memory.latency", &[], expected);
    }
    let [itlb, dtlb, l2tlb] = ["itlb", "dtlb", "l2tlb"].map(|table| s.optional(table, tlb));
    if l2tlb.is_some() && itlb.or(dtlb).is_none() {
        s.reject("l2tlb", &[], "absent while there is neither `itlb` nor `dtlb`");
    }
    // Removing the cache that it fills also takes the prefetcher away.
    let prefetcher = s.optional("prefetcher", prefetcher).filter(|_| l2.is_some());
    let outer = l2.into_iter().chain(l3).collect();
    Caches { l1i, l1d, outer, memory_latency, itlb, dtlb, l2tlb, prefetcher }
}

fn cache(s: &mut Settings, level: &str, line: u32) -> Cache {
    let key = |name: &str| format!("{level}.{name}");
    let policies = [
        ("lru", Replacement::Lru),
        ("plru", Replacement::Plru),
        ("fifo", Replacement::Fifo),
        ("random", Replacement::Random),
    ];
    let cache = Cache {
        size: s.quantity(&key("size"), BYTES, 16..=1 << 30, "a size from 16 bytes to 1G, like \"32K\""),
        ways: s.number(&key("ways"), 1..=MAX_WAYS),
        line,
        replacement: s.choice_or_first(&key("replacement"), &policies),
        write: s.choice_or_first(&key("write"), &[("back", WritePolicy::Back), ("through", WritePolicy::Through)]),
        miss_penalty: s.number_or(&key("miss_penalty"), 0..=MAX_PENALTY, 0),
        writeback_penalty: s.number_or(&key("writeback_penalty"), 0..=MAX_PENALTY, 0),
    };
    let set = u64::from(cache.ways * line);
    if !cache.size.is_multiple_of(set) || !(cache.size / set).is_power_of_two() {
        let fitting = (cache.size / set).next_power_of_two() * set;
        let expected = format!("{} ways of {line}-byte lines times a power of two, like {fitting}", cache.ways);
        s.reject(&key("size"), &[&key("ways"), "memory.line"], &expected);
    }
    if cache.replacement == Replacement::Plru && !cache.ways.is_power_of_two() {
        s.reject(&key("ways"), &[&key("replacement")], "a power of two under \"plru\" replacement");
    }
    cache
}

fn tlb(s: &mut Settings, table: &str) -> Tlb {
    let key = |name: &str| format!("{table}.{name}");
    let entries = s.number(&key("entries"), 2..=65_536);
    let miss_penalty = s.number(&key("miss_penalty"), 0..=MAX_PENALTY);
    let read_ways = |s: &mut Settings, key: &str| s.number(key, 1..=MAX_WAYS);
    let ways = if table == "l2tlb" { Some(read_ways(s, &key("ways"))) } else { s.optional(&key("ways"), read_ways) };
    let policies: &[_] = if ways.is_some() { &[("lru", false)] } else { &[("second-chance", true), ("fifo", false)] };
    let second_chance = s.choice_or_first(&key("replacement"), policies);
    if let Some(ways) = ways
        && !(entries.is_multiple_of(ways) && (entries / ways).is_power_of_two())
    {
        let fitting = (entries / ways).next_power_of_two() * ways;
        s.reject(&key("entries"), &[&key("ways")], &format!("{ways} ways times a power of two, like {fitting}"));
    }
    Tlb { entries, miss_penalty, second_chance, ways }
}

fn prefetcher(s: &mut Settings, _table: &str) -> Prefetcher {
    Prefetcher {
        streams: s.optional("prefetcher.streams", |s, key| s.power_of_two(key, 2..=65_536)).unwrap_or(256),
        max_gap: s.number_or("prefetcher.max_gap", 0..=8, 4),
        fills_l1d: s.flag_or("prefetcher.fills_l1d", false),
    }
}
