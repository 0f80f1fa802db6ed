//! Runs the points of a sweep that have no result yet, and saves what is known.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::thread;

use whyslow_engine::Detail;
use whyslow_explore::sweep::{Ending, Journal, Pool, Totals};
use whyslow_profile::sweep::Sweep;
use whyslow_profile::{Exit, Profile};

use super::Args;
use super::plan::{Plan, Planned};
use super::results::{Question, gather};
use crate::output::tell;
use crate::progress::Progress;
use crate::subject::Subject;

const STANDARD_INPUT: &str = "/proc/self/fd/0";
/// In a point's own folder.
const PROFILE: &str = "profile";

pub struct Runs<'a> {
    task: Task<'a>,
    pool: Pool,
    output: &'a Path,
    journal: Journal,
    /// By fingerprint. They are not in the journal, so that the next sweep tries them again.
    failures: HashMap<u64, String>,
    /// One point's, with its fingerprint.
    profile: Option<(u64, Profile)>,
    warnings: Vec<String>,
}

/// What a point's process needs.
#[derive(Clone, Copy)]
struct Task<'a> {
    args: &'a Args,
    plan: &'a Plan,
    arguments: &'a [OsString],
}

pub struct Finished {
    pub sweep: Sweep,
    /// Nothing is saved before some point has run. An error may also be what ended the sweep early.
    pub is_saved: anyhow::Result<bool>,
    /// The one that stopped the sweep.
    pub signal: Option<i32>,
}

impl<'a> Runs<'a> {
    pub fn new(args: &'a Args, plan: &'a Plan, subject: &'a Subject, output: &'a Path) -> anyhow::Result<Self> {
        let input = fs::metadata(STANDARD_INPUT).map(|metadata| metadata.file_type()).ok();
        if input.is_some_and(|input| input.is_fifo()) {
            tell(
                "The points cannot share a pipe, so their standard input is empty. Redirect a file for them to read.\n",
            );
        }
        let pool = Pool {
            processes: args.jobs.or(thread::available_parallelism().ok()).map_or(1, usize::from),
            timeout: args.timeout,
            input: if input.is_some_and(|input| input.is_file()) { STANDARD_INPUT } else { "/dev/null" }.into(),
        };
        let is_plain = is_plain(output);
        let journal = is_plain.then(|| output.with_added_extension("points"));
        let journal = Journal::open(journal.as_deref(), named_files(&subject.args), args.fresh)?;
        let earlier = is_plain.then(|| Profile::load(output).ok()).flatten().and_then(|profile| {
            let fingerprint = profile.sweep().map(|sweep| sweep.points[sweep.profiled as usize].fingerprint)?;
            journal.get(fingerprint).map(|_| (fingerprint, profile))
        });
        let task = Task { args, plan, arguments: &subject.args };
        Ok(Self { task, pool, output, journal, failures: HashMap::new(), profile: earlier, warnings: Vec::new() })
    }

    pub fn finish(mut self, question: &Question) -> Finished {
        let points = &self.task.plan.points;
        let known = points.iter().filter(|point| self.journal.get(point.fingerprint).is_some()).count();
        if known > 0 {
            tell(&format!("{known} of {} points have run before; --fresh runs them again.\n", points.len()));
        }
        // A second round is for the profile, if the point that was to give it has failed.
        let mut stopped = Ok(None);
        while let (Ok(None), jobs @ [_, ..]) = (&stopped, &self.jobs(question)[..]) {
            stopped = self.run(jobs, question);
        }
        let is_saved = self.save(question);
        let signal = stopped.as_ref().ok().copied().flatten();
        Finished { sweep: self.sweep(question), is_saved: stopped.and(is_saved), signal }
    }

    fn sweep(&self, question: &Question) -> Sweep {
        let outcome = |fingerprint| match self.failures.get(&fingerprint) {
            Some(failure) => Some(Err(failure.as_str())),
            None => self.journal.get(fingerprint).map(Ok),
        };
        gather(self.task.plan, question, outcome, &self.warnings)
    }

    /// The first point that has not failed.
    fn first(&self, question: &Question) -> Option<usize> {
        self.sweep(question).points.iter().position(|point| point.failure.is_none())
    }

    fn has_profile_of(&self, index: usize) -> bool {
        self.profile.as_ref().is_some_and(|(held, _)| *held == self.task.plan.points[index].fingerprint)
    }

    /// Points that are the same machine run once.
    fn jobs(&self, question: &Question) -> Vec<usize> {
        let to_profile = self.first(question).filter(|&first| !self.has_profile_of(first));
        let mut seen = HashSet::new();
        let mut is_due = |index: usize, Planned { program, fingerprint, .. }: &Planned| {
            let is_known = self.journal.get(*fingerprint).is_some() || self.failures.contains_key(fingerprint);
            program.is_some() && (!is_known || to_profile == Some(index)) && seen.insert(*fingerprint)
        };
        let points = self.task.plan.points.iter().enumerate();
        points.filter(|(index, point)| is_due(*index, point)).map(|(index, _)| index).collect()
    }

