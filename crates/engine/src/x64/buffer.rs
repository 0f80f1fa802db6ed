//! Memory below 2 GiB, which translated code can name with a 32-bit displacement.

use std::io;
use std::ptr;

/// Zeroed, lazily backed memory at a low address.
pub(crate) struct LowMemory {
    start: u32,
    len: u32,
}

impl LowMemory {
    pub fn data(len: u32) -> io::Result<Self> {
        Self::map(len, libc::PROT_READ | libc::PROT_WRITE)
    }

    pub fn code(len: u32) -> io::Result<Self> {
        Self::map(len, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC)
    }

    fn map(len: u32, protection: i32) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_32BIT;
        // SAFETY: a fresh anonymous mapping at an address of the kernel's choice overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len as usize, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // Translated code is large and scattered, so it misses the host's TLB on small pages.
        // SAFETY: advice on our own mapping changes no contents.
        unsafe { libc::madvise(start, len as usize, libc::MADV_HUGEPAGE) };
        Ok(Self { start: start as u32, len })
    }

    pub fn start(&self) -> u32 {
        self.start
    }

    pub fn end(&self) -> u32 {
        self.start + self.len
    }

    pub fn write(&mut self, address: u32, bytes: &[u8]) {
        assert!(address >= self.start && address as usize + bytes.len() <= self.end() as usize);
        // SAFETY: the range was just checked to lie in our mapping, and no translated code runs meanwhile.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), address as usize as *mut u8, bytes.len()) };
    }
}

impl Drop for LowMemory {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and its users are dropped with it.
        unsafe { libc::munmap(self.start as usize as *mut libc::c_void, self.len as usize) };
    }
}

/// Constants and variables for generated routines.
pub(crate) struct Variables {
    memory: LowMemory,
    next: u32,
}

impl Variables {
    pub fn new() -> io::Result<Self> {
        let memory = LowMemory::data(256 << 10)?;
        Ok(Self { next: memory.start(), memory })
    }

    /// Returns their address, which suits a vector load if they are that long.
    pub fn bytes(&mut self, bytes: &[u8]) -> u32 {
        let address = self.next.next_multiple_of(bytes.len().min(32) as u32);
        self.memory.write(address, bytes);
        self.next = address + bytes.len() as u32;
        address
    }

    pub fn words(&mut self, words: &[u64]) -> u32 {
        self.bytes(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }
}
