//! Finding the metric or function that the user named.

use std::collections::BTreeSet;

use whyslow_profile::{FunctionId, Profile};

use crate::text::{printable, shorten};

/// The profile lacks what the user asked for.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("this profile has no metric `{name}`; choose one of {}", available.join(", "))]
    NoSuchMetric { name: String, available: Vec<String> },
    #[error("no function called `{name}` ran; {}", advice(nearest))]
    NoSuchFunction { name: String, nearest: Vec<String> },
}

fn advice(nearest: &[String]) -> String {
    if nearest.is_empty() {
        return "`whyslow report --limit 0` lists those that did".to_owned();
    }
    format!("the nearest names are:\n  {}", nearest.join("\n  "))
}

/// The index of the metric called `name`, or of the profile's default.
pub fn find_metric(profile: &Profile, name: Option<&str>) -> Result<usize, Error> {
    let Some(name) = name else { return Ok(profile.default_metric()) };
    profile.metric(name).ok_or_else(|| Error::NoSuchMetric {
        name: name.to_owned(),
        available: profile.metrics().iter().map(|metric| metric.name.clone()).collect(),
    })
}

/// `full` without its return type, scopes, template arguments, parameters and clone suffix.
pub(crate) fn bare_name(full: &str) -> String {
    let outside = outside_brackets(full);
    outside.rsplit("::").next().and_then(|last| last.rsplit(' ').next()).unwrap_or_default().to_owned()
}

/// `full` up to its parameters or clone suffix, less whatever is in brackets.
fn outside_brackets(full: &str) -> String {
    let full = full.replace("(anonymous namespace)::", "");
    let (mut depth, mut outside) = (0u32, String::new());
    for letter in full.chars() {
        match letter {
            '(' | '.' if depth == 0 => break,
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 => outside.push(letter),
            _ => {}
        }
    }
    outside.trim_end().to_owned()
}

/// The functions called exactly `name`, or else those that are when scopes, template arguments, parameters or a
/// compiler's suffix such as `.part.0` are left off.
pub fn find_functions(profile: &Profile, name: &str) -> Result<Vec<FunctionId>, Error> {
    let ran: BTreeSet<FunctionId> = profile.locations().map(|(_, location)| location.function).collect();
    let abbreviates = |full: &str| {
        let outside = outside_brackets(full);
        let before = outside.strip_suffix(name).filter(|_| !name.is_empty());
        before.is_some_and(|before| before.is_empty() || before.ends_with([':', ' ']))
            || full.strip_prefix(name).is_some_and(|rest| rest.starts_with('('))
    };
    for matches in [&(|full: &str| full == name) as &dyn Fn(&str) -> bool, &abbreviates] {
        let found: Vec<_> = ran.iter().copied().filter(|&id| matches(profile.function_name(id))).collect();
        if !found.is_empty() {
            return Ok(found);
        }
    }
    let names = ran.iter().map(|&id| profile.function_name(id)).collect();
    Err(Error::NoSuchFunction { name: name.to_owned(), nearest: nearest(name, names) })
}

fn nearest(wanted: &str, names: BTreeSet<&str>) -> Vec<String> {
    let wanted = wanted.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let spelling = |other: &str| strsim::normalized_damerau_levenshtein(&wanted, other);
        spelling(&bare_name(&name)).max(spelling(&outside_brackets(&name))) + f64::from(name.contains(&wanted)) / 2.0
    };
    let mut scored: Vec<_> = names.into_iter().map(|name| (likeness(name), name)).collect();
    scored.retain(|&(likeness, _)| likeness >= 0.5);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.iter().take(5).map(|(_, name)| printable(&shorten(name, 200))).collect()
}

#[cfg(test)]
mod tests {
    use super::bare_name;

    #[test]
    fn bare_names() {
        for (full, bare) in [
            ("sort.constprop.0", "sort"),
            ("void ns::Tree<a::B, void (*)(int)>::walk<int>(char const*) const", "walk"),
            ("(anonymous namespace)::parse[abi:cxx11](int)", "parse"),
            ("memcpy@plt", "memcpy@plt"),
        ] {
            assert_eq!(bare_name(full), bare);
        }
    }
}
