//! Floating point on the host's FPU.
//!
//! Both ISAs follow IEEE 754 and detect tininess after rounding, so results and flags agree except where a NaN, a
//! badly boxed single, an integer overflow or a rounding mode other than the host's is involved. Those cases go to the
//! reference semantics before anything is written; any flag the host has raised by then, RISC-V raises too.

use std::mem::offset_of;

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, EAX, RAX, RCX, XMM0, XMM1};
use whyslow_guest::Hart;
use whyslow_isa::riscv::{CsrOp, DYNAMIC_ROUNDING, FloatOp, Insn, Precision};

use super::Exit;
use super::emitter::Emitter;
use super::fpu::NEAREST_AWAY;
use super::layout::Width::{self, Full, Word};
use super::layout::{float, float_box, float_source, hart_field, home, mirror};
use crate::x64::{absolute, at};

const FFLAGS: i32 = 1;
const FRM: i32 = 2;
const NEAREST_EVEN: u8 = 0;
const TOWARD_ZERO: u8 = 1;

/// Where to compute a result. A fallback reads its operands from the hart, so it does not mind a mirror overwritten.
pub fn result_register(rd: u8) -> Register {
    mirror(rd).unwrap_or(XMM0)
}

impl Emitter<'_> {
    pub(super) fn float_op(&mut self, op: FloatOp, precision: Precision, insn: &Insn) {
        use FloatOp::*;
        let size = Width::from(precision);
        let result = result_register(insn.rd);
        self.flags_collected &= matches!(op, Eq | Lt | Le | Sgnj | Sgnjn | Sgnjx | MoveToInt | MoveFromInt);
        match op {
            Add => self.arithmetic(size.pick(VEX_Vaddss_xmm_xmm_xmmm32, VEX_Vaddsd_xmm_xmm_xmmm64), size, insn),
            Sub => self.arithmetic(size.pick(VEX_Vsubss_xmm_xmm_xmmm32, VEX_Vsubsd_xmm_xmm_xmmm64), size, insn),
            Mul => self.arithmetic(size.pick(VEX_Vmulss_xmm_xmm_xmmm32, VEX_Vmulsd_xmm_xmm_xmmm64), size, insn),
            Div => self.arithmetic(size.pick(VEX_Vdivss_xmm_xmm_xmmm32, VEX_Vdivsd_xmm_xmm_xmmm64), size, insn),
            Madd => self.fused(size.pick(VEX_Vfmadd231ss_xmm_xmm_xmmm32, VEX_Vfmadd231sd_xmm_xmm_xmmm64), size, insn),
            Msub => self.fused(size.pick(VEX_Vfmsub231ss_xmm_xmm_xmmm32, VEX_Vfmsub231sd_xmm_xmm_xmmm64), size, insn),
            // The two ISAs name the negated forms the other way round.
            Nmsub => {
                self.fused(size.pick(VEX_Vfnmadd231ss_xmm_xmm_xmmm32, VEX_Vfnmadd231sd_xmm_xmm_xmmm64), size, insn)
            }
            Nmadd => {
                self.fused(size.pick(VEX_Vfnmsub231ss_xmm_xmm_xmmm32, VEX_Vfnmsub231sd_xmm_xmm_xmmm64), size, insn)
            }
            Sqrt => {
                self.require_rounding(insn.rm);
                let a = self.first_operand(size, &[insn.rs1]);
                self.asm.op3(size.pick(VEX_Vsqrtss_xmm_xmm_xmmm32, VEX_Vsqrtsd_xmm_xmm_xmmm64), result, a, a);
                self.number_to(insn.rd, result, size);
            }
            Convert => {
                if size == Word || insn.rm != NEAREST_EVEN {
                    self.require_rounding(insn.rm);
                }
                let a = self.first_operand(size.pick(Full, Word), &[insn.rs1]);
                let convert = size.pick(VEX_Vcvtsd2ss_xmm_xmm_xmmm64, VEX_Vcvtss2sd_xmm_xmm_xmmm32);
                self.asm.op3(convert, result, a, a);
                self.number_to(insn.rd, result, size);
            }
            Min | Max => {
                let a = self.first_operand(size, &[insn.rs1, insn.rs2]);
                // Unordered sets the zero flag too, and equal operands may be zeros of different signs.
                self.asm.op2(size.pick(VEX_Vucomiss_xmm_xmmm32, VEX_Vucomisd_xmm_xmmm64), a, float_source(insn.rs2));
                self.fall_back_if(Je_rel32_64);
                let min = size.pick(VEX_Vminss_xmm_xmm_xmmm32, VEX_Vminsd_xmm_xmm_xmmm64);
                let max = size.pick(VEX_Vmaxss_xmm_xmm_xmmm32, VEX_Vmaxsd_xmm_xmm_xmmm64);
                self.asm.op3(if op == Min { min } else { max }, XMM0, a, float_source(insn.rs2));
                self.xmm_to(insn.rd, size);
            }
            Eq => self.comparison(0, size, insn),
            Lt => self.comparison(1, size, insn),
            Le => self.comparison(2, size, insn),
            Sgnj | Sgnjn | Sgnjx => self.inject_sign(op, size, insn),
            ToInt { bytes, signed } => self.float_to_integer(if bytes == 4 { Word } else { Full }, signed, size, insn),
            FromInt { bytes, signed } => self.integer_to_float(bytes, signed, size, insn),
            MoveToInt => {
                self.asm.op2(size.pick(Movsxd_r64_rm32, Mov_r64_rm64), RAX, float(insn.rs1));
                self.commit(insn.rd, RAX, Full);
            }
            MoveFromInt => {
                self.asm.op2(size.pick(VEX_Vmovd_xmm_rm32, VEX_Vmovq_xmm_rm64), XMM0, home(insn.rs1, size));
                self.xmm_to(insn.rd, size);
            }
            Class => self.execute_in_rust(),
        }
    }

    /// Compilers save and restore the flags around every quiet comparison, so those forms must be quick.
    pub(super) fn float_csr(&mut self, op: CsrOp, immediate: bool, insn: &Insn) {
        let fflags = hart_field(offset_of!(Hart, fflags));
        let only_reads = op != CsrOp::Write && insn.rs1 == 0;
        let only_writes = op == CsrOp::Write && !immediate && insn.rd == 0;
        if insn.imm == FRM && only_reads {
            self.asm.op2(Mov_r32_rm32, EAX, hart_field(offset_of!(Hart, frm)));
            return self.commit(insn.rd, RAX, Full);
        }
        if insn.imm != FFLAGS || !(only_reads || only_writes) {
            self.execute_in_rust();
            self.asm.op2(Cmp_rm32_imm8, hart_field(offset_of!(Hart, frm)), i32::from(NEAREST_AWAY));
            let rest =
                self.cold(|this| this.leave(Exit::Interpret { block: this.id, op: this.op as u8 + 1, probed: false }));
            self.asm.jump(Jae_rel32_64, rest);
            return;
        }
        if !self.flags_collected {
            self.asm.op2(Cmp_rm8_imm8, absolute(self.cache.routines.flags_watched), 0);
            self.rarely(Je_rel32_64, |this| {
                let mxcsr = absolute(this.cache.routines.mxcsr);
                this.asm.op1(VEX_Vstmxcsr_m32, mxcsr);
                this.asm.op2(Movzx_r32_rm8, EAX, mxcsr);
                this.asm.op2(Movzx_r32_rm8, EAX, at(RAX, this.cache.routines.guest_flags as i32));
                this.asm.op2(Or_rm32_r32, fflags, EAX);
            });
            self.flags_collected = true;
        }
        self.asm.op2(Mov_r32_rm32, EAX, fflags);
        if only_reads {
            self.commit(insn.rd, RAX, Full);
        } else {
            self.asm.op2(Cmp_r32_rm32, EAX, home(insn.rs1, Word));
            self.fall_back_if(Jne_rel32_64);
        }
    }

    /// Falls back unless the host's rounding mode, which follows `frm`, is the one that `rm` asks for.
    fn require_rounding(&mut self, rm: u8) {
        if rm < NEAREST_AWAY {
            self.asm.op2(Cmp_rm32_imm8, hart_field(offset_of!(Hart, frm)), i32::from(rm));
            self.fall_back_if(Jne_rel32_64);
        } else if rm != DYNAMIC_ROUNDING {
            self.fall_back_if(Jmp_rel32_64);
        }
    }

    fn require_boxed(&mut self, size: Width, operands: &[u8]) {
        for &operand in operands {
            if size == Word && self.boxed & 1 << operand == 0 {
                self.asm.op2(Cmp_rm32_imm8, float_box(operand), -1);
                self.fall_back_if(Jne_rel32_64);
            }
        }
    }

    /// The host register that holds `guest`: its mirror, or else `scratch`.
    pub(super) fn in_xmm(&mut self, guest: u8, scratch: Register) -> Register {
        mirror(guest).unwrap_or_else(|| {
            self.asm.op2(VEX_Vmovsd_xmm_m64, scratch, float(guest));
            scratch
        })
    }

    /// Checks all the operands, and returns a register that holds the first.
    fn first_operand(&mut self, size: Width, operands: &[u8]) -> Register {
        self.require_boxed(size, operands);
        self.in_xmm(operands[0], XMM0)
    }

    fn xmm_to(&mut self, rd: u8, size: Width) {
        self.float_result(rd, XMM0, size);
    }

    pub(super) fn float_result(&mut self, rd: u8, mut value: Register, size: Width) {
        if size == Word {
            let boxed = mirror(rd).unwrap_or(XMM0);
            self.asm.op3(VEX_Vorps_xmm_xmm_xmmm128, boxed, value, absolute(self.cache.routines.nan_box));
            value = boxed;
        } else if let Some(copy) = mirror(rd).filter(|&copy| copy != value) {
            self.asm.op2(VEX_Vmovaps_xmm_xmmm128, copy, value);
        }
        self.asm.op2(VEX_Vmovsd_m64_xmm, float(rd), value);
        self.boxed = self.boxed & !(1 << rd) | u32::from(size == Word) << rd;
    }

    /// Writes `value` to `rd`, or falls back if it is a NaN.
    fn number_to(&mut self, rd: u8, value: Register, size: Width) {
        self.asm.op2(size.pick(VEX_Vucomiss_xmm_xmmm32, VEX_Vucomisd_xmm_xmmm64), value, value);
        self.fall_back_if(Jp_rel32_64);
        self.float_result(rd, value, size);
    }

    fn arithmetic(&mut self, code: Code, size: Width, insn: &Insn) {
        self.require_rounding(insn.rm);
        let a = self.first_operand(size, &[insn.rs1, insn.rs2]);
        let result = result_register(insn.rd);
        self.asm.op3(code, result, a, float_source(insn.rs2));
        self.number_to(insn.rd, result, size);
    }

    fn fused(&mut self, code: Code, size: Width, insn: &Insn) {
        self.require_rounding(insn.rm);
        self.require_boxed(size, &[insn.rs1, insn.rs2, insn.rs3]);
        let overwrites_factor = insn.rd != insn.rs3 && (insn.rd == insn.rs1 || insn.rd == insn.rs2);
        let result = if overwrites_factor { XMM0 } else { result_register(insn.rd) };
        let addend = self.in_xmm(insn.rs3, result);
        if addend != result {
            self.asm.op2(VEX_Vmovaps_xmm_xmmm128, result, addend);
        }
        let a = self.in_xmm(insn.rs1, XMM1);
        self.asm.op3(code, result, a, float_source(insn.rs2));
        self.number_to(insn.rd, result, size);
    }

    /// The host's first three predicates are quiet or signalling exactly as `feq`, `flt` and `fle` are.
    fn comparison(&mut self, predicate: i32, size: Width, insn: &Insn) {
        let a = self.first_operand(size, &[insn.rs1, insn.rs2]);
        if self.flags_collected {
            // Only a NaN raises a flag here, and the fallback raises it in the hart.
            self.asm.op2(size.pick(VEX_Vucomiss_xmm_xmmm32, VEX_Vucomisd_xmm_xmmm64), a, float_source(insn.rs2));
            self.fall_back_if(Jp_rel32_64);
        }
        let code = size.pick(VEX_Vcmpss_xmm_xmm_xmmm32_imm8, VEX_Vcmpsd_xmm_xmm_xmmm64_imm8);
        let b = self.in_xmm(insn.rs2, XMM1);
        self.asm.compare_floats(code, a, b, predicate);
        self.asm.op2(VEX_Vmovd_rm32_xmm, Word.of(RAX), XMM0);
        self.asm.op2(And_rm32_imm8, Word.of(RAX), 1);
        self.commit(insn.rd, RAX, Full);
    }

    fn inject_sign(&mut self, op: FloatOp, size: Width, insn: &Insn) {
        if op == FloatOp::Sgnj && insn.rs1 == insn.rs2 {
            let a = self.first_operand(size, &[insn.rs1]);
            return self.float_result(insn.rd, a, size);
        }
        self.require_boxed(size, &[insn.rs1, insn.rs2]);
        let (value, xor) = (size.of(RAX), size.pick(Xor_r32_rm32, Xor_r64_rm64));
        // Finds whether the sign of the first operand must flip.
        self.asm.op2(size.pick(Mov_r32_rm32, Mov_r64_rm64), value, float(insn.rs2));
        if op != FloatOp::Sgnjx {
            self.asm.op2(xor, value, float(insn.rs1));
        }
        if op == FloatOp::Sgnjn {
            self.asm.op1(size.pick(Not_rm32, Not_rm64), value);
        }
        self.asm.op2(size.pick(Shr_rm32_imm8, Shr_rm64_imm8), value, size.pick(31, 63));
        self.asm.op2(size.pick(Shl_rm32_imm8, Shl_rm64_imm8), value, size.pick(31, 63));
        self.asm.op2(xor, value, float(insn.rs1));
        self.asm.op2(VEX_Vmovq_xmm_rm64, XMM0, RAX);
        self.xmm_to(insn.rd, size);
    }

    fn float_to_integer(&mut self, integer: Width, signed: bool, size: Width, insn: &Insn) {
        if insn.rm != TOWARD_ZERO {
            self.require_rounding(insn.rm);
        }
        let a = self.first_operand(size, &[insn.rs1]);
        if !signed {
            // The host converts only to signed integers, which agree from zero to just below the sign bit.
            let limit = integer.pick(2f32.powi(30), 2f32.powi(62));
            self.asm.constant(RCX, size.pick(limit.to_bits().into(), f64::from(limit).to_bits()));
            self.asm.op2(size.pick(Cmp_rm32_r32, Cmp_rm64_r64), float(insn.rs1), size.of(RCX));
            self.fall_back_if(Jae_rel32_64);
        }
        let code = match (insn.rm == TOWARD_ZERO, size) {
            (true, Word) => integer.pick(VEX_Vcvttss2si_r32_xmmm32, VEX_Vcvttss2si_r64_xmmm32),
            (true, Full) => integer.pick(VEX_Vcvttsd2si_r32_xmmm64, VEX_Vcvttsd2si_r64_xmmm64),
            (false, Word) => integer.pick(VEX_Vcvtss2si_r32_xmmm32, VEX_Vcvtss2si_r64_xmmm32),
            (false, Full) => integer.pick(VEX_Vcvtsd2si_r32_xmmm64, VEX_Vcvtsd2si_r64_xmmm64),
        };
        self.asm.op2(code, integer.of(RAX), a);
        // The host answers the smallest integer when out of range: the one value from which taking 1 overflows.
        self.asm.op2(integer.pick(Cmp_rm32_imm8, Cmp_rm64_imm8), integer.of(RAX), 1);
        self.fall_back_if(Jo_rel32_64);
        self.commit(insn.rd, RAX, integer);
    }

    fn integer_to_float(&mut self, bytes: u8, signed: bool, size: Width, insn: &Insn) {
        let exact = bytes == 4 && size == Full;
        if !(exact && insn.rm == NEAREST_EVEN) {
            self.require_rounding(insn.rm);
        }
        match (bytes, signed) {
            (4, true) => self.asm.op2(Movsxd_r64_rm32, RAX, home(insn.rs1, Word)),
            (4, false) => self.load(RAX, insn.rs1, Word),
            (_, true) => self.load(RAX, insn.rs1, Full),
            (_, false) => {
                self.load(RAX, insn.rs1, Full);
                self.asm.op2(Test_rm64_r64, RAX, RAX);
                self.fall_back_if(Js_rel32_64);
            }
        }
        self.asm.op3(VEX_Vpxor_xmm_xmm_xmmm128, XMM0, XMM0, XMM0);
        self.asm.op3(size.pick(VEX_Vcvtsi2ss_xmm_xmm_rm64, VEX_Vcvtsi2sd_xmm_xmm_rm64), XMM0, XMM0, RAX);
        self.xmm_to(insn.rd, size);
    }
}
