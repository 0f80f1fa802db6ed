//! What any translator to x86-64 needs from the host: a code buffer, an assembler and a way to catch faults.

mod assembler;
mod buffer;
pub(crate) mod faults;

pub(crate) use assembler::{Assembler, JUMP_BYTES, Jump, Operand, Section, absolute, at, indexed, resized};
pub(crate) use buffer::{NearMemory, Placement, Variables};
