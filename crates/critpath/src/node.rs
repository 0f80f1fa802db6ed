//! One executed micro-op with all its edges resolved. It is the same in every scenario.

use whyslow_isa::Reg;

use crate::Category;
use crate::ports::NO_PORT;

/// The register that is always ready, for an unused source.
pub const NO_SOURCE: u8 = Reg::COUNT as u8;
/// The register that nothing reads, for an unused result.
pub const NO_RESULT: u8 = NO_SOURCE + 1;

/// Links carry times through memory: when a store has its data, or when a missing line arrives. They are reused in turn.
pub const LINKS: u16 = 512;
/// The link that is always ready.
pub const NO_LINK: u16 = LINKS;
/// A pair of links that nothing reads.
pub const SPARE_LINKS: u16 = LINKS + 1;

/// No latency or penalty counts for more, so that one node's always fit a 16-bit time.
pub const LONGEST_DELAY: u16 = 4000;

pub fn capped(cycles: u32) -> u16 {
    cycles.min(LONGEST_DELAY.into()) as u16
}

/// Bits of [`Node::flags`].
pub mod flag {
    /// It takes a slot of dispatch, window and commit. Without one it is fused with the node before.
    pub const SLOT: u16 = 1;
    pub const ENDS_INSTRUCTION: u16 = 1 << 1;
    pub const LOAD: u16 = 1 << 2;
    pub const STORE: u16 = 1 << 3;
    /// It missed the first cache or the TLB.
    pub const MISS: u16 = 1 << 4;
    /// It holds one of the outstanding misses.
    pub const FILLS: u16 = 1 << 5;
    /// Its line crossed the memory bus.
    pub const FROM_MEMORY: u16 = 1 << 6;
    pub const PREFETCHED: u16 = 1 << 7;
    /// It waits for the front end.
    pub const FETCHED: u16 = 1 << 8;
    pub const MISPREDICTED: u16 = 1 << 9;
    pub const INDIRECT: u16 = 1 << 10;
    /// Nothing else runs beside it.
    pub const ALONE: u16 = 1 << 11;
    /// Nothing waits for its line.
    pub const HINT: u16 = 1 << 12;
    /// Its instruction takes several slots.
    pub const HEAVY: u16 = 1 << 13;
    /// It repeats the node before for one more access.
    pub const REPEAT: u16 = 1 << 14;
    /// It missed in the set whose misses take turns.
    pub const WATCHED_SET: u16 = 1 << 15;
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub site: u32,
    /// The index of the set of which it needs any one.
    pub ports: u8,
    /// The one that it was bound to.
    pub port: u8,
    pub sources: [u8; 4],
    pub results: [u8; 3],
    /// What idealises its latency.
    pub category: Category,
    pub flags: u16,
    /// Nodes of one group have the same things idealised.
    pub group: u16,
    pub latency: u16,
    /// How long it holds its port.
    pub interval: u16,
    /// No time moves further than this because of it.
    pub reach: u16,
    /// What its data miss adds.
    pub miss: u16,
    /// What its instruction miss adds.
    pub fetch_miss: u16,
    /// The cycles of fetch since the last node that waited for the front end.
    pub fetch_cycles: u8,
    /// How long before its operands it may issue, on an in-order core.
    pub late_operands: u8,
    /// From the link it reads to its result.
    pub forwarding: u8,
    pub unit: Unit,
    pub reads_link: u16,
    /// A store's data goes to this link, and a missing line to the next.
    pub writes_link: u16,
}

impl Node {
    /// Takes a slot and does nothing.
    pub const FILLER: Self = Self {
        site: 0,
        ports: 0,
        port: NO_PORT,
        sources: [NO_SOURCE; 4],
        results: [NO_RESULT; 3],
        category: Category::Shalu,
        flags: flag::SLOT,
        group: 0,
        latency: 0,
        interval: 1,
        reach: 3,
        miss: 0,
        fetch_miss: 0,
        fetch_cycles: 0,
        late_operands: 0,
        forwarding: 0,
        unit: Unit::None,
        reads_link: NO_LINK,
        writes_link: SPARE_LINKS,
    };

    #[inline(always)]
    pub fn has(&self, flags: u16) -> bool {
        self.flags & flags != 0
    }
}

/// The kinds of unit whose slack is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Integer,
    Branch,
    Multiplier,
    Divider,
    Vector,
    Load,
    Store,
    None,
}

impl Unit {
    pub const NAMES: [&str; Self::None as usize] =
        ["integer", "branch", "multiply", "divide", "float and vector", "load", "store"];
}

#[test]
fn a_node_stays_small() {
    assert_eq!(size_of::<Node>(), 36);
}
