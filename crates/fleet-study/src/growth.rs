//! A steady rate of growth, fitted to weekly readings.

use serde::Serialize;

pub const FEWEST_READINGS: usize = 4;
/// From the first reading to the last. A year cannot be told from less.
pub const FEWEST_WEEKS: i64 = 8;
const WEEKS_A_YEAR: f64 = 365.25 / 7.0;

/// As fractions: 0.27 is 27% more each year.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Growth {
    pub a_year: f64,
    /// The ends of its 95% interval.
    pub low: f64,
    pub high: f64,
}

impl Growth {
    /// Least squares on the logarithms of `readings`, which are positive and in the order of their weeks.
    pub fn fit(readings: &[(i64, f64)]) -> Option<Self> {
        if readings.len() < FEWEST_READINGS || readings.last()?.0 - readings[0].0 < FEWEST_WEEKS {
            return None;
        }
        let count = readings.len() as f64;
        let points = || readings.iter().map(|&(week, value)| (week as f64 / WEEKS_A_YEAR, value.ln()));
        let sum = |term: &dyn Fn(f64, f64) -> f64| points().map(|(x, y)| term(x, y)).sum::<f64>();
        let (mean_x, mean_y) = (sum(&|x, _| x) / count, sum(&|_, y| y) / count);
        let spread = sum(&|x, _| (x - mean_x).powi(2));
        let slope = sum(&|x, y| (x - mean_x) * (y - mean_y)) / spread;
        let freedom = count - 2.0;
        let error = (sum(&|x, y| (y - mean_y - slope * (x - mean_x)).powi(2)) / freedom / spread).sqrt();
        // Student's t at 97.5%, within 2% from two degrees of freedom on.
        let margin = (1.96 + 2.3 / freedom + 4.7 / freedom.powi(2)) * error;
        Some(Self { a_year: slope.exp_m1(), low: (slope - margin).exp_m1(), high: (slope + margin).exp_m1() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_is_found_across_missing_weeks() {
        let reading = |week: i64| (2900 + week, 5000.0 * 1.27f64.powf(week as f64 * 7.0 / 365.25));
        let growth = Growth::fit(&[0, 1, 30, 90].map(reading)).unwrap();
        assert!([growth.a_year, growth.low, growth.high].iter().all(|rate| (rate - 0.27).abs() < 1e-9), "{growth:?}");
        assert!(Growth::fit(&[0, 30, 90].map(reading)).is_none());
        assert!(Growth::fit(&[0, 1, 2, 3, 4, 5, 6, 7].map(reading)).is_none());
    }

    #[test]
    fn the_interval_is_students() {
        // The logarithms 0, 1, 1, 0 at even steps have no slope, and residuals of a half: the slope's standard error
        // is √(1/2 / 5) a step. A table gives t = 4.303.
        let growth = Growth::fit(&[(0, 1.0), (52, 1f64.exp()), (104, 1f64.exp()), (156, 1.0)]).unwrap();
        let margin = 4.303 * 0.1f64.sqrt() * WEEKS_A_YEAR / 52.0;
        assert!(growth.a_year.abs() < 1e-9 && (growth.high.ln_1p() / margin - 1.0).abs() < 0.01, "{growth:?}");
    }
}
