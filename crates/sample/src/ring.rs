//! The buffer in which the kernel leaves one CPU's records.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use crate::procfs;

pub struct Ring {
    /// A page of control words, then the data.
    memory: MmapRaw,
    data_bytes: usize,
    /// For a record that wraps around.
    joined: Vec<u8>,
}

impl Ring {
    /// `data_bytes` is a power of two.
    pub fn map(event: &File, data_bytes: usize) -> io::Result<Self> {
        let memory = MmapOptions::new().len(procfs::page_bytes() + data_bytes).map_raw(event)?;
        Ok(Self { memory, data_bytes, joined: Vec::new() })
    }

    /// Gives each new record to `take`, and its room back to the kernel. Tells whether it was full.
    pub fn drain(&mut self, mut take: impl FnMut(&[u8])) -> bool {
        let control = self.memory.as_mut_ptr();
        // SAFETY: both words are aligned and inside the mapping, and the kernel too accesses them atomically.
        let [head, tail] = [offset_of!(perf_event_mmap_page, data_head), offset_of!(perf_event_mmap_page, data_tail)]
            .map(|offset| unsafe { AtomicU64::from_ptr(control.add(offset).cast()) });
        let data_offset = self.memory.len() - self.data_bytes;
        // SAFETY: callers ask only for bytes between the tail and the head, which the kernel leaves alone.
        let data = |start, length| unsafe { std::slice::from_raw_parts(control.add(data_offset + start), length) };
        let (end, mut position) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
        let (room, mut largest) = (self.data_bytes.saturating_sub((end - position) as usize), 0);
        while position < end {
            // Records are aligned to their header's size, so a header never wraps.
            let start = position as usize & (self.data_bytes - 1);
            let header = data(start, 8);
            let size = usize::from(u16::from_ne_bytes([header[6], header[7]])).max(8);
            let before_end = size.min(self.data_bytes - start);
            if before_end == size {
                take(data(start, size));
            } else {
                data(start, before_end).clone_into(&mut self.joined);
                self.joined.extend(data(0, size - before_end));
                take(&self.joined);
            }
            largest = largest.max(size);
            position += size as u64;
            tail.store(position, Ordering::Release);
        }
        room <= largest
    }
}
