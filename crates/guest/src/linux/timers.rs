//! Interval timers, POSIX timers and timer descriptors, all on the virtual clock.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};

use libc::EINVAL;

use super::Process;
use super::call::{Args, Outcome, Stop, fail, require};
use super::descriptors::{Kind, new_counter, set_counter};
use super::signals::{SignalInfo, is_signal};
use super::time::{ClockKind, MICROSECOND, SECOND, join_time, split_time};

/// An `itimerval` or `itimerspec`: the interval, then the time to the next expiry.
type Setting = [[u64; 2]; 2];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TimerId {
    Interval(u32),
    Posix(u32),
    Descriptor(u32),
}

enum Notify {
    Nobody,
    Signal {
        info: SignalInfo,
        tid: Option<i32>,
    },
    /// An eventfd, which reads just as a timerfd does.
    Counter(OwnedFd),
}

struct Timer {
    clock: ClockKind,
    notify: Notify,
    expires_at: Option<u64>,
    interval: u64,
    overruns: u64,
}

impl Timer {
    fn new(clock: ClockKind, notify: Notify) -> Self {
        Self { clock, notify, expires_at: None, interval: 0, overruns: 0 }
    }

    fn time_left(&self, process: &Process) -> Option<u64> {
        self.expires_at.map(|time| time.saturating_sub(process.read_clock(self.clock)))
    }

    /// How often it has expired since the last call.
    fn take_expiries(&mut self, now: u64) -> u64 {
        let Some(due) = self.expires_at.take_if(|due| *due <= now) else { return 0 };
        let Some(missed) = (now - due).checked_div(self.interval) else { return 1 };
        self.expires_at = Some(due.saturating_add((missed + 1).saturating_mul(self.interval)));
        missed + 1
    }
}

#[derive(Default)]
pub(super) struct Timers {
    all: BTreeMap<TimerId, Timer>,
    created: u32,
}

impl Timers {
    /// After a `fork`. The child can still set those behind descriptors, but only the parent fires what it has set.
    pub fn leave_to_parent(&mut self) {
        self.retain(|id| matches!(id, TimerId::Descriptor(_)));
        self.all.values_mut().for_each(|timer| timer.expires_at = None);
    }

    pub fn retain(&mut self, keep: impl Fn(TimerId) -> bool) {
        self.all.retain(|&id, _| keep(id));
    }

    fn next_number(&mut self) -> u32 {
        self.created += 1;
        self.created - 1
    }
}

impl Process {
    fn time_to_next_timer(&self, is_ticking: impl Fn(ClockKind) -> bool) -> Option<u64> {
        self.timers.all.values().filter(|timer| is_ticking(timer.clock)).filter_map(|timer| timer.time_left(self)).min()
    }

    pub(super) fn real_time_to_next_timer(&self) -> Option<u64> {
        self.time_to_next_timer(|clock| !clock.is_cpu_time())
    }

    /// If the thread whose turn it is runs on.
    pub(super) fn cpu_time_to_next_timer(&self) -> Option<u64> {
        let own =
            || self.threads.position(self.turn.thread).map(|index| ClockKind::Thread(self.threads.all[index].tid));
        self.time_to_next_timer(|clock| clock == ClockKind::Cpu || Some(clock) == own())
    }

