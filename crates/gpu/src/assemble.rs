//! Turns what the processes counted into a profile.
//!
//! A path of the tree reads: kernel, device function if it is not inlined, inlined frames, instruction.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use whyslow_profile::gpu::{Bin, Distribution, Gpu, Kernel, KernelTiming, Observation};
use whyslow_profile::{
    Exit, FunctionId, Location, Metric, MetricKind, NodeId, Profile, ProfileBuilder, RunDetails, StringId, Unit,
};

use crate::declarations::{Declarations, Shape};
use crate::results::{KernelResults, Results};
use crate::site::{Code, Slot};
use crate::{Level, Request, Study, Target, names};

/// PTX has no addresses. Instructions are given them at this distance, from a multiple of [`MODULE_BYTES`].
const INSTRUCTION_BYTES: u64 = 4;
const SASS_BYTES: u64 = 16;
const MODULE_BYTES: u64 = 1 << 28;
/// Profiles hold no larger totals.
const LARGEST_TOTAL: u64 = i64::MAX as u64;
/// What each `WHYSLOW_VALUES` gives, after its own name.
const VALUE_METRICS: [(&str, &str); 4] = [
    ("", ""),
    ("_uniform", ", at sites where a warp's threads always agreed"),
    ("_bits", ": their bits"),
    ("_constant_bits", ": their bits that never changed at the site"),
];

pub(crate) struct Assembly<'a> {
    request: &'a Request,
    declarations: &'a Declarations,
    results: &'a [Results],
    metrics: Vec<Metric>,
    /// For each store, its first metric.
    metric_of: Vec<usize>,
    builder: ProfileBuilder,
    module_name: String,
    /// By a module's hash, and for machine code by where its section begins.
    module_bases: FxHashMap<(u64, usize), u64>,
    functions: FxHashMap<&'a str, FunctionId>,
    costs: BTreeMap<NodeId, Vec<u64>>,
    /// By store, node, row and column.
    bins: BTreeMap<(usize, NodeId, u32, u32), u64>,
    /// By store, node and register.
    observations: BTreeMap<(usize, NodeId, &'a str), [u64; 3]>,
    pub gpu: Gpu,
    pub warnings: Vec<String>,
    pub facts: Vec<(String, String)>,
}

impl<'a> Assembly<'a> {
    /// Those that the handlers declare.
    pub fn metrics(declarations: &Declarations) -> Result<Vec<Metric>> {
        let mut metrics = Vec::new();
        for store in &declarations.stores {
            let variants = match store.shape {
                Shape::Counter => &VALUE_METRICS[..1],
                Shape::Distribution { .. } => &[],
                Shape::Values { .. } => &VALUE_METRICS,
            };
            for (suffix, remark) in variants {
                let name = format!("{}{suffix}", store.name);
                ensure!(metrics.iter().all(|it: &Metric| it.name != name), "two metrics are called {name}; rename one");
                let description = format!("{}{remark}", store.description);
                metrics.push(Metric { description, ..Metric::new(&name, MetricKind::Counted) });
            }
        }
        Ok(metrics)
    }

    /// `leading` are names and descriptions of metrics that the caller will fill, and come first.
    pub fn new(
        request: &'a Request,
        declarations: &'a Declarations,
        results: &'a [Results],
        leading: &[(&str, &str)],
    ) -> Result<Self> {
        let described = |name, description: &str| Metric {
            description: description.into(),
            ..Metric::new(name, MetricKind::Counted)
        };
        let mut metrics: Vec<_> = leading.iter().map(|(name, description)| described(name, description)).collect();
        metrics.extend(Self::metrics(declarations)?);
        let executor = results.iter().find_map(|process| process.executor.as_ref());
        let is_modelled = executor.is_none_or(|executor| executor.target == Target::Cpu);
        metrics.iter_mut().filter(|_| is_modelled).for_each(|metric| metric.kind = MetricKind::Modelled);
        let counts_launches = metrics.is_empty();
        if request.study == Study::Time {
            let time = described("time", "The duration of kernels");
            metrics.push(Metric { kind: MetricKind::Measured, unit: Unit::Nanoseconds, ..time });
        }
        metrics.extend(counts_launches.then(|| described("launches", "Profiled launches")));
        let first_metric = |name: &str| metrics.iter().position(|metric| metric.name == name).unwrap_or(usize::MAX);
        let mut assembly = Self {
            request,
            declarations,
            results,
            metric_of: declarations.stores.iter().map(|store| first_metric(&store.name)).collect(),
            builder: ProfileBuilder::new(metrics.clone()),
            metrics,
            module_name: request.program.to_string_lossy().into_owned(),
            module_bases: FxHashMap::default(),
            functions: FxHashMap::default(),
            costs: BTreeMap::new(),
            bins: BTreeMap::new(),
            observations: BTreeMap::new(),
            gpu: Gpu {
                study: request.study.name().to_owned(),
                level: if request.study == Study::Time || request.level == Level::Sass { "sass" } else { "ptx" }
                    .to_owned(),
                executor: if is_modelled { "cpu" } else { "device" }.to_owned(),
                ..Gpu::default()
            },
            warnings: Vec::new(),
            facts: Vec::new(),
        };
        for process in results {
            for kernel in &process.kernels {
                assembly.add_kernel(process, kernel, counts_launches);
            }
        }
        assembly.weigh_observations();
        Ok(assembly)
    }

