//! Gives each operation a cycle: list scheduling, and modulo scheduling for laps that overlap.

use std::cmp::Reverse;

use super::Bound;
use super::dependences::Dependence;
use super::graph::Graph;
use super::packets::{Packets, occupancy, units_of};

/// How many periods are tried from the least, and how often each.
const PERIODS: u32 = 16;
const ATTEMPTS: usize = 6;
/// A longest path that has not settled after this many laps is taken never to.
const PASSES: usize = 12;

pub struct Placement {
    /// By node.
    pub times: Vec<u32>,
    /// The cycles between laps, if they overlap.
    pub period: Option<u32>,
    /// From the first packet until the results are there.
    pub length: u32,
    /// Cycles added for values that find no register.
    pub spills: u32,
    /// Registers were short for the best order.
    pub is_cramped: bool,
}

impl Placement {
    /// Of one run of the region, or one more lap.
    pub fn cycles(&self) -> u32 {
        self.period.unwrap_or(self.length) + self.spills
    }
}

/// Dependences, with an index by the node that waits.
struct Order {
    dependences: Vec<Dependence>,
    starts: Vec<usize>,
}

impl Order {
    fn new(nodes: usize, mut dependences: Vec<Dependence>) -> Self {
        dependences.sort_by_key(|dependence| dependence.to);
        let starts = (0..=nodes).map(|node| dependences.partition_point(|dependence| dependence.to < node)).collect();
        Self { dependences, starts }
    }

    fn before(&self, node: usize) -> &[Dependence] {
        &self.dependences[self.starts[node]..self.starts[node + 1]]
    }

    /// The longest path to each node, or from it if `backwards`. `None` if a cycle takes longer than `period` a lap.
    fn paths(&self, period: u32, backwards: bool) -> Option<Vec<u32>> {
        let mut lengths = vec![0; self.starts.len() - 1];
        for _ in 0..PASSES {
            let mut has_settled = true;
            let mut follow = |dependence: &Dependence| {
                let (from, to) =
                    if backwards { (dependence.to, dependence.from) } else { (dependence.from, dependence.to) };
                let length = dependence.after(lengths[from], period);
                has_settled &= length <= lengths[to];
                lengths[to] = length.max(lengths[to]);
            };
            match backwards {
                true => self.dependences.iter().rev().for_each(&mut follow),
                false => self.dependences.iter().for_each(&mut follow),
            }
            if has_settled {
                return Some(lengths);
            }
        }
        None
    }
}

impl Dependence {
    /// The earliest time of its second node within that one's own lap.
    fn after(&self, time: u32, period: u32) -> u32 {
        (time + self.latency).saturating_sub(self.laps * period)
    }
}

