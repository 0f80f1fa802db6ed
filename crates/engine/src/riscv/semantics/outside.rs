//! Accesses whose data comes from, or goes to, somewhere other than a hart's memory.

use whyslow_guest::Hart;
use whyslow_isa::Xlen;
use whyslow_isa::riscv::{Insn, Kind};

use super::{integer, load, set_rd, sign_extend, stored_value, zero_extend};

/// What a store, a store-conditional or, after it has `loaded`, an atomic operation writes.
pub fn written_value(insn: &Insn, hart: &Hart, loaded: u64) -> u64 {
    let operand = hart.x[usize::from(insn.rs2)];
    match insn.kind {
        Kind::StoreConditional { bytes } => zero_extend(operand, bytes),
        Kind::Amo { op, bytes } => {
            zero_extend(integer::atomic(op, sign_extend(loaded, bytes), sign_extend(operand, bytes)), bytes)
        }
        _ => stored_value(insn, hart).map_or(0, |(_, value)| value),
    }
}

/// Does to the registers what a successful access to `address` does, if it read `loaded`.
pub fn complete_access(insn: &Insn, xlen: Xlen, hart: &mut Hart, address: u64, loaded: u64) {
    match insn.kind {
        Kind::LoadReserved { bytes } => {
            hart.reservation = address;
            set_rd(insn, xlen, hart, sign_extend(loaded, bytes));
        }
        Kind::StoreConditional { .. } => {
            hart.reservation = Hart::NO_RESERVATION;
            set_rd(insn, xlen, hart, 0);
        }
        Kind::Amo { bytes, .. } => set_rd(insn, xlen, hart, sign_extend(loaded, bytes)),
        _ => _ = load(insn, xlen, hart, |bytes| Some(zero_extend(loaded, bytes))),
    }
    hart.pc = xlen.address(hart.pc.wrapping_add(insn.len.into()));
}
