//! The far end of the serial port: standard input, sent at the port's speed.

use std::collections::VecDeque;

use super::host::{Host, Typed};

/// Asking the host costs a system call, so an idle pipe or terminal is asked only once in so many cycles.
const LOOK_CYCLES: u64 = 1 << 16;

pub(super) struct Line {
    pub cycles_per_byte: u64,
    waiting: VecDeque<u8>,
    /// Standard input is left alone until the program listens.
    is_open: bool,
    has_ended: bool,
    /// When the first that waits arrives.
    due: u64,
    next_look: u64,
}

impl Line {
    pub fn new(cycles_per_byte: u64) -> Self {
        Self { cycles_per_byte, waiting: VecDeque::new(), is_open: false, has_ended: false, due: 0, next_look: 0 }
    }

    pub fn open(&mut self, now: u64) {
        if !std::mem::replace(&mut self.is_open, true) {
            self.due = now + self.cycles_per_byte;
        }
    }

    /// The next byte and when it arrived, if that was by `now`.
    pub fn take(&mut self, now: u64, host: &mut Host) -> Option<(u8, u64)> {
        if self.is_silent() && now >= self.next_look {
            self.hold_until(now);
            self.listen(now, false, host);
        }
        let arrival = self.next_arrival().filter(|&due| due <= now)?;
        let byte = self.waiting.pop_front()?;
        self.due += self.cycles_per_byte;
        if self.is_silent() {
            self.listen(now, false, host);
        }
        Some((byte, arrival))
    }

    /// The sender has had to wait, so no byte is ever lost.
    pub fn hold_until(&mut self, now: u64) {
        self.due = self.due.max(now);
    }

    pub fn next_arrival(&self) -> Option<u64> {
        (!self.waiting.is_empty()).then_some(self.due)
    }

    /// Nothing is on its way, but more may come.
    pub fn is_silent(&self) -> bool {
        self.is_open && !self.has_ended && self.waiting.is_empty()
    }

    pub fn listen(&mut self, now: u64, blocks: bool, host: &mut Host) {
        match host.read_typed(blocks) {
            Typed::Bytes(bytes) => self.waiting.extend(bytes),
            Typed::Nothing => self.next_look = now + LOOK_CYCLES,
            Typed::End => self.has_ended = true,
        }
    }
}
