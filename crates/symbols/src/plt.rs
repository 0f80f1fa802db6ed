//! The procedure linkage table: stubs that pass a call on through a slot of the global offset table.

use std::ops::Range;

use object::read::elf::{ElfFile, FileHeader, Rela, SectionHeader};
use object::{Architecture, File, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, SymbolIndex, elf};
use rustc_hash::FxHashMap;

use crate::functions::Code;
use crate::{riscv, x86};

/// Where a stub leads.
#[derive(Clone, Copy)]
pub(crate) enum Target<'data> {
    Named(&'data str),
    /// An indirect function, whose symbol sits at the resolver with this address.
    Resolved(u64),
    Unknown,
}

#[derive(Default)]
pub(crate) struct Plt<'data> {
    pub sections: Vec<Range<u64>>,
    pub entries: Vec<(u64, Target<'data>)>,
}

pub(crate) fn read<'data>(file: &File<'data>) -> Plt<'data> {
    let (mut sections, mut entries) = (Vec::new(), Vec::new());
    for section in [".plt", ".iplt", ".plt.sec", ".plt.got"].into_iter().filter_map(|name| file.section_by_name(name)) {
        let code = Code { address: section.address(), bytes: section.data().unwrap_or_default() };
        match file.architecture() {
            Architecture::X86_64 => entries.extend(x86::plt_entries(code)),
            Architecture::Riscv32 | Architecture::Riscv64 => entries.extend(riscv::plt_entries(code)),
            _ => return Plt::default(),
        }
        sections.extend(Some(code.range()).filter(|range| !range.is_empty()));
    }
    let mut targets = entries.iter().map(|&(_, slot)| (slot, Target::Unknown)).collect();
    match file {
        File::Elf32(elf) => follow_relocations(elf, &mut targets),
        File::Elf64(elf) => follow_relocations(elf, &mut targets),
        _ => {}
    }
    Plt { sections, entries: entries.into_iter().map(|(entry, slot)| (entry, targets[&slot])).collect() }
}

/// Reads the sections directly, since those of a static program do not count as dynamic relocations.
fn follow_relocations<'data, Elf: FileHeader>(file: &ElfFile<'data, Elf>, slots: &mut FxHashMap<u64, Target<'data>>) {
    let endian = file.endian();
    let indirect =
        if file.architecture() == Architecture::X86_64 { elf::R_X86_64_IRELATIVE } else { elf::R_RISCV_IRELATIVE };
    let name = |index| file.dynamic_symbol_table()?.symbol_by_index(SymbolIndex(index)).ok()?.name().ok();
    let loaded =
        file.elf_section_table().iter().filter(|it| it.sh_flags(endian).into() & u64::from(elf::SHF_ALLOC) != 0);
    for relocation in loaded.filter_map(|section| section.rela(endian, file.data()).ok()?).flat_map(|(list, _)| list) {
        let Some(target) = slots.get_mut(&relocation.r_offset(endian).into()) else { continue };
        if relocation.r_type(endian, false) == indirect {
            *target = Target::Resolved(relocation.r_addend(endian).into() as u64);
        } else if let Some(name) = name(relocation.r_sym(endian, false) as usize) {
            *target = Target::Named(name);
        }
    }
}
