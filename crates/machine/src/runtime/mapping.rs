//! Zeroed host memory that never moves and is committed only where it is written.

use std::{io, ptr};

pub struct Mapping {
    start: *mut u8,
    length: usize,
}

impl Mapping {
    pub fn new(length: usize) -> io::Result<Self> {
        Self::with_flags(length, 0)
    }

    /// On x86-64, below 2 GiB, so that an instruction can hold its addresses.
    pub fn low(length: usize) -> io::Result<Self> {
        #[cfg(target_arch = "x86_64")]
        return Self::with_flags(length, libc::MAP_32BIT);
        #[cfg(not(target_arch = "x86_64"))]
        Self::new(length)
    }

    fn with_flags(length: usize, flags: i32) -> io::Result<Self> {
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping aliases nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { start: start.cast(), length })
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `with_flags` made, and its owner is going away.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}
