//! The guest's code, where it lies, and which translation stands for which.
//!
//! QEMU may run one translation at every virtual address that its physical page is mapped to, and tells only the
//! first. So a page's address is taken from the latest evidence: a new translation, or a direct jump into it.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use whyslow_qemu_stream::{PAGE_BYTES, Record, Translation};

/// Guest memory starts at such a boundary in QEMU's, so below it host addresses agree with physical ones.
const REGION_BYTES: u64 = 2 << 20;
/// No [`CodeId`] or version has this number.
pub const NONE: u32 = u32::MAX;

/// Certain bytes at a certain physical address, however often QEMU has translated them.
pub type CodeId = u32;

pub struct Code {
    page: u32,
    /// Stands for its physical address, in a range that data does not use.
    pub physical: u64,
    pub lengths: Box<[u8]>,
    pub bytes: Rc<[u8]>,
    /// A trap has led here.
    pub is_handler: bool,
    pub versions: Vec<u32>,
}

struct Page {
    start: u64,
    /// The translation that `start` goes back to.
    evidence: u32,
    /// Its code that has an entry in [`Codes::entries`].
    entered: Vec<CodeId>,
}

#[derive(Default)]
pub struct Codes {
    /// Whether this QEMU runs a translation at more than one address.
    pub shares_translations: bool,
    /// [`NONE`] until the translation has run.
    pub by_translation: Vec<CodeId>,
    /// The version that an indirect transfer to each code leads to, or [`NONE`].
    pub entries: Vec<u32>,
    pub all: Vec<Code>,
    unused: FxHashMap<u32, Translation>,
    by_content: FxHashMap<(u32, u64, Rc<[u8]>), CodeId>,
    pages: Vec<Page>,
    page_numbers: FxHashMap<(u64, u64), u32>,
    regions: FxHashMap<u64, u64>,
}

impl Codes {
    pub fn receive(&mut self, translation: Translation) {
        self.unused.insert(self.by_translation.len() as u32, translation);
        self.by_translation.push(NONE);
    }

    /// The code of a translation that is running. `pages` learns what lies around it.
    pub fn running(&mut self, number: u32, pages: &mut FxHashMap<u64, Vec<u8>>) -> CodeId {
        let Some(Translation { pc, host_address, lengths, bytes, page: around }) = self.unused.remove(&number) else {
            return self.by_translation[number as usize];
        };
        if !around.is_empty() {
            pages.insert(pc / PAGE_BYTES, around);
        }
        let place = if host_address == 0 { pc } else { host_address };
        let key = (place / PAGE_BYTES, if self.shares_translations { 0 } else { pc / PAGE_BYTES });
        let page = *self.page_numbers.entry(key).or_insert_with(|| {
            self.pages.push(Page { start: 0, evidence: 0, entered: Vec::new() });
            self.pages.len() as u32 - 1
        });
        self.place_page(page, pc, number);

        let regions = self.regions.len() as u64;
        let region = *self.regions.entry(place / REGION_BYTES).or_insert(regions);
        let physical = Record::SPACE + (region * REGION_BYTES + place % REGION_BYTES) % (Record::SPACE / 2);
        let bytes: Rc<[u8]> = bytes.into();
        let code = *self.by_content.entry((page, physical, Rc::clone(&bytes))).or_insert_with(|| {
            let lengths = lengths.into();
            self.all.push(Code { page, physical, lengths, bytes, is_handler: false, versions: Vec::new() });
            self.entries.push(NONE);
            self.all.len() as CodeId - 1
        });
        self.by_translation[number as usize] = code;
        code
    }

    fn place_page(&mut self, page: u32, pc: u64, evidence: u32) {
        let (page, start) = (&mut self.pages[page as usize], pc - pc % PAGE_BYTES);
        page.evidence = evidence;
        if std::mem::replace(&mut page.start, start) != start {
            page.entered.drain(..).for_each(|code| self.entries[code as usize] = NONE);
        }
    }

    /// Where the code is, for all that is known of its page.
    pub fn address(&self, code: CodeId) -> u64 {
        let code = &self.all[code as usize];
        self.pages[code.page as usize].start + code.physical % PAGE_BYTES
    }

    pub fn set_entry(&mut self, code: CodeId, version: u32) {
        if std::mem::replace(&mut self.entries[code as usize], version) == NONE {
            self.pages[self.all[code as usize].page as usize].entered.push(code);
        }
    }

    pub fn mark_handler(&mut self, code: CodeId) {
        self.all[code as usize].is_handler = true;
        self.entries[code as usize] = NONE;
    }

    /// Whether `code` is what lies at `pc`, which the code `from` at `from_pc` leads to.
    pub fn is_at(&mut self, code: CodeId, pc: u64, from: CodeId, from_pc: u64) -> bool {
        if self.address(code) == pc {
            return true;
        }
        let (code, from) = (&self.all[code as usize], &self.all[from as usize]);
        let pages_agree = (pc / PAGE_BYTES == from_pc / PAGE_BYTES) == (code.page == from.page);
        let offsets_agree = pc % PAGE_BYTES == code.physical % PAGE_BYTES;
        let is_moved = self.shares_translations && !code.is_handler && pages_agree && offsets_agree;
        let Page { start, evidence, .. } = self.pages[from.page as usize];
        if is_moved && from_pc.wrapping_sub(start) < PAGE_BYTES && evidence > self.pages[code.page as usize].evidence {
            self.place_page(code.page, pc, evidence);
        }
        is_moved
    }
}
