//! Which CPU is running, when several take turns on one thread, as they do under `-icount`.
//!
//! QEMU 10 then tells a callback the number of the CPU that translated the block, whichever runs it. Its interface has
//! no other way to ask. But a build with modules, as distributions make, exports its variable `current_cpu`.

use std::ffi::c_uint;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ThreadId};

/// The version of the interface from which the number may be wrong.
pub const FIRST_VERSION: i32 = 4;

/// Each CPU's number and thread, and what `current_cpu` holds while it runs.
static CPUS: Mutex<Vec<(c_uint, ThreadId, usize)>> = Mutex::new(Vec::new());
static SHARE_A_THREAD: AtomicBool = AtomicBool::new(false);
/// The shared thread's `current_cpu`.
static CURRENT: AtomicPtr<usize> = AtomicPtr::new(null_mut());
static LATEST: AtomicUsize = AtomicUsize::new(0);
static LATEST_NUMBER: AtomicU32 = AtomicU32::new(0);

/// QEMU calls this on each CPU's own thread, before any runs.
pub extern "C" fn on_cpu_start(_id: u64, number: c_uint) {
    // SAFETY: the name is a C string.
    let current = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"current_cpu".as_ptr()) }.cast::<usize>();
    // SAFETY: the variable is a pointer, and belongs to this thread.
    let identity = unsafe { current.as_ref() }.copied().unwrap_or_default();
    let (mut cpus, thread) = (CPUS.lock().unwrap_or_else(PoisonError::into_inner), thread::current().id());
    if cpus.iter().any(|cpu| cpu.1 == thread) {
        CURRENT.store(current, Relaxed);
        SHARE_A_THREAD.store(true, Relaxed);
    }
    cpus.push((number, thread, identity));
}

/// Whether callbacks must use [`running_cpu`]. Nothing, if they must but cannot.
pub fn must_ask() -> Option<bool> {
    let must = SHARE_A_THREAD.load(Relaxed);
    (!must || !CURRENT.load(Relaxed).is_null()).then_some(must)
}

/// # Safety
/// [`must_ask`] must have said yes, and this must be the CPUs' thread.
#[inline(always)]
pub unsafe fn running_cpu() -> c_uint {
    // SAFETY: the caller vouches that this is the thread's own variable.
    let identity = unsafe { *CURRENT.load(Relaxed) };
    if identity != LATEST.load(Relaxed) {
        look_up(identity);
    }
    LATEST_NUMBER.load(Relaxed)
}

#[cold]
fn look_up(identity: usize) {
    let cpus = CPUS.lock().unwrap_or_else(PoisonError::into_inner);
    LATEST.store(identity, Relaxed);
    LATEST_NUMBER.store(cpus.iter().find(|cpu| cpu.2 == identity).map_or(0, |cpu| cpu.0), Relaxed);
}
