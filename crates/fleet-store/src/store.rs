//! An open store, and the steps that every change to it shares.

use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashSet;
use whyslow_fleet_study::Rules;

use crate::batch::Batch;
use crate::catalog::{Catalog, Entry, LOG, Segment, TEMPORARY, UNFINISHED};
use crate::categories::Categories;
use crate::keys::Keys;
use crate::log::{self, Lease, Log};
use crate::objects::{self, Objects, Place, Users};
use crate::schema::Table;
use crate::series::Summaries;
use crate::{Error, write};

/// A store that this process has open.
pub struct Store {
    place: Place,
    pub(crate) objects: Box<dyn Objects>,
    pub(crate) log: Mutex<Log>,
    pub(crate) keys: Mutex<Keys>,
    /// The runs that this process has committed.
    pub(crate) own_runs: Mutex<FxHashSet<String>>,
    pub(crate) summaries: Summaries,
    categories: Mutex<Option<Arc<Categories>>>,
    retention: Option<Duration>,
    membership: Option<File>,
}

/// The segments that counted at one moment. In a local folder, their files stay for a while as long as this is held.
pub struct Snapshot {
    /// In order of hour.
    pub segments: Vec<Arc<Segment>>,
    /// The rules that categorise samples, as TOML.
    pub rules: Arc<str>,
    /// How many segments were categorised by earlier rules.
    pub stale: usize,
    _membership: Option<File>,
}

/// Whatever a panic leaves behind one of our locks is still consistent.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// In milliseconds since 1970.
pub(crate) fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

/// Starts afresh if a file was compacted away under `work`.
pub(crate) fn retrying<T>(mut work: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    for _ in 0..3 {
        match work() {
            Err(Error::Missing(_)) => {}
            outcome => return outcome,
        }
    }
    work()
}

impl Store {
    /// Opens a store to write to, after making it if there is none. What is older than `retention` expires.
    pub fn create(place: &Place, retention: Option<Duration>) -> Result<Self, Error> {
        let mut store = Self { retention, ..Self::at(place, true)? };
        if store.synced()?.catalog.version == 0 {
            store.found()?;
        }
        store.check_exclusive_writes()?;
        if let Some(_alone) = store.objects.exclude(Users::Servers) {
            store.sweep(Duration::ZERO)?;
        }
        store.membership = store.objects.join(Users::Servers);
        Ok(store)
    }

    /// Opens a store that exists, to read.
    pub fn open(place: &Place) -> Result<Self, Error> {
        let store = Self::at(place, false)?;
        if !log::versions(&*store.objects, LOG).map(|versions| !versions.is_empty()).or_else(|error| match place {
            Place::Folder(_) => Ok(false),
            Place::Bucket { .. } => Err(error),
        })? {
            return Err(Error::Invalid(format!("{} is no fleet store: it has no log", place.locate(""))));
        }
        Ok(store)
    }

    fn at(place: &Place, create: bool) -> Result<Self, Error> {
        let (place, objects) = objects::open(place, create)?;
        Ok(Self {
            place,
            objects,
            log: Mutex::default(),
            keys: Mutex::default(),
            own_runs: Mutex::default(),
            summaries: Summaries::default(),
            categories: Mutex::default(),
            retention: None,
            membership: None,
        })
    }

    fn found(&self) -> Result<(), Error> {
        // Files that no log names would be swept away. The log is read again in case another server has just begun it.
        let has_files = self.objects.list(Table::Samples.name())?.iter().any(|(name, _)| is_segment(name));
        if has_files && self.synced()?.catalog.version == 0 {
            return Err(Error::damaged(LOG, "there are samples, but no entries that name them"));
        }
        let entry = Entry { rules: Some(Rules::BUILT_IN.to_owned()), ..Entry::default() };
        self.commit(entry, Lease::begin(), |catalog| Ok(catalog.version == 0)).map(drop)
    }

    /// Some servers that speak S3's protocol ignore `If-None-Match`, and two writers would then lose uploads.
    fn check_exclusive_writes(&self) -> Result<(), Error> {
        if let Place::Bucket { .. } = self.place {
            let name = format!("{UNFINISHED}/{TEMPORARY}{}", uuid::Uuid::now_v7());
            self.objects.create(&name, "first".into())?;
            let is_overwritten = self.objects.create(&name, "second".into())?;
            self.objects.delete(&name)?;
            if is_overwritten {
                let problem = "this S3 server ignores conditional writes (If-None-Match); use a later version of it";
                return Err(Error::Invalid(problem.to_owned()));
            }
        }
        Ok(())
    }

