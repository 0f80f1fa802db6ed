//! The extents of functions, from the table that C++ exceptions unwind with. Stripping leaves it in place.

use std::ops::Range;

use addr2line::gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, EhFrame, EhFrameHdr, LittleEndian, UnwindSection,
};
use object::read::elf::ProgramHeader;
use object::{File, Object, ObjectSection, ObjectSegment};

/// Sorted by start.
pub(crate) fn ranges(file: &File) -> Vec<Range<u64>> {
    let in_section = || file.section_by_name(".eh_frame").and_then(|it| Some((it.address(), it.data().ok()?)));
    let Some((address, bytes)) = in_section().or_else(|| in_segment(file)) else { return Vec::new() };
    let mut eh_frame = EhFrame::new(bytes, LittleEndian);
    eh_frame.set_address_size(if file.is_64() { 8 } else { 4 });
    let bases = BaseAddresses::default().set_eh_frame(address);
    let mut entries = eh_frame.entries(&bases);
    let mut ranges = Vec::new();
    // Nearly all descriptions share their common part with the one before.
    let mut latest: Option<CommonInformationEntry<_>> = None;
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let parsed = partial.parse(|section, bases, offset| match &latest {
            Some(common) if common.offset() == offset.0 => Ok(common.clone()),
            _ => Ok(latest.insert(section.cie_from_offset(bases, offset)?).clone()),
        });
        ranges.extend(parsed.map(|description| description.initial_address()..description.end_address()));
    }
    ranges.sort_by_key(|range| range.start);
    ranges
}

/// The start of the function around `address`, by the table's own index.
pub(crate) fn start_of(file: &File, address: u64) -> Option<u64> {
    let (index, table) = (file.section_by_name(".eh_frame_hdr")?, file.section_by_name(".eh_frame")?);
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.address()).set_eh_frame(table.address());
    let index = EhFrameHdr::new(index.data().ok()?, LittleEndian).parse(&bases, 8).ok()?;
    let table = EhFrame::new(table.data().ok()?, LittleEndian);
    Some(index.table()?.fde_for_address(&table, &bases, address, EhFrame::cie_from_offset).ok()?.initial_address())
}

/// Finds the table as the unwinder does, in a file that has lost its section headers.
fn in_segment<'data>(file: &File<'data>) -> Option<(u64, &'data [u8])> {
    let File::Elf64(elf) = file else { return None };
    let endian = elf.endian();
    let index = elf.elf_program_headers().iter().find(|it| it.p_type(endian) == object::elf::PT_GNU_EH_FRAME)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.p_vaddr(endian));
    let header = EhFrameHdr::new(index.data(endian, elf.data()).ok()?, LittleEndian).parse(&bases, 8).ok()?;
    let address = header.eh_frame_ptr().direct().ok()?;
    let rest = file.segments().find_map(|it| it.data().ok()?.get(address.checked_sub(it.address())? as usize..))?;
    Some((address, rest))
}