    pub(super) fn fire_timers(&mut self) {
        let mut signals = Vec::new();
        for (&id, timer) in &mut self.timers.all {
            let expiries = timer.take_expiries(timer.clock.read(&self.clock, &self.threads));
            match &timer.notify {
                _ if expiries == 0 => {}
                Notify::Nobody => {}
                Notify::Signal { info, tid } => signals.push((id, *info, *tid, expiries - 1)),
                // SAFETY: the call takes plain integers.
                Notify::Counter(counter) => drop(unsafe { libc::eventfd_write(counter.as_raw_fd(), expiries) }),
            }
        }
        for (id, mut info, tid, missed) in signals {
            let Some(timer) = self.timers.all.get_mut(&id) else { continue };
            // A CPU timer interrupts the thread that used the time, which is what profilers rely on.
            let running = self
                .threads
                .position(self.turn.thread)
                .filter(|&index| timer.clock.is_cpu_time() && !self.threads.all[index].mask.contains(info.signal));
            let target = tid.and_then(|tid| self.threads.position_of_tid(tid)).or(running);
            let pending = target.map_or(&mut self.signals.pending, |index| &mut self.threads.all[index].pending);
            let queued = pending.queued_by_timer(&info);
            timer.overruns = if queued.is_some() { timer.overruns + missed + 1 } else { missed };
            match queued {
                Some(queued) => queued.set_overruns(timer.overruns),
                None => {
                    info.set_overruns(missed);
                    self.post_signal(info, target);
                }
            }
        }
    }

    fn timer(&mut self, id: TimerId) -> Outcome<&mut Timer> {
        self.timers.all.get_mut(&id).ok_or(Stop::Fail(EINVAL))
    }

    fn get_timer(&mut self, id: TimerId, unit: u64) -> Outcome<Setting> {
        let timer = self.timers.all.get(&id).ok_or(Stop::Fail(EINVAL))?;
        let left = timer.time_left(self).map_or(0, |nanos| nanos.max(unit));
        Ok([split_time(timer.interval, unit), split_time(left, unit)])
    }

    fn set_timer(&mut self, id: TimerId, absolute: bool, new: u64, old: u64, unit: u64) -> Outcome {
        let previous = self.replace_setting(id, absolute, self.memory.get(new)?, unit)?;
        self.memory.put_optional(old, previous).and(Ok(0))
    }

    fn replace_setting(&mut self, id: TimerId, absolute: bool, new: Setting, unit: u64) -> Outcome<Setting> {
        let [interval, first] = new;
        let (interval, first) = (join_time(interval, unit)?, join_time(first, unit)?);
        let is_cleared = first == 0 && id == TimerId::Interval(libc::ITIMER_REAL as u32);
        let interval = if is_cleared { 0 } else { interval };
        let previous = self.get_timer(id, unit)?;
        let kind = self.timer(id)?.clock;
        let origin = if absolute { 0 } else { self.read_clock(kind) };
        let timer = self.timer(id)?;
        (timer.interval, timer.expires_at) = (interval, (first != 0).then_some(origin.saturating_add(first)));
        if let Notify::Counter(counter) = &timer.notify {
            set_counter(counter.as_raw_fd(), false);
        }
        Ok(previous)
    }

    fn interval_timer(&mut self, which: u64) -> Outcome<TimerId> {
        let (clock, signal) = match which as i32 {
            libc::ITIMER_REAL => (ClockKind::Monotonic, libc::SIGALRM),
            libc::ITIMER_VIRTUAL => (ClockKind::Cpu, libc::SIGVTALRM),
            libc::ITIMER_PROF => (ClockKind::Cpu, libc::SIGPROF),
            _ => return fail(EINVAL),
        };
        let id = TimerId::Interval(which as u32);
        let notify = Notify::Signal { info: SignalInfo::new(signal, libc::SI_KERNEL), tid: None };
        self.timers.all.entry(id).or_insert(Timer::new(clock, notify));
        Ok(id)
    }

    /// Interval timers survive `exec`, also that of a program which runs natively.
    pub(super) fn leave_timers_to_host(&mut self) {
        for which in [libc::ITIMER_REAL, libc::ITIMER_VIRTUAL, libc::ITIMER_PROF] {
            if let Ok(setting) = self.get_timer(TimerId::Interval(which as u32), MICROSECOND) {
                // SAFETY: `setting` is an `itimerval`, and the old one is not asked for.
                unsafe { libc::syscall(libc::SYS_setitimer, which, setting.as_ptr(), 0usize) };
            }
        }
    }

    pub(super) fn getitimer(&mut self, [which, result, ..]: Args) -> Outcome {
        let id = self.interval_timer(which)?;
        let setting = self.get_timer(id, MICROSECOND)?;
        self.memory.put(result, setting).and(Ok(0))
    }

