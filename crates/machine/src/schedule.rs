//! Issues a block's operations in order, each in the first cycle that no hazard forbids.
//!
//! Cycle 0 is the one in which the previous block's last operation issued.

use std::sync::Arc;

use whyslow_isa::{Class, Control, Op, Reg};

use crate::pipeline::{Pipeline, Timing};
use crate::{Carry, Edge, LatencyTable, Machine, Plan, Variable};

/// How long after a block ends a result is taken to be needed, when the code that needs it is not in sight.
pub(crate) const UNSEEN_USE: u32 = 3;

impl Machine {
    /// Schedules the straight-line `ops` at `address`, entered with the hazards in `entry`. Only the last operation
    /// may transfer control.
    pub fn plan(&self, address: u64, ops: &[Op], entry: &Carry) -> Plan {
        let mut scheduler = Scheduler::new(&self.pipeline, address, entry);
        let cycles = ops.iter().enumerate().map(|(index, op)| scheduler.issue(index, op)).collect();
        scheduler.finish(cycles, ops.last().map_or(Control::None, |op| op.control))
    }
}

/// A result whose arrival is settled only when something needs it.
struct Unsettled<'a> {
    op: usize,
    dest: Option<Reg>,
    /// The units it keeps until then.
    units: u8,
    /// When it is computed, at the earliest.
    done: u32,
    borrows_write_port: bool,
    extra: Option<&'a Arc<LatencyTable>>,
}

/// A store that may still be in the store buffer.
struct BufferedStore {
    /// Its base register and byte offsets, until that register changes.
    place: Option<(Option<Reg>, std::ops::Range<i64>)>,
    /// The last cycle in which a load would find it there.
    leaves: u32,
}

struct Scheduler<'a> {
    pipeline: &'a Pipeline,
    /// The cycle of the latest issue, and how many more operations fit into it.
    now: u32,
    open_slots: u32,
    ready: [u32; Reg::COUNT],
    /// For each unit in use: its index and the cycle in which it is free again.
    busy: Vec<(u8, u32)>,
    /// Cycles in which the floating-point and the integer write port are taken.
    write_slots: Vec<u32>,
    integer_writes: Vec<u32>,
    unsettled: Vec<Unsettled<'a>>,
    stores: Vec<BufferedStore>,
    variable: Vec<Variable>,
    /// The address of the next operation.
    address: u64,
    /// The latest group of bytes that an operation needed, and the cycle from which it could issue.
    group: u64,
    group_arrives: i64,
}

impl<'a> Scheduler<'a> {
    fn new(pipeline: &'a Pipeline, address: u64, entry: &Carry) -> Self {
        let mut ready = [0; Reg::COUNT];
        for &(reg, cycle) in &entry.ready {
            ready[usize::from(reg.0)] = cycle;
        }
        let lead = entry.fetch_lead.unwrap_or(pipeline.usual_lead());
        Self {
            pipeline,
            now: 0,
            open_slots: entry.open_slots,
            ready,
            busy: entry.busy.clone(),
            write_slots: entry.write_slots.clone(),
            integer_writes: Vec::new(),
            unsettled: Vec::new(),
            stores: Vec::new(),
            variable: Vec::new(),
            address,
            group: address / u64::from(pipeline.fetch.bytes),
            group_arrives: 1 - i64::from(lead),
        }
    }

