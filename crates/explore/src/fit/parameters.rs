//! Turns each `--vary` into the values to choose from.

use std::iter::successors;

use whyslow_machine::{Domain, Machine, Parameter};

use super::Error;

/// As an override, it leaves a key out.
const ABSENT: &str = "absent";
/// By default a number goes up to this, or to `NUMBER_FACTOR` times what it is.
const USUAL_NUMBERS: u64 = 255;
const NUMBER_FACTOR: u64 = 4;
/// By default a size or a power of two is at most this many times smaller or larger than it is.
const SIZE_FACTOR: u64 = 16;
/// The values of a range up to this long are checked beforehand, as few of them may be valid.
const SHORT_RANGE: usize = 64;
const LONGEST_RANGE: u64 = 1 << 20;

/// A key, and what it may become.
pub struct Varied {
    pub key: String,
    /// What the description has.
    pub written: String,
    pub values: Vec<String>,
    /// They are numbers in rising order.
    pub is_ordered: bool,
    /// The index of the written value, or of the nearest.
    pub first: usize,
    /// Whether the key allows lower values than these, and higher ones.
    pub extends: [bool; 2],
}

impl Varied {
    /// The override for a value. Even the written one needs it, as that may be a default which follows another key.
    pub fn assignment(&self, index: usize) -> String {
        format!("{}={}", self.key, self.values[index])
    }

    /// Some of the values, as `--vary` takes them.
    pub fn describe(&self, indices: &[usize]) -> String {
        let values: Vec<_> = indices.iter().map(|&index| self.values[index].as_str()).collect();
        match (indices, &values[..]) {
            ([first, .., last], [low, _, .., high]) if self.is_ordered && last - first + 1 == indices.len() => {
                format!("{low}..{high}")
            }
            _ => values.join(","),
        }
    }
}

pub fn parse_all(vary: &[String], machine: &Machine) -> Result<Vec<Varied>, Error> {
    let mut all: Vec<Varied> = Vec::new();
    for given in vary {
        let refuse = |complaint| Error::Parameter { given: given.clone(), complaint };
        let varied = parse(given, machine).map_err(refuse)?;
        if all.iter().any(|earlier| earlier.key == varied.key) {
            return Err(refuse(format!("`{}` is varied already; give all its values at once", varied.key)));
        }
        all.push(varied);
    }
    Ok(all)
}

fn parse(given: &str, machine: &Machine) -> Result<Varied, String> {
    let (key, choice) = given.split_once('=').map_or((given, None), |(key, choice)| (key, Some(choice.trim())));
    let key = key.trim();
    let unknown = |nearest| format!("{} has no parameter `{key}`; the nearest valid key is `{nearest}`", machine.name);
    let Parameter { value, domain } = machine.parameter(key).map_err(unknown)?;
    let key = Key { name: key, machine, domain };
    let present = value.as_deref().and_then(|value| value.parse::<u64>().ok());

    let mut values = match choice.map(|choice| (choice, choice.split_once(".."))) {
        None => key.usual_values(present)?,
        Some((_, Some((low, high)))) => {
            key.valid(key.range(key.number(low)?, key.number(high.trim_start_matches('='))?)?)?
        }
        Some((list, None)) => list.split(',').map(|value| key.checked(value)).collect::<Result<_, _>>()?,
    };
    let written = value.unwrap_or_else(|| ABSENT.to_owned());
    if choice.is_none() && !values.contains(&written) {
        values.insert(0, written.clone());
    }
    let is_ordered = !matches!(key.domain, Domain::Choices(_) | Domain::Open);
    values.sort_by_cached_key(|value| (value.parse::<u64>().ok(), value.clone()));
    values.dedup();
    if values.len() < 2 {
        return Err("there is only one value to choose from; give several, or fix it with --set".into());
    }
    let number = |index: usize| values[index].parse::<u64>().ok();
    let distance = |&index: &usize| (values[index] != written, number(index).zip(present).map(|(a, b)| a.abs_diff(b)));
    let first = (0..values.len()).min_by_key(distance).unwrap_or(0);
    let (least, most) = key.bounds();
    let extends = [number(0).is_some_and(|low| low > least), number(values.len() - 1).is_some_and(|high| high < most)];
    Ok(Varied {
        key: key.name.to_owned(),
        written: key.spelt(written),
        values: values.into_iter().map(|value| key.spelt(value)).collect(),
        is_ordered,
        first,
        extends: extends.map(|extends| extends && is_ordered),
    })
}

