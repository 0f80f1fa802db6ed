//! Translates a block, from its head up to where its edges start.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register::RSP;
use iced_x86::{Instruction, MemoryOperand, OpKind, Register};
use whyslow_isa::x86::is_repeated;
use whyslow_stacks::Frame;

use super::context::{BUDGET, Flags, SCRATCH, SPARE, TALLY, field, slot};
use super::edges::NEAR_STACK_BYTES;
use super::emitter::Emitter;
use super::operands::Resolved;
use super::{Fresh, Jit, Reason, Translation};
use crate::x64::{JUMP_BYTES, Section, at};
use crate::x86::block::{BlockId, Blocks, Way};
use crate::x86::decode::{Ending, first_bits};
use crate::x86::flags;
use crate::x86::probes::Extent;

impl Jit {
    /// Emits a block at the end of the hot section.
    pub fn translate(&mut self, id: BlockId, fresh: &Fresh, blocks: &Blocks) {
        let (block, index) = (&blocks[id], id.0 as usize);
        if self.translations.len() <= index {
            self.translations.resize_with(index + 1, Translation::default);
        }
        self.translations[index] = Translation {
            head: self.asm.here(),
            needs_flags: fresh.needs_flags.before(0),
            checks_itself: fresh.code.is_writable,
            ..Translation::default()
        };
        self.by_address.insert(block.pc, id);
        self.active.insert(block.pc, id);
        let mut emitter = Emitter { flags: self.entry_flags(id), jit: self, blocks, id, block };
        emitter.head(fresh);
        emitter.body(fresh);
    }
}

