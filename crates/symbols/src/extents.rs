//! Where a file's variables, functions and sections lie, by name.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use crate::{Image, demangle};

impl Image {
    /// The link-time addresses of each symbol that has a size, under each name that a person might type for it.
    pub fn symbol_extents(&self) -> Vec<(String, Range<u64>)> {
        let mut extents = Vec::new();
        for file in [&self.elf].into_iter().chain(self.debug_file()).filter_map(|elf| elf.parse()) {
            for symbol in file.symbols().chain(file.dynamic_symbols()) {
                if symbol.section_index().is_none() || symbol.size() == 0 || symbol.kind() == SymbolKind::Tls {
                    continue;
                }
                let name = symbol.name().unwrap_or_default();
                let mut names = vec![name.to_owned(), demangle::full_name(name), demangle::short_name(name)];
                names.dedup();
                let range = symbol.address()..symbol.address().saturating_add(symbol.size());
                extents.extend(names.into_iter().map(|name| (name, range.clone())));
            }
        }
        extents
    }

    /// The link-time address of a symbol that need have no size, such as a linker script's.
    pub fn label_address(&self, name: &str) -> Option<u64> {
        for file in [&self.elf].into_iter().chain(self.debug_file()).filter_map(|elf| elf.parse()) {
            for symbol in file.symbols() {
                if !symbol.is_undefined() && symbol.name().unwrap_or_default() == name {
                    return Some(symbol.address());
                }
            }
        }
        None
    }

    /// The link-time addresses of each section that is loaded and that all threads share.
    pub fn section_extents(&self) -> Vec<(String, Range<u64>)> {
        let Some(file) = self.elf.parse() else { return Vec::new() };
        let is_shared = |kind| !matches!(kind, SectionKind::Tls | SectionKind::UninitializedTls);
        let loaded = file.sections().filter(|section| match section.flags() {
            object::SectionFlags::Elf { sh_flags } => sh_flags & u64::from(object::elf::SHF_ALLOC) != 0,
            _ => false,
        });
        let extent = |section: object::Section| {
            let range = section.address()..section.address().saturating_add(section.size());
            (section.name().unwrap_or_default().to_owned(), range)
        };
        loaded.filter(|section| is_shared(section.kind())).map(extent).collect()
    }
}