/// Its methods give values as [`Parameter`] does, and complaints for errors.
struct Key<'a> {
    name: &'a str,
    machine: &'a Machine,
    domain: Domain,
}

impl Key<'_> {
    fn bounds(&self) -> (u64, u64) {
        match &self.domain {
            Domain::Numbers(range) | Domain::PowersOfTwo(range) => ((*range.start()).into(), (*range.end()).into()),
            _ => (1, u64::MAX),
        }
    }

    fn usual_values(&self, present: Option<u64>) -> Result<Vec<String>, String> {
        let (least, most) = self.bounds();
        let (low, high) = match (&self.domain, present) {
            (Domain::Choices(choices), _) => return self.valid(choices.clone()),
            (Domain::Numbers(_), _) => (least, USUAL_NUMBERS.max(present.unwrap_or(0) * NUMBER_FACTOR)),
            (Domain::PowersOfTwo(_) | Domain::Bytes, Some(now)) => (now / SIZE_FACTOR, now.saturating_mul(SIZE_FACTOR)),
            (Domain::PowersOfTwo(_), None) => (least, most),
            (Domain::Bytes | Domain::Open, _) => {
                return Err(format!("it has no usual values; list some, as in {}=A,B", self.name));
            }
        };
        self.valid(self.range(low.max(least), high.min(most))?)
    }

    fn range(&self, low: u64, high: u64) -> Result<Vec<String>, String> {
        let numbers: Vec<u64> = match self.domain {
            _ if low > high => return Err("the range is empty; put its lower end first".into()),
            Domain::Numbers(_) if high - low > LONGEST_RANGE => {
                return Err(format!("a range holds at most {LONGEST_RANGE} values; narrow it"));
            }
            Domain::Numbers(_) => (low..=high).collect(),
            _ => successors(Some(low.max(1)), |size| size.checked_mul(2)).take_while(|&size| size <= high).collect(),
        };
        Ok(numbers.iter().map(u64::to_string).collect())
    }

    /// Those of `values` that suit the rest of the description.
    fn valid(&self, values: Vec<String>) -> Result<Vec<String>, String> {
        let is_short = values.len() <= SHORT_RANGE;
        let sample = values.iter().take(if is_short { SHORT_RANGE } else { 2 });
        let (accepted, refused): (Vec<_>, Vec<_>) = sample.map(|value| self.checked(value)).partition(Result::is_ok);
        match refused.into_iter().next() {
            Some(Err(complaint)) if accepted.len() < 1 + usize::from(is_short) => Err(complaint),
            _ if is_short => accepted.into_iter().collect(),
            _ => Ok(values),
        }
    }

    fn checked(&self, value: &str) -> Result<String, String> {
        let value = value.trim();
        if value.is_empty() {
            return Err("a value is missing; write KEY, KEY=LOW..HIGH or KEY=V1,V2".into());
        }
        let assignment = format!("{}={value}", self.name);
        let without_origin =
            |error: whyslow_machine::Error| error.to_string().replace(&format!("--set {assignment}: "), "");
        let changed = self.machine.with(std::slice::from_ref(&assignment)).map_err(without_origin)?;
        Ok(changed.parameter(self.name).ok().and_then(|it| it.value).unwrap_or_else(|| value.to_owned()))
    }

    fn number(&self, text: &str) -> Result<u64, String> {
        let (least, most) = self.bounds();
        match (&self.domain, text.trim().parse()) {
            (Domain::Choices(_) | Domain::Open, _) => {
                Err("only numbers have ranges; list the values with commas".into())
            }
            // The description need not allow an end, such as 6 ways.
            (Domain::Numbers(_), Ok(number)) if (least..=most).contains(&number) => Ok(number),
            _ => self.checked(text)?.parse().map_err(|_| format!("`{text}` is not a number")),
        }
    }

    /// Sizes get their suffix.
    fn spelt(&self, value: String) -> String {
        let Some(bytes) = value.parse::<u64>().ok().filter(|&bytes| self.domain == Domain::Bytes && bytes > 0) else {
            return value;
        };
        let unit = [(30, 'G'), (20, 'M'), (10, 'K')].into_iter().find(|&(shift, _)| bytes.trailing_zeros() >= shift);
        unit.map_or(value, |(shift, suffix)| format!("{}{suffix}", bytes >> shift))
    }
}
