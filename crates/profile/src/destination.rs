//! Where a run saves its profile, without replacing that of another run.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::{Error, Profile};

/// Whoever holds a folder's lock for longer than this many pauses is not saving a profile.
const PAUSES: u32 = 2000;
const PAUSE: Duration = Duration::from_millis(5);

/// A file's name, which gets a number if another run has taken it.
#[derive(Clone, Debug, Default)]
pub struct Destination {
    path: PathBuf,
    /// The file that may be replaced.
    old: Option<(u64, SystemTime)>,
}

fn identity(path: &Path) -> Option<(u64, SystemTime)> {
    let metadata = path.metadata().ok().filter(|it| it.is_file())?;
    Some((metadata.ino(), metadata.modified().ok()?))
}

impl Destination {
    /// It replaces what is there now, but not what another run saves there meanwhile.
    pub fn replacing(path: PathBuf) -> Self {
        Self { old: identity(&path), path }
    }

    /// It replaces nothing.
    pub fn beside(path: PathBuf) -> Self {
        Self { old: None, path }
    }

    /// Returns the file's path: the one asked for, or one like `profile.2.whyslow`.
    pub fn save(&self, profile: &Profile) -> Result<PathBuf, Error> {
        let folder = self.path.parent().and_then(|folder| File::open(folder).ok());
        let is_locked = |folder: &File| matches!(folder.try_lock(), Err(TryLockError::WouldBlock));
        (0..PAUSES).take_while(|_| folder.as_ref().is_some_and(is_locked)).for_each(|_| std::thread::sleep(PAUSE));
        let mut path = self.path.clone();
        if identity(&path).is_some_and(|found| Some(found) != self.old) {
            let numbered = |number: u64| {
                let path = self.path.with_extension("").with_added_extension(number.to_string());
                path.with_added_extension(self.path.extension().unwrap_or_default())
            };
            path = (2..).map(numbered).find(|path| !path.exists()).expect("a folder has an end");
        }
        profile.save(&path).map(|()| path)
    }
}
