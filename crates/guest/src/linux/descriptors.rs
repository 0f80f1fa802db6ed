//! The guest's descriptor table. Each entry owns a host descriptor, so nothing the guest closes is the profiler's.

use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use libc::{EBADF, EINVAL, EMFILE, O_CLOEXEC, pollfd};

use super::Process;
use super::abi::OPEN_FLAGS;
use super::call::{Args, Outcome, Stop, Wait, fail, host, require};
use super::procfs::Listing;
use super::scheduler::poll_host;
use super::signals::SignalSet;
use super::timers::TimerId;

/// How reads and writes have to be done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Never blocks.
    File,
    Pipe,
    Socket,
    /// Anything else that may block: terminals, eventfd, epoll.
    Device,
    /// `/dev/random` or `/dev/urandom`.
    Random,
    Timer(TimerId),
    Signals(SignalSet),
    Listing(Listing),
    /// The `comm` of the thread with this number, open for writing.
    ThreadName(i32),
}

impl Kind {
    pub fn of(file: &OwnedFd) -> Outcome<Self> {
        let stat = super::files::stat_at(file.as_raw_fd(), c"", libc::AT_EMPTY_PATH)?;
        Ok(match stat.st_mode & libc::S_IFMT {
            libc::S_IFREG | libc::S_IFDIR | libc::S_IFBLK | libc::S_IFLNK => Self::File,
            libc::S_IFIFO => Self::Pipe,
            libc::S_IFSOCK => Self::Socket,
            // The memory devices are null, zero, full and the two random ones.
            libc::S_IFCHR if libc::major(stat.st_rdev) == 1 => {
                if matches!(libc::minor(stat.st_rdev), 8 | 9) {
                    Self::Random
                } else {
                    Self::File
                }
            }
            _ => Self::Device,
        })
    }
}

pub(super) struct Descriptor {
    file: OwnedFd,
    pub kind: Kind,
    pub close_on_exec: bool,
    /// No other process can reach it, so what it delivers repeats.
    pub private: bool,
}

impl Descriptor {
    pub fn raw(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    pub fn is_blocking(&self) -> bool {
        status_flags(self.raw()) & libc::O_NONBLOCK == 0
    }

    pub fn wait_for(&self, events: i16) -> Stop {
        let descriptors = vec![pollfd { fd: self.raw(), events, revents: 0 }];
        Stop::Wait(Wait { descriptors, external: !self.private, restartable: true, ..Wait::default() })
    }

    /// Waits if a read (`POLLIN`) or write (`POLLOUT`) would block the host process.
    pub fn await_ready(&self, events: i16) -> Outcome<()> {
        if self.kind == Kind::File || is_ready(self.raw(), events) {
            return Ok(());
        }
        let flags = status_flags(self.raw());
        let wrong_end = if events == libc::POLLIN { libc::O_WRONLY } else { libc::O_RDONLY };
        let fails_at_once = flags & libc::O_NONBLOCK != 0 || flags & libc::O_ACCMODE == wrong_end;
        if fails_at_once { Ok(()) } else { Err(self.wait_for(events)) }
    }

    pub fn duplicate(&self, close_on_exec: bool) -> Outcome<Self> {
        Ok(Self { file: self.file.try_clone()?, close_on_exec, ..*self })
    }
}

pub(super) struct Table(Vec<Option<Descriptor>>);

impl Table {
    pub fn inherited() -> Self {
        let mut table = Self(Vec::new());
        for number in inheritable_host_descriptors() {
            // SAFETY: `F_DUPFD_CLOEXEC` takes an integer and returns a new descriptor.
            let Ok(file) = (unsafe { owned(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3)) }) else { continue };
            let kind = Kind::of(&file).unwrap_or(Kind::Device);
            table.set(number as usize, Descriptor { file, kind, close_on_exec: false, private: false });
        }
        table
    }

    pub fn get(&self, number: u64) -> Outcome<&Descriptor> {
        self.0.get(number as u32 as usize).and_then(Option::as_ref).ok_or(Stop::Fail(EBADF))
    }

    pub fn get_mut(&mut self, number: u64) -> Outcome<&mut Descriptor> {
        self.0.get_mut(number as u32 as usize).and_then(Option::as_mut).ok_or(Stop::Fail(EBADF))
    }

    pub fn raw(&self, number: u64) -> Outcome<RawFd> {
        self.get(number).map(Descriptor::raw)
    }

