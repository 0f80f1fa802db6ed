//! Keeps what a compiler made for as long as nothing that went into it changes.
//!
//! The caller gives a key, which holds the compiler and its options, and a function that builds one file and lists the
//! files that were read. Those are compared by content. A product is stored under its own hash and never rewritten, so
//! any number of processes can share the cache. Without a writable cache everything still works, only slower.

mod rule;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

pub use rule::prerequisites;

/// What has not been used for this long makes room.
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

/// A built file. It stays in place at least as long as this value.
#[derive(Debug)]
pub struct Product {
    path: PathBuf,
    /// Holds the file if the cache could not.
    _scratch: Option<TempDir>,
}

impl Product {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// What a build did.
pub struct Built {
    /// In the scratch folder. The product keeps its name.
    pub file: PathBuf,
    /// Every file that the compiler read.
    pub inputs: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    inputs: Vec<(PathBuf, u64)>,
    /// From the cache's folder.
    product: PathBuf,
}

/// For caches and fingerprints, so it is the same in every build.
pub fn hash(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

/// `None` for what is not a readable plain file.
fn hash_of_file(path: &Path) -> Option<u64> {
    path.is_file().then(|| fs::read(path).ok()).flatten().map(|bytes| hash(&bytes))
}

/// The product for `key` from the cache called `kind`, or else what `build` makes in the scratch folder that it is given.
pub fn find_or_build(kind: &str, key: &str, build: impl FnOnce(&Path) -> Result<Built>) -> Result<Product> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let folder = named.or_else(|| Some(env::home_dir()?.join(".cache"))).map(|it| it.join("whyslow").join(kind));
    let cache =
        folder.map(|folder| Cache { entry: folder.join(format!("{:016x}.json", hash(key.as_bytes()))), folder });
    if let Some(path) = cache.as_ref().and_then(Cache::find) {
        return Ok(Product { path, _scratch: None });
    }
    let scratch = tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR to a writable one")?;
    let began = changed_at(scratch.path());
    let Built { file, mut inputs } = build(scratch.path())?;
    inputs.retain(|path| !path.starts_with(scratch.path()));
    inputs.sort();
    inputs.dedup();
    // A file that was saved meanwhile may not be what the compiler read, and make's syntax may have garbled a name.
    let hashed = |path: PathBuf| hash_of_file(&path).filter(|_| changed_at(&path) <= began).map(|hash| (path, hash));
    let inputs = inputs.into_iter().map(hashed).collect();
    Ok(match cache.and_then(|cache| cache.keep(&file, inputs).ok()) {
        Some(path) => Product { path, _scratch: None },
        None => Product { path: file, _scratch: Some(scratch) },
    })
}

/// By the file system's clock, which no program can set.
fn changed_at(path: &Path) -> Option<(i64, i64)> {
    path.metadata().ok().map(|metadata| (metadata.ctime(), metadata.ctime_nsec()))
}

struct Cache {
    folder: PathBuf,
    entry: PathBuf,
}

impl Cache {
    fn find(&self) -> Option<PathBuf> {
        let entry: Entry = serde_json::from_slice(&fs::read(&self.entry).ok()?).ok()?;
        let product = self.folder.join(entry.product);
        let is_whole = product.parent()? == self.home_of(&product)?;
        if !is_whole || entry.inputs.iter().any(|(path, old)| hash_of_file(path) != Some(*old)) {
            return None;
        }
        for used in [&self.entry, product.parent()?] {
            let _ = File::open(used).and_then(|file| file.set_modified(SystemTime::now()));
        }
        Some(product)
    }

    fn home_of(&self, file: &Path) -> Option<PathBuf> {
        Some(self.folder.join(format!("{:016x}", hash_of_file(file)?)))
    }

    /// Without `inputs` the product is stored, but will not be found again.
    fn keep(&self, file: &Path, inputs: Option<Vec<(PathBuf, u64)>>) -> Result<PathBuf> {
        let home = self.home_of(file).context("the build made no file")?;
        let product = home.join(file.file_name().context("a product has a name")?);
        fs::create_dir_all(&home)?;
        // A program that is running must stay the same file.
        if hash_of_file(&product) != hash_of_file(file) {
            let copy = NamedTempFile::new_in(&home)?.into_temp_path();
            fs::copy(file, &copy)?;
            copy.persist(&product)?;
        }
        File::open(&home)?.set_modified(SystemTime::now())?;
        if let Some(inputs) = inputs {
            let entry = Entry { inputs, product: product.strip_prefix(&self.folder)?.into() };
            let written = NamedTempFile::new_in(&self.folder)?.into_temp_path();
            fs::write(&written, serde_json::to_vec(&entry)?)?;
            written.persist(&self.entry)?;
        }
        let _ = self.remove_unused();
        Ok(product)
    }

    fn remove_unused(&self) -> io::Result<()> {
        for item in fs::read_dir(&self.folder)? {
            let item = item?;
            let metadata = item.metadata()?;
            if metadata.modified()?.elapsed().is_ok_and(|age| age > LIFETIME) {
                if metadata.is_dir() { fs::remove_dir_all(item.path())? } else { fs::remove_file(item.path())? }
            }
        }
        Ok(())
    }
}
