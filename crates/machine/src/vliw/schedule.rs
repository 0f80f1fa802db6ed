//! A function's schedule, as costs of its RISC-V instructions and of the ways out of its branches.

use whyslow_isa::Control;
use whyslow_isa::riscv::Insn;

use super::Target;
use super::flow::Flow;
use super::graph::Graph;
use super::loops::{self, Loop};
use super::placement::Placement;
use super::regions::{self, Piece};
use crate::{Branches, Edge, Machine, Plan};

/// What has become of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// The fused instruction with this index.
    Fused(usize),
    /// A branch that only computes a predicate.
    Predicate,
    /// It and all below take no slot.
    Absorbed(usize),
    PostIncrement,
    /// Part of an indexed address.
    Index,
    Copy,
    /// A jump within code that now runs straight.
    Skipped,
    /// The branch or jump of a zero-overhead loop.
    LoopEnd,
    /// It only counted the laps of one.
    Counter,
}

/// What sets the pace of a pipelined loop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bound {
    Slots,
    /// It, or the slots that it is in.
    Unit(String),
    /// Each lap needs a result of an earlier one.
    Recurrence,
    Registers,
}

/// Why a loop is not pipelined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Call,
    SeveralExits,
    UnknownCount,
    /// An operation that nothing moves across.
    Barrier,
    /// A conditional that is not predicated.
    Branches,
    SwitchedOff,
    /// Overlapping its laps would save nothing.
    NoGain,
}

/// An innermost loop.
#[derive(Clone, Debug)]
pub struct ScheduledLoop {
    /// Of its instructions, beginning with the one that starts each lap.
    pub addresses: Vec<u64>,
    /// Of the branch that ends it, or else of one that closes it.
    pub closing: u64,
    pub is_hardware: bool,
    /// The operations and the cycles of a lap, if all laps are alike.
    pub lap: Option<(u32, u32)>,
    /// The cycles to set it up, fill it and drain it.
    pub overhead: u32,
    pub bound: Option<Bound>,
    /// Absent if it is pipelined.
    pub obstacle: Option<Obstacle>,
}

/// An operation that takes a slot.
#[derive(Clone, Copy, Debug)]
pub struct Issue {
    /// From the start of its region or lap.
    pub cycle: u32,
    /// The address of an instruction that runs as often. It is another if the operation is predicated.
    pub runs_with: u64,
}

#[derive(Clone, Copy, Default)]
struct Cost {
    cycles: u32,
    issue: Option<Issue>,
    /// Extra cycles when a branch is not taken, and when it is.
    ways: [u32; 2],
}

/// What a stretch of code costs on a VLIW machine.
pub struct Schedule {
    addresses: Vec<u64>,
    insns: Vec<Insn>,
    roles: Vec<Role>,
    costs: Vec<Cost>,
    branches: Branches,
    pub loops: Vec<ScheduledLoop>,
}

impl Machine {
    /// Schedules a function's instructions, given by rising address. `None` unless this is a VLIW machine.
    pub fn schedule(&self, code: impl IntoIterator<Item = (u64, Insn)>) -> Option<Schedule> {
        let target = Target { machine: self, vliw: self.vliw.as_ref()? };
        let (addresses, insns): (Vec<_>, Vec<_>) = code.into_iter().unzip();
        let flow = Flow::new(target, &addresses, &insns);
        let mut scheduler = Scheduler::new(&flow, target);
        let found = loops::find(&flow, target);
        found.iter().for_each(|found| scheduler.count_in_hardware(found));
        let loops = found.iter().filter(|found| found.is_innermost).map(|found| scheduler.inner_loop(found)).collect();
        for region in 0..scheduler.regions.len() {
            scheduler.straight(region);
        }
        let Scheduler { roles, costs, .. } = scheduler;
        Some(Schedule { addresses, insns, roles, costs, branches: self.pipeline.branches, loops })
    }
}

