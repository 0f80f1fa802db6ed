//! The rules file: its syntax and its limits.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::patterns::List;

const MOST_RULES: usize = u64::BITS as usize;
const MOST_BYTES: usize = 256 << 10;
const LONGEST_CATEGORY: usize = 64;

/// What is wrong with a rules file.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct RulesError {
    /// From 1.
    pub line: usize,
    /// The cause, and its remedy.
    pub problem: String,
}

#[derive(Default)]
pub struct Rule {
    pub category: String,
    pub functions: List,
    pub except: List,
    pub under: List,
    pub modules: List,
}

/// A position in the text, and what is wrong there.
type Fault = (usize, String);

fn fault<T, U>(place: &Spanned<T>, problem: impl ToString) -> Result<U, Fault> {
    Err((place.span().start, problem.to_string()))
}

pub fn parse(text: &str) -> Result<Vec<Rule>, RulesError> {
    let text = text.trim_start_matches('\u{feff}');
    rules(text).map_err(|(at, problem)| {
        let line = 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count();
        RulesError { line, problem }
    })
}

fn rules(text: &str) -> Result<Vec<Rule>, Fault> {
    if text.len() > MOST_BYTES {
        return Err((MOST_BYTES, "the file is over 256 KiB; let `*` stand for more names".to_owned()));
    }
    let syntax = |error: toml::de::Error| (error.span().map_or(0, |span| span.start), error.message().to_owned());
    let file = DeTable::parse(text).map_err(syntax)?;
    let mut tables = Vec::new();
    for (key, value) in file.get_ref() {
        if !matches!(&*key.get_ref().to_lowercase(), "rule" | "rules") {
            return fault(key, format!("{:?} is outside any rule; each begins with `[[rule]]`", key.get_ref()));
        }
        tables.extend(one_or_many(value));
    }
    // Headings that are spelled differently make separate lists.
    tables.sort_by_key(|table| table.span().start);
    match tables.get(MOST_RULES) {
        Some(table) => fault(table, format!("there are over {MOST_RULES} rules; join some that have one category")),
        None if tables.is_empty() => Err((0, "there is no `[[rule]]`; begin from `whyslow fleet rules`".to_owned())),
        None => tables.into_iter().map(rule).collect(),
    }
}

fn one_or_many<'a, 'i>(value: &'a Spanned<DeValue<'i>>) -> &'a [Spanned<DeValue<'i>>] {
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| array)
}

fn rule(table: &Spanned<DeValue>) -> Result<Rule, Fault> {
    let Some(entries) = table.get_ref().as_table() else { return fault(table, "a rule begins with `[[rule]]`") };
    let mut rule = Rule::default();
    for (key, value) in entries {
        match &*key.get_ref().to_lowercase() {
            "category" if rule.category.is_empty() => rule.category = category(value)?,
            "category" => return fault(key, "the rule has two categories"),
            "functions" | "function" => extend(&mut rule.functions, value)?,
            "except" => extend(&mut rule.except, value)?,
            "under" => extend(&mut rule.under, value)?,
            "modules" | "module" => extend(&mut rule.modules, value)?,
            other => {
                let known = "`category`, `functions`, `except`, `under` and `modules`";
                return fault(key, format!("a rule has no {other:?}, only {known}"));
            }
        }
    }
    if rule.category.is_empty() {
        fault(table, "the rule has no `category`")
    } else if rule.functions.is_empty() && rule.under.is_empty() && rule.modules.is_empty() {
        fault(table, "the rule needs `functions`, `under` or `modules`; to fit everything, write `functions = [\"*\"]`")
    } else {
        Ok(rule)
    }
}

fn category(value: &Spanned<DeValue>) -> Result<String, Fault> {
    match value.get_ref().as_str().map(str::trim) {
        Some(name) if (1..=LONGEST_CATEGORY).contains(&name.len()) => Ok(name.to_lowercase().replace([' ', '-'], "_")),
        _ => fault(value, format!("a category is a name in quotes, of 1 to {LONGEST_CATEGORY} bytes")),
    }
}

fn extend(list: &mut List, value: &Spanned<DeValue>) -> Result<(), Fault> {
    if one_or_many(value).is_empty() {
        return fault(value, "the list is empty, so the rule would fit nothing; remove the one or the other");
    }
    for item in one_or_many(value) {
        let Some(pattern) = item.get_ref().as_str().map(str::trim).filter(|pattern| !pattern.is_empty()) else {
            return fault(item, "a pattern is text in quotes, such as \"malloc*\"");
        };
        list.push(pattern).or_else(|problem| fault(item, format!("the pattern {problem}")))?;
    }
    Ok(())
}
