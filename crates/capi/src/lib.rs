//! The C API: a library that puts a profiled RISC-V core into someone else's simulator.
//!
//! `include/whyslow.h` is the contract, and `include/whyslow_systemc.h` builds a TLM-2.0 module on it. The core itself
//! is [`whyslow_engine::attached`]. This crate checks what the engine takes for granted, such as the order of calls and
//! the sanity of an address map, and turns every failure into text.
//!
//! To survive a panic the library must unwind, which the release profile does not. So it has a profile of its own,
//! `capi`, and `scripts/install-capi` builds it.

mod boundary;
mod config;
mod exports;
mod pause;
mod ram;
mod run;

pub use boundary::{Guarded, status, whyslow_error};
