//! What every command does alike, in `whyslow` and in `whyslow-fleet`: how it reads a file of settings, replaces a
//! file, takes a time from the command line, and which signals ask it to stop.

mod reading;
mod signals;
mod time;
mod writing;

pub use reading::read_settings;
pub use signals::stop_signals;
pub use time::parse_time;
pub use writing::{replace_whole, write_whole};
