//! The signals that a waveform declares, and which of them the user means.

use std::ops::Range;

use whyslow_symbols::nearest_names;

use crate::read::Problem;

const MAX_NAME_BYTES: usize = 1 << 30;
const MAX_PATH_BYTES: usize = 1 << 16;
const NAMES_SHOWN: usize = 4;

/// The signals of a commit port, by their paths or the ends of those. Each list has an entry for each commit slot.
#[derive(Clone, Debug, Default)]
pub struct Signals {
    pub clock: Option<String>,
    pub valid: Vec<String>,
    pub pc: Vec<String>,
    /// May be empty.
    pub instruction: Vec<String>,
}

struct Declared<Id> {
    path: String,
    /// The same for all the names of one net.
    id: Id,
    width: u32,
    /// The number of its rightmost bit.
    lowest_bit: u32,
}

/// Some bits of a signal.
#[derive(Clone)]
pub(super) struct Tap<Id> {
    pub id: Id,
    /// Counted from the right.
    pub bits: Range<u32>,
    /// The bits below those that the design leaves out, as in `pc[31:1]`.
    pub shift: u32,
}

pub(super) struct Hierarchy<Id> {
    signals: Vec<Declared<Id>>,
    path: String,
    /// The length of `path` outside each open scope.
    scopes: Vec<usize>,
    name_bytes: usize,
}

/// Splits `name[7:0]` into the name and its left and right bit. `name[3]` gives 3 for both.
fn split_range(text: &str) -> Option<(&str, u32, u32)> {
    let (name, range) = text.strip_suffix(']')?.rsplit_once('[')?;
    let (left, right) = range.split_once(':').unwrap_or((range, range));
    Some((name.trim_end(), left.trim().parse().ok()?, right.trim().parse().ok()?))
}

impl<Id: Clone + PartialEq> Hierarchy<Id> {
    pub fn new() -> Self {
        Self { signals: Vec::new(), path: String::new(), scopes: Vec::new(), name_bytes: 0 }
    }

    pub fn enter(&mut self, scope: &[u8]) -> Result<(), Problem> {
        self.scopes.push(self.path.len());
        self.path.push_str(&String::from_utf8_lossy(scope));
        self.path.push('.');
        if self.path.len() > MAX_PATH_BYTES { Err(Problem::TooLarge("64 KiB for a signal's path")) } else { Ok(()) }
    }

    pub fn leave(&mut self) {
        self.path.truncate(self.scopes.pop().unwrap_or(0));
    }

    /// `name` may end in a range of bits.
    pub fn declare(&mut self, name: &[u8], id: Id, width: u32) -> Result<(), Problem> {
        let name = String::from_utf8_lossy(name);
        // A lone index belongs to the name: this is an element of an array, or one bit of a vector.
        let range = split_range(&name).filter(|(stem, ..)| name[stem.len()..].contains(':'));
        let (name, lowest_bit) = range.map_or((&*name, 0), |(name, left, right)| (name, left.min(right)));
        let path = format!("{}{}", self.path, name.trim_start_matches('\\').replace(' ', ""));
        self.name_bytes += path.len() + size_of::<Declared<Id>>();
        self.signals.push(Declared { path, id, width, lowest_bit });
        if self.name_bytes > MAX_NAME_BYTES { Err(Problem::TooLarge("1 GiB of signal names")) } else { Ok(()) }
    }

    /// The clock, and then each slot's valid flag, PC and instruction, if that is given.
    pub fn taps(&self, signals: &Signals) -> Result<Vec<Tap<Id>>, Problem> {
        let needed = |flag, hints: &[&str], widths: Range<u32>| {
            let is_likely = |signal: &&Declared<Id>| {
                let name = last_part(&signal.path).to_lowercase();
                widths.contains(&signal.width) && hints.iter().any(|hint| name.contains(hint))
            };
            let mut likely: Vec<_> = self.signals.iter().filter(is_likely).map(|signal| &signal.path[..]).collect();
            likely.sort_by_key(|path| (!path.contains("rvfi"), path.len()));
            Problem::SignalNeeded { flag, suggestion: suggest("; it has ", &likely) }
        };
        let clock = signals.clock.as_ref().ok_or_else(|| needed("--clock", &["clk", "clock"], 1..2))?;
        if signals.valid.is_empty() {
            return Err(needed("--valid", &["valid", "commit", "retire"], 1..2));
        }
        if signals.pc.is_empty() {
            return Err(needed("--pc", &["pc", "iaddr"], 8..65));
        }
        let slots = signals.valid.len();
        for (flag, count) in [("--pc", signals.pc.len()), ("--instruction", signals.instruction.len())] {
            if count != slots && count > 0 {
                return Err(Problem::UnequalSlots { flag, slots, count });
            }
        }
        let mut taps = vec![self.tap("--clock", clock, 1..2, "1 bit")?];
        for slot in 0..slots {
            taps.push(self.tap("--valid", &signals.valid[slot], 1..2, "1 bit")?);
            taps.push(self.tap("--pc", &signals.pc[slot], 2..65, "2 to 64 bits")?);
            if let Some(name) = signals.instruction.get(slot) {
                taps.push(self.tap("--instruction", name, 16..33, "16 to 32 bits")?);
            }
        }
        Ok(taps)
    }

