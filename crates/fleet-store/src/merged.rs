//! Merges the selected samples into one profile, for a flame graph.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use parquet::file::metadata::RowGroupMetaData;
use rustc_hash::FxHashMap;
use whyslow_profile::{Location, Metric, MetricKind, Profile, ProfileBuilder, RunDetails, StringId, Unit};

use crate::Error;
use crate::gauges::{Readings, weights};
use crate::read::{File, Memo, bounds, numbers, texts, times};
use crate::schema::Table;
use crate::selection::Selection;
use crate::series::{Found, Series, too_many};
use crate::stacks::Stacks;
use crate::store::{Store, locked, retrying};

const MOST_NODES: usize = 5_000_000;
const MOST_THREADS: usize = 8;
/// Averages are summed in these parts of a unit, and rounded last.
const FRACTION_BITS: u32 = 32;

#[derive(Default)]
struct Sums {
    stacks: Stacks,
    by_node: Vec<u128>,
}

struct Merge<'a> {
    selection: &'a Selection,
    metric: &'a str,
    services: BTreeSet<&'a [u8]>,
    /// By the labels' text: what each value is multiplied by.
    weights: FxHashMap<&'a str, f64>,
    sums: Mutex<Sums>,
}

/// Samples of one metric, added up by stack.
pub struct Merged {
    metric: Metric,
    stacks: Stacks,
    /// By node. Their sum fits an `i64`.
    costs: Vec<u64>,
    /// What its profile will say of itself.
    pub run: RunDetails,
}

impl Store {
    /// The profile of [`Store::merge`].
    pub fn merged(&self, selection: &Selection) -> Result<Profile, Error> {
        self.merge(selection).map(Merged::into_profile)
    }

    /// The selected samples, which must be of one metric, by function. A gauge is averaged over time, and
    /// any other is summed. If nothing is selected, the result is empty.
    pub fn merge(&self, selection: &Selection) -> Result<Merged, Error> {
        retrying(|| {
            let snapshot = self.snapshot()?;
            let found = self.find(&snapshot, selection)?;
            let sums = found.alike()?.map(|series| self.sum(&found, series, selection)).transpose()?;
            finish(sums.unwrap_or_default(), &found, selection)
        })
    }

    fn sum(&self, found: &Found, like: &Series, selection: &Selection) -> Result<Sums, Error> {
        let mut by_labels: FxHashMap<&str, Readings> = FxHashMap::default();
        for (series, &more) in &found.readings {
            by_labels.entry(&series.json).and_modify(|readings| *readings = readings.and(more)).or_insert(more);
        }
        let (labels, sets): (Vec<_>, Vec<_>) = by_labels.into_iter().unzip();
        let weights = labels.into_iter().zip(if like.gauge { weights(&sets) } else { vec![1.0; sets.len()] }).collect();
        let services = found.readings.keys().map(|series| series.label("service").as_bytes()).collect();
        let merge = Merge { selection, metric: &like.metric, services, weights, sums: Mutex::default() };
        // One service's hour may be one file, so the threads share out its row groups.
        let taken: Vec<_> = found.segments.iter().map(|_| AtomicUsize::new(0)).collect();
        let work = || {
            for (segment, taken) in found.segments.iter().zip(&taken) {
                let columns = ["time", "labels", "metric", "value", "stack"];
                let mut positions = 1..;
                let mut is_mine = || positions.next().is_some_and(|it| taken.fetch_max(it, Ordering::Relaxed) < it);
                if taken.load(Ordering::Relaxed) < usize::MAX {
                    let file = File::open(&*self.objects, segment, Table::Samples)?;
                    file.each(Some(&columns), |group| is_mine() && merge.may_be_in(group), |rows| merge.add(rows))?;
                    taken.store(usize::MAX, Ordering::Relaxed);
                }
                if locked(&merge.sums).by_node.len() > MOST_NODES {
                    return Err(too_many("stacks"));
                }
            }
            Ok(())
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
            let joined = |other: std::thread::ScopedJoinHandle<_>| {
                other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            work().and(others.into_iter().try_for_each(joined))
        })?;
        Ok(std::mem::take(&mut locked(&merge.sums)))
    }
}

