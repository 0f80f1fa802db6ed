//! An instruction as a timing model sees it, whatever its instruction set.

/// One operation: the unit it needs, the registers and memory it touches, and where it goes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Op {
    pub class: Class,
    /// Length of the instruction in bytes.
    pub len: u8,
    pub dest: Option<Reg>,
    /// In operand order, so a store's address is first and its data second. The zero register leaves a gap.
    pub sources: [Option<Reg>; 3],
    pub memory: Option<MemoryRef>,
    pub control: Control,
    /// Works on the low 32 bits of 64-bit registers.
    pub word: bool,
    /// A multiplication or division whose first operand is signed.
    pub signed: bool,
}

/// An architectural register: 0..32 are integer and 32..64 floating point. The zero register never appears.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reg(pub u8);

impl Reg {
    pub const COUNT: usize = 64;

    pub const fn is_float(self) -> bool {
        self.0 >= 32
    }
}

/// The data access an operation makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemoryRef {
    pub bytes: u8,
    pub reads: bool,
    pub writes: bool,
    /// The address is the first source plus this.
    pub offset: i32,
}

/// How an operation changes the flow of control.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Control {
    None,
    /// Conditional, to a fixed target.
    Branch,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    /// Enters or leaves a trap handler or the operating system.
    Trap,
}

/// Operations that a core times alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Alu,
    /// Shifts and rotations.
    Shift,
    Branch,
    /// A jump or call to a fixed target.
    Jump,
    /// A jump, call or return through a register.
    IndirectJump,
    Mul,
    MulHigh,
    /// Division and remainder.
    Div,
    Load,
    /// A load of one or two bytes.
    LoadNarrow,
    Store,
    /// Read-modify-write, load-reserved and store-conditional.
    Atomic,
    FloatLoad,
    FloatStore,
    FloatAdd32,
    FloatAdd64,
    FloatMul32,
    FloatMul64,
    FloatFma32,
    FloatFma64,
    FloatDiv32,
    FloatDiv64,
    FloatSqrt32,
    FloatSqrt64,
    /// Sign injection, minimum, maximum and change of precision.
    FloatMove,
    /// From floating-point registers to an integer one: conversion, move, comparison and classification.
    FloatToInt,
    /// From an integer register to a floating-point one: conversion and move.
    IntToFloat,
    Csr,
    Fence,
    /// System calls, breakpoints, trap returns and waiting for an interrupt.
    System,
}
