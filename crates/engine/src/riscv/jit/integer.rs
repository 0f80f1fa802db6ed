//! Integer instructions. RV32 keeps its registers sign-extended, so it shares the code of RV64's W forms.

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, AL, CL, EAX, ECX, RAX, RCX, RDX};
use whyslow_isa::Xlen;
use whyslow_isa::riscv::{Insn, IntOp, Kind, UnaryOp};

use super::emitter::Emitter;
use super::layout::Width::{self, Full, Word};
use super::layout::{home, pinned, stored};
use crate::x64::{at, indexed, resized};

/// The 32-bit and the 64-bit form of a host instruction.
type Forms = (Code, Code);

const ADD: Forms = (Add_r32_rm32, Add_r64_rm64);
const SUB: Forms = (Sub_r32_rm32, Sub_r64_rm64);
const MULTIPLY: Forms = (Imul_r32_rm32, Imul_r64_rm64);
const SHIFT_LEFT: Forms = (VEX_Shlx_r32_rm32_r32, VEX_Shlx_r64_rm64_r64);
const SHIFT_RIGHT: Forms = (VEX_Shrx_r32_rm32_r32, VEX_Shrx_r64_rm64_r64);
const SHIFT_SIGNED: Forms = (VEX_Sarx_r32_rm32_r32, VEX_Sarx_r64_rm64_r64);

fn form(forms: Forms, width: Width) -> Code {
    width.pick(forms.0, forms.1)
}

