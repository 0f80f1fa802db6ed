//! Sampling on the real CPU.

pub mod counters;