impl Emitter<'_> {
    fn head(&mut self, fresh: &Fresh) {
        if fresh.code.is_writable {
            self.check_code();
        }
        self.op2(Sub_r64_rm64, BUDGET, field!(charges, Register::None, 1, 8 * self.block.steps.len()));
        self.check_budget();
        if self.jit.live_cycles {
            let cost: u32 = self.block.steps.iter().map(|step| step.cost).sum();
            self.op2(Add_rm64_imm32, field!(cycle_fractions), cost as i32);
        }
        if let Some(mark) = fresh.mark {
            self.leave(|resume| Reason::Marked { mark, resume });
        }
        fresh.allocator.into_iter().for_each(|signature| self.enter_allocator(signature));
    }

    /// The cold path serves both for a spent budget and for tracing, so that tracing costs nothing while it is off.
    fn check_budget(&mut self) {
        let (exit, Jit { asm, exits, routines, .. }) = (self.exit(Reason::OutOfBudget), &mut *self.jit);
        let onwards = asm.jump(Js_rel32_64, asm.cursor(Section::Cold)).end();
        asm.switch_to(Section::Cold);
        asm.constant(SCRATCH, u64::from(self.id.0) << 32 | exits.len() as u64);
        asm.op2(Lea_r64_m, SPARE, MemoryOperand::with_base_displ(Register::RIP, onwards.into()));
        asm.jump(Jmp_rel32_64, routines.mark_or_leave);
        asm.switch_to(Section::Hot);
        exits.push(exit);
    }

    /// No instruction announces a change of x86 code, so writable code is compared with what was translated.
    fn check_code(&mut self) {
        let (bytes, stale) = (&self.block.bytes, self.jit.stale_exit(self.id));
        self.jit.asm.constant(SCRATCH, self.block.pc);
        let (compare, width) = if bytes.len() < 4 { (Cmp_rm8_imm8, 1) } else { (Cmp_rm32_imm32, 4) };
        for offset in (0..bytes.len()).step_by(width).map(|offset| offset.min(bytes.len() - width)) {
            self.op2(compare, at(SCRATCH, offset as i32), first_bits(&bytes[offset..offset + width]) as i32);
            self.jit.asm.jump(Jne_rel32_64, stale);
        }
    }

    fn body(&mut self, Fresh { code, accesses, needs_flags, .. }: &Fresh) {
        // A probe goes before its instruction, or earlier if that spares saving the flags.
        let untouched = code.insns.iter().position(flags::touches).unwrap_or(code.insns.len());
        let is_free = |&index: &usize| index <= untouched || !needs_flags.before(index);
        let mut earliest = 0;
        let placed =
            accesses.iter().filter(|access| access.is_probed).zip(&self.block.probes).map(|(access, probe)| {
                let can_move = access.extent == Extent::One;
                let range = if can_move { access.known_from.max(earliest) } else { access.insn }..=access.insn;
                earliest = range.rev().find(is_free).unwrap_or(access.insn);
                (earliest, access, probe)
            });
        let mut probes = placed.peekable();
        for (index, insn) in code.insns.iter().enumerate() {
            let ending = if index + 1 == code.insns.len() { self.block.ending } else { Ending::Fall };
            if ending == Ending::Emulated {
                return self.leave(|_| Reason::Emulated);
            }
            let mut latest = None;
            while let Some((_, access, probe)) = probes.next_if(|&(at, ..)| at == index) {
                if access.extent != Extent::Lines {
                    self.free_flags(needs_flags.before(index));
                }
                match access.extent {
                    Extent::One => latest = self.probe_access(access.address, probe, &code.insns[..index]).or(latest),
                    Extent::Lanes => {
                        self.probe_lanes(insn, probe);
                        latest = None;
                    }
                    Extent::Lines => {}
                }
            }
            if flags::touches(insn) {
                if !needs_flags.before(index) {
                    self.flags = Flags::Dead;
                }
                self.restore_flags();
            } else if ending.is_indirect() || ending == Ending::Return {
                self.save_flags();
            }
            if ending != Ending::Fall {
                return self.transfer(index, insn, latest);
            }
            if is_repeated(insn) {
                self.repeat(index, insn, code.bytes_of(insn));
            } else {
                self.copy(index, insn, code.bytes_of(insn), latest);
            }
        }
        self.open_edge(Jmp_rel32_64, Way::NotTaken, self.block.end());
    }

    fn transfer(&mut self, index: usize, insn: &Instruction, latest: Option<Resolved>) {
        let (ending, end) = (self.block.ending, self.block.end());
        if ending.is_indirect() {
            self.load_target(index, insn, latest);
        }
        if ending.is_call() {
            self.store_constant(at(RSP, -8), end, SCRATCH, |this| this.may_fault(index, Register::None));
        }
        match ending {
            Ending::Branch => self.branch(insn),
            Ending::Return => self.return_to_caller(index, insn.stack_pointer_increment()),
            Ending::IndirectJump | Ending::IndirectCall => self.open_dispatch(),
            _ => _ = self.open_edge(Jmp_rel32_64, Way::Taken, insn.near_branch_target()),
        }
    }

    fn load_target(&mut self, index: usize, insn: &Instruction, latest: Option<Resolved>) {
        if insn.op0_kind() == OpKind::Memory {
            let operand = self.operand_of(insn, latest);
            self.may_fault(index, Register::None);
            self.op2(Mov_r64_rm64, SPARE, operand);
        } else if self.value_of(insn.op0_register(), SPARE) != SPARE {
            self.op2(Mov_r64_rm64, SPARE, insn.op0_register());
        }
    }

    fn branch(&mut self, insn: &Instruction) {
        let (target, end) = (insn.near_branch_target(), self.block.end());
        if insn.is_jcc_short_or_near() {
            self.open_edge(insn.code().as_near_branch(), Way::Taken, target);
            self.open_edge(Jmp_rel32_64, Way::NotTaken, end);
        } else {
            // `loop` and `jrcxz` reach only a short way: over the jump that follows.
            let bytes = &self.block.bytes[self.block.bytes.len() - insn.len()..self.block.bytes.len() - 1];
            self.jit.asm.bytes(bytes);
            self.jit.asm.bytes(&[JUMP_BYTES as u8]);
            self.open_edge(Jmp_rel32_64, Way::NotTaken, end);
            self.open_edge(Jmp_rel32_64, Way::Taken, target);
        }
    }

    /// Returns on the shadow stack, so that the host predicts it. The guest's stack pointer travels in [`SPARE`].
    fn return_to_caller(&mut self, index: usize, popped: i32) {
        let frame = |offset: usize| at(RSP, offset as i32);
        if self.jit.logs_allocations {
            self.leave_allocator();
        }
        self.may_fault(index, Register::None);
        self.op2(Mov_r64_rm64, SCRATCH, at(RSP, 0));
        let unmatched = self.jit.cold_exit(self.exit(Reason::UnmatchedReturn), |asm| {
            asm.op2(Mov_rm64_r64, field!(rip), SCRATCH);
            asm.op2(Mov_r64_rm64, RSP, SPARE);
        });
        self.op2(Lea_r64_m, SPARE, at(RSP, popped));
        self.op2(Mov_r64_rm64, RSP, field!(top));
        self.op2(Cmp_r64_rm64, SCRATCH, frame(offset_of!(Frame, return_address)));
        self.jit.asm.jump(Jne_rel32_64, unmatched);
        self.op2(Cmp_r64_rm64, SPARE, frame(offset_of!(Frame, sp)));
        let moved = self.jit.asm.jump_ahead(Jne_rel32_64);
        let matched = self.jit.asm.here();
        self.op2(Sub_rm32_imm8, field!(return_depth), 1);
        let emptied = self.jit.asm.jump_ahead(Jb_rel32_64);
        self.op1(Inc_rm64, slot(self.block.leave_slot));
        let counted = self.jit.asm.here();
        self.op2(Mov_r64_rm64, TALLY, frame(offset_of!(Frame, caller)));
        self.op2(Lea_r64_m, SCRATCH, frame(size_of::<Frame>()));
        self.op2(Mov_rm64_r64, field!(top), SCRATCH);
        self.jit.asm.op0(Retnq);

        self.jit.asm.switch_to(Section::Cold);
        // A callee may pop its arguments.
        self.jit.asm.land(moved);
        self.op2(Mov_r64_rm64, SCRATCH, SPARE);
        self.op2(Sub_r64_rm64, SCRATCH, frame(offset_of!(Frame, sp)));
        self.op2(Cmp_rm64_imm32, SCRATCH, NEAR_STACK_BYTES as i32);
        self.jit.asm.jump(Jbe_rel32_64, matched);
        self.op2(Mov_r64_rm64, SCRATCH, frame(offset_of!(Frame, return_address)));
        self.jit.asm.jump(Jmp_rel32_64, unmatched);
        self.jit.asm.land(emptied);
        self.op1(Inc_rm32, field!(return_depth));
        self.op1(Inc_rm64, slot(self.block.leave_slot + 1));
        self.charge_penalty();
        self.jit.asm.jump(Jmp_rel32_64, counted);
        self.jit.asm.switch_to(Section::Hot);
    }
}
