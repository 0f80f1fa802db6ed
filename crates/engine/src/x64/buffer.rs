//! Memory whose bytes are named with 32 bits.

use std::io;
use std::ptr;

/// Zeroed, lazily backed memory.
pub(crate) struct NearMemory {
    /// The host address that 0 stands for.
    origin: usize,
    start: u32,
    len: u32,
}

/// Where a [`NearMemory`] lies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Below 2 GiB, so that its addresses are the host's and fit in a displacement.
    Low,
    /// Out of the way of a guest that owns the low addresses. Its addresses are offsets.
    High,
}

impl NearMemory {
    pub fn data(len: u32, placement: Placement) -> io::Result<Self> {
        Self::map(len, libc::PROT_READ | libc::PROT_WRITE, placement)
    }

    pub fn code(len: u32, placement: Placement) -> io::Result<Self> {
        Self::map(len, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC, placement)
    }

    fn map(len: u32, protection: i32, placement: Placement) -> io::Result<Self> {
        let low = if placement == Placement::Low { libc::MAP_32BIT } else { 0 };
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | low;
        // SAFETY: a fresh anonymous mapping at an address of the kernel's choice overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len as usize, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // Translated code is large and scattered, so it misses the host's TLB on small pages.
        // SAFETY: advice on our own mapping changes no contents.
        unsafe { libc::madvise(start, len as usize, libc::MADV_HUGEPAGE) };
        let origin = if placement == Placement::Low { 0 } else { start as usize };
        Ok(Self { origin, start: (start as usize - origin) as u32, len })
    }

    /// Makes it zeroed and unbacked again.
    pub fn release(&mut self) {
        // SAFETY: the range is our own mapping, and `&mut self` shows that nothing borrows from it.
        unsafe { libc::madvise(self.host_address(self.start) as *mut _, self.len as usize, libc::MADV_DONTNEED) };
    }

    pub fn host_address(&self, address: u32) -> usize {
        self.origin + address as usize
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
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.host_address(address) as *mut u8, bytes.len()) };
    }

    pub fn read<const N: usize>(&self, address: u32) -> [u8; N] {
        assert!(address >= self.start && address as usize + N <= self.end() as usize);
        // SAFETY: the range was just checked to lie in our mapping.
        unsafe { ptr::read(self.host_address(address) as *const [u8; N]) }
    }
}

impl Drop for NearMemory {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and its users are dropped with it.
        unsafe { libc::munmap(self.host_address(self.start) as *mut libc::c_void, self.len as usize) };
    }
}

/// Constants and variables for generated routines.
pub(crate) struct Variables {
    memory: NearMemory,
    next: u32,
}

impl Variables {
    pub fn new() -> io::Result<Self> {
        let memory = NearMemory::data(256 << 10, Placement::Low)?;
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
