//! A function of machine code, as handlers and reports see it.

use rustc_hash::FxHashMap;
use whyslow_sass::{self as sass, AccessKind, Function, Kernel, Place};

use super::inputs;
use crate::placement::{Details, Hidden};
use crate::site::{Classes, Code, Frame, Instruction, Register, Space};

pub(super) fn describe(kernel: &Kernel, function: &Function) -> (Code, Vec<Details>) {
    let range = function.instructions.clone();
    let start = Some(kernel.instructions[range.start].address);
    let mut code = Code { name: function.name.clone(), first_id: function.first_id, start, ..Code::default() };
    let (mut frames, mut details) = (FxHashMap::default(), Vec::new());
    for (instruction, place) in kernel.instructions[range.clone()].iter().zip(&kernel.places[range]) {
        let frame = frame(&mut code, &mut frames, place);
        let access = instruction.access().ok().flatten();
        code.instructions.push(Instruction {
            text: format!("{:04x}  {}", instruction.address, instruction.text),
            frame,
            uncounted: None,
            opcode: instruction.opcode.to_lowercase(),
            classes: classes(instruction, access.as_ref().map(|access| access.kind)),
            space: access.as_ref().map_or(Space::None, |access| space(access.space)),
            width: access.as_ref().map_or(0, |access| access.width),
            is_guarded: !instruction.conditions.is_empty(),
        });
        let traffic = instruction.traits.unseen.or(instruction.access().err()).map(Hidden::Traffic);
        let is_unread = instruction.results().next().is_some() && !instruction.has_readable_results();
        let registers = is_unread.then_some(Hidden::Registers("results that arrive at an unknown time"));
        details.push(Details {
            operands: instruction.operands().map(register).collect(),
            results: instruction.results().filter(|_| !is_unread).map(register).collect(),
            ends_thread: instruction.traits.is_exit,
            begins_block: place.begins_block,
            hidden: traffic
                .into_iter()
                .chain(registers)
                .chain(place.unseen_callee.clone().map(Hidden::Callee))
                .collect(),
            ..inputs::details(instruction)
        });
    }
    (code, details)
}

fn register(register: sass::Register) -> Register {
    Register { name: register.to_string(), bits: if register.file.is_predicate() { 1 } else { 32 } }
}

/// The innermost.
fn frame(code: &mut Code, known: &mut FxHashMap<Frame, usize>, place: &Place) -> usize {
    let nowhere = [sass::Position::default()];
    let positions = if place.positions.is_empty() { &nowhere[..] } else { &place.positions };
    let innermost = positions.iter().fold(None, |host, position| {
        let function = if host.is_some() { &position.function } else { &code.name };
        let frame = Frame { host, function: function.clone(), file: position.file.clone(), line: position.line };
        Some(*known.entry(frame.clone()).or_insert_with(|| {
            code.frames.push(frame);
            code.frames.len() - 1
        }))
    });
    innermost.unwrap_or(0)
}

fn space(space: sass::Space) -> Space {
    match space {
        sass::Space::Global => Space::Global,
        sass::Space::Shared => Space::Shared,
        sass::Space::Local => Space::Local,
        sass::Space::Constant => Space::Constant,
        sass::Space::Generic => Space::Generic,
    }
}

fn classes(instruction: &sass::Instruction, access: Option<AccessKind>) -> Classes {
    let traits = instruction.traits;
    let can_part = traits.is_indirect || !instruction.conditions.is_empty() && !traits.is_of_warp;
    let all = [
        (access.is_some(), Classes::MEMORY),
        (access == Some(AccessKind::Load), Classes::LOAD),
        (access == Some(AccessKind::Store), Classes::STORE),
        (access == Some(AccessKind::Atomic), Classes::ATOMIC),
        (traits.is_control, Classes::CONTROL),
        (traits.is_control && !traits.is_call && can_part, Classes::BRANCH),
        (traits.is_indirect, Classes::INDIRECT),
        (traits.is_call, Classes::CALL),
        (traits.is_barrier, Classes::BARRIER),
        (traits.is_of_warp, Classes::WARP),
        (traits.is_floating, Classes::FLOATING),
        (traits.is_tensor, Classes::TENSOR),
        (traits.is_texture, Classes::TEXTURE),
        (traits.is_copy, Classes::COPY),
        (instruction.operands().next().is_some(), Classes::READS),
        (instruction.results().next().is_some(), Classes::WRITES),
    ];
    Classes(all.into_iter().filter(|&(holds, _)| holds).fold(0, |all, (_, class)| all | class))
}
