//! Function names for a program that must stay small: 24 bytes a symbol, with the names left in the file.

use std::ffi::CStr;

use object::read::elf::{SectionHeader, Sym};
use object::{File, Object, ObjectSection, SectionKind, elf};

use crate::symbol_table::{preference, stem_of_cold_part, without_version};
use crate::{MappedElf, demangle, go, unwind_table};

struct Entry {
    address: u64,
    /// Where its name is in its file.
    name: usize,
    size: u32,
    binding: u8,
    /// The binary's own, or its debug file's.
    file: u8,
}

/// Sorted by address.
pub(crate) struct Index(Vec<Entry>);

impl Index {
    /// `files` are a binary, and perhaps its debug file.
    pub fn build(files: &[&MappedElf]) -> Self {
        let mut entries = Vec::new();
        for (file, mapped) in (0..).zip(files) {
            let Some(parsed @ File::Elf64(elf)) = &mapped.parse() else { continue };
            let endian = elf.endian();
            for table in [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()] {
                let Ok(names) = elf.elf_section_table().section(table.string_section()) else { continue };
                let is_function = |kind| matches!(kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
                let functions = table.iter().filter(|it| is_function(it.st_type()) && !it.is_undefined(endian));
                entries.extend(functions.map(|symbol| Entry {
                    address: symbol.st_value(endian),
                    name: names.sh_offset(endian).saturating_add(symbol.st_name(endian).into()) as usize,
                    size: symbol.st_size(endian) as u32,
                    binding: if symbol.is_local() { 2 } else { u8::from(symbol.is_weak()) },
                    file,
                }));
            }
            let of_go = go::functions(parsed).filter(|_| elf.elf_symbol_table().is_empty());
            entries.extend(of_go.into_iter().flatten().map(|(range, name)| Entry {
                address: range.start,
                name: name.as_ptr().addr() - mapped.bytes.as_ptr().addr(),
                size: range.end.saturating_sub(range.start) as u32,
                binding: 0,
                file,
            }));
        }
        entries.sort_unstable_by_key(|entry| entry.address);
        entries.shrink_to_fit();
        Self(entries)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    pub fn name(&self, files: &[&MappedElf], address: u64, image_name: &str) -> Option<String> {
        if let Some(symbol) = self.symbol(files, address) {
            return Some(demangle::full_name(stem_of_cold_part(symbol).unwrap_or(symbol)));
        }
        let file = files[0].parse()?;
        let holds = |section: &object::Section| address.wrapping_sub(section.address()) < section.size();
        let section = file.sections().find(|section| section.kind() == SectionKind::Text && holds(section));
        if section.is_some_and(|section| section.name().is_ok_and(|name| name.contains("plt"))) {
            return Some(format!("{image_name}@plt"));
        }
        let start = unwind_table::start_of(&file, address)?;
        // Hand-written code often has a symbol without a size.
        Some(self.symbol(files, start).map_or_else(|| format!("{image_name}+{start:#x}"), demangle::full_name))
    }

    fn symbol<'a>(&self, files: &[&'a MappedElf], address: u64) -> Option<&'a str> {
        let before = &self.0[..self.0.partition_point(|entry| entry.address <= address)];
        let start = before.last()?.address;
        let aliases = before.iter().rev().take_while(|entry| entry.address == start);
        let named = aliases.filter(|entry| address - start < entry.size.max(1).into()).filter_map(|entry| {
            let name = CStr::from_bytes_until_nul(files[usize::from(entry.file)].bytes.get(entry.name..)?).ok()?;
            Some((entry, without_version(name.to_str().ok()?)))
        });
        let best = named.min_by_key(|&(entry, name)| (entry.file, entry.size == 0, preference(name, entry.binding)));
        best.map(|(_, name)| name).filter(|name| !name.is_empty())
    }
}