    fn add_kernel(&mut self, process: &'a Results, kernel: &'a KernelResults, counts_launches: bool) {
        let function = self.function(&kernel.name, kernel.codes.first());
        let (launches, profiled) = (kernel.tally.all, kernel.tally.saved);
        match self.gpu.kernels.iter_mut().find(|known| known.function == function) {
            Some(known) => (known.launches, known.profiled) = (known.launches + launches, known.profiled + profiled),
            None => self.gpu.kernels.push(Kernel { function, launches, profiled }),
        }
        if counts_launches {
            let root = self.root(process, kernel);
            self.add(root, self.metrics.len() - 1, profiled);
        }
        for shape in &kernel.shapes {
            let ([launches, nanoseconds, shortest, longest], root) = (shape.times, self.root(process, kernel));
            let crate::Timing { registers, local_bytes, shared_bytes, occupancy, .. } = shape.timing;
            let (grid, block) = (shape.grid, shape.block);
            self.add(root, 0, nanoseconds);
            self.gpu.timings.push(KernelTiming {
                function,
                grid,
                block,
                launches,
                nanoseconds,
                shortest,
                longest,
                registers,
                local_bytes,
                shared_bytes,
                occupancy,
            });
        }
        for code in process.codes_of(kernel) {
            let mut has_run = vec![false; code.instructions.len()];
            for slot in &code.slots {
                let Some(store) = self.declarations.stores.get(slot.store) else { continue };
                let words = &kernel.counters[slot.offset..][..store.shape.words()];
                for &index in slot.instructions.iter().filter(|_| words.iter().any(|&word| word != 0)) {
                    let node = self.node(process, kernel, code, index);
                    self.add_slot(node, slot, words);
                    has_run[index] = true;
                }
            }
            // Only where every instruction is counted do we know that one never ran.
            let counts_all =
                self.request.filter.is_empty() && self.metrics.iter().any(|metric| metric.name == "warp_instructions");
            let may_have_run = !counts_all && (code.name == kernel.name || has_run.contains(&true));
            for (index, instruction) in code.instructions.iter().enumerate() {
                if let Some(reason) = instruction.uncounted.as_ref().filter(|_| may_have_run || has_run[index]) {
                    let node = self.node(process, kernel, code, index);
                    self.gpu.uncounted.push((node, reason.clone()));
                }
            }
        }
    }

    fn add_slot(&mut self, node: NodeId, slot: &'a Slot, words: &[u64]) {
        match self.declarations.stores[slot.store].shape {
            Shape::Counter => self.add(node, self.metric_of[slot.store], words[0]),
            Shape::Distribution { events, rows, columns } => {
                let width = columns.map_or(1, |side| side.length);
                for (index, &count) in words.iter().enumerate().filter(|&(_, &count)| count > 0) {
                    let (row, column) = (index / width, index % width);
                    *self.bins.entry((slot.store, node, row as u32, column as u32)).or_default() += count;
                    let sums = [(events, 1), (rows.sum, row)].into_iter().chain(columns.map(|side| (side.sum, column)));
                    sums.for_each(|(store, each)| {
                        self.add(node, self.metric_of[store], count.saturating_mul(each as u64))
                    });
                }
            }
            Shape::Values { .. } => {
                let register = slot.register.as_ref().map_or("", |register| &register.name);
                let known = self.observations.entry((slot.store, node, register)).or_default();
                known.iter_mut().zip(observed(words)).for_each(|(known, new)| *known |= new);
            }
        }
    }

