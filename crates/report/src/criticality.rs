//! How much the timing of instructions and lines matters.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::Serialize;
use whyslow_profile::{Criticality, Location, Profile};

use crate::table::Cell;
use crate::text::{PLAIN, WARM};

pub(crate) const HEADINGS: [&str; 3] = ["critical", "local", "global"];

/// The sums for each key. Empty if the profile has no graph.
pub(crate) fn by<Key: Eq + Hash>(profile: &Profile, key: impl Fn(&Location) -> Key) -> FxHashMap<Key, Criticality> {
    let mut all: FxHashMap<Key, Criticality> = FxHashMap::default();
    for (&location, &sums) in profile.explanation().into_iter().flat_map(|found| &found.instructions) {
        *all.entry(key(profile.location(location))).or_default() += sums;
    }
    all
}

/// Per execution.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Means {
    /// From 0 to 1.
    pub critical: f64,
    /// In cycles, as is the next.
    pub local_slack: f64,
    pub global_slack: f64,
}

impl Means {
    pub fn of(&Criticality { executions, critical, local_slack, global_slack }: &Criticality) -> Option<Self> {
        let [critical, local_slack, global_slack] = [critical, local_slack, global_slack].map(|sum| sum / executions);
        (executions > 0.0).then_some(Self { critical, local_slack, global_slack })
    }

    /// Under [`HEADINGS`].
    pub fn cells(self) -> [Cell; 3] {
        let cycles = |slack: f64| Cell::plain(format!("{slack:.0$}", usize::from(slack < 9.95)));
        let critical = Cell(format!("{:.0}%", 100.0 * self.critical), if self.critical >= 0.5 { WARM } else { PLAIN });
        [critical, cycles(self.local_slack), cycles(self.global_slack)]
    }
}
