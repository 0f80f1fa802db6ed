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

/// Does nothing if there is no core or no thread to spare.
pub fn debug_information(image: &Arc<Image>) {
    static BEFORE_FORKS: Once = Once::new();
    if !image.has_unread_lines() || thread::available_parallelism().is_ok_and(|cores| cores.get() == 1) {
        return;
    }
    // SAFETY: the handler is a plain function, which lasts as long as the process.
    BEFORE_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(wait_for_readers), None, None) });
    let image = Arc::clone(image);
    let read = move || {
        block_signals();
        image.frames(0);
    };
    readers().extend(thread::Builder::new().spawn(read));
}
