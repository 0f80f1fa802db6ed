//! The signal frame, laid out as Linux's `struct rt_sigframe`, which unwinders and handlers read.

use bytemuck::{Pod, Zeroable};

use super::{A0, RA, SP};
use crate::linux::call::{Outcome, require};
use crate::linux::loader::SIGNAL_RETURN_PAGE;
use crate::linux::signals::{AlternateStack, Delivery, SavedState, SignalInfo, SignalSet};
use crate::{Hart, Memory};

/// `li a7, 139; ecall`. libgcc recognises a signal frame by exactly these instructions.
pub(in crate::linux) const SIGNAL_RETURN_CODE: [u32; 2] = [0x08b0_0893, 0x0000_0073];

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

pub(in crate::linux) fn push_signal_frame(hart: &mut Hart, memory: &mut Memory, delivery: Delivery) -> Outcome<()> {
    let Delivery { info, action, saved: SavedState { mask, stack }, .. } = delivery;
    let fcsr = hart.frm << 5 | hart.fflags;
    let mut frame = Frame { info, stack, mask, integers: hart.x, floats: hart.f, fcsr, ..Frame::zeroed() };
    frame.integers[0] = hart.pc;
    let address = delivery.new_stack.unwrap_or(hart.x[SP]).wrapping_sub(size_of::<Frame>() as u64) & !15;
    require(delivery.has_room_at(address), libc::EFAULT)?;
    memory.put(address, frame)?;
    (hart.pc, hart.x[RA], hart.x[SP]) = (action.handler & !1, SIGNAL_RETURN_PAGE, address);
    hart.x[A0..A0 + 3].copy_from_slice(&[info.signal as u64, address, address + size_of::<SignalInfo>() as u64]);
    hart.reservation = Hart::NO_RESERVATION;
    Ok(())
}

pub(in crate::linux) fn pop_signal_frame(hart: &mut Hart, memory: &Memory) -> Outcome<SavedState> {
    let frame: Frame = memory.get(hart.x[SP])?;
    (hart.x, hart.f, hart.frm, hart.fflags) = (frame.integers, frame.floats, frame.fcsr >> 5 & 7, frame.fcsr & 31);
    hart.pc = std::mem::take(&mut hart.x[0]) & !1;
    Ok(SavedState { mask: frame.mask, stack: frame.stack })
}
