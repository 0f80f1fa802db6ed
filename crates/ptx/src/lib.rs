//! PTX text to a plain, editable syntax tree, and back.
//!
//! [`parse`] checks syntax only: an instruction is a guard, an opcode, modifiers and operands, whatever the opcode. So
//! instructions newer than this crate pass through unchanged. Every node prints as PTX through `Display`; comments are
//! lost. [`Names`] resolves names through nested scopes, and [`Instruction::written`] and [`Instruction::read`] say how
//! an instruction uses them.
//!
//! ```
//! let add: whyslow_ptx::Instruction = "@!%p1 add.s32 %r1, %r2, 4;".parse().unwrap();
//! assert_eq!(add.written(), ["%r1"]);
//! assert_eq!(add.read(), ["%p1", "%r2"]);
//! ```

mod constants;
mod lex;
mod names;
mod operands;
mod parse;
mod print;
mod tree;
mod types;
mod uses;

pub use names::Names;
pub use parse::{parse, parse_statements};
pub use tree::*;
pub use types::{Space, Type};

/// How deep scopes, brackets and expressions may nest.
pub const MAX_NESTING: usize = 100;

/// Text that is not PTX.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} of the PTX: {problem}")]
pub struct Error {
    pub line: u32,
    pub problem: String,
}
