//! `fork` and `wait`. A guest's child is a fork of the host process, and has the host's pid for it.

use std::fs::File;
use std::io::{PipeWriter, Read, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::Zeroable;
use libc::{CLONE_VFORK, CLONE_VM, WNOHANG};

use super::Process;
use super::call::{Args, Outcome, Stop, Wait, fail, host};
use super::child_exits::ChildExits;
use super::descriptors::{Kind, inheritable_host_descriptors, owned};
use super::signals::{Pending, SignalInfo};
use super::threads::{CloneRequest, Thread};
use crate::{Event, host_signals};

/// The first process's pid in every run. It is above Linux's limit, so it can never name a real process.
pub(super) const FIRST_PID: i32 = 4_200_000;
/// How much of the caller's stack a `vfork` child shares. `posix_spawn` reports its errors there.
const SHARED_STACK_BYTES: u64 = 64 << 10;

const NEW_NAMESPACES: i32 = libc::CLONE_NEWNS
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET;

pub(super) struct Family {
    /// This process, as guests know it.
    pub pid: i32,
    /// The host's pid for [`FIRST_PID`].
    first_on_host: i32,
    /// The process that started whyslow.
    pub caller: i32,
    /// From the first `fork` on: how many threads all descendants of the first process have started.
    descendants_threads: Option<&'static AtomicU32>,
    /// A parent suspended in `vfork`, and the part of its stack to send back.
    vfork_parent: Option<(PipeWriter, Range<u64>)>,
}

impl Family {
    pub fn founded() -> Self {
        let (first_on_host, caller) = (std::process::id() as i32, std::os::unix::process::parent_id() as i32);
        Self { pid: FIRST_PID, first_on_host, caller, descendants_threads: None, vfork_parent: None }
    }

    /// A negative number names a process group.
    pub fn host_pid(&self, guest: i32) -> i32 {
        if guest.unsigned_abs() == FIRST_PID as u32 { self.first_on_host * guest.signum() } else { guest }
    }

    pub fn guest_pid(&self, host: i32) -> i32 {
        if host == self.first_on_host { FIRST_PID } else { host }
    }

    /// A mutex in shared memory holds its owner's number, so no two processes may give out the same.
    pub fn new_tid(&self, started_here: u32) -> i32 {
        /// Both ranges together fit in the id of a thread's clock.
        const RANGE: u32 = 1 << 26;
        let number = match self.descendants_threads.filter(|_| self.pid != FIRST_PID) {
            Some(started) => RANGE + started.fetch_add(1, Ordering::Relaxed) % RANGE,
            None => started_here % RANGE,
        };
        FIRST_PID + number as i32
    }

    pub fn parent(&self) -> i32 {
        self.guest_pid(std::os::unix::process::parent_id() as i32)
    }

    /// Whether a guest parent or a child may be running beside this process.
    pub fn has_other_members(&self) -> bool {
        let has_children = || wait_on_host(libc::P_ALL, 0, libc::WEXITED | libc::WNOWAIT).is_ok();
        self.pid != FIRST_PID || (self.descendants_threads.is_some() && has_children())
    }
}

/// A zero that this process will share with its children.
fn shared_counter() -> Outcome<&'static AtomicU32> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the new mapping aliases nothing, is aligned, and is never removed.
    unsafe {
        let page = libc::mmap(std::ptr::null_mut(), size_of::<AtomicU32>(), access, flags, -1, 0);
        host(page as isize).map(|_| AtomicU32::from_ptr(page.cast()))
    }
}

/// Never blocks: the pid in the result is 0 if no child has changed state.
fn wait_on_host(kind: libc::idtype_t, id: i32, options: i32) -> Outcome<SignalInfo> {
    let mut info = SignalInfo::zeroed();
    // SAFETY: `info` is a whole `siginfo_t`.
    host(unsafe { libc::waitid(kind, id as libc::id_t, (&raw mut info).cast(), options | WNOHANG) })?;
    Ok(info.without_host_times())
}

/// Points the descriptors that the host process inherited, except stderr, at /dev/null. The guest has its own copies,
/// and a reader must see the end of a pipe once the guest has closed those.
fn release_inherited_descriptors() {
    let Ok(null) = File::options().read(true).write(true).open("/dev/null") else { return };
    for number in inheritable_host_descriptors().into_iter().filter(|&number| number != libc::STDERR_FILENO) {
        // SAFETY: the descriptor stays open, and a forked child has no further use for what it was.
        unsafe { libc::dup2(null.as_raw_fd(), number) };
    }
}

