//! Translates the body of a block, and holds the pieces that every kind of instruction shares.

use std::mem::{self, offset_of};

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, EAX, RAX, RCX};
use whyslow_isa::Xlen;
use whyslow_isa::riscv::{Insn, Kind, Precision};
use whyslow_machine::Variable;

use super::layout::Width::{self, Full, Word};
use super::layout::{core_field, float, home, pinned, slot, stored};
use super::{Cache, Exit};
use crate::riscv::Core;
use crate::riscv::block::{Block, BlockId};
use crate::x64::{Assembler, Jump, Operand, Section, indexed, resized};

pub(super) struct Emitter<'a> {
    pub asm: &'a mut Assembler,
    pub cache: &'a mut Cache,
    pub core: &'a Core,
    pub id: BlockId,
    pub block: &'a Block,
    /// The operation being translated, and whether its data probe has been emitted.
    pub op: usize,
    pub probed: bool,
    /// Integer registers known to point into guest memory.
    pub in_range: u32,
    /// Floating-point registers known to hold a boxed single.
    pub boxed: u32,
    /// The guest register whose value `rax` holds, and the host address up to which that is known.
    pub in_rax: Option<(u8, u32)>,
    /// The base register that `rcx` holds during a series of loads and stores.
    pub in_rcx: Option<u8>,
    /// Whether the hart is known to hold every flag that the host has raised.
    pub flags_collected: bool,
    fallbacks: Vec<Jump>,
    interpreter_stub: Option<(usize, bool, u32)>,
}

impl<'a> Emitter<'a> {
    pub fn new(asm: &'a mut Assembler, cache: &'a mut Cache, core: &'a Core, id: BlockId) -> Self {
        Self {
            asm,
            cache,
            core,
            id,
            block: &core.blocks[id],
            op: 0,
            probed: false,
            in_range: 0,
            boxed: 0,
            in_rax: None,
            in_rcx: None,
            flags_collected: false,
            fallbacks: Vec::new(),
            interpreter_stub: None,
        }
    }

    pub fn xlen(&self) -> Xlen {
        self.core.xlen
    }

    pub fn native_width(&self) -> Width {
        if self.xlen() == Xlen::Rv32 { Word } else { Full }
    }

    /// Everything but the probe of the first fetched line, which is up to the edge that leads here.
    pub fn body(&mut self) {
        let block = self.block;
        for line in 1..block.lines.len() {
            self.probe_fetch(line);
        }
        self.enter_allocator();
        let mut pc = block.pc;
        let straight = block.straight_ops();
        let mut next = 0;
        while next < straight {
            (self.op, self.probed) = (next, false);
            if let [first, second, ..] = &block.insns[next..straight]
                && self.fuse(first, second, pc)
            {
                self.forget(first.rd);
                self.in_rcx = None;
                pc += u64::from(first.len + second.len);
                next += 2;
                continue;
            }
            self.instruction(&block.insns[next], pc);
            pc += u64::from(block.insns[next].len);
            next += 1;
        }
        self.ending();
    }

    fn instruction(&mut self, insn: &Insn, pc: u64) {
        let block = self.block;
        if let Some(index) = block.plan.variable.iter().position(|variable| variable.op == self.op) {
            self.operand_latency(insn, &block.plan.variable[index], block.variable_slots[index]);
        }
        if !matches!(insn.kind, Kind::Load { .. } | Kind::Store { .. } | Kind::FloatLoad(_) | Kind::FloatStore(_)) {
            self.in_rcx = None;
        }
        match insn.kind {
            Kind::Lui | Kind::Auipc | Kind::Reg(_) | Kind::Imm(_) | Kind::Unary(_) if insn.rd == 0 => {}
            Kind::Lui => self.set_constant(insn.rd, insn.imm as u64),
            Kind::Auipc => self.set_constant(insn.rd, pc.wrapping_add(insn.imm as u64)),
            Kind::Reg(op) => self.register_op(op, insn),
            Kind::Imm(op) => self.immediate_op(op, insn),
            Kind::Unary(op) => self.unary_op(op, insn),
            Kind::Load { bytes, signed } => self.load_integer(bytes, signed, insn),
            Kind::Store { bytes } => self.store_integer(bytes, insn),
            Kind::FloatLoad(precision) => self.load_float(precision, insn),
            Kind::FloatStore(precision) => self.store_float(precision, insn),
            Kind::LoadReserved { .. } | Kind::StoreConditional { .. } | Kind::Amo { .. } => self.atomic(insn),
            Kind::Float(op, precision) => self.float_op(op, precision, insn),
            // A guest's threads take turns on one host thread, so their accesses are already in order.
            Kind::Fence => {}
            Kind::Csr { op, immediate } => self.float_csr(op, immediate, insn),
            _ => self.execute_in_rust(),
        }
        if !self.fallbacks.is_empty() {
            self.in_rax = None;
            let resume = self.asm.here();
            let fallback = self.cold(|this| {
                this.execute_in_rust();
                this.asm.jump(Jmp_rel32_64, resume);
            });
            for jump in mem::take(&mut self.fallbacks) {
                self.asm.aim(jump, fallback);
            }
        }
        if let Some(dest) = insn.op().dest.filter(|dest| dest.0 < 32) {
            self.forget(dest.0);
        }
        self.close_gate();
    }

