//! The signals that ask a command to save its work and end.

use libc::c_int;

/// Ctrl-C's, SIGTERM, and SIGHUP unless that is ignored, as under `nohup`. Ask before installing a handler.
pub fn stop_signals() -> Vec<c_int> {
    // SAFETY: all zeroes is a valid `sigaction`, and without a new one the call changes nothing.
    let ignores_hangup = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    };
    [libc::SIGINT, libc::SIGTERM].into_iter().chain((!ignores_hangup).then_some(libc::SIGHUP)).collect()
}
