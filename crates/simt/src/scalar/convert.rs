//! `cvt`.

use whyslow_ptx::Type::{self, B16, B32, F32, S32};

use super::float::Mode;
use super::formats::{Format, to_odd};
use super::{Form, Pure, number, pure, saturate, width};

pub(super) fn find(form: &Form) -> Option<Pure> {
    if form.opcode != "cvt" || form.types.iter().any(|ty| ty.bytes() > 8) {
        return None;
    }
    if form.has("pack") {
        return pack(form);
    }
    form.only("rn rna rz rm rp rni rzi rmi rpi ftz sat relu satfinite e4m3x2 e5m2x2")?;
    let mode = Mode::of(form);
    if form.has("e4m3x2") || form.has("e5m2x2") {
        return eight_bit(form, mode);
    }
    let [to, from] = form.types[..] else { return None };
    let (reading, writing) = (mode.flushing_only_if(from == F32), mode.flushing_only_if(to == F32));
    let is_integral = ["rni", "rzi", "rmi", "rpi"].iter().any(|name| form.has(name));
    let saturates = form.has("sat");
    let limit = move |value| saturate(value, width(to), to.is_signed()) as u64;
    match (Format::of(to), Format::of(from)) {
        (_, Some(source)) if to == Type::Tf32 => {
            pure(to, &[from], move |[a, ..]| mode.write(Format::TF32, source.value(a)) << 13)
        }
        (Some(target), Some(source)) if matches!(to, Type::F16x2 | Type::Bf16x2) => {
            let convert = move |bits| writing.write(target, source.value(bits));
            pure(to, &[from; 2], move |[a, b, ..]| convert(a) << 16 | convert(b))
        }
        (Some(target), Some(source)) => pure(to, &[from], move |[a, ..]| {
            let value = reading.read(source, a);
            writing.write(target, if is_integral { mode.rounding.integral(value) } else { value })
        }),
        (Some(target), None) => pure(to, &[from], move |[a, ..]| {
            let exact = number(a, from);
            let nearest = exact as f64;
            let excess = (exact - nearest as i128) as f64;
            let value = if to == Type::F64 { mode.rounding.direct(nearest, excess) } else { to_odd(nearest, excess) };
            writing.write(target, value)
        }),
        (None, Some(source)) => pure(to, &[from], move |[a, ..]| match reading.read(source, a) {
            value if value.is_nan() && (from == Type::F64 || width(to) == 64) => 1 << (width(to) - 1),
            value => limit(mode.rounding.integral(value) as i128),
        }),
        (None, None) => pure(to, &[from], move |[a, ..]| if saturates { limit(number(a, from)) } else { a }),
    }
}

fn eight_bit(form: &Form, mode: Mode) -> Option<Pure> {
    let small = if form.has("e4m3x2") { Format::E4M3 } else { Format::E5M2 };
    let narrow = move |format: Format, bits| mode.write(small, format.value(bits));
    let widen = move |bits| mode.write(Format::HALF, small.value(bits));
    match (form.single_type()?, form.has("satfinite")) {
        (F32, true) => {
            pure(B16, &[F32; 2], move |[a, b, ..]| narrow(Format::SINGLE, a) << 8 | narrow(Format::SINGLE, b))
        }
        (Type::F16x2, true) => {
            pure(B16, &[B32], move |[a, ..]| narrow(Format::HALF, a >> 16) << 8 | narrow(Format::HALF, a))
        }
        (Type::F16x2, false) => pure(B32, &[B16], move |[a, ..]| widen(a >> 8) << 16 | widen(a)),
        _ => None,
    }
}

fn pack(form: &Form) -> Option<Pure> {
    let (bits, signed, sources): (u32, bool, &[Type]) = match (&form.modifiers[..], &form.types[..]) {
        (["pack", "sat"], [to @ (Type::U16 | Type::S16), S32]) => (16, to.is_signed(), &[S32; 2]),
        (["pack", "sat"], [to @ (Type::U8 | Type::S8), S32, B32]) => (8, to.is_signed(), &[S32, S32, B32]),
        (["pack", "sat", to @ ("u4" | "s4" | "u2" | "s2")], [S32, B32]) => {
            (to[1..].parse().ok()?, to.starts_with('s'), &[S32, S32, B32])
        }
        _ => return None,
    };
    let part = move |value| saturate(number(value, S32), bits, signed) as u64 & ((1 << bits) - 1);
    pure(B32, sources, move |[a, b, c, _]| (c << bits | part(a)) << bits | part(b))
}
