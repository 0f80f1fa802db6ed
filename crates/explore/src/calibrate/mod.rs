//! Describes this computer: `probes` time microbenchmarks, `settings` turns the readings into keys, and `text` lays
//! them over the nearest shipped description. Only the probes depend on timing, or on the host's instruction set.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

mod curve;
#[cfg(target_arch = "x86_64")]
mod probes;
mod readings;
mod settings;
#[cfg(test)]
mod tests;
mod text;

use whyslow_machine::Machine;

/// This computer, described.
pub struct Calibration {
    /// Its `text` is the commented TOML to save.
    pub machine: Machine,
    /// Keys for which the measurements gave no clear answer.
    pub unclear: Vec<&'static str>,
}

/// Why this computer could not be described.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "only an x86-64 computer can be calibrated, and this one is {}; \
         start from `whyslow machine show NAME` and edit it instead",
        std::env::consts::ARCH
    )]
    NotX86,
    #[error("the measurements describe no machine ({0}); calibrate again, on real hardware and with less running")]
    Implausible(#[from] whyslow_machine::Error),
}

/// Measures this computer for half a minute, telling `progress` what it is about to measure.
#[cfg(target_arch = "x86_64")]
pub fn calibrate(progress: impl FnMut(&str)) -> Result<Calibration, Error> {
    let base = Machine::like_host()?;
    describe(&base, &probes::measure(&base, std::time::Duration::from_secs(1), progress))
}

/// Fails: the microbenchmarks are x86-64 code.
#[cfg(not(target_arch = "x86_64"))]
pub fn calibrate(_progress: impl FnMut(&str)) -> Result<Calibration, Error> {
    Err(Error::NotX86)
}

fn describe(base: &Machine, readings: &readings::Readings) -> Result<Calibration, Error> {
    let settings = settings::infer(base, readings);
    Ok(Calibration { machine: text::lay_over(base, &settings.found)?, unclear: settings.unclear })
}
