//! What a cubin's symbols, relocations and attributes say about each section of code.

use object::read::elf::ElfFile64;
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SymbolFlags, SymbolKind,
};

const REGISTER_COUNT: u8 = 0x2f;
const MINIMUM_STACK_SIZE: u8 = 0x12;
const ENTRY_FLAG: u8 = 0x10;
const FORMAT_WITH_SIZE: u8 = 4;

#[derive(Default)]
pub struct Tables {
    pub name: String,
    pub size: u64,
    /// The size of the symbol that names the section.
    pub symbol_size: u64,
    pub is_kernel: bool,
    /// Whether a relocation takes the function's address, other than to call it or to return to it.
    pub is_pointed_at: bool,
    pub registers: Option<u32>,
    pub stack_bytes: Option<u32>,
    /// The functions that the assembler put after the first, by offset.
    pub subroutines: Vec<(u32, String)>,
    pub relocations: Vec<Relocation>,
    /// Each attribute that has a list of words, by its code.
    pub attributes: Vec<(u8, Vec<u32>)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Relocation {
    pub offset: u32,
    pub kind: u32,
    pub symbol: String,
    pub addend: i64,
    pub is_to_function: bool,
}

type File<'a> = ElfFile64<'a, Endianness>;

pub fn read(cubin: &[u8]) -> object::Result<Vec<Tables>> {
    let file = File::parse(cubin)?;
    let common = attributes(&file, ".nv.info")?;
    let mut pointed_at = Vec::new();
    let mut all = Vec::new();
    for section in file.sections() {
        let (name, relocations) = (section.name()?, relocations(&file, &section)?);
        if !name.contains("debug") {
            let is_pointer = |entry: &&Relocation| entry.is_to_function && entry.addend == 0 && !entry.is_call();
            pointed_at.extend(relocations.iter().filter(is_pointer).map(|entry| entry.symbol.clone()));
        }
        let Some(name) = name.strip_prefix(".text.") else { continue };
        let attributes = attributes(&file, &format!(".nv.info.{name}"))?;
        let mut tables =
            Tables { name: name.into(), size: section.size(), relocations, attributes, ..Tables::default() };
        let is_here = |symbol: &object::read::elf::ElfSymbol64<Endianness>| {
            symbol.section_index() == Some(section.index()) && symbol.kind() == SymbolKind::Text
        };
        for symbol in file.symbols().filter(is_here) {
            if symbol.address() != 0 {
                tables.subroutines.push((symbol.address() as u32, symbol.name()?.into()));
                continue;
            }
            let value_of = |wanted| {
                common.iter().find_map(|(code, words)| match words[..] {
                    [index, value] if *code == wanted && index as usize == symbol.index().0 => Some(value),
                    _ => None,
                })
            };
            tables.registers = value_of(REGISTER_COUNT);
            tables.stack_bytes = value_of(MINIMUM_STACK_SIZE);
            tables.symbol_size = symbol.size();
            tables.is_kernel =
                matches!(symbol.flags(), SymbolFlags::Elf { st_other, .. } if st_other & ENTRY_FLAG != 0);
        }
        all.push(tables);
    }
    all.iter_mut().for_each(|tables| tables.is_pointed_at = !tables.is_kernel && pointed_at.contains(&tables.name));
    Ok(all)
}

impl Relocation {
    /// Whether it fills in the target of an absolute call.
    pub fn is_call(&self) -> bool {
        self.kind == 0x4b
    }
}

fn relocations<'a>(file: &File<'a>, section: &impl ObjectSection<'a>) -> object::Result<Vec<Relocation>> {
    let mut found = Vec::new();
    for (offset, entry) in section.relocations() {
        let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type: kind }) = (entry.target(), entry.flags())
        else {
            continue;
        };
        let symbol = file.symbol_by_index(symbol)?;
        let (symbol, is_to_function) = (symbol.name()?.into(), symbol.elf_symbol().st_type() == object::elf::STT_FUNC);
        found.push(Relocation { offset: offset as u32, kind, symbol, addend: entry.addend(), is_to_function });
    }
    Ok(found)
}

fn attributes(file: &File, section: &str) -> object::Result<Vec<(u8, Vec<u32>)>> {
    let mut rest = file.section_by_name(section).map_or(Ok(&[][..]), |section| section.data())?;
    let mut found = Vec::new();
    while let Some((&[format, code, low, high], after)) = rest.split_first_chunk() {
        let size = if format == FORMAT_WITH_SIZE { usize::from(u16::from_le_bytes([low, high])) } else { 0 };
        let (value, after) = after.split_at(size.min(after.len()));
        found.push((code, value.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()));
        rest = after;
    }
    Ok(found)
}
