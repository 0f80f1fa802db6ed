//! Shows the heap the calls of allocators, without leaving translated code.
//!
//! Tail calls take an allocator's return to any function, so every return looks whether its frame is the awaited one.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register::{RAX, RSP};
use whyslow_guest::Memory;

use super::emitter::Emitter;
use super::layout::core_field;
use crate::riscv::Core;
use crate::riscv::block::BlockId;

/// Stands for a block's number at a return.
const RETURNS: u32 = u32::MAX;

impl Emitter<'_> {
    /// Comes before the first instruction of a block.
    pub(super) fn enter_allocator(&mut self) {
        if self.block.allocator.is_some() {
            self.tell_heap(self.id.0);
        }
    }

    /// Comes just before the host's return.
    pub(super) fn leave_allocator(&mut self) {
        if self.core.heap.is_some() {
            self.asm.op2(Cmp_r64_rm64, RSP, core_field(offset_of!(Core, allocator_frame)));
            self.rarely(Je_rel32_64, |this| this.tell_heap(RETURNS));
        }
    }

    fn tell_heap(&mut self, block: u32) {
        self.asm.constant(RAX, block.into());
        self.asm.jump(Call_rel32_64, self.cache.routines.follow_allocator);
    }
}

pub extern "sysv64" fn follow_allocator(core: &mut Core, block: u32, memory: &Memory) {
    if block == RETURNS {
        core.end_allocation(true, memory);
    } else if let Some(signature) = core.blocks[BlockId(block)].allocator {
        core.enter_allocator(signature);
    }
}
