//! The names that occur in a design's sources, to catch a misspelt signal before a long build does.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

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
            add_words(path, &mut words).map_err(|cause| ProbeError::Read { path: path.clone(), cause })?;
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

/// As a stream, since generated Verilog can be huge.
fn add_words(path: &Path, words: &mut FxHashSet<String>) -> io::Result<()> {
    let mut word = String::new();
    for byte in BufReader::new(File::open(path)?).bytes() {
        match char::from(byte?) {
            '\0' => return Err(io::Error::other("it has zero bytes; give --design the Verilog, saved as UTF-8")),
            letter if is_word_character(letter) => word.push(letter),
            _ => _ = words.insert(std::mem::take(&mut word)),
        }
    }
    words.insert(word);
    Ok(())
}
