//! Cuts the guest's address space into functions, following the images that are mapped into it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use rustc_hash::FxHashMap;
use whyslow_stacks::{FunctionId, Target};
use whyslow_symbols::Image;

/// Code outside any image is one function per page.
const PAGE: u64 = 4096;

/// An ELF file at one place in memory.
pub struct Module {
    pub path: String,
    pub image: Image,
    /// Run-time addresses less link-time ones.
    pub bias: u64,
}

pub struct Function {
    pub name: String,
    /// A run-time address.
    pub entry: u64,
    module: Option<usize>,
}

/// A stretch of addresses and the index of its owner.
#[derive(Clone, Copy)]
struct Span {
    end: u64,
    owner: usize,
}

/// Functions are numbered as they are first asked for, and outlive their mappings.
#[derive(Default)]
pub struct FunctionMap {
    modules: Vec<Module>,
    /// Owned by modules.
    mappings: BTreeMap<u64, Span>,
    functions: Vec<Function>,
    ids: FxHashMap<(Option<usize>, u64), FunctionId>,
    /// Owned by functions. It only saves asking the images again.
    known: BTreeMap<u64, Span>,
    /// Saves searching `known` for the targets of indirect transfers.
    targets: FxHashMap<u64, Target>,
}

fn span_at(spans: &BTreeMap<u64, Span>, address: u64) -> Option<(Range<u64>, usize)> {
    let (&start, span) = spans.range(..=address).next_back()?;
    (address < span.end).then_some((start..span.end, span.owner))
}

impl FunctionMap {
    pub fn new() -> Self {
        Self::default()
    }

    /// The error is a warning for the user: the code will run, but without names.
    pub fn map_image(&mut self, path: &Path, range: Range<u64>, file_offset: u64) -> Result<(), String> {
        self.unmap(range.clone());
        let image = Image::open(path).map_err(|error| error.to_string())?;
        let Some(address) = image.address_of_offset(file_offset) else { return Ok(()) };
        let module = Module { path: path.display().to_string(), image, bias: range.start.wrapping_sub(address) };
        let is_same = |old: &Module| {
            old.path == module.path && old.bias == module.bias && old.image.build_id() == module.image.build_id()
        };
        let owner = self.modules.iter().position(is_same).unwrap_or(self.modules.len());
        if owner == self.modules.len() {
            self.modules.push(module);
        }
        self.mappings.insert(range.start, Span { end: range.end, owner });
        Ok(())
    }

    pub fn unmap(&mut self, range: Range<u64>) {
        let overlapping = self.mappings.extract_if(..range.end, |_, span| span.end > range.start);
        for (start, span) in overlapping.collect::<Vec<_>>() {
            if start < range.start {
                self.mappings.insert(start, Span { end: range.start, ..span });
            }
            if range.end < span.end {
                self.mappings.insert(range.end, span);
            }
        }
        self.known.clear();
        self.targets.clear();
    }

    #[inline]
    pub fn target(&mut self, pc: u64) -> Target {
        if let Some(&target) = self.targets.get(&pc) {
            return target;
        }
        let function = self.locate(pc).1;
        let target = Target { pc, function, is_entry: self.function(function).entry == pc };
        self.targets.insert(pc, target);
        target
    }

    /// The unbroken stretch of `pc`'s function that holds it.
    pub fn range(&mut self, pc: u64) -> Range<u64> {
        self.locate(pc).0
    }

    /// The name of `pc`'s function.
    pub fn describe(&mut self, pc: u64) -> String {
        let function = self.locate(pc).1;
        self.function(function).name.clone()
    }

    /// Where a direct transfer from `from` to `pc` led, even if `from` has since been unmapped. `None` if nothing there
    /// was ever reached.
    pub fn seen_from(&self, from: FunctionId, pc: u64) -> Option<Target> {
        let module = self.function(from).module;
        let entry_of = |index| self.in_module(pc, 0..u64::MAX, index).1.entry;
        let in_module =
            |index| self.ids.get(&(Some(index), pc)).or_else(|| self.ids.get(&(Some(index), entry_of(index))));
        let elsewhere = || match span_at(&self.mappings, pc) {
            Some((_, index)) => in_module(index),
            None => self.ids.get(&(None, pc - pc % PAGE)),
        };
        let function = *module.and_then(in_module).or_else(elsewhere)?;
        Some(Target { pc, function, is_entry: self.function(function).entry == pc })
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.0 as usize]
    }

    pub fn ids(&self) -> impl Iterator<Item = FunctionId> {
        (0..self.functions.len() as u32).map(FunctionId)
    }

    pub fn module_of(&self, id: FunctionId) -> Option<&Module> {
        self.function(id).module.map(|index| &self.modules[index])
    }

    /// Every module that was ever mapped. The first is the program.
    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// The modules that are mapped now, each with one of its ranges.
    pub fn mapped(&self) -> impl Iterator<Item = (&Module, Range<u64>)> {
        self.mappings.iter().map(|(&start, span)| (&self.modules[span.owner], start..span.end))
    }

    fn locate(&mut self, pc: u64) -> (Range<u64>, FunctionId) {
        if let Some((range, owner)) = span_at(&self.known, pc) {
            return (range, FunctionId(owner as u32));
        }
        let (range, function) = match span_at(&self.mappings, pc) {
            Some((mapping, module)) => self.in_module(pc, mapping, module),
            None => self.in_no_module(pc),
        };
        let id = *self.ids.entry((function.module, function.entry)).or_insert_with(|| {
            self.functions.push(function);
            FunctionId(self.functions.len() as u32 - 1)
        });
        self.known.insert(range.start, Span { end: range.end, owner: id.0 as usize });
        (range, id)
    }

    fn in_module(&self, pc: u64, mapping: Range<u64>, index: usize) -> (Range<u64>, Function) {
        let Module { image, bias, .. } = &self.modules[index];
        let address = pc.wrapping_sub(*bias);
        let part = image.function_at(address);
        let start = pc.saturating_sub(address - part.range.start).max(mapping.start);
        let end = pc.saturating_add(part.range.end - address).min(mapping.end);
        let whole = owner_of_cold_part(image, &part.name).unwrap_or(part);
        let entry = whole.range.start.wrapping_add(*bias);
        (start..end, Function { name: whole.name, entry, module: Some(index) })
    }

    fn in_no_module(&self, pc: u64) -> (Range<u64>, Function) {
        let page = pc - pc % PAGE;
        let before = self.mappings.range(..=pc).next_back().map_or(0, |(_, span)| span.end);
        let after = self.mappings.range(pc..).next().map_or(u64::MAX, |(&start, _)| start);
        let range = page.max(before)..page.saturating_add(PAGE).min(after);
        (range, Function { name: format!("[code at {page:#x}]"), entry: page, module: None })
    }
}

/// The function from which the compiler split the part called `name`, unless several could be meant.
fn owner_of_cold_part(image: &Image, name: &str) -> Option<whyslow_symbols::Function> {
    let (stem, _) = name.rsplit_once(".cold")?;
    let stem = stem.strip_suffix(" [clone ").unwrap_or(stem);
    let candidates = image.find(stem).into_iter().map(|entry| image.function_at(entry));
    let mut owners = candidates.filter(|function| !function.name.contains(".cold"));
    owners.next().filter(|_| owners.next().is_none())
}
