//! IEEE 754 binary arithmetic in integers, with RISC-V's choices: every NaN result is the canonical one, tininess is
//! detected after rounding, and conversions to integers saturate.
//!
//! Each operation works out its result exactly, or to more bits than any format keeps with the lowest bit set if the
//! rest were not all zero, and then rounds once.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

const INEXACT: u32 = 1;
const UNDERFLOW: u32 = 2;
const OVERFLOW: u32 = 4;
const DIVIDE_BY_ZERO: u32 = 8;
const INVALID: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    NearestEven,
    TowardZero,
    Down,
    Up,
    NearestAway,
}

#[derive(Clone, Copy, Debug)]
pub struct Format {
    exponent_bits: i32,
    fraction_bits: i32,
}

#[derive(Clone, Copy)]
enum Value {
    Nan { signalling: bool },
    Infinite { negative: bool },
    Finite(Number),
}

/// `±significand × 2^exponent`, zero included.
#[derive(Clone, Copy)]
struct Number {
    negative: bool,
    significand: u128,
    exponent: i32,
}

impl Format {
    pub const SINGLE: Self = Self { exponent_bits: 8, fraction_bits: 23 };
    pub const DOUBLE: Self = Self { exponent_bits: 11, fraction_bits: 52 };

    pub const fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    pub const fn canonical_nan(self) -> u64 {
        self.infinity() | self.smallest_normal() >> 1
    }

    const fn infinity(self) -> u64 {
        self.sign_bit() - self.smallest_normal()
    }

    const fn smallest_normal(self) -> u64 {
        1 << self.fraction_bits
    }

    /// The exponent of the smallest subnormal number.
    const fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1)) - self.fraction_bits
    }

    const fn signed(self, negative: bool, magnitude: u64) -> u64 {
        if negative { self.sign_bit() | magnitude } else { magnitude }
    }

    const fn split(self, bits: u64) -> (bool, u64) {
        (bits & self.sign_bit() != 0, bits & !self.sign_bit())
    }

    /// Which bit `fclass` sets: 0 to 7 from −∞ to +∞, then 8 for a signalling NaN and 9 for a quiet one.
    pub fn class(self, bits: u64) -> u32 {
        let (negative, magnitude) = self.split(bits);
        let rank = match self.unpack(bits) {
            Value::Nan { signalling } => return 9 - u32::from(signalling),
            Value::Infinite { .. } => 3,
            Value::Finite(_) => u32::from(magnitude != 0) + u32::from(magnitude >= self.smallest_normal()),
        };
        if negative { 3 - rank } else { 4 + rank }
    }

    fn unpack(self, bits: u64) -> Value {
        let (negative, magnitude) = self.split(bits);
        match magnitude.cmp(&self.infinity()) {
            Ordering::Greater => Value::Nan { signalling: magnitude < self.canonical_nan() },
            Ordering::Equal => Value::Infinite { negative },
            Ordering::Less => {
                // Taking all but one from the exponent field leaves a normal number's hidden bit behind.
                let scale = (magnitude >> self.fraction_bits).saturating_sub(1);
                let significand = (magnitude - (scale << self.fraction_bits)).into();
                Value::Finite(Number { negative, significand, exponent: self.least_exponent() + scale as i32 })
            }
        }
    }
}

impl Number {
    fn is_zero(self) -> bool {
        self.significand == 0
    }

    /// The exponent of the highest set bit of a non-zero number.
    fn leading_exponent(self) -> i32 {
        self.exponent + self.significand.ilog2() as i32
    }

    /// The exponent that puts the highest set bit at 125, which leaves room for a carry and a sign.
    fn widest_exponent(self) -> i32 {
        self.leading_exponent() - 125
    }

    /// The magnitude in units of `2^exponent`, with the lowest bit set if anything is lost.
    fn scaled_to(self, exponent: i32) -> u128 {
        match exponent - self.exponent {
            shift @ ..=0 => self.significand << -shift,
            shift @ 1..128 => self.significand >> shift | u128::from(self.significand << (128 - shift) != 0),
            _ => u128::from(!self.is_zero()),
        }
    }

    /// The magnitude rounded to units of `2^exponent`, and whether that changed it.
    fn rounded_to(self, exponent: i32, rounding: Rounding) -> (u128, bool) {
        let quarters = self.scaled_to(exponent - 2);
        let (whole, rest) = (quarters >> 2, quarters & 3);
        let away = match rounding {
            Rounding::NearestEven => rest + (whole & 1) > 2,
            Rounding::NearestAway => rest >= 2,
            Rounding::TowardZero => false,
            Rounding::Down => rest != 0 && self.negative,
            Rounding::Up => rest != 0 && !self.negative,
        };
        (whole + u128::from(away), rest != 0)
    }
}

