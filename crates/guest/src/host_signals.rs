//! Signals sent to the host process, queued until the guest's scheduler looks.
//!
//! The handler writes each `siginfo_t` to a pipe, so a scheduler that polls the pipe cannot miss one.

use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

use libc::{c_int, c_void, siginfo_t};

/// The size of a `siginfo_t`, whose layout all 64-bit hosts and guests share.
pub(crate) const INFO_BYTES: usize = size_of::<siginfo_t>();

static INTERRUPTED: AtomicBool = AtomicBool::new(false);
static ARRIVED: AtomicBool = AtomicBool::new(false);
static READ_END: AtomicI32 = AtomicI32::new(-1);
static WRITE_END: AtomicI32 = AtomicI32::new(-1);
static IGNORED_AT_START: AtomicU64 = AtomicU64::new(0);

/// Whether SIGINT, SIGTERM or SIGHUP has arrived since [`install_signal_handlers`]. Under `nohup`, SIGHUP does not count.
pub fn interrupted() -> bool {
    INTERRUPTED.load(SeqCst)
}

/// Routes signals to the guest, so that Ctrl-C ends the guest rather than the host process.
///
/// Job control keeps working. The engine may take over SIGSEGV, SIGBUS and SIGFPE afterwards.
pub fn install_signal_handlers() {
    if READ_END.load(SeqCst) >= 0 {
        return;
    }
    open_queue();
    let left_alone = [libc::SIGKILL, libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
    for signal in (1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).filter(|signal| !left_alone.contains(signal)) {
        // Rust's runtime ignores SIGPIPE by itself, which says nothing about what the user wants.
        if set_disposition(signal, Disposition::Queue) == libc::SIG_IGN && signal != libc::SIGPIPE {
            IGNORED_AT_START.fetch_or(1 << (signal - 1), SeqCst);
        }
    }
}

/// Queues a signal for the guest. For the engine's handlers to call when `si_code <= 0`,
/// which means that a process sent the signal. Async-signal-safe.
pub fn forward_signal(info: &siginfo_t) {
    // SAFETY: `info` is readable for its size, and errno is this thread's. A full pipe drops the signal.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(WRITE_END.load(SeqCst), (&raw const *info).cast(), INFO_BYTES);
        *libc::__errno_location() = errno;
    }
    ARRIVED.store(true, SeqCst);
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to an SA_SIGINFO handler.
    let info = unsafe { &*info };
    match signal {
        // A fault in host code is a bug here. Returning runs the instruction again, now fatally.
        libc::SIGILL | libc::SIGFPE | libc::SIGTRAP | libc::SIGSEGV | libc::SIGBUS if info.si_code > 0 => {
            set_disposition(signal, Disposition::Default);
            return;
        }
        libc::SIGHUP if ignored_at_start() & (1 << (signal - 1)) != 0 => {}
        libc::SIGINT | libc::SIGTERM | libc::SIGHUP => INTERRUPTED.store(true, SeqCst),
        _ => {}
    }
    forward_signal(info);
}

/// What the host does with a signal.
#[derive(Clone, Copy)]
pub(crate) enum Disposition {
    Default,
    Ignore,
    Queue,
    /// For SIGCHLD: queue it, and leave no zombies.
    QueueAndReap,
}

/// Returns the previous handler.
pub(crate) fn set_disposition(signal: c_int, disposition: Disposition) -> libc::sighandler_t {
    let queue = on_signal as *const () as libc::sighandler_t;
    let (handler, flags) = match disposition {
        Disposition::Default => (libc::SIG_DFL, 0),
        Disposition::Ignore => (libc::SIG_IGN, 0),
        Disposition::Queue => (queue, 0),
        Disposition::QueueAndReap => (queue, libc::SA_NOCLDWAIT),
    };
    // SAFETY: all zeroes is a valid `sigaction`, and `on_signal` is async-signal-safe.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = (zeroed(), zeroed());
        action.sa_sigaction = handler;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | flags;
        libc::sigaction(signal, &action, &mut previous);
        previous.sa_sigaction
    }
}

/// The signals that the host process inherited as ignored, with signal N at bit N - 1.
pub(crate) fn ignored_at_start() -> u64 {
    IGNORED_AT_START.load(SeqCst)
}

/// Sets this thread's mask of blocked signals and returns the old one.
pub(crate) fn set_mask(mask: u64) -> u64 {
    let mut previous = 0u64;
    // SAFETY: the kernel's signal set is eight bytes.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const mask, &raw mut previous, 8) };
    previous
}

fn open_queue() {
    let mut ends = [-1; 2];
    // SAFETY: `ends` has room for two descriptors. On failure they stay -1, which `poll` and `write` tolerate.
    unsafe { libc::pipe2(ends.as_mut_ptr(), libc::O_CLOEXEC | libc::O_NONBLOCK) };
    for (slot, end) in [&READ_END, &WRITE_END].into_iter().zip(ends) {
        // SAFETY: the old value is -1 or a descriptor that only this module uses.
        unsafe { libc::close(slot.swap(end, SeqCst)) };
    }
}

/// Forks the host process, giving the child a queue of its own. Returns 0 in the child.
pub(crate) fn fork() -> io::Result<libc::pid_t> {
    let mask = set_mask(u64::MAX);
    // SAFETY: the host process has a single thread, so the child inherits no held locks.
    let pid = unsafe { libc::fork() };
    let result = if pid < 0 { Err(io::Error::last_os_error()) } else { Ok(pid) };
    if pid == 0 && queue_descriptor() >= 0 {
        open_queue();
    }
    set_mask(mask);
    result
}

/// Readable while a signal is queued.
pub(crate) fn queue_descriptor() -> RawFd {
    READ_END.load(SeqCst)
}

/// Empties the queue. Makes no system call when it is empty already.
pub(crate) fn take_queued() -> Vec<[u8; INFO_BYTES]> {
    let mut queued = Vec::new();
    if ARRIVED.load(SeqCst) && ARRIVED.swap(false, SeqCst) {
        let mut info = [0; INFO_BYTES];
        // SAFETY: `info` has room for the bytes asked for.
        while unsafe { libc::read(queue_descriptor(), info.as_mut_ptr().cast(), INFO_BYTES) } == INFO_BYTES as isize {
            queued.push(info);
        }
    }
    queued
}

/// Takes the default action of a fatal signal, without dumping the host's core.
pub(crate) fn die_of(signal: c_int) {
    set_disposition(signal, Disposition::Default);
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises `set`; the other calls take plain integers.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, set.as_ptr(), null_mut());
        libc::kill(libc::getpid(), signal);
    }
}
