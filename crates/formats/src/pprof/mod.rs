//! pprof's `profile.proto`.

mod fields;
mod groups;
mod kinds;
mod places;
mod read;
mod schema;
mod write;

pub use fields::is_pprof;
pub use read::{Options, read};
pub use write::write_pprof;