    /// As Linux's table grows.
    pub fn capacity(&self) -> usize {
        self.0.len().next_power_of_two().max(64)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Descriptor> {
        self.0.iter().flatten()
    }

    pub fn numbered(&self) -> impl Iterator<Item = (RawFd, &Descriptor)> {
        self.0.iter().enumerate().filter_map(|(number, entry)| Some((number as RawFd, entry.as_ref()?)))
    }

    /// After a fork, or passing descriptors over a socket.
    pub fn mark_all_shared(&mut self) {
        self.0.iter_mut().flatten().for_each(|descriptor| descriptor.private = false);
    }

    /// After a fork. A signalfd is ready for each process's own signals, so the two cannot share its counter.
    pub fn renew_signal_counters(&mut self) {
        for descriptor in self.0.iter_mut().flatten().filter(|it| matches!(it.kind, Kind::Signals(_))) {
            if let Ok(counter) = new_counter(0, (status_flags(descriptor.raw()) & libc::O_NONBLOCK) as u64) {
                descriptor.file = counter;
            }
        }
    }

    pub fn close_for_exec(&mut self) {
        self.0.iter_mut().for_each(|entry| drop(entry.take_if(|descriptor| descriptor.close_on_exec)));
    }

    /// `number` is, or once was, open.
    pub fn replace(&mut self, number: u64, entry: Option<Descriptor>) -> Option<Descriptor> {
        std::mem::replace(&mut self.0[number as u32 as usize], entry)
    }

    fn set(&mut self, number: usize, descriptor: Descriptor) {
        if self.0.len() <= number {
            self.0.resize_with(number + 1, || None);
        }
        self.0[number] = Some(descriptor);
    }
}

/// The host process's descriptors that would survive an `exec`.
pub(super) fn inheritable_host_descriptors() -> Vec<RawFd> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let listed = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|&number| number > 2);
    // SAFETY: `F_GETFD` takes no argument.
    (0..=2).chain(listed).filter(|&number| unsafe { libc::fcntl(number, libc::F_GETFD) } == 0).collect()
}

/// Takes ownership of what a host call returned.
///
/// # Safety
/// `result` is -1 or a descriptor that nothing else owns.
pub(super) unsafe fn owned(result: RawFd) -> Outcome<OwnedFd> {
    // SAFETY: `host` has ruled out -1, and the caller vouches that nothing else owns the descriptor.
    host(result).map(|_| unsafe { OwnedFd::from_raw_fd(result) })
}

pub(super) fn status_flags(file: RawFd) -> i32 {
    // SAFETY: `F_GETFL` takes no argument.
    unsafe { libc::fcntl(file, libc::F_GETFL) }
}

pub(super) fn set_status_flags(file: RawFd, flags: i32) -> Outcome {
    // SAFETY: `F_SETFL` takes an integer.
    host(unsafe { libc::fcntl(file, libc::F_SETFL, flags) })
}

/// Runs `call` with `O_NONBLOCK` set, which any process that shares the file could see.
pub(super) fn without_blocking(file: RawFd, call: impl FnOnce() -> Outcome) -> Outcome {
    let flags = status_flags(file);
    set_status_flags(file, flags | libc::O_NONBLOCK)?;
    let outcome = call();
    set_status_flags(file, flags).and(outcome)
}

pub(super) fn is_ready(file: RawFd, events: i16) -> bool {
    let mut request = [pollfd { fd: file, events, revents: 0 }];
    poll_host(&mut request, Some(0));
    request[0].revents != 0
}

/// An eventfd. The flags of `eventfd`, `timerfd_create` and `signalfd` have the same values.
pub(super) fn new_counter(initial: u32, flags: u64) -> Outcome<OwnedFd> {
    // SAFETY: `eventfd` returns a new descriptor.
    unsafe { owned(libc::eventfd(initial, flags as i32 | libc::EFD_CLOEXEC)) }
}

/// Makes an eventfd readable or not.
pub(super) fn set_counter(counter: RawFd, readable: bool) {
    if is_ready(counter, libc::POLLIN) != readable {
        // SAFETY: the pointer is to a live integer.
        unsafe { if readable { libc::eventfd_write(counter, 1) } else { libc::eventfd_read(counter, &mut 0) } };
    }
}

pub(super) fn host_open_flags(guest: u64) -> i32 {
    translate_flags(guest as i32, OPEN_FLAGS)
}

