//! Names cut to the room that there is for them.

pub(crate) use whyslow_profile::names::{bare, elided, stem};

/// Longer names have their brackets emptied in tables.
const LONGEST_IN_A_TABLE: usize = 80;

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fitting_keeps_the_end() {
        let widths = [23, 21, 14, 8].map(|width| fitted("std::map<int>::find(int)", width));
        assert_eq!(widths, ["std::map<…>::find(…)", "std::map<…>::find(…)", "std::map::find", "…p::find"]);
    }
}
