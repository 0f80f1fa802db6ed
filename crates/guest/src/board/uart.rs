//! A 16550 serial port. It sends at once, receives at the line's speed, and never has an error.

use std::collections::VecDeque;

use super::host::Host;
use super::serial_line::Line;

pub(super) const REGISTERS: u64 = 8;

const DATA: usize = 0;
const INTERRUPT_ENABLE: usize = 1;
/// Writing to it controls the FIFOs.
const INTERRUPT_ID: usize = 2;
const LINE_CONTROL: usize = 3;
const MODEM_CONTROL: usize = 4;
const LINE_STATUS: usize = 5;
const MODEM_STATUS: usize = 6;

const ON_RECEIVED: u8 = 0x01;
const ON_SENT: u8 = 0x02;

const NO_INTERRUPT: u8 = 0x01;
const SENT: u8 = 0x02;
const RECEIVED: u8 = 0x04;
const TIMED_OUT: u8 = 0x0c;
const HAS_FIFOS: u8 = 0xc0;

const USE_FIFOS: u8 = 0x01;
const CLEAR_RECEIVED: u8 = 0x02;
const CLEAR_UNSENT: u8 = 0x04;
const FIFO_BYTES: usize = 16;
/// By the top two bits of the FIFO control.
const TRIGGER_LEVELS: [usize; 4] = [1, 4, 8, 14];
/// Fewer bytes than the trigger level interrupt once nothing has come or gone for as long as so many would take.
const TIMEOUT_BYTES: u64 = 4;

/// While this bit of the line control is set, the first two registers are the baud rate divisor.
const DIVISOR_LATCH: u8 = 0x80;
const LOOPBACK: u8 = 0x10;
const DATA_READY: u8 = 0x01;
const TRANSMITTER_EMPTY: u8 = 0x60;
/// Carrier, data set ready and clear to send.
const CONNECTED: u8 = 0xb0;

pub(super) struct Uart {
    base: Option<u64>,
    stride: u64,
    /// As last written.
    registers: [u8; REGISTERS as usize],
    divisor: [u8; 2],
    received: VecDeque<u8>,
    /// When a byte last entered or left `received`.
    last_moved: u64,
    /// The transmitter has emptied, and the program has not been told.
    has_sent: bool,
    /// The line status has been read since the last byte was sent.
    is_polled: bool,
    line: Line,
}

impl Uart {
    pub fn new(base: Option<u64>, stride: u64, cycles_per_byte: u64) -> Self {
        Self {
            base,
            stride,
            registers: [0; _],
            divisor: [0; 2],
            received: VecDeque::new(),
            last_moved: 0,
            has_sent: false,
            is_polled: false,
            line: Line::new(cycles_per_byte),
        }
    }

    /// Takes in what has arrived by `now`. It must come before any other look at the port.
    pub fn advance(&mut self, now: u64, host: &mut Host) {
        while self.can_receive()
            && let Some((byte, arrival)) = self.line.take(now, host)
        {
            self.received.push_back(byte);
            self.last_moved = arrival;
        }
    }

    pub fn interrupts(&self, now: u64) -> bool {
        self.cause(now) != NO_INTERRUPT
    }

    /// The next time after `now` at which the port may interrupt of its own accord.
    pub fn next_change(&self, now: u64) -> Option<u64> {
        let arrival = self.line.next_arrival().filter(|_| self.can_receive());
        arrival.into_iter().chain(self.timeout()).filter(|&time| time > now && self.enables(ON_RECEIVED)).min()
    }

    /// Blocks until standard input has more or ends. False at once if that could not lead to an interrupt.
    pub fn await_input(&mut self, now: u64, host: &mut Host) -> bool {
        let is_awaited = self.enables(ON_RECEIVED) && self.can_receive() && self.line.is_silent();
        if is_awaited {
            self.line.hold_until(now);
            self.line.listen(now, true, host);
        }
        is_awaited
    }

