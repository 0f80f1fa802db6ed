//! What a handler file declares: handlers, storage for each site, and settings.

use crate::filter::Placement;
use whyslow_profile::gpu::Distribution;
use whyslow_ptx::{Initial, Module};

/// The header leaves each declaration as a string under this prefix.
const PREFIX: &str = "whyslow_declared_";

#[derive(Clone, Debug, Default)]
pub(crate) struct Declarations {
    pub handlers: Vec<(String, Placement)>,
    pub stores: Vec<Store>,
    /// With their usual values.
    pub settings: Vec<(String, u64)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Store {
    pub name: String,
    pub description: String,
    pub shape: Shape,
}

/// The numbers here are indices of counters among the stores.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Shape {
    Counter,
    Distribution { events: usize, rows: Side, columns: Option<Side> },
    Values { executions: usize },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Side {
    pub sum: usize,
    pub length: usize,
}

impl Shape {
    /// The 64-bit words that each site needs.
    pub fn words(self) -> usize {
        match self {
            Self::Counter => 1,
            Self::Distribution { rows, columns, .. } => rows.length * columns.map_or(1, |side| side.length),
            Self::Values { .. } => 4,
        }
    }
}

impl Declarations {
    /// Errors do not name the file.
    pub fn of(compiled: &Module) -> Result<Self, String> {
        let mut texts: Vec<(u32, &str, String)> = Vec::new();
        for variable in compiled.variables() {
            let (Some(name), Some(Initial::List(bytes))) = (variable.name.strip_prefix(PREFIX), &variable.initial)
            else {
                continue;
            };
            let bytes =
                bytes.iter().map_while(|byte| if let Initial::Int(byte) = byte { Some(*byte as u8) } else { None });
            let text = String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>()).into_owned();
            let (order, rest) = text.split_once('\t').unwrap_or_default();
            texts.push((order.parse().unwrap_or(0), name, rest.to_owned()));
        }
        texts.sort();
        let mut declarations = Self::default();
        for (_, name, text) in &texts {
            declarations.add(name, text).map_err(|problem| format!("in `{name}`, {problem}"))?;
        }
        if declarations.handlers.is_empty() {
            return Err("it has no handler; begin one with WHYSLOW_HANDLER(name, \"before memory\")".to_owned());
        }
        Ok(declarations)
    }

    fn add(&mut self, name: &str, text: &str) -> Result<(), String> {
        let fields: Vec<_> = text.split('\t').collect();
        let (shape, description) = match fields[..] {
            ["handler", ref place @ ..] => {
                self.handlers.push((name.to_owned(), place.join(" ").parse()?));
                return Ok(());
            }
            ["setting", usual] => {
                self.settings.push((name.to_owned(), number(usual)?));
                return Ok(());
            }
            ["counter", ref description @ ..] => (Shape::Counter, description),
            ["values", executions, ref description @ ..] => {
                (Shape::Values { executions: self.counter(executions)? }, description)
            }
            ["distribution", events, rows, last_row, columns, last_column, ref description @ ..] => {
                let columns = (!columns.is_empty()).then(|| self.side(columns, last_column)).transpose()?;
                let (events, rows) = (self.counter(events)?, self.side(rows, last_row)?);
                (Shape::Distribution { events, rows, columns }, description)
            }
            _ => return Err("the declaration is not one of this whyslow's header".to_owned()),
        };
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        if !name.starts_with(|first: char| first.is_ascii_alphabetic()) || !name.chars().all(is_plain) {
            return Err("the name must be ASCII letters, digits and underscores, with a letter first".to_owned());
        }
        self.stores.push(Store { name: name.to_owned(), description: description.join(" "), shape });
        Ok(())
    }

    fn counter(&self, name: &str) -> Result<usize, String> {
        let found = self.stores.iter().position(|store| store.name == name && matches!(store.shape, Shape::Counter));
        found.ok_or_else(|| format!("`{name}` is not a counter; declare it earlier with WHYSLOW_COUNTER"))
    }

    fn side(&self, sum: &str, last: &str) -> Result<Side, String> {
        match number(last)? as usize {
            last @ ..Distribution::LONGEST_SIDE => Ok(Side { sum: self.counter(sum)?, length: last + 1 }),
            _ => Err(format!("{last} is too many bins; the last may be {}", Distribution::LONGEST_SIDE - 1)),
        }
    }
}

/// An integer as C spells it. A negative one wraps around.
pub fn number(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    let digits = lower.trim_end_matches(['u', 'l']);
    let parsed = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse().or_else(|_| digits.parse().map(i64::cast_unsigned)),
    };
    parsed.map_err(|_| format!("`{text}` must be a plain decimal or hexadecimal integer"))
}
