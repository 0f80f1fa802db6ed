//! Standard output and error, either of which may be closed.

use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::Context;

/// Runs `write` on buffered standard output. A reader that stops early, as `head` does, is no error.
pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Writes to standard error. If that fails, the exit status must still get through.
pub fn tell(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
