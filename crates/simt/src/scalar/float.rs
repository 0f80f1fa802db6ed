//! Floating-point arithmetic and comparison. The `approx` forms are as exact as the manual lets them be.

use rustc_apfloat::{Float, Round, ieee::Double};
use whyslow_ptx::Type::{self, Pred};

use super::formats::{Format, Rounding, to_odd};
use super::{Form, Pure, comparison, paired, pure};

/// `div.approx` multiplies by a reciprocal, which is zero for divisors beyond this.
pub(crate) const LARGEST_FAST_DIVISOR: f32 = (1u128 << 126) as f32;

/// The modifiers that act on sources and results.
#[derive(Clone, Copy)]
pub(super) struct Mode {
    pub rounding: Rounding,
    flushes: bool,
    saturates: bool,
    rectifies: bool,
    stays_finite: bool,
}

impl Mode {
    pub fn of(form: &Form) -> Self {
        Self {
            rounding: Rounding::among(&form.modifiers),
            flushes: form.has("ftz"),
            saturates: form.has("sat"),
            rectifies: form.has("relu"),
            stays_finite: form.has("satfinite"),
        }
    }

    pub fn flushing_only_if(self, applies: bool) -> Self {
        Self { flushes: self.flushes && applies, ..self }
    }

    pub fn read(self, format: Format, bits: u64) -> f64 {
        format.value(if self.flushes { format.flush(bits) } else { bits })
    }

    pub fn write(self, format: Format, mut value: f64) -> u64 {
        if self.saturates {
            value = if value > 0.0 { value.min(1.0) } else { 0.0 };
        }
        if self.rectifies && value <= 0.0 {
            value = 0.0;
        }
        if self.stays_finite {
            value = value.clamp(-format.largest(), format.largest());
        }
        let bits = format.round(value, self.rounding);
        if self.flushes { format.flush(bits) } else { bits }
    }
}

pub(super) fn find(form: &Form) -> Option<Pure> {
    let ty = form.single_type()?;
    match ty {
        Type::F16x2 if form.opcode != "setp" => return paired(ty, find(&form.with_type(Type::F16))?),
        Type::Bf16x2 if form.opcode != "setp" => return paired(ty, find(&form.with_type(Type::Bf16))?),
        _ => {}
    }
    let (format, mode) = (Format::of(ty)?, Mode::of(form));
    let read = move |bits| mode.read(format, bits);
    let sign = format.sign();
    match (form.opcode, &form.modifiers[..]) {
        ("setp", [name] | [name, "ftz"]) => {
            let holds = comparison(name)?;
            pure(Pred, &[ty; 2], move |[a, b, ..]| holds(read(a).partial_cmp(&read(b))).into())
        }
        ("testp", [class]) => {
            let test: fn(f64, bool) -> bool = match *class {
                "finite" => |value, _| value.is_finite(),
                "infinite" => |value, _| value.is_infinite(),
                "number" => |value, _| !value.is_nan(),
                "notanumber" => |value, _| value.is_nan(),
                "normal" => |value, subnormal| value.is_finite() && !subnormal,
                "subnormal" => |_, subnormal| subnormal,
                _ => return None,
            };
            pure(Pred, &[ty], move |[a, ..]| test(read(a), format.is_subnormal(a)).into())
        }
        ("copysign", []) => pure(ty, &[ty; 2], move |[a, b, ..]| a & sign | b & !sign),
        ("abs", []) => pure(ty, &[ty], move |[a, ..]| a & !sign),
        ("neg", []) => pure(ty, &[ty], move |[a, ..]| a ^ sign),
        ("abs", ["ftz"]) => pure(ty, &[ty], move |[a, ..]| format.flush(a) & !sign),
        ("neg", ["ftz"]) => pure(ty, &[ty], move |[a, ..]| format.flush(a) ^ sign),
        ("min" | "max", _) => extreme(form, ty, format, mode),
        _ => {
            form.only("rn rz rm rp ftz sat relu approx full")?;
            let (sources, compute) = arithmetic(form, format, mode.rounding)?;
            // These two forms, of `rcp` and `rsqrt`, know only the upper word of a double.
            let kept = if ty == Type::F64 && form.has("approx") && form.has("ftz") { u64::MAX << 32 } else { u64::MAX };
            pure(ty, &vec![ty; sources], move |[a, b, c, _]| {
                mode.write(format, compute(read(a & kept), read(b), read(c), mode.rounding)) & kept
            })
        }
    }
}

