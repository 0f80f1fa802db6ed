//! Cuts the address space into functions.
//!
//! Sources are laid down in order of trust, each filling only what the earlier ones left open: symbols with a size,
//! PLT entries, labels without a size, unwind tables, and last a scan of the instructions.
//!
//! A profiler ends a basic block where a function ends, and a block's cost depends on its extent. So on x86-64 a
//! separate debug file only names the pieces that the file itself was cut into. RISC-V code mostly has no unwind tables,
//! and there the debug file's symbols count as the file's own.

use std::ops::Range;

use object::{Architecture, File, Object, ObjectSection, ObjectSegment, SectionKind, Segment, SegmentFlags};

use crate::symbol_table::{SymbolTable, stem_of_cold_part};
use crate::{Function, demangle, plt, riscv, unwind_table, x86};

/// Of functions on x86-64.
pub(crate) const USUAL_ALIGNMENT: u64 = 16;

/// A run of instructions and its address.
#[derive(Clone, Copy)]
pub(crate) struct Code<'data> {
    pub address: u64,
    pub bytes: &'data [u8],
}

impl Code<'_> {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes.len() as u64)
    }

    /// The part of `range` that lies here, if it starts here.
    fn part(&self, range: &Range<u64>) -> Option<Self> {
        let rest = self.bytes.get(range.start.checked_sub(self.address)? as usize..).filter(|rest| !rest.is_empty())?;
        Some(Self { address: range.start, bytes: &rest[..rest.len().min((range.end - range.start) as usize)] })
    }
}

#[derive(Clone, Copy)]
enum Owner {
    /// The best symbol at this address.
    Symbol(u64),
    /// An index into [`FunctionTable::stubs`]. The PLT's header has none.
    Stub(Option<usize>),
    Nameless,
}

#[derive(Default)]
pub(crate) struct FunctionTable {
    symbols: SymbolTable,
    /// From a debug file. They name pieces and cut none.
    late_symbols: SymbolTable,
    /// The address of each PLT entry, and the mangled name of its target.
    stubs: Vec<(u64, String)>,
    /// Sorted. Each owner reaches from its address to the next one's. Addresses before the first are nameless.
    owners: Vec<(u64, Owner)>,
}

impl FunctionTable {
    pub fn build(file: &File, debug_file: Option<&File>) -> Self {
        let code = code_of(file);
        let is_x86 = file.architecture() == Architecture::X86_64;
        let symbols = SymbolTable::read([file].into_iter().chain(debug_file.filter(|_| !is_x86)), &code);
        let late_symbols = SymbolTable::read(debug_file.filter(|_| is_x86), &code);
        let mut table = Self { symbols, late_symbols, ..Self::default() };
        table.cut_nameless(code.iter().map(Code::range).flat_map(|range| [range.start, range.end]));
        table.add_sized_symbols();
        table.add_stubs(file);
        table.add_labels();
        if is_x86 || table.has_nameless_code(&code) {
            table.add_nameless(file, &code);
        }
        table
    }

    pub fn function_at(&self, address: u64, image_name: &str) -> Function {
        let (range, owner) = owner_at(&self.owners, address);
        let (symbols, symbol) = match owner {
            Owner::Symbol(address) => (&self.symbols, self.symbols.at(address)),
            Owner::Nameless => (&self.late_symbols, self.late_symbols.naming(&range)),
            Owner::Stub(index) => {
                let target = index.map_or_else(|| image_name.to_owned(), |it| demangle::full_name(&self.stubs[it].1));
                return Function { entry: range.start, range, name: format!("{target}@plt"), is_stub: true };
            }
        };
        let Some(symbol) = symbol else {
            let name = format!("{image_name}+{:#x}", range.start);
            return Function { entry: range.start, range, name, is_stub: false };
        };
        let whole = symbols.owner_of_cold_part(symbol).unwrap_or(symbol);
        // The file's own name for a function wins over the debug file's.
        let name = self.name_at(whole.address).unwrap_or_default();
        Function { range, entry: whole.address, name: demangle::full_name(name), is_stub: false }
    }

    pub fn find(&self, name: &str) -> Vec<u64> {
        let matches = |symbol: &str| {
            // A `.cold` part is the middle of its function, not a way in.
            let is_entry = stem_of_cold_part(symbol).is_none();
            symbol == name || demangle::full_name(symbol) == name || (is_entry && demangle::short_name(symbol) == name)
        };
        let symbols = self.all_symbols().filter(|(_, symbol)| matches(symbol)).map(|(address, _)| address);
        let stubs = self.stubs.iter().filter(|(_, target)| name.strip_suffix("@plt") == Some(target));
        let mut addresses: Vec<u64> = symbols.chain(stubs.map(|&(address, _)| address)).collect();
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }

    pub fn short_names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.all_symbols().map(|(_, name)| demangle::short_name(name)).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    fn all_symbols(&self) -> impl Iterator<Item = (u64, &str)> {
        self.symbols.all().chain(self.late_symbols.all())
    }

    fn name_at(&self, address: u64) -> Option<&str> {
        [&self.symbols, &self.late_symbols].into_iter().find_map(|table| Some(table.name(table.at(address)?)))
    }

    fn is_nameless(&self, address: u64) -> bool {
        matches!(owner_at(&self.owners, address).1, Owner::Nameless)
    }

