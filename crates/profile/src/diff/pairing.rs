//! Decides which functions of two profiles are the same function.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{self, Code};
use super::{Change, FunctionChange, Presence};
use crate::{Profile, names};

/// Source files are told apart by at most this many of the last parts of their paths, or by all.
const LONGEST_TAIL: usize = 6;
/// Of their functions, for two modules with different names to be taken for one.
const LEAST_PERCENT_SHARED: usize = 25;

/// A function of one profile, with its clones.
pub(super) struct Candidate<'a> {
    /// 0 for the old profile, 1 for the new.
    pub side: usize,
    pub name: String,
    /// The name says only where the code is.
    pub is_nameless: bool,
    pub file: &'a str,
    pub module: &'a str,
    /// The module's path in the new profile, if it is there.
    pub counterpart: &'a str,
    pub code: Code,
    /// Shared by the candidates that were found to be one function.
    pub group: Option<usize>,
}

pub(super) struct Pairing<'a> {
    /// For each side and function, its position in `functions`.
    pub rows: [Vec<usize>; 2],
    /// With all costs zero.
    pub functions: Vec<FunctionChange<'a>>,
}

impl<'a> Pairing<'a> {
    pub fn new(profiles: [&'a Profile; 2], metrics: usize) -> Self {
        let (mut candidates, owners) = candidates(profiles);
        if candidates.iter().any(|candidate| candidate.is_nameless) {
            profiles.iter().zip(&owners).for_each(|(profile, owners)| code::read(profile, owners, &mut candidates));
        }
        pair_modules(profiles, &mut candidates);
        pair_by_name(&mut candidates);
        code::pair(&mut candidates);

        let mut groups: BTreeMap<usize, Vec<&Candidate>> = BTreeMap::new();
        let group = |index: usize| candidates[index].group.unwrap_or(index);
        candidates.iter().enumerate().for_each(|(index, member)| groups.entry(group(index)).or_default().push(member));
        let positions: FxHashMap<usize, usize> = groups.keys().copied().zip(0..).collect();
        Self {
            rows: owners.map(|owners| owners.into_iter().map(|owner| positions[&group(owner)]).collect()),
            functions: groups.values().map(|members| describe(members, metrics)).collect(),
        }
    }
}

/// `members` has the old ones first.
fn describe<'a>(members: &[&Candidate<'a>], metrics: usize) -> FunctionChange<'a> {
    let (first, last) = (members[0], members[members.len() - 1]);
    FunctionChange {
        name: last.name.clone(),
        old_name: (first.name != last.name).then(|| first.name.clone()),
        module: last.module,
        file: last.file,
        presence: match (first.side, last.side) {
            (0, 0) => Presence::OnlyOld,
            (0, _) => Presence::Both,
            _ => Presence::OnlyNew,
        },
        own: vec![Change::default(); metrics],
        total: vec![Change::default(); metrics],
    }
}

/// The candidates, old ones first, and for each side and function the one that it belongs to.
fn candidates(profiles: [&Profile; 2]) -> (Vec<Candidate<'_>>, [Vec<usize>; 2]) {
    let lasting = profiles.map(|profile| -> Vec<_> {
        profile.functions().map(|(id, _)| names::lasting(profile.function_name(id))).collect()
    });
    // GCC's debug data calls an inlined static function `f`, where its symbol would be `ns::f(int)`.
    let mut signatures: FxHashMap<_, BTreeSet<&String>> = FxHashMap::default();
    for (profile, lasting) in profiles.iter().zip(&lasting) {
        for (function, name) in profile.functions.iter().zip(lasting).filter(|(_, name)| name.contains('(')) {
            signatures.entry((names::bare(name), tail(profile.string(function.file), 1))).or_default().insert(name);
        }
    }
    let (mut candidates, mut known) = (Vec::new(), FxHashMap::default());
    let owners = [0, 1].map(|side| {
        let profile = profiles[side];
        let owner = |(function, name): (&crate::Function, &String)| {
            let (module, file) = (profile.string(function.module), profile.string(function.file));
            let fuller =
                signatures.get(&(name.clone(), tail(file, 1))).filter(|all| all.len() == 1 && !file.is_empty());
            let name = fuller.and_then(|all| all.first().copied()).unwrap_or(name);
            *known.entry((side, name.clone(), module, file)).or_insert_with(|| {
                let (name, is_nameless, code) = (name.clone(), is_nameless(name, module), Code::default());
                candidates.push(Candidate {
                    side,
                    name,
                    is_nameless,
                    file,
                    module,
                    counterpart: module,
                    code,
                    group: None,
                });
                candidates.len() - 1
            })
        };
        profile.functions.iter().zip(&lasting[side]).map(owner).collect()
    });
    (candidates, owners)
}

