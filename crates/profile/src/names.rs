//! Shorter forms of demangled names, which in C++ often run to hundreds of characters.

/// Longest first, so that the first match is the whole operator.
const BRACKET_OPERATORS: [&str; 13] = ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "[]", "<", ">"];

/// As in `sort.isra.0`.
const NUMBERED_CLONES: [&str; 7] = ["constprop", "isra", "part", "llvm", "lto_priv", "specialized", "__uniq"];

/// `full` with the contents of its brackets elided: `std::map<…>::find(…) const`.
pub fn elided(full: &str) -> String {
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

/// `full` without its template arguments, parameters and clone suffix: `std::map::find`.
pub fn stem(full: &str) -> String {
    let elided = elided(full);
    let parameters = elided.rsplit_once("(…)").filter(|(_, after)| !after.contains("::"));
    let name = parameters.map_or(elided.as_str(), |(name, _)| name);
    let name = name.split_once('.').filter(|(name, _)| !name.is_empty()).map_or(name, |(name, _)| name);
    name.replace("<…>", "").replace("[…]", "").trim_end().to_owned()
}

/// The [`stem`] without its return type and scopes: `find`. A marker such as `[unknown callers]` has neither.
pub fn bare(full: &str) -> String {
    if full.starts_with('[') && full.ends_with(']') {
        return full.to_owned();
    }
    stem(full).rsplit([':', ' ']).next().unwrap_or_default().to_owned()
}

/// `full` without what differs from one build to the next: Rust's hashes, a compiler's clone suffixes, a JIT's tier.
pub(crate) fn lasting(full: &str) -> String {
    if let Some(name) = javascript(full) {
        return name;
    }
    let mut name = full.split_once(" [clone .").map_or(full, |(name, _)| name);
    while let Some(shorter) = without_suffix(name).filter(|shorter| !shorter.is_empty()) {
        name = shorter;
    }
    // Rust's newer mangling puts a hash after each crate's name.
    let mut pieces = name.split('[');
    let mut lasting = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once(']').filter(|(hash, rest)| hash.len() >= 8 && is_hex(hash) && rest.starts_with("::")) {
            Some((_, rest)) => lasting += rest,
            None => lasting.extend(["[", piece]),
        }
    }
    lasting
}

/// V8 writes `JS:*parse /app/main.js:12:3`, where the mark says which of its compilers made the code.
fn javascript(full: &str) -> Option<String> {
    let (_, rest) = full.split_once(':').filter(|(kind, _)| ["JS", "LazyCompile", "Function"].contains(kind))?;
    let (function, place) = rest.strip_prefix(['~', '^', '+', '*'])?.split_once(' ')?;
    let file = place.rsplit('/').next()?.trim_end_matches(|letter: char| letter == ':' || letter.is_ascii_digit());
    Some(format!("JS:{function} {file}"))
}

fn without_suffix(name: &str) -> Option<&str> {
    if let Some((path, _)) = name.rsplit_once("::h").filter(|(_, hash)| hash.len() == 16 && is_hex(hash)) {
        return Some(path);
    }
    let (rest, last) = name.rsplit_once('.')?;
    let numbered = rest.rsplit_once('.').filter(|(_, kind)| NUMBERED_CLONES.contains(kind) && is_hex(last));
    let is_suffix = matches!(last, "cold" | "localalias") || last.parse::<u64>().is_ok();
    numbered.map(|(name, _)| name).or(is_suffix.then_some(rest))
}

pub(crate) fn is_hex(digits: &str) -> bool {
    !digits.is_empty() && digits.chars().all(|digit| digit.is_ascii_hexdigit())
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
            ["[code at 0x1000]"; 3],
        ] {
            assert_eq!([elided(full), bare(full)], [short, shortest]);
        }
    }

    #[test]
    fn what_changes_between_builds_is_left_off() {
        for (full, expected) in [
            ("sort.constprop.0.isra.12", "sort"),
            ("sort.part.0.cold", "sort"),
            ("helper.lto_priv.1", "helper"),
            ("helper.17", "helper"),
            ("JS:*parse /app/main.js:12:3", "JS:parse main.js"),
            ("app::parse.llvm.1234ABCD5678", "app::parse"),
            ("app::parse::h0123456789abcdef.llvm.99", "app::parse"),
            ("app[3c1c0f7a9b2d4e51]::parse::<core[a1b2c3d4e5f6071]::Cell>", "app::parse::<core::Cell>"),
            ("Box::get(int [4]) const [clone .isra.0] [clone .cold]", "Box::get(int [4]) const"),
        ] {
            assert_eq!(lasting(full), expected);
        }
        for name in ["main.part", "runtime.main.func1", "app::handle", "f(char[16])", "memcpy@plt", ".L.2x", ".1"] {
            assert_eq!(lasting(name), name);
        }
    }
}
