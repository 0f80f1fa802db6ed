//! `--start` and `--stop`, as users write them.

use std::fmt;
use std::str::FromStr;

/// A moment in a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// The first instruction of any function of this name.
    Function(String),
    /// The instruction at this address, in memory or in the program's file.
    Address(u64),
    /// The first boundary between blocks at or after this modelled cycle.
    Cycle(u64),
    /// Any instruction whose first four bytes, read as a little-endian number, equal `value` under `mask`.
    Instruction { value: u32, mask: u32 },
}

/// A trigger that is misspelt, or could never fire.
#[derive(Debug, thiserror::Error)]
pub enum TriggerError {
    #[error("a trigger is func:NAME, pc:ADDR, cycle:N or insn:VALUE/MASK, for example func:main")]
    Form,
    #[error("{text:?} is not a {bits}-bit number; write it in decimal, or in hexadecimal after 0x")]
    Number { text: String, bits: usize },
    #[error("{value:#x} has bits outside the mask {mask:#x}, so nothing matches; clear them or widen the mask")]
    OutsideMask { value: u32, mask: u32 },
    #[error("no instruction starts at the odd address {0:#x}; take one from `whyslow report --annotate`")]
    OddAddress(u64),
    #[error("there is no function called {name}{}", advice(nearest))]
    UnknownFunction { name: String, nearest: Vec<String> },
    #[error("--worst: there is no function called {name}{}; if it was inlined, mark it noinline", hint(nearest))]
    UnknownTimed { name: String, nearest: Vec<String> },
}

impl TriggerError {
    /// The same complaint about a function that is to be timed, for which no address will do.
    pub fn for_timing(self) -> Self {
        match self {
            Self::UnknownFunction { name, nearest } => Self::UnknownTimed { name, nearest },
            other => other,
        }
    }
}

fn hint(nearest: &[String]) -> String {
    if nearest.is_empty() { String::new() } else { format!(" (nearest: {})", nearest.join(", ")) }
}

fn advice(nearest: &[String]) -> String {
    format!("{}; if it was inlined or stripped, mark it noinline or use pc:ADDR", hint(nearest))
}

fn number<T: TryFrom<u64>>(text: &str) -> Result<T, TriggerError> {
    let digits = text.replace('_', "");
    let parsed = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
    let number = parsed.ok().and_then(|number| T::try_from(number).ok());
    number.ok_or_else(|| TriggerError::Number { text: text.to_owned(), bits: size_of::<T>() * 8 })
}

/// The instructions that FireSim's guest commands run: `addi x0, x1, 0` and `addi x0, x2, 0`.
const FIRESIM_MARKERS: [(&str, u32); 2] =
    [("firesim-start-trigger", 0x0000_8013), ("firesim-end-trigger", 0x0001_0013)];

fn sixteen_hex_digits(text: &str) -> Option<u64> {
    let digits = text.strip_prefix("0x").unwrap_or(text);
    u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 16)
}

impl FromStr for Trigger {
    type Err = TriggerError;

    fn from_str(text: &str) -> Result<Self, TriggerError> {
        if let Some(&(_, value)) = FIRESIM_MARKERS.iter().find(|(name, _)| *name == text) {
            return Ok(Self::Instruction { value, mask: u32::MAX });
        }
        match text.split_once(':').ok_or(TriggerError::Form)? {
            ("func", name) if !name.is_empty() => Ok(Self::Function(name.to_owned())),
            ("pc", address) => number(address).map(Self::Address),
            ("cycle", cycle) => number(cycle).map(Self::Cycle),
            // FireSim writes the mask and the value as one number.
            ("insn", pattern) if let Some(both) = sixteen_hex_digits(pattern) => {
                let mask = (both >> 32) as u32;
                Ok(Self::Instruction { value: both as u32 & mask, mask })
            }
            ("insn", pattern) => {
                let (value, mask) = pattern.split_once('/').ok_or(TriggerError::Form)?;
                let (value, mask): (u32, u32) = (number(value)?, number(mask)?);
                if value & !mask != 0 {
                    return Err(TriggerError::OutsideMask { value, mask });
                }
                Ok(Self::Instruction { value, mask })
            }
            _ => Err(TriggerError::Form),
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(name) => write!(f, "func:{name}"),
            Self::Address(address) => write!(f, "pc:{address:#x}"),
            Self::Cycle(cycle) => write!(f, "cycle:{cycle}"),
            Self::Instruction { value, mask } => write!(f, "insn:{value:#x}/{mask:#x}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_parses_and_prints() {
        for (text, trigger) in [
            ("func:a::b", Trigger::Function("a::b".into())),
            ("pc:0x80000010", Trigger::Address(0x8000_0010)),
            ("cycle:1000", Trigger::Cycle(1000)),
            ("insn:0x13/0x7f", Trigger::Instruction { value: 0x13, mask: 0x7f }),
        ] {
            assert_eq!(text.parse::<Trigger>().unwrap(), trigger);
            assert_eq!(trigger.to_string(), text);
        }
    }

    #[test]
    fn firesim_spellings_are_masks_too() {
        for (text, same) in [
            ("firesim-start-trigger", "insn:0x8013/0xffffffff"),
            ("firesim-end-trigger", "insn:ffffffff00010013"),
            ("insn:0x0000007F00008013", "insn:0x13/0x7f"),
        ] {
            assert_eq!(text.parse::<Trigger>().unwrap(), same.parse().unwrap());
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [
            ("main", "func:NAME"),
            ("func:", "func:NAME"),
            ("insn:0x13", "VALUE/MASK"),
            ("pc:10a4", "after 0x"),
            ("cycle:-1", "64-bit number"),
            ("insn:0x100000000/1", "32-bit number"),
            ("insn:0x13/0x3", "outside the mask"),
        ] {
            let message = text.parse::<Trigger>().unwrap_err().to_string();
            assert!(message.contains(expected), "{text}: {message}");
        }
    }
}
