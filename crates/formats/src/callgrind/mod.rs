//! The format of Callgrind, of which Cachegrind's is a part. Xdebug and others write it too.

mod cycles;
mod derive;
mod dump;
mod events;
mod graph;
mod names;
mod parse;
mod read;
mod write;

pub use dump::{DumpOptions, write_callgrind_dump};
pub use parse::is_callgrind;
pub use read::read;
pub use write::{Layout, write_callgrind};
