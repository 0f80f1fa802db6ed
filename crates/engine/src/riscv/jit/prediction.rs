//! The branch predictor, inline. This mirrors [`Predictor`], which the interpreter calls.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, CL, EAX, ECX, RAX, RCX};
use whyslow_machine::Direction;
use whyslow_machine::runtime::{BtbSite, Predictor};

use super::emitter::Emitter;
use super::layout::{HISTORY, core_field, slot};
use crate::riscv::Core;
use crate::x64::{absolute, at};

fn predictor_field(offset: usize) -> MemoryOperand {
    core_field(offset_of!(Core, predictor) + offset)
}

impl Emitter<'_> {
    /// Counts and learns one outcome of the block's conditional branch.
    pub(super) fn predict_branch(&mut self, taken: bool) {
        let predictor = &self.core.predictor;
        let wrong = match predictor.description.direction {
            Direction::NotTaken => taken,
            Direction::BackwardTaken => taken != (self.block.last().imm <= 0),
            Direction::Counters { counter_bits, .. } => return self.consult_counters(counter_bits, taken),
        };
        if wrong {
            self.count_mispredict(taken);
        }
        if taken {
            self.asm.constant(RAX, u64::from(!wrong));
            self.look_up_target(Some(RAX));
        }
    }

    /// The host cannot foresee what the model gets wrong, so nothing here branches on it.
    fn consult_counters(&mut self, counter_bits: u8, taken: bool) {
        let predictor = &self.core.predictor;
        let site = predictor.site(self.block.end - 2);
        let counter = at(RAX, (predictor.counters as usize + site.base) as i32);
        self.asm.op2(Movzx_r32_rm8, EAX, HISTORY);
        self.asm.op2(Movzx_r32_rm8, EAX, at(RAX, site.table as i32));
        self.asm.op2(Add_r8_rm8, HISTORY, HISTORY);
        if taken {
            self.asm.op1(Inc_rm8, HISTORY);
        }
        self.asm.op2(Movzx_r32_rm8, ECX, counter);
        if counter_bits == 1 {
            self.asm.op2(Mov_rm8_imm8, counter, i32::from(taken));
        } else {
            self.asm.op2(Cmp_rm32_imm8, ECX, if taken { 3 } else { 1 });
            self.asm.op2(Adc_rm8_imm8, counter, if taken { 0 } else { -1 });
            self.asm.op2(Shr_rm32_imm8, ECX, 1);
        }
        if taken {
            self.asm.op2(Mov_r32_rm32, EAX, ECX);
            self.asm.op2(Xor_rm32_imm8, ECX, 1);
        }
        self.count_mispredicts_in_rcx(taken);
        if taken {
            self.look_up_target(Some(RAX));
        }
    }

    fn count_mispredict(&mut self, taken: bool) {
        let (edge, slots) = self.block.exit(taken);
        self.asm.op1(Inc_rm64, slot(slots.mispredicts));
        self.add_cycles(edge.mispredict_penalty as i32);
    }

    fn count_mispredicts_in_rcx(&mut self, taken: bool) {
        let (edge, slots) = self.block.exit(taken);
        self.count_events(RCX, slots.mispredicts, edge.mispredict_penalty);
    }

    fn count_events(&mut self, events: Register, counter: u32, penalty: u32) {
        self.asm.op2(Add_rm64_r64, slot(counter), events);
        if self.core.live_cycles {
            self.asm.op3(Imul_r64_rm64_imm32, events, events, penalty as i32);
            self.add_cycles(events);
        }
    }

    /// Enters the block's jump in the BTB, running `on_miss` if it was not there. Leaves `rax` alone.
    fn consult_btb(&mut self, on_miss: impl FnOnce(&mut Self)) {
        let clock = predictor_field(offset_of!(Predictor, btb_clock));
        let stamp = self.btb_field(offset_of!(BtbSite, stamp));
        self.asm.op2(Mov_r64_rm64, RCX, clock);
        self.asm.op2(Sub_r64_rm64, RCX, stamp);
        self.asm.op2(Cmp_rm64_imm32, RCX, self.core.predictor.description.btb_entries as i32);
        self.rarely(Jae_rel32_64, |this| {
            this.asm.op2(Mov_r64_rm64, RCX, clock);
            this.asm.op1(Inc_rm64, RCX);
            this.asm.op2(Mov_rm64_r64, clock, RCX);
            this.asm.op2(Mov_rm64_r64, stamp, RCX);
            on_miss(this);
        });
    }

    fn btb_field(&self, offset: usize) -> MemoryOperand {
        absolute(self.cache.translations[self.id.0 as usize].btb_site + offset as u32)
    }

    /// Counts a BTB miss of a direct jump. That of a branch counts only if `foreseen`, a register, holds 1.
    pub(super) fn look_up_target(&mut self, foreseen: Option<Register>) {
        let (edge, slots) = self.block.exit(true);
        self.consult_btb(|this| {
            if foreseen.is_none() {
                this.asm.constant(RAX, 1);
            }
            this.count_events(foreseen.unwrap_or(RAX), slots.target_misses, edge.target_miss_penalty);
        });
    }

    /// Counts and learns the target, in `rax`, of an indirect jump or call.
    pub(super) fn predict_indirect(&mut self) {
        let target = self.btb_field(offset_of!(BtbSite, target));
        // No target is odd.
        self.consult_btb(|this| this.asm.op2(Mov_rm64_imm32, target, 1));
        self.asm.op2(Xor_r32_rm32, ECX, ECX);
        self.asm.op2(Cmp_r64_rm64, RAX, target);
        self.asm.op1(Setne_rm8, CL);
        self.asm.op2(Mov_rm64_r64, target, RAX);
        self.count_mispredicts_in_rcx(true);
    }

    pub(super) fn push_return_stack(&mut self) {
        let depth = predictor_field(offset_of!(Predictor, return_depth));
        self.asm.op2(Mov_r64_rm64, RCX, depth);
        self.asm.op2(Cmp_rm64_imm32, RCX, self.core.predictor.description.return_stack as i32);
        self.asm.op2(Adc_rm64_imm8, RCX, 0);
        self.asm.op2(Mov_rm64_r64, depth, RCX);
    }

    pub(super) fn pop_return_stack(&mut self) {
        let depth = predictor_field(offset_of!(Predictor, return_depth));
        self.asm.op2(Sub_rm64_imm8, depth, 1);
        self.rarely(Jb_rel32_64, |this| {
            this.asm.op2(Mov_rm64_imm32, depth, 0);
            this.count_mispredict(true);
        });
    }
}
