//! The RISC-V front end: blocks, their semantics, and the two ways to run them.

mod block;
mod code_pages;
mod core;
mod costs;
mod executor;
mod front_end;
mod interpreter;
#[cfg(target_arch = "x86_64")]
mod jit;
mod probe_choice;
mod processor;
mod semantics;
mod trace;

use self::core::{Core, SP};
pub use self::processor::RiscV;
