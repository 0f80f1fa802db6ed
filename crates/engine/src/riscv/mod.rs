//! The RISC-V front end: blocks, their semantics, and the two ways to run them.

pub mod block;
mod core;
pub mod costs;
mod executor;
mod interpreter;
pub mod semantics;

pub use self::core::{Core, SP};
pub use executor::Executor;
pub use interpreter::{Flow, Probed, Stopped};
