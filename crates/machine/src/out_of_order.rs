//! An out-of-order core, and what each operation asks of it. Times are in cycles.
//!
//! A slot is a place in dispatch, in the window and in commit. Fused operations share one.

use whyslow_isa::{Class, Fusion, Op, Reg};

/// The widths, queues and ports of an out-of-order core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutOfOrder {
    /// Instructions fetched in a cycle.
    pub fetch_width: u32,
    /// Taken branches fetched in a cycle.
    pub taken_branches: u32,
    /// A cycle's fetch stays within an aligned block of this size. Zero if it need not.
    pub fetch_bytes: u32,
    /// Cycles that fetch loses at a call or a return.
    pub call_bubble: u32,
    /// And besides, at an indirect call that has several targets.
    pub varying_call_bubble: u32,
    /// Slots that enter the window in a cycle.
    pub dispatch_width: u32,
    pub commit_width: u32,
    /// Slots in flight.
    pub window: u32,
    pub load_queue: u32,
    pub store_queue: u32,
    /// The least time from an operation's issue to that of one which needs it. Eliminated operations add none.
    pub wake_up: u32,
    /// Added to a load whose address has an index.
    pub index_latency: u32,
    /// From a store's data to the result of a load that reads it, in place of the hit's latency.
    pub store_forwarding: u32,
    pub float_store_forwarding: u32,
    /// A whole integer reaches a load from a store through the same registers in no time.
    pub renames_memory: bool,
    /// First-level data misses in flight.
    pub outstanding_misses: u32,
    /// The least time between two misses in one set of the first-level data cache.
    pub set_interval: u32,
    pub memory_bytes_per_cycle: u32,
    pub micro_fusion: bool,
    pub macro_fusion: MacroFusion,
    /// Their names, in the order of their bits.
    pub ports: Vec<String>,
    /// By `Class`.
    pub timings: [PortTiming; Class::COUNT],
    /// Those of the machine's fused instructions.
    pub fused: Vec<PortTiming>,
    pub tage: Tage,
    pub string_start: u32,
    pub string_cycles_per_line: u32,
}

/// What fuses with a conditional branch right behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MacroFusion {
    None,
    Compare,
    /// Comparisons too.
    Arithmetic,
}

/// How one class of operation executes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortTiming {
    /// A bit for each port that can run it, or none if renaming does the work.
    pub ports: u32,
    pub latency: u32,
    /// How long it holds its port.
    pub interval: u32,
    pub slots: u32,
    /// The width of its unit. A wider vector holds the port once for each part.
    pub bytes: u32,
}

/// The geometry of a predictor with tagged tables for geometrically growing lengths of history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tage {
    pub tables: u32,
    /// In each tagged table; a power of two.
    pub entries: u32,
    /// In the table that uses no history; a power of two.
    pub base_entries: u32,
    pub tag_bits: u32,
    pub min_history: u32,
    pub max_history: u32,
}

/// What one operation takes, after fusion and elimination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Execution {
    /// Zero if it shares the slot of the operation before. It can be more than a cycle's worth.
    pub slots: u32,
    /// It needs any one of these, if there are any.
    pub ports: u32,
    /// Zero if it is eliminated. For a load, that of a hit.
    pub latency: u32,
    /// How long it holds its port.
    pub interval: u32,
}

impl OutOfOrder {
    /// How `op` executes right after `previous`.
    pub fn execution(&self, op: &Op, previous: Option<&Op>) -> Execution {
        let offered = previous.map_or(Fusion::None, |previous| previous.fusion);
        let takes_branch = match offered {
            Fusion::Compare => self.macro_fusion != MacroFusion::None,
            Fusion::Arithmetic => self.macro_fusion == MacroFusion::Arithmetic,
            _ => false,
        };
        let reads_flags = matches!(op.sources[0], Some(Reg::CARRY | Reg::FLAGS));
        if op.is_absorbed() || takes_branch && op.class == Class::Branch && reads_flags {
            return Execution { slots: 0, ports: 0, latency: 0, interval: 0 };
        }
        if let Fusion::Described(index) = op.fusion {
            let PortTiming { ports, latency, interval, slots, .. } = self.fused[usize::from(index)];
            return Execution { slots, ports, latency, interval: if ports == 0 { 0 } else { interval } };
        }
        let timing = &self.timings[op.class as usize];
        let is_indexed_load = op.sources[2].is_some() && op.memory.is_some_and(|memory| memory.reads);
        let parts =
            if u32::from(op.vector_bytes) > timing.bytes { u32::from(op.vector_bytes) / timing.bytes } else { 1 };
        Execution {
            slots: timing.slots - u32::from(offered == Fusion::Micro && self.micro_fusion),
            ports: timing.ports,
            latency: timing.latency + if is_indexed_load { self.index_latency } else { 0 },
            interval: if timing.ports == 0 { 0 } else { timing.interval * parts },
        }
    }

    /// From the data of `store` to the result of a `load` that reads it.
    pub fn forwarding(&self, store: &Op, load: &Op) -> u32 {
        let shape = |op: &Op| (op.memory.map(|memory| memory.bytes), op.sources[0], op.sources[2]);
        match (store.class, load.class) {
            (Class::FloatStore, _) | (_, Class::FloatLoad) => self.float_store_forwarding,
            (Class::Store, Class::Load)
                if self.renames_memory && load.sources[0].is_some() && shape(store) == shape(load) =>
            {
                0
            }
            _ => self.store_forwarding,
        }
    }
}
