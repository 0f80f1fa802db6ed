//! Where results go: files, whose disk may be full, and standard output and error, which may be closed.

use std::fs;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use whyslow_profile::{Destination, Error, Profile};

use crate::progress;

/// Runs `write` on buffered standard output. A reader that stops early, as `head` does, is no error.
pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Whether [`to_file_or_stdout`] would write to a terminal.
pub fn is_terminal(path: Option<&Path>) -> bool {
    path.is_none_or(|path| path == Path::new("-")) && io::stdout().is_terminal()
}

/// As [`to_stdout`], unless `path` names a file. That must not be one of the `profiles` that were read.
pub fn to_file_or_stdout(
    path: Option<&Path>,
    profiles: &[&Path],
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    let Some(path) = path.filter(|&path| path != Path::new("-")) else { return to_stdout(write) };
    let is_read =
        |path: PathBuf| profiles.iter().any(|profile| fs::canonicalize(profile).is_ok_and(|profile| profile == path));
    let is_a_profile = fs::canonicalize(path).is_ok_and(is_read);
    ensure!(!is_a_profile, "{} is the profile itself; name another file with -o", path.display());
    to_file(path, write)
}

/// Whether `folder` takes a new file, and its disk is not full already.
pub fn check_room(folder: &Path) -> io::Result<()> {
    tempfile::tempfile_in(folder)?.write_all(&[0; 4096])
}

/// If this fails, a file that was there is as it was.
pub fn to_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let written = progress::during("writing", || whyslow_manners::write_whole(path, write));
    written.map_err(|cause| anyhow!("cannot write {}: {cause}; choose another place with -o", path.display()))
}

pub fn save(profile: &Profile, path: &Path) -> anyhow::Result<()> {
    profile.save(path).map_err(|error| rescue(profile, error))
}

/// Returns the file's path.
pub fn save_at(profile: &Profile, destination: &Destination) -> anyhow::Result<PathBuf> {
    destination.save(profile).map_err(|error| rescue(profile, error))
}

/// A run may have taken hours, so a profile that could not be written is kept in the temporary folder.
fn rescue(profile: &Profile, error: Error) -> anyhow::Error {
    if let Error::Write { path, cause } = &error
        && cause.kind() != ErrorKind::BrokenPipe
        && let Ok(spare) = save_spare(profile)
    {
        return anyhow!("cannot write {}: {cause}; the profile is in {} instead", path.display(), spare.display());
    }
    error.into()
}

fn save_spare(profile: &Profile) -> io::Result<PathBuf> {
    let mut spare = tempfile::Builder::new().prefix("profile-").suffix(".whyslow").tempfile()?;
    profile.write(&mut spare)?;
    Ok(spare.keep()?.1)
}

pub fn has_colour(stream: &impl anstream::stream::RawStream) -> bool {
    anstream::AutoStream::choice(stream) != anstream::ColorChoice::Never
}

/// Writes to standard error. If that fails, the exit status must still get through.
pub fn tell(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
