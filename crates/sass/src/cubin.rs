//! The ELF file that holds a module's machine code.

use std::ops::Range;

use object::LittleEndian as Little;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::pod::{self, Pod};
use object::read::elf::{FileHeader, SectionHeader, Sym};

pub(crate) const DAMAGED: &str = "its cubin is damaged, or comes from an unknown version of the toolkit";
/// From this version of the ABI, the architecture is the second byte of the flags.
const SHIFTED_ABI: u8 = 8;
/// Relocations: a whole address, global or generic, and the halves of one as an instruction's immediate.
const ADDRESSES: [u32; 2] = [2, 4];
const LOW_HALF: u32 = 0x38;
const HIGH_HALF: u32 = 0x39;
const IMMEDIATE_AT: usize = 4;

#[derive(Clone)]
pub struct Cubin {
    pub(crate) bytes: Vec<u8>,
    pub(crate) sections: Vec<Section>,
    pub(crate) symbols: Vec<Symbol>,
    symbols_at: usize,
    /// 90 for sm_90.
    pub architecture: u32,
}

#[derive(Clone)]
pub(crate) struct Section {
    pub name: String,
    kind: u32,
    /// The section that it describes, if it is of relocations or attributes.
    pub subject: usize,
    pub range: Range<usize>,
}

#[derive(Clone)]
pub(crate) struct Symbol {
    pub name: String,
    kind: u8,
    /// 0 if it is defined elsewhere.
    pub section: usize,
    pub value: u64,
    size: u64,
}

impl Symbol {
    pub fn is_function(&self) -> bool {
        self.kind == elf::STT_FUNC && self.section != 0
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Relocation {
    /// The section that it changes, and where.
    pub section: usize,
    pub offset: u64,
    pub symbol: usize,
    kind: u32,
    /// Otherwise that is in the place that it changes.
    addend: Option<i64>,
    /// The section that lists it, and its place in the file.
    list: usize,
    at: usize,
}

/// A `__device__`, `__managed__` or `__constant__` variable.
pub struct Variable<'a> {
    pub name: &'a str,
    pub is_constant: bool,
}

impl Cubin {
    pub fn parse(bytes: Vec<u8>) -> Result<Cubin, String> {
        Self::tables(bytes).ok_or_else(|| DAMAGED.to_owned())
    }

    fn tables(bytes: Vec<u8>) -> Option<Cubin> {
        let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
        let header = FileHeader64::<Little>::parse(&*bytes).ok().filter(|it| it.e_machine(Little) == elf::EM_CUDA)?;
        let table = header.sections(Little, &*bytes).ok()?;
        header.program_headers(Little, &*bytes).ok()?;
        let section = |header: &SectionHeader64<Little>| {
            let (start, length) =
                (header.sh_offset(Little) as usize, header.data(Little, &*bytes).map_or(0, <[u8]>::len));
            let range = if length == 0 { 0..0 } else { start..start + length };
            let name = text(table.section_name(Little, header).ok()?);
            Some(Section { name, kind: header.sh_type(Little), subject: header.sh_info(Little) as usize, range })
        };
        let sections = table.iter().map(section).collect::<Option<Vec<_>>>()?;
        let names = table.symbols(Little, &*bytes, elf::SHT_SYMTAB).ok()?;
        let symbol = |(index, symbol): (_, &Sym64<Little>)| {
            let section = names.symbol_section(Little, symbol, index).ok()?.map_or(0, |index| index.0);
            let (name, value, size) =
                (names.symbol_name(Little, symbol).ok()?, symbol.st_value(Little), symbol.st_size(Little));
            (section < sections.len()).then(|| Symbol {
                name: text(name),
                kind: symbol.st_type(),
                section,
                value,
                size,
            })
        };
        let symbols = names.enumerate().map(symbol).collect::<Option<_>>()?;
        let symbols_at = sections.get(names.section().0)?.range.start;
        let shift = if header.e_ident.abi_version >= SHIFTED_ABI { 8 } else { 0 };
        let architecture = header.e_flags(Little) >> shift & 0xff;
        Some(Cubin { bytes, sections, symbols, symbols_at, architecture })
    }

