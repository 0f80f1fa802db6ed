//! Tells Linux programs from bare-metal ones.

use std::io;
use std::ops::Range;

use whyslow_isa::riscv::{self, Kind};
use whyslow_isa::{Isa, Xlen};

use super::{Elf, SEMIHOSTING_CALL};

/// Where linkers put a Linux program unless told otherwise.
const USUAL_LINUX_ENTRY: Range<u64> = 0x1_0000..0x100_0000;
const USUAL_RAM_START: u64 = 0x8000_0000;
/// Enough for start-up code that first clears every register.
const START_UP_INSTRUCTIONS: usize = 128;

/// What a program expects to find around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramKind {
    Linux,
    BareMetal,
}

impl ProgramKind {
    /// Nothing in an ELF header tells the two kinds apart, so this weighs the evidence, strongest first.
    pub(super) fn of(elf: &Elf) -> io::Result<Self> {
        const ECALL: u32 = 0x73;
        if elf.isa == Isa::X86_64 || elf.interpreter.is_some() || (elf.marked_for_linux && elf.entry < USUAL_RAM_START)
        {
            return Ok(Self::Linux);
        }
        if elf.isa == Isa::Rv32 || elf.entry >= USUAL_RAM_START || elf.address_of("tohost").is_some() {
            return Ok(Self::BareMetal);
        }
        let mut makes_system_calls = false;
        for segment in elf.segments.iter().filter(|segment| segment.executable) {
            let code = elf.contents(segment)?;
            let words = || code.array_windows().step_by(2).map(|bytes| u32::from_le_bytes(*bytes));
            let writes_mtvec = words().any(|word| word & 0xfff0_7fff == 0x3050_1073);
            let semihosts = code.array_windows().any(|bytes| *bytes == SEMIHOSTING_CALL);
            if writes_mtvec || semihosts || starts_in_machine_mode(&code, elf.entry.wrapping_sub(segment.address)) {
                return Ok(Self::BareMetal);
            }
            makes_system_calls |= words().any(|word| word == ECALL);
        }
        let linux = makes_system_calls || USUAL_LINUX_ENTRY.contains(&elf.entry);
        Ok(if linux { Self::Linux } else { Self::BareMetal })
    }
}

/// Whether the first instructions, from `offset` in RV64 `code`, include one that Linux would refuse.
///
/// Only these are examined, because constants elsewhere in the segment can look like any instruction.
fn starts_in_machine_mode(code: &[u8], mut offset: u64) -> bool {
    const MACHINE_LEVEL: i32 = 0x300;
    for _ in 0..START_UP_INSTRUCTIONS {
        let bytes = code.get(offset as usize..).and_then(|rest| rest.first_chunk());
        let Some(insn) = bytes.and_then(|bytes| riscv::decode(u32::from_le_bytes(*bytes), Xlen::Rv64)) else { break };
        let step = match insn.kind {
            Kind::Csr { .. } if insn.imm & MACHINE_LEVEL == MACHINE_LEVEL => return true,
            Kind::Mret | Kind::Wfi => return true,
            Kind::Ecall | Kind::Jalr => break,
            Kind::Jal => i64::from(insn.imm),
            _ => i64::from(insn.len),
        };
        offset = offset.wrapping_add_signed(step);
    }
    false
}
