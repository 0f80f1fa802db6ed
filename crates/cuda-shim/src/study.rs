//! The process's one [`Session`], and the way to tell the user something.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, Once};

use whyslow_gpu::{Executor, ModuleId, Session};

/// whyslow's own failure, while it runs a program.
const REFUSED: i32 = 125;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// `None` when the shim is preloaded by hand. Kernels then run as they are.
pub fn session() -> MutexGuard<'static, Option<Session>> {
    static SESSION: LazyLock<Mutex<Option<Session>>> = LazyLock::new(|| {
        Mutex::new(Session::from_environment().unwrap_or_else(|error| {
            eprintln!("whyslow: {error}");
            leave()
        }))
    });
    SESSION.lock().unwrap()
}

/// Does something with the session, if there is one. An error ends the program.
pub fn with<T>(action: impl FnOnce(&mut Session) -> Result<T, String>) -> Option<T> {
    let result = session().as_mut().map(action)?;
    Some(result.unwrap_or_else(|error| refuse(&error)))
}

pub fn set_executor(executor: Executor) {
    if let Some(session) = session().as_mut() {
        session.set_executor(executor);
    }
}

/// Returns the PTX to load in place of `ptx`. `loaded` counts the modules before it.
pub fn add_module(ptx: String, loaded: usize) -> (ModuleId, String) {
    with(|session| session.add_module(&ptx)).unwrap_or((ModuleId(loaded), ptx))
}

fn tell(message: &str, record: fn(&mut Session, &str)) {
    match session().as_mut() {
        Some(session) => record(session, message),
        None => eprintln!("whyslow: {message}"),
    }
}

/// Says each thing once.
pub fn warn(message: &str) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().unwrap().insert(message.to_owned()) {
        tell(message, Session::warn);
    }
}

pub fn report_kernel_failure(message: &str) {
    // A profile's warning is one line.
    tell(&message.replace("\n  ", "; "), Session::record_kernel_failure);
}

/// Ends the program, because whyslow cannot do what it asks.
pub fn refuse(message: &str) -> ! {
    tell(message, Session::record_refusal);
    leave()
}

fn leave() -> ! {
    // SAFETY: C's `stdout` is always a stream. The program's exit handlers must not run: they would call CUDA again.
    unsafe {
        libc::fflush(stdout);
        libc::_exit(REFUSED)
    }
}

/// Writes through C's buffer, so that the text keeps its place among the program's own.
pub fn print(text: &[u8]) {
    // SAFETY: The pointer and the length are a slice's.
    unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout) };
}

static EXITING: AtomicBool = AtomicBool::new(false);

/// Has `flush` run at exit. That is before the real runtime shuts down, if the program has already used it.
pub fn flush_at_exit(flush: extern "C" fn()) {
    extern "C" fn note_exit() {
        EXITING.store(true, Ordering::Relaxed);
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: A preloaded library is never unloaded, so both functions outlive the process's exit.
    REGISTERED.call_once(|| unsafe {
        libc::atexit(flush);
        libc::atexit(note_exit);
    });
}

/// Whether that has happened. A destructor may still launch a kernel, whose counts must then be saved at once.
pub fn is_exiting() -> bool {
    EXITING.load(Ordering::Relaxed)
}

/// Whether this is a forked copy of the process that first asked. CUDA does not work there, and its counts are not its own.
pub fn is_forked() -> bool {
    static FORKED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note_fork() {
        FORKED.store(true, Ordering::Relaxed);
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: The handler only stores to an atomic.
    REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(note_fork)) });
    FORKED.load(Ordering::Relaxed)
}
