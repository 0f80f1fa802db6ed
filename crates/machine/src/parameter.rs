//! What a description says of one key, and what else it could say.

use std::ops::RangeInclusive;

use crate::settings::Settings;
use crate::{Error, Machine, schema};

/// One key of a description.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parameter {
    /// As an override would give it, with a size in bytes. `None` if it is left out and has no plain default.
    pub value: Option<String>,
    pub domain: Domain,
}

/// The values that a key accepts, if the other keys allow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Domain {
    Numbers(RangeInclusive<u32>),
    PowersOfTwo(RangeInclusive<u32>),
    Bytes,
    Choices(Vec<String>),
    /// Names, addresses and the like, which cannot be listed.
    #[default]
    Open,
}

impl Machine {
    /// This machine with more `KEY=VALUE` overrides.
    pub fn with(&self, overrides: &[String]) -> Result<Self, Error> {
        Self::parse(&format!("{}.toml", self.name), &self.text, overrides)
    }

    /// The error is the valid key nearest to an unknown one.
    pub fn parameter(&self, key: &str) -> Result<Parameter, String> {
        let mut settings = Settings::parse(&self.name, &self.text).expect("a machine's text has been parsed before");
        settings.ask_about(key);
        schema::machine(&self.name, &mut settings).expect("a machine's text has been checked before");
        settings.answer()
    }
}
