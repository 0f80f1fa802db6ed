//! Sampling without end, in bounded memory.

use std::mem::take;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use whyslow_formats::native::{Kallsyms, UNKNOWN};
use whyslow_profile::{MetricKind, NodeId, Profile};

use crate::events::{self, Rate, Target};
use crate::naming::{Detail, Named, cpu_metric};
use crate::processes::{Labels, Processes, Watched};
use crate::records::{Event, Record, Sample};
use crate::sampler::Sampler;
use crate::{Error, procfs};

const QUEUE_BYTES: usize = 32 << 20;
const LONGEST_ABSENCE: Duration = Duration::from_millis(50);
const MOST_NODES: usize = 100_000;
/// Modules and BPF programs come and go.
const KERNEL_SYMBOLS_LAST: Duration = Duration::from_secs(600);

/// What was sampled between two calls of [`Monitor::take`].
pub struct Interval {
    /// It has the metric `cpu`.
    pub profile: Profile,
    /// The roots above all stacks. They are no frames, but say whose the stacks are: what `describe` gave, with
    /// `binary` and `build_id`.
    pub groups: Vec<(NodeId, Labels)>,
    /// What went wrong in this interval.
    pub warnings: Vec<String>,
}

/// Samples the CPU clock, which means the same on every machine of a fleet.
pub struct Monitor {
    sampler: Sampler,
    describe: Box<dyn Fn(u32) -> Labels>,
    watched: Vec<Watched>,
    /// Each one's root in the sampler's tree.
    groups: FxHashMap<Labels, u32>,
    interval: u64,
    kernel: Option<(Instant, Option<Kallsyms>)>,
}

impl Monitor {
    /// It is paused at first. `describe` is given a live task of each sampled process, once an interval.
    pub fn open(target: &Target, rate: Rate, describe: Box<dyn Fn(u32) -> Labels>) -> Result<Self, Error> {
        let ids = if let Target::Processes(ids) = target { &ids[..] } else { &[] };
        let watched: Vec<_> = ids.iter().map(|&id| Watched::find(id)).collect::<Result<_, _>>()?;
        let processes = Target::Processes(watched.iter().map(|process| process.id).collect());
        events::allow_all_descriptors();
        // SAFETY: it takes plain integers. With huge pages, an allocator's half-used arenas would count in full.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1usize, 0usize, 0usize, 0usize) };
        let sampler = Sampler::open(if ids.is_empty() { target } else { &processes }, rate, false, QUEUE_BYTES)?;
        Ok(Self { sampler, describe, watched, groups: FxHashMap::default(), interval: 0, kernel: None })
    }

    /// In what it falls short of what was asked.
    pub fn shortfalls(&self) -> Vec<String> {
        let events = &self.sampler.events;
        let kernel = "time in the kernel is not sampled; that takes root, or the capability PERFMON";
        events.warnings.iter().cloned().chain((!events.plan.in_kernel).then(|| kernel.to_owned())).collect()
    }

    /// Starts sampling.
    pub fn resume(&mut self) {
        // While paused, it heard nothing of what processes did.
        self.sampler.processes = Processes::default();
        self.sampler.events.set_running(true);
    }

    /// Stops sampling.
    pub fn pause(&mut self) {
        self.sampler.events.set_running(false);
    }

    /// Takes up the cgroups that were removed and made again, as when a service restarts. Tells whether there were any.
    pub fn renew_cgroups(&mut self) -> bool {
        self.sampler.events.renew_cgroups()
    }

    /// Whether the target was processes, and they have all ended.
    pub fn has_ended(&self) -> bool {
        !self.watched.is_empty() && self.watched.iter().all(Watched::has_ended)
    }

    /// Whether it is time to [take](Self::take) what it holds, however short the interval.
    pub fn is_full(&self) -> bool {
        self.sampler.tree.nodes.len() > MOST_NODES
    }

    /// Unwinds the new samples. Call it several times a second, while their processes are still there to be asked.
    pub fn advance(&mut self) {
        for record in self.sampler.news() {
            // The idle task has the id 0, and so have those outside this process's namespace.
            if let (Event::Sample(sample), 1..) = (&record.event, record.process) {
                let root = self.group(&record, sample);
                self.sampler.add(&record, sample, Some(root));
                self.sampler.binaries.release_pages();
            }
            self.sampler.follow(record);
        }
    }

    fn group(&mut self, record: &Record, sample: &Sample) -> u32 {
        let Sampler { processes, binaries, tree, .. } = &mut self.sampler;
        let known = processes.get(record.process, record.thread, record.time, binaries).group;
        if let Some((_, root)) = known.filter(|&(interval, _)| interval == self.interval) {
            return root;
        }
        // One that has ended is taken to have belonged where it, or else its nearest ancestor, was last seen.
        let lineage = processes.lineage(record.process, record.thread);
        let ids = [record.process].into_iter().chain(lineage[1..].iter().copied());
        let described = lineage.iter().zip(ids).find_map(|(&task, id)| match procfs::executable(task) {
            Some(_) => Some(Rc::new((self.describe)(task))),
            None => processes.labels(id),
        });
        let process = processes.get(record.process, record.thread, record.time, binaries);
        let mut labels = described.as_deref().cloned().unwrap_or_default();
        let program = process.program.as_deref();
        let name = program.and_then(|program| Path::file_name(&program.file.path)).map(|name| name.to_string_lossy());
        let otherwise = if sample.user.is_empty() { "[kernel]" } else { UNKNOWN };
        labels.insert("binary".to_owned(), name.as_deref().unwrap_or(otherwise).to_owned());
        let binary = program.and_then(|program| binaries.binary(program, &lineage));
        labels.extend(binary.map(|binary| ("build_id".to_owned(), binary.build_id.clone())));
        let place = (tree.marker("[group]"), self.groups.len() as u64);
        let root = *self.groups.entry(labels).or_insert_with(|| tree.child(None, place));
        (process.labels, process.group) = (described, Some((self.interval, root)));
        root
    }

    /// Ends the interval.
    pub fn take(&mut self) -> Interval {
        self.advance();
        self.interval += 1;
        let Sampler { tree, tally, binaries, .. } = &mut self.sampler;
        let (tree, tally, groups) = (take(tree), take(tally), take(&mut self.groups));
        binaries.age();
        let mut kernel = self.kernel.take().filter(|(read_at, _)| read_at.elapsed() < KERNEL_SYMBOLS_LAST);
        let read = || (Instant::now(), Kallsyms::running());
        let symbols = tree.has_kernel().then(|| kernel.get_or_insert_with(read).1.as_ref()).flatten();
        // On a machine of many CPUs, the next interval's samples cannot wait until this one's all have names.
        let mut advanced_at = Instant::now();
        let mut named = Named::new(tree, Detail::Functions, symbols, &mut || {
            self.sampler.binaries.release_pages();
            if advanced_at.elapsed() > LONGEST_ABSENCE {
                self.advance();
                self.sampler.binaries.trim();
                advanced_at = Instant::now();
            }
        });
        self.sampler.binaries.trim();
        self.kernel = kernel;
        named.metrics.push((cpu_metric(MetricKind::Measured), take(&mut named.periods)));
        let Named { mut builder, nodes, metrics, mut warnings, .. } = named;
        warnings.extend(tally.warnings());
        builder.replace_metrics(metrics);
        let groups = groups.into_iter().map(|(labels, root)| (nodes[root as usize], labels)).collect();
        Interval { profile: builder.finish(), groups, warnings }
    }
}
