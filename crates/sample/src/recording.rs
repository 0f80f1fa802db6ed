//! One command or process, sampled from start to end.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_formats::native::{Kallsyms, apportion, duration, shares};
use whyslow_profile::{Axis, Exit, Metric, MetricKind, Profile, Resolution, RunDetails, Slices, Timeline};

use crate::counters::{self, Counters};
use crate::events::{self, Rate, Target};
use crate::naming::{Detail, Named, cpu_metric};
use crate::processes::Watched;
use crate::records::{Event, Record};
use crate::sampler::Sampler;
use crate::{Error, procfs, signals};

const QUEUE_BYTES: usize = 512 << 20;
/// Short enough to find most processes still alive.
const PAUSE: Duration = Duration::from_millis(10);

/// What to record.
pub enum Subject {
    /// A program and its arguments, until it ends.
    Command(Vec<OsString>),
    /// A running process, until it ends, the time is up, or a signal such as Ctrl-C's arrives.
    Process(u32, Option<Duration>),
}

/// Samples `subject`, and tells `progress` the number of samples now and then. A command's status is in the profile.
pub fn record(
    subject: &Subject,
    rate: Rate,
    settings: &counters::Settings,
    progress: &mut dyn FnMut(u64),
) -> Result<Profile, Error> {
    signals::catch_interruptions();
    let mut run = RunDetails { source: "record".to_owned(), ..RunDetails::default() };
    let recording = match *subject {
        Subject::Command(ref words) => {
            // This thread never calls `exec`, so only the child's copies of its events ever start.
            let counted = counters::Target::BeforeExec(0);
            let mut recording = Recording::open(&Target::Children, counted, rate, settings)?;
            run.command = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
            let failed = |cause| Error::Launch { program: words[0].to_string_lossy().into_owned(), cause };
            let mut child = Command::new(&words[0]).args(&words[1..]).spawn().map_err(failed)?;
            events::allow_all_descriptors();
            let status = loop {
                match child.try_wait().map_err(failed)? {
                    Some(status) => break status,
                    None => signals::pass_on(child.id()),
                }
                progress(recording.advance());
            };
            run.exit = status.code().map(Exit::Code).or(status.signal().map(Exit::Signal));
            recording
        }
        Subject::Process(id, limit) => {
            let watched = Watched::find(id)?;
            events::allow_all_descriptors();
            let (target, counted) = (Target::Processes(vec![watched.id]), counters::Target::Process(watched.id));
            let mut recording = Recording::open(&target, counted, rate, settings)?;
            run.command = procfs::command(watched.id);
            recording.sampler.events.set_running(true);
            let is_time_up = |began: Instant| limit.is_some_and(|limit| began.elapsed() >= limit);
            while !(signals::is_interrupted() || watched.has_ended() || is_time_up(recording.began)) {
                progress(recording.advance());
            }
            recording
        }
    };
    Ok(recording.finish(run))
}

struct Lane {
    thread: u32,
    name: String,
    samples: u64,
}

struct Recording {
    sampler: Sampler,
    counters: Result<Counters, String>,
    began: Instant,
    first_time: Option<u64>,
    names: FxHashMap<u32, String>,
    lanes: Vec<Lane>,
    lane_ids: FxHashMap<u32, u32>,
    processes: FxHashSet<u32>,
    /// Periods, by node of the sampler's tree.
    slices: Slices<u32>,
}

impl Recording {
    fn open(
        target: &Target,
        counted: counters::Target,
        rate: Rate,
        settings: &counters::Settings,
    ) -> Result<Self, Error> {
        let sampler = Sampler::open(target, rate, true, QUEUE_BYTES)?;
        let counters = match Counters::open(counted, settings) {
            Err(counters::Error::Unavailable(reason)) => Err(reason),
            opened => Ok(opened?),
        };
        let (names, lanes, lane_ids, processes) = Default::default();
        let slices = Slices::of_at_least(1_000_000_000 / u64::from(rate.frequency.max(1)));
        Ok(Self {
            sampler,
            counters,
            began: Instant::now(),
            first_time: None,
            names,
            lanes,
            lane_ids,
            processes,
            slices,
        })
    }

    /// Gives the number of samples so far.
    fn advance(&mut self) -> u64 {
        std::thread::sleep(PAUSE);
        self.sampler.news().into_iter().for_each(|record| self.take(record));
        self.sampler.tally.samples
    }

