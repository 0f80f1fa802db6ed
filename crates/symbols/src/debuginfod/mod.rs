//! Downloads debug files by build ID, into the cache that GDB and elfutils use.
//!
//! The transfer is left to `curl`. That brings the system's certificates and proxy settings, and leaves no thread or
//! socket behind in a process that the profiled program will fork.

mod unnoticed;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{MappedElf, debug_file};

/// The defaults of elfutils.
const TIMEOUT_SECONDS: u64 = 90;
const MISS_SECONDS: u64 = 600;
/// A server must send this much in every time-out.
const LEAST_BYTES: u64 = 100 << 10;

/// The servers that `DEBUGINFOD_URLS` lists.
pub struct Debuginfod {
    servers: Vec<String>,
    cache: Option<PathBuf>,
    curl_options: Vec<OsString>,
    shows_progress: bool,
    /// A bit for each server that has failed and is not asked again. Forked processes share it.
    failed: &'static AtomicU64,
}

enum Failure {
    Absent,
    /// Of one file, so the server may still have others.
    File(String),
    Server(String),
}

impl Debuginfod {
    /// `None` unless servers are listed. `variable` reads the environment.
    pub fn from_environment(variable: impl Fn(&str) -> Option<OsString>) -> Option<Self> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let list = variable("DEBUGINFOD_URLS")?.to_string_lossy().into_owned();
        let urls = list.split_whitespace().filter(|word| !word.starts_with("ima:")).take(u64::BITS as usize);
        let servers: Vec<_> = urls.map(|url| url.trim_end_matches('/').to_owned()).collect();

        let number = |name| variable(name)?.to_str()?.trim().parse().ok().filter(|&number: &u64| number > 0);
        let timeout = number("DEBUGINFOD_TIMEOUT").unwrap_or(TIMEOUT_SECONDS);
        let limits = [
            ("--connect-timeout", Some(timeout)),
            ("--speed-time", Some(timeout)),
            ("--speed-limit", Some(LEAST_BYTES.div_ceil(timeout))),
            ("--max-time", number("DEBUGINFOD_MAXTIME")),
            ("--max-filesize", number("DEBUGINFOD_MAXSIZE")),
        ];
        let limits = limits.into_iter().filter_map(|(option, value)| Some([option.into(), value?.to_string().into()]));
        let mut curl_options: Vec<OsString> = limits.flatten().collect();
        if let Some(file) = variable("DEBUGINFOD_HEADERS_FILE") {
            curl_options.extend(["--header".into(), OsString::from_iter(["@".into(), file])]);
        }

