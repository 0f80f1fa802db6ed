//! Takes uploads in. Whichever caller finds the writer free writes all that have queued, in one commit.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashSet;
use whyslow_fleet_upload::{Receipt, Upload};

use crate::Error;
use crate::batch::Batch;
use crate::catalog::{Catalog, Entry, HOUR};
use crate::keys::{Key, Keys};
use crate::log::Lease;
use crate::store::{Store, locked, now, retrying};

/// A commit takes no further caller's uploads once it has this many values.
const COMMIT_VALUES: usize = 1_000_000;
const FRESH_COMPRESSION: i32 = 1;
const MOST_AHEAD: i64 = 24 * HOUR;

struct Arrival {
    upload: Upload,
    key: Key,
    /// In milliseconds.
    time: i64,
}

impl Arrival {
    fn hour(&self) -> i64 {
        self.time.div_euclid(HOUR)
    }

    fn is_stored(&self, store: &Store, keys: &mut Keys, catalog: &Catalog) -> Result<bool, Error> {
        let mut is_in = |hour| Ok(keys.of_hour(&*store.objects, catalog, hour)?.contains(&self.key));
        // One that has no time of its own is given a later one when it is repeated.
        Ok(is_in(self.hour())? || self.upload.time == 0 && is_in(self.hour() - 1)?)
    }
}

struct Request {
    arrivals: Vec<Arrival>,
    outcome: OnceLock<Result<Vec<Receipt>, Error>>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Arc<Request>>,
    is_writing: bool,
}

#[derive(Default)]
pub(crate) struct Intake {
    queue: Mutex<Queue>,
    written: Condvar,
    keys: Mutex<Keys>,
}

/// One caller's turn as the writer. However it ends, nobody is left waiting.
struct Turn<'a> {
    intake: &'a Intake,
    requests: Vec<Arc<Request>>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        for request in &self.requests {
            request.outcome.get_or_init(|| Err(Error::Away("the writer failed".to_owned())));
        }
        locked(&self.intake.queue).is_writing = false;
        self.intake.written.notify_all();
    }
}

impl Store {
    /// Stores all of `uploads` durably, but for repeats, or fails. After a failure it is safe to send them again.
    ///
    /// An upload whose time is 0 gets the present one, and its repeats are recognised until the end of the next hour.
    pub fn ingest(&self, uploads: Vec<Upload>) -> Result<Vec<Receipt>, Error> {
        let arrivals = uploads.into_iter().map(|upload| self.admit(upload)).collect::<Result<_, _>>()?;
        let request = Arc::new(Request { arrivals, outcome: OnceLock::new() });
        locked(&self.intake.queue).waiting.push_back(request.clone());
        loop {
            let is_waiting = |queue: &mut Queue| queue.is_writing && request.outcome.get().is_none();
            let queue = self.intake.written.wait_while(locked(&self.intake.queue), is_waiting);
            let mut queue = queue.unwrap_or_else(PoisonError::into_inner);
            if let Some(outcome) = request.outcome.get() {
                return outcome.clone();
            }
            queue.is_writing = true;
            let (mut requests, mut values) = (Vec::new(), 0);
            while let Some(next) = queue.waiting.pop_front_if(|_| values < COMMIT_VALUES) {
                let series = next.arrivals.iter().flat_map(|arrival| &arrival.upload.series);
                values += series.map(|series| series.values.len()).sum::<usize>();
                requests.push(next);
            }
            drop(queue);
            let turn = Turn { intake: &self.intake, requests };
            self.settle(&turn.requests);
        }
    }

    fn admit(&self, upload: Upload) -> Result<Arrival, Error> {
        upload.check().map_err(|defect| Error::Invalid(defect.to_string()))?;
        let time = if upload.time == 0 { now() } else { upload.time.div_euclid(1_000_000) };
        let remedy = if time < 0 || time > now() + MOST_AHEAD {
            "is before 1970 or more than a day ahead; check the sender's clock"
        } else if self.is_expired(time) {
            "is older than this server keeps; give it another time, or lengthen --retention"
        } else {
            return Ok(Arrival { key: Key::new(&upload.key, upload.time), upload, time });
        };
        let time = chrono::DateTime::from_timestamp_nanos(upload.time);
        Err(Error::Invalid(format!("the profile's time, {time}, {remedy}")))
    }

    fn settle(&self, requests: &[Arc<Request>]) {
        let arrivals: Vec<_> = requests.iter().flat_map(|request| &request.arrivals).collect();
        let mut outcome = loop {
            if let Some(outcome) = retrying(|| self.try_to_write(&arrivals)).transpose() {
                break outcome.map(Vec::into_iter);
            }
        };
        if let (Err(Error::Missing(_) | Error::Damaged { .. }), [_, _, ..]) = (&outcome, requests) {
            // Only uploads of the damaged hour need fail.
            return requests.chunks(1).for_each(|alone| self.settle(alone));
        }
        for request in requests {
            let own = outcome.as_mut().map(|receipts| receipts.take(request.arrivals.len()).collect());
            request.outcome.get_or_init(|| own.map_err(|error| error.clone()));
        }
    }

    /// Gives nothing if another server stored one of them meanwhile.
    fn try_to_write(&self, arrivals: &[&Arrival]) -> Result<Option<Vec<Receipt>>, Error> {
        let (lease, mut keys) = (Lease::begin(), locked(&self.intake.keys));
        let mut by_hour: BTreeMap<i64, Vec<&Arrival>> = BTreeMap::new();
        let (mut seen, mut receipts) = (FxHashSet::default(), Vec::new());
        let log = self.synced()?;
        for &arrival in arrivals {
            let is_new = seen.insert(arrival.key) && !arrival.is_stored(self, &mut keys, &log.catalog)?;
            receipts.push(if is_new { Receipt::Stored } else { Receipt::Repeat });
            if is_new && !arrival.upload.series.is_empty() {
                by_hour.entry(arrival.hour()).or_default().push(arrival);
            }
        }
        let categories = self.categories(&log.catalog)?;
        drop(log);
        if by_hour.is_empty() {
            return Ok(Some(receipts));
        }

        let mut add = Vec::new();
        for arrivals in by_hour.values() {
            let mut batch = Batch::default();
            arrivals.iter().for_each(|arrival| batch.add_upload(&arrival.upload, arrival.key, arrival.time));
            add.push(self.write(batch, &categories, FRESH_COMPRESSION).inspect_err(|_| self.discard(&add))?);
        }
        let are_all_new = |catalog: &Catalog| {
            let mut arrivals = by_hour.values().flatten();
            arrivals.try_fold(true, |all, arrival| Ok(all && !arrival.is_stored(self, &mut keys, catalog)?))
        };
        if !self.commit(Entry { add: add.clone(), ..Entry::default() }, lease, are_all_new)? {
            return Ok(None);
        }
        for ((&hour, arrivals), segment) in by_hour.iter().zip(&add) {
            keys.add(hour, &segment.name, arrivals.iter().map(|arrival| arrival.key));
        }
        Ok(Some(receipts))
    }
}
