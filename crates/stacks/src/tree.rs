//! Contexts, their tallies, and the links between tallies.

use std::ptr::NonNull;

use rustc_hash::FxHashMap;

use crate::{FunctionId, Site, Target};

/// What a context or an edge costs in tables, roughly.
const RECORD_BYTES: usize = 96;
/// In the target slot of an empty indirect link. No instruction lies in the first page.
const NO_TARGET: u64 = 1;

/// A function together with the chain of call sites that led to it. Callers have lower numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ContextId(pub u32);

/// The instruction, and its context, from which a context was entered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Caller {
    pub context: ContextId,
    pub pc: u64,
}

/// Counters of one context. A context may have more than one, which add up.
pub struct Tally<'a> {
    pub context: ContextId,
    pub counters: &'a [u64],
    /// Whether recursion folded these activations into the context. Their tail calls stay beneath it.
    pub reentered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TallyId(u32);

struct Context {
    caller: Option<Caller>,
    function: FunctionId,
    /// Indexed by `counted`, then `reentered`.
    tallies: [[Option<TallyId>; 2]; 2],
}

/// A tally's id followed by its counters, which translated code writes through raw pointers.
struct Slots(NonNull<[u64]>);

impl Slots {
    fn new(id: TallyId, capacity: usize) -> Self {
        let mut slots = vec![0; capacity + 1].into_boxed_slice();
        slots[0] = id.0.into();
        Self(NonNull::from(Box::leak(slots)))
    }

    fn pointer(&self) -> *mut u64 {
        self.0.as_ptr().cast::<u64>().wrapping_add(1)
    }

    fn get(&self) -> &[u64] {
        // SAFETY: `self` owns the allocation, and translated code does not run during a borrow.
        unsafe { &self.0.as_ref()[1..] }
    }

