//! Calls on files that need more than their arguments translated.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use libc::{O_CLOEXEC, O_NONBLOCK};

use super::Process;
use super::call::{Args, Outcome, Stop, Wait, host, require};
use super::descriptors::{Kind, host_open_flags, is_ready, owned, set_status_flags};
use super::paths::{Lookup, as_path, host_path_of};
use super::procfs::PADDED_PATH_BYTES;
use crate::{Event, Memory};

pub(super) fn stat_at(directory: RawFd, path: &CStr, flags: i32) -> Outcome<libc::stat> {
    let mut stat = MaybeUninit::uninit();
    // SAFETY: `path` is a C string, and a call that succeeds fills `stat`.
    unsafe { host(libc::fstatat(directory, path.as_ptr(), stat.as_mut_ptr(), flags)).map(|_| stat.assume_init()) }
}

fn memory_file(name: &CStr, flags: u32) -> Outcome<OwnedFd> {
    // SAFETY: `name` is a C string, and the call returns a new descriptor.
    unsafe { owned(libc::memfd_create(name.as_ptr(), flags | libc::MFD_CLOEXEC)) }
}

/// That of the files under `/proc` which we make up. With no name in any folder, it tells them from others.
const PROC_MODE: u32 = libc::S_IFREG | 0o444;

/// C libraries size their buffers by this, which moves every later block of the heap. So the host's file system must
/// not show through, and `/proc` must have Linux's.
pub(super) fn block_size(mode: u32, links: u64) -> u32 {
    if mode == PROC_MODE && links == 0 { 1024 } else { Memory::PAGE as u32 }
}

/// Whether `path` is named `perf-PID.map`, the file in which a JIT compiler lists its functions.
fn is_perf_map(path: &Path) -> bool {
    let pid = path.file_name().and_then(|name| name.to_str()?.strip_prefix("perf-")?.strip_suffix(".map"));
    pid.is_some_and(|pid| pid.parse::<u32>().is_ok())
}

/// Whether a named pipe has a writer, or has had one since it was opened for reading.
fn has_met_writer(pipe: RawFd) -> Outcome<bool> {
    let (_reader, scratch) = std::io::pipe()?;
    // Like `read`, `tee` gives 0 only if there is no writer, but it leaves the data where it is.
    // SAFETY: the call takes plain integers.
    let copied = unsafe { libc::tee(pipe, scratch.as_raw_fd(), 1, libc::SPLICE_F_NONBLOCK) };
    Ok(copied != 0 || is_ready(pipe, libc::POLLIN))
}