fn extreme(form: &Form, ty: Type, format: Format, mode: Mode) -> Option<Pure> {
    form.only("ftz NaN xorsign abs")?;
    let (keeps_nan, xors_sign, is_min) = (form.has("NaN"), form.has("xorsign"), form.opcode == "min");
    pure(ty, &[ty; 2], move |[a, b, ..]| {
        let magnitudes = if xors_sign { !format.sign() } else { u64::MAX };
        let (x, y) = (mode.read(format, a & magnitudes), mode.read(format, b & magnitudes));
        let chosen = match (x.is_nan(), y.is_nan()) {
            (true, _) | (_, true) if keeps_nan => f64::NAN,
            (true, _) => y,
            (false, false) if y.total_cmp(&x).is_lt() == is_min => y,
            _ => x,
        };
        mode.write(format, if (a ^ b) & !magnitudes != 0 { -chosen } else { chosen })
    })
}

type Compute = fn(f64, f64, f64, Rounding) -> f64;

/// The number of sources, and a function whose result is ready to be rounded to `format`.
fn arithmetic(form: &Form, format: Format, rounding: Rounding) -> Option<(usize, Compute)> {
    let is_double = format == Format::DOUBLE;
    let directed_double = is_double && rounding != Rounding::Nearest;
    Some(match form.opcode {
        "add" if directed_double => (2, |a, b, _, r| hard(soft(a).add_r(soft(b), soft_mode(r)).value)),
        "sub" if directed_double => (2, |a, b, _, r| hard(soft(a).sub_r(soft(b), soft_mode(r)).value)),
        "mul" if directed_double => (2, |a, b, _, r| hard(soft(a).mul_r(soft(b), soft_mode(r)).value)),
        "div" if directed_double => (2, |a, b, _, r| hard(soft(a).div_r(soft(b), soft_mode(r)).value)),
        "rcp" if directed_double => (1, |a, _, _, r| hard(soft(1.0).div_r(soft(a), soft_mode(r)).value)),
        "fma" | "mad" if directed_double => {
            (3, |a, b, c, r| hard(soft(a).mul_add_r(soft(b), soft(c), soft_mode(r)).value))
        }
        "sqrt" if directed_double => (1, |a, _, _, r| directed_root(a, r)),
        "add" if is_double => (2, |a, b, _, _| a + b),
        "sub" if is_double => (2, |a, b, _, _| a - b),
        "fma" | "mad" if is_double => (3, |a, b, c, _| a.mul_add(b, c)),
        "add" => (2, |a, b, _, r| odd_sum(a, b, r)),
        "sub" => (2, |a, b, _, r| odd_sum(a, -b, r)),
        // A narrow product is exact in a double, and an inexact quotient or root is never near enough to a narrow value.
        "fma" | "mad" => (3, |a, b, c, r| odd_sum(a * b, c, r)),
        "mul" => (2, |a, b, _, _| a * b),
        "div" if form.has("approx") => {
            (2, |a, b, _, _| a / if b.abs() > LARGEST_FAST_DIVISOR.into() { f64::INFINITY.copysign(b) } else { b })
        }
        "div" => (2, |a, b, _, _| a / b),
        "rcp" => (1, |a, _, _, _| 1.0 / a),
        "sqrt" => (1, |a, _, _, _| a.sqrt()),
        "rsqrt" => (1, |a, _, _, _| 1.0 / a.sqrt()),
        "sin" => (1, |a, _, _, _| a.sin()),
        "cos" => (1, |a, _, _, _| a.cos()),
        "tanh" => (1, |a, _, _, _| a.tanh()),
        "ex2" => (1, |a, _, _, _| a.exp2()),
        "lg2" => (1, |a, _, _, _| a.log2()),
        _ => return None,
    })
}

fn odd_sum(a: f64, b: f64, rounding: Rounding) -> f64 {
    let sum = a + b;
    if sum == 0.0 && rounding == Rounding::Down {
        return -(-a - b);
    }
    let from_b = sum - a;
    to_odd(sum, (a - (sum - from_b)) + (b - from_b))
}

fn directed_root(value: f64, rounding: Rounding) -> f64 {
    // Scaled, so that the remainder cannot underflow.
    let scale = if value < 1.0 { 2f64.powi(200) } else { 1.0 };
    let scaled = value * scale * scale;
    let root = scaled.sqrt();
    rounding.direct(root, (-root).mul_add(root, scaled)) / scale
}

fn soft(value: f64) -> Double {
    Double::from_bits(value.to_bits().into())
}

fn hard(value: Double) -> f64 {
    f64::from_bits(value.to_bits() as u64)
}

fn soft_mode(rounding: Rounding) -> Round {
    match rounding {
        Rounding::Nearest => Round::NearestTiesToEven,
        Rounding::NearestAway => Round::NearestTiesToAway,
        Rounding::Zero => Round::TowardZero,
        Rounding::Down => Round::TowardNegative,
        Rounding::Up => Round::TowardPositive,
    }
}
