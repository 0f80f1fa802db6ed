//! The RISC-V front end: blocks, their semantics, and the two ways to run them.

pub mod block;
mod code_pages;
mod core;
pub mod costs;
mod executor;
mod front_end;
mod interpreter;
#[cfg(target_arch = "x86_64")]
mod jit;
mod probe_choice;
pub mod semantics;

pub use self::core::{Core, SP};
pub use executor::Executor;
pub use interpreter::{Flow, Stopped};
