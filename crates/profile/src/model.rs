//! What a profile holds.

use std::collections::BTreeMap;

use crate::custom::Custom;
use crate::gpu::Gpu;
use crate::regions::Root;
use crate::sweep::Sweep;
use crate::system::System;
use crate::worst::WorstCases;
use crate::{Estimate, Explanation, Timeline, Variances};

macro_rules! table_index {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub(crate) u32);

        impl $name {
            /// The position in its table, counted from 0.
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

table_index!(
    /// An interned string.
    StringId
);
table_index!(
    /// An interned [`Function`].
    FunctionId
);
table_index!(
    /// An interned [`Location`].
    LocationId
);
table_index!(
    /// A [`Node`] of the calling-context tree.
    NodeId
);

impl StringId {
    /// The empty string, which stands for "unknown".
    pub const EMPTY: Self = Self(0);
}

/// How a metric's numbers were obtained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    /// Exact: every event was seen.
    Counted,
    /// Produced by a model of the machine.
    Modelled,
    /// Extrapolated from samples.
    Estimated,
    /// Read from hardware.
    Measured,
}

impl MetricKind {
    /// The word that reports and the file use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Counted => "counted",
            Self::Modelled => "modelled",
            Self::Estimated => "estimated",
            Self::Measured => "measured",
        }
    }
}

/// What a metric's numbers are of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Unit {
    #[default]
    Count,
    Nanoseconds,
    Bytes,
}

impl Unit {
    /// The word that reports and the file use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Nanoseconds => "nanoseconds",
            Self::Bytes => "bytes",
        }
    }
}

/// One column of costs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metric {
    /// ASCII letters, digits and underscores, starting with a letter: `cycles`, `l1d_misses`.
    pub name: String,
    /// How it was obtained.
    pub kind: MetricKind,
    /// What its numbers are of.
    pub unit: Unit,
    /// What the source called it or said of it, or empty.
    pub description: String,
}

impl Metric {
    /// A count called `name`.
    pub fn new(name: &str, kind: MetricKind) -> Self {
        Self { name: name.to_owned(), kind, unit: Unit::Count, description: String::new() }
    }

    /// Whether a profile's file can hold a metric of this name.
    pub fn is_legal_name(name: &str) -> bool {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    }

    /// The position of the metric that a user means by `name`: its own, or else the source's, in any letter case.
    pub fn find<'a>(metrics: impl Iterator<Item = &'a Metric> + Clone, name: &str) -> Option<usize> {
        let position = |is_it: &dyn Fn(&Metric) -> bool| metrics.clone().position(is_it);
        position(&|metric| metric.name == name)
            .or_else(|| position(&|metric| metric.name.eq_ignore_ascii_case(name)))
            .or_else(|| position(&|metric| !name.is_empty() && metric.description.eq_ignore_ascii_case(name)))
    }
}

/// A function. Two with the same name are distinct if their module or file differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// The demangled name.
    pub name: StringId,
    /// The path of the executable or library that holds its code.
    pub module: StringId,
    /// The source file that defines it, or [`StringId::EMPTY`].
    pub file: StringId,
}

/// A place in one function: an instruction, seen from one level of inlining.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// The function at this level.
    pub function: FunctionId,
    /// The source file, or [`StringId::EMPTY`].
    pub file: StringId,
    /// The source line, or 0.
    pub line: u32,
    /// The instruction's link-time address in the function's module.
    pub address: u64,
    /// This frame was inlined into its parent node's, and shares its address.
    pub inlined: bool,
}

/// One frame in one calling context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// The frame that called this one, or that it was inlined into.
    pub parent: Option<NodeId>,
    /// Where this frame is.
    pub location: LocationId,
}

/// How often one call site, in one context, entered a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// The node of the calling instruction.
    pub site: NodeId,
    /// The function entered.
    pub callee: FunctionId,
    /// The number of calls.
    pub count: u64,
}

