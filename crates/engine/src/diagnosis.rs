//! Puts into words why a guest's instruction failed.

use whyslow_guest::Exception;
use whyslow_isa::Xlen;
use whyslow_isa::riscv::{self, Insn, Kind};

use crate::functions::FunctionMap;

/// How far above its base register a load or store can reach.
const REACH: u64 = 2048;

pub fn place(pc: u64, functions: &mut FunctionMap) -> String {
    format!("at {pc:#x} in {}", functions.describe(pc))
}

/// The cause and remedy, if `exception` is for an instruction that real cores may have and whyslow lacks.
pub fn unsupported(exception: Exception, xlen: Xlen, place: impl FnOnce() -> String) -> Option<String> {
    let Exception::IllegalInstruction { bits } = exception else { return None };
    let extension = match riscv::decode(bits, xlen) {
        Some(Insn { kind: Kind::Csr { .. }, imm, .. }) => riscv::extension_of_csr(imm as u16),
        _ => riscv::extension_of(bits, xlen),
    }?;
    let usual = if xlen == Xlen::Rv32 { "rv32imc" } else { "rv64gc" };
    let problem = match extension {
        "RV64" => "exists only in RV64, and this is an RV32 program; rebuild all its parts for one width".into(),
        "custom" => "is of a custom extension, which whyslow does not support; build the program without it".into(),
        "S" | "H" | "Svinval" => format!(
            "needs the {extension} extension, and whyslow has no supervisor mode or paging; build the program for \
             machine mode, or as a Linux program"
        ),
        _ => format!(
            "needs the {extension} extension, which whyslow does not support; rebuild with an -march that leaves it \
             out, such as {usual}"
        ),
    };
    Some(format!("the instruction {bits:#010x} {} {problem}", place()))
}

/// The warning for an exception that ended the guest while its stack pointer was `sp`.
pub fn crash(exception: Exception, place: &str, sp: u64) -> String {
    let hint = match exception {
        Exception::LoadFault { address } | Exception::StoreFault { address }
            if sp != 0 && address.wrapping_sub(sp) < REACH =>
        {
            "; the stack pointer is there too, so look for a stack overflow"
        }
        _ => "",
    };
    format!("the program crashed {place}: {exception}{hint}")
}
