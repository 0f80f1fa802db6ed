//! The virtual clock, which advances a nanosecond per instruction, and the calls that read it or sleep on it.

use libc::EINVAL;

use super::Process;
use super::call::{Args, Outcome, Stop, Wait, fail, require};
use super::threads::Threads;
use crate::Memory;

pub(super) const SECOND: u64 = 1_000_000_000;
pub(super) const MICROSECOND: u64 = 1000;
pub(super) const TICKS_PER_SECOND: u64 = 100;
/// Every run starts at 2025-01-01 00:00:00 UTC.
const START_OF_RUN: u64 = 1_735_689_600 * SECOND;
/// Without this a loop that waits for the time to change would make tens of millions of calls per virtual second.
const SYSTEM_CALL_NANOS: u64 = 500;

/// Times are nanoseconds.
pub(super) struct VirtualClock {
    /// The monotonic and real-time clocks are the host's.
    pub is_real: bool,
    /// Time is that of modelled cores, to which a system call adds nothing.
    pub follows_cores: bool,
    pub instructions: u64,
    /// Time spent running.
    pub cpu: u64,
    /// Time spent running or waiting.
    pub monotonic: u64,
}

fn host_time(id: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a live `timespec`.
    unsafe { libc::clock_gettime(id, &mut time) };
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

impl VirtualClock {
    pub fn new(is_real: bool) -> Self {
        let mut clock = Self { is_real, follows_cores: false, instructions: 0, cpu: 0, monotonic: 0 };
        clock.skip(0);
        clock
    }

    /// Returns the time that passed.
    pub fn advance_to(&mut self, instructions: u64) -> u64 {
        // The engine's count may restart after a fork.
        let nanos = instructions.saturating_sub(std::mem::replace(&mut self.instructions, instructions));
        self.cpu += nanos;
        self.skip(nanos);
        nanos
    }

    pub fn charge_system_call(&mut self) {
        if !self.follows_cores {
            self.cpu += SYSTEM_CALL_NANOS;
            self.skip(SYSTEM_CALL_NANOS);
        }
    }

    pub fn skip(&mut self, nanos: u64) {
        self.monotonic =
            if self.is_real { host_time(libc::CLOCK_MONOTONIC) } else { self.monotonic.saturating_add(nanos) };
    }

    pub fn realtime(&self) -> u64 {
        if self.is_real { host_time(libc::CLOCK_REALTIME) } else { START_OF_RUN.saturating_add(self.monotonic) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ClockKind {
    Realtime,
    Monotonic,
    Cpu,
    /// The CPU time of the thread with this number.
    Thread(i32),
}

impl ClockKind {
    pub fn is_cpu_time(self) -> bool {
        matches!(self, Self::Cpu | Self::Thread(_))
    }

    /// The clock of a thread that has ended stays at zero.
    pub fn read(self, clock: &VirtualClock, threads: &Threads) -> u64 {
        match self {
            Self::Realtime => clock.realtime(),
            Self::Monotonic => clock.monotonic,
            Self::Cpu => clock.cpu,
            Self::Thread(tid) => threads.position_of_tid(tid).map_or(0, |index| threads.all[index].cpu_time),
        }
    }
}

/// Seconds and a fraction in `unit`s: 1 for a `timespec`, [`MICROSECOND`] for a `timeval`.
pub(super) fn split_time(nanos: u64, unit: u64) -> [u64; 2] {
    [nanos / SECOND, nanos % SECOND / unit]
}

/// The inverse of [`split_time`].
pub(super) fn join_time([seconds, fraction]: [u64; 2], unit: u64) -> Outcome {
    require(seconds as i64 >= 0 && fraction < SECOND / unit, EINVAL)?;
    Ok(seconds.saturating_mul(SECOND).saturating_add(fraction * unit))
}

impl Memory {
    /// A `timespec`, or `None` for a null pointer.
    pub(super) fn get_timeout(&self, address: u64) -> Outcome<Option<u64>> {
        self.get_optional(address)?.map(|time| join_time(time, 1)).transpose()
    }
}

impl Process {
    pub(super) fn clock_kind(&mut self, id: u64) -> Outcome<ClockKind> {
        use libc::*;
        match id as i32 {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => Ok(ClockKind::Realtime),
            CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME | CLOCK_BOOTTIME_ALARM => {
                Ok(ClockKind::Monotonic)
            }
            CLOCK_THREAD_CPUTIME_ID => Ok(ClockKind::Thread(self.threads.current().tid)),
            // A negative id is `!tid << 3`, with bit 2 set for a thread's clock.
            id @ ..0 if id & 4 != 0 => {
                let tid = if !(id >> 3) == 0 { self.threads.current().tid } else { !(id >> 3) };
                require(self.threads.position_of_tid(tid).is_some(), EINVAL).and(Ok(ClockKind::Thread(tid)))
            }
            CLOCK_PROCESS_CPUTIME_ID | ..0 => Ok(ClockKind::Cpu),
            _ => fail(EINVAL),
        }
    }

    pub(super) fn read_clock(&self, kind: ClockKind) -> u64 {
        kind.read(&self.clock, &self.threads)
    }

    pub(super) fn clock_gettime(&mut self, [id, result, ..]: Args) -> Outcome {
        let nanos = self.clock_kind(id).map(|kind| self.read_clock(kind))?;
        self.memory.put(result, split_time(nanos, 1)).and(Ok(0))
    }

    pub(super) fn clock_getres(&mut self, [id, result, ..]: Args) -> Outcome {
        self.clock_kind(id)?;
        self.memory.put_optional(result, split_time(1, 1)).and(Ok(0))
    }

    pub(super) fn gettimeofday(&mut self, [time, zone, ..]: Args) -> Outcome {
        self.memory.put_optional(time, split_time(self.clock.realtime(), MICROSECOND))?;
        self.memory.put_optional(zone, [0u32; 2]).and(Ok(0))
    }

    pub(super) fn times(&mut self, [result, ..]: Args) -> Outcome {
        let tick = SECOND / TICKS_PER_SECOND;
        self.memory.put_optional(result, [self.clock.cpu / tick, 0, 0, 0])?;
        Ok(self.clock.monotonic / tick)
    }

    pub(super) fn getrusage(&mut self, [who, result, ..]: Args) -> Outcome {
        match who as i32 {
            libc::RUSAGE_SELF => self.put_usage(result, self.clock.cpu),
            libc::RUSAGE_CHILDREN => self.put_usage(result, 0),
            libc::RUSAGE_THREAD => {
                let nanos = self.threads.current().cpu_time;
                self.put_usage(result, nanos)
            }
            _ => fail(EINVAL),
        }
    }

    /// Writes a `struct rusage` that holds only user time: the host's figures would not repeat.
    pub(super) fn put_usage(&mut self, address: u64, nanos: u64) -> Outcome {
        let mut usage = [[0; 2]; 9];
        usage[0] = split_time(nanos, MICROSECOND);
        self.memory.put(address, usage).and(Ok(0))
    }

    pub(super) fn nanosleep(&mut self, [request, remaining, ..]: Args) -> Outcome {
        self.clock_nanosleep([libc::CLOCK_MONOTONIC as u64, 0, request, remaining, 0, 0])
    }

    pub(super) fn clock_nanosleep(&mut self, [id, flags, request, remaining, ..]: Args) -> Outcome {
        let absolute = flags as i32 & libc::TIMER_ABSTIME != 0;
        let now = self.clock_kind(id).map(|kind| self.read_clock(kind))?;
        let request = join_time(self.memory.get(request)?, 1)?;
        if self.timed_out(Some(if absolute { request.saturating_sub(now) } else { request })) {
            return Ok(0);
        }
        if !absolute && self.due_action().is_some() {
            self.memory.put_optional(remaining, split_time(self.time_left().unwrap_or(0), 1))?;
        }
        Err(Stop::Wait(Wait::default()))
    }
}
