//! Counters that were read from time to time. Each interval's events are spread over its stacks, by their cycles.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_profile::{Metric, MetricKind, Track};

use super::Divider;
use crate::fold::tree::ContextId;

/// A track is thinned to at most so many points.
const MAX_POINTS: usize = 4096;
/// An interval waits for the other lanes until so many shares do. That is far more than lanes are apart.
const MAX_WAITING: usize = 1 << 19;

/// Accumulating counters that were read at the same times.
#[derive(Default)]
struct Series {
    lane: Option<u32>,
    times: Vec<u64>,
    /// Each one's metric, and its events in the interval that ends at each time.
    columns: Vec<(usize, Vec<u64>)>,
    /// By interval, where the lanes have spent it, and the number of those entries.
    waiting: BTreeMap<usize, Vec<(Option<ContextId>, u64)>>,
    waiting_count: usize,
    /// By interval, the most of it that one lane has covered.
    traced: Vec<u64>,
    /// By column, the events that fell in the traced parts.
    shared: Vec<u64>,
    /// Whether each interval's events have been shared out.
    is_covered: Vec<bool>,
    /// Events by column. Those without a context came while triggers had counting off.
    shares: FxHashMap<Option<ContextId>, Box<[f64]>>,
}

impl Series {
    /// Divides the events of the oldest intervals, until only so many entries wait.
    fn share_out(&mut self, limit: usize) {
        while self.waiting_count > limit
            && let Some((interval, spent)) = self.waiting.pop_first()
        {
            self.waiting_count -= spent.len();
            self.is_covered[interval] = true;
            let whole: f64 = spent.iter().map(|&(_, elapsed)| elapsed as f64).sum();
            // A counter runs on before the trace begins and after it ends.
            let length = self.times[interval] - interval.checked_sub(1).map_or(0, |before| self.times[before]);
            let part = |events: u64| Divider::new(events, length).part(self.traced[interval].min(length));
            let events: Vec<_> = self.columns.iter().map(|(_, events)| part(events[interval])).collect();
            self.shared.iter_mut().zip(&events).for_each(|(shared, events)| *shared += events);
            let rates: Vec<_> = events.iter().map(|&events| events as f64 / whole).collect();
            for (context, elapsed) in spent {
                let shares = self.shares.entry(context).or_insert_with(|| vec![0.0; rates.len()].into());
                shares.iter_mut().zip(&rates).for_each(|(share, rate)| *share += rate * elapsed as f64);
            }
        }
    }
}

/// Where a lane is in a series.
#[derive(Default)]
pub struct Cursor {
    series: usize,
    interval: usize,
    /// The time spent in the interval so far.
    spent: FxHashMap<Option<ContextId>, u64>,
}

impl Cursor {
    pub fn add(&mut self, context: Option<ContextId>, elapsed: u64) {
        if elapsed > 0 {
            *self.spent.entry(context).or_default() += elapsed;
        }
    }
}

#[derive(Default)]
pub struct Counters {
    pub metrics: Vec<Metric>,
    pub tracks: Vec<Track>,
    pub warnings: Vec<String>,
    /// By metric: the counter's own name, and its total.
    sources: Vec<(String, u64)>,
    series: Vec<Series>,
}

/// The events of each metric: by context, and while no lane ran.
pub struct Spread {
    pub contexts: FxHashMap<ContextId, Box<[u64]>>,
    pub outside: Vec<u64>,
}

impl Counters {
    /// `taken` are the metrics that the trace has of its own. A counter of one of those only becomes a track.
    pub fn add(&mut self, lane: Option<u32>, tracks: Vec<Track>, taken: &[Metric]) {
        for mut track in tracks {
            track.points.sort_by_key(|&(time, _)| time);
            let is_traced = taken.iter().any(|metric| metric.name == track.name);
            if let Some(metric) = (track.accumulates && !is_traced).then(|| self.metric(&track, taken)).flatten() {
                let (times, events): (Vec<_>, _) = track.points.iter().copied().unzip();
                if !self.series.last().is_some_and(|last| last.lane == lane && last.times == times) {
                    let (is_covered, traced) = (vec![false; times.len()], vec![0; times.len()]);
                    self.series.push(Series { lane, is_covered, traced, times, ..Series::default() });
                }
                let series = self.series.last_mut().expect("it was just made");
                series.columns.push((metric, events));
                series.shared.push(0);
            }
            self.tracks.push(thinned(track));
        }
    }

