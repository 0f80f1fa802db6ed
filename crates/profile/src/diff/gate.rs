//! Limits on how much a total may grow.

use std::fmt;
use std::str::FromStr;

use super::Change;

/// Keeps every product in [`Threshold::judge`] within 128 bits.
const MOST_DECIMALS: usize = 15;

/// `instructions=1.5%`, `cycles=20000` or `allocations@parse=0`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Threshold {
    /// As it was typed, with any region.
    pub metric: String,
    /// As it was typed.
    pub limit: String,
    /// The limit is the first over the second, so that no rounding decides a verdict.
    fraction: (u64, u64),
    is_relative: bool,
}

/// How a change stands to a [`Threshold`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is at or below the limit.
    Passed,
    /// It is above the limit, but no larger than sampling would explain.
    WithinInterval,
    /// It is a regression.
    Failed,
}

/// A threshold cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{0}; write METRIC=PERCENT or METRIC=AMOUNT, as in instructions=1.5%, l1d_misses=2000 or cycles=3M")]
pub struct BadThreshold(&'static str);

impl Threshold {
    /// From an old total of zero, any growth exceeds every percentage.
    pub fn judge(&self, change: Change) -> Verdict {
        let (numerator, denominator) = self.fraction;
        let scale = if self.is_relative { change.old } else { 1 };
        let growth = change.new.saturating_sub(change.old);
        if u128::from(growth) * u128::from(denominator) <= u128::from(numerator) * u128::from(scale) {
            Verdict::Passed
        } else if change.is_significant() {
            Verdict::Failed
        } else {
            Verdict::WithinInterval
        }
    }
}

impl FromStr for Threshold {
    type Err = BadThreshold;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (metric, limit) = text.rsplit_once('=').ok_or(BadThreshold("there is no `=`"))?;
        let (metric, limit) = (metric.trim(), limit.trim());
        if metric.is_empty() {
            return Err(BadThreshold("no metric is named"));
        }
        let unit = limit.chars().next_back().filter(|last| "%kKmMgG".contains(*last));
        let number = limit[..limit.len() - usize::from(unit.is_some())].trim_end();
        let (digits, denominator) = decimal(number.strip_prefix('+').unwrap_or(number))?;
        let fraction = match unit.map(|unit| unit.to_ascii_lowercase()) {
            Some('%') => (digits, denominator * 100),
            Some('k') => (digits.saturating_mul(1_000), denominator),
            Some('m') => (digits.saturating_mul(1_000_000), denominator),
            Some('g') => (digits.saturating_mul(1_000_000_000), denominator),
            _ => (digits, denominator),
        };
        let is_relative = unit == Some('%');
        if fraction.0 == u64::MAX {
            return Err(BadThreshold("the limit has too many digits"));
        }
        if !is_relative && !fraction.0.is_multiple_of(fraction.1) {
            return Err(BadThreshold("an amount is a whole number, and a percentage needs its `%`"));
        }
        if is_relative && number.contains(',') {
            return Err(BadThreshold("a percentage takes a decimal point, not a comma"));
        }
        Ok(Self { metric: metric.to_owned(), limit: limit.to_owned(), fraction, is_relative })
    }
}

/// A number's digits, and the power of ten that divides them.
fn decimal(number: &str) -> Result<(u64, u64), BadThreshold> {
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    let digits = whole.replace([',', '_'], "") + decimals;
    // `1,5` must not pass for 15.
    let is_grouped = whole.split([',', '_']).skip(1).all(|group| group.len() == 3);
    if number.starts_with('-') {
        Err(BadThreshold("the limit is negative"))
    } else if digits.is_empty() || !is_grouped || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        Err(BadThreshold("the limit is not a number"))
    } else {
        let value = digits.parse().ok().filter(|_| decimals.len() <= MOST_DECIMALS);
        Ok((value.ok_or(BadThreshold("the limit has too many digits"))?, 10u64.pow(decimals.len() as u32)))
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}={}", self.metric, self.limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_itself_passes_and_one_more_fails() {
        for (limit, old, allowed) in [
            ("2%", 1000, 20),
            ("0.1%", 3000, 3),
            ("7%", 100, 7),
            ("0.07%", 10_000, 7),
            (" +.5 % ", 1999, 9),
            ("1%", 4_000_000_000_000_000_100, 40_000_000_000_000_001),
            ("0.000000000000001%", 1 << 62, 46),
            ("0%", 5, 0),
            ("500%", 0, 0),
            ("0", 0, 0),
            ("12", 0, 12),
            ("1,000", 7, 1000),
            ("2_000_000", 7, 2_000_000),
            ("1.5k", 7, 1500),
            ("3M", 7, 3_000_000),
            ("2g", 7, 2_000_000_000),
        ] {
            let threshold: Threshold = format!("m={limit}").parse().unwrap();
            let verdicts = [0, old + allowed, old + allowed + 1].map(|new| threshold.judge(Change::exact(old, new)));
            assert_eq!(verdicts, [Verdict::Passed, Verdict::Passed, Verdict::Failed], "{limit} of {old}");
        }
    }

    #[test]
    fn a_doubtful_limit_is_refused() {
        let limits =
            ["", "%", "k", ".", "-1%", "1,5%", "1,500%", "1,5", "0.02", "NaN%", "inf", "1e3", "2%%", "2é", "1.2.3"];
        for limit in limits.into_iter().chain(["99999999999999999999", "99999999999G", "0.0000000000000001%"]) {
            assert!(format!("m={limit}").parse::<Threshold>().is_err(), "{limit}");
        }
        assert!("2%".parse::<Threshold>().is_err() && "=2%".parse::<Threshold>().is_err());
    }
}
