//! Transfers that break the pairing of calls and returns: longjmp, exceptions, handlers, coroutines.
//!
//! None of them is recognised by name. The stack pointer says which frame control has arrived in.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::shadow::{DETOUR, GAP, HANDLER, INTERRUPTED, SENTINEL};
use crate::tree::{TallyId, Tree};
use crate::{Caller, FunctionId, Site, Stacks, Suspended, Target};

/// A jump that lowers the stack pointer by no more than this is taken to stay on the same stack.
const SAME_STACK_BYTES: u64 = 1024;
const RETURN_ADDRESS_BYTES: u64 = 8;
/// Abandoned coroutines look like suspended ones, so all are forgotten past this many frames.
const MAX_PARKED_FRAMES: usize = 1 << 19;

#[derive(Clone, Copy)]
struct SavedFrame {
    return_address: u64,
    sp: u64,
    caller: TallyId,
}

/// Tells stacks apart.
#[derive(Default)]
pub(crate) struct Tasks {
    count: u64,
    /// The roots of the second task to start in a function, the third, and so on.
    markers: Vec<FunctionId>,
    /// The stack pointers that tasks have started with.
    started: FxHashMap<FunctionId, Vec<u64>>,
}

impl Tasks {
    pub(crate) fn another(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    /// A task that gets the stack of an ended one takes its number too.
    fn marker(&mut self, entry: Target, sp: u64) -> Option<FunctionId> {
        if !entry.is_entry || self.markers.is_empty() {
            return None;
        }
        let started = self.started.entry(entry.function).or_default();
        let earlier = started.iter().position(|&old| old == sp).unwrap_or(started.len());
        if earlier == started.len() && earlier <= self.markers.len() {
            started.push(sp);
        }
        self.markers.get(earlier.checked_sub(1)?).copied()
    }
}

#[derive(Default)]
struct SavedStack {
    task: u64,
    /// Innermost first.
    frames: Vec<SavedFrame>,
}

/// Suspended stacks, by the stack pointer of their innermost frame.
#[derive(Default)]
pub(crate) struct Parked {
    stacks: BTreeMap<u64, SavedStack>,
    frames: usize,
}

impl Parked {
    fn insert(&mut self, stack: SavedStack) {
        if self.frames + stack.frames.len() > MAX_PARKED_FRAMES {
            *self = Self::default();
        }
        self.frames += stack.frames.len();
        self.frames -= self.stacks.insert(stack.frames[0].sp, stack).map_or(0, |old| old.frames.len());
    }

    fn remove(&mut self, sp: u64) -> SavedStack {
        let stack = self.stacks.remove(&sp).unwrap_or_default();
        self.frames -= stack.frames.len();
        stack
    }
}

fn save(frame: &crate::Frame) -> SavedFrame {
    SavedFrame { return_address: frame.return_address, sp: frame.sp, caller: Tree::id(frame.caller) }
}

/// How many of `frames` end when control arrives at `target` with `sp`, if it is in one's caller.
fn landing(tree: &Tree, frames: impl Iterator<Item = SavedFrame>, target: Target, sp: u64) -> Option<usize> {
    let mut frames = frames.enumerate().filter(|(_, frame)| frame.sp != 0 || frame.return_address == SENTINEL);
    let (mut index, mut frame) = frames.next()?;
    for (outer_index, outer) in frames {
        // The caller's own stack runs from where it made the call up to where it was entered, unless
        // it has changed stacks since.
        let inside = sp == frame.sp || (frame.sp < sp && (sp < outer.sp || outer.sp < frame.sp));
        let is_marker = matches!(frame.return_address, HANDLER | GAP);
        if inside && !is_marker && tree.function_of(frame.caller) == target.function {
            return Some(index + 1);
        }
        (index, frame) = (outer_index, outer);
    }
    None
}

impl Stacks {
    /// A jump through a register that is neither a call nor a return.
    #[inline]
    pub fn indirect_jump(&mut self, site: Site, target: Target, sp: u64) {
        let top = self.thread.frames()[0];
        if target.function == self.function() && (sp <= top.sp || top.sp == 0) {
            return;
        }
        if target.is_entry && (sp == top.sp || top.return_address == GAP) {
            self.follow(site, target, true);
        } else {
            self.arrive(target, sp);
        }
    }

