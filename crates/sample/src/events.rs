//! Opens the sampling events, and settles for less where the machine or the user's rights give no more.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};
use whyslow_formats::native::Snapshot;

use crate::ring::Ring;
use crate::{Error, procfs};

/// What to sample.
#[derive(Clone, Debug)]
pub enum Target {
    /// The programs that the calling thread starts from now on, with their threads and children.
    Children,
    /// These processes, with the threads and descendants that they have and will have.
    Processes(Vec<u32>),
    /// The cgroups with these folders, of which none is inside another, and those below them.
    Cgroups(Vec<PathBuf>),
    /// Everything but idle time.
    Machine,
}

/// How much to sample.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    /// Samples in each second that a CPU runs the target.
    pub frequency: u32,
    /// Of each stack, to be copied for unwinding. With 0, only frame pointers are followed.
    pub stack_bytes: u32,
}

/// What is asked of the kernel.
#[derive(Clone, Copy)]
pub struct Plan {
    pub rate: Rate,
    /// Otherwise the CPU clock.
    pub in_cycles: bool,
    pub in_kernel: bool,
    /// Mappings come with their file's inode, as they do from Linux 3.16.
    has_inodes: bool,
}

impl Plan {
    /// The best that the kernel takes for this task and CPU.
    fn settle(mut self, target: &Target, task: i32, cpus: &[i32]) -> io::Result<Self> {
        loop {
            // A hybrid processor may count cycles on only some of its cores.
            let tried = if self.in_cycles { cpus } else { &cpus[..cpus.len().min(1)] };
            let Err(cause) = tried.iter().try_for_each(|&cpu| open(self.attr(target), task, cpu, 0).map(drop)) else {
                return Ok(self);
            };
            match cause.raw_os_error() {
                Some(libc::EACCES | libc::EPERM) if self.in_kernel => self.in_kernel = false,
                _ if self.in_cycles => self.in_cycles = false,
                Some(libc::EINVAL | libc::E2BIG) if self.has_inodes => self.has_inodes = false,
                Some(libc::EINVAL | libc::E2BIG | libc::EOPNOTSUPP) if self.rate.stack_bytes > 0 => {
                    self.rate.stack_bytes = 0;
                }
                _ => return Err(cause),
            }
        }
    }

    fn attr(&self, target: &Target) -> perf_event_attr {
        let mut attr = clock();
        if self.in_cycles {
            (attr.type_, attr.config) = (perf::PERF_TYPE_HARDWARE, perf::PERF_COUNT_HW_CPU_CYCLES.into());
            // The Top-Down groups take turns, and this must not.
            attr.set_pinned(1);
        } else {
            attr.set_exclude_idle(1);
        }
        attr.set_freq(1);
        attr.__bindgen_anon_1.sample_freq = self.rate.frequency.into();
        attr.read_format = perf::PERF_FORMAT_TOTAL_TIME_RUNNING.into();
        let fields = perf::PERF_SAMPLE_IP | perf::PERF_SAMPLE_TID | perf::PERF_SAMPLE_TIME | perf::PERF_SAMPLE_PERIOD;
        attr.sample_type = (fields | perf::PERF_SAMPLE_CALLCHAIN).into();
        if self.rate.stack_bytes > 0 {
            attr.sample_type |= u64::from(perf::PERF_SAMPLE_REGS_USER | perf::PERF_SAMPLE_STACK_USER);
            (attr.sample_regs_user, attr.sample_stack_user) = (Snapshot::REGISTERS, self.rate.stack_bytes);
        }
        attr.set_exclude_kernel((!self.in_kernel).into());
        attr.set_exclude_callchain_kernel((!self.in_kernel).into());
        attr.set_inherit(matches!(target, Target::Children | Target::Processes(_)).into());
        attr.set_enable_on_exec(matches!(target, Target::Children).into());
        attr.set_mmap(1);
        attr.set_mmap2(self.has_inodes.into());
        attr.set_comm(1);
        attr.set_task(1);
        attr.set_sample_id_all(1);
        attr
    }
}

/// A stopped CPU clock, which any user may open.
fn clock() -> perf_event_attr {
    let (type_, config) = (perf::PERF_TYPE_SOFTWARE, perf::PERF_COUNT_SW_CPU_CLOCK.into());
    let mut attr = perf_event_attr { type_, config, size: size_of::<perf_event_attr>() as u32, ..Default::default() };
    attr.set_disabled(1);
    attr.set_exclude_kernel(1);
    attr
}

