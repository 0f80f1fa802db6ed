//! Green threads: starting them, naming them and ending them.

use std::os::fd::OwnedFd;

use libc::{CLONE_FILES, CLONE_FS, CLONE_SIGHAND, CLONE_THREAD, CLONE_VM, EAGAIN, EINVAL};

use super::Process;
use super::abi::Cpu;
use super::call::{Args, Blocked, Outcome, Stop, require};
use super::signals::{AlternateStack, Pending, SignalSet};
use crate::x86::Registers;
use crate::{Event, ExitStatus, Hart, ThreadId};

const MOST_THREADS: usize = 4096;

#[derive(Default)]
pub(super) struct Thread {
    pub id: ThreadId,
    /// The number that the guest knows it by.
    pub tid: i32,
    pub cpu: Cpu,
    pub blocked: Option<Blocked>,
    /// The named pipe whose writer its `open` waits for.
    pub opening: Option<OwnedFd>,
    pub mask: SignalSet,
    /// The real mask, while a call like `sigsuspend` has replaced it.
    pub mask_to_restore: Option<SignalSet>,
    pub pending: Pending,
    pub alternate_stack: AlternateStack,
    /// Zeroed and woken on exit, for `pthread_join`.
    pub clear_on_exit: u64,
    pub robust_list: u64,
    pub cpu_time: u64,
    pub name: [u8; 16],
}

impl Thread {
    pub fn name(&self) -> String {
        String::from_utf8_lossy(self.name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
    }

    pub fn is_runnable(&self) -> bool {
        self.blocked.is_none()
    }

    pub fn deadline(&self) -> Option<u64> {
        self.blocked.as_ref()?.attempt.deadline
    }
}

#[derive(Default)]
pub(super) struct Threads {
    /// The live threads, oldest first.
    pub all: Vec<Thread>,
    /// The one whose call or signal is being handled.
    selected: usize,
    started: u32,
    /// Stands in for the registers of threads that have exited.
    retired: Cpu,
}

impl Threads {
    pub fn position(&self, id: ThreadId) -> Option<usize> {
        self.all.binary_search_by_key(&id, |thread| thread.id).ok()
    }

    pub fn position_of_tid(&self, tid: i32) -> Option<usize> {
        self.all.iter().position(|thread| thread.tid == tid)
    }

    pub fn select(&mut self, index: usize) {
        self.selected = index;
    }

    pub fn selected(&self) -> usize {
        self.selected
    }

    pub fn current(&mut self) -> &mut Thread {
        &mut self.all[self.selected]
    }

    pub fn cpu(&mut self, id: ThreadId) -> &mut Cpu {
        match self.position(id) {
            Some(index) => &mut self.all[index].cpu,
            None => &mut self.retired,
        }
    }

    pub fn hart(&mut self, id: ThreadId) -> &mut Hart {
        let Cpu::Riscv(hart) = self.cpu(id) else { unreachable!("an x86-64 process has no harts") };
        hart
    }

    pub fn registers(&mut self, id: ThreadId) -> &mut Registers {
        let Cpu::X86(registers) = self.cpu(id) else { unreachable!("a RISC-V process has no x86-64 registers") };
        registers
    }
}

/// The arguments of `clone`, whose order differs between ISAs.
#[derive(Clone, Copy)]
pub(super) struct CloneRequest {
    pub flags: u64,
    pub stack: u64,
    pub parent_tid: u64,
    pub child_tid: u64,
    pub tls: u64,
}

impl CloneRequest {
    pub fn has(&self, flags: i32) -> bool {
        self.flags as i32 & flags == flags
    }
}

impl Process {
    fn add_thread(&mut self, thread: Thread) {
        let id = ThreadId(self.threads.started);
        self.threads.started += 1;
        self.threads.all.push(Thread { id, ..thread });
        self.events.push(Event::ThreadStarted(id));
    }

    pub(super) fn start_main_thread(&mut self, cpu: Cpu) {
        self.threads.retired = cpu.clone();
        let mut name = [0; 16];
        let file_name = self.image.path.file_name().unwrap_or_default().as_encoded_bytes();
        name.iter_mut().zip(file_name).take(15).for_each(|(to, from)| *to = *from);
        self.add_thread(Thread { cpu, name, tid: self.family.pid, ..Thread::default() });
        self.threads.select(0);
    }

