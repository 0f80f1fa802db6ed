//! Finds each original instruction in the rewritten code, in its slot or in a trampoline.

use std::collections::{BTreeMap, BTreeSet};

use crate::instruction::{CONTROL_BITS, Instruction};
use crate::liveness::Liveness;
use crate::place::Places;
use crate::preserved::{Outcome, Trampoline};
use crate::program::{Program, Section};
use crate::{Fault, Kind, Verdict};

/// Where relative targets are encoded.
const TARGET_BITS: u128 = ((1 << 66) - 1) << 16;
/// Where a relocation puts half of an address.
const IMMEDIATE_BITS: u128 = 0xffff_ffff << 32;

/// What became of one section.
#[derive(Default)]
pub struct Change {
    pub name: String,
    /// The old and the new offset of each displaced instruction.
    pub moved: BTreeMap<u32, u32>,
    /// Each displaced call and the slot that it returns to, as indices in the rewritten program.
    pub returns: Vec<(usize, usize)>,
    /// How far handlers reach below the stack pointer.
    pub stack_bytes: u32,
}

pub fn compare(
    original: &Program,
    liveness: &Liveness,
    rewritten: &Program,
    may_overwrite: bool,
    verdict: &mut Verdict,
) -> Vec<Change> {
    let mut changes = Vec::new();
    for before in &original.sections {
        let name = &before.tables.name;
        match rewritten.section_named(name).filter(|after| after.code.len() >= before.code.len()) {
            Some(after) => {
                changes.push(Pair { original, liveness, rewritten, before, after, may_overwrite }.compare(verdict));
            }
            None => {
                verdict.faults.push(original.fault(Kind::Order, before.code.start, "is missing or cut short".into()))
            }
        }
    }
    changes
}

struct Pair<'a> {
    original: &'a Program,
    liveness: &'a Liveness,
    rewritten: &'a Program,
    before: &'a Section,
    after: &'a Section,
    may_overwrite: bool,
}

impl Pair<'_> {
    fn compare(&self, verdict: &mut Verdict) -> Change {
        let slots = || self.before.code.clone().zip(self.after.code.clone());
        let entries: BTreeMap<usize, usize> = slots().filter_map(|(_, slot)| Some((self.entry(slot)?, slot))).collect();
        let mut change = Change { name: self.before.tables.name.clone(), ..Change::default() };
        for (old, slot) in slots() {
            let found = match self.entry(slot) {
                Some(entry) => self.find_in_trampoline(old, slot, entry, &entries, &mut change, &mut verdict.faults),
                None => Some(slot).filter(|&slot| self.is_same(old, slot)),
            };
            let Some(new) = found else {
                let sentence = format!("\"{}\" is neither here nor in a trampoline", self.original.code[old].text);
                verdict.faults.push(self.rewritten.fault(Kind::Order, slot, sentence));
                continue;
            };
            if let Some((kind, loss)) = weakening(&self.original.code[old], &self.rewritten.code[new]) {
                verdict.faults.push(self.rewritten.fault(
                    kind,
                    new,
                    format!("\"{}\" {loss}", self.original.code[old].text),
                ));
            }
            if new != slot {
                verdict.displaced += 1;
                change.moved.insert(self.original.code[old].address, self.rewritten.code[new].address);
            } else if !entries.is_empty() && self.original.is_reachable[old] {
                verdict.in_place += 1;
            }
        }
        change
    }

    /// Where the appended code begins.
    fn appendix(&self) -> usize {
        self.after.code.start + self.before.code.len()
    }

    /// The trampoline that all threads enter from a slot.
    fn entry(&self, slot: usize) -> Option<usize> {
        let is_jump = self.rewritten.code[slot].mnemonic() == "BRA" && !self.rewritten.code[slot].may_continue();
        self.rewritten.successors[slot].first().copied().filter(|&target| is_jump && target >= self.appendix())
    }

    /// The text can hide bits, so both are compared.
    fn is_same(&self, old: usize, new: usize) -> bool {
        let (old, new) = (&self.original.code[old], &self.rewritten.code[new]);
        let differs_in = |ignored: u128| (old.bits ^ new.bits) & !(CONTROL_BITS | ignored) != 0;
        if old.text.contains("`(0x") {
            return !differs_in(TARGET_BITS) && old.text == new.text;
        }
        let relocation = || self.before.tables.relocations.iter().find(|entry| entry.offset == old.address);
        !differs_in(0) || !differs_in(IMMEDIATE_BITS) && relocation().is_some_and(|entry| !entry.is_to_function)
    }

    fn find_in_trampoline(
        &self,
        old: usize,
        slot: usize,
        entry: usize,
        entries: &BTreeMap<usize, usize>,
        change: &mut Change,
        faults: &mut Vec<Fault>,
    ) -> Option<usize> {
        let slot_of = |index: usize| if index < self.appendix() { Some(index) } else { entries.get(&index).copied() };
        let (mut body, mut work) = (BTreeSet::new(), vec![entry]);
        while let Some(index) = work.pop() {
            if body.insert(index) {
                work.extend(self.rewritten.successors[index].iter().filter(|&&next| slot_of(next).is_none()));
            }
        }
        let live = &self.liveness.before;
        let instruction = &self.original.code[old];
        let operands = instruction.places_read() | instruction.places_written();
        let attempt = |displaced| {
            let trampoline = Trampoline {
                program: self.rewritten,
                entry,
                displaced,
                slot,
                slot_of: &slot_of,
                live_before: live[old],
                live_after: live.get(old + 1).copied().unwrap_or_default(),
                writable: if self.may_overwrite { operands } else { Places::default() },
            };
            (displaced, trampoline.check())
        };
        // A handler may hold a twin of the instruction. Whichever makes the trampoline right is the one.
        let badness = |(new, outcome): &(usize, Outcome)| {
            let twin = &self.rewritten.code[*new];
            let is_listed = self.after.tables.attributes.iter().any(|(_, words)| words.contains(&twin.address));
            let is_misplaced = outcome.faults.iter().any(|fault| fault.kind == Kind::Order);
            (is_misplaced, outcome.faults.len(), weakening(instruction, twin).is_some(), !is_listed)
        };
        let (new, outcome) = body.into_iter().filter(|&new| self.is_same(old, new)).map(attempt).min_by_key(badness)?;
        faults.extend(outcome.faults);
        change.stack_bytes = change.stack_bytes.max(outcome.stack_bytes);
        if instruction.opcode() == "CALL" {
            change.returns.push((new, slot + 1));
        }
        Some(new)
    }
}

/// The assembler's schedule also covers what the checker does not model, so none of it may be given up.
fn weakening(old: &Instruction, new: &Instruction) -> Option<(Kind, &'static str)> {
    let (old, new) = (old.control, new.control);
    let is_lost = |old: Option<u8>, new| old.is_some() && old != new;
    if old.waits & !new.waits != 0 || is_lost(old.written, new.written) || is_lost(old.read, new.read) {
        Some((Kind::Scoreboard, "has lost a wait or a scoreboard"))
    } else if new.stall < old.stall {
        Some((Kind::Stall, "has lost stall cycles"))
    } else {
        (new.reuse & !old.reuse != 0).then_some((Kind::Reuse, "has gained a reuse flag"))
    }
}
