//! Runs the program in a mirror, unable to write anywhere else, and with a limit on its time.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules};
use whyslow_profile::Exit;

use super::mirror::{Mirror, Outputs};
use crate::Request;
use crate::plan::Plan;
use crate::process::{exit_of, interruption};
use crate::request::read_results;
use crate::results::Results;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// Of the processor, which a busy computer does not stretch.
    pub time: Duration,
    /// On the clock, for a run that only waits.
    pub patience: Duration,
    pub file_bytes: u64,
}

/// All that a run showed.
pub(super) struct Run {
    pub exit: Exit,
    pub has_timed_out: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub outputs: Outputs,
    pub results: Vec<Results>,
    pub elapsed: Duration,
    /// Of all its threads. It is the run's own only if no other ended meanwhile.
    pub processor_time: Duration,
}

pub(super) struct Runner<'a> {
    request: &'a Request,
    /// The campaign's.
    scratch: &'a Path,
    folder: PathBuf,
    is_confined: bool,
    pub mirror: Mirror,
    /// What the last run left in the mirror.
    left: Outputs,
}

impl<'a> Runner<'a> {
    pub fn new(request: &'a Request, scratch: &'a Path, number: usize, is_confined: bool) -> Result<Self> {
        let folder = scratch.join(number.to_string());
        fs::create_dir(&folder)?;
        let mirror = Mirror::new(folder.join("root"), scratch, &request.command[1..]);
        let mirror =
            mirror.context("cannot copy the working folder; make room in the temporary folder, or set TMPDIR")?;
        Ok(Self { request, scratch, folder, is_confined, mirror, left: Outputs::new() })
    }

    /// `None` if the user interrupted it. The first run of a campaign reads our standard input, and the rest a copy.
    pub fn run(&mut self, plan: &Plan, limits: Option<Limits>) -> Result<Option<Run>> {
        if !self.left.is_empty() {
            self.mirror.restore(&std::mem::take(&mut self.left)).context("cannot undo a run's writes")?;
        }
        let own = tempfile::tempdir_in(&self.folder)?;
        let [stdout, stderr, temporary] = ["stdout", "stderr", "tmp"].map(|name| own.path().join(name));
        let (input, cache) = (self.scratch.join("stdin"), self.scratch.join("cache"));
        [&temporary, &cache].into_iter().try_for_each(fs::create_dir_all)?;
        let mut command = self.request.command(plan, own.path())?;
        command.args(&self.mirror.arguments).current_dir(self.mirror.working_folder()).process_group(0);
        command.env("PWD", self.mirror.working_folder()).env("TMPDIR", temporary).env("CUDA_CACHE_PATH", &cache);
        command.stdout(File::create(&stdout)?).stderr(File::create(&stderr)?);
        command.stdin(File::open(&input).map_or_else(|_| Stdio::piped(), Stdio::from));
        limit(&mut command, limits);

        let (began, used) = (Instant::now(), time_of_children());
        let mut child = self.spawn(command, &cache, plan.kept.as_deref())?;
        if let Some(pipe) = child.stdin.take() {
            record_input(pipe, File::create(input)?);
        }
        let (exit, was_killed) = wait(child, limits.map(|limits| began + limits.patience))?;
        if interruption().is_some() {
            return Ok(None);
        }
        let (elapsed, processor_time) = (began.elapsed(), time_of_children() - used);
        self.left = self.mirror.outputs().context("cannot read a run's output files")?;
        // A shell reports its child's signal as a status.
        let is_out_of_time = [Exit::Signal(libc::SIGXCPU), Exit::Code(128 + libc::SIGXCPU)].contains(&exit);
        Ok(Some(Run {
            exit,
            has_timed_out: was_killed || is_out_of_time,
            stdout: fs::read(stdout)?,
            stderr: fs::read(stderr)?,
            outputs: self.left.clone(),
            results: read_results(own.path())?,
            elapsed,
            processor_time,
        }))
    }

    /// Landlock binds a thread and what it starts, so each run gets a thread to be started from.
    fn spawn(&self, mut command: Command, cache: &Path, kept: Option<&Path>) -> Result<Child> {
        let start = || {
            if self.is_confined {
                // Drivers talk to their devices, and name their threads, by writing.
                let writable = [&self.folder, cache, Path::new("/dev"), Path::new("/proc")].into_iter().chain(kept);
                let writes = AccessFs::from_write(ABI::V3);
                let rules = Ruleset::default().handle_access(writes)?.create()?;
                let status = rules.add_rules(path_beneath_rules(writable, writes))?.restrict_self()?;
                ensure!(
                    status.ruleset != RulesetStatus::NotEnforced,
                    "this kernel has no Landlock, so a damaged run could write to files outside the working folder; \
                     give --unconfined to accept that"
                );
            }
            command.spawn().with_context(|| self.request.cannot_run())
        };
        thread::scope(|scope| scope.spawn(start).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// The processor time of all the processes that have been waited for.
fn time_of_children() -> Duration {
    // SAFETY: all zeros is a valid value, and the call only fills it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime].map(|it| Duration::new(it.tv_sec as u64, 1000 * it.tv_usec as u32)).iter().sum()
}

fn limit(command: &mut Command, limits: Option<Limits>) {
    let (seconds, bytes) = limits.map(|limits| (limits.time.as_secs_f64().ceil() as u64, limits.file_bytes)).unzip();
    let limits = [(libc::RLIMIT_CORE, Some(0)), (libc::RLIMIT_CPU, seconds), (libc::RLIMIT_FSIZE, bytes)];
    // SAFETY: between fork and exec this only makes system calls, on a value of its own.
    unsafe {
        command.pre_exec(move || {
            for (resource, most) in limits {
                let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
                libc::getrlimit(resource, &mut limit);
                limit.rlim_cur = limit.rlim_cur.min(most.unwrap_or(u64::MAX));
                libc::setrlimit(resource, &limit);
            }
            Ok(())
        });
    }
}

/// Copies as the program reads, since a pipe that it never reads may never end.
fn record_input(mut pipe: ChildStdin, mut copy: File) {
    if io::stdin().is_terminal() {
        return;
    }
    thread::spawn(move || {
        let mut piece = [0; 1 << 16];
        while let Ok(length @ 1..) = io::stdin().read(&mut piece) {
            if copy.write_all(&piece[..length]).and_then(|()| pipe.write_all(&piece[..length])).is_err() {
                break;
            }
        }
    });
}

/// Also says whether the deadline ended it. Nothing that it started is left running.
fn wait(mut child: Child, deadline: Option<Instant>) -> io::Result<(Exit, bool)> {
    let (began, mut is_late) = (Instant::now(), false);
    while child.try_wait()?.is_none() && !is_late && interruption().is_none() {
        thread::sleep((began.elapsed() / 16).clamp(Duration::from_micros(500), Duration::from_millis(50)));
        is_late = deadline.is_some_and(|deadline| Instant::now() > deadline);
    }
    // SAFETY: this takes no pointer, and the group is the one made for this run.
    unsafe { libc::killpg(child.id() as i32, libc::SIGKILL) };
    Ok((exit_of(child.wait()?), is_late))
}
