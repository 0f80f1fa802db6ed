//! A description as dotted keys that remember where they were written, with checked getters.
//!
//! A getter never fails: it notes the first defect and returns a value in range. [`Settings::finish`] then prefers an
//! unknown key to that defect, because a misspelt key is also the likeliest reason for a missing one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use toml_edit::{Document, DocumentMut, Item, Table, TableLike, Value};

use crate::error::{Error, Origin};
use crate::{Domain, Parameter};

/// The override that removes a key or a whole table.
const REMOVE: &str = "absent";

/// Suffixes of byte counts, in lower case.
pub const BYTES: &Units =
    &[(&["", "b"], 1), (&["k", "kb", "kib"], 1 << 10), (&["m", "mb", "mib"], 1 << 20), (&["g", "gb", "gib"], 1 << 30)];
/// Suffixes of frequencies, in lower case.
pub const HERTZ: &Units =
    &[(&["", "hz"], 1), (&["k", "khz"], 1_000), (&["m", "mhz"], 1_000_000), (&["g", "ghz"], 1_000_000_000)];

pub type Units = [(&'static [&'static str], u64)];

pub struct Settings {
    file: String,
    document: DocumentMut,
    values: BTreeMap<String, (Value, Origin)>,
    tables: BTreeMap<String, Origin>,
    /// Keys that an override removed though they were not there.
    vain_removals: Vec<(String, Origin)>,
    known: BTreeSet<String>,
    defect: Option<Error>,
    /// A key, and what the getters have told of it.
    inquiry: Option<(String, Parameter)>,
}

impl Settings {
    pub fn parse(file: &str, text: &str) -> Result<Self, Error> {
        let line_starts: Vec<usize> = text.match_indices('\n').map(|(at, _)| at + 1).collect();
        let origin = |span: Option<std::ops::Range<usize>>| {
            let offset = span.map_or(0, |span| span.start);
            Origin::File { file: file.to_owned(), line: 1 + line_starts.partition_point(|&start| start <= offset) }
        };
        let document = Document::parse(text)
            .map_err(|error| Error::Syntax { origin: origin(error.span()), message: error.message().to_owned() })?;
        let mut settings = Self {
            file: file.to_owned(),
            document: DocumentMut::new(),
            values: BTreeMap::new(),
            tables: BTreeMap::new(),
            vain_removals: Vec::new(),
            known: BTreeSet::new(),
            defect: None,
            inquiry: None,
        };
        let mut pending: Vec<(String, &dyn TableLike)> = vec![(String::new(), document.as_table())];
        while let Some((prefix, table)) = pending.pop() {
            for (name, item) in table.iter() {
                // A quoted name with a dot in it is one TOML key, which must not pass for a path.
                let key = if name.contains('.') { format!("{prefix}{name:?}") } else { format!("{prefix}{name}") };
                let origin = origin(table.key(name).and_then(toml_edit::Key::span));
                if let Some(inner) = item.as_table_like() {
                    pending.push((format!("{key}."), inner));
                    settings.tables.insert(key, origin);
                } else if let Ok(value) = item.clone().into_value() {
                    settings.values.insert(key, (value, origin));
                }
            }
        }
        settings.document = document.into_mut();
        Ok(settings)
    }

    /// Applies one `KEY=VALUE`. A value that is not TOML is a string, so `32K` and `lru` need no quotes.
    pub fn apply(&mut self, assignment: &str) -> Result<(), Error> {
        let (key, text) = assignment
            .split_once('=')
            .map(|(key, text)| (key.trim(), text.trim()))
            .filter(|(key, text)| !text.is_empty() && !key.split('.').any(str::is_empty))
            .ok_or_else(|| Error::MalformedOverride(assignment.to_owned()))?;
        let origin = Origin::Override(assignment.to_owned());
        if text == REMOVE {
            self.remove(key, origin);
            return Ok(());
        }
        let value = text.parse::<Value>().unwrap_or_else(|_| Value::from(text));
        for (dot, _) in key.match_indices('.') {
            self.tables.entry(key[..dot].to_owned()).or_insert_with(|| origin.clone());
        }
        if let Some((table, name)) = parent_of(&mut self.document, key) {
            let mut written = value.clone();
            match table.get_mut(name).and_then(Item::as_value_mut) {
                Some(old) => {
                    *written.decor_mut() = old.decor().clone();
                    *old = written;
                }
                None => drop(table.insert(name, Item::Value(written))),
            }
        }
        self.values.insert(key.to_owned(), (value, origin));
        Ok(())
    }

