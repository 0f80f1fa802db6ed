//! What the plugin inside QEMU tells whyslow, and the shared memory that carries it.
//!
//! Each virtual CPU has a [`Ring`] of [`Record`]s: one for each block that it enters, and one for each access to
//! memory. Another ring has the [`Translation`] behind each block's number. Nothing is buffered on QEMU's side, so all
//! that ran can be read even after QEMU was killed.

mod record;
mod ring;
mod translation;

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::sync::atomic::AtomicU64;

use memmap2::MmapRaw;

pub use record::{Record, StackUse};
pub use ring::Ring;
pub use translation::Translation;

pub const MAX_CPUS: usize = 256;
pub const PAGE_BYTES: u64 = 4096;
/// The plugin and the program must come from one build.
pub const PROTOCOL: &str = concat!(env!("CARGO_PKG_VERSION"), "-1");

/// The host commits memory only for the rings in use.
#[repr(C)]
pub struct Shared {
    pub cpus: [Ring; MAX_CPUS],
    pub translations: Ring,
    /// The next [`Record::ticket`].
    pub tickets: AtomicU64,
    /// How many CPUs the machine can have. The plugin sets it once it is installed.
    pub cpu_count: AtomicU64,
    /// Set if the plugin has found itself in the wrong QEMU and said so.
    pub refused: AtomicU64,
}

impl Shared {
    /// Makes the file that holds one. Child processes inherit it.
    pub fn create() -> io::Result<File> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"whyslow-qemu".as_ptr(), 0) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: nothing else owns the new descriptor.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_len(size_of::<Self>() as u64)?;
        Ok(file)
    }

    /// Maps a file from [`Shared::create`] for the rest of the process's life.
    pub fn map(file: &File) -> io::Result<&'static Self> {
        if file.metadata()?.len() != size_of::<Self>() as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mapping = ManuallyDrop::new(MmapRaw::map_raw(file)?);
        // SAFETY: the mapping is large enough and is never removed, and any bits are valid for atomics.
        Ok(unsafe { &*mapping.as_ptr().cast() })
    }
}
