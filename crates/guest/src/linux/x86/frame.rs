//! The signal frame, laid out as Linux's `struct rt_sigframe`, with the XSAVE area above it.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use libc::EFAULT;

use super::{RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
use crate::linux::call::{Outcome, Stop, require};
use crate::linux::signals::{AlternateStack, Delivery, SavedState, SignalInfo, SignalSet};
use crate::x86::{Extended, Registers, X87_AND_SSE, saved_components};
use crate::{Exception, Memory};

/// What a function may use below its stack pointer.
const RED_ZONE: u64 = 128;
const SA_RESTORER: u64 = 0x0400_0000;
/// The order of the registers in `struct sigcontext`.
const ORDER: [usize; 16] = [8, 9, 10, 11, 12, 13, 14, 15, RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP];
const DIRECTION_FLAG: u64 = 0x400;
/// The flags that a handler can change through its frame: the six arithmetic ones and the direction.
const RESTORED_FLAGS: u64 = 0x8d5 | DIRECTION_FLAG;

/// FXSAVE's share of the XSAVE area, which ends with a [`Description`].
const LEGACY_BYTES: usize = 512;
const DESCRIPTION_AT: u64 = 464;
const OPENING_MAGIC: u32 = 0x4650_5853;
const CLOSING_MAGIC: u32 = 0x4650_5845;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Frame {
    restorer: u64,
    // `ucontext_t` starts here.
    flags: u64,
    link: u64,
    stack: AlternateStack,
    integers: [u64; 16],
    rip: u64,
    rflags: u64,
    /// cs, gs, fs and ss.
    segments: [u16; 4],
    error: u64,
    trap: u64,
    old_mask: SignalSet,
    fault_address: u64,
    xsave_area: u64,
    reserved: [u64; 8],
    mask: SignalSet,
    info: SignalInfo,
}

/// `struct _fpx_sw_bytes`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Description {
    magic: u32,
    bytes_with_closing_magic: u32,
    components: u64,
    bytes: u32,
    padding: u32,
}

pub(in crate::linux) fn push_signal_frame(
    registers: &mut Registers,
    memory: &mut Memory,
    delivery: Delivery,
) -> Outcome<()> {
    /// Says that there is an XSAVE area and that `ss` is saved and restored.
    const CONTEXT_FLAGS: u64 = 7;
    const USER_SEGMENTS: [u16; 4] = [0x33, 0, 0, 0x2b];
    let Delivery { info, action, saved: SavedState { mask, stack }, .. } = delivery;
    require(action.flags & SA_RESTORER != 0, EFAULT)?;
    let components = registers.extended.worth_saving();
    let bytes = Extended::bytes_for(components);
    let top = delivery.new_stack.unwrap_or(registers.gpr[RSP].wrapping_sub(RED_ZONE));
    let xsave_area = top.wrapping_sub(bytes as u64 + 4) & !63;
    // The handler finds the stack as a call would have left it.
    let address = (xsave_area.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
    require(delivery.has_room_at(address), EFAULT)?;

    let image = registers.extended.cleaned(registers.extended.in_use(), components);
    memory.put_array(xsave_area, &image.0[..bytes])?;
    let length = bytes as u32;
    let description = Description {
        magic: OPENING_MAGIC,
        bytes_with_closing_magic: length + 4,
        components,
        bytes: length,
        padding: 0,
    };
    memory.put(xsave_area + DESCRIPTION_AT, description)?;
    memory.put(xsave_area + bytes as u64, CLOSING_MAGIC)?;
    let (trap, error, fault_address) = delivery.cause.map_or((0, 0, 0), |cause| trap_details(cause, &info));
    let frame = Frame {
        restorer: action.restorer,
        flags: CONTEXT_FLAGS,
        stack,
        integers: ORDER.map(|index| registers.gpr[index]),
        rip: registers.rip,
        rflags: registers.rflags,
        segments: USER_SEGMENTS,
        error,
        trap,
        old_mask: mask,
        fault_address,
        xsave_area,
        mask,
        info,
        ..Frame::zeroed()
    };
    memory.put(address, frame)?;

    let gpr = &mut registers.gpr;
    (gpr[RDI], gpr[RAX], gpr[RSP]) = (info.signal as u64, 0, address);
    (gpr[RSI], gpr[RDX]) = (address + offset_of!(Frame, info) as u64, address + offset_of!(Frame, flags) as u64);
    registers.rip = action.handler;
    registers.rflags &= !DIRECTION_FLAG;
    *registers.extended = Extended::default();
    Ok(())
}

/// The processor's exception number, its error code, and the address of a page fault.
fn trap_details(cause: Exception, info: &SignalInfo) -> (u64, u64, u64) {
    const INVALID_OPCODE: u64 = 6;
    const PAGE_FAULT: u64 = 14;
    const USER_READ: u64 = 0x4;
    const USER_WRITE: u64 = 0x6;
    const USER_FETCH: u64 = 0x14;
    let (trap, error) = match cause {
        Exception::Signal { trap, error, .. } => (trap.into(), error.into()),
        Exception::FetchFault { .. } => (PAGE_FAULT, USER_FETCH),
        Exception::LoadFault { .. } => (PAGE_FAULT, USER_READ),
        Exception::StoreFault { .. } => (PAGE_FAULT, USER_WRITE),
        _ => (INVALID_OPCODE, 0),
    };
    (trap, error, if trap == PAGE_FAULT { info.fault_address() } else { 0 })
}

pub(in crate::linux) fn pop_signal_frame(registers: &mut Registers, memory: &Memory) -> Outcome<SavedState> {
    // The handler's `ret` has popped the restorer.
    let frame: Frame = memory.get(registers.gpr[RSP].wrapping_sub(8))?;
    *registers.extended =
        if frame.xsave_area == 0 { Extended::default() } else { read_xsave(memory, frame.xsave_area)? };
    for (index, value) in ORDER.into_iter().zip(frame.integers) {
        registers.gpr[index] = value;
    }
    registers.rip = frame.rip;
    registers.rflags = registers.rflags & !RESTORED_FLAGS | frame.rflags & RESTORED_FLAGS;
    Ok(SavedState { mask: frame.mask, stack: frame.stack })
}

/// Without both magic numbers, the area counts as FXSAVE's.
fn read_xsave(memory: &Memory, address: u64) -> Outcome<Extended> {
    let mut image = Extended::default();
    let description: Description = memory.get(address.wrapping_add(DESCRIPTION_AT))?;
    let (components, bytes) = (description.components & saved_components(), description.bytes as usize);
    let is_xsave = description.magic == OPENING_MAGIC
        && (Extended::bytes_for(components)..=image.0.len()).contains(&bytes)
        && memory.get::<u32>(address.wrapping_add(bytes as u64))? == CLOSING_MAGIC;
    let bytes = if is_xsave { bytes } else { LEGACY_BYTES };
    memory.read(address, &mut image.0[..bytes]).ok_or(Stop::Fail(EFAULT))?;
    let kept = if is_xsave { components & image.in_use() } else { X87_AND_SSE };
    Ok(image.cleaned(kept, kept))
}