    /// A return that [`Stacks::try_return`] refused.
    pub fn unmatched_return(&mut self, target: Target, sp: u64) {
        self.arrive(target, sp);
    }

    /// A signal or trap handler starts, as a callee of the instruction at `interrupted_pc`.
    pub fn enter_handler(&mut self, interrupted_pc: u64, interrupted_sp: u64, handler: Target, sp: u64) {
        let caller = Caller { context: self.current_context(), pc: interrupted_pc };
        self.push_handler(caller, interrupted_sp, handler, sp);
    }

    /// An interrupt's handler starts. It is no work of the code that it interrupted, so its caller is `root`.
    pub fn enter_interrupt(&mut self, root: FunctionId, interrupted_sp: u64, handler: Target, sp: u64) {
        let caller = self.root(root);
        self.push_handler(caller, interrupted_sp, handler, sp);
    }

    /// Puts the second task that starts in some function beneath the first of `markers`, and so on.
    pub fn number_tasks(&mut self, markers: Vec<FunctionId>) {
        self.tasks.markers = markers;
    }

    fn root(&mut self, marker: FunctionId) -> Caller {
        let tally = self.tree.enter(None, marker, self.scope());
        Caller { context: self.tree.context_of(tally), pc: 0 }
    }

    fn push_handler(&mut self, caller: Caller, interrupted_sp: u64, handler: Target, sp: u64) {
        self.push(INTERRUPTED, interrupted_sp, self.thread.tally);
        self.push(HANDLER, sp, self.thread.tally);
        let tally = self.tree.enter(Some(caller), handler.function, self.scope());
        self.thread.tally = self.tree.pointer(tally);
    }

    /// How many frames lie above that of the innermost handler.
    pub(crate) fn handler_frame(&mut self) -> Option<usize> {
        let is_handler =
            |pair: &[crate::Frame]| pair[0].return_address == HANDLER && pair[1].return_address == INTERRUPTED;
        self.thread.frames().windows(2).position(is_handler)
    }

    /// A handler ends, resuming the interrupted code or, in a scheduler, another task.
    pub fn leave_handler(&mut self, target: Target, sp: u64) {
        let Some(index) = self.handler_frame() else {
            return self.arrive(target, sp);
        };
        let frames = self.thread.frames();
        if frames[index + 1].sp == sp {
            self.pop(index + 2);
            self.relocate(target);
        } else if index == 0 && target.is_entry && frames[1].sp.wrapping_sub(sp) == RETURN_ADDRESS_BYTES {
            // The handler has made the interrupted code call `target`, which takes the handler's place.
            self.thread.discard(1);
            self.relocate(target);
        } else {
            self.pop(index + 1);
            if !self.resume_parked(target, sp) && !self.unwind(target, sp) && !self.unwind_parked(target, sp) {
                self.start_stack(target, sp);
            }
        }
    }

    /// The thread drops its frames and goes on at `target`, beneath `callers`, which are innermost first.
    /// `base` is the stack pointer in the outermost function.
    pub fn adopt(&mut self, callers: &[Suspended], target: Target, base: u64) {
        let count = self.thread.frames().len();
        self.thread.discard(count);
        let mut tally = self.tree.enter(None, callers.last().map_or(target.function, |it| it.function), self.scope());
        let pointer = self.tree.pointer(tally);
        self.push(SENTINEL, base + SAME_STACK_BYTES, pointer);
        for (index, call) in callers.iter().enumerate().rev() {
            let pointer = self.tree.pointer(tally);
            self.push(call.return_address, call.sp, pointer);
            let callee = index.checked_sub(1).map_or(target.function, |inner| callers[inner].function);
            tally = self.tree.enter(
                Some(Caller { context: self.tree.context_of(tally), pc: call.pc }),
                callee,
                self.scope(),
            );
        }
        self.thread.tally = self.tree.pointer(tally);
    }

