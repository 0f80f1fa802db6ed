//! The code that all translations share: the way in and out, and the calls into Rust.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register::{self, *};
use whyslow_guest::{Hart, Memory};
use whyslow_isa::riscv::{Insn, Kind};
use whyslow_stacks::{Frame, FunctionId};

use super::layout::{BUDGET, BUDGET_SHIFT, CORE, CORE_BIAS, GUEST_MEMORY, HISTORY, MIRRORED, PINNED, TALLY};
use super::layout::{core_field, float, hart_field, stored};
use super::misses::{CALLER_SAVED, MissRoutines};
use super::{allocations, fpu};
use crate::riscv::{Core, semantics};
use crate::x64::{Assembler, Variables, absolute, at};

/// The index of the exit that means "go on at `hart.pc`, without hazards".
pub const LOOKUP_EXIT: u64 = 0;
/// Set in the value of an exit that is the host address of a fault.
pub const FAULTED: u64 = 1 << 32;

const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];

/// Runs translated code from a host address. Returns the index of its exit, or [`FAULTED`] and an address.
pub type Enter = unsafe extern "sysv64" fn(core: *mut Core, code: u64, base: *mut u8, memory: *mut Memory) -> u64;

/// Host addresses.
#[derive(Default)]
pub struct Routines {
    /// An [`Enter`].
    pub enter: u32,
    /// Returns `rax` from `enter`.
    pub leave: u32,
    pub recover: u32,
    /// Where a return goes if translated code did not make the call.
    pub foreign_resume: u32,
    pub misses: MissRoutines,
    /// Runs the [`Insn`] at `rax`. Sets the zero flag if it stopped.
    pub execute: u32,
    /// Points an indirect link at the target in `rax`. `rcx` holds its function above the link's slot. Sets the zero
    /// flag if it cannot.
    pub relink: u32,
    /// Calls [`allocations::follow_allocator`] with `eax`, and with the core up to date.
    pub follow_allocator: u32,
    /// Turns the operands in `rax` and `rcx` into an index of a latency table, in `rax`.
    pub magnitudes: u32,
    /// A word with the bits that no guest address has.
    pub wild_bits: u32,
    /// A word to store MXCSR in, and a table from its low byte to the guest's flags.
    pub mxcsr: u32,
    pub guest_flags: u32,
    /// A byte that is 1 while the hart is known to hold all the flags.
    pub flags_watched: u32,
    /// A vector that boxes the single in a register.
    pub nan_box: u32,
}

