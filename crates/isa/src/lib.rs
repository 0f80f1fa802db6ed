//! Decodes machine instructions.
//!
//! Callers supply instruction bits. They get a small `Copy` record, [`riscv::Insn`], that says what the instruction
//! does, and from it an [`Op`] that says only what a timing model needs and is the same for every instruction set.
//! Decoding is a pure function that allocates nothing. `iced-x86` decodes x86-64, and [`x86::lower`] turns its
//! instructions into the same `Op`s. Executing instructions is out of scope.
//!
//! ```
//! use whyslow_isa::{Class, Xlen, riscv};
//!
//! let insn = riscv::decode(0x02b5_0533, Xlen::Rv64).unwrap();
//! assert_eq!(riscv::disassemble(&insn, 0), "mul a0, a0, a1");
//! assert_eq!(insn.op().class, Class::Mul);
//! ```

mod class;
mod op;
pub mod riscv;
pub mod x86;

pub use class::Class;
pub use op::{Control, Fusion, MemoryRef, Op, Reg};

/// An instruction set that whyslow runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    Rv32,
    Rv64,
    X86_64,
}

impl Isa {
    /// The width of its integer registers.
    pub const fn xlen(self) -> Xlen {
        match self {
            Self::Rv32 => Xlen::Rv32,
            Self::Rv64 | Self::X86_64 => Xlen::Rv64,
        }
    }
}

impl std::fmt::Display for Isa {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Rv32 => "RV32",
            Self::Rv64 => "RV64",
            Self::X86_64 => "x86-64",
        })
    }
}

/// The width of a RISC-V hart's integer registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Xlen {
    Rv32,
    Rv64,
}

impl Xlen {
    pub const fn bits(self) -> u32 {
        match self {
            Self::Rv32 => 32,
            Self::Rv64 => 64,
        }
    }

    /// `value` as a register holds it: RV32 registers are sign-extended to 64 bits.
    pub const fn register(self, value: u64) -> u64 {
        match self {
            Self::Rv32 => value as i32 as u64,
            Self::Rv64 => value,
        }
    }

    /// `value` as an address or an unsigned operand: RV32's are zero-extended to 64 bits.
    pub const fn address(self, value: u64) -> u64 {
        match self {
            Self::Rv32 => value as u32 as u64,
            Self::Rv64 => value,
        }
    }
}
