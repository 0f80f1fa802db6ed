//! A fully associative TLB with FIFO or second-chance replacement.

use super::line_map::{Line, LineMap, REFERENCED, TRANSLATED};
use crate::description::Tlb;

/// The pages in the TLB. Whether each was referenced is kept in the line map.
pub struct TlbState {
    pub tlb: Tlb,
    /// Some line of each page.
    pub pages: Box<[Line]>,
    pub hand: usize,
}

impl TlbState {
    pub fn new(tlb: Tlb, map: &LineMap) -> Self {
        Self { tlb, pages: vec![map.nowhere(); tlb.entries as usize].into(), hand: 0 }
    }

    /// Uses the page of `line`, whose byte is `state` and lacks [`REFERENCED`]. Returns whether that missed.
    #[inline(always)]
    pub fn reference(&mut self, map: &mut LineMap, line: Line, state: u8) -> bool {
        let missed = state & TRANSLATED == 0;
        if missed {
            loop {
                let next = if self.hand + 1 == self.pages.len() { 0 } else { self.hand + 1 };
                let page = &mut self.pages[std::mem::replace(&mut self.hand, next)];
                if !self.tlb.second_chance || map.get(*page) & REFERENCED == 0 {
                    map.update_page(std::mem::replace(page, line), !(REFERENCED | TRANSLATED), 0);
                    break;
                }
                map.update_page(*page, !REFERENCED, 0);
            }
        }
        map.update_page(line, !0, REFERENCED | TRANSLATED);
        missed
    }
}
