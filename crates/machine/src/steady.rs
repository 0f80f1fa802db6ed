//! The cost of a block on an out-of-order core whose window is full of like work: that of its tightest resource.

use whyslow_isa::{Class, Control, Op, Reg};

use crate::{Branches, Carry, Edge, Execution, Machine, OutOfOrder, Plan};

/// Steady costs are counted in this many parts of a cycle.
pub const CYCLE_FRACTIONS: u32 = 64;

/// Laps of a loop after which its slowest chain is taken to set the pace.
const SETTLING_LAPS: u32 = 3;

impl Machine {
    /// For each of a block's operations, its share of the block's time in [`CYCLE_FRACTIONS`], when caches hit and
    /// branches are predicted. If the block `loops` to itself, dependences from lap to lap count too. The time of a
    /// repeated string instruction is left out: see [`Machine::string_cost`].
    pub fn steady_cost(&self, ops: &[Op], loops: bool) -> Vec<u32> {
        match &self.out_of_order {
            Some(core) => core.steady_cost(ops, loops),
            None => {
                let plan = self.plan_within(0, ops, &Carry::default(), crate::Beyond::UNKNOWN);
                plan.cycles.iter().map(|cycles| cycles * CYCLE_FRACTIONS).collect()
            }
        }
    }
}

impl OutOfOrder {
    /// Each operation pays for its slots. What the tightest bound adds goes to the operations that make it.
    fn steady_cost(&self, ops: &[Op], loops: bool) -> Vec<u32> {
        let previous = |at: usize| at.checked_sub(1).map(|before| &ops[before]);
        let executions: Vec<Execution> = (0..ops.len()).map(|at| self.execution(&ops[at], previous(at))).collect();
        let slots = || executions.iter().map(|execution| execution.slots);
        let mut costs = vec![0; ops.len()];
        let mut raise = Raise { costs: &mut costs, total: 0 };
        raise.to(slots().sum::<u32>() * CYCLE_FRACTIONS / self.dispatch_width.min(self.commit_width), slots());

        let instructions = || ops.iter().map(|op| u32::from(op.starts_instruction() && !op.is_absorbed()));
        let fetch = instructions().sum::<u32>() * CYCLE_FRACTIONS / self.fetch_width;
        let is_taken = loops || ops.last().is_some_and(|op| !matches!(op.control, Control::None | Control::Branch));
        let turn = if is_taken { CYCLE_FRACTIONS / self.taken_branches } else { 0 };
        let (pressure, ports) = busiest_ports(&executions);
        let (chain, links) = if loops { self.slowest_chain(ops, &executions) } else { (0, Vec::new()) };

        let bound = fetch.max(turn).max(pressure).max(chain);
        if bound == chain {
            raise.to(bound, links.iter().copied());
        } else if bound == pressure {
            raise.to(bound, executions.iter().map(|execution| execution.demand_on(ports)));
        } else {
            raise.to(bound, instructions());
        }
        costs
    }

    /// The time per lap of the slowest cycle of dependences, and each operation's cycles in it.
    fn slowest_chain(&self, ops: &[Op], executions: &[Execution]) -> (u32, Vec<u32>) {
        let stores = forwarding_stores(ops);
        let mut writers = [None; Reg::COUNT];
        let mut finish = vec![0; ops.len()];
        // For each operation, the one it last waited for and the cycles since that one's result.
        let mut waits: Vec<Option<(usize, u32)>> = vec![None; ops.len()];
        for _ in 0..=SETTLING_LAPS {
            for (at, op) in ops.iter().enumerate() {
                let latency = match executions[at].latency {
                    _ if matches!(op.class, Class::Store | Class::FloatStore) => 0,
                    0 => 0,
                    latency => latency.max(self.wake_up),
                };
                let registers = op.inputs().filter_map(|reg| Some((writers[usize::from(reg.0)]?, latency)));
                let forwarded = stores[at].map(|store| (store, self.forwarding(&ops[store], op)));
                waits[at] = registers.chain(forwarded).max_by_key(|&(from, cycles)| finish[from] + cycles);
                finish[at] = waits[at].map_or(0, |(from, cycles)| finish[from] + cycles);
                op.outputs().for_each(|reg| writers[usize::from(reg.0)] = Some(at));
            }
        }
        slowest_cycle(&waits)
    }

    /// The steady cost in whole cycles, and at least one.
    pub(crate) fn plan(&self, ops: &[Op], loops: bool, branches: &Branches) -> Plan {
        let whole = |fractions: u32| (fractions + CYCLE_FRACTIONS / 2) / CYCLE_FRACTIONS;
        let mut elapsed = 0;
        let round = |cost: u32| {
            elapsed += cost;
            whole(elapsed) - whole(elapsed - cost)
        };
        let mut cycles: Vec<u32> = self.steady_cost(ops, loops).into_iter().map(round).collect();
        if let Some(last) = cycles.last_mut().filter(|_| whole(elapsed) == 0) {
            *last = 1;
        }
        let edge = |mispredict_penalty, target_miss_penalty| Edge {
            cycles: branches.taken,
            carry: Carry::default(),
            mispredict_penalty,
            target_miss_penalty,
        };
        let control = ops.last().map_or(Control::None, |op| op.control);
        let taken = match control {
            Control::None => Edge::default(),
            Control::Branch | Control::Jump | Control::Call => edge(branches.mispredict, branches.target_miss),
            Control::IndirectJump | Control::IndirectCall | Control::Return => edge(branches.indirect_mispredict, 0),
            Control::Trap => edge(0, 0),
        };
        let mispredict_penalty = if control == Control::Branch { branches.mispredict } else { 0 };
        Plan { cycles, variable: Vec::new(), taken, not_taken: Edge { mispredict_penalty, ..Edge::default() } }
    }
}

