//! The device's allocations.
//!
//! They lie in one reservation at a fixed address, so that pointers, and all that depends on their bits, repeat from
//! run to run.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Error;

const ARENA_ADDRESS: u64 = 0x2000_0000_0000;
const ALIGNMENT: u64 = 256;
/// Unused bytes behind each allocation, so that a small overrun does not land in the next.
const GAP: u64 = 4096;
/// A multiple of every host's page size.
const PAGE: u64 = 1 << 16;

/// Hands out parts of a range of addresses, lowest first.
#[derive(Default)]
pub(crate) struct Ranges {
    free: BTreeMap<u64, u64>,
    taken: BTreeMap<u64, u64>,
}

impl Ranges {
    pub fn new(whole: Range<u64>) -> Self {
        Self { free: [(whole.start, whole.end)].into(), taken: BTreeMap::new() }
    }

    pub fn take(&mut self, bytes: u64) -> Option<u64> {
        let (&start, &end) = self.free.iter().find(|(start, end)| *end - *start >= bytes)?;
        self.free.remove(&start);
        if start + bytes < end {
            self.free.insert(start + bytes, end);
        }
        self.taken.insert(start, start + bytes);
        Some(start)
    }

    pub fn give_back(&mut self, start: u64) -> Option<Range<u64>> {
        let end = self.taken.remove(&start)?;
        let before = self.free.range(..start).next_back().filter(|(_, before_end)| **before_end == start);
        let merged_start = before.map_or(start, |(before_start, _)| *before_start);
        let merged_end = self.free.remove(&end).unwrap_or(end);
        self.free.insert(merged_start, merged_end);
        Some(start..end)
    }
}

#[derive(Default)]
pub(crate) struct Memory {
    /// Empty until the first allocation.
    arena: Range<u64>,
    ranges: Ranges,
    /// The end of each allocation or registered range, by its start.
    regions: BTreeMap<u64, u64>,
}

impl Memory {
    /// Reserves as much as the host has memory.
    fn reserve(&mut self) -> Option<()> {
        // SAFETY: queries, and a new mapping that replaces nothing.
        let (start, bytes) = unsafe {
            let bytes = libc::sysconf(libc::_SC_PHYS_PAGES) as usize * libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            (libc::mmap(ARENA_ADDRESS as *mut _, bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0), bytes)
        };
        (start != libc::MAP_FAILED).then(|| {
            self.arena = start as u64..start as u64 + bytes as u64;
            self.ranges = Ranges::new(self.arena.start + GAP..self.arena.end);
        })
    }

    pub fn allocate(&mut self, bytes: u64) -> Result<u64, Error> {
        if self.arena.is_empty() {
            self.reserve().ok_or(Error::OutOfMemory(bytes))?;
        }
        let padded = bytes.saturating_add(GAP).checked_next_multiple_of(ALIGNMENT);
        let start = padded.and_then(|padded| self.ranges.take(padded)).ok_or(Error::OutOfMemory(bytes))?;
        self.regions.insert(start, start + bytes);
        Ok(start)
    }

    /// # Safety
    /// The bytes must stay readable and writable until they are freed.
    pub unsafe fn register(&mut self, address: u64, bytes: u64) -> Result<(), Error> {
        let end = address.checked_add(bytes).ok_or(Error::OutOfMemory(bytes))?;
        let meets_region = self.regions.range(..end).next_back().is_some_and(|(_, &other_end)| other_end > address);
        if meets_region || (address < self.arena.end && end > self.arena.start) {
            return Err(Error::AlreadyDeviceMemory { address, bytes });
        }
        self.regions.insert(address, end);
        Ok(())
    }

    pub fn free(&mut self, address: u64) -> Result<(), Error> {
        self.regions.remove(&address).ok_or(Error::NotAnAllocation(address))?;
        let Some(Range { start, end }) = self.ranges.give_back(address) else { return Ok(()) };
        let first_page = start.next_multiple_of(PAGE).min(end);
        let last_page = (end / PAGE * PAGE).max(first_page);
        // SAFETY: the range is part of the arena, and no longer in use. All three calls leave zeros.
        unsafe {
            std::ptr::write_bytes(start as *mut u8, 0, (first_page - start) as usize);
            libc::madvise(first_page as *mut _, (last_page - first_page) as usize, libc::MADV_DONTNEED);
            std::ptr::write_bytes(last_page as *mut u8, 0, (end - last_page) as usize);
        }
        Ok(())
    }

    pub fn region(&self, address: u64) -> Option<Range<u64>> {
        self.region_before(address).filter(|region| address < region.end || address == region.start)
    }

    fn region_before(&self, address: u64) -> Option<Range<u64>> {
        self.regions.range(..=address).next_back().map(|(&start, &end)| start..end)
    }

    /// Where an address lies in relation to the allocation that was probably meant.
    pub fn describe(&self, address: u64) -> String {
        let before = self.region_before(address).map(|region| (address.saturating_sub(region.end), region));
        let after = self.regions.range(address..).next().map(|(&start, &end)| (start - address, start..end));
        match before.into_iter().chain(after).min_by_key(|(distance, _)| *distance) {
            Some((distance, Range { start, end })) if distance < 1 << 20 => {
                format!("offset {} of an allocation of {} bytes", address.wrapping_sub(start) as i64, end - start)
            }
            _ => "near no allocation of the device; is it a null, freed or host pointer?".into(),
        }
    }

    pub fn bytes(&mut self, address: u64, bytes: u64) -> Result<&mut [u8], Error> {
        match self.region_before(address) {
            _ if bytes == 0 => Ok(&mut []),
            Some(region) if region.end.saturating_sub(address) >= bytes => {
                // SAFETY: the bytes lie in a region, which cannot be freed while `self` is borrowed.
                Ok(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, bytes as usize) })
            }
            _ => Err(Error::NotDeviceMemory { address, bytes }),
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if !self.arena.is_empty() {
            // SAFETY: the mapping is this value's own.
            unsafe { libc::munmap(self.arena.start as *mut _, (self.arena.end - self.arena.start) as usize) };
        }
    }
}
