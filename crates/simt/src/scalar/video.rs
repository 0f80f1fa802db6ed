//! The video instructions, on whole registers and on their halves and bytes.
//!
//! The translator extracts the selected parts of a scalar form's sources, so only whole values arrive here.

use whyslow_ptx::Type::{self, U32};

use super::integer::field;
use super::{Form, Pure, comparison, pure, saturate};

type Combine = Box<dyn Fn(i128, i128) -> i128 + Send + Sync>;

pub(super) fn find(form: &Form) -> Option<Pure> {
    let name = form.opcode.strip_prefix('v')?;
    let elements = name.strip_suffix('2').map(|_| 2).or(name.strip_suffix('4').map(|_| 4)).unwrap_or(1);
    let name = name.trim_end_matches(['2', '4']);
    let (result, a_type, b_type) = match (name, &form.types[..]) {
        ("set", &[a, b]) => (U32, a, b),
        (_, &[result, a, b]) => (result, a, b),
        _ => return None,
    };
    form.only(if name == "mad" { "sat po shr7 shr15" } else { "sat add min max clamp wrap eq ne lt le gt ge" })?;
    let (bits, saturates) = (32 / elements, form.has("sat"));
    let limit = move |value| if saturates { saturate(value, bits, result.is_signed()) } else { value };
    let part = move |value, index, ty: Type| i128::from(field(value, index, bits, ty.is_signed()));
    if name == "mad" {
        let (one, signed) = (i128::from(form.has("po")), a_type.is_signed() || b_type.is_signed());
        let shift = 7 * u32::from(form.has("shr7")) + 15 * u32::from(form.has("shr15"));
        return pure(U32, &[U32; 3], move |[a, b, c, _]| {
            let sum = (part(a, 0, a_type) * part(b, 0, b_type) + i128::from(field(c, 0, 32, signed)) + one) >> shift;
            (if saturates { saturate(sum, 32, signed) } else { sum }) as u64
        });
    }
    let first = operation(name, form)?;
    let second = ["add", "min", "max"].into_iter().find(|name| form.has(name)).and_then(|name| operation(name, form));
    let sources = if second.is_some() || elements > 1 { 3 } else { 2 };
    pure(U32, &vec![U32; sources], move |[a, b, c, _]| {
        let values = (0..elements).map(|i| limit(first(part(a, i, a_type), part(b, i, b_type))));
        match &second {
            Some(second) => values.fold(field(c, 0, 32, result.is_signed()).into(), second) as u64,
            None => values.rev().fold(0, |packed, value| packed << bits | value as u64 & ((1 << bits) - 1)),
        }
    })
}

fn operation(name: &str, form: &Form) -> Option<Combine> {
    let amount = if form.has("clamp") { |n: i128| n.clamp(0, 32) } else { |n: i128| n & 31 };
    Some(match name {
        "add" => Box::new(|a, b| a + b),
        "sub" => Box::new(|a, b| a - b),
        "absdiff" => Box::new(|a, b| (a - b).abs()),
        "min" => Box::new(i128::min),
        "max" => Box::new(i128::max),
        "avrg" => Box::new(|a, b| (a + b + i128::from(a + b >= 0)) >> 1),
        "shl" => Box::new(move |a, b| a << amount(b)),
        "shr" => Box::new(move |a, b| a >> amount(b)),
        "set" => {
            let holds = comparison(form.modifiers.first()?)?;
            Box::new(move |a, b| holds(Some(a.cmp(&b))).into())
        }
        _ => return None,
    })
}
