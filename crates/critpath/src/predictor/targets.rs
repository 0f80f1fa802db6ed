//! Guesses the targets of indirect jumps from the path that led to them.

use super::history::{History, Length};

/// In taken branches. The first is a plain target buffer.
const LENGTHS: [u32; 4] = [0, 3, 10, 32];
const MOST_CONFIDENT: u8 = 2;

#[derive(Clone, Copy, Default)]
struct Entry {
    target: u64,
    tag: u32,
    confidence: u8,
}

/// One table holds the entries of every length.
pub struct Targets {
    entries: Box<[Entry]>,
    lengths: [Length; LENGTHS.len()],
}

impl Targets {
    /// `entries` is zero or a power of two.
    pub fn new(entries: u32) -> Self {
        Self { entries: vec![Entry::default(); entries.max(1) as usize].into(), lengths: LENGTHS.map(Length::new) }
    }

    pub fn guess_and_learn(&mut self, history: &History, pc: u64, target: u64) -> u64 {
        let places = self.lengths.map(|length| {
            let hash = history.hash(length, pc);
            (hash as usize & (self.entries.len() - 1), (hash >> 32) as u32)
        });
        let provider = places.iter().rposition(|&(index, tag)| self.entries[index].tag == tag);
        let mut guess = 0;
        if let Some(provider) = provider {
            let entry = &mut self.entries[places[provider].0];
            guess = entry.target;
            match (guess == target, entry.confidence) {
                (true, confidence) => entry.confidence = MOST_CONFIDENT.min(confidence + 1),
                (false, 0) => entry.target = target,
                (false, _) => entry.confidence -= 1,
            }
        }
        if guess != target {
            for &(index, tag) in &places[provider.map_or(0, |provider| provider + 1)..] {
                let entry = &mut self.entries[index];
                if entry.confidence == 0 {
                    *entry = Entry { target, tag, confidence: 0 };
                    break;
                }
                entry.confidence -= 1;
            }
        }
        guess
    }
}
