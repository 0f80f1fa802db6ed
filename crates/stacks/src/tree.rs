//! Contexts, their tallies, and the links between tallies.

mod slots;
mod storage;

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use self::slots::{Packed, Slots, nonzero};
use crate::{FunctionId, Site, Target};

/// What a context or an edge costs in tables, roughly.
const RECORD_BYTES: usize = 96;
/// In the target slot of an empty indirect link. No instruction lies in the first page.
const NO_TARGET: u64 = 1;

/// A function together with the chain of call sites that led to it. Callers have lower numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ContextId(pub u32);

/// A part of the run whose costs are kept apart. The caller numbers them, and threads start in the default one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RegionId(pub u32);

/// Which of a stack's tallies is meant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Scope {
    pub region: RegionId,
    pub counted: bool,
}

/// The instruction, and its context, from which a context was entered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Caller {
    pub context: ContextId,
    pub pc: u64,
}

/// Counters of one context. A context may have more than one, which add up.
pub struct Tally<'a> {
    pub context: ContextId,
    /// Whether recursion folded these activations into the context. Their tail calls stay beneath it.
    pub reentered: bool,
    record: &'a Record,
    slots: usize,
}

impl<'a> Tally<'a> {
    pub fn counters(&self) -> Cow<'a, [u64]> {
        let Some(packed) = &self.record.packed else { return self.record.slots.get().into() };
        let mut counters = vec![0; self.slots];
        packed.unpack(&mut counters);
        counters.into()
    }

    /// The counters that are not zero, in the order of their slots.
    pub fn nonzero(&self) -> impl Iterator<Item = (u32, u64)> + 'a {
        nonzero(self.record.slots.get()).chain(self.record.packed.iter().flat_map(Packed::iter))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TallyId(u32);

struct Context {
    caller: Option<Caller>,
    function: FunctionId,
    /// Its caller's too.
    region: RegionId,
    /// Indexed by `counted`, then `reentered`.
    tallies: [[Option<TallyId>; 2]; 2],
}

struct Record {
    context: ContextId,
    function: FunctionId,
    scope: Scope,
    reentered: bool,
    /// Set once its counts have been moved to the function's callerless tally, to save memory.
    merged_into: Option<TallyId>,
    /// Empty once it is merged, and while it is packed.
    slots: Slots,
    packed: Option<Packed>,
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

#[derive(Default)]
pub(crate) struct Tree {
    contexts: Vec<Context>,
    children: FxHashMap<(Option<Caller>, FunctionId, RegionId), ContextId>,
    /// The same stack in another region.
    copies: FxHashMap<(ContextId, RegionId), ContextId>,
    records: Vec<Record>,
    functions: Vec<Function>,
    edges: Vec<Edge>,
    edge_index: FxHashMap<(TallyId, u32, FunctionId), usize>,
    bytes: usize,
    bytes_when_packed: usize,
    /// Over the whole run.
    unpacked_bytes: usize,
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
    pub(crate) fn pointer(&mut self, id: TallyId) -> *mut u64 {
        let id = self.record(id).merged_into.unwrap_or(id);
        if self.record(id).packed.is_some() { self.unpack(id) } else { self.record(id).slots.pointer() }
    }

