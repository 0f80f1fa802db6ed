//! The variable or the stack that an address outside the heap is in.

use std::ops::Range;

use whyslow_guest::ThreadId;
use whyslow_machine::overlap;

use crate::functions::Module;

/// Data that no allocator handed out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Static {
    /// The symbol is mangled.
    Variable {
        module: String,
        symbol: String,
    },
    /// Constants, tables and variables without a symbol.
    Unnamed {
        module: String,
    },
    Stack,
    Other,
}

/// A file in memory, or a thread's stack.
struct Area {
    range: Range<u64>,
    rest: Static,
    thread: Option<ThreadId>,
    /// Sorted. They start at the area's start, and each reaches to the next.
    starts: Vec<u64>,
    /// For each of those: its symbol, and its owner once it has one.
    pieces: Vec<(Option<String>, Option<u32>)>,
}

#[derive(Default)]
pub struct Statics {
    /// Sorted and disjoint.
    areas: Vec<Area>,
    /// The latest answers, by the megabyte that was asked about.
    latest: [(Range<u64>, u32); 32],
}

impl Statics {
    pub fn add_module(&mut self, Module { path, image, bias }: &Module) {
        let moved = |range: Range<u64>| range.start.wrapping_add(*bias)..range.end.wrapping_add(*bias);
        let (range, rest) = (moved(image.extent()), Static::Unnamed { module: path.clone() });
        if self.areas.iter().any(|area| area.range == range && area.rest == rest) {
            return;
        }
        let (mut starts, mut pieces) = (vec![range.start], vec![(None, None)]);
        for (variable, symbol) in image.variables() {
            let variable = moved(variable);
            // An alias, or a name for part of the last one, adds nothing.
            if variable.start >= starts[starts.len() - 1] && variable.start < variable.end && variable.end <= range.end
            {
                starts.extend([variable.start, variable.end]);
                pieces.extend([(Some(symbol), None), (None, None)]);
            }
        }
        self.add(Area { range, rest, thread: None, starts, pieces });
    }

    pub fn add_stack(&mut self, thread: ThreadId, range: Range<u64>) {
        // A stack that is a variable stays one.
        if !self.areas.iter().any(|area| area.thread.is_none() && overlap(&area.range, &range)) {
            let (starts, pieces) = (vec![range.start], vec![(None, None)]);
            self.add(Area { range, rest: Static::Stack, thread: Some(thread), starts, pieces });
        }
    }

    pub fn remove_stack(&mut self, thread: ThreadId) {
        self.areas.retain(|area| area.thread != Some(thread));
        self.latest = Default::default();
    }

    fn add(&mut self, area: Area) {
        self.areas.retain(|old| !overlap(&old.range, &area.range));
        self.areas.insert(self.areas.partition_point(|old| old.range.start < area.range.start), area);
        self.latest = Default::default();
    }

    /// The number that `owner_of` has given, or now gives, to the data at `address`.
    #[inline]
    pub(super) fn owner(&mut self, address: u64, owner_of: impl FnOnce(Static) -> u32) -> u32 {
        let at = (address >> 20) as usize % self.latest.len();
        if !self.latest[at].0.contains(&address) {
            self.latest[at] = self.search(address, owner_of);
        }
        self.latest[at].1
    }

    fn search(&mut self, address: u64, owner_of: impl FnOnce(Static) -> u32) -> (Range<u64>, u32) {
        let after = self.areas.partition_point(|area| area.range.start <= address);
        let next = self.areas.get(after).map_or(u64::MAX, |area| area.range.start);
        let area = match self.areas[..after].last_mut() {
            Some(area) if address < area.range.end => area,
            before => return (before.map_or(0, |area| area.range.end)..next, super::OTHER),
        };
        let index = area.starts.partition_point(|&start| start <= address) - 1;
        let (symbol, owner) = &mut area.pieces[index];
        let owner = *owner.get_or_insert_with(|| match (symbol.take(), &area.rest) {
            (Some(symbol), Static::Unnamed { module }) => owner_of(Static::Variable { module: module.clone(), symbol }),
            (_, rest) => owner_of(rest.clone()),
        });
        (area.starts[index]..area.starts.get(index + 1).copied().unwrap_or(area.range.end), owner)
    }
}
