//! Building and merging profiles.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::children::NodeIndex;
use crate::explanation::Renumbering;
use crate::gpu::Gpu;
use crate::system::System;
use crate::worst::WorstCases;
use crate::{
    Call, Error, Explanation, Function, FunctionId, Location, LocationId, Metric, MetricKind, Node, NodeId, Profile,
    RunDetails, StringId, Timeline, Variances,
};

/// Builds a [`Profile`]. Everything is interned: asking twice for the same thing gives the same id.
pub struct ProfileBuilder {
    pub(crate) profile: Profile,
    strings: Ids,
    functions: Ids,
    locations: Ids,
    nodes: NodeIndex,
    calls: BTreeMap<(NodeId, FunctionId), u64>,
}

/// Columns are zeroed this many nodes ahead.
const ZEROED_NODES: usize = 512;

/// Finds the rows of a table by their values. It holds no copy of them, and so fits the host's cache.
pub(crate) type Ids = HashTable<u32>;

pub(crate) fn intern<T>(ids: &mut Ids, table: &mut Vec<T::Owned>, value: &T) -> u32
where
    T: ToOwned + Eq + Hash + ?Sized,
{
    let row = |&id: &u32| -> &T { table[id as usize].borrow() };
    let entry = ids.entry(FxBuildHasher.hash_one(value), |id| row(id) == value, |id| FxBuildHasher.hash_one(row(id)));
    let new = || {
        table.push(value.to_owned());
        u32::try_from(table.len()).expect("a table holds fewer than 2^32 entries") - 1
    };
    *entry.or_insert_with(new).get()
}

impl ProfileBuilder {
    /// An empty profile of these metrics.
    ///
    /// # Panics
    /// If there are none.
    pub fn new(metrics: Vec<Metric>) -> Self {
        assert!(!metrics.is_empty(), "a profile needs a metric");
        let mut builder = Self {
            profile: Profile::empty(metrics),
            strings: Ids::new(),
            functions: Ids::new(),
            locations: Ids::new(),
            nodes: NodeIndex::new(),
            calls: BTreeMap::new(),
        };
        assert_eq!(builder.string(""), StringId::EMPTY);
        builder
    }

    /// Makes room for this many more locations and nodes.
    pub fn reserve(&mut self, locations: usize, nodes: usize) {
        self.locations.reserve(locations, |&id| FxBuildHasher.hash_one(self.profile.locations[id as usize]));
        self.profile.locations.reserve(locations);
        self.nodes.reserve(nodes);
        self.profile.nodes.reserve(nodes);
        self.profile.columns.iter_mut().for_each(|column| column.reserve(nodes + ZEROED_NODES));
    }

    /// Interns a string, such as a [`Location`]'s file.
    pub fn string(&mut self, text: &str) -> StringId {
        StringId(intern(&mut self.strings, &mut self.profile.strings, text))
    }

    /// Interns a function. `file` defines it, and is empty if unknown.
    pub fn function(&mut self, name: &str, module: &str, file: &str) -> FunctionId {
        let function = Function { name: self.string(name), module: self.string(module), file: self.string(file) };
        self.function_of(function)
    }

    /// As [`Self::function`], from strings that have been interned.
    pub fn function_of(&mut self, function: Function) -> FunctionId {
        FunctionId(intern(&mut self.functions, &mut self.profile.functions, &function))
    }

    /// Interns a location.
    pub fn location(&mut self, location: Location) -> LocationId {
        LocationId(intern(&mut self.locations, &mut self.profile.locations, &location))
    }

    /// A location that has been interned.
    pub fn location_at(&self, id: LocationId) -> &Location {
        self.profile.location(id)
    }

    /// Interns the frame at `location` under `parent`, which is its call site or the frame it was inlined into.
    /// This is quickest if siblings come in the order in which their locations were interned.
    #[inline]
    pub fn node(&mut self, parent: Option<NodeId>, location: LocationId) -> NodeId {
        let id = self.nodes.intern(&mut self.profile.nodes, Node { parent, location });
        if id.index() == self.profile.columns[0].len() {
            self.profile.columns.iter_mut().for_each(|column| column.resize(id.index() + ZEROED_NODES, 0));
        }
        id
    }

