//! Builds a board's RAM and puts a program in it.

use std::path::Path;

use whyslow_isa::Xlen;

use super::Layout;
use crate::elf::Elf;
use crate::{Event, LoadError, Memory, Protection};

/// Segments go to their physical addresses, as a flash programmer would put them. Start-up code copies data from there.
pub(super) fn load(path: &Path, elf: &Elf, layout: &Layout, events: &mut Vec<Event>) -> Result<Memory, LoadError> {
    let mut memory = map_ram(layout, elf.isa.xlen())?;
    let require_ram = |memory: &Memory, start: u64, length: u64| {
        memory.host(start, length, Protection::WRITE).map(drop).ok_or_else(|| LoadError::OutsideRam {
            path: path.into(),
            segment: start..start.saturating_add(length),
            ram: describe_ram(layout),
        })
    };
    for segment in &elf.segments {
        // Linkers map the ELF header in the page before the code, which `-Ttext` leaves just below RAM.
        let header_below_ram = segment.file_offset == 0 && memory.load(segment.physical_address, 1).is_none();
        let holds_entry = elf.entry.wrapping_sub(segment.address) < Memory::PAGE;
        let skipped = if header_below_ram && !holds_entry { segment.file_size.min(Memory::PAGE) } else { 0 };
        let (address, load_address) = (segment.address + skipped, segment.physical_address + skipped);
        require_ram(&memory, address, segment.memory_size - skipped)?;
        require_ram(&memory, load_address, segment.file_size - skipped)?;
        let bytes = elf.contents(segment).map_err(|cause| LoadError::Unreadable { path: path.into(), cause })?;
        memory.write(load_address, &bytes[skipped as usize..]);
        let range = address..segment.address + segment.file_size;
        if segment.executable && !range.is_empty() {
            events.push(Event::ImageMapped { path: path.into(), range, file_offset: segment.file_offset + skipped });
        }
    }
    Ok(memory)
}

fn map_ram(layout: &Layout, xlen: Xlen) -> Result<Memory, LoadError> {
    let limit = if xlen == Xlen::Rv32 { 1 << 32 } else { Memory::SIZE };
    let mut memory = Memory::new().map_err(LoadError::Memory)?;
    for range in &layout.ram {
        if range.is_empty() || range.end > limit {
            let problem = format!("RAM at {range:#x?} is empty or ends beyond {limit:#x}");
            return Err(LoadError::Board { problem, key: "board.ram" });
        }
        memory.map_anonymous(range.start, range.end - range.start, Protection::ALL).map_err(LoadError::Memory)?;
    }
    for (base, ram) in layout.wiring.iter().flat_map(|wiring| &wiring.shared_ram) {
        memory.map_shared(*base, ram).map_err(LoadError::Memory)?;
    }
    Ok(memory)
}

fn describe_ram(layout: &Layout) -> String {
    let ranges: Vec<String> = layout.ram.iter().map(|range| format!("{range:#x?}")).collect();
    if ranges.is_empty() { "none".into() } else { ranges.join(", ") }
}