    fn remove(&mut self, key: &str, origin: Origin) {
        if !self.has(key) {
            self.vain_removals.push((key.to_owned(), origin));
            return;
        }
        self.values.retain(|name, _| !is_within(name, key));
        self.tables.retain(|name, _| !is_within(name, key));
        if let Some((table, name)) = parent_of(&mut self.document, key) {
            table.remove(name);
        }
    }

    /// The description's text with the overrides applied, or its most telling defect.
    pub fn finish(&mut self) -> Result<String, Error> {
        let written = self.values.iter().map(|(key, (_, origin))| (origin, key));
        let unknown_values = written.filter(|(_, key)| !self.known.contains(*key));
        let removed = self.vain_removals.iter().map(|(key, origin)| (origin, key));
        let unknown_removals = removed.filter(|(_, key)| !self.known.iter().any(|known| is_within(known, key)));
        if let Some((origin, key)) = unknown_values.chain(unknown_removals).min() {
            let (origin, key, nearest) = (origin.clone(), key.clone(), self.nearest(key));
            return Err(if is_within(&nearest, &key) {
                Error::NotAValue { origin, key, example: nearest }
            } else {
                Error::UnknownKey { origin, key, nearest }
            });
        }
        self.defect.take().map_or_else(|| Ok(self.document.to_string()), Err)
    }

    /// Has the getters note what they know of `key`, for [`Self::answer`].
    pub fn ask_about(&mut self, key: &str) {
        self.inquiry = Some((key.to_owned(), Parameter::default()));
    }

    /// What was asked about, or else the nearest valid key.
    pub fn answer(mut self) -> Result<Parameter, String> {
        let (key, mut parameter) = self.inquiry.take().unwrap_or_default();
        if let Some((value, _)) = self.values.get(&key) {
            let plain = || value.as_str().map_or_else(|| value.clone().decorated("", "").to_string(), String::from);
            parameter.value = match parameter.domain {
                Domain::Choices(_) => Some(plain().to_lowercase()),
                Domain::Open => Some(plain()),
                _ => quantity(value, BYTES).map(|amount| amount.to_string()),
            };
        }
        if self.known.contains(&key) { Ok(parameter) } else { Err(self.nearest(&key)) }
    }

    fn tell(&mut self, key: &str, note: impl FnOnce(&mut Parameter)) {
        if let Some((_, parameter)) = self.inquiry.as_mut().filter(|(asked, _)| asked == key) {
            note(parameter);
        }
    }

    /// Fails with the first defect so far, without looking for unknown keys.
    pub fn stop_at_defect(&mut self) -> Result<(), Error> {
        self.defect.take().map_or(Ok(()), Err)
    }

