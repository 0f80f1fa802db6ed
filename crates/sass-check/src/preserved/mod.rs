//! Proves that a trampoline runs its instruction exactly once, on the program's values, and leaves the rest as it was.

mod state;

use std::collections::{BTreeMap, BTreeSet};

use crate::place::Places;
use crate::program::Program;
use crate::{Fault, Kind};
use state::State;

/// Indices are in the rewritten program.
pub struct Trampoline<'a> {
    pub program: &'a Program,
    pub entry: usize,
    pub displaced: usize,
    pub slot: usize,
    /// For an instruction outside this trampoline, the slot that it stands for.
    pub slot_of: &'a dyn Fn(usize) -> Option<usize>,
    pub live_before: Places,
    pub live_after: Places,
    /// What the handler may change.
    pub writable: Places,
}

#[derive(Default)]
pub struct Outcome {
    pub faults: BTreeSet<Fault>,
    pub stack_bytes: u32,
}

/// What would show outside the handler's thread, or leave the trampoline for good.
const FORBIDDEN: [(Kind, &[&str]); 2] = [
    (Kind::Order, &["BAR", "BRX", "BRXU", "CALL", "EXIT", "RET"]),
    (Kind::Clobbered, &["ATOMS", "LDGSTS", "STS", "STSM", "SYNCS", "USETMAXREG"]),
];

impl Trampoline<'_> {
    pub fn check(&self) -> Outcome {
        let mut outcome = Outcome::default();
        // Paths that have run the instruction are kept apart from those that have not.
        let mut joins = BTreeMap::from([((self.entry, false), State::new(self.live_before))]);
        let mut work = BTreeSet::from([(self.entry, false)]);
        while let Some(start) = work.pop_first() {
            let (mut index, mut state) = (start.0, joins[&start].clone());
            loop {
                self.step(index, &mut state, &mut outcome);
                let is_straight =
                    !self.program.code[index].may_leave() && self.program.successors[index] == [index + 1];
                if !is_straight || (self.slot_of)(index + 1).is_some() {
                    break;
                }
                index += 1;
            }
            let successors = &self.program.successors[index];
            // Where the displaced instruction branches to is the program's business.
            let own = if index == self.displaced { usize::from(self.program.code[index].may_continue()) } else { 2 };
            for &next in successors.iter().take(own) {
                let key = (next, state.has_run);
                if let Some(slot) = (self.slot_of)(next) {
                    self.leave(index, slot, &state, &mut outcome);
                } else if joins.get_mut(&key).is_none_or(|known| known.merge(&state)) {
                    joins.entry(key).or_insert_with(|| state.clone());
                    work.insert(key);
                }
            }
        }
        outcome
    }

    fn report(&self, kind: Kind, index: usize, problem: &str, outcome: &mut Outcome) {
        let (text, slot) = (&self.program.code[self.displaced].text, self.program.code[self.slot].address);
        let sentence = format!("the trampoline of \"{text}\" from {slot:#x} {problem}");
        outcome.faults.insert(self.program.fault(kind, index, sentence));
    }

    fn require(&self, live: Places, index: usize, state: &State, outcome: &mut Outcome) {
        for place in state.changed().filter(|&place| live.has(place) && !self.writable.has(place)) {
            self.report(Kind::Clobbered, index, &format!("has lost {place}"), outcome);
        }
    }

    fn step(&self, index: usize, state: &mut State, outcome: &mut Outcome) {
        let instruction = &self.program.code[index];
        if index != self.displaced {
            if let Some(&(kind, _)) = FORBIDDEN.iter().find(|(_, opcodes)| opcodes.contains(&instruction.opcode())) {
                self.report(kind, index, &format!("adds \"{}\"", instruction.text), outcome);
            }
            match state.run_handler(instruction) {
                Ok(depth) => outcome.stack_bytes = outcome.stack_bytes.max(depth),
                Err(problem) => self.report(Kind::Stack, index, problem, outcome),
            }
            return;
        }
        if state.has_run {
            self.report(Kind::Order, index, "may run it twice", outcome);
        }
        // What a guard keeps from being written must be right too.
        let operands = instruction.places_read() | instruction.places_written();
        let needed = if instruction.may_leave() { self.live_before } else { self.live_before & operands };
        self.require(needed, index, state, outcome);
        state.run_displaced(instruction);
    }

    fn leave(&self, index: usize, slot: usize, state: &State, outcome: &mut Outcome) {
        if !state.has_run {
            self.report(Kind::Order, index, "may skip it", outcome);
        } else if slot != self.slot + 1 {
            let problem = format!("goes on at {:#x}", self.program.code[slot].address);
            self.report(Kind::Order, index, &problem, outcome);
        }
        self.require(self.live_after, index, state, outcome);
    }
}
