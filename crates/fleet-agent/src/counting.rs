//! The hardware counters of whatever the agent samples.

use std::path::PathBuf;

use whyslow_fleet_upload::Labels;
use whyslow_profile::{COUNTERS_NODE, Location, Profile, ProfileBuilder, StringId};
use whyslow_sample::Target;
use whyslow_sample::counters::{self, Counters, Settings};

use crate::{Args, labels, tell};

enum Subject {
    Machine,
    Cgroup(PathBuf),
    Process(u32),
}

struct Counted {
    subject: Subject,
    labels: Labels,
    counters: Option<Counters>,
}

impl Counted {
    fn open(&mut self, settings: &Settings) -> Result<(), counters::Error> {
        let (target, labels) = match self.subject {
            Subject::Machine => (counters::Target::Machine, Labels::new()),
            Subject::Cgroup(ref folder) => (counters::Target::Cgroup(folder), labels::of_cgroup(folder)),
            Subject::Process(id) => (counters::Target::Process(id), labels::of_program(id)),
        };
        (self.counters, self.labels) = (Some(Counters::open(target, settings)?), labels);
        Ok(())
    }
}

pub struct Counting {
    settings: Settings,
    all: Vec<Counted>,
}

impl Counting {
    /// Says so if there are none, and goes on.
    pub fn open(args: &Args, target: &Target) -> Result<Self, counters::Error> {
        let settings = Settings { file: args.counters.clone(), memory_peak: args.memory_peak };
        let subjects = match target {
            _ if args.no_counters => Vec::new(),
            Target::Processes(ids) => ids.iter().copied().map(Subject::Process).collect(),
            Target::Cgroups(folders) => folders.iter().cloned().map(Subject::Cgroup).collect(),
            Target::Machine | Target::Children => vec![Subject::Machine],
        };
        let (mut all, mut lack) = (Vec::new(), None);
        for subject in subjects {
            let mut counted = Counted { subject, labels: Labels::new(), counters: None };
            match counted.open(&settings) {
                Ok(()) => all.push(counted),
                Err(counters::Error::Unavailable(reason)) => lack = Some(reason),
                Err(error) => return Err(error),
            }
        }
        if let Some(reason) = lack {
            tell(&format!("no Top-Down: {reason}; `whyslow run` models it, and `fleet push` sends that"));
        }
        Ok(Self { settings, all })
    }

    /// Frees the counters between bursts.
    pub fn close(&mut self) {
        self.all.iter_mut().for_each(|counted| counted.counters = None);
    }

    /// A subject that has gone has no readings from now on.
    pub fn reopen(&mut self) {
        self.all.iter_mut().for_each(|counted| drop(counted.open(&self.settings)));
    }

    /// Each subject's readings since the last time, and warnings.
    pub fn read(&mut self) -> (Vec<(Profile, Labels)>, Vec<String>) {
        let (mut profiles, mut warnings) = (Vec::new(), Vec::new());
        for counted in &mut self.all {
            let reading = counted.counters.as_mut().map(Counters::read).unwrap_or_default();
            warnings.extend(reading.warnings);
            let (metrics, values): (Vec<_>, Vec<_>) = reading.metrics.into_iter().unzip();
            if !metrics.is_empty() {
                let mut builder = ProfileBuilder::new(metrics);
                let (function, file) = (builder.function(COUNTERS_NODE, "", ""), StringId::EMPTY);
                let location = builder.location(Location { function, file, line: 0, address: 0, inlined: false });
                let node = builder.node(None, location);
                builder.add(node, &values);
                profiles.push((builder.finish(), counted.labels.clone()));
            }
        }
        (profiles, warnings)
    }
}
