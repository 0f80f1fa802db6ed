//! The system calls that send, mask, handle and wait for signals.

use libc::{EAGAIN, EINVAL, ENOMEM, EPERM, ESRCH};

use super::Process;
use super::call::{Args, Outcome, Stop, Wait, fail, host, require};
use super::descriptors::{Kind, new_counter};
use super::signals::{AlternateStack, SignalInfo, SignalSet, is_signal};
use crate::{Event, ExitStatus};

const SET_BYTES: u64 = size_of::<SignalSet>() as u64;
const SMALLEST_STACK: u64 = 2048;

impl Process {
    pub(super) fn rt_sigaction(&mut self, [signal, new, old, set_bytes, ..]: Args) -> Outcome {
        let signal = signal as i32;
        require(is_signal(signal) && set_bytes == SET_BYTES, EINVAL)?;
        let previous = self.signals.action(signal);
        if new != 0 {
            let action = self.get_action(new)?;
            require(signal != libc::SIGKILL && signal != libc::SIGSTOP, EINVAL)?;
            self.signals.set_action(signal, action);
            if action.ignores(signal) {
                self.signals.pending.discard(signal);
                self.threads.all.iter_mut().for_each(|thread| thread.pending.discard(signal));
            }
        }
        self.put_action(old, previous).and(Ok(0))
    }

    pub(super) fn rt_sigprocmask(&mut self, [how, new, old, set_bytes, ..]: Args) -> Outcome {
        require(set_bytes == SET_BYTES, EINVAL)?;
        let previous = self.threads.current().mask;
        if let Some(SignalSet(set)) = self.memory.get_optional(new)? {
            self.set_signal_mask(SignalSet(match how as i32 {
                libc::SIG_BLOCK => previous.0 | set,
                libc::SIG_UNBLOCK => previous.0 & !set,
                libc::SIG_SETMASK => set,
                _ => return fail(EINVAL),
            }));
        }
        self.memory.put_optional(old, previous).and(Ok(0))
    }

    pub(super) fn rt_sigpending(&mut self, [result, ..]: Args) -> Outcome {
        let pending = self.pending_signals();
        self.memory.put(result, pending).and(Ok(0))
    }

    /// Replaces the signal mask until the current call returns, unless `address` is null.
    pub(super) fn mask_during_call(&mut self, address: u64) -> Outcome<()> {
        if !self.attempt.is_retry
            && let Some(mask) = self.memory.get_optional(address)?
        {
            let thread = self.threads.current();
            thread.mask_to_restore = Some(thread.mask);
            self.set_signal_mask(mask);
        }
        Ok(())
    }

    pub(super) fn rt_sigsuspend(&mut self, [mask, ..]: Args) -> Outcome {
        require(mask != 0, libc::EFAULT)?;
        self.mask_during_call(mask)?;
        Err(Stop::Wait(Wait::default()))
    }

    pub(super) fn rt_sigtimedwait(&mut self, [wanted, result, timeout, ..]: Args) -> Outcome {
        let (wanted, timeout) = (self.memory.get(wanted)?, self.memory.get_timeout(timeout)?);
        match self.take_signal(wanted) {
            Some(info) => self.memory.put_optional(result, info).and(Ok(info.signal as u64)),
            None if self.timed_out(timeout) => fail(EAGAIN),
            None => Err(Stop::Wait(Wait::default())),
        }
    }

    pub(super) fn sigaltstack(&mut self, [new, old, ..]: Args) -> Outcome {
        let thread = self.threads.current();
        let previous = thread.alternate_stack.seen_from(thread.cpu.stack_pointer());
        if let Some(stack) = self.memory.get_optional(new)? {
            self.set_alternate_stack(stack)?;
        }
        self.memory.put_optional(old, previous).and(Ok(0))
    }

    fn set_alternate_stack(&mut self, mut stack: AlternateStack) -> Outcome<()> {
        let thread = self.threads.current();
        require(!thread.alternate_stack.holds(thread.cpu.stack_pointer()), EPERM)?;
        match stack.flags & !AlternateStack::AUTODISARM {
            libc::SS_DISABLE => stack = AlternateStack::default(),
            0 | libc::SS_ONSTACK => require(stack.size >= SMALLEST_STACK, ENOMEM)?,
            _ => return fail(EINVAL),
        }
        stack.flags &= AlternateStack::AUTODISARM;
        thread.alternate_stack = stack;
        Ok(())
    }