impl Graph<'_> {
    /// Schedules code that runs once. While registers are short, operations may move less and less far.
    pub fn list_schedule(&self) -> Placement {
        let (dependences, timed) = (self.dependences(), self.timed().collect::<Vec<_>>());
        let within = |reach: usize| {
            let leashes =
                timed.iter().zip(timed.iter().skip(reach)).map(|(&from, &to)| Dependence::order(from, to, 0, 0));
            let order = Order::new(self.nodes.len(), dependences.iter().copied().chain(leashes).collect());
            self.place(&order, None, &vec![0; self.nodes.len()]).expect("straight code always has room later")
        };
        let (mut best, mut reach) = (within(timed.len()), timed.len());
        let is_cramped = best.spills > 0;
        while best.spills > 0 && reach > 1 {
            reach /= 2;
            best = std::cmp::min_by_key(best, within(reach), Placement::cycles);
        }
        Placement { is_cramped, ..best }
    }

    /// The least cycles a lap that slots and units allow.
    pub fn resource_bound(&self) -> (u32, Bound) {
        let (vliw, units) = (self.target.vliw, &self.target.machine.pipeline.units);
        let timings = || self.nodes.iter().filter(|node| node.takes_slot()).map(|node| &node.timing);
        let mut bound = ((timings().count() as u32).div_ceil(vliw.slots).max(1), Bound::Slots);
        for (unit, (name, slots)) in vliw.units.iter().enumerate() {
            let work: u32 = timings().filter(|timing| units_of(timing).any(|it| it == unit)).map(occupancy).sum();
            let confined = timings().filter(|timing| vliw.slots_with(timing.units) & !slots == 0).count() as u32;
            let cycles = work.div_ceil(units[unit].count).max(confined.div_ceil(slots.count_ones().max(1)));
            if work > 0 && cycles > bound.0 {
                bound = (cycles, Bound::Unit(name.clone()));
            }
        }
        bound
    }

    /// Overlaps the laps of a loop, if that makes one take fewer cycles than `limit`.
    pub fn modulo_schedule(&self, mut limit: u32) -> Option<(Placement, Bound)> {
        let order = Order::new(self.nodes.len(), self.dependences());
        let (resources, mut bound) = self.resource_bound();
        let periods: Vec<u32> = (resources..limit).collect();
        let too_short = periods.partition_point(|&period| order.paths(period, false).is_none());
        if too_short > 0 {
            bound = Bound::Recurrence;
        }
        let mut best = None;
        for &period in periods[too_short..].iter().take(PERIODS as usize) {
            if period >= limit {
                break;
            }
            let Some(placement) = self.overlap(&order, period) else { continue };
            if placement.spills > 0 {
                bound = Bound::Registers;
            }
            if placement.cycles() < limit {
                limit = placement.cycles();
                best = Some(placement);
            }
        }
        best.map(|best| (best, bound))
    }

    /// An operation that comes too early for the lap before is held back, and all is placed again.
    fn overlap(&self, order: &Order, period: u32) -> Option<Placement> {
        let mut earliest = order.paths(period, false)?;
        for _ in 0..ATTEMPTS {
            let placement = self.place(order, Some(period), &earliest)?;
            let mut is_valid = true;
            for dependence in &order.dependences {
                let ready = dependence.after(placement.times[dependence.from], period);
                if ready > placement.times[dependence.to] {
                    (is_valid, earliest[dependence.to]) = (false, ready.max(earliest[dependence.to]));
                }
            }
            if is_valid {
                return Some(placement);
            }
        }
        None
    }

    /// Puts each operation in the first packet with room, beginning with those that the most waits for.
    fn place(&self, order: &Order, period: Option<u32>, earliest: &[u32]) -> Option<Placement> {
        let heights = order.paths(period.unwrap_or(0), true)?;
        let mut queue: Vec<usize> = self.timed().collect();
        queue.sort_by_key(|&node| (Some(node) == self.ending, Reverse(heights[node])));
        let (mut packets, mut times) = (Packets::new(self.target, period), vec![0; self.nodes.len()]);
        let mut length = 1;
        for index in queue {
            let node = &self.nodes[index];
            let operands = order.before(index).iter().filter(|it| it.laps == 0).map(|it| times[it.from] + it.latency);
            let ready = operands.fold(if Some(index) == self.ending { length - 1 } else { earliest[index] }, u32::max);
            let mut cycles = ready..period.map_or(u32::MAX, |period| ready + period);
            times[index] = cycles.find(|&cycle| !node.takes_slot() || packets.add(cycle, &node.timing))?;
            length = length.max(times[index] + self.duration(index));
        }
        let mut placement = Placement { times, period, length, spills: 0, is_cramped: false };
        if self.spills(&order.dependences, &placement) > 0 {
            self.sink(&order.dependences, &mut packets, &mut placement);
            placement.spills = self.spills(&order.dependences, &placement);
        }
        Some(placement)
    }

    /// How long after a node's issue its region can end.
    fn duration(&self, node: usize) -> u32 {
        let node = &self.nodes[node];
        if node.is_live_out || node.timing.blocking { node.timing.latency } else { node.takes_slot().into() }
    }

    /// Frees registers by delaying, as far as their users allow, the operations that need no more than they give.
    fn sink(&self, dependences: &[Dependence], packets: &mut Packets, placement: &mut Placement) {
        let (times, period) = (&mut placement.times, placement.period.unwrap_or(0));
        let mut queue: Vec<usize> = self.timed().filter(|&node| self.nodes[node].takes_slot()).collect();
        queue.sort_by_key(|&node| Reverse((times[node], node)));
        for index in queue {
            let node = &self.nodes[index];
            if node.dest.is_none() || node.values().filter_map(|value| self.producer(value)).count() > 1 {
                continue;
            }
            let users = dependences.iter().filter(|it| it.from == index && it.to != index);
            let deadlines = users.map(|it| (times[it.to] + it.laps * period).saturating_sub(it.latency));
            let latest = deadlines.fold(placement.length - self.duration(index), u32::min).max(times[index]);
            packets.remove(times[index], &node.timing);
            let mut cycles = (times[index]..=latest).rev();
            times[index] = cycles.find(|&cycle| packets.add(cycle, &node.timing)).expect("its old place is free");
        }
    }
}
