//! Follows the program's allocations, and finds the data that each cache miss was for.
//!
//! A front end sees the outermost call of an allocator, and passes it on in order with the misses. The totals follow
//! DHAT's rules: a resized block counts again and stays with the site that first allocated it, and no block is empty.

mod allocators;
mod shadow;
mod statics;

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_guest::Memory;
use whyslow_stacks::{ContextId, RegionId, Stacks};

pub use self::allocators::Signature;
use self::shadow::{GRANULE, Shadow};
pub use self::statics::Static;
use self::statics::Statics;
use crate::functions::FunctionMap;
use crate::regions::Regions;

/// A block is short-lived if it is freed within this many instructions.
const SHORT_LIFE: u64 = 500;
/// A few blocks come from inside an allocator, such as the exception that `operator new` throws.
const FEW_BLOCKS: u64 = 16;
/// The owner of what is neither a live block, a file's data nor a stack.
const OTHER: u32 = 0;

pub enum Event {
    Call(Call),
    /// From now on, costs go to the first of these regions, which the rest are around. If there is none, nothing counts.
    Regions(Box<[RegionId]>),
}

/// What an allocator did. Each address is 0 if there is none.
#[derive(Clone, Copy)]
pub struct Call {
    /// What it was given to free or resize.
    pub old: u64,
    pub new: u64,
    pub size: u64,
    /// The instructions so far.
    pub time: u64,
    /// The allocator's own.
    pub context: ContextId,
}

/// Tells the heap when the region changes.
#[derive(Default)]
pub struct RegionWatch(Option<RegionId>);

impl RegionWatch {
    #[inline]
    pub fn change(&mut self, stacks: &Stacks, regions: &Regions) -> Option<Event> {
        let region = stacks.region();
        let chain = || region.into_iter().flat_map(|region| regions.chain(region)).collect();
        (std::mem::replace(&mut self.0, region) != region).then(|| Event::Regions(chain()))
    }
}

/// What costs are charged to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Data {
    /// The blocks that an allocator handed out in this context.
    Site(ContextId),
    Static(Static),
}

/// What some [`Data`] cost in one region.
#[derive(Clone, Default)]
pub struct Usage {
    pub allocations: u64,
    pub bytes: u64,
    pub short_lived: u64,
    /// In the first level, and in the last.
    pub misses: [u64; 2],
    /// The bytes that it held at the peak of the process, and at that of each region.
    pub peaks: Vec<(Option<RegionId>, u64)>,
}

#[derive(Clone, Copy, Default)]
struct Block {
    start: u64,
    size: u64,
    born: u64,
    owner: u32,
}

impl Block {
    fn range(&self) -> Range<u64> {
        self.start..self.start + self.size
    }
}

/// The bytes that are held of those allocated in the process, or in one region.
#[derive(Clone, Copy, Default)]
struct Level {
    held: u64,
    most: u64,
    /// How often `held` has reached `most`.
    peaks: u64,
}

/// An owner's part in a [`Level`]. It is brought up to date only when that part changes, so a new peak costs nothing.
struct Share {
    /// 0 is the process, and the regions follow.
    level: usize,
    /// What it held at the peak that `peaks` counts.
    at_peak: u64,
    peaks: u64,
}

struct Owner {
    data: Data,
    /// Where its blocks were allocated, if they count.
    region: Option<RegionId>,
    held: u64,
    shares: Box<[Share]>,
    /// The misses are those since the region last changed.
    usage: Usage,
}

impl Owner {
    fn new(data: Data) -> Self {
        Self { data, region: None, held: 0, shares: Box::default(), usage: Usage::default() }
    }
}

pub struct Heap {
    pub statics: Statics,
    shadow: Shadow,
    /// By their numbers in the shadow.
    blocks: Vec<Block>,
    unused: Vec<u32>,
    /// The blocks that do not start on a granule.
    unaligned: FxHashMap<u64, u32>,
    owners: Vec<Owner>,
    sites: FxHashMap<(ContextId, Option<RegionId>), u32>,
    levels: Vec<Level>,
    regions: Box<[RegionId]>,
    /// The owners that have misses.
    missed: Vec<u32>,
    earlier_misses: FxHashMap<(RegionId, u32), [u64; 2]>,
    /// The blocks that were freed or resized: those that nobody was seen to allocate, and the others.
    given_back: [u64; 2],
    /// `operator delete` and `__rust_dealloc` hand the same block on to `free`.
    last_given_back: u64,
    has_resized_unknown_block: bool,
}

