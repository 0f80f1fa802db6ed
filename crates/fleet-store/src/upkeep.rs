//! Retention and clearing away. Any server may do these at any time, and be killed at any step.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::Error;
use crate::batch::{Batch, Services};
use crate::catalog::{CHECKPOINTS, Catalog, Entry, HOUR, LOG, Segment, TEMPORARY, UNFINISHED};
use crate::log::{self, ABANDONED, Lease};
use crate::objects::Users;
use crate::schema::Table;
use crate::store::{Store, is_segment, locked};

const ENTRIES_PER_CHECKPOINT: u64 = 200;

impl Store {
    /// Reads every segment whole, and removes each that cannot be read.
    pub fn drop_damaged(&self, mut dropped: impl FnMut(&Segment)) -> Result<(), Error> {
        for segment in &self.snapshot()?.segments {
            match Batch::default().add_segment(&*self.objects, segment, &Services::default()) {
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
