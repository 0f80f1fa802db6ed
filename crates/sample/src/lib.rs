//! Sampling on the real CPU.
