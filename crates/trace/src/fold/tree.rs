//! The calling contexts of all lanes, and the counts that lanes have handed in.

use rustc_hash::FxHashMap;

use super::code::{Code, Counted, FunctionId, Role, Source};

table_index!(ContextId, Context);

/// Recursion is shown to this depth of the stack.
pub const MAX_DEPTH: u16 = 256;
/// So many contexts may repeat one function, and so many may repeat any, each under its own call site.
const REPEATS_PER_FUNCTION: u32 = 128;
const REPEATS: u32 = 2048;
const MAX_CONTEXTS: usize = 1 << 20;
/// Pairs of a context and an instruction in a profile. Up to four times as many are kept meanwhile.
const MAX_ROWS: usize = 500_000;
/// With more metrics than this, the limits shrink in proportion.
const USUAL_METRICS: usize = 12;

/// The instruction, and its context, from which a context was entered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Caller {
    pub context: ContextId,
    /// `None` stands for the function as a whole.
    pub address: Option<u64>,
}

/// A context, as one activation is in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place(u32);

impl Place {
    /// Not worked out, because nothing was being counted.
    pub const NONE: Self = Self(u32::MAX);

    fn new(context: ContextId, is_reentered: bool) -> Self {
        Self(context.0 << 1 | u32::from(is_reentered))
    }

    pub fn context(self) -> ContextId {
        ContextId(self.0 >> 1)
    }

    /// Whether recursion folded this activation into an earlier one's context. Its tail calls stay beneath it.
    fn is_reentered(self) -> bool {
        self.0 & 1 == 1
    }
}

pub struct Context {
    pub caller: Option<Caller>,
    pub function: FunctionId,
    depth: u16,
    /// The time spent in it.
    pub weight: u64,
    /// Slots, ascending, and their counts.
    pub counts: Box<[(u32, u64)]>,
    rows: u32,
}

pub struct Tree {
    pub contexts: Vec<Context>,
    children: FxHashMap<(Option<Caller>, FunctionId), Place>,
    /// By the outermost activation of a function that calls itself, and a depth: the first context there.
    levels: FxHashMap<(ContextId, u16), ContextId>,
    repeats: u32,
    pub calls: FxHashMap<(Caller, FunctionId), u64>,
    /// A root that stood for unknown callers, and the caller that the trace later showed. `None` if there is none.
    pub grafts: FxHashMap<ContextId, Option<Caller>>,
    /// Each metric's sum over the instructions that have lost their rows.
    pub summaries: FxHashMap<ContextId, Box<[u64]>>,
    rows: usize,
    /// `cycles`, `instructions` and the events.
    columns: usize,
    max_contexts: usize,
    max_rows: usize,
    pub has_folded_recursion: bool,
    pub has_detached_traps: bool,
    pub has_lost_callers: bool,
}

pub const CYCLES: usize = 0;
pub const INSTRUCTIONS: usize = 1;
pub const FIRST_EVENT: usize = 2;

impl Tree {
    pub fn new(events: usize) -> Self {
        let mut tree = Self {
            contexts: Vec::new(),
            children: FxHashMap::default(),
            levels: FxHashMap::default(),
            repeats: 0,
            calls: FxHashMap::default(),
            grafts: FxHashMap::default(),
            summaries: FxHashMap::default(),
            rows: 0,
            columns: FIRST_EVENT + events,
            max_contexts: 0,
            max_rows: 0,
            has_folded_recursion: false,
            has_detached_traps: false,
            has_lost_callers: false,
        };
        tree.make_room_for(0);
        tree
    }

    pub fn make_room_for(&mut self, counters: usize) {
        let share = |limit| limit * USUAL_METRICS / (self.columns + counters).max(USUAL_METRICS);
        (self.max_contexts, self.max_rows) = (share(MAX_CONTEXTS), share(MAX_ROWS));
    }

    /// A root that no other stack shares.
    pub fn private_root(&mut self, function: FunctionId) -> ContextId {
        self.add(None, function)
    }

    /// Moves what lies under a private root to `caller`, unless that lies under it too.
    pub fn graft(&mut self, root: ContextId, caller: Option<Caller>) {
        let above =
            |&at: &ContextId| Some(self.contexts[at].caller.or(*self.grafts.get(&at).unwrap_or(&None))?.context);
        if !std::iter::successors(caller.map(|caller| caller.context), above).any(|at| at == root) {
            self.grafts.insert(root, caller);
        }
    }

