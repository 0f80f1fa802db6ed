//! The study of a fleet's profiles, after Kanev et al., "Profiling a warehouse-scale computer" (2015), and the
//! [`Rules`] that sort its samples into categories.
//!
//! Callers supply a way to run SQL over the tables `samples` and `profiles`, and get a [`Study`], as JSON or a page.
//! All adding up, ranking and cutting off is done in the queries, so their answers stay small however large the store.

#![warn(missing_docs)]

mod bandwidth;
mod cores;
mod counters;
mod diversity;
mod growth;
mod numbers;
mod page;
mod paper;
mod rules;
mod scope;
mod sql;
mod study;
mod tax;
mod trial;
mod working_set;

pub use rules::{Marks, Rules, RulesError};
pub use scope::Options;
pub use sql::{Error, Query};
pub use study::Study;
