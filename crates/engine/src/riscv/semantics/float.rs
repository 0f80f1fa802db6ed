//! Floating-point instructions: their registers, NaN boxing, rounding modes and status register.

use std::cmp::Ordering;

use whyslow_guest::{Exception, Hart};
use whyslow_isa::Xlen;
use whyslow_isa::riscv::{DYNAMIC_ROUNDING, FloatOp, Insn, Precision};

use super::softfloat::{Format, Fpu, Rounding};
use super::{set_rd, sign_extend, zero_extend};

const FFLAGS: u16 = 1;
const FRM: u16 = 2;
const FCSR: u16 = 3;

/// The upper half of a register that holds a single-precision number.
const BOX: u64 = 0xffff_ffff_0000_0000;

pub fn execute(insn: &Insn, op: FloatOp, precision: Precision, xlen: Xlen, hart: &mut Hart) -> Result<(), Exception> {
    let rounding = match if insn.rm == DYNAMIC_ROUNDING { hart.frm } else { insn.rm.into() } {
        0 => Rounding::NearestEven,
        1 => Rounding::TowardZero,
        2 => Rounding::Down,
        3 => Rounding::Up,
        4 => Rounding::NearestAway,
        _ => return Err(Exception::IllegalInstruction { bits: insn.bits }),
    };
    let mut fpu = Fpu { format: format(precision), rounding, flags: 0 };
    let sign = fpu.format.sign_bit();
    let [a, b, c] = [insn.rs1, insn.rs2, insn.rs3].map(|number| unboxed(precision, hart.f[usize::from(number)]));
    let (raw, integer) = (hart.f[usize::from(insn.rs1)], hart.x[usize::from(insn.rs1)]);
    let result = match op {
        FloatOp::Add => fpu.add(a, b),
        FloatOp::Sub => fpu.add(a, b ^ sign),
        FloatOp::Mul => fpu.multiply(a, b),
        FloatOp::Div => fpu.divide(a, b),
        FloatOp::Sqrt => fpu.square_root(a),
        FloatOp::Madd => fpu.multiply_add(a, b, c),
        FloatOp::Msub => fpu.multiply_add(a, b, c ^ sign),
        FloatOp::Nmsub => fpu.multiply_add(a ^ sign, b, c),
        FloatOp::Nmadd => fpu.multiply_add(a ^ sign, b, c ^ sign),
        FloatOp::Sgnj => a & !sign | b & sign,
        FloatOp::Sgnjn => a & !sign | !b & sign,
        FloatOp::Sgnjx => a ^ b & sign,
        FloatOp::Min => fpu.select(a, b, Ordering::Less),
        FloatOp::Max => fpu.select(a, b, Ordering::Greater),
        FloatOp::Eq => fpu.compare_quiet(a, b).is_some_and(Ordering::is_eq).into(),
        FloatOp::Lt => fpu.compare_signalling(a, b).is_some_and(Ordering::is_lt).into(),
        FloatOp::Le => fpu.compare_signalling(a, b).is_some_and(Ordering::is_le).into(),
        FloatOp::Class => 1 << fpu.format.class(a),
        FloatOp::ToInt { bytes, signed } => {
            let count = 1i128 << (8 * bytes);
            let least = if signed { -count / 2 } else { 0 };
            sign_extend(fpu.round_to_integer(a, least..=least + count - 1) as u64, bytes)
        }
        FloatOp::FromInt { bytes, signed: true } => fpu.convert_integer((sign_extend(integer, bytes) as i64).into()),
        FloatOp::FromInt { bytes, signed: false } => fpu.convert_integer(zero_extend(integer, bytes).into()),
        FloatOp::Convert => {
            let from = if precision == Precision::Single { Precision::Double } else { Precision::Single };
            fpu.convert(format(from), unboxed(from, raw))
        }
        FloatOp::MoveToInt => sign_extend(raw, precision.bytes()),
        FloatOp::MoveFromInt => integer,
    };
    hart.fflags |= fpu.flags;
    if op.writes_integer() {
        set_rd(insn, xlen, hart, result);
    } else {
        hart.f[usize::from(insn.rd)] = boxed(precision, result);
    }
    Ok(())
}

/// Reads a floating-point status register. `None` for any other CSR.
pub fn read_csr(hart: &Hart, number: u16) -> Option<u64> {
    match number {
        FFLAGS => Some(hart.fflags.into()),
        FRM => Some(hart.frm.into()),
        FCSR => Some((hart.frm << 5 | hart.fflags).into()),
        _ => None,
    }
}

/// Writes a register that [`read_csr`] knows.
pub fn write_csr(hart: &mut Hart, number: u16, value: u64) {
    let value = value as u32;
    match number {
        FFLAGS => hart.fflags = value & 31,
        FRM => hart.frm = value & 7,
        _ => (hart.frm, hart.fflags) = (value >> 5 & 7, value & 31),
    }
}

pub fn boxed(precision: Precision, bits: u64) -> u64 {
    match precision {
        Precision::Single => bits | BOX,
        Precision::Double => bits,
    }
}

fn unboxed(precision: Precision, register: u64) -> u64 {
    match precision {
        Precision::Single if register & BOX == BOX => register & !BOX,
        Precision::Single => Format::SINGLE.canonical_nan(),
        Precision::Double => register,
    }
}

fn format(precision: Precision) -> Format {
    match precision {
        Precision::Single => Format::SINGLE,
        Precision::Double => Format::DOUBLE,
    }
}
