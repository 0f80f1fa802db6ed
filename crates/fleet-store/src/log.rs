//! The numbered entries that order every change to a store.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde::Deserialize;

use crate::Error;
use crate::catalog::{CHECKPOINTS, Catalog, Entry, FORMAT, LOG, Segment};
use crate::objects::Objects;

/// Whatever a server has learnt or written, it acts on within this time or not at all.
pub const LEASE: Duration = Duration::from_secs(10 * 60);
/// What is older than this may be cleared away, since no lease can depend on it.
pub const ABANDONED: Duration = Duration::from_secs(60 * 60);

/// A moment by both clocks: one stands still while the computer sleeps, and the other can be set back.
#[derive(Clone, Copy)]
pub struct Lease(Instant, SystemTime);

impl Lease {
    pub fn begin() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub fn holds(&self) -> bool {
        self.0.elapsed() < LEASE && self.1.elapsed().unwrap_or_default() < LEASE
    }
}

#[derive(Default)]
pub struct Log {
    pub catalog: Catalog,
    /// The version of the newest checkpoint that this server knows.
    pub checkpointed: u64,
    /// Segments that have been removed, whose files may still be there, and when this server learnt of it.
    pub retired: Vec<(Instant, Arc<Segment>)>,
    synced: Option<Lease>,
}

pub fn name(folder: &str, version: u64) -> String {
    format!("{folder}/{version:020}.json")
}

/// The versions in a folder, in order, with when they were written.
pub fn versions(objects: &dyn Objects, folder: &str) -> Result<Vec<(u64, SystemTime)>, Error> {
    let numbered = |(name, written): (String, _)| Some((name.strip_suffix(".json")?.parse().ok()?, written));
    let mut versions: Vec<_> = objects.list(folder)?.into_iter().filter_map(numbered).collect();
    versions.sort_unstable();
    Ok(versions)
}

pub fn encode(entry: &Entry) -> bytes::Bytes {
    serde_json::to_vec(entry).expect("an entry is plain data").into()
}

fn decode(name: &str, json: &[u8]) -> Result<Entry, Error> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    match serde_json::from_slice(json) {
        Ok(Versioned { format }) if format > FORMAT => Err(Error::Newer(format)),
        _ => serde_json::from_slice(json).map_err(|cause| Error::damaged(name, cause)),
    }
}

impl Log {
    /// Learns what other servers have done.
    pub fn sync(&mut self, objects: &dyn Objects) -> Result<(), Error> {
        let lease = Lease::begin();
        // After a long silence, the entries that follow ours may have been cleared away.
        let newest = if self.synced.is_some_and(|synced| synced.holds()) { 0 } else { self.restart(objects)? };
        loop {
            let next = name(LOG, self.catalog.version + 1);
            match objects.get(&next, None) {
                Ok(json) => self.apply(decode(&next, &json)?),
                Err(Error::Missing(_)) if self.catalog.version >= newest => break,
                Err(error) => return Err(error),
            }
        }
        self.synced = Some(lease);
        Ok(())
    }

    /// Loads the newest checkpoint, and gives the number of the newest entry.
    fn restart(&mut self, objects: &dyn Objects) -> Result<u64, Error> {
        let checkpoint = versions(objects, CHECKPOINTS)?.last().map(|&(version, _)| version);
        let newest = versions(objects, LOG)?.last().map_or(0, |&(version, _)| version);
        if let Some(version) = checkpoint {
            if newest < version {
                return Err(Error::damaged(LOG, "it ends before its checkpoint"));
            }
            let name = name(CHECKPOINTS, version);
            let entry = decode(&name, &objects.get(&name, None)?)?;
            self.catalog = Catalog::default();
            self.catalog.apply(version, entry);
            self.checkpointed = version;
        }
        Ok(newest)
    }

    fn apply(&mut self, entry: Entry) {
        let removed = self.catalog.apply(self.catalog.version + 1, entry);
        self.retired.extend(removed.into_iter().map(|segment| (Instant::now(), segment)));
    }

    /// Appends `entry` if `is_valid` holds of the catalog that it follows. `lease` began before its files were written.
    /// After an error, the entry may or may not be in the log.
    pub fn commit(
        &mut self,
        objects: &dyn Objects,
        entry: Entry,
        lease: Lease,
        mut is_valid: impl FnMut(&Catalog) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let json = encode(&Entry { format: FORMAT, ..entry });
        let slow = || Error::Away("a write took more than ten minutes".to_owned());
        for conflicts in 0u32.. {
            self.sync(objects)?;
            if !is_valid(&self.catalog)? {
                return Ok(false);
            } else if !lease.holds() {
                break;
            }
            let next = name(LOG, self.catalog.version + 1);
            // A write that was repeated on the way finds its own first attempt.
            let is_ours = objects.create(&next, json.clone())?
                || match objects.get(&next, None) {
                    // S3 also refuses a write that overlaps another, which may itself fail.
                    Err(Error::Missing(_)) => false,
                    other => other? == json,
                };
            if is_ours {
                if !lease.holds() {
                    break;
                }
                self.apply(decode(&next, &json)?);
                return Ok(true);
            }
            std::thread::sleep(Duration::from_micros(fastrand::u64(..500 << conflicts.min(6))));
        }
        self.synced = None;
        Err(slow())
    }
}
