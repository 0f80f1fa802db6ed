//! Gives a kernel module addresses, so that its symbols and debug information can be read like a program's.
//!
//! Its code is laid out as Linux does it: the executable sections in order, with those for initialisation apart.

use std::error::Error;
use std::mem::offset_of;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::elf::{self, FileHeader32, FileHeader64, SectionHeader32, SectionHeader64, Sym32, Sym64};
use object::read::elf::{FileHeader, Rela, SectionHeader, Sym};
use object::{LittleEndian as LE, SectionIndex, SymbolIndex};
use rustc_hash::FxHashMap;

use super::programs::PAGE;

/// DWARF readers take code at address zero to have been discarded.
const FIRST_ADDRESS: u64 = PAGE;

#[derive(Default)]
pub struct Linked {
    /// Of the copy that has addresses, in `folder`.
    pub path: PathBuf,
    pub folder: Option<tempfile::TempDir>,
    pub parts: Vec<Range<u64>>,
    /// The addresses in the code that the loader writes to, and whether the file holds the right target already.
    pub relocated: FxHashMap<u64, bool>,
}

type Outcome<T> = Result<T, Box<dyn Error>>;

pub fn link(original: &[u8], path: &Path) -> Outcome<Linked> {
    let mut copy = original.to_vec();
    let mut linked = if FileHeader64::<LE>::parse(original).is_ok() {
        let fields = [offset_of!(SectionHeader64<LE>, sh_addr), offset_of!(Sym64<LE>, st_value)];
        rewrite::<FileHeader64<LE>>(original, &mut copy, fields)?
    } else {
        let fields = [offset_of!(SectionHeader32<LE>, sh_addr), offset_of!(Sym32<LE>, st_value)];
        rewrite::<FileHeader32<LE>>(original, &mut copy, fields)?
    };
    let folder = linked.folder.insert(tempfile::tempdir()?);
    linked.path = folder.path().join(path.file_name().unwrap_or_default());
    std::fs::write(&linked.path, copy)?;
    Ok(linked)
}

fn rewrite<Elf: FileHeader<Endian = LE>>(
    original: &[u8],
    copy: &mut [u8],
    [section_address, symbol_value]: [usize; 2],
) -> Outcome<Linked> {
    let header = Elf::parse(original)?;
    let sections = header.sections(LE, original)?;
    let symbols = sections.symbols(LE, original, elf::SHT_SYMTAB)?;
    let position = |field: *const u8| field.addr() - original.as_ptr().addr();
    let width = size_of::<Elf::Word>();
    let is_code = |section: &Elf::SectionHeader| section.sh_flags(LE).into() & u64::from(elf::SHF_EXECINSTR) != 0;

    let (mut linked, mut addresses, mut end) = (Linked::default(), vec![0; sections.len()], FIRST_ADDRESS);
    for wants_init in [false, true] {
        let start = end.next_multiple_of(PAGE);
        end = start;
        for (index, section) in sections.enumerate().filter(|(_, section)| is_code(section)) {
            if sections.section_name(LE, section)?.starts_with(b".init") == wants_init {
                let address = end.next_multiple_of(section.sh_addralign(LE).into().clamp(1, PAGE));
                end = address + section.data(LE, original)?.len() as u64;
                addresses[index.0] = address;
                store(copy, position(std::ptr::from_ref(section).cast()) + section_address, width, address);
            }
        }
        linked.parts.extend((start < end).then_some(start..end));
    }

    let home = |index: SymbolIndex| -> Outcome<(Option<SectionIndex>, u64)> {
        let symbol = symbols.symbol(index)?;
        let section = symbols.symbol_section(LE, symbol, index)?;
        let base = section.and_then(|section| addresses.get(section.0)).unwrap_or(&0);
        Ok((section, base.wrapping_add(symbol.st_value(LE).into())))
    };
    for (index, symbol) in symbols.enumerate().skip(1) {
        store(copy, position(std::ptr::from_ref(symbol).cast()) + symbol_value, width, home(index)?.1);
    }

    let is_riscv = header.e_machine(LE) == elf::EM_RISCV;
    for table in sections.iter() {
        let Some((relocations, _)) = table.rela(LE, original)? else { continue };
        store(copy, position(std::ptr::from_ref(table).cast()) + offset_of!(SectionHeader64<LE>, sh_type), 4, 0);
        let index = table.info_link(LE);
        let target = sections.section(index)?;
        let is_compressed = target.sh_flags(LE).into() & u64::from(elf::SHF_COMPRESSED) != 0;
        let is_debug = sections.section_name(LE, target)?.starts_with(b".debug") && !is_compressed;
        let (start, size) = target.file_range(LE).unwrap_or_default();
        for relocation in relocations {
            let Some(symbol) = relocation.symbol(LE, false) else { continue };
            let (kind, offset) = (relocation.r_type(LE, false), relocation.r_offset(LE).into());
            let (section, value) = home(symbol)?;
            if is_code(target) {
                let address = addresses[index.0].wrapping_add(offset);
                linked.relocated.insert(address, is_riscv && section == Some(index));
                if is_riscv && matches!(kind, elf::R_RISCV_CALL | elf::R_RISCV_CALL_PLT) {
                    linked.relocated.insert(address.wrapping_add(4), false);
                }
            } else if is_debug && let Some(bytes) = copy.get_mut(start as usize..start.saturating_add(size) as usize) {
                let value = value.wrapping_add_signed(relocation.r_addend(LE).into());
                relocate(bytes.get_mut(offset as usize..).unwrap_or_default(), is_riscv, kind, value);
            }
        }
        if is_compressed {
            // Without its relocations it would mislead.
            store(copy, position(std::ptr::from_ref(target).cast()), 4, 0);
        }
    }
    store(copy, offset_of!(FileHeader64<LE>, e_type), 2, elf::ET_EXEC.into());
    Ok(linked)
}