    /// The size of the file that begins with this header, whose tables come last.
    pub fn size(header: &[u8; size_of::<FileHeader64<Little>>()]) -> usize {
        let field =
            |at: usize, bytes: usize| header[at..at + bytes].iter().rfold(0, |all, &it| all << 8 | usize::from(it));
        (field(32, 8).saturating_add(field(54, 2) * field(56, 2)))
            .max(field(40, 8).saturating_add(field(58, 2) * field(60, 2)))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The symbols of the kernels and functions that have a section of their own.
    #[cfg(test)]
    pub(crate) fn functions(&self) -> impl Iterator<Item = &str> {
        self.symbols.iter().filter(|it| it.is_function() && it.value == 0).map(|it| it.name.as_str())
    }

    pub(crate) fn function(&self, name: &str) -> Option<usize> {
        self.symbols.iter().position(|symbol| symbol.is_function() && symbol.name == name)
    }

    pub fn variables(&self) -> impl Iterator<Item = Variable<'_>> {
        self.symbols.iter().filter_map(|symbol| {
            let section = &self.sections[symbol.section].name;
            let is_constant = section == ".nv.constant3";
            let is_variable = symbol.kind == elf::STT_OBJECT && (is_constant || section.starts_with(".nv.global"));
            is_variable.then_some(Variable { name: &symbol.name, is_constant })
        })
    }

    pub(crate) fn data(&self, section: usize) -> &[u8] {
        &self.bytes[self.sections[section].range.clone()]
    }

    pub(crate) fn section(&self, name: &str) -> Option<usize> {
        self.sections.iter().position(|section| section.name == name)
    }

    pub(crate) fn relocations(&self) -> impl Iterator<Item = Relocation> {
        let lists = self.sections.iter().enumerate().filter(|(_, it)| [elf::SHT_REL, elf::SHT_RELA].contains(&it.kind));
        let all = lists.flat_map(move |(list, section)| {
            let size = entry_bytes(section);
            self.data(list).chunks_exact(size).enumerate().map(move |(index, entry)| {
                let words: Vec<u64> = entry.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
                let (symbol, kind, at) =
                    ((words[1] >> 32) as usize, words[1] as u32, section.range.start + index * size);
                let addend = words.get(2).map(|&addend| addend as i64);
                Relocation { section: section.subject, offset: words[0], symbol, kind, addend, list, at }
            })
        });
        all.filter(|it| it.symbol < self.symbols.len() && it.section < self.sections.len())
    }

    pub(crate) fn move_relocation(&mut self, relocation: &Relocation, offset: u32) {
        self.bytes[relocation.at..][..8].copy_from_slice(&u64::from(offset).to_le_bytes());
    }

    /// Makes the code use the variables at these addresses, in place of its own copies.
    pub fn bind(&mut self, address_of: impl Fn(&str) -> Option<u64>) -> Result<(), String> {
        let is_loaded = |it: &Relocation| !self.sections[it.section].name.contains("debug");
        let is_data = |it: &Relocation| self.symbols[it.symbol].kind == elf::STT_OBJECT;
        let bound = self.relocations().filter(|it| is_loaded(it) && is_data(it));
        let bound: Vec<_> = bound.filter_map(|it| Some((it, address_of(&self.symbols[it.symbol].name)?))).collect();
        // Each leaves its list, and the last of that takes its place.
        for (relocation, address) in bound.into_iter().rev() {
            let (at, bytes, shift) = match relocation.kind {
                kind if ADDRESSES.contains(&kind) => (0, 8, 0),
                LOW_HALF => (IMMEDIATE_AT, 4, 0),
                HIGH_HALF => (IMMEDIATE_AT, 4, 32),
                kind => return Err(format!("it refers to a variable in an unknown way (relocation {kind})")),
            };
            let section = &mut self.bytes[self.sections[relocation.section].range.clone()];
            let place = section.get_mut(relocation.offset as usize..).and_then(|rest| rest.get_mut(at..at + bytes));
            let place = place.ok_or(DAMAGED)?;
            let in_place = place.iter().rfold(0, |all, &byte| all << 8 | i64::from(byte));
            let address = address.wrapping_add_signed(relocation.addend.unwrap_or(in_place)) >> shift;
            place.copy_from_slice(&address.to_le_bytes()[..bytes]);

            let list = &mut self.sections[relocation.list];
            let last = list.range.end - entry_bytes(list)..list.range.end;
            list.range.end = last.start;
            let size = list.range.len() as u64;
            self.bytes.copy_within(last, relocation.at);
            self.section_headers()?[relocation.list].sh_size.set(Little, size);
        }
        Ok(())
    }

