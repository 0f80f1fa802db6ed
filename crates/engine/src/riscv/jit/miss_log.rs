//! Logs the addresses of the data accesses that miss, for the heap.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{RAX, RCX, RDX, RSP};
use whyslow_machine::runtime::Misses;

use super::layout::core_field;
use super::misses::CALLER_SAVED;
use super::routines::call_with_core;
use crate::riscv::Core;
use crate::riscv::heap::MissLog;
use crate::x64::{Assembler, at};

/// Where a probe must put its address before it calls such a routine.
pub fn probed_address() -> MemoryOperand {
    core_field(offset_of!(Core, miss_log.address))
}

/// Emits a routine that calls the miss routine `inner`, and logs the access if that has counted a miss.
pub fn around(asm: &mut Assembler, inner: u32) -> u32 {
    let start = asm.here();
    let [first_level, last_level] =
        [offset_of!(Misses, first_level), offset_of!(Misses, last_level)].map(|offset| at(RCX, offset as i32));
    let (length, entries) =
        (core_field(offset_of!(Core, miss_log.length)), core_field(offset_of!(Core, miss_log.entries)));
    // With the return address these are an even number of words, which keeps the stack's alignment.
    asm.op1(Push_rm64, first_level);
    asm.op1(Push_rm64, last_level);
    asm.op1(Push_r64, RCX);
    asm.jump(Call_rel32_64, inner);
    asm.op2(Mov_r64_rm64, RCX, at(RSP, 0));
    asm.op2(Mov_rm64_r64, at(RSP, 0), RDX);

    // The entry is always written, and kept only after a miss, so that nothing here branches on that.
    asm.op2(Mov_r64_rm64, RAX, probed_address());
    asm.op2(Add_r64_rm64, RAX, RAX);
    asm.op2(Add_r64_rm64, RAX, last_level);
    asm.op2(Sub_r64_rm64, RAX, at(RSP, 8));
    asm.op2(Mov_r64_rm64, RDX, length);
    asm.op2(Mov_rm64_r64, MemoryOperand { index: RDX, scale: 8, ..entries }, RAX);
    asm.op2(Add_r64_rm64, RDX, first_level);
    asm.op2(Sub_r64_rm64, RDX, at(RSP, 16));
    asm.op2(Mov_rm64_r64, length, RDX);
    asm.op2(Cmp_rm64_imm32, RDX, MissLog::CAPACITY as i32);
    asm.op1(Pop_r64, RDX);
    asm.op2(Lea_r64_m, RSP, at(RSP, 16));
    let is_full = asm.jump_ahead(Jae_rel32_64);
    asm.op0(Retnq);

    asm.land(is_full);
    CALLER_SAVED.into_iter().for_each(|register| asm.op1(Push_r64, register));
    call_with_core(asm, empty_log as *const ());
    CALLER_SAVED.into_iter().rev().for_each(|register| asm.op1(Pop_r64, register));
    asm.op0(Retnq);
    start
}

extern "sysv64" fn empty_log(core: &mut Core) {
    core.heap.iter_mut().for_each(|watch| watch.empty_log(&mut core.miss_log));
}
