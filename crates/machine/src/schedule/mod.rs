//! Issues a block's operations in order, each in the first cycle that no hazard forbids.
//!
//! Cycle 0 is the one in which the previous block's last operation issued.

use std::sync::Arc;

use whyslow_isa::{Class, Op, Reg};

use crate::pipeline::{Pipeline, Timing};
use crate::plan::{BufferedStore, Place};
use crate::{Carry, LatencyTable, Variable};

mod edges;

pub use edges::Beyond;

/// How long after the last operation in sight a result is taken to be needed.
pub(crate) const UNSEEN_USE: u32 = 3;

/// A result whose arrival is settled only when something needs it.
#[derive(Clone)]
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

#[derive(Clone)]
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
    /// The cycle in which the bus takes the last store that is queued for it.
    stores_drained: u32,
    variable: Vec<Variable>,
    /// The address of the next operation.
    address: u64,
    /// The latest group of bytes that an operation needed, and the cycle in which decode took it in.
    group: u64,
    group_arrives: i64,
    /// The latest operation is a halfword that decode could have taken in early, had its group ended with it.
    ended_group_early: bool,
}

impl<'a> Scheduler<'a> {
    fn new(pipeline: &'a Pipeline, address: u64, entry: &Carry) -> Self {
        let mut ready = [0; Reg::COUNT];
        for &(reg, cycle) in &entry.ready {
            ready[usize::from(reg.0)] = cycle;
        }
        Self {
            pipeline,
            now: 0,
            open_slots: entry.open_slots,
            ready,
            busy: entry.busy.clone(),
            write_slots: entry.write_slots.clone(),
            integer_writes: Vec::new(),
            unsettled: Vec::new(),
            stores: entry.stores.clone(),
            stores_drained: entry.stores_drained,
            variable: Vec::new(),
            address,
            group: address / u64::from(pipeline.fetch_bytes),
            group_arrives: 1 - i64::from(entry.groups_ahead),
            ended_group_early: false,
        }
    }

    /// Issues one operation and returns the cycles charged to it.
    fn issue(&mut self, index: usize, op: &Op) -> u32 {
        if op.is_absorbed() {
            self.pass_over(op);
            return 0;
        }
        let timing = self.pipeline.timing(op);
        let before = self.now;
        let held = self.group;
        let fetched = self.fetch(op);
        let mut cycle = (self.now + u32::from(self.open_slots == 0 || timing.blocking)).max(fetched);
        let registers = || op.inputs().chain(op.dest);
        let operands = registers().map(|reg| self.ready[usize::from(reg.0)]).max().unwrap_or(0);
        cycle = cycle.max(operands.saturating_sub(timing.late_operands)).max(self.units_free(timing, false));
        let queues = self.pipeline.store_interval > 0 && op.memory.is_some_and(|memory| memory.writes);
        if queues {
            cycle = cycle.max(self.room_for_store());
        }
        cycle = self.settle(cycle, |result| {
            result.units & timing.units != 0 || registers().any(|reg| result.dest == Some(reg))
        });
        while self.must_replay(op, timing, cycle) {
            // The operation is fetched afresh, which takes a cycle more if it lies across two groups.
            cycle += self.pipeline.replay_penalty + u32::from(self.address / self.group_bytes() != self.group);
            self.group_arrives = cycle.into();
        }
        self.ended_group_early = fetched <= before && self.address.is_multiple_of(self.group_bytes()) && op.len == 2;
        if self.group > held || fetched > before {
            // A group stays in the fetch queue until the first operation that needs it issues.
            self.group_arrives = cycle.into();
        }
        self.open_slots = if cycle > self.now { self.pipeline.issue_width } else { self.open_slots } - 1;
        self.now = cycle;
        self.address = self.address.wrapping_add(op.len.into());
        self.track_stores(op);
        if queues {
            self.stores_drained = self.stores_drained.max(cycle) + self.pipeline.store_interval;
        }
        self.start(index, op, timing, cycle.max(operands));
        self.now - before
    }

    /// Code built for the machine would not hold `op`, so fetch gets its bytes for nothing.
    fn pass_over(&mut self, op: &Op) {
        let end = self.address.wrapping_add(op.len.into());
        self.group += (end / self.group_bytes()).saturating_sub(self.address / self.group_bytes());
        self.address = end;
    }

    fn group_bytes(&self) -> u64 {
        self.pipeline.fetch_bytes.into()
    }

    /// The cycle in which decode has the last byte of `op`. It takes in one group a cycle.
    fn fetch(&mut self, op: &Op) -> u32 {
        let last = self.address.saturating_add(u64::from(op.len) - 1) / self.group_bytes();
        while self.group < last {
            self.group += 1;
            self.group_arrives += 1;
        }
        self.group_arrives.max(0) as u32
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
        self.variable
            .extend(results.iter().filter_map(|result| variable(result.op, result.extra, cycle - result.done)));
        cycle
    }

    fn arrival(&self, result: &Unsettled) -> u32 {
        let mut cycle = result.done;
        while result.borrows_write_port && self.integer_writes.contains(&cycle) {
            cycle += 1;
        }
        cycle
    }

    fn must_replay(&self, op: &Op, timing: &Timing, cycle: u32) -> bool {
        self.units_free(timing, true) > cycle
            || timing.write_slot > 0 && self.write_slots.contains(&(cycle + timing.write_slot))
            || timing.needs_idle_port && self.write_slots.iter().any(|&slot| slot > cycle)
            || self.stores.iter().any(|store| cycle <= store.leaves && store.is_read_by(op))
    }

    /// The cycle after the one in which the bus takes the oldest store of a full queue.
    fn room_for_store(&self) -> u32 {
        (self.stores_drained + 1).saturating_sub((self.pipeline.store_queue - 1) * self.pipeline.store_interval)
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
            self.stores
                .push(BufferedStore { place: Place::of(op), leaves: behind.max(now + self.pipeline.store_to_load) });
        }
        for store in &mut self.stores {
            store.place.take_if(|place| op.dest.is_some() && place.base == op.dest);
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
            self.variable.extend(variable(index, extra, 0));
            (self.now, self.open_slots) = (done - 1, 0);
            if let Some(dest) = op.dest.filter(|_| timing.late_result > 0) {
                self.ready[usize::from(dest.0)] = done + timing.late_result;
            }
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
}

fn variable(op: usize, extra: Option<&Arc<LatencyTable>>, slack: u32) -> Option<Variable> {
    extra.map(|extra| Variable { op, extra: Arc::clone(extra), slack })
}

/// A write to the zero register takes the port like any other, so this goes by class where there is no destination.
fn uses_integer_port(op: &Op) -> bool {
    match op.dest {
        Some(dest) => !dest.is_float(),
        None => !matches!(op.class, Class::Branch | Class::Store | Class::FloatStore | Class::Fence | Class::System),
    }
}