impl Execution {
    /// The cycles that it must spend on one of `ports`.
    fn demand_on(&self, ports: u32) -> u32 {
        if self.ports & !ports == 0 { self.interval } else { 0 }
    }
}

/// Costs whose sum only grows.
struct Raise<'a> {
    costs: &'a mut [u32],
    total: u32,
}

impl Raise<'_> {
    /// Shares out what `total` adds, in proportion to `weights` and with nothing lost to rounding.
    fn to(&mut self, total: u32, weights: impl Iterator<Item = u32> + Clone) {
        let (added, all) = (u64::from(total.saturating_sub(self.total)), u64::from(weights.clone().sum::<u32>()));
        if added == 0 || all == 0 {
            return;
        }
        let (mut seen, mut given) = (0, 0);
        for (cost, weight) in self.costs.iter_mut().zip(weights).filter(|&(_, weight)| weight > 0) {
            seen += u64::from(weight);
            let due = (added * seen / all) as u32;
            *cost += due - given;
            given = due;
        }
        self.total = total;
    }
}

/// The time that the most loaded set of ports needs, and that set.
fn busiest_ports(executions: &[Execution]) -> (u32, u32) {
    let mut sets: Vec<u32> = Vec::with_capacity(16);
    for execution in executions {
        if execution.ports != 0 && !sets.contains(&execution.ports) {
            sets.push(execution.ports);
        }
    }
    // Sets that overlap compete as a whole, too.
    let with_rivals = |set: &u32| sets.iter().filter(|other| *other & set != 0).fold(0, |all, other| all | other);
    let time = |set: u32| {
        let demand: u32 = executions.iter().map(|execution| execution.demand_on(set)).sum();
        (demand * CYCLE_FRACTIONS / set.count_ones(), set)
    };
    let unions = sets.iter().map(with_rivals).filter(|union| !sets.contains(union));
    sets.iter().copied().chain(unions).map(time).max().unwrap_or((0, 0))
}

/// For each load from a place that stays put while the block loops, the latest store to that place.
fn forwarding_stores(ops: &[Op]) -> Vec<Option<usize>> {
    let written = ops.iter().flat_map(Op::outputs).fold(0u64, |set, reg| set | 1 << reg.0);
    let place = |op: &Op| {
        let registers = [op.sources[0], op.sources[2]];
        let moves = registers.iter().flatten().any(|reg| written >> reg.0 & 1 != 0);
        op.memory.filter(|_| !moves).map(|memory| (registers, memory.offset))
    };
    let store_for = |(at, load): (usize, &Op)| {
        let wanted = place(load).filter(|_| load.memory.is_some_and(|memory| memory.reads && !memory.writes))?;
        let stores_there = |op: &Op| op.memory.is_some_and(|memory| memory.writes) && place(op) == Some(wanted);
        (0..at).rev().chain((at..ops.len()).rev()).find(|&earlier| stores_there(&ops[earlier]))
    };
    ops.iter().enumerate().map(store_for).collect()
}

/// Of the cycles that `waits` form, the one with most time per lap: that time, and each operation's part in it.
fn slowest_cycle(waits: &[Option<(usize, u32)>]) -> (u32, Vec<u32>) {
    let next = |at: &usize| waits[*at].map(|(from, _)| from);
    let cycle = |start: usize| std::iter::successors(Some(start), move |at| next(at).filter(|&from| from != start));
    let cycles_of = |at: usize| waits[at].map_or(0, |(_, cycles)| cycles);
    let mut reached_from = vec![usize::MAX; waits.len()];
    let mut slowest = None;
    for start in 0..waits.len() {
        let is_seen = |at: &usize| {
            reached_from[*at] != usize::MAX || {
                reached_from[*at] = start;
                false
            }
        };
        let met = std::iter::successors(Some(start), next).find(is_seen);
        if let Some(met) = met.filter(|&met| reached_from[met] == start) {
            // Each wait for a later operation reaches back into the lap before.
            let laps = cycle(met).filter(|at| next(at) >= Some(*at)).count() as u32;
            slowest = slowest.max(Some((cycle(met).map(cycles_of).sum::<u32>() * CYCLE_FRACTIONS / laps, met)));
        }
    }
    let mut parts = vec![0; waits.len()];
    let Some((time, met)) = slowest else { return (0, parts) };
    cycle(met).for_each(|at| parts[at] = cycles_of(at));
    (time, parts)
}
