//! What the fuzz targets in `bin` share. docs/fuzzing.md says how to run them.

mod findings;
pub mod protobuf;

use std::io::Write;

use tempfile::NamedTempFile;
use whyslow_profile::Profile;

pub use findings::{attempt, record_panics};

/// Makes a function of bytes the target of this program.
#[macro_export]
macro_rules! target {
    ($check:path) => {
        libfuzzer_sys::fuzz_target!(init: $crate::record_panics(), |input: &[u8]| $crate::attempt(input, $check));
    };
}

/// For parsers that take a path.
pub fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// What comes before and after the first `separator`. Without one, all comes before.
pub fn split<'a>(bytes: &'a [u8], separator: &[u8]) -> (&'a [u8], &'a [u8]) {
    let found = memchr::memmem::find(bytes, separator);
    found.map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + separator.len()..]))
}

/// The value, if there is one. An error is put into words, since that can go wrong too.
pub fn accepted<T>(outcome: Result<T, impl ToString>) -> Option<T> {
    outcome.map_err(|error| assert!(!error.to_string().is_empty())).ok()
}

/// Whatever gave a profile, its file must load.
pub fn save_and_load(profile: &Profile) {
    let mut file = Vec::new();
    profile.write(&mut file).unwrap();
    Profile::read("saved".as_ref(), &*file).unwrap();
}
