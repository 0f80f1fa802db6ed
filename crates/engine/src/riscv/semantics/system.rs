//! Instructions that reach beyond a hart and its RAM.

use whyslow_guest::{Clock, Exception, Hart, ThreadId, World};
use whyslow_isa::riscv::{CsrOp, Insn, Kind};

use super::{Stop, effective_address, execute, load, set_rd, stored_value};

/// Runs `insn`, which is at the pc of `thread`, with the world's help, or hands the world its exception.
///
/// Returns whether the instruction retired. A system call counts as retired.
pub fn execute_in_world(insn: &Insn, thread: ThreadId, now: Clock, world: &mut dyn World) -> bool {
    let Err(exception) = complete(insn, thread, now, world) else { return true };
    world.exception(thread, exception, now);
    exception == Exception::EnvironmentCall
}

fn complete(insn: &Insn, thread: ThreadId, now: Clock, world: &mut dyn World) -> Result<(), Exception> {
    let xlen = world.isa().xlen();
    let illegal = Exception::IllegalInstruction { bits: insn.bits };
    let mut hart = world.hart(thread).clone();
    let address = effective_address(insn, xlen, &hart);
    let next = xlen.address(hart.pc.wrapping_add(insn.len.into()));
    match (execute(insn, xlen, &mut hart, world.memory()), insn.kind) {
        (Ok(()), _) => {
            *world.hart(thread) = hart;
            return Ok(());
        }
        (Err(Stop::Exception(fault @ Exception::LoadFault { .. })), _) => {
            load(insn, xlen, &mut hart, |bytes| world.device_load(address, bytes, now)).ok_or(fault)?;
            *world.hart(thread) = hart;
        }
        (Err(Stop::Exception(fault @ Exception::StoreFault { .. })), _) => {
            let (bytes, value) = stored_value(insn, &hart).ok_or(fault)?;
            world.device_store(address, bytes, value, now).ok_or(fault)?;
        }
        (Err(Stop::Exception(exception)), _) => return Err(exception),
        (Err(Stop::World), Kind::Csr { op, immediate }) => {
            let number = insn.imm as u16;
            let reads = op != CsrOp::Write || insn.rd != 0;
            let old = if reads { world.csr_read(number, now).ok_or(illegal)? } else { 0 };
            if let Some(new) = csr_update(insn, op, immediate, &hart, old) {
                world.csr_write(number, xlen.address(new), now).ok_or(illegal)?;
            }
            set_rd(insn, xlen, world.hart(thread), old);
        }
        (Err(Stop::World), Kind::Mret) => return world.trap_return(thread).ok_or(illegal),
        (Err(Stop::World), Kind::Wfi) => world.wait_for_interrupt(now).ok_or(illegal)?,
        // `fence.i` stops only so that the caller can drop its translations.
        (Err(Stop::World), _) => {}
    }
    world.hart(thread).pc = next;
    Ok(())
}

/// What a CSR instruction writes over `old`, or `None` if it only reads.
pub fn csr_update(insn: &Insn, op: CsrOp, immediate: bool, hart: &Hart, old: u64) -> Option<u64> {
    let operand = if immediate { insn.rs1.into() } else { hart.x[usize::from(insn.rs1)] };
    match op {
        CsrOp::Write => Some(operand),
        CsrOp::Set | CsrOp::Clear if insn.rs1 == 0 => None,
        CsrOp::Set => Some(old | operand),
        CsrOp::Clear => Some(old & !operand),
    }
}