impl Emitter<'_> {
    /// The width at which an operation computes.
    fn width_of(&self, op: IntOp) -> Width {
        use IntOp::*;
        match op {
            Addw | Subw | Sllw | Srlw | Sraw | Mulw | Divw | Divuw | Remw | Remuw | Rolw | Rorw => Word,
            _ => self.native_width(),
        }
    }

    pub(super) fn register_op(&mut self, op: IntOp, insn: &Insn) {
        use IntOp::*;
        let width = self.width_of(op);
        let &Insn { rd, rs1, rs2, .. } = insn;
        match op {
            Add | Addw if rs1 == 0 => self.copy(rd, rs2, width),
            Add | Addw if rs2 == 0 => self.copy(rd, rs1, width),
            Add | Addw => match (pinned(rs1), pinned(rs2)) {
                (Some(a), Some(b)) => self.address_sum(rd, a, b, 1, width),
                _ => self.binary(ADD, true, insn, width),
            },
            Sub | Subw => self.binary(SUB, false, insn, width),
            Mul | Mulw => self.binary(MULTIPLY, true, insn, width),
            And => self.binary((And_r32_rm32, And_r64_rm64), true, insn, Full),
            Or => self.binary((Or_r32_rm32, Or_r64_rm64), true, insn, Full),
            Xor => self.binary((Xor_r32_rm32, Xor_r64_rm64), true, insn, Full),
            Sll | Sllw => self.shift(SHIFT_LEFT, insn, width),
            Srl | Srlw => self.shift(SHIFT_RIGHT, insn, width),
            Sra | Sraw => self.shift(SHIFT_SIGNED, insn, width),
            Slt | Sltu => {
                self.asm.op2(Xor_r32_rm32, EAX, EAX);
                self.compare(rs1, rs2);
                self.flag_to(rd, if op == Slt { Setl_rm8 } else { Setb_rm8 });
            }
            Mulh | Mulhu | Mulhsu if self.xlen() == Xlen::Rv32 => self.multiply_high_32(op, insn),
            Mulh | Mulhu => {
                self.load(RAX, rs1, Full);
                self.load(RCX, rs2, Full);
                self.with_rdx(|this| {
                    this.asm.op1(if op == Mulh { Imul_rm64 } else { Mul_rm64 }, RCX);
                    this.asm.op2(Mov_r64_rm64, RAX, RDX);
                });
                self.commit(rd, RAX, Full);
            }
            Div | Divw => self.divide(insn, width, true, RAX),
            Divu | Divuw => self.divide(insn, width, false, RAX),
            Rem | Remw => self.divide(insn, width, true, RDX),
            Remu | Remuw => self.divide(insn, width, false, RDX),
            Sh1add | Sh2add | Sh3add | AddUw | Sh1addUw | Sh2addUw | Sh3addUw => {
                let scale = match op {
                    AddUw => 1,
                    Sh1add | Sh1addUw => 2,
                    Sh2add | Sh2addUw => 4,
                    _ => 8,
                };
                let index = if matches!(op, Sh1add | Sh2add | Sh3add) {
                    self.in_register(rs1, RAX)
                } else {
                    self.load(RAX, rs1, Word);
                    RAX
                };
                let base = self.in_register(rs2, RCX);
                self.address_sum(rd, base, index, scale, width);
            }
            Andn | Orn | Xnor => {
                self.load(RAX, rs2, Full);
                self.asm.op1(Not_rm64, RAX);
                let code = match op {
                    Andn => And_r64_rm64,
                    Orn => Or_r64_rm64,
                    _ => Xor_r64_rm64,
                };
                self.asm.op2(code, RAX, home(rs1, Full));
                self.commit(rd, RAX, Full);
            }
            Min => self.select(Cmovg_r64_rm64, insn),
            Minu => self.select(Cmova_r64_rm64, insn),
            Max => self.select(Cmovl_r64_rm64, insn),
            Maxu => self.select(Cmovb_r64_rm64, insn),
            Rol | Rolw => self.by_count((Rol_rm32_CL, Rol_rm64_CL), CL, insn, width),
            Ror | Rorw => self.by_count((Ror_rm32_CL, Ror_rm64_CL), CL, insn, width),
            Bclr => self.by_count((Btr_rm32_r32, Btr_rm64_r64), width.of(RCX), insn, width),
            Binv => self.by_count((Btc_rm32_r32, Btc_rm64_r64), width.of(RCX), insn, width),
            Bset => self.by_count((Bts_rm32_r32, Bts_rm64_r64), width.of(RCX), insn, width),
            Bext => {
                let count = self.in_register(rs2, RCX);
                self.asm.op3(form(SHIFT_RIGHT, width), width.of(RAX), home(rs1, width), width.of(count));
                self.asm.op2(And_rm32_imm8, EAX, 1);
                self.commit(rd, RAX, Full);
            }
            CzeroEqz | CzeroNez => {
                self.asm.op2(Xor_r32_rm32, EAX, EAX);
                self.compare(rs2, 0);
                self.asm.op2(if op == CzeroEqz { Cmovne_r64_rm64 } else { Cmove_r64_rm64 }, RAX, home(rs1, Full));
                self.commit(rd, RAX, Full);
            }
            Mulhsu | SllUw => self.execute_in_rust(),
        }
    }

    pub(super) fn immediate_op(&mut self, op: IntOp, insn: &Insn) {
        use IntOp::*;
        let width = self.width_of(op);
        let &Insn { rd, rs1, imm, .. } = insn;
        let short = i8::try_from(imm).is_ok();
        let sized = |byte: Code, long: Code| if short { byte } else { long };
        match op {
            Add | Addw | Or | Xor if rs1 == 0 => self.set_constant(rd, imm as u64),
            Add | Addw if imm == 0 => self.copy(rd, rs1, width),
            Add | Addw => match pinned(rs1) {
                Some(source) => {
                    let result = pinned(rd).unwrap_or(RAX);
                    self.asm.op2(width.pick(Lea_r32_m, Lea_r64_m), width.of(result), at(source, imm));
                    self.commit(rd, result, width);
                }
                None => self.with_immediate((Add_rm32_imm32, sized(Add_rm64_imm8, Add_rm64_imm32)), insn, width),
            },
            And if imm == 0xff => {
                let result = pinned(rd).unwrap_or(RAX);
                let source = pinned(rs1).map_or(home(rs1, Full), |source| resized(source, 1).into());
                self.asm.op2(Movzx_r32_rm8, resized(result, 4), source);
                self.commit(rd, result, Full);
            }
            And => self.with_immediate((And_rm32_imm32, sized(And_rm64_imm8, And_rm64_imm32)), insn, Full),
            Or => self.with_immediate((Or_rm32_imm32, sized(Or_rm64_imm8, Or_rm64_imm32)), insn, Full),
            Xor => self.with_immediate((Xor_rm32_imm32, sized(Xor_rm64_imm8, Xor_rm64_imm32)), insn, Full),
            Sll if (1..=3).contains(&imm) && rd != rs1 && pinned(rs1).is_some() => {
                let index = self.in_register(rs1, RAX);
                self.address_sum(rd, Register::None, index, 1 << imm, width);
            }
            // The result is not negative, so it needs no sign extension.
            Srl | Srlw if width == Word && imm > 0 => {
                let result = pinned(rd).unwrap_or(RAX);
                self.load(result, rs1, Full);
                self.asm.op2(Shr_rm32_imm8, resized(result, 4), imm);
                self.commit(rd, result, Full);
            }
            Sll | Sllw => self.with_immediate((Shl_rm32_imm8, Shl_rm64_imm8), insn, width),
            Srl | Srlw => self.with_immediate((Shr_rm32_imm8, Shr_rm64_imm8), insn, width),
            Sra | Sraw => self.with_immediate((Sar_rm32_imm8, Sar_rm64_imm8), insn, width),
            Ror | Rorw => self.with_immediate((Ror_rm32_imm8, Ror_rm64_imm8), insn, width),
            Bclr => self.with_immediate((Btr_rm32_imm8, Btr_rm64_imm8), insn, width),
            Binv => self.with_immediate((Btc_rm32_imm8, Btc_rm64_imm8), insn, width),
            Bset => self.with_immediate((Bts_rm32_imm8, Bts_rm64_imm8), insn, width),
            SllUw | Bext => {
                let result = pinned(rd).unwrap_or(RAX);
                if op == SllUw {
                    self.asm.op2(Mov_r32_rm32, resized(result, 4), home(rs1, Word));
                    self.asm.op2(Shl_rm64_imm8, result, imm);
                } else {
                    self.asm.op3(VEX_Rorx_r64_rm64_imm8, result, home(rs1, Full), imm);
                    self.asm.op2(And_rm32_imm8, resized(result, 4), 1);
                }
                self.commit(rd, result, Full);
            }
            Slt | Sltu => {
                self.asm.op2(Xor_r32_rm32, EAX, EAX);
                self.asm.op2(sized(Cmp_rm64_imm8, Cmp_rm64_imm32), home(rs1, Full), imm);
                self.flag_to(rd, if op == Slt { Setl_rm8 } else { Setb_rm8 });
            }
            _ => self.execute_in_rust(),
        }
    }

    pub(super) fn unary_op(&mut self, op: UnaryOp, insn: &Insn) {
        use UnaryOp::*;
        let width = if matches!(op, Clzw | Ctzw | Cpopw) { Word } else { self.native_width() };
        let result = pinned(insn.rd).unwrap_or(RAX);
        let narrow =
            |bytes: usize| pinned(insn.rs1).map_or(home(insn.rs1, Full), |source| resized(source, bytes).into());
        let mut count = |forms| self.asm.op2(form(forms, width), width.of(result), home(insn.rs1, width));
        match op {
            Clz | Clzw => count((Lzcnt_r32_rm32, Lzcnt_r64_rm64)),
            Ctz | Ctzw => count((Tzcnt_r32_rm32, Tzcnt_r64_rm64)),
            Cpop | Cpopw => count((Popcnt_r32_rm32, Popcnt_r64_rm64)),
            SextB => self.asm.op2(Movsx_r64_rm8, result, narrow(1)),
            SextH => self.asm.op2(Movsx_r64_rm16, result, narrow(2)),
            ZextH => self.asm.op2(Movzx_r64_rm16, result, narrow(2)),
            Rev8 => {
                self.load(result, insn.rs1, Full);
                self.asm.op1(width.pick(Bswap_r32, Bswap_r64), width.of(result));
                return self.commit(insn.rd, result, width);
            }
            OrcB => {
                self.asm.op2(VEX_Vmovq_xmm_rm64, Register::XMM0, home(insn.rs1, Full));
                self.asm.op3(VEX_Vpxor_xmm_xmm_xmmm128, Register::XMM1, Register::XMM1, Register::XMM1);
                self.asm.op3(VEX_Vpcmpeqb_xmm_xmm_xmmm128, Register::XMM0, Register::XMM0, Register::XMM1);
                self.asm.op2(VEX_Vmovq_rm64_xmm, result, Register::XMM0);
                self.asm.op1(Not_rm64, result);
                return self.commit(insn.rd, result, width);
            }
        }
        self.commit(insn.rd, result, Full);
    }

    /// Translates an idiom of two instructions, the second overwriting the first's result, if they form one.
    pub(super) fn fuse(&mut self, first: &Insn, second: &Insn, pc: u64) -> bool {
        use IntOp::{Add, Addw, Sll, Sra, Srl};
        let rd = first.rd;
        if rd == 0 || second.rd != rd || self.xlen() == Xlen::Rv32 {
            return false;
        }
        let result = pinned(rd).unwrap_or(RAX);
        let chained = second.rs1 == rd;
        match (first.kind, second.kind) {
            (Kind::Lui, Kind::Imm(Addw)) if chained => self.set_constant(rd, first.imm.wrapping_add(second.imm) as u64),
            (Kind::Lui | Kind::Auipc, Kind::Imm(Add)) if chained => {
                let base = if first.kind == Kind::Auipc { pc } else { 0 };
                self.set_constant(rd, base.wrapping_add(first.imm as u64).wrapping_add(second.imm as u64));
            }
            (Kind::Imm(Sll), Kind::Imm(Srl)) if chained && first.imm == 32 && second.imm < 32 => {
                self.asm.op2(Mov_r32_rm32, resized(result, 4), home(first.rs1, Word));
                self.asm.op2(Shl_rm64_imm8, result, 32 - second.imm);
                self.commit(rd, result, Full);
            }
            (Kind::Imm(Sll), Kind::Imm(right @ (Srl | Sra))) if chained && matches!(first.imm, 32 | 48) => {
                let bytes = (64 - first.imm) as u8 / 8;
                let source =
                    pinned(first.rs1).map_or(home(first.rs1, Full), |source| resized(source, bytes.into()).into());
                match (right, bytes) {
                    _ if second.imm != first.imm => return false,
                    (Srl, 4) => self.asm.op2(Mov_r32_rm32, resized(result, 4), source),
                    (Srl, _) => self.asm.op2(Movzx_r32_rm16, resized(result, 4), source),
                    (_, 4) => self.asm.op2(Movsxd_r64_rm32, result, source),
                    _ => self.asm.op2(Movsx_r64_rm16, result, source),
                }
                self.commit(rd, result, Full);
            }
            (Kind::Imm(Sll), Kind::Reg(Add)) if first.imm <= 3 && chained != (second.rs2 == rd) => {
                let index = self.in_register(first.rs1, RAX);
                let base = self.in_register(if chained { second.rs2 } else { second.rs1 }, RCX);
                self.address_sum(rd, base, index, 1 << first.imm, Full);
            }
            _ => return false,
        }
        true
    }

    /// Sets the flags as `a - b` does. Leaves `rax` alone.
    pub(super) fn compare(&mut self, a: u8, b: u8) {
        match (pinned(a), pinned(b)) {
            (Some(a), _) if b == 0 => self.asm.op2(Test_rm64_r64, a, a),
            (None, _) if b == 0 => self.asm.op2(Cmp_rm64_imm8, stored(a), 0),
            (None, Some(b)) => self.asm.op2(Cmp_rm64_r64, stored(a), b),
            _ => {
                let a = self.in_register(a, RCX);
                self.asm.op2(Cmp_r64_rm64, a, home(b, Full));
            }
        }
    }

    /// Writes a condition to `rd`. `rax` must be zero.
    fn flag_to(&mut self, rd: u8, set: Code) {
        self.asm.op1(set, AL);
        self.commit(rd, RAX, Full);
    }

    fn copy(&mut self, rd: u8, source: u8, width: Width) {
        let result = pinned(rd).unwrap_or(RAX);
        match (width, pinned(source)) {
            (Full, Some(source)) => return self.commit(rd, source, Full),
            (Full, None) => self.load(result, source, Full),
            (Word, _) => self.asm.op2(Movsxd_r64_rm32, result, home(source, Word)),
        }
        self.commit(rd, result, Full);
    }

    fn address_sum(&mut self, rd: u8, base: Register, index: Register, scale: u32, width: Width) {
        let result = pinned(rd).unwrap_or(RAX);
        self.asm.op2(width.pick(Lea_r32_m, Lea_r64_m), width.of(result), indexed(base, index, scale, 0));
        self.commit(rd, result, width);
    }

    fn binary(&mut self, forms: Forms, commutes: bool, insn: &Insn, width: Width) {
        let (a, b) = if commutes && insn.rd == insn.rs2 { (insn.rs2, insn.rs1) } else { (insn.rs1, insn.rs2) };
        let result = pinned(insn.rd).filter(|_| insn.rd != b || a == b).unwrap_or(RAX);
        self.load(result, a, Full);
        self.asm.op2(form(forms, width), width.of(result), home(b, width));
        self.commit(insn.rd, result, width);
    }

    fn with_immediate(&mut self, forms: Forms, insn: &Insn, width: Width) {
        if insn.rd == insn.rs1 && width == Full {
            return self.asm.op2(forms.1, home(insn.rd, Full), insn.imm);
        }
        let result = pinned(insn.rd).unwrap_or(RAX);
        self.load(result, insn.rs1, Full);
        self.asm.op2(form(forms, width), width.of(result), insn.imm);
        self.commit(insn.rd, result, width);
    }

    fn shift(&mut self, forms: Forms, insn: &Insn, width: Width) {
        let result = pinned(insn.rd).unwrap_or(RAX);
        let count = self.in_register(insn.rs2, RCX);
        self.asm.op3(form(forms, width), width.of(result), home(insn.rs1, width), width.of(count));
        self.commit(insn.rd, result, width);
    }

    fn by_count(&mut self, forms: Forms, count: Register, insn: &Insn, width: Width) {
        self.load(RAX, insn.rs1, Full);
        self.load(RCX, insn.rs2, Full);
        self.asm.op2(form(forms, width), width.of(RAX), count);
        self.commit(insn.rd, RAX, width);
    }

    fn select(&mut self, take_second: Code, insn: &Insn) {
        self.load(RAX, insn.rs1, Full);
        self.asm.op2(Cmp_r64_rm64, RAX, home(insn.rs2, Full));
        self.asm.op2(take_second, RAX, home(insn.rs2, Full));
        self.commit(insn.rd, RAX, Full);
    }

    fn multiply_high_32(&mut self, op: IntOp, insn: &Insn) {
        self.load(RAX, insn.rs1, if op == IntOp::Mulhu { Word } else { Full });
        self.load(RCX, insn.rs2, if op == IntOp::Mulh { Full } else { Word });
        self.asm.op2(Imul_r64_rm64, RAX, RCX);
        self.asm.op2(Sar_rm64_imm8, RAX, 32);
        self.commit(insn.rd, RAX, Full);
    }

    /// Lends out `rdx`, which holds a guest register, to a wide multiply or divide.
    fn with_rdx(&mut self, body: impl FnOnce(&mut Self)) {
        self.asm.op1(Push_r64, RDX);
        body(self);
        self.asm.op1(Pop_r64, RDX);
    }

    fn divide(&mut self, insn: &Insn, width: Width, signed: bool, result: Register) {
        // The host traps on a divisor of 0, and on -1 with the smallest dividend.
        self.load(RCX, insn.rs2, Full);
        self.asm.op2(width.pick(Lea_r32_m, Lea_r64_m), width.of(RAX), at(RCX, 1));
        self.asm.op2(width.pick(Cmp_rm32_imm8, Cmp_rm64_imm8), width.of(RAX), 1);
        self.fall_back_if(Jbe_rel32_64);
        self.load(RAX, insn.rs1, Full);
        self.with_rdx(|this| {
            if signed {
                this.asm.op0(width.pick(Cdq, Cqo));
                this.asm.op1(width.pick(Idiv_rm32, Idiv_rm64), width.pick(ECX, RCX));
            } else {
                this.asm.op2(Xor_r32_rm32, Register::EDX, Register::EDX);
                this.asm.op1(width.pick(Div_rm32, Div_rm64), width.pick(ECX, RCX));
            }
            if result == RDX {
                this.asm.op2(Mov_r64_rm64, RAX, RDX);
            }
        });
        self.commit(insn.rd, RAX, width);
    }
}