    fn nearest(&self, key: &str) -> String {
        let key = key.to_lowercase();
        let likeness = |known: &&String| {
            // The right name in the wrong table is a near miss, however unlike the tables' names are.
            let same_name = known.rsplit('.').next() == key.rsplit('.').next();
            let cut_short = known.starts_with(&key);
            strsim::normalized_damerau_levenshtein(known, &key) + if same_name || cut_short { 0.3 } else { 0.0 }
        };
        self.known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).cloned().unwrap_or_default()
    }

    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key) || self.tables.contains_key(key)
    }

    /// Where the last written of these keys and tables was written. Overrides come after the file.
    pub fn latest_origin(&self, keys: &[&str]) -> Origin {
        let origin = |key: &&str| self.values.get(*key).map(|(_, origin)| origin).or(self.tables.get(*key));
        keys.iter().filter_map(origin).max().cloned().unwrap_or(Origin::File { file: self.file.clone(), line: 1 })
    }

    /// The names directly under a table whose names the user chooses.
    pub fn names_in(&self, table: &str) -> Vec<String> {
        let under = |key: &'_ String| Some(key.strip_prefix(table)?.strip_prefix('.')?.split('.').next()?.to_owned());
        self.values.keys().chain(self.tables.keys()).filter_map(under).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Reads a key or table that may be left out. `read` runs regardless, so that its keys can be suggested.
    pub fn optional<T>(&mut self, key: &str, read: impl FnOnce(&mut Self, &str) -> T) -> Option<T> {
        if self.has(key) {
            return Some(read(self, key));
        }
        let earlier = self.defect.take();
        read(self, key);
        self.defect = earlier;
        None
    }

    /// Notes that `key` breaks a rule. If the rule involves `others`, an override among them takes the blame.
    pub fn reject(&mut self, key: &str, others: &[&str], expected: &str) {
        if self.defect.is_some() {
            return;
        }
        let (key, expected) = (key.to_owned(), expected.to_owned());
        let overridden = |name: &&str| {
            self.values.get(*name).map(|(_, origin)| origin).filter(|origin| matches!(origin, Origin::Override(_)))
        };
        let culprit = overridden(&key.as_str()).or_else(|| others.iter().find_map(overridden));
        self.defect = Some(match (self.values.get(&key), self.tables.get(&key)) {
            (Some((value, origin)), _) => {
                // Only the document still knows whether a number was written in hexadecimal.
                let written = key.split('.').try_fold(self.document.as_item(), |item, name| item.get(name));
                let value = written
                    .and_then(Item::as_value)
                    .filter(|it| it.is_integer() && value.is_integer())
                    .unwrap_or(value);
                let mut found = value.clone().decorated("", "").to_string();
                if value.as_str().is_some_and(|text| text.parse::<i64>().is_ok() || text.parse::<bool>().is_ok()) {
                    found += " in quotes";
                }
                Error::BadValue { origin: culprit.unwrap_or(origin).clone(), key, found, expected }
            }
            (None, Some(origin)) => Error::BadValue { origin: origin.clone(), key, found: "a table".into(), expected },
            (None, None) => {
                let table = key.rsplit_once('.').and_then(|(table, _)| self.tables.get(table));
                let origin = culprit.or(table).cloned().unwrap_or(Origin::File { file: self.file.clone(), line: 1 });
                Error::MissingKey { origin, key, expected }
            }
        });
    }

    /// The converted value, or `None` after noting that it is missing or not what was `expected`.
    pub fn get<T>(
        &mut self,
        key: &str,
        expected: impl FnOnce() -> String,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Option<T> {
        self.known.insert(key.to_owned());
        let converted = self.values.get(key).and_then(|(value, _)| convert(value));
        if converted.is_none() {
            self.reject(key, &[], &expected());
        }
        converted
    }

    pub fn text(&mut self, key: &str) -> String {
        let one_line = |value: &Value| value.as_str().filter(|text| !text.contains(char::is_control)).map(String::from);
        self.get(key, || "one line of text in quotes".into(), one_line).unwrap_or_default()
    }

    pub fn flag_or(&mut self, key: &str, default: bool) -> bool {
        let choices = || Domain::Choices(vec![false.to_string(), true.to_string()]);
        self.tell(key, |it| *it = Parameter { value: Some(default.to_string()), domain: choices() });
        self.optional(key, |s, key| s.get(key, || "true or false".into(), Value::as_bool)).flatten().unwrap_or(default)
    }

    pub fn number(&mut self, key: &str, range: RangeInclusive<u32>) -> u32 {
        self.tell(key, |it| it.domain = Domain::Numbers(range.clone()));
        let expected = || format!("a whole number from {} to {}", range.start(), range.end());
        let convert = |value: &Value| u32::try_from(value.as_integer()?).ok().filter(|number| range.contains(number));
        self.get(key, expected, convert).unwrap_or(*range.start())
    }

    pub fn number_or(&mut self, key: &str, range: RangeInclusive<u32>, default: u32) -> u32 {
        self.tell(key, |it| it.value = Some(default.to_string()));
        self.optional(key, |s, key| s.number(key, range)).unwrap_or(default)
    }

    pub fn power_of_two(&mut self, key: &str, range: RangeInclusive<u32>) -> u32 {
        self.tell(key, |it| it.domain = Domain::PowersOfTwo(range.clone()));
        let expected = || format!("a power of two from {} to {}", range.start(), range.end());
        let convert = |value: &Value| {
            u32::try_from(value.as_integer()?).ok().filter(|number| range.contains(number) && number.is_power_of_two())
        };
        self.get(key, expected, convert).unwrap_or(*range.start())
    }

    /// A whole number, or a string with one of the `units`.
    pub fn quantity(&mut self, key: &str, units: &Units, range: RangeInclusive<u64>, expected: &str) -> u64 {
        self.tell(key, |it| it.domain = if units == BYTES { Domain::Bytes } else { Domain::Open });
        let convert = |value: &Value| quantity(value, units).filter(|amount| range.contains(amount));
        self.get(key, || expected.into(), convert).unwrap_or(*range.start())
    }

    /// One of the named `choices`, in any case.
    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> T {
        self.tell(key, |it| it.domain = Domain::Choices(choices.iter().map(|&(name, _)| name.into()).collect()));
        let expected = || {
            let names: Vec<String> = choices.iter().map(|(name, _)| format!("{name:?}")).collect();
            format!("one of {}", names.join(", "))
        };
        let convert = |value: &Value| {
            let word = value.as_str()?;
            choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|&(_, choice)| choice)
        };
        self.get(key, expected, convert).unwrap_or(choices[0].1)
    }

    /// Like [`Self::choice`], with the first choice as the default.
    pub fn choice_or_first<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> T {
        self.tell(key, |it| it.value = Some(choices[0].0.into()));
        self.optional(key, |s, key| s.choice(key, choices)).unwrap_or(choices[0].1)
    }
}

