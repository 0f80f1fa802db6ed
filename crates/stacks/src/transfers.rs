//! Threads, ordinary calls and returns, and the results.

use std::ptr;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::shadow::{DETOUR, SENTINEL};
use crate::tree::{Scope, TallyId, Tree};
use crate::unwind::{Parked, Tasks};
use crate::{Caller, ContextId, Frame, FunctionId, RegionId, Site, Stopwatch, Tally, Target, Thread};

const DEFAULT_BUDGET: usize = 96 << 20;

/// The calling-context tree of a process, and where each of its threads is in it.
///
/// Methods that report a transfer act on the selected thread, and panic if there is none.
#[repr(C)]
pub struct Stacks {
    /// The selected thread.
    pub thread: Thread,
    selected: Option<u32>,
    waiting: FxHashMap<u32, Thread>,
    pub(crate) tree: Tree,
    pub(crate) parked: Parked,
    pub(crate) tasks: Tasks,
    pub(crate) counting: bool,
    /// Absent unless something is to be timed.
    pub stopwatch: Option<Box<Stopwatch>>,
    foreign_resume: usize,
    charges: FxHashMap<(ContextId, u64), u64>,
}

impl Default for Stacks {
    fn default() -> Self {
        Self::new()
    }
}

impl Stacks {
    pub fn new() -> Self {
        Self::with_budget(DEFAULT_BUDGET)
    }

    /// New contexts lose their callers once the tree takes `bytes`. It may grow a quarter more.
    pub fn with_budget(bytes: usize) -> Self {
        let mut tree = Tree::default();
        tree.budget = bytes;
        Self {
            thread: Thread::none(),
            selected: None,
            waiting: FxHashMap::default(),
            tree,
            parked: Parked::default(),
            tasks: Tasks::default(),
            counting: true,
            stopwatch: None,
            foreign_resume: 0,
            charges: FxHashMap::default(),
        }
    }

    /// Sets the [`Frame::resume`] of frames that translated code did not push.
    pub fn set_foreign_resume(&mut self, address: usize) {
        self.foreign_resume = address;
        self.forget_resumes();
    }

    /// Resets every frame's [`Frame::resume`], for when translated code is thrown away.
    pub fn forget_resumes(&mut self) {
        for thread in self.waiting.values_mut().chain([&mut self.thread]) {
            thread.frames().iter_mut().for_each(|frame| frame.resume = self.foreign_resume);
        }
    }

    /// Hands out `count` zeroed slots in every tally of `function`. Tallies may move.
    pub fn reserve(&mut self, function: FunctionId, count: u32) -> u32 {
        let (first, moved) = self.tree.reserve(function, count);
        if !moved.is_empty() {
            let selected = self.selected.map(|_| &mut self.thread);
            for thread in self.waiting.values_mut().chain(selected) {
                thread.tally = self.tree.pointer(Tree::id(thread.tally));
                for frame in thread.frames() {
                    frame.caller = self.tree.pointer(Tree::id(frame.caller));
                }
            }
        }
        first
    }

    /// Whether enough tallies have been made since the last [`Stacks::pack`].
    #[inline]
    pub fn is_worth_packing(&self) -> bool {
        self.tree.is_worth_packing()
    }

    /// Shrinks the tallies that no thread is in, until they are next entered. They move, and every link is emptied.
    pub fn pack(&mut self) {
        let mut in_use = FxHashSet::default();
        for thread in self.waiting.values_mut().chain(self.selected.map(|_| &mut self.thread)) {
            in_use.insert(Tree::id(thread.tally));
            thread.frames().iter().for_each(|frame| _ = in_use.insert(Tree::id(frame.caller)));
        }
        self.tree.pack_all_but(&in_use);
    }

    pub fn start_thread(&mut self, id: u32, entry: Target, sp: u64) {
        self.end_thread(id);
        let root = self.tree.enter(None, entry.function, Scope { region: RegionId::default(), counted: self.counting });
        let mut thread = Thread::new(self.tree.pointer(root), self.tasks.another());
        thread.push(Frame { resume: self.foreign_resume, return_address: SENTINEL, sp, caller: thread.tally });
        self.waiting.insert(id, thread);
        if self.selected.is_none() {
            self.select_thread(id);
        }
    }

    /// Panics unless the thread was started.
    pub fn select_thread(&mut self, id: u32) {
        if self.selected == Some(id) {
            return;
        }
        let next = self.waiting.remove(&id).expect("the thread was started");
        let previous = std::mem::replace(&mut self.thread, next);
        if let Some(previous_id) = self.selected.replace(id) {
            self.waiting.insert(previous_id, previous);
        }
        self.follow_counting();
    }

