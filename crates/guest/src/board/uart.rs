//! The transmitter of a 16550 serial port with byte-wide registers. It is always ready, and never interrupts.

use super::host::Host;

const DATA: usize = 0;
const INTERRUPT_ENABLE: usize = 1;
const INTERRUPT_ID: usize = 2;
const LINE_CONTROL: usize = 3;
const LINE_STATUS: usize = 5;

const NO_INTERRUPT: u8 = 0x01;
const TRANSMITTER_EMPTY: u8 = 0x60;
/// While this bit of the line control is set, the first two registers are the baud rate divisor.
const DIVISOR_LATCH: u8 = 0x80;

pub(super) struct Uart {
    base: Option<u64>,
    registers: [u8; 8],
    divisor: [u8; 2],
}

impl Uart {
    pub fn new(base: Option<u64>) -> Self {
        Self { base, registers: [0; 8], divisor: [0; 2] }
    }

    pub fn load(&self, address: u64) -> Option<u64> {
        Some(u64::from(match self.register_at(address)? {
            index @ (DATA | INTERRUPT_ENABLE) if self.shows_divisor() => self.divisor[index],
            INTERRUPT_ID => NO_INTERRUPT,
            LINE_STATUS => TRANSMITTER_EMPTY,
            index => self.registers[index],
        }))
    }

    pub fn store(&mut self, address: u64, value: u8, host: &mut Host) -> Option<()> {
        match self.register_at(address)? {
            index @ (DATA | INTERRUPT_ENABLE) if self.shows_divisor() => self.divisor[index] = value,
            DATA => host.print(&[value]),
            index => self.registers[index] = value,
        }
        Some(())
    }

    fn register_at(&self, address: u64) -> Option<usize> {
        usize::try_from(address.checked_sub(self.base?)?).ok().filter(|&index| index < self.registers.len())
    }

    fn shows_divisor(&self) -> bool {
        self.registers[LINE_CONTROL] & DIVISOR_LATCH != 0
    }
}
