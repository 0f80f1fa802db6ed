//! The files under `/proc` and `/sys` that have to describe the guest rather than the host.

use std::ffi::CString;
use std::ops::Range;
use std::path::Path;

use libc::{EINVAL, ENOENT};

use super::Process;
use super::call::{Args, Outcome, fail, host, require};
use super::descriptors::Kind;
use super::loader::INITIAL_STACK_POINTER;
use super::paths::{as_path, c_string};
use super::system::MEMORY_BYTES;
use super::threads::Thread;
use super::time::{SECOND, TICKS_PER_SECOND};
use crate::memory::{Backing, Region};
use crate::{Memory, Protection};

const TICK: u64 = SECOND / TICKS_PER_SECOND;
/// Where a name starts in a line of `maps`.
const NAME_COLUMN: usize = 73;
/// Paths up to this length all cost an x86-64 program's start-up code the same.
pub(super) const PADDED_PATH_BYTES: usize = 160;

/// `/proc/self`, or a folder in it whose entries are numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Listing {
    Process,
    Descriptors,
    Threads,
}

impl Process {
    /// If `path` is a file about this process or one of its threads: that thread, and the file's name.
    pub(super) fn thread_and_file<'a>(&self, path: &'a Path) -> Outcome<Option<(&Thread, &'a str)>> {
        let Some(name) = self.within_own_proc(path) else { return Ok(None) };
        let mut parts = name.iter().map(|part| part.to_str().unwrap_or_default());
        let (thread, name) = match [parts.next(), parts.next(), parts.next()] {
            [Some("task"), Some(tid), Some(name)] => {
                (tid.parse().ok().and_then(|tid| self.threads.position_of_tid(tid)), name)
            }
            [Some(name), None, _] if path.starts_with("/proc/thread-self") => (Some(self.threads.selected()), name),
            [Some(name), None, _] => (Some(0), name),
            _ => return Ok(None),
        };
        thread.map_or(fail(ENOENT), |thread| Ok(Some((&self.threads.all[thread], name))))
    }

    /// The contents of `path`, unless they are the host's business.
    pub(super) fn synthetic_file(&self, path: &Path) -> Outcome<Option<Vec<u8>>> {
        if let Some((thread, name)) = self.thread_and_file(path)? {
            return self.file_of_process(thread, name);
        }
        let (kibibytes, seconds) = (MEMORY_BYTES >> 10, self.clock.monotonic / SECOND);
        Ok(Some(Vec::from(match path.to_str().unwrap_or_default() {
            "/proc/cpuinfo" => self.cpu_info.clone(),
            "/proc/meminfo" => {
                let all = ["MemTotal:", "MemFree:", "MemAvailable:"].map(|name| (name, kibibytes));
                let none = ["Buffers:", "Cached:", "SwapTotal:", "SwapFree:"].map(|name| (name, 0));
                all.iter().chain(&none).map(|(name, size)| format!("{name:16}{size:8} kB\n")).collect()
            }
            "/proc/stat" => {
                let times = format!("{} 0 0 0 0 0 0 0 0 0", self.clock.cpu / TICK);
                format!("cpu  {times}\ncpu0 {times}\nbtime {}\n", self.clock.realtime() / SECOND - seconds)
            }
            "/proc/uptime" => format!("{seconds}.{:02} 0.00\n", self.clock.monotonic % SECOND / TICK),
            "/proc/loadavg" => format!("0.00 0.00 0.00 1/1 {}\n", self.family.pid),
            "/sys/devices/system/cpu/online"
            | "/sys/devices/system/cpu/possible"
            | "/sys/devices/system/cpu/present" => match self.core_count() {
                1 => "0\n".into(),
                count => format!("0-{}\n", count - 1),
            },
            "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size" => format!("{}\n", 2 << 20),
            _ => return Ok(None),
        })))
    }

    fn file_of_process(&self, thread: &Thread, file: &str) -> Outcome<Option<Vec<u8>>> {
        let strings = |range: &Range<u64>| self.memory.get_array(range.start, (range.end - range.start) as usize);
        let name = thread.name();
        let bytes_of = |region: Region| region.range.end - region.range.start;
        let size: u64 = self.visible_regions().map(bytes_of).sum();
        // What is resident would not repeat, so all that could be written counts.
        let resident: u64 =
            self.visible_regions().filter(|it| it.protection.allows(Protection::WRITE)).map(bytes_of).sum();
        let (pid, threads) = (self.family.pid, self.threads.all.len());
        Ok(Some(match file {
            "maps" => self.visible_regions().flat_map(|region| maps_line(&region, self.is_x86())).collect(),
            "auxv" => bytemuck::cast_slice(&self.image.auxiliary_vector).into(),
            "cmdline" => strings(&self.image.arguments)?,
            "environ" => strings(&self.image.environment)?,
            "comm" => format!("{name}\n").into(),
            "statm" => format!("{} {} 0 0 0 {1} 0\n", size / Memory::PAGE, resident / Memory::PAGE).into(),
            "stat" => {
                let mut fields = [0; 53];
                (fields[4], fields[14], fields[18]) = (self.family.parent() as u64, self.clock.cpu / TICK, 20);
                (fields[20], fields[23], fields[24]) = (threads as u64, size, resident / Memory::PAGE);
                (fields[25], fields[28]) = (u64::MAX, INITIAL_STACK_POINTER);
                let numbers: Vec<_> = fields[4..].iter().map(u64::to_string).collect();
                format!("{} ({name}) R {}\n", thread.tid, numbers.join(" ")).into()
            }
            "status" => {
                let host = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
                let is_shared =
                    |line: &&str| ["Umask", "Uid", "Gid", "Groups", "Cap"].iter().any(|it| line.starts_with(it));
                let rights: String = host.split_inclusive('\n').filter(is_shared).collect();
                let memory: String = [("Peak", size), ("Size", size), ("HWM", resident), ("RSS", resident)]
                    .map(|(kind, bytes)| format!("Vm{kind}:\t{:8} kB\n", bytes >> 10))
                    .concat();
                format!(
                    "Name:\t{name}\nState:\tR (running)\nTgid:\t{pid}\nPid:\t{}\nPPid:\t{}\nTracerPid:\t0\n{rights}\
                     {memory}Threads:\t{threads}\nCpus_allowed:\t1\nCpus_allowed_list:\t0\n",
                    thread.tid,
                    self.family.parent()
                )
                .into()
            }
            // Runtimes size their heaps and pools by the limits of the control group.
            "cgroup" => return fail(ENOENT),
            _ => return Ok(None),
        }))
    }

    /// The regions without the stack that the host's `ulimit -s` added.
    fn visible_regions(&self) -> impl Iterator<Item = Region> {
        let stack_start = INITIAL_STACK_POINTER.saturating_sub(self.settings.stack_limit()) & !(Memory::PAGE - 1);
        self.memory.regions().iter().map(move |region| match region.range.contains(&INITIAL_STACK_POINTER) {
            true => region.over(region.range.start.max(stack_start)..region.range.end),
            false => region.clone(),
        })
    }

    pub(super) fn listing_at(&self, path: &Path) -> Option<Listing> {
        match self.within_own_proc(path).or(path.strip_prefix("/dev").ok())?.to_str()? {
            "" if path.starts_with("/proc") => Some(Listing::Process),
            "fd" => Some(Listing::Descriptors),
            "task" => Some(Listing::Threads),
            _ => None,
        }
    }

    /// The path of an `…at` call, made absolute if it starts from a listing, where the host would find its own files.
    pub(super) fn get_path_from(&self, directory: u64, address: u64) -> Outcome<CString> {
        let path = self.get_path(address)?;
        let folder = match self.descriptors.get(directory).map(|folder| folder.kind) {
            Ok(Kind::Listing(Listing::Process)) => "/proc/self",
            Ok(Kind::Listing(Listing::Descriptors)) => "/proc/self/fd",
            Ok(Kind::Listing(Listing::Threads)) => "/proc/self/task",
            _ => return Ok(path),
        };
        let is_the_folder = matches!(path.as_bytes(), [] | [b'.']);
        Ok(if is_the_folder { path } else { c_string(Path::new(folder).join(as_path(&path))) })
    }

    /// A listing keeps its place as the offset of the host's folder: `.` and `..`, then each number plus two.
    pub(super) fn getdents64(&mut self, args @ [number, result, room, ..]: Args) -> Outcome {
        /// A `struct linux_dirent64` with a name of up to 12 bytes.
        const ENTRY_BYTES: usize = 32;
        let folder = self.descriptors.get(number)?;
        let Kind::Listing(listing) = folder.kind else { return self.getdents64_on_host(args) };
        let (mut numbers, kind): (Vec<i32>, _) = match listing {
            Listing::Process => return self.getdents64_on_host(args),
            Listing::Descriptors => (self.descriptors.numbered().map(|(number, _)| number).collect(), libc::DT_LNK),
            Listing::Threads => (self.threads.all.iter().map(|thread| thread.tid).collect(), libc::DT_DIR),
        };
        numbers.sort_unstable();
        let folder = folder.raw();
        // SAFETY: `lseek` takes plain integers.
        let seek = |offset, origin| host(unsafe { libc::lseek(folder, offset, origin) });
        let (mut next, mut entries) = (seek(0, libc::SEEK_CUR)? as i64, Vec::new());
        let mut names = vec![(0, libc::DT_DIR, ".".to_owned()), (1, libc::DT_DIR, "..".to_owned())];
        names.extend(numbers.into_iter().map(|number| (i64::from(number) + 2, kind, number.to_string())));
        names.retain(|&(place, ..)| place >= next);
        require(names.is_empty() || room as u32 as usize >= ENTRY_BYTES, EINVAL)?;
        for (place, kind, name) in names.into_iter().take(room as u32 as usize / ENTRY_BYTES) {
            next = place + 1;
            // That serves as the inode too.
            entries.extend([next.to_le_bytes(); 2].as_flattened());
            entries.extend([ENTRY_BYTES as u8, 0, kind].into_iter().chain(name.bytes()));
            entries.resize(entries.len().next_multiple_of(ENTRY_BYTES), 0);
        }
        self.memory.put_array(result, &entries)?;
        seek(next, libc::SEEK_SET).and(Ok(entries.len() as u64))
    }
}

