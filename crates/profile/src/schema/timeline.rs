//! The section `timeline`.

use prost::Message;

use super::{check_sum, reference, rows, running_sums, steps};
use crate::{Axis, Defect, NodeId, Resolution, Slices, model, timeline};

#[derive(Message)]
pub(super) struct Timeline {
    #[prost(string, tag = "1")]
    axis: String,
    #[prost(string, tag = "2")]
    resolution: String,
    #[prost(uint64, tag = "3")]
    start: u64,
    #[prost(uint64, tag = "4")]
    end: u64,
    #[prost(uint64, tag = "5")]
    slice_length: u64,
    #[prost(string, repeated, tag = "6")]
    lanes: Vec<String>,
    #[prost(sint64, repeated, tag = "7")]
    time_step: Vec<i64>,
    #[prost(uint32, repeated, tag = "8")]
    lane: Vec<u32>,
    #[prost(uint32, repeated, tag = "9")]
    node: Vec<u32>,
    #[prost(message, repeated, tag = "10")]
    weights: Vec<Weights>,
    #[prost(message, repeated, tag = "11")]
    tracks: Vec<Track>,
}

#[derive(Message)]
struct Weights {
    #[prost(uint32, tag = "1")]
    metric: u32,
    #[prost(uint64, repeated, tag = "2")]
    weight: Vec<u64>,
}

#[derive(Message)]
struct Track {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    description: String,
    #[prost(bool, tag = "3")]
    accumulates: bool,
    #[prost(sint64, repeated, tag = "4")]
    time_step: Vec<i64>,
    #[prost(uint64, repeated, tag = "5")]
    value: Vec<u64>,
}

impl Timeline {
    pub(super) fn pack(timeline: &timeline::Timeline) -> Self {
        let slices = &timeline.slices;
        let weights = |(column, &metric): (usize, &usize)| Weights {
            metric: metric as u32,
            weight: slices.entries().map(|entry| entry.weights[column]).collect(),
        };
        Self {
            axis: timeline.axis.name().to_owned(),
            resolution: timeline.resolution.name().to_owned(),
            start: slices.span().start,
            end: slices.span().end,
            slice_length: slices.length(),
            lanes: timeline.lanes.clone(),
            time_step: steps(slices.entries().map(|entry| entry.time)),
            lane: slices.entries().map(|entry| entry.lane).collect(),
            node: slices.entries().map(|entry| entry.key.0).collect(),
            weights: timeline.metrics.iter().enumerate().map(weights).collect(),
            tracks: timeline.tracks.iter().map(Track::pack).collect(),
        }
    }

    pub(super) fn unpack(self, profile: &model::Profile) -> Result<timeline::Timeline, Defect> {
        let axes = [Axis::Cycles, Axis::Instructions, Axis::Nanoseconds];
        let resolutions = [Resolution::Nodes, Resolution::Frames, Resolution::Sampled];
        let metric = |column: &Weights| Ok(reference("metric", column.metric, profile.metrics.len())? as usize);
        Ok(timeline::Timeline {
            axis: axes.into_iter().find(|axis| axis.name() == self.axis).ok_or(Defect::Value("axis of time"))?,
            resolution: (resolutions.into_iter().find(|resolution| resolution.name() == self.resolution))
                .ok_or(Defect::Value("resolution of time"))?,
            metrics: self.weights.iter().map(metric).collect::<Result<_, Defect>>()?,
            slices: self.slices(profile.nodes.len())?,
            lanes: self.lanes,
            tracks: self.tracks.into_iter().map(Track::unpack).collect::<Result<_, _>>()?,
        })
    }

    fn slices(&self, nodes: usize) -> Result<Slices<NodeId>, Defect> {
        let entries = rows("timeline", &[self.time_step.len(), self.lane.len(), self.node.len()])?;
        for column in &self.weights {
            rows("timeline", &[entries, column.weight.len()])?;
            check_sum("timeline's weights", &column.weight)?;
        }
        let mut slices = Slices::of_at_least(self.slice_length);
        slices.cover(self.start..self.end);
        for (row, time) in running_sums(&self.time_step).enumerate() {
            let lane = reference("lane", self.lane[row], self.lanes.len())?;
            let node = NodeId(reference("node", self.node[row], nodes)?);
            let weights: Vec<_> = self.weights.iter().map(|column| column.weight[row]).collect();
            slices.add(lane, time.max(self.start)..0, node, &weights);
        }
        Ok(slices)
    }
}

impl Track {
    fn pack(track: &timeline::Track) -> Self {
        Self {
            name: track.name.clone(),
            description: track.description.clone(),
            accumulates: track.accumulates,
            time_step: steps(track.points.iter().map(|&(time, _)| time)),
            value: track.points.iter().map(|&(_, value)| value).collect(),
        }
    }

    fn unpack(self) -> Result<timeline::Track, Defect> {
        rows("tracks", &[self.time_step.len(), self.value.len()])?;
        let points: Vec<_> = running_sums(&self.time_step).zip(self.value).collect();
        if !points.is_sorted_by_key(|&(time, _)| time) {
            return Err(Defect::Value("order of a track's points"));
        }
        Ok(timeline::Track { name: self.name, description: self.description, accumulates: self.accumulates, points })
    }
}
