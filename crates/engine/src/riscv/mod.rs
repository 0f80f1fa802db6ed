//! The RISC-V front end: blocks, their semantics, and the two ways to run them.

mod block;
mod code_pages;
mod core;
mod costs;
mod custom;
mod executor;
mod front_end;
mod heap;
mod interpreter;
#[cfg(target_arch = "x86_64")]
mod jit;
mod offload;
mod outside;
mod patterns;
mod probe_choice;
mod processor;
pub mod replay;
mod scratchpads;
mod semantics;
mod spin;
mod trace;

pub use self::core::Core;
use self::core::SP;
pub use self::offload::Offloaded;
pub use self::outside::{Passed, Site};
pub use self::processor::{Performed, RiscV};
pub use self::spin::spins;
