//! Prefetches for loops that go through an index array, as in `table[index[i]]`.
//!
//! Natively such a loop overlaps many misses. With the model's work between them, only two or three fit in the
//! host's window, so the access that missed also fetches for one several iterations later. The model sees none of it.

use iced_x86::Code::*;
use iced_x86::Register::{ECX, RCX};
use whyslow_isa::Xlen;
use whyslow_isa::riscv::{Insn, IntOp, Kind};

use super::emitter::Emitter;
use super::layout::Width::Full;
use super::layout::{GUEST_MEMORY, home};
use crate::x64::indexed;

const ITERATIONS_AHEAD: i32 = 8;

/// An address of the form `table + (load << shift)`, where each iteration moves the load's base by `stride`.
struct Gather {
    table: u8,
    shift: i32,
    load: Insn,
    stride: i32,
}

fn writes(insn: &Insn, register: u8) -> bool {
    insn.op().dest.is_some_and(|dest| dest.0 == register)
}

/// The last of `insns` to write `register`, and those before it.
fn source(insns: &[Insn], register: u8) -> Option<(&Insn, &[Insn])> {
    insns.iter().rposition(|insn| writes(insn, register)).map(|index| (&insns[index], &insns[..index]))
}

fn recognise(block: &[Insn], op: usize) -> Option<Gather> {
    let writers = |register| block.iter().filter(move |insn| writes(insn, register));
    let (sum, before) = source(&block[..op], block[op].rs1).filter(|found| found.0.kind == Kind::Reg(IntOp::Add))?;
    let (table, offset) = if writers(sum.rs1).next().is_none() { (sum.rs1, sum.rs2) } else { (sum.rs2, sum.rs1) };
    let (mut load, mut before) = source(before, offset)?;
    let mut shift = 0;
    // Compilers zero-extend and scale an index with a shift each way.
    while let Kind::Imm(direction @ (IntOp::Sll | IntOp::Srl)) = load.kind {
        shift += if direction == IntOp::Sll { load.imm } else { -load.imm };
        (load, before) = source(before, load.rs1)?;
    }
    let [step] = writers(load.rs1).collect::<Vec<_>>()[..] else { return None };
    let is_gather = matches!(load.kind, Kind::Load { bytes: 4 | 8, .. })
        && (step.kind, step.rs1) == (Kind::Imm(IntOp::Add), load.rs1)
        && writers(table).next().is_none()
        && (0..64).contains(&shift);
    is_gather.then_some(Gather { table, shift, load: *load, stride: step.imm })
}

impl Emitter<'_> {
    /// For the current access, before its probe has changed anything. Overwrites `rcx`.
    pub(super) fn prefetch_gather(&mut self) {
        let Some(gather) = recognise(&self.block.insns, self.op).filter(|_| self.xlen() == Xlen::Rv64) else { return };
        let bias = self.core.memory_model.line_shift() as i32;
        // The base has just been loaded through, so this is in guest memory or in its guards.
        let base = self.in_register(gather.load.rs1, RCX);
        let index = indexed(GUEST_MEMORY, base, 1, gather.load.imm + ITERATIONS_AHEAD * gather.stride - bias);
        self.may_fault();
        match gather.load.kind {
            Kind::Load { bytes: 4, .. } => self.asm.op2(Mov_r32_rm32, ECX, index),
            _ => self.asm.op2(Mov_r64_rm64, RCX, index),
        }
        self.asm.op2(Shl_rm64_imm8, RCX, gather.shift);
        self.asm.op2(Add_r64_rm64, RCX, home(gather.table, Full));
        self.asm.op1(Prefetcht0_m8, indexed(GUEST_MEMORY, RCX, 1, self.block.insns[self.op].imm - bias));
    }
}