        let under = |name, folder| variable(name).map(|root| Path::new(&root).join(folder));
        let cache = (variable("DEBUGINFOD_CACHE_PATH").map(PathBuf::from))
            .or_else(|| under("HOME", ".debuginfod_client_cache").filter(|old_place| old_place.is_dir()))
            .or_else(|| under("XDG_CACHE_HOME", "debuginfod_client"))
            .or_else(|| under("HOME", ".cache/debuginfod_client"))
            .and_then(|path| std::path::absolute(path).ok());
        let shows_progress = variable("DEBUGINFOD_PROGRESS").is_some() || io::stderr().is_terminal();
        (!servers.is_empty()).then(|| Self { servers, cache, curl_options, shows_progress, failed: shared_word() })
    }

    /// The debug file with this build ID. `name` says whose it is, in progress and `warnings`.
    pub(crate) fn find(&self, id: &[u8], name: &str, warnings: &mut Vec<String>) -> Option<MappedElf> {
        self.find_through_cache(id, name, warnings).unwrap_or_else(|error| {
            self.failed.store(u64::MAX, Relaxed);
            warnings.push(format!(
                "cannot cache debug files from debuginfod: {error}; set DEBUGINFOD_CACHE_PATH to a writable folder"
            ));
            None
        })
    }

    fn find_through_cache(&self, id: &[u8], name: &str, warnings: &mut Vec<String>) -> io::Result<Option<MappedElf>> {
        let cache = self.cache.as_ref().ok_or_else(|| io::Error::other("HOME is not set"))?;
        let folder = cache.join(debug_file::hex(id));
        let cached = folder.join("debuginfo");
        if let Some(file) = open_verified(&cached, id) {
            return Ok(Some(file));
        }
        if is_recent_miss(cache, &cached) {
            return Ok(None);
        }
        let mut absences = 0;
        for (index, server) in self.servers.iter().enumerate() {
            if self.failed.load(Relaxed) >> index & 1 != 0 {
                continue;
            }
            if self.shows_progress {
                // Progress is not worth failing for.
                let _ = writeln!(io::stderr(), "whyslow: asking {} for the debug file of {name}", shown(server));
            }
            fs::create_dir_all(&folder)?;
            let scratch = tempfile::tempdir_in(&folder)?;
            match self.download(server, id, scratch.path()) {
                Ok(download) => {
                    fs::rename(download, &cached)?;
                    return Ok(open_verified(&cached, id));
                }
                Err(Failure::Absent) => absences += 1,
                Err(Failure::File(cause)) => {
                    warnings.push(format!("the debug file of {name} from {} is not used: {cause}", shown(server)));
                }
                Err(Failure::Server(cause)) => {
                    self.failed.fetch_or(1 << index, Relaxed);
                    warnings.push(format!(
                        "the debuginfod server {} failed, so some names and lines may be missing: {cause}; \
                         correct or unset DEBUGINFOD_URLS",
                        shown(server)
                    ));
                }
            }
        }
        if absences == self.servers.len() {
            // An empty file records the miss. Another client may have left the last one read-only.
            let _ = fs::remove_file(&cached);
            File::options().append(true).create(true).open(&cached)?;
        }
        Ok(None)
    }

    fn download(&self, server: &str, id: &[u8], scratch: &Path) -> Result<PathBuf, Failure> {
        const HTTP_ERROR: i32 = 22;
        const NO_SUCH_FILE: i32 = 37;
        const TOO_LARGE: i32 = 63;
        let (body, errors) = (scratch.join("body"), scratch.join("errors"));
        let url = format!("{server}/buildid/{}/debuginfo", debug_file::hex(id));
        let fixed = ["curl", "--disable", "--silent", "--show-error", "--fail", "--location", "--globoff", "--stderr"];
        let mut command = Vec::from(fixed.map(OsString::from));
        command.extend([errors.clone().into(), "--output".into(), body.clone().into(), "--url".into(), url.into()]);
        command.extend_from_slice(&self.curl_options);
        let status = unnoticed::run(&command).map_err(|error| Failure::Server(format!("cannot run curl: {error}")))?;
        let errors = fs::read_to_string(errors).unwrap_or_default();
        let message = errors.lines().next().unwrap_or("curl was interrupted");
        match status {
            0 if open_verified(&body, id).is_some() => Ok(body),
            0 => Err(Failure::File("it is not an ELF file with the same build ID".into())),
            HTTP_ERROR if message.contains("404") => Err(Failure::Absent),
            NO_SUCH_FILE => Err(Failure::Absent),
            TOO_LARGE => Err(Failure::File("it is larger than DEBUGINFOD_MAXSIZE".into())),
            unnoticed::NOT_STARTED => Err(Failure::Server("downloads need curl, which is not on PATH".into())),
            _ => Err(Failure::Server(message.into())),
        }
    }
}

/// Warnings are saved in the profile, so they leave out a URL's user and password.
fn shown(url: &str) -> &str {
    url.rsplit('@').next().unwrap_or(url)
}

fn open_verified(path: &Path, id: &[u8]) -> Option<MappedElf> {
    MappedElf::open(path).ok().filter(|file| file.build_id() == Some(id))
}

fn is_recent_miss(cache: &Path, cached: &Path) -> bool {
    let setting = fs::read_to_string(cache.join("cache_miss_s")).ok().and_then(|text| text.trim().parse().ok());
    let Some(marker) = fs::metadata(cached).ok().filter(|file| file.len() == 0) else { return false };
    let age = marker.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
    age.as_secs() < setting.unwrap_or(MISS_SECONDS)
}

/// A zero that stays shared after a fork, or a private one if the host refuses.
fn shared_word() -> &'static AtomicU64 {
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping is zeroed and aligned, and this one is never unmapped.
    unsafe {
        let page = libc::mmap(std::ptr::null_mut(), size_of::<AtomicU64>(), protection, flags, -1, 0);
        if page == libc::MAP_FAILED { Box::leak(Box::default()) } else { AtomicU64::from_ptr(page.cast()) }
    }
}
