//! Keeps a handler's threads together where that is possible, and tells whether it is.
//!
//! When threads part, the warp may go on with others that had parted earlier. Those share its uniform registers, so such a
//! handler costs far more.

use super::markers::Marker;
use super::{blank, graph, replace};
use crate::flow::liveness;
use crate::listing::Instruction;
use crate::registers::{File, Registers};
use crate::word::BYTES;

const MOST_PREDICATED: usize = 12;

/// Adds a last instruction, and makes every exit and return lead there.
pub(super) fn end_in_one_place(code: &mut Vec<Instruction>) {
    let Some(last) = code.last() else { return };
    let (opcodes, fields) = (&last.word.architecture.opcodes, &last.word.architecture.fields);
    let mut end = Instruction { address: last.address + BYTES, ..last.clone() };
    blank(&mut end);
    for instruction in code.iter_mut().filter(|it| it.is(&opcodes.exits) || it.is(&opcodes.returns)) {
        if instruction.address + BYTES == end.address {
            blank(instruction);
            continue;
        }
        let second = instruction.word.get(fields.condition);
        replace(instruction, "jump", "BRA");
        instruction.word.set(fields.condition, second);
        instruction.targets.push(end.address);
    }
    code.push(end);
}

/// Gives the few instructions that a branch skips the opposite guard.
pub(super) fn predicate_short_branches(code: &mut [Instruction]) {
    let live = liveness(code, &graph(code));
    for index in 0..code.len() {
        let (branch, architecture) = (&code[index], code[index].word.architecture);
        let (&[condition], &[target], "BRA") = (&branch.conditions[..], &branch.targets[..], &*branch.opcode) else {
            continue;
        };
        let end = (target / BYTES) as usize;
        let is_uniform = |it: &Instruction| it.writes.iter().any(|register| register.file.is_uniform());
        let can_be_guarded = |it: &Instruction| {
            let is_plain = !it.traits.is_control && !it.traits.is_of_warp && !it.is(&architecture.opcodes.regroups);
            // A uniform instruction takes no such guard, but may as well run if nothing needs the old value.
            let is_harmless = !is_uniform(it) || !it.writes.meets(live[end].before);
            is_plain
                && it.targets.is_empty()
                && !it.is_conditional()
                && !it.is_labelled
                && !it.writes.has(condition.register)
                && is_harmless
        };
        let is_short = (index + 1..=index + 1 + MOST_PREDICATED).contains(&end) && end < code.len();
        if condition.register.file != File::Predicate || !is_short || !code[index + 1..end].iter().all(can_be_guarded) {
            continue;
        }
        blank(&mut code[index]);
        for skipped in code[index + 1..end].iter_mut().filter(|it| it.opcode != "NOP" && !is_uniform(it)) {
            skipped.word.set(architecture.fields.guard, condition.opposite().encoding());
            skipped.conditions.push(condition.opposite());
            skipped.named.push(condition.register);
            skipped.reads.insert(condition.register);
        }
    }
}

/// Whether any branch depends on what threads can disagree about.
pub(super) fn can_diverge(code: &[Instruction], markers: &[Option<Marker>]) -> bool {
    let is_guard_disputed =
        |it: &Instruction, disputed: &Registers| it.conditions.iter().any(|it| disputed.has(it.register));
    let step = |index: usize, disputed: &mut Registers| {
        let (instruction, opcodes) = (&code[index], &code[index].word.architecture.opcodes);
        let differs = matches!(markers[index], Some(Marker::Input(..)))
            || instruction.is(&opcodes.disagreed)
            || is_guard_disputed(instruction, disputed)
            || instruction.reads.meets(*disputed) && !instruction.is(&opcodes.agreed);
        if differs {
            *disputed |= instruction.writes.iter().filter(|register| !register.file.is_uniform()).collect();
        } else if !instruction.is_conditional() {
            *disputed -= instruction.writes;
        }
    };
    let disputed = graph(code).forwards(step, |all, &other| *all |= other);
    code.iter().zip(disputed).any(|(instruction, disputed)| {
        let opcodes = &instruction.word.architecture.opcodes;
        instruction.traits.is_control && is_guard_disputed(instruction, &disputed)
            || instruction.is(&opcodes.warp_jumps)
            || instruction.is(&opcodes.regroups) && !instruction.is(&opcodes.brackets)
    })
}