impl Process {
    pub(super) fn fork(&mut self, request: CloneRequest) -> Outcome {
        self.require_own_host("fork")?;
        if request.has(CLONE_VM) && !request.has(CLONE_VFORK) {
            self.warn_once("clone with CLONE_VM but not CLONE_THREAD failed with EINVAL; use threads or fork".into());
            return fail(libc::EINVAL);
        }
        if request.flags as i32 & NEW_NAMESPACES != 0 {
            self.warn_once(
                "clone failed with EPERM, since namespaces are not supported; turn the program's sandbox off".into(),
            );
            return fail(libc::EPERM);
        }
        let stack_pointer = self.threads.current().cpu.stack_pointer();
        let stack = self.memory.regions().at(stack_pointer).filter(|_| request.has(CLONE_VM));
        let shared_stack =
            stack_pointer..stack.map_or(stack_pointer, |it| it.range.end.min(stack_pointer + SHARED_STACK_BYTES));
        let channel = request.has(CLONE_VFORK).then(std::io::pipe).transpose()?;
        self.family.descendants_threads = Some(self.family.descendants_threads.map_or_else(shared_counter, Ok)?);
        let child_random = self.random.fork();
        self.descriptors.mark_all_shared();
        let pid = host_signals::fork()?;
        if pid == 0 {
            self.random = child_random;
            self.family.vfork_parent = channel.map(|(_, writer)| (writer, shared_stack));
            self.become_child(request);
            return Err(Stop::NoReturn);
        }
        self.note_new_child();
        self.events.push(Event::ForkedParent);
        if let Some((mut reader, writer)) = channel {
            drop(writer);
            let mut stack = Vec::new();
            reader.read_to_end(&mut stack)?;
            self.memory.write(shared_stack.start, &stack);
        }
        if request.has(libc::CLONE_PIDFD) {
            let descriptor = self.pidfd_open([pid as u64, 0, 0, 0, 0, 0])?;
            self.memory.write(request.parent_tid, &(descriptor as i32).to_le_bytes());
        } else if request.has(libc::CLONE_PARENT_SETTID) {
            self.memory.write(request.parent_tid, &pid.to_le_bytes());
        }
        Ok(pid as u64)
    }

    fn become_child(&mut self, request: CloneRequest) {
        release_inherited_descriptors();
        self.family.pid = std::process::id() as i32;
        self.signals.pending = Pending::default();
        self.descriptors.renew_signal_counters();
        self.timers.leave_to_parent();
        self.child_exits = ChildExits::default();
        self.clock.cpu = 0;
        self.turn.end();
        let caller = Thread { pending: Pending::default(), cpu_time: 0, ..self.take_only_thread() };
        let child = self.prepare_child(caller, self.family.pid, request);
        self.threads.all.push(child);
        self.events.push(Event::ForkedChild);
    }

    /// On `exec` or exit.
    pub(super) fn release_vfork_parent(&mut self) {
        if let Some((mut parent, stack)) = self.family.vfork_parent.take()
            && let Ok(bytes) = self.memory.get_array(stack.start, (stack.end - stack.start) as usize)
        {
            // This fails only if the parent has died.
            let _ = parent.write_all(&bytes);
        }
    }

    fn wait_for_child(&mut self, kind: libc::idtype_t, id: i32, options: i32, usage: u64) -> Outcome<SignalInfo> {
        if options & WNOHANG != 0 && self.withholds_exit() {
            return wait_on_host(kind, self.family.host_pid(id), options | libc::WNOWAIT).and(Ok(SignalInfo::zeroed()));
        }
        let info = wait_on_host(kind, self.family.host_pid(id), options)?;
        if info.pid == 0 && options & WNOHANG == 0 {
            return Err(Stop::Wait(Wait::polling()));
        }
        self.note_wait(&info, matches!(kind, libc::P_ALL | libc::P_PGID), options);
        if usage != 0 {
            self.put_usage(usage, 0)?;
        }
        Ok(info)
    }

    pub(super) fn wait4(&mut self, [pid, result, options, usage, ..]: Args) -> Outcome {
        let (kind, id) = match pid as i32 {
            -1 => (libc::P_ALL, 0),
            group @ ..=0 => (libc::P_PGID, group.wrapping_neg()),
            pid => (libc::P_PID, pid),
        };
        let info = self.wait_for_child(kind, id, options as i32 | libc::WEXITED, usage)?;
        let status = match (info.code, info.value as i32) {
            _ if info.pid == 0 => return Ok(0),
            (libc::CLD_EXITED, code) => code << 8,
            (libc::CLD_KILLED, signal) => signal,
            (libc::CLD_DUMPED, signal) => signal | 0x80,
            (libc::CLD_CONTINUED, _) => 0xffff,
            (_, stop_signal) => stop_signal << 8 | 0x7f,
        };
        self.memory.put_optional(result, status).and(Ok(info.pid as u64))
    }

    pub(super) fn waitid(&mut self, [kind, id, result, options, usage, _]: Args) -> Outcome {
        let id = if kind as u32 == libc::P_PIDFD { self.descriptors.raw(id)? } else { id as i32 };
        let info = self.wait_for_child(kind as u32, id, options as i32, usage)?;
        self.memory.put_optional(result, info).and(Ok(0))
    }

    pub(super) fn pidfd_open(&mut self, [pid, flags, ..]: Args) -> Outcome {
        // SAFETY: the call takes plain integers and returns a new descriptor.
        let process =
            unsafe { owned(libc::syscall(libc::SYS_pidfd_open, self.family.host_pid(pid as i32), flags) as i32) }?;
        self.child_exits.stop_withholding();
        self.install(process, Kind::Device, libc::O_CLOEXEC as u64)
    }

    pub(super) fn getpid(&mut self, _: Args) -> Outcome {
        Ok(self.family.pid as u64)
    }

    pub(super) fn getppid(&mut self, _: Args) -> Outcome {
        Ok(self.family.parent() as u64)
    }

    pub(super) fn getpgid(&mut self, args: Args) -> Outcome {
        let group = self.getpgid_on_host(args);
        self.as_guest_pid(group)
    }

    pub(super) fn getsid(&mut self, args: Args) -> Outcome {
        let session = self.getsid_on_host(args);
        self.as_guest_pid(session)
    }

    pub(super) fn setsid(&mut self, args: Args) -> Outcome {
        let session = self.setsid_on_host(args);
        self.as_guest_pid(session)
    }

    fn as_guest_pid(&self, on_host: Outcome) -> Outcome {
        Ok(self.family.guest_pid(on_host? as i32) as u64)
    }
}
