//! Turns the guest's paths into the host's: the sysroot, the working directory and `/proc/self`.

use std::ffi::{CStr, CString, OsStr};
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use libc::{AT_FDCWD, ENAMETOOLONG, ENOENT};

use super::Process;
use super::call::{Args, Outcome, Stop, fail, host, require};
use super::children::FIRST_PID;
use super::descriptors::owned;
use super::files::stat_at;

/// Whether the sysroot's files take the place of the host's. They do not for calls that change things.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lookup {
    SysrootFirst,
    HostOnly,
}

pub(super) fn as_path(text: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(text.to_bytes()))
}

/// Text from the command line or the kernel holds no NUL; any other ends at its first.
pub(super) fn c_string(text: impl Into<std::ffi::OsString>) -> CString {
    text.into().into_vec().into_iter().map_while(std::num::NonZero::new).collect::<Vec<_>>().into()
}

fn descriptor_link(file: RawFd) -> PathBuf {
    format!("/proc/self/fd/{file}").into()
}

pub(super) fn host_path_of(file: RawFd) -> io::Result<PathBuf> {
    fs::read_link(descriptor_link(file))
}

/// Where `path` is under `root`, if it exists. A link to an absolute path stays under `root` too.
pub(super) fn find_in_sysroot(root: &Path, path: &Path) -> Option<PathBuf> {
    const MOST_LINKS: usize = 8;
    let mut found = root.join(path.strip_prefix("/").ok()?);
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&found) else { break };
        let Ok(relative) = target.strip_prefix("/") else { break };
        found = root.join(relative);
    }
    found.exists().then_some(found)
}

impl Process {
    pub(super) fn get_path(&self, address: u64) -> Outcome<CString> {
        self.memory.get_string(address, libc::PATH_MAX as u64, ENAMETOOLONG)
    }

    /// The host's descriptor for the directory argument of an `…at` call.
    pub(super) fn host_directory(&self, number: u64) -> RawFd {
        if number as i32 == AT_FDCWD {
            return self.directory.as_ref().map_or(AT_FDCWD, AsRawFd::as_raw_fd);
        }
        // The kernel reports a bad descriptor only if the path turns out to be relative.
        self.descriptors.raw(number).unwrap_or(-1)
    }

    /// What follows `/proc/self/`, or another name for it, in `path`.
    pub(super) fn within_own_proc<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let mut rest = path.strip_prefix("/proc").ok()?.components();
        let owner = rest.next()?.as_os_str().to_str()?;
        (matches!(owner, "self" | "thread-self") || owner.parse() == Ok(self.family.pid)).then_some(rest.as_path())
    }

    pub(super) fn host_path(&self, guest: &CStr, lookup: Lookup) -> Outcome<CString> {
        let path = as_path(guest);
        if path.is_relative() || path == Path::new("/") {
            return Ok(guest.into());
        }
        let below =
            |base: PathBuf, rest: &Path| c_string(if rest.as_os_str().is_empty() { base } else { base.join(rest) });
        if let Some(number) =
            ["/dev/stdin", "/dev/stdout", "/dev/stderr"].iter().position(|name| path == Path::new(name))
        {
            return self.descriptor_path(number as u64).map(c_string);
        }
        let in_proc = self.within_own_proc(path);
        if let Some(rest) = in_proc.or(path.strip_prefix("/dev").ok()).and_then(|rest| rest.strip_prefix("fd").ok()) {
            let mut rest = rest.components();
            if let Some(number) = rest.next().and_then(|name| name.as_os_str().to_str()?.parse::<u32>().ok()) {
                return Ok(below(self.descriptor_path(number.into())?, rest.as_path()));
            }
        }
        if let Some(rest) = in_proc {
            return Ok(match (rest.strip_prefix("cwd"), &self.directory) {
                _ if rest == Path::new("exe") => c_string(&self.image.path),
                (Ok(rest), Some(directory)) => below(descriptor_link(directory.as_raw_fd()), rest),
                _ => below("/proc/self".into(), rest),
            });
        }
        // Other processes know the first one by the host's number, and runs side by side must not share its perf map.
        let first = self.family.host_pid(FIRST_PID);
        if let Ok(rest) = path.strip_prefix(format!("/proc/{FIRST_PID}")) {
            return Ok(below(format!("/proc/{first}").into(), rest));
        }
        if path == Path::new(&format!("/tmp/perf-{FIRST_PID}.map")) {
            return Ok(c_string(format!("/tmp/perf-{first}.map")));
        }
        if let Some(root) = &self.sysroot
            && lookup == Lookup::SysrootFirst
            && !["/dev", "/proc", "/sys", "/tmp"].iter().any(|shared| path.starts_with(shared))
        {
            if let Some(found) = find_in_sysroot(root, path) {
                return Ok(c_string(found));
            }
            // These describe the host's libraries, and searching them would make counts depend on the host.
            require(path != Path::new("/etc/ld.so.cache") && path != Path::new("/etc/ld.so.preload"), ENOENT)?;
        }
        Ok(guest.into())
    }

    fn descriptor_path(&self, number: u64) -> Outcome<PathBuf> {
        self.descriptors.raw(number).map(descriptor_link).map_err(|_| Stop::Fail(ENOENT))
    }

    /// Runs `call` in the guest's working directory, for host calls that have no `…at` form.
    pub(super) fn in_working_directory<T>(&self, call: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        let Some(directory) = &self.directory else { return call() };
        let home = open_directory(AT_FDCWD, c".")?;
        // SAFETY: `fchdir` takes a plain integer.
        let enter = |directory: &OwnedFd| host(unsafe { libc::fchdir(directory.as_raw_fd()) });
        enter(directory)?;
        let outcome = call();
        enter(&home).and(outcome)
    }

    /// Found without going there: a program that has given up root might not be let back.
    pub(super) fn working_directory(&self) -> Outcome<PathBuf> {
        let Some(directory) = &self.directory else { return Ok(std::env::current_dir()?) };
        require(stat_at(directory.as_raw_fd(), c"", libc::AT_EMPTY_PATH)?.st_nlink > 0, ENOENT)?;
        Ok(host_path_of(directory.as_raw_fd())?)
    }

    pub(super) fn chdir(&mut self, [path, ..]: Args) -> Outcome {
        let path = self.host_path(&self.get_path(path)?, Lookup::HostOnly)?;
        self.change_directory(self.host_directory(AT_FDCWD as u64), &path)
    }

    pub(super) fn fchdir(&mut self, [descriptor, ..]: Args) -> Outcome {
        self.change_directory(self.descriptors.raw(descriptor)?, c".")
    }

    fn change_directory(&mut self, base: RawFd, path: &CStr) -> Outcome {
        // Opening it again by "." checks for search permission.
        self.directory = Some(open_directory(open_directory(base, path)?.as_raw_fd(), c".")?);
        Ok(0)
    }

    pub(super) fn getcwd(&mut self, [result, size, ..]: Args) -> Outcome {
        let path = c_string(self.working_directory()?).into_bytes_with_nul();
        if path.len() as u64 > size {
            return fail(libc::ERANGE);
        }
        self.memory.put_array(result, &path).and(Ok(path.len() as u64))
    }
}

fn open_directory(base: RawFd, path: &CStr) -> Outcome<OwnedFd> {
    // SAFETY: `path` is a C string, and `openat` returns a new descriptor.
    unsafe { owned(libc::openat(base, path.as_ptr(), libc::O_PATH | libc::O_DIRECTORY | libc::O_CLOEXEC)) }
}
