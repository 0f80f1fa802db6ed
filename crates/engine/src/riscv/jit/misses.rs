//! What a probe calls when its access may change the memory model.
//!
//! Any hierarchy can be served by a call into Rust. A simple one gets routines generated for its geometry, which
//! mirror the model with a third of the work and no branch on whether the cache hit.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, CL, DL, EAX, EBX, EDI, EDX, ESI, R8, R9, R10, R11, RAX, RCX, RDI, RDX, RSI, SIL, YMM0};
use whyslow_machine::Tlb;
use whyslow_machine::runtime::Misses;
use whyslow_machine::runtime::raw::{CACHED, DIRTY, REFERENCED, RawSide, RawTlb, SETTLED, TRANSLATED};

use super::layout::{HISTORY, core_field, data_state};
use super::routines::call_with_core;
use crate::riscv::Core;
use crate::riscv::front_end::{EntryMisses, WrongPathMisses};
use crate::x64::{Assembler, Section, Variables, absolute, at, indexed};

/// With the return address, these leave the stack aligned for a call.
pub const CALLER_SAVED: [Register; 7] = [RDX, RSI, RDI, R8, R9, R10, R11];
const VECTOR_BYTES: u32 = 32;

/// Host addresses. Each routine takes the line in `rax` and its counters in `rcx`, and may overwrite both.
#[derive(Default)]
pub struct MissRoutines {
    /// These count into [`Misses`].
    pub load: u32,
    pub store: u32,
    pub fetch: u32,
    /// These count into [`EntryMisses`] and [`WrongPathMisses`].
    pub entry: u32,
    pub wrong_path: u32,
    /// Whether `load` and `store` take the same path for a hit as for a miss.
    pub data_is_branchless: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Load,
    Store,
    Fetch,
    Entry,
    WrongPath,
}

impl MissRoutines {
    pub fn emit(asm: &mut Assembler, variables: &mut Variables, core: &mut Core) -> Self {
        let fits = |side: &RawSide| {
            side.associativity.is_power_of_two() && side.associativity <= 256 && side.lines_per_page >= VECTOR_BYTES
        };
        let (data, fetch) = (core.memory_model.raw_data().filter(fits), core.memory_model.raw_fetch().filter(fits));
        let [data, fetch] = [data, fetch].map(|side| side.map(|side| (side, variables.bytes(&side.victims()))));
        let mut routine = |side: Option<(RawSide, u32)>, access, in_rust: *const ()| match side {
            Some((side, victims)) => Generator { asm, variables, core, side, victims, access }.routine(),
            None => call_rust(asm, core, in_rust, matches!(access, Access::Load | Access::Store)),
        };
        let mut routines = Self {
            load: routine(data, Access::Load, data_miss::<false> as _),
            store: routine(data, Access::Store, data_miss::<true> as _),
            fetch: routine(fetch, Access::Fetch, fetch_miss as _),
            entry: routine(fetch, Access::Entry, entry_miss as _),
            wrong_path: routine(fetch, Access::WrongPath, wrong_path_miss as _),
            data_is_branchless: data.is_some(),
        };
        if core.heap.is_some() {
            [routines.load, routines.store] =
                [routines.load, routines.store].map(|it| super::miss_log::around(asm, it));
        }
        routines
    }
}

fn counter(offset: usize) -> MemoryOperand {
    at(RCX, offset as i32)
}

fn call_rust(asm: &mut Assembler, core: &Core, function: *const (), is_data: bool) -> u32 {
    let start = asm.here();
    CALLER_SAVED.into_iter().for_each(|register| asm.op1(Push_r64, register));
    asm.op3(VEX_Rorx_r64_rm64_imm8, RSI, RAX, 64 - core.memory_model.line_shift() as i32);
    asm.op2(Mov_r64_rm64, RDX, RCX);
    if is_data && core.predictor.description.data_miss_replays {
        asm.op2(Test_rm8_imm8, data_state(RAX), i32::from(CACHED));
        asm.op1(Sete_rm8, CL);
        asm.op2(Shl_rm8_CL, HISTORY, CL);
    }
    call_with_core(asm, function);
    CALLER_SAVED.into_iter().rev().for_each(|register| asm.op1(Pop_r64, register));
    asm.op0(Retnq);
    start
}

extern "sysv64" fn data_miss<const WRITE: bool>(core: &mut Core, address: u64, misses: &mut Misses) {
    core.cycles += u64::from(core.memory_model.data(address, WRITE, misses));
}

extern "sysv64" fn fetch_miss(core: &mut Core, address: u64, misses: &mut Misses) {
    core.cycles += u64::from(core.memory_model.fetch(address, misses));
}

extern "sysv64" fn entry_miss(core: &mut Core, address: u64, misses: &mut EntryMisses) {
    core.fetch_entry(address, misses);
}

extern "sysv64" fn wrong_path_miss(core: &mut Core, address: u64, misses: &mut WrongPathMisses) {
    core.fetch_wrong_line(address, misses);
}

