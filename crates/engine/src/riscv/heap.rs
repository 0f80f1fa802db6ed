//! Shows the heap the calls of allocators, and the data accesses that miss.

use rustc_hash::FxHashMap;
use whyslow_guest::{Memory, ThreadId};
use whyslow_isa::Xlen;
use whyslow_machine::keeper::{Keeper, Model};
use whyslow_stacks::ContextId;

use super::core::Core;
use crate::heap::{Call, Event, Heap, RegionWatch, Signature};

/// The register of the first argument and of the result.
const A0: usize = 10;
const LOGGED_MISSES: usize = 1 << 10;
/// Enough to be worth waking a thread for.
const BATCH: usize = 1 << 13;

#[derive(Default)]
pub struct Batch {
    /// Twice the address, plus one if the last level missed too.
    misses: Vec<u64>,
    /// Each comes before the miss at its position.
    events: Vec<(usize, Event)>,
}

impl Model for Heap {
    type Batch = Batch;

    fn take(&mut self, Batch { misses, events }: &mut Batch) {
        let mut done = 0;
        let mut catch_up = |heap: &mut Self, end| {
            misses[std::mem::replace(&mut done, end)..end].iter().for_each(|miss| heap.miss(miss >> 1, miss & 1));
        };
        for (position, event) in events.drain(..) {
            catch_up(self, position);
            self.follow(event);
        }
        catch_up(self, misses.len());
        misses.clear();
    }
}

/// The latest misses, which translated code adds to. It is never left full.
#[repr(C)]
pub struct MissLog {
    pub length: usize,
    /// The address that is being probed.
    pub address: u64,
    pub entries: [u64; LOGGED_MISSES],
}

impl MissLog {
    pub const CAPACITY: usize = LOGGED_MISSES;

    pub fn new() -> Self {
        Self { length: 0, address: 0, entries: [0; LOGGED_MISSES] }
    }
}

/// A call that has not returned.
#[derive(Clone, Copy)]
struct Pending {
    /// The top of the shadow stack inside it.
    frame: usize,
    return_address: u64,
    context: ContextId,
    old: u64,
    size: u64,
    place: Option<u64>,
}

pub struct HeapWatch {
    keeper: Keeper<Heap>,
    batch: Batch,
    region: RegionWatch,
    pending: Option<Pending>,
    /// Of the threads that are not running.
    suspended: FxHashMap<ThreadId, Pending>,
}

impl HeapWatch {
    pub fn new() -> Box<Self> {
        let (batch, region, suspended) = Default::default();
        Box::new(Self { keeper: Keeper::new(Heap::new()), batch, region, pending: None, suspended })
    }

    /// For the interpreter, which does not use the log.
    #[inline]
    pub fn miss(&mut self, log: &mut MissLog, address: u64, last_level: u64) {
        self.empty_log(log);
        self.batch.misses.push(address << 1 | last_level);
    }

    pub fn empty_log(&mut self, log: &mut MissLog) {
        self.batch.misses.extend_from_slice(&log.entries[..std::mem::take(&mut log.length)]);
    }

    fn push(&mut self, log: &mut MissLog, event: Event) {
        self.empty_log(log);
        self.batch.events.push((self.batch.misses.len(), event));
    }

    /// Must not be called from translated code, whose stack is too small to start a thread on.
    fn submit_if_due(&mut self) {
        if self.batch.misses.len() + self.batch.events.len() >= BATCH {
            self.keeper.submit(&mut self.batch);
        }
    }

    /// Brings the heap up to date. Afterwards no thread is left.
    pub fn settle(&mut self, log: &mut MissLog) -> &mut Heap {
        self.empty_log(log);
        let heap = self.keeper.settle();
        heap.take(&mut self.batch);
        heap
    }
}

impl Core {
    pub fn begin_heap_turn(&mut self, thread: ThreadId) {
        let Some(watch) = &mut self.heap else { return };
        watch.pending = watch.suspended.remove(&thread);
        self.allocator_frame = watch.pending.map_or(0, |pending| pending.frame);
        self.tell_heap_of_region();
    }

    /// A thread that `has_stopped` may fork.
    pub fn end_heap_turn(&mut self, thread: ThreadId, has_stopped: bool) {
        let Some(watch) = &mut self.heap else { return };
        watch.suspended.extend(watch.pending.take().map(|pending| (thread, pending)));
        if has_stopped { _ = watch.settle(&mut self.miss_log) } else { watch.submit_if_due() }
    }

    pub fn tell_heap_of_region(&mut self) {
        if let Some(watch) = &mut self.heap
            && let Some(event) = watch.region.change(&self.stacks, &self.triggers.regions)
        {
            watch.push(&mut self.miss_log, event);
        }
    }

    /// The hart is at the first instruction of an allocator.
    pub fn enter_allocator(&mut self, Signature { old, size, count, place }: Signature) {
        let (time, context) = (self.instructions(), self.stacks.current_context());
        let Some(watch) = self.heap.as_mut().filter(|watch| watch.pending.is_none()) else { return };
        let argument = |number: Option<u8>| number.map(|it| self.xlen.address(self.hart.x[A0 + usize::from(it)]));
        let old = argument(old).unwrap_or(0);
        let Some(size) = argument(size) else {
            return watch.push(&mut self.miss_log, Event::Call(Call { old, new: 0, size: 0, time, context }));
        };
        let (size, place) = (size.saturating_mul(argument(count).unwrap_or(1)), argument(place));
        let (frame, return_address) = (self.stacks.thread.top.addr(), self.stacks.return_address());
        watch.pending = Some(Pending { frame, return_address, context, old, size, place });
        self.allocator_frame = frame;
    }

    /// Rust is about to go on at `hart.pc`, where the pending call may have returned to.
    #[inline]
    pub fn follow_allocator(&mut self, memory: &Memory) {
        if let Some(pending) = self.heap.as_ref().and_then(|watch| watch.pending)
            && self.stacks.thread.top.addr() > pending.frame
        {
            // An exception or a `longjmp` ends it elsewhere.
            self.end_allocation(pending.return_address == self.hart.pc, memory);
        }
    }

    /// The pending call is over. If it `has_returned`, the hart holds its result.
    pub fn end_allocation(&mut self, has_returned: bool, memory: &Memory) {
        let time = self.instructions();
        let Some(watch) = &mut self.heap else { return };
        self.allocator_frame = 0;
        if let Some(Pending { context, old, size, place, .. }) = watch.pending.take().filter(|_| has_returned) {
            let (result, width) = (self.xlen.address(self.hart.x[A0]), if self.xlen == Xlen::Rv32 { 4 } else { 8 });
            let new = place.map_or(result, |place| memory.load(place, width).filter(|_| result == 0).unwrap_or(0));
            watch.push(&mut self.miss_log, Event::Call(Call { old, new, size, time, context }));
        }
    }
}
