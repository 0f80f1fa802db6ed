//! Turns an execution into nodes: finds the edges that depend on addresses and on the path taken.

use whyslow_isa::Op;
use whyslow_machine::OutOfOrder;
use whyslow_machine::runtime::Served;

use crate::block::{Boundaries, MemoryOp};
use crate::node::{LINKS, LONGEST_DELAY, NO_LINK, Node, SPARE_LINKS, capped, flag};
use crate::shape::Shape;
use crate::{Access, Block, Execution, Kind};

/// Stores are looked up by each aligned group of this many bytes.
const GRANULE: u64 = 4;
const GRANULES: usize = 2048;
const LINES: usize = 256;
const CALL_SITES: usize = 256;
/// A set is watched for as long as it has one of this many misses.
const WATCHED_MISSES: u8 = 8;
/// A store or miss takes a pair of links.
const PAIRS: u64 = LINKS as u64 / 2;

pub struct Linker {
    shape: Shape,
    core: Option<OutOfOrder>,
    /// The number of the next pair of links. Those more than `PAIRS` before it have been reused.
    next_pair: u64,
    /// The pair of the last store to each granule.
    granules: Box<[u64; GRANULES]>,
    stores: Box<[Option<Store>; PAIRS as usize]>,
    /// The line and the pair of recent misses.
    lines: Box<[(u64, u64); LINES]>,
    /// One set stands for all: it is timed, and gives way to another once misses stop coming back to it.
    watched_set: u64,
    misses_elsewhere: u8,
    /// Indirect calls that have been mispredicted, and whether more than once, as only one with several targets is.
    call_sites: Box<[(u32, bool); CALL_SITES]>,
    /// What the cycle now being fetched holds.
    fetched_instructions: u32,
    fetched_jumps: u32,
    /// The cycles of fetch that the next block waits for, if it waits at all.
    fetch_cycles: Option<u32>,
}

#[derive(Clone, Copy)]
struct Store {
    address: u64,
    bytes: u8,
    op: Op,
}

fn granule(address: u64) -> usize {
    let number = address / GRANULE;
    // Arrays a power of two apart must not evict each other's stores.
    (number.wrapping_add((number / GRANULES as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40)) as usize % GRANULES
}

fn line_entry(line: u64) -> usize {
    (line.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - LINES.ilog2())) as usize
}

fn link(pair: u64) -> u16 {
    (pair % PAIRS * 2) as u16
}

/// Returns how much of `more` fitted.
fn lengthen(delay: &mut u16, more: u16) -> u16 {
    let added = more.min(LONGEST_DELAY - *delay);
    *delay += added;
    added
}

impl Linker {
    pub fn new(shape: Shape, core: Option<OutOfOrder>) -> Self {
        Self {
            shape,
            core,
            next_pair: PAIRS,
            granules: Box::new([0; GRANULES]),
            stores: Box::new([None; PAIRS as usize]),
            lines: Box::new([(0, 0); LINES]),
            call_sites: Box::new([(u32::MAX, false); CALL_SITES]),
            watched_set: 0,
            misses_elsewhere: WATCHED_MISSES,
            fetched_instructions: 0,
            fetched_jumps: 0,
            fetch_cycles: None,
        }
    }

    pub fn forget(&mut self) {
        self.next_pair += PAIRS;
        (self.fetched_instructions, self.fetched_jumps, self.fetch_cycles) = (0, 0, None);
    }

