//! The code that all translations share: the way in and the ways out.

use iced_x86::Code::*;
use iced_x86::Register::{self, *};
use whyslow_guest::x86::saved_components;
use whyslow_machine::runtime::Record;

use super::context::{
    BUDGET, CONTEXT, CONTEXT_BIAS, Context, HISTORY, KEPT_REGISTERS, MARKER, SCRATCH, SPARE, TALLY, field, home,
};
use super::first_level::{FirstLevel, Side};
use crate::x64::{Assembler, at, resized};

const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];
/// No flag that changes how instructions work is set.
const PLAIN_FLAGS: i32 = 2;

/// Stand for an exit's index: after a fault, and after a return to a call that translated code did not make.
pub const FAULTED: u32 = u32::MAX;
pub const RETURNED: u32 = u32::MAX - 1;

/// Runs translated code from a host address, and returns the index of its exit.
pub type Enter = unsafe extern "sysv64" fn(context: *mut Context, code: usize) -> u32;

pub struct Routines {
    /// An [`Enter`].
    pub enter: u32,
    /// Returns [`SCRATCH`] from `enter`.
    pub leave: u32,
    /// Leaves if the budget is spent. If not, it adds [`SCRATCH`] as a marker, and goes on at [`SPARE`].
    pub mark_or_leave: u32,
    /// Where a probe goes that has missed, by [`Side`].
    pub missed: [u32; 2],
    /// Logs the call of an allocator that is about to return.
    pub log_call: u32,
    pub recover: u32,
    pub foreign_resume: u32,
}

impl Routines {
    pub fn emit(asm: &mut Assembler, first_level: &FirstLevel) -> Self {
        let kept = (0..KEPT_REGISTERS as u32).map(|number| RAX + number);
        let state = [(BUDGET, field!(budget)), (TALLY, field!(tally)), (HISTORY, field!(history))];
        let move_extended = |asm: &mut Assembler, code| {
            asm.constant(RAX, saved_components());
            asm.constant(RDX, 0);
            asm.op2(Mov_r64_rm64, RCX, field!(extended));
            asm.op1(code, at(RCX, 0));
        };

        let enter = asm.here();
        CALLEE_SAVED.into_iter().for_each(|register| asm.op1(Push_r64, register));
        asm.op2(Lea_r64_m, CONTEXT, at(RDI, CONTEXT_BIAS as i32));
        asm.op2(Mov_r64_rm64, SCRATCH, RSI);
        asm.op2(Mov_rm64_r64, field!(host_stack), RSP);
        asm.op1(Stmxcsr_m32, field!(host_mxcsr));
        move_extended(asm, Xrstor64_mem);
        asm.op1(Push_rm64, field!(rflags));
        asm.op0(Popfq);
        state.into_iter().for_each(|(register, place)| asm.op2(Mov_r64_rm64, register, place));
        kept.clone().for_each(|register| asm.op2(Mov_r64_rm64, register, home(register)));
        asm.op1(Jmp_rm64, SCRATCH);

        let foreign_resume = asm.here();
        asm.op2(Mov_r64_rm64, SCRATCH, at(RSP, 0));
        asm.op2(Mov_rm64_r64, field!(rip), SCRATCH);
        asm.op2(Mov_r64_rm64, RSP, SPARE);
        asm.constant(SCRATCH, RETURNED.into());

        let leave = asm.here();
        kept.for_each(|register| asm.op2(Mov_rm64_r64, home(register), register));
        state.into_iter().for_each(|(register, place)| asm.op2(Mov_rm64_r64, place, register));
        asm.op2(Mov_r64_rm64, RSP, field!(host_stack));
        asm.op0(Pushfq);
        asm.op1(Pop_rm64, field!(rflags));
        asm.op1(Pushq_imm8, PLAIN_FLAGS);
        asm.op0(Popfq);
        move_extended(asm, Xsave64_mem);
        asm.op1(Ldmxcsr_m32, field!(host_mxcsr));
        if is_x86_feature_detected!("avx") {
            asm.op0(VEX_Vzeroupper);
        }
        asm.op2(Mov_r32_rm32, EAX, resized(SCRATCH, 4));
        CALLEE_SAVED.into_iter().rev().for_each(|register| asm.op1(Pop_r64, register));
        asm.op0(Retnq);

        let recover = asm.here();
        asm.constant(SCRATCH, FAULTED.into());
        asm.jump(Jmp_rel32_64, leave);

        let mark_or_leave = asm.here();
        asm.op2(Cmp_r64_rm64, BUDGET, field!(floor));
        asm.jump(Jl_rel32_64, leave);
        asm.op2(Mov_rm64_r64, field!(saved), RAX);
        asm.op2(Mov_r64_rm64, RAX, field!(stream));
        asm.op2(Mov_rm64_r64, at(RAX, 0), SCRATCH);
        asm.op2(Lea_r64_m, SCRATCH, at(TALLY, MARKER as i32));
        asm.op2(Mov_rm64_r64, at(RAX, 8), SCRATCH);
        asm.op2(Add_rm64_imm8, RAX, size_of::<Record>() as i32);
        asm.op2(Mov_rm64_r64, field!(stream), RAX);
        asm.op2(Mov_r64_rm64, RAX, field!(saved));
        asm.op1(Jmp_rm64, SPARE);

        let missed = [Side::Data, Side::Fetch].map(|side| first_level.emit_routine(asm, side));
        let log_call = super::allocations::emit_routine(asm);
        Self { enter, leave, mark_or_leave, missed, log_call, recover, foreign_resume }
    }
}
