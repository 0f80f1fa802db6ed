//! Repeated string instructions. Compilers use them for a few words at a time, so short ones are probed inline.

use iced_x86::Code::*;
use iced_x86::{Instruction, MemoryOperand, Register};

use super::Reason;
use super::context::{SCRATCH, field, slot};
use super::emitter::Emitter;
use crate::x64::at;
use crate::x86::block::Probe;

const LONGEST_INLINE: i32 = 512;
const ADDRESS_SIZE_PREFIX: u8 = 0x67;

/// Where the value is that `rsi` or `rdi` had before the instruction.
fn start_of(register: Register) -> MemoryOperand {
    field!(lanes, Register::None, 1, 8 * usize::from(register == Register::RDI))
}

impl Emitter<'_> {
    pub fn repeat(&mut self, index: usize, insn: &Instruction, bytes: &[u8]) {
        let sides = self.block.probes.iter().filter(|probe| usize::from(probe.insn) == index);
        let sides: Vec<&Probe> = sides.collect();
        self.op2(Mov_rm64_r64, field!(spill), Register::RCX);
        sides.iter().for_each(|side| self.op2(Mov_rm64_r64, start_of(side.base), side.base));
        self.copy(index, insn, bytes, None);
        let Some(first) = sides.first() else { return };
        self.save_flags();

        let (exit, long) = (self.jit.exits.len(), self.cold_exit(Reason::Lost));
        let is_narrow = bytes.contains(&ADDRESS_SIZE_PREFIX);
        if is_narrow || self.jit.live_cycles || !self.jit.first_level.is_inline() {
            self.jit.asm.jump(Jmp_rel32_64, long);
        }
        self.op2(Cmp_rm8_imm8, field!(records_all), 0);
        self.jit.asm.jump(Jne_rel32_64, long);
        // One that runs backwards seems very long.
        self.op2(Mov_r64_rm64, SCRATCH, first.base);
        self.op2(Sub_r64_rm64, SCRATCH, start_of(first.base));
        let empty = self.jit.asm.jump_ahead(Je_rel32_64);
        self.op2(Cmp_rm64_imm32, SCRATCH, LONGEST_INLINE);
        self.jit.asm.jump(Ja_rel32_64, long);
        sides.iter().for_each(|side| self.probe_lines(side));
        self.jit.asm.land(empty);
        self.jit.exits[exit].reason = Reason::Repeated { insn: index as u8, resume: self.jit.asm.here() };
    }

    fn probe_lines(&mut self, side: &Probe) {
        let line = self.blocks.line as i32;
        self.op2(Mov_r64_rm64, SCRATCH, start_of(side.base));
        self.op2(And_rm64_imm32, SCRATCH, -line);
        let next = self.jit.asm.here();
        self.op1(Inc_rm64, slot(side.amount()));
        self.probe_operand(at(SCRATCH, 0), side, None);
        self.op2(Add_rm64_imm32, SCRATCH, line);
        self.op2(Cmp_r64_rm64, SCRATCH, side.base);
        self.jit.asm.jump(Jb_rel32_64, next);
    }
}