    /// Drops what was known of an integer register that has been written.
    fn forget(&mut self, rd: u8) {
        self.in_range &= !(1 << rd);
        self.in_rcx.take_if(|base| *base == rd);
    }

    fn operand_latency(&mut self, insn: &Insn, variable: &Variable, counter: u32) {
        if let Kind::Float(_, precision) = insn.kind {
            return self.float_latency(insn, precision, variable, counter);
        }
        for (scratch, operand) in [(RAX, insn.rs1), (RCX, insn.rs2)] {
            if insn.op().word {
                self.asm.op2(Movsxd_r64_rm32, scratch, home(operand, Word));
            } else {
                self.load(scratch, operand, Full);
            }
        }
        self.asm.jump(Call_rel32_64, self.cache.routines.magnitudes);
        self.asm.constant(RCX, variable.extra.0.as_ptr() as u64);
        self.asm.op2(Movzx_r32_rm8, EAX, indexed(RCX, RAX, 1, 0));
        if variable.slack > 0 {
            self.asm.op2(Xor_r32_rm32, Register::ECX, Register::ECX);
            self.asm.op2(Sub_rm32_imm32, EAX, variable.slack as i32);
            self.asm.op2(Cmovb_r64_rm64, RAX, RCX);
        }
        self.asm.op2(Add_rm64_r64, slot(counter), RAX);
        self.add_cycles(RAX);
    }

    /// That of a division or root depends only on whether its first operand is zero.
    fn float_latency(&mut self, insn: &Insn, precision: Precision, variable: &Variable, counter: u32) {
        let [zero, other] = [0, 1].map(|operand| variable.extra.get(operand, 0).saturating_sub(variable.slack));
        let width = Width::from(precision);
        self.asm.op2(width.pick(Mov_r32_rm32, Mov_r64_rm64), width.of(RAX), float(insn.rs1));
        self.asm.op2(width.pick(Add_r32_rm32, Add_r64_rm64), width.of(RAX), width.of(RAX));
        self.rarely(Je_rel32_64, |this| {
            let difference = zero as i32 - other as i32;
            this.asm.op2(Add_rm64_imm32, slot(counter), difference);
            this.add_cycles(difference);
        });
        self.asm.op2(Add_rm64_imm32, slot(counter), other as i32);
        self.add_cycles(other as i32);
    }

    /// Advances the running clock, if anything reads it.
    pub fn add_cycles(&mut self, cycles: impl std::convert::Into<Operand>) {
        let clock = core_field(offset_of!(Core, cycles));
        match cycles.into() {
            _ if !self.core.live_cycles => {}
            Operand::Immediate(0) => {}
            constant @ Operand::Immediate(_) => self.asm.op2(Add_rm64_imm32, clock, constant),
            register => self.asm.op2(Add_rm64_r64, clock, register),
        }
    }

    /// Emits `body` out of line, and returns where. It must end with a jump.
    pub fn cold(&mut self, body: impl FnOnce(&mut Self)) -> u32 {
        let outer = self.asm.switch_to(Section::Cold);
        // Cold code that needs more of its own steps over it.
        let around = (outer == Section::Cold).then(|| self.asm.jump_ahead(Jmp_rel32_64));
        let start = self.asm.here();
        body(self);
        if let Some(around) = around {
            self.asm.land(around);
        }
        self.asm.switch_to(outer);
        start
    }

