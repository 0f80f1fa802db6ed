//! Finds the blocks that a change of code may have outdated.
//!
//! A guest's flush names no addresses, so every page with code is suspect. Comparing a page with a copy spares
//! looking at its blocks.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_guest::Memory;

use super::block::BlockId;

const PAGE: u64 = Memory::PAGE;

#[derive(Default)]
struct Page {
    blocks: FxHashSet<BlockId>,
    /// Contents with which all the blocks are known to agree.
    checked: Option<Box<[u8; PAGE as usize]>>,
}

/// By the address of the page.
#[derive(Default)]
pub struct CodePages(FxHashMap<u64, Page>);

impl CodePages {
    pub fn add(&mut self, id: BlockId, extent: Range<u64>) {
        for start in (extent.start / PAGE * PAGE..extent.end).step_by(PAGE as usize) {
            let page = self.0.entry(start).or_default();
            page.blocks.insert(id);
            page.checked = None;
        }
    }

    /// Asks whether to `keep` each block in the pages of `range`. Given `memory`, it skips the pages that have not
    /// changed since the last time.
    pub fn retain(&mut self, range: &Range<u64>, memory: Option<&Memory>, mut keep: impl FnMut(BlockId) -> bool) {
        let mut now = [0; PAGE as usize];
        self.0.retain(|&start, page| {
            if range.end <= start || start + PAGE <= range.start {
                return true;
            }
            let is_code = memory.is_some_and(|memory| memory.fetch(start).and(memory.read(start, &mut now)).is_some());
            if !is_code || page.checked.as_deref() != Some(&now) {
                page.blocks.retain(|&id| keep(id));
                let is_whole = range.start <= start && start + PAGE <= range.end;
                page.checked = (is_code && is_whole).then(|| Box::new(now));
            }
            !page.blocks.is_empty()
        });
    }
}
