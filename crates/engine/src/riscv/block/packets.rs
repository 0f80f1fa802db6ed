//! Tells a profile what the schedules of a VLIW machine did: with each instruction, and with each loop.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use whyslow_machine::{Bound, Obstacle, Role, ScheduledLoop};
use whyslow_profile::{Loop, Packets, RunDetails};
use whyslow_stacks::{FunctionId, Stacks};

use super::Blocks;
use crate::assemble::frames;
use crate::costs::{Costs, Executed};
use crate::functions::FunctionMap;

/// The loops that a profile keeps, and those among them that its overview names.
const MAX_LOOPS: usize = 200;
const NAMED_LOOPS: usize = 3;
const NOTABLE_SHARE: f64 = 0.05;

impl Blocks {
    /// What the schedule did with the instruction at `pc`.
    pub fn fate(&self, function: FunctionId, pc: u64) -> Option<String> {
        let (role, issue) = self.schedules.around(function, pc)?.role(pc)?;
        let name = |index: usize| &self.machine.fused[index].name;
        let cycle = format!("cycle {}", issue.map_or(0, |issue| issue.cycle));
        Some(match role {
            Role::Plain => cycle,
            Role::Fused(index) => format!("{cycle}, as {}", name(index)),
            Role::Predicate => format!("{cycle}, as a predicate"),
            Role::Absorbed(index) => format!("part of {}", name(index)),
            Role::PostIncrement => "post-increment".to_owned(),
            Role::Index => "part of an address".to_owned(),
            Role::Copy => "renamed away".to_owned(),
            Role::Skipped => "not needed".to_owned(),
            Role::LoopEnd | Role::Counter => "zero-overhead loop".to_owned(),
        })
    }

    /// Does nothing unless this is a VLIW machine.
    pub fn describe_packets(&self, stacks: &Stacks, functions: &FunctionMap, details: &mut RunDetails) {
        let Some(vliw) = self.machine.vliw.as_ref().filter(|_| !functions.totals_only) else { return };
        let (mut packets, mut loops) = (Packets { slots: vliw.slots, ..Packets::default() }, Vec::new());
        for function in functions.ids() {
            let mut costs = FxHashMap::<u64, Costs>::default();
            for tally in stacks.tallies(function) {
                self.for_each_cost_in(function, &tally, |pc, _, more| *costs.entry(pc).or_default() += *more);
            }
            let cost = |pc: u64| costs.get(&pc).copied().unwrap_or_default();
            packets.cycles += costs.values().map(|cost| cost.cycles).sum::<u64>();
            for schedule in self.schedules.of(function) {
                packets.operations += schedule.issues().map(|issue| cost(issue.runs_with).instructions).sum::<u64>();
                for found in &schedule.loops {
                    let cycles: u64 = found.addresses.iter().map(|&pc| cost(pc).cycles).sum();
                    let laps = cost(found.addresses[0]).instructions;
                    loops.extend((laps > 0).then(|| (function, found.clone(), cycles, laps)));
                }
            }
        }
        // The core also spends cycles asleep, and waiting for accelerators.
        packets.cycles += stacks.charges().map(|(_, _, cycles)| cycles).sum::<u64>();
        loops.sort_by_key(|(_, found, cycles, _)| (Reverse(*cycles), found.closing));
        for (function, found, cycles, laps) in loops.into_iter().take(MAX_LOOPS) {
            packets.loops.push(Loop { cycles, laps, ..described(&found, function, functions) });
        }

        let slots = format!("{}; a compiler schedules this machine, so Top-Down does not apply", packets.usage());
        details.facts.push(("Slots".to_owned(), slots));
        for found in packets.loops.iter().take(NAMED_LOOPS) {
            let (share, label) = (found.cycles as f64 / packets.cycles as f64, format!("Loop at {}", found.place()));
            if share >= NOTABLE_SHARE && details.facts.iter().all(|fact| fact.0 != label) {
                details.facts.push((label, format!("{:.0}% of cycles; {}", 100.0 * share, found.verdict())));
            }
        }
        details.packets = Some(packets);
    }
}

fn described(found: &ScheduledLoop, function: FunctionId, functions: &FunctionMap) -> Loop {
    let address = found.closing.wrapping_sub(functions.module_of(function).map_or(0, |module| module.bias));
    let source = frames(functions, function, found.closing).pop();
    Loop {
        function: functions.function(function).name.clone(),
        line: source.as_ref().map_or(0, |source| source.line),
        file: source.and_then(|source| source.file).as_deref().unwrap_or_default().to_owned(),
        address,
        lap_operations: found.lap.map(|lap| lap.0),
        lap_cycles: found.lap.map(|lap| lap.1),
        start_cycles: found.overhead,
        zero_overhead: found.is_hardware,
        bound: match &found.bound {
            None => String::new(),
            Some(Bound::Slots) => "slots".to_owned(),
            Some(Bound::Unit(name)) => format!("unit {name}"),
            Some(Bound::Recurrence) => "recurrence".to_owned(),
            Some(Bound::Registers) => "registers".to_owned(),
        },
        obstacle: match found.obstacle {
            None => "",
            Some(Obstacle::Call) => "call",
            Some(Obstacle::SeveralExits) => "exits",
            Some(Obstacle::UnknownCount) => "count",
            Some(Obstacle::Barrier) => "barrier",
            Some(Obstacle::Branches) => "branches",
            Some(Obstacle::SwitchedOff) => "off",
            Some(Obstacle::NoGain) => "no gain",
        }
        .to_owned(),
        ..Loop::default()
    }
}