fn store(bytes: &mut [u8], offset: usize, width: usize, value: u64) {
    if let Some(field) = bytes.get_mut(offset..offset + width) {
        field.copy_from_slice(&value.to_le_bytes()[..width]);
    }
}

/// Applies one of the relocations that debug information uses.
fn relocate(field: &mut [u8], is_riscv: bool, kind: u32, value: u64) {
    let old = field.iter().take(8).rev().fold(0, |old, &byte| old << 8 | u64::from(byte));
    let (sum, difference) = (old.wrapping_add(value), old.wrapping_sub(value));
    let (width, new) = match (is_riscv, kind) {
        (false, elf::R_X86_64_64) | (true, elf::R_RISCV_64) => (8, value),
        (false, elf::R_X86_64_32) | (true, elf::R_RISCV_32 | elf::R_RISCV_SET32) => (4, value),
        (true, elf::R_RISCV_SET16) => (2, value),
        (true, elf::R_RISCV_SET8) => (1, value),
        (true, elf::R_RISCV_ADD8..=elf::R_RISCV_ADD64) => (1 << (kind - elf::R_RISCV_ADD8), sum),
        (true, elf::R_RISCV_SUB8..=elf::R_RISCV_SUB64) => (1 << (kind - elf::R_RISCV_SUB8), difference),
        (true, elf::R_RISCV_SET6) => (1, old & 0xc0 | value & 0x3f),
        (true, elf::R_RISCV_SUB6) => (1, old & 0xc0 | difference & 0x3f),
        (true, elf::R_RISCV_SET_ULEB128 | elf::R_RISCV_SUB_ULEB128) => {
            // The number keeps its length, so the pair works modulo that.
            let width = ((!old & 0x8080_8080_8080_8080).trailing_zeros() as usize / 8 + 1).min(8);
            let number = (0..width).fold(0, |number, byte| number | (old >> (8 * byte) & 0x7f) << (7 * byte));
            let number = if kind == elf::R_RISCV_SET_ULEB128 { value } else { u64::wrapping_sub(number, value) };
            let digits = (0..width).fold(0, |digits, byte| digits | (number >> (7 * byte) & 0x7f) << (8 * byte));
            (width, old & 0x8080_8080_8080_8080 | digits)
        }
        _ => return,
    };
    store(field, 0, width, new);
}
