//! The way of an access: from its core's pause, through the queue of a port, to its answer.

use whyslow_engine::attached::{Access, AccessKind, Answer, Atomicity, Need, SOFTWARE_INTERRUPT};

use super::coherence::Snooped;
use super::interconnect::{Source, Transfer};
use super::seat::{COHERENCE_MISSES, LLC_MISSES, Route, State, Timing};
use super::{Simulation, members};

/// A store ends the reservations this close to it.
const RESERVED_BYTES: u64 = 8;

impl Simulation<'_> {
    /// For a core that has just paused, perhaps ahead of the others.
    #[inline]
    pub(super) fn request(&mut self, index: usize) {
        let seat = &mut self.seats[index];
        match seat.route() {
            // Nothing that another core does can make these hit.
            Route::Memory { memory, is_shared, .. }
                if !is_shared || matches!(seat.core.need(), Need::Line | Need::Word) =>
            {
                let since = seat.since;
                self.enqueue(index, self.interconnect.port_of_memory(memory), since);
            }
            _ => (seat.state, self.due[index]) = (State::Arriving, seat.since),
        }
    }

    #[inline]
    pub(super) fn enqueue(&mut self, index: usize, port: u8, ready: u64) {
        (self.seats[index].state, self.seats[index].ready) = (State::Queued, ready);
        (self.due[index], self.awaited[index]) = (self.interconnect.enqueue(port, index, ready), port);
    }

    /// Answers an access that needs no bus, and runs its core on.
    #[inline]
    pub(super) fn answer_now(&mut self, index: usize, answer: Answer) {
        self.seats[index].answer(Timing { ready: self.now, contention: 0, done: self.now }, answer);
        self.advance(index);
    }

    /// Every other core has now come as far as this one's access.
    pub(super) fn arrive(&mut self, index: usize) {
        let access = *self.seats[index].access();
        match self.seats[index].route() {
            Route::Channel(channel) => self.arrive_at_channel(index, channel),
            Route::SoftwareInterrupts { base } => {
                let target = self.siblings(index)[(access.address - base) as usize / 4];
                if access.kind == AccessKind::Store {
                    self.set_interrupt(target, SOFTWARE_INTERRUPT, access.value & 1 == 1);
                }
                let value = u64::from(self.seats[target].lines & SOFTWARE_INTERRUPT != 0);
                self.answer_now(index, Answer { value, ..Answer::default() });
            }
            Route::Memory { memory, space, .. } => match self.seats[index].core.need() {
                Need::Failure => self.answer_now(index, Answer::default()),
                Need::Line | Need::Word => self.enqueue(index, self.interconnect.port_of_memory(memory), self.now),
                Need::Ownership if self.directory.has_other_holders(space + access.address, index) => {
                    self.enqueue(index, self.interconnect.port_of_memory(memory), self.now);
                }
                Need::Ownership | Need::Nothing => {
                    self.follow_reservations(index, &access);
                    let watches = self.directory.hit(index, space, &access, self.now);
                    self.answer_now(index, Answer { watches, ..Answer::default() });
                }
            },
        }
    }

    /// The core has won its port.
    #[inline]
    pub(super) fn grant(&mut self, index: usize) {
        let seat = &mut self.seats[index];
        let (access, ready, need) = (*seat.access(), seat.ready, seat.core.need());
        let (memory, space, is_shared) = match seat.route() {
            Route::Memory { memory, space, is_shared } => (memory, space, is_shared),
            Route::Channel(channel) => return self.grant_mailbox(index, channel),
            Route::SoftwareInterrupts { .. } => unreachable!("the CLINT is not on the bus"),
        };
        let is_cached = self.description.memories[memory].is_cached;
        let is_data = matches!(access.kind, AccessKind::Load | AccessKind::Store) && need != Need::Failure;
        let mut snooped = Snooped::default();
        if is_shared && is_data {
            self.follow_reservations(index, &access);
            if is_cached && self.is_coherent {
                snooped = self.directory.snoop(index, space, &access, need, &mut self.seats, self.now);
            }
        }
        let seat = &mut self.seats[index];
        let has_cache = || self.description.cores[seat.place].machine.l1d.is_some();
        let is_written_through = need == Need::Word && is_cached && access.kind == AccessKind::Store && has_cache();
        let transfer = Transfer {
            source: match need {
                Need::Failure => Source::Device,
                Need::Ownership | Need::Nothing => Source::Nowhere,
                Need::Line | Need::Word if snooped.was_dirty => Source::Cache,
                Need::Line | Need::Word => Source::Memory(memory),
            },
            port: self.interconnect.port_of_memory(memory),
            address: space + access.address,
            bytes: if need == Need::Line { self.description.line } else { access.bytes.into() },
            writes: access.kind == AccessKind::Writeback || need == Need::Word && access.kind == AccessKind::Store,
            is_posted: access.kind == AccessKind::Writeback
                || is_written_through && access.atomicity == Atomicity::None,
        };
        let (timing, has_missed) = self.interconnect.carry(index, &transfer, ready, self.now, seat.period);
        let mut answer = Answer { watches: snooped.watches, ..Answer::default() };
        (answer.counts[COHERENCE_MISSES], answer.counts[LLC_MISSES]) =
            (snooped.is_coherence_miss.into(), has_missed.into());
        if snooped.watches {
            let first_level = self.description.cores[seat.place].machine.l1d.filter(|_| need == Need::Line);
            let cycles = seat.delay(&timing) + first_level.map_or(0, |cache| cache.miss_penalty.into());
            self.directory.classify(index, space, &access, need, &snooped, cycles);
        }
        seat.answer(timing, answer);
        self.advance(index);
    }

    /// Caches see to their own reservations, when they lose a line. This is for the accesses that bypass them.
    #[inline]
    fn follow_reservations(&mut self, index: usize, access: &Access) {
        if access.atomicity == Atomicity::Reserves && self.seats[index].core.need() == Need::Word {
            self.reserving |= 1 << index;
        } else if access.kind == AccessKind::Store {
            let range = access.address & !(RESERVED_BYTES - 1)..access.address + u64::from(access.bytes);
            for other in members(self.reserving & !(1 << index)) {
                self.seats[other].core.break_reservation(range.clone());
            }
        }
    }
}
