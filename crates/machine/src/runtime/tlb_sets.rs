//! Set-associative TLBs, and the second level behind either kind.

use std::io;

use super::sets::{Key, Sets, Shape};
use super::stalls::{Outcome, TLB_MISS};
use crate::description::{Machine, Tlb};

/// The most lines that a side remembers having translated.
const MAX_RECENT: u32 = 64;

pub struct TlbSets {
    pub first: Sets,
    pub second: Option<Sets>,
}

impl TlbSets {
    pub fn new(machine: &Machine) -> io::Result<Self> {
        let unused = Shape { sets: 1, ways: 1 };
        Ok(Self {
            first: Sets::split([machine.dtlb, machine.itlb].map(|tlb| tlb.and_then(shape).unwrap_or(unused)))?,
            second: machine.l2tlb.and_then(shape).map(Sets::shared).transpose()?,
        })
    }

    pub fn translate(&mut self, page: Key) -> Outcome {
        if self.first.touch(page) { 0 } else { self.refill(page) }
    }

    /// For a page that the first level missed.
    #[inline]
    pub fn refill(&mut self, page: Key) -> Outcome {
        if self.second.as_mut().is_none_or(|second| second.touch(page)) { TLB_MISS } else { 2 * TLB_MISS }
    }
}

fn shape(tlb: Tlb) -> Option<Shape> {
    tlb.ways.map(|ways| Shape { sets: tlb.entries / ways, ways })
}

/// Lines fall into this many classes by their low bits. An access to the last line used in its class skips the
/// set-associative TLB. There are few enough classes that it changes no cache set either, so that the JIT
/// can skip it, and that the lines' pages would fit the TLB.
pub fn recent_lines(machine: &Machine) -> u32 {
    let sets = machine.l1d.iter().chain(&machine.l1i).map(|cache| cache.sets());
    let entries = machine.dtlb.iter().chain(&machine.itlb).map(|tlb| 1 << tlb.entries.ilog2());
    sets.chain(entries).fold(MAX_RECENT, u32::min)
}