    /// Issues one operation and returns the cycles charged to it.
    fn issue(&mut self, index: usize, op: &Op) -> u32 {
        let timing = self.pipeline.timing(op);
        let before = self.now;
        let mut cycle = (self.now + u32::from(self.open_slots == 0 || timing.blocking)).max(self.fetch(op));
        let registers = || op.sources.into_iter().chain([op.dest]).flatten();
        let operands = registers().map(|reg| self.ready[usize::from(reg.0)]).max().unwrap_or(0);
        cycle = cycle.max(operands.saturating_sub(timing.late_operands)).max(self.units_free(timing, false));
        cycle = self.settle(cycle, |result| {
            result.units & timing.units != 0 || registers().any(|reg| result.dest == Some(reg))
        });
        while self.must_replay(op, timing, cycle) {
            // The operation is fetched afresh, which takes a cycle more if it lies across two groups.
            cycle += self.pipeline.replay_penalty + u32::from(self.address / self.group_bytes() != self.group);
            self.group_arrives = cycle.into();
        }
        self.open_slots = if cycle > self.now { self.pipeline.issue_width } else { self.open_slots } - 1;
        self.now = cycle;
        self.address = self.address.wrapping_add(op.len.into());
        self.track_stores(op);
        self.start(index, op, timing, cycle.max(operands));
        self.now - before
    }

    fn group_bytes(&self) -> u64 {
        self.pipeline.fetch.bytes.into()
    }

    /// The cycle in which the last byte of `op` has been fetched.
    fn fetch(&mut self, op: &Op) -> u32 {
        let last = self.address.saturating_add(u64::from(op.len) - 1) / self.group_bytes();
        while self.group < last {
            self.group += 1;
            self.group_arrives = self.next_group_arrives();
        }
        self.group_arrives.max(0) as u32
    }

    /// Fetch delivers a group a cycle, and pauses when it is as far ahead as it can get.
    fn next_group_arrives(&self) -> i64 {
        (self.group_arrives + 1).max(i64::from(self.now) + 1 - i64::from(self.pipeline.fetch.lead))
    }

    /// The first cycle in which those of `timing`'s units that replay (or those that stall) have room.
    fn units_free(&self, timing: &Timing, replaying: bool) -> u32 {
        let units = self.pipeline.units.iter().zip(0u8..);
        let needed = units.filter(|&(unit, at)| timing.units >> at & 1 != 0 && unit.replays == replaying);
        let free = needed.map(|(unit, at)| {
            let users = || self.busy.iter().filter(|&&(used, _)| used == at).map(|&(_, until)| until);
            let has_room = |cycle: &u32| users().filter(|until| until > cycle).count() < unit.count as usize;
            users().chain([0]).filter(has_room).min().unwrap_or(0)
        });
        free.max().unwrap_or(0)
    }

    /// Waits from `cycle` for the unsettled results that are `needed`, and returns when the last of them is there.
    fn settle(&mut self, mut cycle: u32, needed: impl Fn(&Unsettled) -> bool) -> u32 {
        if self.unsettled.is_empty() {
            return cycle;
        }
        let results: Vec<Unsettled> = self.unsettled.extract_if(.., |result| needed(result)).collect();
        cycle = results.iter().map(|result| self.arrival(result)).fold(cycle, u32::max);
        for result in &results {
            self.charge_operands(result.op, result.extra, cycle - result.done);
        }
        cycle
    }

    fn arrival(&self, result: &Unsettled) -> u32 {
        let mut cycle = result.done;
        while result.borrows_write_port && self.integer_writes.contains(&cycle) {
            cycle += 1;
        }
        cycle
    }

    fn charge_operands(&mut self, op: usize, extra: Option<&Arc<LatencyTable>>, slack: u32) {
        if let Some(extra) = extra.filter(|extra| extra.0.iter().any(|&cycles| u32::from(cycles) > slack)) {
            self.variable.push(Variable { op, extra: Arc::clone(extra), slack });
        }
    }

    fn must_replay(&self, op: &Op, timing: &Timing, cycle: u32) -> bool {
        let meets_store = |(base, bytes): (Option<Reg>, std::ops::Range<i64>)| {
            let mut places = self.stores.iter().filter(|store| cycle <= store.leaves).flat_map(|store| &store.place);
            places.any(|(stored_base, stored)| {
                *stored_base == base && stored.start < bytes.end && bytes.start < stored.end
            })
        };
        self.units_free(timing, true) > cycle
            || timing.write_slot > 0 && self.write_slots.contains(&(cycle + timing.write_slot))
            || timing.needs_idle_port && self.write_slots.iter().any(|&slot| slot > cycle)
            || op.memory.is_some_and(|memory| memory.reads) && place(op).is_some_and(meets_store)
    }

