//! Named parts of a run.
//!
//! A region is a frame that stands for no code. Beneath it are the whole stacks of what ran inside it, and the regions
//! nested in it. So whatever shows stacks shows regions too.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::heap::PEAK_BYTES;
use crate::{Error, FunctionId, Location, LocationId, NodeId, Profile, ProfileBuilder, StringId, Variances};

const NAMES_IN_A_MESSAGE: usize = 12;

/// What the frame of a region does not say.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Root {
    pub name: String,
    pub entries: u64,
    /// The bytes that its stacks held at its own peak, which need not be the process's.
    pub peak_bytes: BTreeMap<NodeId, u64>,
}

impl Root {
    fn peak(&self) -> u64 {
        self.peak_bytes.values().sum()
    }
}

/// All the parts of a run that have one name.
#[derive(Clone, Debug)]
pub struct Region<'a> {
    /// With the names of those around it, as in `frame/physics`.
    pub name: &'a str,
    /// How often it was entered.
    pub entries: u64,
    /// By metric, with the regions inside it.
    pub totals: Vec<u64>,
    /// Of each total: its share of the whole run's.
    pub variances: Vec<f64>,
    roots: Vec<NodeId>,
}

/// The first few names, for a message.
pub(crate) fn list(names: impl ExactSizeIterator<Item = impl AsRef<str>>) -> String {
    let more = names.len().saturating_sub(NAMES_IN_A_MESSAGE);
    let names = names.take(NAMES_IN_A_MESSAGE).map(|name| name.as_ref().replace(char::is_control, "\u{fffd}"));
    let shown: Vec<_> = names.map(|name| format!("`{name}`")).collect();
    shown.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

impl ProfileBuilder {
    /// The frame of a region, inside the one at `outer`. Another `instance` of a name gets another frame.
    pub fn region(&mut self, outer: Option<NodeId>, name: &str, instance: u64, entries: u64) -> NodeId {
        let function = self.function(&format!("[region {name}]"), "", "");
        let at =
            self.location(Location { function, file: StringId::EMPTY, line: 0, address: instance, inlined: false });
        let node = self.node(outer, at);
        self.root(node, self.name_within(outer, name)).entries += entries;
        node
    }

    /// Records that `node` held `bytes` at the peak of the region at `region`.
    pub fn add_peak(&mut self, region: NodeId, node: NodeId, bytes: u64) {
        if let Some(root) = self.profile.regions.get_mut(&region).filter(|_| bytes > 0) {
            *root.peak_bytes.entry(node).or_default() += bytes;
        }
    }

    /// As [`Self::absorb`], but `part` becomes a region.
    pub fn absorb_as_region(&mut self, name: &str, part: &Profile) -> Result<(), Error> {
        let root = self.region(None, name, 0, 1);
        let nodes = self.absorb_under(Some(root), part)?;
        let peaks = part.metric(PEAK_BYTES).map_or(&[][..], |metric| part.self_costs(metric));
        nodes.into_iter().zip(peaks).for_each(|(node, &bytes)| self.add_peak(root, node, bytes));
        Ok(())
    }

    pub(crate) fn absorb_regions(&mut self, outer: Option<NodeId>, part: &Profile, nodes: &[NodeId]) {
        for (old, Root { name, entries, peak_bytes }) in &part.regions {
            let root = self.root(nodes[old.index()], self.name_within(outer, name));
            root.entries = root.entries.saturating_add(*entries);
            peak_bytes.iter().for_each(|(at, &bytes)| self.add_peak(nodes[old.index()], nodes[at.index()], bytes));
        }
    }

    fn root(&mut self, node: NodeId, name: String) -> &mut Root {
        self.profile.regions.entry(node).or_insert(Root { name, ..Root::default() })
    }

    fn name_within(&self, outer: Option<NodeId>, name: &str) -> String {
        let outer = outer.and_then(|outer| self.profile.regions.get(&outer));
        outer.map_or_else(|| name.to_owned(), |outer| format!("{}/{name}", outer.name))
    }
}

impl Profile {
    /// Whether a node is the frame of a region.
    pub fn is_region(&self, node: NodeId) -> bool {
        self.regions.contains_key(&node)
    }

    /// The regions in the order of their first entries, each followed by those inside it.
    pub fn regions(&self) -> Vec<Region<'_>> {
        if self.regions.is_empty() {
            return Vec::new();
        }
        let (mut regions, mut by_name) = (Vec::<Region>::new(), FxHashMap::default());
        for (node, _) in self.depth_first(|node| node) {
            let Some(Root { name, entries, .. }) = self.regions.get(&node) else { continue };
            let index = *by_name.entry(name).or_insert(regions.len());
            if index == regions.len() {
                regions.push(Region { name, entries: 0, totals: Vec::new(), variances: Vec::new(), roots: Vec::new() });
            }
            regions[index].entries = regions[index].entries.saturating_add(*entries);
            regions[index].roots.push(node);
        }
        for metric in 0..self.metrics.len() {
            let (totals, variances) = (self.subtree_costs(metric), self.subtree_variances(metric));
            let total = |roots: &[NodeId]| match self.metrics[metric].name.as_str() {
                PEAK_BYTES => roots.iter().map(|root| self.regions[root].peak()).max().unwrap_or(0),
                _ => roots.iter().map(|root| totals[root.index()]).sum(),
            };
            for region in &mut regions {
                region.totals.push(total(&region.roots));
                region.variances.push(region.roots.iter().filter_map(|root| variances.get(root.index())).sum());
            }
        }
        regions
    }

    /// The profile of one region alone. It has no explanation and no timeline.
    pub fn of_region(&self, name: &str) -> Result<Profile, Error> {
        let regions = self.regions();
        let Some(region) = regions.iter().find(|region| region.name == name) else {
            return Err(Error::NoSuchRegion { name: name.to_owned(), known: list(regions.iter().map(|it| it.name)) });
        };
        let mut part = Divider::new(self).beneath(&region.roots);
        for (metric, variances) in &mut part.variances {
            variances.total = region.variances[*metric];
        }
        part.run.iter_mut().for_each(|run| run.facts.push(("Region".into(), name.to_owned())));
        Ok(part)
    }

    /// Each function's variance for each unit of its self cost.
    fn variance_rates(&self, metric: usize) -> Vec<f64> {
        let mut costs = vec![0; self.functions.len()];
        for (node, cost) in self.nodes.iter().zip(&self.columns[metric]) {
            costs[self.location(node.location).function.index()] += cost;
        }
        let mut rates = vec![0.0; costs.len()];
        for (function, variance) in self.variances(metric).into_iter().flat_map(|all| &all.functions) {
            rates[function.index()] = variance / costs[function.index()].max(1) as f64;
        }
        rates
    }

    /// Shares the variance of a metric's total out as its functions' are shared. Empty if there is none.
    fn subtree_variances(&self, metric: usize) -> Vec<f64> {
        let Some(variances) = self.variances(metric) else { return Vec::new() };
        let scale = variances.total / variances.functions.values().sum::<f64>().max(f64::MIN_POSITIVE);
        let rates = self.variance_rates(metric);
        let mut shares = vec![0.0; self.nodes.len()];
        for (id, node) in self.nodes().rev() {
            let own = rates[self.location(node.location).function.index()] * self.columns[metric][id.index()] as f64;
            shares[id.index()] += own * scale;
            if let Some(parent) = node.parent {
                shares[parent.index()] += shares[id.index()];
            }
        }
        shares
    }
}