/// Generates one routine. In it `edx` is 1 for a cache miss and 0 for a hit, and `r8` holds the fetch map.
struct Generator<'a> {
    asm: &'a mut Assembler,
    variables: &'a mut Variables,
    core: &'a Core,
    side: RawSide,
    /// A table of the way that each fill takes.
    victims: u32,
    access: Access,
}

impl Generator<'_> {
    fn is_data(&self) -> bool {
        matches!(self.access, Access::Load | Access::Store)
    }

    /// The map's byte for the line in a register, or one that many further on.
    fn state(&self, line: Register, offset: u32) -> MemoryOperand {
        let first = if self.is_data() { data_state(line) } else { indexed(R8, line, 1, 0) };
        MemoryOperand { displacement: offset.into(), displ_size: u32::from(offset != 0), ..first }
    }

    /// A field of the model, which lies inside the core.
    fn field<T>(&self, field: *mut T) -> MemoryOperand {
        core_field(field as usize - std::ptr::from_ref(self.core) as usize)
    }

    fn routine(mut self) -> u32 {
        let start = self.asm.here();
        let saved = &CALLER_SAVED[..if self.is_data() { 3 } else { 4 }];
        saved.iter().for_each(|&register| self.asm.op1(Push_r64, register));
        if !self.is_data() {
            self.asm.constant(R8, self.side.map as u64);
        }
        let nowhere = absolute(self.variables.words(&[self.side.nowhere]));
        self.asm.op2(Movzx_r32_rm8, ESI, self.state(RAX, 0));
        self.asm.op2(Xor_r32_rm32, EDX, EDX);
        self.asm.op2(Test_rm8_imm8, SIL, i32::from(CACHED));
        self.asm.op1(Sete_rm8, DL);
        if self.is_data() && self.core.predictor.description.data_miss_replays {
            self.asm.op3(VEX_Shlx_r32_rm32_r32, EDI, EBX, EDX);
            self.asm.op2(Mov_r8_rm8, HISTORY, Register::DIL);
        }
        self.asm.op2(Cmp_r64_rm64, RAX, nowhere);
        let outside = self.asm.jump_ahead(Jae_rel32_64);
        if let Some(tlb) = self.side.tlb {
            self.asm.op2(Test_rm8_r8, SIL, SIL);
            self.asm.jump(Jns_rel32_64, self.asm.cursor(Section::Cold));
            let resume = self.asm.here();
            self.asm.switch_to(Section::Cold);
            self.reference_page(tlb);
            self.asm.jump(Jmp_rel32_64, resume);
            self.asm.switch_to(Section::Hot);
        }
        self.fill();
        self.asm.land(outside);
        saved.iter().rev().for_each(|&register| self.asm.op1(Pop_r64, register));
        self.asm.op0(Retnq);
        start
    }

    /// On a hit, this rewrites the would-be victim unchanged. No address depends on whether this access hit: the host
    /// holds later probes back until it knows where these stores go.
    fn fill(&mut self) {
        let side = self.side;
        let set_bytes = 8 * side.associativity as i32;
        self.asm.op2(Mov_r64_rm64, RSI, self.field(side.fills));
        self.asm.op2(Add_rm64_r64, self.field(side.fills), RDX);
        self.asm.op2(Movzx_r32_rm16, ESI, Register::SI);
        self.asm.op2(Movzx_r32_rm8, ESI, at(RSI, self.victims as i32));
        self.asm.op3(Imul_r32_rm32_imm32, EDI, EAX, set_bytes);
        self.asm.op2(And_rm32_imm32, EDI, side.set_mask as i32 * set_bytes);
        self.asm.op2(Add_r64_rm64, RDI, absolute(self.variables.words(&[side.ways as u64])));
        self.asm.op2(Lea_r64_m, RSI, indexed(RDI, RSI, 8, 0));
        self.asm.op2(Mov_r64_rm64, RDI, at(RSI, 0));
        let dirty = if self.access == Access::Store { DIRTY } else { 0 };
        self.asm.op2(Or_rm8_imm8, self.state(RAX, 0), i32::from(CACHED | SETTLED | dirty));
        self.asm.op2(Test_rm32_r32, EDX, EDX);
        self.asm.op2(Cmove_r64_rm64, RAX, RDI);
        self.asm.op2(Mov_rm64_r64, at(RSI, 0), RAX);
        self.asm.op2(Movzx_r32_rm8, ESI, self.state(RDI, 0));
        self.asm.op3(Imul_r32_rm32_imm8, EAX, EDX, i32::from(CACHED | SETTLED | DIRTY));
        self.asm.op3(VEX_Andn_r32_r32_rm32, EAX, EAX, ESI);
        self.asm.op2(Mov_rm8_r8, self.state(RDI, 0), Register::AL);
        if self.access == Access::Entry {
            self.asm.op2(Movzx_r32_rm8, EDI, core_field(offset_of!(Core, predictor.mispredicted)));
            self.asm.op3(VEX_Andn_r32_r32_rm32, EDI, EDI, EDX);
            self.asm.op2(Add_rm64_r64, counter(offset_of!(EntryMisses, unannounced)), RDI);
        }

        if self.access == Access::WrongPath {
            self.asm.op2(Add_rm64_r64, counter(offset_of!(WrongPathMisses, first_level)), RDX);
            self.asm.op2(Add_rm64_r64, counter(offset_of!(WrongPathMisses, last_level)), RDX);
            let penalty = self.core.predictor.description.wrong_path_miss_penalty;
            self.asm.op3(Imul_r64_rm64_imm32, RDX, RDX, penalty as i32);
            return self.advance_clock(RDX);
        }
        self.asm.op2(Add_rm64_r64, counter(offset_of!(Misses, first_level)), RDX);
        self.asm.op2(Add_rm64_r64, counter(offset_of!(Misses, last_level)), RDX);
        if self.is_data() {
            let mut stalls = [0; 2 + DIRTY as usize / 8];
            stalls[1] = side.miss_cycles.into();
            stalls[1 + DIRTY as usize / 8] = (side.miss_cycles + side.writeback_cycles).into();
            self.asm.op2(And_rm32_imm8, ESI, i32::from(DIRTY));
            self.asm.op2(Mov_r64_rm64, RDX, indexed(RSI, RDX, 8, self.variables.words(&stalls) as i32));
        } else {
            self.asm.op3(Imul_r64_rm64_imm32, RDX, RDX, side.miss_cycles as i32);
        }
        self.asm.op2(Add_rm64_r64, counter(offset_of!(Misses, cycles)), RDX);
        self.advance_clock(RDX);
    }

    fn advance_clock(&mut self, cycles: Register) {
        if self.core.live_cycles {
            self.asm.op2(Add_rm64_r64, core_field(offset_of!(Core, cycles)), cycles);
        }
    }

    /// For a line whose byte, in `sil`, lacks [`REFERENCED`].
    fn reference_page(&mut self, tlb: RawTlb) {
        let Tlb { entries, miss_penalty, second_chance, .. } = tlb.description;
        let held = second_chance.then(|| {
            self.asm.op2(Test_rm8_imm8, SIL, i32::from(TRANSLATED));
            self.asm.jump_ahead(Jne_rel32_64)
        });
        if self.access != Access::WrongPath {
            self.asm.op1(Inc_rm64, counter(offset_of!(Misses, tlb)));
            self.asm.constant(RDI, miss_penalty.into());
            self.asm.op2(Add_rm64_r64, counter(offset_of!(Misses, cycles)), RDI);
            self.advance_clock(RDI);
        }
        let sweep = self.asm.here();
        self.asm.op2(Mov_r64_rm64, RSI, self.field(tlb.hand));
        self.asm.op2(Lea_r32_m, EDI, at(RSI, 1));
        self.asm.op2(Cmp_rm32_imm32, EDI, entries as i32);
        self.asm.op2(Cmove_r32_rm32, EDI, absolute(self.variables.words(&[0])));
        self.asm.op2(Mov_rm64_r64, self.field(tlb.hand), RDI);
        self.asm.constant(RDI, tlb.pages as u64);
        self.asm.op2(Lea_r64_m, RSI, indexed(RDI, RSI, 8, 0));
        self.asm.op2(Mov_r64_rm64, RDI, at(RSI, 0));
        if second_chance {
            self.asm.op2(Test_rm8_imm8, self.state(RDI, 0), i32::from(REFERENCED));
            let victim = self.asm.jump_ahead(Je_rel32_64);
            self.update_page(VEX_Vpand_ymm_ymm_ymmm256, !REFERENCED);
            self.asm.jump(Jmp_rel32_64, sweep);
            self.asm.land(victim);
        }
        self.asm.op2(Mov_rm64_r64, at(RSI, 0), RAX);
        self.update_page(VEX_Vpand_ymm_ymm_ymmm256, !(REFERENCED | TRANSLATED));
        if let Some(held) = held {
            self.asm.land(held);
        }
        self.asm.op2(Mov_r64_rm64, RDI, RAX);
        self.update_page(VEX_Vpor_ymm_ymm_ymmm256, REFERENCED | TRANSLATED);
    }

    /// Combines `bits` with the byte of every line in the page of the line in `rdi`.
    fn update_page(&mut self, combine: iced_x86::Code, bits: u8) {
        let bits = self.variables.bytes(&[bits; VECTOR_BYTES as usize]);
        self.asm.op2(And_rm64_imm32, RDI, -(self.side.lines_per_page as i32));
        self.asm.op2(VEX_Vmovdqu_ymm_ymmm256, Register::YMM1, absolute(bits));
        for offset in (0..self.side.lines_per_page).step_by(VECTOR_BYTES as usize) {
            self.asm.op3(combine, YMM0, Register::YMM1, self.state(RDI, offset));
            self.asm.op2(VEX_Vmovdqu_ymmm256_ymm, self.state(RDI, offset), YMM0);
        }
    }
}
