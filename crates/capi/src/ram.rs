//! RAM that the caller sees as plain bytes.

use std::io;
use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use memmap2::{MmapOptions, MmapRaw};
use whyslow_guest::{Memory, SharedRam};

pub struct Ram {
    pub shared: SharedRam,
    /// The caller's mapping. Cores have their own.
    pub bytes: MmapRaw,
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
        let bytes = MmapOptions::new().len(size as usize).map_raw(&shared.as_fd())?;
        Ok(Self { shared, bytes })
    }
}