/// How the profiled program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It exited with this status.
    Code(i32),
    /// This signal killed it.
    Signal(i32),
}

/// What was run, and on what.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunDetails {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The machine's name.
    pub machine: String,
    /// The machine's clock, or 0 if it has none.
    pub clock_hz: u64,
    /// The level of detail, such as `fast`.
    pub detail: String,
    /// How the program ended, if that is known.
    pub exit: Option<Exit>,
    /// What the user should know before trusting the numbers.
    pub warnings: Vec<String>,
    /// The same inputs would give the same profile.
    pub repeatable: bool,
    /// A hash of those inputs.
    pub inputs_fingerprint: u64,
    /// The number of threads, over all processes.
    pub threads: u32,
    /// The number of processes.
    pub processes: u32,
    /// The wall time that profiling took.
    pub host_seconds: f64,
    /// A hash of the machine's description with its overrides, or 0 if that is unknown.
    pub machine_fingerprint: u64,
    /// What the run pretended away, each as `CATEGORY` or `CATEGORY@FUNCTION`.
    pub idealised: Vec<String>,
    /// What made the profile: a subcommand such as `trace`, or an imported format. Empty for `run`.
    pub source: String,
    /// Whatever else that source has to say, as labels and values for people to read.
    pub facts: Vec<(String, String)>,
    /// Present on a VLIW machine.
    pub packets: Option<crate::Packets>,
}

impl RunDetails {
    /// The label of the fact that a program has if whyslow compiled it.
    pub const COMPILED_WITH: &str = "Compiled with";
}

/// A calling-context tree with a column of self costs per metric.
///
/// Methods that take an id or a metric's index panic if it came from another profile.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub(crate) metrics: Vec<Metric>,
    pub(crate) strings: Vec<String>,
    pub(crate) functions: Vec<Function>,
    pub(crate) locations: Vec<Location>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) columns: Vec<Vec<u64>>,
    pub(crate) calls: Vec<Call>,
    /// Keyed by module and address.
    pub(crate) disassembly: BTreeMap<(StringId, u64), StringId>,
    pub(crate) run: Option<RunDetails>,
    /// Keyed by metric.
    pub(crate) variances: BTreeMap<usize, Variances>,
    pub(crate) explanation: Option<Explanation>,
    pub(crate) timeline: Option<Timeline>,
    pub(crate) gpu: Option<Gpu>,
    pub(crate) system: Option<System>,
    pub(crate) sweep: Option<Sweep>,
    pub(crate) custom: Option<Custom>,
    pub(crate) worst_cases: Option<WorstCases>,
    pub(crate) regions: BTreeMap<NodeId, Root>,
}

impl Profile {
    /// One without even a root.
    pub(crate) fn empty(metrics: Vec<Metric>) -> Self {
        Self {
            columns: vec![Vec::new(); metrics.len()],
            metrics,
            strings: Vec::new(),
            functions: Vec::new(),
            locations: Vec::new(),
            nodes: Vec::new(),
            calls: Vec::new(),
            disassembly: BTreeMap::new(),
            run: None,
            variances: BTreeMap::new(),
            explanation: None,
            timeline: None,
            gpu: None,
            system: None,
            sweep: None,
            custom: None,
            worst_cases: None,
            regions: BTreeMap::new(),
        }
    }

    /// The metrics, of which there is at least one. Elsewhere a metric is its index in this list.
    pub fn metrics(&self) -> &[Metric] {
        &self.metrics
    }

    /// The index of the metric called `name`.
    pub fn metric(&self, name: &str) -> Option<usize> {
        self.metrics.iter().position(|metric| metric.name == name)
    }

    /// The metric to show unless the user chooses: cycles, or else the first.
    pub fn default_metric(&self) -> usize {
        self.metric("cycles").unwrap_or(0)
    }

    /// Each node's self cost, by [`NodeId::index`].
    pub fn self_costs(&self, metric: usize) -> &[u64] {
        &self.columns[metric]
    }

