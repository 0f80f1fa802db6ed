//! Other tools' profile formats.
//!
//! Each function writes a [`Profile`](whyslow_profile::Profile) to a writer, which the caller buffers. Totals and
//! function names are the ones that whyslow's own reports show, except for characters that a format cannot hold.
//! `metric` is an index into the profile's metrics. Folded stacks hold that one alone; the other formats hold all,
//! and their readers show that one first.

#![warn(missing_docs)]

mod callgrind;
mod folded;
mod pprof;

pub use callgrind::write_callgrind;
pub use folded::write_folded;
pub use pprof::write_pprof;
pub use whyslow_profile::Error;

/// Reads a profile.
pub fn load(path: &std::path::Path) -> Result<whyslow_profile::Profile, Error> {
    whyslow_profile::Profile::load(path)
}

/// `text` as a field of a line-based format: on one line, and never blank.
fn single_line(text: &str) -> String {
    match text.replace(char::is_control, " ").trim() {
        "" => "???".to_owned(),
        text => text.to_owned(),
    }
}
