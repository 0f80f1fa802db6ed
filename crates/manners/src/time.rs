//! Lengths of time on the command line.

use std::time::Duration;

/// A number with its unit, or a bare one of seconds.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(text).ok());
    time.ok_or_else(|| "write a number of seconds, or a time such as 500ms, 90s or 5min".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_number_is_of_seconds() {
        for (text, milliseconds) in [("30", 30_000), ("0.5", 500), ("20ms", 20), ("1min 30s", 90_000)] {
            assert_eq!(parse_time(text), Ok(Duration::from_millis(milliseconds)));
        }
        for text in ["", "-1", "NaN", "inf", "soon"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