    /// The caller under which a context is shown.
    pub fn caller_of(&self, context: ContextId) -> Option<Caller> {
        self.grafted(self.contexts[context].caller)
    }

    pub fn grafted(&self, mut caller: Option<Caller>) -> Option<Caller> {
        while let Some(&graft) = caller.and_then(|caller| self.grafts.get(&caller.context)) {
            caller = graft;
        }
        caller
    }

    fn add(&mut self, caller: Option<Caller>, function: FunctionId) -> ContextId {
        let depth = caller.map_or(0, |caller| self.contexts[caller.context].depth.saturating_add(1));
        self.contexts.push(Context { caller, function, depth, weight: 0, counts: Box::default(), rows: 0 });
        ContextId(self.contexts.len() as u32 - 1)
    }

    /// Where `function` runs when it is entered from `caller`.
    pub fn enter(&mut self, code: &mut Code, caller: Option<Caller>, function: FunctionId) -> Place {
        if let Some(&place) = self.children.get(&(caller, function)) {
            return place;
        }
        let is_full = self.contexts.len() >= self.max_contexts;
        let place = match caller.and_then(|caller| Some((caller, self.activation(code, caller.context, function)?))) {
            Some((caller, earlier)) => self.repeat(code, caller, earlier),
            None if is_full && caller.is_some() => {
                self.has_lost_callers = true;
                return self.enter(code, None, function);
            }
            None => Place::new(self.add(caller, function), false),
        };
        self.children.insert((caller, function), place);
        place
    }

    /// The context of the frame between a handler and `caller`. Each interrupt can add a whole tree of contexts, so
    /// they share more as the contexts grow many.
    pub fn enter_trap(&mut self, code: &mut Code, caller: Caller, marker: FunctionId, is_called: bool) -> Place {
        if let Some(&place) = self.children.get(&(Some(caller), marker)) {
            return place;
        }
        let whole = Caller { address: None, ..caller };
        let caller = match self.contexts.len() * 16 / self.max_contexts {
            _ if self.contexts[caller.context].depth >= 2 * MAX_DEPTH => None,
            0 => Some(caller),
            _ if is_called => Some(caller),
            1..4 => Some(whole),
            _ => Some(whole).filter(|&whole| self.children.contains_key(&(Some(whole), marker))),
        };
        self.has_detached_traps |= caller.is_none();
        self.enter(code, caller, marker)
    }

    /// The caller of a function that takes over the frame of `from` at `address`.
    pub fn tail_caller(&self, from: Place, address: Option<u64>) -> Option<Caller> {
        let context = from.context();
        if from.is_reentered() { Some(Caller { context, address }) } else { self.contexts[context].caller }
    }

    /// The innermost context of `function` at or above `context`, within the same handler.
    fn activation(&self, code: &Code, context: ContextId, function: FunctionId) -> Option<ContextId> {
        let callers = std::iter::successors(Some(context), |&at| Some(self.contexts[at].caller?.context));
        let mut own = callers.take_while(|&at| code.functions[self.contexts[at].function].role != Role::Trap);
        own.find(|&at| self.contexts[at].function == function).filter(|_| code.functions[function].role != Role::Trap)
    }

    fn repeat(&mut self, code: &mut Code, caller: Caller, earlier: ContextId) -> Place {
        let (id, depth) = (self.contexts[earlier].function, self.contexts[caller.context].depth);
        let function = &mut code.functions[id];
        if function.role == Role::Nameless {
            return Place::new(earlier, true);
        }
        let has_room = depth < MAX_DEPTH && self.contexts.len() < self.max_contexts;
        let is_allowed = function.repeats < REPEATS_PER_FUNCTION && self.repeats < REPEATS;
        let level = (earlier == caller.context).then(|| {
            let above = |&at: &ContextId| Some(self.contexts[at].caller?.context);
            let run = std::iter::successors(Some(earlier), above).take_while(|&at| self.contexts[at].function == id);
            (run.last().unwrap_or(earlier), depth)
        });
        if let Some(&shared) = level.and_then(|level| self.levels.get(&level)).filter(|_| !is_allowed) {
            return Place::new(shared, false);
        }
        if !has_room || (!is_allowed && level.is_none()) {
            self.has_folded_recursion = true;
            return Place::new(earlier, true);
        }
        function.repeats += 1;
        self.repeats += u32::from(is_allowed);
        let context = self.add(Some(caller), id);
        if let Some(level) = level {
            self.levels.entry(level).or_insert(context);
        }
        Place::new(context, false)
    }

