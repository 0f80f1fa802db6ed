//! Work made of many runs. So far that is [`calibrate`], which describes this computer by measuring it.

mod calibrate;

pub use calibrate::{Calibration, Error, calibrate};
