//! The operations that a pattern can name.

use std::sync::LazyLock;

use whyslow_isa::riscv::{self, Cond, FloatOp, Insn, IntOp, Kind, Precision, UnaryOp};

/// Instructions that differ only in width, precision or having an immediate, under one name.
pub struct Family {
    pub name: String,
    pub kinds: Vec<Kind>,
}

pub static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    let family = |kinds: Vec<Kind>| Family { name: mnemonic(kinds[0]), kinds };
    let named = |name: &str, kinds: Vec<Kind>| Family { name: name.into(), kinds };
    let precisions = [Precision::Single, Precision::Double];
    let floats = |ops: &[FloatOp]| -> Vec<Kind> {
        ops.iter().flat_map(|&op| precisions.map(|precision| Kind::Float(op, precision))).collect()
    };
    let widths = || [4, 8, 2, 1].into_iter();
    let loads = widths().flat_map(|bytes| [true, false].map(|signed| Kind::Load { bytes, signed }));
    let integers = [4, 8].into_iter().flat_map(|bytes| [(bytes, true), (bytes, false)]);
    let conversions: Vec<FloatOp> = integers
        .flat_map(|(bytes, signed)| [FloatOp::ToInt { bytes, signed }, FloatOp::FromInt { bytes, signed }])
        .chain([FloatOp::Convert])
        .collect();

    let mut families = vec![
        family(vec![Kind::Lui]),
        named("load", loads.chain(precisions.map(Kind::FloatLoad)).collect()),
        named("store", widths().map(|bytes| Kind::Store { bytes }).chain(precisions.map(Kind::FloatStore)).collect()),
        named("fcvt", floats(&conversions)),
    ];
    let forms = |ops: &[IntOp]| ops.iter().flat_map(|&op| [Kind::Reg(op), Kind::Imm(op)]).collect();
    families.extend(INTEGER.iter().map(|ops| family(forms(ops))));
    families.extend(UNARY.iter().map(|ops| family(ops.iter().copied().map(Kind::Unary).collect())));
    families.extend(CONDITIONS.map(|condition| family(vec![Kind::Branch(condition)])));
    families.extend(FLOAT.map(|op| floats(&[op])).map(|kinds| named(mnemonic(kinds[1]).trim_end_matches(".d"), kinds)));
    families
});

#[rustfmt::skip]
const INTEGER: &[&[IntOp]] = {
    use IntOp::*;
    &[
        &[Add, Addw, AddUw], &[Sub, Subw], &[And], &[Or], &[Xor], &[Andn], &[Orn], &[Xnor], &[Slt], &[Sltu],
        &[Sll, Sllw, SllUw], &[Srl, Srlw], &[Sra, Sraw], &[Rol, Rolw], &[Ror, Rorw],
        &[Mul, Mulw], &[Mulh], &[Mulhsu], &[Mulhu], &[Div, Divw], &[Divu, Divuw], &[Rem, Remw], &[Remu, Remuw],
        &[Sh1add, Sh1addUw], &[Sh2add, Sh2addUw], &[Sh3add, Sh3addUw], &[Min], &[Minu], &[Max], &[Maxu],
        &[Bclr], &[Bext], &[Binv], &[Bset], &[CzeroEqz], &[CzeroNez],
    ]
};
const UNARY: &[&[UnaryOp]] = {
    use UnaryOp::*;
    &[&[Clz, Clzw], &[Ctz, Ctzw], &[Cpop, Cpopw], &[SextB], &[SextH], &[ZextH], &[OrcB], &[Rev8]]
};
const CONDITIONS: [Cond; 6] = [Cond::Eq, Cond::Ne, Cond::Lt, Cond::Ge, Cond::Ltu, Cond::Geu];
const FLOAT: [FloatOp; 17] = {
    use FloatOp::*;
    [Add, Sub, Mul, Div, Sqrt, Madd, Msub, Nmsub, Nmadd, Sgnj, Sgnjn, Sgnjx, Min, Max, Eq, Lt, Le]
};

/// An instruction of this kind that is no pseudo-instruction.
pub fn example(kind: Kind) -> Insn {
    Insn { kind, rd: 10, rs1: 11, rs2: 12, rs3: 13, rm: 0, len: 4, imm: 2, bits: 0 }
}

fn mnemonic(kind: Kind) -> String {
    riscv::disassemble(&example(kind), 0).split(' ').next().unwrap_or_default().to_owned()
}

/// What a name stands for: a family, or the one instruction with that mnemonic.
pub fn kinds_named(name: &str) -> Option<Vec<Kind>> {
    if let Some(family) = FAMILIES.iter().find(|family| family.name == name) {
        return Some(family.kinds.clone());
    }
    Some(match *FAMILIES.iter().flat_map(|family| &family.kinds).find(|&&kind| mnemonic(kind) == name)? {
        Kind::Reg(op) => vec![Kind::Reg(op), Kind::Imm(op)],
        kind => vec![kind],
    })
}

pub fn family_of(kind: Kind) -> Option<&'static str> {
    FAMILIES.iter().find(|family| family.kinds.contains(&kind)).map(|family| family.name.as_str())
}

/// What a suggested pattern calls it. Each precision needs hardware of its own.
pub fn name_for(kind: Kind) -> String {
    match (kind, family_of(kind)) {
        (Kind::Float(..) | Kind::FloatLoad(_) | Kind::FloatStore(_), _) | (_, None) => mnemonic(kind),
        (_, Some(family)) => family.to_owned(),
    }
}

/// How many operands a pattern gives it.
pub fn arity(kind: Kind) -> usize {
    match kind {
        Kind::Lui | Kind::Unary(_) | Kind::Load { .. } | Kind::FloatLoad(_) => 1,
        Kind::Float(op, _) => op.arity(),
        _ => 2,
    }
}

/// Whether its first two operands can change places.
pub fn commutes(kind: Kind) -> bool {
    use IntOp::*;
    match kind {
        Kind::Reg(op) | Kind::Imm(op) => {
            matches!(op, Add | Addw | And | Or | Xor | Xnor | Mul | Mulw | Mulh | Mulhu | Min | Minu | Max | Maxu)
        }
        Kind::Float(op, _) => {
            op.arity() == 3 || matches!(op, FloatOp::Add | FloatOp::Mul | FloatOp::Min | FloatOp::Max | FloatOp::Eq)
        }
        Kind::Branch(condition) => matches!(condition, Cond::Eq | Cond::Ne),
        _ => false,
    }
}

/// Whether it only computes. An access or a branch cannot move, so it can only be a pattern's outermost operation.
pub fn only_computes(kind: Kind) -> bool {
    matches!(kind, Kind::Lui | Kind::Reg(_) | Kind::Imm(_) | Kind::Unary(_) | Kind::Float(..))
}
