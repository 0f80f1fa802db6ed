//! Puts the cores' pauses in order of time, and serves each.
//!
//! Every core runs on until it needs something, so at any moment each has one next event. The earliest is served, and
//! that core runs on again. Contention is therefore exact. Only what needs no pause can be out of order, by at most a
//! quantum: an interrupt for a running core, and hits on a line that another core is about to take.

mod accesses;
mod channels;
mod coherence;
mod deadlock;
mod interconnect;
mod seat;
mod shared_cache;
mod sharing;

use std::time::Duration;

use whyslow_engine::attached::{MOST_CORES, Pause};
use whyslow_guest::{ExitStatus, interrupted};
use whyslow_profile::system::{self, Ending};

use self::channels::Queue;
use self::coherence::Directory;
use self::interconnect::{Interconnect, NO_PORT};
use self::seat::State;
pub use self::seat::{Route, Seat, metrics};
use crate::description::{Description, Sharing};
use crate::time::{NEVER, Ticks};

/// Where no core can affect another without a pause, the quantum only decides how often they change places.
const UNOBSERVABLE_QUANTUM: u64 = 1 << 16;
const EVENTS_BETWEEN_LOOKS: u32 = 1 << 10;
/// A line stays watched for this many quanta after cores last fought over it.
const WATCHED_QUANTA: u64 = 16;
/// Cycles before the first search for cores that only spin. Later ones come as the run grows by an eighth.
const FIRST_SEARCH: u64 = 1 << 18;

pub struct Simulation<'a> {
    description: &'a Description,
    ticks: Ticks,
    /// The cores that have a program.
    seats: Vec<Seat>,
    /// By seat: when its next event is due, and the port that it must also wait for.
    due: [u64; MOST_CORES],
    awaited: [u8; MOST_CORES],
    interconnect: Interconnect<'a>,
    directory: Directory,
    queues: Vec<Queue>,
    /// The seats that have ever made a reservation without a cache.
    reserving: u32,
    is_coherent: bool,
    now: u64,
    search_interval: u64,
    status: Option<ExitStatus>,
    warnings: Vec<String>,
}

/// What a run leaves.
pub struct Results {
    /// Only its advice is missing.
    pub system: system::System,
    /// For each of `system.cores`.
    pub outcomes: Vec<whyslow_engine::Outcome>,
    pub status: ExitStatus,
    pub warnings: Vec<String>,
}

impl<'a> Simulation<'a> {
    pub fn new(description: &'a Description, mut seats: Vec<Seat>) -> Self {
        let clock_of = |seat: &Seat| description.cores[seat.place].machine.clock_hz;
        let ticks = Ticks::common_to(seats.iter().map(clock_of).chain([description.bus.clock_hz]));
        let fastest = ticks.period(seats.iter().map(clock_of).max().unwrap_or(1));
        let has_interrupts = description.channels.iter().any(|channel| channel.writer.is_none());
        let has_threads = description.programs.iter().any(|program| program.sharing == Sharing::Threads);
        let is_observable = has_interrupts || has_threads || description.has_coherence();
        let quantum = fastest.ticks(if is_observable { description.quantum } else { UNOBSERVABLE_QUANTUM });
        for seat in &mut seats {
            seat.period = ticks.period(clock_of(seat));
            seat.quantum = seat.period.cycles(quantum);
        }
        let seat_of = |core| seats.iter().position(|seat| seat.place == core).expect("both ends have programs");
        let queue = |it: &crate::description::Channel| Queue::new(seat_of(it.reader), it.writer.map(seat_of));
        Self {
            description,
            ticks,
            due: std::array::from_fn(|seat| if seat < seats.len() { 0 } else { NEVER }),
            awaited: [NO_PORT; MOST_CORES],
            interconnect: Interconnect::new(description, ticks.period(description.bus.clock_hz)),
            directory: Directory::new(description.line, WATCHED_QUANTA * quantum),
            queues: description.channels.iter().map(queue).collect(),
            seats,
            reserving: 0,
            is_coherent: description.has_coherence(),
            now: 0,
            search_interval: fastest.ticks(FIRST_SEARCH),
            status: None,
            warnings: Vec::new(),
        }
    }

    pub fn run(&mut self, limit: Option<Duration>, progress: &mut dyn FnMut(u64)) -> Ending {
        let limit = limit.map_or(NEVER, |limit| self.ticks.of(limit));
        let (mut next_search, mut progress_when_stuck) = (self.search_interval, None);
        loop {
            for _ in 0..EVENTS_BETWEEN_LOOKS {
                let (time, seat) = self.earliest();
                if time >= NEVER {
                    // Input from outside may have made a thread runnable without its core hearing of it.
                    if progress_when_stuck.replace(self.instructions()) == Some(self.instructions()) {
                        self.now = self.seats.iter().map(Seat::last_active).fold(self.now, u64::max);
                        return Ending::Deadlock;
                    }
                    (0..self.seats.len()).for_each(|seat| self.wake(seat));
                    continue;
                }
                if time >= limit {
                    self.now = limit;
                    return Ending::Limit;
                }
                self.now = time;
                if let Some(ending) = self.serve(seat) {
                    return ending;
                }
            }
            if interrupted() {
                self.status = Some(ExitStatus::Signal(libc::SIGINT));
                return Ending::Interrupted;
            }
            if self.now >= next_search {
                if self.only_spins() {
                    return Ending::Deadlock;
                }
                next_search = self.now + self.search_interval.max(self.now / 8);
            }
            progress(self.instructions());
        }
    }

