//! What each instruction does: the reference that translated code must agree with.
//!
//! [`execute`] runs whatever needs only registers and RAM. [`execute_in_world`] also reaches system registers, devices
//! and exception handlers. Neither uses the host's floating-point unit, so translated code may call them with its own
//! rounding mode and flags in place.

mod float;
mod integer;
mod outside;
mod softfloat;
mod system;

use whyslow_guest::{Exception, Hart, Memory};
use whyslow_isa::Xlen;
use whyslow_isa::riscv::{Insn, Kind};

pub use integer::holds;
pub use outside::{complete_access, written_value};
pub use system::{csr_update, execute_in_world};

/// Why [`execute`] did not run an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Exception(Exception),
    /// It needs more than a hart and its memory: a system register, `mret`, `wfi` or `fence.i`.
    World,
}

impl From<Exception> for Stop {
    fn from(exception: Exception) -> Self {
        Self::Exception(exception)
    }
}

/// Runs `insn`, which is at `hart.pc`, and advances the pc. After an error nothing has changed.
pub fn execute(insn: &Insn, xlen: Xlen, hart: &mut Hart, memory: &mut Memory) -> Result<(), Stop> {
    let (a, b) = (hart.x[usize::from(insn.rs1)], hart.x[usize::from(insn.rs2)]);
    let imm = insn.imm as u64;
    let relative = hart.pc.wrapping_add(imm);
    let address = effective_address(insn, xlen, hart);
    let mut next = hart.pc.wrapping_add(insn.len.into());
    match insn.kind {
        Kind::Lui => set_rd(insn, xlen, hart, imm),
        Kind::Auipc => set_rd(insn, xlen, hart, relative),
        Kind::Jal => set_rd(insn, xlen, hart, std::mem::replace(&mut next, relative)),
        Kind::Jalr => set_rd(insn, xlen, hart, std::mem::replace(&mut next, address & !1)),
        Kind::Branch(cond) if integer::holds(cond, a, b) => next = relative,
        Kind::Branch(_) | Kind::Fence => {}
        Kind::Reg(op) => set_rd(insn, xlen, hart, integer::binary(op, xlen, a, b)),
        Kind::Imm(op) => set_rd(insn, xlen, hart, integer::binary(op, xlen, a, imm)),
        Kind::Unary(op) => set_rd(insn, xlen, hart, integer::unary(op, xlen, a)),
        Kind::Load { .. } | Kind::FloatLoad(_) => {
            load(insn, xlen, hart, |bytes| memory.load(address, bytes)).ok_or(Exception::LoadFault { address })?;
        }
        Kind::Store { .. } | Kind::FloatStore(_) => {
            let stored = stored_value(insn, hart).and_then(|(bytes, value)| memory.store(address, bytes, value));
            stored.ok_or(Exception::StoreFault { address })?;
        }
        Kind::LoadReserved { bytes } => {
            let value = memory.load(aligned(address, bytes)?, bytes).ok_or(Exception::LoadFault { address })?;
            hart.reservation = address;
            set_rd(insn, xlen, hart, sign_extend(value, bytes));
        }
        Kind::StoreConditional { bytes } => {
            let reserved = hart.reservation == aligned(address, bytes)?;
            if reserved {
                memory.store(address, bytes, b).ok_or(Exception::StoreFault { address })?;
            }
            hart.reservation = Hart::NO_RESERVATION;
            set_rd(insn, xlen, hart, u64::from(!reserved));
        }
        Kind::Amo { op, bytes } => {
            let fault = Exception::StoreFault { address };
            let old = sign_extend(memory.load(aligned(address, bytes)?, bytes).ok_or(fault)?, bytes);
            memory.store(address, bytes, integer::atomic(op, old, sign_extend(b, bytes))).ok_or(fault)?;
            set_rd(insn, xlen, hart, old);
        }
        Kind::Float(op, precision) => float::execute(insn, op, precision, xlen, hart)?,
        Kind::Csr { op, immediate } => {
            let old = float::read_csr(hart, insn.imm as u16).ok_or(Stop::World)?;
            if let Some(new) = system::csr_update(insn, op, immediate, hart, old) {
                float::write_csr(hart, insn.imm as u16, new);
            }
            set_rd(insn, xlen, hart, old);
        }
        Kind::Ecall => return Err(Exception::EnvironmentCall.into()),
        Kind::Ebreak => return Err(Exception::Breakpoint.into()),
        Kind::FenceI | Kind::Mret | Kind::Wfi => return Err(Stop::World),
    }
    hart.pc = xlen.address(next);
    Ok(())
}

/// The address that `insn` loads from or stores to, if it does either.
#[inline]
pub fn effective_address(insn: &Insn, xlen: Xlen, hart: &Hart) -> u64 {
    xlen.address(hart.x[usize::from(insn.rs1)].wrapping_add(insn.imm as u64))
}

fn set_rd(insn: &Insn, xlen: Xlen, hart: &mut Hart, value: u64) {
    if insn.rd != 0 {
        hart.x[usize::from(insn.rd)] = xlen.register(value);
    }
}

/// Completes a plain load with what `read` gives for its width. `None` if that fails or `insn` is something else.
fn load(insn: &Insn, xlen: Xlen, hart: &mut Hart, read: impl FnOnce(u8) -> Option<u64>) -> Option<()> {
    match insn.kind {
        Kind::Load { bytes, signed: true } => set_rd(insn, xlen, hart, sign_extend(read(bytes)?, bytes)),
        Kind::Load { bytes, signed: false } => set_rd(insn, xlen, hart, zero_extend(read(bytes)?, bytes)),
        Kind::FloatLoad(precision) => hart.f[usize::from(insn.rd)] = float::boxed(precision, read(precision.bytes())?),
        _ => return None,
    }
    Some(())
}

/// The width and data of a plain store. `None` if `insn` is something else.
fn stored_value(insn: &Insn, hart: &Hart) -> Option<(u8, u64)> {
    let (bytes, registers) = match insn.kind {
        Kind::Store { bytes } => (bytes, &hart.x),
        Kind::FloatStore(precision) => (precision.bytes(), &hart.f),
        _ => return None,
    };
    Some((bytes, zero_extend(registers[usize::from(insn.rs2)], bytes)))
}

fn aligned(address: u64, bytes: u8) -> Result<u64, Exception> {
    if address.is_multiple_of(bytes.into()) { Ok(address) } else { Err(Exception::MisalignedAtomic { address }) }
}

fn sign_extend(value: u64, bytes: u8) -> u64 {
    let unused = 64 - 8 * bytes;
    ((value << unused) as i64 >> unused) as u64
}

fn zero_extend(value: u64, bytes: u8) -> u64 {
    value & (u64::MAX >> (64 - 8 * bytes))
}
