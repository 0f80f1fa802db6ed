//! Checks that a user's Verilog is one expression which only reads.

const PURE_FUNCTIONS: [&str; 9] =
    ["$bits", "$clog2", "$countones", "$isunknown", "$onehot", "$onehot0", "$root", "$signed", "$unsigned"];
/// Whatever else holds `=` assigns.
const COMPARISONS: [&str; 6] = ["===", "!==", "==", "!=", "<=", ">="];

pub fn is_word_character(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$')
}

pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|letter| is_word_character(letter) && letter != '$')
}

/// An expression on one line, and the signals and instances that it names.
pub struct Expression {
    pub text: String,
    pub names: Vec<String>,
}

/// The error says what is wrong and how to mend it.
pub fn parse(written: &str) -> Result<Expression, String> {
    let mut text = written.split_whitespace().collect::<Vec<_>>().join(" ");
    if text.is_empty() {
        return Err("this expression is empty; name a signal".to_owned());
    }
    let (mut rest, mut names, mut open) = (text.as_str(), Vec::new(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let word = || 1 + rest[1..].find(|letter| !is_word_character(letter)).unwrap_or(rest.len() - 1);
        let refused = ["<<=", ">>=", "++", "--", "//", "/*", "(*"].into_iter().find(|token| rest.starts_with(token));
        let length = match first {
            _ if let Some(token) = refused => return Err(misplaced(token)),
            _ if let Some(token) = COMPARISONS.iter().find(|token| rest.starts_with(**token)) => token.len(),
            // An escaped identifier, as netlists have them.
            '\\' => rest.find(' ').unwrap_or(rest.len()),
            '$' if !PURE_FUNCTIONS.contains(&&rest[..word()]) => return Err(misplaced(&rest[..word()])),
            '$' | '`' | '\'' | '0'..='9' => word(),
            'a'..='z' | 'A'..='Z' | '_' if rest[word()..].trim_start().starts_with('(') => {
                return Err(misplaced(&format!("{}()", &rest[..word()])));
            }
            'a'..='z' | 'A'..='Z' | '_' => {
                names.push(rest[..word()].to_owned());
                word()
            }
            _ if let Some(bracket) = "([{".find(first) => {
                open.push(bracket);
                1
            }
            _ if let Some(bracket) = ")]}".find(first) => (open.pop() == Some(bracket))
                .then_some(1)
                .ok_or(format!("this `{first}` closes nothing; check the brackets"))?,
            ',' if !open.is_empty() => 1,
            _ if " .:?!~&|^+-*/%<>".contains(first) => 1,
            _ => return Err(misplaced(&first.escape_debug().to_string())),
        };
        rest = &rest[length..];
    }
    if let Some(&bracket) = open.last() {
        return Err(format!("a `{}` is never closed; check the brackets", &"([{"[bracket..=bracket]));
    }
    names.retain(|name| !["inside", "signed", "unsigned", "int"].contains(&name.as_str()));
    if text.contains('\\') {
        // Only white space ends an escaped identifier.
        text.push(' ');
    }
    Ok(Expression { text, names })
}

fn misplaced(token: &str) -> String {
    format!("`{token}` cannot be part of a probe; write one expression that only reads signals, and compare with `==`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_and_literals_are_not() {
        let parsed = parse("core.op[3:0] <= 4'hf\n  && {a_1, `TOP.b} !== 'x || $countones(m) >= 2 | \\n[0]; ").unwrap();
        assert_eq!(parsed.text, "core.op[3:0] <= 4'hf && {a_1, `TOP.b} !== 'x || $countones(m) >= 2 | \\n[0]; ");
        assert_eq!(parsed.names, ["core", "op", "a_1", "b", "m"]);
    }

    #[test]
    fn whatever_could_write_or_escape_is_refused() {
        let bad =
            ["", "a = 1", "a |= b", "a <<= 1", "a++", "a); assign b = (1", "a) , .x(b", "a // b", "$finish", "(a]"];
        for text in bad.into_iter().chain(["(a", "\"s\"", "a, b", "a; b", "pop()", "a.b (c)", "é", "a\0"]) {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
