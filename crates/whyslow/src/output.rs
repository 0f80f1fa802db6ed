//! Standard output and error, either of which may be closed.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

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
    let written = File::create(path).map(BufWriter::new).and_then(|mut out| {
        write(&mut out)?;
        out.flush()
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub fn has_colour(stream: &impl anstream::stream::RawStream) -> bool {
    anstream::AutoStream::choice(stream) != anstream::ColorChoice::Never
}

/// Writes to standard error. If that fails, the exit status must still get through.
pub fn tell(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
