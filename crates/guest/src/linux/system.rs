//! What the guest may ask about its computer. The answers are the same on every host: one CPU and 16 GiB.

use libc::{EINVAL, EPERM, RLIM_INFINITY};

use super::Process;
use super::call::{Args, Outcome, Stop, fail, host, require};
use super::loader::DEFAULT_STACK;
use super::scheduler::TURN_SHARED;
use super::time::{SECOND, split_time};

pub(super) const MEMORY_BYTES: u64 = 16 << 30;
const LIMITS: usize = 16;
const STACK: usize = libc::RLIMIT_STACK as usize;
const DESCRIPTORS: usize = libc::RLIMIT_NOFILE as usize;

/// Process settings that are kept apart from the host's, so that they cannot hinder the profiler.
pub(super) struct Settings {
    /// Soft and hard resource limits. Only those on the stack and on descriptors have an effect.
    limits: [[u64; 2]; LIMITS],
    /// The host's, if the guest has changed it.
    original_umask: Option<libc::mode_t>,
    niceness: i32,
}

impl Default for Settings {
    fn default() -> Self {
        let mut limits = [[RLIM_INFINITY; 2]; LIMITS];
        limits[STACK][0] = DEFAULT_STACK;
        limits[DESCRIPTORS] = [1024, 1 << 20];
        limits[libc::RLIMIT_CORE as usize][0] = 0;
        Self { limits, original_umask: None, niceness: 0 }
    }
}

impl Settings {
    pub fn most_descriptors(&self) -> u64 {
        self.limits[DESCRIPTORS][0]
    }

    pub fn stack_limit(&self) -> u64 {
        self.limits[STACK][0]
    }

    /// A larger `ulimit -s` gives more stack, but the guest is not told: that would move its threads' stacks.
    pub fn stack_size(&self) -> u64 {
        self.stack_limit().max(host_limit(libc::RLIMIT_STACK as _).rlim_cur)
    }

    pub fn restore_host(&mut self) {
        if let Some(mask) = self.original_umask.take() {
            // SAFETY: `umask` takes a plain integer.
            unsafe { libc::umask(mask) };
        }
    }
}

fn host_limit(resource: u32) -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a live `rlimit`.
    unsafe { libc::getrlimit(resource as _, &mut limit) };
    limit
}

/// Lets the host process hold as many descriptors as it may: it needs the guest's as well as its own.
pub(super) fn raise_host_descriptor_limit() {
    let most = host_limit(libc::RLIMIT_NOFILE as _).rlim_max;
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: most, rlim_max: most }) };
}

impl Process {
    pub(super) fn getrlimit(&mut self, [resource, result, ..]: Args) -> Outcome {
        self.prlimit64([0, resource, 0, result, 0, 0])
    }

    pub(super) fn setrlimit(&mut self, [resource, new, ..]: Args) -> Outcome {
        self.prlimit64([0, resource, new, 0, 0, 0])
    }

    pub(super) fn prlimit64(&mut self, [pid, resource, new, old, ..]: Args) -> Outcome {
        require(pid as i32 == 0 || pid as i32 == self.family.pid, EPERM)?;
        let resource = resource as u32 as usize;
        let previous = *self.settings.limits.get(resource).ok_or(Stop::Fail(EINVAL))?;
        if let Some([soft, hard]) = self.memory.get_optional::<[u64; 2]>(new)? {
            require(soft <= hard, EINVAL)?;
            require(hard <= previous[1], EPERM)?;
            self.settings.limits[resource] = [soft, hard];
            if resource == STACK {
                self.grow_stack(soft)?;
            }
        }
        self.memory.put_optional(old, previous).and(Ok(0))
    }

    pub(super) fn umask(&mut self, [mask, ..]: Args) -> Outcome {
        // SAFETY: `umask` takes a plain integer.
        let previous = unsafe { libc::umask(mask as libc::mode_t) };
        self.settings.original_umask.get_or_insert(previous);
        Ok(previous.into())
    }

    pub(super) fn uname(&mut self, [result, ..]: Args) -> Outcome {
        let fields = ["Linux", "localhost", "6.6.0", "#1 SMP", self.machine_name(), "(none)"].map(|text| {
            let mut field = [0u8; 65];
            field[..text.len()].copy_from_slice(text.as_bytes());
            field
        });
        self.memory.put(result, fields).and(Ok(0))
    }

