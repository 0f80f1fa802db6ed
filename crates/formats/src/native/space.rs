//! What code is where in a process.

use std::collections::BTreeMap;
use std::rc::Rc;

/// A stretch of addresses that holds part of a module.
#[derive(Clone, Copy)]
pub struct Mapping<Module> {
    /// Its first address.
    pub start: u64,
    /// The first address after it.
    pub end: u64,
    /// Added to an address, it gives the offset in the module.
    pub to_offset: u64,
    /// What is mapped.
    pub module: Module,
}

/// A process's mappings. A child shares its parent's until one of them maps something.
#[derive(Clone)]
pub struct Space<Module>(Rc<BTreeMap<u64, Mapping<Module>>>);

impl<Module> Default for Space<Module> {
    fn default() -> Self {
        Self(Rc::default())
    }
}

impl<Module: Clone> Space<Module> {
    /// The mapping that holds `address`.
    pub fn at(&self, address: u64) -> Option<&Mapping<Module>> {
        let (_, mapping) = self.0.range(..=address).next_back()?;
        (address < mapping.end).then_some(mapping)
    }

    /// How many mappings the next change has to copy.
    pub(crate) fn shared_mappings(&self) -> usize {
        if Rc::strong_count(&self.0) > 1 { self.0.len() } else { 0 }
    }

    /// Replaces whatever `new` covers.
    pub fn map(&mut self, new: Mapping<Module>) {
        let space = Rc::make_mut(&mut self.0);
        while let Some((_, old)) = space.range(..new.end).next_back()
            && old.end > new.start
            && new.start < new.end
        {
            let old = old.clone();
            space.remove(&old.start);
            let remnants = [Mapping { end: new.start, ..old.clone() }, Mapping { start: new.end, ..old }];
            space.extend(remnants.into_iter().filter(|part| part.start < part.end).map(|part| (part.start, part)));
        }
        space.extend((new.start < new.end).then_some((new.start, new)));
    }
}

/// Whether a mapping of this name is of the kind where a JIT compiler puts its code.
pub fn is_anonymous(path: &[u8]) -> bool {
    let prefixes = ["//anon", "/dev/zero", "/anon_hugepage", "/memfd:", "/SYSV", "[anon", "[heap]", "[stack"];
    prefixes.iter().any(|prefix| path.starts_with(prefix.as_bytes()))
}
