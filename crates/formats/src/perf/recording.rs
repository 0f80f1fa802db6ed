//! Samples of events on threads, and the metrics and timeline that they make.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{Axis, MetricKind, NodeId, Profile, Resolution, Timeline, Unit};

use super::events;
use crate::columns::Column;
use crate::error::Cause;
use crate::tree::{Tree, duration, shares};

/// Each of the timeline's entries holds this many weights at most.
const TIMELINE_METRICS: usize = 16;
/// `--off-cpu` gives its samples times beyond this, to put them last.
const MADE_UP_TIME: u64 = 1 << 63;
/// The kernel keeps this much of a thread's name.
const COMMAND_BYTES: usize = 15;

#[derive(Clone, Copy)]
pub struct Sample {
    /// In nanoseconds.
    pub time: u64,
    /// The events that it stands for, or 0 if the file does not say.
    pub period: u64,
    pub node: NodeId,
    pub lane: u32,
    pub event: u16,
}

pub struct Recording {
    pub tree: Tree,
    /// As perf names them. One that it did not name is empty.
    pub events: Vec<String>,
    pub samples: Vec<Sample>,
    /// Some sample had no time.
    pub is_untimed: bool,
    /// Samples or other records that the kernel dropped.
    pub lost: u64,
    /// perf's own command line.
    pub arguments: Vec<String>,
    /// Each thread's id and latest name.
    lanes: Vec<(Option<i32>, Vec<u8>)>,
    lanes_by_id: FxHashMap<i32, u32>,
    lanes_by_name: FxHashMap<Vec<u8>, u32>,
}

/// A metric: which events' samples it has, and whether it adds their periods or counts them.
struct Sum {
    column: Column,
    events: Vec<usize>,
    of_periods: bool,
}

impl Recording {
    pub fn new(source: &str) -> Self {
        Self {
            tree: Tree::new(source),
            events: Vec::new(),
            samples: Vec::new(),
            is_untimed: false,
            lost: 0,
            arguments: Vec::new(),
            lanes: Vec::new(),
            lanes_by_id: FxHashMap::default(),
            lanes_by_name: FxHashMap::default(),
        }
    }

    /// Without an id, threads are told apart by name.
    pub fn lane(&mut self, thread: Option<i32>, name: &[u8]) -> u32 {
        let new = self.lanes.len() as u32;
        let lane = match thread {
            Some(id) => *self.lanes_by_id.entry(id).or_insert(new),
            None => self
                .lanes_by_name
                .get(name)
                .copied()
                .unwrap_or_else(|| *self.lanes_by_name.entry(name.into()).or_insert(new)),
        };
        if lane == new {
            self.lanes.push((thread, Vec::new()));
        }
        name.clone_into(&mut self.lanes[lane as usize].1);
        lane
    }

    /// `bytes` is the size of the file.
    pub fn finish(mut self, bytes: u64) -> Result<Profile, Cause> {
        let mut sums = self.sums();
        self.tree.bound(bytes, sums.len() / 2)?;
        let mut sums_of_event = vec![Vec::new(); self.events.len()];
        for (index, sum) in sums.iter().enumerate() {
            sum.events.iter().for_each(|&event| sums_of_event[event].push((index, sum.of_periods)));
        }
        let weights = |sample: Sample| {
            let sums = sums_of_event[usize::from(sample.event)].iter();
            sums.map(move |&(sum, of_periods)| (sum, if of_periods { sample.period } else { 1 }))
        };
        for &sample in &self.samples {
            weights(sample).try_for_each(|(sum, weight)| sums[sum].column.add(sample.node, weight.into()))?;
        }
        self.describe();
        if let Some(timeline) = self.timeline(sums.len().min(TIMELINE_METRICS), weights) {
            self.tree.builder.timeline(timeline);
        }
        self.tree.finish(sums.into_iter().map(|sum| sum.column).collect())
    }

    /// The periods of each event, the number of all samples, and with several events the number of each one's.
    fn sums(&mut self) -> Vec<Sum> {
        let (mut counts, mut has_period) = (vec![0u64; self.events.len()], vec![false; self.events.len()]);
        for sample in &self.samples {
            counts[usize::from(sample.event)] += 1;
            has_period[usize::from(sample.event)] |= sample.period > 0;
        }
        let (sampled, idle): (Vec<_>, Vec<_>) = (0..self.events.len()).partition(|&event| counts[event] > 0);
        let idle: Vec<_> =
            idle.iter().map(|&event| &*self.events[event]).filter(|it| !it.starts_with("dummy")).collect();
        self.tree.fact("events without samples", idle.join(", "));

        let mut namesakes: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
        sampled
            .iter()
            .for_each(|&event| namesakes.entry(events::plain_name(&self.events[event])).or_default().push(event));
        let sum = |name: &str, original: &str, events: &[usize], of_periods| {
            let unit = if of_periods { events::unit(&self.events[events[0]]) } else { Unit::Count };
            Sum { column: Column::new(name, original, MetricKind::Measured, unit), events: events.to_vec(), of_periods }
        };
        let (mut periods, mut numbers) = (Vec::new(), vec![sum("samples", "", &sampled, false)]);
        for &event in &sampled {
            let original = self.events[event].as_str();
            let (plain, alike) = (events::plain_name(original), &namesakes[events::plain_name(original)]);
            let name = if original.is_empty() {
                "period"
            } else if alike.len() == 1 {
                plain
            } else {
                original
            };
            let are_parts = alike.len() > 1 && alike.iter().all(|&it| events::is_of_one_core_type(&self.events[it]));
            if has_period[event] && are_parts && alike[0] == event {
                periods.push(sum(plain, "on all kinds of core", alike, true));
            }
            periods.extend(has_period[event].then(|| sum(name, original, &[event], true)));
            if sampled.len() > 1 {
                numbers.push(sum(&format!("{name}_samples"), &format!("samples of {original}"), &[event], false));
            } else if !has_period[event] {
                numbers[0].column.metric.description = original.to_owned();
            }
        }
        periods.extend(numbers);
        periods
    }

