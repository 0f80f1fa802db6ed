//! The format of Callgrind, of which Cachegrind's is a part. Xdebug and others write it too.

mod cycles;
mod derive;
mod events;
mod graph;
mod names;
mod parse;
mod read;
mod write;

pub use parse::is_callgrind;
pub use read::read;
pub use write::write_callgrind;
