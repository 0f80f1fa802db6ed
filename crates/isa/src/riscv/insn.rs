//! A decoded instruction.

/// The value of [`Insn::rm`] that defers to the `frm` register.
pub const DYNAMIC_ROUNDING: u8 = 7;

/// A decoded instruction. A compressed one is its expansion with a `len` of 2. Unused fields are 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Insn {
    pub kind: Kind,
    pub rd: u8,
    /// Also the 5-bit operand of a CSR instruction's immediate form.
    pub rs1: u8,
    pub rs2: u8,
    pub rs3: u8,
    /// Where [`FloatOp::rounds`]: 0 to nearest even, 1 towards zero, 2 down, 3 up, 4 to nearest with ties away from
    /// zero, or [`DYNAMIC_ROUNDING`].
    pub rm: u8,
    /// Length in bytes: 2 or 4.
    pub len: u8,
    /// The operand or offset, ready to use (`lui`'s is already shifted); a shift amount; or a CSR's number.
    pub imm: i32,
    /// The encoding, zero-extended if it is compressed.
    pub bits: u32,
}

/// What an instruction does. RV32 has the same kinds as RV64, less those on 64-bit integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Lui,
    Auipc,
    Jal,
    Jalr,
    Branch(Cond),
    Load {
        bytes: u8,
        signed: bool,
    },
    Store {
        bytes: u8,
    },
    /// `rd = rs1 op rs2`
    Reg(IntOp),
    /// `rd = rs1 op imm`
    Imm(IntOp),
    /// `rd = op rs1`
    Unary(UnaryOp),
    LoadReserved {
        bytes: u8,
    },
    StoreConditional {
        bytes: u8,
    },
    Amo {
        op: AmoOp,
        bytes: u8,
    },
    FloatLoad(Precision),
    FloatStore(Precision),
    Float(FloatOp, Precision),
    Csr {
        op: CsrOp,
        immediate: bool,
    },
    Fence,
    FenceI,
    Ecall,
    Ebreak,
    Mret,
    Wfi,
}

/// When a branch is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cond {
    Eq,
    Ne,
    Lt,
    Ge,
    Ltu,
    Geu,
}

/// A floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    Single,
    Double,
}

impl Precision {
    pub const fn bytes(self) -> u8 {
        match self {
            Self::Single => 4,
            Self::Double => 8,
        }
    }
}

/// How a CSR instruction combines its operand with the register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CsrOp {
    Write,
    Set,
    Clear,
}

/// An integer operation on two operands, named after its register form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IntOp {
    Add,
    Sub,
    Sll,
    Slt,
    Sltu,
    Xor,
    Srl,
    Sra,
    Or,
    And,
    Addw,
    Subw,
    Sllw,
    Srlw,
    Sraw,
    Mul,
    Mulh,
    Mulhsu,
    Mulhu,
    Div,
    Divu,
    Rem,
    Remu,
    Mulw,
    Divw,
    Divuw,
    Remw,
    Remuw,
    Sh1add,
    Sh2add,
    Sh3add,
    AddUw,
    Sh1addUw,
    Sh2addUw,
    Sh3addUw,
    SllUw,
    Andn,
    Orn,
    Xnor,
    Min,
    Minu,
    Max,
    Maxu,
    Rol,
    Ror,
    Rolw,
    Rorw,
    Bclr,
    Bext,
    Binv,
    Bset,
    CzeroEqz,
    CzeroNez,
}

impl IntOp {
    /// Whether it works on the low 32 bits and sign-extends its result.
    pub const fn is_word(self) -> bool {
        use IntOp::*;
        matches!(self, Addw | Subw | Sllw | Srlw | Sraw | Mulw | Divw | Divuw | Remw | Remuw | Rolw | Rorw)
    }
}

/// An integer operation on one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Clz,
    Ctz,
    Cpop,
    Clzw,
    Ctzw,
    Cpopw,
    SextB,
    SextH,
    ZextH,
    OrcB,
    Rev8,
}

/// How an atomic read-modify-write combines memory with its operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AmoOp {
    Swap,
    Add,
    Xor,
    And,
    Or,
    Min,
    Max,
    Minu,
    Maxu,
}

/// A floating-point operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FloatOp {
    Add,
    Sub,
    Mul,
    Div,
    Sqrt,
    /// `rs1 × rs2 + rs3`
    Madd,
    /// `rs1 × rs2 − rs3`
    Msub,
    /// `−(rs1 × rs2) + rs3`
    Nmsub,
    /// `−(rs1 × rs2) − rs3`
    Nmadd,
    Sgnj,
    Sgnjn,
    Sgnjx,
    Min,
    Max,
    Eq,
    Lt,
    Le,
    Class,
    ToInt {
        bytes: u8,
        signed: bool,
    },
    FromInt {
        bytes: u8,
        signed: bool,
    },
    /// To the instruction's precision from the other one.
    Convert,
    MoveToInt,
    MoveFromInt,
}

impl FloatOp {
    /// Whether the instruction has a rounding-mode field.
    pub const fn rounds(self) -> bool {
        use FloatOp::*;
        !matches!(self, Sgnj | Sgnjn | Sgnjx | Min | Max | Eq | Lt | Le | Class | MoveToInt | MoveFromInt)
    }

    /// How many registers it reads.
    pub const fn arity(self) -> usize {
        use FloatOp::*;
        match self {
            Sqrt | Class | ToInt { .. } | FromInt { .. } | Convert | MoveToInt | MoveFromInt => 1,
            Add | Sub | Mul | Div | Sgnj | Sgnjn | Sgnjx | Min | Max | Eq | Lt | Le => 2,
            Madd | Msub | Nmsub | Nmadd => 3,
        }
    }

    /// Whether `rs1` is an integer register.
    pub const fn reads_integer(self) -> bool {
        matches!(self, Self::FromInt { .. } | Self::MoveFromInt)
    }

    /// Whether `rd` is an integer register.
    pub const fn writes_integer(self) -> bool {
        matches!(self, Self::Eq | Self::Lt | Self::Le | Self::Class | Self::ToInt { .. } | Self::MoveToInt)
    }
}
