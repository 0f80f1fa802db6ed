//! Source files, read when first wanted.

use std::fs;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

/// Larger files are taken for something other than source code.
const MAX_BYTES: u64 = 64 << 20;
const TAB_WIDTH: usize = 4;

pub(crate) struct Sources<'a> {
    directory: Option<&'a Path>,
    is_allowed: fn(&Path) -> bool,
    files: FxHashMap<&'a str, Option<Vec<String>>>,
}

impl<'a> Sources<'a> {
    /// Looks under `directory` first, if there is one.
    pub fn new(directory: Option<&'a Path>) -> Self {
        Self::only(directory, |_| true)
    }

    /// As [`Self::new`], but takes other files for missing.
    pub fn only(directory: Option<&'a Path>, is_allowed: fn(&Path) -> bool) -> Self {
        Self { directory, is_allowed, files: FxHashMap::default() }
    }

    /// As [`Self::lines`], without keeping them.
    pub fn load(&self, path: &str) -> Option<Vec<String>> {
        candidates(self.directory, Path::new(path)).iter().filter(|it| (self.is_allowed)(it)).find_map(|it| read(it))
    }

    /// The lines of the file that the profile calls `path`, if it can be read.
    pub fn lines(&mut self, path: &'a str) -> Option<&[String]> {
        if !self.files.contains_key(path) {
            self.files.insert(path, self.load(path));
        }
        self.files[path].as_deref()
    }

    /// One line, counting from 1.
    pub fn line(&mut self, path: &'a str, number: u32) -> Option<&str> {
        self.lines(path)?.get((number as usize).checked_sub(1)?).map(String::as_str)
    }
}

/// Ever shorter tails of `path` under `directory`, then `path` itself.
fn candidates(directory: Option<&Path>, path: &Path) -> Vec<PathBuf> {
    let parts: Vec<_> = path.strip_prefix("/").unwrap_or(path).iter().collect();
    let tails = (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<PathBuf>());
    tails.filter_map(|tail| Some(directory?.join(tail))).chain([path.to_owned()]).collect()
}

fn read(path: &Path) -> Option<Vec<String>> {
    // Reading a pipe or a device might never end.
    fs::metadata(path).ok().filter(|metadata| metadata.is_file() && metadata.len() <= MAX_BYTES)?;
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).lines().map(expand_tabs).collect())
}

fn expand_tabs(line: &str) -> String {
    let mut pieces = line.split('\t');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        expanded += &" ".repeat(TAB_WIDTH - expanded.len() % TAB_WIDTH);
        expanded += piece;
    }
    expanded
}