    fn arrive(&mut self, target: Target, sp: u64) {
        let top = self.thread.frames()[0];
        if top.return_address == GAP && sp < top.sp {
            // The frame was dropped. All that is known is that it lay beneath this caller.
            let context = self.tree.context_of(Tree::id(top.caller));
            let pc = self.thread.frames()[1].return_address.saturating_sub(2) & !DETOUR;
            let tally = self.tree.enter(Some(Caller { context, pc }), target.function, self.scope());
            self.thread.tally = self.tree.pointer(tally);
            return;
        }
        if self.resume_parked(target, sp) {
            return;
        }
        let is_near = top.sp == 0 || (sp <= top.sp && top.sp - sp <= SAME_STACK_BYTES);
        let is_local = target.function == self.function() && (is_near || sp < top.sp);
        if is_local || (!target.is_entry && (self.unwind(target, sp) || self.unwind_parked(target, sp))) {
            return;
        }
        if top.is_call() && top.return_address & !DETOUR == target.pc {
            self.pop(1);
            self.relocate(target);
        } else if is_near {
            self.relocate(target);
        } else {
            self.start_stack(target, sp);
        }
    }

    fn unwind(&mut self, target: Target, sp: u64) -> bool {
        let count = landing(&self.tree, self.thread.frames().iter().map(save), target, sp);
        count.inspect(|&count| self.pop(count)).is_some()
    }

    /// Resumes a stack at the very place where it was suspended.
    fn resume_parked(&mut self, target: Target, sp: u64) -> bool {
        let found = self.parked.stacks.get(&sp).is_some_and(|stack| {
            let top = stack.frames[0];
            (top.return_address == INTERRUPTED || top.return_address & !DETOUR == target.pc)
                && self.tree.function_of(top.caller) == target.function
        });
        if found {
            self.restore(sp, 1);
        }
        found
    }

    /// Resumes a stack in an outer frame, as coroutines made of longjmp do.
    fn unwind_parked(&mut self, target: Target, sp: u64) -> bool {
        let nearest = self.parked.stacks.range(..=sp).next_back();
        let found = nearest
            .and_then(|(&key, stack)| Some((key, landing(&self.tree, stack.frames.iter().copied(), target, sp)?)));
        found.inspect(|&(key, ended)| self.restore(key, ended)).is_some()
    }

    fn restore(&mut self, key: u64, ended: usize) {
        let SavedStack { task, frames: stack } = self.parked.remove(key);
        self.park();
        self.thread.task = task;
        for frame in stack[ended..].iter().rev() {
            let caller = self.tree.twin(frame.caller, self.scope());
            let pointer = self.tree.pointer(caller);
            self.push(frame.return_address, frame.sp, pointer);
        }
        self.resume_in(stack[ended - 1].caller);
    }

    fn start_stack(&mut self, target: Target, sp: u64) {
        self.park();
        self.thread.task = self.tasks.another();
        let caller = self.tasks.marker(target, sp).map(|marker| self.root(marker));
        let root = self.tree.enter(caller, target.function, self.scope());
        self.thread.tally = self.tree.pointer(root);
        self.push(SENTINEL, sp, self.thread.tally);
    }

    /// Moves all the thread's frames aside.
    fn park(&mut self) {
        let stack: Vec<_> = self.thread.frames().iter().map(save).collect();
        self.thread.discard(stack.len());
        if stack.len() > 1 {
            self.parked.insert(SavedStack { task: self.thread.task, frames: stack });
        }
    }
}
