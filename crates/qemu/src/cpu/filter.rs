//! Tells from one byte of the memory model's maps that an access changes nothing.

use whyslow_machine::runtime::{MemoryModel, Record as Kind};
use whyslow_qemu_stream::Record;

/// Stands in for the map of a side that the machine does not have.
static NO_MAP: u8 = 0;

struct Side {
    map: *const u8,
    /// Keeps an address within the map.
    mask: u64,
    /// By [`Record::variety`]: the bits that a line has if the access changes nothing.
    settled: [u8; 4],
}

/// It must not outlive its model.
pub struct Filter {
    data: Side,
    fetch: Side,
    pub line_shift: u32,
}

impl Filter {
    pub fn new(model: &MemoryModel, always_translates: bool) -> Self {
        let side = |map: Option<*const u8>, mask, [reading, writing]: [u64; 2]| Side {
            map: map.unwrap_or(&raw const NO_MAP),
            mask: map.map_or(0, |_| mask),
            settled: [(reading, true), (reading, always_translates), (writing, true), (writing, always_translates)]
                .map(|(kind, is_translated)| model.settled_bits(kind, is_translated)),
        };
        Self {
            data: side(model.data_map(), Record::SPACE - 1, [Kind::LOAD, Kind::STORE]),
            fetch: side(model.fetch_map(), 2 * Record::SPACE - 1, [Kind::FETCH; 2]),
            line_shift: model.line_shift(),
        }
    }

    #[inline(always)]
    fn state(&self, side: &Side, address: u64) -> u8 {
        // SAFETY: a map covers 2^38 bytes, which is twice `Record::SPACE`, and lasts as long as the model.
        unsafe { *side.map.add(((address & side.mask) >> self.line_shift) as usize) }
    }

    #[inline(always)]
    pub fn passes(&self, access: Record) -> bool {
        self.data.settled[access.variety()] & !self.state(&self.data, access.0) == 0
    }

    /// For the lines of the first and the last byte of some code.
    #[inline(always)]
    pub fn passes_fetch(&self, start: u64, last_byte: u16, variety: usize) -> bool {
        let state = self.state(&self.fetch, start) & self.state(&self.fetch, start + u64::from(last_byte));
        self.fetch.settled[variety % 4] & !state == 0
    }
}
