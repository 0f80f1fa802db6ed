//! Lists of patterns, matched all at once.

use regex::bytes::{RegexSet, RegexSetBuilder};

use super::RulesError;

const DEEPEST_BRACES: usize = 8;
/// The most that each matching thread remembers.
const AUTOMATON_BYTES: usize = 16 << 20;

/// Patterns, as regular expressions over bytes.
#[derive(Default)]
pub struct List {
    /// Those that end in `*`, less that: once they match, the rest of a long name need not be read.
    starts: Vec<String>,
    wholes: Vec<String>,
}

impl List {
    pub fn push(&mut self, pattern: &str) -> Result<(), &'static str> {
        match pattern.strip_suffix('*') {
            Some(start) => self.starts.push(expression(start)?),
            None => self.wholes.push(expression(pattern)?),
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty() && self.wholes.is_empty()
    }

    fn expression(&self, suffix: &str) -> String {
        let wholes = (!self.wholes.is_empty()).then(|| format!("(?:{}){suffix}$", self.wholes.join("|")));
        format!("^(?:{})", self.starts.iter().chain(&wholes).map(String::as_str).collect::<Vec<_>>().join("|"))
    }
}

fn expression(pattern: &str) -> Result<String, &'static str> {
    let (mut text, mut depth) = (String::new(), 0);
    for byte in pattern.bytes() {
        match byte {
            b'*' => text += ".*",
            b'?' => text += r"[^\x80-\xbf][\x80-\xbf]*",
            b'.' => text += "[./]",
            b'{' if depth == DEEPEST_BRACES => return Err("has braces within braces more than 8 deep"),
            b'{' => (text, depth) = (text + "(?:", depth + 1),
            b'}' if depth == 0 => return Err("has a `}` without a `{`; write `?` for a brace in a name"),
            b'}' => (text, depth) = (text + ")", depth - 1),
            b',' if depth > 0 => text.push('|'),
            _ if byte.is_ascii_alphanumeric() => text.push(byte.into()),
            _ => text += &format!(r"\x{byte:02x}"),
        }
    }
    if depth == 0 { Ok(text) } else { Err("has a `{` without a `}`; write `?` for a brace in a name") }
}

/// `N` lists of each rule.
#[derive(Clone, Debug)]
pub struct Matcher<const N: usize> {
    set: RegexSet,
    /// By expression: which list of which rule it is.
    owners: Vec<(usize, usize)>,
}

impl<const N: usize> Matcher<N> {
    /// `suffix` is an expression for what may follow a whole pattern.
    pub fn new<'a>(rules: impl Iterator<Item = [&'a List; N]>, suffix: &str) -> Result<Self, RulesError> {
        let (mut expressions, mut owners) = (Vec::new(), Vec::new());
        for (rule, lists) in rules.enumerate() {
            for (index, list) in lists.into_iter().enumerate().filter(|(_, list)| !list.is_empty()) {
                expressions.push(list.expression(suffix));
                owners.push((index, rule));
            }
        }
        let mut builder = RegexSetBuilder::new(expressions);
        let set = builder.unicode(false).dot_matches_new_line(true).dfa_size_limit(AUTOMATON_BYTES).build();
        let too_many = |_| RulesError { line: 1, problem: "the patterns are too many to match quickly".to_owned() };
        Ok(Self { set: set.map_err(too_many)?, owners })
    }

    /// For each list, the rules that have it.
    pub fn present(&self) -> [u64; N] {
        self.bits(0..self.owners.len())
    }

    /// For each list, the rules in which it matches.
    pub fn matches(&self, name: &str) -> [u64; N] {
        self.bits(self.set.matches(name.as_bytes()).into_iter())
    }

    fn bits(&self, expressions: impl Iterator<Item = usize>) -> [u64; N] {
        let mut bits = [0; N];
        expressions.map(|index| self.owners[index]).for_each(|(list, rule)| bits[list] |= 1 << rule);
        bits
    }
}
