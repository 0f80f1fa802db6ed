//! The ways out of a block: what each costs, and which hazards it hands on.

use std::sync::Arc;

use whyslow_isa::{Control, Op, Reg};

use super::{Scheduler, UNSEEN_USE, variable};
use crate::operands::UNLESS_ZERO;
use crate::pipeline::Pipeline;
use crate::plan::BufferedStore;
use crate::{Carry, Edge, Machine, Plan, Variable};

/// How many operations past its block the user of a multiplication or division is looked for.
const SIGHT: usize = 24;

/// The code around a block. Some of the block's costs depend on what comes next.
#[derive(Clone, Copy)]
pub struct Beyond<'a> {
    /// Where the block's last operation goes, if it is a branch or a direct jump or call.
    pub target: Option<u64>,
    /// The operation at an address, if there is one. It is asked for few, and they need never run.
    pub op_at: &'a dyn Fn(u64) -> Option<Op>,
}

impl Beyond<'_> {
    /// Nothing is known, so the plan makes do with what is typical.
    pub const UNKNOWN: Self = Self { target: None, op_at: &|_| None };

    /// The code from `address` as far as it can run without jumping.
    fn straight_from(&self, address: Option<u64>) -> impl Iterator<Item = Op> {
        let mut next = address;
        std::iter::from_fn(move || {
            let op = (self.op_at)(next?)?;
            let falls = matches!(op.control, Control::None | Control::Branch);
            next = next?.checked_add(op.len.into()).filter(|_| falls);
            Some(op)
        })
    }
}

impl Machine {
    /// Schedules the straight-line `ops` at `address`, entered with the hazards in `entry`. Only the last operation
    /// may transfer control. On an out-of-order core the plan is the steady cost in whole cycles.
    pub fn plan_within(&self, address: u64, ops: &[Op], entry: &Carry, beyond: Beyond) -> Plan {
        if let Some(core) = &self.out_of_order {
            return core.plan(ops, beyond.target == Some(address), &self.pipeline.branches);
        }
        let mut scheduler = Scheduler::new(&self.pipeline, address, entry);
        let mut cycles: Vec<u32> = ops.iter().enumerate().map(|(index, op)| scheduler.issue(index, op)).collect();
        let control = ops.last().map_or(Control::None, |op| op.control);
        let mut variable = std::mem::take(&mut scheduler.variable);
        variable.extend(scheduler.variables_used_later(ops.len(), control, beyond));
        variable.retain(|variable| variable.extra.0.iter().any(|&cycles| u32::from(cycles) > variable.slack));
        variable.extend((0..ops.len()).filter_map(|at| spare_zero_operand(&self.pipeline, ops, at, &mut cycles)));
        variable.sort_by_key(|variable| variable.op);
        scheduler.settle_all();
        let taken = scheduler.taken_edge(address, control, beyond);
        Plan { cycles, variable, taken, not_taken: scheduler.fall_through(control, beyond) }
    }
}

/// A floating-point division or root is scheduled at its full latency, but is quick if its operand is zero. This takes
/// the wait for operation `at` out of `cycles`, to be charged only for other operands.
fn spare_zero_operand(pipeline: &Pipeline, ops: &[Op], at: usize, cycles: &mut [u32]) -> Option<Variable> {
    let timing = pipeline.timing(&ops[at]);
    let saving = timing.latency.saturating_sub(timing.zero_latency?);
    let waits = |op: &Op| pipeline.timing(op).units & timing.units != 0 || op.sources.contains(&ops[at].dest);
    let waiter = if timing.blocking { at } else { (at + 1..ops.len()).find(|&later| waits(&ops[later]))? };
    let spared = saving.min(cycles[waiter].saturating_sub(1));
    cycles[waiter] -= spared;
    (spared > 0).then(|| Variable { op: at, extra: Arc::clone(&UNLESS_ZERO), slack: u32::from(u8::MAX) - spared })
}