impl Heap {
    pub fn new() -> Self {
        Self {
            statics: Statics::default(),
            shadow: Shadow::new(),
            blocks: vec![Block::default()],
            unused: Vec::new(),
            unaligned: FxHashMap::default(),
            owners: vec![Owner::new(Data::Static(Static::Other))],
            sites: FxHashMap::default(),
            levels: vec![Level::default()],
            regions: Box::default(),
            missed: Vec::new(),
            earlier_misses: FxHashMap::default(),
            given_back: [0; 2],
            last_given_back: 0,
            has_resized_unknown_block: false,
        }
    }

    /// Misses at these addresses are about to follow. What missed in the model will miss in the host's caches too.
    #[inline]
    pub fn expect(&self, soon: u64, later: u64) {
        prefetch(self.shadow.entry(later));
        prefetch(&self.blocks[self.shadow.get(soon) as usize]);
    }

    /// An access has missed the first level, and perhaps the last.
    #[inline]
    pub fn miss(&mut self, address: u64, last_level: u64) {
        let owner = match self.shadow.get(address) {
            0 => self.statics.owner(address, |data| {
                self.owners.push(Owner::new(Data::Static(data)));
                self.owners.len() as u32 - 1
            }),
            block => self.blocks[block as usize].owner,
        };
        let [first, last] = &mut self.owners[owner as usize].usage.misses;
        if *first == 0 {
            self.missed.push(owner);
        }
        (*first, *last) = (*first + 1, *last + last_level);
    }

    #[inline]
    pub fn follow(&mut self, event: Event) {
        match event {
            Event::Call(Call { old, new: 0, size: 0, time, .. }) => {
                self.take_back(old).into_iter().for_each(|number| self.free(number, time));
            }
            Event::Call(call) if call.new != 0 && call.new.saturating_add(call.size) < Memory::SIZE => {
                self.allocate(Call { size: call.size.max(1), ..call });
            }
            Event::Call(_failed) => {}
            Event::Regions(regions) => {
                self.book_misses();
                self.regions = regions;
            }
        }
    }

    fn book_misses(&mut self) {
        for owner in self.missed.drain(..) {
            let misses = std::mem::take(&mut self.owners[owner as usize].usage.misses);
            if let Some(&region) = self.regions.first() {
                add_misses(self.earlier_misses.entry((region, owner)).or_default(), misses);
            }
        }
    }

    #[inline]
    fn find(&self, start: u64) -> Option<u32> {
        if !start.is_multiple_of(GRANULE) {
            return self.unaligned.get(&start).copied();
        }
        Some(self.shadow.get(start)).filter(|&number| number != 0 && self.blocks[number as usize].start == start)
    }

    /// Finds a block that the program hands to its allocator.
    #[inline]
    fn take_back(&mut self, start: u64) -> Option<u32> {
        let number = self.find(start);
        let is_repeated = std::mem::replace(&mut self.last_given_back, start) == start && number.is_none();
        self.given_back[usize::from(number.is_some())] += u64::from(start != 0 && !is_repeated);
        number
    }

    fn free(&mut self, number: u32, time: u64) {
        let block = self.remove(number);
        self.shadow.paint(block.range(), 0);
        self.owners[block.owner as usize].usage.short_lived += u64::from(time.saturating_sub(block.born) <= SHORT_LIFE);
    }

    /// Leaves the shadow as it is.
    #[inline]
    fn remove(&mut self, number: u32) -> Block {
        let block = std::mem::take(&mut self.blocks[number as usize]);
        self.unused.push(number);
        if !block.start.is_multiple_of(GRANULE) {
            self.unaligned.remove(&block.start);
        }
        self.hold(block.owner, -(block.size as i64));
        block
    }

    fn allocate(&mut self, Call { old, new, size, time, mut context }: Call) {
        if let Some(stale) = self.find(new).filter(|_| new != old) {
            // Its end went unseen, as when an arena is reset.
            self.free(stale, u64::MAX);
        }
        let (mut born, mut painted) = (time, new);
        if let Some(number) = self.take_back(old) {
            let block = self.remove(number);
            // A block that is resized in place gets its number back, so only the difference is painted.
            let kept = if new == old { block.size.min(size) } else { 0 };
            self.shadow.paint(old + kept..old + block.size, 0);
            (born, painted) = (block.born, new + kept);
            if let Data::Site(first) = self.owners[block.owner as usize].data {
                context = first;
            }
        } else {
            self.has_resized_unknown_block |= old != 0;
        }
        let (owner, number) = (self.site(context), self.unused.pop().unwrap_or(self.blocks.len() as u32));
        self.blocks.resize(self.blocks.len().max(number as usize + 1), Block::default());
        self.blocks[number as usize] = Block { start: new, size, born, owner };
        self.shadow.paint(painted..new + size, number);
        if !new.is_multiple_of(GRANULE) {
            self.unaligned.insert(new, number);
        }
        let usage = &mut self.owners[owner as usize].usage;
        (usage.allocations, usage.bytes) = (usage.allocations + 1, usage.bytes + size);
        self.hold(owner, size as i64);
    }