    /// Appends the nodes of a block that is not empty.
    #[inline]
    pub fn append(&mut self, block: &Block, execution: &Execution, nodes: &mut Vec<Node>) {
        let start = nodes.len();
        nodes.extend_from_slice(&block.nodes);
        if let Some(cycles) = self.fetch_cycles {
            let node = &mut nodes[start];
            node.flags |= flag::FETCHED;
            node.fetch_cycles = cycles.min(u8::MAX.into()) as u8;
            node.reach += u16::from(node.fetch_cycles);
        }
        if execution.extra_cycles > 0 {
            let node = &mut nodes[start + block.slowest];
            let latency = capped(execution.extra_cycles.saturating_add(node.latency.into()));
            node.reach += latency - node.latency;
            if node.interval == node.latency {
                node.reach += latency - node.interval;
                node.interval = latency;
            }
            node.latency = latency;
        }
        if execution.mispredicted {
            let node = &mut nodes[start + block.nodes.len() - 1];
            node.flags |= flag::MISPREDICTED;
            node.reach += self.shape.mispredict_penalty.max(self.shape.indirect_penalty);
        }
        self.fetch(block, execution);
        self.add_accesses(block, execution.accesses, start, nodes);
    }

    #[inline]
    fn fetch(&mut self, block: &Block, execution: &Execution) {
        let shape = &self.shape;
        if shape.in_order {
            // Its width is that of issue, and it fetches nothing beside a taken branch.
            let waits = execution.taken || execution.mispredicted;
            self.fetch_cycles = waits.then_some(u32::from(execution.taken) * (1 + shape.taken_penalty));
            return;
        }
        let (mut instructions, mut stops) = (block.fetched, 0);
        if let Boundaries { before: Some(before), between, after } = block.boundaries {
            stops = (self.fetched_instructions + u32::from(before)).div_ceil(shape.fetch_width) + u32::from(between);
            (instructions, self.fetched_instructions, self.fetched_jumps) = (after.into(), 0, 0);
        }
        self.fetched_instructions += instructions;
        let mut cycles = (self.fetched_instructions - 1) / shape.fetch_width;
        self.fetched_instructions -= cycles * shape.fetch_width;
        self.fetched_jumps = if cycles > 0 { 0 } else { self.fetched_jumps } + u32::from(execution.taken);
        if (self.fetched_jumps >= shape.taken_branches) | (self.fetched_instructions == shape.fetch_width) {
            cycles += 1;
            (self.fetched_instructions, self.fetched_jumps) = (0, 0);
        }
        if let Some(site) = block.indirect_call {
            let seen = &mut self.call_sites[site as usize % CALL_SITES];
            if execution.mispredicted {
                *seen = (site, seen.0 == site);
            }
            cycles += u32::from(*seen == (site, true)) * shape.varying_call_bubble;
        }
        self.fetch_cycles = Some(cycles + stops + u32::from(block.calls) * shape.call_bubble);
    }

    #[inline]
    fn add_accesses(&mut self, block: &Block, accesses: &[Access], start: usize, nodes: &mut Vec<Node>) {
        let mut repeats = Vec::new();
        // The last load and the last store that had an access.
        let mut served = [u32::MAX; 2];
        for access in accesses {
            let Some(parts) = block.instructions.get(usize::from(access.instruction)) else { continue };
            if access.kind == Kind::Fetch {
                let node = &mut nodes[start + parts.first_node as usize];
                let delay = self.shape.delay(&self.shape.fetch_latencies, access.served);
                node.reach += lengthen(&mut node.fetch_miss, delay);
                node.flags |= if delay > 0 { flag::FETCHED } else { 0 };
                continue;
            }
            let index = parts.memory_ops[access.kind as usize];
            let Some(memory) = block.memory_ops.get(index as usize) else { continue };
            if std::mem::replace(&mut served[access.kind as usize], index) == index {
                let mut node = block.nodes[memory.node as usize];
                node.flags = node.flags & !flag::ENDS_INSTRUCTION | flag::SLOT | flag::HEAVY | flag::REPEAT;
                node.reach += lengthen(&mut node.interval, memory.repeat_interval.saturating_sub(1));
                self.connect(&mut node, memory, access);
                repeats.push((start + parts.last_node as usize + 1, node));
            } else {
                self.connect(&mut nodes[start + memory.node as usize], memory, access);
            }
        }
        for batch in repeats.chunk_by(|a, b| a.0 == b.0).rev() {
            nodes.splice(batch[0].0..batch[0].0, batch.iter().map(|&(_, node)| node));
        }
    }