    fn describe(&mut self) {
        let mut counts = vec![0; self.lanes.len()];
        self.samples.iter().for_each(|sample| counts[sample.lane as usize] += 1);
        let mut commands: BTreeMap<_, u128> = BTreeMap::new();
        for ((_, name), count) in self.lanes.iter().zip(counts) {
            *commands.entry(String::from_utf8_lossy(name)).or_default() += count;
        }
        if commands.len() > 1 {
            let parts = commands.iter().map(|(name, &count)| (if name.is_empty() { "unknown" } else { name }, count));
            self.tree.fact("samples by command", shares(parts, self.samples.len() as u128));
        }
        self.tree.run.threads = self.lanes.len() as u32;
        self.tree.run.command = self.workload().to_vec();
        self.tree.fact("recorded by", self.arguments.join(" "));
        let warnings = &mut self.tree.run.warnings;
        if self.samples.is_empty() {
            warnings.push("the recording has no samples; record for longer, or at a higher frequency".to_owned());
        }
        if self.lost > 0 {
            let (lost, kept) = (self.lost, self.samples.len());
            warnings.push(format!(
                "perf lost {lost} samples and kept {kept}, so totals are too low; record with a lower -F or a larger -m"
            ));
        }
    }

    /// What perf ran: its arguments after `--`, or else from the first that names a thread.
    fn workload(&self) -> &[String] {
        let threads: FxHashSet<_> = self.lanes.iter().map(|(_, name)| name.as_slice()).collect();
        let names_a_thread = |word: &String| {
            let name = word.rsplit('/').next().unwrap_or_default().as_bytes();
            !name.is_empty() && threads.contains(&name[..name.len().min(COMMAND_BYTES)])
        };
        let arguments = self.arguments.get(1..).unwrap_or_default();
        let after_options = arguments.iter().position(|word| word == "--").map(|dashes| dashes + 1);
        after_options.or_else(|| arguments.iter().position(names_a_thread)).map_or(&[], |start| &arguments[start..])
    }

    fn timeline<W>(&mut self, metrics: usize, weights: impl Fn(Sample) -> W) -> Option<Timeline>
    where
        W: Iterator<Item = (usize, u64)>,
    {
        let times = || self.samples.iter().map(|sample| sample.time).filter(|&time| time < MADE_UP_TIME);
        let (first, last) = times().min().zip(times().max()).filter(|_| !self.is_untimed)?;
        self.tree.fact("duration", duration(last - first));
        let mut timeline = Timeline::new(Axis::Nanoseconds, Resolution::Nodes, (0..metrics).collect());
        let name = |(id, name): &(Option<i32>, Vec<u8>)| match (String::from_utf8_lossy(name), id) {
            (name, None) if name.is_empty() => "all threads".to_owned(),
            (name, None) => name.into_owned(),
            (name, Some(id)) => format!("{} {id}", if name.is_empty() { "thread" } else { &name }),
        };
        timeline.lanes = self.lanes.iter().map(name).collect();
        timeline.slices.cover(0..(last - first).saturating_add(1));
        // Adding each slice's samples of one stack together is far quicker than adding them one by one.
        let length = timeline.slices.length();
        self.samples.iter_mut().for_each(|sample| sample.time = (sample.time.min(last) - first) / length * length);
        let entry = |sample: &Sample| (sample.time, sample.lane, sample.node);
        self.samples.sort_unstable_by_key(entry);
        let mut sums = vec![0; metrics];
        for alike in self.samples.chunk_by(|a, b| entry(a) == entry(b)) {
            sums.fill(0);
            let kept = alike.iter().flat_map(|&sample| weights(sample)).filter(|&(metric, _)| metric < metrics);
            kept.for_each(|(metric, weight)| sums[metric] += weight);
            let (time, lane, node) = entry(&alike[0]);
            timeline.slices.add(lane, time..time, node, &sums);
        }
        Some(timeline)
    }
}