    fn tap(
        &self,
        flag: &'static str,
        name: &str,
        widths: Range<u32>,
        expected: &'static str,
    ) -> Result<Tap<Id>, Problem> {
        let path = name.trim().trim_start_matches('/').replace('/', ".").replace(' ', "");
        let tap = if let Some(signal) = self.find(flag, &path)? {
            Tap { id: signal.id.clone(), bits: 0..signal.width, shift: signal.lowest_bit }
        } else if let Some((stem, left, right)) = split_range(&path)
            && let Some(signal) = self.find(flag, stem)?
        {
            let (low, high) = (left.min(right), left.max(right));
            let Some(start) = low.checked_sub(signal.lowest_bit).filter(|_| high - signal.lowest_bit < signal.width)
            else {
                let highest = (u64::from(signal.lowest_bit) + u64::from(signal.width)).saturating_sub(1);
                let suggestion = format!("; the bits of {} are [{highest}:{}]", signal.path, signal.lowest_bit);
                return Err(Problem::NoSuchSignal { flag, name: name.to_owned(), suggestion });
            };
            let shift = if start == 0 { signal.lowest_bit } else { 0 };
            Tap { id: signal.id.clone(), bits: start..start + (high - low) + 1, shift }
        } else {
            return Err(Problem::NoSuchSignal { flag, name: name.to_owned(), suggestion: self.nearest(&path) });
        };
        let width = tap.bits.end - tap.bits.start;
        if !widths.contains(&width) {
            return Err(Problem::SignalWidth { flag, name: name.to_owned(), width, expected });
        }
        Ok(Tap { shift: if width > 1 && tap.shift <= 2 { tap.shift } else { 0 }, ..tap })
    }

    fn find(&self, flag: &'static str, path: &str) -> Result<Option<&Declared<Id>>, Problem> {
        let ends_so = |signal: &&Declared<Id>| signal.path.strip_suffix(path).is_some_and(|rest| rest.ends_with('.'));
        if let Some(exact) = self.signals.iter().find(|signal| signal.path == path) {
            return Ok(Some(exact));
        }
        let matches: Vec<_> = self.signals.iter().filter(ends_so).collect();
        if matches.iter().any(|signal| signal.id != matches[0].id) {
            let paths: Vec<_> = matches.iter().map(|signal| &signal.path[..]).collect();
            return Err(Problem::AmbiguousSignal { flag, name: path.to_owned(), matches: suggest("", &paths) });
        }
        Ok(matches.first().copied())
    }

    /// The mistake may be in the signal's own name, or in its scopes.
    fn nearest(&self, path: &str) -> String {
        let wanted = last_part(path).to_lowercase();
        let mut names: Vec<_> = self.signals.iter().map(|signal| last_part(&signal.path).to_lowercase()).collect();
        names.sort_unstable();
        names.dedup();
        let mut near = nearest_names(&wanted, names.iter().cloned());
        near.extend(names.into_iter().filter(|name| name.contains(&wanted)).take(NAMES_SHOWN));
        let rank =
            |signal: &Declared<Id>| near.iter().position(|name| name.eq_ignore_ascii_case(last_part(&signal.path)));
        let mut ranked: Vec<_> =
            self.signals.iter().filter_map(|signal| Some((rank(signal)?, &signal.path[..]))).collect();
        ranked.sort_by_cached_key(|&(rank, candidate)| (rank, strsim::levenshtein(path, candidate)));
        if ranked.is_empty() {
            return suggest("; it has ", &self.signals.iter().map(|signal| &signal.path[..]).collect::<Vec<_>>());
        }
        suggest("; the nearest are ", &ranked.iter().take(NAMES_SHOWN).map(|&(_, path)| path).collect::<Vec<_>>())
    }
}

fn last_part(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

fn suggest(lead: &str, paths: &[&str]) -> String {
    let shown: Vec<_> = paths.iter().take(NAMES_SHOWN).map(|path| path.replace(char::is_control, " ")).collect();
    match paths.len() {
        0 => String::new(),
        1..=NAMES_SHOWN => format!("{lead}{}", shown.join(", ")),
        count => format!("{lead}{} and {} more", shown.join(", "), count - NAMES_SHOWN),
    }
}
