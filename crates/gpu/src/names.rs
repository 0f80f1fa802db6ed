//! The names of kernels, as people read and type them.

use whyslow_profile::names::{bare, stem};
use wildmatch::WildMatch;

/// Demangled, and without the scope that nvcc invents for a file's static functions.
pub(crate) fn readable(symbol: &str) -> String {
    let name = whyslow_symbols::demangled(symbol);
    match name.split_once("::") {
        Some((scope, rest)) if scope.starts_with("_INTERNAL_") => rest.to_owned(),
        _ => name,
    }
}

/// Whether `pattern`, which may hold `*` and `?`, is one of the ways to spell a kernel.
pub(crate) fn matches(pattern: &str, symbol: &str) -> bool {
    let (pattern, full) = (WildMatch::new(pattern), readable(symbol));
    let without_parameters = full.rsplit_once('(').map_or("", |(name, _)| name);
    [symbol, &full, without_parameters, &stem(&full), &bare(&full)].iter().any(|spelling| pattern.matches(spelling))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_a_whole_name() {
        let symbol = "_ZN3lib7reduce1IfEEvPT_";
        for pattern in [symbol, "reduce1", "lib::reduce1", "lib::reduce1<float>", "*red*", "reduce?"] {
            assert!(matches(pattern, symbol), "{pattern}");
        }
        for pattern in ["reduce", "float", "lib::reduce1<int>"] {
            assert!(!matches(pattern, symbol), "{pattern}");
        }
    }
}
