//! Lays one metric's costs along an axis of time, for viewers that must have one.

mod placing;

use std::ops::Range;

use whyslow_profile::{Axis, FunctionId, NodeId, Profile, Timeline, Track, Unit};

use self::placing::Placed;
use crate::table::Table;

/// A stretch of one lane that stands for some of one node's self cost. Times are nanoseconds.
#[derive(Clone, Copy)]
pub struct Piece {
    pub start: u64,
    pub end: u64,
    pub node: NodeId,
    pub cost: u64,
}

pub struct Lane {
    pub name: String,
    /// In order, and without overlap.
    pub pieces: Vec<Piece>,
}

/// Widths are in proportion to costs throughout, and each node's pieces add up to its self cost.
pub struct Layout {
    pub frames: Frames,
    /// At least one.
    pub lanes: Vec<Lane>,
    /// With times in nanoseconds.
    pub tracks: Vec<Track>,
    pub end: u64,
    /// What the axis means, for the user.
    pub legend: String,
}

/// The tree of functions: a frame is all the nodes with one stack of them. Frames are numbered depth first.
pub struct Frames {
    /// By node.
    pub of_node: Vec<u32>,
    pub list: Vec<Frame>,
}

pub struct Frame {
    pub parent: Option<u32>,
    /// The numbers of this frame and those under it.
    pub subtree: Range<u32>,
    pub function: FunctionId,
}

impl Frames {
    fn new(profile: &Profile) -> Self {
        let (mut found, mut of_node) = (Table::new(), Vec::<u32>::new());
        for (id, node) in profile.nodes() {
            let parent = node.parent.map(|parent| of_node[parent.index()]);
            of_node.push(found.index((parent, profile.location_of(id).function)));
        }
        let mut sizes = vec![1; found.rows.len()];
        for (frame, &(parent, _)) in found.rows.iter().enumerate().rev() {
            parent.into_iter().for_each(|parent| sizes[parent as usize] += sizes[frame]);
        }
        // This order has each parent before its children.
        let mut order: Vec<_> = (0..sizes.len()).collect();
        order.sort_by_key(|&frame| (found.rows[frame].0, profile.function_name(found.rows[frame].1)));
        // By frame: its number, and the number for its next child.
        let (mut numbers, mut next_root) = (vec![(0, 0); sizes.len()], 0);
        for frame in order {
            let next = found.rows[frame].0.map_or(&mut next_root, |parent| &mut numbers[parent as usize].1);
            let number = std::mem::replace(next, *next + sizes[frame]);
            numbers[frame] = (number, number + 1);
        }
        let number = |frame: u32| numbers[frame as usize].0;
        let mut list: Vec<_> = (0..)
            .zip(&found.rows)
            .map(|(frame, &(parent, function))| {
                let own = number(frame);
                Frame { parent: parent.map(number), subtree: own..own + sizes[frame as usize], function }
            })
            .collect();
        list.sort_unstable_by_key(|frame| frame.subtree.start);
        of_node.iter_mut().for_each(|frame| *frame = number(*frame));
        Self { of_node, list }
    }
}

impl Layout {
    pub fn new(profile: &Profile, metric: usize) -> Self {
        let frames = Frames::new(profile);
        let timed = profile.timeline().and_then(|timeline| placing::place(profile, &frames, timeline, metric));
        let timeline = profile.timeline().filter(|_| timed.is_some());
        let mut placed = timed.unwrap_or_else(|| {
            let costs = profile.nodes().zip(profile.self_costs(metric)).filter(|&(_, &cost)| cost > 0);
            costs.map(|((node, _), &cost)| Placed { time: 0, lane: 0, node, cost }).collect()
        });
        placed.sort_unstable_by_key(|it| (it.time, it.lane, frames.of_node[it.node.index()], it.node));

        let clock = Clock::new(profile, metric, timeline, &placed);
        let names = timeline.map_or(vec!["all threads".to_owned()], |timeline| timeline.lanes.clone());
        let mut lanes: Vec<_> = names.into_iter().map(|name| Lane { name, pieces: Vec::new() }).collect();
        let mut ends = vec![0.0f64; lanes.len()];
        for Placed { time, lane, node, cost } in placed {
            // Lanes take turns where the axis is made of their costs.
            let end = &mut ends[if clock.turns.is_empty() { lane as usize } else { 0 }];
            let start = end.max(clock.nanoseconds(time));
            *end = start + cost as f64 * clock.per_cost;
            let (start, end) = (start.round() as u64, end.round() as u64);
            lanes[lane as usize].pieces.push(Piece { start, end, node, cost });
        }
        let retimed = |track: &Track| {
            let points = track.points.iter().map(|&(time, value)| (clock.nanoseconds(time).round() as u64, value));
            Track { points: points.collect(), ..track.clone() }
        };
        let tracks: Vec<_> = profile.timeline().iter().flat_map(|timeline| &timeline.tracks).map(retimed).collect();
        let last_points = tracks.iter().filter_map(|track| Some(track.points.last()?.0));
        let end = ends.iter().map(|end| end.round() as u64).chain(last_points).max().unwrap_or(0);
        Self { frames, lanes, tracks, end, legend: clock.legend }
    }
}

