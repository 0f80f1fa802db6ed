//! Floating-point formats and rounding.
//!
//! Every narrower value is exactly a double. A result computed in doubles, with its last bit set if it is inexact
//! ("rounded to odd"), can be rounded again to a narrower format in any mode, as if it were exact.

use whyslow_ptx::Type;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rounding {
    Nearest,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub(super) fn among(modifiers: &[&str]) -> Self {
        let named = modifiers.iter().find_map(|modifier| match *modifier {
            "rz" | "rzi" => Some(Self::Zero),
            "rm" | "rmi" => Some(Self::Down),
            "rp" | "rpi" => Some(Self::Up),
            "rna" => Some(Self::NearestAway),
            _ => None,
        });
        named.unwrap_or(Self::Nearest)
    }

    pub(super) fn integral(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::NearestAway => value.round(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    /// Moves a result that was rounded to nearest, given the sign of what the exact one exceeds it by.
    pub(super) fn direct(self, nearest: f64, excess: f64) -> f64 {
        match self {
            Self::Up if excess > 0.0 => nearest.next_up(),
            Self::Down if excess < 0.0 => nearest.next_down(),
            Self::Zero if excess > 0.0 && nearest < 0.0 => nearest.next_up(),
            Self::Zero if excess < 0.0 && nearest > 0.0 => nearest.next_down(),
            _ => nearest,
        }
    }
}

/// Turns a result that was rounded to nearest into one rounded to odd.
pub(super) fn to_odd(nearest: f64, excess: f64) -> f64 {
    match nearest.to_bits() & 1 {
        0 if excess > 0.0 => nearest.next_up(),
        0 if excess < 0.0 => nearest.next_down(),
        _ => nearest,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Format {
    pub const DOUBLE: Self = Self { exponent_bits: 11, fraction_bits: 52 };
    pub const SINGLE: Self = Self { exponent_bits: 8, fraction_bits: 23 };
    pub(super) const TF32: Self = Self { exponent_bits: 8, fraction_bits: 10 };
    pub(super) const HALF: Self = Self { exponent_bits: 5, fraction_bits: 10 };
    pub(super) const E5M2: Self = Self { exponent_bits: 5, fraction_bits: 2 };
    /// Has no infinities, and only all ones is a NaN.
    pub(super) const E4M3: Self = Self { exponent_bits: 4, fraction_bits: 3 };

    /// The format of a type, or of each half of a pair.
    pub fn of(ty: Type) -> Option<Self> {
        match ty {
            Type::F16 | Type::F16x2 => Some(Self::HALF),
            Type::Bf16 | Type::Bf16x2 => Some(Self { exponent_bits: 8, fraction_bits: 7 }),
            Type::F32 => Some(Self::SINGLE),
            Type::F64 => Some(Self::DOUBLE),
            _ => None,
        }
    }

    pub(super) fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The first magnitude that is not a finite number.
    fn infinity(self) -> u64 {
        if self == Self::E4M3 { self.sign() - 1 } else { self.sign() - (1 << self.fraction_bits) }
    }

    fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1))
    }

    pub(super) fn largest(self) -> f64 {
        self.value(self.infinity() - 1)
    }

    pub(super) fn is_subnormal(self, bits: u64) -> bool {
        (1..1 << self.fraction_bits).contains(&(bits & (self.sign() - 1)))
    }

    pub fn flush(self, bits: u64) -> u64 {
        if self.is_subnormal(bits) { bits & self.sign() } else { bits }
    }

    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::DOUBLE => return f64::from_bits(bits),
            Self::SINGLE => return f32::from_bits(bits as u32).into(),
            _ => {}
        }
        let magnitude = bits & (self.sign() - 1);
        let value = if magnitude > self.infinity() || magnitude == self.sign() - 1 {
            f64::NAN
        } else if magnitude == self.infinity() {
            f64::INFINITY
        } else {
            let steps = (magnitude >> self.fraction_bits).saturating_sub(1);
            let units = magnitude - (steps << self.fraction_bits);
            units as f64 * power_of_two(self.least_exponent() + steps as i32 - self.fraction_bits as i32)
        };
        if bits & self.sign() != 0 { -value } else { value }
    }

    /// Every NaN becomes the canonical one, so that results do not depend on the host.
    pub fn round(self, value: f64, rounding: Rounding) -> u64 {
        if value.is_nan() {
            return self.sign() - 1;
        }
        match (self, rounding) {
            (Self::DOUBLE, _) => return value.to_bits(),
            (Self::SINGLE, Rounding::Nearest) => return (value as f32).to_bits().into(),
            _ => {}
        }
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        if value.is_infinite() {
            return sign | self.infinity();
        }
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(self.least_exponent());
        let units = rounding.integral(value * power_of_two(self.fraction_bits as i32 - exponent)).abs() as u64;
        let magnitude = (((exponent - self.least_exponent()) as u64) << self.fraction_bits) + units;
        let stays_finite =
            rounding == Rounding::Zero || rounding == if sign == 0 { Rounding::Down } else { Rounding::Up };
        sign | magnitude.min(self.infinity() - u64::from(stays_finite))
    }
}