impl Routines {
    pub fn emit(asm: &mut Assembler, variables: &mut Variables, core: &mut Core) -> Self {
        let [host_stack, memory, mxcsr, wild_bits] =
            [0, 0, 0, !(Memory::SIZE - 1)].map(|word| variables.words(&[word]));
        let guest_flags =
            variables.bytes(&std::array::from_fn::<_, 256, _>(|byte| fpu::guest_flags(byte as u32) as u8));
        let top = core_field(offset_of!(Core, stacks.thread.top));
        let tally = core_field(offset_of!(Core, stacks.thread.tally));
        let budget = core_field(offset_of!(Core, budget));
        let history = core_field(offset_of!(Core, predictor.history));
        let mut routines = Self {
            flags_watched: variables.words(&[0]),
            nan_box: variables.words(&[u64::MAX << 32, 0]),
            wild_bits,
            mxcsr,
            guest_flags,
            enter: asm.here(),
            ..Self::default()
        };

        let store_budget = |asm: &mut Assembler| {
            asm.op2(Mov_r64_rm64, RCX, BUDGET);
            asm.op2(Sar_rm64_imm8, RCX, BUDGET_SHIFT as i32);
            asm.op1(Inc_rm64, RCX);
            asm.op2(Mov_rm64_r64, budget, RCX);
        };

        CALLEE_SAVED.into_iter().for_each(|register| asm.op1(Push_r64, register));
        asm.op2(Mov_rm64_r64, absolute(host_stack), RSP);
        asm.op2(Mov_rm64_r64, absolute(memory), RCX);
        asm.op2(Lea_r64_m, CORE, at(RDI, CORE_BIAS));
        asm.op2(Lea_r64_m, GUEST_MEMORY, at(RDX, core.memory_model.line_shift() as i32));
        asm.op2(Mov_r64_rm64, RAX, RSI);
        asm.op2(Mov_r64_rm64, RSP, top);
        asm.op2(Mov_r64_rm64, TALLY, tally);
        asm.op2(Mov_r64_rm64, BUDGET, budget);
        asm.op1(Dec_rm64, BUDGET);
        asm.op2(Shl_rm64_imm8, BUDGET, BUDGET_SHIFT as i32);
        asm.op2(Mov_r8_rm8, HISTORY, history);
        load_pinned(asm);
        load_mirrors(asm);
        asm.op1(Jmp_rm64, RAX);

        routines.foreign_resume = asm.here();
        asm.op2(Mov_r64_rm64, RAX, at(RSP, 0));
        asm.op2(Mov_rm64_r64, hart_field(offset_of!(Hart, pc)), RAX);
        finish_return(asm);
        asm.constant(RAX, LOOKUP_EXIT);

        routines.leave = asm.here();
        asm.op0(VEX_Vzeroupper);
        store_pinned(asm);
        asm.op2(Mov_rm8_r8, history, HISTORY);
        store_budget(asm);
        asm.op2(Mov_rm64_r64, tally, TALLY);
        asm.op2(Mov_rm64_r64, top, RSP);
        asm.op2(Mov_r64_rm64, RSP, absolute(host_stack));
        CALLEE_SAVED.into_iter().rev().for_each(|register| asm.op1(Pop_r64, register));
        asm.op0(Retnq);

        routines.recover = asm.here();
        asm.op2(Bts_rm64_imm8, RAX, FAULTED.ilog2() as i32);
        asm.jump(Jmp_rel32_64, routines.leave);

        routines.misses = MissRoutines::emit(asm, variables, core);

        routines.execute = asm.here();
        store_pinned(asm);
        asm.op1(Push_r64, RAX);
        asm.op2(Mov_r64_rm64, RSI, RAX);
        asm.op2(Mov_r64_rm64, RDX, absolute(memory));
        call_with_core(asm, execute as *const ());
        asm.op1(Pop_r64, RCX);
        load_pinned(asm);
        asm.op2(Test_rm8_r8, AL, AL);
        asm.op0(Retnq);

        routines.relink = asm.here();
        CALLER_SAVED.into_iter().for_each(|register| asm.op1(Push_r64, register));
        asm.op2(Mov_rm64_r64, tally, TALLY);
        asm.op2(Mov_r64_rm64, RSI, RAX);
        asm.op2(Mov_r64_rm64, RDX, RCX);
        call_with_core(asm, relink as *const ());
        CALLER_SAVED.into_iter().rev().for_each(|register| asm.op1(Pop_r64, register));
        asm.op2(Test_rm8_r8, AL, AL);
        asm.op0(Retnq);

        routines.follow_allocator = asm.here();
        store_pinned(asm);
        store_budget(asm);
        asm.op2(Mov_rm64_r64, tally, TALLY);
        asm.op2(Lea_r64_m, RCX, at(RSP, 8));
        asm.op2(Mov_rm64_r64, top, RCX);
        asm.op1(Push_r64, RAX);
        asm.op2(Mov_r32_rm32, ESI, EAX);
        asm.op2(Mov_r64_rm64, RDX, absolute(memory));
        call_with_core(asm, allocations::follow_allocator as *const ());
        asm.op1(Pop_r64, RCX);
        load_pinned(asm);
        asm.op0(Retnq);

        routines.magnitudes = asm.here();
        asm.op1(Push_r64, RDX);
        for operand in [RAX, RCX] {
            asm.op2(Mov_r64_rm64, RDX, operand);
            asm.op2(Sar_rm64_imm8, RDX, 63);
            asm.op2(Xor_r64_rm64, operand, RDX);
            asm.op2(Lzcnt_r64_rm64, operand, operand);
            asm.op2(And_rm32_imm8, EDX, 64);
            asm.op2(Sub_r64_rm64, RDX, operand);
            asm.op2(Lea_r64_m, operand, at(RDX, 64));
        }
        asm.op2(Shl_rm32_imm8, EAX, 7);
        asm.op2(Add_r32_rm32, EAX, ECX);
        asm.op1(Pop_r64, RDX);
        asm.op0(Retnq);
        routines
    }
}

/// Pops what `ret` leaves of a [`Frame`], going back to the caller's tally.
pub fn finish_return(asm: &mut Assembler) {
    asm.op2(Mov_r64_rm64, TALLY, at(RSP, offset_of!(Frame, caller) as i32 - 8));
    asm.op2(Add_rm64_imm8, RSP, size_of::<Frame>() as i32 - 8);
}

fn load_pinned(asm: &mut Assembler) {
    PINNED.into_iter().for_each(|(guest, host)| asm.op2(Mov_r64_rm64, host, stored(guest)));
}

fn load_mirrors(asm: &mut Assembler) {
    for (index, guest) in MIRRORED.into_iter().enumerate() {
        asm.op2(VEX_Vmovsd_xmm_m64, XMM2 + index as u32, float(guest));
    }
}

fn store_pinned(asm: &mut Assembler) {
    PINNED.into_iter().for_each(|(guest, host)| asm.op2(Mov_rm64_r64, stored(guest), host));
}

pub fn call_with_core(asm: &mut Assembler, function: *const ()) {
    asm.op0(VEX_Vzeroupper);
    asm.op2(Lea_r64_m, RDI, at(CORE, -CORE_BIAS));
    asm.constant(RAX, function as u64);
    asm.op1(Call_rm64, RAX);
    load_mirrors(asm);
}

extern "sysv64" fn relink(core: &mut Core, pc: u64, function_and_link: u64) -> bool {
    core.stacks.relink(function_and_link as u32, pc, FunctionId((function_and_link >> 32) as u32))
}

extern "sysv64" fn execute(core: &mut Core, insn: &Insn, memory: &mut Memory) -> bool {
    let touches_fcsr = matches!(insn.kind, Kind::Csr { .. });
    if touches_fcsr {
        fpu::collect_flags(&mut core.hart);
    }
    let completed = semantics::execute(insn, core.xlen, &mut core.hart, memory).is_ok();
    if touches_fcsr {
        fpu::lend(&core.hart);
    }
    completed
}
