//! The names that a file gives to addresses in its code.

use std::ops::Range;
use std::sync::OnceLock;

use object::{File, Object, ObjectSymbol, SymbolKind};

use crate::functions::{Code, USUAL_ALIGNMENT};
use crate::go;

pub(crate) struct Symbol {
    pub address: u64,
    pub size: u64,
    /// In [`SymbolTable::names`].
    name: Range<usize>,
    is_function: bool,
    /// Global, weak, local: 0, 1, 2.
    binding: u8,
}

impl Symbol {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

/// Sorted by address, with the best of the aliases of an address first.
#[derive(Default)]
pub(crate) struct SymbolTable {
    symbols: Vec<Symbol>,
    /// One allocation, since a large program has a hundred thousand names.
    names: String,
    /// The positions in `symbols`, sorted by name.
    by_name: OnceLock<Vec<usize>>,
}

impl SymbolTable {
    pub fn read<'a>(files: impl IntoIterator<Item = &'a File<'a>>, code: &[Code]) -> Self {
        let mut table = Self::default();
        for file in files {
            for symbol in file.symbols().chain(file.dynamic_symbols()) {
                table.add_elf_symbol(&symbol, code);
            }
            if file.symbols().next().is_none() {
                for (range, name) in go::functions(file).into_iter().flatten() {
                    let name = table.store(name);
                    let size = range.end.saturating_sub(range.start);
                    table.symbols.push(Symbol { address: range.start, size, name, is_function: true, binding: 0 });
                }
            }
        }
        let rank = |symbol: &Symbol| {
            (symbol.size == 0, !symbol.is_function, preference(&table.names[symbol.name.clone()], symbol.binding))
        };
        table.symbols.sort_unstable_by_key(|symbol| symbol.address);
        for aliases in table.symbols.chunk_by_mut(|a, b| a.address == b.address).filter(|aliases| aliases.len() > 1) {
            let best = (0..aliases.len()).min_by_key(|&index| rank(&aliases[index]));
            aliases.swap(0, best.unwrap_or(0));
        }
        table
    }

    /// Mangled.
    pub fn name(&self, symbol: &Symbol) -> &str {
        &self.names[symbol.name.clone()]
    }

    /// Each symbol's address and mangled name.
    pub fn all(&self) -> impl Iterator<Item = (u64, &str)> {
        self.symbols.iter().map(|symbol| (symbol.address, self.name(symbol)))
    }

    /// One symbol for each address.
    pub fn best_aliases(&self) -> impl Iterator<Item = &Symbol> {
        self.symbols.chunk_by(|a, b| a.address == b.address).map(|aliases| &aliases[0])
    }

    pub fn at(&self, address: u64) -> Option<&Symbol> {
        let index = self.symbols.partition_point(|symbol| symbol.address < address);
        self.symbols.get(index).filter(|symbol| symbol.address == address)
    }

    /// The symbol that holds the start of `piece`, or else one just inside it: the unwind table's entry for hand-written
    /// code may begin in the padding before it.
    pub fn naming(&self, piece: &Range<u64>) -> Option<&Symbol> {
        let (before, after) = self.symbols.split_at(self.symbols.partition_point(|it| it.address < piece.start));
        let around = || self.at(before.last()?.address).filter(|symbol| symbol.range().contains(&piece.start));
        let inside = after.first().filter(|it| it.address < piece.end && it.address - piece.start < USUAL_ALIGNMENT);
        self.at(piece.start).or_else(around).or(inside)
    }

    /// The function from which the compiler split `part`, unless several could be meant.
    pub fn owner_of_cold_part(&self, part: &Symbol) -> Option<&Symbol> {
        let stem = stem_of_cold_part(self.name(part))?;
        // Lengths settle most comparisons without a look at the names.
        let key = |&index: &usize| (self.symbols[index].name.len(), self.name(&self.symbols[index]));
        let by_name = self.by_name.get_or_init(|| {
            let mut positions: Vec<_> = (0..self.symbols.len()).collect();
            positions.sort_unstable_by_key(key);
            positions
        });
        let from_stem = &by_name[by_name.partition_point(|index| key(index) < (stem.len(), stem))..];
        let mut owners = from_stem.iter().map(|&index| &self.symbols[index]).take_while(|it| self.name(it) == stem);
        let address = owners.next()?.address;
        owners.all(|other| other.address == address).then(|| self.at(address))?
    }

    fn add_elf_symbol(&mut self, symbol: &object::Symbol, code: &[Code]) {
        let (address, is_function) = (symbol.address(), symbol.kind() == SymbolKind::Text);
        let is_label = || symbol.kind() == SymbolKind::Unknown && code.iter().any(|c| c.range().contains(&address));
        if symbol.section_index().is_none() || !(is_function || is_label()) {
            return;
        }
        // `$x` and `$d` mark code and data, and `.L` labels are the compiler's own.
        let name = without_version(symbol.name().unwrap_or_default());
        if name.is_empty() || name.starts_with('$') || name.starts_with(".L") {
            return;
        }
        let binding = if symbol.is_local() { 2 } else { u8::from(symbol.is_weak()) };
        let name = self.store(name);
        self.symbols.push(Symbol { address, size: symbol.size(), name, is_function, binding });
    }

    fn store(&mut self, name: &str) -> Range<usize> {
        self.names.push_str(name);
        self.names.len() - name.len()..self.names.len()
    }
}

/// Of aliases, the least is the best: `malloc` comes before `__libc_malloc`, and `memcmp` before the weak `bcmp`.
pub(crate) fn preference(name: &str, binding: u8) -> impl Ord {
    (name != "_start", name.bytes().take_while(|&byte| byte == b'_').count(), binding, name.len(), name)
}

pub(crate) fn without_version(name: &str) -> &str {
    name.split('@').next().unwrap_or_default()
}

/// `f` for `f.cold` and `f.cold.1`.
pub(crate) fn stem_of_cold_part(name: &str) -> Option<&str> {
    let (stem, rest) = name.rsplit_once(".cold")?;
    (rest.is_empty() || rest.starts_with('.')).then_some(stem)
}
