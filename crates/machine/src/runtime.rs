//! What only a running program reveals: misses and mispredictions.
//!
//! Both models keep their state where translated code can read it, so the common case costs a few host instructions
//! and no call. The methods here are the reference for what that code must do.

mod batch;
mod cache;
mod line_map;
mod mapping;
mod memory;
mod predictor;
mod prefetcher;
pub mod raw;
mod sets;
mod stalls;
#[cfg(test)]
mod tests;
mod tlb;
mod tlb_sets;

pub use batch::{BatchModel, Record};
pub use memory::MemoryModel;
pub use predictor::{BranchSite, BtbSite, FETCH_WORD, Predictor, SharedWord};
pub use stalls::{Misses, Served};
