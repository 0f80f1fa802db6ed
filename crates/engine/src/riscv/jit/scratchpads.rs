//! Tells the accesses to scratchpads from those that go to the caches.

use std::mem::offset_of;
use std::ops::Range;

use iced_x86::Code::*;
use iced_x86::Register::{self, RAX};
use whyslow_machine::runtime::Misses;

use super::emitter::Emitter;
use super::layout::slot;
use crate::riscv::block::Probe;
use crate::x64::Jump;

/// With more, the interpreter sorts the accesses that come near them, so that a block's code stays small.
const MOST_REGIONS: usize = 8;
const CYCLES: u32 = (offset_of!(Misses, cycles) / size_of::<u64>()) as u32;

impl Emitter<'_> {
    /// Charges an access that a scratchpad serves. Returns the jumps by which it skips the caches. Overwrites `rax`.
    pub(super) fn probe_scratchpads(&mut self, probe: &Probe, base: Register, offset: i32) -> Vec<Jump> {
        let regions = &self.core.scratchpads.regions;
        if regions.len() > MOST_REGIONS {
            let hull = regions[0].range.start..regions[regions.len() - 1].range.end;
            self.compare_with(&hull, base, offset);
            self.interpret_if(Jb_rel32_64);
            return Vec::new();
        }
        let mut skips = Vec::new();
        for region in regions {
            self.compare_with(&region.range, base, offset);
            let stall = region.served[usize::from(probe.write)].stall as i32;
            if stall == 0 {
                skips.push(self.asm.jump_ahead(Jb_rel32_64));
                continue;
            }
            let elsewhere = self.asm.jump_ahead(Jae_rel32_64);
            self.asm.op2(Add_rm64_imm32, slot(probe.slot + CYCLES), stall);
            self.add_cycles(stall);
            skips.push(self.asm.jump_ahead(Jmp_rel32_64));
            self.asm.land(elsewhere);
        }
        skips
    }

    /// Sets the carry flag if the address is in `range`.
    fn compare_with(&mut self, range: &Range<u64>, base: Register, offset: i32) {
        self.asm.constant(RAX, (offset as u64).wrapping_sub(range.start));
        self.asm.op2(Add_r64_rm64, RAX, base);
        match i32::try_from(range.end - range.start) {
            Ok(length) => self.asm.op2(Cmp_rm64_imm32, RAX, length),
            // Only a hull is so long, and that may take in too much.
            Err(_) => self.asm.op0(Stc),
        }
    }
}