    /// Notes a miss in `set`, and returns whether that is the watched one.
    #[inline(always)]
    fn watches(&mut self, set: u64) -> bool {
        self.misses_elsewhere += 1;
        if set == self.watched_set || self.misses_elsewhere >= WATCHED_MISSES {
            (self.watched_set, self.misses_elsewhere) = (set, 0);
        }
        self.misses_elsewhere == 0
    }

    #[inline(always)]
    fn connect(&mut self, node: &mut Node, memory: &MemoryOp, access: &Access) {
        let Some(core) = &self.core else {
            node.reach += lengthen(&mut node.miss, self.shape.delay(&[], access.served));
            return;
        };
        // An atomic operation's load has done all that its store would.
        if node.writes_link != SPARE_LINKS {
            return;
        }
        let (first, last) = (access.address, access.address.wrapping_add(u64::from(memory.bytes) - 1));
        let line = first >> self.shape.line_bytes.trailing_zeros();
        if node.has(flag::LOAD) {
            let is_live = |pair: u64| self.next_pair - pair < PAIRS;
            let (missed_line, pair) = self.lines[line_entry(line)];
            node.reads_link = if (missed_line == line) & is_live(pair) { link(pair) + 1 } else { NO_LINK };
            let pair = self.granules[granule(first)].max(self.granules[granule(last)]);
            if is_live(pair)
                && let Some(store) = &self.stores[(pair % PAIRS) as usize]
                && first <= store.address.wrapping_add(u64::from(store.bytes) - 1)
                && store.address <= last
            {
                let covers = store.address <= first && last - store.address < store.bytes.into();
                // A store that has only some of the bytes must reach the cache, and then the load runs again.
                let cycles = match covers {
                    true => core.forwarding(&store.op, &memory.op),
                    false => core.float_store_forwarding + 2 * u32::from(node.latency),
                };
                node.reads_link = link(pair);
                node.forwarding = cycles.min(u8::MAX.into()) as u8;
                node.reach += u16::from(node.forwarding);
                node.latency = node.latency.min(node.forwarding.into());
            }
        }
        let missed = access.served.level > 0 || access.served.tlb_cycles > 0;
        if !(missed || node.has(flag::STORE)) {
            return;
        }
        let pair = self.next_pair;
        self.next_pair += 1;
        node.writes_link = link(pair);
        if node.has(flag::STORE) {
            self.stores[(pair % PAIRS) as usize] = Some(Store { address: first, bytes: memory.bytes, op: memory.op });
            self.granules[granule(first)] = pair;
            self.granules[granule(last)] = pair;
            for offset in (GRANULE..u64::from(memory.bytes).saturating_sub(GRANULE)).step_by(GRANULE as usize) {
                self.granules[granule(first.wrapping_add(offset))] = pair;
            }
        }
        if missed {
            let Served { level, prefetched, .. } = access.served;
            self.lines[line_entry(line)] = (line, pair);
            let is_there = prefetched && self.shape.prefetches_to_first;
            let served = if is_there { Served { level: 0, prefetched: false, ..access.served } } else { access.served };
            node.miss = self.shape.delay(&self.shape.data_latencies, served);
            node.reach += node.miss + if level == Served::MEMORY { self.shape.line_bytes as u16 } else { 0 };
            node.flags |= flag::MISS
                | if level > 0 { flag::FILLS } else { 0 }
                | if level == Served::MEMORY { flag::FROM_MEMORY } else { 0 }
                | if prefetched { flag::PREFETCHED } else { 0 };
            if level > 0 && self.shape.set_interval > 0 && self.watches(line & (self.shape.sets - 1)) {
                node.flags |= flag::WATCHED_SET;
                node.reach += self.shape.set_interval;
            }
        }
    }
}
