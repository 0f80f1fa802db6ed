//! Where things are in a generated program. The runner gets these as macros.

/// The code runs past 2 GiB, where an address no longer fits in an instruction.
pub const CODE: u64 = 0x7fff_8000;
/// Random bytes, which instructions read and write.
pub const DATA: u64 = 0x2000_0000;
pub const DATA_BYTES: u64 = 0x2000;
/// The stack grows down from here, inside the data, so that its red zone is compared too.
pub const STACK: u64 = DATA + DATA_BYTES - 0x100;
/// Operands point here, at least 1 KiB from either end, so that no string or gather leaves the data's lower part.
pub const OPERANDS: std::ops::Range<u64> = DATA + 0x400..DATA + 0xc00;
/// A page of loop counters and saved registers, and then room for `xsave`. Neither is compared.
pub const SCRATCH: u64 = DATA + DATA_BYTES;
pub const SAVE_AREA: u64 = SCRATCH + 0x1000;
/// A read-only page: 16 small 32-bit indices for gathers, and then 8 of 64 bits.
pub const INDICES: u64 = 0x9000_0000;
pub const UNMAPPED: u64 = 0x3000_0000;
pub const FS_BASE: u64 = 0x1000_1230;
pub const GS_BASE: u64 = 0x845_6000;

/// Each case runs this often, since translated code takes other paths once it is linked.
pub const ROUNDS: usize = 3;
pub const XSAVE_BYTES: usize = 2688;

pub fn macros() -> String {
    let (rounds, xsave) = (ROUNDS as u64, XSAVE_BYTES as u64);
    let names = ["CODE", "DATA", "DATA_BYTES", "STACK", "FS_BASE", "GS_BASE", "ROUNDS", "XSAVE_BYTES"];
    let values = [CODE, DATA, DATA_BYTES, STACK, FS_BASE, GS_BASE, rounds, xsave];
    names.iter().zip(values).map(|(name, value)| format!(" -D{name}={value:#x}")).collect()
}
