//! The signal frame, laid out as Linux's `struct rt_sigframe`, which unwinders and handlers read.

use bytemuck::{Pod, Zeroable};

use super::{A0, RA, SP};
use crate::linux::call::Outcome;
use crate::linux::loader::SIGNAL_RETURN_PAGE;
use crate::linux::signals::{AlternateStack, SavedState, SignalInfo, SignalSet};
use crate::{Hart, Memory};

/// `li a7, 139; ecall`. libgcc recognises a signal frame by exactly these instructions.
pub(in crate::linux) const SIGNAL_RETURN_CODE: [u32; 2] = [0x08b0_0893, 0x0000_0073];
pub(in crate::linux) const SIGNAL_FRAME_BYTES: u64 = size_of::<Frame>() as u64;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Frame {
    info: SignalInfo,
    // `ucontext_t` starts here.
    flags: u64,
    link: u64,
    stack: AlternateStack,
    mask: SignalSet,
    room_for_more_signals: [u64; 16],
    /// `pc` takes the place of `x0`.
    integers: [u64; 32],
    floats: [u64; 32],
    fcsr: u32,
    room_for_quad_floats: [u32; 67],
}

/// Saves the registers below `top` and points the hart at `handler`.
pub(in crate::linux) fn push_signal_frame(
    hart: &mut Hart,
    memory: &mut Memory,
    top: u64,
    handler: u64,
    info: SignalInfo,
    SavedState { mask, stack }: SavedState,
) -> Outcome<()> {
    let fcsr = hart.frm << 5 | hart.fflags;
    let mut frame = Frame { info, stack, mask, integers: hart.x, floats: hart.f, fcsr, ..Frame::zeroed() };
    frame.integers[0] = hart.pc;
    let address = top.wrapping_sub(SIGNAL_FRAME_BYTES) & !15;
    memory.put(address, frame)?;
    (hart.pc, hart.x[RA], hart.x[SP]) = (handler & !1, SIGNAL_RETURN_PAGE, address);
    hart.x[A0..A0 + 3].copy_from_slice(&[info.signal as u64, address, address + size_of::<SignalInfo>() as u64]);
    hart.reservation = Hart::NO_RESERVATION;
    Ok(())
}

/// Restores the registers from the frame at the stack pointer, with whatever changes the handler made.
pub(in crate::linux) fn pop_signal_frame(hart: &mut Hart, memory: &Memory) -> Outcome<SavedState> {
    let frame: Frame = memory.get(hart.x[SP])?;
    (hart.x, hart.f, hart.frm, hart.fflags) = (frame.integers, frame.floats, frame.fcsr >> 5 & 7, frame.fcsr & 31);
    hart.pc = std::mem::take(&mut hart.x[0]) & !1;
    Ok(SavedState { mask: frame.mask, stack: frame.stack })
}
