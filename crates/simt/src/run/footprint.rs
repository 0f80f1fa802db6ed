//! What a host thread's blocks have done to global memory while they ran speculatively.
//!
//! If no byte that one thread wrote was read or written by another, the outcome is that of running the blocks in order.
//! Otherwise their writes are undone. Reductions whose result is unused are held back, so they never collide.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_ptx::Space;

use super::access::{Intent, read, write};
use super::atomic::Update;

/// Pages are counted from the start of their allocation.
const PAGE: u64 = 4096;

type Bitmap = [u64; PAGE as usize / 64];

struct Page {
    address: u64,
    read: Bitmap,
    written: Bitmap,
    is_saved: bool,
}

/// What the threads of one round share.
#[derive(Default)]
pub(super) struct Round {
    /// The allocations whose reads are entered byte by byte: those that the launch is known to write.
    pub watched: FxHashSet<u64>,
    originals: Mutex<Originals>,
}

/// Pages as they were before the round's first write to them.
#[derive(Default)]
struct Originals {
    places: FxHashMap<u64, usize>,
    bytes: Vec<u8>,
}

impl Round {
    fn originals(&self) -> MutexGuard<'_, Originals> {
        self.originals.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn reset(&mut self, watched: &FxHashSet<u64>) {
        self.watched.clone_from(watched);
        let mut originals = self.originals();
        originals.places.clear();
        originals.bytes.clear();
    }
}

#[derive(Clone, Copy)]
struct Deferred {
    bytes: u8,
    update: Update,
    operand: u64,
}

pub(crate) struct Footprint {
    round: Arc<Round>,
    pages: Vec<Page>,
    page_numbers: FxHashMap<u64, usize>,
    /// Allocations that were read without entering which bytes.
    read_somewhere: FxHashSet<u64>,
    /// Updates that commute, one for each address, and their places by address.
    merged: Vec<(u64, Deferred)>,
    merged_places: FxHashMap<u64, usize>,
    /// Updates whose order matters, with their blocks and addresses.
    ordered: Vec<(u64, u64, Deferred)>,
    /// Whether two updates of one address could not be merged.
    is_mixed: bool,
}

pub(super) enum Verdict {
    Independent,
    Collided,
    /// An allocation was written that was read unwatched, so nothing is known.
    Unwatched,
}

impl Footprint {
    pub(super) fn new(round: Arc<Round>) -> Self {
        let (pages, page_numbers, read_somewhere, merged, merged_places, ordered) = Default::default();
        Self { round, pages, page_numbers, read_somewhere, merged, merged_places, ordered, is_mixed: false }
    }

    /// Roughly how much host memory it takes.
    pub(super) fn bytes(&self) -> usize {
        self.pages.len() * PAGE as usize + (self.merged.len() + self.ordered.len()) * 32
    }

    /// Whether such accesses to an allocation must be entered.
    pub(super) fn watches(&mut self, allocation: u64, intent: Intent) -> bool {
        let is_unwatched_read = intent == Intent::Read && !self.round.watched.contains(&allocation);
        if is_unwatched_read {
            self.read_somewhere.insert(allocation);
        }
        !is_unwatched_read && intent != Intent::Defer
    }

    /// Must come before the access.
    #[inline(never)]
    pub(super) fn enter(&mut self, allocation: Range<u64>, mut offset: u64, bytes: u64, intent: Intent) {
        let end = offset + bytes;
        while offset < end {
            let address = allocation.start + offset / PAGE * PAGE;
            let number = *self.page_numbers.entry(address).or_insert_with(|| {
                self.pages.push(Page { address, read: [0; _], written: [0; _], is_saved: false });
                self.pages.len() - 1
            });
            let page = &mut self.pages[number];
            if intent == Intent::Write && !std::mem::replace(&mut page.is_saved, true) {
                save(&mut self.round.originals(), address..allocation.end.min(address + PAGE));
            }
            let bitmap = if intent == Intent::Write { &mut page.written } else { &mut page.read };
            let page_end = end.min((offset / PAGE + 1) * PAGE);
            while offset < page_end {
                let count = (page_end - offset).min(64 - offset % 64);
                bitmap[(offset % PAGE / 64) as usize] |= u64::MAX >> (64 - count) << (offset % 64);
                offset += count;
            }
        }
    }

    /// Adds to the update that is held back at a place that `place_of` gave.
    #[inline(always)]
    pub(super) fn add(&mut self, place: usize, amount: u64) {
        let sum = &mut self.merged[place].1.operand;
        *sum = sum.wrapping_add(amount);
    }

    /// Where the updates of an address are merged. There must have been one.
    pub(super) fn place_of(&self, address: u64) -> usize {
        self.merged_places[&address]
    }

