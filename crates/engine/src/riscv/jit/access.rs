//! Loads, stores and the inline probes of the memory model.
//!
//! A probe reads one byte per cache line, which says whether an access there would change the model's state. Only
//! those that would leave the hot path.

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, RAX, RCX, XMM0};
use whyslow_isa::Xlen;
use whyslow_isa::riscv::{Insn, Precision};

use super::emitter::Emitter;
use super::float::result_register;
use super::layout::Width::{self, Full};
use super::layout::{GUEST_MEMORY, data_state, pinned, slot};
use super::miss_log::probed_address;
use crate::x64::{absolute, at, indexed, resized};

impl Emitter<'_> {
    pub(super) fn load_integer(&mut self, bytes: u8, signed: bool, insn: &Insn) {
        let source = self.guest_address(insn, false);
        let result = pinned(insn.rd).unwrap_or(RAX);
        let (code, register) = match (bytes, signed) {
            (1, true) => (Movsx_r64_rm8, result),
            (2, true) => (Movsx_r64_rm16, result),
            (4, true) => (Movsxd_r64_rm32, result),
            (1, false) => (Movzx_r32_rm8, resized(result, 4)),
            (2, false) => (Movzx_r32_rm16, resized(result, 4)),
            (4, false) => (Mov_r32_rm32, resized(result, 4)),
            _ => (Mov_r64_rm64, result),
        };
        self.may_fault();
        self.asm.op2(code, register, source);
        self.commit(insn.rd, result, Full);
    }

    pub(super) fn store_integer(&mut self, bytes: u8, insn: &Insn) {
        let destination = self.guest_address(insn, true);
        let value = self.in_register(insn.rs2, RAX);
        let code = match bytes {
            1 => Mov_rm8_r8,
            2 => Mov_rm16_r16,
            4 => Mov_rm32_r32,
            _ => Mov_rm64_r64,
        };
        self.may_fault();
        self.asm.op2(code, destination, resized(value, bytes.into()));
    }

    pub(super) fn load_float(&mut self, precision: Precision, insn: &Insn) {
        let size = Width::from(precision);
        let source = self.guest_address(insn, false);
        self.may_fault();
        self.asm.op2(size.pick(VEX_Vmovss_xmm_m32, VEX_Vmovsd_xmm_m64), result_register(insn.rd), source);
        self.float_result(insn.rd, result_register(insn.rd), size);
    }

    pub(super) fn store_float(&mut self, precision: Precision, insn: &Insn) {
        let size = Width::from(precision);
        let destination = self.guest_address(insn, true);
        let value = self.in_xmm(insn.rs2, XMM0);
        self.may_fault();
        self.asm.op2(size.pick(VEX_Vmovss_m32_xmm, VEX_Vmovsd_m64_xmm), destination, value);
    }

    pub(super) fn atomic(&mut self, insn: &Insn) {
        self.guest_address(insn, insn.op().memory.is_some_and(|access| access.writes));
        self.execute_in_rust();
        self.in_rcx = None;
    }

    /// If the next host instruction faults, the interpreter takes over at the current operation.
    pub(super) fn may_fault(&mut self) {
        self.cache.faults.insert(self.asm.here(), self.interpreter_exit());
    }

    /// Checks and probes an instruction's address, and returns its place in host memory, which may use `rcx`.
    fn guest_address(&mut self, insn: &Insn, write: bool) -> MemoryOperand {
        let (base, offset) = self.base_and_offset(insn);
        let probe = self.block.probes.iter().find(|probe| probe.op == self.op);
        // The probe of a wild address faults. No offset from a valid one reaches past the guards around guest memory.
        let is_cached = self.core.memory_model.data_map().is_some();
        let is_checked = probe.is_some() && is_cached && self.core.outside.is_none();
        if self.xlen() == Xlen::Rv64 && !is_checked && self.in_range & 1 << insn.rs1 == 0 {
            self.asm.op2(Test_rm64_r64, absolute(self.cache.routines.wild_bits), base);
            self.interpret_if(Jne_rel32_64);
        }
        self.in_range |= 1 << insn.rs1;
        let model = &self.core.memory_model;
        let shift = model.line_shift() as i32;
        let place = indexed(GUEST_MEMORY, base, 1, offset - shift);
        if let Some(line) = self.core.watched_line.filter(|_| write) {
            self.asm.constant(RAX, (offset as u64).wrapping_sub(line & !63));
            self.asm.op2(Add_r64_rm64, RAX, base);
            self.asm.op2(Cmp_rm64_imm32, RAX, 64);
            self.interpret_if(Jb_rel32_64);
        }
        let skips = probe.map_or_else(Vec::new, |probe| self.probe_scratchpads(probe, base, offset));
        if let Some((outside, &probe)) = self.core.outside.as_deref().zip(probe) {
            self.gate(outside, probe, insn, (base, offset));
        } else if let Some(probe) = probe.filter(|_| is_cached) {
            if offset == 0 {
                self.asm.op3(VEX_Sarx_r64_rm64_r64, RAX, base, GUEST_MEMORY);
            } else {
                self.asm.op2(Lea_r64_m, RAX, at(base, offset));
                self.asm.op2(Sar_rm64_imm8, RAX, shift);
            }
            let threshold = if probe.write { model.store_threshold() } else { model.load_threshold() };
            let flag = data_state(RAX);
            self.may_fault();
            self.asm.op2(Cmp_rm8_imm8, flag, i32::from(threshold));
            self.cache.probes.note(self.block.function, self.id, *probe, self.asm.here() - 1);
            self.rarely(Jb_rel32_64, |this| {
                let misses = &this.cache.routines.misses;
                let routine = if probe.write { misses.store } else { misses.load };
                // What misses in the model is likely to miss on the host, which can fetch it meanwhile.
                this.asm.op1(Prefetcht0_m8, place);
                if this.core.heap.is_some() {
                    this.asm.op2(Mov_rm64_r64, probed_address(), base);
                    this.asm.op2(Add_rm64_imm32, probed_address(), offset);
                }
                this.prefetch_gather();
                this.asm.op2(Lea_r64_m, RCX, slot(probe.slot));
                this.asm.jump(Call_rel32_64, routine);
                this.in_rcx = None;
                this.base_and_offset(insn);
            });
        }
        skips.into_iter().for_each(|skip| self.asm.land(skip));
        self.probed = true;
        place
    }

    pub(super) fn base_and_offset(&mut self, insn: &Insn) -> (Register, i32) {
        if self.in_rcx == Some(insn.rs1) {
            return (RCX, insn.imm);
        }
        let base = self.in_register(insn.rs1, RCX);
        if self.xlen() == Xlen::Rv64 {
            if base == RCX {
                self.in_rcx = Some(insn.rs1);
            }
            return (base, insn.imm);
        }
        self.asm.op2(Lea_r32_m, Register::ECX, at(base, insn.imm));
        (RCX, 0)
    }

    /// Probes one of the block's lines.
    pub(super) fn probe_fetch(&mut self, line: usize) {
        let (address, misses) = self.block.lines[line];
        let state = self.fetch_state(address);
        self.asm.op2(Cmp_rm8_imm8, state, i32::from(self.core.memory_model.fetch_threshold()));
        self.rarely(Jb_rel32_64, |this| {
            this.note_fetch(address, this.block.fetcher_of(address));
            let routines = &this.cache.routines.misses;
            this.call_fetch_routine(if line == 0 { routines.entry } else { routines.fetch }, address, misses);
        });
    }

    /// The byte of the fetch map for `address`. May overwrite `rax`.
    pub(super) fn fetch_state(&mut self, address: u64) -> MemoryOperand {
        let model = &self.core.memory_model;
        let map = model.fetch_map().expect("a block has lines only if fetches are modelled");
        let state = map as u64 + (address >> model.line_shift());
        if state <= i32::MAX as u64 {
            return absolute(state as u32);
        }
        self.asm.constant(RAX, state);
        at(RAX, 0)
    }

    pub(super) fn call_fetch_routine(&mut self, routine: u32, address: u64, counters: u32) {
        self.asm.constant(RAX, address >> self.core.memory_model.line_shift());
        self.asm.op2(Lea_r64_m, RCX, slot(counters));
        self.asm.jump(Call_rel32_64, routine);
    }
}
