//! Cuts the guest's address space into functions, following the images that are mapped into it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_stacks::{FunctionId, Target};
use whyslow_symbols::{Debuginfod, Image, PerfMap};

/// Code that neither an image nor a perf map names is one function per page.
const PAGE: u64 = 4096;

/// An ELF file at one place in memory.
#[derive(Clone)]
pub struct Module {
    pub path: String,
    /// Shared, so that a library's tables outlast an `exec`.
    pub image: Arc<Image>,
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
    /// By module and entry. Outside the modules an entry is a page.
    ids: FxHashMap<(Option<usize>, u64), FunctionId>,
    perf_map: PerfMap,
    /// By entry and name, since generated code reuses addresses.
    generated: FxHashMap<(u64, String), FunctionId>,
    markers: FxHashMap<String, FunctionId>,
    debuginfod: Option<Debuginfod>,
    /// Owned by functions. It only saves asking the images again.
    known: BTreeMap<u64, Span>,
    /// Saves searching `known` for the targets of indirect transfers.
    targets: FxHashMap<u64, Target>,
    /// The functions whose debug information has been preloaded.
    preloaded: usize,
    /// Nobody will ask which line a cost is on, so no debug information need be read.
    pub totals_only: bool,
    /// Whether debug information is opened while the program runs.
    pub prefetches: bool,
}

fn span_at(spans: &BTreeMap<u64, Span>, address: u64) -> Option<(Range<u64>, usize)> {
    let (&start, span) = spans.range(..=address).next_back()?;
    (address < span.end).then_some((start..span.end, span.owner))
}

fn overlaps(spans: &BTreeMap<u64, Span>, range: &Range<u64>) -> bool {
    spans.range(..range.end).next_back().is_some_and(|(_, span)| span.end > range.start)
}

impl FunctionMap {
    pub fn new() -> Self {
        Self { debuginfod: Debuginfod::from_environment(|name| std::env::var_os(name)), ..Self::default() }
    }

    /// The error is a warning for the user: the code will run, but with fewer names.
    pub fn map_image(&mut self, path: &Path, range: Range<u64>, file_offset: u64) -> Result<(), String> {
        self.unmap(range.clone());
        self.forget(&range);
        let mut image = Image::open(path).map_err(|error| error.to_string())?;
        let Some(address) = image.address_of_offset(file_offset) else { return Ok(()) };
        let (path, bias) = (path.display().to_string(), range.start.wrapping_sub(address));
        let is_same = |old: &Module| old.path == path && old.image.build_id() == image.build_id();
        let owner = self.modules.iter().position(|old| is_same(old) && old.bias == bias).unwrap_or(self.modules.len());
        let mut warnings = Vec::new();
        if owner == self.modules.len() {
            let elsewhere = self.modules.iter().find(|old| is_same(old) && image.build_id().is_some());
            if let (None, Some(servers)) = (elsewhere, &self.debuginfod) {
                warnings = image.download_debug_files(servers);
            }
            let image = elsewhere.map_or_else(|| Arc::new(image), |old| Arc::clone(&old.image));
            if self.prefetches && elsewhere.is_none() {
                crate::prefetch::debug_information(&image);
            }
            self.modules.push(Module { path, image, bias });
        }
        self.mappings.insert(range.start, Span { end: range.end, owner });
        if warnings.is_empty() { Ok(()) } else { Err(warnings.join("; ")) }
    }

    /// Whether an image was there. If not, no address changes its function, except that unmapping everything (as `exec`
    /// does) also ends the perf map.
    pub fn unmap(&mut self, range: Range<u64>) -> bool {
        if range == (0..u64::MAX) {
            self.perf_map = PerfMap::default();
        } else if !overlaps(&self.mappings, &range) {
            return false;
        }
        let overlapping = self.mappings.extract_if(..range.end, |_, span| span.end > range.start);
        for (start, span) in overlapping.collect::<Vec<_>>() {
            if start < range.start {
                self.mappings.insert(start, Span { end: range.start, ..span });
            }
            if range.end < span.end {
                self.mappings.insert(range.end, span);
            }
        }
        self.forget(&range);
        true
    }

    /// Takes the names of generated code from the lines that are added to `path`. The error is a warning for the user.
    pub fn follow_perf_map(&mut self, path: &Path) -> Result<(), String> {
        let warning = |error| format!("cannot read {}, so generated code has no names: {error}", path.display());
        self.perf_map.follow(path).map_err(warning)
    }

    /// Reads the perf map's new lines, which only a system call can have written. Returns the stretches that have been
    /// asked about and now belong to other functions: the caller must drop its blocks there, and links to them.
    pub fn refresh_perf_map(&mut self) -> Vec<Range<u64>> {
        let mut changed = self.perf_map.refresh();
        // A runtime may also list code in its own image, whose symbols win.
        changed.retain(|range| span_at(&self.mappings, range.start).is_none());
        changed.iter().filter_map(|range| self.forget(range)).collect()
    }