fn is_within(key: &str, table: &str) -> bool {
    key.strip_prefix(table).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The table that holds `key`, made if need be, and the key's name in it. `None` if the path runs through a value.
fn parent_of<'d, 'k>(document: &'d mut DocumentMut, key: &'k str) -> Option<(&'d mut dyn TableLike, &'k str)> {
    let mut names = key.split('.');
    let last = names.next_back()?;
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for name in names {
        if !table.contains_key(name) {
            let mut added = Table::new();
            added.set_implicit(true);
            table.insert(name, Item::Table(added));
        }
        table = table.get_mut(name)?.as_table_like_mut()?;
    }
    Some((table, last))
}

pub(crate) fn quantity(value: &Value, units: &Units) -> Option<u64> {
    let amount = match value {
        Value::Integer(integer) => return u64::try_from(*integer.value()).ok(),
        Value::Float(float) => *float.value(),
        Value::String(text) => {
            let text = text.value().trim();
            let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
            let suffix = text[digits.len()..].to_ascii_lowercase();
            let (_, scale) = units.iter().find(|(names, _)| names.contains(&suffix.as_str()))?;
            digits.trim_end().parse::<f64>().ok()? * *scale as f64
        }
        _ => return None,
    };
    // Decimal fractions such as 1.1 GHz are not exact in binary.
    (amount >= 0.0 && (amount - amount.round()).abs() < 1e-3).then_some(amount.round() as u64)
}

/// A bit for each of the `names` that `value` has, alone or in a list. `None` if it has anything else.
pub(crate) fn name_mask(value: &Value, names: &[String]) -> Option<u32> {
    let bit = |value: &Value| names.iter().position(|name| Some(&**name) == value.as_str()).map(|at| 1 << at);
    match value.as_array() {
        Some(list) => list.iter().try_fold(0, |mask, name| Some(mask | bit(name)?)),
        None => bit(value),
    }
}

/// What `convert` makes of a single value, or of each in a list that is not empty.
pub(crate) fn one_or_more<T>(value: &Value, convert: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    match value.as_array() {
        Some(list) => list.iter().map(convert).collect::<Option<Vec<T>>>().filter(|all| !all.is_empty()),
        None => convert(value).map(|one| vec![one]),
    }
}

/// A name, or a list of names.
pub(crate) fn names(value: &Value) -> Option<Vec<String>> {
    let is_name = |text: &&str| !text.is_empty() && !text.contains(char::is_control);
    one_or_more(value, |value| value.as_str().map(str::trim).filter(is_name).map(String::from))
}