/// Cuts parts out of a profile, each in time that depends on its own size.
pub struct Divider<'a> {
    whole: &'a Profile,
    /// Depth first, with depths.
    order: Vec<(NodeId, usize)>,
    /// Of each region's frame in `order`.
    positions: FxHashMap<NodeId, usize>,
    variance_rates: BTreeMap<usize, Vec<f64>>,
}

impl<'a> Divider<'a> {
    /// Takes time in proportion to the whole.
    pub fn new(whole: &'a Profile) -> Self {
        let order = whole.depth_first(|node| node);
        let positions = order.iter().enumerate().map(|(at, &(node, _))| (node, at));
        let positions = positions.filter(|&(node, _)| whole.is_region(node)).collect();
        let variance_rates = whole.variances.keys().map(|&metric| (metric, whole.variance_rates(metric))).collect();
        Self { whole, order, positions, variance_rates }
    }

    /// What lies beneath these frames of regions.
    pub fn beneath(&self, roots: &[NodeId]) -> Profile {
        let whole = self.whole;
        let mut copy =
            Copier { whole, builder: ProfileBuilder::new(whole.metrics.clone()), locations: FxHashMap::default() };
        let mut nodes = FxHashMap::default();
        let mut variances = BTreeMap::<usize, Variances>::new();
        for old in roots.iter().flat_map(|root| self.descendants(root)) {
            let (node, location) = (whole.node(old), copy.location(whole.node(old).location));
            let new = copy.builder.node(node.parent.and_then(|parent| nodes.get(&parent).copied()), location);
            nodes.insert(old, new);
            for (column, costs) in copy.builder.profile.columns.iter_mut().zip(&whole.columns) {
                column[new.index()] += costs[old.index()];
            }
            for (&metric, rates) in &self.variance_rates {
                let variance =
                    rates[whole.location_of(old).function.index()] * whole.columns[metric][old.index()] as f64;
                let (sums, function) =
                    (variances.entry(metric).or_default(), copy.builder.location_at(location).function);
                sums.total += variance;
                *sums.functions.entry(function).or_default() += variance;
            }
            let calls = &whole.calls[whole.calls.partition_point(|call| call.site < old)..];
            for call in calls.iter().take_while(|call| call.site == old) {
                let callee = copy.function(call.callee);
                copy.builder.add_calls(new, callee, call.count);
            }
        }
        let mut builder = copy.builder;
        let peak = |root: &NodeId| {
            let held = whole.regions[root].peak_bytes.iter();
            held.filter_map(|(node, &bytes)| Some((*nodes.get(node)?, bytes)))
        };
        for (old, &new) in nodes.iter().filter(|&(&old, _)| whole.is_region(old)) {
            let Root { name, entries, .. } = &whole.regions[old];
            let root = builder.root(new, name.clone());
            root.entries = root.entries.saturating_add(*entries);
            peak(old).for_each(|(node, bytes)| builder.add_peak(new, node, bytes));
        }
        if let Some(metric) = whole.metric(PEAK_BYTES) {
            let highest = roots.iter().max_by_key(|root| whole.regions[root].peak());
            builder.set_metric(whole.metrics[metric].clone(), highest.into_iter().flat_map(peak));
        }
        Profile { variances, run: whole.run.clone(), ..builder.finish() }
    }

    fn descendants(&self, root: &NodeId) -> impl Iterator<Item = NodeId> + use<'_> {
        let position = self.positions[root];
        let depth = self.order[position].1;
        self.order[position + 1..].iter().take_while(move |entry| entry.1 > depth).map(|entry| entry.0)
    }
}

struct Copier<'a> {
    whole: &'a Profile,
    builder: ProfileBuilder,
    locations: FxHashMap<LocationId, LocationId>,
}

impl Copier<'_> {
    fn function(&mut self, id: FunctionId) -> FunctionId {
        let (whole, old) = (self.whole, self.whole.function(id));
        self.builder.function(whole.string(old.name), whole.string(old.module), whole.string(old.file))
    }

    fn location(&mut self, id: LocationId) -> LocationId {
        if let Some(&new) = self.locations.get(&id) {
            return new;
        }
        let (whole, old) = (self.whole, self.whole.location(id));
        let (function, file) = (self.function(old.function), self.builder.string(whole.string(old.file)));
        let module = whole.function(old.function).module;
        if let Some(text) = whole.instruction(module, old.address) {
            self.builder.instruction(whole.string(module), old.address, text);
        }
        let new = self.builder.location(Location { function, file, ..*old });
        self.locations.insert(id, new);
        new
    }
}