    /// Runs `body`, out of line, when the condition holds.
    pub fn rarely(&mut self, condition: Code, body: impl FnOnce(&mut Self)) {
        let jump = self.asm.jump_ahead(condition);
        let start = self.cold(|this| {
            body(this);
            this.asm.jump(Jmp_rel32_64, jump.end());
        });
        self.asm.aim(jump, start);
    }

    /// Runs `body`, which must be short, in line when the condition holds.
    pub fn often(&mut self, condition: Code, body: impl FnOnce(&mut Self)) {
        let skip = self.asm.skip_if(condition.negate_condition_code());
        body(self);
        self.asm.end_skip(skip);
    }

    /// Leaves translated code.
    pub fn leave(&mut self, exit: Exit) {
        self.asm.constant(RAX, self.cache.exits.len() as u64);
        self.cache.exits.push(exit);
        self.asm.jump(Jmp_rel32_64, self.cache.routines.leave);
    }

    pub fn interpreter_exit(&self) -> Exit {
        Exit::Interpret { block: self.id, op: self.op as u8, probed: self.probed }
    }

    /// Hands the rest of the block, from the current operation, to the interpreter when the condition holds.
    pub fn interpret_if(&mut self, condition: Code) {
        let stub = match self.interpreter_stub {
            Some((op, probed, stub)) if (op, probed) == (self.op, self.probed) => stub,
            _ => self.cold(|this| this.leave(this.interpreter_exit())),
        };
        self.interpreter_stub = Some((self.op, self.probed, stub));
        self.asm.jump(condition, stub);
    }

    /// Hands just the current instruction to the reference semantics when the condition holds.
    pub fn fall_back_if(&mut self, condition: Code) {
        let jump = self.asm.jump_ahead(condition);
        self.fallbacks.push(jump);
    }

    pub fn execute_in_rust(&mut self) {
        // Blocks are never freed, and their instructions never move.
        self.asm.constant(RAX, &raw const self.block.insns[self.op] as u64);
        self.asm.jump(Call_rel32_64, self.cache.routines.execute);
        self.interpret_if(Je_rel32_64);
    }

    /// Copies a guest register to a host one. A `Word` is zero-extended.
    pub fn load(&mut self, host: Register, guest: u8, width: Width) {
        let current = match self.in_rax {
            Some(known) if known == (guest, self.asm.here()) => Some(RAX),
            _ => pinned(guest),
        };
        if current != Some(host) || width == Word {
            let source = current.map_or(home(guest, width), |register| width.of(register).into());
            self.asm.op2(width.pick(Mov_r32_rm32, Mov_r64_rm64), width.of(host), source);
        }
    }

    /// The host register that holds `guest`: its own, or else `scratch`.
    pub fn in_register(&mut self, guest: u8, scratch: Register) -> Register {
        let host = pinned(guest).unwrap_or(scratch);
        self.load(host, guest, Full);
        host
    }

    /// Makes `value` the contents of `rd`. A `Word` is sign-extended, which may overwrite `value`.
    pub fn commit(&mut self, rd: u8, value: Register, width: Width) {
        let host = pinned(rd).unwrap_or(value);
        if width == Word {
            self.asm.op2(Movsxd_r64_rm32, host, resized(value, 4));
        } else if host != value {
            self.asm.op2(Mov_r64_rm64, host, value);
        }
        if pinned(rd).is_none() && rd != 0 {
            self.asm.op2(Mov_rm64_r64, stored(rd), host);
            self.in_rax = (host == RAX).then_some((rd, self.asm.here()));
        }
    }

    /// May overwrite `rcx`, and nothing else.
    pub fn set_constant(&mut self, rd: u8, value: u64) {
        let value = if self.xlen() == Xlen::Rv32 { value as i32 as u64 } else { value };
        match (pinned(rd), i32::try_from(value as i64)) {
            _ if rd == 0 => {}
            (Some(host), _) => self.asm.constant(host, value),
            (None, Ok(small)) => self.asm.op2(Mov_rm64_imm32, stored(rd), small),
            (None, Err(_)) => {
                self.asm.constant(RCX, value);
                self.asm.op2(Mov_rm64_r64, stored(rd), RCX);
            }
        }
    }
}
