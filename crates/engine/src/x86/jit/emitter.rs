//! The state of a translation in progress, and the small sequences that all its parts use.

use iced_x86::Code::{Add_AL_imm8, Jmp_rel32_64, Lahf, Mov_r32_rm32, Mov_r64_rm64, Mov_rm32_r32, Mov_rm64_imm32};
use iced_x86::Code::{Mov_rm64_r64, Sahf, Seto_rm8};
use iced_x86::Register::{AL, EAX, RAX};
use iced_x86::{Code, Register};

use super::context::{Flags, SCRATCH, SPARE, field};
use super::{Exit, Jit, Reason, Site};
use crate::x64::{Assembler, Operand, Section};
use crate::x86::block::{Block, BlockId, Blocks};

/// Emits code on behalf of one block.
pub struct Emitter<'a> {
    pub jit: &'a mut Jit,
    pub blocks: &'a Blocks,
    pub id: BlockId,
    pub block: &'a Block,
    pub flags: Flags,
}

impl Jit {
    /// Emits a way out in the cold section, and returns its address. `prepare` comes first in it.
    pub(super) fn cold_exit(&mut self, exit: Exit, prepare: impl FnOnce(&mut Assembler)) -> u32 {
        let section = self.asm.switch_to(Section::Cold);
        let address = self.asm.here();
        prepare(&mut self.asm);
        self.leave(exit);
        self.asm.switch_to(section);
        address
    }

    pub(super) fn leave(&mut self, exit: Exit) {
        self.asm.constant(SCRATCH, self.exits.len() as u64);
        self.asm.jump(Jmp_rel32_64, self.routines.leave);
        self.exits.push(exit);
    }

    /// Where the flags are at a block's head.
    pub(super) fn entry_flags(&self, id: BlockId) -> Flags {
        if self.translations[id.0 as usize].needs_flags { Flags::Saved } else { Flags::Dead }
    }

    pub(super) fn stale_exit(&mut self, id: BlockId) -> u32 {
        if self.translations[id.0 as usize].stale == 0 {
            let exit = Exit { reason: Reason::Stale, block: id, flags: self.entry_flags(id) };
            self.translations[id.0 as usize].stale = self.cold_exit(exit, |_| {});
        }
        self.translations[id.0 as usize].stale
    }
}

impl Emitter<'_> {
    pub fn op1(&mut self, code: Code, a: impl Into<Operand>) {
        self.jit.asm.op1(code, a);
    }

    pub fn op2(&mut self, code: Code, a: impl Into<Operand>, b: impl Into<Operand>) {
        self.jit.asm.op2(code, a, b);
    }

    pub fn exit(&self, reason: Reason) -> Exit {
        Exit { reason, block: self.id, flags: self.flags }
    }

    pub fn cold_exit(&mut self, reason: Reason) -> u32 {
        self.jit.cold_exit(self.exit(reason), |_| {})
    }

    /// Leaves here and now. `reason` gets the address of the code that follows.
    pub fn leave(&mut self, reason: impl FnOnce(u32) -> Reason) {
        self.jit.leave(self.exit(Reason::Lost));
        let (resume, exits) = (self.jit.asm.here(), self.jit.exits.len());
        self.jit.exits[exits - 1].reason = reason(resume);
    }

    /// Notes that a fault of the next host instruction is one of the guest's instruction `insn`.
    pub fn may_fault(&mut self, insn: usize, borrowed: Register) {
        let Self { id: block, flags, .. } = *self;
        self.jit.sites.push(Site { code: self.jit.asm.here(), block, insn: insn as u8, flags, borrowed });
    }

    /// Lets what follows clobber the flags. It clobbers [`SPARE`].
    pub fn save_flags(&mut self) {
        if self.flags == Flags::Live {
            self.op2(Mov_r64_rm64, SPARE, RAX);
            self.jit.asm.op0(Lahf);
            self.op1(Seto_rm8, AL);
            self.op2(Mov_rm32_r32, field!(saved_flags), EAX);
            self.op2(Mov_r64_rm64, RAX, SPARE);
            self.flags = Flags::Saved;
        }
    }

    /// As [`Emitter::save_flags`], unless they are not `needed`.
    pub fn free_flags(&mut self, needed: bool) {
        if needed { self.save_flags() } else { self.flags = Flags::Dead }
    }

    /// Comes before a guest's instruction that reads or writes flags. It clobbers [`SPARE`].
    pub fn restore_flags(&mut self) {
        if self.flags == Flags::Saved {
            self.op2(Mov_r64_rm64, SPARE, RAX);
            self.op2(Mov_r32_rm32, EAX, field!(saved_flags));
            // This overflows exactly if `al` is 1.
            self.op2(Add_AL_imm8, AL, i32::from(i8::MAX));
            self.jit.asm.op0(Sahf);
            self.op2(Mov_r64_rm64, RAX, SPARE);
        }
        self.flags = Flags::Live;
    }

    /// Stores a guest address. It may clobber `through`. `then` comes just before the store.
    pub fn store_constant(
        &mut self,
        place: iced_x86::MemoryOperand,
        value: u64,
        through: Register,
        then: impl FnOnce(&mut Self),
    ) {
        if let Ok(small) = i32::try_from(value) {
            then(self);
            self.op2(Mov_rm64_imm32, place, small);
        } else {
            self.jit.asm.constant(through, value);
            then(self);
            self.op2(Mov_rm64_r64, place, through);
        }
    }
}
