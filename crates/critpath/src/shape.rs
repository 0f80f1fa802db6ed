//! The constants of a core that the graph needs, whether it runs in order or not.

use whyslow_machine::runtime::Served;
use whyslow_machine::{Machine, Pipeline};

use crate::node::capped;
use crate::ports::PortSets;

/// How many times larger an idealised window is.
pub const IDEAL_WINDOW_FACTOR: usize = 20;

#[derive(Clone, Debug)]
pub struct Shape {
    pub in_order: bool,
    pub fetch_width: u32,
    pub taken_branches: u32,
    pub fetch_bytes: u32,
    pub call_bubble: u32,
    pub varying_call_bubble: u32,
    /// The bubble after a taken branch that was predicted.
    pub taken_penalty: u32,
    pub dispatch_width: usize,
    pub commit_width: usize,
    pub window: usize,
    pub load_queue: usize,
    pub store_queue: usize,
    pub outstanding_misses: usize,
    /// Of the first-level data cache; a power of two.
    pub sets: u64,
    pub set_interval: u16,
    pub port_sets: PortSets,
    pub mispredict_penalty: u16,
    pub indirect_penalty: u16,
    pub line_bytes: u32,
    /// Prefetched data waits in the first level.
    pub prefetches_to_first: bool,
    pub memory_bytes_per_cycle: u32,
    /// What finding a line at each level adds to a hit, with memory last.
    pub data_latencies: Vec<u32>,
    pub fetch_latencies: Vec<u32>,
}

/// The ports of each unit of an in-order core: one for each copy.
pub fn unit_ports(pipeline: &Pipeline) -> impl Iterator<Item = u32> {
    pipeline.units.iter().scan(0, |first, unit| {
        let copies = unit.count.min(4);
        *first += copies;
        Some(((1 << copies) - 1) << (*first - copies))
    })
}

impl Shape {
    pub fn of(machine: &Machine) -> Self {
        let latencies = |first: Option<whyslow_machine::Cache>| {
            let mut latencies = vec![0];
            let mut sum = 0;
            for cache in first.iter().chain(&machine.outer) {
                sum += cache.miss_penalty;
                latencies.push(sum);
            }
            *latencies.last_mut().expect("it starts with one") += machine.memory_latency;
            latencies
        };
        let pipeline = machine.in_order();
        let width = pipeline.map_or(1, |pipeline| pipeline.issue_width);
        let in_order = Self {
            in_order: true,
            fetch_width: width,
            taken_branches: 1,
            fetch_bytes: 0,
            call_bubble: 0,
            varying_call_bubble: 0,
            taken_penalty: pipeline.map_or(0, |pipeline| pipeline.branches.taken),
            dispatch_width: width as usize,
            commit_width: width as usize,
            window: width as usize,
            load_queue: 1,
            store_queue: 1,
            outstanding_misses: 1,
            sets: machine.l1d.map_or(1, |cache| cache.size / u64::from(cache.ways * cache.line)),
            set_interval: 0,
            port_sets: PortSets::new(pipeline.into_iter().flat_map(unit_ports)),
            mispredict_penalty: capped(machine.mispredict_penalty()),
            indirect_penalty: capped(machine.indirect_penalty()),
            line_bytes: machine.l1d.map_or(64, |cache| cache.line),
            prefetches_to_first: machine.prefetcher.is_some_and(|prefetcher| prefetcher.fills_l1d),
            memory_bytes_per_cycle: 1,
            data_latencies: latencies(machine.l1d),
            fetch_latencies: latencies(machine.l1i),
        };
        let Some(core) = &machine.out_of_order else { return in_order };
        Self {
            in_order: false,
            fetch_width: core.fetch_width,
            taken_branches: core.taken_branches,
            fetch_bytes: core.fetch_bytes,
            call_bubble: core.call_bubble,
            varying_call_bubble: core.varying_call_bubble,
            set_interval: capped(core.set_interval),
            dispatch_width: core.dispatch_width as usize,
            commit_width: core.commit_width as usize,
            window: core.window as usize,
            load_queue: core.load_queue as usize,
            store_queue: core.store_queue as usize,
            outstanding_misses: core.outstanding_misses as usize,
            memory_bytes_per_cycle: core.memory_bytes_per_cycle,
            port_sets: PortSets::new(core.timings.iter().chain(&core.fused).map(|timing| timing.ports)),
            ..in_order
        }
    }

    /// What an access adds to a hit. An in-order core stalls for just what its schedule charges.
    pub fn delay(&self, latencies: &[u32], served: Served) -> u16 {
        if self.in_order {
            return capped(served.stall);
        }
        let level = if served.prefetched { 1 } else { usize::from(served.level) };
        capped(latencies[level.min(latencies.len() - 1)] + u32::from(served.tlb_cycles))
    }
}