    pub fn load(&mut self, address: u64, now: u64) -> Option<u64> {
        Some(u64::from(match self.register_at(address)? {
            index @ (DATA | INTERRUPT_ENABLE) if self.shows_divisor() => self.divisor[index],
            DATA => {
                self.make_room(now);
                self.received.pop_front().unwrap_or(0)
            }
            INTERRUPT_ID => {
                let cause = self.cause(now);
                self.has_sent &= cause != SENT;
                cause | if self.uses_fifos() { HAS_FIFOS } else { 0 }
            }
            LINE_STATUS => {
                // A program that only prints looks once for each byte.
                if std::mem::replace(&mut self.is_polled, true) {
                    self.line.open(now);
                }
                TRANSMITTER_EMPTY | if self.received.is_empty() { 0 } else { DATA_READY }
            }
            MODEM_STATUS if self.is_looped() => {
                let outputs = self.registers[MODEM_CONTROL];
                (outputs & 0x0c) << 4 | (outputs & 0x01) << 5 | (outputs & 0x02) << 3
            }
            MODEM_STATUS => CONNECTED,
            index => self.registers[index],
        }))
    }

    pub fn store(&mut self, address: u64, value: u8, now: u64, host: &mut Host) -> Option<()> {
        match self.register_at(address)? {
            index @ (DATA | INTERRUPT_ENABLE) if self.shows_divisor() => self.divisor[index] = value,
            DATA => self.send(value, now, host),
            INTERRUPT_ENABLE => {
                self.has_sent |= value & ON_SENT != 0 && !self.enables(ON_SENT);
                self.registers[INTERRUPT_ENABLE] = value & 0x0f;
                if self.enables(ON_RECEIVED) {
                    self.line.open(now);
                }
            }
            INTERRUPT_ID => {
                let changes_mode = (value & USE_FIFOS != 0) != self.uses_fifos();
                if changes_mode || value & CLEAR_RECEIVED != 0 {
                    self.make_room(now);
                    self.received.clear();
                }
                self.has_sent |= changes_mode || value & CLEAR_UNSENT != 0;
                self.registers[INTERRUPT_ID] = value;
            }
            MODEM_CONTROL => {
                self.make_room(now);
                self.registers[MODEM_CONTROL] = value & 0x1f;
            }
            index => self.registers[index] = value,
        }
        Some(())
    }

    fn send(&mut self, byte: u8, now: u64, host: &mut Host) {
        (self.has_sent, self.is_polled) = (true, false);
        if !self.is_looped() {
            host.print(&[byte]);
        } else if !self.is_full() {
            self.received.push_back(byte);
            self.last_moved = now;
        }
    }

    /// Comes before whatever may let the line go on.
    fn make_room(&mut self, now: u64) {
        if !self.can_receive() {
            self.line.hold_until(now);
        }
        self.last_moved = now;
    }

    fn cause(&self, now: u64) -> u8 {
        let level = if self.uses_fifos() { TRIGGER_LEVELS[usize::from(self.registers[INTERRUPT_ID] >> 6)] } else { 1 };
        if self.enables(ON_RECEIVED) && self.received.len() >= level {
            RECEIVED
        } else if self.enables(ON_RECEIVED) && self.timeout().is_some_and(|time| time <= now) {
            TIMED_OUT
        } else if self.enables(ON_SENT) && self.has_sent {
            SENT
        } else {
            NO_INTERRUPT
        }
    }

    fn timeout(&self) -> Option<u64> {
        (!self.received.is_empty()).then(|| self.last_moved + TIMEOUT_BYTES * self.line.cycles_per_byte)
    }

    fn register_at(&self, address: u64) -> Option<usize> {
        let offset = address.checked_sub(self.base?).filter(|offset| offset.is_multiple_of(self.stride))?;
        (offset / self.stride < REGISTERS).then(|| (offset / self.stride) as usize)
    }

    fn can_receive(&self) -> bool {
        !self.is_looped() && !self.is_full()
    }

    fn is_full(&self) -> bool {
        self.received.len() >= if self.uses_fifos() { FIFO_BYTES } else { 1 }
    }

    fn enables(&self, interrupt: u8) -> bool {
        self.registers[INTERRUPT_ENABLE] & interrupt != 0
    }

    fn uses_fifos(&self) -> bool {
        self.registers[INTERRUPT_ID] & USE_FIFOS != 0
    }

    fn is_looped(&self) -> bool {
        self.registers[MODEM_CONTROL] & LOOPBACK != 0
    }

    fn shows_divisor(&self) -> bool {
        self.registers[LINE_CONTROL] & DIVISOR_LATCH != 0
    }
}