    fn get_mut(&mut self) -> &mut [u64] {
        // SAFETY: as in `get`.
        unsafe { &mut self.0.as_mut()[1..] }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::leak` in `new`.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

struct Record {
    context: ContextId,
    function: FunctionId,
    counted: bool,
    reentered: bool,
    /// Set once its counts have been moved to the function's callerless tally, to save memory.
    merged_into: Option<TallyId>,
    slots: Slots,
}

/// A transfer that has been made at least once.
struct Edge {
    from: TallyId,
    to: TallyId,
    site: Site,
    /// Where it first led.
    target: u64,
    is_tail: bool,
    /// Indirect sites only, without the hits still in the link.
    count: u64,
    /// Whether it is in the `incoming` of the function that it leads to.
    listed: bool,
}

#[derive(Default)]
struct Function {
    used: usize,
    capacity: usize,
    tallies: Vec<TallyId>,
    /// Edges whose link may point at one of the tallies.
    incoming: Vec<usize>,
}

/// Tallies that have just been replaced. Their old pointers are good for [`Tree::id`] until it drops.
pub(crate) struct Moved(Vec<Slots>);

impl Moved {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Tree {
    contexts: Vec<Context>,
    children: FxHashMap<(Option<Caller>, FunctionId), ContextId>,
    records: Vec<Record>,
    functions: Vec<Function>,
    edges: Vec<Edge>,
    edge_index: FxHashMap<(TallyId, u32, FunctionId), usize>,
    bytes: usize,
    pub(crate) budget: usize,
    pub(crate) lost_callers: bool,
}

impl Tree {
    /// The tally that `pointer`, taken from a thread, a frame or a link, belongs to.
    #[inline]
    pub(crate) fn id(pointer: *mut u64) -> TallyId {
        assert!(!pointer.is_null(), "no thread is selected");
        // SAFETY: such pointers come from `Slots::pointer`, and are replaced before the slots drop.
        TallyId(unsafe { *pointer.sub(1) } as u32)
    }

    #[inline]
    fn record(&self, id: TallyId) -> &Record {
        &self.records[id.0 as usize]
    }

    #[inline]
    pub(crate) fn pointer(&self, id: TallyId) -> *mut u64 {
        let id = self.record(id).merged_into.unwrap_or(id);
        self.record(id).slots.pointer()
    }

    #[inline]
    pub(crate) fn counters(&mut self, id: TallyId) -> &mut [u64] {
        self.records[id.0 as usize].slots.get_mut()
    }

    #[inline]
    pub(crate) fn function_of(&self, id: TallyId) -> FunctionId {
        self.record(id).function
    }

    #[inline]
    pub(crate) fn context_of(&self, id: TallyId) -> ContextId {
        self.record(id).context
    }

    #[inline]
    pub(crate) fn contents(&self, id: TallyId) -> (ContextId, &[u64]) {
        (self.record(id).context, self.record(id).slots.get())
    }

    pub(crate) fn context(&self, id: ContextId) -> (Option<Caller>, FunctionId) {
        let context = &self.contexts[id.0 as usize];
        (context.caller, context.function)
    }

    fn function(&mut self, id: FunctionId) -> &mut Function {
        let index = id.0 as usize;
        if index >= self.functions.len() {
            self.functions.resize_with(index + 1, Function::default);
        }
        &mut self.functions[index]
    }

    /// The tally of `function` when entered from `caller`.
    pub(crate) fn enter(&mut self, caller: Option<Caller>, function: FunctionId, counted: bool) -> TallyId {
        if let Some(&context) = self.children.get(&(caller, function)) {
            return self.tally(context, counted, false);
        }
        let mut ancestor = caller;
        while let Some(Caller { context, .. }) = ancestor {
            let (next, its_function) = self.context(context);
            if its_function == function {
                return self.tally(context, counted, true);
            }
            ancestor = next;
        }
        if caller.is_some() && self.bytes > self.budget {
            self.lost_callers = true;
            return self.enter(None, function, counted);
        }
        let context = ContextId(self.contexts.len() as u32);
        self.contexts.push(Context { caller, function, tallies: Default::default() });
        self.children.insert((caller, function), context);
        self.bytes += RECORD_BYTES;
        self.tally(context, counted, false)
    }

    /// The tally of `function` when it takes over the frame of `from` at `pc`.
    pub(crate) fn replace(&mut self, from: TallyId, pc: u64, function: FunctionId) -> TallyId {
        let &Record { context, counted, reentered, .. } = self.record(from);
        // The outer activation of a reentered function is still on the stack.
        let caller = if reentered { Some(Caller { context, pc }) } else { self.context(context).0 };
        self.enter(caller, function, counted)
    }

    /// The tally of the same activations as `id`, for while counting is on or off.
    pub(crate) fn twin(&mut self, id: TallyId, counted: bool) -> TallyId {
        let &Record { context, reentered, .. } = self.record(id);
        self.tally(context, counted, reentered)
    }

    fn tally(&mut self, context: ContextId, counted: bool, reentered: bool) -> TallyId {
        let Context { caller, function, tallies } = self.contexts[context.0 as usize];
        if let Some(id) = tallies[usize::from(counted)][usize::from(reentered)] {
            return id;
        }
        if caller.is_some() && self.bytes > self.budget + self.budget / 8 {
            self.lost_callers = true;
            return self.enter(None, function, counted);
        }
        let id = TallyId(self.records.len() as u32);
        self.contexts[context.0 as usize].tallies[usize::from(counted)][usize::from(reentered)] = Some(id);
        self.function(function).tallies.push(id);
        let capacity = self.function(function).capacity;
        self.bytes += RECORD_BYTES + capacity * 8;
        let slots = Slots::new(id, capacity);
        self.records.push(Record { context, function, counted, reentered, merged_into: None, slots });
        id
    }

    /// Makes a transfer that the site's link did not cover, and points the link at its destination.
    pub(crate) fn follow(&mut self, from: TallyId, site: Site, target: Target, is_tail: bool) -> *mut u64 {
        let index = match self.edge_index.get(&(from, site.link, target.function)) {
            Some(&index) => index,
            None => self.add_edge(from, site, target, is_tail),
        };
        if !std::mem::replace(&mut self.edges[index].listed, true) {
            self.function(target.function).incoming.push(index);
        }
        let pointer = self.pointer(self.edges[index].to);
        let address = pointer.expose_provenance() as u64;
        let link = site.link as usize;
        if site.indirect {
            self.unlink(from, site);
            self.counters(from)[link..link + 4].copy_from_slice(&[target.pc, address, 1, index as u64]);
        } else {
            self.counters(from)[link] = address;
        }
        pointer
    }

    /// Points an indirect link at `pc`, if it has led there since the target's tallies last moved.
    #[inline]
    pub(crate) fn relink(&mut self, from: TallyId, link: u32, pc: u64, function: FunctionId) -> bool {
        let Some(&index) = self.edge_index.get(&(from, link, function)) else { return false };
        let Edge { to, site, target, listed, .. } = self.edges[index];
        if !listed || target != pc {
            return false;
        }
        self.unlink(from, site);
        let address = self.pointer(to).expose_provenance() as u64;
        self.counters(from)[link as usize..][..4].copy_from_slice(&[pc, address, 0, index as u64]);
        true
    }

    fn add_edge(&mut self, from: TallyId, site: Site, target: Target, is_tail: bool) -> usize {
        let function = target.function;
        let to = if is_tail {
            self.replace(from, site.pc, function)
        } else {
            let &Record { context, counted, .. } = self.record(from);
            self.enter(Some(Caller { context, pc: site.pc }), function, counted)
        };
        self.bytes += RECORD_BYTES;
        self.edge_index.insert((from, site.link, function), self.edges.len());
        self.edges.push(Edge { from, to, site, target: target.pc, is_tail, count: 0, listed: false });
        self.edges.len() - 1
    }

    /// Empties a link, moving its hits to its edge.
    #[inline]
    fn unlink(&mut self, from: TallyId, site: Site) {
        // A merged tally has no slots left.
        match self.records[from.0 as usize].slots.get_mut().get_mut(site.link as usize..) {
            Some([target, tally, hits, edge, ..]) if site.indirect => {
                if *tally != 0 {
                    self.edges[*edge as usize].count += *hits;
                }
                (*target, *tally, *hits, *edge) = (NO_TARGET, 0, 0, 0);
            }
            Some([tally, ..]) => *tally = 0,
            _ => {}
        }
    }

    fn unlink_where(&mut self, chosen: impl Fn(&Self, &Edge) -> bool) {
        for index in 0..self.edges.len() {
            let edge = &self.edges[index];
            if chosen(self, edge) {
                self.unlink(edge.from, edge.site);
            }
        }
    }

    /// Hands out `count` slots in every tally of `function`.
    pub(crate) fn reserve(&mut self, id: FunctionId, count: u32) -> (u32, Moved) {
        let function = self.function(id);
        let first = function.used;
        function.used += count as usize;
        let moved = if function.used > function.capacity { self.grow(id) } else { Vec::new() };
        (first as u32, Moved(moved))
    }

    fn grow(&mut self, id: FunctionId) -> Vec<Slots> {
        for index in std::mem::take(&mut self.function(id).incoming) {
            self.edges[index].listed = false;
            self.unlink(self.edges[index].from, self.edges[index].site);
        }
        let function = self.function(id);
        let (old, new) = (function.capacity, function.used + function.used / 2);
        // Old and new tallies are alive together for a moment.
        let needed = function.tallies.len() * new * 8;
        let too_big = needed > self.budget / 256 && self.bytes + needed > self.budget + self.budget / 4;
        let mut moved = if too_big { self.merge(id) } else { Vec::new() };
        self.function(id).capacity = new;
        for tally in self.function(id).tallies.clone() {
            let mut slots = Slots::new(tally, new);
            slots.get_mut()[..old].copy_from_slice(self.counters(tally));
            moved.push(std::mem::replace(&mut self.records[tally.0 as usize].slots, slots));
            self.bytes += (new - old) * 8;
        }
        moved
    }

    /// Adds up all of a function's tallies in its callerless ones.
    fn merge(&mut self, id: FunctionId) -> Vec<Slots> {
        self.unlink_where(|tree, edge| tree.function_of(edge.from) == id);
        let roots = [false, true].map(|counted| self.enter(None, id, counted));
        let mut moved = Vec::new();
        for tally in std::mem::replace(&mut self.function(id).tallies, roots.to_vec()) {
            if roots.contains(&tally) {
                continue;
            }
            let record = &mut self.records[tally.0 as usize];
            let root = roots[usize::from(record.counted)];
            record.merged_into = Some(root);
            let slots = std::mem::replace(&mut record.slots, Slots::new(tally, 0));
            for (sum, count) in self.counters(root).iter_mut().zip(slots.get()) {
                *sum += count;
            }
            self.bytes -= slots.get().len() * 8;
            self.lost_callers = true;
            moved.push(slots);
        }
        // The sums of empty links' targets could pass for addresses.
        for index in 0..self.edges.len() {
            let Edge { from, site, .. } = self.edges[index];
            if self.function_of(from) == id {
                roots.into_iter().for_each(|root| self.unlink(root, site));
            }
        }
        moved
    }

    pub(crate) fn forget_links(&mut self) {
        self.unlink_where(|_, _| true);
    }

    pub(crate) fn clear_counts(&mut self) {
        self.records.iter_mut().for_each(|record| record.slots.get_mut().fill(0));
        self.edges.iter_mut().for_each(|edge| edge.count = 0);
    }

    fn view(&self, id: TallyId) -> Option<Tally<'_>> {
        let record = self.record(self.record(id).merged_into.unwrap_or(id));
        let &Record { context, reentered, .. } = record;
        record.counted.then(|| Tally { context, counters: record.slots.get(), reentered })
    }

    pub(crate) fn tallies(&self, function: FunctionId) -> impl Iterator<Item = Tally<'_>> {
        let function = self.functions.get(function.0 as usize);
        function.into_iter().flat_map(|function| &function.tallies).filter_map(|&id| self.view(id))
    }

    /// Where `tally`'s call, or tail call, at `pc` appears in the tree.
    pub(crate) fn caller(&self, tally: &Tally, pc: u64, is_tail: bool) -> Option<Caller> {
        if is_tail && !tally.reentered {
            self.context(tally.context).0
        } else {
            Some(Caller { context: tally.context, pc })
        }
    }

    pub(crate) fn indirect_calls(&mut self) -> Vec<(Caller, FunctionId, u64)> {
        self.unlink_where(|_, edge| edge.site.indirect);
        let call = |edge: &Edge| {
            let caller = self.caller(&self.view(edge.from)?, edge.site.pc, edge.is_tail)?;
            Some((caller, self.function_of(edge.to), edge.count))
        };
        self.edges.iter().filter(|edge| edge.count > 0).filter_map(call).collect()
    }
}
