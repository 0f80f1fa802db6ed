//! Turns profiles into an upload.

use rustc_hash::FxHashMap;
use whyslow_profile::{COUNTERS_NODE, Metric, MetricKind, NodeId, Profile, StringId};

use crate::upload::{Labels, Series, Upload};

/// Whether a metric of this name is a level at one moment, such as the heap in use.
pub fn is_gauge(metric: &str) -> bool {
    metric.starts_with("inuse_")
        || metric.starts_with("live_")
        || metric.starts_with("heap_live_")
        || ["objects", "space", "goroutine", "goroutines", "goroutineleak", "threadcreate"].contains(&metric)
}

/// Builds an [`Upload`] from any number of profiles.
pub struct UploadBuilder {
    upload: Upload,
    strings: FxHashMap<String, u32>,
    frames: FxHashMap<(Option<u32>, u32, u32, u64), u32>,
}

impl UploadBuilder {
    /// `time` is when profiling began, since 1970. Both it and `duration` are in nanoseconds.
    pub fn new(key: &str, time: i64, duration: i64) -> Self {
        let upload = Upload { key: key.to_owned(), time, duration, ..Upload::default() };
        Self { upload, strings: FxHashMap::default(), frames: FxHashMap::default() }
    }

    /// Adds every metric of a profile, and the Top-Down of one that was explained.
    pub fn add(&mut self, profile: &Profile, labels: &Labels) {
        self.add_groups(profile, labels, &[], |_| String::new());
    }

    /// As [`Self::add`], where each of `groups` is a root that is no frame, but gives labels to all below it.
    /// `profile_type` gives Pyroscope's name for a metric.
    pub fn add_groups(
        &mut self,
        profile: &Profile,
        labels: &Labels,
        groups: &[(NodeId, Labels)],
        profile_type: impl Fn(&Metric) -> String,
    ) {
        // Group 0 has no labels of its own.
        let mut group_of = vec![0; profile.nodes().len()];
        groups.iter().enumerate().for_each(|(index, (root, _))| group_of[root.index()] = index + 1);
        let frame_of = self.frames_of(profile, &mut group_of);
        let mut pairs = vec![self.pairs(labels.iter())];
        pairs.extend(groups.iter().map(|(_, own)| self.pairs(own.iter().chain(labels))));

        for (index, metric) in profile.metrics().iter().enumerate() {
            let blank = Series { profile_type: self.string(&profile_type(metric)), ..self.series(metric) };
            let mut by_group = FxHashMap::default();
            for (node, &cost) in profile.self_costs(index).iter().enumerate().filter(|(_, cost)| **cost > 0) {
                // A gauge's average needs the same labels on every reading.
                let group = if blank.gauge { 0 } else { group_of[node] };
                let series = by_group.entry(group).or_insert_with(|| blank.clone());
                series.frames.extend(frame_of[node]);
                series.values.extend(frame_of[node].map(|_| i64::try_from(cost).unwrap_or(i64::MAX)));
            }
            if by_group.is_empty() {
                by_group.insert(0, blank);
            }
            let labelled = by_group.into_iter().map(|(group, it)| Series { labels: pairs[group].clone(), ..it });
            self.upload.series.extend(labelled);
        }

        for (node, cycles) in profile.explanation().iter().flat_map(|explanation| &explanation.whole.topdown) {
            let name = format!("topdown_{}", node.name());
            if profile.metric(&name).is_none() {
                let (function, module) = (self.string(COUNTERS_NODE), self.string(""));
                let series = Series {
                    labels: pairs[0].clone(),
                    frames: vec![self.frame(None, function, module, 0)],
                    values: vec![cycles.value.max(0.0).round() as i64],
                    ..self.series(&Metric::new(&name, MetricKind::Modelled))
                };
                self.upload.series.push(series);
            }
        }
    }

    /// The upload, which may still exceed a limit.
    pub fn finish(self) -> Upload {
        self.upload
    }

    /// Each node's frame. Callers are merged by function: only a node with a cost of its own keeps its address.
    fn frames_of(&mut self, profile: &Profile, group_of: &mut [usize]) -> Vec<Option<u32>> {
        let nodes = group_of.len();
        let (mut has_cost, mut has_callees) = (vec![false; nodes], vec![false; nodes]);
        for metric in 0..profile.metrics().len() {
            has_cost.iter_mut().zip(profile.self_costs(metric)).for_each(|(has, &cost)| *has |= cost > 0);
        }
        for (id, node) in profile.nodes().rev() {
            if let Some(parent) = node.parent {
                has_callees[parent.index()] |= has_cost[id.index()] || has_callees[id.index()];
            }
        }
        let mut strings: FxHashMap<StringId, u32> = FxHashMap::default();
        let (mut as_caller, mut as_leaf) = (vec![None; nodes], vec![None; nodes]);
        for (id, node) in profile.nodes() {
            let index = id.index();
            if group_of[index] > 0 || !(has_cost[index] || has_callees[index]) {
                continue;
            }
            group_of[index] = node.parent.map_or(0, |parent| group_of[parent.index()]);
            let location = profile.location(node.location);
            let function = profile.function(location.function);
            let [name, module] = [function.name, function.module]
                .map(|id| *strings.entry(id).or_insert_with(|| self.string(profile.string(id))));
            let caller = node.parent.and_then(|parent| as_caller[parent.index()]);
            as_caller[index] = has_callees[index].then(|| self.frame(caller, name, module, 0));
            as_leaf[index] = has_cost[index].then(|| self.frame(caller, name, module, location.address));
        }
        as_leaf
    }

    fn series(&mut self, metric: &Metric) -> Series {
        Series {
            metric: self.string(&metric.name),
            unit: self.string(metric.unit.name()),
            kind: self.string(metric.kind.name()),
            gauge: is_gauge(&metric.name),
            profile_type: self.string(""),
            ..Series::default()
        }
    }

    fn pairs<'a>(&mut self, labels: impl Iterator<Item = (&'a String, &'a String)>) -> Vec<u32> {
        labels.flat_map(|(name, value)| [name, value]).map(|text| self.string(text)).collect()
    }

    fn frame(&mut self, caller: Option<u32>, function: u32, module: u32, address: u64) -> u32 {
        let upload = &mut self.upload;
        *self.frames.entry((caller, function, module, address)).or_insert_with(|| {
            let frame = upload.callers.len() as u32;
            upload.callers.push(caller.map_or(0, |caller| frame - caller));
            upload.functions.push(function);
            upload.modules.push(module);
            upload.addresses.push(address);
            frame
        })
    }

    fn string(&mut self, text: &str) -> u32 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = self.upload.strings.len() as u32;
        self.upload.strings.push(text.to_owned());
        self.strings.insert(text.to_owned(), index);
        index
    }
}