    fn metric(&mut self, track: &Track, taken: &[Metric]) -> Option<usize> {
        let known = self.sources.iter().position(|(name, _)| *name == track.name);
        let before = known.map_or(0, |index| self.sources[index].1);
        let total = track.points.iter().fold(before, |total, &(_, events)| total.saturating_add(events));
        if total >= 1 << 63 {
            let name = &track.name;
            self.warnings.push(format!("the counter {name} goes down, or counts 2^63 events, so it is only a track"));
            return None;
        }
        let index = known.unwrap_or_else(|| {
            let legal: String =
                track.name.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' }).collect();
            let stem =
                if legal.starts_with(|it: char| it.is_ascii_alphabetic()) { legal } else { format!("counter_{legal}") };
            let is_free = |name: &String| taken.iter().chain(&self.metrics).all(|metric| metric.name != *name);
            let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
            let name = names.find(is_free).expect("there is no end to the names");
            let description = if track.description.is_empty() { &track.name } else { &track.description }.clone();
            self.metrics.push(Metric { description, ..Metric::new(&name, MetricKind::Estimated) });
            self.sources.push((track.name.clone(), 0));
            self.sources.len() - 1
        });
        self.sources[index].1 = total;
        Some(index)
    }

    /// Ends a lane's intervals up to `now`, and returns the time of its next reading.
    pub fn advance(&mut self, lane: u32, cursors: &mut Vec<Cursor>, now: u64) -> u64 {
        if cursors.is_empty() {
            let own = (0..self.series.len()).filter(|&index| self.series[index].lane.is_none_or(|only| only == lane));
            cursors.extend(own.map(|series| Cursor { series, ..Cursor::default() }));
        }
        let mut next = u64::MAX;
        for cursor in cursors {
            if self.series[cursor.series].times.get(cursor.interval).is_some_and(|&time| time <= now) {
                self.close(cursor);
                cursor.interval += self.series[cursor.series].times[cursor.interval..].partition_point(|&it| it <= now);
            }
            next = self.series[cursor.series].times.get(cursor.interval).map_or(next, |&time| time.min(next));
        }
        next
    }

    pub fn close(&mut self, cursor: &mut Cursor) {
        let (series, spent) = (&mut self.series[cursor.series], std::mem::take(&mut cursor.spent));
        if series.is_covered.get(cursor.interval) == Some(&false) && !spent.is_empty() {
            series.waiting_count += spent.len();
            series.traced[cursor.interval] = series.traced[cursor.interval].max(spent.values().sum());
            series.waiting.entry(cursor.interval).or_default().extend(spent);
            series.share_out(MAX_WAITING);
        }
    }

    /// Rounds the shares so that each counter keeps its total.
    pub fn spread(&mut self) -> Spread {
        const PRECISION: f64 = (1u64 << 62) as f64;
        let mut spread = Spread { contexts: FxHashMap::default(), outside: vec![0; self.metrics.len()] };
        for series in &mut self.series {
            series.share_out(0);
            let mut shares: Vec<_> = series.shares.iter().collect();
            shares.sort_unstable_by_key(|&(&context, _)| context);
            for (column, (metric, events)) in series.columns.iter().enumerate() {
                spread.outside[*metric] += events.iter().sum::<u64>() - series.shared[column];
                let whole: f64 = shares.iter().map(|(_, shares)| shares[column]).sum();
                let weight = |shares: &[f64]| (shares[column] / whole * PRECISION) as u64;
                let mut divider = Divider::new(series.shared[column], shares.iter().map(|(_, it)| weight(it)).sum());
                for &(context, shares) in &shares {
                    if let (Some(context), part @ 1..) = (*context, divider.part(weight(shares))) {
                        spread.contexts.entry(context).or_insert_with(|| vec![0; self.metrics.len()].into())
                            [*metric] += part;
                    }
                }
            }
        }
        spread
    }
}

fn thinned(track: Track) -> Track {
    let merged = |points: &[(u64, u64)]| {
        let (time, level) = points[points.len() - 1];
        (
            time,
            if track.accumulates { points.iter().fold(0u64, |sum, point| sum.saturating_add(point.1)) } else { level },
        )
    };
    let points = track.points.chunks(track.points.len().div_ceil(MAX_POINTS).max(1)).map(merged).collect();
    Track { points, ..track }
}