    fn weigh_observations(&mut self) {
        for ((store, node, register), [ones, zeros, varying]) in std::mem::take(&mut self.observations) {
            let Shape::Values { executions } = self.declarations.stores[store].shape else { continue };
            let name = self.declarations.stores[store].name.clone();
            let observation = Observation { name, node, register: register.to_owned(), ones, zeros, varying };
            let weight = self.costs.get(&node).map_or(0, |costs| costs[self.metric_of[executions]]);
            let amounts = [1, u32::from(varying == 0), observation.bits(), observation.constant_bits()];
            for (metric, each) in (self.metric_of[store]..).zip(amounts) {
                self.add(node, metric, weight.saturating_mul(each.into()));
            }
            self.gpu.observations.push(observation);
        }
    }

    pub fn add(&mut self, node: NodeId, metric: usize, amount: u64) {
        let costs = self.costs.entry(node).or_insert_with(|| vec![0; self.metrics.len()]);
        costs[metric] = costs[metric].saturating_add(amount);
    }

    fn function(&mut self, symbol: &'a str, code: Option<&Code>) -> FunctionId {
        *self.functions.entry(symbol).or_insert_with(|| {
            let mut frames = code.into_iter().flat_map(|code| &code.frames);
            let file =
                frames.find(|frame| frame.function == symbol && !frame.file.is_empty()).map(|frame| &*frame.file);
            self.builder.function(&names::readable(symbol), &self.module_name, file.unwrap_or_default())
        })
    }

    fn base(&mut self, process: &Results, kernel: &KernelResults, section: usize) -> u64 {
        let next = self.module_bases.len() as u64 * MODULE_BYTES;
        *self.module_bases.entry((process.modules[kernel.module].0, section)).or_insert(next)
    }

    /// The kernel, at no instruction.
    fn root(&mut self, process: &Results, kernel: &'a KernelResults) -> NodeId {
        let (function, address) = (self.function(&kernel.name, kernel.codes.first()), self.base(process, kernel, 0));
        let location = Location { function, file: StringId::EMPTY, line: 0, address, inlined: false };
        let location = self.builder.location(location);
        self.builder.node(None, location)
    }

    /// The innermost node of an instruction that ran under `kernel`.
    pub fn node(&mut self, process: &Results, kernel: &'a KernelResults, code: &'a Code, index: usize) -> NodeId {
        let instruction = &code.instructions[index];
        let address = match code.start.map(u64::from) {
            // The low bits are the offset that the text of a branch names.
            Some(start) => {
                self.base(process, kernel, code.first_id - (start / SASS_BYTES) as usize)
                    + start
                    + index as u64 * SASS_BYTES
            }
            None => self.base(process, kernel, 0) + (1 + code.first_id + index) as u64 * INSTRUCTION_BYTES,
        };
        self.builder.instruction(&self.module_name, address, &instruction.text);
        let mut node = (code.name != kernel.name).then(|| self.root(process, kernel));
        for frame in code.frames_of(instruction).collect::<Vec<_>>().into_iter().rev() {
            let (function, file) = (self.function(&frame.function, Some(code)), self.builder.string(&frame.file));
            let location = Location { function, file, line: frame.line, address, inlined: frame.host.is_some() };
            let location = self.builder.location(location);
            node = Some(self.builder.node(node, location));
        }
        node.expect("every instruction has a frame")
    }

    /// What the user must know before trusting the numbers, worst first.
    fn cautions(&self) -> Vec<String> {
        let (results, mut cautions) = (self.results, Vec::new());
        cautions.extend(results.iter().flat_map(|process| process.kernel_failures.iter().cloned()));
        let kernels = || results.iter().flat_map(|process| &process.kernels);
        let lost: u64 = kernels().map(|kernel| kernel.tally.profiled - kernel.tally.saved).sum();
        if lost > 0 {
            cautions.push(format!(
                "the counts of {lost} of the launches are missing: the program or a kernel ended abruptly"
            ));
        }
        cautions.extend(
            self.request.fallback.iter().map(|why| format!("PTX was instrumented in place of machine code: {why}")),
        );
        cautions.extend(results.iter().flat_map(|process| process.warnings.iter().cloned()));
        if self.request.level == Level::Sass {
            cautions.push(
                "`--level sass` has not been checked on a real GPU; `--level ptx` gives a second opinion".to_owned(),
            );
        }
        let codes = || kernels().flat_map(|kernel| &kernel.codes);
        if codes().next().is_some() && codes().flat_map(|code| &code.frames).all(|frame| frame.line == 0) {
            cautions.push("the kernels have no source lines; compile them with -lineinfo".to_owned());
        }
        if !self.request.filter.is_empty() && self.costs.is_empty() {
            cautions.push(format!("nothing that ran meets the condition `{}`", self.request.filter));
        }
        let mut seen = BTreeSet::new();
        cautions.retain(|caution| seen.insert(caution.clone()));
        cautions
    }

