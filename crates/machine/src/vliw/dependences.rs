//! The order that a region's operations must keep.

use whyslow_isa::Reg;

use super::graph::{Graph, Value};

/// Accesses that meet only after more laps than this hold nothing up.
const MAX_LAPS: u32 = 16;
const STACK: Value = Value::Entry(Reg(2));

/// Node `to`, `laps` later, issues at least `latency` after node `from`. Within a lap, `from` is the earlier node.
#[derive(Clone, Copy)]
pub struct Dependence {
    pub from: usize,
    pub to: usize,
    pub latency: u32,
    pub laps: u32,
    /// A register holds the result of `from` meanwhile.
    pub carries_value: bool,
}

impl Dependence {
    pub fn order(from: usize, to: usize, latency: u32, laps: u32) -> Self {
        Self { from, to, latency, laps, carries_value: false }
    }
}

impl Graph<'_> {
    pub fn dependences(&self) -> Vec<Dependence> {
        let mut all = Vec::new();
        self.through_values(&mut all);
        self.through_memory(&mut all);
        if !self.target.vliw.renaming {
            self.through_registers(&mut all);
        }
        all
    }

    pub fn timed(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].is_timed())
    }

    /// The node that computes `value`, and how many laps ago. What steps by a constant can be had at any time.
    pub fn producer(&self, mut value: Value) -> Option<(usize, u32)> {
        for laps in 0..MAX_LAPS {
            value = match value {
                Value::Result(node) => return self.nodes[node].is_timed().then_some((node, laps)),
                Value::Entry(_) if self.target.vliw.renaming && self.step(value).is_some() => return None,
                Value::Entry(register) if self.is_lap => self.last[usize::from(register.0)],
                _ => return None,
            };
        }
        None
    }

    fn through_values(&self, all: &mut Vec<Dependence>) {
        let forwarded = u32::from(self.target.vliw.forwards_in_packet);
        for to in self.timed() {
            let node = &self.nodes[to];
            for (value, saved) in node.inputs.iter().map(|&it| (it, 0)).chain(node.data.map(|it| (it, forwarded))) {
                all.extend(self.producer(value).map(|(from, laps)| {
                    let latency = self.nodes[from].timing.latency.saturating_sub(saved);
                    Dependence { from, to, latency, laps, carries_value: true }
                }));
            }
            // Arithmetic can run early, into a spare register. Then the choice of a value stands for its predicate.
            let must_wait = node.at.is_none() || node.address.is_some() || node.is_live_out || node.dest.is_none();
            if let Some(guard) = node.guard.filter(|_| must_wait || !self.target.vliw.renaming) {
                let latency = self.nodes[guard].timing.latency - forwarded + u32::from(node.at.is_none());
                all.push(Dependence::order(guard, to, latency, 0));
            }
        }
    }

    fn through_memory(&self, all: &mut Vec<Dependence>) {
        let access = |node: usize| Some((node, self.nodes[node].address?, self.flow.ops[self.nodes[node].at?].memory?));
        let accesses: Vec<_> = self.timed().filter_map(access).collect();
        for &(from, (root, offset), first) in &accesses {
            for &(to, (other_root, other_offset), second) in &accesses {
                if from == to || !(first.writes || second.writes) {
                    continue;
                }
                let meets = |laps: u32| {
                    if root != other_root {
                        return !self.target.vliw.independent_pointers && root != STACK && other_root != STACK;
                    }
                    // A pointer that moves in no known way may come back to the same place.
                    let other_offset = other_offset + self.step(root).unwrap_or(0) * i64::from(laps);
                    offset < other_offset + i64::from(second.bytes) && other_offset < offset + i64::from(first.bytes)
                };
                let latency = if first.writes && second.reads { self.nodes[from].timing.latency } else { 0 };
                let laps = (u32::from(to < from)..=if self.is_lap { MAX_LAPS } else { 0 }).find(|&laps| meets(laps));
                all.extend(laps.map(|laps| Dependence::order(from, to, latency, laps)));
            }
        }
    }

    /// Without renaming, a register is written only after its last value has been written and read.
    fn through_registers(&self, all: &mut Vec<Dependence>) {
        let next_writer = |register: Option<Reg>, start: usize| {
            let mut writers = self.timed().filter(|&node| register.is_some() && self.nodes[node].dest == register);
            let in_next_lap = writers.clone().next().filter(|_| self.is_lap).map(|node| (node, 1));
            writers.find(|&node| node >= start).map(|node| (node, 0)).or(in_next_lap)
        };
        for from in self.timed() {
            let node = &self.nodes[from];
            let rewritten = next_writer(node.dest, from + 1);
            all.extend(rewritten.map(|(to, laps)| Dependence::order(from, to, node.timing.latency, laps)));
            for register in node.at.into_iter().flat_map(|at| self.flow.ops[at].inputs()) {
                let overwritten = next_writer(Some(register), from).filter(|&(to, _)| to != from);
                all.extend(overwritten.map(|(to, laps)| Dependence::order(from, to, 0, laps)));
            }
        }
    }
}
