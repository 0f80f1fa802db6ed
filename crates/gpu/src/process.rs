//! Waiting for the program, and Ctrl-C.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};

use whyslow_profile::Exit;

static SIGNAL: AtomicI32 = AtomicI32::new(0);
/// The process that a signal is passed on to, or 0.
static PROGRAM: AtomicI32 = AtomicI32::new(0);

extern "C" fn note(signal: libc::c_int, details: *mut libc::siginfo_t, _: *mut libc::c_void) {
    SIGNAL.store(signal, Ordering::Relaxed);
    let program = PROGRAM.load(Ordering::Relaxed);
    // SAFETY: the kernel passes valid details, and `kill` may be called in a handler.
    unsafe {
        // The keys of a terminal have signalled the program already.
        if program != 0 && ((*details).si_code != libc::SI_KERNEL || signal == libc::SIGHUP) {
            libc::kill(program, signal);
        }
    }
}

/// From now on, Ctrl-C and the like stop the program or the campaign, and whyslow goes on to save the profile.
pub fn catch_interruptions() {
    for signal in whyslow_manners::stop_signals() {
        // SAFETY: all zeros is a valid action, and `note` only does what a handler may.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = note as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// The signal that asked whyslow to stop, if one has.
pub(crate) fn interruption() -> Option<i32> {
    Some(SIGNAL.load(Ordering::Relaxed)).filter(|&signal| signal != 0)
}

pub(crate) fn wait_in_foreground(mut child: Child) -> io::Result<Exit> {
    PROGRAM.store(child.id() as i32, Ordering::Relaxed);
    let status = child.wait();
    PROGRAM.store(0, Ordering::Relaxed);
    status.map(exit_of)
}

pub(crate) fn exit_of(status: ExitStatus) -> Exit {
    status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or(0)), Exit::Code)
}
