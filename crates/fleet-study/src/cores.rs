//! How many cores were busy: CPU time, over the time in which anything was profiled.

use serde::Deserialize;

use crate::scope::{Scope, duty};
use crate::sql::{Error, MILLISECONDS, rows};

/// Of the profiles that have a duration.
#[derive(Default, Deserialize)]
pub struct Coverage {
    pub seconds: Option<f64>,
    pub value: Option<f64>,
}

impl Coverage {
    /// The length of the union of the profiles' intervals, where a burst stands for the whole interval around it.
    ///
    /// Bursts fall at random, so a gap as long as their interval is no gap. Nor is one of a minute, which lets the
    /// profiles of each minute be taken as one: years of them could not be sorted.
    pub fn new(scope: &Scope) -> Result<Self, Error> {
        let (profiles, weight, duty) = (scope.rows_of("profiles"), scope.weight(), duty());
        let sql = format!(
            "WITH spans AS (
               SELECT {MILLISECONDS} + duration / 2e6 AS middle, duration / 1e6 / {duty} AS length, {duty} < 1 AS burst,
                      {MILLISECONDS} / 60000 AS minute, {weight} AS part
               FROM {profiles} AND duration > 0),
             minutes AS (
               SELECT minute, MIN(middle - length / 2) AS began, MAX(middle + length / 2) AS ended, SUM(part) AS v,
                      GREATEST(60000, MAX(CASE WHEN burst THEN length END)) AS slack
               FROM spans GROUP BY minute),
             chained AS (
               SELECT *, MAX(ended) OVER (ORDER BY began, minute ROWS UNBOUNDED PRECEDING) AS reach FROM minutes),
             steps AS (SELECT *, LAG(reach) OVER (ORDER BY began, minute) AS before FROM chained)
             SELECT SUM(reach - CASE WHEN began - before <= slack THEN before ELSE began END) / 1e3 AS seconds,
                    SUM(v) AS value
             FROM steps"
        );
        Ok(rows(scope.query, "the time covered", &sql)?.pop().unwrap_or_default())
    }

    /// On average, if the metric is CPU time.
    pub fn cores(&self) -> Option<f64> {
        Some(self.value? / 1e9 / self.seconds.filter(|&seconds| seconds > 0.0)?)
    }
}
