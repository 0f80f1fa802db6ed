//! Which category a stack belongs to.
//!
//! Each name is matched once, against all rules together, and leaves [`Marks`]. A stack's category is then a few
//! operations on bits.

mod file;
mod names;
mod patterns;

use std::ops::{BitOr, BitOrAssign};

pub use file::RulesError;
use patterns::Matcher;

/// The category of what no rule fits.
pub const APPLICATION: &str = "application";
pub const KERNEL: &str = "kernel";
pub const SCHEDULER: &str = "scheduler";
/// A CPU that waits for work, as recordings of a whole machine show it.
pub const IDLE: &str = "idle";

pub fn is_tax(category: &str) -> bool {
    ![APPLICATION, KERNEL, SCHEDULER, IDLE].contains(&category)
}

/// What a name says about each rule, a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    function: u64,
    under: u64,
    module: u64,
}

impl BitOr for Marks {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            function: self.function | other.function,
            under: self.under | other.under,
            module: self.module | other.module,
        }
    }
}

impl BitOrAssign for Marks {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

/// A rules file, ready to use.
#[derive(Clone, Debug)]
pub struct Rules {
    /// By rule.
    categories: Vec<String>,
    /// The lists `functions`, `except` and `under`.
    functions: Matcher<3>,
    modules: Matcher<1>,
    /// The rules that have each list.
    conditions: Marks,
    /// The rules that have `except`.
    exceptions: u64,
}

impl Rules {
    /// The file that a store begins with.
    pub const BUILT_IN: &str = include_str!("../../rules.toml");

    /// Reads a file in the format of [`Self::BUILT_IN`].
    pub fn parse(text: &str) -> Result<Self, RulesError> {
        let rules = file::parse(text)?;
        let functions = Matcher::new(rules.iter().map(|it| [&it.functions, &it.except, &it.under]), names::SUFFIX)?;
        let modules = Matcher::new(rules.iter().map(|it| [&it.modules]), "")?;
        let ([function, exceptions, under], [module]) = (functions.present(), modules.present());
        let categories = rules.into_iter().map(|rule| rule.category).collect();
        Ok(Self { categories, functions, modules, conditions: Marks { function, under, module }, exceptions })
    }

    /// The marks of a function, whether it is a leaf or a caller.
    pub fn of_function(&self, name: &str) -> Marks {
        let [function, excepted, under] = self.functions.matches(names::plain(name));
        let module = names::implied_module(name).map_or(0, |module| self.of_module(module).module);
        Marks { function: (function | !self.conditions.function) & !excepted, under, module }
    }

    /// The marks of a leaf's file.
    pub fn of_module(&self, path: &str) -> Marks {
        let [module] = self.modules.matches(names::file_name(path));
        Marks { module, ..Marks::default() }
    }

    /// The category of a stack. `callers` is the union of the marks of all the leaf's callers.
    pub fn category(&self, leaf: Marks, callers: Marks, module: Marks) -> &str {
        let fitting = (leaf.function | !(self.conditions.function | self.exceptions))
            & (leaf.under | callers.under | !self.conditions.under)
            & (leaf.module | module.module | !self.conditions.module);
        self.categories.get(fitting.trailing_zeros() as usize).map_or(APPLICATION, String::as_str)
    }
}
