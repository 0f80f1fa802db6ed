//! Work made of many runs. [`calibrate`] describes this computer by measuring it, and [`fit`] tunes a description to
//! commit traces.

mod calibrate;
pub mod fit;

pub use calibrate::{Calibration, Error, calibrate};
