//! Integer arithmetic and comparison.

use whyslow_ptx::Type::{self, Pred, S16, S32, S64, U16, U32, U64};

use super::{Form, Pure, comparison, number, paired, pure, saturate, width};

pub(super) fn find(form: &Form) -> Option<Pure> {
    if let ("dp4a" | "dp2a", &[a, b]) = (form.opcode, &form.types[..]) {
        return dot_product(form, a, b);
    }
    let ty = form.single_type().filter(|ty| !ty.is_float() && ty.bytes() <= 8)?;
    if let Type::U16x2 | Type::S16x2 = ty {
        return paired(ty, find(&form.with_type(if ty.is_signed() { S16 } else { U16 }))?);
    }
    let (bits, n) = (width(ty), move |value| number(value, ty));
    let sat = move |value: i128| saturate(value, bits, true) as u64;
    let high = move |a, b| (n(a).wrapping_mul(n(b)) >> bits) as u64;
    let double = [(U16, U32), (S16, S32), (U32, U64), (S32, S64)].iter().find(|pair| pair.0 == ty).map(|pair| pair.1);
    let low_24 = move |value: u64| if ty.is_signed() { (value << 40) as i64 >> 40 } else { value as i64 & 0xff_ffff };
    let product_24 = move |a, b| low_24(a) * low_24(b);
    match (form.opcode, &form.modifiers[..]) {
        ("add", []) => pure(ty, &[ty; 2], |[a, b, ..]| a.wrapping_add(b)),
        ("sub", []) => pure(ty, &[ty; 2], |[a, b, ..]| a.wrapping_sub(b)),
        ("add", ["sat"]) => pure(ty, &[ty; 2], move |[a, b, ..]| sat(n(a) + n(b))),
        ("sub", ["sat"]) => pure(ty, &[ty; 2], move |[a, b, ..]| sat(n(a) - n(b))),
        ("mul", ["lo"]) => pure(ty, &[ty; 2], |[a, b, ..]| a.wrapping_mul(b)),
        ("mul", ["hi"]) => pure(ty, &[ty; 2], move |[a, b, ..]| high(a, b)),
        ("mul", ["wide"]) => pure(double?, &[ty; 2], |[a, b, ..]| a.wrapping_mul(b)),
        ("mad", ["lo"]) => pure(ty, &[ty; 3], |[a, b, c, _]| a.wrapping_mul(b).wrapping_add(c)),
        ("mad", ["hi"]) => pure(ty, &[ty; 3], move |[a, b, c, _]| high(a, b).wrapping_add(c)),
        ("mad", ["hi", "sat"]) => pure(ty, &[ty; 3], move |[a, b, c, _]| sat(n(high(a, b)) + n(c))),
        ("mad", ["wide"]) => pure(double?, &[ty, ty, double?], |[a, b, c, _]| a.wrapping_mul(b).wrapping_add(c)),
        ("mul24", ["lo"]) => pure(ty, &[ty; 2], move |[a, b, ..]| product_24(a, b) as u64),
        ("mul24", ["hi"]) => pure(ty, &[ty; 2], move |[a, b, ..]| (product_24(a, b) >> 16) as u64),
        ("mad24", ["lo"]) => pure(ty, &[ty; 3], move |[a, b, c, _]| c.wrapping_add_signed(product_24(a, b))),
        ("mad24", ["hi"]) => pure(ty, &[ty; 3], move |[a, b, c, _]| c.wrapping_add_signed(product_24(a, b) >> 16)),
        ("mad24", ["hi", "sat"]) => {
            pure(ty, &[ty; 3], move |[a, b, c, _]| sat(i128::from(product_24(a, b) >> 16) + n(c)))
        }
        ("sad", []) => pure(ty, &[ty; 3], move |[a, b, c, _]| c.wrapping_add(n(a).abs_diff(n(b)) as u64)),
        // The manual leaves division by zero to the machine.
        ("div", []) => pure(ty, &[ty; 2], move |[a, b, ..]| n(a).checked_div(n(b)).unwrap_or(-1) as u64),
        ("rem", []) => pure(ty, &[ty; 2], move |[a, b, ..]| n(a).checked_rem(n(b)).unwrap_or(-1) as u64),
        ("abs", []) => pure(ty, &[ty], move |[a, ..]| n(a).unsigned_abs() as u64),
        ("neg", []) => pure(ty, &[ty], |[a, ..]| a.wrapping_neg()),
        ("min", []) => pure(ty, &[ty; 2], move |[a, b, ..]| n(a).min(n(b)) as u64),
        ("max", []) => pure(ty, &[ty; 2], move |[a, b, ..]| n(a).max(n(b)) as u64),
        ("min", ["relu"]) => pure(ty, &[ty; 2], move |[a, b, ..]| n(a).min(n(b)).max(0) as u64),
        ("max", ["relu"]) => pure(ty, &[ty; 2], move |[a, b, ..]| n(a).max(n(b)).max(0) as u64),
        ("setp", [name]) => {
            let holds = comparison(name)?;
            pure(Pred, &[ty; 2], move |[a, b, ..]| holds(Some(n(a).cmp(&n(b)))).into())
        }
        // Not PTX: the two results of extended-precision arithmetic. The third source is the carry.
        ("carrying", ["add"]) => pure(ty, &[ty, ty, U32], |[a, b, c, _]| a.wrapping_add(b).wrapping_add(c)),
        ("carry", ["add"]) => pure(U32, &[ty, ty, U32], move |[a, b, c, _]| ((n(a) + n(b) + n(c)) >> bits) as u64),
        _ => None,
    }
}

fn dot_product(form: &Form, a_type: Type, b_type: Type) -> Option<Pure> {
    let (terms, first_byte) = match (form.opcode, &form.modifiers[..]) {
        ("dp4a", []) => (4, 0),
        ("dp2a", ["lo"]) => (2, 0),
        ("dp2a", ["hi"]) => (2, 2),
        _ => return None,
    };
    pure(U32, &[U32; 3], move |[a, b, c, _]| {
        let term = |i| field(a, i, 32 / terms, a_type.is_signed()) * field(b, first_byte + i, 8, b_type.is_signed());
        c.wrapping_add_signed((0..terms).map(term).sum())
    })
}

/// Element `index` of a value that is cut into elements of `bits` bits.
pub(super) fn field(value: u64, index: u32, bits: u32, signed: bool) -> i64 {
    let top = value >> (index * bits) << (64 - bits);
    if signed { top as i64 >> (64 - bits) } else { (top >> (64 - bits)) as i64 }
}