fn translate_flags(flags: i32, pairs: [(i32, i32); 4]) -> i32 {
    let common = pairs.iter().fold(flags, |rest, (from, to)| rest & !from & !to);
    pairs.iter().filter(|(from, _)| flags & from != 0).fold(common, |result, (_, to)| result | to)
}

impl Process {
    fn add_descriptor(&mut self, descriptor: Descriptor, lowest: u64) -> Outcome {
        let free = (lowest..self.settings.most_descriptors()).find(|&number| self.descriptors.get(number).is_err());
        let number = free.ok_or(Stop::Fail(EMFILE))?;
        self.descriptors.set(number as usize, descriptor);
        Ok(number)
    }

    /// Gives `file` the lowest free number. Of `flags`, only `O_CLOEXEC` matters.
    pub(super) fn install(&mut self, file: OwnedFd, kind: Kind, flags: u64) -> Outcome {
        self.add_descriptor(Descriptor { file, kind, close_on_exec: flags as i32 & O_CLOEXEC != 0, private: false }, 0)
    }

    pub(super) fn install_private(&mut self, file: OwnedFd, kind: Kind, flags: u64) -> Outcome {
        let number = self.install(file, kind, flags)?;
        self.descriptors.get_mut(number)?.private = true;
        Ok(number)
    }

    /// Installs both ends of a new pipe or socket pair and writes their numbers to `result`.
    pub(super) fn install_pair(
        &mut self,
        [first, second]: [OwnedFd; 2],
        kind: Kind,
        flags: u64,
        result: u64,
    ) -> Outcome {
        self.memory.put(result, [-1i32; 2])?;
        let first = self.install_private(first, kind, flags)?;
        let second =
            self.install_private(second, kind, flags).inspect_err(|_| self.descriptors.0[first as usize] = None)?;
        self.memory.put(result, [first as i32, second as i32]).and(Ok(0))
    }

    pub(super) fn close(&mut self, [number, ..]: Args) -> Outcome {
        let kind = self.descriptors.get(number)?.kind;
        self.leave_to_waiting_calls(number);
        self.descriptors.0[number as u32 as usize] = None;
        if let Kind::Timer(closed) = kind
            && !self.descriptors.iter().any(|other| other.kind == kind)
        {
            self.timers.retain(|id| id != closed);
        }
        Ok(0)
    }

    pub(super) fn close_range(&mut self, [first, last, flags, ..]: Args) -> Outcome {
        require(first as u32 <= last as u32, EINVAL)?;
        for number in u64::from(first as u32)..=u64::from(last as u32).min(self.descriptors.0.len() as u64) {
            match self.descriptors.get_mut(number) {
                Ok(descriptor) if flags as u32 & libc::CLOSE_RANGE_CLOEXEC != 0 => descriptor.close_on_exec = true,
                Ok(_) => drop(self.close([number, 0, 0, 0, 0, 0])?),
                Err(_) => {}
            }
        }
        Ok(0)
    }

    pub(super) fn dup(&mut self, [number, ..]: Args) -> Outcome {
        self.add_descriptor(self.descriptors.get(number)?.duplicate(false)?, 0)
    }

    pub(super) fn dup3(&mut self, [old, new, flags, ..]: Args) -> Outcome {
        let new = u64::from(new as u32);
        require(old as u32 != new as u32 && flags as i32 & !O_CLOEXEC == 0, EINVAL)?;
        require(new < self.settings.most_descriptors(), EBADF)?;
        let copy = self.descriptors.get(old)?.duplicate(flags as i32 != 0)?;
        // Closing ends a timer.
        let _ = self.close([new, 0, 0, 0, 0, 0]);
        self.descriptors.set(new as usize, copy);
        Ok(new)
    }

    pub(super) fn pipe2(&mut self, [result, flags, ..]: Args) -> Outcome {
        let mut ends = [-1; 2];
        // SAFETY: `ends` has room for the two new descriptors.
        let ends = unsafe {
            host(libc::pipe2(ends.as_mut_ptr(), host_open_flags(flags) | O_CLOEXEC))?;
            [owned(ends[0])?, owned(ends[1])?]
        };
        self.install_pair(ends, Kind::Pipe, flags, result)
    }

    pub(super) fn eventfd2(&mut self, [initial, flags, ..]: Args) -> Outcome {
        self.install_private(new_counter(initial as u32, flags)?, Kind::Device, flags)
    }

