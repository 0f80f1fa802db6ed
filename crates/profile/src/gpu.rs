//! What a GPU study finds, beyond its metrics. A node here is the innermost one of an instruction.

use crate::{FunctionId, NodeId};

/// The findings of `whyslow gpu`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gpu {
    /// A built-in study's name, or `handler`.
    pub study: String,
    /// The code that was instrumented: `ptx` or `sass`.
    pub level: String,
    /// What ran it: `cpu` or `device`.
    pub executor: String,
    /// Every kernel that was launched.
    pub kernels: Vec<Kernel>,
    /// The handlers' histograms and matrices.
    pub distributions: Vec<Distribution>,
    /// The handlers' records of values.
    pub observations: Vec<Observation>,
    /// Instructions that the study could not see into, each with the reason.
    pub uncounted: Vec<(NodeId, String)>,
    /// One for each kernel and shape of launch.
    pub timings: Vec<KernelTiming>,
    /// A fault campaign's finished runs.
    pub injections: Vec<Injection>,
}

/// How often a kernel ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// The function of its roots.
    pub function: FunctionId,
    /// All its launches.
    pub launches: u64,
    /// Those that the profile covers.
    pub profiled: u64,
}

/// Events counted by one number or by two.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Distribution {
    /// As the handler declared it.
    pub name: String,
    /// For people.
    pub description: String,
    /// The metric that sums the rows' numbers.
    pub rows: String,
    /// Likewise for the columns. Empty in a histogram, whose column is always 0.
    pub columns: String,
    /// The cells that are not empty.
    pub bins: Vec<Bin>,
}

impl Distribution {
    /// Rows and columns are numbered below this.
    pub const LONGEST_SIDE: usize = 256;
}

/// One cell of one instruction's [`Distribution`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Bin {
    pub node: NodeId,
    pub row: u32,
    pub column: u32,
    pub count: u64,
}

/// All the values seen at one site, bit by bit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observation {
    /// The name that the handler declared.
    pub name: String,
    /// The instruction.
    pub node: NodeId,
    /// The register, at a site that has one.
    pub register: String,
    /// The bits that were ever set.
    pub ones: u64,
    /// The bits that were ever clear.
    pub zeros: u64,
    /// The bits on which the threads of a warp ever disagreed.
    pub varying: u64,
}

impl Observation {
    /// The width of the values.
    pub fn bits(&self) -> u32 {
        (self.ones | self.zeros).count_ones()
    }

    /// How many bits never changed.
    pub fn constant_bits(&self) -> u32 {
        (self.ones ^ self.zeros).count_ones()
    }
}

/// The uninstrumented launches of one kernel with one shape.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct KernelTiming {
    pub function: FunctionId,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub launches: u64,
    /// Of all of them.
    pub nanoseconds: u64,
    pub shortest: u64,
    pub longest: u64,
    /// For each thread.
    pub registers: u32,
    /// For each thread: spills and other stack.
    pub local_bytes: u32,
    /// For each block.
    pub shared_bytes: u32,
    /// The share of a multiprocessor's warps that such a launch can fill.
    pub occupancy: f64,
}

/// One run with one bit flipped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Injection {
    /// What `--replay` takes.
    pub number: u32,
    /// The instruction whose result was changed.
    pub node: NodeId,
    /// The launch, counted from 0 over all kernels of its process.
    pub launch: u64,
    /// The block's index in the grid.
    pub block: [u32; 3],
    /// The thread's index in the block.
    pub thread: [u32; 3],
    /// As the instruction spells it.
    pub register: String,
    /// 0 is the least significant.
    pub bit: u32,
    /// The name of the metric that counts runs which end this way.
    pub outcome: String,
    /// What showed it.
    pub evidence: String,
}

impl Gpu {
    /// Adds the findings of another run, whose ids are translated by `functions` and `nodes`.
    pub(crate) fn absorb(&mut self, part: &Self, functions: &[FunctionId], nodes: &[NodeId]) {
        if self.study.is_empty() {
            (self.study, self.level, self.executor) = (part.study.clone(), part.level.clone(), part.executor.clone());
        }
        for kernel in &part.kernels {
            let function = functions[kernel.function.index()];
            match self.kernels.iter_mut().find(|known| known.function == function) {
                Some(known) => {
                    known.launches = known.launches.saturating_add(kernel.launches);
                    known.profiled = known.profiled.saturating_add(kernel.profiled);
                }
                None => self.kernels.push(Kernel { function, ..*kernel }),
            }
        }
        for distribution in &part.distributions {
            let bins = distribution.bins.iter().map(|bin| Bin { node: nodes[bin.node.index()], ..*bin });
            match self.distributions.iter_mut().find(|known| known.name == distribution.name) {
                Some(known) => known.bins.extend(bins),
                None => self.distributions.push(Distribution { bins: bins.collect(), ..distribution.clone() }),
            }
        }
        let node = |old: NodeId| nodes[old.index()];
        self.observations.extend(part.observations.iter().map(|it| Observation { node: node(it.node), ..it.clone() }));
        self.uncounted.extend(part.uncounted.iter().map(|(at, reason)| (node(*at), reason.clone())));
        self.injections.extend(part.injections.iter().map(|it| Injection { node: node(it.node), ..it.clone() }));
        let timings = part.timings.iter().map(|it| KernelTiming { function: functions[it.function.index()], ..*it });
        self.timings.extend(timings);
    }
}
