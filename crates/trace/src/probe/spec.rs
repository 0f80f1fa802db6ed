//! A probe file, as it is written.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::{Fault, ProbeError};

const MAX_BYTES: u64 = 1 << 20;

pub type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub name: Option<Text>,
    pub module: Text,
    pub clock: Text,
    pub reset: Option<Text>,
    pub pc_bits: Option<Spanned<u32>>,
    pub period: Option<Spanned<u32>>,
    pub start: Option<Text>,
    pub stop: Option<Text>,
    #[serde(default)]
    pub commit: Vec<Commit>,
    #[serde(default)]
    pub event: Vec<Event>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Commit {
    pub valid: Text,
    pub pc: Text,
    pub instruction: Option<Text>,
    pub trapped: Option<Text>,
    pub interrupted: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Event {
    pub name: Text,
    pub expression: Text,
    pub kind: Option<Text>,
    pub width: Option<Spanned<u32>>,
    pub delay: Option<Spanned<u32>>,
    #[serde(default)]
    pub description: String,
}

pub fn read(path: &Path) -> Result<String, ProbeError> {
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(MAX_BYTES + 1))).and_then(|text| {
        let too_large = || io::Error::other("it is over 1 MiB, so it is no probe file");
        if text.len() as u64 > MAX_BYTES { Err(too_large()) } else { Ok(text) }
    });
    text.map_err(|cause| ProbeError::Read { path: path.to_owned(), cause })
}

pub fn parse(text: &str) -> Result<Spec, Fault> {
    let fault = |error: toml::de::Error| Fault {
        at: error.span().map_or(0, |span| span.start),
        problem: error.message().to_owned(),
    };
    let mut table = DeTable::parse(text).map_err(fault)?;
    normalise(table.get_mut())?;
    Spec::deserialize(Deserializer::from(table)).map_err(fault)
}

/// Keys may be in any case, with hyphens, or plural, and a lone table stands for a list of one.
fn normalise(table: &mut DeTable) -> Result<(), Fault> {
    for (mut key, mut value) in std::mem::take(table) {
        let plain = key.get_ref().to_lowercase().replace('-', "_");
        let plain =
            if matches!(&*plain, "commits" | "events") { plain.trim_end_matches('s').to_owned() } else { plain };
        *key.get_mut() = plain.into();
        if value.get_ref().is_table() {
            value = Spanned::new(value.span(), DeValue::Array([value].into_iter().collect()));
        }
        if let DeValue::Array(items) = value.get_mut() {
            for item in items.iter_mut() {
                if let DeValue::Table(inner) = item.get_mut() {
                    normalise(inner)?;
                }
            }
        }
        if table.insert(key.clone(), value).is_some() {
            return Err(super::fault(&key, format!("`{}` is given in two spellings; keep one", key.get_ref())));
        }
    }
    Ok(())
}
