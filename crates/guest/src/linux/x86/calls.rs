//! The system calls that only x86-64 has. Most are older forms of shared ones.

use libc::{AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, CLONE_VFORK, CLONE_VM, EINVAL, O_CREAT, O_TRUNC, O_WRONLY};

use crate::linux::Process;
use crate::linux::call::{Args, Handler, Outcome, Stop, Wait, fail, host, require};
use crate::linux::paths::Lookup;
use crate::linux::threads::CloneRequest;
use crate::linux::time::{MICROSECOND, SECOND, join_time, split_time};

const HERE: u64 = libc::AT_FDCWD as u64;

pub(in crate::linux) fn handler(number: u64) -> Option<Handler> {
    let handler: Handler = match number {
        2 => |it, [path, flags, mode, ..]| it.openat([HERE, path, flags, mode, 0, 0]),
        4 => |it, [path, result, ..]| it.newfstatat([HERE, path, result, 0, 0, 0]),
        6 => |it, [path, result, ..]| it.newfstatat([HERE, path, result, AT_SYMLINK_NOFOLLOW as u64, 0, 0]),
        7 => Process::poll,
        21 => |it, [path, mode, ..]| it.faccessat([HERE, path, mode, 0, 0, 0]),
        22 => |it, [result, ..]| it.pipe2([result, 0, 0, 0, 0, 0]),
        23 => Process::select,
        33 => Process::dup2,
        // pause
        34 => |_, _| Err(Stop::Wait(Wait::default())),
        37 => Process::alarm,
        56 => Process::x86_clone,
        57 => |it, _| it.x86_clone([libc::SIGCHLD as u64, 0, 0, 0, 0, 0]),
        58 => |it, _| it.x86_clone([(CLONE_VM | CLONE_VFORK | libc::SIGCHLD) as u64, 0, 0, 0, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        78 => Process::getdents,
        82 => |it, [old, new, ..]| it.renameat2([HERE, old, HERE, new, 0, 0]),
        83 => |it, [path, mode, ..]| it.mkdirat([HERE, path, mode, 0, 0, 0]),
        84 => |it, [path, ..]| it.unlinkat([HERE, path, AT_REMOVEDIR as u64, 0, 0, 0]),
        85 => |it, [path, mode, ..]| it.openat([HERE, path, (O_CREAT | O_WRONLY | O_TRUNC) as u64, mode, 0, 0]),
        86 => |it, [old, new, ..]| it.linkat([HERE, old, HERE, new, 0, 0]),
        87 => |it, [path, ..]| it.unlinkat([HERE, path, 0, 0, 0, 0]),
        88 => |it, [target, path, ..]| it.symlinkat([target, HERE, path, 0, 0, 0]),
        89 => |it, [path, result, size, ..]| it.readlinkat([HERE, path, result, size, 0, 0]),
        90 => |it, [path, mode, ..]| it.fchmodat([HERE, path, mode, 0, 0, 0]),
        92 => |it, [path, user, group, ..]| it.fchownat([HERE, path, user, group, 0, 0]),
        94 => |it, [path, user, group, ..]| it.fchownat([HERE, path, user, group, AT_SYMLINK_NOFOLLOW as u64, 0]),
        111 => |it, _| it.getpgid([0; 6]),
        132 => Process::utime,
        133 => |it, [path, mode, device, ..]| it.mknodat([HERE, path, mode, device, 0, 0]),
        158 => Process::arch_prctl,
        201 => Process::time,
        213 => |it, [size, ..]| require(size as i32 > 0, EINVAL).and_then(|()| it.epoll_create1([0; 6])),
        232 => |it, [poller, result, most, timeout, ..]| it.epoll_pwait([poller, result, most, timeout, 0, 0]),
        235 => |it, [path, times, ..]| it.futimesat([HERE, path, times, 0, 0, 0]),
        253 => |it, _| it.inotify_init1([0; 6]),
        261 => Process::futimesat,
        264 => |it, [from, old, to, new, ..]| it.renameat2([from, old, to, new, 0, 0]),
        282 => |it, [descriptor, wanted, size, ..]| it.signalfd4([descriptor, wanted, size, 0, 0, 0]),
        284 => |it, [initial, ..]| it.eventfd2([initial, 0, 0, 0, 0, 0]),
        _ => return None,
    };
    Some(handler)
}

impl Process {
    fn x86_clone(&mut self, [flags, stack, parent_tid, child_tid, tls, _]: Args) -> Outcome {
        self.clone_task(CloneRequest { flags, stack, parent_tid, child_tid, tls })
    }

    fn arch_prctl(&mut self, [option, argument, ..]: Args) -> Outcome {
        const SET_GS: u32 = 0x1001;
        const SET_FS: u32 = 0x1002;
        const GET_FS: u32 = 0x1003;
        const GET_GS: u32 = 0x1004;
        const GET_CPUID: u32 = 0x1011;
        const USER_SPACE_END: u64 = (1 << 47) - 4096;
        let thread = self.threads.current().id;
        let registers = self.threads.registers(thread);
        match option as u32 {
            SET_FS | SET_GS if argument >= USER_SPACE_END => return fail(libc::EPERM),
            SET_FS => registers.fs_base = argument,
            SET_GS => registers.gs_base = argument,
            GET_FS => self.memory.put(argument, registers.fs_base)?,
            GET_GS => self.memory.put(argument, registers.gs_base)?,
            GET_CPUID => return Ok(1),
            _ => return fail(EINVAL),
        }
        Ok(0)
    }

    fn dup2(&mut self, [old, new, ..]: Args) -> Outcome {
        if old as u32 == new as u32 {
            return self.descriptors.get(old).and(Ok(u64::from(new as u32)));
        }
        self.dup3([old, new, 0, 0, 0, 0])
    }

    fn time(&mut self, [result, ..]: Args) -> Outcome {
        let seconds = self.clock.realtime() / SECOND;
        self.memory.put_optional(result, seconds).and(Ok(seconds))
    }

    fn utime(&mut self, [path, times, ..]: Args) -> Outcome {
        let times = self.memory.get_optional::<[u64; 2]>(times)?;
        self.set_file_times(HERE, path, times.map(|times| times.map(|seconds| [seconds, 0])))
    }

    fn futimesat(&mut self, [directory, path, times, ..]: Args) -> Outcome {
        let in_nanoseconds = |time| join_time(time, MICROSECOND).map(|nanos| split_time(nanos, 1));
        let times = match self.memory.get_optional::<[[u64; 2]; 2]>(times)? {
            Some([access, modification]) => Some([in_nanoseconds(access)?, in_nanoseconds(modification)?]),
            None => None,
        };
        self.set_file_times(directory, path, times)
    }

    /// A null `path` means `directory` itself.
    fn set_file_times(&mut self, directory: u64, path: u64, times: Option<[[u64; 2]; 2]>) -> Outcome {
        let path = (path != 0).then(|| self.host_path(&self.get_path(path)?, Lookup::HostOnly)).transpose()?;
        let path = path.as_ref().map_or(std::ptr::null(), |path| path.as_ptr());
        let times = times.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the pointers are null, or to a C string and two `timespec`s.
        host(unsafe { libc::syscall(libc::SYS_utimensat, self.host_directory(directory), path, times, 0) })
    }
}
