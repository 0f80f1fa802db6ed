//! Names the variable, and the element or member of it, that holds an address.

use std::borrow::Cow;
use std::ops::Range;

use addr2line::gimli::{self, AttributeValue, DwAt, EndianSlice, LittleEndian, UnitOffset};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

use crate::symbol_table::{preference, without_version};
use crate::{Image, MappedElf, demangle};

type Reader<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a, 'u> = gimli::DebuggingInformationEntry<'u, 'u, Reader<'a>>;

/// Damaged types may refer to themselves.
const DEEPEST: usize = 32;

impl Image {
    /// The addresses from its first segment to the end of its last.
    pub fn extent(&self) -> Range<u64> {
        let ranges = |file: object::File| {
            let ranges = file.segments().map(|it| it.address()..it.address().saturating_add(it.size()));
            ranges.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end))
        };
        self.elf.parse().and_then(ranges).unwrap_or_default()
    }

    /// The variables that have symbols, with those. They are sorted by address, and the best of aliases comes first.
    pub fn variables(&self) -> Vec<(Range<u64>, String)> {
        let mut variables = Vec::new();
        for file in [&self.elf].into_iter().chain(self.debug_file()).filter_map(MappedElf::parse) {
            let symbols = file.symbols().chain(file.dynamic_symbols());
            for symbol in symbols.filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.size() > 0) {
                let name = without_version(symbol.name().unwrap_or_default()).to_owned();
                variables.push((symbol.address()..symbol.address().saturating_add(symbol.size()), name));
            }
        }
        variables.sort_by(|a, b| (a.0.start, preference(&a.1, 0)).cmp(&(b.0.start, preference(&b.1, 0))));
        variables
    }

    /// Such as `stats[2].hits`, or `stats+72` without debug information. This reads all of that, so it is slow.
    pub fn variable_at(&self, address: u64) -> Option<String> {
        let file = self.elf.parse()?;
        let holds = |symbol: &object::Symbol| address.wrapping_sub(symbol.address()) < symbol.size();
        let mut symbols = file.symbols().chain(file.dynamic_symbols());
        let symbol = symbols.find(|symbol| symbol.kind() == SymbolKind::Data && holds(symbol))?;
        let offset = address - symbol.address();
        Some(described(&file, symbol.address(), offset).unwrap_or_else(|| {
            let name = demangle::full_name(symbol.name().unwrap_or_default());
            if offset == 0 { name } else { format!("{name}+{offset}") }
        }))
    }
}

fn described(file: &object::File, start: u64, offset: u64) -> Option<String> {
    let load = |id: gimli::SectionId| {
        let data = file.section_by_name(id.name()).and_then(|section| section.uncompressed_data().ok());
        Ok::<_, ()>(data.unwrap_or(Cow::Borrowed(&[])))
    };
    let sections = gimli::DwarfSections::load(load).ok()?;
    let dwarf = sections.borrow(|section| EndianSlice::new(section, LittleEndian));
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().ok()? {
        let unit = Unit { unit: dwarf.unit(header).ok()?, dwarf: &dwarf };
        let mut entries = unit.unit.entries();
        while let Some((_, entry)) = entries.next_dfs().ok()? {
            if entry.tag() == gimli::DW_TAG_variable && unit.address(entry) == Some(start) {
                let declared = reference(entry, gimli::DW_AT_specification).and_then(|at| unit.unit.entry(at).ok());
                let own = || std::iter::once(entry).chain(&declared);
                let mut name = own().find_map(|entry| unit.name(entry))?;
                unit.descend(own().find_map(|entry| reference(entry, gimli::DW_AT_type))?, offset, &mut name);
                return Some(name);
            }
        }
    }
    None
}

fn reference(entry: &Entry, attribute: DwAt) -> Option<UnitOffset> {
    if let AttributeValue::UnitRef(offset) = entry.attr_value(attribute).ok()?? { Some(offset) } else { None }
}

fn number(entry: &Entry, attribute: DwAt) -> Option<u64> {
    entry.attr_value(attribute).ok()??.udata_value()
}

