//! Turns a host fault in translated code into a jump to that code's recovery routine.
//!
//! Guest memory carries the guest's own permissions, so loads and stores need no check of their own.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Once;
use std::{mem, ptr};

#[derive(Clone, Copy)]
struct Catcher {
    start: u32,
    end: u32,
    recovery: u32,
}

thread_local! {
    static CATCHER: Cell<Catcher> = const { Cell::new(Catcher { start: 0, end: 0, recovery: 0 }) };
}

/// From now on, a fault of this thread inside `code` resumes at `recovery` with the faulting address in `rax`.
pub(crate) fn catch(code: Range<u32>, recovery: u32) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        for signal in [libc::SIGSEGV, libc::SIGBUS] {
            // SAFETY: the action is fully initialised, and the handler is async-signal-safe.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                action.sa_sigaction = on_fault as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    });
    CATCHER.set(Catcher { start: code.start, end: code.end, recovery });
}

extern "C" fn on_fault(signal: i32, info: *mut libc::siginfo_t, context: *mut libc::c_void) {
    let catcher = CATCHER.get();
    // SAFETY: the kernel passes a valid `siginfo_t` and `ucontext_t` to an `SA_SIGINFO` handler.
    let (sent_by_process, registers) =
        unsafe { ((*info).si_code <= 0, &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs) };
    let address = registers[libc::REG_RIP as usize];
    if sent_by_process {
        // SAFETY: as above.
        whyslow_guest::forward_signal(unsafe { &*info });
    } else if (i64::from(catcher.start)..i64::from(catcher.end)).contains(&address) {
        registers[libc::REG_RAX as usize] = address;
        registers[libc::REG_RIP as usize] = catcher.recovery.into();
    } else {
        // SAFETY: async-signal-safe. The fault is not the guest's, so it recurs and ends the process.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}
