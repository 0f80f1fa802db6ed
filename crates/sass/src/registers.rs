//! Registers of every kind, and sets of them.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub, SubAssign};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum File {
    General,
    Uniform,
    Predicate,
    UniformPredicate,
    /// Where threads that have parted meet again.
    Barrier,
}

impl File {
    /// Each with its prefix, the bits of its numbers, and its first bit in a [`Registers`].
    const ALL: [(File, &str, u32, usize); 5] = [
        (File::General, "R", 8, 0),
        (File::Uniform, "UR", 6, 256),
        (File::Predicate, "P", 3, 320),
        (File::UniformPredicate, "UP", 3, 328),
        (File::Barrier, "B", 4, 336),
    ];

    pub(crate) fn named(prefix: &str) -> Option<File> {
        Self::ALL.iter().find(|each| each.1 == prefix).map(|each| each.0)
    }

    pub(crate) fn field_bits(self) -> u32 {
        Self::ALL[self as usize].2
    }

    /// The last number is not a register, but zero or true.
    pub(crate) fn registers(self) -> impl DoubleEndedIterator<Item = Register> {
        let count = (1u16 << self.field_bits()) - u16::from(self != File::Barrier);
        (0..count).map(move |number| Register { file: self, number: number as u8 })
    }

    pub fn is_uniform(self) -> bool {
        matches!(self, File::Uniform | File::UniformPredicate)
    }

    pub fn is_predicate(self) -> bool {
        matches!(self, File::Predicate | File::UniformPredicate)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Register {
    pub file: File,
    pub(crate) number: u8,
}

impl Register {
    pub(crate) const STACK_POINTER: Register = Register { file: File::General, number: 1 };
    pub(crate) const ZERO: Register = Register { file: File::General, number: u8::MAX };

    /// `None` also for `RZ`, `PT` and their kin.
    pub(crate) fn parse(name: &str) -> Option<Register> {
        let (prefix, digits) = name.split_at(name.find(|letter: char| letter.is_ascii_digit())?);
        Self::new(File::named(prefix)?, digits.parse().ok()?)
    }

    pub(crate) fn new(file: File, number: usize) -> Option<Register> {
        file.registers().nth(number)
    }

    /// A uniform register is not one thread's, and spilled registers are found through the stack pointer.
    pub fn can_be_overwritten(self) -> bool {
        !self.file.is_uniform() && self != Self::STACK_POINTER
    }

    /// The high half of a pair is `plus(1)`.
    pub fn plus(self, offset: u8) -> Register {
        Register { number: self.number.wrapping_add(offset), ..self }
    }

    fn bit(self) -> usize {
        File::ALL[self.file as usize].3 + usize::from(self.number)
    }
}

impl fmt::Display for Register {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", File::ALL[self.file as usize].1, self.number)
    }
}

/// A predicate, or its opposite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub register: Register,
    pub(crate) is_negated: bool,
}

impl Condition {
    pub(crate) fn parse(text: &str) -> Option<Condition> {
        let register = Register::parse(text.trim_start_matches('!')).filter(|it| it.file.is_predicate())?;
        Some(Condition { register, is_negated: text.starts_with('!') })
    }

    pub(crate) fn opposite(self) -> Condition {
        Condition { is_negated: !self.is_negated, ..self }
    }

    pub(crate) fn encoding(self) -> u64 {
        u64::from(self.register.number) | u64::from(self.is_negated) << File::Predicate.field_bits()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Registers([u64; 6]);

impl Registers {
    pub const NONE: Registers = Registers([0; 6]);
    pub const ALL: Registers = Registers([u64::MAX; 6]);
    pub const GENERAL: Registers = Registers([u64::MAX, u64::MAX, u64::MAX, u64::MAX, 0, 0]);

    pub fn has(&self, register: Register) -> bool {
        self.0[register.bit() / 64] >> (register.bit() % 64) & 1 == 1
    }

    pub fn insert(&mut self, register: Register) {
        self.0[register.bit() / 64] |= 1 << (register.bit() % 64);
    }

    pub fn meets(self, other: Registers) -> bool {
        self & other != Self::NONE
    }

    pub fn of(self, file: File) -> impl Iterator<Item = Register> {
        file.registers().filter(move |&register| self.has(register))
    }

    pub fn only(self, file: File) -> Registers {
        self.of(file).collect()
    }

    pub fn iter(self) -> impl Iterator<Item = Register> {
        File::ALL.into_iter().flat_map(move |(file, ..)| self.of(file))
    }

    fn with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|index| combine(self.0[index], other.0[index])))
    }
}

impl FromIterator<Register> for Registers {
    fn from_iter<T: IntoIterator<Item = Register>>(registers: T) -> Self {
        let mut set = Self::NONE;
        registers.into_iter().for_each(|register| set.insert(register));
        set
    }
}

impl From<Register> for Registers {
    fn from(register: Register) -> Self {
        [register].into_iter().collect()
    }
}

impl BitOr for Registers {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.with(other, |a, b| a | b)
    }
}

impl BitAnd for Registers {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.with(other, |a, b| a & b)
    }
}

impl Sub for Registers {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.with(other, |a, b| a & !b)
    }
}

impl BitOrAssign for Registers {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl SubAssign for Registers {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}
