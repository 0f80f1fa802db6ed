//! A private view of the file system, in which a damaged program can write without harm.
//!
//! The working folder, and the files that the arguments name, are copied to the same place under a new root. Everything
//! around them is a link to the real thing, so that relative paths still lead to the program's inputs.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};

use crate::hash;

/// What one entry of the working folder may hold and still be copied, and what all may. The rest can only be read.
const ENTRY_LIMIT: Size = Size { bytes: 64 << 20, files: 1000 };
const TOTAL_LIMIT: Size = Size { bytes: 256 << 20, files: 4000 };
const NOT_FILES: [&str; 3] = ["/dev", "/proc", "/sys"];

#[derive(Clone, Copy)]
struct Size {
    bytes: u64,
    files: u64,
}

impl Size {
    /// Takes what `path` holds out of this, unless it is too much or cannot be copied.
    fn spend(&mut self, path: &Path) -> Option<()> {
        let metadata = path.symlink_metadata().ok()?;
        *self = Self { bytes: self.bytes.checked_sub(metadata.len())?, files: self.files.checked_sub(1)? };
        if metadata.is_dir() {
            return fs::read_dir(path).ok()?.try_for_each(|entry| self.spend(&entry.ok()?.path()));
        }
        (metadata.is_symlink() || (metadata.is_file() && fs::File::open(path).is_ok())).then_some(())
    }
}

/// The hash of each file that a run wrote, by its real path. `None` if the run removed it.
pub(super) type Outputs = BTreeMap<PathBuf, Option<u64>>;
/// Changes whenever a file does.
type Stamp = (u64, u64, i64, i64);

pub(super) struct Mirror {
    root: PathBuf,
    /// The real working folder.
    here: PathBuf,
    /// The program's arguments, with absolute paths made relative, which is the same in every mirror.
    pub arguments: Vec<OsString>,
    named: Vec<PathBuf>,
    /// It holds the mirrors, and is left out of them.
    scratch: PathBuf,
    stamps: BTreeMap<PathBuf, Stamp>,
}

impl Mirror {
    pub fn new(root: PathBuf, scratch: &Path, arguments: &[OsString]) -> io::Result<Self> {
        let (here, scratch) = (std::env::current_dir()?, scratch.canonicalize()?);
        let mut mirror =
            Self { root, here, arguments: Vec::new(), named: Vec::new(), scratch, stamps: BTreeMap::new() };
        mirror.arguments = arguments.iter().map(|argument| mirror.adopt(argument)).collect();
        mirror.build()?;
        Ok(mirror)
    }

    pub fn place_of(&self, real: &Path) -> PathBuf {
        self.root.join(real.strip_prefix("/").unwrap_or(real))
    }

    pub fn working_folder(&self) -> PathBuf {
        self.place_of(&self.here)
    }

    /// `path` as the user would type it.
    pub fn brief(&self, path: &Path) -> String {
        path.strip_prefix(&self.here).unwrap_or(path).display().to_string()
    }

    /// Notes the file that an argument may name, alone or after an equals sign.
    fn adopt(&mut self, argument: &OsStr) -> OsString {
        let bytes = argument.as_bytes();
        let equals = bytes.iter().position(|&byte| byte == b'=').filter(|_| !bytes.starts_with(b"/"));
        let (option, path) = bytes.split_at(equals.map_or(0, |at| at + 1));
        let path = Path::new(OsStr::from_bytes(path));
        let unborn = || Some(self.here.join(path.parent()?).canonicalize().ok()?.join(path.file_name()?));
        let real = path.canonicalize().ok().or_else(unborn);
        let Some(real) =
            real.filter(|real| !NOT_FILES.iter().any(|top| real.starts_with(top) || path.starts_with(top)))
        else {
            return argument.to_owned();
        };
        self.named.push(real.clone());
        if path.is_relative() {
            return argument.to_owned();
        }
        let up: PathBuf = self.here.components().skip(1).map(|_| Component::ParentDir).collect();
        let slash: &[u8] = if bytes.ends_with(b"/") { b"/" } else { b"" };
        OsStr::from_bytes(
            &[option, up.join(real.strip_prefix("/").unwrap_or(&real)).as_os_str().as_bytes(), slash].concat(),
        )
        .into()
    }

