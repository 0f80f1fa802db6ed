//! The 32-bit encodings.

use super::{AmoOp, Cond, CsrOp, FloatOp, Insn, IntOp, Kind, Precision, UnaryOp, compressed};
use crate::Xlen;

/// The length in bytes of the instruction that starts with `low_half`. Longer encodings, all illegal here, count as 4.
pub const fn length(low_half: u16) -> u8 {
    if low_half & 3 == 3 { 4 } else { 2 }
}

/// Decodes the instruction in the low bits of `bits`, or gives `None` if it is illegal or unsupported.
pub fn decode(bits: u32, xlen: Xlen) -> Option<Insn> {
    let insn = match length(bits as u16) {
        2 => compressed::expand(Encoding(bits & 0xffff), xlen)?,
        _ => standard(Encoding(bits), xlen)?,
    };
    (xlen == Xlen::Rv64 || !needs_rv64(&insn)).then_some(insn)
}

/// The bits of one instruction.
#[derive(Clone, Copy)]
pub(super) struct Encoding(pub u32);

impl Encoding {
    /// Bits `high` down to `low`, inclusive.
    pub const fn field(self, high: u32, low: u32) -> u32 {
        (self.0 >> low) & ((2 << (high - low)) - 1)
    }

    /// Gathers a scattered immediate. Each piece is `(high, low, position of low in the result)`.
    pub fn unsigned<const N: usize>(self, pieces: [(u32, u32, u32); N]) -> i32 {
        pieces.iter().fold(0, |imm, &(high, low, to)| imm | (self.field(high, low) << to) as i32)
    }

    /// Like [`Self::unsigned`], where the first piece holds the sign.
    pub fn signed<const N: usize>(self, pieces: [(u32, u32, u32); N]) -> i32 {
        let (high, low, to) = pieces[0];
        let unused = 31 - (to + high - low);
        self.unsigned(pieces) << unused >> unused
    }

    pub const fn insn(self, kind: Kind, rd: u8, rs1: u8, rs2: u8, imm: i32) -> Insn {
        Insn { kind, rd, rs1, rs2, rs3: 0, rm: 0, len: length(self.0 as u16), imm, bits: self.0 }
    }

    const fn rd(self) -> u8 {
        self.field(11, 7) as u8
    }

    const fn rs1(self) -> u8 {
        self.field(19, 15) as u8
    }

    pub const fn rs2(self) -> u8 {
        self.field(24, 20) as u8
    }

    pub const fn funct3(self) -> u32 {
        self.field(14, 12)
    }

    pub const fn funct7(self) -> u32 {
        self.field(31, 25)
    }

    const fn r_type(self, kind: Kind) -> Insn {
        self.insn(kind, self.rd(), self.rs1(), self.rs2(), 0)
    }

    const fn i_type(self, kind: Kind) -> Insn {
        self.one_source(kind, self.0 as i32 >> 20)
    }

    fn s_type(self, kind: Kind) -> Insn {
        self.insn(kind, 0, self.rs1(), self.rs2(), self.signed([(31, 25, 5), (11, 7, 0)]))
    }

    const fn one_source(self, kind: Kind, imm: i32) -> Insn {
        self.insn(kind, self.rd(), self.rs1(), 0, imm)
    }

    const fn no_operands(self, kind: Kind) -> Insn {
        self.insn(kind, 0, 0, 0, 0)
    }
}