    /// Each node's cost together with its descendants', by [`NodeId::index`].
    pub fn subtree_costs(&self, metric: usize) -> Vec<u64> {
        self.subtree_sums(self.columns[metric].clone())
    }

    /// As [`Self::subtree_costs`], for any number per node.
    pub fn subtree_sums(&self, mut costs: Vec<u64>) -> Vec<u64> {
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                costs[parent.index()] += costs[index];
            }
        }
        costs
    }

    /// The sum of all self costs.
    pub fn total(&self, metric: usize) -> u64 {
        self.columns[metric].iter().sum()
    }

    /// Drops all but the first `count` metrics. The timeline and the variances must have none of the others.
    pub fn truncate_metrics(&mut self, count: usize) {
        self.metrics.truncate(count.max(1));
        self.columns.truncate(count.max(1));
    }

    /// The text of an interned string.
    pub fn string(&self, id: StringId) -> &str {
        &self.strings[id.index()]
    }

    /// One function.
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.index()]
    }

    /// A function's name.
    pub fn function_name(&self, id: FunctionId) -> &str {
        self.string(self.function(id).name)
    }

    /// Every function.
    pub fn functions(&self) -> impl ExactSizeIterator<Item = (FunctionId, &Function)> {
        self.functions.iter().enumerate().map(|(index, function)| (FunctionId(index as u32), function))
    }

    /// One location.
    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations[id.index()]
    }

    /// Every location.
    pub fn locations(&self) -> impl ExactSizeIterator<Item = (LocationId, &Location)> {
        self.locations.iter().enumerate().map(|(index, location)| (LocationId(index as u32), location))
    }

    /// One node.
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    /// Where a node's frame is.
    pub fn location_of(&self, id: NodeId) -> &Location {
        self.location(self.node(id).location)
    }

    /// Every node, parents before their children.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeId, &Node)> + DoubleEndedIterator {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index as u32), node))
    }

    /// A node, its parent, and so on up to a root.
    pub fn stack(&self, leaf: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(leaf), |&node| self.node(node).parent)
    }

    /// The call counts. Empty if the source cannot count calls.
    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    /// The disassembly of the instruction at `address` in `module`.
    pub fn instruction(&self, module: StringId, address: u64) -> Option<&str> {
        self.disassembly.get(&(module, address)).map(|&text| self.string(text))
    }

    /// What was run, if the source said.
    pub fn run(&self) -> Option<&RunDetails> {
        self.run.as_ref()
    }

    /// The same, to add to.
    pub fn run_mut(&mut self) -> Option<&mut RunDetails> {
        self.run.as_mut()
    }

    /// The sampling error of a metric, if it has one.
    pub fn variances(&self, metric: usize) -> Option<&Variances> {
        self.variances.get(&metric)
    }

    /// The half-width of the 95% interval of a metric's total, or of one function's self cost.
    pub fn margin(&self, metric: usize, function: Option<FunctionId>) -> Option<f64> {
        let variances = self.variances(metric)?;
        let variance = function.map_or(variances.total, |id| variances.functions.get(&id).copied().unwrap_or(0.0));
        Some(Estimate { value: 0.0, variance }.margin())
    }

    /// The findings of the dependence graph, if the run built one.
    pub fn explanation(&self) -> Option<&Explanation> {
        self.explanation.as_ref()
    }

    /// The costs over time, if the source knew when they arose.
    pub fn timeline(&self) -> Option<&Timeline> {
        self.timeline.as_ref()
    }

    /// The cores, links and channels, if a system ran.
    pub fn system(&self) -> Option<&System> {
        self.system.as_ref()
    }

    /// The times of single calls, interrupts and masked stretches, if any were taken.
    pub fn worst_cases(&self) -> Option<&WorstCases> {
        self.worst_cases.as_ref()
    }

    /// What a GPU study found beyond its metrics.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref()
    }
}
