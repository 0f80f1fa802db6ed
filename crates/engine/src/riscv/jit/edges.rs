//! The ways out of a block: counting, prediction and the shadow stack.
//!
//! An edge tests all that could go wrong before it changes anything, so its only slow path is to let the interpreter
//! run the block's last instruction. A direct edge is translated when it is first taken, and its target is placed
//! right behind it, so that code ends up laid out along the path it runs.

use std::mem::offset_of;

use iced_x86::Code::{self, *};
use iced_x86::MemoryOperand;
use iced_x86::Register::{AL, EAX, ECX, RAX, RCX, RSP};
use whyslow_isa::Control;
use whyslow_isa::riscv::{Cond, Kind};
use whyslow_stacks::Frame;

use super::emitter::Emitter;
use super::layout::Width::Full;
use super::layout::{BUDGET, BUDGET_SHIFT, HISTORY, TALLY, core_field, home, slot};
use super::routines::finish_return;
use super::targets::{Entry, TargetTable};
use super::{Exit, Way};
use crate::riscv::Core;
use crate::riscv::block::Block;
use crate::riscv::interpreter::MILLICODE_LINK;
use crate::x64::{Jump, Section, at};

const SP: u8 = crate::riscv::SP as u8;
const JUMP_BYTES: u32 = 5;
const CONDITIONAL_JUMP_BYTES: u32 = 6;

fn frame_field(offset: usize) -> MemoryOperand {
    at(RSP, offset as i32)
}

/// The host jumps for when a condition holds, and when it does not.
fn jumps(condition: Cond) -> (Code, Code) {
    match condition {
        Cond::Eq => (Je_rel32_64, Jne_rel32_64),
        Cond::Ne => (Jne_rel32_64, Je_rel32_64),
        Cond::Lt => (Jl_rel32_64, Jge_rel32_64),
        Cond::Ge => (Jge_rel32_64, Jl_rel32_64),
        Cond::Ltu => (Jb_rel32_64, Jae_rel32_64),
        Cond::Geu => (Jae_rel32_64, Jb_rel32_64),
    }
}

/// A jump to the stub of a way that has not been taken yet.
#[derive(Clone, Copy)]
pub(super) struct OpenWay {
    jump: Jump,
    stub: u32,
}

