//! Hardware counters: Top-Down, the micro-op histogram and memory traffic.
//!
//! The files in `counters/` say which events each CPU counts together, and how they become metrics. The caller names a
//! [`Target`] and reads as often as it likes. The groups leave two counters free, for the NMI watchdog and for a
//! sampler, which must pin its event if it is not to take turns with them. Nothing here is charged to code.

mod bank;
mod description;
mod formula;
mod group;
mod host;
mod metrics;
mod pmu;
mod scaling;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use whyslow_profile::Metric;

use self::bank::{Bank, Plan};
use self::description::{Description, SECONDS, SMT};
use self::formula::Values;
use self::group::{Mode, Place};
use self::host::Host;
use self::metrics::{CORE_HISTOGRAM, MEMORY_BYTES, MEMORY_PEAK_BYTES};
use self::pmu::Pmu;
use crate::procfs;

/// File descriptors that are left for the rest of the program.
const SPARE_DESCRIPTORS: usize = 256;

/// What to count.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// A process that has yet to call `exec`, from that call on, with the threads and children that it starts.
    /// With 0, they are the programs that the calling thread starts.
    BeforeExec(u32),
    /// A running process and those below it, with the threads and children that they start.
    Process(u32),
    /// The cgroup with this folder, and those below it.
    Cgroup(&'a Path),
    /// Every CPU. Only this gives the memory traffic, and the histogram per core.
    Machine,
}

/// What the user may choose.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// `--counters FILE`: events and formulas to use instead of those shipped for this CPU.
    pub file: Option<PathBuf>,
    /// `--memory-peak GB_PER_SECOND`, here in bytes a second: what the memory can move, if the firmware does not say.
    pub memory_peak: Option<u64>,
}

/// Why nothing is counted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The machine has no counters, or does not let us use them. Say so, and go on without.
    #[error("{0}")]
    Unavailable(String),
    /// The user's file is at fault. Stop.
    #[error("{}: {problem}", path.display())]
    #[allow(missing_docs, reason = "the names say it")]
    File { path: PathBuf, problem: String },
}

/// What happened between two reads.
#[derive(Debug, Default)]
pub struct Reading {
    /// The metrics that could be worked out, which may differ from one reading to the next.
    pub metrics: Vec<(Metric, u64)>,
    /// What the user should know of them. Each is given once in the life of the counters.
    pub warnings: Vec<String>,
}

/// Open counters. They count until they are dropped.
#[derive(Debug)]
pub struct Counters {
    banks: Vec<Bank>,
    facts: Values,
    memory_peak: Option<u64>,
    last_read: Instant,
    /// Those for the next reading.
    warnings: Vec<String>,
    warned: BTreeSet<String>,
}

impl Counters {
    /// Starts counting. It raises the process's soft limit on open files if the events need that.
    pub fn open(target: Target, settings: &Settings) -> Result<Self, Error> {
        Self::open_on(&Host::under(Path::new("/")), target, settings)
    }

    fn open_on(host: &Host, target: Target, settings: &Settings) -> Result<Self, Error> {
        let in_file = |problem| Error::File { path: settings.file.clone().unwrap_or_default(), problem };
        let own = settings.file.as_deref().map(Description::load).transpose().map_err(in_file)?;
        let own_name = own.as_ref().map(|own| own.name.clone());
        let mut problems = Vec::new();
        let chosen = choose(host, own, matches!(target, Target::Machine), &mut problems);
        if chosen.is_empty() {
            return Err(Error::Unavailable(problems.join("; ")));
        }

        let scope = Scope::of(target).map_err(Error::Unavailable)?;
        let excludes_kernel = !group::may_count_kernel();
        let has_core_histogram = matches!(target, Target::Machine) && host.facts[SMT] != 0.0;
        let mut plans = Vec::new();
        for (description, pmus) in chosen {
            let mut plan = Plan {
                groups: description.plan(&host.facts, |name| has_core_histogram || !name.starts_with(CORE_HISTOGRAM)),
                places: pmus.iter().flat_map(|&pmu| scope.places(pmu).into_iter().map(move |it| (pmu, it))).collect(),
                mode: Mode { excludes_kernel: excludes_kernel && !pmus[0].is_uncore, is_pinned: false },
                is_hybrid: !pmus[0].is_uncore && pmus[0].cpus.len() < host.online.len(),
                description,
            };
            match plan.drop_unknown_events() {
                Some(problem) if own_name.as_ref() == Some(&plan.description.name) => return Err(in_file(problem)),
                problem => problems.extend(problem),
            }
            plans.push(plan);
        }
        make_room(plans.iter().map(Plan::descriptors).sum()).map_err(Error::Unavailable)?;
        let banks: Vec<_> = plans.into_iter().filter_map(|plan| Bank::open(plan, &mut problems)).collect();
        if banks.is_empty() {
            return Err(Error::Unavailable(problems.pop().unwrap_or("no event serves this target".to_owned())));
        }
        if excludes_kernel {
            problems.push("the counters leave out the kernel's work, which takes CAP_PERFMON to see".to_owned());
        }
        let (facts, memory_peak) = (host.facts.clone(), settings.memory_peak);
        Ok(Self { banks, facts, memory_peak, last_read: Instant::now(), warnings: problems, warned: BTreeSet::new() })
    }

