//! Source lines and inlined frames from DWARF.

use std::cell::RefCell;
use std::sync::Arc;

use addr2line::Loader;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{MappedElf, SourceFrame, demangle};

pub(crate) struct SourceMap {
    dwarf: Loader,
    /// Neighbouring instructions repeat the same few names, and demangling costs more than the lookup.
    demangled: RefCell<FxHashMap<Vec<u8>, Arc<str>>>,
    files: RefCell<FxHashSet<Arc<str>>>,
}

impl SourceMap {
    pub fn open(elf: &MappedElf, supplement: Option<&MappedElf>) -> Option<Self> {
        if !elf.has_dwarf() {
            return None;
        }
        let dwarf = Loader::new_with_sup(elf.path_to_reopen(), supplement.map(|supplement| &supplement.path)).ok()?;
        Some(Self { dwarf, demangled: RefCell::default(), files: RefCell::default() })
    }

    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let mut frames = Vec::new();
        let Ok(mut innermost_first) = self.dwarf.find_frames(address) else { return frames };
        while let Ok(Some(frame)) = innermost_first.next() {
            let location = frame.location.as_ref();
            frames.push(SourceFrame {
                function: frame.function.map(|function| self.readable(function.name.slice())),
                file: location.and_then(|location| location.file).map(|file| self.shared(file)),
                line: location.and_then(|location| location.line).unwrap_or(0),
            });
        }
        frames.reverse();
        frames
    }

    fn shared(&self, file: &str) -> Arc<str> {
        let mut files = self.files.borrow_mut();
        files.get(file).cloned().unwrap_or_else(|| {
            let file = Arc::from(file);
            files.insert(Arc::clone(&file));
            file
        })
    }

    fn readable(&self, symbol: &[u8]) -> Arc<str> {
        let mut demangled = self.demangled.borrow_mut();
        if let Some(name) = demangled.get(symbol) {
            return name.clone();
        }
        let name: Arc<str> = demangle::full_name(&String::from_utf8_lossy(symbol)).into();
        demangled.insert(symbol.to_vec(), name.clone());
        name
    }
}