/// Turns a timeline's times, and costs, into nanoseconds.
struct Clock {
    origin: u64,
    per_time: f64,
    per_cost: f64,
    /// If the axis is made of costs: some times, ascending, each with all the cost before it.
    turns: Vec<(u64, u64)>,
    legend: String,
}

impl Clock {
    fn new(profile: &Profile, metric: usize, timeline: Option<&Timeline>, placed: &[Placed]) -> Self {
        let (name, unit) = (&profile.metrics()[metric].name, profile.metrics()[metric].unit);
        let hertz = profile.run().map_or(0, |run| run.clock_hz);
        let length = |of: &str| if of == "cycles" && hertz > 0 { 1e9 / hertz as f64 } else { 1.0 };
        let scale = |of: &str| match (of, hertz) {
            ("nanoseconds", _) => "time".to_owned(),
            ("cycles", 1..) => format!("cycles at {} MHz", hertz as f64 / 1e6),
            _ => format!("{of}, drawn as a nanosecond each"),
        };
        let (axis, is_timed) = (profile.timeline().map_or("", |timeline| timeline.axis.name()), timeline.is_some());
        let origin = profile.timeline().map_or(0, |timeline| {
            let first_points = timeline.tracks.iter().filter_map(|track| Some(track.points.first()?.0));
            first_points.chain(placed.first().map(|first| first.time).filter(|_| is_timed)).min().unwrap_or(0)
        });
        let plain =
            Self { origin, per_time: length(axis), per_cost: length(name), turns: Vec::new(), legend: scale(axis) };
        let own_scale = scale(if unit == Unit::Nanoseconds { unit.name() } else { name });
        match timeline {
            None => {
                Self { legend: format!("{own_scale}; stacks are in the order of their names, not of time"), ..plain }
            }
            Some(timeline) if name == axis || (unit, timeline.axis) == (Unit::Nanoseconds, Axis::Nanoseconds) => plain,
            // Instructions are no measure of time, so the metric itself becomes the axis.
            Some(timeline) if timeline.axis == Axis::Instructions => {
                let (mut turns, mut before) = (Vec::new(), 0u64);
                for slice in placed.chunk_by(|a, b| a.time == b.time) {
                    turns.push((slice[0].time, before));
                    before += slice.iter().map(|placed| placed.cost).sum::<u64>();
                    turns.push((slice[0].time.saturating_add(timeline.slices.length()), before));
                }
                Self { turns, legend: own_scale, ..plain }
            }
            Some(timeline) => {
                let slices = placed.chunk_by(|a, b| (a.time, a.lane) == (b.time, b.lane));
                let busiest = slices.map(|slice| slice.iter().map(|placed| placed.cost).sum()).max().unwrap_or(1u64);
                let per_cost = timeline.slices.length() as f64 * plain.per_time / busiest as f64;
                Self { per_cost, legend: format!("{}; widths are in proportion to {name}", plain.legend), ..plain }
            }
        }
    }

    fn nanoseconds(&self, time: u64) -> f64 {
        let next = self.turns.partition_point(|&(turn, _)| turn <= time);
        match (self.turns[..next].last(), self.turns.get(next)) {
            (None, None) => time.saturating_sub(self.origin) as f64 * self.per_time,
            (None, Some(_)) => 0.0,
            (Some(&(_, all)), None) => all as f64 * self.per_cost,
            (Some(&(start, before)), Some(&(end, after))) => {
                (before as f64 + (after - before) as f64 * (time - start) as f64 / (end - start) as f64) * self.per_cost
            }
        }
    }
}

/// The command, or else what made the profile.
pub fn title(profile: &Profile) -> String {
    let mut known = profile.run().into_iter().flat_map(|run| [run.command.join(" "), run.source.clone()]);
    known.find(|title| !title.is_empty()).unwrap_or_else(|| "whyslow".to_owned())
}
