//! What only a running program reveals: misses and mispredictions.
//!
//! [`MemoryModel`] and [`Predictor`] keep their state where translated code can read it, so the common case costs a few
//! host instructions and no call. Their methods are the reference for what that code must do. [`BatchModel`] is for
//! code that only logs its accesses.

mod batch;
mod cache;
mod front_end;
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
pub use front_end::{Foresight, FrontEnd, Half, WrongPath};
pub use memory::{Holding, MemoryModel};
pub use predictor::{BranchSite, BtbIndex, BtbSite, FETCH_WORD, Predictor, SharedWord};
pub use stalls::{Misses, Served};