impl Schedule {
    /// The plan of the straight-line `insns` at `address`, and whether the core still has the transfer that ends them.
    /// `None` if they are not what was scheduled.
    pub fn plan(&self, address: u64, insns: &[Insn]) -> Option<(Plan, bool)> {
        let first = self.addresses.binary_search(&address).ok()?;
        let (range, last) = (first..first + insns.len(), first + insns.len().checked_sub(1)?);
        if self.insns.get(range.clone())? != insns {
            return None;
        }
        let transfers = matches!(self.roles[last], Role::Plain | Role::Fused(_));
        let control = if transfers { self.insns[last].op().control } else { Control::None };
        let Branches { mispredict, wrongly_taken, indirect_mispredict, target_miss, taken, .. } = self.branches;
        let (cycles, mispredict_penalty, target_miss_penalty) = match control {
            Control::None => (0, 0, 0),
            Control::Branch | Control::Jump | Control::Call => (taken, mispredict, target_miss),
            Control::IndirectJump | Control::IndirectCall | Control::Return => (taken, indirect_mispredict, 0),
            Control::Trap => (taken, 0, 0),
        };
        let [falling, jumping] = self.costs[last].ways;
        let falling_penalty = if control == Control::Branch { wrongly_taken } else { mispredict_penalty };
        let plan = Plan {
            cycles: self.costs[range].iter().map(|cost| cost.cycles).collect(),
            variable: Vec::new(),
            taken: Edge { cycles: cycles + jumping, mispredict_penalty, target_miss_penalty, ..Edge::default() },
            not_taken: Edge { cycles: falling, mispredict_penalty: falling_penalty, ..Edge::default() },
        };
        Some((plan, transfers))
    }

    /// What has become of the instruction at `address`.
    pub fn role(&self, address: u64) -> Option<(Role, Option<Issue>)> {
        self.addresses.binary_search(&address).ok().map(|at| (self.roles[at], self.costs[at].issue))
    }

    pub fn issues(&self) -> impl Iterator<Item = Issue> {
        self.costs.iter().filter_map(|cost| cost.issue)
    }
}

struct Scheduler<'a> {
    flow: &'a Flow<'a>,
    target: Target<'a>,
    /// A region is emptied once it is scheduled.
    regions: Vec<Vec<Piece>>,
    /// By block.
    region_of: Vec<usize>,
    roles: Vec<Role>,
    costs: Vec<Cost>,
}

impl<'a> Scheduler<'a> {
    fn new(flow: &'a Flow<'a>, target: Target<'a>) -> Self {
        let (regions, mut region_of) = (regions::find(flow, target), vec![0; flow.blocks.len()]);
        for (index, region) in regions.iter().enumerate() {
            region.iter().for_each(|piece| region_of[piece.block] = index);
        }
        let (roles, costs) = (vec![Role::Plain; flow.ops.len()], vec![Cost::default(); flow.ops.len()]);
        Self { flow, target, regions, region_of, roles, costs }
    }

    /// A loop is left as often as it is entered, so its way out pays for starting it.
    fn charge_start(&mut self, found: &Loop, cycles: u32) {
        if let Ok(counted) = &found.counted {
            self.costs[self.flow.blocks[counted.exit].last()].ways[usize::from(counted.exits_taken)] += cycles;
        }
    }

    fn count_in_hardware(&mut self, found: &Loop) {
        let (Ok(counted), true) = (&found.counted, found.is_hardware) else { return };
        let jumps = found.latches.iter().filter(|&&latch| self.flow.control(latch) == Control::Jump);
        for &block in jumps.chain([&counted.exit]) {
            self.roles[self.flow.blocks[block].last()] = Role::LoopEnd;
        }
        counted.counters.iter().for_each(|&at| self.roles[at] = Role::Counter);
        self.charge_start(found, self.target.vliw.loop_setup);
    }

    fn record(&mut self, graph: &Graph, placement: &Placement) {
        for (node, &cycle) in graph.nodes.iter().zip(&placement.times) {
            let Some(at) = node.at else { continue };
            let issue = Issue { cycle, runs_with: self.flow.addresses[node.payer] };
            (self.roles[at], self.costs[at].issue) = (node.role, node.takes_slot().then_some(issue));
        }
        graph.charges(placement).into_iter().for_each(|(at, cycles)| self.costs[at].cycles += cycles);
    }

    fn straight(&mut self, region: usize) {
        let pieces = std::mem::take(&mut self.regions[region]);
        let is_gone = |piece: &Piece| {
            let block = &self.flow.blocks[piece.block];
            self.flow.control(piece.block) == Control::Jump && self.roles[block.range.start] == Role::LoopEnd
        };
        if !pieces.iter().all(is_gone) {
            let graph = Graph::new(self.flow, self.target, &pieces, &self.roles, false);
            self.record(&graph, &graph.list_schedule());
        }
    }

