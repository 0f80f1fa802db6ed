//! Overwrites the start of a function so that its callers reach ours.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::{io, ptr, slice};

use iced_x86::{Code, Decoder, DecoderOptions, Encoder, FlowControl, Instruction};
use whyslow_cuda::Function;

/// `mov rax, SITE; jmp [rax]`. No function of the runtime is variadic, so `rax` is free.
const JUMP_BYTES: usize = 12;
const PAGE: usize = 4096;
/// Holds the few instructions that a jump displaces, with each branch widened, and a jump back.
const TRAMPOLINE_BYTES: usize = 96;

/// One copy of the CUDA runtime. Each file that was linked with the static one has its own.
pub struct RuntimeCopy {
    pub file: PathBuf,
    /// Where each function was loaded.
    pub functions: HashMap<String, usize>,
}

/// A redirected function.
#[repr(C)]
pub struct Site {
    entry: unsafe extern "C" fn(),
    replacement: usize,
    pub name: String,
    /// Behaves as the function did. Null unless that was asked for.
    pub original: *const (),
    pub runtime: &'static RuntimeCopy,
}

thread_local! {
    static CALLED: Cell<Option<&'static Site>> = const { Cell::new(None) };
}

impl Site {
    /// The redirected function that this thread called last.
    pub fn called() -> &'static Site {
        CALLED.get().expect("replacements are reached only through a site")
    }
}

extern "C" fn note_call(site: &'static Site) -> usize {
    CALLED.set(Some(site));
    site.replacement
}

/// Notes the site in `rax`, then enters its replacement with the caller's arguments and return address.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    std::arch::naked_asm!(
        "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
        "mov rdi, rax",
        "call {note_call}",
        "pop r9; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
        "jmp rax",
        note_call = sym note_call,
    )
}

/// Whether the function at this address is redirected.
///
/// # Safety
/// The address must be a loaded function's.
pub unsafe fn is_redirected(address: usize) -> bool {
    // SAFETY: Code is readable, and never ends a mapping: tables follow it.
    let code = unsafe { (address as *const [u8; JUMP_BYTES]).read() };
    matches!(code, [0x48, 0xb8, .., 0xff, 0x20])
}

/// Sends each function to its replacement. With `keep_originals` the functions stay callable, through their sites.
///
/// # Safety
/// The functions must be loaded where `runtime` says, and no thread may be running them.
pub unsafe fn redirect(
    runtime: &'static RuntimeCopy,
    replacements: &[(&Function, *const ())],
    keep_originals: bool,
) -> io::Result<()> {
    let addresses = || replacements.iter().map(|(function, _)| runtime.functions[&function.name]);
    let (Some(low), Some(high)) = (addresses().min(), addresses().max()) else { return Ok(()) };
    let (text, text_bytes) = (low / PAGE * PAGE, low % PAGE + high - low + JUMP_BYTES);
    let trampoline_bytes = replacements.len() * TRAMPOLINE_BYTES;
    let trampolines = keep_originals.then(|| map_near(text, trampoline_bytes)).transpose()?;

    protect(text, text_bytes, libc::PROT_WRITE)?;
    for (index, (&(function, replacement), address)) in replacements.iter().zip(addresses()).enumerate() {
        let fail = |reason| io::Error::other(format!("{} {reason}", function.name));
        if function.room < JUMP_BYTES as u64 {
            return Err(fail("is too short"));
        }
        let mut original = ptr::null_mut::<u8>();
        if let Some(trampolines) = trampolines {
            original = (trampolines + index * TRAMPOLINE_BYTES) as *mut u8;
            // SAFETY: The caller says that the function is loaded here.
            let code = unsafe { slice::from_raw_parts(address as *const u8, function.size as usize) };
            let moved = move_start(code, address as u64, original as u64).ok_or_else(|| fail("cannot be moved"))?;
            // SAFETY: `move_start` keeps within a trampoline's size.
            unsafe { original.copy_from(moved.as_ptr(), moved.len()) };
        }
        let (name, replacement) = (function.name.clone(), replacement as usize);
        let site =
            Box::into_raw(Box::new(Site { entry: enter, replacement, name, original: original.cast(), runtime }));
        let jump = [&[0x48, 0xb8][..], &(site as usize).to_le_bytes(), &[0xff, 0x20]].concat();
        // SAFETY: The page is writable, the function has room, and nothing runs it.
        unsafe { (address as *mut u8).copy_from(jump.as_ptr(), JUMP_BYTES) };
    }
    trampolines.map_or(Ok(()), |trampolines| protect(trampolines, trampoline_bytes, 0))?;
    protect(text, text_bytes, 0)
}

/// Code for `to` that does what the start of a function does, then goes on with the rest of it.
fn move_start(code: &[u8], from: u64, to: u64) -> Option<Vec<u8>> {
    let instructions: Vec<Instruction> = Decoder::with_ip(64, code, from, DecoderOptions::NONE).into_iter().collect();
    let displaced = &instructions[..instructions.partition_point(|each| each.ip() < from + JUMP_BYTES as u64)];
    let rest = displaced.last()?.next_ip();
    let enters_displaced = |each: &Instruction| {
        each.flow_control() != FlowControl::Call && (from..rest).contains(&each.near_branch_target())
    };
    if instructions.iter().any(enters_displaced) {
        return None;
    }
    let mut encoder = Encoder::new(64);
    let mut end = to;
    for mut instruction in displaced.iter().copied().chain([Instruction::with_branch(Code::Jmp_rel32_64, rest).ok()?]) {
        instruction.as_near_branch();
        end += encoder.encode(&instruction, end).ok()? as u64;
    }
    Some(encoder.take_buffer()).filter(|moved| moved.len() <= TRAMPOLINE_BYTES)
}

/// Writable memory within reach of a 32-bit displacement from `address`.
fn map_near(address: usize, bytes: usize) -> io::Result<usize> {
    const STEP: usize = 1 << 20;
    let below = (1..1024).filter_map(|steps| address.checked_sub(steps * STEP)).filter(|&place| place >= STEP);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: These flags never replace a mapping.
    let map = |place: usize| unsafe { libc::mmap(place as _, bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    let mut places = below.chain((1..1024).map(|steps| address + steps * STEP));
    places.find(|&place| map(place) as usize == place).ok_or_else(io::Error::last_os_error)
}

fn protect(address: usize, bytes: usize, extra: i32) -> io::Result<()> {
    // SAFETY: The pages hold code, and stay executable throughout.
    let failed = unsafe { libc::mprotect(address as _, bytes, libc::PROT_READ | libc::PROT_EXEC | extra) } != 0;
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moved_code_keeps_its_targets() {
        // lea rax, [rip+0x100]; je +3; nop; nop; nop; ret
        let code = [0x48, 0x8d, 0x05, 0, 1, 0, 0, 0x74, 3, 0x90, 0x90, 0x90, 0xc3];
        let moved = move_start(&code, 0x1000, 0x90_0000).unwrap();
        let moved: Vec<_> = Decoder::with_ip(64, &moved, 0x90_0000, DecoderOptions::NONE).into_iter().collect();
        assert_eq!(moved.len(), 6);
        assert_eq!(moved[0].ip_rel_memory_address(), 0x1107);
        assert_eq!([moved[1].near_branch_target(), moved[5].near_branch_target()], [0x100c, 0x100c]);
    }

    #[test]
    fn a_loop_into_the_displaced_bytes_is_refused() {
        let code = [&[0x90; 16][..], &[0xeb, 0xf0]].concat();
        assert_eq!(move_start(&code, 0x1000, 0x2000), None);
    }
}