    #[inline]
    fn site(&mut self, context: ContextId) -> u32 {
        let region = self.regions.first().copied();
        *self.sites.entry((context, region)).or_insert_with(|| {
            let levels = region.map(|_| 0).into_iter().chain(self.regions.iter().map(|region| region.0 as usize + 1));
            let shares: Box<[_]> = levels.map(|level| Share { level, at_peak: 0, peaks: 0 }).collect();
            let needed = shares.iter().map(|share| share.level + 1).fold(self.levels.len(), usize::max);
            self.levels.resize(needed, Level::default());
            self.owners.push(Owner { region, shares, ..Owner::new(Data::Site(context)) });
            self.owners.len() as u32 - 1
        })
    }

    #[inline]
    fn hold(&mut self, owner: u32, change: i64) {
        let owner = &mut self.owners[owner as usize];
        for share in &mut owner.shares {
            let level = &mut self.levels[share.level];
            if std::mem::replace(&mut share.peaks, level.peaks) != level.peaks {
                share.at_peak = owner.held;
            }
            level.held = level.held.wrapping_add_signed(change);
            if level.held >= level.most {
                (level.most, level.peaks) = (level.held, level.peaks + 1);
            }
        }
        owner.held = owner.held.wrapping_add_signed(change);
    }

    /// The process is a forked child. It keeps its parent's blocks, which do not count for it.
    pub fn enter_child(&mut self) {
        self.owners.iter_mut().for_each(|owner| *owner = Owner { held: owner.held, ..Owner::new(owner.data.clone()) });
        (self.sites, self.missed, self.earlier_misses, self.given_back) = Default::default();
        self.levels.fill(Level::default());
    }

    /// `exec` has thrown all memory away.
    pub fn replace_program(&mut self) {
        for Block { owner, size, .. } in self.blocks.split_off(1) {
            self.hold(owner, -(size as i64));
        }
        (self.statics, self.unused, self.unaligned) = Default::default();
        self.shadow = Shadow::new();
    }

    /// What to tell the user if allocations have gone unseen.
    pub fn warning(&self, functions: &FunctionMap) -> Option<&'static str> {
        let [unknown, known] = self.given_back;
        // As a thread ends, the C library frees again the blocks that it had cached.
        if self.has_resized_unknown_block || unknown > known + FEW_BLOCKS {
            return Some(
                "--heap counted too few allocations, since blocks were freed that no known function had returned; if \
                 the allocator is inlined, move it to a file or crate of its own and build without LTO",
            );
        }
        (!allocators::are_known(functions)).then_some(
            "--heap counted no allocations, since no function is called malloc, operator new or __rust_alloc; if the \
             program is stripped, keep its symbols",
        )
    }

    /// All that was counted. A site's context is one of the region that it is listed under.
    pub fn usage(&mut self, stacks: &mut Stacks) -> Vec<(RegionId, Data, Usage)> {
        self.book_misses();
        let mut rows = BTreeMap::<(RegionId, u32), Usage>::new();
        for (owner, number) in self.owners.iter().zip(0..) {
            let peak = |share: &Share| {
                let bytes = if share.peaks == self.levels[share.level].peaks { share.at_peak } else { owner.held };
                (share.level.checked_sub(1).map(|region| RegionId(region as u32)), bytes)
            };
            let usage = || Usage { peaks: owner.shares.iter().map(peak).collect(), ..owner.usage.clone() };
            rows.extend(owner.region.map(|region| ((region, number), usage())));
        }
        self.earlier_misses.iter().for_each(|(&key, &it)| add_misses(&mut rows.entry(key).or_default().misses, it));
        let row = |((region, owner), usage): ((RegionId, u32), Usage)| match self.owners[owner as usize].data.clone() {
            Data::Site(context) => (region, Data::Site(stacks.context_within(context, region)), usage),
            data => (region, data, usage),
        };
        rows.into_iter().map(row).collect()
    }
}

#[inline]
fn prefetch<T>(_place: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 host has SSE, and a prefetch changes nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(_place).cast());
    }
}

fn add_misses(sums: &mut [u64; 2], misses: [u64; 2]) {
    *sums = [sums[0] + misses[0], sums[1] + misses[1]];
}
