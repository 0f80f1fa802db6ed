//! Takes uploads in, many in one commit.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use whyslow_fleet_upload::{Receipt, Upload};

use crate::Error;
use crate::batch::Batch;
use crate::catalog::{Catalog, Entry, HOUR};
use crate::keys::{Key, Keys};
use crate::log::Lease;
use crate::store::{Store, locked, now, retrying};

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

impl Store {
    /// Stores each request's uploads durably, but for repeats, or none of them. After a failure it is safe to send them
    /// again. It costs far less to store many requests at once than each alone.
    ///
    /// Each upload must have been [checked](Upload::check). One whose time is 0 gets the present one, and its repeats
    /// are recognised until the end of the next hour.
    pub fn ingest(&self, requests: Vec<Vec<Upload>>) -> Vec<Result<Vec<Receipt>, Error>> {
        let admit = |uploads: Vec<Upload>| uploads.into_iter().map(|upload| self.admit(upload)).collect();
        let requests: Vec<Result<Vec<Arrival>, Error>> = requests.into_iter().map(admit).collect();
        let mut together = self.store(&Vec::from_iter(requests.iter().flatten().flatten())).map(Vec::into_iter);
        let is_shared = requests.len() > 1;
        let outcome = |request: Result<Vec<Arrival>, Error>| match (request?, &mut together) {
            (arrivals, Ok(receipts)) => Ok(receipts.take(arrivals.len()).collect()),
            // Only uploads of the damaged hour need fail.
            (arrivals, Err(Error::Missing(_) | Error::Damaged { .. })) if is_shared => {
                self.store(&Vec::from_iter(&arrivals))
            }
            (_, Err(error)) => Err(error.clone()),
        };
        requests.into_iter().map(outcome).collect()
    }

    fn admit(&self, upload: Upload) -> Result<Arrival, Error> {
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

    fn store(&self, arrivals: &[&Arrival]) -> Result<Vec<Receipt>, Error> {
        loop {
            if let Some(receipts) = retrying(|| self.try_to_write(arrivals))? {
                return Ok(receipts);
            }
        }
    }

    /// Gives nothing if another server stored one of them meanwhile.
    fn try_to_write(&self, arrivals: &[&Arrival]) -> Result<Option<Vec<Receipt>>, Error> {
        let (lease, mut keys) = (Lease::begin(), locked(&self.keys));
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