    /// The buffer writes one store in each cycle that no load uses the cache.
    fn track_stores(&mut self, op: &Op) {
        if self.pipeline.store_to_load == 0 {
            return;
        }
        let now = self.now;
        self.stores.retain(|store| store.leaves >= now);
        if op.memory.is_some_and(|memory| memory.reads) {
            let mut taken = now;
            for store in &mut self.stores {
                if store.leaves == taken {
                    store.leaves += 1;
                    taken += 1;
                }
            }
        }
        if op.memory.is_some_and(|memory| memory.writes) {
            let behind = self.stores.last().map_or(0, |store| store.leaves + 1);
            self.stores.push(BufferedStore { place: place(op), leaves: behind.max(now + self.pipeline.store_to_load) });
        }
        for store in &mut self.stores {
            store.place.take_if(|(base, _)| op.dest.is_some() && *base == op.dest);
        }
    }

    /// Books what an operation issued in this cycle uses. It has its operands from cycle `begins`.
    fn start(&mut self, index: usize, op: &Op, timing: &Timing, begins: u32) {
        let pipeline = self.pipeline;
        let spread = pipeline.iterative.spread(op, timing.latency);
        let extra = spread.and_then(|spread| spread.extra.as_ref());
        let done = begins + spread.map_or(timing.latency, |spread| spread.shortest);
        let now = self.now;
        self.busy.retain(|&(_, until)| until > now);
        self.write_slots.retain(|&slot| slot > now);
        if timing.blocking {
            self.charge_operands(index, extra, 0);
            (self.now, self.open_slots) = (done - 1, 0);
            return;
        }
        let until = if timing.pipelined { now + timing.interval } else { done };
        let units = (0..pipeline.units.len() as u8).filter(|at| timing.units >> at & 1 != 0);
        self.busy.extend(units.map(|at| (at, until)));
        if timing.write_slot > 0 {
            self.write_slots.push(now + timing.write_slot);
        }
        if !self.unsettled.is_empty() && uses_integer_port(op) {
            self.integer_writes.push(now + pipeline.writeback);
        }
        if let Some(dest) = op.dest {
            self.ready[usize::from(dest.0)] = done;
        }
        if extra.is_some() || timing.borrows_write_port {
            // With several of a unit there is no telling who waits for this one, so only its result counts.
            let alone = |at: &usize| !timing.pipelined && pipeline.units[*at].count == 1;
            let units = (0..pipeline.units.len()).filter(alone).fold(0, |mask, at| mask | timing.units & 1 << at);
            let borrows_write_port = timing.borrows_write_port;
            self.unsettled.push(Unsettled { op: index, dest: op.dest, units, done, borrows_write_port, extra });
        }
    }

    fn finish(mut self, cycles: Vec<u32>, control: Control) -> Plan {
        for result in std::mem::take(&mut self.unsettled) {
            let arrives = self.arrival(&result);
            if let Some(dest) = result.dest {
                self.ready[usize::from(dest.0)] = arrives;
            }
            for (_, until) in self.busy.iter_mut().filter(|(at, _)| result.units >> at & 1 != 0) {
                *until = arrives;
            }
            self.charge_operands(result.op, result.extra, arrives.max(self.now + UNSEEN_USE) - result.done);
        }
        let (taken, not_taken) = (self.taken_edge(control), self.fall_through(control));
        self.variable.sort_by_key(|variable| variable.op);
        Plan { cycles, variable: self.variable, taken, not_taken }
    }