    pub fn end_thread(&mut self, id: u32) {
        self.waiting.remove(&id);
        if self.selected.take_if(|selected| *selected == id).is_some() {
            self.thread = Thread::none();
        }
    }

    /// While counting is off, all threads count into tallies that the results leave out.
    pub fn set_counting(&mut self, counting: bool) {
        self.counting = counting;
        if self.selected.is_some() {
            self.follow_counting();
        }
    }

    /// For the selected thread.
    #[inline]
    pub fn is_counting(&self) -> bool {
        self.counting && !self.thread.is_muted
    }

    /// Moves the selected thread to a region. If it `is_muted`, nothing of it is counted there.
    pub fn enter_region(&mut self, region: RegionId, is_muted: bool) {
        if (self.thread.region, self.thread.is_muted) != (region, is_muted) {
            (self.thread.region, self.thread.is_muted) = (region, is_muted);
            self.follow_counting();
        }
    }

    /// Where the selected thread's costs go, if they are counted.
    #[inline]
    pub fn region(&self) -> Option<RegionId> {
        self.is_counting().then_some(self.thread.region)
    }

    pub fn region_of(&self, context: ContextId) -> RegionId {
        self.tree.region_of(context)
    }

    /// The context in `region` that has the same stack.
    pub fn context_within(&mut self, context: ContextId, region: RegionId) -> ContextId {
        self.tree.within(context, region)
    }

    pub(crate) fn scope(&self) -> Scope {
        Scope { region: self.thread.region, counted: self.is_counting() }
    }

    /// Names the stack that the selected thread is on, and counts its frames.
    pub fn depth(&mut self) -> (u64, usize) {
        (self.thread.task, self.thread.frames().len())
    }

    /// Has translated code leave once the innermost call has returned.
    pub fn leave_at_return(&mut self) {
        self.thread.frames()[0].resume = self.foreign_resume;
    }

    /// Takes constant time: the frames are brought up to date one by one, as they return.
    fn follow_counting(&mut self) {
        let before = self.thread.tally;
        self.resume_in(self.current());
        if self.thread.tally != before {
            self.thread.frames()[0].return_address |= DETOUR;
        }
    }

    #[inline]
    pub(crate) fn current(&self) -> TallyId {
        Tree::id(self.thread.tally)
    }

    pub(crate) fn resume_in(&mut self, tally: TallyId) {
        let tally = self.tree.twin(tally, self.scope());
        self.thread.tally = self.tree.pointer(tally);
    }

    /// The current tally.
    #[inline]
    pub fn counters(&mut self) -> &mut [u64] {
        self.tree.counters(self.current())
    }

    /// The context of the current tally.
    #[inline]
    pub fn current_context(&self) -> ContextId {
        self.tree.context_of(self.current())
    }

    /// The number, which never changes, the context and the counters of what was once [`Thread::tally`].
    ///
    /// # Safety
    /// No tally may have moved since.
    #[inline]
    pub unsafe fn tally_at(&self, tally: *mut u64) -> (u32, ContextId, &[u64]) {
        self.tree.contents(Tree::id(tally))
    }

    /// The function of the current tally.
    #[inline]
    pub fn function(&self) -> FunctionId {
        self.tree.function_of(self.current())
    }

    /// Adds a rare cost, which has no slot, to the instruction at `pc` in the current context.
    pub fn charge(&mut self, pc: u64, amount: u64) {
        if self.is_counting() && amount > 0 {
            self.charge_in(self.current_context(), pc, amount);
        }
    }

    pub(crate) fn charge_in(&mut self, context: ContextId, pc: u64, amount: u64) {
        *self.charges.entry((context, pc)).or_default() += amount;
    }

    #[inline]
    pub(crate) fn push(&mut self, return_address: u64, sp: u64, caller: *mut u64) {
        self.thread.push(Frame { resume: self.foreign_resume, return_address, sp, caller });
    }

    /// Returns from the innermost `count` frames.
    pub(crate) fn pop(&mut self, count: usize) {
        let frames = self.thread.frames();
        let caller = frames[count - 1].caller;
        if frames[..count].iter().any(|frame| frame.return_address & DETOUR != 0) {
            frames[count].return_address |= DETOUR;
            self.resume_in(Tree::id(caller));
        } else {
            self.thread.tally = caller;
        }
        self.thread.discard(count);
    }

