//! The branch predictor, inline. This mirrors [`Predictor`] and the interpreter's use of it.
//!
//! The host cannot foresee what the model gets wrong, so the verdict is computed into `rcx`, 1 for a misprediction,
//! and code branches on it only where a wrong path has effects.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, CL, EAX, ECX, RAX, RCX};
use whyslow_machine::Direction;
use whyslow_machine::runtime::{BtbSite, Half, Predictor, SharedWord};

use super::emitter::Emitter;
use super::layout::{CORE, CORE_BIAS, HISTORY, core_field, slot};
use crate::riscv::Core;
use crate::x64::{absolute, at, indexed};

fn predictor_field(offset: usize) -> MemoryOperand {
    core_field(offset_of!(Core, predictor) + offset)
}

/// The entry of the return stack whose index is in `rcx`.
fn return_entry() -> MemoryOperand {
    indexed(CORE, RCX, 4, offset_of!(Core, predictor.returns) as i32 - CORE_BIAS)
}

impl Emitter<'_> {
    /// Counts and learns one outcome of the block's conditional branch. `leaves_line` says that a probe may follow.
    pub(super) fn predict_branch(&mut self, taken: bool, leaves_line: bool) {
        let passed_over = (!taken && self.block.front_end.shares_prediction).then(|| {
            self.asm.op2(Xor_r32_rm32, ECX, ECX);
            self.asm.op2(Cmp_rm8_r8, self.word_field(offset_of!(SharedWord, upper_owns)), CL);
            self.asm.jump_ahead(Jne_rel32_64)
        });
        match self.core.predictor.description.direction {
            Direction::NotTaken => self.asm.constant(RCX, u64::from(taken)),
            Direction::BackwardTaken => self.asm.constant(RCX, u64::from(taken != (self.block.last().imm < 0))),
            Direction::Counters { counter_bits, .. } => self.consult_counters(counter_bits, taken),
        }
        if let Some(jump) = passed_over {
            self.asm.land(jump);
        }
        if let Some(period) = self.block.front_end.race_period {
            self.race(period, taken);
        }
        if taken {
            self.share_btb_entry();
            self.look_up_target(true);
        }
        if leaves_line || self.block.front_end.wrong_paths[usize::from(taken)].line.is_some() {
            self.note_verdict();
        }
        self.count_verdict(taken, RAX);
        self.follow_wrong_path(taken);
    }

    /// The same for a direct jump or call.
    pub(super) fn predict_jump(&mut self, leaves_line: bool) {
        if self.block.front_end.shared_entry == Some(Half::Lower) {
            self.asm.op2(Xor_r32_rm32, ECX, ECX);
            self.share_btb_entry();
            self.look_up_target(true);
            self.note_verdict();
            return self.count_verdict(true, RAX);
        }
        self.share_btb_entry();
        self.look_up_target(false);
        self.count_foreseen(true, leaves_line);
    }

    /// The same for an indirect jump or call to the address in `rax`, which is kept.
    pub(super) fn predict_indirect(&mut self) {
        self.compare_last_target();
        self.share_btb_entry();
        self.note_verdict();
        self.fetch_past_indirect();
        self.count_verdict(true, RCX);
    }

    /// The same for a return to the address in `rax`.
    pub(super) fn predict_return(&mut self) {
        self.lower_return_top();
        self.asm.op2(Cmp_r32_rm32, EAX, return_entry());
        let differs = self.asm.jump_ahead(Jne_rel32_64);
        self.asm.op2(Mov_rm32_imm32, return_entry(), 0);
        self.asm.op2(Xor_r32_rm32, ECX, ECX);
        let decided = self.asm.here();
        let miss = self.cold(|this| {
            this.asm.op2(Cmp_rm32_imm8, return_entry(), 0);
            this.asm.op2(Mov_rm32_imm32, return_entry(), 0);
            this.asm.constant(RCX, 1);
            if !this.block.front_end.hidden_from_btb {
                let held_another = this.asm.jump_ahead(Jne_rel32_64);
                this.compare_last_target();
                this.asm.land(held_another);
            }
            this.asm.jump(Jmp_rel32_64, decided);
        });
        self.asm.aim(differs, miss);
        self.share_btb_entry();
        self.note_verdict();
        self.fetch_past_indirect();
        self.count_verdict(true, RAX);
    }

    /// Keeps the target in `rax` and the verdict in `rcx`. Two pushes leave the stack aligned.
    fn fetch_past_indirect(&mut self) {
        if let Some(address) = self.block.front_end.wrong_paths[1].line {
            [RAX, RCX].into_iter().for_each(|register| self.asm.op1(Push_r64, register));
            self.fetch_wrong_line(address);
            [RCX, RAX].into_iter().for_each(|register| self.asm.op1(Pop_r64, register));
        }
    }

    /// Overwrites `rcx`.
    pub(super) fn push_return_stack(&mut self, address: u64) {
        let top = predictor_field(offset_of!(Predictor, return_top));
        self.asm.op2(Movzx_r32_rm8, ECX, top);
        self.asm.op1(Inc_rm8, CL);
        self.asm.op2(Mov_rm8_r8, top, CL);
        self.asm.op2(Mov_rm32_imm32, return_entry(), address as i32);
        self.asm.op2(Sub_rm8_imm8, CL, i32::from(self.core.predictor.description.return_stack));
        self.asm.op2(Mov_rm32_imm32, return_entry(), 0);
    }

    /// Puts the index of the entry that it pops in `rcx`.
    fn lower_return_top(&mut self) {
        let top = predictor_field(offset_of!(Predictor, return_top));
        self.asm.op2(Movzx_r32_rm8, ECX, top);
        self.asm.op1(Dec_rm8, top);
    }

    pub(super) fn has_counters(&self) -> bool {
        matches!(self.core.predictor.description.direction, Direction::Counters { .. })
    }

    /// Shifts in a zero, and leaves the history as it was in `eax`.
    pub(super) fn shift_history(&mut self) {
        self.asm.op2(Movzx_r32_rm8, EAX, HISTORY);
        self.asm.op2(Add_r8_rm8, HISTORY, HISTORY);
    }

    /// A taken edge has shifted the history already.
    fn consult_counters(&mut self, counter_bits: u8, taken: bool) {
        let predictor = &self.core.predictor;
        let site = predictor.site(self.block.end - 2);
        let pair = (predictor.counters as usize + 2 * site.base) as i32;
        let counter = indexed(RAX, RAX, 1, pair);
        if !taken {
            self.shift_history();
        }
        self.asm.op2(Movzx_r32_rm8, EAX, at(RAX, site.table as i32));
        if counter_bits == 1 {
            self.asm.op2(Movzx_r32_rm8, ECX, indexed(RAX, RAX, 1, pair + i32::from(taken)));
            return self.asm.op2(Mov_rm16_imm16, counter, if taken { 1 } else { 1 << 8 });
        }
        self.asm.op2(Movzx_r32_rm8, ECX, counter);
        self.asm.op2(Cmp_rm32_imm8, ECX, if taken { 3 } else { 1 });
        self.asm.op2(Adc_rm8_imm8, counter, if taken { 0 } else { -1 });
        self.asm.op2(Shr_rm32_imm8, ECX, 1);
        if taken {
            self.asm.op2(Xor_rm32_imm8, ECX, 1);
        }
    }

    /// Only the probe of a block's first line reads this, so an edge within a line need not write it.
    fn note_verdict(&mut self) {
        if self.core.predictor.description.fetch_miss_redirects {
            self.asm.op2(Mov_rm8_r8, predictor_field(offset_of!(Predictor, mispredicted)), CL);
        }
    }

    /// Counts one run of an exit that cannot be mispredicted.
    pub(super) fn count_foreseen(&mut self, taken: bool, leaves_line: bool) {
        self.asm.op1(Inc_rm64, slot(self.block.exit(taken).1.runs));
        if leaves_line && self.core.predictor.description.fetch_miss_redirects {
            self.asm.op2(Mov_rm8_imm8, predictor_field(offset_of!(Predictor, mispredicted)), 0);
        }
    }

    /// Counts one run of the exit. No address depends on the verdict, since later loads may have to wait for it.
    fn count_verdict(&mut self, taken: bool, scratch: Register) {
        let (edge, slots) = self.block.exit(taken);
        self.asm.op1(Inc_rm64, slot(slots.runs));
        self.asm.op2(Add_rm64_r64, slot(slots.mispredicts()), RCX);
        self.charge(RCX, edge.mispredict_penalty, scratch);
    }

    fn charge(&mut self, events: Register, penalty: u32, scratch: Register) {
        if self.core.live_cycles {
            self.asm.op3(Imul_r64_rm64_imm32, scratch, events, penalty as i32);
            self.add_cycles(scratch);
        }
    }

    /// Enters the block's jump in the BTB, running `on_miss` if it was not there. Large programs often miss a small BTB.
    fn consult_btb(&mut self, scratch: Register, on_miss: impl FnOnce(&mut Self)) {
        let clock = predictor_field(offset_of!(Predictor, btb_clock));
        let expiry = self.btb_field(offset_of!(BtbSite, expiry));
        self.asm.op2(Mov_r64_rm64, scratch, clock);
        self.asm.op2(Cmp_r64_rm64, scratch, expiry);
        self.often(Jae_rel32_64, |this| {
            this.asm.op1(Inc_rm64, clock);
            this.asm.op2(Add_rm64_imm32, scratch, this.core.predictor.description.btb_entries as i32 + 1);
            this.asm.op2(Mov_rm64_r64, expiry, scratch);
            on_miss(this);
        });
    }

    fn btb_field(&self, offset: usize) -> MemoryOperand {
        absolute(self.cache.translations[self.id.0 as usize].btb_site + offset as u32)
    }

    /// Counts a BTB miss of a direct jump or taken branch, unless that was mispredicted anyway.
    fn look_up_target(&mut self, has_verdict: bool) {
        let (edge, slots) = self.block.exit(true);
        self.consult_btb(RAX, |this| {
            let misses = slot(slots.target_misses);
            match (this.core.live_cycles, has_verdict) {
                (false, false) => this.asm.op1(Inc_rm64, misses),
                (false, true) => {
                    this.asm.op2(Cmp_rm32_imm8, ECX, 1);
                    this.asm.op2(Adc_rm64_imm8, misses, 0);
                }
                (true, _) => {
                    this.asm.constant(RAX, 1);
                    if has_verdict {
                        this.asm.op2(Xor_r32_rm32, EAX, ECX);
                    }
                    this.asm.op2(Add_rm64_r64, misses, RAX);
                    this.charge(RAX, edge.target_miss_penalty, RAX);
                }
            }
        });
    }

    /// Judges the BTB's guess at the target in `rax`, and replaces it.
    fn compare_last_target(&mut self) {
        let target = self.btb_field(offset_of!(BtbSite, target));
        // No target is odd.
        self.consult_btb(RCX, |this| this.asm.op2(Mov_rm64_imm32, target, 1));
        self.asm.op2(Xor_r32_rm32, ECX, ECX);
        self.asm.op2(Cmp_r64_rm64, RAX, target);
        self.asm.op1(Setne_rm8, CL);
        self.asm.op2(Mov_rm64_r64, target, RAX);
    }

    fn word_field(&self, offset: usize) -> MemoryOperand {
        absolute(self.core.predictor.shared_word(self.block.end - 2) as u32 + offset as u32)
    }

    /// Takes the BTB entry that the block's jump shares with its neighbour, if it shares one.
    fn share_btb_entry(&mut self) {
        let upper_owns = self.word_field(offset_of!(SharedWord, upper_owns));
        match self.block.front_end.shared_entry {
            None => {}
            Some(Half::Upper) => self.asm.op2(Mov_rm8_imm8, upper_owns, 1),
            Some(Half::Lower) => {
                self.asm.op2(Or_r8_rm8, CL, upper_owns);
                self.asm.op2(Mov_rm32_imm32, self.word_field(0), 0);
            }
        }
    }

    fn race(&mut self, period: u8, taken: bool) {
        let laps = self.word_field(offset_of!(SharedWord, laps));
        if !taken {
            return self.asm.op2(Mov_rm8_imm8, laps, 0);
        }
        let settled = self.core.predictor.laps_to_settle();
        self.asm.op1(Inc_rm8, laps);
        self.asm.op2(Cmp_rm8_imm8, laps, i32::from(settled + period));
        self.rarely(Jae_rel32_64, |this| {
            this.asm.op2(Mov_rm8_imm8, laps, i32::from(settled));
            this.asm.constant(RCX, 1);
        });
    }

    fn follow_wrong_path(&mut self, taken: bool) {
        let path = &self.block.front_end.wrong_paths[usize::from(taken)];
        if path.calls.is_empty() && !path.returns {
            if let Some(address) = path.line {
                self.fetch_wrong_line(address);
            }
            return;
        }
        self.asm.op2(Test_rm32_r32, ECX, ECX);
        self.rarely(Jne_rel32_64, |this| {
            if let Some(address) = path.line {
                this.fetch_wrong_line(address);
            }
            path.calls.iter().for_each(|&address| this.push_return_stack(address));
            if path.returns {
                this.lower_return_top();
                this.asm.op2(Mov_rm32_imm32, return_entry(), 0);
            }
        });
    }

    /// A probe whose threshold is zero, so that it always hits, unless the branch was mispredicted.
    fn fetch_wrong_line(&mut self, address: u64) {
        let model = &self.core.memory_model;
        self.asm.op3(Imul_r32_rm32_imm32, ECX, ECX, i32::from(model.fetch_threshold()));
        let state = self.fetch_state(address);
        self.asm.op2(Cmp_rm8_r8, state, CL);
        self.rarely(Jb_rel32_64, |this| {
            this.note_fetch(address, this.block.last_pc());
            this.call_fetch_routine(this.cache.routines.misses.wrong_path, address, this.block.wrong_path_slot);
            this.probe_fetch(this.block.lines.len() - 1);
        });
    }
}
