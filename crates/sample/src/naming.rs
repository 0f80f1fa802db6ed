//! Gives a tree's addresses their names, and makes a profile's nodes of it.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_formats::native::{KERNEL, Kallsyms, locate, some_of, stand_in};
use whyslow_profile::{
    COUNTERS_NODE, Location, LocationId, Metric, MetricKind, NodeId, ProfileBuilder, StringId, Unit,
};

use crate::counters::Reading;
use crate::tree::{Module, Place, Tree};

const GENERATED: &str = "[anonymous]";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// With lines and inlined frames.
    Source,
    /// Functions alone, in bounded memory.
    Functions,
}

/// A profile that lacks only its metrics.
pub struct Named {
    pub builder: ProfileBuilder,
    /// By node of the tree.
    pub nodes: Vec<NodeId>,
    /// By node of the profile.
    pub samples: Vec<u64>,
    pub periods: Vec<u64>,
    pub metrics: Vec<(Metric, Vec<u64>)>,
    pub warnings: Vec<String>,
}

pub fn cpu_metric(kind: MetricKind) -> Metric {
    Metric { unit: Unit::Nanoseconds, ..Metric::new("cpu", kind) }
}

impl Named {
    /// `meanwhile` is called after each look into a binary.
    pub fn new(tree: Tree, detail: Detail, kernel: Option<&Kallsyms>, meanwhile: &mut dyn FnMut()) -> Self {
        let mut builder = ProfileBuilder::new(vec![cpu_metric(MetricKind::Measured)]);
        let (mut offsets, mut hits) = (vec![Vec::new(); tree.modules.len()], vec![0; tree.modules.len()]);
        for node in &tree.nodes {
            offsets[node.place.0 as usize].push(node.place.1);
            hits[node.place.0 as usize] += node.samples;
        }
        let mut levels: FxHashMap<Place, Vec<LocationId>> = FxHashMap::default();
        let mut nameless: BTreeMap<String, u64> = BTreeMap::new();
        for (index, (module, mut offsets)) in tree.modules.into_iter().zip(offsets).enumerate() {
            offsets.sort_unstable();
            offsets.dedup();
            let mut namer = Namer { builder: &mut builder, detail, kernel, meanwhile };
            let places = offsets.iter().map(|&offset| (index as u32, offset));
            match namer.name(module, &offsets) {
                Ok(locations) => levels.extend(places.zip(locations)),
                Err(path) => {
                    levels.extend(places.map(|place| (place, vec![plain(&mut builder, None, &path, 0)])));
                    *nameless.entry(path).or_default() += hits[index];
                }
            }
        }
        let (mut nodes, mut samples, mut periods) = (Vec::<NodeId>::new(), Vec::new(), Vec::new());
        for node in &tree.nodes {
            let (levels, parent) = (&levels[&node.place], node.parent.map(|parent| nodes[parent as usize]));
            let id = levels[1..].iter().fold(builder.node(parent, levels[0]), |id, &it| builder.node(Some(id), it));
            nodes.push(id);
            for (column, cost) in [(&mut samples, node.samples), (&mut periods, node.periods)] {
                column.resize(column.len().max(id.index() + 1), 0);
                column[id.index()] += cost;
            }
        }
        let warnings = lack_of_names(nameless, hits.iter().sum());
        Self { builder, nodes, samples, periods, metrics: Vec::new(), warnings }
    }

    pub fn add_counters(&mut self, reading: Reading) {
        self.warnings.extend(reading.warnings);
        for (metric, value) in reading.metrics {
            let location = plain(&mut self.builder, Some(COUNTERS_NODE), "", 0);
            let mut column = vec![0; self.builder.node(None, location).index()];
            column.push(value);
            self.metrics.push((metric, column));
        }
    }
}

struct Namer<'a> {
    builder: &'a mut ProfileBuilder,
    detail: Detail,
    kernel: Option<&'a Kallsyms>,
    meanwhile: &'a mut dyn FnMut(),
}

impl Namer<'_> {
    /// For each offset, the function and those inlined there. The error is the path of a module that has no names.
    fn name(&mut self, module: Module, offsets: &[u64]) -> Result<Vec<Vec<LocationId>>, String> {
        let Self { builder, detail, meanwhile, .. } = self;
        let each = |name: &mut dyn FnMut(u64) -> Vec<LocationId>| offsets.iter().map(|&offset| name(offset)).collect();
        Ok(match module {
            Module::Marker(name) => each(&mut |offset| vec![plain(builder, Some(name), "", offset)]),
            Module::Kernel => {
                // An offset is the same on every boot, and does not give away where the kernel is.
                let (symbols, start) = self.kernel.map(|symbols| (symbols, symbols.start())).ok_or(KERNEL)?;
                each(&mut |address| vec![plain(builder, symbols.name(address), KERNEL, address.saturating_sub(start))])
            }
            Module::Generated(map) => {
                let most_bytes = if *detail == Detail::Source { 1 << 30 } else { 16 << 20 };
                let map = map.read(offsets, most_bytes).ok_or(GENERATED)?;
                each(&mut |address| {
                    let function = map.function_at(address).ok();
                    vec![plain(builder, function.as_ref().map(|it| it.name.as_str()), GENERATED, address)]
                })
            }
            Module::File(file, binary) => {
                let path = file.path.to_string_lossy();
                let (binary, module) = (binary.ok_or(&*path)?, builder.string(&path));
                each(&mut |offset| {
                    let address = binary.tables.address(offset).unwrap_or(offset);
                    if *detail == Detail::Source {
                        return locate(builder, &binary.image, module, address);
                    }
                    let name = binary.name(address);
                    meanwhile();
                    vec![plain(builder, name.as_deref(), &path, address)]
                })
            }
        })
    }
}

/// A place whose source is unknown. All of a module's code without a name is one function.
fn plain(builder: &mut ProfileBuilder, name: Option<&str>, module: &str, address: u64) -> LocationId {
    let function = builder.function(name.unwrap_or(&stand_in(module)), module, "");
    builder.location(Location { function, file: StringId::EMPTY, line: 0, address, inlined: false })
}

/// Of the modules that have a hundredth of the samples.
fn lack_of_names(mut hits: BTreeMap<String, u64>, samples: u64) -> Vec<String> {
    hits.retain(|_, hits| *hits * 100 > samples);
    let kernel = hits.remove(KERNEL).map(|_| {
        "the kernel hides its functions' addresses; run as root, or set the sysctl kernel.kptr_restrict to 0".to_owned()
    });
    let generated = hits.remove(GENERATED).map(|_| {
        "generated code has no names; have its runtime write a perf map, as `node --perf-basic-prof` does".to_owned()
    });
    let files = (!hits.is_empty()).then(|| {
        format!("no function names in {}: unreadable, or deleted before it was opened", some_of(hits.into_keys()))
    });
    [kernel, generated, files].into_iter().flatten().collect()
}
