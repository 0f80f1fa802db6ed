//! Name lookup through nested scopes.

use rustc_hash::FxHashMap;

use crate::Variable;

/// The variables in scope, each with whatever the caller wants to know of it.
pub struct Names<T> {
    scopes: Vec<Scope<T>>,
}

struct Scope<T> {
    single: FxHashMap<String, T>,
    numbered: FxHashMap<String, (u32, T)>,
}

impl<T> Default for Names<T> {
    /// One scope, open and empty.
    fn default() -> Self {
        let mut names = Self { scopes: Vec::new() };
        names.enter();
        names
    }
}

impl<T> Names<T> {
    pub fn enter(&mut self) {
        self.scopes.push(Scope { single: FxHashMap::default(), numbered: FxHashMap::default() });
    }

    pub fn leave(&mut self) {
        self.scopes.pop();
    }

    pub fn declare(&mut self, variable: &Variable, value: T) {
        let Some(scope) = self.scopes.last_mut() else { return };
        match variable.count {
            Some(count) => drop(scope.numbered.insert(variable.name.clone(), (count, value))),
            None => drop(scope.single.insert(variable.name.clone(), value)),
        }
    }

    /// The innermost declaration of `name`, and its number: 7 for `%r7` of `%r<10>`, otherwise 0.
    pub fn find(&self, name: &str) -> Option<(&T, u32)> {
        let (stem, digits) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let number = digits.parse::<u32>().ok();
        self.scopes.iter().rev().find_map(|scope| {
            scope.single.get(name).map(|value| (value, 0)).or_else(|| {
                let (count, value) = scope.numbered.get(stem)?;
                number.filter(|number| number < count).map(|number| (value, number))
            })
        })
    }
}