fn standard(e: Encoding, xlen: Xlen) -> Option<Insn> {
    let upper = (e.0 & 0xffff_f000) as i32;
    Some(match (e.field(6, 0), e.funct3()) {
        (0x37, _) => e.insn(Kind::Lui, e.rd(), 0, 0, upper),
        (0x17, _) => e.insn(Kind::Auipc, e.rd(), 0, 0, upper),
        (0x6f, _) => e.insn(Kind::Jal, e.rd(), 0, 0, e.signed([(31, 31, 20), (30, 21, 1), (20, 20, 11), (19, 12, 12)])),
        (0x67, 0) => e.i_type(Kind::Jalr),
        (0x63, _) => branch(e)?,
        (0x03, width @ 0..=6) => e.i_type(Kind::Load { bytes: 1 << (width & 3), signed: width < 4 }),
        (0x23, width @ 0..=3) => e.s_type(Kind::Store { bytes: 1 << width }),
        (0x13, _) => immediate(e, xlen)?,
        (0x1b, _) => immediate_word(e)?,
        (0x33 | 0x3b, 4) if e.field(31, 20) == 0x080 => zero_extend_half(e, xlen)?,
        (0x33, _) => e.r_type(Kind::Reg(register_op(e)?)),
        (0x3b, _) => e.r_type(Kind::Reg(register_word_op(e)?)),
        (0x2f, width @ (2 | 3)) => atomic(e, 1 << width)?,
        (0x07, 2) => e.i_type(Kind::FloatLoad(Precision::Single)),
        (0x07, 3) => e.i_type(Kind::FloatLoad(Precision::Double)),
        (0x27, 2) => e.s_type(Kind::FloatStore(Precision::Single)),
        (0x27, 3) => e.s_type(Kind::FloatStore(Precision::Double)),
        (0x43, _) => float(e, FloatOp::Madd)?,
        (0x47, _) => float(e, FloatOp::Msub)?,
        (0x4b, _) => float(e, FloatOp::Nmsub)?,
        (0x4f, _) => float(e, FloatOp::Nmadd)?,
        (0x53, _) => float(e, float_op(e)?)?,
        // The specification has implementations ignore the fences' unused fields.
        (0x0f, 0) => e.no_operands(Kind::Fence),
        (0x0f, 1) => e.no_operands(Kind::FenceI),
        (0x73, _) => system(e)?,
        _ => return None,
    })
}

fn branch(e: Encoding) -> Option<Insn> {
    let cond = match e.funct3() {
        0 => Cond::Eq,
        1 => Cond::Ne,
        4 => Cond::Lt,
        5 => Cond::Ge,
        6 => Cond::Ltu,
        7 => Cond::Geu,
        _ => return None,
    };
    let offset = e.signed([(31, 31, 12), (30, 25, 5), (11, 8, 1), (7, 7, 11)]);
    Some(e.insn(Kind::Branch(cond), 0, e.rs1(), e.rs2(), offset))
}

fn immediate(e: Encoding, xlen: Xlen) -> Option<Insn> {
    let plain = |op| e.i_type(Kind::Imm(op));
    let shift = |op| e.one_source(Kind::Imm(op), e.field(25, 20) as i32);
    let unary = |op| e.one_source(Kind::Unary(op), 0);
    Some(match (e.funct3(), e.field(31, 26), e.field(25, 20)) {
        (0, ..) => plain(IntOp::Add),
        (2, ..) => plain(IntOp::Slt),
        (3, ..) => plain(IntOp::Sltu),
        (4, ..) => plain(IntOp::Xor),
        (6, ..) => plain(IntOp::Or),
        (7, ..) => plain(IntOp::And),
        (1, 0x00, _) => shift(IntOp::Sll),
        (1, 0x0a, _) => shift(IntOp::Bset),
        (1, 0x12, _) => shift(IntOp::Bclr),
        (1, 0x1a, _) => shift(IntOp::Binv),
        (1, 0x18, 0) => unary(UnaryOp::Clz),
        (1, 0x18, 1) => unary(UnaryOp::Ctz),
        (1, 0x18, 2) => unary(UnaryOp::Cpop),
        (1, 0x18, 4) => unary(UnaryOp::SextB),
        (1, 0x18, 5) => unary(UnaryOp::SextH),
        (5, 0x00, _) => shift(IntOp::Srl),
        (5, 0x10, _) => shift(IntOp::Sra),
        (5, 0x12, _) => shift(IntOp::Bext),
        (5, 0x18, _) => shift(IntOp::Ror),
        (5, 0x0a, 7) => unary(UnaryOp::OrcB),
        (5, 0x1a, amount) if amount == xlen.bits() - 8 => unary(UnaryOp::Rev8),
        _ => return None,
    })
}

