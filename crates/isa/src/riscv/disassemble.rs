//! Instructions as assembly text.

use super::{Cond, CsrOp, DYNAMIC_ROUNDING, FloatOp, Insn, IntOp, Kind, Precision, UnaryOp};

const INTEGER_REGISTERS: [&str; 32] = [
    "zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1", "a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7", "s2",
    "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "t3", "t4", "t5", "t6",
];

const FLOAT_REGISTERS: [&str; 32] = [
    "ft0", "ft1", "ft2", "ft3", "ft4", "ft5", "ft6", "ft7", "fs0", "fs1", "fa0", "fa1", "fa2", "fa3", "fa4", "fa5",
    "fa6", "fa7", "fs2", "fs3", "fs4", "fs5", "fs6", "fs7", "fs8", "fs9", "fs10", "fs11", "ft8", "ft9", "ft10", "ft11",
];

/// The instruction at `pc` in the assembler's syntax, with the common pseudo-instructions (`li`, `mv`, `ret`, …).
/// A compressed instruction reads as its expansion, and the target of a branch or jump is an absolute address.
pub fn disassemble(insn: &Insn, pc: u64) -> String {
    let target = pc.wrapping_add(insn.imm as u64);
    pseudo(insn, target).unwrap_or_else(|| plain(insn, target))
}

fn x(number: u8) -> &'static str {
    INTEGER_REGISTERS[usize::from(number)]
}

fn f(number: u8) -> &'static str {
    FLOAT_REGISTERS[usize::from(number)]
}

fn pseudo(insn: &Insn, target: u64) -> Option<String> {
    let (rd, rs1, rs2, imm) = (x(insn.rd), x(insn.rs1), x(insn.rs2), insn.imm);
    Some(match (insn.kind, insn.rd, insn.rs1, insn.rs2, imm) {
        (Kind::Imm(IntOp::Add), 0, 0, _, 0) => "nop".into(),
        (Kind::Imm(IntOp::Add), _, 0, ..) => format!("li {rd}, {imm}"),
        (Kind::Imm(IntOp::Add), .., 0) => format!("mv {rd}, {rs1}"),
        (Kind::Reg(IntOp::Add), _, 0, ..) if insn.len == 2 => format!("mv {rd}, {rs2}"),
        (Kind::Imm(IntOp::Addw), .., 0) => format!("sext.w {rd}, {rs1}"),
        (Kind::Reg(IntOp::AddUw), _, _, 0, _) => format!("zext.w {rd}, {rs1}"),
        (Kind::Imm(IntOp::Xor), .., -1) => format!("not {rd}, {rs1}"),
        (Kind::Reg(IntOp::Sub), _, 0, ..) => format!("neg {rd}, {rs2}"),
        (Kind::Reg(IntOp::Subw), _, 0, ..) => format!("negw {rd}, {rs2}"),
        (Kind::Imm(IntOp::Sltu), .., 1) => format!("seqz {rd}, {rs1}"),
        (Kind::Reg(IntOp::Sltu), _, 0, ..) => format!("snez {rd}, {rs2}"),
        (Kind::Branch(cond @ (Cond::Eq | Cond::Ne | Cond::Lt | Cond::Ge)), _, _, 0, _) => {
            format!("b{}z {rs1}, {target:#x}", lowercase(cond))
        }
        (Kind::Branch(Cond::Lt), _, 0, ..) => format!("bgtz {rs2}, {target:#x}"),
        (Kind::Branch(Cond::Ge), _, 0, ..) => format!("blez {rs2}, {target:#x}"),
        (Kind::Jal, 0, ..) => format!("j {target:#x}"),
        (Kind::Jal, 1, ..) => format!("jal {target:#x}"),
        (Kind::Jalr, 0, 1, _, 0) => "ret".into(),
        (Kind::Jalr, 0, .., 0) => format!("jr {rs1}"),
        (Kind::Jalr, 1, .., 0) => format!("jalr {rs1}"),
        (Kind::Csr { op: CsrOp::Set, immediate: false }, _, 0, ..) => format!("csrr {rd}, {}", csr_name(imm)),
        (Kind::Float(op, precision), ..) if insn.rs1 == insn.rs2 => {
            let name = match op {
                FloatOp::Sgnj => "fmv",
                FloatOp::Sgnjn => "fneg",
                FloatOp::Sgnjx => "fabs",
                _ => return None,
            };
            format!("{name}.{} {}, {}", format_letter(precision), f(insn.rd), f(insn.rs1))
        }
        _ => return None,
    })
}

