//! A process whose threads are spread over several cores, each of which has its own time and takes turns with the world.
//!
//! A thread never leaves its core. The clock follows the latest of the cores' modelled times.

use std::mem;

use super::Process;
use super::call::{Outcome, fail};
use super::scheduler::{POLLING_INTERVAL, TURN_SHARED, Turn};
use super::time::SECOND;
use crate::{Clock, Event, Step, ThreadId, interrupted};

struct Seat {
    clock_hz: u64,
    /// It ends at a count of the core's instructions. That of the selected core is in the process.
    turn: Turn,
    /// How far the core had come when it was last heard from.
    nanos: u64,
    /// The thread whose registers are on the core, where no signal can reach them.
    running: Option<ThreadId>,
    events: Vec<Event>,
}

pub(super) struct Cores {
    seats: Vec<Seat>,
    /// The core of each thread, repeating.
    mapping: Vec<usize>,
    selected: usize,
}

impl Cores {
    fn of(&self, thread: ThreadId) -> usize {
        self.mapping[thread.0 as usize % self.mapping.len()]
    }

    pub fn is_running(&self, thread: ThreadId) -> bool {
        self.seats[self.of(thread)].running == Some(thread)
    }

    pub fn selected(&self) -> usize {
        self.selected
    }

    pub fn select(&mut self, core: usize, turn: &mut Turn) {
        if core != self.selected {
            mem::swap(turn, &mut self.seats[self.selected].turn);
            mem::swap(turn, &mut self.seats[core].turn);
            self.selected = core;
        }
    }

    /// Hands out new events, and returns those that the selected core has yet to hear of.
    pub fn route(&mut self, events: Vec<Event>) -> Vec<Event> {
        for event in events {
            let core = match event {
                Event::ImageMapped { .. } | Event::CodeChanged(_) | Event::Unmapped(_) | Event::PerfMap(_) => {
                    self.seats.iter_mut().for_each(|seat| seat.events.push(event.clone()));
                    continue;
                }
                Event::ThreadStarted(thread)
                | Event::ThreadExited(thread)
                | Event::HandlerEntered(thread)
                | Event::HandlerReturned(thread)
                | Event::Crashed { thread, .. } => self.of(thread),
                _ => self.selected,
            };
            self.seats[core].events.push(event);
        }
        mem::take(&mut self.seats[self.selected].events)
    }
}

impl Process {
    /// Gives the process cores of these frequencies. Thread `n`, counted from the first, runs on core
    /// `mapping[n % mapping.len()]`.
    pub fn spread(&mut self, clocks_hz: &[u64], mapping: &[usize]) {
        let seat = |&clock_hz| Seat { clock_hz, turn: Turn::default(), nanos: 0, running: None, events: Vec::new() };
        self.cores = Some(Cores { seats: clocks_hz.iter().map(seat).collect(), mapping: mapping.into(), selected: 0 });
        self.clock.follows_cores = true;
    }

    pub(super) fn core_count(&self) -> usize {
        self.cores.as_ref().map_or(1, |cores| cores.seats.len())
    }

    /// The host process holds the other cores too, so it can be neither copied nor replaced.
    pub(super) fn require_own_host(&mut self, call: &str) -> Outcome<()> {
        if self.cores.is_none() {
            return Ok(());
        }
        self.warn_once(format!("{call} failed with ENOSYS, since a program in a system is one process; use threads"));
        fail(libc::ENOSYS)
    }

    /// Brings the clock up to the selected core's time. Returns the time that its thread has run, if there are cores.
    pub(super) fn follow_core(&mut self, now: Clock) -> Option<u64> {
        let cores = self.cores.as_mut()?;
        let seat = &mut cores.seats[cores.selected];
        let nanos = (u128::from(now.cycles) * u128::from(SECOND) / u128::from(seat.clock_hz)) as u64;
        let passed = nanos.saturating_sub(mem::replace(&mut seat.nanos, nanos));
        let ran = if seat.running.is_some() { passed } else { 0 };
        self.clock.instructions = now.instructions;
        self.clock.cpu += ran;
        self.clock.monotonic = self.clock.monotonic.max(nanos);
        Some(ran)
    }

    fn runnable_here(&self) -> impl Iterator<Item = ThreadId> {
        let is_here = |id: &ThreadId| self.cores.as_ref().is_some_and(|cores| cores.of(*id) == cores.selected);
        self.threads.all.iter().filter(|thread| thread.is_runnable()).map(|thread| thread.id).filter(is_here)
    }

    fn waits_for_outside(&self) -> bool {
        self.threads.all.iter().any(|thread| thread.blocked.as_ref().is_some_and(|call| call.wait.external))
    }

    pub(super) fn core_has_plans(&self) -> bool {
        self.runnable_here().count() > 1 || self.time_to_next_deadline().is_some() || self.waits_for_outside()
    }

    /// The cycle at which the selected core may next have something to do, unless another core gives it something.
    pub(super) fn core_wakes_at(&mut self, now: Clock) -> Option<u64> {
        self.catch_up(now);
        let cores = self.cores.as_mut()?;
        let seat = &mut cores.seats[cores.selected];
        let (clock_hz, last) = (seat.clock_hz, seat.running.take().and_then(|id| self.threads.position(id)));
        if let Some(index) = last {
            self.signals.need_dispatch |= self.has_pending_signals(index);
        }
        let mut timeout = 0;
        loop {
            self.retry_ready_calls(Some(timeout));
            self.attend();
            let is_stuck = !self.threads.all.iter().any(|thread| thread.is_runnable());
            let has_end = self.exit.is_some() || self.time_to_next_deadline().is_some();
            if !is_stuck || has_end || !self.waits_for_outside() || interrupted() {
                break;
            }
            timeout = POLLING_INTERVAL;
        }
        if self.exit.is_some() || self.runnable_here().next().is_some() {
            return Some(now.cycles);
        }
        let deadline = u128::from(self.clock.monotonic) + u128::from(self.time_to_next_deadline()?.max(1));
        u64::try_from((deadline * u128::from(clock_hz)).div_ceil(SECOND.into())).ok()
    }

    /// Round robin among the selected core's threads, of which one can run unless the process has ended.
    pub(super) fn next_step_on_core(&mut self, now: Clock) -> Step {
        if let Some(status) = self.exit {
            return Step::Exit(status);
        }
        let last = self.turn.thread;
        if now.instructions >= self.turn.ends_at || !self.runnable_here().any(|id| id == last) {
            let next = self.runnable_here().find(|&id| id > last).or_else(|| self.runnable_here().next());
            let thread = next.expect("the core is awake");
            if thread != last {
                self.threads.cpu(thread).drop_reservation();
            }
            self.turn = Turn { thread, ends_at: now.instructions + TURN_SHARED };
        }
        let Turn { thread, ends_at } = self.turn;
        self.cores.iter_mut().for_each(|cores| cores.seats[cores.selected].running = Some(thread));
        Step::Run { thread, instructions: ends_at - now.instructions }
    }
}
