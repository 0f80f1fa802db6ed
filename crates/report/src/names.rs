//! Shorter forms of demangled names, which in C++ often run to hundreds of characters.

/// Longer names have their brackets emptied in tables.
const LONGEST_IN_A_TABLE: usize = 80;

/// Longest first, so that the first match is the whole operator.
const BRACKET_OPERATORS: [&str; 13] = ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "[]", "<", ">"];

/// `full` with the contents of its brackets elided: `std::map<…>::find(…) const`.
pub(crate) fn elided(full: &str) -> String {
    let full = full.replace("(anonymous namespace)::", "");
    let (mut depth, mut elided, mut position) = (0u32, String::new(), 0);
    while let Some(letter) = full[position..].chars().next() {
        let (before, rest) = full.split_at(position);
        let operator = BRACKET_OPERATORS.into_iter().find(|operator| rest.starts_with(operator));
        let operator = operator.filter(|&operator| operator == "->" || before.ends_with("operator"));
        let token = operator.unwrap_or(&rest[..letter.len_utf8()]);
        match token {
            // Rust's `<Type as Trait>::method` would say nothing without its first bracket.
            "<" | "(" | "[" if operator.is_none() && position > 0 => {
                if depth == 0 {
                    elided.extend([letter, '…']);
                }
                depth += 1;
            }
            _ => {
                if operator.is_none() && matches!(letter, '>' | ')' | ']') {
                    depth = depth.saturating_sub(1);
                }
                if depth == 0 {
                    elided += token;
                }
            }
        }
        position += token.len();
    }
    elided
}

/// `full`, elided if it is too long for a table.
pub(crate) fn for_table(full: &str) -> String {
    if full.len() > LONGEST_IN_A_TABLE { elided(full) } else { full.to_owned() }
}

/// `full` in `width` characters. Its end says the most, so the start goes first.
pub(crate) fn fitted(full: &str, width: usize) -> String {
    let name = [full.to_owned(), elided(full)].into_iter().find(|name| name.chars().count() <= width);
    name.unwrap_or_else(|| {
        let stem = stem(full);
        match stem.chars().count().checked_sub(width) {
            Some(excess @ 1..) => ['…'].into_iter().chain(stem.chars().skip(excess + 1)).collect(),
            _ => stem,
        }
    })
}

/// `full` without its template arguments, parameters and clone suffix: `std::map::find`.
pub(crate) fn stem(full: &str) -> String {
    let elided = elided(full);
    let parameters = elided.rsplit_once("(…)").filter(|(_, after)| !after.contains("::"));
    let name = parameters.map_or(elided.as_str(), |(name, _)| name);
    let name = name.split_once('.').filter(|(name, _)| !name.is_empty()).map_or(name, |(name, _)| name);
    name.replace("<…>", "").replace("[…]", "").trim_end().to_owned()
}

/// The [`stem`] without its return type and scopes: `find`.
pub(crate) fn bare(full: &str) -> String {
    stem(full).rsplit([':', ' ']).next().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shorter_forms() {
        for [full, short, shortest] in [
            ["sort.constprop.0", "sort.constprop.0", "sort"],
            [
                "void ns::Tree<a::B, void (*)(int)>::walk<int>(char*) const",
                "void ns::Tree<…>::walk<…>(…) const",
                "walk",
            ],
            ["(anonymous namespace)::parse[abi:cxx11](int)", "parse[…](…)", "parse"],
            ["std::operator<< <char>(a<b>&, char)", "std::operator<< <…>(…)", "operator<<"],
            ["main::{lambda(int)#1}::operator()(int) const", "main::{lambda(…)#1}::operator()(…) const", "operator()"],
            ["<Vec<fn() -> u8> as Drop>::drop", "<Vec<…> as Drop>::drop", "drop"],
        ] {
            assert_eq!([elided(full), bare(full)], [short, shortest]);
        }
    }

    #[test]
    fn fitting_keeps_the_end() {
        let widths = [23, 21, 14, 8].map(|width| fitted("std::map<int>::find(int)", width));
        assert_eq!(widths, ["std::map<…>::find(…)", "std::map<…>::find(…)", "std::map::find", "…p::find"]);
    }
}
