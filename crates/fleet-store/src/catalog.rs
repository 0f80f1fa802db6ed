//! What the log holds: which segments count, and the rules that categorise them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::schema::Table;

/// The version of the store's files.
pub const FORMAT: u32 = 1;

pub(crate) const LOG: &str = "log";
pub(crate) const CHECKPOINTS: &str = "checkpoints";
pub(crate) const UNFINISHED: &str = "unfinished";
/// How our files in that folder begin.
pub(crate) const TEMPORARY: &str = "whyslow-";

/// In milliseconds. No segment spans two.
pub(crate) const HOUR: i64 = 3_600_000;

/// Some uploads of one hour: a file for each [`Table`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// Its hour and a UUID.
    pub name: String,
    /// The time of its earliest upload, in milliseconds since 1970.
    pub first: i64,
    /// The time of its latest upload.
    pub last: i64,
    /// When it was written.
    pub written: i64,
    /// The rows of its samples.
    pub rows: u64,
    /// The largest of its metrics' totals, or `u64::MAX`.
    pub largest_total: u64,
    /// The length of its file of samples.
    pub sample_bytes: u64,
    /// The length of its file of profiles.
    pub profile_bytes: u64,
    /// The same for all the segments that one merge gave.
    pub run: String,
    /// A hash of the rules that categorised it.
    pub rules: String,
}

impl Segment {
    /// The name of one of its files in the store.
    pub fn file(&self, table: Table) -> String {
        format!("{}/{}.parquet", table.name(), self.name)
    }

    /// The length of that file.
    pub fn bytes(&self, table: Table) -> u64 {
        match table {
            Table::Samples => self.sample_bytes,
            Table::Profiles => self.profile_bytes,
        }
    }

    pub(crate) fn hour(&self) -> i64 {
        self.first.div_euclid(HOUR)
    }
}

/// The start of the name of each segment of an hour.
pub(crate) fn hour_name(hour: i64) -> String {
    chrono::DateTime::from_timestamp_millis(hour * HOUR).unwrap_or_default().format("%Y-%m-%dT%H").to_string()
}

/// One change. A checkpoint is the change that leads from nothing to its version.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub format: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add: Vec<Segment>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remove: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<String>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub version: u64,
    pub segments: BTreeMap<String, Arc<Segment>>,
    pub rules: Arc<str>,
    /// The last version at which uploads may have left the store.
    pub last_loss: u64,
}

impl Catalog {
    /// Gives the segments that it removed.
    pub fn apply(&mut self, version: u64, entry: Entry) -> Vec<Arc<Segment>> {
        // A checkpoint skips versions.
        if entry.add.is_empty() && !entry.remove.is_empty() || self.version == 0 {
            self.last_loss = version;
        }
        self.version = version;
        self.segments.extend(entry.add.into_iter().map(|segment| (segment.name.clone(), Arc::new(segment))));
        if let Some(rules) = entry.rules {
            self.rules = rules.into();
        }
        entry.remove.iter().filter_map(|name| self.segments.remove(name)).collect()
    }

    pub fn of_hour(&self, hour: i64) -> impl Iterator<Item = &Arc<Segment>> {
        self.segments.range(hour_name(hour)..hour_name(hour + 1)).map(|(_, segment)| segment)
    }

    pub fn checkpoint(&self) -> Entry {
        let add = self.segments.values().map(|segment| Segment::clone(segment)).collect();
        Entry { format: FORMAT, add, remove: Vec::new(), rules: Some(self.rules.to_string()) }
    }
}