    pub(super) fn setitimer(&mut self, [which, new, old, ..]: Args) -> Outcome {
        let id = self.interval_timer(which)?;
        self.set_timer(id, false, new, old, MICROSECOND)
    }

    /// The time that was left is rounded to the nearest second, but never to zero.
    pub(super) fn alarm(&mut self, [seconds, ..]: Args) -> Outcome {
        let id = self.interval_timer(libc::ITIMER_REAL as u64)?;
        let [_, [left, nanos]] = self.replace_setting(id, false, [[0, 0], [u64::from(seconds as u32), 0]], 1)?;
        Ok(left + u64::from(nanos >= SECOND / 2 || (left == 0 && nanos > 0)))
    }

    pub(super) fn timer_create(&mut self, [clock, event, result, ..]: Args) -> Outcome {
        let clock = self.clock_kind(clock)?;
        let number = self.timers.next_number();
        let (value, [signal, how, tid]) = match self.memory.get_optional::<u64>(event)? {
            Some(value) => (value, self.memory.get::<[i32; 3]>(event + 8)?),
            None => (number.into(), [libc::SIGALRM, libc::SIGEV_SIGNAL, 0]),
        };
        let info = SignalInfo::from_timer(signal, number, value);
        let notify = match how {
            libc::SIGEV_NONE => Notify::Nobody,
            libc::SIGEV_SIGNAL if is_signal(signal) => Notify::Signal { info, tid: None },
            libc::SIGEV_THREAD_ID if is_signal(signal) => Notify::Signal { info, tid: Some(tid) },
            _ => return fail(EINVAL),
        };
        self.memory.put(result, number)?;
        self.timers.all.insert(TimerId::Posix(number), Timer::new(clock, notify));
        Ok(0)
    }

    pub(super) fn timer_settime(&mut self, [number, flags, new, old, ..]: Args) -> Outcome {
        self.set_timer(TimerId::Posix(number as u32), flags as i32 & libc::TIMER_ABSTIME != 0, new, old, 1)
    }

    pub(super) fn timer_gettime(&mut self, [number, result, ..]: Args) -> Outcome {
        let setting = self.get_timer(TimerId::Posix(number as u32), 1)?;
        self.memory.put(result, setting).and(Ok(0))
    }

    pub(super) fn timer_getoverrun(&mut self, [number, ..]: Args) -> Outcome {
        Ok(self.timer(TimerId::Posix(number as u32))?.overruns.min(i32::MAX as u64))
    }

    pub(super) fn timer_delete(&mut self, [number, ..]: Args) -> Outcome {
        require(self.timers.all.remove(&TimerId::Posix(number as u32)).is_some(), EINVAL).and(Ok(0))
    }

    pub(super) fn timerfd_create(&mut self, [clock, flags, ..]: Args) -> Outcome {
        let clock = self.clock_kind(clock)?;
        let counter = new_counter(0, flags)?;
        let id = TimerId::Descriptor(self.timers.next_number());
        self.timers.all.insert(id, Timer::new(clock, Notify::Counter(counter.try_clone()?)));
        self.install_private(counter, Kind::Timer(id), flags)
    }

    fn timer_of_descriptor(&self, descriptor: u64) -> Outcome<TimerId> {
        match self.descriptors.get(descriptor)?.kind {
            Kind::Timer(id) => Ok(id),
            _ => fail(EINVAL),
        }
    }

    pub(super) fn timerfd_settime(&mut self, [descriptor, flags, new, old, ..]: Args) -> Outcome {
        let id = self.timer_of_descriptor(descriptor)?;
        self.set_timer(id, flags as i32 & libc::TFD_TIMER_ABSTIME != 0, new, old, 1)
    }

    pub(super) fn timerfd_gettime(&mut self, [descriptor, result, ..]: Args) -> Outcome {
        let setting = self.get_timer(self.timer_of_descriptor(descriptor)?, 1)?;
        self.memory.put(result, setting).and(Ok(0))
    }
}
