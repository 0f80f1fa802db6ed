//! Cuts the address space into functions.
//!
//! Sources are laid down in order of trust, each filling only what the earlier ones left open: symbols with a size,
//! PLT entries, labels without a size, unwind tables, and last a scan of the instructions.

use std::collections::BTreeMap;
use std::ops::Range;

use addr2line::gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use object::{
    Architecture, File, Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
    SectionKind, Segment, SegmentFlags, SymbolKind,
};
use rustc_hash::FxHashMap;

use crate::{Function, demangle, riscv};

/// A run of instructions and its address.
#[derive(Clone, Copy)]
pub(crate) struct Code<'data> {
    pub address: u64,
    pub bytes: &'data [u8],
}

impl Code<'_> {
    fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes.len() as u64)
    }
}

struct Symbol {
    name: String,
    address: u64,
    size: u64,
    is_function: bool,
    /// Global, weak, local: 0, 1, 2.
    binding: u8,
}

impl Symbol {
    /// Orders the aliases of one address, best first: `malloc` before `__libc_malloc`, `memcmp` before the weak `bcmp`.
    fn rank(&self) -> impl Ord + '_ {
        let name = self.name.as_str();
        let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
        (self.address, self.size == 0, !self.is_function, name != "_start", underscores, self.binding, name.len(), name)
    }
}

#[derive(Clone)]
enum Owner {
    /// An index into [`FunctionTable::symbols`].
    Symbol(usize),
    /// The mangled name of the target. The PLT's header has none.
    Stub(Option<String>),
    Nameless,
}

#[derive(Default)]
pub(crate) struct FunctionTable {
    /// Sorted by rank.
    symbols: Vec<Symbol>,
    /// Each owner reaches from its address to the next one's. Addresses before the first are nameless.
    owners: BTreeMap<u64, Owner>,
}

impl FunctionTable {
    pub fn build(file: &File, debug_file: Option<&File>) -> Self {
        let code = code_of(file);
        let mut table = Self { symbols: read_symbols(file, debug_file, &code), owners: BTreeMap::new() };
        for range in code.iter().map(Code::range) {
            table.owners.extend([(range.start, Owner::Nameless), (range.end, Owner::Nameless)]);
        }
        let is_riscv = matches!(file.architecture(), Architecture::Riscv32 | Architecture::Riscv64);
        table.add_sized_symbols();
        if is_riscv {
            table.add_stubs(file);
        }
        table.add_labels();
        if table.has_nameless_code(&code) {
            let guessed = if is_riscv { riscv::function_starts(&code, file.is_64()) } else { Vec::new() };
            table.add_nameless(unwind_ranges(file).unwrap_or_default(), guessed.into_iter().chain([file.entry()]));
        }
        table
    }

    pub fn function_at(&self, address: u64, image_name: &str) -> Function {
        let (range, owner) = self.owner_at(address);
        let name = match owner {
            Owner::Symbol(index) => demangle::full_name(&self.symbols[*index].name),
            Owner::Stub(Some(target)) => format!("{}@plt", demangle::full_name(target)),
            Owner::Stub(None) => format!("{image_name}@plt"),
            Owner::Nameless => format!("{image_name}+{:#x}", range.start),
        };
        Function { range, name, is_stub: matches!(owner, Owner::Stub(_)) }
    }

    pub fn find(&self, name: &str) -> Vec<u64> {
        let matches = |symbol: &str| {
            // A `.cold` part is the middle of its function, not a way in.
            let is_entry = !symbol.contains(".cold");
            symbol == name || demangle::full_name(symbol) == name || (is_entry && demangle::short_name(symbol) == name)
        };
        let symbols = self.symbols.iter().filter(|symbol| matches(&symbol.name)).map(|symbol| symbol.address);
        let stubs = self.owners.iter().filter_map(|(&address, owner)| match owner {
            Owner::Stub(Some(target)) => name.strip_suffix("@plt").filter(|name| name == target).map(|_| address),
            _ => None,
        });
        let mut addresses: Vec<u64> = symbols.chain(stubs).collect();
        addresses.dedup();
        addresses
    }

    pub fn short_names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.symbols.iter().map(|symbol| demangle::short_name(&symbol.name)).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    fn owner_at(&self, address: u64) -> (Range<u64>, &Owner) {
        let (&start, owner) = self.owners.range(..=address).next_back().unwrap_or((&0, &Owner::Nameless));
        let next = self.owners.range(address.saturating_add(1)..).next();
        (start..next.map_or(u64::MAX, |(&end, _)| end), owner)
    }

    fn is_nameless(&self, address: u64) -> bool {
        matches!(self.owner_at(address).1, Owner::Nameless)
    }

    /// Gives `range` to `owner`. Whoever had the addresses after it keeps them.
    fn claim(&mut self, range: Range<u64>, owner: Owner) {
        let after = self.owner_at(range.end).1.clone();
        self.owners.extract_if(range.clone(), |_, _| true).for_each(drop);
        self.owners.extend([(range.end, after), (range.start, owner)]);
    }

    fn is_best_alias(&self, index: usize) -> bool {
        index == 0 || self.symbols[index - 1].address != self.symbols[index].address
    }