fn plain(insn: &Insn, target: u64) -> String {
    let (rd, rs1, rs2, imm) = (x(insn.rd), x(insn.rs1), x(insn.rs2), insn.imm);
    let ordering = ["", ".rl", ".aq", ".aqrl"][insn.bits as usize >> 25 & 3];
    match insn.kind {
        Kind::Lui => format!("lui {rd}, {:#x}", imm as u32 >> 12),
        Kind::Auipc => format!("auipc {rd}, {:#x}", imm as u32 >> 12),
        Kind::Jal => format!("jal {rd}, {target:#x}"),
        Kind::Jalr => format!("jalr {rd}, {imm}({rs1})"),
        Kind::Branch(cond) => format!("b{} {rs1}, {rs2}, {target:#x}", lowercase(cond)),
        Kind::Load { bytes, signed } => format!("l{}{} {rd}, {imm}({rs1})", width(bytes), unsigned_mark(signed)),
        Kind::Store { bytes } => format!("s{} {rs2}, {imm}({rs1})", width(bytes)),
        Kind::Reg(op) => format!("{} {rd}, {rs1}, {rs2}", register_mnemonic(op)),
        Kind::Imm(op) => format!("{} {rd}, {rs1}, {imm}", immediate_mnemonic(op)),
        Kind::Unary(op) => format!("{} {rd}, {rs1}", unary_mnemonic(op)),
        Kind::LoadReserved { bytes } => format!("lr.{}{ordering} {rd}, ({rs1})", width(bytes)),
        Kind::StoreConditional { bytes } => format!("sc.{}{ordering} {rd}, {rs2}, ({rs1})", width(bytes)),
        Kind::Amo { op, bytes } => format!("amo{}.{}{ordering} {rd}, {rs2}, ({rs1})", lowercase(op), width(bytes)),
        Kind::FloatLoad(precision) => format!("fl{} {}, {imm}({rs1})", width(precision.bytes()), f(insn.rd)),
        Kind::FloatStore(precision) => format!("fs{} {}, {imm}({rs1})", width(precision.bytes()), f(insn.rs2)),
        Kind::Float(op, precision) => float(insn, op, precision),
        Kind::Csr { op, immediate: false } => format!("{} {rd}, {}, {rs1}", csr_mnemonic(op), csr_name(imm)),
        Kind::Csr { op, immediate: true } => format!("{}i {rd}, {}, {}", csr_mnemonic(op), csr_name(imm), insn.rs1),
        Kind::Fence => fence(insn.bits),
        Kind::FenceI => "fence.i".into(),
        Kind::Ecall | Kind::Ebreak | Kind::Mret | Kind::Wfi => lowercase(insn.kind),
    }
}

/// Most variants are named after their mnemonics.
fn lowercase(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_ascii_lowercase()
}

fn width(bytes: u8) -> char {
    ['b', 'h', 'w', 'd'][bytes.trailing_zeros() as usize]
}

fn unsigned_mark(signed: bool) -> &'static str {
    if signed { "" } else { "u" }
}

fn format_letter(precision: Precision) -> char {
    if precision == Precision::Single { 's' } else { 'd' }
}

fn register_mnemonic(op: IntOp) -> String {
    match op {
        IntOp::AddUw | IntOp::Sh1addUw | IntOp::Sh2addUw | IntOp::Sh3addUw => lowercase(op).replace("uw", ".uw"),
        IntOp::CzeroEqz => "czero.eqz".into(),
        IntOp::CzeroNez => "czero.nez".into(),
        _ => lowercase(op),
    }
}