    /// Adds to a node's self costs.
    ///
    /// # Panics
    /// Unless there is one cost per metric.
    #[inline]
    pub fn add(&mut self, node: NodeId, costs: &[u64]) {
        assert_eq!(costs.len(), self.profile.columns.len(), "one cost per metric");
        for (column, cost) in self.profile.columns.iter_mut().zip(costs) {
            column[node.index()] += cost;
        }
    }

    /// Records that the instruction at `site` entered `callee` another `count` times.
    pub fn add_calls(&mut self, site: NodeId, callee: FunctionId, count: u64) {
        if count > 0 {
            *self.calls.entry((site, callee)).or_default() += count;
        }
    }

    /// Records the disassembly of an instruction. A later text for the same address replaces an earlier one.
    pub fn instruction(&mut self, module: &str, address: u64, text: &str) {
        let (module, text) = (self.string(module), self.string(text));
        self.profile.disassembly.insert((module, address), text);
    }

    /// Records what was run.
    pub fn run(&mut self, details: RunDetails) {
        self.profile.run = Some(details);
    }

    /// Records the sampling error of an estimated metric.
    pub fn variances(&mut self, metric: usize, variances: Variances) {
        self.profile.variances.insert(metric, variances);
    }

    /// Records the findings of the dependence graph, whose ids must come from this builder.
    pub fn explanation(&mut self, explanation: Explanation) {
        self.profile.explanation = Some(explanation);
    }

    /// Records the costs over time, whose nodes must come from this builder.
    pub fn timeline(&mut self, timeline: Timeline) {
        self.profile.timeline = Some(timeline);
    }

    /// Records what a system's cores, links and channels did. Merging leaves that out.
    pub fn system(&mut self, system: System) {
        self.profile.system = Some(system);
    }

    /// Records the times of single calls, interrupts and masked stretches.
    pub fn worst_cases(&mut self, cases: WorstCases) {
        self.profile.worst_cases = Some(cases);
    }

    /// Records the findings of a GPU study, whose ids must come from this builder.
    pub fn gpu(&mut self, gpu: Gpu) {
        self.profile.gpu = Some(gpu);
    }

    /// Adds all of `part`, such as a child process's profile, which must have the same metrics. One that is modelled in
    /// one and estimated in the other becomes estimated. Their sampling errors are taken to be independent.
    ///
    /// The first run details seen describe the whole. Later ones add their threads, processes and warnings.
    pub fn absorb(&mut self, part: &Profile) -> Result<(), Error> {
        self.absorb_under(None, part).map(drop)
    }

    /// Returns what the nodes of `part` have become.
    pub(crate) fn absorb_under(&mut self, root: Option<NodeId>, part: &Profile) -> Result<Vec<NodeId>, Error> {
        let summed: Option<Vec<_>> = self.profile.metrics.iter().zip(&part.metrics).map(sum_of_metrics).collect();
        let Some(metrics) = summed.filter(|_| part.metrics.len() == self.profile.metrics.len()) else {
            let names = |profile: &Profile| {
                let described = profile.metrics.iter().map(|metric| format!("{} {}", metric.kind.name(), metric.name));
                described.collect::<Vec<_>>().join(", ")
            };
            return Err(Error::DifferentMetrics { first: names(&self.profile), second: names(part) });
        };
        self.profile.metrics = metrics;
        let functions: Vec<_> = (part.functions.iter())
            .map(|old| self.function(part.string(old.name), part.string(old.module), part.string(old.file)))
            .collect();
        let locations: Vec<_> = (part.locations.iter())
            .map(|old| {
                let file = self.string(part.string(old.file));
                self.location(Location { function: functions[old.function.index()], file, ..*old })
            })
            .collect();
        let mut nodes: Vec<NodeId> = Vec::with_capacity(part.nodes.len());
        for old in &part.nodes {
            let parent = old.parent.map(|parent| nodes[parent.index()]).or(root);
            nodes.push(self.node(parent, locations[old.location.index()]));
        }
        self.absorb_regions(root, part, &nodes);
        for (column, costs) in self.profile.columns.iter_mut().zip(&part.columns) {
            for (node, cost) in nodes.iter().zip(costs) {
                column[node.index()] += cost;
            }
        }
        for call in &part.calls {
            self.add_calls(nodes[call.site.index()], functions[call.callee.index()], call.count);
        }
        for (&(module, address), &text) in &part.disassembly {
            self.instruction(part.string(module), address, part.string(text));
        }
        for (&metric, variances) in &part.variances {
            self.profile.variances.entry(metric).or_default().absorb(variances, &functions);
        }
        if let Some(explanation) = &part.explanation {
            let ids = Renumbering { functions: &functions, locations: &locations, table: &self.profile.locations };
            self.profile.explanation.get_or_insert_default().absorb(explanation, &ids);
        }
        if let Some(timeline) = &part.timeline {
            let empty = || Timeline::new(timeline.axis, timeline.resolution, timeline.metrics.clone());
            self.profile.timeline.get_or_insert_with(empty).absorb(timeline, &nodes);
        }
        if let Some(cases) = &part.worst_cases {
            self.profile.worst_cases.get_or_insert_default().absorb(cases);
        }
        if let Some(gpu) = &part.gpu {
            self.profile.gpu.get_or_insert_default().absorb(gpu, &functions, &nodes);
        }
        if let Some(custom) = &part.custom {
            self.profile.custom.get_or_insert_default().absorb(custom);
        }
        match (&mut self.profile.run, &part.run) {
            (Some(whole), Some(part)) => absorb_run(whole, part),
            (whole @ None, part) => whole.clone_from(part),
            (Some(_), None) => {}
        }
        Ok(nodes)
    }