    fn take(&mut self, record: Record) {
        let (thread, time) = (record.thread, record.time.saturating_sub(*self.first_time.get_or_insert(record.time)));
        match &record.event {
            Event::Sample(sample) => {
                let node = self.sampler.add(&record, sample, None);
                let lane = *self.lane_ids.entry(thread).or_insert_with(|| {
                    self.lanes.push(Lane { thread, name: String::new(), samples: 0 });
                    self.lanes.len() as u32 - 1
                });
                let name =
                    self.names.entry(thread).or_insert_with(|| procfs::name(thread).unwrap_or("thread".to_owned()));
                self.lanes[lane as usize].name.clone_from(name);
                self.lanes[lane as usize].samples += 1;
                self.processes.insert(record.process);
                self.slices.add(lane, time..time, node, &[sample.period]);
            }
            Event::Name { name, .. } => drop(self.names.insert(thread, name.clone())),
            Event::Fork { parent_thread, .. } => {
                self.lane_ids.remove(&thread);
                self.names.extend(self.names.get(parent_thread).cloned().map(|name| (thread, name)));
            }
            _ => {}
        }
        self.sampler.follow(record);
    }

    fn finish(mut self, mut run: RunDetails) -> Profile {
        self.sampler.events.set_running(false);
        run.host_seconds = self.began.elapsed().as_secs_f64();
        let reading = self.counters.as_mut().map(Counters::read).unwrap_or_default();
        self.sampler.news().into_iter().for_each(|record| self.take(record));
        self.describe(&mut run);

        let Sampler { events, tree, .. } = self.sampler;
        let kernel = tree.has_kernel().then(Kallsyms::running).flatten();
        let mut named = Named::new(tree, Detail::Source, kernel.as_ref(), &mut || ());
        let (samples, periods) = (std::mem::take(&mut named.samples), std::mem::take(&mut named.periods));
        named.metrics = if events.plan.in_cycles {
            let cpu = (cpu_metric(MetricKind::Estimated), apportion(events.nanoseconds(), &periods));
            vec![(Metric::new("cycles", MetricKind::Measured), periods), cpu]
        } else {
            vec![(cpu_metric(MetricKind::Measured), periods)]
        };
        named.metrics.push((Metric::new("samples", MetricKind::Measured), samples));
        named.add_counters(reading);

        let Named { mut builder, nodes, metrics, warnings, .. } = named;
        let mut timeline = Timeline::new(Axis::Nanoseconds, Resolution::Nodes, vec![0]);
        timeline.lanes = self.lanes.iter().map(|lane| format!("{} {}", lane.name, lane.thread)).collect();
        timeline.slices = self.slices.rekey(|node| nodes[node as usize]);
        if !self.lanes.is_empty() {
            builder.timeline(timeline);
        }
        run.warnings.extend(warnings);
        builder.replace_metrics(metrics);
        builder.run(run);
        builder.finish()
    }

    fn describe(&self, run: &mut RunDetails) {
        let Sampler { events, tally, .. } = &self.sampler;
        let Rate { frequency, stack_bytes } = events.plan.rate;
        (run.threads, run.processes) = (self.lanes.len() as u32, self.processes.len() as u32);
        let mut fact = |label: &str, value: String| run.facts.push((label.to_owned(), value));
        let event = if events.plan.in_cycles { "cycles" } else { "the CPU clock" };
        fact("sampled", format!("{event} at {frequency} Hz for {}", duration(self.began.elapsed().as_nanos() as u64)));
        if let Err(reason) = &self.counters {
            let lack = if events.plan.in_cycles { reason } else { "none can be used on this machine" };
            fact("hardware counters", format!("{lack}; `whyslow run` models cycles, misses and Top-Down without them"));
        }
        if !events.plan.in_kernel {
            fact("kernel", "not sampled; that takes root, or the sysctl kernel.perf_event_paranoid at 1".to_owned());
        }
        let mut commands: BTreeMap<&str, u128> = BTreeMap::new();
        self.lanes.iter().for_each(|lane| *commands.entry(&lane.name).or_default() += u128::from(lane.samples));
        if commands.len() > 1 {
            fact("samples by command", shares(commands, tally.samples.into()));
        }
        run.warnings.extend(events.warnings.iter().cloned().chain(tally.warnings()));
        if tally.samples == 0 {
            run.warnings
                .push("there are no samples: it hardly used the CPU; record for longer, or raise -F".to_owned());
        } else if tally.too_deep * 100 > tally.samples {
            let share = 100 * tally.too_deep / tally.samples;
            let remedy = if stack_bytes < 65_000 { "raise --stack-bytes" } else { "build with frame pointers" };
            run.warnings.push(format!(
                "{share}% of stacks were deeper than the {stack_bytes} bytes copied, and begin at [truncated]; {remedy}"
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_thread_gets_the_counts_of_its_command() {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/counters/software.toml");
        let settings = counters::Settings { file: Some(file.into()), ..Default::default() };
        let (subject, rate) = (Subject::Command(vec!["true".into()]), Rate { frequency: 99, stack_bytes: 0 });
        let profile = match std::thread::spawn(move || record(&subject, rate, &settings, &mut |_| ())).join().unwrap() {
            Err(refusal @ Error::Refused { .. }) => return eprintln!("skipped: {refusal}"),
            recorded => recorded.unwrap(),
        };
        let faults = profile.metrics().iter().position(|metric| metric.name == "page_faults").unwrap();
        assert!(profile.self_costs(faults).iter().sum::<u64>() > 0);
    }
}
