//! What an attached core has in place of data probes: a test that lets most accesses pass, and a way to pause at the rest.
//!
//! A pause is an ordinary exit just before the access. Rust performs the access, and translated code is entered again
//! just after it, so the rest of the block needs neither the interpreter nor a lookup.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register::{self, AL, RAX, RCX, RDX, RSI};
use whyslow_guest::Memory;
use whyslow_isa::riscv::Insn;

use super::emitter::Emitter;
use super::layout::{HISTORY, TALLY, core_field};
use super::misses::CALLER_SAVED;
use super::routines::call_with_core;
use super::{Exit, Jit, resume};
use crate::riscv::Core;
use crate::riscv::block::Probe;
use crate::riscv::interpreter::Flow;
use crate::riscv::outside::{Outside, Site};
use crate::x64::{Assembler, Variables, absolute, at};

#[derive(Default)]
pub(super) struct Gates {
    /// Takes an address in `rax` and a [`Site`] in `rcx`. Clears the zero flag if the core must pause.
    gate: u32,
    /// Takes an address in `rax` and a program counter in `rcx`.
    note_fetch: u32,
    /// A word that holds the address of the data map.
    data_map: u32,
    #[expect(clippy::vec_box, reason = "translated code holds their addresses")]
    sites: Vec<Box<Site>>,
}

impl Gates {
    pub fn emit(asm: &mut Assembler, variables: &mut Variables, core: &Core) -> Self {
        if core.outside.is_none() {
            return Self::default();
        }
        let history = core_field(offset_of!(Core, predictor.history));
        let mut routine = |function: *const ()| {
            let start = asm.here();
            CALLER_SAVED.into_iter().for_each(|register| asm.op1(Push_r64, register));
            asm.op2(Mov_rm64_r64, core_field(offset_of!(Core, stacks.thread.tally)), TALLY);
            asm.op2(Mov_rm8_r8, history, HISTORY);
            asm.op2(Mov_r64_rm64, RSI, RAX);
            asm.op2(Mov_r64_rm64, RDX, RCX);
            call_with_core(asm, function);
            asm.op2(Mov_r8_rm8, HISTORY, history);
            CALLER_SAVED.into_iter().rev().for_each(|register| asm.op1(Pop_r64, register));
            asm.op2(Test_rm8_r8, AL, AL);
            asm.op0(Retnq);
            start
        };
        let data_map = variables.words(&[core.memory_model.data_map().map_or(0, |map| map as u64)]);
        Self { gate: routine(gate as _), note_fetch: routine(note_fetch as _), data_map, sites: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.sites.clear();
    }
}

extern "sysv64" fn gate(core: &mut Core, address: u64, site: &Site) -> bool {
    core.gate(site, address)
}

extern "sysv64" fn note_fetch(core: &mut Core, address: u64, pc: u64) {
    core.note_fetch(address, pc);
}

impl Emitter<'_> {
    /// For an access at `base + offset`, where `base` is known to be within reach of guest memory.
    pub(super) fn gate(&mut self, outside: &Outside, probe: Probe, insn: &Insn, (base, offset): (Register, i32)) {
        let model = &self.core.memory_model;
        let needs_rust = if outside.write_policy.is_some() {
            self.asm.op2(Lea_r64_m, RAX, at(base, offset));
            self.asm.op2(Sar_rm64_imm8, RAX, model.line_shift() as i32);
            self.asm.op2(Add_r64_rm64, RAX, absolute(self.cache.gates.data_map));
            let threshold = if probe.write { model.store_threshold() } else { model.load_threshold() };
            self.asm.op2(Cmp_rm8_imm8, at(RAX, 0), i32::from(threshold));
            Jb_rel32_64
        } else {
            let local = if model.data_map().is_some() { 0..0 } else { outside.local_ram() };
            self.asm.constant(RAX, (offset as u64).wrapping_sub(local.start));
            self.asm.op2(Add_r64_rm64, RAX, base);
            self.asm.op2(Cmp_rm64_imm32, RAX, i32::try_from(local.end - local.start).unwrap_or(i32::MAX));
            Jae_rel32_64
        };
        let site = Box::new(Site::new(self.id, self.block, probe));
        let site_address = &raw const *site as u64;
        self.cache.gates.sites.push(site);
        self.rarely(needs_rust, |this| {
            this.asm.op2(Lea_r64_m, RAX, at(base, offset));
            this.asm.constant(RCX, site_address);
            this.asm.jump(Call_rel32_64, this.cache.gates.gate);
            let passes = this.asm.jump_ahead(Je_rel32_64);
            this.leave(Exit::Held { block: this.id, op: this.op as u8 });
            this.asm.land(passes);
            (this.in_rax, this.in_rcx) = (None, None);
            this.base_and_offset(insn);
        });
    }

    /// Follows each instruction. If it had a gate, this is where the core goes on after a pause.
    pub(super) fn close_gate(&mut self) {
        if let Some(site) = self.cache.gates.sites.last_mut().filter(|site| site.after == 0) {
            site.after = self.asm.here();
            (self.in_rax, self.in_rcx) = (None, None);
        }
    }

    /// Comes before the call of a fetch routine. Overwrites `rax` and `rcx`.
    pub(super) fn note_fetch(&mut self, address: u64, pc: u64) {
        if self.core.outside.is_some() {
            self.asm.constant(RAX, address);
            self.asm.constant(RCX, pc);
            self.asm.jump(Call_rel32_64, self.cache.gates.note_fetch);
        }
    }
}

impl Jit {
    /// As [`Jit::run`], from the host address that follows an access which has been performed.
    #[inline]
    pub fn run_after(&mut self, core: &mut Core, code: u32, memory: &mut Memory) -> Flow {
        self.catch_faults();
        let exit = self.enter_at(core, code, memory);
        let came_by = if let Exit::Unlinked { block, way } = exit { Some((block, way)) } else { None };
        match resume(core, exit, memory) {
            Flow::Next => self.run_from(core, came_by, memory),
            flow => flow,
        }
    }
}
