//! Zeroed host memory that never moves and is committed only where it is written.

use std::{io, ptr};

pub struct Mapping {
    start: *mut u8,
    length: usize,
    /// Inaccessible bytes on each side.
    moat: usize,
}

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

impl Mapping {
    pub fn new(length: usize) -> io::Result<Self> {
        Self::near(0, length)
    }

    /// At `address` if that is free.
    pub fn near(address: usize, length: usize) -> io::Result<Self> {
        Self::map(address, length, READ_WRITE, 0)
    }

    /// On x86-64, below 2 GiB, so that an instruction can hold its addresses.
    pub fn low(length: usize) -> io::Result<Self> {
        #[cfg(target_arch = "x86_64")]
        return Self::map(0, length, READ_WRITE, libc::MAP_32BIT);
        #[cfg(not(target_arch = "x86_64"))]
        Self::new(length)
    }

    pub fn moated(length: usize, moat: usize) -> io::Result<Self> {
        let mut mapping = Self::map(0, length + 2 * moat, libc::PROT_NONE, 0)?;
        (mapping.start, mapping.length, mapping.moat) = (mapping.start.wrapping_add(moat), length, moat);
        // SAFETY: the range lies within the mapping just made.
        match unsafe { libc::mprotect(mapping.start.cast(), length, READ_WRITE) } {
            0 => Ok(mapping),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn map(hint: usize, length: usize, protection: i32, flags: i32) -> io::Result<Self> {
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping aliases nothing, and a hint replaces nothing.
        let start = unsafe { libc::mmap(ptr::without_provenance_mut(hint), length, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { start: start.cast(), length, moat: 0 })
    }

    /// Asks for huge pages under the first `length` bytes.
    pub fn prefer_huge_pages(&self, length: usize) {
        // SAFETY: advice on our own mapping changes no contents.
        unsafe { libc::madvise(self.start.cast(), length.min(self.length), libc::MADV_HUGEPAGE) };
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and its owner is going away.
        unsafe { libc::munmap(self.start.wrapping_sub(self.moat).cast(), self.length + 2 * self.moat) };
    }
}