struct Unit<'a> {
    dwarf: &'a gimli::Dwarf<Reader<'a>>,
    unit: gimli::Unit<Reader<'a>>,
}

impl<'a> Unit<'a> {
    fn name(&self, entry: &Entry<'a, '_>) -> Option<String> {
        let name = self.dwarf.attr_string(&self.unit, entry.attr_value(gimli::DW_AT_name).ok()??).ok()?;
        Some(name.to_string_lossy().into_owned())
    }

    fn address(&self, entry: &Entry<'a, '_>) -> Option<u64> {
        let location = entry.attr_value(gimli::DW_AT_location).ok()??.exprloc_value()?;
        match location.operations(self.unit.encoding()).next().ok()?? {
            gimli::Operation::Address { address } => Some(address),
            gimli::Operation::AddressIndex { index } => self.dwarf.address(&self.unit, index).ok(),
            _ => None,
        }
    }

    fn children<T>(&self, parent: UnitOffset, mut read: impl FnMut(&Entry<'a, '_>) -> Option<T>) -> Option<Vec<T>> {
        let mut tree = self.unit.entries_tree(Some(parent)).ok()?;
        let (mut children, mut found) = (tree.root().ok()?.children(), Vec::new());
        while let Some(child) = children.next().ok()? {
            found.extend(read(child.entry()));
        }
        Some(found)
    }

    /// The lengths of an array's dimensions. One that is not given is 0.
    fn dimensions(&self, array: UnitOffset) -> Option<Vec<u64>> {
        self.children(array, |range| {
            let from_bound = || Some(number(range, gimli::DW_AT_upper_bound)?.saturating_add(1));
            number(range, gimli::DW_AT_count).or_else(from_bound).or(Some(0))
        })
    }

    fn size(&self, mut of: UnitOffset) -> Option<u64> {
        let mut count = 1u64;
        for _ in 0..DEEPEST {
            let entry = self.unit.entry(of).ok()?;
            let pointer =
                (entry.tag() == gimli::DW_TAG_pointer_type).then_some(self.unit.encoding().address_size.into());
            if let Some(size) = number(&entry, gimli::DW_AT_byte_size).or(pointer) {
                return count.checked_mul(size);
            }
            if entry.tag() == gimli::DW_TAG_array_type {
                count = self.dimensions(of)?.into_iter().try_fold(count, u64::checked_mul)?;
            }
            of = reference(&entry, gimli::DW_AT_type)?;
        }
        None
    }

    /// Adds to `name` the indices and members that lead to `offset` in a value of type `of`, as far as they are known.
    fn descend(&self, mut of: UnitOffset, mut offset: u64, name: &mut String) -> Option<()> {
        for _ in 0..DEEPEST {
            let entry = self.unit.entry(of).ok()?;
            let inner = reference(&entry, gimli::DW_AT_type);
            of = match entry.tag() {
                gimli::DW_TAG_array_type => {
                    let (dimensions, element) = (self.dimensions(of)?, self.size(inner?)?);
                    for depth in 1..=dimensions.len() {
                        let stride = dimensions[depth..].iter().copied().try_fold(element, u64::checked_mul)?;
                        *name += &format!("[{}]", offset.checked_div(stride)?);
                        offset %= stride;
                    }
                    inner?
                }
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => {
                    let members = self.children(of, |member| {
                        let start =
                            number(member, gimli::DW_AT_data_member_location).filter(|&start| start <= offset)?;
                        Some((start, self.name(member), reference(member, gimli::DW_AT_type)?))
                    })?;
                    let (start, member, of) = members.into_iter().max_by_key(|member| member.0)?;
                    name.extend(member.iter().flat_map(|member| [".", member]));
                    offset -= start;
                    of
                }
                gimli::DW_TAG_typedef | gimli::DW_TAG_const_type | gimli::DW_TAG_volatile_type => inner?,
                gimli::DW_TAG_atomic_type | gimli::DW_TAG_restrict_type => inner?,
                _ => return None,
            };
        }
        None
    }
}
