//! Logs the calls of allocators without leaving translated code.
//!
//! An allocator's entry notes its arguments and its frame, unless another's call is pending. Tail calls take the return
//! to any function, so every return looks whether its frame is that one.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, EAX, RAX, RCX, RDI, RDX, RSI};

use super::context::{BUDGET, SCRATCH, SPARE, TALLY, field};
use super::emitter::Emitter;
use crate::heap::Signature;
use crate::x64::{Assembler, Section, at};

const ARGUMENTS: [Register; 4] = [RDI, RSI, RDX, RCX];

/// A call that has not returned. All zeros stand for none.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Pending {
    /// The top of the shadow stack inside it.
    pub frame: usize,
    old: u64,
    size: u64,
    count: u64,
    place: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Logged {
    pub old: u64,
    pub new: u64,
    pub size: u64,
    pub count: u64,
    pub tally: *mut u64,
    pub budget: i64,
    /// The address of the next record in the stream.
    pub stream: usize,
}

/// Emits the routine that logs the pending call with the result in `rax`, and goes on at [`SPARE`].
pub fn emit_routine(asm: &mut Assembler) -> u32 {
    let start = asm.here();
    asm.op2(Mov_rm64_r64, field!(saved), RAX);
    asm.op2(Mov_r64_rm64, SCRATCH, field!(pending.place));
    asm.op2(Test_rm64_r64, SCRATCH, SCRATCH);
    let is_returned = asm.jump_ahead(Je_rel32_64);
    asm.op2(Test_rm32_r32, EAX, EAX);
    asm.op2(Mov_r32_imm32, EAX, 0);
    let has_failed = asm.jump_ahead(Jne_rel32_64);
    asm.op2(Mov_r64_rm64, RAX, at(SCRATCH, 0));
    asm.land(is_returned);
    asm.land(has_failed);
    asm.op2(Mov_r64_rm64, SCRATCH, field!(next_call));
    asm.op2(Mov_rm64_r64, logged(offset_of!(Logged, new)), RAX);
    for (offset, source) in [
        (offset_of!(Logged, old), field!(pending.old)),
        (offset_of!(Logged, size), field!(pending.size)),
        (offset_of!(Logged, count), field!(pending.count)),
    ] {
        asm.op2(Mov_r64_rm64, RAX, source);
        asm.op2(Mov_rm64_r64, logged(offset), RAX);
    }
    asm.op2(Mov_rm64_r64, logged(offset_of!(Logged, tally)), TALLY);
    finish(asm, RAX);
    asm.op2(Mov_rm64_imm32, field!(pending.frame), 0);
    asm.op2(Mov_r64_rm64, RAX, field!(saved));
    asm.op1(Jmp_rm64, SPARE);
    start
}

/// A field of the call that [`SCRATCH`] points at.
fn logged(offset: usize) -> MemoryOperand {
    at(SCRATCH, offset as i32)
}

/// Adds when the call was, and moves on to the next.
fn finish(asm: &mut Assembler, through: Register) {
    asm.op2(Mov_rm64_r64, logged(offset_of!(Logged, budget)), BUDGET);
    asm.op2(Mov_r64_rm64, through, field!(stream));
    asm.op2(Mov_rm64_r64, logged(offset_of!(Logged, stream)), through);
    asm.op2(Add_rm64_imm8, SCRATCH, size_of::<Logged>() as i32);
    asm.op2(Mov_rm64_r64, field!(next_call), SCRATCH);
}

impl Emitter<'_> {
    /// The flags must be dead or saved.
    pub fn enter_allocator(&mut self, Signature { old, size, count, place }: Signature) {
        self.op2(Cmp_rm64_imm8, field!(pending.frame), 0);
        let is_nested = self.jit.asm.jump_ahead(Jne_rel32_64);
        if size.is_some() {
            self.store_argument(field!(pending.old), old, 0);
            self.store_argument(field!(pending.size), size, 0);
            self.store_argument(field!(pending.count), count, 1);
            self.store_argument(field!(pending.place), place, 0);
            self.op2(Mov_r64_rm64, SCRATCH, field!(top));
            self.op2(Mov_rm64_r64, field!(pending.frame), SCRATCH);
        } else {
            self.op2(Mov_r64_rm64, SCRATCH, field!(next_call));
            self.store_argument(logged(offset_of!(Logged, old)), old, 0);
            self.op2(Mov_rm64_imm32, logged(offset_of!(Logged, new)), 0);
            self.op2(Mov_rm64_imm32, logged(offset_of!(Logged, size)), 0);
            finish(&mut self.jit.asm, SPARE);
        }
        self.jit.asm.land(is_nested);
    }

    fn store_argument(&mut self, place: MemoryOperand, argument: Option<u8>, otherwise: i32) {
        match argument {
            Some(argument) => self.op2(Mov_rm64_r64, place, ARGUMENTS[usize::from(argument)]),
            None => self.op2(Mov_rm64_imm32, place, otherwise),
        }
    }

    /// Comes before a return. The flags must be dead or saved.
    pub fn leave_allocator(&mut self) {
        self.op2(Mov_r64_rm64, SCRATCH, field!(top));
        self.op2(Cmp_r64_rm64, SCRATCH, field!(pending.frame));
        let onwards = self.jit.asm.jump(Je_rel32_64, self.jit.asm.cursor(Section::Cold)).end();
        self.jit.asm.switch_to(Section::Cold);
        self.op2(Lea_r64_m, SPARE, MemoryOperand::with_base_displ(Register::RIP, onwards.into()));
        self.jit.asm.jump(Jmp_rel32_64, self.jit.routines.log_call);
        self.jit.asm.switch_to(Section::Hot);
    }
}
