//! Other tools' profile formats, in and out.
//!
//! [`load`] and [`from_bytes`] read any of them, or a whyslow profile, and tell which by its content. They take time and
//! memory in proportion to the input, and refuse a damaged one with the position and the cause.
//!
//! Each `write_` function writes a [`Profile`](whyslow_profile::Profile) to a writer, which the caller buffers. Totals
//! and function names are the ones that whyslow's own reports show, except for characters that a format cannot hold.
//! `metric` is an index into the profile's metrics. pprof and Callgrind hold all metrics, and their readers show that
//! one first; the other formats hold that one alone.

#![warn(missing_docs)]

mod binaries;
mod callgrind;
mod columns;
mod error;
mod firefox;
mod folded;
mod folder;
mod labelled;
mod layout;
mod limits;
mod lines;
mod load;
pub mod native;
mod perf;
mod perfetto;
mod pprof;
mod recognise;
mod table;
mod tree;
mod unpack;

pub use callgrind::{DumpOptions, Layout, write_callgrind, write_callgrind_dump};
pub use error::Error;
pub use firefox::write_firefox;
pub use folded::write_folded;
pub use labelled::Labelled;
pub use load::{from_bytes, load, load_labelled};
pub use perfetto::write_perfetto;
pub use pprof::write_pprof;

/// `text` as a field of a line-based format: on one line, and never blank.
pub fn single_line(text: &str) -> String {
    match text.replace(char::is_control, " ").trim() {
        "" => "???".to_owned(),
        text => text.to_owned(),
    }
}