    /// Where it is.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// What it holds now, with all that any server has acknowledged.
    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        let membership = self.objects.join(Users::Queries);
        let log = self.synced()?;
        let segments: Vec<_> = log.catalog.segments.values().cloned().collect();
        let categories = self.categories(&log.catalog)?;
        let stale = segments.iter().filter(|segment| segment.rules != categories.hash).count();
        Ok(Snapshot { segments, rules: log.catalog.rules.clone(), stale, _membership: membership })
    }

    /// Replaces the rules for every server. [Compaction](Self::compact) brings what is stored up to date.
    pub fn set_rules(&self, text: &str) -> Result<(), Error> {
        Categories::new(text.into())?;
        let entry = Entry { rules: Some(text.to_owned()), ..Entry::default() };
        self.commit(entry, Lease::begin(), |catalog| Ok(*catalog.rules != *text)).map(drop)
    }

    pub(crate) fn synced(&self) -> Result<MutexGuard<'_, Log>, Error> {
        let mut log = locked(&self.log);
        log.sync(&*self.objects)?;
        Ok(log)
    }

    pub(crate) fn categories(&self, catalog: &Catalog) -> Result<Arc<Categories>, Error> {
        let mut known = locked(&self.categories);
        match &*known {
            Some(categories) if categories.text == catalog.rules => Ok(categories.clone()),
            _ => Ok(known.insert(Arc::new(Categories::new(catalog.rules.clone())?)).clone()),
        }
    }

    /// `time` is in milliseconds.
    pub(crate) fn is_expired(&self, time: i64) -> bool {
        self.retention.is_some_and(|retention| i128::from(now() - time) > retention.as_millis() as i128)
    }

    /// Writes a segment's files, which do not count until they are committed.
    pub(crate) fn write(&self, batch: Batch, categories: &Categories, level: i32) -> Result<Segment, Error> {
        let encoded = write::encode(batch, categories, level);
        let (segment, files) = encoded.map_err(|cause| Error::Away(format!("writing Parquet: {cause}")))?;
        for (table, content) in Table::ALL.into_iter().zip(files) {
            // The name is new, so if it is taken, then by a first attempt of this very write.
            self.objects.create(&segment.file(table), content).inspect_err(|_| self.discard([&segment]))?;
        }
        Ok(segment)
    }

    /// As [`Log::commit`]. Files that certainly do not count are deleted.
    pub(crate) fn commit(
        &self,
        entry: Entry,
        lease: Lease,
        is_valid: impl FnMut(&Catalog) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let written = entry.add.clone();
        let mut log = locked(&self.log);
        let outcome = log.commit(&*self.objects, entry, lease, is_valid);
        let is_refused = match outcome {
            Ok(is_committed) => !is_committed,
            // Unlike a request to S3, a write to a folder cannot take effect after it has failed.
            Err(Error::Full) => log.sync(&*self.objects).is_ok(),
            Err(_) => false,
        };
        let mut own_runs = locked(&self.own_runs);
        own_runs.extend(written.iter().map(|segment| segment.run.clone()));
        if own_runs.len() > 2 * log.catalog.segments.len() {
            *own_runs = log.catalog.segments.values().filter_map(|segment| own_runs.take(&segment.run)).collect();
        }
        if is_refused {
            self.discard(written.iter().filter(|segment| !log.catalog.segments.contains_key(&segment.name)));
        }
        outcome
    }

    /// Deletes segments' files. What it fails to, a later sweep will.
    pub(crate) fn discard<'a>(&self, segments: impl IntoIterator<Item = &'a Segment>) {
        let mut files = segments.into_iter().flat_map(|segment| Table::ALL.map(|table| segment.file(table)));
        let _ = files.try_for_each(|file| self.objects.delete(&file));
    }
}

/// Whether a file is named as we name them. No other is ever deleted.
pub(crate) fn is_segment(file: &str) -> bool {
    let id = file.strip_suffix(".parquet").and_then(|name| name.rsplit_once('-'));
    id.is_some_and(|(hour, id)| hour.len() == "2000-01-01T00".len() && uuid::Uuid::try_parse(id).is_ok())
}
