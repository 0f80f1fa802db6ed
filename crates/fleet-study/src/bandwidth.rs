//! How much of their memory's peak bandwidth the hosts use.

use serde::{Deserialize, Serialize};

use crate::scope::{Scope, VALUE, duty};
use crate::sql::{Error, WEEK, rows};

/// Shares of the peak, to a thousandth. A reading counts for as long as it took.
#[derive(Serialize)]
pub struct Bandwidth {
    pub readings: u64,
    pub median: f64,
    pub percentile_95: f64,
    pub highest: f64,
    /// A share of the peak, and the share of the time at or below it.
    pub points: Vec<(f64, f64)>,
}

impl Bandwidth {
    pub fn new(scope: &Scope) -> Result<Option<Self>, Error> {
        #[derive(Deserialize)]
        struct Bin {
            thousandths: f64,
            readings: u64,
            length: f64,
        }
        let period = &scope.period;
        // Memory is the host's, and has no service.
        let on_hosts = |services| {
            let hosts = format!("SELECT DISTINCT host AS chosen FROM profiles WHERE {period} AND {services}");
            format!("({hosts}) hosts RIGHT SEMI JOIN profiles ON chosen = host")
        };
        let profiles = scope.chosen_services.as_ref().map_or("profiles".to_owned(), on_hosts);
        // A host's peak is a rate that seldom changes. Pairing it with each reading would take memory for them all.
        let sql = format!(
            "WITH readings AS (
               SELECT host, {WEEK} AS week, metric, {VALUE} AS v, CAST(duration AS DOUBLE) AS took, {} AS duty
               FROM {profiles} WHERE {period} AND kind = 'measured' AND NOT gauge AND duration > 0),
             peaks AS (
               SELECT host, week, SUM(v) / SUM(took) AS rate FROM readings
               WHERE metric = 'memory_peak_bytes' AND v > 0 GROUP BY host, week)
             SELECT LEAST(round(1000 * v / took / rate), 1000) AS thousandths, COUNT(*) AS readings,
                    SUM(took / duty) AS length
             FROM peaks JOIN readings USING (host, week) WHERE metric = 'memory_bytes' GROUP BY 1 ORDER BY 1",
            duty()
        );
        let bins: Vec<Bin> = rows(scope.query, "the memory bandwidth", &sql)?;
        let total: f64 = bins.iter().map(|bin| bin.length).sum();
        let point = |below: &mut f64, bin: &Bin| {
            *below += bin.length;
            Some((bin.thousandths / 1000.0, *below / total))
        };
        let points: Vec<_> = bins.iter().scan(0.0, point).collect();
        let at = |quantile: f64| points.iter().find(|(_, below)| *below >= quantile).map_or(1.0, |(share, _)| *share);
        let (median, percentile_95, readings) = (at(0.5), at(0.95), bins.iter().map(|bin| bin.readings).sum());
        Ok(points.last().copied().map(|(highest, _)| Self { readings, median, percentile_95, highest, points }))
    }
}
