//! The guest's address space, laid out flat inside one host reservation.

mod regions;
mod shared;

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::os::fd::RawFd;
use std::ptr::{copy_nonoverlapping, null_mut};

pub(crate) use regions::{Backing, Region, Regions};
pub use shared::SharedRam;

const PAGE: u64 = Memory::PAGE;
/// Covers any offset from a valid base, and the addresses just outside that a probe of the memory model lets pass.
const GUARD: usize = 32 << 20;
const HUGE_PAGE: usize = 2 << 20;
/// Larger mappings tend to be sparse, where huge pages would waste memory.
const HUGE_PAGE_LIMIT: u64 = 2 << 30;
const RESERVATION: usize = Memory::SIZE as usize + 2 * GUARD + HUGE_PAGE;
const RESERVED: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
const CACHED_PAGES: usize = 1024;

/// What the guest may do with a page. The bits are those of `mmap`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Protection(u8);

impl Protection {
    /// No access.
    pub const NONE: Self = Self(0);
    /// Loads.
    pub const READ: Self = Self(1);
    /// Stores.
    pub const WRITE: Self = Self(2);
    /// Instruction fetches.
    pub const EXECUTE: Self = Self(4);
    /// Ordinary data.
    pub const READ_WRITE: Self = Self(3);
    /// Ordinary code.
    pub const READ_EXECUTE: Self = Self(5);
    /// Any access.
    pub const ALL: Self = Self(7);

    /// From `PROT_*` bits. Writable or executable implies readable.
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(bits as u8 & 7).effective()
    }

    /// Whether every access in `access` is allowed.
    pub fn allows(self, access: Self) -> bool {
        self.0 & access.0 == access.0
    }

    fn effective(self) -> Self {
        if self == Self::NONE { self } else { self | Self::READ }
    }

    fn on_host(self) -> i32 {
        i32::from(self.effective().0 & Self::READ_WRITE.0)
    }
}

impl std::ops::BitOr for Protection {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Guest memory. Guest address `a` lives at `base() + a`.
///
/// The host's protection mirrors the guest's, and 64 KiB on either side are inaccessible, so translated code may
/// access any address below [`Memory::SIZE`] directly if it catches SIGSEGV and SIGBUS. The methods here check first.
pub struct Memory {
    reservation: *mut u8,
    base: *mut u8,
    /// Nothing can be mapped below this.
    lowest: u64,
    regions: Regions,
    /// Direct-mapped cache of checked pages: the page's address, plus its protection in the low bits.
    checked: Box<[Cell<u64>; CACHED_PAGES]>,
}

// SAFETY: `Memory` owns the reservation that its pointers refer to.
unsafe impl Send for Memory {}

impl Memory {
    /// The size of the address space: the user half of Sv39.
    pub const SIZE: u64 = 1 << 38;
    /// The size of a page.
    pub const PAGE: u64 = 4096;

    /// Reserves an empty address space.
    pub fn new() -> io::Result<Self> {
        let reservation = reserve(null_mut(), RESERVATION, 0)?;
        let base = reservation.map_addr(|address| (address + GUARD).next_multiple_of(HUGE_PAGE));
        Ok(Self::within(reservation, base, 0))
    }

    /// Reserves the bottom of the host's address space, so that guest and host addresses are the same.
    pub fn identity() -> io::Result<Self> {
        /// The usual `vm.mmap_min_addr`.
        const LOWEST: usize = 0x1_0000;
        let reservation = reserve(std::ptr::without_provenance_mut(LOWEST), RESERVATION, libc::MAP_FIXED_NOREPLACE)?;
        Ok(Self::within(reservation, reservation.wrapping_sub(LOWEST), LOWEST as u64))
    }

    fn within(reservation: *mut u8, base: *mut u8, lowest: u64) -> Self {
        let checked = Box::new([const { Cell::new(0) }; CACHED_PAGES]);
        Self { reservation, base, lowest, regions: Regions::default(), checked }
    }

