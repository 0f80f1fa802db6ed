//! Integer arithmetic. On RV32 the operands are sign-extended, and only the low 32 bits of a result matter.

use whyslow_isa::Xlen;
use whyslow_isa::riscv::{AmoOp, Cond, IntOp, UnaryOp};

pub fn holds(cond: Cond, a: u64, b: u64) -> bool {
    match cond {
        Cond::Eq => a == b,
        Cond::Ne => a != b,
        Cond::Lt => (a as i64) < b as i64,
        Cond::Ge => a as i64 >= b as i64,
        Cond::Ltu => a < b,
        Cond::Geu => a >= b,
    }
}

pub fn binary(op: IntOp, xlen: Xlen, a: u64, b: u64) -> u64 {
    use IntOp::*;
    // RV64's word operations are RV32's plain ones.
    let width = if op.is_word() { Xlen::Rv32 } else { xlen };
    let (signed_a, signed_b) = (width.register(a) as i64, width.register(b) as i64);
    let (unsigned_a, unsigned_b) = (width.address(a), width.address(b));
    let low_word = u64::from(a as u32);
    let amount = b as u32 & (width.bits() - 1);
    let opposite = amount.wrapping_neg() & (width.bits() - 1);
    width.register(match op {
        Add | Addw => a.wrapping_add(b),
        Sub | Subw => a.wrapping_sub(b),
        Sll | Sllw => a << amount,
        Srl | Srlw => unsigned_a >> amount,
        Sra | Sraw => (signed_a >> amount) as u64,
        Rol | Rolw => unsigned_a << amount | unsigned_a >> opposite,
        Ror | Rorw => unsigned_a >> amount | unsigned_a << opposite,
        Slt => u64::from(signed_a < signed_b),
        Sltu => u64::from(a < b),
        Xor => a ^ b,
        Or => a | b,
        And => a & b,
        Xnor => a ^ !b,
        Orn => a | !b,
        Andn => a & !b,
        Mul | Mulw => a.wrapping_mul(b),
        Mulh => ((i128::from(signed_a) * i128::from(signed_b)) >> width.bits()) as u64,
        Mulhsu => ((i128::from(signed_a) * i128::from(unsigned_b)) >> width.bits()) as u64,
        Mulhu => ((u128::from(unsigned_a) * u128::from(unsigned_b)) >> width.bits()) as u64,
        Div | Divw | Divu | Divuw if unsigned_b == 0 => u64::MAX,
        Rem | Remw | Remu | Remuw if unsigned_b == 0 => a,
        Div | Divw => signed_a.wrapping_div(signed_b) as u64,
        Rem | Remw => signed_a.wrapping_rem(signed_b) as u64,
        Divu | Divuw => unsigned_a / unsigned_b,
        Remu | Remuw => unsigned_a % unsigned_b,
        Sh1add => b.wrapping_add(a << 1),
        Sh2add => b.wrapping_add(a << 2),
        Sh3add => b.wrapping_add(a << 3),
        AddUw => b.wrapping_add(low_word),
        Sh1addUw => b.wrapping_add(low_word << 1),
        Sh2addUw => b.wrapping_add(low_word << 2),
        Sh3addUw => b.wrapping_add(low_word << 3),
        SllUw => low_word << amount,
        Min => signed_a.min(signed_b) as u64,
        Max => signed_a.max(signed_b) as u64,
        Minu => a.min(b),
        Maxu => a.max(b),
        Bclr => a & !(1 << amount),
        Bext => a >> amount & 1,
        Binv => a ^ 1 << amount,
        Bset => a | 1 << amount,
        CzeroEqz if b == 0 => 0,
        CzeroNez if b != 0 => 0,
        CzeroEqz | CzeroNez => a,
    })
}

pub fn unary(op: UnaryOp, xlen: Xlen, a: u64) -> u64 {
    use UnaryOp::*;
    match (op, xlen) {
        (Clzw, _) | (Clz, Xlen::Rv32) => (a as u32).leading_zeros().into(),
        (Ctzw, _) | (Ctz, Xlen::Rv32) => (a as u32).trailing_zeros().into(),
        (Cpopw, _) | (Cpop, Xlen::Rv32) => (a as u32).count_ones().into(),
        (Clz, Xlen::Rv64) => a.leading_zeros().into(),
        (Ctz, Xlen::Rv64) => a.trailing_zeros().into(),
        (Cpop, Xlen::Rv64) => a.count_ones().into(),
        (SextB, _) => a as i8 as u64,
        (SextH, _) => a as i16 as u64,
        (ZextH, _) => (a as u16).into(),
        (OrcB, _) => u64::from_le_bytes(a.to_le_bytes().map(|byte| if byte == 0 { 0 } else { 0xff })),
        (Rev8, _) => a.swap_bytes() >> (64 - xlen.bits()),
    }
}

/// What an atomic operation stores. Both inputs are sign-extended, which keeps their unsigned order too.
pub fn atomic(op: AmoOp, old: u64, operand: u64) -> u64 {
    match op {
        AmoOp::Swap => operand,
        AmoOp::Add => old.wrapping_add(operand),
        AmoOp::Xor => old ^ operand,
        AmoOp::And => old & operand,
        AmoOp::Or => old | operand,
        AmoOp::Min => (old as i64).min(operand as i64) as u64,
        AmoOp::Max => (old as i64).max(operand as i64) as u64,
        AmoOp::Minu => old.min(operand),
        AmoOp::Maxu => old.max(operand),
    }
}
