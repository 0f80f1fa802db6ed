//! Merges an hour's segments. A large merge gives a segment for each range of services, so that a stack is stored about
//! once in the hour, and a query for one service reads little else.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustc_hash::FxHashSet;

use crate::Error;
use crate::batch::{Batch, Services};
use crate::catalog::{Catalog, Entry, HOUR, Segment};
use crate::categories::Categories;
use crate::log::Lease;
use crate::read::{File, bounds};
use crate::schema::Table;
use crate::store::{Store, locked, now};

/// So many runs of about one size are merged, into one of the next size.
const FAN_IN: u64 = 16;
const SMALLEST_TIER_ROWS: u64 = 2048;
/// A merge must end well within a lease. A run of more than half of this is finished.
const MOST_ROWS: u64 = 160_000_000;
const MOST_RUNS: usize = 512;
/// An hour that has ended is merged as far as it goes once nothing was added for this long, in milliseconds.
const QUIET: i64 = 60_000;
/// Each server merges what it wrote, so that none repeats another's work. After this long, any may take a small run.
const ORPHANED: i64 = 10 * 60_000;
const COMPRESSION: i32 = 3;

/// The rows that are wanted in one segment, and the memory past which a segment is ended whatever its rows.
#[derive(Clone, Copy)]
struct Size {
    rows: u64,
    memory: u64,
}

const SEGMENT: Size = Size { rows: 4_000_000, memory: 320 << 20 };

/// How much to merge.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Eagerness {
    /// What is worth it while more may come.
    #[default]
    Routine,
    /// All that can be.
    Thorough,
}

/// What lasts from one merge to the next.
#[derive(Default)]
pub struct Compaction {
    eagerness: Eagerness,
    /// The segments that could not be read, which later merges leave out.
    pub damaged: Vec<String>,
    /// Set it to give up the merge in hand.
    pub is_stopped: Arc<AtomicBool>,
    /// When the first merge began. A thorough compaction leaves what came later, or it would never end.
    began: Option<i64>,
    /// How many merges took longer than a lease. Each halves the inputs of those that follow.
    overruns: u32,
}

impl Compaction {
    /// One that merges all that the store has when it begins.
    pub fn thorough() -> Self {
        Self { eagerness: Eagerness::Thorough, ..Self::default() }
    }
}

/// The segments that one write or merge gave.
type Run = Vec<Arc<Segment>>;

fn rows(runs: &[Run]) -> u64 {
    runs.iter().flatten().map(|segment| segment.rows).sum()
}

/// The runs of one hour that should become one.
fn worth_merging(hour: &[Run], own: &FxHashSet<String>, rules: &str, compaction: &Compaction) -> Option<Vec<Run>> {
    let eagerness = compaction.eagerness;
    let size = |run: &Run| rows(std::slice::from_ref(run));
    // Until its hour ends, a live server may be waiting for more runs of a size.
    let waited_until =
        |run: &Run| run[0].written.max(if size(run) > SEGMENT.rows / 8 { (run[0].hour() + 1) * HOUR } else { 0 });
    let is_ours = |run: &Run| match eagerness {
        _ if own.contains(&run[0].run) => true,
        Eagerness::Thorough => Some(run[0].written) <= compaction.began,
        Eagerness::Routine => now() - waited_until(run) > ORPHANED && size(run) <= 4 * SEGMENT.rows,
    };
    let mut open: Vec<_> = hour.iter().filter(|run| size(run) <= MOST_ROWS / 2 && is_ours(run)).cloned().collect();
    open.sort_by_key(size);
    let mut total = 0;
    let fitting = open.iter().take((MOST_RUNS >> compaction.overruns.min(8)).max(2)).take_while(|run| {
        total += size(run);
        total <= MOST_ROWS
    });
    open.truncate(fitting.count());

    let is_quiet = |segment: &Arc<Segment>| now() - segment.written.max((segment.hour() + 1) * HOUR) > QUIET;
    let mut chosen = &open[..];
    if eagerness == Eagerness::Routine && hour.iter().flatten().all(is_quiet) {
        // A few late uploads are no reason to rewrite a large run.
        while let Some((_, rest)) =
            chosen.split_last().filter(|(largest, rest)| size(largest) > SEGMENT.rows + FAN_IN * rows(rest))
        {
            chosen = rest;
        }
    } else if eagerness == Eagerness::Routine {
        let tier = |run: &Run| (size(run) / SMALLEST_TIER_ROWS).max(1).ilog(FAN_IN);
        let crowded = open.chunk_by(|one, other| tier(one) == tier(other)).find(|tier| tier.len() as u64 >= FAN_IN);
        chosen = crowded.unwrap_or_default();
    }
    // At random, so that servers mostly take different ones.
    let stale = || fastrand::choice(Vec::from_iter(hour.iter().filter(|run| run.iter().any(|it| it.rules != rules))));
    if chosen.len() > 1 { Some(chosen.to_vec()) } else { stale().map(|run| vec![run.clone()]) }
}

