//! Which profiles a query is about.

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

use crate::Error;
use crate::catalog::Segment;
use crate::series::Series;

/// A condition on one label. A label that is absent has the empty value.
#[derive(Clone, Debug)]
pub struct Matcher {
    /// The label's name.
    pub name: String,
    test: Test,
    is_negated: bool,
}

#[derive(Clone, Debug)]
enum Test {
    Equals(String),
    Matches(Regex),
}

/// A time range, and conditions. The default selects everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The first millisecond since 1970 that is included.
    pub from: Option<i64>,
    /// The first that is not.
    pub to: Option<i64>,
    /// The metric's name.
    pub metric: Option<String>,
    /// As stored, so empty for what did not come from a Pyroscope client. Samples do not record it: two types with the
    /// same labels must have different metrics.
    pub profile_type: Option<String>,
    /// All must hold.
    pub matchers: Vec<Matcher>,
}

impl Selection {
    pub(crate) fn includes(&self, time: i64) -> bool {
        self.from.is_none_or(|from| from <= time) && self.to.is_none_or(|to| time < to)
    }

    pub(crate) fn touches(&self, segment: &Segment) -> bool {
        self.from.is_none_or(|from| from <= segment.last) && self.to.is_none_or(|to| segment.first < to)
    }

    pub(crate) fn matches(&self, series: &Series) -> bool {
        self.metric.as_ref().is_none_or(|metric| *metric == series.metric)
            && self.profile_type.as_ref().is_none_or(|name| *name == series.profile_type)
            && self.matchers.iter().all(|matcher| matcher.accepts(series.label(&matcher.name)))
    }
}

impl Matcher {
    /// Whether a label with this value meets it.
    pub fn accepts(&self, value: &str) -> bool {
        self.is_negated
            != match &self.test {
                Test::Equals(text) => text == value,
                Test::Matches(pattern) => pattern.is_match(value),
            }
    }

    /// Reads Prometheus's notation: `{service="api", host=~"web-.*", "odd name"!="x"}`. Braces are optional, and so are
    /// the quotes around a simple value.
    pub fn parse(selector: &str) -> Result<Vec<Self>, Error> {
        static MATCHER: LazyLock<Regex> = LazyLock::new(|| {
            let quoted = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"#;
            let (name, value) = (r#"[^\s=!~,{}"'`]+"#, r#"[^\s,{}"'`=~][^\s,{}"'`]*"#);
            Regex::new(&format!(r"(?s)^\s*({quoted}|{name})\s*(=~|!~|!=|=)\s*({quoted}|{value})\s*(?:,|$)"))
                .expect("the pattern is valid")
        });
        const MOST: usize = 100;
        let selector = selector.trim();
        let mut rest = selector.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(selector);
        let mut matchers = Vec::new();
        while !rest.trim().is_empty() {
            let Some(found) = MATCHER.captures(rest).filter(|_| matchers.len() < MOST) else {
                let near: String = rest.trim().chars().take(40).collect();
                let form = r#"{service="api", host=~"web-.*"}"#;
                return Err(Error::Invalid(format!(
                    "cannot read the selector at `{near}`; write up to {MOST} conditions as in {form}"
                )));
            };
            let value = unquoted(&found[3]);
            let test = if found[2].ends_with('~') { Test::Matches(whole(&value)?) } else { Test::Equals(value) };
            matchers.push(Self { name: unquoted(&found[1]), test, is_negated: found[2].starts_with('!') });
            rest = &rest[found[0].len()..];
        }
        Ok(matchers)
    }
}

fn whole(pattern: &str) -> Result<Regex, Error> {
    // Alone first, so that a stray bracket cannot undo the anchors.
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(1 << 20).build();
    let anchored = build(pattern).and_then(|_| build(&format!("^(?s:{pattern})$")));
    anchored.map_err(|cause| Error::Invalid(format!("the selector has a faulty pattern: {cause}")))
}

/// Escapes are JSON's. A backslash before anything else stays, as a pattern needs it.
fn unquoted(token: &str) -> String {
    let Some(quote) = token.chars().next().filter(|first| "\"'`".contains(*first)) else { return token.to_owned() };
    let inner = &token[1..token.len() - 1];
    match serde_json::from_str(token) {
        Ok(text) => text,
        Err(_) if quote == '`' => inner.to_owned(),
        Err(_) => {
            let pieces = inner.split("\\\\").map(|piece| piece.replace(&format!("\\{quote}"), &quote.to_string()));
            pieces.collect::<Vec<_>>().join("\\")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_as_people_and_programs_write_them() {
        for (selector, name, accepted, refused) in [
            (r#"{service="a,b}"}"#, "service", "a,b}", "a"),
            (r#" { "odd name" != 'it\'s' , } "#, "odd name", "", "it's"),
            (r#"{k8s.pod=~"web-\d+|db"}"#, "k8s.pod", "web-12", "web-12x"),
            (r#"{host!~"web\\.a"}"#, "host", "webxa", "web.a"),
            (r#"{text="line\n\"\u00e9\""}"#, "text", "line\n\"é\"", "line"),
            ("version=1.2", "version", "1.2", "1.20"),
        ] {
            let [matcher] = &Matcher::parse(selector).unwrap()[..] else { panic!("{selector}") };
            assert!(matcher.name == name && matcher.accepts(accepted) && !matcher.accepts(refused), "{selector}");
        }
        assert!(Matcher::parse("{}").unwrap().is_empty());
        for faulty in ["{service}", r#"{a="b"#, r#"{a="b" c="d"}"#, r#"{a=~"("}"#, r#"{a=~"x)|(y"}"#] {
            assert!(Matcher::parse(faulty).is_err(), "{faulty}");
        }
    }
}
