//! Opens debug information on other threads while the program runs.
//!
//! Unpacking the C library's takes as long as a short program does, and the profile will need it.

use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::thread::{self, JoinHandle};

use whyslow_machine::keeper::block_signals;
use whyslow_symbols::Image;

static READERS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

fn readers() -> MutexGuard<'static, Vec<JoinHandle<()>>> {
    READERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A forked child would inherit their locks, and not them.
extern "C" fn wait_for_readers() {
    readers().drain(..).for_each(|reader| _ = reader.join());
}

fn prepare() {
    // SAFETY: the handler is a plain function, which lasts as long as the process.
    unsafe { libc::pthread_atfork(Some(wait_for_readers), None, None) };
    // A thread's heap otherwise grows a page at a time, and each `mprotect` holds up the other threads' page faults.
    #[cfg(target_env = "gnu")]
    for parameter in [libc::M_TOP_PAD, libc::M_MMAP_THRESHOLD] {
        // SAFETY: it takes only numbers, and changes no existing block.
        unsafe { libc::mallopt(parameter, 8 << 20) };
    }
}

/// Does nothing if there is no core or no thread to spare.
pub fn debug_information(image: &Arc<Image>) {
    static PREPARED: Once = Once::new();
    if !image.has_unread_lines() || thread::available_parallelism().is_ok_and(|cores| cores.get() == 1) {
        return;
    }
    PREPARED.call_once(prepare);
    let image = Arc::clone(image);
    let read = move || {
        block_signals();
        image.frames(0);
    };
    readers().extend(thread::Builder::new().spawn(read));
}
