//! Where each value lies in the packet that the logic sends to its host.

use serde::Serialize;

/// The first word holds flags and the second the cycle. The templates lay those out.
const HEADER_BITS: u32 = 64;

/// Bits of a packet. One of 16 bits never crosses a 32-bit word, and a longer one starts a word.
#[derive(Clone, Copy, Serialize)]
pub struct Field {
    offset: u32,
    bits: u32,
}

pub struct Packet {
    bits: u32,
    /// What follows the header, in Verilog, from the lowest bits up.
    pub parts: Vec<String>,
}

impl Packet {
    pub fn new() -> Self {
        Self { bits: HEADER_BITS, parts: Vec::new() }
    }

    /// A field of at least `bits`, which holds `signal`.
    pub fn add(&mut self, signal: String, bits: u32) -> Field {
        let bits = bits.next_power_of_two().max(16);
        if bits > 16 {
            self.end_word();
        }
        let offset = self.bits;
        self.bits += bits;
        self.parts.push(format!("{bits}'({signal})"));
        Field { offset, bits }
    }

    /// Pads to a whole number of words, and returns it.
    pub fn end_word(&mut self) -> u32 {
        if !self.bits.is_multiple_of(32) {
            self.add("1'b0".to_owned(), 16);
        }
        self.bits / 32
    }
}