fn immediate_word(e: Encoding) -> Option<Insn> {
    let shift = |op| e.one_source(Kind::Imm(op), e.field(25, 20) as i32);
    let unary = |op| e.one_source(Kind::Unary(op), 0);
    Some(match (e.funct3(), e.funct7(), e.rs2()) {
        (0, ..) => e.i_type(Kind::Imm(IntOp::Addw)),
        (1, 0x00, _) => shift(IntOp::Sllw),
        (1, 0x04 | 0x05, _) => shift(IntOp::SllUw),
        (1, 0x30, 0) => unary(UnaryOp::Clzw),
        (1, 0x30, 1) => unary(UnaryOp::Ctzw),
        (1, 0x30, 2) => unary(UnaryOp::Cpopw),
        (5, 0x00, _) => shift(IntOp::Srlw),
        (5, 0x20, _) => shift(IntOp::Sraw),
        (5, 0x30, _) => shift(IntOp::Rorw),
        _ => return None,
    })
}

/// `zext.h` has a different opcode at each register width.
fn zero_extend_half(e: Encoding, xlen: Xlen) -> Option<Insn> {
    matches!((e.field(6, 0), xlen), (0x33, Xlen::Rv32) | (0x3b, Xlen::Rv64))
        .then(|| e.one_source(Kind::Unary(UnaryOp::ZextH), 0))
}

fn register_op(e: Encoding) -> Option<IntOp> {
    use IntOp::*;
    Some(match (e.funct7(), e.funct3() as usize) {
        (0x00, index) => [Add, Sll, Slt, Sltu, Xor, Srl, Or, And][index],
        (0x01, index) => [Mul, Mulh, Mulhsu, Mulhu, Div, Divu, Rem, Remu][index],
        (0x05, index @ 4..) => [Min, Minu, Max, Maxu][index - 4],
        (0x07, 5) => CzeroEqz,
        (0x07, 7) => CzeroNez,
        (0x10, 2) => Sh1add,
        (0x10, 4) => Sh2add,
        (0x10, 6) => Sh3add,
        (0x14, 1) => Bset,
        (0x20, 0) => Sub,
        (0x20, index @ 4..) => [Xnor, Sra, Orn, Andn][index - 4],
        (0x24, 1) => Bclr,
        (0x24, 5) => Bext,
        (0x30, 1) => Rol,
        (0x30, 5) => Ror,
        (0x34, 1) => Binv,
        _ => return None,
    })
}

fn register_word_op(e: Encoding) -> Option<IntOp> {
    use IntOp::*;
    Some(match (e.funct7(), e.funct3() as usize) {
        (0x00, 0) => Addw,
        (0x00, 1) => Sllw,
        (0x00, 5) => Srlw,
        (0x01, 0) => Mulw,
        (0x01, index @ 4..) => [Divw, Divuw, Remw, Remuw][index - 4],
        (0x04, 0) => AddUw,
        (0x10, 2) => Sh1addUw,
        (0x10, 4) => Sh2addUw,
        (0x10, 6) => Sh3addUw,
        (0x20, 0) => Subw,
        (0x20, 5) => Sraw,
        (0x30, 1) => Rolw,
        (0x30, 5) => Rorw,
        _ => return None,
    })
}

fn atomic(e: Encoding, bytes: u8) -> Option<Insn> {
    let amo = |op| Kind::Amo { op, bytes };
    Some(e.r_type(match e.field(31, 27) {
        0x00 => amo(AmoOp::Add),
        0x01 => amo(AmoOp::Swap),
        0x02 if e.rs2() == 0 => Kind::LoadReserved { bytes },
        0x03 => Kind::StoreConditional { bytes },
        0x04 => amo(AmoOp::Xor),
        0x08 => amo(AmoOp::Or),
        0x0c => amo(AmoOp::And),
        0x10 => amo(AmoOp::Min),
        0x14 => amo(AmoOp::Max),
        0x18 => amo(AmoOp::Minu),
        0x1c => amo(AmoOp::Maxu),
        _ => return None,
    }))
}