fn immediate_mnemonic(op: IntOp) -> String {
    match op {
        IntOp::Sltu => "sltiu".into(),
        IntOp::SllUw => "slli.uw".into(),
        _ if op.is_word() => lowercase(op).replace('w', "iw"),
        _ => lowercase(op) + "i",
    }
}

fn unary_mnemonic(op: UnaryOp) -> String {
    match op {
        UnaryOp::SextB => "sext.b".into(),
        UnaryOp::SextH => "sext.h".into(),
        UnaryOp::ZextH => "zext.h".into(),
        UnaryOp::OrcB => "orc.b".into(),
        _ => lowercase(op),
    }
}

fn float(insn: &Insn, op: FloatOp, precision: Precision) -> String {
    let letter = format_letter(precision);
    let integer = |bytes, signed| format!("{}{}", if bytes == 4 { 'w' } else { 'l' }, unsigned_mark(signed));
    let mnemonic = match op {
        FloatOp::ToInt { bytes, signed } => format!("fcvt.{}.{letter}", integer(bytes, signed)),
        FloatOp::FromInt { bytes, signed } => format!("fcvt.{letter}.{}", integer(bytes, signed)),
        FloatOp::Convert if precision == Precision::Single => "fcvt.s.d".into(),
        FloatOp::Convert => "fcvt.d.s".into(),
        FloatOp::MoveToInt => format!("fmv.x.{}", width(precision.bytes())),
        FloatOp::MoveFromInt => format!("fmv.{}.x", width(precision.bytes())),
        _ => format!("f{}.{letter}", lowercase(op)),
    };
    let mut operands = vec![
        if op.writes_integer() { x(insn.rd) } else { f(insn.rd) },
        if op.reads_integer() { x(insn.rs1) } else { f(insn.rs1) },
        f(insn.rs2),
        f(insn.rs3),
    ];
    operands.truncate(1 + op.arity());
    let always_exact =
        precision == Precision::Double && matches!(op, FloatOp::Convert | FloatOp::FromInt { bytes: 4, .. });
    let unwritten_mode = if always_exact { 0 } else { DYNAMIC_ROUNDING };
    if op.rounds() && insn.rm != unwritten_mode {
        operands.push(["rne", "rtz", "rdn", "rup", "rmm"].get(usize::from(insn.rm)).unwrap_or(&"dyn"));
    }
    format!("{mnemonic} {}", operands.join(", "))
}

fn fence(bits: u32) -> String {
    let set = |mask: u32| match mask & 15 {
        0 => "0".into(),
        _ => "iorw"
            .char_indices()
            .filter(|(index, _)| mask & 8 >> index != 0)
            .map(|(_, letter)| letter)
            .collect::<String>(),
    };
    match bits >> 20 {
        0x0ff => "fence".into(),
        0x833 => "fence.tso".into(),
        0x010 => "pause".into(),
        sets => format!("fence {}, {}", set(sets >> 4), set(sets)),
    }
}

fn csr_mnemonic(op: CsrOp) -> &'static str {
    match op {
        CsrOp::Write => "csrrw",
        CsrOp::Set => "csrrs",
        CsrOp::Clear => "csrrc",
    }
}

fn csr_name(number: i32) -> String {
    let name = match number {
        0x001 => "fflags",
        0x002 => "frm",
        0x003 => "fcsr",
        0x300 => "mstatus",
        0x301 => "misa",
        0x304 => "mie",
        0x305 => "mtvec",
        0x340 => "mscratch",
        0x341 => "mepc",
        0x342 => "mcause",
        0x343 => "mtval",
        0x344 => "mip",
        0xb00 => "mcycle",
        0xb02 => "minstret",
        0xb80 => "mcycleh",
        0xb82 => "minstreth",
        0xc00 => "cycle",
        0xc01 => "time",
        0xc02 => "instret",
        0xc80 => "cycleh",
        0xc81 => "timeh",
        0xc82 => "instreth",
        0xf14 => "mhartid",
        _ => return format!("{number:#x}"),
    };
    name.into()
}
