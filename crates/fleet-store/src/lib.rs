//! The fleet's store: Parquet files in a folder or on S3, and a log that says which of them count.
//!
//! Any number of servers may share one store. Each change is one new entry of the log, made by a write that fails if the
//! name is taken, so the log orders all changes and no server needs to know of another. An upload is acknowledged
//! only once its entry is durable; there is nothing to replay after a crash. Every call blocks.
//!
//! SQL is not here. docs/fleet-store.md describes the files.

#![warn(missing_docs)]

mod batch;
mod catalog;
mod categories;
mod compaction;
mod error;
mod gauges;
mod ingest;
mod keys;
mod log;
mod merged;
mod objects;
mod read;
mod schema;
mod selection;
mod series;
mod stack_column;
mod stacks;
mod store;
mod upkeep;
mod write;

pub use catalog::{FORMAT, Segment};
pub use compaction::Compaction;
pub use error::Error;
pub use merged::Merged;
pub use objects::{Place, bucket};
pub use schema::Table;
pub use selection::{Matcher, Selection};
pub use series::{Curve, Series};
pub use store::{Snapshot, Store};