    #[inline]
    pub(crate) fn follow(&mut self, site: Site, target: Target, is_tail: bool) {
        let cached = match &mut self.counters()[site.link as usize..] {
            [tally, ..] if !site.indirect => *tally,
            [pc, tally, hits, ..] if *pc == target.pc && *tally != 0 => {
                *hits += 1;
                *tally
            }
            _ => 0,
        };
        let cached = ptr::with_exposed_provenance_mut::<u64>(cached as usize);
        // Other code may have been mapped at the target since the link was made.
        let is_good = !cached.is_null() && self.tree.function_of(Tree::id(cached)) == target.function;
        self.thread.tally = if is_good { cached } else { self.tree.follow(self.current(), site, target, is_tail) };
    }

    /// `sp` is 0 for a callee that may return with another stack pointer.
    #[inline]
    pub fn call(&mut self, site: Site, target: Target, return_address: u64, sp: u64) {
        self.push(return_address, sp, self.thread.tally);
        self.follow(site, target, false);
    }

    /// Points the current tally's indirect link at `pc` in `function`, without making the transfer. This spares
    /// translated code the slow path at sites with several targets. It refuses a target that is new to the site.
    #[inline]
    pub fn relink(&mut self, link: u32, pc: u64, function: FunctionId) -> bool {
        self.tree.relink(self.current(), link, pc, function)
    }

    /// A direct jump, branch or fall-through. If it leaves the function, it is a tail call.
    #[inline]
    pub fn jump(&mut self, site: Site, target: Target) {
        if target.function != self.function() {
            self.follow(site, target, true);
        }
    }

    /// Returns from the innermost call if that is where `pc` and `sp` lead. If not, nothing changes,
    /// and [`Stacks::unmatched_return`] must follow.
    #[inline]
    pub fn try_return(&mut self, pc: u64, sp: u64) -> bool {
        let top = self.thread.frames()[0];
        let matched = top.is_call() && top.return_address & !DETOUR == pc && (top.sp == sp || top.sp == 0);
        if matched {
            self.pop(1);
        }
        matched
    }

    /// Where the innermost call will return to. If there is none, an address that no code has.
    pub fn return_address(&mut self) -> u64 {
        self.thread.frames()[0].return_address & !DETOUR
    }

    /// The stack pointer at the innermost call.
    pub fn frame_sp(&mut self) -> u64 {
        self.thread.frames()[0].sp
    }

    /// Control is at `target` though no instruction took it there. The frame stays.
    pub fn relocate(&mut self, target: Target) {
        if target.function != self.function() {
            let context = self.tree.context_of(self.current());
            let tally = self.tree.enter(self.tree.context(context).0, target.function, self.scope());
            self.thread.tally = self.tree.pointer(tally);
        }
    }

    /// Empties every link, for when code is unmapped and its addresses may be reused.
    pub fn forget_links(&mut self) {
        self.tree.forget_links();
    }

    /// Forgets all counts, but not where the threads are.
    pub fn clear_counts(&mut self) {
        self.tree.clear_counts();
        self.charges.clear();
        self.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.clear());
    }

    /// A context's caller, unless it is a root, and its function.
    pub fn context(&self, id: ContextId) -> (Option<Caller>, FunctionId) {
        self.tree.context(id)
    }

    /// What `function` counted while counting was on.
    pub fn tallies(&self, function: FunctionId) -> impl Iterator<Item = Tally<'_>> {
        self.tree.tallies(function)
    }

    /// The counted tallies of one context, or those that took over from them when it lost its callers.
    pub fn tallies_of(&self, context: ContextId) -> impl Iterator<Item = Tally<'_>> {
        self.tree.tallies_of(context)
    }

    /// Where the call, or tail call, that `tally`'s function makes at `pc` appears in the tree.
    pub fn caller(&self, tally: &Tally, pc: u64, is_tail: bool) -> Option<Caller> {
        self.tree.caller(tally, pc, is_tail)
    }

    /// How often each indirect site called each function. Direct sites are the caller's to count.
    pub fn indirect_calls(&mut self) -> Vec<(Caller, FunctionId, u64)> {
        self.tree.indirect_calls()
    }

    /// The context, pc and sum of each [`Stacks::charge`].
    pub fn charges(&self) -> impl Iterator<Item = (ContextId, u64, u64)> {
        self.charges.iter().map(|(&(context, pc), &amount)| (context, pc, amount))
    }

    /// Whether the memory budget cost any context its callers.
    pub fn lost_callers(&self) -> bool {
        self.tree.lost_callers
    }
}
