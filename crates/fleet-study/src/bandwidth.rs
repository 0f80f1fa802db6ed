//! How much of their memory's peak bandwidth the hosts use.

use serde::{Deserialize, Serialize};

use crate::scope::{Scope, VALUE};
use crate::sql::{Error, rows};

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
        let on_hosts = |services| format!("host IN (SELECT host FROM profiles WHERE {period} AND {services})");
        let hosts = scope.chosen_services.as_ref().map_or("TRUE".to_owned(), on_hosts);
        let sql = format!(
            "WITH readings AS (
               SELECT SUM({VALUE}) FILTER (WHERE metric = 'memory_bytes') AS moved,
                      SUM({VALUE}) FILTER (WHERE metric = 'memory_peak_bytes') AS peak, MAX(duration) AS took
               FROM profiles
               WHERE {period} AND metric IN ('memory_bytes', 'memory_peak_bytes') AND kind = 'measured' AND NOT gauge
                 AND {hosts}
               GROUP BY time, upload, host)
             SELECT LEAST(round(1000 * moved / peak), 1000) AS thousandths, COUNT(*) AS readings,
                    SUM(CAST(GREATEST(took, 1) AS DOUBLE)) AS length
             FROM readings WHERE moved IS NOT NULL AND peak > 0 GROUP BY 1 ORDER BY 1"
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
