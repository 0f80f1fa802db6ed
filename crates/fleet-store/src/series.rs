//! Questions that the small table answers: which labels and metrics there are, and their totals over time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arrow::array::AsArray;
use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_fleet_upload::Labels;

use crate::Error;
use crate::catalog::Segment;
use crate::gauges::{Readings, weights};
use crate::read::{File, numbers, texts, times};
use crate::schema::Table;
use crate::selection::Selection;
use crate::store::{Snapshot, Store, locked, retrying};

/// For the summaries of segments, and again for the series of one answer.
const MEMORY: usize = 192 << 20;
const MOST_POINTS: usize = 2_000_000;

/// One metric under one set of labels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Series {
    /// `service` and `host` among them.
    pub labels: Labels,
    /// Such as `cpu`.
    pub metric: String,
    /// `count`, `nanoseconds` or `bytes`.
    pub unit: String,
    /// `counted`, `modelled`, `estimated` or `measured`.
    pub kind: String,
    /// It is a level at one moment.
    pub gauge: bool,
    /// Pyroscope's name for it, or empty.
    pub profile_type: String,
    /// The labels as the files spell them.
    pub(crate) json: String,
}

impl Series {
    /// A label's value, which is empty if it is absent.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    fn memory(&self) -> usize {
        600 + 3 * self.json.len()
    }
}

/// Totals over time.
#[derive(Debug, PartialEq)]
pub struct Curve {
    /// Those that it was grouped by and has.
    pub labels: Labels,
    /// The start of each step that has a profile, in milliseconds, and its value.
    pub points: Vec<(i64, f64)>,
}

/// Each series of a segment, and its readings there.
type Summary = Arc<[(Arc<Series>, Readings)]>;

/// Segments never change, so a look-up over months need read only the two ends.
#[derive(Default)]
pub(crate) struct Summaries(Mutex<Remembered>);

#[derive(Default)]
struct Remembered {
    by_segment: FxHashMap<String, Summary>,
    series: FxHashSet<Arc<Series>>,
    memory: usize,
}

impl Summaries {
    fn keep(&self, segment: &Segment, readings: Vec<(Arc<Series>, Readings)>) -> Summary {
        let mut kept = locked(&self.0);
        if kept.memory > MEMORY {
            *kept = Remembered::default();
        }
        kept.memory += 200 + 32 * readings.len();
        let shared = |(series, count): (Arc<Series>, Readings)| {
            let known = kept.series.get(&series).cloned();
            if known.is_none() {
                kept.memory += series.memory();
                kept.series.insert(series.clone());
            }
            (known.unwrap_or(series), count)
        };
        let summary: Summary = readings.into_iter().map(shared).collect();
        kept.by_segment.insert(segment.name.clone(), summary.clone());
        summary
    }
}

/// Adding different units, or levels to amounts, would give a number that means nothing.
pub(crate) fn check_alike(one: &Series, other: &Series) -> Result<(), Error> {
    if (&one.metric, &one.unit, one.gauge) == (&other.metric, &other.unit, other.gauge) {
        return Ok(());
    }
    let [one, other] =
        [one, other].map(|it| format!("{} ({}{})", it.metric, it.unit, if it.gauge { ", a gauge" } else { "" }));
    Err(Error::Invalid(format!("the selection has both {one} and {other}; choose one metric, or narrow the labels")))
}

impl Store {
    /// Visits each series of a segment with its readings in the range, as times and totals. It may come more than once.
    fn each_series(
        &self,
        segment: &Segment,
        range: &Selection,
        mut visit: impl FnMut(Series, &mut dyn Iterator<Item = (i64, i64)>),
    ) -> Result<(), Error> {
        const TEXTS: [&str; 5] = ["labels", "metric", "unit", "kind", "profile_type"];
        let columns = [&TEXTS[..], &["time", "value", "gauge"]].concat();
        File::open(&*self.objects, segment, Table::Profiles)?.each(
            Some(&columns),
            |_| true,
            |rows| {
                let (columns, gauges) = (TEXTS.map(|name| texts(rows, name)), rows["gauge"].as_boolean());
                let identity = |row: usize| (columns.map(|(keys, _)| keys[row]), gauges.value(row));
                let (times, values) = (times(rows), numbers(rows, "value"));
                let within: Vec<_> = (0..rows.num_rows()).filter(|&row| range.includes(times[row])).collect();
                for run in within.chunk_by(|&one, &other| identity(one) == identity(other)) {
                    let [json, metric, unit, kind, profile_type] =
                        columns.map(|(keys, texts)| texts.value(keys[run[0]] as usize).to_owned());
                    let (labels, gauge) = (serde_json::from_str(&json).unwrap_or_default(), gauges.value(run[0]));
                    let series = Series { labels, metric, unit, kind, gauge, profile_type, json };
                    visit(series, &mut run.iter().map(|&row| (times[row], values.value(row))));
                }
            },
        )
    }