    fn add_sized_symbols(&mut self) {
        for index in 0..self.symbols.len() {
            let Symbol { address, size, .. } = self.symbols[index];
            if size > 0 && self.is_best_alias(index) {
                self.claim(address..address.saturating_add(size), Owner::Symbol(index));
            }
        }
    }

    /// A label reaches to whatever starts next. One inside a function of known size only marks a place in it.
    fn add_labels(&mut self) {
        for index in (0..self.symbols.len()).rev() {
            let address = self.symbols[index].address;
            if self.is_best_alias(index) && self.is_nameless(address) {
                self.owners.insert(address, Owner::Symbol(index));
            }
        }
    }

    fn add_stubs(&mut self, file: &File) {
        let targets = self.slot_targets(file);
        for section in [".plt", ".iplt"].into_iter().filter_map(|name| file.section_by_name(name)) {
            let plt = Code { address: section.address(), bytes: section.data().unwrap_or_default() };
            if !plt.range().is_empty() {
                self.claim(plt.range(), Owner::Stub(None));
            }
            for (entry, slot) in riscv::plt_entries(plt) {
                self.owners.insert(entry, Owner::Stub(targets.get(&slot).cloned()));
            }
        }
    }

    /// The function whose address the dynamic loader writes to each slot of the global offset table.
    fn slot_targets(&self, file: &File) -> FxHashMap<u64, String> {
        let name_of = |relocation: object::Relocation| match relocation.target() {
            RelocationTarget::Symbol(index) => {
                Some(file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?.to_owned())
            }
            // An indirect function, whose symbol sits at its resolver.
            _ => match self.owner_at(relocation.addend() as u64).1 {
                Owner::Symbol(index) => Some(self.symbols[*index].name.clone()),
                _ => None,
            },
        };
        let fills_plt_slot = |relocation: &object::Relocation| {
            use object::elf::{R_RISCV_IRELATIVE, R_RISCV_JUMP_SLOT};
            matches!(relocation.flags(), object::RelocationFlags::Elf { r_type: R_RISCV_JUMP_SLOT | R_RISCV_IRELATIVE })
        };
        let relocations = file.dynamic_relocations().into_iter().flatten().filter(|(_, each)| fills_plt_slot(each));
        relocations.filter_map(|(slot, relocation)| Some((slot, name_of(relocation)?))).collect()
    }

    fn has_nameless_code(&self, code: &[Code]) -> bool {
        const LARGEST_PADDING: u64 = 64;
        self.owners.iter().zip(self.owners.keys().skip(1)).any(|((start, owner), end)| {
            matches!(owner, Owner::Nameless)
                && end - start > LARGEST_PADDING
                && code.iter().any(|code| code.range().contains(start))
        })
    }

    fn add_nameless(&mut self, mut known: Vec<Range<u64>>, guessed: impl Iterator<Item = u64>) {
        known.sort_unstable_by_key(|range| range.start);
        let is_known = |address: &u64| {
            known[..known.partition_point(|range| range.start <= *address)].last().is_some_and(|r| r.contains(address))
        };
        let bounds = known.iter().flat_map(|range| [range.start, range.end]);
        for address in bounds.chain(guessed.filter(|address| !is_known(address))) {
            if self.is_nameless(address) {
                self.owners.insert(address, Owner::Nameless);
            }
        }
    }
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

fn read_symbols(file: &File, debug_file: Option<&File>, code: &[Code]) -> Vec<Symbol> {
    let convert = |symbol: object::Symbol| {
        let (address, is_function) = (symbol.address(), symbol.kind() == SymbolKind::Text);
        let is_label = || symbol.kind() == SymbolKind::Unknown && code.iter().any(|c| c.range().contains(&address));
        if symbol.section_index().is_none() || !(is_function || is_label()) {
            return None;
        }
        // What follows `@` is a version. `$x` and `$d` mark code and data, and `.L` labels are the compiler's own.
        let name = symbol.name().ok()?.split('@').next()?;
        if name.is_empty() || name.starts_with('$') || name.starts_with(".L") {
            return None;
        }
        let binding = if symbol.is_local() { 2 } else { u8::from(symbol.is_weak()) };
        Some(Symbol { name: name.to_owned(), address, size: symbol.size(), is_function, binding })
    };
    let mut symbols: Vec<Symbol> = file.symbols().chain(file.dynamic_symbols()).filter_map(convert).collect();
    symbols.extend(debug_file.iter().flat_map(|debug_file| debug_file.symbols().filter_map(convert)));
    symbols.sort_unstable_by(|a, b| a.rank().cmp(&b.rank()));
    symbols
}

fn unwind_ranges(file: &File) -> Option<Vec<Range<u64>>> {
    let section = file.section_by_name(".eh_frame")?;
    let mut eh_frame = EhFrame::new(section.data().ok()?, LittleEndian);
    eh_frame.set_address_size(if file.is_64() { 8 } else { 4 });
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let mut entries = eh_frame.entries(&bases);
    let mut ranges = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(description) = partial.parse(EhFrame::cie_from_offset)
        {
            ranges.push(description.initial_address()..description.end_address());
        }
    }
    Some(ranges)
}
