//! RV64GC and RV32GC with Zba, Zbb, Zbs and Zicond, and machine mode's `mret` and `wfi`.

mod compressed;
mod decode;
mod disassemble;
mod extension;
mod insn;
mod operands;

pub use decode::{decode, length};
pub use disassemble::disassemble;
pub use extension::{extension_of, extension_of_csr};
pub use insn::{AmoOp, Cond, CsrOp, DYNAMIC_ROUNDING, FloatOp, Insn, IntOp, Kind, Precision, UnaryOp};
