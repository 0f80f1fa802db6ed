//! Why sampling could not start, and what to do about it.

use std::io;
use std::path::PathBuf;

use crate::events::Target;
use crate::{counters, procfs};

/// Why sampling could not start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("there is no process {0}")]
    NoProcess(u32),
    #[error("{} is not a cgroup ({cause}); name a folder of the cgroup2 file system, as /proc/PID/cgroup does", path.display())]
    NoCgroup { path: PathBuf, cause: io::Error },
    #[error("cannot run {program}: {cause}")]
    Launch { program: String, cause: io::Error },
    #[error("the kernel refuses to sample ({cause}); {remedy}")]
    Refused { cause: io::Error, remedy: String },
    #[error("cannot lock memory for the samples ({0}); raise `ulimit -l` or the sysctl kernel.perf_event_mlock_kb")]
    Memory(io::Error),
    #[error(transparent)]
    Counters(#[from] counters::Error),
}

impl Error {
    pub(crate) fn refused(cause: io::Error, target: &Target) -> Self {
        let remedy = remedy(cause.raw_os_error(), target, procfs::sysctl("perf_event_paranoid"));
        Self::Refused { cause, remedy }
    }
}

fn remedy(errno: Option<i32>, target: &Target, paranoia: Option<i64>) -> String {
    const IN_CONTAINER: &str = "in a container, add the capability PERFMON, which also lifts the seccomp filter";
    let needed = if matches!(target, Target::Machine | Target::Cgroups(_)) { 0 } else { 2 };
    match (errno, paranoia) {
        (Some(libc::EACCES | libc::EPERM), Some(level)) if level > needed => format!(
            "kernel.perf_event_paranoid is {level}: run `sudo sysctl kernel.perf_event_paranoid={needed}`, or run as root; {IN_CONTAINER}"
        ),
        (Some(libc::EACCES), _) if matches!(target, Target::Processes(_)) => {
            "the process is another user's, or forbids tracing: run as root".to_owned()
        }
        (Some(libc::EACCES | libc::EPERM), _) => format!("a security policy forbids perf_event_open; {IN_CONTAINER}"),
        (Some(libc::EMFILE | libc::ENFILE), _) => {
            "each thread takes a file for each CPU: raise `ulimit -Hn`".to_owned()
        }
        _ => "it may lack perf events, as sandboxes do; `whyslow run` needs none".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_is_one_that_has_not_been_applied() {
        let (own, other) = (Target::Children, Target::Processes(vec![1]));
        for (errno, target, level, advice) in [
            (libc::EACCES, &own, 4, "perf_event_paranoid=2"),
            (libc::EACCES, &Target::Machine, 2, "perf_event_paranoid=0"),
            (libc::EACCES, &other, 2, "another user's"),
            (libc::EPERM, &own, 2, "security policy"),
            (libc::ENOSYS, &own, 2, "whyslow run"),
        ] {
            assert!(remedy(Some(errno), target, Some(level)).contains(advice), "{advice}");
        }
    }
}
