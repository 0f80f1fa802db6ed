//! What people see of a profile: the summary, tables, annotated code, explanations, comparisons, JSON, flame graphs
//! and the page.
//!
//! Every function takes a [`Profile`](whyslow_profile::Profile) and returns text or writes it to a writer that the
//! caller buffers. Only annotation, explanation and the page read anything else, namely source files.
//! All views agree on three rules:
//!
//! - An inlined function is a function of its own, and its cost is part of its host's total, not of its host's self.
//! - A total counts each stack once, so recursion never takes it past 100%.
//! - A metric that the profile lacks is left out, never shown as zero.
//!
//! Names come from the profiled program, so they are escaped for the terminal and for XML.

#![warn(missing_docs)]

mod annotate;
mod costs;
mod counters;
mod criticality;
mod custom;
mod diff;
mod explain;
pub mod fit;
mod flame;
mod gpu;
mod heap;
mod hot_lines;
mod json;
mod lookup;
mod names;
mod page;
mod regions;
mod source;
mod summary;
mod sweep;
mod system;
mod table;
mod text;
mod views;
mod worst;

use std::path::PathBuf;

pub use diff::{Comparison, DiffFormat};
pub use explain::{Explainer, LoopExplainer};
pub use flame::write_flame_graph;
pub use json::write_json;
pub use lookup::{Error, find_functions, find_metric};
pub use page::{Page, PageOptions};
pub use summary::summary;
pub use sweep::SweepReport;
pub use views::write_text;
use whyslow_profile::FunctionId;

/// How a report divides the costs.
#[derive(Clone, Debug)]
pub enum View {
    /// A row per function.
    Functions,
    /// A row per source line.
    Lines,
    /// A row per stack of functions.
    Stacks,
    /// The source and assembly of these functions, from [`find_functions`].
    Annotated(Vec<FunctionId>),
}

/// What to report, and how.
#[derive(Clone, Debug)]
pub struct Options {
    /// How to divide the costs.
    pub view: View,
    /// The metric to sort by, from [`find_metric`].
    pub metric: usize,
    /// Whether the user named it. Otherwise a GPU study sorts by what it takes for worst.
    pub is_metric_chosen: bool,
    /// The most functions, lines or stacks to show.
    pub limit: Option<usize>,
    /// Where to look for source files that have moved.
    pub source_directory: Option<PathBuf>,
    /// Use ANSI colours.
    pub colour: bool,
}