    /// Older toolkits also keep a kernel's count of registers in its section's header.
    pub(crate) fn set_registers_in_header(&mut self, section: usize, count: u32) -> Result<(), String> {
        let info = &mut self.section_headers()?[section].sh_info;
        if info.get(Little) >> 24 != 0 {
            info.set(Little, info.get(Little) & 0xff_ffff | count << 24);
        }
        Ok(())
    }

    fn table<T: Pod>(&mut self, at: u64, count: usize) -> Result<&mut [T], String> {
        let table = self.bytes.get_mut(at as usize..).and_then(|rest| pod::slice_from_bytes_mut(rest, count).ok());
        table.map(|(table, _)| table).ok_or_else(|| DAMAGED.to_owned())
    }

    fn header(&mut self) -> Result<&mut FileHeader64<Little>, String> {
        Ok(&mut self.table(0, 1)?[0])
    }

    fn section_headers(&mut self) -> Result<&mut [SectionHeader64<Little>], String> {
        let at = self.header()?.e_shoff(Little);
        self.table(at, self.sections.len())
    }

    /// Adds to the end of a section of code. The length of `more` must keep what follows aligned.
    pub(crate) fn grow(mut self, section: usize, more: &[u8]) -> Result<Cubin, String> {
        let Range { start, end } = self.sections[section].range.clone();
        let (length, start, end, growth) = ((end - start) as u64, start as u64, end as u64, more.len() as u64);
        let adjust = |field: &mut object::U64<Little>, holds: bool| {
            field.set(Little, field.get(Little).wrapping_add(if holds { growth } else { 0 }));
        };
        let shift = |offset: &mut object::U64<Little>| adjust(offset, offset.get(Little) >= end);

        let whole: Vec<bool> =
            self.symbols.iter().map(|it| (it.section, it.value, it.size) == (section, 0, length)).collect();
        let symbols = self.table::<Sym64<Little>>(self.symbols_at as u64, whole.len())?;
        symbols.iter_mut().zip(whole).for_each(|(symbol, is_whole)| adjust(&mut symbol.st_size, is_whole));
        for (index, header) in self.section_headers()?.iter_mut().enumerate() {
            adjust(&mut header.sh_size, index == section);
            shift(&mut header.sh_offset);
        }
        let header = *self.header()?;
        for segment in self.table::<ProgramHeader64<Little>>(header.e_phoff(Little), header.e_phnum(Little).into())? {
            let offset = segment.p_offset.get(Little);
            let covers = offset <= start && end <= offset.saturating_add(segment.p_filesz.get(Little));
            adjust(&mut segment.p_filesz, covers);
            adjust(&mut segment.p_memsz, covers);
            shift(&mut segment.p_offset);
        }
        shift(&mut self.header()?.e_phoff);
        shift(&mut self.header()?.e_shoff);
        self.bytes.splice(end as usize..end as usize, more.iter().copied());
        Cubin::parse(self.bytes)
    }
}

fn entry_bytes(list: &Section) -> usize {
    if list.kind == elf::SHT_RELA { 24 } else { 16 }
}