fn with_sign(negative: bool, magnitude: u128) -> i128 {
    if negative { -(magnitude as i128) } else { magnitude as i128 }
}

/// An invalid operation has the effect of a signalling NaN: it raises the flag and gives the canonical NaN.
const INVALID_OPERATION: Value = Value::Nan { signalling: true };

impl Value {
    fn is_signalling(self) -> bool {
        matches!(self, Self::Nan { signalling: true })
    }

    fn nan_from(a: Self, b: Self) -> Self {
        Self::Nan { signalling: a.is_signalling() || b.is_signalling() }
    }

    fn times(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nan { .. }, _) | (_, Self::Nan { .. }) => Self::nan_from(self, other),
            (Self::Infinite { negative: a }, Self::Infinite { negative: b }) => Self::Infinite { negative: a != b },
            (Self::Infinite { negative }, Self::Finite(n)) | (Self::Finite(n), Self::Infinite { negative }) => {
                if n.is_zero() { INVALID_OPERATION } else { Self::Infinite { negative: negative != n.negative } }
            }
            (Self::Finite(a), Self::Finite(b)) => Self::Finite(Number {
                negative: a.negative != b.negative,
                significand: a.significand * b.significand,
                exponent: a.exponent + b.exponent,
            }),
        }
    }

    /// `rounding` only decides the sign of an exact zero.
    fn plus(self, other: Self, rounding: Rounding) -> Self {
        match (self, other) {
            (Self::Nan { .. }, _) | (_, Self::Nan { .. }) => Self::nan_from(self, other),
            (Self::Infinite { negative: a }, Self::Infinite { negative: b }) if a != b => INVALID_OPERATION,
            (Self::Infinite { .. }, _) => self,
            (_, Self::Infinite { .. }) => other,
            (Self::Finite(a), Self::Finite(b)) => {
                // An operand has at most 106 bits, so it loses some only when too small to cancel the other.
                let terms = [a, b].into_iter().filter(|term| !term.is_zero());
                let exponent = terms.clone().map(Number::widest_exponent).max().unwrap_or(0);
                let sum: i128 = terms.map(|term| with_sign(term.negative, term.scaled_to(exponent))).sum();
                let negative = match sum {
                    0 if a.negative == b.negative => a.negative,
                    0 => rounding == Rounding::Down,
                    _ => sum < 0,
                };
                Self::Finite(Number { negative, significand: sum.unsigned_abs(), exponent })
            }
        }
    }
}

/// Operates on the bit patterns of one format, and gathers the exception flags in the layout of `fflags`.
pub struct Fpu {
    pub format: Format,
    pub rounding: Rounding,
    pub flags: u32,
}

impl Fpu {
    pub fn add(&mut self, a: u64, b: u64) -> u64 {
        self.pack(self.format.unpack(a).plus(self.format.unpack(b), self.rounding))
    }

    pub fn multiply(&mut self, a: u64, b: u64) -> u64 {
        self.pack(self.format.unpack(a).times(self.format.unpack(b)))
    }

    /// `a × b + c`. Infinity times zero is invalid even if `c` is a quiet NaN.
    pub fn multiply_add(&mut self, a: u64, b: u64, c: u64) -> u64 {
        let [a, b, c] = [a, b, c].map(|bits| self.format.unpack(bits));
        self.pack(a.times(b).plus(c, self.rounding))
    }

    pub fn divide(&mut self, a: u64, b: u64) -> u64 {
        let negative = self.format.split(a ^ b).0;
        let zero = Value::Finite(Number { negative, significand: 0, exponent: 0 });
        let quotient = match (self.format.unpack(a), self.format.unpack(b)) {
            (a @ Value::Nan { .. }, b) | (a, b @ Value::Nan { .. }) => Value::nan_from(a, b),
            (Value::Infinite { .. }, Value::Infinite { .. }) => INVALID_OPERATION,
            (Value::Infinite { .. }, Value::Finite(_)) => Value::Infinite { negative },
            (Value::Finite(_), Value::Infinite { .. }) => zero,
            (Value::Finite(a), Value::Finite(b)) => match (a.is_zero(), b.is_zero()) {
                (true, true) => INVALID_OPERATION,
                (true, false) => zero,
                (false, true) => {
                    self.flags |= DIVIDE_BY_ZERO;
                    Value::Infinite { negative }
                }
                (false, false) => {
                    let dividend = a.scaled_to(a.widest_exponent());
                    let significand = (dividend / b.significand) | u128::from(!dividend.is_multiple_of(b.significand));
                    Value::Finite(Number { negative, significand, exponent: a.widest_exponent() - b.exponent })
                }
            },
        };
        self.pack(quotient)
    }