    fn run(&mut self, jobs: &[usize], question: &Question) -> anyhow::Result<Option<i32>> {
        let (task, first, pool) = (self.task, self.first(question), self.pool.clone());
        let mut progress = Progress::new();
        let work = |index: usize, folder: &Path| task.run(index, folder, first == Some(index));
        let done = |index, ending| {
            self.record(index, ending, first == Some(index));
            if first == Some(index) && is_plain(self.output) {
                // So that not even SIGKILL loses it. A failure will show when the sweep saves again.
                let _ = self.save(question);
            }
        };
        pool.run(jobs, work, done, |count| progress.show(|| format!("{count} of {} points", jobs.len())))
    }

    fn record(&mut self, index: usize, Ending { result, last_words, folder }: Ending<Totals>, is_profiled: bool) {
        let fingerprint = self.task.plan.points[index].fingerprint;
        let result = result.and_then(|totals| {
            if is_profiled {
                let profile = Profile::load(&folder.path().join(PROFILE)).map_err(|error| error.to_string())?;
                self.profile = Some((fingerprint, profile));
            }
            Ok(totals)
        });
        match result.map(|totals| self.journal.add(fingerprint, totals)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.warnings.push(format!("some results could not be kept for resuming: {error}")),
            Err(cause) if last_words.is_empty() => _ = self.failures.insert(fingerprint, cause),
            Err(cause) => _ = self.failures.insert(fingerprint, format!("{cause}; it last said: {last_words}")),
        }
    }

    fn save(&mut self, question: &Question) -> anyhow::Result<bool> {
        let mut sweep = self.sweep(question);
        let Some((fingerprint, profile)) = &mut self.profile else { return Ok(false) };
        let Some(index) = sweep.points.iter().position(|point| point.fingerprint == *fingerprint) else {
            return Ok(false);
        };
        sweep.profiled = index as u32;
        profile.set_sweep(sweep);
        profile.save(self.output)?;
        Ok(true)
    }
}

/// Rather than a device or a pipe.
fn is_plain(output: &Path) -> bool {
    output.is_file() || !output.exists()
}

/// What the arguments may be the names of, as in `input.txt` or `--input=input.txt`.
fn named_files(arguments: &[OsString]) -> Vec<PathBuf> {
    let pieces = arguments.iter().flat_map(|word| word.as_bytes().splitn(2, |&byte| byte == b'=').skip(1));
    arguments.iter().map(PathBuf::from).chain(pieces.map(|piece| OsStr::from_bytes(piece).into())).collect()
}

impl Task<'_> {
    /// In the point's own process. Unless it `is_profiled`, it skips whatever does not change the totals.
    fn run(self, index: usize, folder: &Path, is_profiled: bool) -> Result<Totals, String> {
        let point = &self.plan.points[index];
        let (machine, built) = (point.machine.clone()?, point.program.as_ref().expect("the plan is built"));
        let path = folder.join(PROFILE);
        let mut options =
            self.args.conditions.options(built.program.clone(), self.arguments.into(), machine, path.clone());
        if !is_profiled && options.analysis.ideal.is_empty() {
            options.analysis.totals_only = true;
            // There the graph only explains the cycles.
            if options.machine.in_order().is_some() {
                options.analysis.detail = Detail::Fast;
            }
        }
        whyslow_guest::install_signal_handlers();
        let outcome = whyslow_engine::run(options, &mut |_| {}).map_err(|error| error.to_string())?;
        if let Some(complaint) = outcome.unknown_function.or(outcome.unsupported) {
            return Err(complaint);
        }
        let mut profile = outcome.profile;
        let run = profile.run().cloned().unwrap_or_default();
        let exit_code = match run.exit {
            _ if whyslow_guest::interrupted() => return Err("a signal stopped it".into()),
            Some(Exit::Signal(signal)) => {
                let cause = run.warnings.first().map_or(String::new(), |warning| format!(": {warning}"));
                return Err(format!("the program was killed by signal {signal}{cause}"));
            }
            _ => outcome.status.shell_code(),
        };
        if is_profiled {
            built.describe_in(&mut profile);
            profile.save(&path).map_err(|error| error.to_string())?;
        }
        let metrics = profile.metrics().iter().enumerate();
        Ok(Totals {
            metrics: metrics
                .map(|(index, it)| (it.name.clone(), it.kind.name().into(), profile.total(index)))
                .collect(),
            margin: profile.metric("cycles").and_then(|cycles| profile.margin(cycles, None)).unwrap_or(0.0),
            exit_code,
            warnings: run.warnings,
        })
    }
}