    /// Reads the debug information of the functions so far, which every later child would otherwise read for itself.
    pub fn preload_lines(&mut self) {
        if self.totals_only {
            return;
        }
        for function in &self.functions[std::mem::replace(&mut self.preloaded, self.functions.len())..] {
            if let Some(Module { image, bias, .. }) = function.module.map(|index| &self.modules[index]) {
                image.frames(function.entry.wrapping_sub(*bias));
            }
        }
    }

    /// Drops the answers that touch `range`, and returns their extent.
    fn forget(&mut self, range: &Range<u64>) -> Option<Range<u64>> {
        let first = span_at(&self.known, range.start).map_or(range.start, |(known, _)| known.start);
        let dropped = self.known.extract_if(first..range.end, |_, _| true).map(|(start, span)| start..span.end);
        let extent = dropped.reduce(|first, last| first.start..last.end)?;
        self.targets.retain(|pc, _| !extent.contains(pc));
        Some(extent)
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

    /// The name of `pc`'s function, and its line if that is known.
    pub fn source_of(&self, pc: u64) -> (String, Option<String>) {
        match self.module_at(pc) {
            Some(Module { image, bias, .. }) => whyslow_stacks::describe(image, pc.wrapping_sub(*bias)),
            None => (self.in_no_module(pc).1.name, None),
        }
    }

    /// A frame that is no code, such as `[idle]`.
    pub fn marker(&mut self, name: &str) -> FunctionId {
        self.markers.get(name).copied().unwrap_or_else(|| {
            let id = FunctionId(self.functions.len() as u32);
            self.functions.push(Function { name: name.to_owned(), entry: 0, module: None });
            self.markers.insert(name.to_owned(), id);
            id
        })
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
            None => (self.perf_map.function_at(pc).ok())
                .and_then(|function| self.generated.get(&(function.entry, function.name)))
                .or_else(|| self.ids.get(&(None, pc - pc % PAGE))),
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

    pub fn module_at(&self, address: u64) -> Option<&Module> {
        span_at(&self.mappings, address).map(|(_, index)| &self.modules[index])
    }

    /// Every module that was ever mapped. The first is the program.
    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// The names of the functions in every module.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.modules.iter().flat_map(|module| module.image.function_names())
    }

    /// The modules that are mapped now, each with one of its ranges.
    pub fn mapped(&self) -> impl Iterator<Item = (&Module, Range<u64>)> {
        self.mappings.iter().map(|(&start, span)| (&self.modules[span.owner], start..span.end))
    }

    fn locate(&mut self, pc: u64) -> (Range<u64>, FunctionId) {
        if let Some((range, owner)) = span_at(&self.known, pc) {
            return (range, FunctionId(owner as u32));
        }
        let unused = FunctionId(self.functions.len() as u32);
        let (range, function, is_generated) = match span_at(&self.mappings, pc) {
            Some((mapping, module)) => {
                let (range, function) = self.in_module(pc, mapping, module);
                (range, function, false)
            }
            None => self.in_no_module(pc),
        };
        let id = if is_generated {
            *self.generated.entry((function.entry, function.name.clone())).or_insert(unused)
        } else {
            *self.ids.entry((function.module, function.entry)).or_insert(unused)
        };
        if id == unused {
            self.functions.push(function);
        }
        // Unmapping an image can leave room for a stretch to grow, but earlier answers stand.
        let before = self.known.range(..pc).next_back().map_or(0, |(_, span)| span.end);
        let after = self.known.range(pc..).next().map_or(u64::MAX, |(&start, _)| start);
        let range = range.start.max(before)..range.end.min(after);
        self.known.insert(range.start, Span { end: range.end, owner: id.0 as usize });
        (range, id)
    }

    fn in_module(&self, pc: u64, mapping: Range<u64>, index: usize) -> (Range<u64>, Function) {
        let Module { image, bias, .. } = &self.modules[index];
        let address = pc.wrapping_sub(*bias);
        let part = image.function_at(address);
        let start = pc.saturating_sub(address - part.range.start).max(mapping.start);
        let end = pc.saturating_add(part.range.end - address).min(mapping.end);
        (start..end, Function { name: part.name, entry: part.entry.wrapping_add(*bias), module: Some(index) })
    }

    /// Also says whether the perf map names the function.
    fn in_no_module(&self, pc: u64) -> (Range<u64>, Function, bool) {
        let (range, name, entry, is_named) = match self.perf_map.function_at(pc) {
            Ok(function) => (function.range, function.name, function.entry, true),
            Err(gap) => {
                let page = pc - pc % PAGE;
                let range = page.max(gap.start)..page.saturating_add(PAGE).min(gap.end);
                (range, format!("[code at {page:#x}]"), page, false)
            }
        };
        let before = self.mappings.range(..=pc).next_back().map_or(0, |(_, span)| span.end);
        let after = self.mappings.range(pc..).next().map_or(u64::MAX, |(&start, _)| start);
        (range.start.max(before)..range.end.min(after), Function { name, entry, module: None }, is_named)
    }
}
