//! What nvcc puts in a program, and how to start one under the shim.
//!
//! The command line uses this crate before a program starts, and `whyslow-cuda-shim` uses it inside the program.
//! Errors are sentences for the user, with cause and remedy.

mod binary;
pub mod driver;
pub mod fatbin;
mod start;

pub use binary::{Binary, Function, Runtime};
pub use start::{Mode, check_program, environment};