    /// Adds a metric with these self costs, in place of any of its name, and returns its index.
    pub fn set_metric(&mut self, metric: Metric, costs: impl IntoIterator<Item = (NodeId, u64)>) -> usize {
        let mut column = vec![0; self.profile.columns[0].len()];
        costs.into_iter().for_each(|(node, cost)| column[node.index()] += cost);
        if let Some(index) = self.profile.metric(&metric.name) {
            (self.profile.metrics[index], self.profile.columns[index]) = (metric, column);
            return index;
        }
        self.profile.metrics.push(metric);
        self.profile.columns.push(column);
        self.profile.metrics.len() - 1
    }

    /// Replaces the metrics and their self costs, for a source that knows them only once it has been read.
    /// No node may be added afterwards.
    ///
    /// # Panics
    /// If there are none.
    pub fn replace_metrics(&mut self, columns: Vec<(Metric, Vec<u64>)>) {
        assert!(!columns.is_empty(), "a profile needs a metric");
        (self.profile.metrics, self.profile.columns) = columns.into_iter().unzip();
        self.profile.columns.iter_mut().for_each(|column| column.resize(self.profile.nodes.len(), 0));
    }

    /// The profile.
    pub fn finish(mut self) -> Profile {
        self.profile.columns.iter_mut().for_each(|column| column.truncate(self.profile.nodes.len()));
        let calls = self.calls.into_iter().map(|((site, callee), count)| Call { site, callee, count }).collect();
        Profile { calls, ..self.profile }
    }
}

fn sum_of_metrics((first, second): (&Metric, &Metric)) -> Option<Metric> {
    use MetricKind::{Estimated, Modelled};
    let kind = match (first.kind, second.kind) {
        (Modelled, Estimated) | (Estimated, Modelled) => Some(Estimated),
        (kind, other) => (kind == other).then_some(kind),
    };
    kind.filter(|_| (&first.name, first.unit) == (&second.name, second.unit))
        .map(|kind| Metric { kind, ..first.clone() })
}

fn absorb_run(whole: &mut RunDetails, part: &RunDetails) {
    whole.threads = whole.threads.saturating_add(part.threads);
    whole.processes = whole.processes.saturating_add(part.processes);
    whole.repeatable &= part.repeatable;
    for warning in &part.warnings {
        if !whole.warnings.contains(warning) {
            whole.warnings.push(warning.clone());
        }
    }
}

impl Profile {
    /// The sum of this profile and `others`, as [`ProfileBuilder::absorb`] defines it.
    pub fn merge(&self, others: &[Profile]) -> Result<Profile, Error> {
        let mut builder = ProfileBuilder::new(self.metrics.clone());
        std::iter::once(self).chain(others).try_for_each(|part| builder.absorb(part))?;
        Ok(builder.finish())
    }
}