    /// What happened since the last read, or since the start. It also works once the target has ended.
    pub fn read(&mut self) -> Reading {
        let began = std::mem::replace(&mut self.last_read, Instant::now());
        let seconds = (self.last_read - began).as_secs_f64();
        self.facts.insert(SECONDS.to_owned(), seconds);
        let (parts, starved): (Vec<_>, Vec<_>) = self.banks.iter_mut().map(|bank| bank.read(&self.facts)).unzip();
        if starved.contains(&true) {
            self.warnings.push(
                "a group of events never had a turn on the counters, so some metrics are absent; stop other \
                 profilers, or free a counter with `sysctl kernel.nmi_watchdog=0`"
                    .to_owned(),
            );
        }
        let mut values = metrics::summed(&parts);
        let stated_peak = self.memory_peak.map(|peak| peak as f64 * seconds);
        if let Some(peak) = values.remove(MEMORY_PEAK_BYTES).into_iter().chain(stated_peak).last()
            && let Some(&moved) = values.get(MEMORY_BYTES)
        {
            if moved <= peak {
                values.insert(MEMORY_PEAK_BYTES.to_owned(), peak);
            } else {
                let warning = "the memory moved more than its peak, so that is left out; state it with --memory-peak";
                self.warnings.push(warning.to_owned());
            }
        }
        Reading {
            metrics: values.iter().map(|(name, value)| (metrics::described(name), value.round() as u64)).collect(),
            warnings: self.warnings.drain(..).filter(|warning| self.warned.insert(warning.clone())).collect(),
        }
    }
}

/// The descriptions to use, each with its PMUs. `problems` gains what is left without one.
fn choose<'a>(
    host: &'a Host,
    own: Option<Description>,
    with_uncore: bool,
    problems: &mut Vec<String>,
) -> Vec<(Description, Vec<&'a Pmu>)> {
    if let Some(own) = own.as_ref().filter(|own| !host.pmus.iter().any(|pmu| own.fits(&pmu.name, host.identity(pmu)))) {
        let cpu = host.pmus.first().map_or("unknown", |pmu| host.identity(pmu));
        problems.push(format!("the [pmus] of {} fit no PMU of this machine, whose CPU is {cpu}", own.name));
    }
    let mut left: Vec<_> = host.pmus.iter().filter(|pmu| with_uncore || !pmu.is_uncore).collect();
    let mut chosen = Vec::new();
    for description in own.into_iter().chain(Description::shipped()) {
        let pmus: Vec<_> = left.extract_if(.., |pmu| description.fits(&pmu.name, host.identity(pmu))).collect();
        if !pmus.is_empty() {
            chosen.push((description, pmus));
        }
    }
    if let Some(pmu) = left.into_iter().find(|pmu| pmu.is_core()) {
        let (name, cpu) = (&pmu.name, host.identity(pmu));
        problems.push(format!("whyslow knows no events for the PMU `{name}` of {cpu}; give some with --counters FILE"));
    } else if chosen.is_empty() {
        problems.push("this machine has no hardware counters, or its hypervisor hides them".to_owned());
    }
    chosen
}

/// A target, as far as it has been looked up.
enum Scope {
    Threads(Vec<Place>),
    Cgroup(File),
    Machine,
}

impl Scope {
    fn of(target: Target) -> Result<Self, String> {
        Ok(match target {
            Target::BeforeExec(id) => Self::Threads(vec![Place::Thread { id, waits_for_exec: true }]),
            Target::Process(pid) => {
                let ids = procfs::families(&[pid]).into_iter().flat_map(procfs::threads);
                let threads: Vec<_> = ids.map(|id| Place::Thread { id, waits_for_exec: false }).collect();
                if threads.is_empty() {
                    return Err(format!("there is no process {pid}"));
                }
                Self::Threads(threads)
            }
            Target::Cgroup(folder) => Self::Cgroup(
                File::open(folder).map_err(|error| format!("cannot open the cgroup {}: {error}", folder.display()))?,
            ),
            Target::Machine => Self::Machine,
        })
    }

    fn places(&self, pmu: &Pmu) -> Vec<Place> {
        let cpus = pmu.cpus.iter().copied();
        match self {
            Self::Threads(threads) => threads.clone(),
            Self::Cgroup(folder) => cpus.map(|cpu| Place::Cgroup { folder: folder.as_raw_fd(), cpu }).collect(),
            Self::Machine => cpus.map(Place::Cpu).collect(),
        }
    }
}

/// Sees to it that so many more files can be open.
fn make_room(descriptors: usize) -> Result<(), String> {
    let in_use = fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let needed = (in_use + descriptors + SPARE_DESCRIPTORS) as libc::rlim_t;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls are given a valid `rlimit`.
    let has_room = unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0
            && (needed <= limit.rlim_cur
                || libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: needed, ..limit }) == 0)
    };
    let most = limit.rlim_max;
    has_room.then_some(()).ok_or(format!("the counters need {needed} open files, and `ulimit -Hn` allows {most}"))
}
