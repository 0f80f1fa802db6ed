//! Multipliers and dividers whose latency depends on their operands.

use std::sync::{Arc, LazyLock, OnceLock};

use whyslow_isa::{Class, Fusion, Op, Xlen};

use crate::LatencyTable;

/// The most that a table can hold, unless the first operand is zero. A slack cuts it down to any smaller cost.
pub(crate) static UNLESS_ZERO: LazyLock<Arc<LatencyTable>> =
    LazyLock::new(|| Arc::new(LatencyTable(std::array::from_fn(|at| if at < 128 { 0 } else { u8::MAX }))));

/// When a bit-serial divider finishes before its full latency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EarlyExit {
    Never,
    /// It spots a zero divisor in its first cycle and answers in the second.
    ZeroDivisor,
    /// It skips the quotient bits that the operands' lengths show to be zero.
    LeadingZeros,
    /// The same, but the difference of the lengths wraps, so a dividend shorter than its divisor skips little.
    LeadingZerosWrapping,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Divider {
    pub early_exit: EarlyExit,
    /// Negating the operands takes a cycle, and so does negating the result.
    pub sign_cycles: bool,
}

/// The latency of one form of operation: at least `shortest`, plus what `extra` says.
#[derive(Clone, Debug)]
pub(crate) struct Spread {
    pub shortest: u32,
    pub extra: Option<Arc<LatencyTable>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Iterative {
    register_bits: u32,
    /// Bits of its first operand that the multiplier takes in a cycle; zero if its latency is fixed.
    multiplier_bits: u32,
    divider: Divider,
    /// By operation, width and signedness. Built on first use, because most programs use few of them.
    spreads: [OnceLock<Spread>; 8],
}

impl Iterative {
    pub fn new(xlen: Xlen, multiplier_bits: u32, divider: Divider) -> Self {
        Self { register_bits: xlen.bits(), multiplier_bits, divider, spreads: Default::default() }
    }

    /// `None` if `op` always takes `full`, the latency of its class.
    pub fn spread(&self, op: &Op, full: u32) -> Option<&Spread> {
        let divides = match op.class {
            _ if matches!(op.fusion, Fusion::Described(_)) => return None,
            Class::Mul if self.multiplier_bits > 0 => false,
            Class::Div if self.divider.early_exit != EarlyExit::Never || self.divider.sign_cycles => true,
            _ => return None,
        };
        let width = if op.word { 32 } else { self.register_bits };
        let form = usize::from(divides) * 4 + usize::from(op.word) * 2 + usize::from(divides && op.signed);
        Some(self.spreads[form].get_or_init(|| {
            tabulate(|a, b| {
                let operand = |magnitude| Operand::new(magnitude, width, divides && op.signed);
                if divides { self.divide(full, operand(a), operand(b)) } else { self.multiply(full, width, operand(a)) }
            })
        }))
    }

    fn multiply(&self, full: u32, width: u32, multiplier: Operand) -> u32 {
        let steps_for = |bits: u32| bits.div_ceil(self.multiplier_bits);
        // Seeing that only zeros remain takes a step of its own.
        let steps = (steps_for(multiplier.bits).max(1) + 1).min(steps_for(width));
        full.saturating_sub(steps_for(self.register_bits) - steps).max(1)
    }

    fn divide(&self, full: u32, dividend: Operand, divisor: Operand) -> u32 {
        let longer_by = dividend.bits.max(1) as i32 - divisor.bits.max(1) as i32;
        let by_zero = divisor.bits == 0 && !divisor.negative;
        // Shifting the zeros out takes the place of one step.
        let skipped = |longer_by: i32| self.register_bits.saturating_sub(longer_by as u32 + 2);
        let saved = match self.divider.early_exit {
            EarlyExit::ZeroDivisor if by_zero => full.saturating_sub(2),
            EarlyExit::LeadingZeros if !by_zero => skipped(longer_by.max(0)),
            EarlyExit::LeadingZerosWrapping if !by_zero => skipped(longer_by.rem_euclid(self.register_bits as i32)),
            _ => 0,
        };
        let negations =
            u32::from(dividend.negative || divisor.negative) + u32::from(dividend.negative != divisor.negative);
        full.saturating_sub(saved).max(1) + if self.divider.sign_cycles { negations } else { 0 }
    }
}

/// What a magnitude says about a value.
#[derive(Clone, Copy)]
struct Operand {
    /// The length of its absolute value.
    bits: u32,
    negative: bool,
}

impl Operand {
    fn new(magnitude: usize, width: u32, signed: bool) -> Self {
        let (top_bit, bits) = (magnitude >= 64, (magnitude as u32 % 64).min(width));
        Self { bits: if top_bit && !signed { width } else { bits }, negative: top_bit && signed }
    }
}

fn tabulate(latency: impl Fn(usize, usize) -> u32) -> Spread {
    let mut table = LatencyTable(std::array::from_fn(|at| latency(at / 128, at % 128) as u8));
    let shortest = table.0.iter().copied().min().unwrap_or(1);
    table.0.iter_mut().for_each(|cycles| *cycles -= shortest);
    Spread { shortest: shortest.into(), extra: table.0.iter().any(|&extra| extra > 0).then(|| Arc::new(table)) }
}
