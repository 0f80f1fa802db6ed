//! Turns a fault in translated code into a jump to its way out.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::{io, mem, ptr};

use whyslow_guest::Exception;

use crate::x64::{NearMemory, Placement};

const SIGNALS: [i32; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP];
const HANDLER_STACK_BYTES: u32 = 256 << 10;

static CODE: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static RECOVERY: AtomicUsize = AtomicUsize::new(0);
static FAULT: AtomicPtr<Fault> = AtomicPtr::new(ptr::null_mut());

/// What the kernel said of the latest fault.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fault {
    /// The host address of the instruction.
    pub code_address: usize,
    address: u64,
    signal: i32,
    code: i32,
    error: u32,
    trap: u8,
}

impl Fault {
    /// As the guest would have had it at `pc`.
    pub fn exception(self, pc: u64) -> Exception {
        let Self { signal, code, error, trap, .. } = self;
        let address = if self.address == self.code_address as u64 { pc } else { self.address };
        Exception::Signal { signal, code, address, trap, error }
    }
}

/// From now on, a fault within `code` is described in `fault`, and the thread resumes at `recovery`.
pub fn catch(code: [usize; 2], recovery: usize, fault: *mut Fault) -> io::Result<()> {
    CODE.iter().zip(code).for_each(|(bound, address)| bound.store(address, Relaxed));
    RECOVERY.store(recovery, Relaxed);
    FAULT.store(fault, Relaxed);
    // No handler may run on the guest's stack. This one is used until the process ends.
    let memory = mem::ManuallyDrop::new(NearMemory::data(HANDLER_STACK_BYTES, Placement::High)?);
    let stack =
        libc::stack_t { ss_sp: memory.host_address(0) as _, ss_flags: 0, ss_size: HANDLER_STACK_BYTES as usize };
    // SAFETY: the stack is never unmapped.
    if unsafe { libc::sigaltstack(&stack, ptr::null_mut()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    crate::x64::faults::install(&SIGNALS, on_fault);
    Ok(())
}

extern "C" fn on_fault(signal: i32, info: *mut libc::siginfo_t, context: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` and `ucontext_t` to an `SA_SIGINFO` handler.
    let (info, registers) = unsafe { (&*info, &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs) };
    let code_address = registers[libc::REG_RIP as usize] as usize;
    if info.si_code <= 0 {
        whyslow_guest::forward_signal(info);
    } else if (CODE[0].load(Relaxed)..CODE[1].load(Relaxed)).contains(&code_address) {
        let (trap, error) = (registers[libc::REG_TRAPNO as usize] as u8, registers[libc::REG_ERR as usize] as u32);
        // SAFETY: these signals carry an address, and the fault's record outlives the code that is running.
        unsafe {
            let address = info.si_addr() as u64;
            FAULT.load(Relaxed).write(Fault { code_address, address, signal, code: info.si_code, error, trap });
        }
        registers[libc::REG_RIP as usize] = RECOVERY.load(Relaxed) as i64;
    } else {
        // SAFETY: async-signal-safe. The fault is not the guest's, so it recurs and ends the process.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}
