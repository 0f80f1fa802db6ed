//! Replaces a file, so that neither a full disk nor Ctrl-C costs the user the old one.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Has `write` fill a draft without a name, which then takes the place of `path`.
///
/// A device, a pipe, a symbolic link, and a file whose folder takes no new ones, are written in place.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    draft_and_rename(path, true, write)
}

/// As [`write_whole`], but it also replaces a file that may not be written to, such as one that a run under `sudo` left.
pub fn replace_whole(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    draft_and_rename(path, false, write)
}

fn draft_and_rename(
    path: &Path,
    keeps_permissions: bool,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let fill = |file: &File| {
        let mut out = BufWriter::new(file);
        write(&mut out).and_then(|()| out.flush())
    };
    let old = path.symlink_metadata().ok();
    let folder = path.with_file_name(".");
    let is_plain = old.as_ref().is_none_or(|old| old.is_file());
    let mut draft = match is_plain.then(|| tempfile::tempfile_in(&folder)) {
        Some(Ok(draft)) => draft,
        Some(Err(error)) if is_full(&error) => return Err(error),
        _ => return fill(&File::create(path)?),
    };
    if let Some(old) = old.filter(|_| keeps_permissions) {
        // A rename would not ask whether the file is protected.
        File::options().write(true).open(path)?;
        // Not every file system keeps them.
        let _ = draft.set_permissions(old.permissions());
    }
    fill(&draft)?;
    let named = tempfile::Builder::new().prefix(".whyslow").make_in(&folder, |name| link(&draft, name));
    match named.and_then(|named| Ok(named.persist(path)?)) {
        Err(error) if !is_full(&error) => {
            // Some file systems cannot name a draft, and a file that is mounted into a container cannot be replaced.
            draft.rewind()?;
            io::copy(&mut draft, &mut File::create(path)?).map(drop)
        }
        outcome => outcome,
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn link(draft: &File, name: &Path) -> io::Result<()> {
    let from = CString::new(format!("/proc/self/fd/{}", draft.as_raw_fd()))?;
    let to = CString::new(name.as_os_str().as_bytes())?;
    // SAFETY: both strings end in a zero and outlive the call.
    match unsafe { libc::linkat(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn the_old_file_stays_until_the_new_one_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        fs::write(&path, "old").unwrap();
        let failed = write_whole(&path, |out| {
            out.write_all(&[0; 100_000])?;
            assert_eq!(folder.path().read_dir()?.count(), 1, "a kill would leave the draft behind");
            Err(io::ErrorKind::StorageFull.into())
        });
        assert!(failed.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        write_whole(&path, |out| out.write_all(b"new")).unwrap();
        assert_eq!((fs::read(&path).unwrap(), folder.path().read_dir().unwrap().count()), (b"new".into(), 1));
    }

    #[test]
    fn permissions_and_links_are_as_after_a_plain_write() {
        let folder = tempfile::tempdir().unwrap();
        let [plain, whole, link] = ["plain", "whole", "link"].map(|name| folder.path().join(name));
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        fs::write(&plain, "").unwrap();
        write_whole(&whole, |_| Ok(())).unwrap();
        assert_eq!(mode(&whole), mode(&plain));
        fs::set_permissions(&whole, Permissions::from_mode(0o640)).unwrap();
        write_whole(&whole, |_| Ok(())).unwrap();
        assert_eq!(mode(&whole), 0o640);
        symlink(&whole, &link).unwrap();
        write_whole(&link, |out| out.write_all(b"through")).unwrap();
        assert_eq!(fs::read(&whole).unwrap(), b"through");
    }
}
