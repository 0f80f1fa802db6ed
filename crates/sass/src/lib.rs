//! Rewrites NVIDIA's machine code, so that chosen instructions of a kernel run handlers. It executes none of it.
//!
//! [`Kernel::read`] describes a kernel of a [`Cubin`], with the help of the toolkit's `nvdisasm`. [`Handler::compile`] turns
//! PTX into code whose registers can be renamed. [`rewrite`] replaces each chosen instruction by a jump to a trampoline, which
//! holds its handlers and the instruction itself. Nothing else moves, so every address that the program holds stays valid.
//!
//! What depends on the architecture is in `sm_90.toml`. docs/gpu-sass.md has the method. Errors are clauses for the user.

mod access;
mod architecture;
mod assembler;
mod attributes;
mod cubin;
mod flow;
mod handler;
mod kernel;
mod lines;
mod listing;
mod registers;
mod rewrite;
mod scratch;
mod tools;
mod trampoline;
mod word;

#[cfg(test)]
mod tests;

pub use access::{Access, AccessKind, Space};
pub use architecture::{Architecture, Traits};
pub use cubin::{Cubin, Variable};
pub use handler::Handler;
pub use kernel::{Function, Kernel, Place};
pub use lines::Position;
pub use listing::Instruction;
pub use registers::{Condition, File, Register};
pub use rewrite::{Call, Options, Rewritten, Shards, Site, Source, rewrite};
pub use tools::Tools;
