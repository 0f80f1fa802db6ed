//! The timeline, with times counted from its first slice so that JavaScript's numbers hold them.

use serde::Serialize;

use super::columns::{Column, Columns};

/// Tracks may reach far beyond the entries, or come without any. Slices are joined until there are this few.
const MOST_SLICES: u64 = 1024;

#[derive(Serialize)]
pub(super) struct Timeline<'a> {
    axis: &'static str,
    resolution: &'static str,
    /// When the first slice begins.
    origin: u64,
    /// From then to the first moment recorded, and to the last.
    span: [u64; 2],
    /// The length of a slice.
    step: u64,
    lanes: &'a [String],
    metrics: &'a [usize],
    entries: Entries,
    tracks: Vec<Track<'a>>,
}

#[derive(Serialize)]
struct Entries {
    slice: Column,
    lane: Column,
    node: Column,
    weights: Vec<Column>,
}

#[derive(Serialize)]
struct Track<'a> {
    name: &'a str,
    description: &'a str,
    accumulates: bool,
    times: Column,
    values: Column,
}

impl<'a> Timeline<'a> {
    /// `positions` are those of the nodes in the page's tree.
    pub fn new(timeline: &'a whyslow_profile::Timeline, positions: &[u32], columns: &mut Columns) -> Self {
        let (slices, recorded) = (&timeline.slices, timeline.slices.span());
        let points = timeline.tracks.iter().flat_map(|track| &track.points).map(|&(time, _)| time);
        let bounds = [recorded.start, recorded.end].into_iter().filter(|_| !recorded.is_empty());
        let times = points.chain(bounds);
        let (start, end) = (times.clone().min().unwrap_or(0), times.max().unwrap_or(0));
        let step = slices.length().max(((end - start) / MOST_SLICES + 1).next_power_of_two());
        let origin = start - start % step;
        let weights = |metric: usize| columns.add(slices.entries().map(|entry| entry.weights[metric]));
        let entries = Entries {
            weights: (0..timeline.metrics.len()).map(weights).collect(),
            slice: columns.add_indices(slices.entries().map(|it| (it.time.saturating_sub(origin) / step) as usize)),
            lane: columns.add(slices.entries().map(|entry| u64::from(entry.lane))),
            node: columns.add_indices(slices.entries().map(|entry| positions[entry.key.index()] as usize)),
        };
        let track = |track: &'a whyslow_profile::Track| Track {
            name: &track.name,
            description: &track.description,
            accumulates: track.accumulates,
            times: columns.add(track.points.iter().map(|&(time, _)| time - origin)),
            values: columns.add(track.points.iter().map(|&(_, value)| value)),
        };
        Self {
            axis: timeline.axis.name(),
            resolution: timeline.resolution.name(),
            origin,
            span: [start - origin, end - origin],
            step,
            lanes: &timeline.lanes,
            metrics: &timeline.metrics,
            entries,
            tracks: timeline.tracks.iter().map(track).collect(),
        }
    }
}