fn float_op(e: Encoding) -> Option<FloatOp> {
    use FloatOp::*;
    let (bytes, signed) = (if e.rs2() < 2 { 4 } else { 8 }, e.rs2() & 1 == 0);
    Some(match (e.field(31, 27), e.funct3() as usize, e.rs2()) {
        (0x00, ..) => Add,
        (0x01, ..) => Sub,
        (0x02, ..) => Mul,
        (0x03, ..) => Div,
        (0x04, index @ 0..=2, _) => [Sgnj, Sgnjn, Sgnjx][index],
        (0x05, 0, _) => Min,
        (0x05, 1, _) => Max,
        (0x08, _, from) if u32::from(from) == e.field(26, 25) ^ 1 => Convert,
        (0x0b, _, 0) => Sqrt,
        (0x14, index @ 0..=2, _) => [Le, Lt, Eq][index],
        (0x18, _, 0..=3) => ToInt { bytes, signed },
        (0x1a, _, 0..=3) => FromInt { bytes, signed },
        (0x1c, 0, 0) => MoveToInt,
        (0x1c, 1, 0) => Class,
        (0x1e, 0, 0) => MoveFromInt,
        _ => return None,
    })
}

fn float(e: Encoding, op: FloatOp) -> Option<Insn> {
    let precision = match e.field(26, 25) {
        0 => Precision::Single,
        1 => Precision::Double,
        _ => return None,
    };
    let rm = if op.rounds() { e.funct3() as u8 } else { 0 };
    let rs2 = if op.arity() >= 2 { e.rs2() } else { 0 };
    let rs3 = if op.arity() >= 3 { e.field(31, 27) as u8 } else { 0 };
    (!matches!(rm, 5 | 6)).then_some(Insn { rs2, rs3, rm, ..e.r_type(Kind::Float(op, precision)) })
}

fn system(e: Encoding) -> Option<Insn> {
    let csr = |op| e.one_source(Kind::Csr { op, immediate: e.funct3() >= 4 }, e.field(31, 20) as i32);
    Some(match (e.funct3(), e.0) {
        (1 | 5, _) => csr(CsrOp::Write),
        (2 | 6, _) => csr(CsrOp::Set),
        (3 | 7, _) => csr(CsrOp::Clear),
        (_, 0x0000_0073) => e.no_operands(Kind::Ecall),
        (_, 0x0010_0073) => e.no_operands(Kind::Ebreak),
        (_, 0x3020_0073) => e.no_operands(Kind::Mret),
        (_, 0x1050_0073) => e.no_operands(Kind::Wfi),
        _ => return None,
    })
}

fn needs_rv64(insn: &Insn) -> bool {
    use IntOp::*;
    match insn.kind {
        Kind::Load { bytes, signed } => bytes == 8 || (bytes == 4 && !signed),
        Kind::Store { bytes }
        | Kind::LoadReserved { bytes }
        | Kind::StoreConditional { bytes }
        | Kind::Amo { bytes, .. }
        | Kind::Float(FloatOp::ToInt { bytes, .. } | FloatOp::FromInt { bytes, .. }, _) => bytes == 8,
        Kind::Float(FloatOp::MoveToInt | FloatOp::MoveFromInt, precision) => precision == Precision::Double,
        Kind::Imm(Sll | Srl | Sra | Ror | Bclr | Bext | Binv | Bset) => insn.imm >= 32,
        Kind::Reg(op) | Kind::Imm(op) => op.is_word() || matches!(op, AddUw | Sh1addUw | Sh2addUw | Sh3addUw | SllUw),
        Kind::Unary(op) => matches!(op, UnaryOp::Clzw | UnaryOp::Ctzw | UnaryOp::Cpopw),
        _ => false,
    }
}