    /// The pieces of a loop that has no branch but its exit, turned so that this comes last, and how many of them the
    /// first lap skips.
    fn lap(&self, found: &Loop) -> Option<(Vec<Piece>, usize)> {
        let mut regions: Vec<usize> = found.blocks.iter().map(|&block| self.region_of[block]).collect();
        regions.sort_unstable();
        regions.dedup();
        let (head, tail) = match regions[..] {
            [head] => (&self.regions[head], &[][..]),
            [head, tail] => (&self.regions[head], &self.regions[tail][..]),
            _ => return None,
        };
        let exit = head.last()?;
        let branches = |piece: &Piece| !piece.is_joined && self.flow.control(piece.block) == Control::Branch;
        let pieces = [tail, head].concat();
        let is_one_path = (tail.is_empty() || branches(exit)) && !tail.iter().any(branches);
        let is_whole = pieces.len() == found.blocks.len() && head[0].block == found.blocks[0];
        let is_plain = pieces.iter().all(|piece| self.flow.is_plain(piece.block));
        (is_one_path && is_whole && is_plain).then_some((pieces, tail.len()))
    }

    fn inner_loop(&mut self, found: &Loop) -> ScheduledLoop {
        let (flow, vliw) = (self.flow, self.target.vliw);
        let instructions = |block: usize| flow.blocks[block].range.clone();
        let closing = found.counted.as_ref().map_or(found.latches[0], |counted| counted.exit);
        let mut scheduled = ScheduledLoop {
            addresses: found
                .blocks
                .iter()
                .flat_map(|&block| instructions(block))
                .map(|at| flow.addresses[at])
                .collect(),
            closing: flow.addresses[flow.blocks[closing].last()],
            is_hardware: found.is_hardware,
            lap: None,
            overhead: if found.is_hardware { vliw.loop_setup } else { 0 },
            bound: None,
            obstacle: found.counted.as_ref().err().copied(),
        };
        let Some((mut pieces, skipped)) = self.lap(found) else {
            let has_barrier = found.blocks.iter().any(|&block| flow.blocks[block].is_barrier);
            scheduled.obstacle.get_or_insert(if has_barrier { Obstacle::Barrier } else { Obstacle::Branches });
            return scheduled;
        };
        for piece in &mut pieces[..skipped] {
            let last = flow.blocks[piece.block].last();
            if !piece.is_joined && self.roles[last] == Role::Plain && flow.control(piece.block) == Control::Jump {
                // Once turned, the loop needs no jump, but its branch is taken in place of it.
                self.costs[last].ways[1] += self.target.machine.pipeline.branches.taken;
                piece.is_joined = true;
            }
        }

        let mut graph = Graph::new(flow, self.target, &pieces, &self.roles, false);
        let mut placement = graph.list_schedule();
        let (resources, bound) = graph.resource_bound();
        scheduled.bound =
            (placement.cycles() == resources).then_some(bound).or(placement.is_cramped.then_some(Bound::Registers));
        scheduled.obstacle = scheduled.obstacle.or((!vliw.software_pipelining).then_some(Obstacle::SwitchedOff));
        let mut start = 0;
        if scheduled.obstacle.is_none() {
            let lap = Graph::new(flow, self.target, &pieces, &self.roles, true);
            match lap.modulo_schedule(placement.cycles()) {
                Some((overlapped, bound)) => {
                    start = overlapped.length.saturating_sub(overlapped.period.unwrap_or(0));
                    (graph, placement, scheduled.bound) = (lap, overlapped, Some(bound));
                }
                None => {
                    scheduled.obstacle = Some(Obstacle::NoGain);
                    scheduled.bound.get_or_insert(Bound::Recurrence);
                }
            }
        }
        self.record(&graph, &placement);
        let skipped = pieces[..skipped].iter().flat_map(|piece| instructions(piece.block));
        self.charge_start(found, start + skipped.map(|at| self.costs[at].cycles).sum::<u32>());
        found.blocks.iter().for_each(|&block| self.regions[self.region_of[block]].clear());
        let operations = graph.nodes.iter().filter(|node| node.takes_slot()).count() as u32;
        ScheduledLoop { lap: Some((operations, placement.cycles())), overhead: scheduled.overhead + start, ..scheduled }
    }
}
