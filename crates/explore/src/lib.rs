//! Work made of many runs. [`calibrate`] describes this computer by measuring it, and [`fit`] tunes a description to
//! commit traces. [`sweep`] has the parts of a comparison of many machines.

mod calibrate;
pub mod fit;
pub mod sweep;

pub use calibrate::{Calibration, Error, calibrate};
