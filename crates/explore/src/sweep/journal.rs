//! The results of points, each written down as soon as it is known, so that a sweep can resume.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

const HEADING: &str = "whyslow sweep: the points that have run";

/// What a run that reached its end says.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Totals {
    /// The name, kind and total of each.
    pub metrics: Vec<(String, String, u64)>,
    /// Half the 95% interval of the cycles.
    pub margin: f64,
    pub exit_code: i32,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    fingerprint: u64,
    /// Of each watched file. `None` if it changed meanwhile, and so is the program's output.
    stamps: Vec<Option<u64>>,
    totals: Totals,
}

/// Changes whenever the plain file at `path` is written. 0 if there is none.
pub fn stamp(path: &Path) -> u64 {
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file());
    let hash = |it| BuildHasherDefault::<DefaultHasher>::new().hash_one(it);
    metadata.map_or(0, |it| hash((it.ino(), it.len(), it.mtime(), it.mtime_nsec())))
}

/// A file with a line of JSON for each result.
pub struct Journal {
    file: Option<File>,
    watched: Vec<(PathBuf, u64)>,
    results: HashMap<u64, Totals>,
}

impl Journal {
    /// Without a path, nothing outlasts the sweep. A result lapses when one of the `watched` files changes.
    pub fn open(path: Option<&Path>, watched: Vec<PathBuf>, is_fresh: bool) -> Result<Self> {
        let watched = watched.into_iter().map(|path| (stamp(&path), path)).map(|(stamp, path)| (path, stamp)).collect();
        let mut journal = Self { file: None, watched, results: HashMap::new() };
        let Some(path) = path else { return Ok(journal) };
        let cannot = || format!("cannot keep the results in {}; choose another file with -o", path.display());
        let mut file = File::options().read(true).append(true).create(true).open(path).with_context(cannot)?;
        ensure!(file.metadata()?.is_file(), cannot());
        // Some network file systems have no locks.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!("another sweep is using {}; wait for it, or choose another file with -o", path.display());
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).with_context(cannot)?;
        let is_ours = bytes.starts_with(HEADING.as_bytes()) || HEADING.as_bytes().starts_with(&bytes);
        ensure!(is_ours, "{} is not from a sweep; move it away, or choose another file with -o", path.display());
        if is_fresh || bytes.len() < HEADING.len() {
            file.set_len(0).and_then(|()| file.write_all(HEADING.as_bytes())).with_context(cannot)?;
            bytes.clear();
        }
        // A line that a crash has cut short is skipped.
        for line in bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Line>(line).ok()) {
            if line.stamps.iter().zip(&journal.watched).all(|(then, (_, now))| then.is_none_or(|then| then == *now)) {
                journal.results.insert(line.fingerprint, line.totals);
            }
        }
        journal.file = Some(file);
        Ok(journal)
    }

    pub fn get(&self, fingerprint: u64) -> Option<&Totals> {
        self.results.get(&fingerprint)
    }

    /// The result is kept for this sweep even if it cannot be written.
    pub fn add(&mut self, fingerprint: u64, totals: Totals) -> io::Result<()> {
        self.results.insert(fingerprint, totals.clone());
        let Some(file) = &mut self.file else { return Ok(()) };
        let stamps = self.watched.iter().map(|(path, then)| Some(*then).filter(|&then| then == stamp(path))).collect();
        file.write_all(format!("\n{}", serde_json::to_string(&Line { fingerprint, stamps, totals })?).as_bytes())
    }
}
