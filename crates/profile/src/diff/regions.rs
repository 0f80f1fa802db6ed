//! What changed in each region, and which limits apply there.

use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;

use super::{Change, Diff, Presence, Threshold};
use crate::regions::list;
use crate::{Error, Profile};

/// A region, in both profiles.
#[derive(Clone, Debug)]
pub struct RegionChange {
    /// With the names of those around it.
    pub name: String,
    /// Which profiles have it.
    pub presence: Presence,
    /// How often it was entered.
    pub entries: Change,
    /// By the position of their metric in [`Diff::metrics`].
    pub totals: Vec<Change>,
}

/// A threshold, and one total that it applies to.
#[derive(Clone, Copy, Debug)]
pub struct Limit<'a> {
    /// A position in [`Diff::metrics`].
    pub metric: usize,
    /// A position in [`Diff::regions`], or none for the whole run.
    pub region: Option<usize>,
    /// How far the total may grow.
    pub threshold: &'a Threshold,
}

pub(super) fn pair([old, new]: [&Profile; 2], columns: &[[usize; 2]]) -> Vec<RegionChange> {
    let (mut changes, mut by_name) = (Vec::new(), FxHashMap::default());
    let mut add = |side: usize, profile, alone, field: fn(&mut Change) -> &mut u64| {
        for region in Profile::regions(profile) {
            let index = *by_name.entry(region.name).or_insert(changes.len());
            if index == changes.len() {
                let (name, totals) = (region.name.to_owned(), vec![Change::default(); columns.len()]);
                changes.push(RegionChange { name, presence: alone, entries: Change::default(), totals });
            } else {
                changes[index].presence = Presence::Both;
            }
            *field(&mut changes[index].entries) = region.entries;
            for (change, column) in changes[index].totals.iter_mut().zip(columns) {
                *field(change) = region.totals[column[side]];
                change.variance += region.variances[column[side]];
            }
        }
    };
    add(1, new, Presence::OnlyNew, |change| &mut change.new);
    add(0, old, Presence::OnlyOld, |change| &mut change.old);
    changes
}

impl Diff<'_> {
    /// Where each threshold applies. One that names a region in full takes the place of patterns that match it.
    ///
    /// A region that only the new profile has gets no limit, or adding one would count as a regression.
    pub fn limits<'a>(&self, thresholds: &'a [Threshold]) -> Result<Vec<Limit<'a>>, Error> {
        let (mut limits, mut named) = (Vec::new(), FxHashSet::default());
        for threshold in thresholds {
            // The name that another tool gave a metric may have an `@` of its own.
            let parts = threshold.metric.split_once('@').filter(|_| self.metric(&threshold.metric).is_err());
            let Some((metric, wanted)) = parts.map(|(metric, wanted)| (metric.trim(), wanted.trim())) else {
                limits.push((Limit { metric: self.metric(&threshold.metric)?, region: None, threshold }, true));
                continue;
            };
            let (metric, pattern) = (self.metric(metric)?, WildMatch::new(wanted));
            let present = || self.regions.iter().enumerate().filter(|(_, it)| it.presence != Presence::OnlyOld);
            let matching: Vec<_> = present().filter(|(_, region)| pattern.matches(&region.name)).collect();
            if matching.is_empty() {
                let known: Vec<_> = present().map(|(_, region)| &region.name).collect();
                return Err(Error::NoSuchRegion { name: wanted.to_owned(), known: list(known.into_iter()) });
            }
            if matching.iter().all(|(_, region)| region.presence == Presence::OnlyNew) {
                let gone =
                    self.regions.iter().filter(|it| it.presence == Presence::OnlyOld && pattern.matches(&it.name));
                let gone: Vec<_> = gone.map(|region| &region.name).collect();
                if !gone.is_empty() {
                    return Err(Error::RenamedRegions { name: wanted.to_owned(), gone: list(gone.into_iter()) });
                }
            }
            for (index, region) in matching.into_iter().filter(|(_, region)| region.presence == Presence::Both) {
                limits.push((Limit { metric, region: Some(index), threshold }, region.name == wanted));
                named.extend((region.name == wanted).then_some((metric, Some(index))));
            }
        }
        limits.retain(|(limit, is_named)| *is_named || !named.contains(&(limit.metric, limit.region)));
        Ok(limits.into_iter().map(|(limit, _)| limit).collect())
    }

    /// What a limit is judged by.
    pub fn change_under(&self, limit: Limit) -> Change {
        limit.region.map_or(&self.totals, |region| &self.regions[region].totals)[limit.metric]
    }
}
