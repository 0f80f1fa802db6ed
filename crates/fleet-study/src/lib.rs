//! The fleet study.

#![warn(missing_docs)]

mod rules;

pub use rules::{Marks, Rules, RulesError};
