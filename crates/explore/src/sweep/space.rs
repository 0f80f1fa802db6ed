//! The parameters of a sweep, and the points that they span.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use super::values;

/// Every point's description is checked before the first runs, and all are shown on one page.
pub const MAX_POINTS: usize = 10_000;

/// What a parameter changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The description to start from.
    Machine,
    /// The compiler's flags.
    Cflags,
    /// Keys of the description.
    Keys,
}

/// One dimension of the space.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// `machine`, `cflags`, or keys joined by `+`, which then all take each value.
    pub key: String,
    /// No two are the same, and there is at least one.
    pub values: Vec<String>,
    /// Where the user wrote it: an option, or a file and line.
    pub origin: String,
}

impl Parameter {
    /// Reads the `KEY=V1,V2,…` of a `--vary`.
    pub fn parse(text: &str) -> Result<Self> {
        let origin = format!("--vary {text}");
        let (key, list) = text.split_once('=').unwrap_or((text, ""));
        let items = values::split(list).with_context(|| origin.clone())?;
        Self::new(key, items, origin)
    }

    /// Each of the `items` is a value or a range.
    pub fn new<'a>(key: &str, items: impl IntoIterator<Item = &'a str>, origin: String) -> Result<Self> {
        let mut values = Vec::new();
        for item in items {
            values.extend(values::expand(item).with_context(|| origin.clone())?);
        }
        let mut seen = HashSet::new();
        values.retain(|value| seen.insert(value.clone()));
        let keys: Vec<_> = key.split('+').map(str::trim).collect();
        let is_named = keys.iter().all(|key| !key.contains('=') && !key.split('.').any(str::is_empty));
        ensure!(is_named && !values.is_empty(), "{origin}: give a key and its values, as in l1d.size=16K,32K");
        let own = ["machine", "cflags"].into_iter().find(|own| own.eq_ignore_ascii_case(key.trim()));
        Ok(Self { key: own.map_or_else(|| keys.join("+"), String::from), values, origin })
    }

    pub fn kind(&self) -> Kind {
        match &*self.key {
            "machine" => Kind::Machine,
            "cflags" => Kind::Cflags,
            _ => Kind::Keys,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.key.split('+')
    }
}

/// A point is the index of a value for each parameter.
#[derive(Clone, Debug)]
pub struct Space {
    pub parameters: Vec<Parameter>,
}

impl Space {
    pub fn new(parameters: Vec<Parameter>) -> Result<Self> {
        ensure!(!parameters.is_empty(), "nothing varies; give --vary KEY=V1,V2,…, --space FILE, or -m more than once");
        let keys = || parameters.iter().flat_map(|parameter| parameter.keys().map(move |key| (key, parameter)));
        for (index, (key, later)) in keys().enumerate() {
            if let Some((_, earlier)) = keys().take(index).find(|(other, _)| *other == key) {
                bail!("{}: `{key}` is already varied by {}; list all its values once", later.origin, earlier.origin);
            }
        }
        Ok(Self { parameters })
    }

    /// The number of points, or `usize::MAX` if there are more.
    pub fn size(&self) -> usize {
        self.parameters.iter().fold(1, |size, parameter| size.saturating_mul(parameter.values.len()))
    }

    /// Every point. The last parameter changes fastest.
    pub fn grid(&self) -> impl Iterator<Item = Vec<u32>> {
        (0..self.size()).map(|mut index| {
            let mut point = vec![0; self.parameters.len()];
            for (choice, parameter) in point.iter_mut().zip(&self.parameters).rev() {
                *choice = (index % parameter.values.len()) as u32;
                index /= parameter.values.len();
            }
            point
        })
    }

    /// Every point once, in a random order. A larger sample with the same seed therefore holds a smaller one.
    pub fn draws(&self, seed: u64) -> Draws<'_> {
        let decks = vec![Vec::new(); self.parameters.len()];
        Draws { space: self, random: fastrand::Rng::with_seed(seed), decks, seen: HashSet::new() }
    }
}

/// Each parameter's values are dealt from a shuffled deck, so that even a small sample has them all about equally often.
pub struct Draws<'a> {
    space: &'a Space,
    random: fastrand::Rng,
    decks: Vec<Vec<u32>>,
    seen: HashSet<Vec<u32>>,
}

impl Iterator for Draws<'_> {
    type Item = Vec<u32>;

    fn next(&mut self) -> Option<Vec<u32>> {
        while self.seen.len() < self.space.size() {
            let mut point = Vec::new();
            for (deck, parameter) in self.decks.iter_mut().zip(&self.space.parameters) {
                if deck.is_empty() {
                    deck.extend(0..parameter.values.len() as u32);
                    self.random.shuffle(deck);
                }
                point.extend(deck.pop());
            }
            if self.seen.insert(point.clone()) {
                return Some(point);
            }
        }
        None
    }
}
