//! Sampling on the real CPU, with `perf_event_open`.
//!
//! [`record`] profiles one command or process in full detail. A [`Monitor`] samples without end in bounded memory, and
//! leaves out lines and inlined frames to do so.
//!
//! The kernel copies the top of each sampled stack into a ring per CPU. One thread does nothing but empty the rings, so
//! that slow work loses no samples. The caller's thread puts the records in order, follows each process's mappings and
//! unwinds. Addresses get their names only when a profile is taken, once each.

#![warn(missing_docs)]

mod binaries;
pub mod counters;
mod error;
mod events;
mod jit;
mod monitor;
mod naming;
mod processes;
mod procfs;
mod queue;
mod recording;
mod records;
mod ring;
mod sampler;
mod signals;
mod tree;

pub use error::Error;
pub use events::{Rate, Target, describe_sampling};
pub use monitor::{Interval, Monitor};
pub use processes::Labels;
pub use recording::{Subject, record};
