//! The checker of rewritten machine code: what it passes, and what it catches.

mod assembled;
mod built;
mod mutant;
mod verdicts;