    pub(super) fn rt_sigreturn(&mut self, _: Args) -> Outcome {
        let thread = self.threads.current();
        match thread.cpu.pop_signal_frame(&self.memory) {
            Ok(saved) => {
                self.events.push(Event::HandlerReturned(thread.id));
                self.set_signal_mask(saved.mask);
                // Linux ignores failure too: a nested handler returns to code that is still on this stack.
                let _ = self.set_alternate_stack(saved.stack);
            }
            Err(_) => self.end(ExitStatus::Signal(libc::SIGSEGV)),
        }
        Err(Stop::NoReturn)
    }

    fn sent_by_this_process(&self, signal: u64, code: i32) -> SignalInfo {
        let mut info = SignalInfo::new(signal as i32, code);
        // SAFETY: `getuid` has no preconditions.
        (info.pid, info.uid) = (self.family.pid, unsafe { libc::getuid() });
        info
    }

    /// Signal 0 only asks whether the target exists.
    fn send_within_process(&mut self, info: SignalInfo, tid: Option<u64>) -> Outcome {
        let target = tid.map(|tid| self.threads.position_of_tid(tid as i32).ok_or(Stop::Fail(ESRCH))).transpose()?;
        if info.signal != 0 {
            require(is_signal(info.signal), EINVAL)?;
            let queue = target.map_or(&self.signals.pending, |index| &self.threads.all[index].pending);
            require(info.code == libc::SI_USER || queue.has_room_for(info.signal), EAGAIN)?;
            self.post_signal(info, target);
        }
        Ok(0)
    }

    pub(super) fn kill(&mut self, [pid, signal, ..]: Args) -> Outcome {
        if pid as i32 == self.family.pid {
            return self.send_within_process(self.sent_by_this_process(signal, libc::SI_USER), None);
        }
        // SAFETY: `kill` takes plain integers.
        host(unsafe { libc::kill(self.family.host_pid(pid as i32), signal as i32) })
    }

    pub(super) fn tkill(&mut self, [tid, signal, ..]: Args) -> Outcome {
        self.send_within_process(self.sent_by_this_process(signal, libc::SI_TKILL), Some(tid))
    }

    pub(super) fn tgkill(&mut self, [pid, tid, signal, ..]: Args) -> Outcome {
        require(pid as i32 > 0 && tid as i32 > 0, EINVAL)?;
        if pid as i32 == self.family.pid {
            self.tkill([tid, signal, 0, 0, 0, 0])
        } else {
            self.kill([pid, signal, 0, 0, 0, 0])
        }
    }

    pub(super) fn rt_sigqueueinfo(&mut self, [pid, signal, info, ..]: Args) -> Outcome {
        let mut info: SignalInfo = self.memory.get(info)?;
        info.signal = signal as i32;
        if pid as i32 == self.family.pid {
            return self.send_within_process(info, None);
        }
        let pid = self.family.host_pid(pid as i32);
        // SAFETY: `info` is a whole `siginfo_t`.
        host(unsafe { libc::syscall(libc::SYS_rt_sigqueueinfo, pid, signal, &raw const info) })
    }

    pub(super) fn rt_tgsigqueueinfo(&mut self, [pid, tid, signal, info, ..]: Args) -> Outcome {
        require(pid as i32 == self.family.pid, ESRCH)?;
        let mut info: SignalInfo = self.memory.get(info)?;
        info.signal = signal as i32;
        self.send_within_process(info, Some(tid))
    }

    /// The descriptor is an eventfd that is kept readable while a wanted signal is pending.
    pub(super) fn signalfd4(&mut self, [descriptor, wanted, _, flags, ..]: Args) -> Outcome {
        let kind = Kind::Signals(self.memory.get(wanted)?);
        self.signals.need_dispatch = true;
        if descriptor as i32 == -1 {
            return self.install(new_counter(0, flags)?, kind, flags);
        }
        let existing = self.descriptors.get_mut(descriptor)?;
        require(matches!(existing.kind, Kind::Signals(_)), EINVAL)?;
        existing.kind = kind;
        Ok(descriptor)
    }

    /// Takes a signal as a `struct signalfd_siginfo`.
    pub(super) fn take_signal_record(&mut self, wanted: SignalSet) -> Option<[u32; 32]> {
        let info = self.take_signal(wanted)?;
        let (low, high) = (info.value as u32, (info.value >> 32) as u32);
        let mut record = [0; 32];
        record[..3].copy_from_slice(&[info.signal, info.errno, info.code].map(|field| field as u32));
        let (pid_at, uid_at) = if info.code == libc::SI_TIMER { (6, 8) } else { (3, 4) };
        (record[pid_at], record[uid_at]) = (info.pid as u32, info.uid);
        // The child's status, the attached integer and the attached pointer share their place in `siginfo_t`.
        record[10..14].copy_from_slice(&[low, low, low, high]);
        Some(record)
    }
}
