//! The kinds of operation that a machine description times.

macro_rules! classes {
    ($($(#[$doc:meta])* $class:ident = $name:literal,)*) => {
        /// Operations that a core times alike. Only x86-64 has those after `System`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Class {
            $($(#[$doc])* $class,)*
        }

        impl Class {
            pub const COUNT: usize = [$($name),*].len();
            /// In the order of their values.
            pub const ALL: [Self; Self::COUNT] = [$(Self::$class),*];

            /// What a description calls it.
            pub const fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }
    };
}

classes! {
    Alu = "alu",
    /// Shifts and rotations.
    Shift = "shift",
    Branch = "branch",
    /// A jump or call to a fixed target.
    Jump = "jump",
    /// A jump, call or return through a register.
    IndirectJump = "indirect_jump",
    Mul = "mul",
    MulHigh = "mul_high",
    /// Division and remainder.
    Div = "div",
    Load = "load",
    /// A load of one or two bytes.
    LoadNarrow = "load_narrow",
    Store = "store",
    /// Read-modify-write, load-reserved and store-conditional.
    Atomic = "atomic",
    FloatLoad = "float_load",
    FloatStore = "float_store",
    FloatAdd32 = "float_add32",
    FloatAdd64 = "float_add64",
    FloatMul32 = "float_mul32",
    FloatMul64 = "float_mul64",
    FloatFma32 = "float_fma32",
    FloatFma64 = "float_fma64",
    FloatDiv32 = "float_div32",
    FloatDiv64 = "float_div64",
    FloatSqrt32 = "float_sqrt32",
    FloatSqrt64 = "float_sqrt64",
    /// Sign injection, minimum, maximum and change of precision.
    FloatMove = "float_move",
    /// From floating-point registers to an integer one: conversion, move, comparison and classification.
    FloatToInt = "float_to_int",
    /// From an integer register to a floating-point one: conversion and move.
    IntToFloat = "int_to_float",
    Csr = "csr",
    Fence = "fence",
    /// System calls, breakpoints, trap returns and waiting for an interrupt.
    System = "system",
    Nop = "nop",
    /// An idiom that clears a register whatever it held.
    Zero = "zero",
    /// A copy between integer registers, which renaming can do.
    Move = "move",
    /// A copy between vector registers, which renaming can do.
    VectorMove = "vector_move",
    /// An address of two parts, with a scaled index.
    ScaledLea = "scaled_lea",
    /// An address of three parts.
    ComplexLea = "complex_lea",
    /// Arithmetic that reads flags: conditional moves and sets, and addition with carry.
    Select = "select",
    /// Counting ones, leading zeros or trailing zeros.
    Count = "count",
    BitScan = "bit_scan",
    /// Depositing and extracting bits under a mask.
    BitDeposit = "bit_deposit",
    /// A shift across two registers, or a rotation through the carry.
    DoubleShift = "double_shift",
    Crc = "crc",
    /// Division of at most 32 bits on x86-64.
    Div32 = "div32",
    /// Bitwise operations and blends.
    VectorLogic = "vector_logic",
    VectorAlu = "vector_alu",
    VectorShift = "vector_shift",
    VectorMul = "vector_mul",
    /// Keeps the low halves of products of 32 or 64 bits.
    VectorMulLow = "vector_mul_low",
    /// Moves elements within 128-bit lanes.
    Shuffle = "shuffle",
    /// Moves elements across lanes.
    Permute = "permute",
    /// A vector or floating-point comparison that gives flags or a mask.
    VectorTest = "vector_test",
    /// Conversion within vector registers.
    FloatConvert = "float_convert",
    FloatRound = "float_round",
    /// An approximate reciprocal or root.
    FloatEstimate = "float_estimate",
    /// Logic on mask registers.
    Mask = "mask",
    /// A round of a cipher or hash.
    Crypto = "crypto",
    CarrylessMul = "carryless_mul",
    /// The string comparisons of SSE4.2.
    TextCompare = "text_compare",
    Gather = "gather",
    Scatter = "scatter",
    /// Starts a read and waits for nothing.
    Prefetch = "prefetch",
    /// The counting of a repeated string instruction.
    String = "string",
    Transcendental = "transcendental",
    /// Whatever is long, rare and in no other class.
    Microcode = "microcode",
}
