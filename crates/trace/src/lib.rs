//! Commit logs, waveforms and counter files, turned into profiles.

pub mod fold;
pub mod probe;
pub mod read;