    /// The host address of guest address 0.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    /// Maps zeroes over every page that the `length` bytes at `address` touch.
    pub fn map_anonymous(&mut self, address: u64, length: u64, protection: Protection) -> io::Result<()> {
        let end = address.checked_add(length).and_then(|end| end.checked_next_multiple_of(PAGE));
        let range = address & !(PAGE - 1)..end.unwrap_or(u64::MAX);
        self.map(Region { range: range.clone(), protection, shared: false, backing: Backing::Anonymous("") }, -1)?;
        self.prefer_huge_pages(range);
        Ok(())
    }

    /// Reads 1, 2, 4 or 8 bytes, zero-extended.
    #[inline]
    pub fn load(&self, address: u64, bytes: u8) -> Option<u64> {
        let host = self.host(address, bytes.into(), Protection::READ)?;
        // SAFETY: `host` checked that these bytes are readable.
        unsafe {
            match bytes {
                1 => Some(host.read().into()),
                2 => Some(host.cast::<u16>().read_unaligned().into()),
                4 => Some(host.cast::<u32>().read_unaligned().into()),
                8 => Some(host.cast::<u64>().read_unaligned()),
                _ => None,
            }
        }
    }

    /// Writes the low 1, 2, 4 or 8 bytes of `value`.
    #[inline]
    pub fn store(&mut self, address: u64, bytes: u8, value: u64) -> Option<()> {
        let host = self.host(address, bytes.into(), Protection::WRITE)?;
        // SAFETY: `host` checked that these bytes are writable.
        unsafe {
            match bytes {
                1 => host.write(value as u8),
                2 => host.cast::<u16>().write_unaligned(value as u16),
                4 => host.cast::<u32>().write_unaligned(value as u32),
                8 => host.cast::<u64>().write_unaligned(value),
                _ => return None,
            }
        }
        Some(())
    }

    /// Reads two bytes of executable memory.
    #[inline]
    pub fn fetch(&self, address: u64) -> Option<u16> {
        let host = self.host(address, 2, Protection::EXECUTE)?;
        // SAFETY: executable pages are readable on the host.
        Some(unsafe { host.cast::<u16>().read_unaligned() })
    }

    /// The executable bytes from `address` to the end of their region or file, and whether they can change without an
    /// event.
    pub fn code(&self, address: u64) -> Option<(&[u8], bool)> {
        let start = self.host(address, 1, Protection::EXECUTE)?;
        let region = self.regions.at(address)?;
        let is_backed = |page| self.host(page * PAGE, 1, Protection::EXECUTE).is_some();
        let (mut backed, mut end) = (address / PAGE, region.range.end / PAGE);
        // Nearly always the last page is backed, and the search ends at once.
        let mut probe = end - 1;
        while backed + 1 < end {
            (backed, end) = if is_backed(probe) { (probe, end) } else { (backed, probe) };
            probe = backed.midpoint(end);
        }
        // SAFETY: these pages are readable, and changing the mappings or running the guest needs `&mut self`.
        let bytes = unsafe { std::slice::from_raw_parts(start, (end * PAGE - address) as usize) };
        Some((bytes, region.shared || region.protection.allows(Protection::WRITE)))
    }

    /// Fills `buffer`, or leaves it alone if any byte is unreadable.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let host = self.host(address, buffer.len() as u64, Protection::READ)?;
        // SAFETY: `host` checked the source, and no Rust reference points into guest memory.
        unsafe { copy_nonoverlapping(host, buffer.as_mut_ptr(), buffer.len()) };
        Some(())
    }