    fn own_facts(&self) -> Vec<(String, String)> {
        let Request { study, filter, settings, .. } = self.request;
        let what = match study {
            Study::Handler(path) => ("handlers", path.display().to_string()),
            study => ("study", study.name().to_owned()),
        };
        let level = match (study, self.gpu.executor.as_str()) {
            (Study::Time, _) => "the program's own machine code, uninstrumented",
            _ if self.request.level == Level::Sass => "SASS, the machine code that the device runs",
            (_, "cpu") => "PTX, on the CPU executor: counts are modelled",
            _ => "PTX, on the device: the assembler may unroll, predicate or fuse what is counted",
        };
        let (all, profiled) =
            self.gpu.kernels.iter().fold((0, 0), |sum, it| (sum.0 + it.launches, sum.1 + it.profiled));
        let launches = if all == profiled { all.to_string() } else { format!("{profiled} of {all} profiled") };
        let settings: Vec<_> = settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let facts = [
            what,
            ("level", level.into()),
            ("launches", launches),
            ("where", filter.clone()),
            ("settings", settings.join(" ")),
        ];
        facts
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(label, value)| (label.to_owned(), value))
            .collect()
    }

    pub fn finish(mut self, exit: Exit, began: Instant) -> Profile {
        let mut room = vec![LARGEST_TOTAL; self.metrics.len()];
        for (&node, costs) in &mut self.costs {
            for (cost, room) in costs.iter_mut().zip(&mut room) {
                *cost = (*cost).min(*room);
                *room -= *cost;
            }
            self.builder.add(node, costs);
        }
        for (metric, _) in self.metrics.iter().zip(room).filter(|&(_, room)| room == 0) {
            self.warnings
                .push(format!("{} overflowed, and is wrong; add smaller amounts, and no negative ones", metric.name));
        }
        for (index, store) in self.declarations.stores.iter().enumerate() {
            let Shape::Distribution { rows, columns, .. } = store.shape else { continue };
            let bins = self.bins.iter().filter(|(key, _)| key.0 == index);
            let name = |sum: usize| self.declarations.stores[sum].name.clone();
            self.gpu.distributions.push(Distribution {
                name: store.name.clone(),
                description: store.description.clone(),
                rows: name(rows.sum),
                columns: columns.map(|side| name(side.sum)).unwrap_or_default(),
                bins: bins.map(|(&(_, node, row, column), &count)| Bin { node, row, column, count }).collect(),
            });
        }
        self.gpu.uncounted.sort();
        self.gpu.uncounted.dedup();
        let executor = self.results.iter().find_map(|process| process.executor.as_ref());
        self.builder.run(RunDetails {
            command: self.request.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            machine: executor.map(|executor| executor.name.clone()).unwrap_or_default(),
            exit: Some(exit),
            warnings: [self.cautions(), std::mem::take(&mut self.warnings)].concat(),
            repeatable: self.gpu.executor == "cpu",
            threads: self.results.len() as u32,
            processes: self.results.len() as u32,
            host_seconds: began.elapsed().as_secs_f64(),
            source: "gpu".to_owned(),
            facts: [self.own_facts(), std::mem::take(&mut self.facts)].concat(),
            ..RunDetails::default()
        });
        self.builder.gpu(self.gpu);
        self.builder.finish()
    }
}

/// The bits ever set, ever clear and ever varying. The header keeps each half of a value apart, in four 32-bit words.
fn observed(words: &[u64]) -> [u64; 3] {
    let halves: &[u32] = bytemuck::cast_slice(words);
    std::array::from_fn(|kind| u64::from(halves[kind]) | u64::from(halves[4 + kind]) << 32)
}
