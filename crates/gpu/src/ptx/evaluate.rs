//! The value of an integer instruction whose sources are all constants.

use whyslow_ptx::{Instruction, Type};

/// The type of the sources, unless a type of the instruction is floating, packed or wider than 64 bits.
pub(super) fn integer_type(instruction: &Instruction) -> Option<Type> {
    let is_scalar = |ty: Type| !ty.is_float() && !matches!(ty, Type::U16x2 | Type::S16x2 | Type::B128);
    instruction.types().last().filter(|_| instruction.types().all(is_scalar))
}

/// `value` as `ty` reads it.
fn read_as(ty: Type, value: i128) -> i128 {
    let spare = 128 - 8 * ty.bytes();
    match ty {
        Type::Pred => -i128::from(value != 0),
        _ if ty.is_signed() => value << spare >> spare,
        _ => ((value as u128) << spare >> spare) as i128,
    }
}

/// `None` for anything that this does not know for certain. A true predicate is -1.
pub(super) fn evaluate(instruction: &Instruction, sources: &[i64]) -> Option<i64> {
    let ty = integer_type(instruction)?;
    let values: Vec<i128> = sources.iter().map(|&value| read_as(ty, value.into())).collect();
    let modes: Vec<&str> =
        instruction.modifiers.iter().map(String::as_str).filter(|it| Type::named(it).is_none()).collect();
    let shift = || (sources[1] as u32).min(64);
    let mut bytes = ty.bytes();
    let result = match (instruction.opcode.as_str(), &modes[..], &values[..]) {
        ("setp", [comparison], &[a, b]) => {
            let holds = match *comparison {
                "eq" => a == b,
                "ne" => a != b,
                "lt" | "lo" => a < b,
                "le" | "ls" => a <= b,
                "gt" | "hi" => a > b,
                "ge" | "hs" => a >= b,
                _ => return None,
            };
            return Some(-i64::from(holds));
        }
        ("mov", [], &[a]) => a,
        ("cvt", [], &[a]) => {
            bytes = instruction.types().next()?.bytes();
            a
        }
        ("not", [], &[a]) => !a,
        ("add", [], &[a, b]) => a + b,
        ("sub", [], &[a, b]) => a - b,
        ("mul", ["lo"], &[a, b]) => a.wrapping_mul(b),
        ("mul", ["wide"], &[a, b]) => {
            bytes *= 2;
            a.wrapping_mul(b)
        }
        ("mad", ["lo"], &[a, b, c]) => a.wrapping_mul(b).wrapping_add(c),
        ("and", [], &[a, b]) => a & b,
        ("or", [], &[a, b]) => a | b,
        ("xor", [], &[a, b]) => a ^ b,
        ("min", [], &[a, b]) => a.min(b),
        ("max", [], &[a, b]) => a.max(b),
        ("shl", [], &[a, _]) => a << shift(),
        ("shr", [], &[a, _]) => a >> shift(),
        _ => return None,
    };
    // Immediates are written sign-extended, which every type of their width accepts.
    let spare = 128 - 8 * bytes;
    Some((result << spare >> spare) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_and_signs_are_those_of_the_manual() {
        for (opcode, sources, result) in [
            ("add.u32", &[-1, 2][..], Some(1)),
            ("shr.u32", &[-1, 28], Some(15)),
            ("shr.s32", &[-16, 40], Some(-1)),
            ("shl.b32", &[-1, 32], Some(0)),
            ("setp.lt.u32", &[-1, 0], Some(0)),
            ("setp.lt.s32", &[0xffff_ffff, 0], Some(-1)),
            ("cvt.u64.u32", &[-1], Some(0xffff_ffff)),
            ("cvt.s64.s32", &[0xffff_ffff], Some(-1)),
            ("mul.wide.u32", &[-1, 2], Some(0x1_ffff_fffe)),
            ("not.pred", &[1], Some(0)),
            ("add.sat.s32", &[1, 1], None),
            ("cvt.rn.f32.u32", &[1], None),
        ] {
            assert_eq!(evaluate(&format!("{opcode} a, b;").parse().unwrap(), sources), result, "{opcode}");
        }
    }
}
