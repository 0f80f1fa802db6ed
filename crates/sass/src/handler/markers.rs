//! The accesses that stand for a handler's inputs and output.

use crate::access::{AccessKind, Space};
use crate::listing::Instruction;
use crate::registers::Register;

/// Far above any stack, and too far apart to be merged into vectors.
const OUTPUT: i32 = 0x7b_0000;
const SPACING: i32 = 0x100;

/// With a constant address, the assembler would take an input to be the same in every thread.
pub(super) const PROLOGUE: &str = ".reg .b32 %marked; mov.u32 %marked, %laneid;";

pub(super) fn input(number: usize, register: &str) -> String {
    format!("ld.local.b32 {register}, [%marked+{}];", OUTPUT + SPACING * (1 + number as i32))
}

pub(super) fn output(register: &str) -> String {
    format!("st.local.b32 [%marked+{OUTPUT}], {register};")
}

#[derive(Clone, Copy)]
pub(super) enum Marker {
    Input(usize, Register),
    Output(Register),
}

impl Marker {
    /// If the instruction is one, it becomes a move.
    pub fn take(instruction: &mut Instruction) -> Result<Option<Marker>, String> {
        let access = instruction.access().ok().flatten();
        let Some(access) = access.filter(|it| it.space == Space::Local && it.offset >= OUTPUT) else { return Ok(None) };
        let data = |position: usize| instruction.operands.get(position).and_then(|it| Register::parse(it));
        let marker = match (access.kind, (access.offset - OUTPUT) / SPACING) {
            _ if access.width != 4 || access.offset % SPACING != 0 => None,
            (AccessKind::Store, 0) => Some(Marker::Output(data(1).unwrap_or(Register::ZERO))),
            (AccessKind::Load, number @ 1..) => data(0).map(|to| Marker::Input(number as usize - 1, to)),
            _ => None,
        };
        let marker = marker.ok_or_else(|| format!("was assembled in an unforeseen way, at `{}`", instruction.text))?;
        super::replace(instruction, "copy", "MOV");
        match marker {
            Marker::Input(_, to) => instruction.writes.insert(to),
            Marker::Output(Register::ZERO) => {}
            Marker::Output(from) => instruction.reads.insert(from),
        }
        Ok(Some(marker))
    }
}