    fn is_overfull(&self) -> bool {
        self.bytes > self.budget + self.budget / 8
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
    pub(crate) fn contents(&self, id: TallyId) -> (u32, ContextId, &[u64]) {
        (id.0, self.record(id).context, self.record(id).slots.get())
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
    pub(crate) fn enter(&mut self, caller: Option<Caller>, function: FunctionId, scope: Scope) -> TallyId {
        let Scope { region, counted } = scope;
        let caller = caller.map(|caller| Caller { context: self.within(caller.context, region), ..caller });
        if let Some(&context) = self.children.get(&(caller, function, region)) {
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
        let context = self.child(caller, function, region);
        self.tally(context, counted, false)
    }

    /// Finds or adds a context, which is a root if there is no room for it.
    fn child(&mut self, caller: Option<Caller>, function: FunctionId, region: RegionId) -> ContextId {
        if let Some(&context) = self.children.get(&(caller, function, region)) {
            return context;
        }
        if caller.is_some() && self.bytes > self.budget {
            self.lost_callers = true;
            return self.child(None, function, region);
        }
        let context = ContextId(self.contexts.len() as u32);
        self.contexts.push(Context { caller, function, region, tallies: Default::default() });
        self.children.insert((caller, function, region), context);
        self.bytes += RECORD_BYTES;
        context
    }

    #[inline]
    pub(crate) fn region_of(&self, id: ContextId) -> RegionId {
        self.contexts[id.0 as usize].region
    }

    /// The context in `region` that has the stack of `id`.
    #[inline]
    pub(crate) fn within(&mut self, id: ContextId, region: RegionId) -> ContextId {
        if self.region_of(id) == region { id } else { self.copy(id, region) }
    }

    fn copy(&mut self, id: ContextId, region: RegionId) -> ContextId {
        let chain = std::iter::successors(Some(id), |&context| Some(self.context(context).0?.context));
        let uncopied: Vec<_> = chain.take_while(|&context| !self.copies.contains_key(&(context, region))).collect();
        for original in uncopied.into_iter().rev() {
            let (caller, function) = self.context(original);
            let caller = caller.map(|caller| Caller { context: self.copies[&(caller.context, region)], ..caller });
            let copy = self.child(caller, function, region);
            self.copies.insert((original, region), copy);
        }
        self.copies[&(id, region)]
    }

    /// The tally of `function` when it takes over the frame of `from` at `pc`.
    pub(crate) fn replace(&mut self, from: TallyId, pc: u64, function: FunctionId) -> TallyId {
        let &Record { context, scope, reentered, .. } = self.record(from);
        // The outer activation of a reentered function is still on the stack.
        let caller = if reentered { Some(Caller { context, pc }) } else { self.context(context).0 };
        self.enter(caller, function, scope)
    }

    /// The tally of the same activations as `id`, in `scope`.
    pub(crate) fn twin(&mut self, id: TallyId, scope: Scope) -> TallyId {
        let &Record { context, reentered, .. } = self.record(id);
        let context = self.within(context, scope.region);
        self.tally(context, scope.counted, reentered)
    }

    fn tally(&mut self, context: ContextId, counted: bool, reentered: bool) -> TallyId {
        let Context { caller, function, region, tallies } = self.contexts[context.0 as usize];
        let scope = Scope { region, counted };
        if let Some(id) = tallies[usize::from(counted)][usize::from(reentered)] {
            return id;
        }
        if caller.is_some() && self.is_overfull() {
            self.lost_callers = true;
            return self.enter(None, function, scope);
        }
        let id = TallyId(self.records.len() as u32);
        self.contexts[context.0 as usize].tallies[usize::from(counted)][usize::from(reentered)] = Some(id);
        self.function(function).tallies.push(id);
        let capacity = self.function(function).capacity;
        self.bytes += RECORD_BYTES + capacity * 8;
        let slots = Slots::new(id, capacity);
        self.records.push(Record { context, function, scope, reentered, merged_into: None, slots, packed: None });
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
            let &Record { context, scope, .. } = self.record(from);
            self.enter(Some(Caller { context, pc: site.pc }), function, scope)
        };
        self.bytes += RECORD_BYTES;
        self.edge_index.insert((from, site.link, function), self.edges.len());
        self.edges.push(Edge { from, to, site, target: target.pc, is_tail, count: 0, listed: false });
        self.edges.len() - 1
    }

    /// Empties a link, moving its hits to its edge.
    #[inline]
    fn unlink(&mut self, from: TallyId, site: Site) {
        // A merged or packed tally has no slots.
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

    pub(crate) fn forget_links(&mut self) {
        self.unlink_where(|_, _| true);
    }

    pub(crate) fn clear_counts(&mut self) {
        for record in &mut self.records {
            record.slots.get_mut().fill(0);
            self.bytes -= record.packed.as_mut().map_or(0, |packed| std::mem::take(packed).bytes());
        }
        self.edges.iter_mut().for_each(|edge| edge.count = 0);
    }

    fn view(&self, id: TallyId) -> Option<Tally<'_>> {
        let record = self.record(self.record(id).merged_into.unwrap_or(id));
        let &Record { context, function, reentered, .. } = record;
        let slots = self.functions[function.0 as usize].used;
        record.scope.counted.then_some(Tally { context, reentered, record, slots })
    }

    pub(crate) fn tallies(&self, function: FunctionId) -> impl Iterator<Item = Tally<'_>> {
        let function = self.functions.get(function.0 as usize);
        let tallies = function.into_iter().flat_map(|function| &function.tallies).filter_map(|&id| self.view(id));
        tallies.filter(|tally| tally.record.packed.as_ref().is_none_or(|packed| packed.bytes() > 0))
    }

    pub(crate) fn tallies_of(&self, context: ContextId) -> impl Iterator<Item = Tally<'_>> {
        self.contexts[context.0 as usize].tallies[1].into_iter().flatten().filter_map(|id| self.view(id))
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
