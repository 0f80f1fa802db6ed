//! `#!` lines, read as Linux reads them.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::LoadError;

/// Linux's limits.
const LONGEST_LINE: u64 = 256;
pub(crate) const MOST_NESTED_SCRIPTS: usize = 5;

/// What runs a script.
pub(crate) struct Interpreter {
    pub path: PathBuf,
    /// All the rest of the line.
    pub argument: Option<OsString>,
}

impl Interpreter {
    /// `None` unless a file that begins with `start` is a script.
    pub fn named_by(start: &[u8]) -> Option<Self> {
        let is_blank = |byte: &u8| b" \t".contains(byte);
        let trimmed = |text: &[u8]| {
            let (first, last) = (text.iter().position(|it| !is_blank(it))?, text.iter().rposition(|it| !is_blank(it))?);
            Some(OsStr::from_bytes(&text[first..=last]).to_owned())
        };
        let line = start.strip_prefix(b"#!")?.split(|byte| b"\n\0".contains(byte)).next()?;
        // Unlike Linux, this forgives a line that ends in CRLF.
        let line = trimmed(line.strip_suffix(b"\r").unwrap_or(line)).unwrap_or_default();
        let mut words = line.as_bytes().splitn(2, is_blank).map(trimmed);
        Some(Self { path: words.next().flatten().unwrap_or_default().into(), argument: words.next().flatten() })
    }
}

/// As much of a regular file as tells its format.
pub(crate) fn first_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)?.take(LONGEST_LINE).read_to_end(&mut start)?;
    Ok(start)
}

/// The interpreter of `path` if that is a script, then the interpreter's if that is one too, and so on.
pub(crate) fn interpreters(path: &Path) -> Result<Vec<Interpreter>, LoadError> {
    let (mut chain, mut script) = (Vec::new(), path.to_path_buf());
    while script.is_file()
        && let Some(interpreter) = first_bytes(&script).ok().and_then(|start| Interpreter::named_by(&start))
    {
        let problem = if interpreter.path.as_os_str().is_empty() {
            "names no interpreter".into()
        } else if !interpreter.path.exists() {
            format!("names {}, which does not exist", interpreter.path.display())
        } else if chain.len() == MOST_NESTED_SCRIPTS {
            "leads only to more scripts".into()
        } else {
            script.clone_from(&interpreter.path);
            chain.push(interpreter);
            continue;
        };
        return Err(LoadError::Script { path: script, problem });
    }
    Ok(chain)
}
