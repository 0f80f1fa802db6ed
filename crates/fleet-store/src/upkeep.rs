//! Compaction, retention and clearing away. Any server may do these at any time, and be killed at any step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::Error;
use crate::batch::Batch;
use crate::catalog::{CHECKPOINTS, Catalog, Entry, HOUR, LOG, Segment, TEMPORARY, UNFINISHED};
use crate::log::{self, ABANDONED, Lease};
use crate::objects::Users;
use crate::schema::Table;
use crate::store::{Store, is_segment, locked, now};

/// What one merge may hold in memory. A segment of more than half of it is finished.
const MERGE_MEMORY: u64 = 320 << 20;
/// So many segments of about one size are merged, into one of the next size.
const FAN_IN: u64 = 16;
const SMALLEST_TIER_ROWS: u64 = 2048;
const MOST_INPUTS: usize = 512;
/// An hour that has ended is merged as far as it goes once nothing was added for this long, in milliseconds.
const QUIET: i64 = 60_000;
const MERGED_COMPRESSION: i32 = 3;
const ENTRIES_PER_CHECKPOINT: u64 = 200;

/// How much to merge.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Eagerness {
    /// What is worth it while more may come.
    Routine,
    /// All that can be.
    Thorough,
}

/// The segments of one hour that should become one, smallest first.
fn worth_merging(hour: &[Arc<Segment>], rules: &str, eagerness: Eagerness) -> Option<Vec<Arc<Segment>>> {
    let mut open: Vec<_> = hour.iter().filter(|segment| segment.memory <= MERGE_MEMORY / 2).cloned().collect();
    open.sort_by_key(|segment| segment.rows);
    let is_quiet = |segment: &Arc<Segment>| now() - segment.written.max((segment.hour() + 1) * HOUR) > QUIET;
    if open.len() > 1 && (eagerness == Eagerness::Thorough || hour.iter().all(is_quiet)) {
        return Some(open);
    }
    let tier = |segment: &Arc<Segment>| (segment.rows / SMALLEST_TIER_ROWS).max(1).ilog(FAN_IN);
    let crowded = open.chunk_by(|one, other| tier(one) == tier(other)).find(|tier| tier.len() as u64 >= FAN_IN);
    crowded.map(<[_]>::to_vec).or_else(|| hour.iter().find(|it| it.rules != rules).map(|stale| vec![stale.clone()]))
}

impl Store {
    /// Merges some segments, or categorises one afresh. Says whether there was anything to do.
    ///
    /// `failed` collects the segments that are damaged, so that later calls can work around them.
    pub fn compact(&self, eagerness: Eagerness, failed: &mut Vec<String>) -> Result<bool, Error> {
        let log = self.synced()?;
        let categories = self.categories(&log.catalog)?;
        let mut hours: BTreeMap<i64, Vec<_>> = BTreeMap::new();
        for segment in log.catalog.segments.values().filter(|segment| !failed.contains(&segment.name)) {
            hours.entry(segment.hour()).or_default().push(segment.clone());
        }
        drop(log);
        let choices = hours.values().filter_map(|hour| worth_merging(hour, &categories.hash, eagerness));
        let Some(inputs) = choices.max_by_key(Vec::len) else { return Ok(false) };

        let (mut batch, mut remove) = (Batch::default(), Vec::new());
        // The sum is an upper bound, and cheap; the inputs mostly share their stacks.
        let mut memory = 0;
        for segment in inputs.iter().take(MOST_INPUTS) {
            if memory + segment.memory > MERGE_MEMORY {
                memory = batch.memory();
            }
            if remove.len() > 1 && memory + segment.memory > MERGE_MEMORY {
                break;
            }
            match batch.add_segment(&*self.objects, segment) {
                Ok(()) => remove.push(segment.name.clone()),
                Err(Error::Missing(_)) if !self.synced()?.catalog.segments.contains_key(&segment.name) => {
                    return Ok(true);
                }
                Err(error @ (Error::Missing(_) | Error::Damaged { .. })) => {
                    failed.push(segment.name.clone());
                    return Err(error);
                }
                Err(error) => return Err(error),
            }
            memory += segment.memory;
        }
        let lease = Lease::begin();
        let add = vec![self.write(batch, &categories, MERGED_COMPRESSION)?];
        let are_all_there = |catalog: &Catalog| Ok(remove.iter().all(|name| catalog.segments.contains_key(name)));
        self.commit(Entry { add, remove: remove.clone(), ..Entry::default() }, lease, are_all_there).map(|_| true)
    }