    fn build(&mut self) -> io::Result<()> {
        let mut room = TOTAL_LIMIT;
        for path in &self.named {
            self.open_up(path.parent().unwrap_or(path))?;
            let mut left = room;
            if left.spend(path).is_some() && !self.scratch.starts_with(path) {
                room = left;
                self.copy(path)?;
            } else if path.is_dir() {
                self.open_up(path)?;
            }
        }
        self.open_up(&self.here)?;
        let mut entries: Vec<_> = fs::read_dir(&self.here)?.flatten().map(|entry| entry.path()).collect();
        entries.sort_by_cached_key(|path| (path.is_dir(), path.clone()));
        for path in entries.iter().filter(|path| !self.scratch.starts_with(path)) {
            let limit = Size { bytes: room.bytes.min(ENTRY_LIMIT.bytes), files: room.files.min(ENTRY_LIMIT.files) };
            let mut left = limit;
            if left.spend(path).is_some() {
                room = Size {
                    bytes: room.bytes - (limit.bytes - left.bytes),
                    files: room.files - (limit.files - left.files),
                };
                self.copy(path)?;
            }
        }
        self.stamps = self.survey()?;
        Ok(())
    }

    /// Makes `folder` and those above it real folders of the mirror, full of links.
    fn open_up(&self, folder: &Path) -> io::Result<()> {
        folder.parent().map_or(Ok(()), |parent| self.open_up(parent))?;
        if !self.make_folder(folder)? {
            return Ok(());
        }
        // A folder above ours need not be readable.
        let mut entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.try_for_each(|real| symlink(&real, self.place_of(&real)))
    }

    /// Returns false if it was there already.
    fn make_folder(&self, real: &Path) -> io::Result<bool> {
        let place = self.place_of(real);
        match place.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => return Ok(false),
            Ok(_) => fs::remove_file(&place)?,
            Err(_) => {}
        }
        fs::create_dir(&place).map(|()| true)
    }

    fn copy(&self, real: &Path) -> io::Result<()> {
        let (metadata, place) = (real.symlink_metadata()?, self.place_of(real));
        if metadata.is_dir() {
            self.make_folder(real)?;
            return fs::read_dir(real)?.try_for_each(|entry| self.copy(&entry?.path()));
        }
        // Copying onto the link would write to the real file.
        if place.symlink_metadata().is_ok() {
            fs::remove_file(&place)?;
        }
        if metadata.is_symlink() {
            return symlink(fs::read_link(real)?, place);
        }
        fs::copy(real, &place)?;
        // Clocks tick slowly, so a write straight after the copy would otherwise go unseen.
        fs::File::open(place)?.set_modified(std::time::UNIX_EPOCH)
    }

    /// Everything in the mirror, by its real path.
    fn survey(&self) -> io::Result<BTreeMap<PathBuf, Stamp>> {
        let stamp =
            |it: &Metadata| if it.is_dir() { (0, 0, 0, 0) } else { (it.ino(), it.len(), it.mtime(), it.mtime_nsec()) };
        let (mut stamps, mut folders) = (BTreeMap::new(), vec![PathBuf::from("/")]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.place_of(&folder))? {
                let entry = entry?;
                let (metadata, real) = (entry.metadata()?, folder.join(entry.file_name()));
                folders.extend(metadata.is_dir().then(|| real.clone()));
                stamps.insert(real, stamp(&metadata));
            }
        }
        Ok(stamps)
    }

    pub fn outputs(&self) -> io::Result<Outputs> {
        let now = self.survey()?;
        let mut outputs: Outputs =
            self.stamps.keys().filter(|path| !now.contains_key(*path)).map(|path| (path.clone(), None)).collect();
        for (path, _) in now.into_iter().filter(|(path, stamp)| self.stamps.get(path) != Some(stamp)) {
            let place = self.place_of(&path);
            let content = if place.symlink_metadata()?.is_file() { fs::read(place)? } else { Vec::new() };
            outputs.insert(path, Some(hash(&content)));
        }
        Ok(outputs)
    }

    /// Undoes a run.
    pub fn restore(&mut self, outputs: &Outputs) -> io::Result<()> {
        // What a run removed may now lie behind a link.
        for (path, _) in outputs.iter().rev().filter(|(_, content)| content.is_some()) {
            let place = self.place_of(path);
            match place.symlink_metadata() {
                Ok(metadata) if metadata.is_dir() => fs::remove_dir(place)?,
                Ok(_) => fs::remove_file(place)?,
                Err(_) => {}
            }
        }
        let replaced = outputs.iter().filter(|(path, _)| self.stamps.contains_key(*path));
        // Overwriting a copy is the usual case, and cheap to undo.
        let is_copy = |path: &PathBuf| self.stamps[path].1 > 0 && self.stamps[path].2 == 0 && path.is_file();
        if replaced.clone().all(|(path, content)| content.is_some() && is_copy(path)) {
            replaced.map(|(path, _)| path).try_for_each(|path| self.copy(path))?;
            self.stamps = self.survey()?;
            return Ok(());
        }
        fs::remove_dir_all(&self.root)?;
        self.build()
    }
}
