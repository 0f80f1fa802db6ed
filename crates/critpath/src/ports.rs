//! Binds each operation to one of its ports, as a core does at dispatch. The binding is the same in every scenario.

use std::hint::select_unpredictable;

use crate::node::Node;

/// The port of an operation that needs none.
pub const NO_PORT: u8 = u32::BITS as u8;
/// Each is numbered by its first port.
const CALENDARS: usize = 64;
/// How many cycles back an operation looks for a port that was left free.
const DEPTH: u32 = 4;

/// The distinct sets of ports that operations can use. Set 0 is the empty one.
#[derive(Clone, Debug)]
pub struct PortSets(Box<[PortSet]>);

/// Sets that overlap share a calendar: one word with a row of bits for each cycle, and in it a bit for each port.
#[derive(Clone, Debug)]
struct PortSet {
    mask: u32,
    calendar: u8,
    row_bits: u8,
    /// This set's bits in the calendar.
    places: u64,
    ports: [u8; u64::BITS as usize],
}

/// The schedule that recent operations would have had with their operands always ready.
pub struct Calendars([u64; CALENDARS]);

impl Calendars {
    pub const EMPTY: Self = Self([0; _]);
}

impl PortSets {
    pub fn new(masks: impl IntoIterator<Item = u32>) -> Self {
        let mut masks: Vec<_> = masks.into_iter().chain([0]).collect();
        masks.sort_unstable();
        masks.dedup();
        let set = |&mask: &u32| {
            let widen = |all: u32| masks.iter().filter(|&other| other & all != 0).fold(all, |all, other| all | other);
            let shared = masks.iter().fold(mask, |all, _| widen(all));
            let row: Vec<_> = (0..u32::BITS as u8).filter(|port| shared >> port & 1 == 1).collect();
            let (mut places, mut ports) = (0, [NO_PORT; _]);
            let rows = DEPTH.min(u64::BITS / shared.count_ones().max(1));
            for (bit, &port) in (0..rows).flat_map(|_| &row).enumerate() {
                places |= u64::from(mask >> port & 1) << bit;
                ports[bit] = port;
            }
            PortSet { mask, calendar: ports[0], row_bits: row.len() as u8, places, ports }
        };
        Self(masks.iter().map(set).collect())
    }

    pub fn index(&self, mask: u32) -> u8 {
        self.0.iter().position(|set| set.mask == mask).unwrap_or(0) as u8
    }

    /// Gives each node the port of the earliest free place in its set.
    pub fn bind(&self, nodes: &mut [Node], calendars: &mut Calendars) {
        for node in nodes {
            let set = &self.0[usize::from(node.ports)];
            let calendar = &mut calendars.0[usize::from(set.calendar) % CALENDARS];
            let (taken, later) = (*calendar, *calendar >> set.row_bits);
            let taken = select_unpredictable(set.places & !taken == 0, later, taken);
            let free = set.places & !taken;
            *calendar = taken | free & free.wrapping_neg();
            node.port = set.ports[(free | 1 << 63).trailing_zeros() as usize];
        }
    }
}
