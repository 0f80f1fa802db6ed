//! `mmap` and its relatives, and the events that tell the engine when code comes and goes.

use std::io;
use std::ops::Range;
use std::os::fd::RawFd;

use libc::{EEXIST, EFAULT, EINVAL, ENOMEM};

use super::Process;
use super::call::{Args, Outcome, Stop, host, require};
use super::loader::MAPPING_AREA;
use super::paths::host_path_of;
use crate::memory::{Backing, Region};
use crate::{Event, Memory, Protection};

const PAGE: u64 = Memory::PAGE;
/// Asks for memory in [`LOW_AREA`], on x86-64.
const MAP_32BIT: i32 = 0x40;
const LOW_AREA: Range<u64> = 1 << 30..2 << 30;
const X86_USER_SPACE: u64 = 1 << 47;

/// The pages that a call names. Fails with `errno` if they leave the address space.
fn pages(address: u64, length: u64, errno: i32) -> Outcome<Range<u64>> {
    require(address.is_multiple_of(PAGE), EINVAL)?;
    require(address <= Memory::SIZE && length <= Memory::SIZE - address, errno)?;
    Ok(address..address + length.next_multiple_of(PAGE))
}

fn is_code(region: &Region) -> bool {
    region.protection.allows(Protection::EXECUTE)
}

fn starts_like_elf(file: RawFd) -> bool {
    let mut magic = [0u8; 4];
    // SAFETY: `magic` has room for the bytes asked for.
    unsafe { libc::pread(file, magic.as_mut_ptr().cast(), magic.len(), 0) };
    magic == object::elf::ELFMAG
}

impl Process {
    fn code_within(&self, range: Range<u64>) -> Vec<Range<u64>> {
        self.memory.regions().within(range).filter(is_code).map(|region| region.range).collect()
    }

    fn announce_gone(&mut self, code: Vec<Range<u64>>) {
        self.events
            .extend(code.into_iter().flat_map(|range| [Event::CodeChanged(range.clone()), Event::Unmapped(range)]));
    }

    fn announce_image(&mut self, region: &Region) {
        if let Backing::File { path, offset, is_elf: true } = &region.backing
            && is_code(region)
        {
            self.events.push(Event::ImageMapped {
                path: path.to_path_buf(),
                range: region.range.clone(),
                file_offset: *offset,
            });
        }
    }

    pub(super) fn map_region(&mut self, region: Region, file: RawFd) -> io::Result<()> {
        let replaced = self.code_within(region.range.clone());
        self.memory.map(region.clone(), file)?;
        self.announce_gone(replaced);
        self.announce_image(&region);
        Ok(())
    }

    fn unmap_range(&mut self, range: Range<u64>) -> io::Result<()> {
        self.announce_gone(self.code_within(range.clone()));
        self.memory.unmap(range)
    }

    fn is_available(&self, range: &Range<u64>) -> bool {
        range.start >= MAPPING_AREA.start
            && range.end <= MAPPING_AREA.end
            && self.memory.regions().is_free(range.clone())
    }

    pub(super) fn find_room(&self, hint: u64, length: u64, area: Range<u64>) -> Outcome<Range<u64>> {
        if let Ok(range) = pages(hint - hint % PAGE, length, ENOMEM)
            && range.end <= area.end
            && self.is_available(&range)
        {
            return Ok(range);
        }
        let length = pages(0, length, ENOMEM)?.end;
        let start = self.memory.regions().highest_gap(area, length).ok_or(Stop::Fail(ENOMEM))?;
        Ok(start..start + length)
    }

    pub(super) fn mmap(&mut self, [address, length, protection, flags, descriptor, offset]: Args) -> Outcome {
        let has = |flag: i32| flags as i32 & flag != 0;
        require(length > 0 && offset % PAGE == 0 && has(libc::MAP_SHARED | libc::MAP_PRIVATE), EINVAL)?;
        let range = if has(libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) {
            pages(address, length, ENOMEM)
        } else {
            self.find_room(address, length, if self.is_x86() && has(MAP_32BIT) { LOW_AREA } else { MAPPING_AREA })
        };
        if range.is_err() && self.is_x86() && (Memory::SIZE..X86_USER_SPACE).contains(&address.saturating_add(length)) {
            self.warn_once(
                "an mmap failed because whyslow gives a program only the lowest 256 GiB of addresses; if the program \
                 has no fallback, have it reserve less"
                    .into(),
            );
        }
        let range = range?;
        require(range.start > 0, libc::EPERM)?;
        require(!has(libc::MAP_FIXED_NOREPLACE) || self.memory.regions().is_free(range.clone()), EEXIST)?;
        let (backing, file) = if has(libc::MAP_ANONYMOUS) {
            (Backing::Anonymous(""), -1)
        } else {
            let file = self.descriptors.raw(descriptor)?;
            (Backing::File { path: host_path_of(file)?.into(), offset, is_elf: starts_like_elf(file) }, file)
        };
        let protection = Protection::from_bits(protection);
        self.map_region(Region { range: range.clone(), protection, shared: has(libc::MAP_SHARED), backing }, file)?;
        // Stacks and reservations are used sparsely.
        if file < 0 && protection != Protection::NONE && !has(libc::MAP_STACK | libc::MAP_NORESERVE) {
            self.memory.prefer_huge_pages(range.clone());
        }
        Ok(range.start)
    }

    pub(super) fn munmap(&mut self, [address, length, ..]: Args) -> Outcome {
        require(length > 0, EINVAL)?;
        self.unmap_range(pages(address, length, EINVAL)?)?;
        Ok(0)
    }

