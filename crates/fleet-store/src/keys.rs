//! Knows which uploads the store has.
//!
//! An upload's time never changes, so a repeat can only be in the segments of that hour. Their keys are read when the
//! hour is first written to. Hence a repeat is recognised for as long as the first is kept, by any server.

use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Error;
use crate::catalog::Catalog;
use crate::objects::Objects;
use crate::read::{File, texts};
use crate::schema::Table;

/// Past this many keys, the hours that were not asked for last are forgotten.
const REMEMBERED: usize = 4_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(u128);

impl Key {
    pub fn new(key: &str, time: i64) -> Self {
        let mut bytes = [0; 16];
        blake3::Hasher::new().update(&time.to_le_bytes()).update(key.as_bytes()).finalize_xof().fill(&mut bytes);
        Self(u128::from_le_bytes(bytes))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:032x}", self.0)
    }
}

#[derive(Default)]
struct Hour {
    segments: FxHashSet<String>,
    keys: FxHashSet<Key>,
}

#[derive(Default)]
pub struct Keys {
    hours: FxHashMap<i64, Hour>,
    last_loss: u64,
}

impl Keys {
    /// The keys in that hour's segments.
    pub fn of_hour(&mut self, objects: &dyn Objects, catalog: &Catalog, hour: i64) -> Result<&FxHashSet<Key>, Error> {
        if std::mem::replace(&mut self.last_loss, catalog.last_loss) != catalog.last_loss {
            self.hours.clear();
        }
        if !self.hours.contains_key(&hour)
            && self.hours.values().map(|it| it.keys.len() + 100).sum::<usize>() > REMEMBERED
        {
            self.hours.retain(|other, _| other.abs_diff(hour) <= 1);
        }
        let known = self.hours.entry(hour).or_default();
        known.segments.retain(|name| catalog.segments.contains_key(name));
        for segment in catalog.of_hour(hour) {
            if !known.segments.contains(&segment.name) {
                File::open(objects, segment, Table::Profiles)?.each(
                    Some(&["upload"]),
                    |_| true,
                    |rows| {
                        let keys = texts(rows, "upload").1.iter().flatten();
                        known.keys.extend(keys.filter_map(|key| u128::from_str_radix(key, 16).ok()).map(Key));
                    },
                )?;
                known.segments.insert(segment.name.clone());
            }
        }
        Ok(&known.keys)
    }

    /// Saves reading back a segment that this server has just committed.
    pub fn add(&mut self, hour: i64, segment: &str, keys: impl Iterator<Item = Key>) {
        let known = self.hours.entry(hour).or_default();
        known.segments.insert(segment.to_owned());
        known.keys.extend(keys);
    }
}
