//! System V shared memory, semaphores and messages, and POSIX message queues. The objects are the host's.

use libc::{EAGAIN, EINVAL, ENOMSG, ETIMEDOUT, IPC_NOWAIT, POLLIN, POLLOUT};

use super::Process;
use super::call::{Args, Outcome, Stop, Wait, fail, host, require};
use super::descriptors::{Kind, host_open_flags, owned};
use super::loader::MAPPING_AREA;
use crate::memory::{Backing, Region};
use crate::{Memory, Protection};

const SEGMENT: Backing = Backing::Anonymous("/SYSV00000000 (deleted)");
const NO_WAIT: u64 = IPC_NOWAIT as u64;

/// Turns `errno`, from a host call that was told not to wait, into a wait unless `flags` say the same.
fn wait_on(errno: i32, flags: u64, outcome: Outcome) -> Outcome {
    match outcome {
        Err(Stop::Fail(found)) if found == errno && flags & NO_WAIT == 0 => {
            Err(Stop::Wait(Wait::polling()).never_restarted())
        }
        outcome => outcome,
    }
}

impl Process {
    pub(super) fn shmat(&mut self, [id, address, flags, ..]: Args) -> Outcome {
        let has = |flag: i32| flags as i32 & flag != 0;
        // SAFETY: all zeroes is a valid `shmid_ds`, which the call fills.
        let bytes = unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            host(libc::shmctl(id as i32, libc::IPC_STAT, &mut status))?;
            status.shm_segsz as u64
        };
        let address = if has(libc::SHM_RND) { address - address % Memory::PAGE } else { address };
        let range = self.find_room(address, bytes, MAPPING_AREA)?;
        require(address == 0 || range.start == address, EINVAL)?;
        let protection = if has(libc::SHM_RDONLY) { Protection::READ } else { Protection::READ_WRITE };
        self.memory.attach(Region { range: range.clone(), protection, shared: true, backing: SEGMENT }, id as i32)?;
        Ok(range.start)
    }

    pub(super) fn shmdt(&mut self, [address, ..]: Args) -> Outcome {
        let segment = self.memory.regions().at(address).filter(|it| it.range.start == address && it.backing == SEGMENT);
        let range = segment.ok_or(Stop::Fail(EINVAL))?.range.clone();
        self.munmap([address, range.end - address, 0, 0, 0, 0])
    }

    pub(super) fn semctl(&mut self, args @ [_, _, command, argument, ..]: Args) -> Outcome {
        match command as i32 {
            libc::SETVAL => self.semctl_with_value(args),
            // x86-64 has a spare word after each of the two times in a `struct semid_ds`.
            libc::IPC_STAT if cfg!(target_arch = "x86_64") && !self.is_x86() => {
                let mut status = [0u64; 13];
                // SAFETY: `status` is as large as the host's structure.
                host(unsafe { libc::syscall(libc::SYS_semctl, args[0], 0, libc::IPC_STAT, status.as_mut_ptr()) })?;
                self.memory.put(argument, [0, 1, 2, 3, 4, 5, 6, 8, 10, 11, 12].map(|word| status[word])).and(Ok(0))
            }
            libc::IPC_STAT
            | libc::IPC_SET
            | libc::IPC_INFO
            | libc::SEM_INFO
            | libc::SEM_STAT
            | libc::SEM_STAT_ANY
            | libc::GETALL
            | libc::SETALL => self.semctl_with_structure(args),
            _ => self.semctl_with_value([args[0], args[1], command, 0, 0, 0]),
        }
    }

    pub(super) fn semop(&mut self, [id, operations, count, ..]: Args) -> Outcome {
        self.semtimedop([id, operations, count, 0, 0, 0])
    }

    pub(super) fn semtimedop(&mut self, [id, operations, count, timeout, ..]: Args) -> Outcome {
        /// Linux's default limit.
        const MOST_OPERATIONS: u32 = 500;
        require(count as u32 <= MOST_OPERATIONS, libc::E2BIG)?;
        let mut operations: Vec<[u16; 3]> = self.memory.get_array(operations, count as u32 as usize)?;
        let flags = operations.iter().fold(0, |all, [_, _, flags]| all | flags);
        operations.iter_mut().for_each(|[_, _, flags]| *flags |= IPC_NOWAIT as u16);
        let timed_out = self.timed_out(self.memory.get_timeout(timeout)?);
        // SAFETY: each operation is a `struct sembuf`.
        let outcome = host(unsafe { libc::semop(id as i32, operations.as_mut_ptr().cast(), operations.len()) });
        wait_on(EAGAIN, if timed_out { NO_WAIT } else { flags.into() }, outcome)
    }

    pub(super) fn msgsnd(&mut self, [id, message, bytes, flags, ..]: Args) -> Outcome {
        wait_on(EAGAIN, flags, self.msgsnd_on_host([id, message, bytes, flags | NO_WAIT, 0, 0]))
    }

    pub(super) fn msgrcv(&mut self, [id, message, bytes, kind, flags, _]: Args) -> Outcome {
        self.mark_not_repeatable("the program read from a message queue");
        wait_on(ENOMSG, flags, self.msgrcv_on_host([id, message, bytes, kind, flags | NO_WAIT, 0]))
    }

    pub(super) fn mq_open(&mut self, [name, flags, mode, attributes, ..]: Args) -> Outcome {
        let (name, attributes) = (self.get_path(name)?, self.memory.for_kernel(attributes, 64)?);
        // SAFETY: `name` is a C string, `attributes` null or guest memory, and the call returns a new descriptor.
        let queue = unsafe {
            owned(libc::syscall(libc::SYS_mq_open, name.as_ptr(), host_open_flags(flags), mode, attributes) as i32)
        }?;
        self.install(queue, Kind::Device, libc::O_CLOEXEC as u64)
    }

    pub(super) fn mq_timedsend(&mut self, args @ [_, _, _, priority, ..]: Args) -> Outcome {
        self.use_queue(libc::SYS_mq_timedsend, POLLOUT, priority, args)
    }

    pub(super) fn mq_timedreceive(&mut self, args @ [_, _, _, priority, ..]: Args) -> Outcome {
        self.mark_not_repeatable("the program read from a message queue");
        self.use_queue(libc::SYS_mq_timedreceive, POLLIN, self.memory.for_kernel(priority, 4)? as u64, args)
    }

    /// Gives the host a deadline that has long passed, and waits here.
    fn use_queue(&mut self, call: libc::c_long, events: i16, priority: u64, args: Args) -> Outcome {
        let [queue, message, bytes, _, deadline, _] = args;
        let timed_out = self.timed_out(self.time_until(deadline, true)?);
        let (queue, message) = (self.descriptors.get(queue)?, self.memory.for_kernel(message, bytes)?);
        // SAFETY: the message is guest memory, the priority is what `call` expects, and the deadline a `timespec`.
        match host(unsafe { libc::syscall(call, queue.raw(), message, bytes, priority, &[0u64; 2]) }) {
            Err(Stop::Fail(ETIMEDOUT)) if timed_out => fail(ETIMEDOUT),
            Err(Stop::Fail(ETIMEDOUT)) => Err(queue.wait_for(events)),
            outcome => outcome,
        }
    }
}