    /// Reads every segment whole, and removes each that cannot be read.
    pub fn drop_damaged(&self, mut dropped: impl FnMut(&Segment)) -> Result<(), Error> {
        for segment in &self.snapshot()?.segments {
            match Batch::default().add_segment(&*self.objects, segment) {
                Err(Error::Missing(_) | Error::Damaged { .. }) if self.remove(std::slice::from_ref(segment))? => {
                    dropped(segment)
                }
                Ok(()) | Err(Error::Missing(_) | Error::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Says whether any of them still counted.
    fn remove(&self, segments: &[Arc<Segment>]) -> Result<bool, Error> {
        let remove = segments.iter().map(|segment| segment.name.clone()).collect();
        let is_any_there = |catalog: &Catalog| Ok(segments.iter().any(|it| catalog.segments.contains_key(&it.name)));
        Ok(!segments.is_empty() && self.commit(Entry { remove, ..Entry::default() }, Lease::begin(), is_any_there)?)
    }

    /// Drops the hours that are wholly older than the retention.
    pub fn expire(&self) -> Result<(), Error> {
        let is_expired = |segment: &&Arc<Segment>| self.is_expired((segment.hour() + 1) * HOUR);
        let expired: Vec<_> = locked(&self.log).catalog.segments.values().take_while(is_expired).cloned().collect();
        match self.remove(&expired) {
            // The entry itself needs room.
            Err(Error::Full) => {
                self.discard(expired.iter().map(Arc::as_ref));
                self.remove(&expired).map(drop)
            }
            outcome => outcome.map(drop),
        }
    }

    /// Deletes the files of segments that no longer count, once no query can be reading them, or else after `grace`.
    /// It also saves a checkpoint if one is due.
    pub fn tidy(&self, grace: Duration) -> Result<(), Error> {
        let mut retired = std::mem::take(&mut self.synced()?.retired);
        // A query that begins after this sees that they are gone.
        let is_unread = !retired.is_empty() && self.objects.exclude(Users::Queries).is_some();
        let due: Vec<_> = retired.extract_if(.., |(since, _)| is_unread || since.elapsed() >= grace).collect();
        locked(&self.log).retired.append(&mut retired);
        self.discard(due.iter().map(|(_, segment)| &**segment));

        let log = locked(&self.log);
        let version = log.catalog.version;
        // A checkpoint lists every segment, so a large store has them less often.
        if version - log.checkpointed >= ENTRIES_PER_CHECKPOINT.max(log.catalog.segments.len() as u64 / 20) {
            let checkpoint = log.catalog.checkpoint();
            drop(log);
            self.objects.create(&log::name(CHECKPOINTS, version), log::encode(&checkpoint))?;
            locked(&self.log).checkpointed = version;
        }
        Ok(())
    }

    /// Deletes what crashes have left behind, and the log up to an old checkpoint. It lists every file.
    pub fn clear_away(&self) -> Result<(), Error> {
        self.sweep(ABANDONED)
    }

    pub(crate) fn sweep(&self, age: Duration) -> Result<(), Error> {
        let is_old = |written: SystemTime, age| written.elapsed().unwrap_or_default() >= age;
        let mut doomed = Vec::new();
        for table in Table::ALL {
            let mut absent: BTreeSet<_> = self.synced()?.catalog.segments.keys().cloned().collect();
            let mut files = self.objects.list(table.name())?;
            files.iter().for_each(|(file, _)| _ = absent.remove(file.trim_end_matches(".parquet")));
            files.retain(|(file, written)| is_segment(file) && is_old(*written, age));
            // The log is read after the folder, so it has every commit of a file that was old then.
            let log = self.synced()?;
            if absent.iter().any(|name| log.catalog.segments.contains_key(name)) {
                // The log may have lost its end, and then the files that it does not name hold the only copy.
                return Ok(());
            }
            files.retain(|(file, _)| !log.catalog.segments.contains_key(file.trim_end_matches(".parquet")));
            doomed.extend(files.iter().map(|(file, _)| format!("{}/{file}", table.name())));
        }
        let mut unfinished = self.objects.list(UNFINISHED)?;
        unfinished.retain(|(file, written)| file.starts_with(TEMPORARY) && is_old(*written, age));
        doomed.extend(unfinished.iter().map(|(file, _)| format!("{UNFINISHED}/{file}")));

        let checkpoints = log::versions(&*self.objects, CHECKPOINTS)?;
        let settled =
            checkpoints.iter().rfind(|&&(_, written)| is_old(written, age)).map_or(0, |&(version, _)| version);
        for (folder, versions) in [(LOG, log::versions(&*self.objects, LOG)?), (CHECKPOINTS, checkpoints)] {
            let earlier =
                versions.into_iter().filter(|&(version, written)| version < settled && is_old(written, ABANDONED));
            doomed.extend(earlier.map(|(version, _)| log::name(folder, version)));
        }
        doomed.iter().try_for_each(|name| self.objects.delete(name))
    }
}
