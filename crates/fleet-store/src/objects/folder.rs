//! A store on a file system. Unlike `object_store`'s, this one waits for the disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;

use super::{Objects, Users};
use crate::Error;
use crate::catalog::{CHECKPOINTS, LOG, TEMPORARY, UNFINISHED};
use crate::schema::Table;

pub struct Folder {
    pub root: PathBuf,
}

impl Folder {
    /// Only this makes folders, so that nothing is written where a volume has been unmounted.
    pub fn open(path: &Path, create: bool) -> Result<Self, Error> {
        let open = || {
            if create {
                for folder in [LOG, CHECKPOINTS, UNFINISHED, Table::Samples.name(), Table::Profiles.name()] {
                    fs::create_dir_all(path.join(folder))?;
                }
                File::open(path)?.sync_all()?;
            }
            path.canonicalize()
        };
        open().map(|root| Self { root }).map_err(|cause| Error::of_file(&path.display().to_string(), &cause))
    }

    fn folder_of(&self, name: &str) -> PathBuf {
        self.root.join(name.split_once('/').map_or("", |(folder, _)| folder))
    }

    /// Any file that is always there would do as a lock.
    fn lock(&self, users: Users) -> Option<File> {
        let folder = match users {
            Users::Servers => LOG,
            Users::Queries => Table::Samples.name(),
        };
        File::open(self.root.join(folder)).ok().filter(is_local)
    }
}

/// On a network file system, a lock on a folder is seen by this computer alone.
fn is_local(folder: &File) -> bool {
    use std::os::fd::AsRawFd;
    const LOCAL: [u32; 6] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1];
    let mut about = std::mem::MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the descriptor is open, and `about` is read only if the kernel has filled it.
    unsafe {
        // ext4, XFS, Btrfs, tmpfs, overlayfs and ZFS
        libc::fstatfs(folder.as_raw_fd(), about.as_mut_ptr()) == 0
            && LOCAL.contains(&(about.assume_init().f_type as u32))
    }
}

impl Objects for Folder {
    fn create(&self, name: &str, content: Bytes) -> Result<bool, Error> {
        let create = || -> io::Result<bool> {
            let mut builder = tempfile::Builder::new();
            let mut file = builder
                .prefix(TEMPORARY)
                .permissions(fs::Permissions::from_mode(0o666))
                .tempfile_in(self.root.join(UNFINISHED))?;
            file.as_file_mut().write_all(&content)?;
            file.as_file().sync_data()?;
            match file.persist_noclobber(self.root.join(name)) {
                Ok(_) => File::open(self.folder_of(name))?.sync_all().map(|()| true),
                Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
                Err(failure) => Err(failure.error),
            }
        };
        create().map_err(|cause| Error::of_file(name, &cause))
    }

    fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Bytes, Error> {
        let path = self.root.join(name);
        let read = || match range {
            None => fs::read(&path),
            Some(range) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                File::open(&path)?.read_exact_at(&mut bytes, range.start).map(|()| bytes)
            }
        };
        read().map(Bytes::from).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound if self.folder_of(name).is_dir() => Error::Missing(name.to_owned()),
            ErrorKind::UnexpectedEof => Error::damaged(name, "it is too short"),
            _ => Error::of_file(name, &cause),
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, SystemTime)>, Error> {
        let entries = fs::read_dir(self.root.join(folder)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let described = |entry: fs::DirEntry| {
            Some((entry.file_name().into_string().ok()?, entry.metadata().and_then(|it| it.modified()).ok()?))
        };
        Ok(entries.map_err(|cause| Error::of_file(folder, &cause))?.into_iter().filter_map(described).collect())
    }

    fn delete(&self, name: &str) -> Result<(), Error> {
        match fs::remove_file(self.root.join(name)) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::of_file(name, &cause)),
            _ => Ok(()),
        }
    }

    fn join(&self, users: Users) -> Option<File> {
        self.lock(users).filter(|file| file.lock_shared().is_ok())
    }

    fn exclude(&self, users: Users) -> Option<File> {
        self.lock(users).filter(|file| file.try_lock().is_ok())
    }
}
