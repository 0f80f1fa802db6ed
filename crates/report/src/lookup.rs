//! Finding the metric or function that the user named.

use std::collections::BTreeSet;

use whyslow_profile::{FunctionId, Metric, Profile};

use crate::names;
use crate::text::printable;

/// The profile lacks what the user asked for.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("this profile has no metric `{name}`; choose one of {}", available.join(", "))]
    NoSuchMetric { name: String, available: Vec<String> },
    #[error("no function called `{name}` ran; {}", advice(nearest))]
    NoSuchFunction { name: String, nearest: Vec<String> },
    #[error("this profile has no dependence graph to explain; make one with `{command}`")]
    NoGraph { command: String },
    #[error(
        "this profile is from {origin}, and has no dependence graph to explain; `whyslow report` and `whyslow view` \
         show where its costs are, and `{command}` makes a profile that says why"
    )]
    NoGraphFromSource { origin: String, command: String },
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
    Metric::find(profile.metrics().iter(), name).ok_or_else(|| Error::NoSuchMetric {
        name: name.to_owned(),
        available: profile.metrics().iter().map(|metric| metric.name.clone()).collect(),
    })
}

/// The functions called exactly `name`, or else those that are when scopes, template arguments, parameters or a
/// compiler's suffix such as `.part.0` are left off, or when they are shortened as in a table.
pub fn find_functions(profile: &Profile, name: &str) -> Result<Vec<FunctionId>, Error> {
    let ran: BTreeSet<FunctionId> = profile.locations().map(|(_, location)| location.function).collect();
    let abbreviates = |full: &str| {
        let stem = names::stem(full);
        let before = stem.strip_suffix(name).filter(|_| !name.is_empty());
        before.is_some_and(|before| before.is_empty() || before.ends_with([':', ' ']))
            || full.strip_prefix(name).is_some_and(|rest| rest.starts_with('('))
            || names::elided(full) == name
    };
    for matches in [&(|full: &str| full == name) as &dyn Fn(&str) -> bool, &abbreviates] {
        let found: Vec<_> = ran.iter().copied().filter(|&id| matches(profile.function_name(id))).collect();
        if !found.is_empty() {
            return Ok(found);
        }
    }
    let candidates = ran.iter().map(|&id| profile.function_name(id)).collect();
    Err(Error::NoSuchFunction { name: name.to_owned(), nearest: nearest(name, candidates) })
}

fn nearest(wanted: &str, candidates: BTreeSet<&str>) -> Vec<String> {
    let wanted = wanted.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let spelling = |other: &str| strsim::normalized_damerau_levenshtein(&wanted, other);
        spelling(&names::bare(&name)).max(spelling(&names::stem(&name))) + f64::from(name.contains(&wanted)) / 2.0
    };
    let mut scored: Vec<_> = candidates.into_iter().map(|name| (likeness(name), name)).collect();
    scored.retain(|&(likeness, _)| likeness >= 0.5);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.iter().take(5).map(|(_, name)| printable(&names::for_table(name))).collect()
}
