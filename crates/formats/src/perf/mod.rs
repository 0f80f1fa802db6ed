//! Linux perf: its recordings, and the text that `perf script` makes of them. Both become one [`Recording`].
//!
//! [`Recording`]: recording::Recording

mod data;
mod events;
mod recording;
mod script;

pub use data::{directory_parts, is_data, read_data};
pub use script::{is_script, is_timed, read_script};
