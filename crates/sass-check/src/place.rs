//! Everything that an instruction can name and that holds a value, numbered in one range.

use std::fmt;
use std::ops::{BitAnd, BitOr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum File {
    Register,
    Predicate,
    UniformRegister,
    UniformPredicate,
    Barrier,
}

/// Each file's prefix, first number and size. The constants (RZ, PT, URZ, UPT) are not places.
const FILES: [(File, &str, u16, u16); 5] = [
    (File::Register, "R", 0, 255),
    (File::Predicate, "P", 256, 7),
    (File::UniformRegister, "UR", 264, 63),
    (File::UniformPredicate, "UP", 328, 7),
    (File::Barrier, "B", 336, 16),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(u16);

impl Place {
    pub const STACK_POINTER: Self = Self(1);

    pub fn new(file: File, number: u16) -> Self {
        Self(FILES[file as usize].2 + number)
    }

    pub fn named(name: &str) -> Option<Self> {
        let (prefix, number) = name.split_at(name.find(|letter: char| letter.is_ascii_digit())?);
        let &(file, _, _, size) = FILES.iter().find(|file| file.1 == prefix)?;
        number.parse().ok().filter(|&number| number < size).map(|number| Self::new(file, number))
    }

    pub fn file(self) -> File {
        FILES.iter().rfind(|file| file.2 <= self.0).expect("the first file starts at 0").0
    }

    pub fn number(self) -> u16 {
        self.0 - FILES[self.file() as usize].2
    }

    /// This place and those after it in its file, `count` at most.
    pub fn run(self, count: u16) -> impl Iterator<Item = Self> {
        let (_, _, first, size) = FILES[self.file() as usize];
        (self.0..(self.0 + count).min(first + size)).map(Self)
    }

    /// Whether all threads of a warp share it, even when they have diverged.
    pub fn is_shared_by_warp(self) -> bool {
        !matches!(self.file(), File::Register | File::Predicate)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", FILES[self.file() as usize].1, self.number())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Places([u64; 6]);

impl Places {
    pub const ALL: Self = Self([u64::MAX; 6]);

    pub fn has(&self, place: Place) -> bool {
        self.0[usize::from(place.0 / 64)] >> (place.0 % 64) & 1 == 1
    }

    pub fn without(self, other: Self) -> Self {
        self & Self(other.0.map(|word| !word))
    }
}

impl FromIterator<Place> for Places {
    fn from_iter<Iter: IntoIterator<Item = Place>>(places: Iter) -> Self {
        let mut set = Self::default();
        places.into_iter().for_each(|place| set.0[usize::from(place.0 / 64)] |= 1 << (place.0 % 64));
        set
    }
}

impl BitOr for Places {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}

impl BitAnd for Places {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }
}