    #[inline(always)]
    pub(super) fn defer(&mut self, block: u64, address: u64, bytes: u8, update: Update, operand: u64) {
        let deferred = Deferred { bytes, update, operand };
        if !update.commutes() {
            self.ordered.push((block, address, deferred));
        } else if let Some(&place) = self.merged_places.get(&address) {
            let earlier = &mut self.merged[place].1;
            self.is_mixed |= (earlier.bytes, earlier.update) != (bytes, update);
            earlier.operand = update.apply(earlier.operand, operand, 0, Space::Global);
        } else {
            self.merged_places.insert(address, self.merged.len());
            self.merged.push((address, deferred));
        }
    }

    fn deferred(&self) -> impl Iterator<Item = (u64, Deferred)> {
        self.merged.iter().copied().chain(self.ordered.iter().map(|&(_, address, deferred)| (address, deferred)))
    }

    fn page(&self, address: u64) -> Option<&Page> {
        self.page_numbers.get(&address).map(|&number| &self.pages[number])
    }

    fn collides_with(&self, other: &Self) -> bool {
        let overlap = |a: &Page, b: &Page| {
            (0..a.read.len()).any(|i| a.written[i] & (b.read[i] | b.written[i]) | a.read[i] & b.written[i] != 0)
        };
        self.pages.iter().any(|page| other.page(page.address).is_some_and(|other| overlap(page, other)))
    }

    fn has_accessed(&self, allocation: u64, address: u64, bytes: u8) -> bool {
        (address - allocation..).take(bytes.into()).any(|offset| {
            let (word, page) = ((offset % PAGE / 64) as usize, self.page(allocation + offset / PAGE * PAGE));
            page.is_some_and(|page| (page.read[word] | page.written[word]) >> (offset % 64) & 1 != 0)
        })
    }
}

fn save(originals: &mut Originals, page: Range<u64>) {
    let Originals { places, bytes } = originals;
    places.entry(page.start).or_insert_with(|| {
        let place = bytes.len();
        // SAFETY: the page is part of an allocation, and no thread writes it before it has passed this lock.
        bytes.extend(unsafe { std::slice::from_raw_parts(page.start as *const u8, (page.end - page.start) as usize) });
        place
    });
}

/// `written` holds every allocation that was written or updated, and `allocation_of` gives the start of an address's.
pub(super) fn judge(footprints: &[Footprint], written: &FxHashSet<u64>, allocation_of: impl Fn(u64) -> u64) -> Verdict {
    if footprints.iter().any(|footprint| !footprint.read_somewhere.is_disjoint(written)) {
        return Verdict::Unwatched;
    }
    let collides = |(index, footprint): (usize, &Footprint)| {
        footprint.is_mixed || footprints[..index].iter().any(|other| footprint.collides_with(other))
    };
    if footprints.iter().enumerate().any(collides) {
        return Verdict::Collided;
    }
    // Held-back updates may share an address only if they are of one kind, and only with each other.
    let mut kinds = FxHashMap::default();
    footprints.iter().flat_map(Footprint::deferred).for_each(|(address, new)| {
        let kind = Some((new.bytes, new.update));
        kinds.entry(address).and_modify(|old| *old = kind.filter(|_| *old == kind)).or_insert(kind);
    });
    let is_alone = |(&address, kind): (&u64, &Option<(u8, Update)>)| {
        kind.is_some_and(|(bytes, _)| {
            let allocation = allocation_of(address);
            (2..u64::from(bytes)).step_by(2).all(|inner| !kinds.contains_key(&(address + inner)))
                && !footprints.iter().any(|footprint| footprint.has_accessed(allocation, address, bytes))
        })
    };
    if kinds.iter().all(is_alone) { Verdict::Independent } else { Verdict::Collided }
}

/// Applies the updates that were held back.
pub(super) fn commit(footprints: &mut [Footprint]) {
    let mut ordered: Vec<_> = footprints.iter_mut().flat_map(|footprint| footprint.ordered.drain(..)).collect();
    ordered.sort_by_key(|&(block, ..)| block);
    let ordered = ordered.into_iter().map(|(_, address, deferred)| (address, deferred));
    for (address, Deferred { bytes, update, operand }) in footprints.iter().flat_map(Footprint::deferred).chain(ordered)
    {
        let pointer = address as *mut u8;
        // SAFETY: the access was checked when it was held back, and nothing has been freed since.
        unsafe { write(pointer, bytes, update.apply(read(pointer, bytes), operand, 0, Space::Global)) };
    }
}

/// Restores the bytes that were written, and no others: the host program may be using those.
pub(super) fn undo(footprint: &Footprint) {
    let originals = footprint.round.originals();
    for page in footprint.pages.iter().filter(|page| page.is_saved) {
        let original = &originals.bytes[originals.places[&page.address]..];
        for offset in (0..PAGE as usize).filter(|offset| page.written[offset / 64] >> (offset % 64) & 1 != 0) {
            // SAFETY: this byte was checked when it was written, and the round's threads have ended.
            unsafe { (page.address as *mut u8).add(offset).write(original[offset]) };
        }
    }
}
