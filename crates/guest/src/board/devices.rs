//! The devices in a board's address space, and how their interrupts are wired.

use std::ops::Range;

use super::Layout;
use super::clint::{self, Clint, TIMER};
use super::csr::EXTERNAL;
use super::host::Host;
use super::plic::{self, Plic};
use super::uart::{self, Uart};
use crate::Memory;

/// A start bit, eight of data and a stop bit.
const BITS_PER_BYTE: u64 = 10;
/// Addresses below this are more likely a null pointer's than a device's.
const NULL_PAGE: u64 = 4096;

/// Registers that read as one value, and ignore writes.
#[derive(Clone, Debug)]
pub struct Stub {
    pub range: Range<u64>,
    /// It repeats every four bytes, or every eight if it needs them.
    pub value: u64,
}

impl Stub {
    pub fn holds(&self, address: u64) -> bool {
        self.range.contains(&address)
    }

    /// What a load from an address that it holds reads.
    pub fn load(&self, address: u64, bytes: u8) -> u64 {
        let pattern = if self.value >> 32 == 0 { self.value << 32 | self.value } else { self.value };
        pattern.rotate_right(((address - self.range.start) % 8 * 8) as u32) & u64::MAX >> (64 - 8 * bytes)
    }
}

/// Times are in core cycles.
pub(super) struct Devices {
    pub clint: Clint,
    plic: Plic,
    uart: Uart,
    uart_source: usize,
    pub stubs: Vec<Stub>,
    overrides_key: Option<String>,
    /// Each device's addresses, and the accesses that it takes.
    rules: Vec<(Range<u64>, &'static str)>,
}

impl Devices {
    pub fn new(layout: &Layout) -> Self {
        let cycles_per_byte = (BITS_PER_BYTE * layout.clock_hz / layout.uart_baud.max(1)).max(1);
        let rules = [
            (layout.clint, clint::BYTES, "the CLINT, which takes aligned loads and stores at +0, +0x4000 and +0xbff8"),
            (layout.plic, plic::BYTES, "the PLIC, which takes aligned 32-bit loads and stores"),
            (
                layout.uart,
                uart::REGISTERS * layout.uart_stride,
                "the UART, which takes loads and stores at multiples of board.uart_stride",
            ),
        ];
        let rules = rules.into_iter().filter_map(|(base, bytes, rule)| Some((base?..base? + bytes, rule)));
        let stubs = layout.stubs.iter().map(|stub| (stub.range.clone(), "a stub, which takes no atomic operations"));
        Self {
            clint: Clint::new(layout.clint, layout.cycles_per_tick),
            plic: Plic::new(layout.plic),
            uart: Uart::new(layout.uart, layout.uart_stride, cycles_per_byte),
            uart_source: layout.uart_irq as usize,
            stubs: layout.stubs.clone(),
            overrides_key: layout.wiring.as_ref().and_then(|wiring| wiring.overrides_key.clone()),
            rules: rules.chain(stubs).collect(),
        }
    }

    /// Takes in what has happened by `now`.
    pub fn advance(&mut self, now: u64, host: &mut Host) {
        self.uart.advance(now, host);
        if self.uart.interrupts(now) {
            self.plic.raise(self.uart_source);
        }
    }

    /// The value of `mip`.
    pub fn pending(&self, now: u64) -> u64 {
        self.clint.pending(now) | if self.plic.interrupts() { EXTERNAL } else { 0 }
    }

    /// Cycles until one of the interrupts in `enabled` may become pending, as far as is known.
    pub fn cycles_to_change(&self, now: u64, enabled: u64) -> Option<u64> {
        let timer = self.clint.cycles_to_timer(now).filter(|_| enabled & TIMER != 0);
        let uart = self.uart.next_change(now).filter(|_| self.hears_uart(enabled));
        timer.into_iter().chain(uart.map(|time| time - now)).min()
    }

    /// Blocks until there is more input or it ends. False at once if no input could interrupt.
    pub fn await_input(&mut self, now: u64, enabled: u64, host: &mut Host) -> bool {
        self.hears_uart(enabled) && self.uart.await_input(now, host)
    }

    fn hears_uart(&self, enabled: u64) -> bool {
        enabled & EXTERNAL != 0 && self.plic.passes(self.uart_source)
    }

    pub fn load(&mut self, address: u64, bytes: u8, now: u64, host: &mut Host) -> Option<u64> {
        self.advance(now, host);
        (self.clint.load(address, bytes, now))
            .or_else(|| self.uart.load(address, now))
            .or_else(|| self.plic.load(address, bytes))
            .or_else(|| Some(self.stubs.iter().find(|stub| stub.holds(address))?.load(address, bytes)))
    }

    pub fn store(&mut self, address: u64, bytes: u8, value: u64, now: u64, host: &mut Host) -> Option<()> {
        self.advance(now, host);
        (self.clint.store(address, bytes, value, now))
            .or_else(|| self.uart.store(address, value as u8, now, host))
            .or_else(|| self.plic.store(address, bytes, value as u32))
            .or_else(|| self.stubs.iter().any(|stub| stub.holds(address)).then_some(()))
    }

    /// Why nothing served an access to `address`, and what would.
    pub fn remedy(&self, address: u64, is_load: bool) -> String {
        if let Some((_, rule)) = self.rules.iter().find(|(range, _)| range.contains(&address)) {
            return format!("that is in {rule}");
        }
        if address >= Memory::SIZE {
            return "that is beyond any RAM or stub, so suspect a wild pointer".into();
        }
        let doubt = if address < NULL_PAGE { "suspect a null pointer, but " } else { "" };
        // A stub of the usual size must not reach into a neighbour.
        let word = address - address % 4;
        let is_crowded = self.rules.iter().any(|(range, _)| range.start < word + 4 && word < range.end);
        let base = if is_crowded { address } else { word };
        let advice = format!("nothing is there; {doubt}if it is a device's register, a stub serves it with");
        if let Some(key) = &self.overrides_key {
            let stub = format!("board.stubs.at_{base:x}");
            let placing = format!("{stub}.base={base:#x}");
            let option = if is_crowded {
                format!("'{key}=[\"{placing}\",\"{stub}.size=1\"]'")
            } else {
                format!("{key}={placing}")
            };
            let value =
                if is_load { format!(", and it reads as 0 without {stub}.value=N there") } else { String::new() };
            return format!("{advice} --set {option} (if the core has a `set` already, add to that list){value}");
        }
        let stub = format!("--set board.stubs.at_{base:x}");
        let size = if is_crowded { format!(" {stub}.size=1") } else { String::new() };
        let value = if is_load { format!(", and reads as 0 without {stub}.value=N") } else { String::new() };
        format!("{advice} {stub}.base={base:#x}{size}{value}")
    }
}
