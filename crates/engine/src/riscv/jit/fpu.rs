//! Lends the host's FPU to the guest: its rounding mode and its accrued flags.
//!
//! Reading the host's flags waits for every operation in flight, and compilers read them before each square root.
//! So once the inexact flag is set, as it nearly always is, the other flags are watched instead: they trap when first
//! raised, and until then the hart's copy is known to be complete.

use std::arch::asm;

use whyslow_guest::Hart;

use crate::x64::faults;

/// Every exception masked, no flag set, rounding to nearest.
const DEFAULT_MXCSR: u32 = 0x1f80;
const FLAG_BITS: u32 = 0x3f;
/// From a flag in MXCSR to the bit that masks its exception.
const MASK_SHIFT: u32 = 7;
/// The first of the rounding modes that the host lacks.
pub const NEAREST_AWAY: u8 = 4;
const INEXACT: u32 = 1;
/// Each RISC-V flag (inexact, underflow, overflow, divide by zero, invalid), and its bit in MXCSR.
const FLAGS: [(u32, u32); 5] = [(INEXACT, 0x20), (2, 0x10), (4, 0x08), (8, 0x04), (16, 0x01)];

fn read_mxcsr() -> u32 {
    let mut value = 0;
    // SAFETY: stores four bytes into `value`.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut value, options(nostack, preserves_flags)) };
    value
}

fn write_mxcsr(value: u32) {
    // Writing is slow, and often changes nothing.
    if read_mxcsr() != value {
        // SAFETY: the Rust that runs under the guest's mode does no floating point.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const value, options(nostack, readonly, preserves_flags)) };
    }
}

fn host_flags(fflags: u32) -> u32 {
    FLAGS.iter().map(|&(guest, host)| if fflags & guest != 0 { host } else { 0 }).sum()
}

pub fn guest_flags(mxcsr: u32) -> u32 {
    FLAGS.iter().map(|&(guest, host)| if mxcsr & host != 0 { guest } else { 0 }).sum()
}

/// Whether the host can round as the hart does. Translated code runs only while it can.
pub fn has_rounding_mode(hart: &Hart) -> bool {
    hart.frm < NEAREST_AWAY.into()
}

/// Gives the host's FPU the hart's rounding mode and flags.
pub fn lend(hart: &Hart) {
    let rounding = [0, 3, 1, 2].get(hart.frm as usize).unwrap_or(&0) << 13;
    let watched = faults::watch_float_flags(hart.fflags & INEXACT != 0);
    let unmasked = if watched { host_flags(!hart.fflags) << MASK_SHIFT } else { 0 };
    write_mxcsr(DEFAULT_MXCSR & !unmasked | rounding | host_flags(hart.fflags));
}

/// Adds the flags that the host has raised to the hart's.
pub fn collect_flags(hart: &mut Hart) {
    hart.fflags |= guest_flags(read_mxcsr());
}

/// Returns the host's FPU to the mode that Rust expects.
pub fn reclaim(hart: &mut Hart) {
    collect_flags(hart);
    write_mxcsr(DEFAULT_MXCSR | read_mxcsr() & FLAG_BITS);
}