impl Merge<'_> {
    fn may_be_in(&self, group: &RowGroupMetaData) -> bool {
        let has_service = |(least, most): (&[u8], &[u8])| self.services.iter().any(|it| (least..=most).contains(it));
        bounds(group, "metric").is_none_or(|(least, most)| (least..=most).contains(&self.metric.as_bytes()))
            && bounds(group, "service").is_none_or(has_service)
    }

    fn add(&self, rows: &RecordBatch) {
        let (mut is_metric, mut weight) = (Memo::of(rows, "metric"), Memo::of(rows, "labels"));
        let ((keys, stacks), values) = (texts(rows, "stack"), numbers(rows, "value").values());
        let mut by_key = vec![0u128; stacks.value_offsets().len()];
        for (row, &time) in times(rows).iter().enumerate() {
            if self.selection.includes(time)
                && *is_metric.get(row, |metric| metric == self.metric)
                && let Some(weight) = *weight.get(row, |labels| self.weights.get(labels).copied())
            {
                let value = u128::from(values[row].unsigned_abs()) << FRACTION_BITS;
                by_key[keys[row] as usize] += if weight == 1.0 { value } else { (value as f64 * weight) as u128 };
            }
        }
        let sums = &mut *locked(&self.sums);
        for (key, &sum) in by_key.iter().enumerate().filter(|(_, sum)| **sum > 0) {
            let node = sums.stacks.parse(stacks.value(key));
            sums.by_node.resize(sums.stacks.nodes.len(), 0);
            sums.by_node[node as usize] += sum;
        }
    }
}

fn finish(sums: Sums, found: &Found, selection: &Selection) -> Result<Merged, Error> {
    let like = found.readings.keys().next();
    let name = like
        .map(|series| &series.metric)
        .or(selection.metric.as_ref().filter(|name| Metric::is_legal_name(name)))
        .map_or("samples", String::as_str);
    let unit = [Unit::Nanoseconds, Unit::Bytes].into_iter().find(|unit| like.is_some_and(|it| it.unit == unit.name()));
    // The least certain comes first.
    let mut kinds = vec![MetricKind::Modelled, MetricKind::Estimated, MetricKind::Measured, MetricKind::Counted];
    kinds.retain(|kind| found.readings.keys().any(|series| series.kind == kind.name()));
    let kind = kinds.first().copied().unwrap_or(MetricKind::Measured);
    let metric = Metric { unit: unit.unwrap_or_default(), ..Metric::new(name, kind) };

    let mut run = RunDetails { source: "fleet".to_owned(), ..RunDetails::default() };
    run.facts.push(("profiles".to_owned(), found.readings.values().map(|it| it.count).sum::<u64>().to_string()));
    if like.is_some_and(|series| series.gauge) {
        run.facts.push(("gauge".to_owned(), "averaged over time".to_owned()));
    }
    if kinds.len() > 1 {
        let kinds: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
        run.warnings.push(format!("this adds {} values; choose labels that keep them apart", kinds.join(" and ")));
    }

    // The running total is what is rounded, so that the whole is right however many stacks have fractions.
    let (mut costs, mut exact, mut given) = (Vec::with_capacity(sums.by_node.len()), 1u128 << (FRACTION_BITS - 1), 0);
    for sum in sums.by_node {
        exact += sum;
        let due = i64::try_from(exact >> FRACTION_BITS).map_err(|_| too_many(&format!("{name} to add up")))?;
        costs.push((due - std::mem::replace(&mut given, due)).unsigned_abs());
    }
    Ok(Merged { metric, stacks: sums.stacks, costs, run })
}

impl Merged {
    /// The sum of all stacks.
    pub fn total(&self) -> u64 {
        self.costs.iter().sum()
    }

    /// Multiplies every cost by a factor of 1 or more. Gives nothing if the total would be too large.
    pub fn scaled(mut self, factor: f64) -> Option<Self> {
        if factor > 1.0 && self.total() as f64 * factor >= (1u64 << 62) as f64 {
            return None;
        }
        // Only the extra is rounded, and as a running total, so that the whole is right.
        let (mut sum, mut given) = (0, 0);
        for cost in &mut self.costs {
            sum += *cost;
            let due = (sum as f64 * (factor - 1.0)).round() as u64;
            *cost += due - std::mem::replace(&mut given, due);
        }
        Some(self)
    }

    /// A page's URL names functions by number, so they are numbered in the order of their names, and not in the one
    /// in which threads came upon them.
    pub fn into_profile(self) -> Profile {
        let (mut builder, nodes) = (ProfileBuilder::new(vec![self.metric]), &self.stacks.nodes);
        let mut names: Vec<_> = self.stacks.names.values.iter().zip(0usize..).collect();
        names.sort_unstable();
        builder.run(self.run);
        builder.reserve(names.len(), nodes.len());
        let mut locations = vec![None; names.len()];
        for (name, number) in names {
            let function = builder.function(name, "", "");
            let location = Location { function, file: StringId::EMPTY, line: 0, address: 0, inlined: false };
            locations[number] = Some(builder.location(location));
        }
        let mut ids = Vec::with_capacity(nodes.len());
        for (node, cost) in nodes.iter().zip(self.costs) {
            let location = locations[node.name as usize].expect("each name has one");
            let id = builder.node(node.parent().map(|parent| ids[parent]), location);
            builder.add(id, &[cost]);
            ids.push(id);
        }
        builder.finish()
    }
}
