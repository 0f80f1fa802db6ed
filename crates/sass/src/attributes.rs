//! The records of a cubin's `.nv.info` sections.

use crate::architecture::Architecture;
use crate::cubin::Cubin;

/// These hold a function's symbol and a number.
pub(crate) const FRAME_BYTES: u8 = 0x11;
pub(crate) const STACK_BYTES: u8 = 0x12;
pub(crate) const REGISTER_COUNT: u8 = 0x2f;
/// Records of an instruction's offset, a word that is unused, a count, and that many targets.
const INDIRECT_BRANCHES: u8 = 0x34;
/// What `-maxrregcount` asked for, in the head of a record.
const REGISTER_LIMIT: u8 = 0x1b;
/// The format of a record whose head gives the size of what follows. The others are only a head.
const SIZED: u8 = 4;

struct Attribute {
    kind: u8,
    /// Places in the file.
    head: usize,
    words: Vec<usize>,
}

impl Cubin {
    /// Those of a section of code, or with `None` those of the whole file.
    fn attributes(&self, of: Option<usize>) -> Vec<Attribute> {
        let is_wanted =
            |name: &str, subject| of.map_or(name == ".nv.info", |of| name.starts_with(".nv.info.") && subject == of);
        let mut found = Vec::new();
        for section in self.sections.iter().filter(|it| is_wanted(&it.name, it.subject)) {
            let mut head = section.range.start;
            while let Some(&[format, kind, low, high]) =
                self.bytes[..section.range.end].get(head..).and_then(<[u8]>::first_chunk)
            {
                let size = if format == SIZED { usize::from(u16::from_le_bytes([low, high])) } else { 0 };
                let words = (1..=size / 4).map(|word| head + 4 * word).take_while(|at| at + 4 <= section.range.end);
                found.push(Attribute { kind, head, words: words.collect() });
                head += 4 + size.next_multiple_of(4);
            }
        }
        found
    }

    fn word(&self, at: usize) -> u32 {
        self.bytes[at..].first_chunk().map_or(0, |&word| u32::from_le_bytes(word))
    }

    fn set_word(&mut self, at: usize, value: u32) {
        self.bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
    }

    /// Each function's symbol, and the place of its number.
    fn places(&self, kind: u8) -> Vec<(usize, usize)> {
        let all = self.attributes(None).into_iter().filter(|it| it.kind == kind && it.words.len() == 2);
        all.map(|it| (self.word(it.words[0]) as usize, it.words[1])).collect()
    }

    pub(crate) fn number(&self, kind: u8, symbol: usize) -> Option<u32> {
        self.places(kind).into_iter().find(|place| place.0 == symbol).map(|(_, at)| self.word(at))
    }

    /// Calls `change` with each function's symbol and number.
    pub(crate) fn change_numbers(&mut self, kind: u8, change: impl Fn(usize, u32) -> u32) {
        self.places(kind).into_iter().for_each(|(symbol, at)| self.set_word(at, change(symbol, self.word(at))));
    }

    pub(crate) fn raise_register_limit(&mut self, section: usize, count: u32) {
        for Attribute { head, .. } in self.attributes(Some(section)).into_iter().filter(|it| it.kind == REGISTER_LIMIT)
        {
            let old = self.word(head);
            self.set_word(head, old & 0xffff | (old >> 16).max(count) << 16);
        }
    }

    /// Replaces the offset of each instruction that an attribute lists.
    pub(crate) fn move_listed(&mut self, architecture: &Architecture, section: usize, moved: impl Fn(u32) -> u32) {
        for Attribute { kind, words, .. } in self.attributes(Some(section)) {
            let mut places = Vec::new();
            if let Some([length, position]) = architecture.listing_attribute(kind) {
                places.extend(words.chunks_exact(length).map(|record| record[position]));
            } else if kind == INDIRECT_BRANCHES {
                let mut rest = &words[..];
                while let [offset, _, count, targets @ ..] = rest {
                    places.push(*offset);
                    rest = targets.get(self.word(*count) as usize..).unwrap_or_default();
                }
            }
            places.into_iter().for_each(|at| self.set_word(at, moved(self.word(at))));
        }
    }
}