impl Emitter<'_> {
    /// Makes the block's transfer, or its end if it has none, the current operation.
    pub(super) fn go_to_end(&mut self) {
        (self.op, self.probed) = (self.block.straight_ops(), false);
    }

    pub(super) fn ending(&mut self) {
        self.go_to_end();
        let last = *self.block.last();
        match (self.block.control, last.kind) {
            (_, Kind::Branch(condition)) => {
                self.compare(last.rs1, last.rs2);
                self.open(Way::Taken, jumps(condition).0);
                self.open(Way::NotTaken, Jmp_rel32_64);
            }
            (Control::None, _) => self.open(Way::NotTaken, Jmp_rel32_64),
            (Control::Jump | Control::Call, _) => self.open(Way::Taken, Jmp_rel32_64),
            (Control::Return, _) => self.return_edge(),
            (Control::IndirectCall, _) => self.indirect_call(),
            (Control::IndirectJump, _) => self.indirect_jump(),
            (Control::Branch | Control::Trap, _) => self.interpret_if(Jmp_rel32_64),
        }
    }

    fn open(&mut self, way: Way, code: Code) {
        let stub = self.cold(|this| this.leave(Exit::Unlinked { block: this.id, way }));
        self.jump_to_stub(way, code, stub);
    }

    fn jump_to_stub(&mut self, way: Way, code: Code, stub: u32) {
        let jump = self.asm.jump(code, stub);
        *self.open_way(way) = Some(OpenWay { jump, stub });
    }

    fn open_way(&mut self, way: Way) -> &mut Option<OpenWay> {
        &mut self.cache.translations[self.id.0 as usize].open[way as usize]
    }

    /// Sends `way` to the code that is emitted next, without a jump if nothing has been emitted since the block.
    pub(super) fn close(&mut self, way: Way) {
        let Some(OpenWay { jump, .. }) = self.open_way(way).take() else { return };
        let here = self.asm.here();
        let other = self.open_way(Way::NotTaken).filter(|other| way == Way::Taken && other.jump.end() == here);
        match (self.block.last().kind, other) {
            (Kind::Branch(condition), Some(other)) => {
                self.asm.rewind(Section::Hot, jump.end() - CONDITIONAL_JUMP_BYTES);
                self.jump_to_stub(Way::NotTaken, jumps(condition).1, other.stub);
            }
            _ if jump.end() == here && jump.is_unconditional() => self.asm.rewind(Section::Hot, here - JUMP_BYTES),
            _ => self.asm.land(jump),
        }
    }

    /// Sends `way` to code that exists already.
    pub(super) fn aim(&mut self, way: Way, code: u32) {
        if let Some(open) = self.open_way(way).take() {
            self.asm.aim(open.jump, code);
        }
    }

    /// A branch, jump, call or fall-through to `target`, up to where the target's code takes over. A call returns the
    /// host call, which is yet to be aimed.
    pub(super) fn direct_edge(&mut self, taken: bool, target: &Block) -> Option<Jump> {
        let block = self.block;
        let calls = block.control == Control::Call;
        let link = slot(if taken { block.link_slot } else { block.fall_link_slot });
        let leaves = calls || target.function != block.function;
        if leaves {
            self.require_link(link);
        }
        if calls {
            self.require_frame();
        }
        self.spend(taken, calls || taken && target.pc <= block.last_pc());
        let leaves_line = calls || ((block.end - 1) ^ target.pc) >> self.core.memory_model.line_shift() != 0;
        // The front end never sees a transfer that a VLIW machine's schedule has done away with.
        match block.front_end.control {
            Control::Branch => self.predict_branch(taken, leaves_line),
            Control::Jump | Control::Call => self.predict_jump(leaves_line),
            _ => self.count_foreseen(taken, leaves_line),
        }
        if matches!(block.control, Control::Jump | Control::Call) {
            self.set_constant(block.last().rd, block.end);
        }
        if calls {
            self.begin_call();
        }
        if leaves {
            self.asm.op2(Mov_r64_rm64, TALLY, link);
        }
        calls.then(|| {
            let call = self.asm.jump_ahead(Call_rel32_64);
            self.after_call();
            call
        })
    }

    fn require_link(&mut self, link: MemoryOperand) {
        self.asm.op2(Cmp_rm64_imm8, link, 0);
        self.interpret_if(Je_rel32_64);
    }

    fn require_frame(&mut self) {
        self.asm.op2(Cmp_r64_rm64, RSP, core_field(offset_of!(Core, stacks.thread.limit)));
        self.interpret_if(Jbe_rel32_64);
    }

    /// Takes the block from the budget. This is the edge's last chance to give up, if it `checks_budget`.
    fn spend(&mut self, taken: bool, checks_budget: bool) {
        // The budget shares its register with the history, so one subtraction also shifts in a taken branch.
        let learns = taken && self.block.front_end.control == Control::Branch && self.has_counters();
        if learns {
            self.shift_history();
        }
        let spent = ((self.block.insns.len() as i32) << BUDGET_SHIFT) - i32::from(learns);
        self.asm.op2(Sub_rm64_imm32, BUDGET, spent);
        if checks_budget {
            let refund = self.cold(|this| {
                this.asm.op2(Add_rm64_imm32, BUDGET, spent);
                if learns {
                    this.asm.op2(Mov_r8_rm8, HISTORY, AL);
                }
                this.leave(this.interpreter_exit());
            });
            self.asm.jump(Js_rel32_64, refund);
        }
        self.add_cycles((self.block.cycles + self.block.exit(taken).0.cycles) as i32);
    }

    /// Pushes all of a [`Frame`] but the part that the host's call pushes.
    fn begin_call(&mut self) {
        self.push_return_stack(self.block.end);
        self.asm.op1(Push_r64, TALLY);
        if self.block.last().rd == MILLICODE_LINK {
            self.asm.op1(Pushq_imm8, 0);
        } else {
            self.asm.op1(Push_rm64, home(SP, Full));
        }
        if let Ok(near) = i32::try_from(self.block.end) {
            self.asm.op1(Pushq_imm32, near);
        } else {
            self.asm.constant(RCX, self.block.end);
            self.asm.op1(Push_r64, RCX);
        }
    }

    fn after_call(&mut self) {
        finish_return(self.asm);
        self.open(Way::Returned, Jmp_rel32_64);
    }

    /// Puts the target of the block's `jalr` in `rax`, with the low bit that the jump ignores.
    fn indirect_target(&mut self) {
        let (insn, width) = (self.block.last(), self.native_width());
        self.load(RAX, insn.rs1, width);
        if insn.imm != 0 {
            self.asm.op2(width.pick(Add_rm32_imm32, Add_rm64_imm32), width.of(RAX), insn.imm);
        }
    }

    fn return_edge(&mut self) {
        let insn = *self.block.last();
        self.indirect_target();
        self.asm.op2(And_rm64_imm8, RAX, -2);
        self.asm.op2(Cmp_r64_rm64, RAX, frame_field(offset_of!(Frame, return_address)));
        self.interpret_if(Jne_rel32_64);
        if insn.rd == SP {
            return self.interpret_if(Jmp_rel32_64);
        }
        self.compare_stack_pointers(Jne_rel32_64);
        self.spend(true, false);
        self.predict_return();
        self.set_constant(insn.rd, self.block.end);
        self.leave_allocator();
        self.asm.op0(Retnq);
    }

    /// Gives up if comparing the stack pointer with that of the innermost frame meets `condition`, unless the frame
    /// lets it be anything.
    fn compare_stack_pointers(&mut self, condition: Code) {
        let frame_sp = frame_field(offset_of!(Frame, sp));
        self.asm.op2(Cmp_r64_rm64, home(SP, Full), frame_sp);
        self.rarely(condition, |this| {
            this.asm.op2(Cmp_rm64_imm8, frame_sp, 0);
            this.interpret_if(Jne_rel32_64);
        });
    }

    /// Puts the target in `rax` and its key in `rcx`, or gives up if the table does not know it, as with any odd one.
    fn find_target(&mut self) {
        self.indirect_target();
        self.asm.op2(Mov_r32_rm32, ECX, EAX);
        self.asm.op2(And_rm32_imm32, ECX, TargetTable::KEY_MASK as i32);
        self.asm.op2(Cmp_r64_rm64, RAX, self.cache.targets.field(RCX, offset_of!(Entry, pc)));
        self.interpret_if(Jne_rel32_64);
    }

    /// Gives up unless the site's link leads, or has led before, to the target that `find_target` found.
    fn require_indirect_link(&mut self) {
        self.asm.op2(Cmp_r64_rm64, RAX, slot(self.block.link_slot));
        self.rarely(Jne_rel32_64, |this| {
            this.asm.op2(Mov_r32_rm32, ECX, this.cache.targets.field(RCX, offset_of!(Entry, function)));
            this.asm.op2(Shl_rm64_imm8, RCX, 32);
            this.asm.op2(Or_rm64_imm32, RCX, this.block.link_slot as i32);
            this.asm.jump(Call_rel32_64, this.cache.routines.relink);
            this.interpret_if(Je_rel32_64);
            this.find_target();
        });
        self.require_link(slot(self.block.link_slot + 1));
    }

    fn follow_indirect_link(&mut self) {
        self.asm.op1(Inc_rm64, slot(self.block.link_slot + 2));
        self.asm.op2(Mov_r64_rm64, TALLY, slot(self.block.link_slot + 1));
    }

    fn count_indirect(&mut self) {
        self.spend(true, true);
        self.predict_indirect();
        self.set_constant(self.block.last().rd, self.block.end);
    }

    /// Jumps to, or calls, the translation of the target in `rax`.
    fn go_to_target(&mut self, code: Code) {
        self.asm.op2(And_rm32_imm32, EAX, TargetTable::KEY_MASK as i32);
        self.asm.op2(Mov_r32_rm32, EAX, self.cache.targets.field(RAX, offset_of!(Entry, code)));
        self.asm.op1(code, RAX);
    }

    fn indirect_call(&mut self) {
        self.find_target();
        self.require_indirect_link();
        self.require_frame();
        self.count_indirect();
        self.begin_call();
        self.follow_indirect_link();
        self.go_to_target(Call_rm64);
        self.after_call();
    }

    fn indirect_jump(&mut self) {
        if self.block.last().rd == SP {
            return self.interpret_if(Jmp_rel32_64);
        }
        self.find_target();
        let tail_call = self.cold(|this| {
            this.asm.op2(Cmp_r64_rm64, home(SP, Full), frame_field(offset_of!(Frame, sp)));
            this.interpret_if(Jne_rel32_64);
            this.require_indirect_link();
            this.count_indirect();
            this.follow_indirect_link();
            this.go_to_target(Jmp_rm64);
        });
        let function = self.cache.targets.field(RCX, offset_of!(Entry, function));
        self.asm.op2(Cmp_rm32_imm32, function, self.block.function.0 as i32);
        self.asm.jump(Jne_rel32_64, tail_call);
        self.compare_stack_pointers(Ja_rel32_64);
        self.count_indirect();
        self.go_to_target(Jmp_rm64);
    }
}