impl Store {
    /// Merges some segments, or categorises some afresh. Says whether there was anything to do.
    pub fn compact(&self, compaction: &mut Compaction) -> Result<bool, Error> {
        self.compact_to(SEGMENT, compaction)
    }

    fn compact_to(&self, size: Size, compaction: &mut Compaction) -> Result<bool, Error> {
        compaction.began.get_or_insert_with(now);
        let log = self.synced()?;
        let categories = self.categories(&log.catalog)?;
        let mut hours: BTreeMap<i64, BTreeMap<&str, Run>> = BTreeMap::new();
        for segment in log.catalog.segments.values().filter(|segment| !compaction.damaged.contains(&segment.name)) {
            hours.entry(segment.hour()).or_default().entry(&segment.run).or_default().push(segment.clone());
        }
        let choice = |runs: BTreeMap<_, _>| {
            worth_merging(&Vec::from_iter(runs.into_values()), &locked(&self.own_runs), &categories.hash, compaction)
        };
        let Some(runs) = hours.into_values().filter_map(choice).max_by_key(Vec::len) else { return Ok(false) };
        drop(log);

        let (inputs, lease) = (runs.concat(), Lease::begin());
        let mut merge = Merge {
            store: self,
            size,
            categories: &categories,
            is_stopped: &compaction.is_stopped,
            outputs: Vec::new(),
        };
        let outcome = merge.write(&inputs, lease).map(|is_whole| is_whole && lease.holds());
        let mut add = merge.outputs;
        compaction.overruns += u32::from(!lease.holds());
        if !matches!(outcome, Ok(true)) {
            self.discard(&add);
        }
        let remove: Vec<_> = inputs.iter().map(|segment| segment.name.clone()).collect();
        let are_all_there = |catalog: &Catalog| Ok(remove.iter().all(|name| catalog.segments.contains_key(name)));
        match &outcome {
            Ok(true) => {
                let run = add.first().map(|first| first.run.clone()).unwrap_or_default();
                add.iter_mut().for_each(|segment| segment.run.clone_from(&run));
                self.commit(Entry { add, remove: remove.clone(), ..Entry::default() }, lease, are_all_there)
                    .map(|_| true)
            }
            // Another server was quicker.
            Err(Error::Missing(_)) if !are_all_there(&self.synced()?.catalog)? => Ok(true),
            Err(Error::Missing(file) | Error::Damaged { name: file, .. }) => {
                compaction.damaged.extend(remove.into_iter().find(|name| file.contains(name)));
                outcome
            }
            _ => outcome,
        }
    }
}

struct Merge<'a> {
    store: &'a Store,
    size: Size,
    categories: &'a Categories,
    is_stopped: &'a AtomicBool,
    outputs: Vec<Segment>,
}

impl Merge<'_> {
    /// Says whether it got to the end.
    fn write(&mut self, inputs: &[Arc<Segment>], lease: Lease) -> Result<bool, Error> {
        for services in self.ranges(inputs)? {
            drop(self.store.synced()?);
            let mut batch = Batch::default();
            for segment in inputs {
                let is_taken = !locked(&self.store.log).catalog.segments.contains_key(&segment.name);
                if is_taken {
                    return Err(Error::Missing(segment.file(Table::Samples)));
                } else if self.is_stopped.load(Ordering::Relaxed) || !lease.holds() {
                    return Ok(false);
                }
                batch.add_segment(&*self.store.objects, segment, &services)?;
                if batch.memory() > self.size.memory {
                    self.save(std::mem::take(&mut batch))?;
                }
            }
            self.save(batch)?;
        }
        Ok(true)
    }

    fn save(&mut self, batch: Batch) -> Result<(), Error> {
        if !batch.totals.is_empty() {
            self.outputs.push(self.store.write(batch, self.categories, COMPRESSION)?);
        }
        Ok(())
    }

    /// Divides all possible services into ranges of about a segment's rows, going by where the row groups begin.
    fn ranges(&self, inputs: &[Arc<Segment>]) -> Result<Vec<Services>, Error> {
        let mut rows_from: BTreeMap<Vec<u8>, u64> = BTreeMap::new();
        if inputs.iter().map(|segment| segment.rows).sum::<u64>() > self.size.rows {
            for segment in inputs {
                for group in File::open(&*self.store.objects, segment, Table::Samples)?.groups() {
                    let (least, _) = bounds(group, "service").unwrap_or_default();
                    *rows_from.entry(least.to_vec()).or_default() += group.num_rows().unsigned_abs();
                }
            }
        }
        let (mut ranges, mut open, mut rows) = (Vec::new(), Services::default(), 0);
        for (service, more) in rows_from {
            if rows > 0 && rows + more > self.size.rows {
                let ended = std::mem::replace(&mut open, Services { from: service.clone(), to: None });
                ranges.push(Services { to: Some(service), ..ended });
                rows = 0;
            }
            rows += more;
        }
        ranges.push(open);
        Ok(ranges)
    }
}