    pub fn count_calls(&mut self, caller: Option<Caller>, callee: FunctionId, count: u64) {
        if let Some(caller) = caller.filter(|_| count > 0) {
            *self.calls.entry((caller, callee)).or_default() += count;
        }
    }

    /// Adds a lane's counters to a context's.
    pub fn absorb(&mut self, code: &Code, id: ContextId, counters: &[u64]) {
        let context = &mut self.contexts[id];
        let slots = &code.functions[context.function].slots;
        let new = (0..).zip(counters.iter().copied());
        let new = new.filter(|&(slot, count)| count != 0 && slots[slot as usize].counted != Counted::Link);
        let mut counts: Vec<_> = context.counts.iter().copied().chain(new).collect();
        counts.sort_by_key(|&(slot, _)| slot);
        counts.dedup_by(|later, earlier| {
            earlier.1 = earlier.1.saturating_add(if later.0 == earlier.0 { later.1 } else { 0 });
            later.0 == earlier.0
        });
        let runs = counts.iter().map(|&(slot, _)| slots[slot as usize]).filter(|slot| slot.counted == Counted::Runs);
        let rows = runs.map(|slot| u32::from(code.sites[slot.site].instructions)).sum();
        self.rows = self.rows + rows as usize - std::mem::replace(&mut context.rows, rows) as usize;
        context.counts = counts.into();
        if self.rows > 4 * self.max_rows {
            self.summarise_down_to(code, 2 * self.max_rows);
        }
    }

    pub fn fit_profile(&mut self, code: &Code) {
        self.summarise_down_to(code, self.max_rows);
    }

    /// Takes the rows from the contexts that have the least time for each.
    fn summarise_down_to(&mut self, code: &Code, limit: usize) {
        if self.rows <= limit {
            return;
        }
        let mut order: Vec<_> = (0..self.contexts.len() as u32).map(ContextId).collect();
        order.retain(|&id| self.contexts[id].rows > 1);
        order.sort_by_cached_key(|&id| self.contexts[id].weight / u64::from(self.contexts[id].rows));
        for id in order {
            if self.rows <= limit {
                break;
            }
            let mut sums = self.summaries.remove(&id).unwrap_or_else(|| vec![0; self.columns].into());
            self.for_each_cost(code, id, |_, _, column, amount| sums[column] = sums[column].wrapping_add(amount));
            self.summaries.insert(id, sums);
            self.contexts[id].counts = Box::default();
            self.rows -= std::mem::take(&mut self.contexts[id].rows) as usize;
        }
    }

    /// Gives sites, instructions in them, columns and amounts. An amount may be negative, modulo 2^64, but no sum is.
    pub fn for_each_cost(
        &self,
        code: &Code,
        id: ContextId,
        mut visit: impl FnMut(super::code::SiteId, u16, usize, u64),
    ) {
        let context = &self.contexts[id];
        for &(slot, count) in &context.counts {
            let slot = code.functions[context.function].slots[slot as usize];
            let count = match slot.counted {
                Counted::Runs => count,
                Counted::Cuts => count.wrapping_neg(),
                Counted::Link => continue,
                Counted::Cycles | Counted::Event(_) => {
                    let column = if let Counted::Event(it) = slot.counted { FIRST_EVENT + it as usize } else { CYCLES };
                    visit(slot.site, slot.instruction, column, count);
                    continue;
                }
            };
            for index in slot.instruction..code.sites[slot.site].instructions {
                visit(slot.site, index, INSTRUCTIONS, count);
                if let Source::Block(block, first) = code.details[slot.site].source {
                    let (_, instruction) = code.blocks.get(block, first + index);
                    visit(slot.site, index, CYCLES, count.wrapping_mul(instruction.cycles.into()));
                    for &(event, amount) in instruction.events {
                        visit(slot.site, index, FIRST_EVENT + usize::from(event), count.wrapping_mul(amount.into()));
                    }
                }
            }
        }
    }
}
