//! A source of events, as sysfs describes it, and the encoding of its events.

use std::fs;
use std::path::{Path, PathBuf};

const WORDS: [&str; 3] = ["config", "config1", "config2"];

/// An event as `perf_event_open` takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Encoding {
    pub kind: u32,
    pub words: [u64; 3],
}

#[derive(Clone, Debug)]
pub(super) struct Pmu {
    pub name: String,
    folder: PathBuf,
    kind: u32,
    /// Where to open it in order to count everywhere.
    pub cpus: Vec<u32>,
    /// It serves many cores, and cannot tell one process from another.
    pub is_uncore: bool,
}

impl Pmu {
    pub fn at(folder: &Path, online: &[u32]) -> Option<Self> {
        let read = |file| fs::read_to_string(folder.join(file)).ok();
        let (own, shared) = (read("cpus"), read("cpumask"));
        let is_uncore = own.is_none() && shared.is_some();
        let mut cpus = own.or(shared).map_or(Some(online.to_vec()), |list| numbers(&list))?;
        cpus.retain(|cpu| online.contains(cpu));
        let (name, kind) = (folder.file_name()?.to_str()?.to_owned(), read("type")?.trim().parse().ok()?);
        (!cpus.is_empty()).then(|| Self { name, folder: folder.to_owned(), kind, cpus, is_uncore })
    }

    /// Whether it counts the events of the cores' hardware.
    pub fn is_core(&self) -> bool {
        !self.is_uncore && (self.name.starts_with("cpu") || self.name.starts_with("armv"))
    }

    /// Encodes terms such as `event=0x1a0,umask=1,edge`. One may be the name of an event that the kernel knows.
    pub fn encode(&self, terms: &str) -> Result<Encoding, String> {
        let mut encoding = Encoding { kind: self.kind, words: [0; 3] };
        for term in terms.to_ascii_lowercase().split(',').map(str::trim) {
            let named = self.file("events", term);
            for term in named.as_deref().unwrap_or(term).split(',') {
                self.set(term, &mut encoding.words)?;
            }
        }
        Ok(encoding)
    }

    fn set(&self, term: &str, words: &mut [u64; 3]) -> Result<(), String> {
        let (field, number) = term.split_once('=').map_or((term, "1"), |(field, number)| (field.trim(), number.trim()));
        let parsed = number.strip_prefix("0x").map_or(number.parse(), |digits| u64::from_str_radix(digits, 16));
        let mut value = parsed.map_err(|_| format!("{number:?} is no number such as 12 or 0x0c"))?;
        let layout = if WORDS.contains(&field) { Some(format!("{field}:0-63")) } else { self.file("format", field) };
        let layout = layout.ok_or_else(|| format!("the PMU `{}` has no event or field {field:?}", self.name))?;
        let place = layout.split_once(':').and_then(|(word, bits)| {
            let bits = numbers(bits).filter(|bits| bits.iter().all(|&bit| bit < u64::BITS))?;
            Some((WORDS.iter().position(|&it| it == word)?, bits))
        });
        let (word, bits) = place.ok_or_else(|| format!("`{field}` lies at {layout}, which whyslow cannot set"))?;
        for bit in &bits {
            words[word] = words[word] & !(1 << bit) | (value & 1) << bit;
            value >>= 1;
        }
        if value == 0 { Ok(()) } else { Err(format!("{number} does not fit the {} bits of `{field}`", bits.len())) }
    }

    fn file(&self, folder: &str, name: &str) -> Option<String> {
        let is_plain = name.chars().all(|character| character.is_ascii_alphanumeric() || "_-".contains(character));
        let text = is_plain.then(|| fs::read_to_string(self.folder.join(folder).join(name)))?;
        Some(text.ok()?.trim().to_owned())
    }
}

/// The members of a list such as `0-7,32-35`.
pub(super) fn numbers(list: &str) -> Option<Vec<u32>> {
    let mut numbers = Vec::new();
    for range in list.trim().split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        numbers.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(numbers)
}
