//! Waveforms, sampled at each rising edge of a clock.

mod fst;
mod sampler;
mod signals;
mod vcd;

pub(super) use self::fst::{is_fst, read as read_fst};
pub use self::signals::Signals;
pub(super) use self::vcd::{is_vcd, read as read_vcd};