    fn mapped_pages(&self, address: u64, length: u64) -> Outcome<Range<u64>> {
        let range = pages(address, length, ENOMEM)?;
        require(self.memory.regions().covers(range.clone()), ENOMEM).and(Ok(range))
    }

    pub(super) fn mprotect(&mut self, [address, length, bits, ..]: Args) -> Outcome {
        let mut range = self.mapped_pages(address, length)?;
        // The dynamic loader makes the whole stack executable this way.
        if bits as i32 & libc::PROT_GROWSDOWN != 0 {
            range.start = self.memory.regions().at(address).map_or(address, |region| region.range.start);
        }
        let protection = Protection::from_bits(bits);
        for before in self.memory.regions().within(range).collect::<Vec<_>>() {
            self.memory.protect(before.range.clone(), protection)?;
            let after = Region { protection, ..before.clone() };
            match (is_code(&before), is_code(&after)) {
                (true, false) => self.announce_gone(vec![before.range]),
                (false, true) => self.announce_image(&after),
                // `riscv_flush_icache` skips code that is no longer writable.
                (true, true) if before != after => self.events.push(Event::CodeChanged(before.range)),
                _ => {}
            }
        }
        Ok(0)
    }

    pub(super) fn mremap(&mut self, [address, old_length, new_length, flags, new_address, _]: Args) -> Outcome {
        let (may_move, fixed) = (flags as i32 & libc::MREMAP_MAYMOVE != 0, flags as i32 & libc::MREMAP_FIXED != 0);
        require(flags <= 3 && (may_move || !fixed) && old_length > 0 && new_length > 0, EINVAL)?;
        let (old, new_length) = (pages(address, old_length, EFAULT)?, pages(0, new_length, ENOMEM)?.end);
        let kept = address..old.end.min(address + new_length);
        let source = self.memory.regions().at(address).filter(|region| region.range.end >= kept.end);
        let source = source.ok_or(Stop::Fail(EFAULT))?.over(kept.clone());
        if kept.end < old.end {
            self.unmap_range(kept.end..old.end)?;
        }
        let growth = kept.end..address + new_length;
        let plain = !source.shared && matches!(source.backing, Backing::Anonymous(_));
        let target = if fixed {
            let target = pages(new_address, new_length, EINVAL)?;
            require(target.start > 0 && (target.end <= old.start || target.start >= old.end), EINVAL)?;
            self.unmap_range(target.clone())?;
            target
        } else if growth.is_empty() {
            return Ok(address);
        } else if plain && self.is_available(&growth) {
            self.memory.map(source.over(growth), -1)?;
            self.memory.prefer_huge_pages(address..address + new_length);
            return Ok(address);
        } else {
            require(may_move, ENOMEM)?;
            self.find_room(0, new_length, MAPPING_AREA)?
        };
        self.announce_gone(self.code_within(kept));
        self.memory.relocate(&source, target.clone())?;
        if plain {
            self.memory.prefer_huge_pages(target.clone());
        }
        self.announce_image(&Region { range: target.clone(), ..source });
        Ok(target.start)
    }

    /// Returns the old break on failure, as Linux does.
    pub(super) fn brk(&mut self, [wanted, ..]: Args) -> Outcome {
        let heap = self.image.heap.clone();
        if (heap.start..MAPPING_AREA.end).contains(&wanted) {
            let (old_end, new_end) = (heap.end.next_multiple_of(PAGE), wanted.next_multiple_of(PAGE));
            let backing = Backing::Anonymous("[heap]");
            let more = Region { range: old_end..new_end, protection: Protection::READ_WRITE, shared: false, backing };
            let moved = match new_end.cmp(&old_end) {
                std::cmp::Ordering::Less => self.unmap_range(new_end..old_end).is_ok(),
                std::cmp::Ordering::Equal => true,
                std::cmp::Ordering::Greater => self.is_available(&more.range) && self.memory.map(more, -1).is_ok(),
            };
            if moved {
                self.image.heap.end = wanted;
            }
        }
        Ok(self.image.heap.end)
    }

    pub(super) fn madvise(&mut self, [address, length, advice, ..]: Args) -> Outcome {
        let range = self.mapped_pages(address, length)?;
        let advice = match advice as i32 {
            // Freeing lazily would let the host decide what the guest reads next.
            libc::MADV_DONTNEED | libc::MADV_FREE => libc::MADV_DONTNEED,
            advice @ (libc::MADV_REMOVE | libc::MADV_WIPEONFORK | libc::MADV_KEEPONFORK) => advice,
            // The rest are hints.
            advice => return require((0..=libc::MADV_POPULATE_WRITE).contains(&advice), EINVAL).and(Ok(0)),
        };
        let (start, length) = self.memory.span(&range)?;
        self.events.extend(self.code_within(range).into_iter().map(Event::CodeChanged));
        // SAFETY: the range is guest memory, to which Rust holds no references.
        host(unsafe { libc::madvise(start, length, advice) })
    }

    pub(super) fn msync(&mut self, [address, length, flags, ..]: Args) -> Outcome {
        let (start, length) = self.memory.span(&self.mapped_pages(address, length)?)?;
        // SAFETY: the range is guest memory.
        host(unsafe { libc::msync(start, length, flags as i32) })
    }

    /// Every mapped page counts as resident, because the truth would not repeat.
    pub(super) fn mincore(&mut self, [address, length, result, ..]: Args) -> Outcome {
        let range = self.mapped_pages(address, length)?;
        self.memory.put_array(result, &vec![1u8; ((range.end - range.start) / PAGE) as usize]).and(Ok(0))
    }
}
