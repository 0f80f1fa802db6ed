//! How many cores were busy: CPU time, over the time in which anything was profiled.

use serde::Deserialize;

use crate::scope::Scope;
use crate::sql::{Error, MILLISECONDS, rows};

/// Of the profiles that have a duration.
#[derive(Default, Deserialize)]
pub struct Coverage {
    pub seconds: Option<f64>,
    pub value: Option<f64>,
}

impl Coverage {
    /// The length of the union of the profiles' intervals. Those that begin in one minute are taken as one, so that
    /// years of them can be sorted.
    pub fn new(scope: &Scope) -> Result<Self, Error> {
        let (profiles, weight) = (scope.rows_of("profiles"), scope.weight());
        let sql = format!(
            "WITH minutes AS (
               SELECT CAST(MIN({MILLISECONDS}) AS DOUBLE) AS began, MAX({MILLISECONDS} + duration / 1e6) AS ended,
                      SUM({weight}) AS v
               FROM {profiles} AND duration > 0 GROUP BY {MILLISECONDS} / 60000),
             chained AS (
               SELECT *, MAX(ended) OVER (ORDER BY began ROWS UNBOUNDED PRECEDING) AS reach FROM minutes),
             steps AS (SELECT *, LAG(reach) OVER (ORDER BY began) AS before FROM chained)
             SELECT SUM(reach - GREATEST(began, before)) / 1e3 AS seconds, SUM(v) AS value FROM steps"
        );
        Ok(rows(scope.query, "the time covered", &sql)?.pop().unwrap_or_default())
    }

    /// On average, if the metric is CPU time.
    pub fn cores(&self) -> Option<f64> {
        Some(self.value? / 1e9 / self.seconds.filter(|&seconds| seconds > 0.0)?)
    }
}
