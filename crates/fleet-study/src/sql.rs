//! Asking the store.

use chrono::{DateTime, NaiveDate};
use serde::de::DeserializeOwned;

/// Runs a query, and gives its rows as JSON: `[{COLUMN: value}]`.
pub type Query<'a> = &'a dyn Fn(&str) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>>;

/// Why there is no study.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A query failed.
    #[error("asking for {what}: {cause}")]
    Query {
        /// What it was for.
        what: &'static str,
        /// In the server's words.
        cause: String,
    },
    /// The store has not what was asked for.
    #[error("{0}")]
    Absent(String),
}

/// `time` in milliseconds since 1970.
pub const MILLISECONDS: &str = "CAST(time AS BIGINT)";
/// The number of `time`'s week. Weeks begin on Monday, and 1970 began on a Thursday.
pub const WEEK: &str = "((CAST(time AS BIGINT) + 259200000) / 604800000)";

pub fn monday(week: i64) -> NaiveDate {
    DateTime::from_timestamp(week.saturating_mul(604_800).saturating_sub(259_200), 0).unwrap_or_default().date_naive()
}

pub fn rows<Row: DeserializeOwned>(query: Query, what: &'static str, sql: &str) -> Result<Vec<Row>, Error> {
    let answer = query(sql).map_err(|cause| Error::Query { what, cause: cause.to_string() })?;
    let foreign = |cause| Error::Query { what, cause: format!("the answer is not that of a fleet server: {cause}") };
    serde_json::from_slice(&answer).map_err(foreign)
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// `('a', 'b')`
pub fn literals(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("({})", texts.into_iter().map(|text| literal(text.as_ref())).collect::<Vec<_>>().join(", "))
}