fn open(mut attr: perf_event_attr, task: i32, cpu: i32, flags: u32) -> io::Result<File> {
    // SAFETY: `attr` is as large as it says.
    let descriptor = unsafe { perf_event_open(&mut attr, task, cpu, -1, flags.into()) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new. Kernels before 3.14 refuse the flag that would close it on exec.
    unsafe {
        libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        Ok(File::from_raw_fd(descriptor))
    }
}

/// They belong to events of this process, which outlasts every thread that is sampled.
fn rings(cpus: &[i32], bytes: usize) -> io::Result<Vec<(File, Ring)>> {
    let mut attr = clock();
    attr.set_watermark(1);
    attr.__bindgen_anon_2.wakeup_watermark = (bytes / 4) as u32;
    let ring = |&cpu: &i32| {
        let owner = open(attr, std::process::id() as i32, cpu, 0)?;
        Ring::map(&owner, bytes).map(|ring| (owner, ring))
    };
    cpus.iter().map(ring).collect()
}

/// The largest that the user may lock, up to what holds the samples of a quarter of a second.
fn largest_rings(cpus: &[i32], rate: Rate) -> io::Result<Vec<(File, Ring)>> {
    const SMALLEST: usize = 128 << 10;
    const ALL_TOGETHER: usize = 256 << 20;
    let wanted = (rate.stack_bytes as usize + 1024) * rate.frequency as usize / 4;
    let mut bytes = wanted.min(ALL_TOGETHER / cpus.len().max(8)).max(2 * SMALLEST).next_power_of_two();
    loop {
        match rings(cpus, bytes) {
            Err(_) if bytes > SMALLEST => bytes /= 2,
            outcome => return outcome,
        }
    }
}

/// What the kernel would let this user sample of `target`, in words. Nothing is sampled.
pub fn describe_sampling(target: &Target) -> Result<String, Error> {
    let Plan { in_cycles, in_kernel, .. } = Events::open(target, Rate { frequency: 1, stack_bytes: 0 }, true)?.0.plan;
    let event = if in_cycles { "cycles" } else { "the CPU clock" };
    let kernel = if in_kernel { "included" } else { "left out; that takes root, or kernel.perf_event_paranoid at 1" };
    Ok(format!("by {event}, with the kernel {kernel}"))
}

/// An event for each CPU and each thread or cgroup.
pub struct Events {
    files: Vec<File>,
    /// Each one's folder, and the inode that this had. Their events are in the same order.
    cgroups: Vec<(PathBuf, u64)>,
    /// Each CPU, and the owner of its ring.
    outputs: Vec<(i32, File)>,
    is_running: bool,
    pub plan: Plan,
    pub warnings: Vec<String>,
}

impl Events {
    /// They are stopped, though those of [`Target::Children`] start by themselves.
    pub fn open(target: &Target, asked: Rate, in_cycles: bool) -> Result<(Self, Vec<(File, Ring)>), Error> {
        const LONGEST_COPY: u32 = u16::MAX as u32;
        let cpus = procfs::online_cpus();
        let highest = procfs::sysctl("perf_event_max_sample_rate").map_or(u32::MAX, |rate| rate as u32);
        let stack_bytes = if cfg!(target_arch = "x86_64") { asked.stack_bytes.min(LONGEST_COPY) & !7 } else { 0 };
        let rate = Rate { frequency: asked.frequency.min(highest), stack_bytes };
        let task = if matches!(target, Target::Machine | Target::Cgroups(_)) { -1 } else { 0 };
        let best = Plan { rate, in_cycles, in_kernel: true, has_inodes: true };
        let plan = best.settle(target, task, &cpus).map_err(|cause| Error::refused(cause, target))?;
        let rings = largest_rings(&cpus, plan.rate).map_err(Error::Memory)?;
        let outputs = cpus.iter().zip(&rings).map(|(&cpu, (owner, _))| Ok((cpu, owner.try_clone()?)));
        let outputs = outputs.collect::<io::Result<_>>().map_err(|cause| Error::refused(cause, target))?;
        let (files, cgroups, warnings) = Default::default();
        let mut events = Self { files, cgroups, outputs, is_running: false, plan, warnings };
        events.warnings.extend((asked.frequency > highest).then(|| {
            format!("sampling at {highest} Hz, which is all that the sysctl kernel.perf_event_max_sample_rate allows")
        }));
        events.warnings.extend((plan.rate.stack_bytes < stack_bytes).then(|| {
            "this kernel cannot copy stacks, so callers are found only in code with frame pointers".to_owned()
        }));
        match target {
            Target::Children | Target::Machine => {
                events.files = events.on_each_cpu(target, task, 0).map_err(|cause| Error::refused(cause, target))?;
            }
            Target::Processes(roots) => events.attach(target, roots)?,
            Target::Cgroups(paths) => {
                for path in paths {
                    let (inode, files) =
                        events.of_cgroup(path).map_err(|cause| Error::NoCgroup { path: path.clone(), cause })?;
                    events.cgroups.push((path.clone(), inode));
                    events.files.extend(files);
                }
            }
        }
        Ok((events, rings))
    }

    fn on_each_cpu(&self, target: &Target, task: i32, flags: u32) -> io::Result<Vec<File>> {
        let on_cpu = |(cpu, ring): &(i32, File)| {
            let event = open(self.plan.attr(target), task, *cpu, flags)?;
            // SAFETY: both are descriptors of events.
            if unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), ring.as_raw_fd()) } < 0 {
                return Err(io::Error::last_os_error());
            }
            Ok(event)
        };
        self.outputs.iter().map(on_cpu).collect()
    }

    /// With its folder's inode.
    fn of_cgroup(&self, path: &Path) -> io::Result<(u64, Vec<File>)> {
        let (folder, target) = (File::open(path)?, Target::Cgroups(Vec::new()));
        Ok((folder.metadata()?.ino(), self.on_each_cpu(&target, folder.as_raw_fd(), perf::PERF_FLAG_PID_CGROUP)?))
    }

    /// Events stay with a cgroup that is removed, and see nothing of the next of its name. Tells whether any was new.
    pub fn renew_cgroups(&mut self) -> bool {
        let (cpus, mut is_any_new) = (self.outputs.len(), false);
        for index in 0..self.cgroups.len() {
            let (path, former) = &self.cgroups[index];
            if fs::metadata(path).is_ok_and(|folder| folder.ino() != *former)
                && let Ok((inode, files)) = self.of_cgroup(path)
            {
                self.files.splice(index * cpus..(index + 1) * cpus, files);
                (self.cgroups[index].1, is_any_new) = (inode, true);
            }
        }
        if is_any_new {
            self.set_running(self.is_running);
        }
        is_any_new
    }

    /// A thread that starts meanwhile may or may not have inherited events, and the only cure is to begin again.
    fn attach(&mut self, target: &Target, roots: &[u32]) -> Result<(), Error> {
        const ATTEMPTS: usize = 5;
        let list = || -> BTreeSet<_> {
            let threads = |process| procfs::threads(process).map(move |thread| (process, thread));
            procfs::families(roots).into_iter().flat_map(threads).collect()
        };
        let mut threads = list();
        for _ in 0..ATTEMPTS {
            self.files.clear();
            for &(process, thread) in &threads {
                let Err(cause) = self.on_each_cpu(target, thread as i32, 0).map(|files| self.files.extend(files))
                else {
                    continue;
                };
                match cause.raw_os_error() {
                    Some(libc::ESRCH) => {}
                    Some(libc::EACCES) if !roots.contains(&process) => {}
                    _ => return Err(Error::refused(cause, target)),
                }
            }
            let attached = std::mem::replace(&mut threads, list());
            if threads.is_subset(&attached) {
                return Ok(());
            }
        }
        self.warnings.push("threads kept starting while whyslow attached, and some of those may be missing".to_owned());
        Ok(())
    }

    pub fn set_running(&mut self, is_running: bool) {
        self.is_running = is_running;
        let request = if is_running { ioctls::ENABLE } else { ioctls::DISABLE };
        for event in &self.files {
            // SAFETY: it is the descriptor of an event.
            unsafe { request(event.as_raw_fd(), 0) };
        }
    }

    /// For how long the sampled threads have been on a CPU.
    pub fn nanoseconds(&self) -> u64 {
        let running = |mut event: &File| {
            let mut count_and_time = [[0; 8]; 2];
            event.read_exact(count_and_time.as_flattened_mut()).ok().map(|()| u64::from_ne_bytes(count_and_time[1]))
        };
        self.files.iter().filter_map(running).sum()
    }
}

/// Every thread takes a descriptor for each CPU, and every binary two.
pub fn allow_all_descriptors() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid to read and write.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
        }
    }
}