    pub(super) fn sysinfo(&mut self, [result, ..]: Args) -> Outcome {
        let mut info = [0u64; 14];
        // The uptime, total and free memory, number of processes and unit of memory.
        (info[0], info[4], info[5], info[10], info[13]) =
            (self.clock.monotonic / SECOND, MEMORY_BYTES, MEMORY_BYTES, 1, 1);
        self.memory.put(result, info).and(Ok(0))
    }

    pub(super) fn sched_getaffinity(&mut self, [_, size, result, ..]: Args) -> Outcome {
        require(size as u32 >= 8, EINVAL)?;
        self.memory.put(result, u64::MAX >> (64 - self.core_count())).and(Ok(8))
    }

    pub(super) fn sched_getparam(&mut self, [_, result, ..]: Args) -> Outcome {
        self.memory.put(result, 0i32).and(Ok(0))
    }

    pub(super) fn sched_rr_get_interval(&mut self, [_, result, ..]: Args) -> Outcome {
        self.memory.put(result, split_time(TURN_SHARED, 1)).and(Ok(0))
    }

    /// For the first two arguments of `getpriority` and `setpriority`.
    fn is_another_process(&self, [which, who, ..]: Args) -> bool {
        let is_own = [0, self.family.pid].contains(&(who as i32)) || self.threads.position_of_tid(who as i32).is_some();
        which as u32 == libc::PRIO_PROCESS && !is_own
    }

    /// The kernel returns 20 minus the nice value.
    pub(super) fn getpriority(&mut self, args: Args) -> Outcome {
        if self.is_another_process(args) {
            return self.getpriority_on_host(args);
        }
        Ok((20 - self.settings.niceness) as u64)
    }

    pub(super) fn setpriority(&mut self, args @ [_, _, niceness, ..]: Args) -> Outcome {
        if self.is_another_process(args) {
            return self.setpriority_on_host(args);
        }
        self.settings.niceness = (niceness as i32).clamp(-20, 19);
        Ok(0)
    }

    /// Only asking is supported. Addresses are never random.
    pub(super) fn personality(&mut self, _: Args) -> Outcome {
        Ok(libc::ADDR_NO_RANDOMIZE as u64)
    }

    pub(super) fn getcpu(&mut self, [cpu, node, ..]: Args) -> Outcome {
        self.memory.put_optional(cpu, self.cores.as_ref().map_or(0, |cores| cores.selected() as u32))?;
        self.memory.put_optional(node, 0u32).and(Ok(0))
    }

    /// Threads never overlap, so every barrier holds already. Asking what is supported gives the five basic commands.
    pub(super) fn membarrier(&mut self, [command, ..]: Args) -> Outcome {
        Ok(if command as i32 == 0 { 0x1f } else { 0 })
    }

    pub(super) fn getgroups(&mut self, [count, result, ..]: Args) -> Outcome {
        let groups = self.memory.for_kernel(result, 4 * u64::from(count as u32))?;
        // SAFETY: `groups` is guest memory with room for `count` of them.
        host(unsafe { libc::getgroups(count as i32, groups.cast()) })
    }

    /// The tracer would see whyslow's registers and code, not the program's.
    pub(super) fn ptrace(&mut self, _: Args) -> Outcome {
        self.warn_once(format!(
            "{} uses ptrace, which whyslow does not support: the call failed with EPERM, so this is not the profile of \
             a normal run; profile the traced program directly",
            self.image.path.display()
        ));
        fail(EPERM)
    }

    pub(super) fn prctl(&mut self, args @ [option, argument, ..]: Args) -> Outcome {
        match option as i32 {
            libc::PR_SET_NAME => {
                let tid = self.threads.current().tid;
                self.rename_thread(tid, argument, u64::MAX)
            }
            libc::PR_GET_NAME => self.memory.put(argument, self.threads.current().name).and(Ok(0)),
            libc::PR_SET_PDEATHSIG
            | libc::PR_SET_CHILD_SUBREAPER
            | libc::PR_SET_NO_NEW_PRIVS
            | libc::PR_GET_NO_NEW_PRIVS
            | libc::PR_SET_KEEPCAPS
            | libc::PR_GET_KEEPCAPS
            | libc::PR_GET_SECUREBITS
            | libc::PR_CAPBSET_READ
            | libc::PR_CAP_AMBIENT => self.prctl_with_values(args),
            libc::PR_GET_PDEATHSIG | libc::PR_GET_CHILD_SUBREAPER => self.prctl_with_structure(args),
            libc::PR_GET_DUMPABLE => Ok(1),
            libc::PR_SET_DUMPABLE | libc::PR_SET_THP_DISABLE | libc::PR_SET_TIMERSLACK => Ok(0),
            _ => fail(EINVAL),
        }
    }
}
