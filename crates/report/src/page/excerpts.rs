//! The source text that a page carries.
//!
//! A page gets passed on, and a profile from elsewhere can name any path. So a page quotes only what is plainly source
//! code, and of that only the lines near those that have a cost.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use rustc_hash::FxHashMap;
use serde::Serialize;
use whyslow_profile::{Profile, StringId};

use crate::source::Sources;
use crate::text::{printable, shorten};

/// Lines quoted on either side of each that has a cost.
const CONTEXT: u32 = 12;
const LONGEST_LINE: usize = 400;
/// The hottest files come first, until this much has been quoted,
const MOST_BYTES_QUOTED: usize = 16 << 20;
/// or this much read.
const MOST_BYTES_READ: usize = 256 << 20;

const EXTENSIONS: &str = "adb ads asm c c++ cc cjs cl clj cpp cppm cr cs cu cuh cxx d dart erl ex f f03 f08 f77 f90 \
    f95 go h h++ hh hpp hs hxx inc inl ipp ispc ixx java jl js jsx kt lua m mjs ml mm nim odin pas php pl pm ptx py \
    pyx r rb rs s scala sv svh swift tcc tpp ts tsx v vhd vhdl zig";
const SYSTEM_FOLDERS: [&str; 5] = ["/dev", "/etc", "/proc", "/run", "/sys"];
const PRIVATE_FOLDERS: [&str; 9] =
    [".aws", ".azure", ".config", ".docker", ".git", ".gnupg", ".kube", ".password-store", ".ssh"];

#[derive(Serialize)]
pub(super) struct Source<'a> {
    #[serde(skip)]
    path: &'a str,
    /// The id of its path.
    file: usize,
    /// Stretches of lines, each with the number of its first.
    excerpts: Vec<(u32, Vec<String>)>,
    /// Why there are none, or why they may mislead.
    note: Option<&'static str>,
}

impl Source<'_> {
    pub fn quoted_path(&self) -> Option<&str> {
        (!self.excerpts.is_empty()).then_some(self.path)
    }
}

/// Finds only files that a page may quote.
pub(super) fn guarded_sources(directory: Option<&Path>) -> Sources<'_> {
    // Links and `..` are resolved first, so the rule is about the file that would be read.
    Sources::only(directory, |path| fs::canonicalize(path).is_ok_and(|path| is_source_code(&path)))
}

fn is_source_code(path: &Path) -> bool {
    let has_part = |names: &[&str]| path.iter().any(|part| names.iter().any(|&name| part == name));
    let is_hidden = path.file_name().is_none_or(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_known = match path.extension() {
        Some(extension) => EXTENSIONS.split(' ').any(|known| extension.eq_ignore_ascii_case(known)),
        // The headers of C++'s library have none.
        None => has_part(&["include"]) && has_part(&["c++"]),
    };
    is_known && !is_hidden && !has_part(&PRIVATE_FOLDERS) && !SYSTEM_FOLDERS.iter().any(|it| path.starts_with(it))
}

pub(super) fn embed<'a>(profile: &'a Profile, sources: Sources) -> Vec<Source<'a>> {
    let (mut quoted, mut read) = (0, 0);
    let source = |(file, lines): (StringId, BTreeSet<u32>)| {
        let path = profile.string(file);
        let missing = |note| Source { path, file: file.index(), excerpts: Vec::new(), note: Some(note) };
        if quoted > MOST_BYTES_QUOTED || read > MOST_BYTES_READ {
            return missing("The page has no room for this file's text; `whyslow report --annotate` shows it.");
        }
        let text = sources.load(path);
        read += text.iter().flatten().map(|line| line.len() + 1).sum::<usize>();
        let Some(text) = text.filter(|text| !text.iter().any(|line| line.contains('\0'))) else {
            return missing("This file is missing, or is not source code. If it has moved, give `--source-dir DIR`.");
        };
        let excerpts = excerpts(&text, &lines);
        quoted += excerpts.iter().flat_map(|(_, lines)| lines).map(|line| line.len() + 1).sum::<usize>();
        let is_stale = lines.last().is_some_and(|&last| last as usize > text.len());
        let note = is_stale.then_some("This file has changed since it was compiled; rebuild.");
        Source { path, file: file.index(), excerpts, note }
    };
    lines_with_costs(profile).into_iter().map(source).collect()
}

/// By file, the hottest first. A call counts if its callee has a cost.
fn lines_with_costs(profile: &Profile) -> Vec<(StringId, BTreeSet<u32>)> {
    if profile.locations().all(|(_, location)| location.line == 0) {
        return Vec::new();
    }
    let mut has_cost = vec![0; profile.nodes().len()];
    for metric in 0..profile.metrics().len() {
        has_cost.iter_mut().zip(profile.self_costs(metric)).for_each(|(any, &cost)| *any |= u64::from(cost > 0));
    }
    let (has_cost, costs) = (profile.subtree_sums(has_cost), profile.self_costs(profile.default_metric()));
    let mut by_location = vec![None; profile.locations().len()];
    for (id, node) in profile.nodes().filter(|(id, _)| has_cost[id.index()] > 0) {
        *by_location[node.location.index()].get_or_insert(0) += costs[id.index()];
    }
    let mut files: FxHashMap<StringId, (u64, BTreeSet<u32>)> = FxHashMap::default();
    for ((_, location), cost) in profile.locations().zip(by_location) {
        if let Some(cost) = cost.filter(|_| location.line > 0 && location.file != StringId::EMPTY) {
            let (sum, lines) = files.entry(location.file).or_default();
            *sum += cost;
            lines.insert(location.line);
        }
    }
    let mut files: Vec<_> = files.into_iter().collect();
    files.sort_by_key(|&(file, (cost, _))| (Reverse(cost), file));
    files.into_iter().map(|(file, (_, lines))| (file, lines)).collect()
}

fn excerpts(text: &[String], lines: &BTreeSet<u32>) -> Vec<(u32, Vec<String>)> {
    let mut excerpts: Vec<(u32, Vec<String>)> = Vec::new();
    let mut next = 1;
    for &line in lines.iter().take_while(|&&line| line as usize <= text.len()) {
        let first = line.saturating_sub(CONTEXT).max(next);
        let last = (line + CONTEXT).min(text.len() as u32);
        let quoted = text[first as usize - 1..last as usize].iter().map(|it| printable(&shorten(it, LONGEST_LINE)));
        match excerpts.last_mut().filter(|_| first == next) {
            Some((_, open)) => open.extend(quoted),
            None => excerpts.push((first, quoted.collect())),
        }
        next = last + 1;
    }
    excerpts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_source_code_is_quoted() {
        let source = ["/home/me/a.c", "/home/me/.cargo/registry/x/lib.rs", "/usr/include/c++/12/vector", "/src/boot.S"];
        assert_eq!(source.map(|path| is_source_code(Path::new(path))), [true; 4]);
        let other = ["/home/me/notes.txt", "/home/me/key", "/etc/app/settings.py", "/home/me/.ssh/a.c", "/app/.env.js"];
        assert_eq!(other.map(|path| is_source_code(Path::new(path))), [false; 5]);
    }

    #[test]
    fn near_lines_share_an_excerpt() {
        let text: Vec<_> = (1..=100).map(|line| line.to_string()).collect();
        let found = excerpts(&text, &[2, 20, 99, 100, u32::MAX].into());
        let bounds: Vec<_> =
            found.iter().map(|(first, lines)| (*first, &*lines[0], &*lines[lines.len() - 1])).collect();
        assert_eq!(bounds, [(1, "1", "32"), (87, "87", "100")]);
    }
}
