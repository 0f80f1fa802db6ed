//! Looks up data accesses and fetched lines in the first-level caches. The flags must be dead or saved.

use iced_x86::Code::*;
use iced_x86::{EncodingKind, Instruction, MemoryOperand, Register};
use whyslow_machine::runtime::Record;

use super::context::{BUDGET, SCRATCH, SPARE, field, slot};
use super::emitter::Emitter;
use super::first_level::Side;
use super::look_ahead::IndexSource;
use super::operands::Resolved;
use crate::x64::{Assembler, Section, at, indexed, resized};
use crate::x86::block::{Block, Probe};
use crate::x86::probes::Address;
use crate::x86::stream::kind;

impl Emitter<'_> {
    /// Refreshes a stamp or, if it is 0, has the routine record the address that `load` puts in [`SPARE`].
    fn probe(&mut self, stamp: MemoryOperand, slot: u32, kind: u64, load: impl FnOnce(&mut Assembler)) {
        let (clock, missed) = (resized(BUDGET, 4), self.jit.asm.cursor(Section::Cold));
        self.op2(Cmp_rm32_r32, stamp, clock);
        self.jit.asm.jump(Jb_rel32_64, missed);
        self.op2(Mov_rm32_r32, stamp, clock);
        let resume = self.jit.asm.here();
        self.jit.asm.switch_to(Section::Cold);
        load(&mut self.jit.asm);
        self.op2(Mov_rm32_imm32, field!(site), 8 * slot as i32 + kind as i32);
        self.op2(Mov_rm32_imm32, field!(resume), resume as i32);
        self.jit.asm.jump(Jmp_rel32_64, self.jit.routines.missed[Side::of(kind) as usize]);
        self.jit.asm.switch_to(Section::Hot);
    }

    fn probe_constant(&mut self, address: u64, slot: u32, kind: u64) {
        let stamp = Side::of(kind).stamp(Register::None, address as u32 >> self.jit.first_level.line_shift());
        self.probe(stamp, slot, kind, |asm| asm.constant(SPARE, address));
    }

    pub fn probe_operand(&mut self, operand: MemoryOperand, probe: &Probe, source: Option<IndexSource>) {
        let line = resized(SPARE, 4);
        if operand == at(operand.base, 0) {
            self.op2(Mov_r32_rm32, line, resized(operand.base, 4));
        } else {
            self.op2(Lea_r32_m, line, operand);
        }
        self.op2(Shr_rm32_imm8, line, self.jit.first_level.line_shift() as i32);
        let kind = kind(probe, self.blocks.tell_stores);
        self.probe(Side::Data.stamp(SPARE, 0), probe.slot, kind, |asm| {
            source.inspect(|source| source.prefetch(asm, operand));
            asm.op2(Lea_r64_m, SPARE, operand);
        });
    }

    /// The probe follows the instructions `before`. Returns the address as it was resolved, if it had to be.
    pub fn probe_access(&mut self, address: Address, probe: &Probe, before: &[Instruction]) -> Option<Resolved> {
        if address.is_absolute() && address.segment == Register::None {
            self.probe_constant(address.displacement, probe.slot, kind(probe, self.blocks.tell_stores));
            return None;
        }
        let operand = self.resolve(address);
        let source = IndexSource::of(address.index, before, &mut self.jit.factory).filter(|_| operand.index.is_gpr64());
        self.probe_operand(operand, probe, source);
        Some((address, operand))
    }

    /// Probes the lines of `target`, but for those of a block that has `just_run`, which are still the latest used.
    pub fn probe_fetches(&mut self, target: &Block, just_run: Option<&Block>) {
        let line = self.blocks.line;
        for (address, slot) in target.lines(line) {
            if !just_run.is_some_and(|block| (block.pc / line..=(block.end() - 1) / line).contains(&(address / line))) {
                self.probe_constant(address, slot, Record::FETCH);
            }
        }
    }

    /// Probes the active lanes of a gather or scatter.
    pub fn probe_lanes(&mut self, insn: &Instruction, probe: &Probe) {
        let (indices, is_wide) = (insn.memory_index(), insn.is_vsib64());
        let (data, element) = (insn.op_register(u32::from(probe.writes)), insn.memory_size().element_size());
        let index_bytes = if is_wide { 8 } else { 4 };
        let (store_indices, load_mask, mask) = match (insn.encoding(), indices.size(), insn.op2_register()) {
            (EncodingKind::EVEX, 16, _) => (EVEX_Vmovups_xmmm128_k1z_xmm, VEX_Kmovw_r32_kr, insn.op_mask()),
            (EncodingKind::EVEX, 32, _) => (EVEX_Vmovups_ymmm256_k1z_ymm, VEX_Kmovw_r32_kr, insn.op_mask()),
            (EncodingKind::EVEX, ..) => (EVEX_Vmovups_zmmm512_k1z_zmm, VEX_Kmovw_r32_kr, insn.op_mask()),
            (_, index_size, mask) => {
                let loads =
                    [[VEX_Vmovmskps_r32_xmm, VEX_Vmovmskps_r32_ymm], [VEX_Vmovmskpd_r32_xmm, VEX_Vmovmskpd_r32_ymm]];
                let store = if index_size == 16 { VEX_Vmovups_xmmm128_xmm } else { VEX_Vmovups_ymmm256_ymm };
                (store, loads[usize::from(element == 8)][usize::from(mask.is_ymm())], mask)
            }
        };
        // A host that lacks the gather faults here.
        self.may_fault(probe.insn.into(), Register::None);
        self.op2(store_indices, field!(lanes), indices);
        self.op2(load_mask, resized(SPARE, 4), mask);
        self.op2(Mov_rm64_r64, field!(spill), SPARE);
        for lane in 0..(indices.size() / index_bytes).min(data.size() / element) {
            self.op2(Shr_rm32_imm8, field!(spill), 1);
            let inactive = self.jit.asm.jump_ahead(Jae_rel32_64);
            self.op1(Inc_rm64, slot(probe.amount()));
            let MemoryOperand { base, scale, displacement, .. } = self.resolve(Address::of(insn));
            let load = if is_wide { Mov_r64_rm64 } else { Movsxd_r64_rm32 };
            self.op2(load, SPARE, field!(lanes, Register::None, 1, lane * index_bytes));
            let index = resized(SPARE, if base.is_gpr32() { 4 } else { 8 });
            self.op2(Lea_r64_m, SCRATCH, indexed(base, index, scale, displacement as i32));
            self.probe_operand(at(SCRATCH, 0), probe, None);
            self.jit.asm.land(inactive);
        }
    }
}
