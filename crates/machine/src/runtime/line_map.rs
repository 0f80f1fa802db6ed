//! One byte of state per line of the guest's address space, so that no lookup compares tags.

use std::io;

use super::mapping::Mapping;

/// Addresses from here on are never mapped, and accesses to them are not modelled.
pub const SPACE: u64 = 1 << 38;
pub const PAGE_SHIFT: u32 = 12;
/// Zero bytes before and after the map, for translated code that probes an address just outside the space.
const SLACK: usize = 1 << 16;
/// The part of a data map that covers a program's static data and heap, which it probes at random.
const DENSE_BYTES: usize = 32 << 20;
const LOW_START: usize = (1 << 31) - (64 << 20);
/// The size of a host process's address space.
const HOST_SPACE: usize = 1 << 47;

/// The page is in the TLB and was used since the clock hand last passed it.
pub const REFERENCED: u8 = 0x80;
/// The line is in the cache, and using it again would not change what gets replaced.
pub const SETTLED: u8 = 0x40;
pub const DIRTY: u8 = 0x20;
pub const CACHED: u8 = 0x10;
/// The page is in the TLB.
pub const TRANSLATED: u8 = 0x08;

/// A line within the space, or [`LineMap::nowhere`]. It is only used with maps of the line size that made it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Line(usize);

impl Line {
    #[inline(always)]
    pub fn number(self) -> usize {
        self.0
    }
}

/// Where a map lies, which matters only to translated code.
#[derive(Clone, Copy)]
pub enum Placement {
    Anywhere,
    /// If the place is free, the bytes of the lowest addresses are within reach of a 32-bit displacement.
    Low,
    /// The probe of a wild address faults, so that the address needs no check of its own.
    Moated,
}

/// The host commits memory only for the parts that are written.
pub struct LineMap {
    first: *mut u8,
    line_shift: u32,
    _mapping: Mapping,
}

impl LineMap {
    pub fn new(line_shift: u32, placement: Placement) -> io::Result<Self> {
        let length = (SPACE >> line_shift) as usize + 2 * SLACK;
        let mapping = match placement {
            Placement::Low if cfg!(target_arch = "x86_64") => Mapping::near(LOW_START, length)?,
            Placement::Moated if cfg!(target_arch = "x86_64") => Mapping::moated(length, HOST_SPACE >> line_shift)?,
            _ => Mapping::new(length)?,
        };
        if let Placement::Moated = placement {
            mapping.prefer_huge_pages(DENSE_BYTES);
        }
        Ok(Self { first: mapping.start().wrapping_add(SLACK), line_shift, _mapping: mapping })
    }

    pub fn as_ptr(&self) -> *const u8 {
        self.first
    }

    #[inline(always)]
    pub fn line(&self, address: u64) -> Option<Line> {
        (address < SPACE).then_some(Line((address >> self.line_shift) as usize))
    }

    /// What empty ways and TLB entries hold: the first line of the slack. Its bits are only ever cleared.
    pub fn nowhere(&self) -> Line {
        Line((SPACE >> self.line_shift) as usize)
    }

    #[inline(always)]
    pub fn get(&self, line: Line) -> u8 {
        // SAFETY: every `Line` lies within the mapping.
        unsafe { *self.first.add(line.0) }
    }

    /// Keeps the bits in `keep`, sets those in `set`, and returns the byte as it was.
    #[inline(always)]
    pub fn update(&mut self, line: Line, keep: u8, set: u8) -> u8 {
        let old = self.get(line);
        // SAFETY: every `Line` lies within the mapping.
        unsafe { *self.first.add(line.0) = old & keep | set };
        old
    }

    /// [`LineMap::update`] for every line in the page of `line`.
    #[inline(always)]
    pub fn update_page(&mut self, line: Line, keep: u8, set: u8) {
        // A constant length becomes a few vector instructions.
        match 1 << (PAGE_SHIFT - self.line_shift) {
            64 => self.update_run(line, 64, keep, set),
            lines => self.update_run(line, lines, keep, set),
        }
    }

    #[inline(always)]
    fn update_run(&mut self, line: Line, lines: usize, keep: u8, set: u8) {
        // SAFETY: the mapping holds the whole page of every `Line`, and `&mut self` excludes other references to it.
        let bytes = unsafe { std::slice::from_raw_parts_mut(self.first.add(line.0 & !(lines - 1)), lines) };
        for byte in bytes {
            *byte = *byte & keep | set;
        }
    }
}
