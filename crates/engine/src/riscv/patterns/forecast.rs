//! What the hot blocks would cost on a machine with other fused instructions.
//!
//! A block's plan depends on the hazards that it is entered with, and those change with the machine. So each block's
//! runs are divided among entry states, which flow along the counted edges until they have settled.

use rustc_hash::FxHashMap;
use whyslow_isa::Op;
use whyslow_machine::{Beyond, Carry, Machine, Plan};

use super::hot::{HotCode, Node};
use crate::riscv::block::Schedules;

/// The states flow so many times, and the last few of those are averaged, since a loop may alternate between them.
const ROUNDS: usize = 10;
const AVERAGED: usize = 6;
/// A state with a smaller share of a block's runs is taken for the default one.
const LEAST_SHARE: f64 = 0.01;

/// A fused instruction in a hot block.
pub struct Use {
    pub node: usize,
    /// Which of the machine's it is.
    pub instruction: usize,
    /// Of the instructions that it replaces, beginning with the last.
    pub addresses: Vec<u64>,
}

pub struct Forecast {
    /// Without what caches add, which fusing does not change.
    pub cycles: f64,
    pub uses: Vec<Use>,
}

/// The runs of a block that start with each state other than the default.
type Entries = Vec<(Carry, f64)>;

impl Forecast {
    pub fn new(hot: &HotCode, machine: &Machine) -> Self {
        let mut planner = Planner::new(hot, machine);
        let (mut entries, mut cycles) = (vec![Entries::new(); hot.nodes.len()], 0.0);
        for round in 0..ROUNDS {
            let mut next = vec![Entries::new(); hot.nodes.len()];
            for (index, (node, mut states)) in hot.nodes.iter().zip(entries).enumerate() {
                let runs = node.runs() as f64;
                states.retain(|state| state.1 >= LEAST_SHARE * runs);
                let carried: f64 = states.iter().map(|state| state.1).sum();
                states.push((Carry::default(), (runs - carried).max(0.0)));
                for (carry, weight) in states {
                    let (plan, share) = (planner.plan(index, carry), weight / runs.max(carried));
                    cycles += if round + AVERAGED >= ROUNDS { share * cost(node, plan) } else { 0.0 };
                    for (way, edge) in node.ways.iter().zip([&plan.not_taken, &plan.taken]) {
                        if let Some(to) = way.next.filter(|_| edge.carry != Carry::default()) {
                            add(&mut next[to], &edge.carry, share * way.runs as f64);
                        }
                    }
                }
            }
            entries = next;
        }
        Self { cycles: cycles / AVERAGED as f64, uses: planner.uses() }
    }
}

fn add(entries: &mut Entries, carry: &Carry, runs: f64) {
    match entries.iter_mut().find(|state| state.0 == *carry) {
        Some(state) => state.1 += runs,
        None => entries.push((carry.clone(), runs)),
    }
}

/// Of all the node's runs, had they followed `plan`.
fn cost(node: &Node, plan: &Plan) -> f64 {
    let mut cycles = node.runs() * u64::from(plan.cycles.iter().sum::<u32>());
    for (way, edge) in node.ways.iter().zip([&plan.not_taken, &plan.taken]) {
        cycles += way.runs * u64::from(edge.cycles)
            + way.mispredicts * u64::from(edge.mispredict_penalty)
            + way.target_misses * u64::from(edge.target_miss_penalty);
    }
    for variable in &plan.variable {
        let Some(extra) = node.extras.get(&variable.op).filter(|extra| extra.cycles > 0) else { continue };
        cycles += (extra.cycles + extra.slack).saturating_sub(node.runs() * u64::from(variable.slack));
    }
    cycles as f64
}

struct Planner<'a> {
    hot: &'a HotCode<'a>,
    machine: &'a Machine,
    /// By node.
    ops: Vec<Vec<Op>>,
    plans: FxHashMap<(usize, Carry), Plan>,
    schedules: Schedules,
}

impl<'a> Planner<'a> {
    fn new(hot: &'a HotCode<'a>, machine: &'a Machine) -> Self {
        let fuse = |node: &Node| machine.fuse(node.block.pc, &node.block.insns, &|address| hot.insn_at(address));
        Self {
            hot,
            machine,
            ops: hot.nodes.iter().map(fuse).collect(),
            plans: FxHashMap::default(),
            schedules: Schedules::default(),
        }
    }

    fn plan(&mut self, node: usize, entry: Carry) -> &Plan {
        let (hot, block) = (self.hot, self.hot.nodes[node].block);
        self.plans.entry((node, entry)).or_insert_with_key(|(_, entry)| {
            let function = (block.function, &block.function_range);
            if let Some(scheduled) = self.schedules.plan(self.machine, block.pc, &block.insns, function, hot.memory) {
                return scheduled.plan;
            }
            let op_at = &|address| hot.insn_at(address).map(|insn| insn.op());
            let beyond = Beyond { target: block.direct_target(hot.core.xlen), op_at };
            self.machine.plan_within(block.pc, &self.ops[node], entry, beyond)
        })
    }

    fn uses(&self) -> Vec<Use> {
        let mut uses = Vec::new();
        for (node, Node { block, .. }) in self.hot.nodes.iter().enumerate() {
            for found in self.machine.fused_matches(block.pc, &block.insns, &|address| self.hot.insn_at(address)) {
                let members = [found.root].into_iter().chain(found.absorbed);
                let addresses = members.map(|op| block.address_of(op)).collect();
                uses.push(Use { node, instruction: found.instruction, addresses });
            }
        }
        uses
    }
}
