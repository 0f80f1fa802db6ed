//! Turns a host fault in translated code into a jump to that code's recovery routine.
//!
//! Guest memory carries the guest's own permissions, so loads and stores need no check of their own.
//! Floating-point exceptions are caught too, only to learn that a flag was raised.

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;
use std::{mem, ptr};

/// A trap costs microseconds, so a program that keeps raising new flags is not watched for long.
const MAX_FLOAT_TRAPS: u32 = 1000;
const EXCEPTION_MASKS: u32 = 0x1f80;
const SIGNALS: [i32; 3] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE];

/// What those did before. A program that has loaded the C API may have a crash handler.
static EARLIER: OnceLock<[libc::sigaction; 3]> = OnceLock::new();

#[derive(Clone, Copy)]
struct Catcher {
    start: u32,
    end: u32,
    recovery: u32,
    flags_watched: u32,
}

thread_local! {
    static CATCHER: Cell<Catcher> = const { Cell::new(Catcher { start: 0, end: 0, recovery: 0, flags_watched: 0 }) };
    static FLOAT_TRAPS: Cell<u32> = const { Cell::new(0) };
}

/// From now on, a fault of this thread inside `code` resumes at `recovery` with the faulting address in `rax`.
/// `flags_watched` is the address of a byte that outlives the code.
pub(crate) fn catch(code: Range<u32>, recovery: u32, flags_watched: u32) {
    EARLIER.get_or_init(|| {
        let earlier = SIGNALS.map(action_of);
        install(&SIGNALS, on_fault);
        earlier
    });
    CATCHER.set(Catcher { start: code.start, end: code.end, recovery, flags_watched });
}

fn action_of(signal: i32) -> libc::sigaction {
    // SAFETY: all zeroes is a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

/// `handler` must be async-signal-safe.
pub(crate) fn install(signals: &[i32], handler: extern "C" fn(i32, *mut libc::siginfo_t, *mut libc::c_void)) {
    for &signal in signals {
        // SAFETY: the action is fully initialised, and the handler is async-signal-safe.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = handler as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

/// Says whether the caller, if it `wishes`, should unmask floating-point exceptions. If so, the byte given to [`catch`]
/// is 1 until the first of them, which masks them all again and lets the operation complete.
pub(crate) fn watch_float_flags(wishes: bool) -> bool {
    let watched = wishes && FLOAT_TRAPS.get() < MAX_FLOAT_TRAPS;
    // SAFETY: this is called only around code that was given to `catch`, along with this byte.
    unsafe { ptr::write_volatile(CATCHER.get().flags_watched as usize as *mut bool, watched) };
    watched
}

extern "C" fn on_fault(signal: i32, info: *mut libc::siginfo_t, context: *mut libc::c_void) {
    let catcher = CATCHER.get();
    // SAFETY: the kernel passes a valid `siginfo_t` and `ucontext_t` to an `SA_SIGINFO` handler.
    let (info, context) = unsafe { (&*info, &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext) };
    let registers = &mut context.gregs;
    let address = registers[libc::REG_RIP as usize];
    // SAFETY: the kernel has saved the FPU's state there.
    let mxcsr = unsafe { &mut (*context.fpregs).mxcsr };
    if info.si_code <= 0 {
        whyslow_guest::forward_signal(info);
    } else if signal == libc::SIGFPE && *mxcsr & EXCEPTION_MASKS != EXCEPTION_MASKS {
        // Unmasked, underflow is flagged even for an exact result. The watched flags were clear, so clear them again
        // and let the repeated operation raise the right ones.
        let watched_flags = (!*mxcsr & EXCEPTION_MASKS) >> EXCEPTION_MASKS.trailing_zeros();
        *mxcsr = *mxcsr & !watched_flags | EXCEPTION_MASKS;
        FLOAT_TRAPS.set(FLOAT_TRAPS.get() + 1);
        watch_float_flags(false);
    } else if (i64::from(catcher.start)..i64::from(catcher.end)).contains(&address) {
        registers[libc::REG_RAX as usize] = address;
        registers[libc::REG_RIP as usize] = catcher.recovery.into();
    } else {
        let earlier = EARLIER.get().zip(SIGNALS.iter().position(|&known| known == signal));
        // SAFETY: async-signal-safe, and all zeroes is the default action. The fault is not the guest's, so it recurs
        // and goes where it would have gone without us.
        unsafe { libc::sigaction(signal, &earlier.map_or(mem::zeroed(), |(all, at)| all[at]), ptr::null_mut()) };
    }
}
