//! Appends data accesses and fetched lines to the stream. Ordinary ones leave the flags alone.

use iced_x86::Code::*;
use iced_x86::{EncodingKind, Instruction, MemoryOperand, Register};
use whyslow_machine::runtime::Record;

use super::context::{SPARE, STREAM, TALLY, field, slot};
use super::emitter::Emitter;
use super::operands::Resolved;
use crate::x64::{at, indexed, resized};
use crate::x86::block::{Block, Probe};
use crate::x86::probes::Address;
use crate::x86::stream::kind;

const RECORD_BYTES: i32 = size_of::<Record>() as i32;

impl Emitter<'_> {
    fn address_field(&self) -> MemoryOperand {
        at(STREAM, i32::from(self.pending) * RECORD_BYTES)
    }

    fn store_site(&mut self, slot: u32, kind: u64) {
        self.op2(Lea_r64_m, SPARE, at(TALLY, 8 * slot as i32 + kind as i32));
        self.op2(Mov_rm64_r64, at(STREAM, i32::from(self.pending) * RECORD_BYTES + 8), SPARE);
    }

    fn store_record(&mut self, operand: MemoryOperand, probe: &Probe) {
        let is_register = operand == at(operand.base, 0) && operand.base.is_gpr64();
        if !is_register {
            self.op2(Lea_r64_m, SPARE, operand);
        }
        self.op2(Mov_rm64_r64, self.address_field(), if is_register { operand.base } else { SPARE });
        self.store_site(probe.slot, kind(probe, self.blocks.tell_stores));
    }

    pub fn record_access(&mut self, address: Address, probe: &Probe) -> Resolved {
        let operand = self.resolve(address);
        self.store_record(operand, probe);
        self.pending += 1;
        (address, operand)
    }

    /// Records the lines of `target`, but for those of a block that has `just_run`, which are still the latest used.
    pub fn record_fetches(&mut self, target: &Block, just_run: Option<&Block>) {
        let line = self.blocks.line;
        for (address, slot) in target.lines(line) {
            if !just_run.is_some_and(|block| (block.pc / line..=(block.end() - 1) / line).contains(&(address / line))) {
                self.store_constant(self.address_field(), address, SPARE, |_| {});
                self.store_site(slot, Record::FETCH);
                self.pending += 1;
            }
        }
    }

    pub fn advance_stream(&mut self) {
        if self.pending > 0 {
            self.op2(Lea_r64_m, STREAM, self.address_field());
            self.pending = 0;
        }
    }

    /// Records the active lanes of a gather or scatter.
    pub fn record_lanes(&mut self, insn: &Instruction, probe: &Probe) {
        self.save_flags();
        self.advance_stream();
        let (indices, is_wide) = (insn.memory_index(), insn.is_vsib64());
        let (data, element) = (insn.op_register(u32::from(probe.writes)), insn.memory_size().element_size());
        let (spare, index_bytes) = (resized(SPARE, 4), if is_wide { 8 } else { 4 });
        let (store_indices, load_mask, mask) = match (insn.encoding(), indices.size(), element, insn.op2_register()) {
            (EncodingKind::EVEX, 16, ..) => (EVEX_Vmovups_xmmm128_k1z_xmm, VEX_Kmovw_r32_kr, insn.op_mask()),
            (EncodingKind::EVEX, 32, ..) => (EVEX_Vmovups_ymmm256_k1z_ymm, VEX_Kmovw_r32_kr, insn.op_mask()),
            (EncodingKind::EVEX, ..) => (EVEX_Vmovups_zmmm512_k1z_zmm, VEX_Kmovw_r32_kr, insn.op_mask()),
            (_, index_size, _, mask) => {
                let loads =
                    [[VEX_Vmovmskps_r32_xmm, VEX_Vmovmskps_r32_ymm], [VEX_Vmovmskpd_r32_xmm, VEX_Vmovmskpd_r32_ymm]];
                let store = if index_size == 16 { VEX_Vmovups_xmmm128_xmm } else { VEX_Vmovups_ymmm256_ymm };
                (store, loads[usize::from(element == 8)][usize::from(mask.is_ymm())], mask)
            }
        };
        // A host that lacks the gather faults here.
        self.may_fault(probe.insn.into(), Register::None);
        self.op2(store_indices, field!(lanes), indices);
        self.op2(load_mask, spare, mask);
        self.op2(Mov_rm64_r64, field!(spill), SPARE);
        let base = self.resolve(Address::of(insn));
        for lane in 0..(indices.size() / index_bytes).min(data.size() / element) {
            let load = if is_wide { Mov_r64_rm64 } else { Movsxd_r64_rm32 };
            self.op2(load, SPARE, field!(lanes, Register::None, 1, lane * index_bytes));
            let index = resized(SPARE, if base.base.is_gpr32() { 4 } else { 8 });
            self.store_record(indexed(base.base, index, base.scale, base.displacement as i32), probe);
            // An inactive lane's record is overwritten by the next.
            self.op2(Shr_rm32_imm8, field!(spill), 1);
            self.op2(Sbb_r64_rm64, SPARE, SPARE);
            self.op2(Sub_rm64_r64, slot(probe.amount()), SPARE);
            self.op2(And_rm32_imm8, spare, RECORD_BYTES);
            self.op2(Add_r64_rm64, STREAM, SPARE);
        }
    }
}
