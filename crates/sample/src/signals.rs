//! The signals that must not end a profiler.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

use libc::{c_int, c_void, siginfo_t};

use crate::procfs;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);
static TO_PASS_ON: AtomicI32 = AtomicI32::new(0);
static PAGE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Leaves an ignored signal ignored, so that a child of `nohup whyslow` inherits that.
fn handle(signal: c_int, handler: extern "C" fn(c_int, *mut siginfo_t, *mut c_void)) {
    // SAFETY: all zeroes is a valid `sigaction`, and both handlers are async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, null_mut(), &mut action);
        if action.sa_sigaction != libc::SIG_IGN {
            (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_SIGINFO | libc::SA_RESTART);
            libc::sigaction(signal, &action, null_mut());
        }
    }
}

pub fn catch_interruptions() {
    extern "C" fn note(signal: c_int, info: *mut siginfo_t, _context: *mut c_void) {
        INTERRUPTED.store(true, SeqCst);
        // SAFETY: the kernel passes a valid `siginfo_t` to an SA_SIGINFO handler.
        let is_from_terminal = unsafe { (*info).si_code } == libc::SI_KERNEL;
        // The keys of a terminal signal the program too.
        if !is_from_terminal || signal == libc::SIGHUP {
            TO_PASS_ON.store(signal, SeqCst);
        }
    }
    [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP].into_iter().for_each(|signal| handle(signal, note));
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(SeqCst)
}

/// Sends a child, which has not been waited for, the signal that only this process got.
pub fn pass_on(child: u32) {
    if let signal @ 1.. = TO_PASS_ON.swap(0, SeqCst) {
        // SAFETY: `kill` takes plain integers.
        unsafe { libc::kill(child as i32, signal) };
    }
}

/// `cp` over a binary cuts short the file that is mapped here. What is gone then reads as zeroes.
pub fn survive_truncated_files() {
    extern "C" fn fill(signal: c_int, info: *mut siginfo_t, _context: *mut c_void) {
        let (bytes, flags) = (PAGE_BYTES.load(SeqCst), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED);
        // SAFETY: the page that is replaced had nothing behind it. Any other fault happens again, now fatally.
        unsafe {
            let page = (*info).si_addr().map_addr(|address| address & !(bytes - 1));
            if (*info).si_code != libc::BUS_ADRERR || libc::mmap(page, bytes, libc::PROT_READ, flags, -1, 0) != page {
                libc::signal(signal, libc::SIG_DFL);
            }
        }
    }
    PAGE_BYTES.store(procfs::page_bytes(), SeqCst);
    handle(libc::SIGBUS, fill);
}
