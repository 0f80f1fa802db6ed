//! Operands that favour the corners where implementations go wrong.

use fastrand::Rng;
use whyslow_isa::riscv::{FloatOp, Precision};

/// `salt` tells the programs of one `WHYSLOW_SEED` apart.
pub fn seed(salt: u64) -> u64 {
    std::env::var("WHYSLOW_SEED").map_or(0, |seed| seed.parse::<u64>().expect("WHYSLOW_SEED is a number")) << 8 | salt
}

/// Small numbers, powers of two and their neighbours, every magnitude, and halves that disagree.
pub fn integer(rng: &mut Rng) -> u64 {
    let edge = [7, 8, 11, 15, 16, 24, 31, 31, 32, 32, 53, 63, 63][rng.usize(..13)];
    let value = match rng.u8(..8) {
        0 | 1 => rng.u64(..3),
        2 => rng.u64(..70),
        3 | 4 => (1 << edge) + rng.u64(..3) - 1,
        5 => rng.u64(..) << 32 | integer(rng) & 0xffff_ffff,
        6 => bit_pattern(rng, 64) >> rng.u32(..64),
        _ => rng.u64(..) >> rng.u32(..64),
    };
    if rng.bool() { value.wrapping_neg() } else { value }
}

/// Long runs of ones or zeros, which make for ties and carries when rounded.
fn bit_pattern(rng: &mut Rng, width: u32) -> u64 {
    let [a, b] = [(); 2].map(|()| 1u64 << rng.u32(..width));
    let pattern = match rng.u8(..8) {
        0 | 1 => 0,
        2 => rng.u64(..4),
        3 => a | b,
        4 => a.wrapping_sub(b),
        5 => rng.u64(..) & a.wrapping_neg(),
        _ => rng.u64(..),
    };
    (if rng.u8(..3) == 0 { !pattern } else { pattern }) & u64::MAX >> (64 - width)
}

/// The contents of a floating-point register. A few single-precision ones are not NaN-boxed.
pub fn float(rng: &mut Rng, precision: Precision) -> u64 {
    let (exponent_bits, fraction_bits) = if precision == Precision::Single { (8, 23) } else { (11, 52) };
    let (top, bias) = ((1i64 << exponent_bits) - 1, (1 << (exponent_bits - 1)) - 1);
    let exponent = match rng.u8(..12) {
        0 => 0,
        1 => top,
        2 => rng.i64(1..4),
        3 => top - rng.i64(1..4),
        // The limits of the integer types and of single precision.
        4 | 5 => bias + [23, 31, 31, 52, 63, 63, 127, -126, -149][rng.usize(..9)] + rng.i64(-1..=1),
        6 => rng.i64(0..top),
        7 => bias + rng.i64(-60..60),
        _ => bias + rng.i64(-2..4),
    };
    let sign = u64::from(rng.bool()) << (exponent_bits + fraction_bits);
    let bits = sign | (exponent.clamp(0, top) as u64) << fraction_bits | bit_pattern(rng, fraction_bits);
    match precision {
        Precision::Single if rng.u8(..40) == 0 => integer(rng) << 32 | bits,
        Precision::Single => u64::MAX << 32 | bits,
        Precision::Double => bits,
    }
}

/// Three registers for `op`. Half the time they are related, so that they cancel or the result is near a limit.
pub fn float_operands(rng: &mut Rng, op: FloatOp, precision: Precision) -> [u64; 3] {
    let single = (precision == Precision::Single) != (op == FloatOp::Convert);
    let [a, b, c] = [(); 3].map(|()| float(rng, if single { Precision::Single } else { Precision::Double }));
    let value = |bits: u64| if single { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
    let (nudge, sign) = (rng.i64(-2..=2), if rng.bool() { 1.0 } else { -1.0 });
    let near = |number: f64| {
        // Hosts differ in the NaNs they make, and the program should be the same everywhere.
        let number = if number.is_nan() { 0.0 } else { number * sign };
        let bits = if single { u64::MAX << 32 | u64::from((number as f32).to_bits()) } else { number.to_bits() };
        bits.wrapping_add_signed(nudge)
    };
    let limits = if single { [f32::MIN_POSITIVE, f32::MAX].map(f64::from) } else { [f64::MIN_POSITIVE, f64::MAX] };
    let limit = limits[rng.usize(..2)];
    match (op, rng.u8(..6)) {
        (FloatOp::FromInt { .. } | FloatOp::MoveFromInt, _) => [integer(rng), b, c],
        (_, 3..) => [a, b, c],
        (FloatOp::Mul, _) => [a, near(limit / value(a)), c],
        (FloatOp::Div, 0) => [near(value(b) * value(c)), b, c],
        (FloatOp::Div, _) => [near(limit * value(b)), b, c],
        (FloatOp::Sqrt, _) => [near(value(a) * value(a)), b, c],
        (FloatOp::ToInt { .. }, _) => [near(integer(rng) as i64 as f64 + 0.5), b, c],
        (_, 0) if op.arity() == 3 => [a, near(limit / value(a)), near(0.0)],
        _ if op.arity() == 3 => [a, b, near(value(a) * value(b))],
        _ => [a, near(value(a)), c],
    }
}
