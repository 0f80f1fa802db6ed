//! What only a running program reveals: misses and mispredictions.
//!
//! Both models keep their state where translated code can read it, so the common case costs a few host instructions
//! and no call. The methods here are the reference for what that code must do.

mod cache;
mod line_map;
mod mapping;
mod memory;
mod predictor;
pub mod raw;
#[cfg(test)]
mod tests;
mod tlb;

pub use memory::{MemoryModel, Misses};
pub use predictor::{BranchSite, BtbSite, FETCH_WORD, Predictor, SharedWord};
