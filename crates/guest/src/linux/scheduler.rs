//! Chooses the next thread by instruction count, and waits when none can run.

use std::ptr::null;
use std::time::{Duration, Instant};

use libc::pollfd;

use super::Process;
use super::call::{Args, Outcome};
use crate::{Clock, Step, ThreadId, host_signals};

/// Instructions in a turn, which is also the longest that a signal from outside waits.
const TURN_ALONE: u64 = 1_000_000;
pub(super) const TURN_SHARED: u64 = 100_000;
/// Real nanoseconds between tries of a call that has to poll.
pub(super) const POLLING_INTERVAL: u64 = 2_000_000;

/// Whose turn it is.
#[derive(Default)]
pub(super) struct Turn {
    pub thread: ThreadId,
    /// On the CPU-time clock.
    pub ends_at: u64,
}

impl Turn {
    pub fn end(&mut self) {
        self.ends_at = 0;
    }
}

impl Process {
    /// Charges the instructions run since the last call to the thread whose turn it is.
    pub(super) fn catch_up(&mut self, now: Clock) {
        let nanos = self.follow_core(now).unwrap_or_else(|| self.clock.advance_to(now.instructions));
        if let Some(index) = self.threads.position(self.turn.thread) {
            self.threads.all[index].cpu_time += nanos;
        }
    }

    pub(super) fn sched_yield(&mut self, _: Args) -> Outcome {
        self.turn.end();
        Ok(0)
    }

    pub(super) fn next_step(&mut self) -> Step {
        if let Some(command) = self.host_program.take() {
            self.become_host_program(&command);
        }
        loop {
            self.attend();
            if let Some(status) = self.exit {
                return Step::Exit(status);
            }
            let runnable = self.threads.position(self.turn.thread).is_some_and(|at| self.threads.all[at].is_runnable());
            if runnable && self.clock.cpu < self.turn.ends_at {
                let limits = [self.time_to_next_deadline(), self.cpu_time_to_next_timer()];
                let instructions = limits.into_iter().flatten().fold(self.turn.ends_at - self.clock.cpu, u64::min);
                return Step::Run { thread: self.turn.thread, instructions: instructions.max(1) };
            }
            let transferred = self.bytes_in_waiting_calls();
            self.retry_ready_calls(Some(0));
            // Two waiting calls may be feeding each other, and no time passes while they do.
            if !self.start_next_turn() && !self.signals.need_dispatch && transferred == self.bytes_in_waiting_calls() {
                self.idle();
            }
        }
    }

    /// Does all that has fallen due: timers, timeouts and signals.
    pub(super) fn attend(&mut self) {
        self.receive_host_signals();
        self.give_overdue_news();
        self.fire_timers();
        let now = self.clock.monotonic;
        for index in 0..self.threads.all.len() {
            if self.threads.all[index].deadline().is_some_and(|deadline| deadline <= now) {
                self.retry_call(index);
            }
        }
        self.dispatch_signals();
    }

    fn bytes_in_waiting_calls(&self) -> u64 {
        self.threads.all.iter().filter_map(|thread| thread.blocked.as_ref()).map(|call| call.attempt.progress).sum()
    }

    /// Round robin. False if no thread can run.
    fn start_next_turn(&mut self) -> bool {
        let threads = &mut self.threads.all;
        let after = threads.partition_point(|thread| thread.id <= self.turn.thread);
        let mut runnable = (after..threads.len()).chain(0..after).filter(|&index| threads[index].is_runnable());
        let Some(next) = runnable.next() else { return false };
        let length = if runnable.next().is_some() { TURN_SHARED } else { TURN_ALONE };
        let thread = &mut threads[next];
        if thread.id != self.turn.thread {
            // Another thread may have stored to the reserved address in the meantime.
            thread.cpu.drop_reservation();
        }
        self.turn = Turn { thread: thread.id, ends_at: self.clock.cpu + length };
        true
    }

    pub(super) fn time_to_next_deadline(&self) -> Option<u64> {
        let calls = self.threads.all.iter().filter_map(|thread| thread.deadline());
        let calls = calls.map(|deadline| deadline.saturating_sub(self.clock.monotonic));
        calls.chain(self.real_time_to_next_timer()).min()
    }

    /// Lets time pass. A process that only waits for itself skips ahead; one that others could affect really waits.
    fn idle(&mut self) {
        /// A longer sleep is a way of waiting for a signal, and skipping it would overflow the clock.
        const FOREVER: u64 = 365 * 24 * 3600 * 1_000_000_000;
        if self.give_news_while_idle() {
            return;
        }
        let timeout = self.time_to_next_deadline().filter(|&nanos| nanos < FOREVER);
        let waits = || self.threads.all.iter().filter_map(|thread| Some(&thread.blocked.as_ref()?.wait));
        if let Some(nanos) = timeout
            && !self.clock.is_real
            && !waits().any(|wait| wait.external)
            && !self.family.has_other_members()
        {
            return self.clock.skip(nanos);
        }
        let polling = waits().any(|wait| wait.polling).then_some(POLLING_INTERVAL);
        let started = Instant::now();
        self.retry_ready_calls(timeout.into_iter().chain(polling).min());
        self.clock.skip(timeout.unwrap_or(0).min(started.elapsed().as_nanos() as u64));
    }

    /// Waits up to `timeout` real nanoseconds for a descriptor or a signal, then retries the calls that may succeed.
    pub(super) fn retry_ready_calls(&mut self, timeout: Option<u64>) {
        let blocked = self.threads.all.iter().filter_map(|thread| thread.blocked.as_ref());
        let mut descriptors: Vec<pollfd> = blocked.flat_map(|call| &call.wait.descriptors).copied().collect();
        if timeout != Some(0) {
            descriptors.push(pollfd { fd: host_signals::queue_descriptor(), events: libc::POLLIN, revents: 0 });
        }
        poll_host(&mut descriptors, timeout);
        let mut results = descriptors.as_slice();
        for index in 0..self.threads.all.len() {
            let Some(call) = &self.threads.all[index].blocked else { continue };
            let own = results.split_off(..call.wait.descriptors.len()).unwrap_or_default();
            if call.wait.polling || own.iter().any(|descriptor| descriptor.revents != 0) {
                self.retry_call(index);
            }
        }
    }
}

/// Fills in `revents`, waiting up to `timeout` real nanoseconds. An error or a signal leaves nothing ready.
pub(super) fn poll_host(descriptors: &mut [pollfd], timeout: Option<u64>) {
    if descriptors.is_empty() {
        return;
    }
    let timeout = timeout
        .map(Duration::from_nanos)
        .map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() });
    let timeout = timeout.as_ref().map_or(null(), std::ptr::from_ref);
    // SAFETY: the pointers are valid for the call, and the count is the slice's.
    unsafe { libc::ppoll(descriptors.as_mut_ptr(), descriptors.len() as _, timeout, null()) };
}
