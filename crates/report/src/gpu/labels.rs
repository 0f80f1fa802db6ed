//! Short names for kernels that still tell a template's instances and a function's overloads apart.

use rustc_hash::FxHashMap;
use whyslow_profile::names::bare;

const LONGEST_ARGUMENTS: usize = 24;

/// `reduce<float>`, if that is short.
fn with_arguments(full: &str) -> Option<String> {
    let name = bare(full);
    let (arguments, _) = full.split_once(&format!("{name}<"))?.1.split_once(">(")?;
    (arguments.len() <= LONGEST_ARGUMENTS).then(|| format!("{name}<{arguments}>"))
}

/// Each kernel's bare name. Those that share one also get their template arguments, or else a number.
pub(super) fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let (names, mut namesakes) = (names.collect::<Vec<_>>(), FxHashMap::<String, Vec<usize>>::default());
    names.iter().enumerate().for_each(|(index, full)| namesakes.entry(bare(full)).or_default().push(index));
    let mut labels = vec![String::new(); names.len()];
    for (name, indices) in namesakes {
        let mut uses = FxHashMap::<_, usize>::default();
        indices.iter().for_each(|&index| *uses.entry(with_arguments(names[index])).or_default() += 1);
        for (number, &index) in (1..).zip(&indices) {
            labels[index] = match with_arguments(names[index]) {
                _ if indices.len() == 1 => name.clone(),
                Some(label) if uses[&Some(label.clone())] == 1 => label,
                _ => format!("{name} #{number}"),
            };
        }
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_kernels_share_a_label() {
        let (names, labels): (Vec<_>, Vec<_>) = [
            ("lib::alone<int>(int*)", "alone"),
            ("tile<0>(float*)", "tile<0>"),
            ("fill(int*)", "fill #1"),
            ("tile<a<1> >(float*)", "tile<a<1> >"),
            ("fill(float*)", "fill #2"),
            ("tile<a_policy_with_a_very_long_name>(float*)", "tile #3"),
            ("one::scan<int>(int*)", "scan #1"),
            ("other::scan<int>(int*)", "scan #2"),
        ]
        .into_iter()
        .unzip();
        assert_eq!(distinct(names.into_iter()), labels);
    }
}