impl Process {
    pub(super) fn openat(&mut self, [directory, path, guest_flags, mode, ..]: Args) -> Outcome {
        if let Some(pipe) = self.threads.current().opening.take() {
            return self.await_writer(pipe, guest_flags);
        }
        let (directory, path, flags) =
            (self.host_directory(directory), self.get_path_from(directory, path)?, host_open_flags(guest_flags));
        let read_only = flags & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) == libc::O_RDONLY;
        if (read_only || as_path(&path).ends_with("comm"))
            && let Some(contents) = self.synthetic_file(as_path(&path))?
        {
            let file = File::from(memory_file(c"proc", 0)?);
            file.write_all_at(&contents, 0)?;
            file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(PROC_MODE))?;
            let named = self.thread_and_file(as_path(&path))?.filter(|_| !read_only);
            let kind = named.map_or(Kind::File, |(thread, _)| Kind::ThreadName(thread.tid));
            return self.install(file.into(), kind, guest_flags);
        }
        if !read_only && self.within_own_proc(as_path(&path)) == Some(Path::new("mem")) {
            self.warn_once(
                "the program opened /proc/self/mem for writing, and code that it patches that way may run unpatched; \
                 have it use mprotect"
                    .into(),
            );
        }
        let listing = self.listing_at(as_path(&path));
        let path = self.host_path(&path, if read_only { Lookup::SysrootFirst } else { Lookup::HostOnly })?;
        // Without O_NONBLOCK, opening a named pipe would block every thread.
        // SAFETY: `path` is a C string, and `openat` returns a new descriptor.
        let opened =
            unsafe { owned(libc::openat(directory, path.as_ptr(), flags | O_CLOEXEC | O_NONBLOCK, mode as u32)) };
        let blocking = flags & (O_NONBLOCK | libc::O_PATH) == 0;
        if blocking
            && matches!(opened, Err(Stop::Fail(libc::ENXIO)))
            && stat_at(directory, &path, 0)?.st_mode & libc::S_IFMT == libc::S_IFIFO
        {
            return Err(Stop::Wait(Wait::polling()));
        }
        let file = opened?;
        if blocking {
            set_status_flags(file.as_raw_fd(), flags)?;
        }
        if flags & libc::O_TRUNC != 0 {
            self.memory.forget_checks();
        }
        if !read_only && is_perf_map(as_path(&path)) {
            self.events.push(Event::PerfMap(host_path_of(file.as_raw_fd())?));
        }
        let kind = listing.map_or_else(|| Kind::of(&file), |listing| Ok(Kind::Listing(listing)))?;
        let reads_pipe = kind == Kind::Pipe && blocking && flags & libc::O_ACCMODE == libc::O_RDONLY;
        // One without a name, reached through /dev/fd, opens at once.
        if reads_pipe && host_path_of(file.as_raw_fd())?.is_absolute() {
            return self.await_writer(file, guest_flags);
        }
        self.install(file, kind, guest_flags)
    }

    /// The pipe stays open meanwhile, since a writer waits for a reader too.
    fn await_writer(&mut self, pipe: OwnedFd, flags: u64) -> Outcome {
        if has_met_writer(pipe.as_raw_fd())? {
            return self.install(pipe, Kind::Pipe, flags);
        }
        self.threads.current().opening = Some(pipe);
        Err(Stop::Wait(Wait::polling()))
    }

    pub(super) fn memfd_create(&mut self, [name, flags, ..]: Args) -> Outcome {
        let file = memory_file(&self.get_path(name)?, flags as u32)?;
        self.install(file, Kind::File, if flags as u32 & libc::MFD_CLOEXEC != 0 { O_CLOEXEC as u64 } else { 0 })
    }

    pub(super) fn inotify_init1(&mut self, [flags, ..]: Args) -> Outcome {
        // SAFETY: the call returns a new descriptor.
        self.install(unsafe { owned(libc::inotify_init1(flags as i32 | libc::IN_CLOEXEC)) }?, Kind::Device, flags)
    }

    pub(super) fn fstat(&mut self, [descriptor, result, ..]: Args) -> Outcome {
        let stat = stat_at(self.descriptors.raw(descriptor)?, c"", libc::AT_EMPTY_PATH)?;
        self.put_stat(result, stat)
    }

    pub(super) fn newfstatat(&mut self, [directory, path, result, flags, ..]: Args) -> Outcome {
        let stat =
            stat_at(self.host_directory(directory), &self.path_to_examine(directory, path, flags)?, flags as i32)?;
        self.put_stat(result, stat)
    }

    fn path_to_examine(&self, directory: u64, address: u64, flags: u64) -> Outcome<CString> {
        let path = self.get_path_from(directory, address)?;
        // `realpath` must see a link here, or it would not ask where the link leads.
        if flags as i32 & libc::AT_SYMLINK_NOFOLLOW != 0 && self.is_own_executable(&path) {
            return Ok(c"/proc/self/exe".into());
        }
        self.host_path(&path, Lookup::SysrootFirst)
    }

    fn is_own_executable(&self, path: &CStr) -> bool {
        self.within_own_proc(as_path(path)) == Some(Path::new("exe"))
    }

    /// Static glibc keeps the program's folder on the heap, for `$ORIGIN`, and asks for it right after the stack limit.
    /// Leading slashes give that answer a fixed length, so that moving the program does not move its heap.
    fn is_starting_static_glibc(&self) -> bool {
        const PRLIMIT64: u64 = 302;
        const CALLS_BEFORE_MAIN: u64 = 10;
        self.is_x86() && self.image.previous_call == PRLIMIT64 && self.image.calls < CALLS_BEFORE_MAIN
    }

    pub(super) fn statx(&mut self, [directory, path, flags, mask, result, _]: Args) -> Outcome {
        // Rust's library tells by this error that the call exists.
        require(path != 0 || flags as i32 & libc::AT_EMPTY_PATH != 0, libc::EFAULT)?;
        let path = if path == 0 { CString::default() } else { self.path_to_examine(directory, path, flags)? };
        let mut status = [0u32; 64];
        let directory = self.host_directory(directory);
        // SAFETY: `path` is a C string, and `status` is as large as a `struct statx`.
        host(unsafe { libc::syscall(libc::SYS_statx, directory, path.as_ptr(), flags, mask, status.as_mut_ptr()) })?;
        // These words are `stx_blksize`, `stx_mode` with its padding, and `stx_nlink`.
        status[1] = block_size(status[7] & 0xffff, status[4].into());
        self.memory.put(result, status).and(Ok(0))
    }

    pub(super) fn readlinkat(&mut self, [directory, path, result, size, ..]: Args) -> Outcome {
        require(size as i32 > 0, libc::EINVAL)?;
        let path = self.get_path_from(directory, path)?;
        let mut target = if self.is_own_executable(&path) {
            let path = self.image.path.as_os_str().as_encoded_bytes();
            let padding =
                if self.is_starting_static_glibc() { PADDED_PATH_BYTES.saturating_sub(path.len()) } else { 0 };
            [&vec![b'/'; padding], path].concat()
        } else if path.as_c_str() == c"/proc/self" {
            self.family.pid.to_string().into_bytes()
        } else {
            let (directory, path) = (self.host_directory(directory), self.host_path(&path, Lookup::SysrootFirst)?);
            let mut target = vec![0u8; libc::PATH_MAX as usize];
            // SAFETY: `path` is a C string, and `target` has room for the bytes asked for.
            let length =
                host(unsafe { libc::readlinkat(directory, path.as_ptr(), target.as_mut_ptr().cast(), target.len()) })?;
            target[..length as usize].to_vec()
        };
        target.truncate(size as u32 as usize);
        self.memory.put_array(result, &target).and(Ok(target.len() as u64))
    }

    pub(super) fn truncate(&mut self, args: Args) -> Outcome {
        self.memory.forget_checks();
        self.truncate_on_host(args)
    }

    pub(super) fn ftruncate(&mut self, args: Args) -> Outcome {
        self.memory.forget_checks();
        self.ftruncate_on_host(args)
    }

    /// The advice is only a hint.
    pub(super) fn fadvise64(&mut self, [descriptor, ..]: Args) -> Outcome {
        self.descriptors.get(descriptor).and(Ok(0))
    }
}
