//! Prefetches for loops that gather through an array of indices, as in `a[b[i]]`.
//!
//! Natively their misses overlap. Here the miss routine lies between each and the next, and would expose them all. So a
//! probe that misses prefetches, for the host alone, what an index further on leads to.

use iced_x86::Code::{self, *};
use iced_x86::{Instruction, InstructionInfoFactory, MemoryOperand, OpKind, Register};

use super::context::{SPARE, is_stolen};
use crate::x64::{Assembler, at, indexed, resized};
use crate::x86::probes::{self, Address};

/// One distance suits short rows of indices, and the other long ones.
const ELEMENTS_AHEAD: [i64; 2] = [2, 12];
/// Set in any address that is far enough into its page for the element just read to lie there too.
const PAST_PAGE_START: i32 = 0xf80;

/// Where an index came from.
#[derive(Clone, Copy)]
pub struct IndexSource {
    load: Code,
    bytes: i32,
    /// In terms of the registers as they are now.
    element: MemoryOperand,
}

impl IndexSource {
    /// Finds the load, among the instructions `before`, that gave `index` its value.
    pub fn of(index: Register, before: &[Instruction], factory: &mut InstructionInfoFactory) -> Option<Self> {
        let mut changes = |insn: &Instruction, register: Register| {
            let mut used = factory.info(insn).used_registers().iter();
            used.any(|used| probes::writes(used.access()) && used.register().full_register() == register)
        };
        let position = index.is_gpr64().then(|| before.iter().rposition(|insn| changes(insn, index)))??;
        let (insn, Address { segment, base, index, scale, displacement }) =
            (&before[position], Address::of(&before[position]));
        let is_load =
            matches!(insn.code(), Mov_r32_rm32 | Mov_r64_rm64 | Movsxd_r64_rm32) && insn.op1_kind() == OpKind::Memory;
        if !is_load || segment != Register::None || !base.is_gpr64() || is_stolen(base) || is_stolen(index) {
            return None;
        }
        let mut offset = displacement as i64;
        for later in &before[position..] {
            for (part, weight) in [(base, 1), (index, i64::from(scale))] {
                match probes::step(later) {
                    Some((register, amount)) if register == part => offset -= amount * weight,
                    _ if changes(later, part) => return None,
                    _ => {}
                }
            }
        }
        let bytes = insn.memory_size().size() as i32;
        // It leaves room for the distances.
        let offset = i32::try_from(2 * offset).ok()? / 2;
        Some(Self { load: insn.code(), bytes, element: indexed(base, index, scale, offset) })
    }

    /// `access` is the operand that uses the index. It clobbers [`SPARE`] and the flags.
    pub fn prefetch(&self, asm: &mut Assembler, access: MemoryOperand) {
        for ahead in ELEMENTS_AHEAD {
            let displacement = self.element.displacement + ahead * i64::from(self.bytes);
            asm.op2(Lea_r64_m, SPARE, MemoryOperand { displacement, displ_size: 1, ..self.element });
            asm.op2(And_rm64_imm8, SPARE, -self.bytes);
            // The next page may not be mapped.
            asm.op2(Test_rm32_imm32, resized(SPARE, 4), PAST_PAGE_START);
            let skip = asm.jump_ahead(Je_rel32_64);
            asm.op2(self.load, resized(SPARE, if self.load == Mov_r32_rm32 { 4 } else { 8 }), at(SPARE, 0));
            asm.op1(Prefetcht0_m8, MemoryOperand { index: SPARE, ..access });
            asm.land(skip);
        }
    }
}