    pub fn square_root(&mut self, a: u64) -> u64 {
        self.pack(match self.format.unpack(a) {
            zero @ Value::Finite(Number { significand: 0, .. }) => zero,
            Value::Infinite { negative: true } | Value::Finite(Number { negative: true, .. }) => INVALID_OPERATION,
            Value::Finite(number) => {
                let exponent = number.widest_exponent() >> 1;
                let square = number.scaled_to(2 * exponent);
                let root = square.isqrt();
                Value::Finite(Number {
                    negative: false,
                    significand: root | u128::from(root * root != square),
                    exponent,
                })
            }
            other => other,
        })
    }

    /// `None` if either is a NaN, which is invalid only if it is a signalling one.
    pub fn compare_quiet(&mut self, a: u64, b: u64) -> Option<Ordering> {
        if self.format.unpack(a).is_signalling() || self.format.unpack(b).is_signalling() {
            self.flags |= INVALID;
        }
        let [a, b] = [a, b].map(|bits| {
            let (negative, magnitude) = self.format.split(bits);
            (magnitude <= self.format.infinity()).then(|| with_sign(negative, magnitude.into()))
        });
        Some(a?.cmp(&b?))
    }

    /// `None` if either is a NaN, which is always invalid.
    pub fn compare_signalling(&mut self, a: u64, b: u64) -> Option<Ordering> {
        let order = self.compare_quiet(a, b);
        if order.is_none() {
            self.flags |= INVALID;
        }
        order
    }

    /// The operand on the `wanted` side of the other. A number beats a NaN, and −0 is less than +0.
    pub fn select(&mut self, a: u64, b: u64, wanted: Ordering) -> u64 {
        match self.compare_quiet(a, b) {
            Some(order) if order.then(b.cmp(&a)) == wanted => a,
            Some(_) => b,
            None => [a, b]
                .into_iter()
                .find(|&bits| !matches!(self.format.unpack(bits), Value::Nan { .. }))
                .unwrap_or(self.format.canonical_nan()),
        }
    }

    pub fn convert(&mut self, from: Format, a: u64) -> u64 {
        self.pack(from.unpack(a))
    }

    pub fn convert_integer(&mut self, integer: i128) -> u64 {
        self.pack(Value::Finite(Number { negative: integer < 0, significand: integer.unsigned_abs(), exponent: 0 }))
    }

    /// Saturates to `range`, which is at most 64 bits wide. A NaN counts as +∞.
    pub fn round_to_integer(&mut self, a: u64, range: RangeInclusive<i128>) -> i128 {
        let (integer, inexact) = match self.format.unpack(a) {
            Value::Finite(number) if number.exponent < 64 => {
                let (magnitude, inexact) = number.rounded_to(0, self.rounding);
                (with_sign(number.negative, magnitude), inexact)
            }
            Value::Finite(Number { negative: true, .. }) | Value::Infinite { negative: true } => (i128::MIN, true),
            _ => (i128::MAX, true),
        };
        if !range.contains(&integer) {
            self.flags |= INVALID;
        } else if inexact {
            self.flags |= INEXACT;
        }
        integer.clamp(*range.start(), *range.end())
    }

    fn pack(&mut self, value: Value) -> u64 {
        let format = self.format;
        match value {
            Value::Nan { signalling } => {
                self.flags |= if signalling { INVALID } else { 0 };
                format.canonical_nan()
            }
            Value::Infinite { negative } => format.signed(negative, format.infinity()),
            Value::Finite(number) if number.is_zero() => format.signed(number.negative, 0),
            Value::Finite(number) => format.signed(number.negative, self.round(number)),
        }
    }

    /// The encoded magnitude of a non-zero number.
    fn round(&mut self, number: Number) -> u64 {
        let format = self.format;
        let unbounded_unit = number.leading_exponent() - format.fraction_bits;
        let unit = unbounded_unit.max(format.least_exponent());
        let (significand, inexact) = number.rounded_to(unit, self.rounding);
        // Adding lets the hidden bit, and any carry out of rounding, raise the exponent field.
        let magnitude = (((unit - format.least_exponent()) as u64) << format.fraction_bits) + significand as u64;
        if magnitude >= format.infinity() {
            self.flags |= OVERFLOW | INEXACT;
            let stays_finite = matches!(
                (self.rounding, number.negative),
                (Rounding::TowardZero, _) | (Rounding::Down, false) | (Rounding::Up, true)
            );
            return format.infinity() - u64::from(stays_finite);
        }
        if inexact {
            // Tiny means below the normal range even when rounded as if the exponent had no lower bound.
            let carry = number.rounded_to(unbounded_unit, self.rounding).0 >> (format.fraction_bits + 1);
            let tiny = unbounded_unit + (carry as i32) < format.least_exponent();
            self.flags |= if tiny { UNDERFLOW | INEXACT } else { INEXACT };
        }
        magnitude
    }
}
