//! Source lines and inlined frames from DWARF.

use std::cell::RefCell;

use addr2line::Loader;
use rustc_hash::FxHashMap;

use crate::{MappedElf, SourceFrame, demangle};

pub(crate) struct SourceMap {
    dwarf: Loader,
    /// Neighbouring instructions repeat the same few names, and demangling costs more than the lookup.
    demangled: RefCell<FxHashMap<Vec<u8>, String>>,
}

impl SourceMap {
    pub fn open(elf: &MappedElf, supplement: Option<&MappedElf>) -> Option<Self> {
        if !elf.has_dwarf() {
            return None;
        }
        let dwarf = Loader::new_with_sup(&elf.path, supplement.map(|supplement| &supplement.path)).ok()?;
        Some(Self { dwarf, demangled: RefCell::default() })
    }

    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let mut frames = Vec::new();
        let Ok(mut innermost_first) = self.dwarf.find_frames(address) else { return frames };
        while let Ok(Some(frame)) = innermost_first.next() {
            let location = frame.location.as_ref();
            frames.push(SourceFrame {
                function: frame.function.map(|function| self.readable(function.name.slice())),
                file: location.and_then(|location| location.file).map(str::to_owned),
                line: location.and_then(|location| location.line).unwrap_or(0),
            });
        }
        frames.reverse();
        frames
    }

    fn readable(&self, symbol: &[u8]) -> String {
        let mut demangled = self.demangled.borrow_mut();
        if let Some(name) = demangled.get(symbol) {
            return name.clone();
        }
        let name = demangle::full_name(&String::from_utf8_lossy(symbol));
        demangled.insert(symbol.to_vec(), name.clone());
        name
    }
}
