//! Suggestions for a misspelt name.

/// The few of `names` that a user who typed `wanted` may have meant.
pub fn nearest_names(wanted: &str, names: impl Iterator<Item = String>) -> Vec<String> {
    const MIN_SIMILARITY: f64 = 0.5;
    let similarity = |name: &str| {
        // A method is often typed without its class or namespace.
        let last = name.rsplit("::").next().unwrap_or(name);
        strsim::normalized_damerau_levenshtein(wanted, name).max(strsim::normalized_damerau_levenshtein(wanted, last))
    };
    let mut scored: Vec<_> =
        names.map(|name| (similarity(&name), name)).filter(|(score, _)| *score >= MIN_SIMILARITY).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    scored.dedup();
    scored.into_iter().take(3).map(|(_, name)| name).collect()
}
