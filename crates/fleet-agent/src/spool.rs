//! The folder in which uploads wait for the server. Each is a file that holds the very bytes to send, key included.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

const WHOLE: &str = "upload";
const PARTIAL: &str = "upload-partial";

pub struct Spool {
    folder: PathBuf,
    /// The folder, locked for as long as it is open.
    lock: File,
    /// The room that each upload takes. Names begin with the time, so the oldest is first.
    sizes: BTreeMap<PathBuf, u64>,
    most_bytes: u64,
}

/// A small file still takes a block.
fn room(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(4096)
}

fn default_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let state = || variable("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    variable("STATE_DIRECTORY").or_else(|| Some(state()?.join("whyslow/spool")))
}

impl Spool {
    /// Takes over what an earlier agent left. Other files in the folder are not touched.
    pub fn open(folder: Option<&Path>, most_bytes: u64) -> anyhow::Result<Self> {
        let folder = folder.map(Path::to_owned).or_else(default_folder).context("there is no home; give --spool")?;
        let unusable = || format!("cannot keep uploads in {}; name another folder with --spool", folder.display());
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(unusable)?;
        tempfile::tempfile_in(&folder).with_context(unusable)?;
        let lock = File::open(&folder).with_context(unusable)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another agent keeps its uploads in {}; give each its own --spool", folder.display());
        }
        let mut sizes = BTreeMap::new();
        for path in fs::read_dir(&folder).with_context(unusable)?.filter_map(|entry| Some(entry.ok()?.path())) {
            let Some(file) = path.symlink_metadata().ok().filter(|file| file.is_file()) else { continue };
            match path.extension().and_then(|extension| extension.to_str()) {
                Some(WHOLE) => drop(sizes.insert(path, room(file.len()))),
                Some(PARTIAL) => fs::remove_file(path).with_context(unusable)?,
                _ => {}
            }
        }
        Ok(Self { folder, lock, sizes, most_bytes })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn count(&self) -> usize {
        self.sizes.len()
    }

    /// Once this has succeeded, the upload outlives a crash of the machine. Gives how many it dropped to make room.
    pub fn add(&mut self, name: &str, body: &[u8]) -> io::Result<usize> {
        let size = room(body.len() as u64);
        let allowed = self.most_bytes.checked_sub(size).ok_or(io::Error::other("it is larger than --spool-size"))?;
        let [partial, whole] = [PARTIAL, WHOLE].map(|extension| self.folder.join(format!("{name}.{extension}")));
        let write = |mut file: File| file.write_all(body).and_then(|()| file.sync_all());
        if let Err(error) = File::create(&partial).and_then(write).and_then(|()| fs::rename(&partial, &whole)) {
            let _ = fs::remove_file(partial);
            return Err(error);
        }
        // Some file systems cannot sync a folder.
        let _ = self.lock.sync_all();
        let (before, mut used) = (self.count(), self.sizes.values().sum::<u64>());
        while let Some(oldest) = self.oldest().filter(|_| used > allowed) {
            used -= self.sizes[&oldest];
            self.remove(&oldest);
        }
        let dropped = before - self.count();
        self.sizes.insert(whole, size);
        Ok(dropped)
    }

    pub fn oldest(&self) -> Option<PathBuf> {
        self.sizes.keys().next().cloned()
    }

    /// Should the file stay or come back, the server knows the upload by its key.
    pub fn remove(&mut self, upload: &Path) {
        self.sizes.remove(upload);
        let _ = fs::remove_file(upload);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_make_room_and_the_rest_outlive_the_agent() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Spool::open(Some(folder.path()), 3 * 4096);
        let mut spool = open().unwrap();
        assert_eq!(["1", "2", "3", "4"].map(|name| spool.add(name, name.as_bytes()).unwrap()), [0, 0, 0, 1]);
        assert_eq!(spool.add("5", &[0; 5000]).unwrap(), 2);
        assert!(spool.add("6", &[0; 20_000]).is_err());
        assert!(open().err().unwrap().to_string().contains("another agent"));
        drop(spool);

        for name in ["7.upload-partial", "notes.txt"] {
            fs::write(folder.path().join(name), "x").unwrap();
        }
        assert_eq!(fs::read(open().unwrap().oldest().unwrap()).unwrap(), b"4");
        let mut names: Vec<_> = fs::read_dir(folder.path()).unwrap().map(|it| it.unwrap().file_name()).collect();
        names.sort();
        assert_eq!(names, ["4.upload", "5.upload", "notes.txt"]);
    }
}