/// `libz.so+0x4f0`, `libz.so@plt` or `[code at 0x7000]`
fn is_nameless(name: &str, module: &str) -> bool {
    name.starts_with("[code at ")
        || name.strip_suffix("@plt") == Some(tail(module, 1))
        || name.rsplit_once("+0x").is_some_and(|(_, offset)| names::is_hex(offset))
}

fn tail(path: &str, parts: usize) -> &str {
    path.rmatch_indices('/').nth(parts - 1).map_or(path, |(slash, _)| &path[slash + 1..])
}

/// Finds each old module's counterpart: by path, file name or contents, as the program, or as the only one left.
fn pair_modules(profiles: [&Profile; 2], candidates: &mut [Candidate]) {
    let programs = profiles.map(|profile| Some(tail(profile.run()?.command.first()?, 1)));
    let mut contents: [BTreeMap<&str, FxHashSet<_>>; 2] = Default::default();
    for candidate in candidates.iter().filter(|candidate| !candidate.module.is_empty()) {
        let feature = if candidate.is_nameless { Err(candidate.code.outline) } else { Ok(candidate.name.clone()) };
        contents[candidate.side].entry(candidate.module).or_default().insert(feature);
    }
    let [old, new] = &mut contents;
    let mut counterparts = FxHashMap::default();
    old.retain(|path, _| new.remove(path).is_none());
    let mut likeness = Vec::new();
    for ((&before, had), (&after, has)) in old.iter().flat_map(|old| new.iter().map(move |new| (old, new))) {
        let shared = had.intersection(has).count();
        let percent = 100 * shared / (had.len() + has.len() - shared);
        let files = [before, after].map(|path| Some(tail(path, 1)));
        likeness.push((Reverse((files[0] == files[1] || files == programs, percent)), before, after));
    }
    likeness.sort();
    for (Reverse((is_evident, percent)), before, after) in likeness {
        if (is_evident || percent >= LEAST_PERCENT_SHARED) && old.contains_key(before) && new.remove(after).is_some() {
            old.remove(before);
            counterparts.insert(before, after);
        }
    }
    if let (&[&before], &[&after]) = (&old.keys().collect::<Vec<_>>()[..], &new.keys().collect::<Vec<_>>()[..]) {
        counterparts.insert(before, after);
    }
    for candidate in candidates.iter_mut().filter(|candidate| candidate.side == 0) {
        candidate.counterpart = counterparts.get(candidate.module).copied().unwrap_or(candidate.module);
    }
}

/// Goes from the strictest evidence to the loosest.
fn pair_by_name(candidates: &mut [Candidate]) {
    let mut ids = FxHashMap::default();
    let mut intern = |name: &String| {
        let next = ids.len();
        *ids.entry(name.clone()).or_insert(next)
    };
    let names: Vec<_> = candidates.iter().map(|one| (!one.is_nameless).then(|| intern(&one.name))).collect();
    // Without debug data a profile cannot tell namesakes apart, so the other side's are added up to match.
    let merged = |members: &[&Candidate]| members.iter().any(|member| member.file.is_empty());
    for parts in [usize::MAX].into_iter().chain((1..=LONGEST_TAIL).rev()) {
        join(candidates, |index, one| Some((names[index]?, one.counterpart, tail(one.file, parts))), is_couple);
    }
    join(candidates, |index, one| Some((names[index]?, one.counterpart)), |all| is_couple(all) || merged(all));
    // The function moved to another module, as when a library is no longer linked statically.
    join(candidates, |index, one| Some((names[index]?, tail(one.file, 1))), is_couple);
    join(candidates, |index, _| names[index], is_couple);
}

pub(super) fn is_couple(members: &[&Candidate]) -> bool {
    members.len() == 2
}

/// Groups the candidates that are still single and have the same key, if both sides are among them and they `belong`.
pub(super) fn join<'a, Key: Eq + Hash>(
    candidates: &mut [Candidate<'a>],
    key: impl Fn(usize, &Candidate<'a>) -> Option<Key>,
    belong: impl Fn(&[&Candidate]) -> bool,
) {
    let mut alike: FxHashMap<Key, Vec<usize>> = FxHashMap::default();
    for (index, candidate) in candidates.iter().enumerate().filter(|(_, candidate)| candidate.group.is_none()) {
        if let Some(key) = key(index, candidate) {
            alike.entry(key).or_default().push(index);
        }
    }
    for indices in alike.into_values() {
        let members: Vec<_> = indices.iter().map(|&index| &candidates[index]).collect();
        if members[0].side != members[members.len() - 1].side && belong(&members) {
            indices.iter().for_each(|&index| candidates[index].group = Some(indices[0]));
        }
    }
}
