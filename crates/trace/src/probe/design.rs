//! The names that occur in a design's sources, to catch a misspelt signal before a long build does.

use std::fs;
use std::path::PathBuf;

use rustc_hash::FxHashSet;
use whyslow_symbols::nearest_names;

use super::ProbeError;
use super::expression::is_word_character;

/// Every word, whatever its scope: elaborating the design is the simulator's job.
pub struct Design(Option<FxHashSet<String>>);

impl Design {
    pub fn read(sources: &[PathBuf]) -> Result<Self, ProbeError> {
        let mut words = FxHashSet::default();
        for path in sources {
            let bytes = fs::read(path).map_err(|cause| ProbeError::Read { path: path.clone(), cause })?;
            words.extend(String::from_utf8_lossy(&bytes).split(|letter| !is_word_character(letter)).map(str::to_owned));
        }
        Ok(Self((!sources.is_empty()).then_some(words)))
    }

    pub fn check(&self, name: &str) -> Result<(), String> {
        let Some(words) = self.0.as_ref().filter(|words| !words.contains(name)) else { return Ok(()) };
        let nearest = nearest_names(name, words.iter().cloned());
        let nearest = if nearest.is_empty() { String::new() } else { format!(" (nearest: {})", nearest.join(", ")) };
        Err(format!("the design has no `{name}`{nearest}; correct it, or add its file to --design"))
    }
}
