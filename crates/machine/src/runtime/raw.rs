//! The state of a simple memory hierarchy, for translated code that runs its misses itself.

use super::cache::victim_way;
pub use super::line_map::{CACHED, DIRTY, REFERENCED, SETTLED, TRANSLATED};
use crate::description::Tlb;

/// A write-back cache with random replacement, whose misses go straight to memory.
#[derive(Clone, Copy)]
pub struct RawSide {
    /// A byte of this module's flags for each line.
    pub map: *const u8,
    /// The first line that is not modelled. Empty ways hold it, and its byte stays zero.
    pub nowhere: u64,
    pub lines_per_page: u32,
    /// Lines, set after set.
    pub ways: *mut u64,
    pub associativity: u32,
    pub set_mask: u32,
    /// Counts fills.
    pub fills: *mut u64,
    pub miss_cycles: u32,
    pub writeback_cycles: u32,
    pub tlb: Option<RawTlb>,
}

impl RawSide {
    /// The way that a fill takes, by the low 16 bits of `fills`, in a cache of at most 256 ways.
    pub fn victims(&self) -> Vec<u8> {
        (0..=u16::MAX).map(|fill| victim_way(fill, self.associativity as usize) as u8).collect()
    }
}

#[derive(Clone, Copy)]
pub struct RawTlb {
    /// Some line of each page.
    pub pages: *mut u64,
    pub hand: *mut usize,
    pub description: Tlb,
}
