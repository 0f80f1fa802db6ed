//! Keeps errors and panics on this side, and checks the pointers that come from the other.

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use anyhow::{Context, Result, anyhow, ensure};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Why this thread's last failed call failed.
#[unsafe(no_mangle)]
pub extern "C" fn whyslow_error() -> *const c_char {
    let at_exit = c"a call failed while the process was exiting; make it before main returns to learn why";
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(at_exit.as_ptr())
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Gives the result of `work`, or notes why there is none.
#[inline]
pub fn attempt<T>(work: impl FnOnce() -> Result<T>) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(anyhow!("a bug in whyslow ({}); please report it, with the program and machine", text.unwrap_or("a panic")))
    });
    outcome.map_err(|error| LAST_ERROR.try_with(|text| text.replace(c_string(&format!("{error:#}"))))).ok()
}

/// Does `work` for a function that returns 0 or -1.
#[inline]
pub fn status(work: impl FnOnce() -> Result<()>) -> c_int {
    attempt(work).map_or(-1, |()| 0)
}

/// Does `work` for a function that returns a new object or null.
pub fn create<T>(work: impl FnOnce() -> Result<T>) -> Option<Box<T>> {
    attempt(work).map(Box::new)
}

pub fn free<T>(object: Option<Box<T>>) {
    attempt(|| {
        drop(object);
        Ok(())
    });
}

#[inline]
pub fn given<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.with_context(|| format!("`{name}` is NULL; pass a valid one, and check the call that should have made it"))
}

/// A C string, as an argument.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text<'a>(Option<NonNull<c_char>>, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub fn bytes(self, name: &str) -> Result<&'a OsStr> {
        let start = given(self.0, name)?.as_ptr();
        // SAFETY: only a foreign caller can make a `Text`, and the header asks it for a C string.
        Ok(OsStr::from_bytes(unsafe { CStr::from_ptr(start) }.to_bytes()))
    }

    pub fn filled(self, name: &str) -> Result<&'a OsStr> {
        let bytes = self.bytes(name)?;
        ensure!(!bytes.is_empty(), "`{name}` is empty; give one");
        Ok(bytes)
    }

    pub fn unicode(self, name: &str) -> Result<&'a str> {
        self.filled(name)?.to_str().with_context(|| format!("`{name}` is not UTF-8; convert it"))
    }
}

/// A value that is never used again once a panic has left it half changed.
pub struct Guarded<T> {
    value: T,
    is_broken: bool,
}

impl<T> Guarded<T> {
    pub fn new(value: T) -> Self {
        Self { value, is_broken: false }
    }

    #[inline]
    pub fn with<R>(&mut self, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        ensure!(!self.is_broken, "a bug in whyslow has broken this core in an earlier call; free it");
        self.is_broken = true;
        let result = work(&mut self.value);
        self.is_broken = false;
        result
    }
}
