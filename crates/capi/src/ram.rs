//! RAM that the caller sees as plain bytes.

use std::os::fd::{AsFd, AsRawFd};
use std::{io, ptr};

use anyhow::{Context, Result, ensure};
use whyslow_guest::{Memory, SharedRam};

pub struct Ram {
    pub shared: SharedRam,
    pub bytes: *mut u8,
}

impl Ram {
    pub fn new(size: u64) -> Result<Self> {
        ensure!(
            (1..=Memory::SIZE).contains(&size) && size.is_multiple_of(Memory::PAGE),
            "RAM cannot have {size} bytes; give a multiple of 4096, from 4 KiB to {} GiB",
            Memory::SIZE >> 30
        );
        Self::map(size).with_context(|| format!("cannot make {size} bytes of RAM; check `ulimit -v` and `ulimit -n`"))
    }

    fn map(size: u64) -> io::Result<Self> {
        let shared = SharedRam::new(size)?;
        let (protection, file) = (libc::PROT_READ | libc::PROT_WRITE, shared.as_fd().as_raw_fd());
        // SAFETY: a fresh mapping at an address of the kernel's choice overlaps nothing.
        let bytes = unsafe { libc::mmap(ptr::null_mut(), size as usize, protection, libc::MAP_SHARED, file, 0) };
        if bytes == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { shared, bytes: bytes.cast() })
    }
}

impl Drop for Ram {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made. Cores have their own.
        unsafe { libc::munmap(self.bytes.cast(), self.shared.size() as usize) };
    }
}