    fn instructions(&self) -> u64 {
        self.seats.iter().map(|seat| seat.core.instructions()).sum()
    }

    /// At one time, all else comes before arbitration, so that every request of that moment takes part.
    #[inline]
    fn earliest(&self) -> (u64, usize) {
        let (mut least, mut first) = (u64::MAX, 0);
        for (seat, (&due, &port)) in self.due.iter().zip(&self.awaited).take(self.seats.len()).enumerate() {
            let key = 2 * due.max(self.interconnect.free_at(port)) + u64::from(port != NO_PORT);
            (least, first) = if key < least { (key, seat) } else { (least, first) };
        }
        (least / 2, first)
    }

    #[inline]
    fn serve(&mut self, seat: usize) -> Option<Ending> {
        match self.seats[seat].state {
            State::Queued => {
                let winner = self.interconnect.arbitrate(self.awaited[seat], self.now, &self.due);
                self.awaited[winner] = NO_PORT;
                self.grant(winner);
            }
            State::Arriving => self.arrive(seat),
            State::Running => {
                let is_calling = self.seats[seat].is_linux && self.seats[seat].core.is_calling();
                self.advance(seat);
                if is_calling {
                    self.siblings(seat).into_iter().filter(|&other| other != seat).for_each(|other| self.wake(other));
                }
            }
            State::Asleep => {
                self.seats[seat].wait_until(self.now);
                self.advance(seat);
            }
            State::Exiting(status) => return self.exit(seat, status),
            State::Blocked | State::Done => unreachable!("it is never due"),
        }
        None
    }

    /// Runs a core to its next event.
    #[inline]
    fn advance(&mut self, index: usize) {
        let seat = &mut self.seats[index];
        let is_overdue = std::mem::take(&mut seat.has_stalled_long);
        let until = if is_overdue { 0 } else { seat.period.cycles(self.now) + seat.quantum };
        let pause = seat.core.run(until);
        if let Pause::Access(access) = pause {
            (seat.access, seat.since) = (Some(access), seat.period.ticks(access.cycle));
            return self.request(index);
        }
        seat.since = seat.period.ticks(seat.core.cycles());
        (seat.state, self.due[index]) = match pause {
            Pause::Idle { wakes_at } => (State::Asleep, wakes_at.map_or(NEVER, |cycle| seat.period.ticks(cycle))),
            Pause::Exited(status) => (State::Exiting(status), seat.since),
            Pause::Time | Pause::Access(_) => (State::Running, seat.since),
        };
    }

    /// Has a sleeping core look whether it has something to do.
    fn wake(&mut self, seat: usize) {
        if self.seats[seat].state == State::Asleep {
            self.due[seat] = self.due[seat].min(self.now.max(self.seats[seat].since));
        }
    }

    fn set_interrupt(&mut self, index: usize, line: u64, is_high: bool) {
        let seat = &mut self.seats[index];
        let lines = if is_high { seat.lines | line } else { seat.lines & !line };
        if std::mem::replace(&mut seat.lines, lines) != lines {
            seat.core.set_interrupts(lines);
            self.wake(index);
        }
    }

    /// The seats in the same address space as this one, by hart.
    fn siblings(&self, seat: usize) -> Vec<usize> {
        let program = &self.description.programs[self.seats[seat].program];
        if program.sharing == Sharing::Copies {
            return vec![seat];
        }
        program.cores().into_iter().filter_map(|core| self.seats.iter().position(|seat| seat.place == core)).collect()
    }

    /// A program ends with its first hart, and a failure ends the system.
    fn exit(&mut self, seat: usize, status: ExitStatus) -> Option<Ending> {
        let siblings = self.siblings(seat);
        let ends_program = siblings[0] == seat || self.seats[seat].is_linux;
        for ended in if ends_program { siblings } else { vec![seat] } {
            self.interconnect.withdraw(std::mem::replace(&mut self.awaited[ended], NO_PORT), ended);
            self.due[ended] = NEVER;
            self.seats[ended].end(self.now, Some(status));
        }
        if status != ExitStatus::Code(0) {
            self.status = Some(status);
            return Some(if interrupted() { Ending::Interrupted } else { Ending::Failure });
        }
        let is_over = |seat: &Seat| seat.state == State::Done || self.description.programs[seat.program].is_background;
        self.seats.iter().all(is_over).then_some(Ending::Finished)
    }

    pub fn finish(mut self, ending: Ending) -> Results {
        let waits: Vec<_> = (0..self.seats.len()).map(|seat| self.wait_of(seat, ending)).collect();
        let now = self.now;
        self.seats.iter_mut().for_each(|seat| seat.end(now, None));
        let false_sharing = self.directory.false_sharing(&mut self.seats, self.description);
        let channels = self.description.channels.iter().zip(&self.queues);
        let mut system = system::System {
            nanoseconds: self.ticks.nanos(now),
            links: self.interconnect.links(now, self.ticks),
            channels: channels.map(|(channel, queue)| queue.report(channel, self.ticks)).collect(),
            false_sharing,
            ..system::System::default()
        };
        system.set_ending(ending);
        let mut outcomes = Vec::new();
        for (seat, wait) in self.seats.into_iter().zip(waits) {
            let (core, outcome) = seat.report(self.description, now);
            system.cores.push(system::Core { wait, ..core });
            outcomes.push(outcome);
        }
        Results { system, outcomes, status: self.status.unwrap_or(ExitStatus::Code(0)), warnings: self.warnings }
    }
}

/// The numbers of the bits that are set, from the lowest.
#[inline]
fn members(mut set: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}
