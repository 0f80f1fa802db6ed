//! The guest's world: everything around the instructions that an engine runs.
//!
//! [`elf::inspect`] says what kind of program a file is. A [`linux::Process`] or a [`board::Board`] loads it into a
//! [`Memory`] and implements [`World`], through which an engine asks which thread to run and for how long, and hands
//! back system calls, faults and device accesses. Nothing here executes an instruction or knows what one costs.
//!
//! Threads are green and take turns by instruction count, so a run repeats exactly and an engine needs no locks.
//! Guest memory is one flat host mapping, so translated code reaches it with a single addition. Hosts are 64-bit Linux.

pub mod board;
pub mod elf;
mod hart;
mod host_signals;
pub mod linux;
mod load_error;
mod memory;
mod script;
mod world;
pub mod x86;

pub use hart::{Exception, Hart};
pub use host_signals::{forward_signal, install_signal_handlers, interrupted};
pub use load_error::LoadError;
pub use memory::{Memory, Protection, SharedRam};
pub use world::{Clock, Event, ExitStatus, Step, ThreadId, World};