#[cfg(test)]
mod tests {
    use whyslow_fleet_upload::{Receipt, Series, Upload};

    use super::*;
    use crate::{Matcher, Place, Selection};

    const SERVICES: [&str; 6] = ["", "a", "ab", "b", "é", "z"];

    /// It has a few of the services, and one of those may have no samples.
    fn upload(random: &mut fastrand::Rng, totals: &mut [u64; 6]) -> Upload {
        let strings = SERVICES.iter().chain(&["service", "cpu"]).map(|&text| text.to_owned()).collect();
        let mut series = Vec::new();
        for service in random.choose_multiple(0..6, 3) {
            let frames: Vec<_> = (0..random.usize(..20)).map(|_| random.u32(..4)).collect();
            let values: Vec<_> = frames.iter().map(|_| random.i64(1..100)).collect();
            totals[service] += values.iter().sum::<i64>() as u64;
            series.push(Series { labels: vec![6, service as u32], metric: 7, frames, values, ..Series::default() });
        }
        let (key, callers, functions) = (random.u64(..).to_string(), vec![0, 1, 1, 3], vec![1, 2, 3, 4]);
        Upload {
            key,
            time: 1,
            duration: 0,
            strings,
            callers,
            functions,
            modules: vec![0; 4],
            addresses: vec![0, 1, 2, 3],
            series,
        }
    }

    #[test]
    fn each_server_merges_its_own_uploads() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let stores = [(); 2].map(|()| Store::create(&Place::Folder(folder.path().into()), None).unwrap());
        for store in stores.iter().cycle().take(2 * FAN_IN as usize) {
            store.ingest(vec![vec![upload(&mut random, &mut [0; 6])]]).remove(0).unwrap();
        }
        let segments_after = |store: &Store| {
            while store.compact(&mut Compaction::default()).unwrap() {}
            store.snapshot().unwrap().segments.len() as u64
        };
        assert_eq!(stores.each_ref().map(segments_after), [FAN_IN + 1, 2]);
    }

    #[test]
    fn a_thorough_compaction_ends_though_uploads_keep_coming() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let [server, other] = [(); 2].map(|()| Store::create(&Place::Folder(folder.path().into()), None).unwrap());
        let mut send = || server.ingest(vec![vec![upload(&mut random, &mut [0; 6])]]).remove(0).unwrap();
        let mut compaction = Compaction::thorough();
        _ = [send(), send()];
        assert!(other.compact(&mut compaction).unwrap());
        while Some(now()) <= compaction.began {}
        send();
        assert!(!other.compact(&mut compaction).unwrap());
    }

    #[test]
    fn a_merge_into_several_segments_keeps_every_row_once() {
        for size in [Size { rows: 100, ..SEGMENT }, Size { memory: 5000, ..SEGMENT }, Size { rows: 1, memory: 1 }] {
            let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(size.rows));
            let store = Store::create(&Place::Folder(folder.path().into()), None).unwrap();
            let (mut totals, mut uploads) = ([0; 6], Vec::new());
            for _ in 0..2 {
                for _ in 0..10 {
                    uploads.push(upload(&mut random, &mut totals));
                    store.ingest(vec![uploads[uploads.len() - 1..].to_vec()]).remove(0).unwrap();
                }
                let mut compaction = Compaction::thorough();
                assert_eq!([(); 2].map(|()| store.compact_to(size, &mut compaction).unwrap()), [true, false]);
            }
            let store = Store::create(store.place(), None).unwrap();
            assert!(store.snapshot().unwrap().segments.len() > 2);
            for (service, total) in SERVICES.into_iter().zip(totals) {
                let matchers = Matcher::parse(&format!("service='{service}'")).unwrap();
                let selection = Selection { matchers, ..Selection::default() };
                assert_eq!(store.merged(&selection).unwrap().total(0), total);
                assert_eq!(store.curves(&selection, HOUR, &[]).unwrap()[0].points, [(0, total as f64)]);
            }
            assert_eq!(store.ingest(vec![uploads]).remove(0).unwrap(), [Receipt::Repeat; 20]);
        }
    }
}