impl Scheduler<'_> {
    /// The unsettled results' extra cycles must be charged in this block, so their users are sought beyond it.
    fn variables_used_later(&self, ops: usize, control: Control, beyond: Beyond) -> Vec<Variable> {
        if self.unsettled.iter().all(|result| result.extra.is_none()) {
            return Vec::new();
        }
        let along = |start: Option<u64>| {
            let mut future = self.clone();
            if let Some(start) = start.filter(|&start| start != self.address) {
                let in_hand = self.target_in_hand();
                (future.address, future.group) = (start, start / self.group_bytes());
                (future.open_slots, future.group_arrives) = (0, i64::from(self.now) + i64::from(!in_hand));
            }
            for op in beyond.straight_from(start).take(SIGHT) {
                if future.unsettled.iter().all(|result| result.op >= ops) {
                    break;
                }
                future.issue(ops, &op);
            }
            future.settle(future.now + UNSEEN_USE, |_| true);
            future.variable.retain(|variable| variable.op < ops);
            future.variable.sort_by_key(|variable| variable.op);
            future.variable
        };
        match control {
            Control::None => along(Some(self.address)),
            Control::Branch if beyond.target.is_none_or(|target| target >= self.address) => {
                let halfway = |(a, b): (Variable, Variable)| variable(a.op, Some(&a.extra), a.slack.midpoint(b.slack));
                along(beyond.target).into_iter().zip(along(Some(self.address))).filter_map(halfway).collect()
            }
            // A backward branch closes a loop, and is mostly taken.
            _ => along(beyond.target),
        }
    }

    /// Gives each unsettled result its earliest arrival, taking the next block to leave the write port free.
    fn settle_all(&mut self) {
        for result in std::mem::take(&mut self.unsettled) {
            let arrives = self.arrival(&result);
            if let Some(dest) = result.dest {
                self.ready[usize::from(dest.0)] = arrives;
            }
            for (_, until) in self.busy.iter_mut().filter(|(at, _)| result.units >> at & 1 != 0) {
                *until = arrives;
            }
        }
    }

    fn fall_through(&self, control: Control, beyond: Beyond) -> Edge {
        if !matches!(control, Control::None | Control::Branch) {
            return Edge::default();
        }
        let in_hand = self.address / self.group_bytes() == self.group;
        let edge = self.edge(Some(self.address), self.now, self.open_slots, in_hand, beyond);
        match control {
            Control::Branch => edge.with_penalties(self.pipeline.branches.wrongly_taken, 0),
            _ => Edge { mispredict_penalty: 0, ..edge },
        }
    }

    fn taken_edge(&self, start: u64, control: Control, beyond: Beyond) -> Edge {
        let branches = &self.pipeline.branches;
        let leave = |target, in_hand| Edge {
            cycles: branches.taken,
            ..self.edge(target, self.now + branches.taken, 0, in_hand, beyond)
        };
        let redirect = |penalty: u32| if penalty == 0 { 0 } else { penalty + self.redirect_delay(beyond) };
        match control {
            Control::None => Edge::default(),
            Control::Branch | Control::Jump | Control::Call => {
                // Fetch gains on decode wherever decode takes less than a group a cycle, and can spend that lead on
                // finding a target.
                let needed = self.address.wrapping_sub(start) / self.group_bytes();
                let lead = if self.pipeline.queues_fetches { self.now.saturating_sub(needed as u32) } else { 0 };
                let edge = leave(beyond.target, self.target_in_hand());
                edge.with_penalties(redirect(branches.mispredict), branches.target_miss.saturating_sub(lead))
            }
            Control::IndirectJump | Control::IndirectCall | Control::Return => {
                leave(None, false).drained().with_penalties(redirect(branches.indirect_mispredict), 0)
            }
            Control::Trap => leave(None, false).drained(),
        }
    }

    /// What a misprediction costs besides, if decode has run on behind the block and is waiting when the redirect comes.
    fn redirect_delay(&self, beyond: Beyond) -> u32 {
        let branches = &self.pipeline.branches;
        if branches.stalled_redirect == 0 {
            return 0;
        }
        let (mut future, redirect) = (self.clone(), self.now + branches.redirect_distance);
        for op in beyond.straight_from(Some(self.address)).take(SIGHT) {
            if future.now >= redirect || self.pipeline.timing(&op).blocking {
                break;
            }
            // A store waits for the bus further down the pipeline.
            future.stores_drained = 0;
            future.issue(usize::MAX, &op);
        }
        if future.now > redirect { branches.stalled_redirect } else { 0 }
    }

    /// A jump that came in with an earlier operation leaves decode free to take in the start of its target.
    fn target_in_hand(&self) -> bool {
        self.pipeline.queues_fetches && (self.group_arrives < self.now.into() || self.ended_group_early)
    }

    /// An edge to `next` with the hazards that outlast cycle `now`, counted from it and in a canonical order.
    /// `in_hand` says whether decode already has the group of bytes at `next`.
    fn edge(&self, next: Option<u64>, now: u32, open_slots: u32, in_hand: bool, beyond: Beyond) -> Edge {
        let next_issue = now + u32::from(open_slots == 0);
        let pending = |cycle: u32| (cycle > next_issue).then(|| cycle - now);
        let offset = next.map_or(0, |next| next % self.group_bytes());
        let first = || beyond.straight_from(next).take(2);
        let could_use = in_hand && offset > 0;
        let straddles = could_use && first().next().is_some_and(|op| offset + u64::from(op.len) > self.group_bytes());
        let jumps_early = || first().any(|op| op.len == 2 && op.control != Control::None);
        // On a single-issue core, having the group in hand is otherwise not worth another version of the block.
        let matters = straddles
            || in_hand && self.pipeline.issue_width > 1
            || could_use && self.pipeline.queues_fetches && jumps_early();
        let buffered = self.stores.iter().filter(|store| store.leaves >= next_issue);
        let mut stores: Vec<_> =
            buffered.map(|store| BufferedStore { place: store.place, leaves: store.leaves - now }).collect();
        // Each load on the way can keep a store in the buffer for another cycle, but few come in a row.
        let reach = stores.last().map_or(0, |store| store.leaves as usize + 2);
        if !beyond.straight_from(next).take(reach).any(|op| stores.iter().any(|store| store.is_read_by(&op))) {
            stores.clear();
        }
        let mut carry = Carry {
            ready: (0..).zip(self.ready).filter_map(|(reg, cycle)| Some((Reg(reg), pending(cycle)?))).collect(),
            busy: self.busy.iter().filter_map(|&(unit, until)| Some((unit, pending(until)?))).collect(),
            write_slots: self.write_slots.iter().filter_map(|&slot| pending(slot)).collect(),
            stores,
            stores_drained: self.stores_drained.saturating_sub(now),
            open_slots,
            groups_ahead: u8::from(matters) + u8::from(open_slots > 0 && self.group_arrives < now.into()),
        };
        carry.busy.sort_unstable();
        carry.write_slots.sort_unstable();
        // After a misprediction nothing is in hand, so what that saved is paid after all.
        Edge { cycles: 0, carry, mispredict_penalty: straddles.into(), target_miss_penalty: 0 }
    }
}

impl Edge {
    fn drained(self) -> Self {
        Self { cycles: self.cycles + self.carry.drain(), carry: Carry::default(), ..self }
    }

    fn with_penalties(self, mispredict: u32, target_miss_penalty: u32) -> Self {
        // A penalty of zero asks for perfect prediction, which has no side effects either.
        let mispredict_penalty = if mispredict == 0 { 0 } else { mispredict + self.mispredict_penalty };
        Self { mispredict_penalty, target_miss_penalty, ..self }
    }
}
