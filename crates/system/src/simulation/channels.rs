//! FIFOs and mailboxes: a queue of words behind three registers.

use std::collections::VecDeque;

use whyslow_engine::attached::{AccessKind, Answer, Atomicity, EXTERNAL_INTERRUPT};
use whyslow_profile::system;

use super::interconnect::{Source, Transfer};
use super::seat::State;
use super::{Simulation, members};
use crate::description::Channel;
use crate::time::{NEVER, Ticks};

const DATA: u64 = 0;
/// The words that can be read, and that can be written, without waiting.
const LEVEL: u64 = 8;
const ROOM: u64 = 12;

#[derive(Default)]
pub struct Queue {
    /// Seats.
    reader: usize,
    writer: Option<usize>,
    /// Each with the time from which it can be read.
    words: VecDeque<(u64, u64)>,
    blocked: u32,
    passed: u64,
    most_held: usize,
    /// Ticks that writers, and the reader, have waited.
    waits: [u64; 2],
}

impl Queue {
    pub fn new(reader: usize, writer: Option<usize>) -> Self {
        Self { reader, writer, ..Self::default() }
    }

    /// What a register other than the data holds at `time`.
    pub fn status(&self, channel: &Channel, address: u64, time: u64) -> Option<u64> {
        match address - channel.address {
            LEVEL => Some(self.words.partition_point(|word| word.1 <= time) as u64),
            ROOM => Some(u64::from(channel.depth) - self.words.len() as u64),
            _ => None,
        }
    }

    pub fn report(&self, channel: &Channel, ticks: Ticks) -> system::Channel {
        system::Channel {
            name: channel.name.clone(),
            kind: channel.kind().into(),
            depth: channel.depth,
            words: self.passed,
            most_held: self.most_held as u32,
            full_nanoseconds: ticks.nanos(self.waits[0]),
            empty_nanoseconds: ticks.nanos(self.waits[1]),
        }
    }
}

impl Simulation<'_> {
    pub(super) fn arrive_at_channel(&mut self, seat: usize, channel: usize) {
        if let Some(mistake) = self.mistake(seat, channel) {
            let (core, channel) =
                (&self.description.cores[self.seats[seat].place], &self.description.channels[channel]);
            let warning =
                format!("{}: {mistake} {} `{}` ({})", core.name, channel.kind(), channel.name, channel.origin);
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
            return self.answer_now(seat, Answer { is_fault: true, ..Answer::default() });
        }
        if self.must_wait(seat, channel) {
            return;
        }
        if self.queues[channel].writer.is_none() {
            return self.enqueue(seat, self.interconnect.port_of_mailbox(channel), self.now);
        }
        let value = self.operate(seat, channel, self.now);
        self.answer_now(seat, Answer { value, ..Answer::default() });
    }

    pub(super) fn grant_mailbox(&mut self, index: usize, channel: usize) {
        // Another writer may have filled it meanwhile.
        if self.must_wait(index, channel) {
            return;
        }
        let (seat, port) = (&self.seats[index], self.interconnect.port_of_mailbox(channel));
        let (address, bytes, ready) = (seat.access().address, seat.access().bytes.into(), seat.ready);
        let transfer = Transfer { source: Source::Device, port, address, bytes, writes: false, is_posted: false };
        let (timing, _) = self.interconnect.carry(index, &transfer, ready, self.now, seat.period);
        let value = self.operate(index, channel, ready);
        let reader = self.queues[channel].reader;
        let has_mail = self.queues.iter().any(|it| it.writer.is_none() && it.reader == reader && !it.words.is_empty());
        self.set_interrupt(reader, EXTERNAL_INTERRUPT, has_mail);
        self.seats[index].answer(timing, Answer { value, ..Answer::default() });
        self.advance(index);
    }

    /// What is wrong with an access, as the start of a sentence that ends in the channel.
    fn mistake(&self, seat: usize, channel: usize) -> Option<&'static str> {
        let (access, queue) = (self.seats[seat].access(), &self.queues[channel]);
        match (access.address - self.description.channels[channel].address, access.kind) {
            _ if access.atomicity != Atomicity::None => Some("atomic instructions do not work on"),
            (DATA, AccessKind::Load) => (seat != queue.reader).then_some("only its `reader` may take words from"),
            (DATA, _) => queue.writer.filter(|&writer| writer != seat).map(|_| "only its `writer` may put words into"),
            (LEVEL | ROOM, AccessKind::Load) => None,
            _ => Some("there is only data at +0, and a level and room to read at +8 and +12, in"),
        }
    }

    /// If so, the core is due again once it can go on, or is blocked until another core says.
    fn must_wait(&mut self, seat: usize, channel: usize) -> bool {
        let (described, queue) = (&self.description.channels[channel], &mut self.queues[channel]);
        let access = self.seats[seat].access();
        let ready = match access.kind {
            _ if access.address != described.address + DATA => self.now,
            AccessKind::Load => queue.words.front().map_or(NEVER, |word| word.1),
            _ if queue.words.len() < described.depth as usize => self.now,
            _ => NEVER,
        };
        if ready > self.now {
            queue.blocked |= u32::from(ready == NEVER) << seat;
            (self.seats[seat].state, self.due[seat]) =
                (if ready == NEVER { State::Blocked } else { State::Arriving }, ready);
        }
        ready > self.now
    }

    /// Performs an access that has been free to go since `ready`, and returns what it reads.
    fn operate(&mut self, index: usize, channel: usize, ready: u64) -> u64 {
        let (described, queue, seat) =
            (&self.description.channels[channel], &mut self.queues[channel], &self.seats[index]);
        let access = seat.access();
        if let Some(status) = queue.status(described, access.address, self.now) {
            return status;
        }
        queue.waits[usize::from(access.kind == AccessKind::Load)] += ready - seat.since;
        let value = if access.kind == AccessKind::Load {
            queue.passed += 1;
            queue.words.pop_front().map_or(0, |word| word.0)
        } else {
            queue.words.push_back((access.value, self.now + seat.period.ticks(described.latency.into())));
            queue.most_held = queue.most_held.max(queue.words.len());
            0
        };
        for other in members(std::mem::take(&mut queue.blocked)) {
            if self.seats[other].state == State::Blocked {
                (self.seats[other].state, self.due[other]) = (State::Arriving, self.now);
            }
        }
        value
    }
}