    fn fall_through(&self, control: Control) -> Edge {
        let same_group = self.address / self.group_bytes() == self.group;
        let arrives = if same_group { self.group_arrives } else { self.next_group_arrives() };
        let mut carry = self.carry(self.now, self.open_slots, self.lead(arrives, self.now));
        if !self.pipeline.fetch.follows_branches && self.pipeline.issue_width == 1 && !same_group {
            // Aligned code never waits for a fetch that is merely level with it, and a taken branch ends any lead.
            carry.fetch_lead = None;
        }
        let mispredict_penalty = if control == Control::Branch { self.pipeline.branches.mispredict } else { 0 };
        let edge = Edge { cycles: 0, carry, mispredict_penalty, target_miss_penalty: 0 };
        if control == Control::Trap { edge.drained() } else { edge }
    }

    fn taken_edge(&self, control: Control) -> Edge {
        let branches = &self.pipeline.branches;
        let leaves = self.now + branches.taken;
        let follows = self.pipeline.fetch.follows_branches;
        let lead = if follows { self.lead(self.next_group_arrives() + i64::from(branches.taken), leaves) } else { 0 };
        let direct = Edge {
            cycles: branches.taken,
            carry: self.carry(leaves, 0, lead),
            mispredict_penalty: branches.mispredict,
            // Fetch finds a direct target by itself, while the groups it has in hand keep issue busy.
            target_miss_penalty: branches.target_miss.saturating_sub(lead),
        };
        match control {
            Control::None => Edge::default(),
            Control::Branch | Control::Jump | Control::Call => direct,
            Control::IndirectJump | Control::IndirectCall | Control::Return => {
                Edge { mispredict_penalty: branches.indirect_mispredict, ..direct.drained() }
            }
            Control::Trap => Edge { mispredict_penalty: 0, target_miss_penalty: 0, ..direct.drained() },
        }
    }

    /// How many cycles early a group that `arrives` is for an operation that could issue just after `now`.
    fn lead(&self, arrives: i64, now: u32) -> u32 {
        (i64::from(now) + 1 - arrives).clamp(0, self.pipeline.fetch.lead.into()) as u32
    }

    /// The hazards that outlast cycle `now`, counted from it and in a canonical order.
    fn carry(&self, now: u32, open_slots: u32, lead: u32) -> Carry {
        let next_issue = now + u32::from(open_slots == 0);
        let pending = |cycle: u32| (cycle > next_issue).then(|| cycle - now);
        let mut carry = Carry {
            ready: (0..).zip(self.ready).filter_map(|(reg, cycle)| Some((Reg(reg), pending(cycle)?))).collect(),
            busy: self.busy.iter().filter_map(|&(unit, until)| Some((unit, pending(until)?))).collect(),
            write_slots: self.write_slots.iter().filter_map(|&slot| pending(slot)).collect(),
            open_slots,
            fetch_lead: Some(lead).filter(|&lead| lead != self.pipeline.usual_lead()),
        };
        carry.busy.sort_unstable();
        carry.write_slots.sort_unstable();
        carry
    }
}

impl Pipeline {
    /// The lead of fetch over issue that a block is planned with when nothing is known of what came before.
    fn usual_lead(&self) -> u32 {
        if self.fetch.follows_branches { self.fetch.lead } else { 0 }
    }
}

impl Edge {
    fn drained(self) -> Self {
        Self { cycles: self.cycles + self.carry.drain(), carry: Carry::default(), ..self }
    }
}

/// The base register of a memory operation and the offsets from it that it touches.
fn place(op: &Op) -> Option<(Option<Reg>, std::ops::Range<i64>)> {
    op.memory
        .map(|memory| (op.sources[0], i64::from(memory.bytes)..0))
}

/// A write to the zero register takes the port like any other, so this goes by class where there is no destination.
fn uses_integer_port(op: &Op) -> bool {
    match op.dest {
        Some(dest) => !dest.is_float(),
        None => !matches!(op.class, Class::Branch | Class::Store | Class::FloatStore | Class::Fence | Class::System),
    }
}
