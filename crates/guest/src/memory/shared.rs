//! RAM that appears in several address spaces.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::sync::Arc;

use super::{Backing, Memory, PAGE, Protection, Region, mapped};

/// Zeroed bytes. A clone is the same bytes.
#[derive(Clone, Debug)]
pub struct SharedRam {
    file: Arc<File>,
    size: u64,
}

impl SharedRam {
    /// The size is rounded up to whole pages. The host commits only those that are used.
    pub fn new(size: u64) -> io::Result<Self> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"whyslow-ram".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let file = unsafe { File::from_raw_fd(descriptor) };
        let size = size.next_multiple_of(PAGE);
        file.set_len(size)?;
        Ok(Self { file: Arc::new(file), size })
    }

    pub fn size(&self) -> u64 {
        self.size
    }
}

/// For mapping it elsewhere.
impl AsFd for SharedRam {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Memory {
    /// Maps `ram` over whatever was at `address`, which starts a page.
    pub(crate) fn map_shared(&mut self, address: u64, ram: &SharedRam) -> io::Result<()> {
        let range = address..address.saturating_add(ram.size);
        let (host, length) = self.span(&range)?;
        let (protection, flags) = (Protection::ALL, libc::MAP_FIXED | libc::MAP_SHARED);
        // SAFETY: `span` keeps the range inside the reservation.
        mapped(unsafe { libc::mmap(host, length, protection.on_host(), flags, ram.file.as_raw_fd(), 0) })?;
        // Nothing can shorten the file, so its pages need no more checking than private ones.
        self.regions.insert(Region { range, protection, shared: false, backing: Backing::Anonymous("") });
        self.forget_checks();
        Ok(())
    }
}