    pub(super) fn fcntl(&mut self, [number, command, argument, ..]: Args) -> Outcome {
        use libc::*;
        const F_SETSIG: i32 = 10;
        const F_GETSIG: i32 = 11;
        const F_SETOWN_EX: i32 = 15;
        const F_GETOWN_EX: i32 = 16;
        const F_OWNER_TID: i32 = 0;
        const F_OWNER_PID: i32 = 1;
        let descriptor = self.descriptors.get_mut(number)?;
        let file = descriptor.raw();
        match command as i32 {
            command @ (F_DUPFD | F_DUPFD_CLOEXEC) => {
                let copy = descriptor.duplicate(command == F_DUPFD_CLOEXEC)?;
                require(argument < self.settings.most_descriptors(), EINVAL)?;
                self.add_descriptor(copy, argument)
            }
            F_GETFD => Ok(descriptor.close_on_exec.into()),
            F_SETFD => {
                descriptor.close_on_exec = argument as i32 & FD_CLOEXEC != 0;
                Ok(0)
            }
            F_GETFL => Ok(translate_flags(status_flags(file), OPEN_FLAGS.map(|(guest, host)| (host, guest))) as u64),
            F_SETFL => set_status_flags(file, host_open_flags(argument)),
            command @ (F_GETLK | F_SETLK | F_OFD_GETLK | F_OFD_SETLK) => self.record_lock(file, command, argument),
            F_SETLKW => wait_while_locked(self.record_lock(file, F_SETLK, argument)),
            F_OFD_SETLKW => wait_while_locked(self.record_lock(file, F_OFD_SETLK, argument)),
            // SAFETY: this command takes an integer.
            F_SETOWN => host(unsafe { fcntl(file, F_SETOWN, self.family.host_pid(argument as i32)) }),
            // SAFETY: this command takes nothing.
            F_GETOWN => Ok(self.family.guest_pid(unsafe { fcntl(file, F_GETOWN) }) as u64),
            F_SETOWN_EX => {
                let owner = match self.memory.get::<[i32; 2]>(argument)? {
                    // The host knows nothing of the guest's threads.
                    [F_OWNER_TID, tid] if self.threads.position_of_tid(tid).is_some() => {
                        [F_OWNER_PID, std::process::id() as i32]
                    }
                    [kind, id] => [kind, self.family.host_pid(id)],
                };
                // SAFETY: `owner` is a `struct f_owner_ex`.
                host(unsafe { fcntl(file, F_SETOWN_EX, owner.as_ptr()) })
            }
            // glibc asks this in place of `F_GETOWN`.
            F_GETOWN_EX => {
                let mut owner = [0; 2];
                // SAFETY: `owner` is a `struct f_owner_ex`.
                host(unsafe { fcntl(file, F_GETOWN_EX, owner.as_mut_ptr()) })?;
                self.memory.put(argument, [owner[0], self.family.guest_pid(owner[1])]).and(Ok(0))
            }
            F_SETSIG | F_GETSIG | F_GETLEASE | F_SETLEASE | F_NOTIFY | F_GETPIPE_SZ | F_SETPIPE_SZ | F_GET_SEALS
            | F_ADD_SEALS => {
                // SAFETY: these commands take an integer or nothing.
                host(unsafe { fcntl(file, command as i32, argument) })
            }
            _ => fail(EINVAL),
        }
    }

    fn record_lock(&mut self, file: RawFd, command: i32, address: u64) -> Outcome {
        /// Where `l_pid` is in a `struct flock` seen as eight integers.
        const OWNER: usize = 6;
        let mut lock: [i32; 8] = self.memory.get(address)?;
        // SAFETY: `lock` is as large as a `struct flock`.
        host(unsafe { libc::fcntl(file, command, lock.as_mut_ptr()) })?;
        if matches!(command, libc::F_GETLK | libc::F_OFD_GETLK) {
            lock[OWNER] = self.family.guest_pid(lock[OWNER]);
            self.memory.put(address, lock)?;
        }
        Ok(0)
    }

    pub(super) fn flock(&mut self, [number, operation, ..]: Args) -> Outcome {
        // SAFETY: `flock` takes plain integers.
        let outcome = host(unsafe { libc::flock(self.descriptors.raw(number)?, operation as i32 | libc::LOCK_NB) });
        if operation as i32 & libc::LOCK_NB == 0 { wait_while_locked(outcome) } else { outcome }
    }
}

fn wait_while_locked(outcome: Outcome) -> Outcome {
    match outcome {
        Err(Stop::Fail(libc::EAGAIN | libc::EACCES)) => Err(Stop::Wait(Wait::polling())),
        outcome => outcome,
    }
}
