//! Recognises streams among the first level's misses.
//!
//! Nothing is fetched ahead. When a line is wanted, the model asks whether a prefetcher would have seen it coming, so
//! prefetching changes what a line costs and never what the caches hold.

use super::line_map::PAGE_SHIFT;
use crate::description::Prefetcher;

/// 2^32 over the golden ratio, which spreads arrays that lie a power of two apart.
pub const SPREAD: u32 = 0x9e37_79b9;

/// The last line that missed in a page, and in the upper half the line of its stream before that.
pub type Trail = u64;

#[derive(Clone, Copy)]
pub struct Rules {
    /// From a line to its page.
    pub page_shift: u32,
    pub slot_shift: u32,
    pub max_gap: u32,
}

impl Rules {
    /// Half a page, so that a stream's last line is in the same page or the nearer neighbour.
    #[inline(always)]
    pub fn longest_stride(&self) -> u32 {
        1 << (self.page_shift - 1)
    }

    /// The slots of the line's page and of its nearer neighbour.
    #[inline(always)]
    fn slots(&self, line: u32) -> [u32; 2] {
        let page = line >> self.page_shift;
        let neighbour = if line & self.longest_stride() == 0 { page.wrapping_sub(1) } else { page + 1 };
        [page.wrapping_mul(SPREAD) >> self.slot_shift, neighbour.wrapping_mul(SPREAD) >> self.slot_shift]
    }

    /// Whether `line` repeats its trail's stride, or goes on in its direction in short steps.
    #[inline(always)]
    fn follows(&self, line: u32, trail: Trail) -> bool {
        let (last, before) = (trail as u32, (trail >> 32) as u32);
        let (step, earlier) = (line.wrapping_sub(last) as i32, last.wrapping_sub(before) as i32);
        let reach = if step == earlier { self.longest_stride() } else { self.max_gap };
        let is_within = |step: i32| step.unsigned_abs().wrapping_sub(1) < reach;
        (step ^ earlier >= 0) & is_within(step) & is_within(earlier)
    }
}

pub struct Streams {
    pub rules: Rules,
    trails: Box<[Trail]>,
}

impl Streams {
    pub fn new(prefetcher: Prefetcher, line_shift: u32) -> Self {
        let Prefetcher { streams, max_gap, .. } = prefetcher;
        let rules = Rules { page_shift: PAGE_SHIFT - line_shift, slot_shift: u32::BITS - streams.ilog2(), max_gap };
        Self { rules, trails: vec![0; streams as usize].into() }
    }

    /// Learns from a miss, and returns whether it was foreseen.
    pub fn foresees(&mut self, line: u32) -> bool {
        let trail = self.extend(line, self.rules.slots(line));
        self.rules.follows(line, trail)
    }

    /// Adds `line` to the trail that leads to it, and returns that trail as it was.
    #[inline(always)]
    pub fn extend(&mut self, line: u32, slots: [u32; 2]) -> Trail {
        let [own, neighbour] = [self.trails[slots[0] as usize], self.trails[slots[1] as usize]];
        let reach = self.rules.longest_stride();
        let is_near = line.wrapping_add(reach).wrapping_sub(own as u32) <= 2 * reach;
        let trail = std::hint::select_unpredictable(is_near, own, neighbour);
        self.trails[slots[0] as usize] = trail << 32 | u64::from(line);
        trail
    }
}