    /// Ends every thread, as `fork` and `exec` do, and hands back the calling one.
    pub(super) fn take_only_thread(&mut self) -> Thread {
        let caller = self.threads.all.remove(self.threads.selected);
        self.events.extend(self.threads.all.drain(..).map(|thread| Event::ThreadExited(thread.id)));
        self.futex_waiters.clear();
        self.threads.select(0);
        caller
    }

    pub(super) fn clone_task(&mut self, request: CloneRequest) -> Outcome {
        if !request.has(CLONE_THREAD) {
            return self.fork(request);
        }
        require(request.has(CLONE_VM | CLONE_SIGHAND | CLONE_FILES | CLONE_FS), EINVAL)?;
        require(self.threads.all.len() < MOST_THREADS, EAGAIN)?;
        let tid = self.family.new_tid(self.threads.started);
        if request.has(libc::CLONE_PARENT_SETTID) {
            self.memory.put(request.parent_tid, tid)?;
        }
        let parent = self.threads.current();
        let child = Thread { cpu: parent.cpu.clone(), mask: parent.mask, name: parent.name, ..Thread::default() };
        let child = self.prepare_child(child, tid, request);
        self.add_thread(child);
        Ok(tid as u64)
    }

    /// Makes a copy of the caller return from `clone` as the child.
    pub(super) fn prepare_child(&mut self, mut child: Thread, tid: i32, request: CloneRequest) -> Thread {
        child.cpu.return_as_child(request);
        if request.has(libc::CLONE_CHILD_SETTID) {
            // As in Linux, a bad pointer is ignored here.
            let _ = self.memory.put(request.child_tid, tid);
        }
        let clear_on_exit = if request.has(libc::CLONE_CHILD_CLEARTID) { request.child_tid } else { 0 };
        Thread { tid, clear_on_exit, ..child }
    }

    pub(super) fn exit_thread(&mut self, args: Args) -> Outcome {
        if self.threads.all.len() == 1 {
            return self.exit_group(args);
        }
        let thread = self.threads.all.remove(self.threads.selected);
        self.threads.select(0);
        self.release_robust_locks(thread.tid, thread.robust_list);
        if self.memory.put(thread.clear_on_exit, 0u32).is_ok() {
            self.wake_futex(thread.clear_on_exit, 1, u32::MAX);
        }
        self.events.push(Event::ThreadExited(thread.id));
        self.threads.retired = thread.cpu;
        Err(Stop::NoReturn)
    }

    pub(super) fn exit_group(&mut self, [code, ..]: Args) -> Outcome {
        self.end(ExitStatus::Code(i32::from(code as u8)));
        Err(Stop::NoReturn)
    }

    /// The name ends after `length` bytes or at a NUL, and is cut to fit.
    pub(super) fn rename_thread(&mut self, tid: i32, address: u64, length: u64) -> Outcome {
        let mut name = [0; 16];
        for (offset, byte) in (0..length.min(15)).zip(&mut name) {
            *byte = self.memory.get(address.wrapping_add(offset))?;
            if *byte == 0 {
                break;
            }
        }
        let index = self.threads.position_of_tid(tid).ok_or(Stop::Fail(libc::ESRCH))?;
        self.threads.all[index].name = name;
        Ok(0)
    }

    pub(super) fn gettid(&mut self, _: Args) -> Outcome {
        Ok(self.threads.current().tid as u64)
    }

    pub(super) fn set_tid_address(&mut self, args: Args) -> Outcome {
        self.threads.current().clear_on_exit = args[0];
        self.gettid(args)
    }

    pub(super) fn set_robust_list(&mut self, [head, ..]: Args) -> Outcome {
        self.threads.current().robust_list = head;
        Ok(0)
    }

    pub(super) fn get_robust_list(&mut self, [tid, head, bytes, ..]: Args) -> Outcome {
        let index =
            if tid as i32 == 0 { Some(self.threads.selected) } else { self.threads.position_of_tid(tid as i32) };
        self.memory.put(head, self.threads.all[index.ok_or(Stop::Fail(libc::ESRCH))?].robust_list)?;
        self.memory.put(bytes, size_of::<[u64; 3]>() as u64).and(Ok(0))
    }
}
