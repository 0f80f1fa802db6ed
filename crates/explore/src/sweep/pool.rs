//! Runs jobs side by side, each in a forked process, so that one which crashes or hangs takes no other with it.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::mem::zeroed;
use std::os::fd::AsRawFd;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use libc::{c_int, pid_t};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

/// How often time limits are looked at.
const TICK: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// How much of the end of a job's standard error is looked at.
const TAIL_BYTES: u64 = 300;

/// How a job ended.
pub struct Ending<T> {
    /// Its result, or why there is none.
    pub result: Result<T, String>,
    /// The last line on its standard error.
    pub last_words: String,
    /// The job's own, for whatever it left there.
    pub folder: TempDir,
}

/// How to run jobs.
#[derive(Clone)]
pub struct Pool {
    pub processes: usize,
    pub timeout: Option<Duration>,
    /// Each job opens it anew as its standard input. Standard output is thrown away.
    pub input: PathBuf,
}

/// The leader of a process group, which is killed if this is dropped first.
struct Child {
    pid: Option<pid_t>,
    job: usize,
    began: Instant,
    folder: Option<TempDir>,
}

impl Pool {
    /// Calls `work` with each job and a folder in a child, and `done` here as each ends. `progress` hears often how many
    /// have ended. If a signal such as Ctrl-C's comes, the children are killed and its number is returned. The caller
    /// must have no other threads.
    pub fn run<T: Serialize + DeserializeOwned>(
        &self,
        jobs: &[usize],
        work: impl Fn(usize, &Path) -> Result<T, String>,
        mut done: impl FnMut(usize, Ending<T>),
        mut progress: impl FnMut(usize),
    ) -> Result<Option<c_int>> {
        let signals = Signals::block();
        let (mut waiting, mut running) = (jobs.iter(), Vec::<Child>::new());
        loop {
            for &job in waiting.by_ref().take(self.processes - running.len()) {
                let child = self.start(job, &signals, &work);
                running.push(child.context("cannot start a process for a point; check TMPDIR, or lower --jobs")?);
            }
            if running.is_empty() {
                return Ok(None);
            }
            let signal = signals.wait();
            running.retain_mut(|child| child.ending(self.timeout).map(|ending| done(child.job, ending)).is_none());
            progress(jobs.len() - waiting.len() - running.len());
            if signal.is_some() {
                return Ok(signal);
            }
        }
    }

    fn start<T: Serialize>(
        &self,
        job: usize,
        signals: &Signals,
        work: impl Fn(usize, &Path) -> Result<T, String>,
    ) -> io::Result<Child> {
        let folder = TempDir::with_prefix("whyslow-")?;
        let path = std::path::absolute(folder.path())?;
        let streams = [File::open(&self.input)?, File::create("/dev/null")?, File::create(path.join("errors"))?];
        let parent = std::process::id();
        // SAFETY: the caller has no other threads, so the child may do anything.
        let pid = unsafe { libc::fork() };
        if pid < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: it takes plain numbers. Both sides do it, so that the group exists whichever runs first.
        unsafe { libc::setpgid(pid, pid) };
        if pid > 0 {
            return Ok(Child { pid: Some(pid), job, began: Instant::now(), folder: Some(folder) });
        }
        // SAFETY: these take plain numbers. What owns the closed descriptors is never used or dropped here.
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            streams.iter().zip(0..).for_each(|(stream, number)| _ = libc::dup2(stream.as_raw_fd(), number));
            libc::syscall(libc::SYS_close_range, 3, c_int::MAX, 0);
        }
        signals.restore();
        // What a killed job leaves behind then goes with its folder.
        let _ = tempfile::env::override_temp_dir(&path);
        let finish = || fs::write(path.join("result"), serde_json::to_vec(&work(job, &path))?);
        if std::os::unix::process::parent_id() == parent {
            let _ = panic::catch_unwind(AssertUnwindSafe(finish));
        }
        // SAFETY: it only ends the process, without the destructors that are the parent's to run.
        unsafe { libc::_exit(0) }
    }
}

impl Child {
    /// `None` while it runs.
    fn ending<T: DeserializeOwned>(&mut self, timeout: Option<Duration>) -> Option<Ending<T>> {
        let mut status = 0;
        // SAFETY: `status` is writable.
        let has_ended = unsafe { libc::waitpid(self.pid?, &mut status, libc::WNOHANG) } != 0;
        let failure = match timeout {
            _ if has_ended && libc::WIFSIGNALED(status) => {
                format!("whyslow was killed by signal {}", libc::WTERMSIG(status))
            }
            _ if has_ended => "it left no result; check that TMPDIR has room".to_owned(),
            Some(limit) if self.began.elapsed() >= limit => format!("it ran past the --timeout of {limit:?}"),
            _ => return None,
        };
        self.pid = self.pid.filter(|_| !has_ended);
        self.kill();
        let folder = self.folder.take()?;
        let result = fs::read(folder.path().join("result")).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let last_words = last_line(&folder.path().join("errors")).unwrap_or_default();
        Some(Ending { result: result.unwrap_or(Err(failure)), last_words, folder })
    }

    fn kill(&mut self) {
        let Some(pid) = self.pid.take() else { return };
        // SAFETY: these take plain numbers, and the group is still ours because its leader has not been waited for.
        unsafe {
            libc::kill(-pid, libc::SIGKILL);
            libc::kill(pid, libc::SIGKILL);
            libc::waitpid(pid, null_mut(), 0);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

fn last_line(path: &Path) -> io::Result<String> {
    let (mut file, mut tail) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    io::copy(&mut io::Read::take(file, TAIL_BYTES), &mut tail)?;
    Ok(String::from_utf8_lossy(&tail).trim_end().lines().next_back().unwrap_or_default().to_owned())
}

/// While it lives, these signals wait until they are asked for. No handler is involved, so children inherit none.
struct Signals {
    blocked: libc::sigset_t,
    before: libc::sigset_t,
}

impl Signals {
    fn block() -> Self {
        // SAFETY: all zeroes is a valid set and a valid `sigaction`, and every pointer is to a local.
        unsafe {
            let mut signals: Self = zeroed();
            for signal in [libc::SIGCHLD, libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
                let mut action: libc::sigaction = zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                // As under `nohup`.
                if action.sa_sigaction != libc::SIG_IGN {
                    libc::sigaddset(&mut signals.blocked, signal);
                }
            }
            libc::sigprocmask(libc::SIG_BLOCK, &signals.blocked, &mut signals.before);
            signals
        }
    }

    /// Returns when a child has ended, after a tick, or with a signal to stop.
    fn wait(&self) -> Option<c_int> {
        // SAFETY: the set and the time are valid, and no details are asked for.
        let signal = unsafe { libc::sigtimedwait(&self.blocked, null_mut(), &TICK) };
        (signal > 0 && signal != libc::SIGCHLD).then_some(signal)
    }

    fn restore(&self) {
        // SAFETY: the set is valid, and the old one is not asked for.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.before, null_mut()) };
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.restore();
    }
}
