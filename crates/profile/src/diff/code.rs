//! Pairs the functions of stripped code, whose names are offsets that move with every rebuild.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::pairing::{Candidate, is_couple, join};
use crate::Profile;

/// How alike two functions must be, from 0 to 1, if they have the same caller, and if they do not.
const ALIKE_UNDER_ONE_CALLER: f64 = 0.25;
const ALIKE_ANYWHERE: f64 = 0.7;
/// Bounds the time spent on comparing each of one set of functions with each of another.
const MOST_COMPARISONS: usize = 1 << 20;

/// The instructions of a function that ran, and its place in the call graph.
#[derive(Default)]
pub(super) struct Code {
    /// A hash of each instruction's text, by address.
    instructions: BTreeMap<u64, u64>,
    /// A hash of all the instructions without their numbers, among which are the addresses.
    pub outline: u64,
    /// Hashes of each instruction with and without its numbers, and of each two mnemonics in a row.
    features: FxHashSet<u64>,
    /// Candidates, in the order of their first call sites.
    callees: Vec<usize>,
    is_root: bool,
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// The mnemonic and the registers.
fn words(text: &str) -> Vec<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
    words.filter(|word| word.starts_with(|first: char| first.is_ascii_alphabetic())).collect()
}

/// Fills in the code of one profile's candidates. `owners` has the candidate of each function.
pub(super) fn read(profile: &Profile, owners: &[usize], candidates: &mut [Candidate]) {
    let mut listings: BTreeMap<usize, BTreeMap<u64, &str>> = BTreeMap::new();
    for location in profile.locations.iter().filter(|location| !location.inlined) {
        let text = profile.instruction(profile.function(location.function).module, location.address);
        listings.entry(owners[location.function.index()]).or_default().extend(Some(location.address).zip(text));
    }
    for (owner, listing) in listings {
        let code = &mut candidates[owner].code;
        let mut previous = None;
        for (address, text) in listing {
            let words = words(text);
            let mnemonic = words.first().copied();
            code.instructions.insert(address, hash(text));
            code.outline = hash((code.outline, &words));
            code.features.extend([hash(text), hash(&words), hash((previous, mnemonic))]);
            previous = mnemonic;
        }
    }

    // The candidate whose compiled code each node is in.
    let mut hosts: Vec<usize> = Vec::with_capacity(profile.nodes.len());
    let mut sites = FxHashMap::default();
    for node in &profile.nodes {
        let location = profile.location(node.location);
        let owner = owners[location.function.index()];
        hosts.push(node.parent.filter(|_| location.inlined).map_or(owner, |parent| hosts[parent.index()]));
        match node.parent {
            None => candidates[owner].code.is_root = true,
            Some(parent) if !location.inlined => {
                let first = sites.entry((hosts[parent.index()], owner)).or_insert(u64::MAX);
                *first = profile.location_of(parent).address.min(*first);
            }
            Some(_) => {}
        }
    }
    let in_order: BTreeSet<_> = sites.into_iter().map(|((caller, callee), site)| (site, caller, callee)).collect();
    in_order.into_iter().for_each(|(_, caller, callee)| candidates[caller].code.callees.push(callee));
}

impl Code {
    /// Whether the two have the same instruction at each address that both ran.
    fn is_unmoved(&self, other: &Self) -> bool {
        let agreements = self.instructions.iter().filter_map(|(at, text)| Some(other.instructions.get(at)? == text));
        agreements
            .reduce(|all, one| all && one)
            .unwrap_or(self.instructions.is_empty() && other.instructions.is_empty())
    }

    fn likeness(&self, other: &Self) -> f64 {
        let shared = self.features.intersection(&other.features).count();
        shared as f64 / (self.features.len() + other.features.len() - shared).max(1) as f64
    }
}

/// Pairs what names could not, where at least one of the two has none.
pub(super) fn pair(candidates: &mut [Candidate]) {
    let offset = |one: &Candidate| one.name.rsplit_once("0x").filter(|_| one.is_nameless).map(|(_, at)| at.to_owned());
    let is_unmoved = |both: &[&Candidate]| is_couple(both) && both[0].code.is_unmoved(&both[1].code);
    join(candidates, |_, one| Some((one.counterpart, offset(one)?)), is_unmoved);
    let is_eligible = |both: &[&Candidate]| is_couple(both) && may_pair(both[0], both[1]);
    join(candidates, |_, one| (one.code.outline != 0).then_some((one.counterpart, one.code.outline)), is_eligible);

    let roots: Vec<_> = (0..candidates.len()).filter(|&index| candidates[index].code.is_root).collect();
    pair_among(candidates, &roots, true);
    let mut visited = FxHashSet::default();
    follow_calls(candidates, &mut visited);
    let all: Vec<_> = (0..candidates.len()).collect();
    pair_among(candidates, &all, false);
    follow_calls(candidates, &mut visited);
}

fn may_pair(old: &Candidate, new: &Candidate) -> bool {
    old.counterpart == new.counterpart && (old.is_nameless || new.is_nameless)
}

/// Pairs the callees of paired functions, then their callees, and so on.
fn follow_calls(candidates: &mut [Candidate], visited: &mut FxHashSet<usize>) {
    loop {
        let mut callees: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for candidate in candidates.iter() {
            if let Some(group) = candidate.group.filter(|group| !visited.contains(group)) {
                callees.entry(group).or_default().extend(&candidate.code.callees);
            }
        }
        if callees.is_empty() {
            return;
        }
        visited.extend(callees.keys());
        callees.values().for_each(|siblings| pair_among(candidates, siblings, true));
    }
}

/// Pairs the most alike first. If only one sibling is then left on each side, that is taken for a rewrite.
fn pair_among(candidates: &mut [Candidate], among: &[usize], are_siblings: bool) {
    let single = |candidates: &[Candidate], side| -> Vec<usize> {
        let is_single = |&index: &usize| candidates[index].side == side && candidates[index].group.is_none();
        among.iter().copied().filter(is_single).collect()
    };
    let couple = |candidates: &mut [Candidate], old: usize, new: usize| {
        if candidates[old].group.is_none() && candidates[new].group.is_none() {
            (candidates[old].group, candidates[new].group) = (Some(old), Some(old));
        }
    };
    let (old, new) = (single(candidates, 0), single(candidates, 1));
    if old.len() * new.len() > MOST_COMPARISONS {
        return;
    }
    let least = if are_siblings { ALIKE_UNDER_ONE_CALLER } else { ALIKE_ANYWHERE };
    let mut scored: Vec<_> = (old.iter().flat_map(|&old| new.iter().map(move |&new| (old, new))))
        .filter(|&(old, new)| may_pair(&candidates[old], &candidates[new]))
        .map(|(old, new)| (candidates[old].code.likeness(&candidates[new].code), old, new))
        .filter(|&(likeness, ..)| likeness >= least)
        .collect();
    // The sort is stable, so twins pair off in the order in which they are called.
    scored.sort_by(|first, second| second.0.total_cmp(&first.0));
    scored.into_iter().for_each(|(_, old, new)| couple(candidates, old, new));
    if let (&[old], &[new]) = (&single(candidates, 0)[..], &single(candidates, 1)[..])
        && are_siblings
        && may_pair(&candidates[old], &candidates[new])
    {
        couple(candidates, old, new);
    }
}
