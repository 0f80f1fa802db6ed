//! Keeps tallies within their budget as functions grow and contexts multiply.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use super::slots::{Packed, Slots};
use super::{Edge, Record, TallyId, Tree};
use crate::FunctionId;

/// Tallies that have just been replaced. Their old pointers are good for [`Tree::id`] until it drops.
pub(crate) struct Moved(Vec<Slots>);

impl Moved {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Tree {
    /// Hands out `count` slots in every tally of `function`.
    pub(crate) fn reserve(&mut self, id: FunctionId, count: u32) -> (u32, Moved) {
        let function = self.function(id);
        let first = function.used;
        function.used += count as usize;
        let moved = if function.used > function.capacity { self.grow(id) } else { Vec::new() };
        (first as u32, Moved(moved))
    }

    fn grow(&mut self, id: FunctionId) -> Vec<Slots> {
        self.unlink_incoming(id);
        let function = self.function(id);
        let (old, new) = (function.capacity, function.used + function.used / 2);
        // Old and new tallies are alive together for a moment.
        let needed = self.unpacked_tallies(id).len() * new * 8;
        let too_big = needed > self.budget / 256 && self.bytes + needed > self.budget + self.budget / 4;
        let mut moved = if too_big { self.merge(id) } else { Vec::new() };
        self.function(id).capacity = new;
        for tally in self.unpacked_tallies(id) {
            let mut slots = Slots::new(tally, new);
            slots.get_mut()[..old].copy_from_slice(self.counters(tally));
            moved.push(std::mem::replace(&mut self.records[tally.0 as usize].slots, slots));
            self.bytes += (new - old) * 8;
        }
        moved
    }

    /// Adds up a function's unpacked tallies in its callerless ones.
    fn merge(&mut self, id: FunctionId) -> Vec<Slots> {
        self.unlink_where(|tree, edge| tree.function_of(edge.from) == id);
        let scopes: BTreeSet<_> = self.unpacked_tallies(id).into_iter().map(|it| self.record(it).scope).collect();
        let roots: BTreeMap<_, _> = scopes.into_iter().map(|scope| (scope, self.enter(None, id, scope))).collect();
        let mut moved = Vec::new();
        roots.values().for_each(|&root| _ = self.pointer(root));
        for tally in std::mem::replace(&mut self.function(id).tallies, roots.values().copied().collect()) {
            if roots.get(&self.record(tally).scope) == Some(&tally) {
                continue;
            }
            if self.record(tally).packed.is_some() {
                self.function(id).tallies.push(tally);
                continue;
            }
            let record = &mut self.records[tally.0 as usize];
            let root = roots[&record.scope];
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
            if self.function_of(from) == id
                && let Some(&root) = roots.get(&self.record(from).scope)
            {
                self.unlink(root, site);
            }
        }
        moved
    }

    /// The more that had to be unpacked again, the longer the wait. That bounds the work, however long the run.
    #[inline]
    pub(crate) fn is_worth_packing(&self) -> bool {
        self.bytes > self.bytes_when_packed + self.budget / 8 + self.unpacked_bytes / 4
    }

    pub(crate) fn pack_all_but(&mut self, in_use: &FxHashSet<TallyId>) {
        let mut scratch = Vec::new();
        (0..self.functions.len()).for_each(|index| self.unlink_incoming(FunctionId(index as u32)));
        for (record, id) in self.records.iter_mut().zip((0..).map(TallyId)) {
            if !record.slots.get().is_empty() && !in_use.contains(&id) {
                let slots = std::mem::replace(&mut record.slots, Slots::new(id, 0));
                let packed = record.packed.insert(Packed::new(slots.get(), &mut scratch));
                self.bytes = self.bytes + packed.bytes() - size_of_val(slots.get());
            }
        }
        self.bytes_when_packed = self.bytes;
    }

    /// Returns the tally to count in, which is a callerless one if there is no room for `id`.
    #[cold]
    pub(super) fn unpack(&mut self, id: TallyId) -> *mut u64 {
        let &Record { context, function, scope, .. } = self.record(id);
        if self.context(context).0.is_some() && self.is_overfull() {
            self.lost_callers = true;
            let root = self.enter(None, function, scope);
            return self.pointer(root);
        }
        let capacity = self.function(function).capacity;
        let record = &mut self.records[id.0 as usize];
        let packed = record.packed.take().unwrap_or_default();
        record.slots = Slots::new(id, capacity);
        packed.unpack(record.slots.get_mut());
        self.bytes = self.bytes + capacity * 8 - packed.bytes();
        self.unpacked_bytes += capacity * 8;
        record.slots.pointer()
    }

    fn unlink_incoming(&mut self, id: FunctionId) {
        for index in std::mem::take(&mut self.function(id).incoming) {
            self.edges[index].listed = false;
            self.unlink(self.edges[index].from, self.edges[index].site);
        }
    }

    fn unpacked_tallies(&self, id: FunctionId) -> Vec<TallyId> {
        let tallies = self.functions[id.0 as usize].tallies.iter().copied();
        tallies.filter(|&tally| self.record(tally).packed.is_none()).collect()
    }
}