    /// Writes all of `bytes`, or nothing if any is unwritable.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        let host = self.host(address, bytes.len() as u64, Protection::WRITE)?;
        // SAFETY: `host` checked the destination, and no Rust reference points into guest memory.
        unsafe { copy_nonoverlapping(bytes.as_ptr(), host, bytes.len()) };
        Some(())
    }

    /// The host address of `length` guest bytes, if all of them allow `access`.
    #[inline]
    pub fn host(&self, address: u64, length: u64, access: Protection) -> Option<*mut u8> {
        let (page, wanted) = (address & !(PAGE - 1), u64::from(access.effective().0));
        let hit = self.slot(page).get() & (!(PAGE - 1) | wanted) == page | wanted && length <= PAGE - address % PAGE;
        (hit || self.check(address, length, access)).then(|| self.base.wrapping_add(address as usize))
    }

    #[inline]
    fn slot(&self, page: u64) -> &Cell<u64> {
        &self.checked[(page / PAGE) as usize % CACHED_PAGES]
    }

    #[cold]
    fn check(&self, address: u64, length: u64, access: Protection) -> bool {
        let Some(end) = address.checked_add(length) else { return false };
        let check_page = |page| {
            let Some(region) = self.regions.at(page) else { return false };
            let surely_backed = !region.shared && matches!(region.backing, Backing::Anonymous(_));
            let allowed = region.protection.allows(access) && (surely_backed || self.is_backed(page));
            if allowed {
                self.slot(page).set(page | u64::from(region.protection.0));
            }
            allowed
        };
        length == 0 || (address & !(PAGE - 1)..end).step_by(PAGE as usize).all(check_page)
    }

    /// False for a page past the end of its file, which would raise SIGBUS.
    fn is_backed(&self, page: u64) -> bool {
        // SAFETY: the kernel reads the set, or gives EFAULT, before it rejects the invalid `how` of -1.
        unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1, self.base.wrapping_add(page as usize), 0usize, 8) };
        io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
    }

    /// Checks pages afresh from now on. Needed after a mapped file may have shrunk.
    pub(crate) fn forget_checks(&mut self) {
        self.checked.fill(Cell::new(0));
    }

    /// The stack that a thread has if it starts with `sp`: the mapping beneath, and the rest of that page.
    pub fn stack_below(&self, sp: u64) -> Option<Range<u64>> {
        Some(self.regions.at(sp.checked_sub(1)?)?.range.start..sp.next_multiple_of(PAGE))
    }

    pub(crate) fn regions(&self) -> &Regions {
        &self.regions
    }

    /// The host's address and length for `range`, which need not be mapped but lies inside the reservation.
    pub(crate) fn span(&self, range: &Range<u64>) -> io::Result<(*mut libc::c_void, usize)> {
        if range.start > range.end || range.end > Self::SIZE {
            return Err(io::Error::from_raw_os_error(libc::ENOMEM));
        }
        Ok((self.base.wrapping_add(range.start as usize).cast(), (range.end - range.start) as usize))
    }

    /// Maps `region` over whatever was there. `file` is used if the backing is a file.
    pub(crate) fn map(&mut self, mut region: Region, file: RawFd) -> io::Result<()> {
        let (host, length) = self.span(&region.range)?;
        if region.range.start < self.lowest {
            return Err(io::Error::from_raw_os_error(libc::EPERM));
        }
        region.protection = region.protection.effective();
        let sharing = if region.shared { libc::MAP_SHARED } else { libc::MAP_PRIVATE };
        let (kind, file, offset) = match region.backing {
            Backing::Anonymous(_) => (libc::MAP_ANONYMOUS, -1, 0),
            Backing::File { offset, .. } => (0, file, offset as libc::off_t),
        };
        let flags = libc::MAP_FIXED | libc::MAP_NORESERVE | sharing | kind;
        // SAFETY: `span` keeps the range inside the reservation.
        let result = mapped(unsafe { libc::mmap(host, length, region.protection.on_host(), flags, file, offset) });
        if let Err(error) = result {
            // Some failures come after the kernel has dropped the old pages, and a hole must not stay.
            // SAFETY: as above; MS_ASYNC only reports whether the range is mapped.
            if unsafe { libc::msync(host, length, libc::MS_ASYNC) } != 0 {
                self.unmap(region.range)?;
            }
            return Err(error);
        }
        self.regions.insert(region);
        self.forget_checks();
        Ok(())
    }

    /// Maps a System V segment, which is as long as `region`, into free pages.
    pub(crate) fn attach(&mut self, region: Region, segment: i32) -> io::Result<()> {
        let (host, _) = self.span(&region.range)?;
        let access = if region.protection.allows(Protection::WRITE) { 0 } else { libc::SHM_RDONLY };
        // SAFETY: `span` keeps the range inside the reservation.
        mapped(unsafe { libc::shmat(segment, host, libc::SHM_REMAP | access) })?;
        self.regions.insert(region);
        Ok(())
    }

    /// Saves host TLB misses and page faults on a large anonymous mapping.
    pub(crate) fn prefer_huge_pages(&mut self, range: Range<u64>) {
        if let Ok((host, length)) = self.span(&range)
            && (HUGE_PAGE..=HUGE_PAGE_LIMIT as usize).contains(&length)
        {
            // SAFETY: this advice changes no contents.
            unsafe { libc::madvise(host, length, libc::MADV_HUGEPAGE) };
        }
    }

    pub(crate) fn unmap(&mut self, range: Range<u64>) -> io::Result<()> {
        let range = range.start.max(self.lowest)..range.end;
        if range.is_empty() {
            return Ok(());
        }
        let (host, length) = self.span(&range)?;
        // SAFETY: `span` keeps the range inside the reservation.
        mapped(unsafe { libc::mmap(host, length, libc::PROT_NONE, RESERVED | libc::MAP_FIXED, -1, 0) })?;
        self.regions.remove(range);
        self.forget_checks();
        Ok(())
    }

    /// Changes the protection of the mapped parts of `range`.
    pub(crate) fn protect(&mut self, range: Range<u64>, protection: Protection) -> io::Result<()> {
        self.forget_checks();
        for part in self.regions.within(range).collect::<Vec<_>>() {
            let (host, length) = self.span(&part.range)?;
            // SAFETY: `span` keeps the range inside the reservation.
            if unsafe { libc::mprotect(host, length, protection.on_host()) } != 0 {
                return Err(io::Error::last_os_error());
            }
            self.regions.insert(Region { protection: protection.effective(), ..part });
        }
        Ok(())
    }

    /// Moves the pages of `from`, part of one region, to `to`, which is at least as long and does not overlap it.
    pub(crate) fn relocate(&mut self, from: &Region, to: Range<u64>) -> io::Result<()> {
        let ((source, old_length), (target, new_length)) = (self.span(&from.range)?, self.span(&to)?);
        let moved = Region { range: to, ..from.clone() };
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: both ranges are inside the reservation, and the holes that this leaves are filled below.
        if let Err(error) = mapped(unsafe { libc::mremap(source, old_length, new_length, flags, target) }) {
            self.unmap(moved.range.clone())?;
            // The host moves one of its own mappings at a time, and may hold a merged region as several.
            if from.shared || !matches!(from.backing, Backing::Anonymous(_)) {
                return Err(error);
            }
            self.protect(from.range.clone(), Protection::READ)?;
            self.map(Region { protection: Protection::READ_WRITE, ..moved.clone() }, -1)?;
            // SAFETY: the source is now readable, the target writable, and they are disjoint.
            unsafe { copy_nonoverlapping(source.cast::<u8>(), target.cast(), old_length) };
            self.protect(moved.range.clone(), moved.protection)?;
        }
        self.regions.insert(moved);
        self.unmap(from.range.clone())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made by `reserve`.
        unsafe { libc::munmap(self.reservation.cast(), RESERVATION) };
    }
}

/// `address` is null, or `flags` hold `MAP_FIXED_NOREPLACE`.
fn reserve(address: *mut libc::c_void, length: usize, flags: i32) -> io::Result<*mut u8> {
    // SAFETY: `sysconf` has no preconditions.
    if unsafe { libc::sysconf(libc::_SC_PAGESIZE) } != PAGE as libc::c_long {
        return Err(io::Error::other("the host's pages are not 4 KiB; use a kernel built with 4 KiB pages"));
    }
    // SAFETY: without `MAP_FIXED` nothing is replaced.
    mapped(unsafe { libc::mmap(address, length, libc::PROT_NONE, RESERVED | flags, -1, 0) })
        .map_err(|error| io::Error::other(format!("cannot reserve 256 GiB of address space ({error})")))
}

fn mapped(result: *mut libc::c_void) -> io::Result<*mut u8> {
    if result == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(result.cast()) }
}

#[cfg(test)]
mod tests;