/// Device and inode numbers are left at zero, so that the text repeats.
///
/// glibc reads every line to find the stack, as each Rust program asks it to. With `pads_paths`, the line of a file
/// outside the system's folders has a fixed length, so that moving the program changes no count.
fn maps_line(Region { range, protection, shared, backing }: &Region, pads_paths: bool) -> Vec<u8> {
    let letter = |access, letter| if protection.allows(access) { letter } else { '-' };
    let (read, write, execute) =
        (letter(Protection::READ, 'r'), letter(Protection::WRITE, 'w'), letter(Protection::EXECUTE, 'x'));
    let sharing = if *shared { 's' } else { 'p' };
    let (name, offset, is_padded) = match backing {
        Backing::Anonymous(name) => (name.as_bytes(), 0, false),
        Backing::File { path, offset, .. } => {
            let is_the_systems = ["/usr", "/lib", "/lib64"].iter().any(|folder| path.starts_with(folder));
            (path.as_os_str().as_encoded_bytes(), *offset, pads_paths && !is_the_systems)
        }
    };
    let columns =
        format!("{:08x}-{:08x} {read}{write}{execute}{sharing} {offset:08x} 00:00 0 ", range.start, range.end);
    let padding = if is_padded { PADDED_PATH_BYTES.saturating_sub(name.len()) } else { 0 };
    let width = if name.is_empty() { 0 } else { NAME_COLUMN + padding };
    [format!("{columns:width$}").as_bytes(), name, b"\n"].concat()
}