    fn nameless_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let nameless = self.owners.array_windows().filter(|[(_, owner), _]| matches!(owner, Owner::Nameless));
        nameless.map(|[(start, _), (end, _)]| *start..*end)
    }

    /// Starts a piece at each address, which reaches to whatever starts next.
    fn cut(&mut self, mut pieces: Vec<(u64, Owner)>) {
        pieces.append(&mut self.owners);
        // The sort is stable, so a new piece replaces an old one. It is quick on runs that are sorted already.
        pieces.sort_by_key(|&(address, _)| address);
        pieces.dedup_by_key(|&mut (address, _)| address);
        self.owners = pieces;
    }

    fn cut_nameless(&mut self, addresses: impl IntoIterator<Item = u64>) {
        let open = addresses.into_iter().filter(|&address| self.is_nameless(address));
        self.cut(open.map(|address| (address, Owner::Nameless)).collect());
    }

    fn add_sized_symbols(&mut self) {
        for symbol in self.symbols.best_aliases().filter(|symbol| !symbol.range().is_empty()) {
            claim(&mut self.owners, symbol.range(), Owner::Symbol(symbol.address));
        }
    }

    /// A label reaches to whatever starts next. One inside a function of known size only marks a place in it.
    fn add_labels(&mut self) {
        let labels = self.symbols.best_aliases().filter(|symbol| symbol.size == 0 && self.is_nameless(symbol.address));
        self.cut(labels.map(|label| (label.address, Owner::Symbol(label.address))).collect());
    }

    fn add_stubs(&mut self, file: &File) {
        let plt::Plt { sections, entries } = plt::read(file);
        for section in sections {
            claim(&mut self.owners, section, Owner::Stub(None));
        }
        let mut pieces = Vec::new();
        for (entry, target) in entries {
            let name = match target {
                plt::Target::Named(name) => Some(name),
                plt::Target::Resolved(resolver) => self.name_at(resolver),
                plt::Target::Unknown => None,
            };
            pieces.push((entry, Owner::Stub(name.map(|_| self.stubs.len()))));
            self.stubs.extend(name.map(|name| (entry, name.to_owned())));
        }
        self.cut(pieces);
    }

    fn has_nameless_code(&self, code: &[Code]) -> bool {
        const LARGEST_PADDING: u64 = 64;
        self.nameless_ranges().any(|range| {
            range.end - range.start > LARGEST_PADDING && code.iter().any(|code| code.range().contains(&range.start))
        })
    }

    fn add_nameless(&mut self, file: &File, code: &[Code]) {
        let known = unwind_table::ranges(file);
        self.cut_nameless(known.iter().flat_map(|range| [range.start, range.end]));
        let is_unknown = |address: &u64| {
            !known[..known.partition_point(|range| range.start <= *address)].last().is_some_and(|r| r.contains(address))
        };
        let guessed = match file.architecture() {
            Architecture::Riscv32 | Architecture::Riscv64 => riscv::function_starts(code, file.is_64()),
            Architecture::X86_64 => {
                let gaps = self.nameless_ranges().filter(|gap| gap.end - gap.start >= USUAL_ALIGNMENT);
                let gaps = gaps.filter(|gap| is_unknown(&gap.start));
                let stretches: Vec<_> = gaps.filter_map(|gap| code.iter().find_map(|code| code.part(&gap))).collect();
                x86::function_starts(&stretches, |address| self.late_symbols.at(address).is_some())
            }
            _ => Vec::new(),
        };
        self.cut_nameless(guessed.into_iter().chain([file.entry()]).filter(is_unknown));
    }
}

fn owner_at(owners: &[(u64, Owner)], address: u64) -> (Range<u64>, Owner) {
    let (before, after) = owners.split_at(owners.partition_point(|&(start, _)| start <= address));
    let (start, owner) = before.last().copied().unwrap_or((0, Owner::Nameless));
    (start..after.first().map_or(u64::MAX, |&(end, _)| end), owner)
}

/// Gives `range` to `owner`. Whoever had the addresses after it keeps them. Quick if few pieces follow.
fn claim(owners: &mut Vec<(u64, Owner)>, range: Range<u64>, owner: Owner) {
    let last_before = |address| owners.iter().rposition(|&(start, _)| start < address);
    let first = last_before(range.start).map_or(0, |index| index + 1);
    let end = first + owners[first..].partition_point(|&(start, _)| start <= range.end);
    let after = owners[..end].last().map_or(Owner::Nameless, |&(_, owner)| owner);
    owners.splice(first..end, [(range.start, owner), (range.end, after)]);
}

pub(crate) fn is_executable(segment: &Segment) -> bool {
    matches!(segment.flags(), SegmentFlags::Elf { p_flags } if p_flags & object::elf::PF_X != 0)
}

/// The executable sections, or segments in a file without section headers.
fn code_of<'data>(file: &File<'data>) -> Vec<Code<'data>> {
    let code = |address, bytes: object::Result<&'data [u8]>| Code { address, bytes: bytes.unwrap_or_default() };
    if file.sections().next().is_none() {
        return file.segments().filter(is_executable).map(|segment| code(segment.address(), segment.data())).collect();
    }
    let sections = file.sections().filter(|section| section.kind() == SectionKind::Text);
    sections.map(|section| code(section.address(), section.data())).collect()
}