    fn summary(&self, segment: &Segment, range: &Selection) -> Result<Summary, Error> {
        let is_whole = range.includes(segment.first) && range.includes(segment.last);
        if let Some(summary) = locked(&self.summaries.0).by_segment.get(&segment.name).filter(|_| is_whole) {
            return Ok(summary.clone());
        }
        let mut readings = Vec::new();
        self.each_series(segment, range, |series, rows| {
            let all = rows.map(|(time, _)| Readings::at(time)).reduce(Readings::and);
            readings.extend(all.map(|all| (Arc::new(series), all)));
        })?;
        Ok(if is_whole { self.summaries.keep(segment, readings) } else { readings.into() })
    }

    /// The selected series with their readings, and the segments that hold any.
    pub(crate) fn find<'a>(&self, snapshot: &'a Snapshot, selection: &Selection) -> Result<Found<'a>, Error> {
        let (mut found, mut memory) = (Found::default(), 0);
        for segment in snapshot.segments.iter().filter(|segment| selection.touches(segment)) {
            let summary = self.summary(segment, selection)?;
            let mut selected = summary.iter().filter(|(series, _)| selection.matches(series)).peekable();
            found.segments.extend(selected.peek().map(|_| &**segment));
            for (series, more) in selected {
                found
                    .readings
                    .entry(series.clone())
                    .and_modify(|readings| *readings = readings.and(*more))
                    .or_insert_with(|| {
                        memory += series.memory();
                        *more
                    });
            }
            if memory > 2 * MEMORY {
                return Err(too_many("sets of labels"));
            }
        }
        Ok(found)
    }

    /// The series that have a profile in the selection, in no particular order.
    pub fn series(&self, selection: &Selection) -> Result<Vec<Arc<Series>>, Error> {
        retrying(|| Ok(self.find(&self.snapshot()?, selection)?.readings.into_keys().collect()))
    }

    /// One curve for each combination of the labels `by`. Steps are `step` milliseconds long and begin at `from`.
    /// Within a step, a gauge is averaged over time, and any other is summed.
    pub fn curves(&self, selection: &Selection, step: i64, by: &[String]) -> Result<Vec<Curve>, Error> {
        let (origin, step) = (selection.from.unwrap_or(0), step.max(1));
        retrying(|| {
            let snapshot = self.snapshot()?;
            let found = self.find(&snapshot, selection)?;
            let is_gauge = found.alike()?.is_some_and(|series| series.gauge);
            let grouped = |series: &Series| -> Labels {
                by.iter()
                    .filter_map(|name| series.labels.get_key_value(name))
                    .map(|(a, b)| (a.clone(), b.clone()))
                    .collect()
            };
            // By group, then by step and, for a gauge, series.
            let mut sums: BTreeMap<Labels, BTreeMap<(i64, usize), Step>> = BTreeMap::new();
            for segment in &found.segments {
                self.each_series(segment, selection, |series, rows| {
                    let Some((shared, _)) = found.readings.get_key_value(&series) else { return };
                    let identity = if is_gauge { Arc::as_ptr(shared).addr() } else { 0 };
                    let group = sums.entry(grouped(&series)).or_default();
                    for (time, value) in rows {
                        let start = time - (i128::from(time) - i128::from(origin)).rem_euclid(step.into()) as i64;
                        let step = group.entry((start, identity));
                        step.and_modify(|(_, all)| *all = all.and(Readings::at(time)))
                            .or_insert((0.0, Readings::at(time)))
                            .0 += value as f64;
                    }
                })?;
                if sums.values().map(BTreeMap::len).sum::<usize>() > MOST_POINTS {
                    return Err(too_many("points"));
                }
            }
            Ok(sums.into_iter().map(|(labels, group)| Curve { labels, points: points(group, is_gauge) }).collect())
        })
    }
}

/// The sum of some readings within one step.
type Step = (f64, Readings);

fn points(group: BTreeMap<(i64, usize), Step>, is_gauge: bool) -> Vec<(i64, f64)> {
    let steps: Vec<_> = group.into_iter().map(|((start, _), step)| (start, step)).collect();
    let point = |parts: &[(i64, Step)]| {
        let (sums, sets): (Vec<f64>, Vec<_>) = parts.iter().map(|&(_, step)| step).unzip();
        let weighed = || sums.iter().zip(weights(&sets)).map(|(sum, weight)| sum * weight).sum();
        (parts[0].0, if is_gauge { weighed() } else { sums[0] })
    };
    steps.chunk_by(|one, other| one.0 == other.0).map(point).collect()
}

pub(crate) fn too_many(what: &str) -> Error {
    Error::Invalid(format!("the selection has too many {what}; choose a shorter time or more labels, or use SQL"))
}

#[derive(Default)]
pub(crate) struct Found<'a> {
    pub readings: FxHashMap<Arc<Series>, Readings>,
    pub segments: Vec<&'a Segment>,
}

impl Found<'_> {
    /// One of the series, if there is any, once it is certain that they can be added.
    pub fn alike(&self) -> Result<Option<&Series>, Error> {
        let Some(first) = self.readings.keys().next() else { return Ok(None) };
        self.readings.keys().try_for_each(|other| check_alike(first, other)).map(|()| Some(&**first))
    }
}
