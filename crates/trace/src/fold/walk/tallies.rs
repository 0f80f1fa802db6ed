//! A lane's counters for the contexts that it has been in lately, and the links between them.

use rustc_hash::FxHashMap;

use crate::fold::code::{Code, FunctionId, SiteId};
use crate::fold::tree::{Caller, Place, Tree};

table_index!(TallyId, Tally);

/// What a tally or an edge costs in tables, roughly.
const RECORD_BYTES: usize = 96;

pub struct Tally {
    /// By the slots of its function. It grows when one is first needed.
    pub counters: Vec<u64>,
    /// Time and instructions since the lane's last tick.
    pub elapsed: u64,
    pub retired: u64,
    /// [`Place::NONE`] while nothing is counted.
    pub place: Place,
    pub is_listed: bool,
}

/// A transfer that is the same whenever its site, in its tally, is followed by its key.
pub struct Edge {
    pub key: u64,
    /// [`SiteId::NONE`] if it must not be used.
    pub to: SiteId,
    pub tally: TallyId,
    pub is_call: bool,
    pub count: u64,
    /// Where it appears as a call.
    pub caller: Option<Caller>,
    pub callee: FunctionId,
}

pub struct Tallies {
    pub all: Vec<Tally>,
    /// The first is for empty links.
    pub edges: Vec<Edge>,
    pub edge_index: FxHashMap<(TallyId, SiteId, u64), u32>,
    /// Those that have been in use since the last tick.
    pub listed: Vec<TallyId>,
    /// Changes when the tallies that frames name are no longer the ones to return to. It is never 0.
    pub epoch: u32,
    pub bytes: usize,
    index: FxHashMap<(Place, FunctionId), TallyId>,
}

impl Tallies {
    pub fn new(epoch: u32) -> Self {
        let (tally, callee) = (TallyId(0), FunctionId(0));
        let unused = Edge { key: 0, to: SiteId::NONE, tally, is_call: false, count: 0, caller: None, callee };
        let (edge_index, index) = Default::default();
        let mut tallies =
            Self { all: Vec::new(), edges: vec![unused], edge_index, listed: Vec::new(), epoch, bytes: 0, index };
        tallies.find(Place::NONE, callee);
        tallies
    }

    pub fn find(&mut self, place: Place, function: FunctionId) -> TallyId {
        *self.index.entry((place, function)).or_insert_with(|| {
            self.all.push(Tally { counters: Vec::new(), elapsed: 0, retired: 0, place, is_listed: false });
            self.bytes += RECORD_BYTES;
            TallyId(self.all.len() as u32 - 1)
        })
    }

    #[inline]
    pub fn add(&mut self, tally: TallyId, slot: usize, amount: u64) {
        let counter = self.counter(tally, slot);
        *counter = counter.saturating_add(amount);
    }

    #[inline]
    pub fn counter(&mut self, tally: TallyId, slot: usize) -> &mut u64 {
        if slot >= self.all[tally].counters.len() {
            self.grow(tally, slot);
        }
        &mut self.all[tally].counters[slot]
    }

    #[cold]
    fn grow(&mut self, tally: TallyId, slot: usize) {
        let counters = &mut self.all[tally].counters;
        let more = (slot + slot / 4 + 16) - counters.len();
        counters.reserve_exact(more);
        counters.resize(counters.len() + more, 0);
        self.bytes += more * size_of::<u64>();
    }

    pub fn link(&mut self, from: TallyId, site: SiteId, edge: Edge) {
        self.edge_index.entry((from, site, edge.key)).and_modify(|old| self.edges[*old as usize].to = SiteId::NONE);
        self.edge_index.insert((from, site, edge.key), self.edges.len() as u32);
        self.edges.push(edge);
        self.bytes += RECORD_BYTES;
    }

    /// A step that looked like a call or a jump may have been a trap.
    pub fn unlink_vectors(&mut self, code: &Code) {
        for edge in &mut self.edges {
            if code.vectors.contains(&edge.key) || code.vectors.contains(&code.details[edge.to].pc) {
                edge.to = SiteId::NONE;
            }
        }
    }

    /// Hands all counts to the tree.
    pub fn hand_in(self, code: &Code, tree: &mut Tree) {
        for edge in self.edges {
            tree.count_calls(edge.caller, edge.callee, edge.count);
        }
        for tally in self.all.into_iter().filter(|tally| tally.place != Place::NONE && !tally.counters.is_empty()) {
            tree.absorb(code, tally.place.context(), &tally.counters);
        }
    }
}
