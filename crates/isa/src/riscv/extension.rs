//! Names the extensions that the decoder does not cover, so that an error can say which one to compile without.

use super::decode::Encoding;
use super::{decode, length};
use crate::Xlen;

/// The extension that an undecodable instruction belongs to, such as `"V"` or `"Zfh"`.
///
/// `None` if [`decode`] accepts it or its encoding is not a known one. Only the fields that tell extensions apart are
/// looked at, so a reserved encoding may be credited to its neighbour.
pub fn extension_of(bits: u32, xlen: Xlen) -> Option<&'static str> {
    if decode(bits, xlen).is_some() {
        return None;
    }
    let known = if length(bits as u16) == 2 { compressed(Encoding(bits)) } else { standard(Encoding(bits)) };
    known.or_else(|| decode(bits, Xlen::Rv64).map(|_| "RV64"))
}

/// The extension that adds a control and status register, if [`decode`] does not cover it.
pub fn extension_of_csr(number: u16) -> Option<&'static str> {
    match number {
        0x008..=0x00a | 0x00f | 0xc20..=0xc22 => Some("V"),
        0x015 => Some("Zkr"),
        0x017 => Some("Zcmt"),
        _ => None,
    }
}

fn compressed(e: Encoding) -> Option<&'static str> {
    match (e.field(1, 0), e.field(15, 10), e.field(6, 5)) {
        (0, 0x20..=0x23, _) | (1, 0x27, 2 | 3) => Some("Zcb"),
        _ if e.0 & 0xf8ff == 0x6081 => Some("Zcmop"),
        _ => None,
    }
}

fn standard(e: Encoding) -> Option<&'static str> {
    Some(match (e.field(6, 0), e.funct3()) {
        (0x57 | 0x77, _) | (0x07 | 0x27, 0 | 5..=7) => "V",
        (0x07 | 0x27, 1) => "Zfh",
        (0x07 | 0x27, 4) => "Q",
        (0x43 | 0x47 | 0x4b | 0x4f, _) => float_format(e.field(26, 25))?,
        (0x53, _) => float(e)?,
        (0x2f, 0..=4) if e.field(31, 27) == 5 => "Zacas",
        (0x2f, 0 | 1) => "Zabha",
        (0x0f, 2) if e.field(31, 20) == 4 => "Zicboz",
        (0x0f, 2) => "Zicbom",
        (0x33 | 0x3b, _) => register(e)?,
        (0x13, _) => immediate(e)?,
        (0x73, _) => system(e)?,
        (0x0b | 0x2b | 0x5b | 0x7b, _) => "custom",
        _ => return None,
    })
}

fn float_format(format: u32) -> Option<&'static str> {
    match format {
        2 => Some("Zfh"),
        3 => Some("Q"),
        _ => None,
    }
}

fn float(e: Encoding) -> Option<&'static str> {
    match (e.field(31, 27), e.funct3(), e.rs2()) {
        (0x05, 2 | 3, _) | (0x08, _, 4 | 5) | (0x14, 4 | 5, _) | (0x16, 0, _) | (0x18, 1, 8) | (0x1c | 0x1e, 0, 1) => {
            Some("Zfa")
        }
        (0x08, _, 6 | 8) => Some("Zfbfmin"),
        (0x08, _, from @ (2 | 3)) => float_format(from.into()),
        _ => float_format(e.field(26, 25)),
    }
}

fn register(e: Encoding) -> Option<&'static str> {
    Some(match (e.funct7(), e.funct3()) {
        (0x05, 1..=3) => "Zbc",
        (0x04, 4 | 7) => "Zbkb",
        (0x14, 2 | 4) => "Zbkx",
        (0x28..=0x2b | 0x2e | 0x2f, 0) => "Zknh",
        (funct7, 0) => match funct7 & 31 {
            0x11 | 0x13 | 0x19 | 0x1b => "Zkne",
            0x15 | 0x17 | 0x1d | 0x1f => "Zknd",
            0x18 | 0x1a => "Zksed",
            _ => return None,
        },
        _ => return None,
    })
}

fn immediate(e: Encoding) -> Option<&'static str> {
    Some(match (e.funct3(), e.field(31, 20)) {
        (5, 0x687) | (1 | 5, 0x08f) => "Zbkb",
        (1, 0x100..=0x107) => "Zknh",
        (1, 0x108 | 0x109) => "Zksh",
        (1, 0x300) => "Zknd",
        (1, 0x310..=0x31a) => "Zkne",
        _ => return None,
    })
}

fn system(e: Encoding) -> Option<&'static str> {
    Some(match (e.funct3(), e.funct7(), e.rs2()) {
        (0, 0x00, 0x0d | 0x1d) => "Zawrs",
        (0, 0x08, 2) | (0, 0x09, _) => "S",
        (0, 0x0b | 0x0c, _) => "Svinval",
        (0, 0x11 | 0x13 | 0x31 | 0x33, _) | (4, 0x30..=0x37, _) => "H",
        (4, 0x40.., _) => "Zimop",
        _ => return None,
    })
}
