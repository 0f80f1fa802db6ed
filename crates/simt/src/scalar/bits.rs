//! Moves, logic, shifts and bit fields.

use whyslow_ptx::Type::{self, B32, B64, Pred, U32};

use super::{Form, Pure, pure, width};

fn low_bits(count: u64) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

pub(super) fn find(form: &Form) -> Option<Pure> {
    let ty = form.single_type()?;
    let (bits, signed) = (u64::from(width(ty)), ty.is_signed());
    let limit = if form.has("clamp") { |n: u64| n.min(32) } else { |n: u64| n % 32 };
    match (form.opcode, &form.modifiers[..]) {
        ("mov", []) => pure(ty, &[ty], |[a, ..]| a),
        ("selp", []) => pure(ty, &[ty, ty, Pred], |[a, b, c, _]| if c != 0 { a } else { b }),
        ("and", []) => pure(ty, &[ty, ty], |[a, b, ..]| a & b),
        ("or", []) => pure(ty, &[ty, ty], |[a, b, ..]| a | b),
        ("xor", []) => pure(ty, &[ty, ty], |[a, b, ..]| a ^ b),
        ("not", []) => pure(ty, &[ty], |[a, ..]| !a),
        ("cnot", []) => pure(ty, &[ty], |[a, ..]| u64::from(a == 0)),
        ("lop3", []) => pure(ty, &[ty; 4], |[a, b, c, table]| {
            let pick = |value: u64, wanted: u64| if wanted != 0 { value } else { !value };
            let rows = (0..8).filter(|row| table >> row & 1 != 0);
            rows.fold(0, |result, row| result | pick(a, row & 4) & pick(b, row & 2) & pick(c, row & 1))
        }),
        ("shl", []) => pure(ty, &[ty, U32], |[a, n, ..]| a.unbounded_shl(n as u32)),
        ("shr", []) if signed => pure(ty, &[ty, U32], |[a, n, ..]| (a as i64).unbounded_shr(n as u32) as u64),
        ("shr", []) => pure(ty, &[ty, U32], |[a, n, ..]| a.unbounded_shr(n as u32)),
        ("shf", ["l", "clamp" | "wrap"]) => pure(B32, &[B32; 3], move |[a, b, n, _]| (b << 32 | a) << limit(n) >> 32),
        ("shf", ["r", "clamp" | "wrap"]) => pure(B32, &[B32; 3], move |[a, b, n, _]| (b << 32 | a) >> limit(n)),
        ("popc", []) => pure(U32, &[ty], |[a, ..]| a.count_ones().into()),
        ("clz", []) => pure(U32, &[ty], move |[a, ..]| (u64::from(a.leading_zeros()) + bits).wrapping_sub(64)),
        ("brev", []) => pure(ty, &[ty], move |[a, ..]| a.reverse_bits() >> (64 - bits)),
        ("bfind", [] | ["shiftamt"]) => {
            let as_shift = form.has("shiftamt");
            pure(U32, &[ty], move |[a, ..]| {
                let position = (if signed && (a as i64) < 0 { !a } else { a }).checked_ilog2().map(u64::from);
                position.map_or(u64::MAX, |position| if as_shift { bits - 1 - position } else { position })
            })
        }
        ("bfe", []) => pure(ty, &[ty, U32, U32], move |[a, position, length, _]| {
            let (position, length) = (position as u8, length & 0xff);
            if !signed || length == 0 {
                return a.unbounded_shr(position.into()) & low_bits(length);
            }
            let spare = 64 - length.min(64);
            ((a as i64).unbounded_shr(position.into()) << spare >> spare) as u64
        }),
        ("bfi", []) => pure(ty, &[ty, ty, U32, U32], |[field, into, position, length]| {
            let place = |value: u64| value.unbounded_shl(position as u32 & 0xff);
            let mask = place(low_bits(length & 0xff));
            into & !mask | place(field) & mask
        }),
        ("bmsk", ["clamp" | "wrap"]) => pure(B32, &[B32; 2], move |[a, b, ..]| low_bits(limit(b)) << limit(a)),
        ("szext", ["clamp" | "wrap"]) => pure(ty, &[ty, U32], move |[a, n, ..]| match limit(n) {
            0 => 0,
            n if signed => ((a << (64 - n)) as i64 >> (64 - n)) as u64,
            n => a & low_bits(n),
        }),
        ("fns", []) => pure(B32, &[B32, U32, Type::S32], |[mask, base, offset, _]| nth_set(mask, base, offset as i64)),
        ("prmt", []) => pure(B32, &[B32; 3], |[a, b, selectors, _]| permute(b << 32 | a, selectors)),
        ("prmt", [mode]) => {
            let selectors: [u64; 4] = match *mode {
                "f4e" => [0x3210, 0x4321, 0x5432, 0x6543],
                "b4e" => [0x5670, 0x6701, 0x7012, 0x0123],
                "rc8" => [0x0000, 0x1111, 0x2222, 0x3333],
                "ecl" => [0x3210, 0x3211, 0x3222, 0x3333],
                "ecr" => [0x0000, 0x1110, 0x2210, 0x3210],
                "rc16" => [0x1010, 0x3232, 0x1010, 0x3232],
                _ => return None,
            };
            pure(B32, &[B32; 3], move |[a, b, c, _]| permute(b << 32 | a, selectors[c as usize & 3]))
        }
        // Not PTX: the steps of a `mov` that packs or unpacks a vector. The type is that of one half.
        ("pack", []) if bits < 64 => {
            pure(if ty == B32 { B64 } else { B32 }, &[ty; 2], move |[low, high, ..]| high << bits | low)
        }
        ("high", []) => pure(B32, &[B64], |[a, ..]| a >> 32),
        _ => None,
    }
}

fn permute(bytes: u64, selectors: u64) -> u64 {
    (0..4).fold(0, |result, i| {
        let selector = selectors >> (4 * i);
        let byte = (bytes >> (8 * (selector & 7))) as u8;
        result | u64::from(if selector & 8 != 0 { (byte as i8 >> 7) as u8 } else { byte }) << (8 * i)
    })
}

fn nth_set(mask: u64, base: u64, offset: i64) -> u64 {
    let is_set = |position: &u64| *position < 32 && mask >> position & 1 != 0;
    let found = match offset {
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(offset as usize - 1),
        _ => (0..=base.min(31)).rev().filter(is_set).nth(offset.unsigned_abs() as usize - 1),
    };
    found.unwrap_or(u64::MAX)
}
